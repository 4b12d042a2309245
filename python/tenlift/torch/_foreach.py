"""The `_foreach` ops, which optimisers use. Each is its ordinary op, applied to every tensor of a list."""

import operator
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node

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
_WITH_FACTORS = {aten._foreach_addcdiv.Tensor: torch.addcdiv, aten._foreach_addcmul.Tensor: torch.addcmul}


def _for_each(function: Callable[..., Any]) -> Callable[..., Any]:
    def decompose(*args: Any, **keywords: Any) -> list[Any]:
        count = next(len(each) for each in args if isinstance(each, list | tuple))
        columns = [each if isinstance(each, list | tuple) else [each] * count for each in args]
        return [function(*row, **keywords) for row in zip(*columns, strict=True)]

    return decompose


def _with_factors(function: Callable[..., Any]) -> Callable[..., Any]:
    def of_one(x: torch.Tensor, a: torch.Tensor, b: torch.Tensor, factor: torch.Tensor) -> Any:
        """As with a number, the factor has no say in the dtype, and halves are rounded only at the end."""
        dtype = function(x, a, b).dtype
        wide = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else dtype
        return function(x.to(wide), a.to(wide) * factor.to(wide), b.to(wide)).to(dtype)

    return lambda *args: _for_each(of_one)(*args[:-1], args[-1].unbind())


def foreach_decompositions() -> dict[Any, Callable[..., Any]]:
    """One for each overload that gives new tensors. AOTAutograd turns the others into these."""
    rules: dict[Any, Callable[..., Any]] = {}
    for name, function in _OF_ONE_TENSOR.items():
        packet = getattr(aten, f"_foreach_{name}", None)
        overloads = [getattr(packet, overload) for overload in packet.overloads()] if packet else []
        rules |= {op: _for_each(function) for op in overloads if not op._schema.is_mutable}
    return rules | {op: _with_factors(function) for op, function in _WITH_FACTORS.items()}


def order_aliased_updates(module: GraphModule) -> None:
    """Splits each in-place op in Dynamo's graph whose tensors alias, as tied weights do, into one call for each.

    Eager updates them in turn. AOTAutograd would compute every new value from the old ones.
    """
    graph = module.graph
    for node in list(graph.nodes):
        name = getattr(node.target, "__name__", "").partition(".")[0]
        if not (name.startswith("_foreach_") and name.endswith("_") and node.args and _has_aliases(node)):
            continue
        with graph.inserting_before(node):
            for at in range(len(node.args[0])):
                args = [_part(each, at) for each in node.args]
                keywords = {key: _part(each, at) for key, each in node.kwargs.items()}
                graph.call_function(node.target, tuple(args), keywords).meta.update(node.meta)
            node.replace_all_uses_with(graph.call_function(operator.getitem, (node.args[0], slice(None))))
        graph.erase_node(node)
        module.recompile()


def _has_aliases(node: Node) -> bool:
    """Whether a tensor that an op on lists writes shares a storage with one at another position."""

    def storages(tensors: Any) -> list[Any]:
        values = (each.meta.get("example_value") if isinstance(each, Node) else None for each in tensors)
        return [it.untyped_storage() if torch.is_tensor(it) and it.layout == torch.strided else None for it in values]

    lists = [storages(each) for each in (*node.args, *node.kwargs.values()) if isinstance(each, list | tuple)]
    positions = Counter(storage for row in zip(*lists, strict=False) for storage in set(row) - {None})
    return isinstance(node.args[0], list | tuple) and any(positions[storage] > 1 for storage in lists[0])


def _part(argument: Any, at: int) -> Any:
    """What an op on lists takes for one position: a list of one item, or what all positions share."""
    return [argument[at]] if isinstance(argument, list | tuple) else argument
