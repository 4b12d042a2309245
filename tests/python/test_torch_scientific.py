"""Complex numbers, Fourier transforms and linear algebra through the `torch.compile` backend, with no fallback."""

import pytest
import torch
from torch import fft, linalg
from torch_support import assert_same, check, check_raises, compiled, fresh  # noqa: F401

DTYPES = [torch.float64, torch.complex128]


def check_with_gradients(function, *inputs):
    def run(function):
        leaves = [x.clone().requires_grad_() for x in inputs]
        outputs = function(*leaves)
        torch.manual_seed(1)
        weights = [torch.randn(output.shape, dtype=output.dtype) for output in outputs]
        return outputs, torch.autograd.grad(outputs, leaves, weights)

    assert_same(run(compiled(function)), run(function), rtol=1e-9, atol=1e-9)


def test_complex_arithmetic():
    def function(z, x):
        made = torch.polar(x.abs(), x), torch.complex(x, x * 2), torch.view_as_real(z), z.real, z.imag
        maths = (z * x + 2j).exp(), z.sqrt() / z.tanh(), z.log().sin(), z**2, z.abs(), z.angle(), z.sgn()
        return *made, *maths, z.mH @ z, z.sum(0), torch.cat([z[1:], z.flip(0)]), torch.where(x > 0, z, 1j)

    check_with_gradients(function, torch.randn(3, 4, dtype=torch.complex128), torch.randn(3, 4, dtype=torch.float64))


def test_conjugated_inputs_and_outputs():
    z = torch.randn(3, 4, dtype=torch.complex64)
    check(lambda z: (z * 2, z.imag + 1, (z + 1).conj(), z.mH @ z), z.conj())


@pytest.mark.parametrize("norm", ["backward", "ortho", "forward"])
def test_fourier_transforms(norm):
    def function(z, x):
        of_complex = [f(z, norm=norm) for f in (fft.fft, fft.ifft2, fft.irfft, fft.hfft)]
        of_real = [f(x, norm=norm) for f in (fft.fft, fft.rfft, fft.rfft2, fft.ihfft)]
        return *of_complex, *of_real, fft.irfft(z, 9, 0, norm)

    check_with_gradients(function, torch.randn(4, 7, dtype=torch.complex128), torch.randn(3, 8, dtype=torch.float64))


def test_a_spectrogram():
    window = torch.hann_window(16)
    check(lambda x: torch.stft(x, 16, 4, window=window, return_complex=True).abs() ** 2, torch.randn(2, 100))


@pytest.mark.parametrize("dtype", DTYPES)
def test_solves_and_determinants(dtype):
    def function(a, b):
        solves = linalg.solve(a, b), linalg.solve(a, b[..., 0]), linalg.solve(a, b.mT, left=False), linalg.inv(a)
        factor = linalg.cholesky(a @ a.mH + 1)
        others = linalg.solve_triangular(factor, b, upper=False), torch.cholesky_solve(b, factor)
        return *solves, factor, *others, linalg.det(a), linalg.slogdet(a)[1], linalg.matrix_exp(a)

    check_with_gradients(function, torch.randn(2, 5, 5, dtype=dtype), torch.randn(2, 5, 3, dtype=dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_orthogonal_factorisations(dtype):
    """The sign of each vector is free, so they are multiplied out."""

    def function(a):
        (values, vectors), (u, s, vh), (q, r) = linalg.eigh(a.mH @ a), linalg.svd(a, False), linalg.qr(a)
        return values, vectors * values.log() @ vectors.mH, s, u @ vh, q @ q.mH, r.abs().sum(-1)

    # PyTorch cannot trace its own gradients of complex vectors, which test the data.
    a = torch.randn(5, 3, dtype=dtype)
    assert_same(compiled(function)(a), function(a)) if dtype.is_complex else check_with_gradients(function, a)


@pytest.mark.parametrize("function", [linalg.inv, linalg.cholesky, lambda a: linalg.solve(a, a[0])])
def test_a_singular_or_indefinite_matrix_raises_as_in_eager(function):
    matrices = torch.stack([torch.eye(3), torch.ones(3, 3)])
    error = check_raises(function, matrices)
    assert isinstance(error, linalg.LinAlgError) and "Batch element 1" in str(error)
    check(function, torch.eye(3).repeat(2, 1, 1))


def test_the_info_of_a_failure():
    matrices = torch.stack([torch.eye(3), torch.ones(3, 3), -torch.eye(3)])
    check(lambda a: (linalg.cholesky_ex(a).info, linalg.inv_ex(a).info, *linalg.lu_factor_ex(a)), matrices)
