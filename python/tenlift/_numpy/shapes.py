"""Joining, cutting, padding and rearranging."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._array_api import asarray, split
from .._errors import Error
from .._tracing import is_traced
from .._transforms import vmap
from .support import (
    Array,
    Arrays,
    along,
    as_dtype,
    axes_of,
    axis_of,
    broadcast_shape,
    choose,
    composite,
    flat,
    listed,
    op,
    with_rank,
)

# fmt: off
__all__ = [
    "append", "apply_along_axis", "array_split", "atleast_1d", "atleast_2d", "broadcast_arrays", "column_stack",
    "concat", "concatenate", "delete", "dstack", "fliplr", "flipud", "hstack", "moveaxis", "pad", "ravel", "repeat",
    "reshape", "roll", "rot90", "sliding_window_view", "swapaxes", "unstack", "vstack",
]
# fmt: on


def reshape(x: Any, shape: Any, *, copy: bool | None = None) -> Any:
    """The same elements in row-major order, in another shape. One size may be -1, to be inferred."""
    return op.reshape(x, shape)


@composite
def ravel(a: Array) -> Any:
    """The elements as a vector."""
    return flat(a)


@composite
def atleast_1d(*arrays: Array) -> Any:
    """Each tensor, with an axis if it has none."""
    return with_rank(arrays[0], 1) if len(arrays) == 1 else tuple(with_rank(x, 1) for x in arrays)


@composite
def atleast_2d(*arrays: Array) -> Any:
    """Each tensor, as a row if it has fewer than two axes."""
    return with_rank(arrays[0], 2) if len(arrays) == 1 else tuple(with_rank(x, 2) for x in arrays)


@composite
def broadcast_arrays(*arrays: Array) -> Any:
    """The tensors, each in the shape that they broadcast to."""
    return [op.broadcast_to(x, broadcast_shape(*arrays)) for x in arrays]


@composite
def moveaxis(x: Array, source: Any, destination: Any) -> Any:
    """Moves one axis or several, keeping the order of the others."""
    sources, destinations = axes_of(source, x.ndim), axes_of(destination, x.ndim)
    if len(sources) != len(destinations):
        raise Error("moveaxis: `source` and `destination` must name as many axes as each other")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return op.permute_dims(x, order)


@composite
def swapaxes(a: Array, axis1: int, axis2: int) -> Any:
    """Exchanges two axes."""
    order, first, second = list(range(a.ndim)), axis_of(axis1, a.ndim), axis_of(axis2, a.ndim)
    order[first], order[second] = second, first
    return op.permute_dims(a, order)


def fliplr(m: Any) -> Any:
    """Reverses the second axis."""
    return op.flip(m, 1)


def flipud(m: Any) -> Any:
    """Reverses the first axis."""
    return op.flip(m, 0)


@composite
def rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Any:
    """Turns by `k` right angles, from the first of `axes` toward the second."""
    first, second = axes_of(axes, m.ndim)
    for _ in range(k % 4):
        m = swapaxes(op.flip(m, second), first, second)
    return m


@composite
def concat(tensors: Arrays, axis: Any = 0, *, dtype: Any = None) -> Any:
    """Joins tensors along an axis, or with `None` their flattened forms."""
    return op.concat([as_dtype(flat(x) if axis is None else x, dtype) for x in tensors], axis)


concatenate = concat


def append(arr: Any, values: Any, axis: Any = None) -> Any:
    """`concat` of two tensors, by default flattened."""
    return concat([arr, values], axis)


@composite
def hstack(tup: Arrays) -> Any:
    """Joins vectors end to end, and other tensors along their second axis."""
    return op.concat([with_rank(x, 1) for x in tup], int(any(x.ndim > 1 for x in tup)))


@composite
def vstack(tup: Arrays) -> Any:
    """Joins tensors along their first axis, with each vector as a row."""
    return op.concat([with_rank(x, 2) for x in tup])


@composite
def dstack(tup: Arrays) -> Any:
    """Joins tensors along a third axis."""
    return op.concat([x if x.ndim > 2 else with_rank(x, 2)[..., None] for x in tup], 2)


@composite
def column_stack(tup: Arrays) -> Any:
    """Joins matrices side by side, with each vector as a column."""
    return op.concat([x if x.ndim > 1 else flat(x)[:, None] for x in tup], 1)


@composite
def unstack(x: Array, *, axis: int = 0) -> Any:
    """The slices along an axis."""
    return tuple(op.select(x, axis, position) for position in range(x.shape[axis_of(axis, x.ndim)]))


@composite
def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> Any:
    """`split`, where the first pieces are longer by one if they cannot all be equal."""
    if np.ndim(indices_or_sections):
        return split(ary, indices_or_sections, axis)
    if indices_or_sections < 1:
        raise Error(f"array_split: there cannot be {indices_or_sections} pieces")
    least, longer = divmod(int(ary.shape[axis_of(axis, ary.ndim)]), indices_or_sections)
    return split(ary, axis=axis, sizes=[least + (piece < longer) for piece in range(indices_or_sections)])


@composite
def delete(arr: Array, obj: Any, axis: Any = None) -> Any:
    """Leaves out the positions that `obj` indexes, along `axis` or of the flattened tensor."""
    arr, axis = along(arr, axis)
    if is_traced(obj):
        return op.compress(op.full([arr.shape[axis]], True).at[obj].set(False), arr, axis)
    return op.gather(arr, np.delete(np.arange(int(arr.shape[axis])), obj), axis)


def repeat(x: Any, repeats: Any, axis: Any = None, *, total_repeat_length: Any = None) -> Any:
    """Repeats each element along `axis`, or of the flattened tensor, so many times: one count for all, or one for each.

    The size that several counts give is computed, unless `total_repeat_length` fixes it.
    """
    if isinstance(repeats, list | tuple | np.ndarray) or hasattr(repeats, "_trace") or total_repeat_length is not None:
        is_known = total_repeat_length is None and not is_traced(repeats)
        return _repeat_each(x, repeats, axis, total_repeat_length, np.ravel(repeats) if is_known else None)
    return op.repeat(x, repeats, axis)


@composite
def _repeat_each(x: Array, repeats: Array, axis: Any, total: Any, known: Any) -> Any:
    x, axis = along(x, axis)
    size = x.shape[axis]
    counts = op.broadcast_to(op.astype(repeats, "i64"), [size])
    if known is not None and known.min(initial=0) >= 0:
        total = int(known[0]) * size if len(known) == 1 else int(known.sum())
    if total is None:
        # A negative size is an error.
        total = x._trace.size_from(op.where(op.any(counts < 0), -1, op.sum(counts)), "repeats")
    # The source moves on by one wherever an element's copies start.
    starts = op.minimum(op.cumulative_sum(counts, 0, True), total)
    marks = op.scatter(op.full([total + 1], 0), starts, op.full([size], 1), reduce="add")
    return op.gather(x, op.cumulative_sum(op.strided_slice(marks, [0], [total], [1])) - 1, axis)


def roll(x: Any, shift: Any, axis: Any = None) -> Any:
    """Rotates each of the given axes by its shift, which may be traced, or by default the flattened tensor."""
    if not any(hasattr(it, "_trace") for it in listed(shift)):
        return op.roll(x, shift, axis if axis is None or len(listed(axis)) > 1 else listed(axis) * len(listed(shift)))
    x = asarray(x)
    if axis is None:
        return op.reshape(roll(flat(x), shift, 0), x.shape)
    shifts = list(shift) if getattr(shift, "ndim", 0) else listed(shift)
    axes = listed(axis) * (len(shifts) if len(listed(axis)) == 1 else 1)
    for each, by in zip(axes, shifts * (len(axes) if len(shifts) == 1 else 1), strict=True):
        size = x.shape[axis_of(each, x.ndim)]
        x = op.gather(x, (op.iota(size) - by) % size, each)
    return x


@composite
def sliding_window_view(x: Array, window_shape: Any, axis: Any = None) -> Any:
    """Every window along the given axes, or by default all. The positions within it are the last axes."""
    windows, rank = listed(window_shape), x.ndim
    axes = range(rank) if axis is None else [axis_of(each, rank) for each in listed(axis)]
    if len(axes) != len(windows):
        raise Error(f"sliding_window_view: {len(windows)} sizes are given for {len(axes)} axes")
    for each, window in zip(axes, windows, strict=True):
        x = op.moveaxis(op.sliding_windows(op.moveaxis(x, each, -1), [window]), -2, each)
    return x


@composite
def apply_along_axis(func1d: Any, axis: int, arr: Array, *args: Any, **keywords: Any) -> Any:
    """`func1d` of each line along `axis`, by `vmap`. The axes of its result take the place of that one."""
    axis = axis_of(axis, arr.ndim)
    function: Any = lambda line: func1d(line, *args, **keywords)  # noqa: E731
    for _ in range(axis + 1, arr.ndim):
        function = vmap(function, -1, -1)
    for _ in range(axis):
        function = vmap(function)
    return function(arr)


def _pairs(given: Any, rank: int, name: str) -> list[Any]:
    """For each axis, what goes before it and what after."""
    rows = listed(given)
    rows = [listed(row) for row in rows] if rows and isinstance(rows[0], list | tuple | np.ndarray) else [rows]
    if len(rows) not in (1, rank) or any(len(row) not in (1, 2) for row in rows):
        raise Error(f"pad: `{name}` must be one number, one pair, or a pair for each of the {rank} axes")
    return [(row[0], row[-1]) for row in rows * (rank if len(rows) == 1 else 1)]


@composite
def pad(array: Array, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    """Extends each axis at both ends. A negative width crops."""
    choose("mode", mode, ("constant", "edge", "reflect", "symmetric", "wrap"))
    widths, values = _pairs(pad_width, array.ndim, "pad_width"), _pairs(constant_values, array.ndim, "constant_values")
    if mode != "symmetric" and (mode != "constant" or all(it is values[0][0] for ends in values for it in ends)):
        value = op.astype(values[0][0], array._dtype) if values else None
        return op.pad(array, value, before=[it[0] for it in widths], after=[it[1] for it in widths], mode=mode)
    for axis, ((before, after), ends) in enumerate(zip(widths, values, strict=True)):
        size, none = array.shape[axis], [0] * (array.ndim - axis - 1)
        if mode == "symmetric":
            period = op.concat([array, op.flip(array, axis)], axis)
            array = op.gather(period, (op.iota(before + size + after) - before) % (2 * size), axis)
        else:
            array = op.pad(array, op.astype(ends[0], array._dtype), before=[before, *none], after=[0, *none])
            array = op.pad(array, op.astype(ends[1], array._dtype), before=[0, *none], after=[after, *none])
    return array
