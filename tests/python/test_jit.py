"""Tracing: arguments, operators, indexing, control flow, and when a function is compiled again."""

import collections
import gc
import weakref

import numpy as np
import pytest
import tenlift as tl
from numpy.testing import assert_allclose, assert_array_equal

X = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
ROWS = np.array([[0], [2]])


def test_arguments_and_results_keep_their_structure():
    Pair = collections.namedtuple("Pair", "first second")

    @tl.jit
    def swap(tree, *, scale, label=None):
        return {"pair": Pair(tree["b"][1] * scale, [tree["a"]]), "label": label, "again": tree["a"]}

    result = swap({"a": X, "b": (None, X[0])}, scale=2.0, label="text")
    assert isinstance(result["pair"], Pair) and result["label"] == "text"
    assert_array_equal(result["pair"].first, X[0] * 2)
    assert_array_equal(result["pair"].second, [X])
    assert not np.shares_memory(result["again"], X) and not np.shares_memory(result["again"], result["pair"].second[0])
    program = swap.program({"a": X, "b": (None, X[0])}, scale=3.0, label="text")
    assert [port.name for port in program.inputs] == ["tree.a", "tree.b.1", "scale"] and swap.cache_size == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (2 - x) * -x / (x + 1) + abs(x - 9) ** 2,
        lambda x: (x - 30) // 7 + (x - 30) % 7,
        lambda x: (x > 4) & ~(x == 9) | (x <= 1),
        lambda x: (x.astype("int32") << 2) ^ 5,
        lambda x: X[0].T @ x + np.float32(2) * x.mean(),
        lambda x: x.reshape(4, -1).T.sum(axis=0, keepdims=True),
        lambda x: x.transpose(2, 0, 1).argmax(axis=1),
        lambda x: sum(row for row in x) / len(x),
    ],
)
def test_operators_and_methods_are_numpy_s(function):
    result, expected = tl.jit(function)(X), function(X)
    assert result.dtype == expected.dtype
    assert_allclose(result, expected, rtol=1e-6)


S = np.s_
KEYS = [S[1], S[-1, 2], S[..., 1], S[None, :, None, 1:], S[::-1, 3:0:-2], S[5:], S[:, -9:9], S[()], S[[2, 0, -1]]]
KEYS += [S[:, ROWS], S[ROWS, [1, 3]], S[:, ROWS, [1, 3]], S[ROWS, :, [1, 3]], S[1, :, [0, 4]], S[ROWS, ..., 1], S[[]]]


@pytest.mark.parametrize("key", KEYS, ids=repr)
def test_indexing_is_numpy_s(key):
    assert_array_equal(tl.jit(lambda x: x[key])(X), X[key], strict=True)


def test_a_number_is_an_input_that_promotes_as_a_literal():
    scale = tl.jit(lambda x, factor: x * (factor / 3) + factor)
    for dtype in [np.float16, np.float32, np.float64, np.int32]:
        x = X.astype(dtype)
        for factor in [0.1, 0.7]:
            assert_array_equal(scale(x, factor), tl.jit(lambda x, it=factor: x * (it / 3) + it)(x), strict=True)
    assert scale.cache_size == 4


def test_ever_new_shapes_and_integers_stop_compiling():
    function = tl.jit(lambda x, y, step: (x @ y).sum(axis=0) / x.shape[0] + step if x.shape[0] > 1 else x)
    for size in range(2, 30):
        x = np.ones((size, 3), np.float32)
        assert_allclose(function(x, x.T, size), np.full(size, 3.0 + size))
    assert function.cache_size == 3
    assert function(x[:1], x.T, 0).shape == (1, 3)


def test_a_function_that_needs_its_sizes_stays_right():
    for function in [
        lambda x: sum(x[at] for at in range(x.shape[0])),
        lambda x: x * 2 if x.shape[0] % 2 else x,
        lambda x: x * {5: 2}.get(x.shape[0], 1),
    ]:
        jitted = tl.jit(function)
        for size in range(2, 8):
            assert_array_equal(jitted(np.arange(size)), function(np.arange(size)))
    total = tl.jit(lambda x, axis: x.sum(axis))
    for axis in [0, 1, 2, -1]:
        assert_array_equal(total(X, axis), X.sum(axis))


def test_static_arguments_are_traced_for_each_value():
    function = tl.jit(lambda x, limit: x if limit > 0.5 else -x, static_argnames="limit")
    assert [function(X, 1.0)[0, 0, 1], function(X, limit=0.0)[0, 0, 1]] == [1, -1]
    with pytest.raises(tl.Error, match="can change"):
        function(X, [1.0])


def test_mistakes_explain_themselves():
    with pytest.raises(tl.TracingError, match=r"tl\.where .* tl\.cond"):
        tl.jit(lambda x: x if x.sum() > 0 else -x)(X)
    with pytest.raises(tl.TracingError, match="Use tl.asarray"):
        tl.jit(np.asarray)(X)
    with pytest.raises(tl.Error, match=r"test_jit.py:\d+: matmul"):
        tl.jit(lambda x: x @ x)(X)
    with pytest.raises(tl.Error, match="out of range") as raised:
        tl.jit(lambda x, at: x[at])(X, np.array([3]))
    assert raised.value.kind == "runtime"
    kept = []
    tl.jit(kept.append)(X)
    with pytest.raises(tl.TracingError, match="escaped"):
        kept[0] + 1


def test_ops_run_outside_jit():
    assert_array_equal(tl.gather(X, [2, 0], axis=1), X[:, [2, 0]])
    assert_array_equal(tl.einsum("ijk,ik->j", X, X[:, 0]), np.einsum("ijk,ik->j", X, X[:, 0]))
    assert_array_equal(tl.concat(tl.split(X, 2, axis=1)[::-1], axis=1), np.roll(X, 2, 1))
    assert_array_equal(tl.arange(5, 0, -2), [5, 3, 1])
    assert_array_equal(tl.arange(0, 1, 0.3, dtype=tl.float64), np.arange(0, 1, 0.3))
    assert_array_equal(tl.full_like(X[0], 0.1, tl.float64), np.full((4, 5), 0.1), strict=True)
    assert tl.asarray([0.1], tl.float64)[0] == 0.1 and tl.zeros((2, 0), "int8").dtype == np.int8
    assert "axis" in tl.softmax.__signature__.parameters and tl.softmax.__doc__


def test_control_flow():
    @tl.jit
    def collatz(n):
        def step(state):
            return {
                "steps": state["steps"] + 1,
                "n": tl.cond(state["n"] % 2, lambda n: 3 * n + 1, lambda n: n // 2, state["n"]),
            }

        return tl.while_loop(lambda state: state["n"] > 1, step, {"n": n, "steps": 0})["steps"]

    assert collatz(np.int32(27)) == 111
    assert_array_equal(tl.fori_loop(0, 3, lambda at, total: total + tl.take(X, at, axis=0), X[0] * 0), X.sum(0))


def test_an_exception_in_a_host_function_is_the_cause():
    function = tl.jit(lambda x: tl.host_call(np.linalg.inv, x, x * 2) + 1)
    assert_array_equal(function(np.eye(2)), np.eye(2) / 2 + 1)
    with pytest.raises(tl.Error, match="Singular") as raised:
        function(np.zeros((2, 2)))
    assert isinstance(raised.value.__cause__, np.linalg.LinAlgError)


def test_a_method_is_jitted_and_its_owner_collected():
    class Layer:
        def __init__(self):
            self.apply = tl.jit(lambda layer, x: x * layer.twice(x))

        @tl.jit
        def twice(self, x):
            return x * 2

    layer = Layer()
    assert_array_equal(layer.apply(layer, X), X * X * 2)
    alive = weakref.ref(layer)
    del layer
    gc.collect()
    assert alive() is None
