"""The random ops of ONNX: what their numbers are drawn from, and when they repeat."""

import pickle

import numpy as np
import pytest
import scipy.stats
import tenlift as tl
from onnx_support import model

COUNT = 20_000
NOISE = model(21, "(float[N] x) => (y, z) { y = RandomNormalLike(x) z = RandomNormalLike(x) }")
X = np.zeros(COUNT, np.float32)


def drawn(text, *inputs):
    return tl.load(model(21, text), seed=1)(*inputs)


@pytest.mark.parametrize(
    ("call", "dtype", "distribution"),
    [
        (f"RandomUniform<shape=[{COUNT}], low=-1.0, high=3.0>()", np.float32, scipy.stats.uniform(-1, 4)),
        ("RandomUniformLike<dtype=11>(x)", np.float64, scipy.stats.uniform()),
        (
            f"RandomNormal<shape=[2, {COUNT // 2}], mean=2.0, scale=0.5, dtype=11>()",
            np.float64,
            scipy.stats.norm(2, 0.5),
        ),
        ("RandomNormalLike<dtype=10>(x)", np.float16, scipy.stats.norm()),
    ],
)
def test_numbers_follow_their_distribution(call, dtype, distribution):
    (y,) = drawn(f"(float[N] x) => (y) {{ y = {call} }}", X)
    assert (y.dtype, y.size) == (dtype, COUNT)
    assert scipy.stats.kstest(y.ravel().astype(float), distribution.cdf).pvalue > 0.001


def test_choices_follow_their_chances():
    chances = np.float32([0, 0.2, 0.8, 0])
    (coins,) = drawn(
        "(float[N,4] x) => (y) { y = Bernoulli(x) }", np.tile(chances + [0, 0, 0, 1], (COUNT, 1)).astype("f")
    )
    np.testing.assert_allclose(coins.mean(0), [0, 0.2, 0.8, 1], rtol=0.05)
    logits = np.float32([[-np.inf, np.log(0.2) + 500, np.log(0.8) + 500, -np.inf]])
    (classes,) = drawn(f"(float[1,4] x) => (y) {{ y = Multinomial<sample_size={COUNT}>(x) }}", logits)
    np.testing.assert_allclose(np.bincount(classes[0], minlength=4) / COUNT, chances, rtol=0.05)


def test_dropout_trains_when_an_input_says_so():
    program = tl.load(model(21, "(float[N] x, float r, bool t) => (y, m) { y, m = Dropout(x, r, t) }"), seed=0)
    y, mask = program(X + 3, np.float32(0.25), np.array(True))
    assert abs(mask.mean() - 0.75) < 0.02 and np.array_equal(y, mask * 4)
    y, mask = program(X + 3, np.float32(0.25), np.array(False))
    assert mask.all() and np.all(y == 3) and program.specializations == 1


def test_every_call_node_and_round_draws_afresh():
    program = tl.load(NOISE)
    correlations = np.corrcoef([*program(X), *program(X), *tl.load(NOISE)(X)])
    assert np.abs(correlations - np.eye(6)).max() < 0.06
    (rounds,) = drawn("""(int64 n) => (y) { y = Loop<body = b (int64 i, bool c) => (bool d, float[3] u) {
        d = Identity(c) u = RandomUniform<shape=[3]>() }>(n, "") }""", np.array(50))  # fmt: skip
    assert len(np.unique(rounds)) == 150


def test_a_seed_repeats_a_run_at_any_thread_count(tmp_path):
    def run(program):
        return np.array([*program(X), *program(X)])

    program = tl.load(NOISE, threads=1, seed=7)
    first = run(program)
    program.save(tmp_path / "noise.tl")
    for again in (
        tl.load(NOISE, threads=2, seed=7),
        pickle.loads(pickle.dumps(program)),
        tl.load(tmp_path / "noise.tl", seed=7),
    ):
        np.testing.assert_array_equal(run(again), first)
    assert not np.any(run(tl.load(NOISE, seed=8))[:, :9] == first[:, :9])
    assert program.check([X[:9]]) is None


def test_a_seed_in_the_model_repeats_too():
    file = model(21, "(float[N] x) => (y) { y = RandomUniformLike<seed=3.0>(x) }")
    first, second = tl.load(file), tl.load(file)
    np.testing.assert_array_equal(y := first(X), second(X))
    assert not np.array_equal(y, first(X))
