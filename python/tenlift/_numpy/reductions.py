"""Sums, products, extremes and moments, with their running forms and those that pass over NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .._errors import Error
from .support import (
    Array,
    along,
    as_dtype,
    axis_of,
    composite,
    doubled,
    exactly,
    filled,
    inexact,
    is_inexact,
    op,
    widened,
)

# fmt: off
__all__ = [
    "amax", "amin", "count_nonzero", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "max", "mean", "min",
    "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod", "nanstd", "nansum",
    "nanvar", "prod", "ptp", "std", "sum", "var",
]
# fmt: on


def _total(name: str, identity: int, doc: str) -> Callable[..., Any]:
    def total(
        x: Array,
        axis: Any = None,
        keepdims: bool = False,
        *,
        dtype: Any = None,
        initial: Array = None,
        where: Array = None,
    ) -> Any:
        x = as_dtype(x, dtype)
        result = getattr(op, name)(x if where is None else op.where(where, x, identity), axis, keepdims)
        if initial is not None:
            result = (op.multiply if identity else op.add)(result, op.astype(initial, result._dtype))
        return as_dtype(result, dtype)

    return _named(total, name, doc)


def _extreme(name: str, doc: str) -> Callable[..., Any]:
    def extreme(
        x: Array,
        axis: Any = None,
        keepdims: bool = False,
        allow_empty: bool = False,
        *,
        initial: Array = None,
        where: Array = None,
    ) -> Any:
        if initial is None:
            if where is not None:
                raise Error(f"{name}: `where` needs `initial`")
            return getattr(op, name)(x, axis, keepdims, allow_empty)
        initial = op.astype(initial, x._dtype)
        found = getattr(op, name)(x if where is None else op.where(where, x, initial), axis, keepdims, True)
        return getattr(op, name + "imum")(found, initial)

    return _named(extreme, name, doc)


def _running(name: str, identity: int, doc: str) -> Callable[..., Any]:
    def running(
        x: Array,
        axis: Any = None,
        exclusive: bool = False,
        reverse: bool = False,
        *,
        dtype: Any = None,
        include_initial: bool = False,
    ) -> Any:
        result = as_dtype(getattr(op, name)(as_dtype(x, dtype), axis, exclusive, reverse), dtype)
        if not include_initial:
            return result
        axis = axis_of(-1 if axis is None else axis, x.ndim)
        first = filled([*x.shape[:axis], 1, *x.shape[axis + 1 :]], identity, result)
        return op.concat([result, first] if reverse else [first, result], axis)

    return _named(running, name, f"{doc} `exclusive` leaves each element out, and `reverse` starts from the end.")


def _named(function: Callable[..., Any], name: str, doc: str) -> Callable[..., Any]:
    function.__name__, function.__qualname__, function.__doc__ = name, name, doc
    return composite(function)


sum = _total("sum", 0, "The sum over the given axes, or by default all.")
prod = _total("prod", 1, "The product over the given axes, or by default all.")
max = amax = _extreme("max", "The greatest value over the given axes, or NaN if any is.")
min = amin = _extreme("min", "The least value over the given axes, or NaN if any is.")
cumulative_sum = _running("cumulative_sum", 0, "The running sum along an axis, by default the last.")
cumulative_prod = _running("cumulative_prod", 1, "The running product along an axis, by default the last.")


@composite
def cumsum(a: Array, axis: Any = None, dtype: Any = None) -> Any:
    """The running sum along `axis`, or of the flattened tensor."""
    return cumulative_sum(*along(a, axis), dtype=dtype)


@composite
def cumprod(a: Array, axis: Any = None, dtype: Any = None) -> Any:
    """The running product along `axis`, or of the flattened tensor."""
    return cumulative_prod(*along(a, axis), dtype=dtype)


@composite
def count_nonzero(x: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The number of elements that are not zero."""
    return op.sum(op.astype(x, "bool"), axis, keepdims)


@composite
def ptp(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The greatest value less the least."""
    return op.max(a, axis, keepdims) - op.min(a, axis, keepdims)


def _count(where: Any, x: Any, axis: Any, keepdims: bool) -> Any:
    return op.sum(op.broadcast_to(where, x.shape), axis, keepdims)


@composite
def mean(x: Array, axis: Any = None, keepdims: bool = False, *, dtype: Any = None, where: Array = None) -> Any:
    """The mean over the given axes, or by default all."""
    x = inexact(as_dtype(x, dtype))
    if where is None:
        return as_dtype(op.mean(x, axis, keepdims), dtype)
    result = op.sum(op.where(where, widened(x), 0), axis, keepdims) / _count(where, x, axis, keepdims)
    return as_dtype(op.astype(result, x._dtype), dtype)


@composite
def var(
    x: Array,
    axis: Any = None,
    keepdims: bool = False,
    correction: float = 0.0,
    *,
    dtype: Any = None,
    ddof: float = 0,
    where: Array = None,
) -> Any:
    """The sum of squared deviations from the mean, divided by the count less `correction`, which is NumPy's `ddof`."""
    x, correction = as_dtype(x, dtype), _correction(correction, ddof)
    rounded = op.real(inexact(x))._dtype
    if where is None:
        return op.astype(op.var(exactly(x), axis, keepdims, correction), rounded)
    wide = doubled(x)
    deviations = abs(op.where(where, wide - mean(wide, axis, True, where=where), 0))
    freedom = op.maximum(op.astype(_count(where, x, axis, keepdims), "f64") - correction, 0)
    return op.astype(op.sum(deviations * deviations, axis, keepdims) / freedom, rounded)


@composite
def std(
    x: Array,
    axis: Any = None,
    keepdims: bool = False,
    correction: float = 0.0,
    *,
    dtype: Any = None,
    ddof: float = 0,
    where: Array = None,
) -> Any:
    """The square root of `var`."""
    if where is None and is_inexact(x := as_dtype(x, dtype)):
        return op.std(x, axis, keepdims, _correction(correction, ddof))
    return op.sqrt(var(x, axis, keepdims, correction, dtype=dtype, ddof=ddof, where=where))


def _correction(correction: float, ddof: float) -> float:
    if correction and ddof:
        raise Error("give `correction` or `ddof`, not both")
    return correction or ddof


def _without_nan(x: Any, stand_in: float) -> Any:
    return op.where(op.isnan(x), stand_in, x) if is_inexact(x) else x


@composite
def nansum(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    """`sum`, with NaN taken for 0."""
    return sum(_without_nan(a, 0), axis, keepdims, dtype=dtype)


@composite
def nanprod(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    """`prod`, with NaN taken for 1."""
    return prod(_without_nan(a, 1), axis, keepdims, dtype=dtype)


@composite
def nancumsum(a: Array, axis: Any = None, dtype: Any = None) -> Any:
    """`cumsum`, with NaN taken for 0."""
    return cumsum(_without_nan(a, 0), axis, dtype)


@composite
def nancumprod(a: Array, axis: Any = None, dtype: Any = None) -> Any:
    """`cumprod`, with NaN taken for 1."""
    return cumprod(_without_nan(a, 1), axis, dtype)


@composite
def nanmean(a: Array, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    """The mean of the elements that are not NaN."""
    return mean(a, axis, keepdims, dtype=dtype, where=~op.isnan(a))


@composite
def nanvar(a: Array, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    """The variance of the elements that are not NaN, or NaN if there are no more than `ddof`."""
    result = var(a, axis, keepdims, dtype=dtype, ddof=ddof, where=~op.isnan(a))
    return op.where(op.sum(~op.isnan(a), axis, keepdims) > ddof, result, math.nan)


@composite
def nanstd(a: Array, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    """The square root of `nanvar`."""
    return op.sqrt(nanvar(a, axis, dtype, ddof=ddof, keepdims=keepdims))


@composite
def nanmax(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The greatest value that is not NaN, or NaN if all are."""
    return _unless_all_nan(op.max(_without_nan(a, -math.inf), axis, keepdims), math.nan, a, axis, keepdims)


@composite
def nanmin(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The least value that is not NaN, or NaN if all are."""
    return _unless_all_nan(op.min(_without_nan(a, math.inf), axis, keepdims), math.nan, a, axis, keepdims)


@composite
def nanargmax(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The position of `nanmax`, or -1 if all are NaN."""
    return _unless_all_nan(op.argmax(a == nanmax(a, axis, keepdims=True), axis, keepdims), -1, a, axis, keepdims)


@composite
def nanargmin(a: Array, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The position of `nanmin`, or -1 if all are NaN."""
    return _unless_all_nan(op.argmax(a == nanmin(a, axis, keepdims=True), axis, keepdims), -1, a, axis, keepdims)


def _unless_all_nan(result: Any, otherwise: float, x: Any, axis: Any, keepdims: bool) -> Any:
    return op.where(op.all(op.isnan(x), axis, keepdims), otherwise, result) if is_inexact(x) else result
