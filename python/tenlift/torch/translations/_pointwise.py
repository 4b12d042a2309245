"""Ops on each element. Operands take the dtype of the traced result, so PyTorch's promotion has the last word."""

import math
from typing import Any

import numpy as np

import tenlift as tl

from ..._dtypes import from_name
from ..._registry import apply
from .._table import Result, aten, prims, translates
from ._support import (
    HALVES,
    cast,
    is_constant,
    is_float,
    is_number,
    meeting,
    operand,
    ops,
    scaled,
    translates_by_name,
    verbatim,
    wide,
    widened,
)

_PROMOTING = """
    acos acosh asin asinh atan atan2 atanh ceil cos cosh digamma erf erfc exp exp2 expm1 floor fmax fmin hardsigmoid
    hardswish hypot lgamma log log10 log1p log2 logaddexp maximum minimum mish reciprocal relu round rsqrt sigmoid sign
    silu sin sinh sqrt tan tanh trunc pow.Tensor_Tensor pow.Scalar
    xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other lerp.Tensor
    copysign.Tensor copysign.Scalar fmod.Tensor fmod.Scalar remainder.Tensor remainder.Scalar remainder.Scalar_Tensor
    neg:negative sgn:sign _prelu_kernel:prelu clamp.Tensor:clip clamp_min.Tensor:maximum clamp_max.Tensor:minimum
    bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor bitwise_or.Tensor bitwise_or.Scalar
    bitwise_or.Scalar_Tensor bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor bitwise_not:bitwise_invert
    bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar bitwise_left_shift.Scalar_Tensor
    bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar bitwise_right_shift.Scalar_Tensor
    __lshift__.Tensor:bitwise_left_shift __lshift__.Scalar:bitwise_left_shift
    __rshift__.Tensor:bitwise_right_shift __rshift__.Scalar:bitwise_right_shift
"""

# Ops whose result's dtype says nothing of their operands', and ops whose further arguments are attributes.
translates_by_name("isnan isinf signbit logical_and logical_or logical_xor logical_not")(verbatim)
translates_by_name("gelu leaky_relu elu softplus glu hardshrink softshrink")(verbatim)


@translates_by_name(_PROMOTING)
def promoting(name: str, result: Result, *operands: Any) -> Any:
    return apply(name, *(operand(each, result.dtype) for each in operands))


@translates_by_name("eq.Tensor:equal eq.Scalar:equal ne.Tensor:not_equal ne.Scalar:not_equal")
@translates_by_name("lt.Tensor:less lt.Scalar:less le.Tensor:less_equal le.Scalar:less_equal")
@translates_by_name("gt.Tensor:greater gt.Scalar:greater ge.Tensor:greater_equal ge.Scalar:greater_equal")
def compare(name: str, _: Result, x: Any, y: Any) -> Any:
    return apply(name, meeting(x, y), y)


@translates_by_name("add.Tensor add.Scalar sub.Tensor:subtract sub.Scalar:subtract")
def add_or_subtract(name: str, result: Result, x: Any, y: Any, alpha: Any) -> Any:
    if is_constant(alpha, 1):
        return apply(name, cast(x, result.dtype), operand(y, result.dtype))
    x, y = (cast(cast(each, result.dtype), wide(result.dtype)) for each in (x, y))
    return apply(name, x, scaled(y, cast(alpha, wide(result.dtype))))


@translates(aten.lerp.Scalar)
def lerp(result: Result, start: Any, end: Any, weight: Any) -> Any:
    """The weight is not rounded to a half."""
    return apply("lerp", *(widened(cast(each, result.dtype)) for each in (start, end)), weight)


@translates(aten.rsub.Tensor, aten.rsub.Scalar)
def subtract_from(result: Result, x: Any, y: Any, alpha: Any) -> Any:
    return add_or_subtract("subtract", result, y, x, alpha)


def _factors(result: Result, x: Any, y: Any) -> tuple[Any, Any]:
    """A number, or a tensor with no axes, that scales a half keeps its precision."""
    is_scale = result.dtype in HALVES and (is_number(y) or (y.ndim == 0 and y._dtype != result.dtype))
    dtype = "f32" if is_scale else result.dtype
    return cast(cast(x, result.dtype), dtype), operand(y, dtype)


@translates(aten.mul.Tensor, aten.mul.Scalar)
def multiply(result: Result, x: Any, y: Any) -> Any:
    return tl.multiply(*_factors(result, x, y))


@translates(*ops("div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode true_divide.Tensor true_divide.Scalar"))
def divide(result: Result, x: Any, y: Any, rounding: str | None = None) -> Any:
    name = {None: "divide", "floor": "floor_divide", "trunc": "trunc_divide"}[rounding]
    return apply(name, *_factors(result, x, y))


@translates(prims.div.default)
def divide_as_c_does(result: Result, x: Any, y: Any) -> Any:
    return divide(result, x, y, None if is_float(result.dtype) else "trunc")


@translates(*ops("floor_divide floor_divide.Scalar"))
def floor_divide(result: Result, x: Any, y: Any) -> Any:
    return divide(result, x, y, "floor")


@translates(aten.pow.Tensor_Scalar)
def power(result: Result, x: Any, exponent: Any) -> Any:
    x = cast(x, result.dtype)
    return tl.logical_or(x, tl.logical_not(exponent)) if result.dtype == "bool" else tl.pow(x, exponent)


@translates(aten.where.self)
def where(result: Result, condition: Any, x: Any, y: Any) -> Any:
    return tl.where(cast(condition, "bool"), cast(x, result.dtype), cast(y, result.dtype))


@translates(aten.masked_fill.Scalar, aten.masked_fill.Tensor)
def masked_fill(result: Result, x: Any, mask: Any, value: Any) -> Any:
    return where(result, mask, value, x)


@translates(aten.nan_to_num.default)
def nan_to_num(result: Result, x: Any, nan: Any, above: Any, below: Any) -> Any:
    """A replacement that the dtype cannot hold becomes an infinity, and is not replaced in turn."""
    if not is_float(result.dtype):
        return x
    y = tl.nan_to_num(x)
    for is_replaced, value in ((tl.isnan(x), nan), (x == math.inf, above), (x == -math.inf, below)):
        y = y if value is None else where(result, is_replaced, value, y)
    return y


def _bound(number: Any, dtype: str) -> Any:
    """A bound as `dtype`. One beyond the range of an integer dtype limits nothing, so it must not wrap."""
    if number is None or is_float(dtype) or dtype == "bool":
        return None if number is None else cast(number, dtype)
    limits = np.iinfo(from_name(dtype))
    if isinstance(number, int | float):
        return cast(int(min(max(number, limits.min), limits.max)), dtype)
    return cast(tl.clip(cast(number, "i64"), limits.min, min(limits.max, 2**63 - 1)), dtype)


@translates(*ops("clamp clamp_min hardtanh"))
def clamp(result: Result, x: Any, low: Any, high: Any = None) -> Any:
    return tl.clip(cast(x, result.dtype), _bound(low, result.dtype), _bound(high, result.dtype))


@translates(aten.clamp_max.default)
def clamp_max(result: Result, x: Any, high: Any) -> Any:
    return clamp(result, x, None, high)


@translates(aten.round.decimals)
def round_to(result: Result, x: Any, decimals: int) -> Any:
    return tl.round(x, decimals) if is_float(result.dtype) else x


@translates(aten.threshold_backward.default)
def threshold_backward(_: Result, gradient: Any, x: Any, threshold: Any) -> Any:
    return tl.where(widened(x) <= threshold, 0, gradient)


@translates(*ops("_to_copy clone lift_fresh_copy lift_fresh alias alias_copy detach detach_copy"))
@translates(prims.convert_element_type.default)
def same_elements(_: Result, x: Any) -> Any:
    return x


@translates(*ops("copy fill.Scalar fill.Tensor full full_like new_full scalar_tensor"))
def last_argument(_: Result, *arguments: Any) -> Any:
    return arguments[-1]


@translates(*ops("zeros zeros_like new_zeros zero empty.memory_format empty_like empty_strided empty_permuted"))
@translates(*ops("new_empty new_empty_strided _efficientzerotensor"))
def zeros(*_: Any) -> Any:
    return 0


@translates(*ops("ones ones_like new_ones"))
def ones(*_: Any) -> Any:
    return 1


def _range(result: Result, start: Any, step: Any) -> Any:
    """Floats are computed in `f64` and rounded once."""
    whole = all(isinstance(each, int | tl.Size) for each in (start, step)) or not is_float(result.dtype)
    dtype = "i64" if whole else "f64"
    positions = scaled(cast(tl.iota(result.shape[0]), dtype), 1 if is_constant(step, 1) else cast(step, dtype))
    return positions if is_constant(start, 0) else positions + cast(start, dtype)


@translates(*ops("arange arange.start arange.start_step"))
def arange(result: Result, *bounds: Any) -> Any:
    return _range(result, bounds[0] if len(bounds) > 1 else 0, bounds[2] if len(bounds) > 2 else 1)


@translates(prims.iota.default)
def iota(result: Result, length: Any, start: Any, step: Any) -> Any:
    return _range(result, start, step)
