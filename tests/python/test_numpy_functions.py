"""A function that is written with `np.*` compiles as it stands, and gives NumPy's answer."""

import numpy as np
import pytest
import scipy.special  # noqa: F401
import tenlift as tl
from numpy.lib.stride_tricks import sliding_window_view  # noqa: F401
from numpy.testing import assert_allclose

RNG = np.random.default_rng(1)
ARRAYS = {
    "x": RNG.normal(size=(3, 4, 5)),
    "m": RNG.normal(size=(4, 5)),
    "v": RNG.normal(size=5),
    "up": np.array([-1.0, -0.5, -0.5, 0.25, 2]),
    "n": np.array([3, 0, 1, 3, 3]),
    "holes": np.array([[1, np.nan, -2, np.inf], [np.nan] * 4, [0.5, 4, np.nan, 4], [3, 1, 2, 0]]),
}

# Those that only `np` or a method can spell this way.
THROUGH_NUMPY = """
np.sum(x, 1, np.float32); np.var(x, 0, None, None, 1); np.sort(v, -1, "stable"); np.clip(v, a_min=0, a_max=None)
np.diagonal(x); np.select([v < 0, v < 1], [v, 2 * v], 9); np.correlate(v, up[:2], "full"); np.around(v, 1)
np.correlate(v[:2], up, "same"); np.correlate(v[:4], up, "same"); np.correlate(v[:3], up); np.reciprocal(n + 1)
np.add.reduce(x); np.maximum.accumulate(m, axis=1); np.logaddexp.accumulate(v); np.subtract.outer(m, v); np.fix(v * 3)
np.logical_or.reduce(m > 1, axis=1); np.add(n, n, dtype=float); np.astype(v, "i8"); np.tile(A=v, reps=2); x.cumsum()
x.ravel(); x.swapaxes(0, 2); m.dot(v); v.round(2); v.repeat(n); x.take(n, 1); x.trace(); v.argsort(); n.nonzero()
m.copy(); up.searchsorted(v); x.std(ddof=1); divmod(v, 0.3); np.ones(5) @ v; np.float32(2) * v; scipy.special.expit(v)
scipy.special.gammaln(v); scipy.special.erfinv(up / 3); sliding_window_view(m, (2, 3)); sliding_window_view(x, 2, 1)
np.nan_to_num(holes, True, 7.0)
np.linalg.cholesky(m[:, :4] + 9 * np.eye(4)); np.linalg.eigvalsh(m[:, :4], "U"); np.linalg.eigh(m[:, 1:])[0]
np.linalg.pinv(m, 0.5); np.linalg.norm(m, 1, 0); np.fft.rfft(v, 4); np.conj(v * 1j); np.iscomplexobj(v)
"""
EITHER_WAY = """
sum(x, axis=(0, 2), keepdims=True); sum(m, where=m > 0, initial=2); prod(n + 1, dtype=float); mean(m, 1, where=v > -9)
max(m, 0, where=m < 0, initial=-5); amin(x); std(x, 1, ddof=1); var(m, where=m > 0); ptp(m, 0); count_nonzero(n)
cumsum(m); cumprod(m, 1); cumulative_sum(m, axis=0, include_initial=True); average(m, 1, up + 2, True); average(x)
nansum(holes, 1); nanprod(holes, 0); nanmean(holes, 1); nanvar(holes, 1, ddof=1); nanstd(holes[:, :3]); nanmin(holes, 1)
nanmax(holes, 1, keepdims=True); nanargmax(holes, 0); nanargmin(holes); nancumsum(holes, 1); nancumprod(holes)
median(x, (0, 2)); median(holes, 1); median(m, keepdims=True); nanmedian(holes, 1); quantile(m, [0.1, 1], 0)
percentile(v, 30, method="lower"); quantile(v, 0.6, method="midpoint"); quantile(m, 0.4, method="nearest")
nanpercentile(holes[:, :3], [25, 60], 1); nanquantile(holes, 0.3, method="higher"); cov(m); cov(v, up, bias=True)
cov(v); cov(m, rowvar=False); corrcoef(m); bincount(n); bincount(n, v, 7); bincount(n[:0]); histogram(x)
digitize(v, up); histogram(m, 3, (-1, 1), True); histogram(up, [-1, -0.5, 2], weights=v); digitize(up, up[::-1], True)
histogram(up[1:3]); interp(m, up, v); interp(up, [0.1, 1], [3, 4], -1, 9); diff(x, 2, 1); diff(m, prepend=0.5, append=m)
diff(n > 0); trapezoid(m, up); trapezoid(x, dx=0.5, axis=1); gradient(m); gradient(m, 0.5, axis=0)
gradient(m, v, axis=1); sort(m, None); argsort(m, 0); searchsorted(up, m); searchsorted(up, up, "right")
searchsorted(v, 0.1, sorter=v.argsort()); searchsorted(np.sort(holes[2]), holes)
searchsorted(np.sort(holes[2]), holes, side="right"); isin(holes, holes[0]); isin(n, [0, 1], invert=True)
unique(n, True, True, True); unique(holes, return_counts=True); unique_counts(n); unique(m > 0, axis=1); argwhere(m > 0)
flatnonzero(m > 0); where(n); where(n, v, 0); take(v, n * 3 - 4, mode="wrap"); take(m, n * 2 - 1, 0, mode="clip")
unravel_index(n * 5, (4, 5)); ravel_multi_index((n, n), (4, 6)); concatenate([m, v], None); concatenate(x, 1)
append(m, [v], 0); hstack([v, 1.5]); hstack([m, m]); vstack([m, v]); dstack([m, m]); column_stack([m.T, v])
array_split(m, 3, 1); unstack(m, axis=1); delete(m, [0, -1], 1); delete(v, n); moveaxis(x, (0, 1), (-1, 0))
swapaxes(x, -1, 0); rot90(x, 3, (2, 0)); fliplr(m); flipud(m); atleast_1d(v[0]); atleast_2d(v, m)
broadcast_arrays(v, m); ravel(x); repeat(m, [2, 0, 1, 1], 0); repeat(v, n); repeat(m, 2); roll(m, n[0], 1)
roll(m, n[2]); roll(m, (1, -2), (0, 1)); roll(v, (1, 2), 0); pad(m, 2); pad(m, (1, 2), "edge")
pad(v, (7, 11), "reflect"); pad(m, [(0, 9), (6, 1)], mode="symmetric"); pad(n, 6, "wrap")
pad(n, 1, constant_values=2.5); pad(m, 1, constant_values=[(1, 2), (3, 4)]); diag(v); diag(v, -2); diag(n > 0, 1)
diag(m, 1); copy(m); meshgrid(v, up[:2], n); meshgrid(v, n, indexing="ij", sparse=True); linspace(v[0], v[1], 7)
linspace(v, 3, 4, False, True); logspace(v[0], 2, 3); linspace(v[0], 9, 6, dtype=int); linspace(v[0], 2, 1); dot(x, v)
dot(m.T, x); dot(v, 2); inner(x, m); vdot(m, m); outer(m, v); kron(m, v); tensordot(x, m); tensordot(x, m, (1, 0))
tensordot(v, v, 0); cross(m[:, :3], v[:3]); trace(m, 1); convolve(v, up[:2]); convolve(up[:4], v, "same")
convolve(v, up[:3], "valid"); sign(holes); round(x, 2); round(n * 17, -1); nextafter(holes, 1); nextafter(up * 0, v)
cbrt(x * 1e9); cbrt(holes); sinc(up + 1); heaviside(holes, 0.5); deg2rad(v); degrees(v); isclose(holes, holes + 1e-9)
isclose(holes, holes, equal_nan=True); allclose(v, up); array_equal(v, v); array_equal(v, m); isposinf(holes)
isneginf(-holes); polyval(v, m); polyval([2, 0, 1], v[0]); arctan2(v, up); mod(n, 2); power(v, 2); left_shift(n, 2)
fabs(v); positive(v); rint(v); shape(x); ndim(m); size(x, 1)
cov(m + 1j * m[::-1]); nanvar(holes[:, :3] * (1 + 2j), 0); sign(v + 1j * up); logspace(v[0] * 1j, 2, 3)
apply_along_axis(lambda line: np.outer(line, up[:2]), 1, x); apply_along_axis(np.sort, 0, x)
"""


def calls(text):
    return [call.strip() for line in text.strip().splitlines() for call in line.split(";")]


def assert_same(found, expected):
    found, expected = tl.tree.leaves(found), tl.tree.leaves(expected)
    for one, wanted in zip(found, map(np.asarray, expected), strict=True):
        assert (np.shape(one), np.asarray(one).dtype) == (wanted.shape, wanted.dtype)
        assert_allclose(one, wanted, rtol=1e-6 if wanted.dtype == np.float32 else 1e-12)


def function_of(call):
    return eval(f"lambda {', '.join(ARRAYS)}: {call}", dict(globals()))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("call", calls(THROUGH_NUMPY) + [f"np.{call}" for call in calls(EITHER_WAY)])
def test_the_answer_is_numpy_s(call):
    expected = function_of(call)(**ARRAYS)
    assert_same(tl.jit(function_of(call))(**ARRAYS), expected)
    assert_same(tl.jit(function_of(call), dynamic=True)(**ARRAYS), expected)
    if call[3:] in calls(EITHER_WAY):
        assert_same(function_of(f"tl{call[2:]}")(**ARRAYS), expected)


def test_floats_are_narrow_by_default():
    n = ARRAYS["n"]
    for made in [tl.mean(n), tl.median(n), tl.linspace(0, 1), tl.hanning(4), tl.full((), 0.5), tl.float32(n)]:
        assert made.dtype == tl.float32
    assert tl.full(2, 0.1, tl.float64)[0] == 0.1 and tl.result_type(tl.int8, 0.5) == np.float32


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: np.unwrap(x), "numpy.unwrap is not implemented"),
        (lambda x: np.resize(x, 3), "numpy.resize is not implemented"),
        (lambda x: np.frexp(x), "numpy.frexp is not implemented"),
        (lambda x: np.add.at(x, [0], 1), r"numpy.add.at is not implemented .* x.at\[index\]"),
        (lambda x: np.exp(x, out=x), "`out` of numpy.exp is not implemented"),
        (lambda x: np.ravel(x, "F"), "`order` of numpy.ravel is not implemented"),
        (lambda x: np.pad(x, 1, reflect_type="odd"), "`reflect_type` of numpy.pad is not implemented"),
        (lambda x: np.linalg.matrix_rank(x, 0.1), "`tol` of numpy.linalg.matrix_rank is not implemented"),
        (lambda x: x.tolist(), "`tolist` of NumPy's arrays is not implemented"),
        (lambda x: tl.unwrap(x), "tenlift does not implement NumPy's `unwrap`"),
    ],
)
def test_what_is_missing_is_named_with_the_line(function, message):
    with pytest.raises(
        (tl.Error, AttributeError), match=rf"functions.py:{function.__code__.co_firstlineno}: {message}"
    ):
        tl.jit(function)(ARRAYS["v"])


def test_a_library_that_is_written_for_the_standard_takes_tracers():
    einops = pytest.importorskip("einops.array_api")

    def pooled(x):
        return einops.repeat(einops.reduce(x, "a (b two) c -> c (a b)", "mean", two=2), "c d -> d r c", r=2)

    assert_same(tl.jit(pooled)(ARRAYS["x"]), pooled(ARRAYS["x"]))
    assert tl.jit(lambda x: x.__array_namespace__() is tl)(ARRAYS["x"])
