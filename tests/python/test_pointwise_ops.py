"""Every pointwise op in every dtype, on ordinary and extreme values, against PyTorch and NumPy."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import pytest
import scipy.special
import tenlift as tl
import torch
import torch.nn.functional as F
from op_reference import DTYPES, FLOATS, INTEGERS, WIDE_UNSIGNED, agree, as_tensor, normal, run

SPECIAL = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -0.5,
    1.5,
    2.5,
    -2.0,
    3.0,
    -3.0,
    0.1,
    7.3,
    -21.7,
    300.0,
    1e-5,
    math.inf,
    -math.inf,
]


def values(dtype: torch.dtype) -> torch.Tensor:
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if dtype.is_floating_point:
        return torch.cat([torch.tensor([*SPECIAL, math.nan], dtype=torch.float64), normal(4)]).to(dtype)
    limits = torch.iinfo(dtype)
    numbers = [limits.min, limits.max, 0, 1, 2, 3, 7, 8, 31, 64, 100, -1, -2, -7, -100]
    return torch.tensor([number for number in numbers if number >= limits.min], dtype=dtype)


def precisely(function: Callable[..., torch.Tensor], *operands: torch.Tensor) -> torch.Tensor:
    """`function` in f64, rounded once to the dtype that it gives for the operands."""
    dtype = operands[0].dtype if operands[0].is_floating_point() else torch.float32
    return function(*(operand.to(dtype).double() for operand in operands)).to(dtype)


def named(names: str, module: Any = torch, **others: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    return {name: getattr(module, name) for name in names.split()} | others


EXACT_UNARY = named(
    "negative abs square sign floor ceil trunc round logical_not isnan isinf isfinite signbit relu nan_to_num",
    bitwise_invert=torch.bitwise_not,
)
EXACT_BINARY = named(
    "add subtract multiply minimum maximum fmin fmax less less_equal greater greater_equal not_equal copysign "
    "logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift",
    equal=torch.eq,
    divide=torch.true_divide,
)
MATH_UNARY = named(
    "sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh "
    "atanh sigmoid erf erfc"
)
# These cancel near their zeros, where the error is held to that of a result of 1.
CANCELLING_UNARY = named("lgamma digamma logit") | named(
    "leaky_relu elu selu celu gelu silu mish softplus softsign hardsigmoid hardswish hardshrink softshrink",
    F,
    log_sigmoid=F.logsigmoid,
)
MATH_BINARY = named("atan2 hypot logaddexp xlogy")
# PyTorch has no kernel for these, or promotes them another way.
BOOL_DIFFERS = {"square", "floor", "ceil", "trunc", "round", "bitwise_left_shift", "bitwise_right_shift"}


def exactly(name: str, function: Callable[..., Any], *operands: torch.Tensor) -> None:
    try:
        expected = function(*operands)
    except (RuntimeError, NotImplementedError, TypeError):
        expected = None
    if expected is None or (operands[0].dtype == torch.bool and name in BOOL_DIFFERS):
        with pytest.raises(tl.Error, match=name):
            run(name, *operands)
        return
    agree(expected, name, *operands)
    if expected.is_floating_point() and name not in {"minimum", "maximum", "fmin", "fmax"}:
        zeros = expected == 0
        assert torch.equal(run(name, *operands)[0][zeros].signbit(), expected[zeros].signbit())


@pytest.mark.parametrize("name", EXACT_UNARY)
def test_exact_unary(name: str) -> None:
    for dtype in DTYPES:
        exactly(name, EXACT_UNARY[name], values(dtype))


@pytest.mark.parametrize("name", EXACT_BINARY)
def test_exact_binary(name: str) -> None:
    for dtype in INTEGERS if "shift" in name else DTYPES:
        exactly(name, EXACT_BINARY[name], values(dtype)[:, None], values(dtype))


@pytest.mark.parametrize("name", [*MATH_UNARY, *CANCELLING_UNARY])
def test_unary_math(name: str) -> None:
    function = (MATH_UNARY | CANCELLING_UNARY)[name]
    for dtype in DTYPES:
        x, half = values(dtype), dtype in (torch.float16, torch.bfloat16)
        if name == "gelu" and dtype.is_floating_point:
            x = x[x != math.inf]  # PyTorch's vector code gives NaN.
        agree(precisely(function, x), name, x, ulps=1 if half else 5, floor=name in CANCELLING_UNARY)


@pytest.mark.parametrize("name", MATH_BINARY)
def test_binary_math(name: str) -> None:
    for dtype in DTYPES:
        x = values(dtype)
        agree(precisely(MATH_BINARY[name], x[:, None], x), name, x[:, None], x, ulps=5, floor=name == "logaddexp")


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS], ids=str)
def test_division_with_remainder(dtype: torch.dtype) -> None:
    x = values(dtype)[:, None]
    y = values(dtype) if dtype.is_floating_point else values(dtype)[values(dtype) != 0]
    wide = torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype
    with np.errstate(all="ignore"):
        a, b = x.to(wide).numpy(), y.to(wide).numpy()
        truncated = np.trunc(a / b) if dtype.is_floating_point else (a - np.fmod(a, b)) // b
        results = {"fmod": np.fmod(a, b), "remainder": a % b, "floor_divide": a // b, "trunc_divide": truncated}
    for name, expected in results.items():
        agree(as_tensor(expected).to(dtype), name, x, y)
        if not dtype.is_floating_point:
            with pytest.raises(tl.Error, match=f"{name}.*division by zero"):
                run(name, x, values(dtype))


@pytest.mark.parametrize("dtype", [*INTEGERS, *FLOATS], ids=str)
def test_powers(dtype: torch.dtype) -> None:
    x = values(dtype)
    for name in ("pow", "general_pow"):
        expected = precisely(torch.pow, x[:, None], x) if dtype.is_floating_point else torch.pow(x[:, None], x)
        agree(expected, name, x[:, None], x, ulps=4)
    for exponent in [0, 1, 2, 3, 4] + ([-1, -2, 0.5, -0.5, 1.5] if dtype.is_floating_point else []):
        expected = x.double().pow(exponent).to(dtype) if dtype.is_floating_point else x**exponent
        agree(expected, "pow", x, exponent, ulps=4)


@pytest.mark.parametrize("dtype", WIDE_UNSIGNED, ids=str)
def test_wide_unsigned_integers_follow_numpy(dtype: torch.dtype) -> None:
    x = values(dtype)
    y = as_tensor(x.numpy()[x.numpy() != 0])
    references = named("add subtract multiply minimum maximum less equal floor_divide remainder fmod bitwise_xor", np)
    references |= {"bitwise_left_shift": np.left_shift, "bitwise_right_shift": np.right_shift, "pow": np.power}
    for name, function in references.items():
        agree(function(x.numpy()[:, None], y.numpy()), name, x[:, None], y)
    for name, function in named("negative abs sign square", np, bitwise_invert=np.invert).items():
        agree(function(x.numpy()), name, x)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_attributes_and_third_operands(dtype: torch.dtype) -> None:
    x = values(dtype)
    finite = x[x.isfinite()]
    cases: list[tuple[torch.Tensor, str, dict[str, Any]]] = [
        (F.leaky_relu(x, 0.2), "leaky_relu", {"negative_slope": 0.2}),
        (torch.ops.aten.elu(x, 0.5, 2.0, 3.0), "elu", {"alpha": 0.5, "scale": 2.0, "input_scale": 3.0}),
        (F.celu(x, 2.0), "celu", {"alpha": 2.0}),
        (F.gelu(x, approximate="tanh"), "gelu", {"approximate": "tanh"}),
        (F.softplus(x, 2.0, 4.0), "softplus", {"beta": 2.0, "threshold": 4.0}),
        (F.hardtanh(x, -2.0, 0.5), "hardtanh", {"min": -2.0, "max": 0.5}),
        (F.softshrink(x, 1.5), "softshrink", {"threshold": 1.5}),
        (torch.nan_to_num(x, 1.0, 2.0, 3.0), "nan_to_num", {"nan": 1.0, "posinf": 2.0, "neginf": 3.0}),
        (x, "stop_gradient", {}),
    ]
    for expected, name, attributes in cases:
        agree(expected, name, x, ulps=5, floor=1, **attributes)
    agree(torch.clamp(x[:, None, None], x[:, None], x), "clip", x[:, None, None], x[:, None], x)
    agree(torch.clamp(x, max=0.1), "clip", x, None, 0.1)
    agree(torch.where(x[:, None] > 0, x, 0.1), "where", x[:, None] > 0, x, 0.1)
    agree(F.prelu(x.expand(3, -1), x.flip(0)), "prelu", x.expand(3, -1), x.flip(0))
    weights = torch.tensor([[0.0], [0.25], [0.75], [1.0]], dtype=dtype)
    agree(torch.lerp(finite, finite.flip(0), weights), "lerp", finite, finite.flip(0), weights, ulps=2, floor=1)
    agree(F.glu(normal(3, 4, 2, dtype=dtype), 1), "glu", normal(3, 4, 2, dtype=dtype), axis=1, ulps=8)
    limits = torch.finfo(dtype)
    extreme = torch.tensor([limits.max / 2, limits.smallest_normal * 3, 1.0], dtype=dtype)
    agree(torch.hypot(extreme[:, None], extreme), "hypot", extreme[:, None], extreme, ulps=2)


GRADIENTS = (
    {name: EXACT_UNARY[name] for name in ("negative", "abs", "square", "sign", "floor", "relu")}
    | MATH_UNARY
    | CANCELLING_UNARY
    | named("hardtanh", F)
)
BINARY_GRADIENTS = MATH_BINARY | named(
    "add subtract multiply divide minimum maximum fmin fmax copysign pow fmod remainder"
)


@pytest.mark.parametrize("name", [*GRADIENTS, *BINARY_GRADIENTS])
def test_gradients_with_kinks_and_ties(name: str) -> None:
    x = torch.tensor([0.0, 1.0, -1.0, 0.5, -0.5, 3.0, -3.0, 0.3, -2.2, 40.0, -40.0], dtype=torch.float64)
    operands = [x] if name in GRADIENTS else [each.contiguous() for each in torch.meshgrid(x, x, indexing="ij")]
    leaves = [operand.clone().requires_grad_() for operand in operands]
    result = (GRADIENTS | BINARY_GRADIENTS)[name](*leaves)
    for position, expected in enumerate(torch.autograd.grad(result.sum(), leaves)):
        found = tl.grad(lambda *xs: tl.sum(getattr(tl, name)(*xs)), argnums=position)(*operands)
        defined = result.isfinite() & expected.isfinite()
        # PyTorch's slope of `hardsigmoid`, and its trigamma, are good to an f32 alone.
        precision = 1e-7 if name in ("hardsigmoid", "digamma") else 1e-12
        torch.testing.assert_close(as_tensor(found)[defined], expected[defined], rtol=precision, atol=1e-14)


def test_digamma_over_its_range() -> None:
    x = torch.cat([normal(200) * 8, torch.logspace(-20, 20, 41, dtype=torch.float64)])
    agree(scipy.special.digamma(x.numpy()), "digamma", x, ulps=16, floor=1)


def numpy_dtype(dtype: torch.dtype) -> Any:
    return np.dtype(ml_dtypes.bfloat16) if dtype == torch.bfloat16 else torch.empty(0, dtype=dtype).numpy().dtype


@pytest.mark.parametrize("source", DTYPES + WIDE_UNSIGNED, ids=str)
def test_casts(source: torch.dtype) -> None:
    for target in DTYPES + WIDE_UNSIGNED:
        x = values(source)
        if source.is_floating_point and target in INTEGERS + WIDE_UNSIGNED:
            # PyTorch leaves the rest to the processor.
            x = x[x.isfinite() & ((x > -1) | (target not in WIDE_UNSIGNED))]
        agree(x.to(target), "astype", x, dtype=numpy_dtype(target))
        if source.itemsize == target.itemsize and torch.bool not in (source, target):
            agree(x.view(target), "bitcast", x, dtype=numpy_dtype(target))


@pytest.mark.parametrize("first", DTYPES + WIDE_UNSIGNED, ids=str)
def test_promotion_is_result_type(first: torch.dtype) -> None:
    others: list[Any] = [torch.ones(shape, dtype=dtype) for dtype in DTYPES + WIDE_UNSIGNED for shape in ([2], [])]
    for shape, other in itertools.product(([2], []), [*others, True, 1, 1.0]):
        x = torch.ones(shape, dtype=first)
        try:
            expected = torch.result_type(x, other)
        except RuntimeError:
            with pytest.raises(tl.Error, match="no common dtype"):
                run("add", x, other)
            continue
        assert run("add", x, other)[0].dtype == expected, (x, other)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_a_number_that_scales_a_half_is_not_rounded_first(dtype: torch.dtype) -> None:
    x = normal(200, dtype=dtype)
    agree((x.float() * 0.1).to(dtype), "multiply", x, 0.1)
    agree((x.float() / 70000).to(dtype), "divide", x, 70000)


def test_lgamma_of_f32_is_within_a_last_place():
    patterns = np.random.default_rng(0).integers(0, 1 << 32, 200_000, dtype=np.uint32).view(np.float32)
    near_zeros = np.float32([1, 2, -2.4570247, -2.7476826])[:, None] + np.arange(-500, 500, dtype=np.float32) / 2**22
    x = np.concatenate([patterns, near_zeros.ravel(), np.linspace(-20, 20, 4001), [np.inf, -np.inf, -0.0]], dtype="f4")
    with np.errstate(all="ignore"):
        expected = torch.lgamma(torch.from_numpy(x).double()).float().numpy()
    np.testing.assert_allclose(tl.jit(tl.lgamma)(x), expected, rtol=2**-23, atol=1e-12)
