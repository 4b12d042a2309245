"""Running a function through the `torch.compile` backend, and holding it to eager PyTorch."""

import pytest
import tenlift.torch
import torch


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


def compiled(function, dynamic=False, **options):
    options = {"fallback": False, **options}
    return torch.compile(function, backend=tenlift.torch.backend, fullgraph=True, dynamic=dynamic, options=options)


def assert_same(found, expected, **options):
    torch.testing.assert_close(found, expected, **{"rtol": 1e-4, "atol": 1e-5, "equal_nan": True, **options})


def check(function, *inputs, dynamic=False, **options):
    assert_same(compiled(function, dynamic, **options)(*inputs), function(*inputs), check_stride=True)


def check_gradients(function, *inputs, dynamic=False, **tolerances):
    def run(function):
        leaves = [x.detach().clone().requires_grad_(x.is_floating_point()) for x in inputs]
        torch.manual_seed(1)
        outputs = function(*leaves)
        loss = sum((output * torch.randn(output.shape)).sum() for output in outputs)
        return outputs, torch.autograd.grad(loss, [x for x in leaves if x.requires_grad])

    assert_same(run(compiled(function, dynamic)), run(function), **{"atol": 1e-4, **tolerances})


def record_programs(monkeypatch):
    """A list to which each program is added when it is first called."""
    seen, run = [], tenlift.torch._call._run

    def recording(program, *arguments):
        seen.extend([] if program in seen else [program])
        return run(program, *arguments)

    monkeypatch.setattr(tenlift.torch._call, "_run", recording)
    return seen


def outcome(function, *inputs):
    """The result of a call, or the exception that it raised."""
    try:
        return function(*inputs)
    except Exception as error:
        return error


def check_raises(function, *inputs, dynamic=False):
    """Asserts that eager rejects a call, and that what it raises also catches the compiled call's error."""
    expected = outcome(function, *inputs)
    assert isinstance(expected, RuntimeError | IndexError), expected
    with pytest.raises(type(expected)) as caught:
        compiled(function, dynamic, fallback=True)(*inputs)
    return caught.value
