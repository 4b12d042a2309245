"""Strides, offsets, aliases and the bits that change what a tensor's memory means."""

import pytest
import torch
from torch import nn
from torch_support import assert_same, check, compiled
from torch_support import fresh as fresh


def test_strides_and_aliases_are_those_of_eager():
    def function(x, image, state):
        y = x.t() * 2
        state[1:] = state[:-1].clone()
        return y, y[1:, ::2], x[1].expand(2, -1), (x + 1)[:, 0], image.relu(), state * 1

    def inputs():
        torch.manual_seed(0)
        image = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
        return torch.randn(9, 12)[2:7, 1::2], image, torch.randn(6)

    ours, theirs = inputs(), inputs()
    found = compiled(function)(*ours)
    assert_same((found, ours), (function(*theirs), theirs), check_stride=True)
    storage = [each.untyped_storage().data_ptr() for each in (*found, *ours)]
    assert storage[0] == storage[1] and storage[2] == storage[6] and storage[5] != storage[8]


def places(tensors):
    return [(each.stride(), each.storage_offset()) for each in tensors]


def window(rows=4):
    """Part of a larger tensor, with an offset and a gap after each row."""
    return torch.arange(100.0).view(10, 10)[2 : 2 + rows, 3:8]


@pytest.mark.parametrize("dynamic", [False, True])
def test_results_keep_their_gaps_and_offsets(dynamic):
    def function(x):
        rows = x.shape[0]
        padded = torch.empty_strided(x.shape, (1, rows + 3)).copy_(x.sqrt())
        return padded, padded[1:], (x * 3)[2:], (x + 1)[1], x.select_scatter(x[0] * 2, 0, 1)

    run = compiled(function, dynamic)
    for x in (window(), window(7)):
        assert_same(run(x), function(x))
        assert places(run(x)) == places(function(x))


def test_a_view_that_is_returned_has_the_rest_of_its_base():
    found = compiled(lambda x: (x * 2)[:3])(torch.arange(6.0))
    assert found.as_strided((2,), (1,), 4).tolist() == [8, 10]


def test_a_symbolic_stride_may_leave_gaps_only_later():
    def function(x, pitch):
        return torch.empty_strided(x.shape, (pitch, 1)).copy_(x + 1)

    run, x = compiled(function, dynamic=True), torch.randn(4, 3)
    for pitch in (3, 7):
        assert_same(run(x, pitch), function(x, pitch), check_stride=True)


CHANGES = {
    "none": lambda x: x,
    "whole": lambda x: x.mul_(-2),
    "twice": lambda x: x.add_(1).neg_(),
    "row": lambda x: x[1].fill_(-5),
    "columns": lambda x: x[:, 1:3].neg_(),
    "copy": lambda x: x.copy_(x.flip(0)),
}


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("name", CHANGES)
def test_as_strided_reads_in_and_around_a_changed_input(name, dynamic):
    def function(x):
        CHANGES[name](x)
        return x.as_strided((3, 7), (10, 1)) + 1, x[1].as_strided((4,), (11,), 12) * 2

    ours, theirs = window(), window()
    assert_same((compiled(function, dynamic)(ours), ours._base), (function(theirs), theirs._base))


STRIDED = {
    "inside": lambda x: x.as_strided((2, 2), (1, 2)),
    "around": lambda x: x.as_strided((2, 2), (1, 7), 3),
    "of a row": lambda x: x[1].as_strided((2, 2), (1, 7)),
    "after a change": lambda x: x.mul_(2).as_strided((3,), (6,)),
}


@pytest.mark.filterwarnings("ignore:tenlift runs")
@pytest.mark.parametrize("name", STRIDED)
def test_a_write_through_as_strided_of_a_slice(name):
    def function(x):
        STRIDED[name](x).add_(1)
        return x * 2

    ours, theirs = window(), window()
    assert_same((compiled(function, fallback=True)(ours), ours._base), (function(theirs), theirs._base))


def test_as_strided_reads_a_result_with_gaps():
    def function(x):
        padded = torch.empty_strided((4, 5), (9, 1)).copy_(x.sin()).mul_(3)
        scattered = x.slice_scatter(-x[:2], 0, 1, 3)
        return padded.as_strided((3,), (10,), 1) + 1, scattered.as_strided((2, 9), (10, 1), 30) + 1

    check(function, window())


def test_a_scatter_into_a_broadcast_tensor_holds_every_element():
    def function(x):
        return x[:1].expand(4, 5).select_scatter(x[2], 0, 1)

    assert_same(compiled(function)(window()), function(window()))


@pytest.mark.filterwarnings("ignore:tenlift runs")
def test_the_negative_and_conjugate_bits():
    z = torch.randn(3, 4, dtype=torch.complex64)
    negated = z.conj().imag
    assert negated.is_neg()
    check(lambda x: (x.exp(), x.t() @ x, x[1] + 1, x.clone()), negated)
    check(lambda z: (z.conj().imag.sum(0), (z * z).conj().imag + z.real, z.imag * 2), z.conj(), fallback=True)
    assert_same(compiled(lambda x: x[1:])(negated), negated[1:])

    model, x = nn.Linear(4, 3).requires_grad_(False), torch.randn(2, 4)
    model.weight.data = torch.randn(3, 4, dtype=torch.complex64).conj().imag
    check(model, x, freezing=True)


@pytest.mark.parametrize("after", [lambda y: torch.complex(y, y).conj().imag, torch.sgn, torch._neg_view])
def test_a_gradient_that_arrives_in_an_unusual_form(after):
    def gradient(function):
        x = torch.linspace(-1, 1, 6, requires_grad=True)
        return torch.autograd.grad((after(function(x)) * x).sum(), x)

    assert_same(gradient(compiled(torch.sin)), gradient(torch.sin))
