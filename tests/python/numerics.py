"""Inputs and checks for the tests of complex numbers, linear algebra and Fourier transforms."""

import numpy as np
import tenlift as tl

DTYPES = [np.float32, np.float64, np.complex64, np.complex128]


def normal(*shape, dtype=np.float64, seed=0):
    real, imaginary = np.random.default_rng([seed, *shape]).standard_normal((2, *shape))
    return np.asarray(real + 1j * imaginary if np.dtype(dtype).kind == "c" else real, dtype)


def assert_small(error, like, dtype, count):
    """Each matrix of `error` is within what `count` roundings can make of the largest element of its own in `like`."""
    worst, scale = (abs(it).max((-2, -1), initial=0) for it in (error, like))
    assert (worst <= (8 + 2 * count) * np.finfo(dtype).eps * scale).all(), f"{worst} beside {scale}"


def assert_derivatives(function, x):
    """Forward mode gives the central difference, and reverse mode is its transpose."""
    compiled, direction, step = tl.jit(function), normal(*x.shape, dtype=x.dtype, seed=1), 1e-6
    difference = (compiled(x + step * direction) - compiled(x - step * direction)) / (2 * step)
    cotangent = normal(*difference.shape, dtype=difference.dtype, seed=2)
    slope, gradient = tl.jit(lambda x, t, c: (tl.jvp(function, (x,), (t,))[1], tl.vjp(function, x)[1](c)[0]))(
        x, direction, cotangent
    )
    np.testing.assert_allclose(slope, difference, atol=1e-6 * abs(difference).max())
    np.testing.assert_allclose((gradient * direction).real.sum(), (cotangent * slope).real.sum(), rtol=1e-9)
