"""NumPy's indexing, in terms of ops: slices and new axes first, and then one gather for all index arrays and masks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._errors import Error
from ._registry import apply, results
from ._size import Size
from ._tracing import is_traced

if TYPE_CHECKING:
    from ._tracer import Tracer


def _is_whole_number(item: Any) -> bool:
    return isinstance(item, int | np.integer | Size) and not isinstance(item, bool)


def _picks(item: Any) -> bool:
    return not (item is None or item is ... or isinstance(item, slice))


def spelled_out(x: Tracer, key: Any) -> tuple[Tracer, list[Any], bool]:
    """`x` and the items of `key`, with no mask or ellipsis left, and whether those that pick are all neighbours."""
    x, items = _without_masks(x, list(key) if isinstance(key, tuple) else [key])
    picking = [position for position, item in enumerate(items) if _picks(item)]
    ellipses = [position for position, item in enumerate(items) if item is ...]
    named = sum(item is not None and item is not ... for item in items)
    if len(ellipses) > 1 or named > x.ndim:
        raise Error(f"{x} has {x.ndim} axes, and cannot take the index {key!r}")
    if ellipses:
        items[ellipses[0] : ellipses[0] + 1] = [slice(None)] * (x.ndim - named)
    return x, items, not picking or picking[-1] - picking[0] < len(picking)


def index(x: Tracer, key: Any) -> Tracer:
    """`x[key]`."""
    x, items, are_neighbours = spelled_out(x, key)
    has_arrays = any(_picks(item) and not _is_whole_number(item) for item in items)
    arrays: dict[int, Tracer] = {}
    axis = 0
    for item in items:
        if item is None:
            x = apply("expand_dims", x, axis)
        elif isinstance(item, slice):
            if item.start is not None or item.stop is not None or item.step is not None:
                x = apply("slice", x, axis, item.start, item.stop, item.step)
        elif has_arrays:
            arrays[axis] = index_array(x, item)
        else:
            x = apply("select", x, axis, item)
            continue
        axis += 1
    return _gather(x, arrays, are_neighbours) if arrays else x


def as_mask(x: Tracer, item: Any) -> Any:
    """`item` as a traced value or a NumPy array, if it holds `bool`s."""
    if not _picks(item) or _is_whole_number(item):
        return None
    if is_traced(item):
        return array if (array := index_array(x, item))._dtype == "bool" else None
    is_list = isinstance(item, list | tuple)
    leaves = _native.flatten(item, bools=True)[1] if is_list else [item]
    is_mask = leaves and all(
        type(it) is bool or (hasattr(it, "dtype") and _native.describe(it)[0] == "bool") for it in leaves
    )
    return np.asarray(item) if is_mask else None


def _without_masks(x: Tracer, given: list[Any]) -> tuple[Tracer, list[Any]]:
    """The same index, with the coordinates that each mask picks in its place. One with no axes gives `x` a new one."""
    masks = [as_mask(x, item) for item in given]
    widths = [
        int(it is not None and it is not ...) if mask is None else mask.ndim
        for it, mask in zip(given, masks, strict=True)
    ]
    items, axis, skipped = [], 0, x.ndim - sum(widths)
    for item, mask, width in zip(given, masks, widths, strict=True):
        if mask is None or skipped < 0:
            items += [item] * max(width, 1)
            axis += skipped if item is ... else width
            continue
        if not width:
            x, mask = apply("expand_dims", x, axis), mask[None]
        require_fit(x, mask, axis)
        items += np.nonzero(mask) if isinstance(mask, np.ndarray) else results("nonzero", mask)
        axis += mask.ndim
    return x, items


def require_fit(x: Tracer, mask: Any, axis: int) -> None:
    """Requires that `mask` has the sizes of `x` from `axis` on."""
    x._trace._note_source()
    for own, size in zip(mask.shape, x.shape[axis:], strict=False):
        try:
            x._trace.require_equal(own, size)
        except Error as cause:
            raise Error(f"a mask of shape {mask.shape} does not fit {x} at axis {axis}") from cause


def index_array(x: Tracer, item: Any) -> Tracer:
    array = x._trace._wrap(x._trace._tensor(np.zeros(0, np.int64) if isinstance(item, list) and not item else item))
    if "f" in array._dtype or array._dtype[0] == "c":
        raise Error(f"an index must be an integer, not {array}")
    return array


def _gather(x: Tracer, arrays: dict[int, Tracer], are_neighbours: bool) -> Tracer:
    """The axes of the broadcast arrays take the place of those they index if they are neighbours, or else go first."""
    first, indices = next(iter(arrays)), [apply("astype", array, "i64") for array in arrays.values()]
    if len(arrays) == 1 and are_neighbours:
        return apply("take", x, indices[0], first)
    shape = sum(indices[1:], indices[0]).shape
    coordinates = apply("stack", [apply("broadcast_to", each, shape) for each in indices], -1)
    others = [axis for axis in range(x.ndim) if axis not in arrays]
    in_front = x if list(arrays) == list(range(len(arrays))) else apply("permute_dims", x, [*arrays, *others])
    result = apply("gather_nd", in_front, coordinates)
    if not are_neighbours:
        return result
    rank = len(shape)
    return apply("permute_dims", result, [*range(rank, rank + first), *range(rank), *range(rank + first, result.ndim)])
