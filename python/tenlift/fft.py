"""Fourier transforms, with NumPy's arguments. Each takes `n log n` time at every length.

`norm` is "backward" (or `None`), "ortho" or "forward": the direction that divides by the length.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._array_api import asarray
from ._errors import Error
from ._numbers import fixed
from ._registry import apply
from ._staging import on_tensors

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

Axes = Sequence[int] | None
_OPPOSITE = {None: "forward", "backward": "forward", "forward": "backward"}


def _along(x: Any, length: Any, axis: int, norm: str | None, *, inverse: bool, onesided: bool) -> Any:
    if onesided and not inverse and x.dtype.kind == "c":
        raise Error(f"a real transform takes real numbers, not {x.dtype}")
    if length is None and -x.ndim <= axis < x.ndim:
        length = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    # Code for a constant length is many times faster, so `jit` compiles once for each.
    return apply("dft", x, fixed(length), axis, inverse, onesided, norm)


def _transform(x: Any, sizes: Axes, axes: Axes, norm: str | None, inverse: bool = False, real: bool = False) -> Any:
    """Transforms one axis after another. Of a real signal, only half of the last axis is kept."""

    def record(x: Any) -> Any:
        chosen = list(axes if axes is not None else range(-(x.ndim if sizes is None else len(sizes)), 0))
        lengths = [None] * len(chosen) if sizes is None else list(sizes)
        if len(lengths) != len(chosen) or (real and not chosen):
            raise Error(f"there must be a length for each axis to transform, but they are {sizes} for {chosen}")
        steps = list(enumerate(zip(lengths, chosen, strict=True)))
        for position, (length, axis) in steps if inverse else reversed(steps):
            is_whole = length == -1 and -x.ndim <= axis < x.ndim
            is_halved = real and position == len(chosen) - 1
            x = _along(x, x.shape[axis] if is_whole else length, axis, norm, inverse=inverse, onesided=is_halved)
        return x

    return on_tensors(record, x)


def fft(x: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    """The spectrum along `axis`, of `x` cut or padded with zeros to `n` points."""
    return on_tensors(lambda x: _along(x, n, axis, norm, inverse=False, onesided=False), x)


def ifft(x: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    """The inverse of `fft`."""
    return on_tensors(lambda x: _along(x, n, axis, norm, inverse=True, onesided=False), x)


def rfft(x: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    """The first `n // 2 + 1` points of the spectrum of a real signal."""
    return on_tensors(lambda x: _along(x, n, axis, norm, inverse=False, onesided=True), x)


def irfft(x: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    """The inverse of `rfft`: a real signal of `n` points, by default an even number."""
    return on_tensors(lambda x: _along(x, n, axis, norm, inverse=True, onesided=True), x)


def hfft(x: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    """The real spectrum of a Hermitian signal, of which `x` is the first half."""
    return on_tensors(lambda x: irfft(apply("conj", x), n, axis, _OPPOSITE.get(norm, norm)), x)


def ihfft(x: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Any:
    """The inverse of `hfft`."""
    return on_tensors(lambda x: apply("conj", rfft(x, n, axis, _OPPOSITE.get(norm, norm))), x)


def fftn(x: Any, s: Axes = None, axes: Axes = None, norm: str | None = None) -> Any:
    """`fft` along several axes, by default all, with the lengths `s`."""
    return _transform(x, s, axes, norm)


def ifftn(x: Any, s: Axes = None, axes: Axes = None, norm: str | None = None) -> Any:
    """The inverse of `fftn`."""
    return _transform(x, s, axes, norm, inverse=True)


def rfftn(x: Any, s: Axes = None, axes: Axes = None, norm: str | None = None) -> Any:
    """`rfft` along the last of `axes`, and `fft` along the others."""
    return _transform(x, s, axes, norm, real=True)


def irfftn(x: Any, s: Axes = None, axes: Axes = None, norm: str | None = None) -> Any:
    """The inverse of `rfftn`."""
    return _transform(x, s, axes, norm, inverse=True, real=True)


def fft2(x: Any, s: Axes = None, axes: Axes = (-2, -1), norm: str | None = None) -> Any:
    """`fftn`, by default along the last two axes."""
    return fftn(x, s, axes, norm)


def ifft2(x: Any, s: Axes = None, axes: Axes = (-2, -1), norm: str | None = None) -> Any:
    """`ifftn`, by default along the last two axes."""
    return ifftn(x, s, axes, norm)


def rfft2(x: Any, s: Axes = None, axes: Axes = (-2, -1), norm: str | None = None) -> Any:
    """`rfftn`, by default along the last two axes."""
    return rfftn(x, s, axes, norm)


def irfft2(x: Any, s: Axes = None, axes: Axes = (-2, -1), norm: str | None = None) -> Any:
    """`irfftn`, by default along the last two axes."""
    return irfftn(x, s, axes, norm)


def _frequencies(steps: Any, n: int, d: Any, dtype: Any) -> Any:
    if n < 1:
        raise Error(f"a transform has at least one point, not {n}")
    return on_tensors(lambda steps: asarray(steps / d, dtype or np.float32), steps / n)


def fftfreq(n: int, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Any:
    """The frequency of each point of an `fft` of `n` samples that are `d` apart, by default as `float32`."""
    count = fixed(n)
    return _frequencies(np.fft.ifftshift(np.arange(count) - count // 2), count, d, dtype)


def rfftfreq(n: int, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Any:
    """As `fftfreq`, for `rfft`."""
    return _frequencies(np.arange(fixed(n) // 2 + 1), fixed(n), d, dtype)


def _shifted(x: Any, axes: int | Axes, sign: int) -> Any:
    def record(x: Any) -> Any:
        chosen = np.atleast_1d(np.arange(x.ndim) if axes is None else axes).tolist()
        if not all(-x.ndim <= axis < x.ndim for axis in chosen):
            raise Error(f"the axes {chosen} are out of range for rank {x.ndim}")
        return apply("roll", x, [sign * (x.shape[axis] // 2) for axis in chosen], chosen)

    return on_tensors(record, x)


def fftshift(x: Any, axes: int | Axes = None) -> Any:
    """A spectrum with the frequency zero moved to the middle of `axes`, by default all."""
    return _shifted(x, axes, 1)


def ifftshift(x: Any, axes: int | Axes = None) -> Any:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)
