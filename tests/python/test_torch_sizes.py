"""Sizes that depend on data, through the `torch.compile` backend."""

import pytest
import torch
from torch_support import assert_same, check_gradients, compiled, fresh, record_programs  # noqa: F401


@pytest.fixture(autouse=True)
def capturing():
    """Older releases of PyTorch trace such sizes only when they are asked to."""
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
        yield


def pieces(x):
    counts = torch.stack([(x[:, 0] > 0).sum(), (x[:, 0] <= 0).sum()]).tolist()
    first, second = x.split(counts)
    return first.sum(0) - second.exp().sum(0)


def assigned(x):
    y = x.clone()
    y[x > 0] = x[x > 0].cumsum(0)
    return y


CASES = {
    "nonzero": lambda x: (x > 0).nonzero(),
    "where": lambda x: torch.where(x > 0)[1] * 2,
    "mask": lambda x: x[x > 0].sin(),
    "reduced": lambda x: x[x[:, 0] > 0].mean(0),
    "columns": lambda x: (x[:, x[0] > 0].t() @ x, x + 1),
    "masked_select": lambda x: x.masked_select(x[0] > 0),
    "twice": lambda x: (lambda y: y[y < 1])(x[x > 0]),
    "count": lambda x: x * x[x > 0].shape[0],
    "halves": lambda x: x.bfloat16()[x > 0],
    "item": lambda x: torch.ones((x > 0).sum().item(), 2) * x[0, 0],
    "pieces": pieces,
    "assigned": assigned,
}


@pytest.mark.parametrize("name, dynamic", [*((name, False) for name in CASES), ("columns", True), ("pieces", True)])
def test_one_program_serves_every_size(name, dynamic, monkeypatch):
    programs, function = record_programs(monkeypatch), compiled(CASES[name], dynamic)
    one = -torch.ones(5, 3)
    one[0, 0] = 0.5
    for x in [torch.randn(5, 3), torch.rand(5, 3), -torch.rand(5, 3), one]:
        assert_same(function(x), CASES[name](x))
    assert [program.specializations for program in programs] == [1]


def experts(x, router, weights):
    shares, chosen = (x @ router).softmax(-1).topk(2)
    y = torch.zeros_like(x)
    for expert, weight in enumerate(weights):
        tokens, ranks = torch.where(chosen == expert)
        y.index_add_(0, tokens, (x[tokens] @ weight).relu() * shares[tokens, ranks, None])
    return (y,)


def test_a_mixture_of_experts_is_one_program(monkeypatch):
    programs, function = record_programs(monkeypatch), compiled(experts)
    for _ in range(4):
        inputs = torch.randn(3, 8), torch.randn(8, 4), torch.randn(4, 8, 8)
        assert_same(function(*inputs), experts(*inputs))
    assert [program.specializations for program in programs] == [1]


def test_gradients():
    check_gradients(experts, torch.randn(6, 8), torch.randn(8, 4), torch.randn(4, 8, 8))
    check_gradients(lambda x: (x[x > 0].square(), x[x[:, 0] < 0].sum(0)), torch.randn(7, 3))


@pytest.mark.parametrize("total", [torch.sum, torch.clone])
def test_an_input_is_updated(total):
    def function(state, x):
        state += x
        return total(x[state > 0])

    state, x = torch.randn(4, 6).t(), torch.randn(6, 4)
    other = state.clone()
    assert_same((compiled(function)(state, x), state), (function(other, x), other))


def test_assertions_hold():
    def function(x, y):
        chosen = x[x > 0]
        torch._check(chosen.shape[0] <= 2)
        other = y[y > 0]
        torch._check(other.shape[0] == chosen.shape[0])
        return (chosen * other).sum()

    run, one, two, three = compiled(function), *torch.tensor([[1.0, 0, 0], [1, 2, 0], [1, 2, 3]]).clone()
    assert run(two, two.clone()) == 5
    for x, y in [(three, three.clone()), (two, one), (one, two)]:
        with pytest.raises(RuntimeError):
            run(x, y)


def test_a_size_that_python_needs_falls_back():
    def function(x):
        return x * 2 ** x[x > 0].shape[0]

    x = torch.randn(9)
    with pytest.warns(Warning, match="Python needs"):
        assert_same(compiled(function, fallback=True)(x), function(x))
