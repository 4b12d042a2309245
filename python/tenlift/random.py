"""Random numbers as a pure function of a key, with JAX's arguments.

A key is a `uint64` with no axes. The same key gives the same numbers, so `split` one for each use, and `vmap` over
several. The generator is Threefry-2x32, as in JAX. The default float is `float32`, and the default integer `int64`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from . import _dtypes
from ._control import while_loop
from ._errors import Error
from ._numpy.support import Array, axis_of, broadcast_shape, composite, flat, inexact, is_inexact, listed, op, widened
from ._transforms import vmap
from .linalg import cholesky

# fmt: off
__all__ = [
    "PRNGKey", "bernoulli", "beta", "bits", "categorical", "choice", "exponential", "fold_in", "gamma", "gumbel", "key",
    "laplace", "multivariate_normal", "normal", "permutation", "randint", "split", "truncated_normal", "uniform",
]
# fmt: on


def _checked(key: Any) -> Any:
    if key._dtype != "u64" or key.ndim:
        raise Error(f"{key} is not one key: make one with tl.random.key, or use tl.vmap for several")
    return key


def _word(number: Any, what: str) -> Any:
    """The bits of one integer as a `uint64`."""
    if is_inexact(number) or number.ndim:
        raise Error(f"{what} must be one integer, not {number}")
    return op.astype(op.astype(number, "u32") if number._dtype in ("i8", "i16", "i32") else number, "u64")


def _words(key: Any, shape: Any) -> Any:
    shape = listed(shape)
    return op.threefry(_checked(key), op.reshape(op.iota(math.prod(shape)), shape))


def _float(dtype: Any) -> str:
    return "f32" if dtype is None else _dtypes.from_numpy_argument(dtype)


def _shape(shape: Any, *parameters: Any) -> Any:
    return broadcast_shape(*parameters) if shape is None else listed(shape)


@composite
def key(seed: Array) -> Any:
    """The key for an integer."""
    return _word(seed, "a seed")


PRNGKey = key


@composite
def split(key: Array, num: Any = 2) -> Any:
    """So many new keys, or a tensor of them in this shape."""
    return _words(key, num)


@composite
def fold_in(key: Array, data: Array) -> Any:
    """A new key for each integer `data`."""
    return op.threefry(_checked(key), _word(data, "`data`"))


@composite
def bits(key: Array, shape: Any = (), dtype: Any = np.uint32) -> Any:
    """Unsigned integers in which each bit is random."""
    name, words = _dtypes.from_numpy_argument(dtype), _words(key, shape)
    if name[0] != "u":
        raise Error(f"bits: the dtype must be unsigned, not {name}")
    return words if name == "u64" else op.astype((words >> 32) ^ words, name)


@composite
def uniform(key: Array, shape: Any = (), dtype: Any = None, minval: Array = None, maxval: Array = None) -> Any:
    """Floats from `minval` up to `maxval`, by default from 0 up to 1."""
    unit = op.random_uniform(_checked(key), shape, _float(dtype))
    if minval is None and maxval is None:
        return unit
    low, high = (op.astype(default if it is None else it, unit._dtype) for it, default in ((minval, 0), (maxval, 1)))
    return op.broadcast_to(op.maximum(low, unit * (high - low) + low), unit.shape)


def _positive(key: Any, shape: Any, dtype: str) -> Any:
    """Uniform floats that have a logarithm. For halves they are `float32`."""
    unit = op.random_uniform(_checked(key), shape, "f64" if dtype == "f64" else "f32")
    return op.maximum(unit, float(np.finfo(unit.dtype).tiny))


@composite
def normal(key: Array, shape: Any = (), dtype: Any = None) -> Any:
    """Floats from the standard normal distribution."""
    return op.random_normal(_checked(key), shape, _float(dtype))


@composite
def truncated_normal(key: Array, lower: Array, upper: Array, shape: Any = None, dtype: Any = None) -> Any:
    """Floats from the standard normal distribution between two bounds."""
    shape, (lower, upper) = _shape(shape, lower, upper), (op.astype(it, "f64") for it in (lower, upper))
    # The distribution function keeps its digits only below zero, so a range above is turned over.
    side = op.astype(op.where(lower > -upper, -1, 1), "f64")
    first, last = (op.erfc(-side * it / math.sqrt(2)) / 2 for it in (lower, upper))
    share = op.astype(_positive(key, shape, _float(dtype)), "f64")
    return op.astype(op.clip(side * op.ndtri(op.lerp(first, last, share)), lower, upper), _float(dtype))


@composite
def multivariate_normal(key: Array, mean: Array, cov: Array, shape: Any = None, dtype: Any = None) -> Any:
    """Vectors, along the last axis, from the normal distribution with this mean and this positive definite `cov`."""
    shape = _shape(shape, mean[..., 0], cov[..., 0, 0])
    standard = normal(key, [*shape, mean.shape[-1]], inexact(mean + cov[..., 0]).dtype if dtype is None else dtype)
    return op.astype(mean + (cholesky(cov) @ standard[..., None])[..., 0], standard._dtype)


@composite
def exponential(key: Array, shape: Any = (), dtype: Any = None) -> Any:
    """Floats from the exponential distribution with a mean of 1."""
    return op.astype(-op.log1p(-_positive(key, shape, _float(dtype))), _float(dtype))


@composite
def gumbel(key: Array, shape: Any = (), dtype: Any = None) -> Any:
    """Floats from the standard Gumbel distribution."""
    return op.astype(-op.log(-op.log(_positive(key, shape, _float(dtype)))), _float(dtype))


@composite
def laplace(key: Array, shape: Any = (), dtype: Any = None) -> Any:
    """Floats from the standard Laplace distribution."""
    wide = np.float64 if _float(dtype) == "f64" else np.float32
    signed = uniform(key, shape, wide, float(np.finfo(wide).epsneg) - 1, 1)
    return op.astype(op.sign(signed) * op.log1p(-abs(signed)), _float(dtype))


def _log_gamma(key: Any, a: Any, shape: Any) -> Any:
    """The logarithms of gamma variates in `float64`, by Marsaglia and Tsang's method of rejection."""

    def one(key: Any, a: Any) -> Any:
        # Below 1 the method draws for `a + 1`, and a power of a uniform number makes up for that.
        d = op.where(a < 1, a + 1, a) - 1 / 3

        def attempt(state: Any) -> Any:
            key, for_normal, for_uniform = split(state[0], 3)
            z = normal(for_normal, (), np.float64)
            v = (1 + z * op.rsqrt(9 * d)) ** 3
            bound = z * z / 2 + d * (1 - v + op.log(v))
            return key, v, (v <= 0) | (op.log(_positive(for_uniform, (), "f64")) >= bound)

        key, for_power = split(key)
        v = while_loop(lambda state: state[2], attempt, (key, d, True))[1]
        result = op.log(d * v) + op.where(a < 1, op.log(_positive(for_power, (), "f64")) / a, 0)
        return op.where(a > 0, result, math.nan)

    a = flat(op.broadcast_to(op.astype(a, "f64"), shape))
    return op.reshape(vmap(one)(split(key, a.size), a), shape)


@composite
def gamma(key: Array, a: Array, shape: Any = None, dtype: Any = None) -> Any:
    """Floats from the gamma distribution with the shape `a` and a scale of 1. They have no gradient for `a`."""
    return op.astype(op.exp(_log_gamma(key, a, _shape(shape, a))), _float(dtype))


@composite
def beta(key: Array, a: Array, b: Array, shape: Any = None, dtype: Any = None) -> Any:
    """Floats from the beta distribution. They have no gradient for `a` or `b`."""
    (first, second), shape = split(key), _shape(shape, a, b)
    return op.astype(op.sigmoid(_log_gamma(first, a, shape) - _log_gamma(second, b, shape)), _float(dtype))


@composite
def bernoulli(key: Array, p: Array = None, shape: Any = None) -> Any:
    """`bool`s that are true with the probability `p`, by default a half."""
    p = widened(op.astype(0.5, "f32") if p is None else p)
    unit = op.random_uniform(_checked(key), _shape(shape, p), p._dtype)
    return unit < op.broadcast_to(p, unit.shape)


def _high_product(a: Any, b: Any) -> Any:
    """The high 64 bits of the product of two `uint64`."""
    (a1, a0), (b1, b0) = ((it >> 32, it & 0xFFFFFFFF) for it in (a, b))
    first = a1 * b0 + ((a0 * b0) >> 32)
    return a1 * b1 + (first >> 32) + ((a0 * b1 + (first & 0xFFFFFFFF)) >> 32)


@composite
def randint(key: Array, shape: Any, minval: Array, maxval: Array, dtype: Any = np.int64) -> Any:
    """Integers from `minval` up to but not including `maxval`, or `minval` if there are none."""
    name = _dtypes.from_numpy_argument(dtype)
    if name[0] not in "iu" or is_inexact(minval) or is_inexact(maxval):
        raise Error("randint: the dtype and the bounds must be integers")
    wide, limits = "u64" if name == "u64" else "i64", np.iinfo(_dtypes.from_name(name))
    low, high = op.astype(minval, wide), op.astype(maxval, wide)
    if limits.bits < 64:
        low, high = op.clip(low, limits.min, limits.max), op.clip(high, limits.min, limits.max + 1)
    span = op.astype(op.where(high > low, high - low, 1), "u64")
    # The whole part of `span` times a fraction of 128 bits, so that no integer is likelier than another by 2**-64.
    first, second = (_words(each, shape) for each in split(key))
    fraction = first * span
    offset = _high_product(first, span) + op.astype(fraction + _high_product(second, span) < fraction, "u64")
    return op.broadcast_to(op.astype(op.astype(offset, wide) + low, name), shape)


@composite
def categorical(key: Array, logits: Array, axis: int = -1, shape: Any = None) -> Any:
    """Positions along `axis`, each with the probability that `softmax` gives it."""
    logits, axis = widened(logits), axis_of(axis, logits.ndim) - logits.ndim
    whole = list(logits.shape)
    if shape is not None:
        whole = listed(shape)
        whole.insert(len(whole) + 1 + axis, logits.shape[axis])
    return op.argmax(gumbel(key, whole, logits.dtype) + op.broadcast_to(logits, whole), axis)


def permutation(key: Any, x: Any, axis: int = 0, independent: bool = False) -> Any:
    """`x` shuffled along `axis`, each line by itself if `independent`. An integer stands for its `arange`."""
    return _permutation(key, _population(x), axis, independent)


def _population(given: Any) -> Any:
    return given if hasattr(given, "_trace") or np.ndim(given) else op.iota(given)


@composite
def _permutation(key: Array, x: Array, axis: int, independent: bool) -> Any:
    axis = axis_of(axis, x.ndim)
    if independent:
        return op.take_along_axis(x, op.argsort(_words(key, x.shape), axis), axis)
    return op.gather(x, op.argsort(_words(key, x.shape[axis])), axis)


def choice(key: Any, a: Any, shape: Any = (), replace: bool = True, p: Any = None, axis: int = 0) -> Any:
    """Slices of `a` along `axis`, with the probabilities `p` or else all alike. An integer stands for its `arange`."""
    return _choice(key, _population(a), listed(shape), replace, p, axis)


@composite
def _choice(key: Array, a: Array, shape: Any, replace: bool, p: Array, axis: int) -> Any:
    size, count = a.shape[axis_of(axis, a.ndim)], math.prod(shape)
    p = None if p is None else op.astype(op.reshape(p, [size]), "f64")
    if not replace:
        keys = _words(key, size) if p is None else -gumbel(key, size, np.float64) - op.log(p)
        picked = op.argsort(keys, 0, False, count)
    elif p is None:
        picked = randint(key, count, 0, size)
    else:
        totals = op.cumulative_sum(p)
        picked = op.searchsorted(totals, totals[-1] * (1 - uniform(key, count, np.float64)))
    return op.gather(a, op.reshape(picked, shape), axis)
