"""Searching sorted sequences, and bags of embeddings."""

from typing import Any

import tenlift as tl

from ..._registry import apply
from .._table import Result, aten, translates
from ._support import cast, filled, is_constant, is_float, is_number, meeting, ops, refuse, widened

_SUM, _MEAN, _MAX = range(3)


@translates(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def searchsorted(_: Result, sequence: Any, values: Any, out_int32: bool, right: bool, side: Any, sorter: Any) -> Any:
    if sorter is not None:
        sequence = tl.gather(sequence, sorter, sequence.ndim - 1, sequence.ndim - 1)
    if is_number(values):
        sequence = meeting(sequence, values)
        values = cast(values, sequence._dtype)
    elif not values.ndim and (is_float(sequence._dtype) or not is_float(values._dtype)):
        # A tensor with no axes does not widen a dtype of its own kind.
        values = cast(values, sequence._dtype)
    return apply("searchsorted", sequence, values, right or side == "right", False)


@translates(*ops("_embedding_bag _embedding_bag_forward_only"))
def embedding_bag(results: list[Result], weight: Any, indices: Any, offsets: Any, *options: Any) -> Any:
    """After the result come the bag of each index and the size of each bag, which the backward op takes."""
    _by_frequency, mode, _sparse, factors, _has_last_offset, padding = options
    count, total = results[0].shape[0], indices.shape[0]
    if is_constant(count, 0) or indices.ndim != 1:
        refuse("it has no bags, or its indices are not a vector")
    # The offsets are used as indices, so that one past the end is an error, as it is in eager.
    starts = tl.scatter(filled(Result("i64", (total + 1,)), 0), offsets, tl.full(offsets.shape, 1), 0, 0, "add")
    bags = tl.cumulative_sum(tl.strided_slice(starts, [0], [total], [1])) - 1
    # What belongs to no bag goes into a spare one.
    places = bags if is_constant(padding, -1) else tl.where(indices == padding, count, bags)
    places = tl.minimum(places, cast(count, "i64"))

    def gathered(updates: Any, start: float, reduce: str) -> Any:
        spare = filled(Result(updates._dtype, (count + 1, *updates.shape[1:])), start)
        every = tl.scatter(spare, places, updates, 0, 0, reduce)
        return tl.strided_slice(every, [0] * every.ndim, [count, *every.shape[1:]], [1] * every.ndim)

    rows, sizes = widened(tl.gather(weight, indices, 0)), gathered(filled(Result("i64", (total,)), 1), 0, "add")
    if factors is not None:
        rows = rows * tl.expand_dims(widened(factors), 1)
    if mode == _MAX:
        # Eager passes over a NaN, unless it is the first of its bag.
        firsts = tl.scatter(filled(Result("i64", (count + 1,)), total), places, tl.iota(total), 0, 0, "min")
        is_later = tl.expand_dims(tl.gather(firsts, places, 0) != tl.iota(total), 1)
        rows = tl.where(tl.isnan(rows) & is_later, float("-inf"), rows)
        output = tl.where(tl.expand_dims(sizes, 1) == 0, 0, gathered(rows, float("-inf"), "max"))
    else:
        output = gathered(rows, 0, "add")
    if mode == _MEAN:
        output = output / tl.expand_dims(cast(tl.maximum(sizes, 1), output._dtype), 1)
    # Eager leaves out what its own backward op can do without.
    bags = 0 if is_constant(results[1].shape[0], 0) else bags
    sizes = 0 if mode == _SUM else sizes if repr(results[2].shape) == repr((count,)) else None
    return output, bags, sizes, None if mode == _MAX else sizes
