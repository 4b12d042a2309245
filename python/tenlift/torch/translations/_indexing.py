"""Indexing by tensors. Only `x[i]` and its assignment count a negative index from the end."""

import functools
from typing import Any

import tenlift as tl

from .._table import Result, aten, translates
from ._support import at_least_vector, cast, filled, is_constant, ops, refuse, require_shape, reshaped, scaled, widened

_REDUCTIONS = {None: "replace", "add": "add", "sum": "add", "multiply": "multiply", "prod": "multiply"}
_REDUCTIONS |= {"amax": "max", "amin": "min", "mean": "mean"}


def _unwrapped(indices: Any) -> Any:
    """Indices for an op that wraps them, such that a negative one is out of range instead."""
    return cast(cast(indices, "i64"), "u64")


def _corner(x: Any, shape: Any) -> Any:
    return x if repr(x.shape) == repr(tuple(shape)) else tl.strided_slice(x, [0] * x.ndim, shape, [1] * x.ndim)


@translates(aten.embedding.default)
def embedding(_: Result, weight: Any, indices: Any, *options: Any) -> Any:
    return tl.gather(weight, indices, 0)


@translates(aten.embedding_dense_backward.default)
def embedding_backward(
    result: Result, gradient: Any, indices: Any, count: Any, padding: Any, by_frequency: bool
) -> Any:
    gradient = widened(gradient)
    if by_frequency:
        counts = tl.scatter(tl.full([count], 0), indices, tl.full(indices.shape, 1), 0, 0, "add")
        gradient = gradient / tl.expand_dims(tl.gather(counts, indices, 0), -1)
    if not is_constant(padding, -1):
        gradient = tl.where(tl.expand_dims(indices == padding, -1), 0, gradient)
    return tl.scatter(filled(Result(gradient._dtype, result.shape), 0), indices, gradient, 0, 0, "add")


@translates(aten.index_select.default)
def index_select(result: Result, x: Any, axis: int, indices: Any) -> Any:
    return reshaped(tl.gather(at_least_vector(x), at_least_vector(indices), axis), result.shape)


def _along(result: Result, x: Any, axis: int, indices: Any, updates: Any, reduce: str) -> Any:
    x, indices = at_least_vector(x), at_least_vector(indices)
    shape = list(x.shape)
    shape[axis] = indices.shape[0]
    updates = cast(updates, result.dtype)
    updates = at_least_vector(updates)
    require_shape(updates, shape)
    return reshaped(tl.scatter(x, indices, updates, axis, 0, reduce), result.shape)


@translates(aten.index_add.default)
def index_add(result: Result, x: Any, axis: int, indices: Any, updates: Any, alpha: Any) -> Any:
    return _along(
        result, x, axis, indices, scaled(updates, alpha if is_constant(alpha, 1) else cast(alpha, result.dtype)), "add"
    )


@translates(aten.index_copy.default)
def index_copy(result: Result, x: Any, axis: int, indices: Any, updates: Any) -> Any:
    return _along(result, x, axis, indices, updates, "replace")


@translates(aten.gather.default)
def gather(result: Result, x: Any, axis: int, indices: Any, sparse_gradient: bool) -> Any:
    if is_constant(indices.size, 0):
        return 0
    x, indices = at_least_vector(x), at_least_vector(indices)
    shape = list(indices.shape)
    shape[axis] = x.shape[axis]
    return reshaped(tl.take_along_axis(_corner(x, shape), _unwrapped(indices), axis), result.shape)


@translates(*ops("scatter.src scatter.value scatter.reduce scatter.value_reduce scatter_reduce.two"))
def scatter(
    result: Result, x: Any, axis: int, indices: Any, updates: Any, reduce: str | None = None, include_self: bool = True
) -> Any:
    if is_constant(indices.size, 0):
        return x
    x, indices, updates = at_least_vector(x), at_least_vector(indices), cast(updates, result.dtype)
    updates = _corner(updates, indices.shape) if updates.ndim else updates
    indices = _unwrapped(indices)
    return reshaped(tl.scatter_along_axis(x, indices, updates, axis, _REDUCTIONS[reduce], include_self), result.shape)


translates(aten.scatter_add.default)(functools.partial(scatter, reduce="add"))


def _without_masks(x: Any, indices: list[Any]) -> list[Any]:
    """`indices`, with the coordinates that each mask selects in its place."""
    plain: list[Any] = []
    for index in indices:
        if index is None or index._dtype not in ("bool", "u8"):
            plain.append(index)
        elif index.ndim:
            require_shape(index, x.shape[len(plain) : len(plain) + index.ndim])
            plain += tl.nonzero(index)
        else:
            refuse("a mask has no axes")
    return plain


def _addressed(x: Any, indices: list[Any]) -> tuple[Any, Any, int, list[int]]:
    """`x` with the axes that are indexed merged into one, the positions on that axis, the axis, and the order that the
    axes of `x` were put in. As in NumPy, indexed axes that are not neighbours move to the front."""
    indices = _without_masks(x, indices)
    axes = [axis for axis, index in enumerate(indices) if index is not None]
    others = [axis for axis in range(x.ndim) if axis not in axes]
    first = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    order = [*others[:first], *axes, *others[first:]]
    sizes, parts = [x.shape[axis] for axis in axes], [cast(indices[axis], "i64") for axis in axes]
    parts = [tl.where(part < 0, part + size, part) for part, size in zip(parts, sizes, strict=True)]
    positions, total = parts[0], sizes[0]
    for part, size in zip(parts[1:], sizes[1:], strict=True):
        positions, total = positions * size + part, total * size
    if len(axes) > 1:
        # One part that is out of range could otherwise land on another element.
        inside = [(part >= 0) & (part < size) for part, size in zip(parts, sizes, strict=True)]
        positions = tl.where(functools.reduce(tl.logical_and, inside), positions, -1)
    shape = [*(x.shape[axis] for axis in others[:first]), total, *(x.shape[axis] for axis in others[first:])]
    return reshaped(tl.permute_dims(x, order), shape), positions, first, order


def _crossed(indices: list[Any]) -> dict[int, Any]:
    """The index of each axis, if they are neighbours and every choice of one index is taken with every choice of the
    next, as when an image is resized. Each then has only its own axes, and they can be applied one after another."""
    parts = {axis: index for axis, index in enumerate(indices) if index is not None}
    if len(parts) < 2 or max(parts) - min(parts) >= len(parts):
        return {}
    rank, start, crossed = max(part.ndim for part in parts.values()), 0, {}
    for axis, part in parts.items():
        shape = [*[1] * (rank - part.ndim), *part.shape]
        own = [position for position, size in enumerate(shape) if not is_constant(size, 1)]
        if part._dtype in ("bool", "u8") or is_constant(part.size, 0) or not own or own[0] < start:
            return {}
        end = rank if axis == max(parts) else own[-1] + 1
        crossed[axis], start = reshaped(cast(part, "i64"), shape[start:end]), end
    return crossed


@translates(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(result: Result | None, x: Any, indices: list[Any]) -> Any:
    if crossed := _crossed(indices):
        # The last axis is gathered element by element, so it goes first, unless that would gather many unused rows.
        first, rows = min(crossed), crossed[min(crossed)]
        if rows.ndim == 1 and type(rows.size) is type(x.shape[first]) is int and 2 * rows.size < x.shape[first]:
            x = tl.take(x, crossed.pop(first), first)
        return functools.reduce(lambda x, axis: tl.take(x, crossed[axis], axis), reversed(crossed), x)
    merged, positions, axis, _order = _addressed(x, indices)
    found = tl.gather(merged, positions, axis)
    return reshaped(found, result.shape) if result else found


@translates(aten.index_put.default, aten._unsafe_index_put.default)
def index_put(result: Result, x: Any, indices: list[Any], values: Any, accumulate: bool) -> Any:
    values, given = cast(values, result.dtype), [axis for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and indices[given[0]]._dtype in ("bool", "u8"):
        mask = cast(indices[given[0]], "bool")
        trailing = x.ndim - given[0] - mask.ndim
        # Values that are the same for every selected element need no count of those.
        if all(is_constant(size, 1) for size in values.shape[: max(values.ndim - trailing, 0)]):
            values = reshaped(values, values.shape[max(values.ndim - trailing, 0) :])
            return tl.where(reshaped(mask, [*mask.shape, *[1] * trailing]), x + values if accumulate else values, x)
    merged, positions, axis, order = _addressed(x, indices)
    shape = [*merged.shape[:axis], *positions.shape, *merged.shape[axis + 1 :]]
    values = tl.broadcast_to(reshaped(values, values.shape[max(values.ndim - len(shape), 0) :]), shape)
    updated = tl.scatter(merged, positions, values, axis, 0, "add" if accumulate else "replace")
    return tl.permute_dims(
        reshaped(updated, [x.shape[axis] for axis in order]), [order.index(it) for it in range(x.ndim)]
    )


@translates(aten.masked_scatter.default)
def masked_scatter(result: Result, x: Any, mask: Any, source: Any) -> Any:
    if is_constant(x.size, 0):
        return x
    if is_constant(source.size, 0):
        refuse("its source is empty, which is an error if the mask selects anything")
    mask = tl.broadcast_to(mask, result.shape)
    positions = tl.reshape(tl.cumulative_sum(tl.reshape(mask, [mask.size]), 0, True), result.shape)
    return tl.where(mask, tl.gather(tl.reshape(source, [source.size]), tl.where(mask, positions, 0), 0), x)
