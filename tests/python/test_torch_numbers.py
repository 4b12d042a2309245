"""Dtypes, Python numbers as arguments, and the errors that eager raises."""

import math

import pytest
import tenlift as tl
import tenlift.torch
import torch
import torch.nn.functional as F
from torch_support import check, check_raises, compiled, outcome, record_programs
from torch_support import fresh as fresh

pytestmark = pytest.mark.filterwarnings("ignore:tenlift runs")


def test_dtypes_are_those_of_eager():
    def function(small, flag, half, scale):
        mixed = torch.cat([small + 1, half, flag], -1)
        return mixed, small / 4, flag.sigmoid(), (small * 3).sum(), half.bfloat16() * 0.1, half / scale, small << 9

    small = torch.randint(-99, 99, (3, 5), dtype=torch.int8)
    check(function, small, small > 0, torch.randn(3, 5).half(), torch.tensor(1e5))


EVEN = torch.tensor([True, False] * 3)
# Each takes a tensor of 6 elements and a number.
WITH_A_NUMBER = {
    "clamp": lambda x, n: x.clamp(n, 90),
    "clamp_min": lambda x, n: x.clamp_min(n),
    "clamp_max": lambda x, n: x.clamp_max(n),
    "hardtanh": lambda x, n: F.hardtanh(x, 0, abs(n)),
    "threshold": lambda x, n: F.threshold(x, n, 5),
    "masked_fill": lambda x, n: x.masked_fill(EVEN, n),
    "full_like": lambda x, n: torch.full_like(x, n),
    "pad": lambda x, n: F.pad(x, (1, 0), value=n),
    "alpha": lambda x, n: torch.add(x, x.flip(0), alpha=n),
    "compare": lambda x, n: x < n,
    "floor_divide": lambda x, n: x // n,
}


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.float16], ids=str)
@pytest.mark.parametrize("name", WITH_A_NUMBER)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_number_outside_the_dtype_gives_the_result_or_the_error_of_eager(name, dtype, dynamic):
    function, x = WITH_A_NUMBER[name], torch.tensor([0, 2, 44, 99, 127, -3]).to(dtype)
    run = compiled(function, dynamic, fallback=True)
    for number in (7, 300, -100_000):
        found, expected = outcome(run, x, number), outcome(function, x, number)
        if isinstance(expected, Exception):
            assert isinstance(found, type(expected)), (number, found)
        else:
            torch.testing.assert_close(found, expected)


def test_a_number_that_meets_a_half_is_not_rounded_first():
    def function(x):
        hidden = torch.ops.aten.threshold_backward(torch.ones_like(x), x, 1e5)
        return x // 0.1, x.div(0.1, rounding_mode="trunc"), x.div(1e5, rounding_mode="trunc"), hidden

    check(function, torch.tensor([0.1, 3, -7, math.inf]).half())


def test_what_eager_keeps_in_f32_may_be_too_large_for_a_half():
    def function(x, half):
        return x.mean(dtype=torch.half), x.long().mean(0, dtype=torch.half), half.lerp(half * 0, 7e4)

    check(function, torch.tensor([7e4, -6.9e4]), torch.tensor([0, 0.125]).half())


@pytest.mark.parametrize("size", [2, 12])
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_factor_of_zero_hides_what_it_does_in_eager(size, dynamic):
    def function(good, bad, zero):
        return (
            torch.addmm(good, bad, good, alpha=zero, beta=2),
            torch.addmm(bad, good, good, beta=zero),
            torch.addmm(bad, bad, bad, alpha=zero, beta=zero),
            torch.addmv(good[0], bad, good[1], alpha=zero),
            torch.baddbmm(good, bad[None], good[None], alpha=zero),
            torch.baddbmm(bad, good[None], good[None], beta=zero),
            torch.add(good, bad, alpha=zero),
        )

    check(function, torch.randn(size, size), torch.full((size, size), math.inf), 0, dynamic=dynamic)


@pytest.mark.parametrize("default", [torch.float64, torch.bfloat16], ids=str)
def test_integers_meet_floats_in_the_default_dtype(default):
    def function(x):
        compared = x >= 2.0**24 + 0.5, x == 257.0, x.ne(2.0**24), torch.searchsorted(x.sort()[0], 2.0**24 + 1)
        return compared, x / 3, x * 0.1, x.sqrt(), x.clamp(max=300.5), 0.5**x

    torch.set_default_dtype(default)
    try:
        x = torch.tensor([2**24, 2**24 + 1, 256, 257, 3])
        torch.testing.assert_close(compiled(function)(x), function(x))
    finally:
        torch.set_default_dtype(torch.float32)


ARITHMETIC = {
    "congruence": (lambda x, n: x + (n * 6364136223846793005 + 1) % 1000003, [2, 3, -7]),
    "square": (lambda x, n: x + n * n // 1000000, [2, 5 * 10**9]),
    "least": (lambda x, n: x + min(n**3, 9), [3, 2**21, 2**40]),
    "index": (lambda x, n: x[(n * 2**62 + 1) % 3], [2, 3, 4]),
    "power of a size": (lambda x, n: x + x.expand(n, 3).shape[0] ** 4 % 1000, [5, 70001]),
    "large seed": (lambda x, n: x + (n * 5 + 1) % 1009, [2**62 + 1, 2**64 + 3, -(2**70)]),
}


@pytest.mark.parametrize("name", ARITHMETIC)
def test_arithmetic_on_symbolic_integers_does_not_wrap(name, monkeypatch):
    (function, numbers), x, programs = ARITHMETIC[name], torch.arange(3), record_programs(monkeypatch)
    run = compiled(function, dynamic=True)
    for number in numbers:
        assert torch.equal(run(x, number), function(x, number))
    assert len(programs) <= 1


def test_arithmetic_on_a_computed_integer_does_not_wrap():
    def function(x):
        return x + (x[1].item() * 6364136223846793005 + 1) % 1000003, x + x.masked_select(x > 0).shape[0] ** 30 % 1000

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
        x = torch.arange(2, 9)
        assert all(map(torch.equal, compiled(function, fallback=True)(x), function(x)))


@pytest.mark.parametrize(
    "function", [lambda x, n: x.clamp(min=n), lambda x, n: x.float() + n, lambda x, n: x.double() * (n * 2)]
)
def test_an_integer_at_the_end_of_64_bits_gives_the_result_or_the_error_of_eager(function):
    run, x = compiled(function, dynamic=True, fallback=True), torch.arange(3)
    for number in (2, 2**62 + 5, 2**63 - 1, -(2**63), 2**63 + 5, 2**64, 3):
        found, expected = outcome(run, x, number), outcome(function, x, number)
        assert isinstance(found, type(expected)), (number, found)
        assert isinstance(expected, Exception) or torch.equal(found, expected)


def test_evenly_spaced_integers():
    def function():
        return [torch.linspace(0, end, steps, dtype=torch.int64) for end, steps in [(7, 50), (2**26 + 3, 5), (-9.5, 4)]]

    torch.testing.assert_close(compiled(function)(), function())


def test_the_average_of_large_integers_is_exact():
    x = torch.randint(-(2**58), 2**58, (1, 2, 5, 5))
    options = [{}, {"count_include_pad": False}, {"ceil_mode": True}, {"divisor_override": -7}]
    expected = [F.avg_pool2d(x, 2, 3, 1, **each) for each in options]
    found = compiled(lambda x: [F.avg_pool2d(x, 2, 3, 1, **each) for each in options])(x)
    torch.testing.assert_close(found, expected)


REJECTED = {
    "mixed product": lambda x: x @ x.double(),
    "mixed bias": lambda x: torch.addmm(x.half(), x, x),
    "mixed convolution": lambda x: F.conv1d(x[None], x[:, :, None].double()),
    "mixed norm": lambda x: F.layer_norm(x, (4,), x[0].double()),
    "mixed update": lambda x: x.index_put((torch.tensor([1]),), x[0].long()),
    "activation of integers": lambda x: F.celu(x.long()),
    "negative power of integers": lambda x: x.long() ** -2,
    "subtracted bool": lambda x: x - True,
    "short update": lambda x: x.slice_scatter(x[:1], 0, 1, 3),
    "update past the end": lambda x: x.select_scatter(x[0], 0, 4),
    "short diagonal": lambda x: x.diagonal_scatter(x[0, :1]),
    "transposed update": lambda x: x.index_copy(0, torch.tensor([0, 1]), x[:, :2]),
    "empty source": lambda x: x.masked_scatter(x == x, x[:0]),
}


@pytest.mark.parametrize("name", REJECTED)
def test_what_eager_rejects_is_rejected(name):
    check_raises(REJECTED[name], torch.randn(4, 4))


FAILING = {
    "index": lambda x, i: x[i],
    "embedding": lambda x, i: F.embedding(i, x),
    "gather": lambda x, i: x[0].gather(0, i),
    "scatter": lambda x, i: x[0].scatter(0, i, 1.0),
    "target": lambda x, i: F.cross_entropy(x[:2], i),
    "division": lambda x, i: 5 // i,
    "remainder": lambda x, i: i % i,
}


@pytest.mark.parametrize("name", FAILING)
def test_an_error_at_run_time_is_caught_as_that_of_eager_or_of_tenlift(name):
    error = check_raises(FAILING[name], torch.randn(3, 3), torch.tensor([0, 3]))
    assert isinstance(error, tl.Error) and error.kind == "runtime"


@pytest.mark.parametrize("use", [lambda kept: kept + 1, lambda kept: torch.ones(kept.shape[0])], ids=["data", "size"])
@pytest.mark.parametrize("promise", [lambda size: size == 3, lambda size: size >= 3], ids=["equal", "bound"])
def test_a_broken_promise_about_a_size(use, promise, request):
    def function(x):
        kept = x[x > 0]
        torch._check(promise(kept.shape[0]))
        return use(kept)

    if torch.__version__ < "2.16" and "equal-size" in request.node.name:
        pytest.skip("older releases drop the check before a backend sees the graph")
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
        check(function, torch.tensor([1.0, -1, 2, 3]), fallback=True)
        check_raises(function, torch.tensor([1.0, -1, -2, 3]))
