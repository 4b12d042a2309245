"""Reductions, running reductions and sorting. An empty list of axes means all of them."""

import math
from typing import Any

import tenlift as tl

from ..._registry import apply
from .._table import Result, aten, prims, translates
from ._support import at_least_vector, cast, ops, reshaped, widened


def _axes(axes: Any) -> Any:
    return None if axes is None or (isinstance(axes, list | tuple) and not axes) else axes


def _reduction(name: str, in_result_dtype: bool) -> Any:
    def translate(result: Result, x: Any, axes: Any = None, keepdims: bool = False) -> Any:
        return apply(name, cast(x, result.dtype) if in_result_dtype else x, _axes(axes), keepdims)

    return translate


translates(*ops("sum sum.dim_IntList"))(_reduction("sum", True))
translates(*ops("prod prod.dim_int"))(_reduction("prod", True))
translates(*ops("mean mean.dim"))(_reduction("mean", True))
translates(*ops("logsumexp"))(_reduction("logsumexp", True))
translates(*ops("amax max"))(_reduction("max", False))
translates(*ops("amin min"))(_reduction("min", False))
translates(*ops("argmax"))(_reduction("argmax", False))
translates(*ops("argmin"))(_reduction("argmin", False))


@translates(prims.sum.default)
def sum_over(_: Result, x: Any, axes: Any, output_dtype: Any) -> Any:
    return tl.sum(x, axes)


@translates(*ops("any any.dim any.dims"))
def any_(_: Result, x: Any, axes: Any = None, keepdims: bool = False) -> Any:
    return tl.any(x, axes, keepdims)


@translates(*ops("all all.dim all.dims"))
def all_(_: Result, x: Any, axes: Any = None, keepdims: bool = False) -> Any:
    return tl.all(x, axes, keepdims)


@translates(aten.max.dim)
def max_along(_: Any, x: Any, axis: int, keepdims: bool) -> Any:
    return tl.max(x, axis, keepdims), tl.argmax(x, axis, keepdims)


@translates(aten.min.dim)
def min_along(_: Any, x: Any, axis: int, keepdims: bool) -> Any:
    return tl.min(x, axis, keepdims), tl.argmin(x, axis, keepdims)


def _register_spread(name: str) -> None:
    @translates(*ops(f"{name}.correction"))
    def spread(_: Any, x: Any, axes: Any, correction: Any, keepdims: bool) -> Any:
        return apply(name, x, _axes(axes), keepdims, 1 if correction is None else correction)

    @translates(*ops(f"{name}_mean.correction"))
    def with_mean(_: Any, x: Any, axes: Any, correction: Any, keepdims: bool) -> Any:
        return spread(_, x, axes, correction, keepdims), tl.mean(x, _axes(axes), keepdims)


_register_spread("var")
_register_spread("std")


@translates(aten.linalg_vector_norm.default)
def vector_norm(result: Result, x: Any, order: Any, axes: Any, keepdims: bool) -> Any:
    return tl.vector_norm(cast(x, result.dtype), _axes(axes), keepdims, order)


@translates(aten.cumsum.default)
def cumulative_sum(result: Result, x: Any, axis: int) -> Any:
    return tl.cumulative_sum(cast(x, result.dtype), axis)


@translates(aten.cumprod.default)
def cumulative_prod(result: Result, x: Any, axis: int) -> Any:
    return tl.cumulative_prod(cast(x, result.dtype), axis)


@translates(aten.logcumsumexp.default)
def log_cumulative_sum_exp(_: Result, x: Any, axis: int) -> Any:
    return tl.logcumsumexp(x, axis)


@translates(aten.cummax.default)
def cumulative_max(_: Any, x: Any, axis: int) -> Any:
    return tl.cumulative_max(x, axis)


@translates(aten.cummin.default)
def cumulative_min(_: Any, x: Any, axis: int) -> Any:
    return tl.cumulative_min(x, axis)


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


@translates(aten._softmax.default)
def softmax(result: Result, x: Any, axis: int, half_to_float: bool) -> Any:
    return tl.softmax(cast(x, result.dtype), axis)


@translates(aten._log_softmax.default)
def log_softmax(result: Result, x: Any, axis: int, half_to_float: bool) -> Any:
    return tl.log_softmax(cast(x, result.dtype), axis)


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
