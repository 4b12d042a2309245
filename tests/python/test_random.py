"""`tl.random`: its bits against JAX's, and its distributions against SciPy's. Every seed is fixed."""

import numpy as np
import pytest
import tenlift as tl
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from tenlift import random

KEY, COUNT, LEAST_P = random.key(7), 100_000, 1e-3


@pytest.mark.parametrize("seed", [0, 42, np.int32(-5), np.uint32(2**32 - 1)])
def test_the_numbers_are_jax_s(seed):
    jax = pytest.importorskip("jax")

    def words(keys):
        return np.stack([keys >> np.uint64(32), keys & np.uint64(2**32 - 1)], -1)

    ours, theirs = random.key(seed), jax.random.key(seed)
    assert_array_equal(words(random.split(ours, (2, 3))), jax.random.key_data(jax.random.split(theirs, (2, 3))))
    assert_array_equal(words(random.fold_in(ours, 9)), jax.random.key_data(jax.random.fold_in(theirs, 9)))
    logits = np.float32(np.arange(12).reshape(3, 4) % 5)
    calls = [(name, [(5, 7)]) for name in ("bits", "uniform", "normal", "exponential", "gumbel", "laplace")]
    calls += [("bits", [(9,), np.uint8]), ("uniform", [(9,), np.float32, -2, 5]), ("bernoulli", [0.3, (50,)])]
    calls += [("categorical", [logits]), ("categorical", [logits, 0, (6, 4)])]
    calls += [("multivariate_normal", [np.float32([1, -2]), np.float32([[4, 1], [1, 2]]), (5,)])]
    for name, arguments in calls:
        found, expected = getattr(random, name)(ours, *arguments), getattr(jax.random, name)(theirs, *arguments)
        assert_allclose(found, expected, rtol=2e-5, atol=1e-6, err_msg=name)


CONTINUOUS = [
    ("uniform", {"minval": -1, "maxval": 3}, stats.uniform(-1, 4)),
    ("normal", {}, stats.norm),
    ("exponential", {}, stats.expon),
    ("gumbel", {}, stats.gumbel_r),
    ("laplace", {}, stats.laplace),
    ("truncated_normal", {"lower": -1, "upper": 2}, stats.truncnorm(-1, 2)),
    ("truncated_normal", {"lower": 9, "upper": np.inf}, stats.truncnorm(9, np.inf)),
    ("gamma", {"a": 0.3}, stats.gamma(0.3)),
    ("gamma", {"a": 11}, stats.gamma(11)),
    ("beta", {"a": 0.5, "b": 3}, stats.beta(0.5, 3)),
]


@pytest.mark.parametrize(("name", "parameters", "distribution"), CONTINUOUS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_follow_their_distribution(name, parameters, distribution, dtype):
    drawn = getattr(random, name)(KEY, shape=(COUNT,), dtype=dtype, **parameters)
    assert drawn.dtype == dtype and stats.kstest(drawn, distribution.cdf).pvalue > LEAST_P
    assert stats.spearmanr(drawn[1:], drawn[:-1]).pvalue > LEAST_P


CHANCES = np.array([0.1, 0.0, 0.6, 0.3])
DISCRETE = {
    "bernoulli": (lambda key: random.bernoulli(key, 0.2), [0.8, 0.2]),
    "randint": (lambda key: random.randint(key, (), -3, 4, np.int8) + 3, [1 / 7] * 7),
    "a wide randint": (lambda key: random.randint(key, (), -(2**63), 2**62) // 2**62 + 2, [1 / 3] * 3),
    "categorical": (lambda key: random.categorical(key, tl.log(CHANCES)), CHANCES),
    "choice": (lambda key: random.choice(key, 4, p=CHANCES), CHANCES),
    "choice without replacement": (lambda key: random.choice(key, 4, (3,), False, CHANCES)[0], CHANCES),
    "permutation": (
        lambda key: random.permutation(key, 3) @ np.array([0, 1, 3]),
        np.array([0, 1, 1, 1, 0, 1, 1, 1]) / 6,
    ),
}


@pytest.mark.parametrize("name", DISCRETE)
def test_draws_from_split_keys_have_their_chances(name):
    draw, chances = DISCRETE[name]
    counts, chances = np.bincount(tl.vmap(draw)(random.split(KEY, COUNT))), np.array(chances)
    assert not counts[chances == 0].any()
    assert stats.chisquare(counts[chances > 0], COUNT * chances[chances > 0]).pvalue > LEAST_P


def test_each_line_can_be_shuffled_by_itself():
    lines = np.tile(np.arange(20), (3, 1))
    shuffled = random.permutation(KEY, lines, 1, independent=True)
    assert_array_equal(np.sort(shuffled), lines)
    assert len(np.unique(shuffled, axis=0)) == 3 and len(np.unique(random.permutation(KEY, lines, 1), axis=0)) == 1


def test_the_numbers_do_not_depend_on_threads():
    drawn = [tl.jit(lambda key: random.normal(key, (COUNT,)), threads=threads)(KEY) for threads in (1, 3)]
    assert_array_equal(*drawn)


def test_only_one_key_is_a_key():
    for key in [0, np.zeros(2, np.uint32), random.split(KEY)]:
        with pytest.raises(tl.Error, match="is not one key"):
            random.normal(key)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_inverse_error_functions_are_accurate_to_their_ends(dtype):
    limits = np.finfo(dtype)
    small = np.geomspace(limits.tiny, 0.5, 3000).astype(dtype)
    p = np.concatenate([small, 1 - small, np.linspace(0, 1, 3000, dtype=dtype), dtype([-1, 2, np.nan])])
    assert_allclose(tl.ndtri(p), special.ndtri(np.float64(p)), rtol=6 * limits.eps)
    assert_allclose(tl.erfinv(-p), special.erfinv(-np.float64(p)), rtol=6 * limits.eps)
