"""Random numbers through `torch.compile` are those of eager, in both passes."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
from torch_support import assert_same, check_gradients, compiled, record_programs
from torch_support import fresh as fresh


def test_random_numbers_are_those_of_eager(monkeypatch):
    programs = record_programs(monkeypatch)

    def function(x):
        y = F.dropout(x.exp().t(), 0.3)
        return y + torch.randn_like(y), F.dropout(y @ x, 0.5) * torch.rand(7)

    check_gradients(function, torch.randn(5, 7))
    assert len(programs) == 2, "the forward and backward passes are one program each"


DRAWS = {
    "dropout": lambda x: F.dropout(x.t(), 0.4).t(),
    "broadcast": lambda x: F.dropout(x[0].expand(6, 5), 0.4) + x * torch.rand_like(x[1].expand(6, 5)),
    "two masks": lambda x: F.dropout(x, 0.3) + F.dropout(x, 0.3).sin(),
    "twice alike": lambda x: x * torch.randn_like(x) + x.cos() * torch.randn_like(x),
    "in place": lambda x: x * torch.empty_like(x).exponential_() + x.cos() * torch.empty_like(x).exponential_(),
    "by shape": lambda x: x * torch.rand(x.shape[0], 1),
    "by value": lambda x: x * torch.bernoulli(x.detach().sigmoid()),
    "into a transpose": lambda x: x * torch.empty_like(x.t()).bernoulli_(0.4).t(),
    "into gaps": lambda x: x * x.new_empty(6, 9)[:, :5].normal_(),
    "unused": lambda x: (torch.rand(3), F.dropout(x, 0.2), x * torch.rand(5))[2],
    "as indices": lambda x: x[torch.randperm(x.shape[0])].sin(),
}


@pytest.mark.parametrize("name", DRAWS)
def test_a_draw_that_is_saved_for_the_backward_pass(name):
    check_gradients(lambda x: [DRAWS[name](x.tanh()) * x], torch.randn(6, 5))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", DRAWS)
def test_a_checkpoint_draws_the_same_numbers_again(name, dynamic):
    def function(x, weight):
        for _ in range(2):
            x = checkpoint(lambda x: (DRAWS[name](x @ weight) * x).tanh(), x, use_reentrant=False)
        return [x]

    check_gradients(function, torch.randn(6, 5), torch.randn(5, 5), dynamic=dynamic)


def test_attention_under_a_checkpoint():
    def block(x, weight):
        y = F.dropout(x @ weight, 0.3)
        return F.scaled_dot_product_attention(y, y, y) @ weight

    def function(x, weight):
        return [checkpoint(block, x, weight, use_reentrant=False).sin()]

    check_gradients(function, torch.randn(1, 2, 4, 4), torch.randn(4, 4))


@pytest.mark.parametrize("budget", [0.0, 0.2])
def test_a_memory_budget_does_not_change_the_masks(budget):
    def function(x, weight):
        return [F.dropout(F.dropout(x @ weight, 0.3).sin() @ weight, 0.6).cos()]

    with torch._functorch.config.patch(activation_memory_budget=budget):
        check_gradients(function, torch.randn(24, 8), torch.randn(8, 8))


def test_dropping_everything_draws_nothing():
    check_gradients(lambda x: [F.dropout(x, 1.0) + x * torch.rand(4)], torch.randn(4))


def seeded(function, x):
    """The result, the input afterwards, and the generator's next number."""
    torch.manual_seed(1)
    return function(x), x, torch.rand(1)


LAYOUTS = {
    "channels last": lambda: torch.ones(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
    "gaps": lambda: torch.ones(6, 9)[:, :6],
    "transposed gaps": lambda: torch.ones(6, 9)[:, :6].t(),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_draws_follow_the_layout_as_in_eager(layout, dynamic):
    def function(x):
        dropped = F.dropout(x * 2, 0.5, inplace=True), F.alpha_dropout(x, 0.5, True)
        return dropped, x.clone().bernoulli_(0.3), torch.bernoulli(x, 0.3), x.bernoulli(p=0.3), x.normal_() * 2

    assert_same(seeded(compiled(function, dynamic), LAYOUTS[layout]()), seeded(function, LAYOUTS[layout]()))


def test_an_unused_draw_moves_the_generator_on():
    def function(x):
        torch.rand(3)
        y = x * torch.rand(4)
        F.dropout(y, 0.5).sum()
        return y

    assert_same(seeded(compiled(function), torch.ones(4)), seeded(function, torch.ones(4)))
