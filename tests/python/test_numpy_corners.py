"""Arguments that are easy to round, wrap or misread on their way to NumPy's and JAX's functions."""

import numpy as np
import pytest
import tenlift as tl
from numpy.testing import assert_allclose

TIMES, BYTES = 1_700_000_000 + np.array([1, 3, 8]), np.uint8([3, 100, 200, 250])
TENTHS, MATRIX = np.full(3, 0.1), np.arange(6.0).reshape(2, 3)
CASES = {
    "var": (np.var, TIMES),
    "std": (np.std, TIMES),
    "nanvar": (np.nanvar, TIMES),
    "cov": (np.cov, TIMES),
    "gradient": (np.gradient, TIMES),
    "histogram": (lambda t: np.histogram(t, 3)[0], TIMES),
    "interp": (lambda t: np.interp(t, t[::2], [0.0, 1.0]), TIMES),
    "digitize": (lambda t: np.digitize(t, [1700000002.0, 1700000004.0]), TIMES),
    "bincount": (lambda u: np.bincount(np.zeros_like(u), u), BYTES),
    "clip": (lambda u: np.clip(u, -1, 256), BYTES),
    "searchsorted": (lambda u: np.searchsorted(u, 300), BYTES),
    "isin": (lambda x: np.isin(x, 0.1), TENTHS),
    "append": (lambda x: np.append(x, 0.1) == 0.1, TENTHS),
    "outer": (lambda x: np.subtract.outer(x, [0.1]) == 0, TENTHS),
    "solve": (lambda a: np.linalg.solve(a, [0.1, 0.2]) == 0.1, np.eye(2)),
    "stack": (lambda m: np.stack(m, 1), MATRIX),
    "pad": (lambda m: np.pad(m, 1, constant_values=((1, 2),)), MATRIX),
    "less": (lambda m: np.less(m, 5, dtype=bool), MATRIX),
    "roll": (lambda m: np.roll(m, (m[0, 1].astype(int), 1), 1), MATRIX),
    "gradient past NaN": (np.gradient, np.array([1, np.nan, 3])),
    "lstsq": (lambda a: np.linalg.lstsq(a, np.array([3, -1, 2.5]), rcond=-1)[0], np.ones((3, 2))),
}


@pytest.mark.parametrize("name", CASES)
def test_as_numpy(name):
    function, argument = CASES[name]
    found, expected = tl.jit(function)(argument), function(argument)
    assert np.shape(found) == np.shape(expected)
    assert_allclose(np.float64(found), np.float64(expected), rtol=1e-6)


def test_an_update_is_converted_before_it_is_negated_and_after_it_is_combined():
    assert tl.at(np.ones(2))[0].subtract(np.uint8(1)).tolist() == [0, 1]
    assert tl.at(np.ones(1))[:].subtract([0.1])[0] == 0.9
    assert tl.at(np.array([2**62 + 1, 3]))[1].multiply(1.5).tolist() == [2**62 + 1, 4]
    assert tl.at(np.arange(3))[np.array([7])].get(mode="clip", fill_value=-1).tolist() == [2]


def test_a_complex_number_is_an_argument_like_any_other():
    assert_allclose(tl.grad(tl.abs)(3 + 4j), 0.6 - 0.8j, rtol=1e-6)
    assert_allclose(tl.jvp(lambda z: z * TENTHS, (1j,), (1j,))[1], TENTHS * 1j)
    assert tl.scan(lambda z, x: (z + x * 1j, None), 0j, np.ones(3, np.float32))[0] == 3j
    scaled = tl.jit(lambda x, z: x * z)
    assert [scaled(np.ones(1), z)[0] for z in (1j, 2j, 3j)] == [1j, 2j, 3j]
    with pytest.raises(tl.Error, match="jacfwd"):
        tl.jacrev(lambda x: x * 1j)(TENTHS)


def test_a_scan_stacks_complex_values():
    assert_allclose(tl.scan(lambda c, row: (c, tl.fft.fft(row)), 0.0, MATRIX)[1], np.fft.fft(MATRIX), atol=1e-12)
