"""Complex numbers and Fourier transforms."""

from collections.abc import Sequence
from typing import Any

import tenlift as tl

from .._table import TAKES_COMPLEX, Result, aten, translates
from ._support import cast, refuse, translates_by_name, verbatim

_NAMES = """
    _conj _conj_physical conj_physical _neg_view abs angle complex polar view_as_complex view_as_real
    _fft_c2c _fft_c2r _fft_r2c
    add sub rsub mul div true_divide neg reciprocal pow sqrt rsqrt sgn exp exp2 expm1 log log2 log10 log1p sigmoid
    sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh eq ne isnan isinf where masked_fill
    _to_copy clone lift_fresh lift_fresh_copy alias detach copy fill full full_like new_full scalar_tensor
    zeros zeros_like new_zeros ones ones_like new_ones empty empty_like empty_strided empty_permuted
    view _unsafe_view permute t transpose expand squeeze unsqueeze slice select diagonal split split_with_sizes unbind
    cat flip repeat slice_scatter select_scatter diagonal_scatter constant_pad_nd index index_select gather tril triu
    sum mean prod cumsum mm bmm mv dot vdot addmm
"""
TAKES_COMPLEX.update(_NAMES.split())

# PyTorch numbers what a transform divides by: nothing, the root of its length, or its length.
_FORWARD_NORMS = ("backward", "ortho", "forward")
_INVERSE_NORMS = _FORWARD_NORMS[::-1]

translates_by_name("_conj:conj _conj_physical:conj conj_physical:conj _neg_view:negative abs complex")(verbatim)
translates(aten.polar.default)(lambda _, size, angle: tl.complex(size * tl.cos(angle), size * tl.sin(angle)))
translates(aten.vdot.default)(lambda _, x, y: tl.matmul(tl.conj(x), y))
translates(aten.view_as_complex.default)(lambda _, pairs: tl.complex(pairs[..., 0], pairs[..., 1]))


@translates(aten.view_as_real.default)
def view_as_real(_: Result, z: Any) -> Any:
    return tl.stack([tl.real(z), tl.imag(z)], -1)


@translates(aten.angle.default)
def angle(result: Result, x: Any) -> Any:
    """Eager gives a real -0.0 the angle 0, which adding zero makes it."""
    return tl.angle(x if x._dtype.startswith("c") else cast(x, result.dtype) + 0.0)


def _lengths(shape: Sequence[Any], axes: Sequence[int]) -> list[int]:
    if not all(isinstance(axis, int) and isinstance(shape[axis], int) for axis in axes):
        refuse("its length is symbolic, and at such a length PyTorch's transform is faster")
    return [shape[axis] for axis in axes]


@translates(aten._fft_c2c.default)
def complex_transform(_: Result, x: Any, axes: Sequence[int], norm: int, is_forward: bool) -> Any:
    transform, norms = (tl.fft.fftn, _FORWARD_NORMS) if is_forward else (tl.fft.ifftn, _INVERSE_NORMS)
    return transform(x, _lengths(x.shape, axes), axes, norms[norm])


@translates(aten._fft_r2c.default)
def from_real(_: Result, x: Any, axes: Sequence[int], norm: int, is_onesided: bool) -> Any:
    return (tl.fft.rfftn if is_onesided else tl.fft.fftn)(x, _lengths(x.shape, axes), axes, _FORWARD_NORMS[norm])


@translates(aten._fft_c2r.default)
def to_real(result: Result, x: Any, axes: Sequence[int], norm: int, _: Any) -> Any:
    return tl.fft.irfftn(x, _lengths(result.shape, axes), axes, _INVERSE_NORMS[norm])
