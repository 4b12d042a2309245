"""Determinants, inverses and Fourier transforms."""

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
    for found, last in [
        (run("inv", a)[0].numpy(), [[0.5, 0], [0, 0.25]]),
        (tl.grad(lambda a: tl.sum(tl.det(a)))(a.numpy()), [[4, 0], [0, 2]]),
    ]:
        assert np.isnan(found[:3]).all() and found[3].tolist() == last


@pytest.mark.parametrize("length", [None, 1, 4, 7, 10])
@pytest.mark.parametrize("axis", [0, -2])
def test_dft(length, axis) -> None:
    pairs, dim = normal(7, 6, 2), 0 if axis == 0 else -1
    numbers, reals = torch.view_as_complex(pairs), pairs[..., :1]
    for expected, x, options in [
        (torch.fft.fft(numbers, length, dim), pairs, {}),
        (torch.fft.ifft(numbers, length, dim), pairs, {"inverse": True}),
        (torch.fft.fft(reals[..., 0], length, dim), reals, {}),
        (torch.fft.rfft(reals[..., 0], length, dim), reals, {"onesided": True}),
    ]:
        close(torch.view_as_real(expected.resolve_conj()), "dft", x, length=length, axis=axis, **options)
    signal = torch.fft.irfft(numbers, length, dim)[..., None]
    close(signal, "dft", pairs, length=length, axis=axis, inverse=True, onesided=True)


@pytest.mark.parametrize(
    ("name", "shape", "options", "message"),
    [
        ("det", (2, 3), {}, "square"),
        ("inv", (3,), {}, "rank 2"),
        ("dft", (4, 3), {}, "1 or 2 parts"),
        ("dft", (4, 2), {"axis": -1}, "not a signal"),
        ("dft", (4, 2), {"length": -1}, "`length` must be at least"),
    ],
)
def test_mistakes_are_named(name, shape, options, message) -> None:
    with pytest.raises(tl.Error, match=message):
        run(name, normal(*shape), **options)
