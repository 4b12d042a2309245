"""Shapes that depend on data in traced functions, against NumPy and PyTorch."""

import numpy as np
import pytest
import tenlift as tl
import torch

X = np.random.default_rng(3).standard_normal((4, 5, 3)).astype(np.float32)
ROWS = np.array([True, False, False, True])
INDICES = {
    "everything": lambda x: x[x > 0],
    "nothing": lambda x: x[x > 9],
    "rows": lambda x: x[x[:, 0, 0] > 0],
    "two_axes": lambda x: x[:, x[0] < 0.5],
    "after_an_ellipsis": lambda x: x[..., x[1, 1] < 1],
    "beside_an_integer": lambda x: x[x[:, 0, 1] < 1, :, 2],
    "after_a_new_axis": lambda x: x[None, 1:, x[0, :, 0] > -1],
    "constant": lambda x: x[ROWS, 1],
    "list": lambda x: x[:, :, [True, False, True]],
    "no_axes": lambda x: x[x.sum() > 0] - x[:, x.sum() > 0].sum(),
    "no_axes_and_false": lambda x: x[1, x.sum() > 99],
    "twice": lambda x: (y := x[x > -1])[y < 1],
    "one_mask_for_two": lambda x: x[mask := x > 0] * (x + 1)[mask],
    "a_count_of_one_broadcasts": lambda x: x[x == x.max()] - x[x < 0],
    "a_count_in_arithmetic": lambda x: (y := x[x[..., 0] > 0]).reshape(-1) / y.shape[0],
}


@pytest.mark.parametrize("name", INDICES)
def test_a_mask_indexes_as_in_numpy(name):
    function = tl.jit(INDICES[name])
    for x in (X, -X, X[::-1] * 2 - 0.5):
        np.testing.assert_allclose(function(x), INDICES[name](x), rtol=1e-5, atol=1e-5, strict=True)


def test_one_program_serves_every_count_and_length():
    function = tl.jit(lambda x, y: (x[x > 0].reshape(-1, 1) * y).reshape(-1), dynamic=True)
    for length in (5, 9, 2, 30):
        x, y = np.cos(np.arange(length, dtype="f") * 2), np.arange(length + 2, dtype="f")
        np.testing.assert_allclose(function(x, y), np.outer(x[x > 0], y).ravel())
    assert function.cache_size == 1


def test_gradients_pass_through_a_mask():
    def loss(x):
        kept = x[x.sum(-1) > 0]
        return (kept * kept * kept[:, :1]).mean()

    tensor = torch.tensor(X, requires_grad=True)
    (first,) = torch.autograd.grad(loss(tensor), tensor, create_graph=True)
    (second,) = torch.autograd.grad((first**2).sum(), tensor)
    np.testing.assert_allclose(tl.jit(tl.grad(loss))(X), first.detach(), rtol=1e-5, atol=1e-7)
    np.testing.assert_allclose(tl.grad(lambda x: (tl.grad(loss)(x) ** 2).sum())(X), second, rtol=1e-4, atol=1e-7)


def test_a_count_is_compared_when_the_program_runs():
    @tl.jit(dynamic=True)
    def greatest_negative(x):
        negative = x[x < 0]
        return tl.cond(negative.shape[0] > 0, negative.max, lambda: x.sum() * 0)

    assert [greatest_negative(np.float32(x)) for x in ([3, -2, -5], [1, 2], [4, -7])] == [-2, 0, -7]
    with pytest.raises(tl.TracingError, match="take a branch"):
        tl.jit(lambda x: 1 if x[x < 0].shape[0] else 2, dynamic=True)(X)


def test_nonzero_gives_a_tuple_and_with_a_size_can_be_mapped():
    for x in (X > 1, X[0, 0] > 0, X[:0]):
        np.testing.assert_equal(tl.nonzero(x), np.nonzero(x))
    flags = np.array([[0, 1, 1, 1], [0, 0, 1, 0]])
    assert tl.vmap(lambda row: tl.nonzero(row, size=2)[0])(flags).tolist() == [[1, 2], [2, 0]]
    with pytest.raises(tl.Error, match="batch's data"):
        tl.vmap(lambda row: tl.nonzero(row)[0].sum())(flags)


def test_distinct_elements_are_those_of_numpy():
    for x in (np.round(X), np.float32([2, np.nan, -0.0, np.nan, 0, 2]), np.zeros((0, 2), np.int8)):
        np.testing.assert_equal(tl.unique_all(x), tuple(np.unique_all(x)))


def test_a_mask_of_another_shape_is_refused():
    with pytest.raises(tl.Error, match=r"mask of shape \(3,\) does not fit"):
        tl.jit(lambda x: x[x[0, 0] > 0])(X)
    with pytest.raises(tl.Error, match="cannot take the index"):
        tl.jit(lambda x: x[0][x > 0])(X)


def test_a_traced_integer_can_be_made_a_size():
    with tl.Trace() as trace:
        y = tl.ones(trace.size_from(trace.input("durations", tl.int32, ["N"]).sum()))
    program = trace.compile({"y": y})
    assert program(np.int32([2, 3]))[0].shape == (5,)
    with pytest.raises(tl.Error, match=r"test_masks.py:\d+: the data gives a size of -1"):
        program(np.int32([2, -3]))
