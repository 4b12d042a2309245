"""`matrix_exp` and its derivatives against SciPy, alone and under `vmap` in either order."""

import mpmath
import numpy as np
import pytest
import tenlift as tl
from scipy.linalg import expm, expm_frechet

NORMS = np.array([1e-8, 1e-4, 0.1, 0.7, 1.5, 4.0, 12.0, 40.0, 100.0])
# A norm of 100 takes up to seven squarings, each of which doubles the error.
TOLERANCES = {np.float64: 2e-13, np.float32: 5e-5}
# On these matrices SciPy is itself up to 1.8e-12 from the exact result, so the tolerance above is held against that.
SCIPY_ERROR = 2e-12


def matrices(size, dtype):
    random = np.random.default_rng(size)
    a, g = random.standard_normal((2, len(NORMS), size, size))
    a *= (NORMS / np.linalg.norm(a, 1, axis=(1, 2)))[:, None, None]
    return a.astype(dtype), g.astype(dtype)


def assert_close(found, expected, dtype, uncertainty=SCIPY_ERROR):
    fits = np.abs(expected).max(axis=(1, 2)) < np.finfo(dtype).max
    assert found.dtype == dtype and np.array_equal(np.isfinite(found).all(axis=(1, 2)), fits)
    errors = np.linalg.norm(found[fits] - expected[fits], axis=(1, 2)) / np.linalg.norm(expected[fits], axis=(1, 2))
    assert errors.max() < TOLERANCES[dtype] + uncertainty, errors


@pytest.mark.parametrize("size", [2, 4])
def test_matches_forty_digits(size):
    a, _ = matrices(size, np.float64)
    with mpmath.workdps(40):
        exact = np.array([mpmath.expm(mpmath.matrix(each.tolist())).tolist() for each in a], dtype=np.float64)
    assert_close(tl.matrix_exp(a), exact, np.float64, uncertainty=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [2, 4, 9])
def test_matches_scipy(size, dtype):
    a, g = matrices(size, dtype)
    wide = a.astype(np.float64), g.astype(np.float64)
    assert_close(tl.matrix_exp(a), expm(wide[0]), dtype)
    assert_close(tl.vmap(tl.matrix_exp)(a), expm(wide[0]), dtype)

    def loss(function):
        return lambda a, g: tl.sum(function(a) * g)

    expected = np.array([expm_frechet(each.T, direction)[1] for each, direction in zip(*wide, strict=True)])
    assert_close(tl.grad(loss(tl.matrix_exp))(a, g), expected, dtype)
    assert_close(tl.vmap(tl.grad(loss(tl.matrix_exp)))(a, g), expected, dtype)
    assert_close(tl.grad(loss(tl.vmap(tl.matrix_exp)))(a, g), expected, dtype)
