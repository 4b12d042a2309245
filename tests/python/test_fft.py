"""Fourier transforms against SciPy's, at lengths that take each route."""

import numpy as np
import pytest
import scipy.fft
import tenlift as tl
from numerics import assert_derivatives, assert_small, normal


def assert_agrees(found, expected, length):
    assert found.shape == expected.shape
    assert_small(np.atleast_2d(found - expected), np.atleast_2d(expected), found.dtype, np.log2(length))


# Each radix, a prime and twice one, and lengths that are cut into a matrix.
@pytest.mark.parametrize("length", [1, 2, 3, 4, 8, 16, 30, 17, 34, 128, 512, 1001, 1009, 3 << 16, 65537])
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_every_kind_of_length(length, dtype):
    def transforms(module, z, x):
        return module.fft(z), module.ifft(z), module.rfft(x), module.irfft(z, length)

    z = normal(3 if length < 2000 else 1, length, dtype=dtype)
    found = tl.jit(lambda z, x: transforms(tl.fft, z, x))(z, z.real)
    assert [it.dtype for it in found] == [dtype] * 3 + [z.real.dtype] and not found[2][:, 0].imag.any()
    for ours, theirs in zip(found, transforms(scipy.fft, z.astype(complex), z.real.astype(float)), strict=True):
        assert_agrees(ours, theirs, length)


def test_one_program_serves_every_length():
    program = tl.load(b"""graph(%x: f64[2, N]) {
        %z = dft(%x) %half = dft(%x, onesided=true) %back = dft(%half, length=N, inverse=true, onesided=true)
        return %z, %half, %back }""")
    for length in (1, 2, 7, 64, 10007):
        x = normal(2, length)
        for found, expected in zip(program(x), [scipy.fft.fft(x), scipy.fft.rfft(x), x], strict=True):
            assert_agrees(found, expected, length)


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
def test_the_other_forms(norm):
    def everything(module, z, x):
        return [
            module.fftn(x, norm=norm),
            module.ifftn(z, (4, -1), (2, 0), norm),
            module.rfft2(x, norm=norm),
            module.irfftn(z, (5, 7), norm=norm),
            module.hfft(z, 9, 1, norm),
            module.ihfft(x, axis=0, norm=norm),
            module.fftshift(z),
            module.ifftshift(z, 1),
        ]

    z = normal(4, 3, 6, dtype=complex)
    found = tl.jit(lambda z, x: everything(tl.fft, z, x))(z, z.real)
    for ours, theirs in zip(found, everything(scipy.fft, z, z.real), strict=True):
        assert_agrees(ours, theirs, z.size)


def test_frequencies_and_edges():
    for count in (1, 5, 8):
        np.testing.assert_allclose(tl.fft.fftfreq(count, 0.1), scipy.fft.fftfreq(count, 0.1), rtol=1e-7)
        np.testing.assert_allclose(tl.fft.rfftfreq(count, dtype=float), scipy.fft.rfftfreq(count), rtol=1e-15)
    assert tl.fft.rfft(np.zeros((0, 8))).shape == (0, 5) and tl.fft.fft(np.zeros((3, 0))).shape == (3, 0)
    assert tl.fft.fft(np.zeros(0), 4).tolist() == [0] * 4 and tl.fft.fft([1, 1]).tolist() == [2, 0]
    spoilt = tl.fft.rfft(np.array([[np.nan] + [0] * 63, [1] * 64]))
    assert np.isnan(spoilt[0]).all() and spoilt[1].tolist() == [64] + [0] * 32
    with pytest.raises(tl.Error, match="takes real numbers"):
        tl.fft.rfft(np.ones(4, complex))


@pytest.mark.parametrize("length", [5, 8, 17])
def test_derivatives(length):
    assert_derivatives(lambda x: tl.fft.rfft(x, length, 0, "ortho") ** 2, normal(9, 2))
    z = normal(2, 6, dtype=complex)
    assert_derivatives(tl.vmap(lambda z: tl.fft.irfft(z, length) * tl.fft.ifft(z, length) + tl.fft.fft(z, length)), z)
