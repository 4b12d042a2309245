"""The `_foreach` ops, which optimisers use. Each is its ordinary op, applied to every tensor of a list."""

from collections.abc import Callable
from typing import Any

import torch

from ._table import aten

_SAME_NAME = """
    abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min clone cos cosh div erf erfc exp expm1 floor frac
    lerp lgamma log log10 log1p log2 max mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan tanh
    trunc
"""


def _power_sum(x: torch.Tensor, order: Any = 2, dtype: torch.dtype | None = None) -> torch.Tensor:
    return x.to(dtype or x.dtype).abs().pow(order).sum()


_OF_ONE_TENSOR: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    "addcdiv": lambda x, a, b, value=1: torch.addcdiv(x, a, b, value=value),
    "addcmul": lambda x, a, b, value=1: torch.addcmul(x, a, b, value=value),
    "copy": aten.copy.default,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": lambda x, order=2, dtype=None: torch.linalg.vector_norm(x, order, dtype=dtype),
    "powsum": _power_sum,
    "zero": torch.zeros_like,
}
# These take the factor of each tensor from one vector.
_WITH_FACTORS = {
    aten._foreach_addcdiv.Tensor: lambda x, a, b, factor: torch.addcdiv(x, a * factor, b),
    aten._foreach_addcmul.Tensor: lambda x, a, b, factor: torch.addcmul(x, a * factor, b),
}


def _for_each(function: Callable[..., Any]) -> Callable[..., Any]:
    def decompose(*args: Any, **keywords: Any) -> list[Any]:
        count = next(len(each) for each in args if isinstance(each, list | tuple))
        columns = [each if isinstance(each, list | tuple) else [each] * count for each in args]
        return [function(*row, **keywords) for row in zip(*columns, strict=True)]

    return decompose


def _with_factors(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: _for_each(function)(*args[:-1], args[-1].unbind())


def foreach_decompositions() -> dict[Any, Callable[..., Any]]:
    """One for each overload that gives new tensors. AOTAutograd turns the others into these."""
    rules: dict[Any, Callable[..., Any]] = {}
    for name, function in _OF_ONE_TENSOR.items():
        packet = getattr(aten, f"_foreach_{name}", None)
        overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
        rules |= {op: _for_each(function) for op in overloads if not op._schema.is_mutable}
    return rules | {op: _with_factors(function) for op, function in _WITH_FACTORS.items()}
