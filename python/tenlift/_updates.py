"""`x.at[index].set(values)` and its kin. Each is one `update_slice` or `scatter`, in place if `x` dies there.

As in JAX, an update whose index is out of range is dropped. `scatter` would raise an error, so such an update is sent
to a place that exists, with a value that changes nothing.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from . import _indexing
from ._array_api import converted
from ._errors import Error
from ._numbers import not_below_zero
from ._numpy.support import Array, Arrays, broadcast_shape, choose, composite, is_inexact, op
from ._tracing import Trace, staged

_COMBINE = {"replace": lambda _, new: new, "add": op.add, "multiply": op.multiply, "min": op.minimum, "max": op.maximum}
_MODES = (None, "drop", "fill", "clip", "promise_in_bounds")


class at:
    """`at(x)[index]` is `x.at[index]`, for any array."""

    def __init__(self, x: Any) -> None:
        self._x = x

    def __getitem__(self, key: Any) -> Place:
        return Place(self._x, key)


class Place:
    """Some elements of a tensor. Each method but `get` gives the whole tensor with those changed.

    All updates to one place count, and with `set` the last wins. One that is out of range is dropped, or with
    `mode="clip"` goes to the nearest place, or with `mode="promise_in_bounds"` is an error.
    """

    def __init__(self, x: Any, key: Any) -> None:
        self._x, self._key = x, key

    def set(self, values: Any, **options: Any) -> Any:
        """Replaces them with `values`."""
        return self._changed("replace", values, **options)

    def add(self, values: Any, **options: Any) -> Any:
        """Adds `values` to them."""
        return self._changed("add", values, **options)

    def subtract(self, values: Any, **options: Any) -> Any:
        """Subtracts `values` from them."""
        return self._changed("subtract", values, **options)

    def multiply(self, values: Any, **options: Any) -> Any:
        """Multiplies them by `values`."""
        return self._changed("multiply", values, **options)

    def divide(self, values: Any, **options: Any) -> Any:
        """Divides them by `values`."""
        return op.divide(self._x, at(op.where(False, self._x, True))[self._key].multiply(values, **options))

    def min(self, values: Any, **options: Any) -> Any:
        """Lowers them to `values`."""
        return self._changed("min", values, **options)

    def max(self, values: Any, **options: Any) -> Any:
        """Raises them to `values`."""
        return self._changed("max", values, **options)

    def get(self, *, mode: str | None = None, fill_value: Any = None) -> Any:
        """The elements. An index out of range reads the nearest, or with `mode="fill"` gives `fill_value` or NaN."""
        choose("mode", mode, _MODES)

        def record(trace: Trace, x: Any, key: Any, fill_value: Any) -> Any:
            x, items, are_neighbours = _spelled_out(trace._wrap(trace._tensor(x)), key)
            if all(isinstance(item, slice) for item in items):
                return x[tuple(items)]
            grid = _Grid(x, items, are_neighbours, mode or ("clip" if fill_value is None else "drop"))
            found = op.gather(grid.merged, grid.positions, grid.axis)
            if grid.is_valid is not None:
                if fill_value is None:
                    fill_value = math.nan if is_inexact(x) else _identity("max" if x._dtype[0] == "i" else "min", x)
                found = op.where(grid.is_valid, found, op.astype(fill_value, x._dtype))
            return op.permute_dims(found, grid.order)

        return staged(record, self._x, self._key, fill_value)

    def _changed(
        self,
        change: str,
        values: Any,
        *,
        mode: str | None = None,
        indices_are_sorted: bool = False,
        unique_indices: bool = False,
    ) -> Any:
        choose("mode", mode, _MODES)
        reduce = "add" if change == "subtract" else change

        def record(trace: Trace, x: Any, key: Any, values: Any) -> Any:
            x = trace._wrap(trace._tensor(x))
            if change != "replace" and not is_inexact(x) and is_inexact(trace._lift(values)):
                # Integers are combined with floats as floats, and only the result loses its fraction.
                changed = Place(op.astype(x, "f64"), key)._changed(change, values, mode=mode)
                return op.where(changed == op.astype(x, "f64"), x, op.astype(changed, x._dtype))
            values = converted(values, x._dtype) if isinstance(values, list | tuple) else op.astype(values, x._dtype)
            values = op.negative(values) if change == "subtract" else values
            mask = _indexing.as_mask(x, key) if not isinstance(key, tuple) else None
            if mask is not None and values.ndim <= x.ndim - mask.ndim:
                # No size depends on the mask then, so this can be mapped.
                _indexing.require_fit(x, mask, 0)
                mask = op.reshape(mask, [*mask.shape, *[1] * (x.ndim - mask.ndim)])
                return op.where(mask, _COMBINE[reduce](x, _fitted(values, x.shape)), x)
            view, items, are_neighbours = _spelled_out(x, key)
            if all(isinstance(item, slice) for item in items):
                old = view[tuple(items)]
                starts, steps = zip(*map(_start_and_step, items, view.shape), strict=True) if items else ((), ())
                changed = op.update_slice(view, _COMBINE[reduce](old, _fitted(values, old.shape)), starts, steps)
            else:
                changed = _Grid(view, items, are_neighbours, mode).scattered(values, reduce)
            return op.reshape(changed, x.shape)

        return staged(record, self._x, self._key, values)


def _spelled_out(x: Any, key: Any) -> tuple[Any, list[Any], bool]:
    """`x` with the axes that `key` adds, a slice or an index for each axis, and whether the indices are neighbours."""
    x, items, are_neighbours = _indexing.spelled_out(x, key)
    if added := [axis for axis, item in enumerate(items) if item is None]:
        x = op.expand_dims(x, added)
    items = [slice(None) if item is None else item for item in items]
    return x, items + [slice(None)] * (x.ndim - len(items)), are_neighbours


def _fitted(values: Any, shape: Any) -> Any:
    """`values` broadcast to `shape`. As in NumPy, they may have further leading axes of size 1."""
    if values.ndim > len(shape):
        values = op.squeeze(values, range(values.ndim - len(shape)))
    return op.broadcast_to(values, shape)


def _start_and_step(item: slice, size: Any) -> tuple[Any, int]:
    step = 1 if item.step is None else operator.index(item.step)
    low, high = (0, size) if step > 0 else (-1, size - 1)
    if item.start is None:
        return low if step > 0 else high, step
    start = low + not_below_zero((item.start + size if item.start < 0 else item.start) - low)
    return high - not_below_zero(high - start), step


def _identity(reduce: str, x: Any) -> Any:
    """What changes no element of `x` when it is combined with it."""
    if reduce in ("add", "multiply"):
        return op.astype(-0.0 if reduce == "add" else 1, x._dtype)
    return getattr(op, reduce)(op.full([0], 0, x._dtype), allow_empty=True)


class _Grid:
    """The places that indices pick, as positions on one axis that merges all those from the first indexed to the last.

    The updates for `scatter` have the axes of the indices where the first of those is. `order` gives NumPy's.
    """

    def __init__(self, x: Any, items: list[Any], are_neighbours: bool, mode: str | None) -> None:
        arrays = {at: _indexing.index_array(x, it) for at, it in enumerate(items) if not isinstance(it, slice)}
        indexed = [at for at, it in enumerate(items) if at in arrays or (it.start, it.stop, it.step) != (None,) * 3]
        self.axis, end, block = indexed[0], indexed[-1] + 1, broadcast_shape(*arrays.values())
        self.merged = op.reshape(x, [*x.shape[: self.axis], math.prod(x.shape[self.axis : end]), *x.shape[end:]])

        # From the last axis on, each index gets as many trailing axes as the grid has by then.
        shape: list[Any] = []
        first, terms, checks = min(arrays), [], []
        behind = sum(at not in arrays for at in range(first, end))
        for axis in reversed(range(self.axis, end)):
            size, item = x.shape[axis], items[axis]
            if axis in arrays:
                index = op.astype(op.reshape(arrays[axis], [*arrays[axis].shape, *[1] * behind]), "i64")
                index = op.where(index < 0, index + size, index)
                checks.append((index >= 0) & (index < size))
                index = op.clip(index, 0, size - 1)
                shape[:0] = block if axis == first else []
            else:
                index = op.slice(op.iota(size), 0, item.start, item.stop, item.step)
                index, shape = op.reshape(index, [index.size, *[1] * len(shape)]), [index.size, *shape]
            terms.append(index * math.prod(x.shape[axis + 1 : end]))
        self.positions = op.broadcast_to(functools.reduce(op.add, terms), shape)
        is_valid = op.broadcast_to(functools.reduce(op.logical_and, checks), shape)
        if mode == "promise_in_bounds":
            self.positions = op.where(is_valid, self.positions, -1)
        self.is_valid = None
        if mode in (None, "drop", "fill"):
            self.is_valid = op.reshape(is_valid, [*shape, *[1] * (x.ndim - end)])

        self.shape = [*x.shape[: self.axis], *shape, *x.shape[end:]]
        self.order = list(range(len(self.shape)))
        if not are_neighbours:
            self.order[: first + len(block)] = [*range(first, first + len(block)), *range(first)]

    def scattered(self, values: Any, reduce: str) -> Any:
        """The merged tensor with `values` combined into the places."""
        x, axis, positions = self.merged, self.axis, self.positions
        values = _fitted(values, [self.shape[each] for each in self.order])
        values = op.permute_dims(values, sorted(range(values.ndim), key=self.order.__getitem__))
        if self.is_valid is None:
            pass
        elif isinstance(x.shape[axis], int) and x.shape[axis] == 0:
            return x
        elif reduce != "replace" or not positions.ndim:
            idle = op.gather(x, positions, axis) if reduce == "replace" else _identity(reduce, x)
            values = op.where(self.is_valid, values, idle)
        else:
            # An update that is dropped repeats the last that is not. If all are, each writes what one place holds.
            count = positions.size
            is_valid, own = op.reshape(self.is_valid, [count]), op.iota(count)
            last = op.max(op.where(is_valid, own, -1), allow_empty=True)
            sources = op.where(is_valid, own, op.maximum(last, 0))
            positions = op.gather(op.reshape(positions, [count]), sources)
            values = op.gather(op.reshape(values, [*x.shape[:axis], count, *x.shape[axis + 1 :]]), sources, axis)
            values = op.where(last >= 0, values, op.gather(x, positions[:1], axis))
        return op.scatter(x, positions, values, axis, 0, reduce)


def _window(x: Any, starts: Any, sizes: Any) -> tuple[Any, ...]:
    """The key of a block, which is moved as far as it must be to lie in `x`."""
    if not len(starts) == len(sizes) == x.ndim:
        raise Error(f"a start and a size are needed for each axis of {x}")
    key: list[Any] = []
    for start, size, whole in zip(starts, sizes, x.shape, strict=True):
        start = op.astype(start, "i64")
        places = op.clip(op.where(start < 0, start + whole, start), 0, whole - size) + op.iota(size)
        key.append(None if isinstance(whole - size, int) and size == whole else places)
    return tuple(key)


@composite
def dynamic_slice(operand: Array, start_indices: Arrays, slice_sizes: Any) -> Any:
    """The block of this shape whose first corner, which may be traced, is as near to `start_indices` as fits."""
    for axis, places in enumerate(_window(operand, start_indices, slice_sizes)):
        operand = operand if places is None else op.gather(operand, places, axis)
    return operand


@composite
def dynamic_update_slice(operand: Array, update: Array, start_indices: Arrays) -> Any:
    """`operand` with `update` in place of the block that `dynamic_slice` would take."""
    places = _window(operand, start_indices, update.shape)
    moving = [axis for axis, it in enumerate(places) if it is not None] or [0]
    key = [slice(None)] * moving[0]
    for axis in range(moving[0], min(moving[-1] + 1, operand.ndim)):
        line = op.iota(operand.shape[axis]) if places[axis] is None else places[axis]
        key.append(op.reshape(line, [line.size, *[1] * (moving[-1] - axis)]))
    return at(operand)[tuple(key)].set(update, mode="promise_in_bounds")
