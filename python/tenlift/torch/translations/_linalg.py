"""Linear algebra. A factorisation says in its `info` where it failed, and PyTorch raises its own error from that."""

from typing import Any

import tenlift as tl

from ..._registry import apply, results
from .._sizes import known
from .._table import TAKES_COMPLEX, Result, aten, translates
from ._support import cast, refuse

_NAMES = """
    linalg_cholesky_ex cholesky_solve linalg_lu_factor_ex linalg_lu_solve lu_unpack _linalg_solve_ex linalg_inv_ex
    _linalg_det _linalg_slogdet linalg_solve_triangular linalg_qr _linalg_eigh _linalg_svd linalg_matrix_exp
"""
TAKES_COMPLEX.update(_NAMES.split())

# Orthogonal factorisations are not blocked, so past this side PyTorch's are much faster.
_LONGEST_UNBLOCKED = 256


def _first_failure(fails: Any, raises: bool) -> Any:
    """The position, counted from 1, of the first step that `fails`, or 0."""
    if raises:
        refuse("it is to raise its own errors")
    count = fails.shape[-1]
    first = tl.min(tl.where(fails, tl.iota(count), count), -1, allow_empty=True)
    return tl.where(first < count, first + 1, 0)


def _factored(a: Any, raises: bool = False) -> tuple[Any, Any, Any]:
    """The LU factors, the pivots counted from 1, and the `info`."""
    factors, pivots, _ = apply("lu", a)
    return factors, pivots + 1, _first_failure(apply("diagonal", factors) == 0, raises)


def _permutation(pivots: Any) -> Any:
    """The order in which the swaps `pivots` leave the rows."""
    rows = tl.iota(pivots.shape[-1])

    def swap(step: Any, order: Any) -> Any:
        other = cast(tl.take(pivots, step, -1), "i64")[..., None] - 1
        return tl.take_along_axis(order, tl.where(rows == step, other, tl.where(rows == other, step, rows)), -1)

    return tl.fori_loop(0, pivots.shape[-1], swap, tl.broadcast_to(rows, pivots.shape))


@translates(aten.linalg_cholesky_ex.default)
def cholesky(_: Any, a: Any, upper: bool, raises: bool) -> Any:
    rows = apply("cholesky_rows", a if upper else a.mT)
    return rows if upper else rows.mT, _first_failure(tl.isnan(apply("diagonal", rows)), raises)


@translates(aten.cholesky_solve.default)
def cholesky_solve(_: Result, b: Any, factor: Any, upper: bool) -> Any:
    rows = factor if upper else tl.conj(factor.mT)
    return apply("solve_triangular", rows, apply("solve_triangular", tl.conj(rows.mT), b, True))


@translates(aten.linalg_solve_triangular.default)
def solve_triangular(_: Result, a: Any, b: Any, upper: bool, left: bool, unit: bool) -> Any:
    if left:
        return apply("solve_triangular", a, b, not upper, unit)
    return apply("solve_triangular", a.mT, b.mT, upper, unit).mT


@translates(aten.linalg_lu_factor_ex.default)
def lu_factor(_: Any, a: Any, pivots: bool, raises: bool) -> Any:
    return _factored(a, raises) if pivots else refuse("it does not pivot")


@translates(aten.lu_unpack.default)
def lu_unpack(_: Any, factors: Any, pivots: Any, of_factors: bool, of_pivots: bool) -> Any:
    size = factors.shape[-1]
    if repr(factors.shape[-2]) != repr(size):
        refuse("its matrices are not square")
    swaps = _permutation(pivots)[..., None, :] == tl.iota(size)[:, None] if of_pivots else 0
    lower = apply("tril", factors, -1) + apply("eye", size, dtype=factors._dtype)
    return (swaps, lower, apply("triu", factors)) if of_factors else (swaps, 0, 0)


@translates(aten.linalg_lu_solve.default)
def lu_solve(result: Result, factors: Any, pivots: Any, b: Any, left: bool, adjoint: bool) -> Any:
    """`x @ a = b` is `a^H @ x^H = b^H`."""
    b = tl.broadcast_to(b, result.shape)
    x = b if left else tl.conj(b.mT)
    order = tl.broadcast_to(_permutation(pivots), x.shape[:-1])
    if adjoint == left:
        flipped = tl.conj(factors.mT)
        x = apply("solve_triangular", flipped, apply("solve_triangular", flipped, x, True), False, True)
        x = tl.scatter(x, order, x, x.ndim - 2, x.ndim - 2)
    else:
        x = tl.gather(x, order, x.ndim - 2, x.ndim - 2)
        x = apply("solve_triangular", factors, apply("solve_triangular", factors, x, True, True))
    return x if left else tl.conj(x.mT)


@translates(aten._linalg_solve_ex.default)
def solve(expected: list[Result], a: Any, b: Any, left: bool, raises: bool) -> Any:
    if len(expected[0].shape) < a.ndim:
        x = apply("solve", a, b[..., None])[..., 0] if left else refuse("a vector cannot be solved for on the right")
    else:
        x = apply("solve", a, b) if left else apply("solve", a, b.mT, True).mT
    return x, *_factored(a, raises)


translates(aten.linalg_inv_ex.default)(lambda _, a, raises: (apply("inv", a), _factored(a, raises)[2]))
translates(aten._linalg_det.default)(lambda _, a: (apply("det", a), *_factored(a)[:2]))
translates(aten._linalg_slogdet.default)(lambda _, a: (*apply("slogdet", a), *_factored(a)[:2]))
translates(aten.linalg_matrix_exp.default)(lambda _, a: tl.matrix_exp(a))


def _modest(a: Any) -> Any:
    if all(known(lambda side=side: side > _LONGEST_UNBLOCKED) for side in a.shape[-2:]):  # type: ignore[misc]
        refuse(f"PyTorch factors a matrix of over {_LONGEST_UNBLOCKED} rows and columns faster")
    return a


@translates(aten.linalg_qr.default)
def qr(_: Any, a: Any, mode: str) -> Any:
    factors = results("qr", _modest(a), mode)
    return (0, *factors) if mode == "r" else factors


@translates(aten._linalg_eigh.default)
def eigh(_: Any, a: Any, triangle: str, has_vectors: bool) -> Any:
    lower = _modest(a) if triangle.upper() == "L" else tl.conj(_modest(a).mT)
    return (*results("eigh", lower, has_vectors), 0)[:2]


@translates(aten._linalg_svd.default)
def svd(_: Any, a: Any, is_full: bool, has_vectors: bool, driver: str | None) -> Any:
    if driver is not None:
        refuse("it names a driver")
    values, left, right = (*results("svd", _modest(a), has_vectors, is_full), 0, 0)[:3]
    return left, values, right
