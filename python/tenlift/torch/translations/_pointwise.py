"""Ops on each element. Operands take the dtype of the traced result, so PyTorch's promotion has the last word."""

import math
from typing import Any

import numpy as np
import torch

import tenlift as tl

from ..._dtypes import from_name
from ..._registry import apply
from .._table import DTYPES, Result, aten, prims, translates
from ._support import HALVES, cast, is_constant, is_float, is_number, operand, ops, scaled, wide, widened

_SAME_NAME = """
    acos acosh asin asinh atan atan2 atanh ceil cos cosh digamma erf erfc exp exp2 expm1 floor fmax fmin hardsigmoid
    hardswish hypot lgamma log log10 log1p log2 logaddexp maximum minimum mish reciprocal relu round rsqrt sigmoid sign
    silu sin sinh sqrt tan tanh trunc pow.Tensor_Tensor pow.Scalar
    xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other lerp.Scalar lerp.Tensor
"""
_TENSOR_OR_SCALAR = "bitwise_and bitwise_or bitwise_xor copysign fmod remainder"
_PROMOTING = {name: name.split(".")[0] for name in _SAME_NAME.split()}
_PROMOTING |= {f"{name}.{overload}": name for name in _TENSOR_OR_SCALAR.split() for overload in ("Tensor", "Scalar")}
_PROMOTING |= {f"bitwise_{name}.Scalar_Tensor": f"bitwise_{name}" for name in ("and", "or", "xor")}
_PROMOTING |= {
    "neg": "negative",
    "sgn": "sign",
    "bitwise_not": "bitwise_invert",
    "remainder.Scalar_Tensor": "remainder",
}
_PROMOTING |= {"clamp.Tensor": "clip", "_prelu_kernel": "prelu"}
for _side in ("left", "right"):
    _shift = f"bitwise_{_side}_shift"
    _names = [f"{_shift}.{it}" for it in ("Tensor", "Tensor_Scalar", "Scalar_Tensor")]
    _PROMOTING |= dict.fromkeys([*_names, f"__{_side[0]}shift__.Tensor", f"__{_side[0]}shift__.Scalar"], _shift)
_PROMOTING |= {"clamp_min.Tensor": "maximum", "clamp_max.Tensor": "minimum"}

# Ops whose result's dtype says nothing of their operands', and ops whose further arguments are attributes.
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_VERBATIM = {name: name for name in ("isnan", "isinf", "signbit")}
_VERBATIM |= {f"logical_{name}": f"logical_{name}" for name in ("and", "or", "xor", "not")}
_VERBATIM |= {name: name for name in ["gelu", "leaky_relu", "elu", "softplus", "glu", "hardshrink", "softshrink"]}


def _promoting(name: str) -> Any:
    return lambda result, *operands: apply(name, *(operand(each, result.dtype) for each in operands))


def _verbatim(name: str) -> Any:
    return lambda _, *arguments: apply(name, *arguments)


def _comparison(name: str) -> Any:
    def compare(_: Result, x: Any, y: Any) -> Any:
        is_float_number = isinstance(y, float) or (is_number(y) and isinstance(y, tl.Tracer) and is_float(y._dtype))
        if is_float_number and not is_float(x._dtype):
            x = cast(x, DTYPES[torch.get_default_dtype()])
        return apply(name, x, y)

    return compare


for _name, _own in _COMPARISONS.items():
    translates(*ops(f"{_name}.Tensor {_name}.Scalar"))(_comparison(_own))
for _name, _own in _PROMOTING.items():
    translates(*ops(_name))(_promoting(_own))
for _name, _own in _VERBATIM.items():
    translates(*ops(_name))(_verbatim(_own))


def _terms(result: Result, x: Any, y: Any, alpha: Any) -> tuple[Any, Any]:
    if is_constant(alpha, 1):
        return cast(x, result.dtype), operand(y, result.dtype)
    x, y = (cast(cast(each, result.dtype), wide(result.dtype)) for each in (x, y))
    return x, scaled(y, cast(alpha, wide(result.dtype)))


@translates(aten.add.Tensor, aten.add.Scalar)
def add(result: Result, x: Any, y: Any, alpha: Any) -> Any:
    return tl.add(*_terms(result, x, y, alpha))


@translates(aten.sub.Tensor, aten.sub.Scalar)
def subtract(result: Result, x: Any, y: Any, alpha: Any) -> Any:
    return tl.subtract(*_terms(result, x, y, alpha))


@translates(aten.rsub.Tensor, aten.rsub.Scalar)
def subtract_from(result: Result, x: Any, y: Any, alpha: Any) -> Any:
    return subtract(result, y, x, alpha)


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
    if not is_float(result.dtype):
        return x
    x, scale = cast(x, wide(result.dtype)), 10.0 ** abs(decimals)
    return tl.round(x * scale) / scale if decimals >= 0 else tl.round(x / scale) * scale


@translates(aten.threshold_backward.default)
def threshold_backward(_: Result, gradient: Any, x: Any, threshold: Any) -> Any:
    return tl.where(widened(x) <= threshold, 0, gradient)


@translates(*ops("_to_copy clone lift_fresh_copy lift_fresh alias alias_copy detach detach_copy"))
@translates(prims.convert_element_type.default)
def same_elements(_: Result, x: Any) -> Any:
    return x


@translates(*ops("copy fill.Scalar fill.Tensor full full_like"))
def replace(_: Result, like: Any, value: Any) -> Any:
    return value


@translates(aten.new_full.default, aten.scalar_tensor.default)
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
