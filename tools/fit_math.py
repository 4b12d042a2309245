"""Fits the approximations behind tenlift's math functions, and prints them as Rust.

    python tools/fit_math.py | rustfmt > crates/tenlift-codegen/src/math/coefficients.rs

Needs mpmath. Each fit is a least-squares problem whose weights are raised where the error is large (Lawson's
method), which converges on the minimax fit. Coefficients are then rounded one at a time, and the rest are fitted
again to make up for it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath as mp  # type: ignore[import-untyped]

mp.mp.prec = 400

Real = Any
Function = Callable[[Real], Real]
# From the coefficients and a point's number: the relative error there, and its gradient.
Residual = Callable[[list[Real], int], tuple[Real, list[Real]]]

POINTS = 160
ROUNDS = 30
SINGLE, DOUBLE = 24, 53


@dataclass
class Fit:
    """Coefficients, and the worst relative error that they leave in exact arithmetic."""

    coefficients: list[Real]
    error: Real = 0


def rounded(value: Real, bits: int) -> Real:
    with mp.workprec(bits):
        return +value


def grid(low: Real, high: Real) -> list[Real]:
    """Points that crowd towards both ends, as the extremes of the error do."""
    return [low + (high - low) * (1 - mp.cos(mp.pi * (i + 0.5) / POINTS)) / 2 for i in range(POINTS)]


def step(residual: Residual, coefficients: list[Real], weights: list[Real], fixed: int = 0) -> list[Real]:
    """One Gauss-Newton step on all but the first `fixed` coefficients."""
    errors, gradients = zip(*(residual(coefficients, i) for i in range(POINTS)), strict=True)
    columns = list(zip(*gradients, strict=True))[fixed:]
    weighted = [[w * g for w, g in zip(weights, column, strict=True)] for column in columns]
    normal = mp.matrix([[mp.fdot(row, column) for column in columns] for row in weighted])
    change = mp.lu_solve(normal, mp.matrix([mp.fdot(row, errors) for row in weighted]))
    return coefficients[:fixed] + [c - d for c, d in zip(coefficients[fixed:], change, strict=True)]


def minimax(residual: Residual, coefficients: list[Real], bits: int, steps: int = 1) -> Fit:
    """`steps` is how many it takes to solve one least-squares problem: one, unless the residual is far from linear."""
    weights = [mp.mpf(1)] * POINTS
    for turn in range(ROUNDS):
        for _ in range(steps):
            coefficients = step(residual, coefficients, weights)
        if turn >= 5:
            weights = [w * abs(residual(coefficients, i)[0]) for i, w in enumerate(weights)]
            largest = max(weights)
            weights = [w / largest + 1e-9 for w in weights]
    for fixed in range(len(coefficients)):
        for _ in range(steps):
            coefficients = step(residual, coefficients, weights, fixed)
        coefficients[fixed] = rounded(coefficients[fixed], bits)
    return Fit(coefficients, max(abs(residual(coefficients, i)[0]) for i in range(POINTS)))


def series(function: Function, head: Function, span: tuple[Real, Real], powers: range, bits: int) -> Fit:
    """`function(x)` as `head(x)` plus a multiple of each power of x."""
    points = grid(*span)
    values = [function(x) for x in points]
    offsets = [head(x) / y - 1 for x, y in zip(points, values, strict=True)]
    rows = [[x**power / y for power in powers] for x, y in zip(points, values, strict=True)]
    return minimax(lambda c, i: (offsets[i] + mp.fdot(c, rows[i]), rows[i]), [mp.mpf(0)] * len(powers), bits)


def erf_single(first: float = 15 / 16) -> Fit:
    """erf(x) as `n / (n + s^2)`, where n is x times 8 terms, and s has 4 terms.

    The first term of s is free. This one keeps every sum just under a power of two, where rounding costs least.
    """
    points = grid(0, mp.mpf("3.95"))
    values = [mp.erf(x) for x in points]
    rows = [[x ** (power + 1) for power in range(8)] for x in points]

    def residual(c: list[Real], i: int) -> tuple[Real, list[Real]]:
        n, s, y = mp.fdot(c[:8], rows[i]), first + mp.fdot(c[8:], rows[i][:3]), values[i]
        # Rounding matters most where erf is far from 1, so the fit leaves it more room there. The end must be 1.
        scale = (5 if i == POINTS - 1 else 2 - y + 6 * (1 - y) ** 30) / y
        total = n + s * s
        slope = scale * s / total**2
        return (n / total - y) * scale, [x * s * slope for x in rows[i]] + [-2 * x * n * slope for x in rows[i][:3]]

    # The problem has several local minima. This start, for a first term of 1, leads to the best that a search found.
    n = (1.1283791, -0.4820629, 0.2263497, 0.0143304, 0.0059135, 0.0033508, 0.0006471, 0.0006353)
    s = (-0.7778004, 0.2055511, -0.018439)
    fit = minimax(residual, [mp.mpf(c) * first**2 for c in n] + [mp.mpf(c) * first for c in s], SINGLE, steps=4)
    fit.coefficients.insert(8, first)
    return fit


def erfc_ratio(high: Real, terms: int, bits: int) -> Fit:
    """erfc(x) as `exp(-x^2) / (1 + x * (k - p / q))`: k is the root of pi as rounded, and q is 1 plus x times terms."""
    points = grid(0, high)
    limit = rounded(mp.sqrt(mp.pi), bits)
    divisors = [mp.exp(-x * x) / mp.erfc(x) for x in points]
    wanted = [limit - (d - 1) / x for x, d in zip(points, divisors, strict=True)]
    rows = [[x**power for power in range(terms + 1)] for x in points]

    def residual(c: list[Real], i: int) -> tuple[Real, list[Real]]:
        p, q = mp.fdot(c[:terms], rows[i][:-1]), 1 + mp.fdot(c[terms:], rows[i][1:])
        scale = points[i] / divisors[i] / q
        gradient = [x * scale for x in rows[i][:-1]] + [-x * wanted[i] * scale for x in rows[i][1:]]
        return (p - wanted[i] * q) * scale, gradient

    return minimax(residual, [mp.mpf(0)] * (2 * terms), bits)


def pieces(value: Real, *widths: int) -> Fit:
    """`value` as a sum of numbers with so many significant bits each."""
    parts: list[Real] = []
    for width in widths:
        parts.append(rounded(value - sum(parts), width))
    return Fit(parts)


def show(name: str, doc: str, single: Fit, double: Fit) -> None:
    print(f"\n/// {doc}\npub(super) const {name}: Table = Table {{")
    for field, fit in (("single", single), ("double", double)):
        if fit.error:
            print(f"    // Relative error {float(fit.error):.1e}.")
        print(f"    {field}: &[{', '.join(repr(float(c)) for c in fit.coefficients)}],")
    print("};")


def main() -> None:
    print("//! Coefficients, lowest power first. Written by `tools/fit_math.py`: change that, not this.")
    print("#![allow(clippy::approx_constant)]\n\nuse super::lanes::Table;")

    # An argument can land a little outside its reduced range, because the quotient is rounded.
    octave, turn = mp.ln2 / 2 * 1.001, mp.pi / 2 * 1.005
    heads: dict[str, Function] = {"": lambda x: 0, "1 + ": lambda x: 1, "x + ": lambda x: x, "2x + ": lambda x: 2 * x}
    # The name, the function, its head, its span, the first power, the step between powers, and the terms by dtype.
    polynomials: list[tuple[str, str, Function, str, tuple[Real, Real], int, int, tuple[int, int]]] = [
        ("EXP", "exp(x)", mp.exp, "1 + ", (-octave, octave), 1, 1, (5, 11)),
        ("EXP2", "2^x", lambda x: 2**x, "1 + ", (-0.5, 0.5), 1, 1, (5, 11)),
        ("EXPM1", "exp(x) - 1", mp.expm1, "x + ", (-octave, octave), 2, 1, (5, 10)),
        ("SINH", "sinh(x)", mp.sinh, "x + ", (0, octave), 3, 2, (2, 5)),
        ("COSH", "cosh(x)", mp.cosh, "1 + ", (0, octave), 2, 2, (3, 5)),
        ("TANH", "tanh(x)", mp.tanh, "x + ", (0, octave / 2), 3, 2, (2, 6)),
        ("LOG", "2 atanh(x)", lambda x: 2 * mp.atanh(x), "2x + ", (0, 0.1716), 3, 2, (3, 7)),
        ("SIN", "sin(x)", mp.sin, "x + ", (0, turn), 3, 2, (4, 8)),
        ("COT", "x cot(x)", lambda x: x * mp.cot(x), "1 + ", (0, turn / 2), 2, 2, (4, 9)),
        ("ATAN", "atan(x)", mp.atan, "x + ", (0, 1), 3, 2, (8, 20)),
        ("ASIN", "asin(x)", mp.asin, "x + ", (0, 0.5), 3, 2, (5, 12)),
    ]
    for name, text, function, head, span, first, stride, counts in polynomials:
        single, double = (
            series(function, heads[head], span, range(first, first + stride * count, stride), bits)
            for count, bits in zip(counts, (SINGLE, DOUBLE), strict=True)
        )
        power, argument = "x" if first == 1 else f"x^{first}", "x" if stride == 1 else "x^2"
        show(name, f"`{text} = {head}{power} p({argument})`, up to {float(span[1]):.3}.", single, double)

    single, double = (
        series(lambda x: 2 * mp.atanh(x), lambda x: 2 * x + 2 * x**3 / 3, (0, 0.1716), range(5, end, 2), bits)
        for end, bits in ((11, SINGLE), (19, DOUBLE))
    )
    show("LOG_TAIL", "`2 atanh(x) = 2x + 2x^3 / 3 + x^5 p(x^2)`, up to 0.172.", single, double)
    doc = "In `f32`, 8 terms of p and 4 of s for `erf(x) = xp / (xp + s^2)`. In `f64`, `x + x p(x^2)` up to 1."
    show("ERF", doc, erf_single(), series(mp.erf, heads["x + "], (0, 1), range(1, 25, 2), DOUBLE))
    doc = "p and then q, of equal length, for `erfc(x) = exp(-x^2) / (1 + x (sqrt(pi) - p / (1 + xq)))`."
    show("ERFC", doc, erfc_ratio(mp.mpf(10.1), 4, SINGLE), erfc_ratio(mp.mpf(27.3), 10, DOUBLE))

    for name, text, value in (("LN_2", "ln(2)", mp.ln2), ("LOG10_2", "log10(2)", mp.log10(2))):
        doc = f"`{text}` as a part whose product with any exponent is exact, and the rest."
        show(name, doc, pieces(value, 15, SINGLE), pieces(value, 41, DOUBLE))
    thirds = mp.mpf(2) / 3
    show("TWO_THIRDS", "`2 / 3`, and what rounding it loses.", pieces(thirds, 24, 24), pieces(thirds, 53, 53))
    show("PI", "Pi in three parts.", pieces(mp.pi, 24, 24, 24), pieces(mp.pi, 53, 53, 53))
    doc = "Pi in parts whose products with a quotient are exact without a fused multiply-add, and the rest."
    show("PI_SHORT", doc, pieces(mp.pi, 11, 11, 11, 11, SINGLE), pieces(mp.pi, 33, 33, 33, DOUBLE))


if __name__ == "__main__":
    main()
