"""Sorting, searching and sets. Where a result's size depends on data, `size=` fixes it."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from .._errors import Error
from .._registry import results
from .support import Array, Arrays, Exact, along, choose, comparable, composite, flat, is_inexact, listed, op

# fmt: off
__all__ = [
    "argsort", "argwhere", "digitize", "flatnonzero", "isin", "ravel_multi_index", "searchsorted", "sort", "take",
    "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values", "unravel_index",
]
# fmt: on


@composite
def sort(x: Array, axis: Any = -1, descending: bool = False, *, stable: Any = True, kind: Any = None) -> Any:
    """The values in order along `axis`, or with `None` those of the flattened tensor. Every sort is stable."""
    return op.sort(flat(x) if axis is None else x, axis, descending)


@composite
def argsort(
    x: Array, axis: Any = -1, descending: bool = False, count: Any = None, *, stable: Any = True, kind: Any = None
) -> Any:
    """The positions that `sort` takes its values from, or the first `count` of them."""
    return op.argsort(flat(x) if axis is None else x, axis, descending, count)


@composite
def searchsorted(a: Exact, v: Exact, side: str = "left", sorter: Array = None) -> Any:
    """Where each of `v` would go into the sorted `a`: before its equals, or on the "right" after them."""
    choose("side", side, ("left", "right"))
    a, v = comparable(a, v)
    return op.searchsorted(a if sorter is None else op.take_along_axis(a, sorter), v, side == "right")


@composite
def digitize(x: Exact, bins: Exact, right: bool = False) -> Any:
    """The bin of each of `x`, between edges that rise or fall. A bin holds its lower edge, or else its `right` one."""
    x, bins = comparable(x, bins)
    rising, falling = op.searchsorted(bins, x, not right), bins.size - op.searchsorted(op.flip(bins), x, not right)
    return op.where(op.all(bins[:1] <= bins[-1:]), rising, falling)


@composite
def isin(element: Exact, test_elements: Exact, assume_unique: bool = False, invert: bool = False) -> Any:
    """Whether each of `element` is among `test_elements`."""
    element, known = comparable(element, op.sort(flat(test_elements)))
    found = (op.searchsorted(known, element) != op.searchsorted(known, element, True)) & ~op.isnan(element)
    return ~found if invert else found


@composite
def take(x: Array, indices: Array, axis: Any = None, *, mode: str = "raise") -> Any:
    """The slices at `indices` along `axis`, or of the flattened tensor. `mode` says what one out of range does."""
    choose("mode", mode, ("raise", "wrap", "clip"))
    if mode != "raise":
        x, axis = along(x, axis)
        indices = op.astype(indices, "i64")
        indices = indices % x.shape[axis] if mode == "wrap" else op.clip(indices, 0, x.shape[axis] - 1)
    return op.take(x, indices, axis)


@composite
def flatnonzero(a: Array, *, size: Any = None) -> Any:
    """`nonzero` of the flattened tensor."""
    return op.nonzero(flat(a), size)


@composite
def argwhere(a: Array, *, size: Any = None) -> Any:
    """The coordinates of each element that is not zero, as a row."""
    return op.stack(results("nonzero", a, size), 1) if a.ndim else op.nonzero(flat(a), size)[:, None][:, :0]


@composite
def unravel_index(indices: Array, shape: Any) -> Any:
    """For each axis of `shape`, the coordinates of these row-major positions."""
    shape = listed(shape)
    # Reading them from a range makes one that is outside it an error.
    indices = op.gather(op.iota(math.prod(shape)), indices)
    return tuple(indices // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape))


@composite
def ravel_multi_index(multi_index: Arrays, dims: Any, mode: str = "raise") -> Any:
    """The row-major positions of coordinates in the shape `dims`."""
    dims, position = listed(dims), 0
    if len(dims) != len(multi_index):
        raise Error(f"ravel_multi_index: {len(multi_index)} coordinates are given for {len(dims)} axes")
    for index, size in zip(multi_index, dims, strict=True):
        own = op.gather(op.iota(size), index) if mode == "raise" else take(op.iota(size), index, mode=mode)
        position = position * size + own
    return position


class UniqueAll(NamedTuple):
    values: Any
    indices: Any
    inverse_indices: Any
    counts: Any


class UniqueCounts(NamedTuple):
    values: Any
    counts: Any


class UniqueInverse(NamedTuple):
    values: Any
    inverse_indices: Any


@composite
def unique_all(x: Array, axis: Any = None, size: Any = None) -> UniqueAll:
    """The distinct elements in order, where each first occurs, which of them each of `x` is, and how often each is."""
    return UniqueAll(*op.unique_all(x, axis, size))


@composite
def unique_values(x: Array, *, size: Any = None) -> Any:
    """The distinct elements, in order. NaNs are all distinct."""
    return unique_all(x, size=size).values


@composite
def unique_counts(x: Array, *, size: Any = None) -> UniqueCounts:
    """`unique_values`, and how often each occurs."""
    return UniqueCounts(*unique_all(x, size=size)[::3])


@composite
def unique_inverse(x: Array, *, size: Any = None) -> UniqueInverse:
    """`unique_values`, and which of them each of `x` is."""
    return UniqueInverse(*unique_all(x, size=size)[::2])


@composite
def unique(
    ar: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    size: Any = None,
) -> Any:
    """The distinct elements, or slices along `axis`, and those other results of `unique_all` that are asked for."""
    if equal_nan and axis is None and is_inexact(ar):
        # All NaNs get one rank, since they sort last.
        found = unique_all(op.searchsorted(op.sort(flat(ar)), ar), size=size)
        found = found._replace(values=op.take(ar, found.indices))
    else:
        found = unique_all(ar, axis, size)
    wanted = [it for it, asked in zip(found, (True, return_index, return_inverse, return_counts), strict=True) if asked]
    return tuple(wanted) if len(wanted) > 1 else wanted[0]
