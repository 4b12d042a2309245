"""The ops of linear algebra and Fourier transforms, one by one. `test_linalg.py` and `test_fft.py` try hard inputs."""

import math

import numpy as np
import pytest
import tenlift as tl
import torch
from op_reference import FLOATS, agree, close, normal, run


@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 0), (0, 3, 3), (1, 1), (7, 7), (3, 2, 4, 4)])
def test_det_and_inv(shape) -> None:
    a = normal(*shape)
    close(torch.linalg.det(a), "det", a)
    close(torch.linalg.inv(a), "inv", a)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_rows_are_swapped_past_a_tiny_pivot(dtype) -> None:
    a = torch.tensor([[[1e-7, 1], [1, 1]], [[0, 2], [-4, 0]]]).to(dtype)
    agree(torch.linalg.det(a.double()).to(dtype), "det", a, ulps=2)
    agree(torch.linalg.inv(a.double()).to(dtype), "inv", a, ulps=2, floor=1)


def test_a_singular_matrix_or_a_nan_stays_in_its_own_result() -> None:
    a = torch.tensor([[[2, 4], [1, 2]], [[0, 1], [0, 3]], [[1, 2], [math.nan, 3]], [[2, 0], [0, 4]]])
    agree(torch.tensor([0, 0, math.nan, 8]), "det", a)
    inverses = run("inv", a)[0].numpy()
    assert np.isnan(inverses[:3]).all() and inverses[3].tolist() == [[0.5, 0], [0, 0.25]]
    # The gradient of a determinant is the matrix of cofactors, even where there is no inverse.
    slopes = tl.grad(lambda a: tl.sum(tl.det(a)))(a.numpy())
    np.testing.assert_allclose(slopes[[0, 1, 3]], [[[2, -1], [-4, 2]], [[3, 0], [-1, 0]], [[4, 0], [0, 2]]], atol=2e-6)
    assert np.isnan(slopes[2]).all()


def test_factorisations_agree_with_lapack() -> None:
    a, b = normal(3, 5, 5), normal(5, 2)
    positive = a @ a.mT + torch.eye(5)
    close(torch.linalg.cholesky(positive), "cholesky", positive)
    close(torch.linalg.cholesky(positive, upper=True), "cholesky_rows", positive)
    close(torch.linalg.solve(positive, b), "solve", positive, b)
    close(torch.linalg.solve_triangular(positive, b, upper=True), "solve_triangular", positive, b)
    close(tuple(torch.linalg.slogdet(a)), "slogdet", a)
    close(tuple(torch.linalg.qr(a)), "qr", a)
    close(torch.linalg.eigvalsh(a), "eigh", a, vectors=False)
    close(torch.linalg.svdvals(a), "svd", a, vectors=False)
    factors, pivots = torch.linalg.lu_factor(a)
    close((factors, pivots - 1, torch.lu_unpack(factors, pivots)[0].argmax(-2).int()), "lu", a)


@pytest.mark.parametrize("length", [None, 1, 4, 7, 10])
@pytest.mark.parametrize("axis", [0, -1])
def test_dft(length, axis) -> None:
    numbers = torch.view_as_complex(normal(7, 6, 2))
    for expected, x, options in [
        (torch.fft.fft(numbers, length, axis), numbers, {}),
        (torch.fft.ifft(numbers, length, axis), numbers, {"inverse": True}),
        (torch.fft.fft(numbers.real, length, axis, "ortho"), numbers.real, {"norm": "ortho"}),
        (torch.fft.rfft(numbers.real, length, axis), numbers.real, {"onesided": True}),
        (torch.fft.irfft(numbers, length, axis), numbers, {"inverse": True, "onesided": True}),
    ]:
        close(expected.resolve_conj(), "dft", x, length=length, axis=axis, **options)


def test_dft_parts() -> None:
    pairs = normal(3, 60, 2)
    close(torch.view_as_real(torch.fft.fft(torch.view_as_complex(pairs))).mT, "dft_parts", *pairs.unbind(-1))


@pytest.mark.parametrize(
    ("name", "shape", "options", "message"),
    [
        ("det", (2, 3), {}, "square"),
        ("inv", (3,), {}, "rank 2"),
        ("cholesky", (2, 3), {}, "square"),
        ("eigh", (2, 3), {}, "square"),
        ("svd", (3,), {}, "rank 2"),
        ("dft", (), {}, "rank 1"),
        ("dft", (4, 2), {"length": -1}, "`length` must be at least"),
    ],
)
def test_mistakes_are_named(name, shape, options, message) -> None:
    with pytest.raises(tl.Error, match=message):
        run(name, normal(*shape), **options)
