"""Functions of each element."""

from __future__ import annotations

import math
from typing import Any

from .._errors import Error
from .._registry import function, results
from .support import Array, composite, inexact, is_complex, is_inexact, op, widened

# fmt: off
__all__ = [
    "absolute", "allclose", "arccos", "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "array_equal",
    "cbrt", "deg2rad", "degrees", "divmod", "fabs", "heaviside", "invert", "isclose", "isneginf", "isposinf",
    "left_shift", "mod", "nextafter", "polyval", "positive", "power", "rad2deg", "radians", "right_shift", "rint",
    "round", "sign", "sinc", "true_divide", "where",
]
# fmt: on

arccos, arcsin, arctan, arctan2 = map(function, ["acos", "asin", "atan", "atan2"])
arccosh, arcsinh, arctanh = map(function, ["acosh", "asinh", "atanh"])
absolute, mod, power, true_divide, rint = map(function, ["abs", "remainder", "pow", "divide", "round"])
invert, left_shift, right_shift = map(function, ["bitwise_invert", "bitwise_left_shift", "bitwise_right_shift"])


def where(condition: Any, x1: Any = None, x2: Any = None) -> Any:
    """`x1` where `condition` is not zero, and `x2` elsewhere. With neither, it is `nonzero`."""
    if x1 is None and x2 is None:
        return results("nonzero", condition)
    is_bool = isinstance(condition, bool) or getattr(condition, "_dtype", None) == "bool"
    is_bool = is_bool or (not hasattr(condition, "_dtype") and getattr(condition, "dtype", None) == "bool")
    return op.where(condition if is_bool else op.astype(condition, "bool"), x1, x2)


@composite
def positive(x: Array) -> Any:
    """`x`."""
    return x


@composite
def fabs(x: Array) -> Any:
    """The absolute value, as a float."""
    return abs(inexact(x))


@composite
def sign(x: Array) -> Any:
    """-1, 0 or 1, and NaN for NaN."""
    return op.where(op.isnan(x), op.stop_gradient(x), op.sign(x)) if is_inexact(x) and not is_complex(x) else op.sign(x)


@composite
def round(x: Array, decimals: int = 0) -> Any:
    """Rounds to so many decimal places, ties to even."""
    if decimals == 0 or (decimals > 0 and not is_inexact(x)):
        return op.round(x)
    wide, scale = widened(x) if is_inexact(x) else op.astype(x, "f64"), 10.0 ** abs(decimals)
    return op.astype(op.round(wide * scale) / scale if decimals > 0 else op.round(wide / scale) * scale, x._dtype)


@composite
def nextafter(x1: Array, x2: Array) -> Any:
    """The float that follows `x1` in the direction of `x2`."""
    x1, x2 = inexact(op.where(True, x1, x2)), inexact(op.where(False, x1, x2))
    x1, x2 = op.astype(x1, x1._dtype), op.astype(x2, x1._dtype)
    # Among floats of one sign, the bits count up from zero.
    bits = op.bitcast(op.where(x1 == 0, op.copysign(x1, x2), x1), "i" + x1._dtype[-2:])
    moved = op.bitcast(op.where((x1 == 0) | ((x1 < x2) == (x1 > 0)), bits + 1, bits - 1), x1._dtype)
    return op.where(op.isnan(x1) | op.isnan(x2), math.nan, op.where(x1 == x2, x2, moved))


@composite
def divmod(x1: Array, x2: Array) -> Any:
    """`x1 // x2` and `x1 % x2`."""
    return x1 // x2, x1 % x2


@composite
def cbrt(x: Array) -> Any:
    """The cube root."""
    # A third is not a float, and the power would magnify that. One step of Newton's method mends it.
    wide = widened(x)
    root = op.copysign(op.general_pow(abs(wide), 1 / 3), wide)
    better = root - (root - wide / (root * root)) / 3
    return op.astype(op.where(op.isfinite(better), better, root), inexact(x)._dtype)


@composite
def deg2rad(x: Array) -> Any:
    """Degrees as radians."""
    return x * (math.pi / 180)


@composite
def rad2deg(x: Array) -> Any:
    """Radians as degrees."""
    return x * (180 / math.pi)


radians, degrees = deg2rad, rad2deg


@composite
def sinc(x: Array) -> Any:
    """`sin(pi * x) / (pi * x)`, and 1 at 0."""
    angle = math.pi * op.where(x == 0, 1, x)
    return op.where(x == 0, 1 - (math.pi * x) ** 2 / 6, op.sin(angle) / angle)


@composite
def heaviside(x1: Array, x2: Array) -> Any:
    """0 below zero, `x2` at zero, and 1 above."""
    return op.where(x1 == 0, x2, op.maximum(sign(inexact(x1)), 0))


@composite
def isposinf(x: Array) -> Any:
    """Whether `x` is infinity."""
    return x == math.inf


@composite
def isneginf(x: Array) -> Any:
    """Whether `x` is minus infinity."""
    return x == -math.inf


@composite
def isclose(a: Array, b: Array, rtol: Array = 1e-5, atol: Array = 1e-8, equal_nan: bool = False) -> Any:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    a, b = (it if is_inexact(it) else op.astype(it, "f64") for it in (a, b))
    close = ((abs(a - b) <= atol + rtol * abs(b)) & op.isfinite(b)) | (a == b)
    return close | (op.isnan(a) & op.isnan(b)) if equal_nan else close


@composite
def allclose(a: Array, b: Array, rtol: Array = 1e-5, atol: Array = 1e-8, equal_nan: bool = False) -> Any:
    """Whether `isclose` holds of all elements."""
    return op.all(isclose(a, b, rtol, atol, equal_nan))


@composite
def array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> Any:
    """Whether the shapes and the elements are equal."""
    if a1.shape != a2.shape:
        return op.astype(False, "bool")
    return op.all((a1 == a2) | (op.isnan(a1) & op.isnan(a2) & equal_nan))


@composite
def polyval(p: Array, x: Array) -> Any:
    """The polynomial whose coefficients are `p`, from the highest power down."""
    if not p.ndim:
        raise Error("polyval: the coefficients must have an axis")
    # With an axis, a coefficient has its say in the dtype.
    total = op.full([1, *x.shape], False)
    for position in range(len(p)):
        total = total * x + p[position : position + 1].reshape([1] * max(x.ndim - p.ndim + 2, 1) + list(p.shape[1:]))
    return total[0]
