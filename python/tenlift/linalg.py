"""Linear algebra on batches of real or complex matrices, with JAX's arguments.

A matrix that is singular, or not positive definite where it has to be, gives NaN in its own result.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ._array_api import asarray
from ._errors import Error
from ._numbers import fixed
from ._numpy import products
from ._numpy.products import cross, tensordot
from ._registry import apply, results
from ._staging import on_tensors
from ._transforms import custom_jvp

__all__ = [
    "cho_solve",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class QRResult(NamedTuple):
    Q: Any
    R: Any


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


def _on_floats(function: Callable[..., Any], *arrays: Any) -> Any:
    """As `on_tensors`. If all hold integers or `bool`, they become `float32`."""

    def record(*tensors: Any) -> Any:
        are_whole = all(it._dtype[0] in "iu" or it._dtype == "bool" for it in tensors)
        return function(*(asarray(it, np.float32) if are_whole else it for it in tensors))

    return on_tensors(record, *arrays)


def _adjoint(a: Any) -> Any:
    return apply("conj", a.mT)


def _symmetrized(a: Any) -> Any:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise Error(f"the matrices must be square, but they are {a}")
    return 0.5 * a + 0.5 * _adjoint(a)


def _for_sides(solver: Callable[[Any], Any], b: Any, is_vector: bool) -> Any:
    """`solver` takes matrices, so a vector is one column."""
    return solver(b[..., None])[..., 0] if is_vector else solver(b)


def solve(a: Any, b: Any) -> Any:
    """The `x` with `a @ x = b`, by LU with partial pivoting. `b` is one vector, or else a batch of matrices."""
    return _on_floats(lambda a, b: _for_sides(lambda b: apply("solve", a, b), b, b.ndim == 1), a, b)


def solve_triangular(a: Any, b: Any, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False) -> Any:
    """As `solve`, reading one triangle of `a`. `trans` is "T" or 1 for its transpose, and "C" or 2 for its adjoint.

    `b` holds vectors if it is one, or has one axis fewer than `a`.
    """
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise Error(f"solve_triangular: `trans` must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")

    def record(a: Any, b: Any) -> Any:
        is_plain = trans in (0, "N")
        a = a if is_plain else a.mT if trans in (1, "T") else _adjoint(a)
        options = bool(lower) == is_plain, bool(unit_diagonal)
        return _for_sides(lambda b: apply("solve_triangular", a, b, *options), b, b.ndim in (1, a.ndim - 1))

    return _on_floats(record, a, b)


def cholesky(a: Any, *, upper: bool = False, symmetrize_input: bool = True) -> Any:
    """The lower triangular `l` with `l @ l^H = a`, or with `upper` its adjoint.

    Without `symmetrize_input`, only that triangle of `a` is read.
    """
    return _on_floats(lambda a: apply("cholesky", _symmetrized(a) if symmetrize_input else a, bool(upper)), a)


def cho_solve(c_and_lower: tuple[Any, bool], b: Any) -> Any:
    """The `x` with `a @ x = b`, given a `cholesky` factor of `a` and whether that is the lower one."""
    factor, lower = c_and_lower
    first, second = ("N", "C") if lower else ("C", "N")
    return _on_floats(lambda c, b: solve_triangular(c, solve_triangular(c, b, first, lower), second, lower), factor, b)


def inv(a: Any) -> Any:
    """The inverse."""
    return _on_floats(lambda a: apply("inv", a), a)


def det(a: Any) -> Any:
    """The determinant."""
    return _on_floats(lambda a: apply("det", a), a)


def slogdet(a: Any) -> SlogdetResult:
    """The sign of the determinant, and the logarithm of its absolute value."""
    return SlogdetResult(*_on_floats(lambda a: apply("slogdet", a), a))


def qr(a: Any, mode: str = "reduced") -> Any:
    """`Q` with orthonormal columns and the upper triangular `R`. A "complete" `Q` is square; "r" gives `R` alone."""
    factors = _on_floats(lambda a: apply("qr", a, mode), a)
    return factors if mode == "r" else QRResult(*factors)


def _eigh(a: Any, triangle: str | None, symmetrize: bool, vectors: bool) -> Any:
    if triangle not in (None, "L", "U"):
        raise Error(f"eigh: `UPLO` must be 'L' or 'U', not {triangle!r}")
    # Whoever names a triangle means only that one to be read.
    prepare = _adjoint if triangle == "U" else _symmetrized if symmetrize and triangle is None else asarray
    return _on_floats(lambda a: apply("eigh", prepare(a), vectors), a)


def eigh(a: Any, UPLO: str | None = None, symmetrize_input: bool = True) -> EighResult:
    """The eigenvalues of a Hermitian matrix from the least up, and its eigenvectors as columns."""
    return EighResult(*_eigh(a, UPLO, symmetrize_input, True))


def eigvalsh(a: Any, UPLO: str | None = None, *, symmetrize_input: bool = True) -> Any:
    """The eigenvalues of `eigh` alone."""
    return _eigh(a, UPLO, symmetrize_input, False)


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """`U`, the singular values `S` from the greatest down, and `Vh`. Without `compute_uv`, `S` alone."""
    found = _on_floats(lambda a: results("svd", a, bool(compute_uv), bool(full_matrices)), a)
    return SVDResult(found[1], found[0], found[2]) if compute_uv else found[0]


def svdvals(x: Any) -> Any:
    """The singular values, from the greatest down."""
    return svd(x, compute_uv=False)


def _epsilon(x: Any) -> float:
    return 2.0**-7 if x._dtype == "bf16" else float(np.finfo(x.dtype).eps)


def _is_negligible(a: Any, values: Any, rtol: Any, roundoffs: int = 1) -> Any:
    """Which singular `values` of `a` are at most `rtol` of the greatest. A NaN is not."""
    if rtol is None:
        rtol = roundoffs * _epsilon(values) * max(map(fixed, a.shape[-2:]))
    return values <= values[..., :1] * asarray(rtol, values.dtype)[..., None]


def matrix_rank(x: Any, rtol: Any = None) -> Any:
    """How many singular values exceed `rtol` of the greatest: by default, the longer side times the dtype's epsilon."""
    return _on_floats(lambda a: (~_is_negligible(a, svdvals(a), rtol)).sum(axis=-1), x)


def _reciprocals(values: Any, is_dropped: Any) -> Any:
    return 1 / apply("where", is_dropped, math.inf, values)


def pinv(a: Any, rtol: Any = None) -> Any:
    """The pseudo-inverse, in which singular values count as in `matrix_rank`, by default at 10 times its limit."""

    def inverse(a: Any) -> Any:
        u, s, vh = svd(a, full_matrices=False)
        return (_adjoint(vh) * _reciprocals(s, _is_negligible(a, s, rtol, 10))[..., None, :]) @ _adjoint(u)

    def rule(primals: Any, p: Any, tangents: Any) -> Any:
        # Golub and Pereyra's formula holds at repeated singular values, where those of the vectors do not.
        (a,), (tangent,) = primals, tangents
        left, right = p @ (_adjoint(p) @ _adjoint(tangent)), (_adjoint(tangent) @ _adjoint(p)) @ p
        return left - (left @ a) @ p + right - p @ (a @ right) - p @ tangent @ p

    return _on_floats(custom_jvp(inverse, rule), a)


def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Any, Any, Any, Any]:
    """The least `x` that brings `a @ x` nearest to `b`, the squared residuals, and `a`'s rank and singular values."""

    def record(a: Any, b: Any) -> tuple[Any, Any, Any, Any]:
        u, s, vh = svd(a, full_matrices=False)
        # A negative `rcond` stands for the dtype's epsilon.
        share = rcond if rcond is None else asarray(rcond, s.dtype)
        share = share if share is None else apply("where", share < 0, _epsilon(s), share)
        is_dropped, sides = _is_negligible(a, s, share), b[:, None] if b.ndim == 1 else b
        x = _adjoint(vh) @ (_reciprocals(s, is_dropped)[..., None] * (_adjoint(u) @ sides))
        residuals = (abs(sides - a @ x) ** 2).sum(axis=-2)
        return x[..., 0] if b.ndim == 1 else x, residuals, (~is_dropped).sum(axis=-1), s

    return _on_floats(record, a, b)


def vector_norm(x: Any, *, axis: int | Sequence[int] | None = None, keepdims: bool = False, ord: float = 2) -> Any:
    """`sum(abs(x) ** ord) ** (1 / ord)` over the given axes, or by default all."""
    return _on_floats(lambda x: apply("vector_norm", x, axis, keepdims, ord), x)


def _matrix_norm(x: Any, ord: Any) -> Any:
    if x.ndim < 2:
        raise Error(f"a matrix norm needs two axes, but it is given {x}")
    if ord in (None, "fro"):
        return vector_norm(x, axis=(-2, -1))
    if ord == "nuc":
        return svdvals(x).sum(axis=-1)
    if ord not in (1, -1, 2, -2, math.inf, -math.inf):
        raise Error(f"{ord!r} is not the order of a matrix norm")
    sizes = svdvals(x) if abs(ord) == 2 else abs(x).sum(axis=-2 if abs(ord) == 1 else -1)
    return (
        apply("maximum", apply("max", sizes, -1, False, True), 0) if ord > 0 else apply("min", sizes, -1, False, True)
    )


def matrix_norm(x: Any, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    """The norm of each matrix. `ord` is "fro", "nuc", or 1, 2 or infinity with either sign."""
    return norm(x, "fro" if ord is None else ord, (-2, -1), keepdims)


def norm(x: Any, ord: Any = None, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Any:
    """NumPy's norm: of vectors along one axis, of matrices along two, and by default of all the elements."""

    def record(x: Any) -> Any:
        axes = np.atleast_1d(np.arange(x.ndim) if axis is None else axis).tolist()
        if len(axes) == 1 or (axis is None and ord is None):
            return vector_norm(x, axis=axes, keepdims=keepdims, ord=2 if ord is None else ord)
        if len(axes) != 2 or not all(-x.ndim <= it < x.ndim for it in axes):
            raise Error(f"norm: there must be one or two axes of {x}, not {axes}")
        axes = [it % x.ndim for it in axes]
        size = _matrix_norm(x.transpose([*(it for it in range(x.ndim) if it not in axes), *axes]), ord)
        return apply("expand_dims", size, axes) if keepdims else size

    return _on_floats(record, x)


def matrix_power(a: Any, n: int) -> Any:
    """`a` multiplied by itself `n` times, or its inverse if that is negative."""

    def record(a: Any) -> Any:
        if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
            raise Error(f"matrix_power: the matrices must be square, but they are {a}")
        if count == 0:
            return apply("broadcast_to", apply("eye", a.shape[-1], dtype=a.dtype), a.shape)
        power = base = inv(a) if count < 0 else a
        for digit in f"{abs(count):b}"[1:]:
            power = power @ power @ base if digit == "1" else power @ power
        return power

    count = operator.index(n)
    return on_tensors(record, a)


def outer(x1: Any, x2: Any) -> Any:
    """The product of each element of one vector with each of another."""

    def record(x: Any, y: Any) -> Any:
        # The standard promotes wide unsigned integers, which ops refuse to mix.
        common = np.result_type(x.dtype, y.dtype) if x._dtype[0] in "iu" and y._dtype[0] in "iu" else None
        return apply("einsum", [asarray(x, common), asarray(y, common)], "i,j->ij")

    return on_tensors(record, x1, x2)


def diagonal(x: Any, *, offset: int = 0) -> Any:
    """A diagonal of each matrix."""
    return apply("diagonal", x, offset)


def trace(x: Any, *, offset: int = 0, dtype: Any = None) -> Any:
    """The sum of a diagonal of each matrix."""
    return products.trace(x, offset, -2, -1, dtype)


def matmul(x1: Any, x2: Any) -> Any:
    """The matrix product."""
    return apply("matmul", x1, x2)


def matrix_transpose(x: Any) -> Any:
    """`x` with its last two axes swapped."""
    return apply("matrix_transpose", x)


def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    """The dot product along `axis`, with `x1` conjugated."""
    return apply("vecdot", x1, x2, axis)
