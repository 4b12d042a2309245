"""Graphs that change their inputs: optimisers, caches and aliases."""

import copy

import pytest
import tenlift.torch
import torch
from torch import nn
from torch_support import assert_same, check, compiled, outcome
from torch_support import fresh as fresh


def check_changes(function, make_inputs, calls=2, **options):
    """Compares results and inputs with eager's, after each of a few calls."""
    ours, theirs = (torch.manual_seed(0) and make_inputs() for _ in range(2))
    run = compiled(function, **options)
    for _ in range(calls):
        assert_same((run(*ours), ours), (function(*theirs), theirs))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_cache_is_written_where_it_lies(dynamic, monkeypatch):
    written, run = [], tenlift.torch._call._run

    def recording(program, inputs, outputs):
        written.extend(each.data_ptr() for each in outputs)
        run(program, inputs, outputs)

    def step(cache, position, row):
        cache.index_copy_(1, position, row)
        return cache.sum(1)

    monkeypatch.setattr(tenlift.torch._call, "_run", recording)
    cache, position, row = torch.zeros(3, 50, 4), torch.tensor([7]), torch.randn(3, 1, 4)
    assert_same(compiled(step, dynamic)(cache, position, row), row[:, 0])
    assert_same(cache[:, 7:8], row)
    assert cache.data_ptr() in written and cache._version > 0


def test_updates_in_any_layout():
    def function(a, b, c, d):
        old = a * 2
        a.copy_(a.flip(0) + a.t())
        b.mul_(a[0, 0])
        c[1:] += c[:-1].clone()
        d.copy_(old[0])
        return old, a, b[0], b + 1

    def inputs():
        image = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
        return torch.randn(4, 4), image, torch.randn(9, 6)[1::2, :5], torch.zeros(4, dtype=torch.int32)

    check_changes(function, inputs)


def test_two_inputs_are_exchanged():
    def function(a, b):
        old = a + 0
        a.copy_(b)
        b.copy_(old)

    check_changes(function, lambda: (torch.randn(40), torch.randn(40)), calls=3)


@pytest.mark.parametrize("second", [slice(0, 8), slice(3, 11), slice(8, 16), slice(1, 17, 2)], ids=str)
def test_inputs_that_share_a_storage(second):
    def function(a, b):
        a.add_(b.flip(0))
        return b * 2

    def inputs():
        whole = torch.randn(20)
        return whole[:8], whole[second]

    check_changes(function, inputs)


@pytest.mark.filterwarnings("ignore:tenlift runs")
def test_inputs_that_come_to_overlap():
    def function(a, b):
        a.add_(1)
        return b * 2

    run, whole = compiled(function, fallback=True), torch.arange(12.0)
    run(torch.zeros(8), torch.zeros(8))
    assert run(whole[:8], whole[4:]).tolist() == [10, 12, 14, 16, 16, 18, 20, 22]


@pytest.mark.filterwarnings("ignore:tenlift runs")
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("starts", [(8, 4, 0, 9), (3, 5, 10, 3)], ids=["apart at first", "overlapping at first"])
def test_inputs_that_move_within_a_storage(starts, dynamic):
    def function(a, b):
        a.add_(1)
        return b * 2

    run = compiled(function, dynamic, fallback=True)
    for start in starts:
        ours, theirs = torch.arange(20.0), torch.arange(20.0)
        found = run(ours[:8], ours[start : start + 8])
        assert_same((found, ours), (function(theirs[:8], theirs[start : start + 8]), theirs))
    ours, theirs = ([torch.arange(20.0)[:8], torch.ones(20)[3:11]] for _ in range(2))
    assert_same((run(*ours), ours), (function(*theirs), theirs))


def test_blocks_of_columns_do_not_overlap():
    check_changes(lambda a, b: a.add_(b) * 2, lambda: torch.randn(4, 6).chunk(2, 1))


def add_rows(state, numbers):
    state.add_(torch.arange(5)[numbers])


def divide(state, numbers):
    state.floor_divide_(numbers - 9)


def add_if_small(state, numbers):
    torch._assert_async((numbers < 5).all(), "too large")
    state.add_(numbers)


@pytest.mark.parametrize("function", [add_rows, divide, add_if_small])
def test_an_error_leaves_an_input_whole(function):
    check_changes(function, lambda: (torch.arange(100, 170), torch.full((70,), 3)))
    state, numbers = torch.arange(100, 170), torch.tensor([3] * 69 + [9])
    assert isinstance(outcome(compiled(function), state, numbers), RuntimeError)
    assert_same(state, torch.arange(100, 170))


def test_lists_that_alias_are_updated_in_turn():
    def function(a, b):
        torch._foreach_mul_([a, b, a], [2, 3, 4])
        torch._foreach_add_([a, b], [b, a], alpha=0.5)
        torch._foreach_addcmul_([a, a], [b, b], [b, a], [0.5, -1])

    check_changes(function, lambda: (torch.randn(5), torch.randn(5)), calls=1)


@pytest.mark.skipif(torch.__version__ < "2.16", reason="older releases of Dynamo cannot trace it")
def test_a_vector_of_factors_is_applied_as_numbers_are():
    def function(a, b, factors):
        return torch._foreach_addcdiv(a, b, b, factors), torch._foreach_addcmul(a, a, b, factors)

    a, b = [torch.tensor([0.125]).half(), torch.tensor(1.0)], [torch.tensor([300.0]).half(), torch.tensor(3.0)]
    check(function, a, b, torch.tensor([1000, 0.5], dtype=torch.float64))


def test_a_gradient_sees_the_value_from_before_the_update():
    def function(x, state):
        y = (x * state.clone()).sin()
        state.add_(1)
        return y

    x, state = torch.randn(6, requires_grad=True), torch.full((6,), 2.0)
    compiled(function)(x, state).sum().backward()
    assert_same((x.grad, state), (2 * (2 * x.detach()).cos(), torch.full((6,), 3.0)))


OPTIMIZERS = {
    "adamw": lambda parameters, **options: torch.optim.AdamW(parameters, 0.01, **options),
    "adam": lambda parameters, **options: torch.optim.Adam(parameters, 0.01, weight_decay=0.1, amsgrad=True, **options),
    "sgd": lambda parameters, **options: torch.optim.SGD(parameters, 0.1, 0.9, nesterov=True, **options),
}


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_clipping_and_optimizers(name, foreach):
    def train(model, prepare):
        optimizer = OPTIMIZERS[name](model.parameters(), foreach=foreach)

        @prepare
        def update():
            norm = nn.utils.clip_grad_norm_(model.parameters(), 0.5, foreach=foreach)
            optimizer.step()
            return norm

        norms = []
        for _ in range(4):
            optimizer.zero_grad()
            model(x).square().sum().backward()
            norms.append(update())
        return norms, model.state_dict(), [each.grad for each in model.parameters()]

    model, x = nn.Linear(5, 3), torch.randn(7, 5)
    prepare = torch.compile(backend=tenlift.torch.backend, options={"fallback": False})
    assert_same(train(copy.deepcopy(model), prepare), train(model, lambda update: update))


def test_ops_on_lists():
    def function(a, b, factors):
        return (
            torch._foreach_add(a, b, alpha=2),
            torch._foreach_mul(a, factors[0]),
            torch._foreach_div(a, [2, 3.5]),
            torch._foreach_pow(2.0, a),
            torch._foreach_maximum(a, 0.25),
            torch._foreach_minimum(a, b),
            torch._foreach_addcmul(a, b, b, [0.5, -1]),
            torch._foreach_lerp(a, b, 0.75),
            torch._foreach_norm(a, 1, torch.float64),
            torch._foreach_frac(a),
        )

    a, b = ([torch.randn(3, 4), torch.randn(5)] for _ in range(2))
    check(function, a, b, torch.randn(2))
