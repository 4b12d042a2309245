"""Special functions, from their series and recurrences. Each takes as many terms as its dtype needs."""

import math
from collections.abc import Callable
from typing import Any

import tenlift as tl

from .._table import Result, translates
from ._support import cast, ops, refuse, wide

# A polynomial is written out term by term, so one of a higher degree is left to PyTorch.
_HIGHEST_DEGREE = 64

Unary = Callable[[Any], Any]


def _unary(names: str) -> Callable[[Unary], Unary]:
    """Registers a function of an `f32` or an `f64` as the translation of these ops."""

    def register(function: Unary) -> Unary:
        translates(*ops(names))(lambda result, x: function(cast(x, wide(result.dtype))))
        return function

    return register


def _by_precision(x: Any, single: Any, double: Any) -> Any:
    return double if x._dtype == "f64" else single


@_unary("special_erfcx")
def _scaled_erfc(x: Any) -> Any:
    """`exp(x * x) * erfc(x)`. Before those factors leave the dtype's range, Laplace's continued fraction takes over."""
    start, terms = _by_precision(x, (4, 8), (8, 16))
    fraction = x
    for term in range(terms, 0, -1):
        fraction = x + term / 2 / fraction
    return tl.where(x < start, tl.exp(x * x) * tl.erfc(x), 1 / math.sqrt(math.pi) / fraction)


_unary("erfinv")(tl.erfinv)
_unary("special_ndtri")(tl.ndtri)


def _scaled_bessel(x: Any, order: int) -> Any:
    """The modified Bessel function of order 0 or 1 times `exp(-|x|)`: a power series, and far out an asymptotic one."""
    start, near_terms, far_terms = _by_precision(x, (9, 16, 10), (20, 36, 26))
    size = tl.abs(x)
    near, far, square, inverse = 1, 1, x * x / 4, 1 / size
    for k in range(near_terms, 0, -1):
        near = 1 + near * (square * (1 / (k * (k + order))))
    for k in range(far_terms, 0, -1):
        far = 1 + far * (inverse * (((2 * k - 1) ** 2 - 4 * order**2) / (8 * k)))
    near = near * tl.exp(-size) * (size / 2 if order else 1)
    value = tl.where(size < start, near, far * tl.rsqrt(size) / math.sqrt(2 * math.pi))
    return tl.copysign(value, x) if order else value


_unary("special_i0e")(lambda x: _scaled_bessel(x, 0))
_unary("special_i1e")(lambda x: _scaled_bessel(x, 1))
_unary("i0 special_modified_bessel_i0")(lambda x: _scaled_bessel(x, 0) * tl.exp(tl.abs(x)))
_unary("special_i1 special_modified_bessel_i1")(lambda x: _scaled_bessel(x, 1) * tl.exp(tl.abs(x)))
_unary("special_spherical_bessel_j0")(lambda x: tl.where(x == 0, 1, tl.where(tl.isinf(x), 0, tl.sin(x) / x)))


def _register_polynomial(name: str, first: Unary, following: Callable[..., Any], shifted: bool = False) -> None:
    """`first` gives the polynomial of degree 1, and `following` that of `k + 1` from those of `k` and `k - 1`."""

    @translates(*ops(f"special_{name}.n_scalar"))
    def polynomial(result: Result, x: Any, degree: Any) -> Any:
        if not isinstance(degree, int | float) or not abs(degree) <= _HIGHEST_DEGREE:
            refuse(f"its degree is not a constant up to {_HIGHEST_DEGREE}")
        if int(degree) <= 0:
            return int(int(degree) == 0)
        # Rounding errors grow with the degree, so the recurrence runs in `f64`.
        x = cast(cast(x, result.dtype), "f64")
        x = 2 * x - 1 if shifted else x
        before, last = 1, first(x)
        for k in range(1, int(degree)):
            before, last = last, following(x, k, last, before)
        return last


def _chebyshev(x: Any, k: int, last: Any, before: Any) -> Any:
    return 2 * x * last - before


for _kind, _first in {
    "t": lambda x: x,
    "u": lambda x: 2 * x,
    "v": lambda x: 2 * x - 1,
    "w": lambda x: 2 * x + 1,
}.items():
    _register_polynomial(f"chebyshev_polynomial_{_kind}", _first, _chebyshev)
    _register_polynomial(f"shifted_chebyshev_polynomial_{_kind}", _first, _chebyshev, shifted=True)
_register_polynomial("hermite_polynomial_h", lambda x: 2 * x, lambda x, k, a, b: 2 * (x * a - k * b))
_register_polynomial("hermite_polynomial_he", lambda x: x, lambda x, k, a, b: x * a - k * b)
_register_polynomial(
    "laguerre_polynomial_l", lambda x: 1 - x, lambda x, k, a, b: ((2 * k + 1 - x) * a - k * b) / (k + 1)
)
_register_polynomial("legendre_polynomial_p", lambda x: x, lambda x, k, a, b: ((2 * k + 1) * x * a - k * b) / (k + 1))
