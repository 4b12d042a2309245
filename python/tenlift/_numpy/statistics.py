"""Quantiles, counts in bins, covariance, and differences and integrals of samples."""

from __future__ import annotations

import math
from typing import Any

from .._errors import Error
from .._numbers import not_below_zero
from .._tracing import is_number
from .creation import linspace
from .support import (
    Array,
    Arrays,
    Exact,
    axes_of,
    axis_of,
    choose,
    comparable,
    composite,
    exactly,
    filled,
    flat,
    inexact,
    is_inexact,
    lying_along,
    op,
    widened,
    with_rank,
)

# fmt: off
__all__ = [
    "average", "bincount", "corrcoef", "cov", "diff", "gradient", "histogram", "interp", "median", "nanmedian",
    "nanpercentile", "nanquantile", "percentile", "quantile", "trapezoid",
]
# fmt: on

_METHODS = ("linear", "lower", "higher", "nearest", "midpoint")


def _quantiles(x: Any, q: Any, axis: Any, method: str, keepdims: bool, skips_nan: bool) -> Any:
    """A share outside `0..1` gives NaN."""
    choose("method", method, _METHODS)
    axes, x = axes_of(axis, x.ndim), inexact(x)
    kept = [each for each in range(x.ndim) if each not in axes]
    shape, length = [x.shape[each] for each in kept], math.prod(x.shape[each] for each in axes)
    lines = op.reshape(op.permute_dims(x, kept + axes), [*shape, length])
    if isinstance(length, int) and length == 0:
        lines = filled([*shape, 1], math.nan, x)
    # NaN sorts last, so the numbers come first.
    count, shares = op.sum(~op.isnan(lines), -1, True), flat(op.astype(q, "f64"))
    is_valid = (shares >= 0) & (shares <= 1) & (count > 0 if skips_nan else count == lines.shape[-1])
    place = op.where(is_valid, (count - 1) * shares, 0)
    if rounding := {"lower": op.floor, "higher": op.ceil, "nearest": op.round}.get(method):
        place = rounding(place)
    order, ends = op.argsort(lines, -1), [op.floor(place), op.ceil(place)]
    low, high = (op.take_along_axis(lines, op.take_along_axis(order, op.astype(it, "i64"))) for it in ends)
    weight = op.astype((ends[1] - ends[0]) / 2 if method == "midpoint" else place - ends[0], widened(x)._dtype)
    # Between an infinity and a number lies that infinity, which a difference would lose.
    between = op.where(op.isinf(low) | op.isinf(high), low + high, op.lerp(widened(low), widened(high), weight))
    result = op.astype(op.where(is_valid, op.where(weight == 0, low, between), math.nan), x._dtype)
    shape = [1 if each in axes else size for each, size in enumerate(x.shape)] if keepdims else shape
    return op.reshape(op.moveaxis(result, -1, 0), [*q.shape, *shape])


@composite
def quantile(a: Array, q: Array, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
    """The values below which the shares `q` of the elements lie, or NaN if any is."""
    return _quantiles(a, q, axis, method, keepdims, False)


@composite
def nanquantile(a: Array, q: Array, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
    """`quantile` of the elements that are not NaN."""
    return _quantiles(a, q, axis, method, keepdims, True)


@composite
def percentile(a: Array, q: Array, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
    """`quantile`, with shares out of 100."""
    return _quantiles(a, op.astype(q, "f64") / 100, axis, method, keepdims, False)


@composite
def nanpercentile(a: Array, q: Array, axis: Any = None, *, method: str = "linear", keepdims: bool = False) -> Any:
    """`percentile` of the elements that are not NaN."""
    return _quantiles(a, op.astype(q, "f64") / 100, axis, method, keepdims, True)


def median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The middle value, or the mean of the two, or NaN if any is."""
    return quantile(a, 0.5, axis, keepdims=keepdims)


def nanmedian(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """`median` of the elements that are not NaN."""
    return nanquantile(a, 0.5, axis, keepdims=keepdims)


@composite
def average(
    a: Array, axis: Any = None, weights: Array = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    """The weighted mean, and if it is to be `returned`, the sum of the weights."""
    if weights is None:
        weights = filled(a.shape, 1, inexact(a))
    elif weights.ndim != a.ndim:
        if weights.ndim != 1 or not isinstance(axis, int):
            raise Error("average: `weights` must have the shape of `a`, or be a vector along one `axis`")
        weights = op.broadcast_to(lying_along(weights, axis_of(axis, a.ndim), a.ndim), a.shape)
    terms = inexact(a) * weights
    total = op.sum(op.astype(weights, terms._dtype), axis, keepdims)
    result = op.sum(terms, axis, keepdims) / total
    return (result, total) if returned else result


@composite
def cov(m: Array, y: Array = None, rowvar: bool = True, bias: bool = False, ddof: int | None = None) -> Any:
    """The covariances of variables, each of which is a row, or without `rowvar` a column."""
    given = [it for it in (m, y) if it is not None]
    dtype, given = op.concat([flat(inexact(it)) for it in given])._dtype, list(map(exactly, given))
    if any(it.ndim > 2 for it in given):
        raise Error("cov: the observations must be a vector or a matrix")
    rows = op.concat([it.T if it.ndim == 2 and not rowvar else with_rank(it, 2) for it in given])
    rows = rows - op.mean(rows, 1, True)
    result = rows @ op.conj(rows.T) / not_below_zero(rows.shape[1] - (int(not bias) if ddof is None else ddof))
    result = op.astype(result, dtype)
    return result[0, 0] if isinstance(rows.shape[0], int) and rows.shape[0] == 1 else result


@composite
def corrcoef(x: Array, y: Array = None, rowvar: bool = True) -> Any:
    """Pearson's correlations of the variables that `cov` takes."""
    covariances = cov(x, y, rowvar)
    if not covariances.ndim:
        return covariances / covariances
    deviations = op.sqrt(op.diagonal(covariances))
    return op.clip(covariances / deviations[:, None] / deviations, -1, 1)


@composite
def bincount(x: Array, weights: Array = None, minlength: int = 0, *, length: Any = None) -> Any:
    """How often each number from 0 up occurs in a vector, or the sum of its `weights`.

    The result's size is computed, and a negative number is an error. With `length`, as in JAX, larger numbers are
    dropped and negative ones count as 0.
    """
    if x.ndim != 1 or is_inexact(x):
        raise Error(f"bincount: {x} is not a vector of integers")
    x, terms = op.astype(x, "i64"), op.full(x.shape, 1) if weights is None else weights
    terms = terms if is_inexact(terms) else op.astype(terms, "i64")
    if length is not None:
        return filled([length], 0, terms).at[op.maximum(x, 0)].add(terms)
    length = x._trace.size_from(op.maximum(op.max(x, allow_empty=True), minlength - 1) + 1, "bins")
    return op.scatter(filled([length], 0, terms), x, terms, reduce="add")


def histogram(a: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None) -> Any:
    """The count in each bin, and the edges. `bins` is those, or how many bins of one width are to span `range`."""
    if isinstance(bins, str):
        raise Error("histogram: `bins` must be a number or the edges", "unsupported")
    is_count = not isinstance(bins, list | tuple) and not getattr(bins, "ndim", 0)
    return _histogram(a, None if is_count else bins, bins if is_count else None, range, density, weights)


@composite
def _histogram(a: Array, edges: Exact, count: Any, span: Arrays, density: bool, weights: Array) -> Any:
    a = flat(a)
    if edges is None:
        low, high = (op.astype(it, "f64") for it in span or (op.min(a), op.max(a)))
        margin = op.astype(low == high, "f64") / 2
        edges = linspace(low - margin, high + margin, count + 1, dtype=exactly(a).dtype)
    # The last bin holds both its edges. What lies outside goes to a bin before or after the others.
    a, bounds = comparable(a, edges)
    places = op.searchsorted(bounds, a, True) - op.astype(a == bounds[-1], "i64")
    counts = bincount(places, None if weights is None else flat(weights), length=edges.size)[1:]
    return counts / (diff(edges) * op.sum(counts)) if density else counts, edges


@composite
def interp(x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None) -> Any:
    """The line through the points `(xp, fp)` at `x`, and `left` or `right` beyond them, by default the last values."""
    if xp.ndim != 1 or fp.ndim != 1:
        raise Error("interp: `xp` and `fp` must be vectors")
    dtype = inexact(op.where(True, x, op.where(True, xp, fp)[0:1]))._dtype
    xp, points = map(exactly, comparable(xp, flat(x)))
    fp = exactly(fp)
    above = op.searchsorted(xp, points, True)
    lower, upper = op.maximum(above - 1, 0), op.minimum(above, xp.size - 1)
    width = xp[upper] - xp[lower]
    slope = (fp[upper] - fp[lower]) / op.where(width == 0, 1, width)
    result = op.where((points == xp[lower]) & ~op.isfinite(slope), fp[lower], slope * (points - xp[lower]) + fp[lower])
    result = op.where(points < xp[0], fp[0] if left is None else left, result)
    result = op.where(points > xp[-1], fp[-1] if right is None else right, result)
    return op.reshape(op.astype(result, dtype), x.shape)


@composite
def diff(x: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None) -> Any:
    """The differences of neighbours along an axis, taken `n` times."""
    if n < 0:
        raise Error(f"diff: `n` must not be negative, but is {n}")
    axis = axis_of(axis, x.ndim)
    edge = [*x.shape[:axis], 1, *x.shape[axis + 1 :]]
    pieces = [it for it in (prepend, x, append) if it is not None]
    if n and len(pieces) > 1:
        x = op.concat([it if it.ndim else op.where(True, it, filled(edge, 0, x)) for it in pieces], axis)
    for _ in range(n):
        later, earlier = op.slice(x, axis, 1), op.slice(x, axis, None, -1)
        x = later != earlier if x._dtype == "bool" else later - earlier
    return x


@composite
def trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Any:
    """The integral of samples at the points `x`, or `dx` apart, by the trapezoidal rule."""
    axis = axis_of(axis, y.ndim)
    if x is not None:
        dx = lying_along(diff(x), axis, y.ndim) if x.ndim == 1 else diff(x, axis=axis - y.ndim)
    return op.sum(dx * (op.slice(y, axis, 1) + op.slice(y, axis, None, -1)) / 2, axis)


@composite
def gradient(f: Array, *spacing: Array, axis: Any = None, edge_order: int = 1) -> Any:
    """The slope of samples along each axis: central differences, and one-sided ones at the ends.

    `spacing` is one distance for all the axes, or for each a distance or the coordinates.
    """
    choose("edge_order", edge_order, (1,))
    axes, is_whole, f, slopes = axes_of(axis, f.ndim), not is_inexact(f), exactly(f), []
    if len(spacing) not in (0, 1, len(axes)):
        raise Error(f"gradient: {len(spacing)} spacings are given for {len(axes)} axes")
    steps: list[Any] = list(spacing) if len(spacing) > 1 else list(spacing or [1]) * len(axes)
    for each, step in zip(axes, steps, strict=True):
        is_even = is_number(step) or not step.ndim
        step = step if is_even else lying_along(diff(step), each, f.ndim)
        own = diff(f, axis=each) / step
        if is_even:
            inner = (op.slice(f, each, 2) - op.slice(f, each, None, -2)) / (2 * step)
        else:
            share = step[:-1] / (step[:-1] + step[1:])
            inner = op.slice(own, each, None, -1) * (1 - share) + op.slice(own, each, 1) * share
        ends = [op.expand_dims(op.select(own, each, end), each) for end in (0, -1)]
        slope = op.concat([ends[0], inner, ends[1]], each)
        slopes.append(op.astype(slope, "f32") if is_whole else slope)
    return slopes[0] if len(slopes) == 1 else tuple(slopes)
