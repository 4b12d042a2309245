"""Reductions, running reductions and sorting. An empty list of axes means all of them."""

import math
from typing import Any

import tenlift as tl

from ..._registry import apply
from .._table import Result, aten, prims, translates
from ._support import at_least_vector, cast, reshaped, translates_by_name, verbatim, wide, widened

translates_by_name("any any.dim any.dims all all.dim all.dims")(verbatim)
translates_by_name("logcumsumexp cummax:cumulative_max cummin:cumulative_min")(verbatim)


def _axes(axes: Any) -> Any:
    return None if axes is None or (isinstance(axes, list | tuple) and not axes) else axes


@translates_by_name("amax:max max amin:min min argmax argmin")
def reduction(name: str, _: Any, x: Any, axes: Any = None, keepdims: bool = False) -> Any:
    return apply(name, x, _axes(axes), keepdims)


@translates_by_name("sum sum.dim_IntList prod prod.dim_int logsumexp")
def reduction_in_result_dtype(name: str, result: Result, x: Any, *options: Any) -> Any:
    return reduction(name, result, cast(x, result.dtype), *options)


@translates(aten.mean.default, aten.mean.dim)
def mean(result: Result, x: Any, *options: Any) -> Any:
    """Unlike a sum, it does not round the elements to a half first."""
    return reduction("mean", result, x if x._dtype == result.dtype else cast(x, wide(result.dtype)), *options)


@translates(prims.sum.default)
def sum_over(_: Result, x: Any, axes: Any, output_dtype: Any) -> Any:
    return tl.sum(x, axes)


@translates_by_name("max.dim min.dim")
def extreme_and_position(name: str, _: Any, x: Any, axis: int, keepdims: bool) -> Any:
    return apply(name, x, axis, keepdims), apply(f"arg{name}", x, axis, keepdims)


@translates_by_name("var.correction std.correction")
def spread(name: str, _: Any, x: Any, axes: Any, correction: Any, keepdims: bool) -> Any:
    return apply(name, x, _axes(axes), keepdims, 1 if correction is None else correction)


@translates_by_name("var_mean.correction:var std_mean.correction:std")
def spread_and_mean(name: str, _: Any, x: Any, axes: Any, correction: Any, keepdims: bool) -> Any:
    return spread(name, _, x, axes, correction, keepdims), tl.mean(x, _axes(axes), keepdims)


@translates(aten.linalg_vector_norm.default)
def vector_norm(result: Result, x: Any, order: Any, axes: Any, keepdims: bool) -> Any:
    return tl.vector_norm(cast(x, result.dtype), _axes(axes), keepdims, order)


@translates_by_name("cumsum:cumulative_sum cumprod:cumulative_prod _softmax:softmax _log_softmax:log_softmax")
def along_axis(name: str, result: Result, x: Any, axis: int, half_to_float: bool = False) -> Any:
    return apply(name, cast(x, result.dtype), axis)


@translates(aten.sort.default)
def sort(_: Any, x: Any, axis: int, descending: bool) -> Any:
    return tl.sort(x, axis, descending), tl.argsort(x, axis, descending)


@translates(aten.sort.stable)
def stable_sort(results: Any, x: Any, stable: Any, axis: int, descending: bool) -> Any:
    return sort(results, x, axis, descending)


@translates(aten.topk.default)
def top_k(results: list[Result], x: Any, k: Any, axis: int, largest: bool, is_sorted: bool) -> Any:
    return [
        reshaped(each, results[0].shape) for each in tl.top_k(at_least_vector(x), k if x.ndim else 1, axis, largest)
    ]


@translates(aten._safe_softmax.default)
def safe_softmax(result: Result, x: Any, axis: int) -> Any:
    x = cast(x, result.dtype)
    return tl.where(tl.max(widened(x), axis, True, True) == -math.inf, 0, tl.softmax(x, axis))


@translates(aten._softmax_backward_data.default)
def softmax_backward(_: Result, gradient: Any, y: Any, axis: int, input_dtype: Any) -> Any:
    gradient, y = widened(gradient), widened(y)
    return y * (gradient - tl.sum(gradient * y, axis, True))


@translates(aten._log_softmax_backward_data.default)
def log_softmax_backward(_: Result, gradient: Any, y: Any, axis: int, input_dtype: Any) -> Any:
    gradient = widened(gradient)
    return gradient - tl.exp(widened(y)) * tl.sum(gradient, axis, True)
