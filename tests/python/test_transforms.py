"""Derivatives and `vmap` from Python, and ops of the user's own."""

import pickle

import numpy as np
import pytest
import tenlift as tl
from numpy.testing import assert_allclose, assert_array_equal
from tenlift import loops

RANDOM = np.random.default_rng(0)
X, W = RANDOM.normal(size=(5, 3)), RANDOM.normal(size=(3, 2))


def loss(params, x):
    return tl.sum(tl.tanh(x @ params["w"] + params["b"]))


@tl.custom_op("test.swish")
def swish(x, *, beta=1.0):
    """`x * sigmoid(beta * x)`."""
    return x * tl.sigmoid(beta * x)


@loops.op("test.window_sum")
def window_sum(scope, x, *, width: int):
    return scope.reduce("y", [x.shape[0] - width + 1], "sum", [width], lambda i, k: x[i + k])


@pytest.mark.parametrize("wrap", [tl.jit, lambda function: function], ids=["jit", "eager"])
def test_transforms_compose(wrap):
    params = {"w": W, "b": np.ones(2)}
    slope = 1 - np.tanh(X @ W + 1) ** 2
    value, gradient = wrap(tl.value_and_grad(loss))(params, X)
    assert_allclose(value, np.tanh(X @ W + 1).sum())
    assert_allclose(gradient["w"], X.T @ slope)
    each = wrap(tl.vmap(tl.grad(loss), in_axes=(None, 1), out_axes={"b": 1, "w": 0}))(params, X.T)
    assert_allclose(each["b"], slope.T)
    assert_allclose(each["w"], X[:, :, None] * slope[:, None])
    assert_allclose(wrap(tl.grad(tl.grad(tl.sin)))(0.5), -np.sin(0.5), rtol=1e-6)
    assert_allclose(
        wrap(tl.grad(lambda x: tl.vmap(lambda row: row @ row * x[0, 0])(x).sum()))(X)[1:], 2 * X[1:] * X[0, 0]
    )
    assert_allclose(wrap(lambda x: tl.jvp(tl.exp, (x,), (x * 2,))[1])(X), np.exp(X) * X * 2)


def test_vjp_and_auxiliary_results():
    (first, second), pull_back = tl.vjp(lambda x, w: (x @ w, w * 3), X, W)
    assert_allclose(first, X @ W)
    assert_allclose(pull_back((first, None))[1], X.T @ first)
    gradients, extra = tl.grad(lambda x, w: ((x @ w).sum(), {"w": w}), argnums=(1, 0), has_aux=True)(X, W)
    assert [it.shape for it in (*gradients, extra["w"])] == [W.shape, X.shape, W.shape]


def test_outside_jit_what_a_function_closes_over_is_read_afresh():
    weights = np.ones(3)
    gradient = tl.grad(lambda x: x @ weights)
    gradient(X[0])
    weights[:] = 2
    assert_array_equal(gradient(X[0]), weights)


def test_custom_derivatives():
    clipped = tl.custom_vjp(lambda x: x * 1, lambda args, result, cotangent: (tl.clip(cotangent, -1, 1),))
    assert_array_equal(tl.vmap(tl.grad(lambda x: (clipped(x) * 5).sum()))(X), np.ones_like(X))
    straight = tl.custom_jvp(tl.round, lambda args, result, tangents: tangents[0])
    assert_array_equal(tl.grad(lambda x: (straight(x) ** 2).sum())(X), 2 * X.round())


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: tl.grad(tl.exp)(X), r"f64\[5, 3\]"),
        (lambda: tl.grad(tl.sum)(np.arange(3)), "i64"),
        (lambda: tl.grad(tl.sum, argnums=1)(X), "argnums"),
        (lambda: tl.grad(lambda x: (x.sum(), x))(X), "has_aux"),
        (lambda: tl.vmap(tl.add)(X, X[:2]), "batch sizes differ"),
        (lambda: tl.vmap(tl.exp, in_axes=2)(X), "out of range"),
        (lambda: tl.vmap(tl.add, in_axes=(0,))(X, X), "structure"),
        (lambda: tl.grad(lambda x: window_sum(x, width=2).sum())(X[0]), "test.window_sum"),
        (lambda: tl.custom_op("add")(lambda x: x), "already an op"),
    ],
)
def test_mistakes_are_errors(attempt, message):
    with pytest.raises(tl.Error, match=message):
        attempt()


def test_a_custom_op_has_a_name_and_derivatives():
    sigmoid = 1 / (1 + np.exp(-2 * X))
    function = tl.jit(tl.vmap(tl.grad(lambda x: swish(x, beta=2).sum())))
    assert_allclose(function(X), sigmoid + 2 * X * sigmoid * (1 - sigmoid))
    program = tl.load(b"graph f(%x: f64[5, 3]) { %y = test.swish(%x, beta=2.0) return %y }")
    assert_allclose(pickle.loads(pickle.dumps(program))(X)[0], X * sigmoid)


def test_an_op_written_in_loops_fuses():
    function = tl.jit(lambda x: tl.exp(window_sum(x, width=3)), dynamic=True)
    assert_allclose(function(X.ravel()), np.exp(np.convolve(X.ravel(), np.ones(3), "valid")))
    assert function.dump(X.ravel(), stage="fused").count("kernel k") == 1


def test_tensor_expressions_are_scheduled_by_hand():
    scope = loops.Scope("blur")
    x = scope.placeholder("x", tl.float64, ["M", "N"])
    rows, columns = x.shape
    padded = scope.compute(
        "padded", [rows, columns + 2], lambda i, j: ((j > 0) & (columns >= j)).select(x[i, j - 1], 0)
    )
    blurred = scope.reduce("blurred", x.shape, "sum", [3], lambda i, j, k: padded[i, j + k] / 3)
    _, best = scope.fold(
        "best",
        [rows],
        [columns],
        [np.float64("-inf"), 0],
        lambda top, at, i, k: (x[i, k].maximum(top), (x[i, k] > top).select(k, at)),
    )
    function = scope.finish(blurred, best)
    assert "checked" not in str(function)
    schedule = function.schedule()
    i, j, k = schedule.loops(blurred)
    schedule.compute_at(padded, i)
    schedule.parallelize(i)
    schedule.vectorize(j, 4)
    with pytest.raises(tl.Error, match="reduce into the same element of `blurred`") as raised:
        schedule.interleave(k, 3)
    assert raised.value.kind == "schedule" and len(schedule.steps) == 3
    for program in [schedule.compile(threads=2), function.compile()]:
        assert_allclose(program(X)[0], [np.convolve(row, np.ones(3) / 3, "same") for row in X])
        assert_array_equal(program(X)[1], X.argmax(1))
    with pytest.raises(ZeroDivisionError):
        scope.compute("failing", [2], lambda i: 1 // 0)
