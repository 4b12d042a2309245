"""Sizes that depend on data, which PyTorch calls unbacked. A program computes them, and gives them as its last output.

Assertions about them run in PyTorch after the program, which makes its own checks before it touches memory. If a result
has such a size, nothing can be allocated for it beforehand, so the program allocates the results of that stage.
"""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

import tenlift as tl

from .._tracing import Trace
from ._checks import number_check
from ._sizes import Sizes, symbols_in, value_of
from ._table import DTYPES, TRANSLATIONS, Result, aten, translates
from .translations._support import cast, refuse, reshaped

# The ops whose translations also work with `None` in place of the result that is expected.
_SELECTIONS = (aten.nonzero.default, aten.masked_select.default, aten.index.Tensor)


@translates(aten.nonzero.default)
def nonzero(result: Result | None, x: Any) -> Any:
    if not x.ndim:
        refuse("its operand has no axes")
    found = tl.stack(tl.nonzero(x), 1)
    return reshaped(found, result.shape) if result else found


@translates(aten.masked_select.default)
def masked_select(result: Result | None, x: Any, mask: Any) -> Any:
    shape = tl.where(mask, x, x).shape
    found = tl.compress(tl.reshape(tl.broadcast_to(mask, shape), [-1]), tl.broadcast_to(x, shape))
    return reshaped(found, result.shape) if result else found


def _sizes_of(value: Any) -> list[Any]:
    numbers = value.shape if isinstance(value, torch.Tensor) else [value]
    return [number.node.expr if isinstance(number, torch.SymInt) else None for number in numbers]


def _is_read_as_size(node: Node, symbol: Any) -> bool:
    """Whether `.item()` gives a size. Any other number may be negative or huge, and stays with PyTorch."""
    source, values = value_of(node.all_input_nodes[0]), map(value_of, node.graph.nodes)
    if source.dtype not in DTYPES or source.device.type != "cpu" or source.layout != torch.strided:
        return False
    in_shapes = (symbols_in(list(each.shape)) for each in values if torch.is_tensor(each) and not each.is_nested)
    return statically_known_true(value_of(node) >= 0) and any(symbol in symbols for symbols in in_shapes)


def size_computed_by(node: Node, known: Collection[Any]) -> Any:
    """The symbol that is new in the value of `node`, if a program can compute it."""
    is_item = node.target is aten._local_scalar_dense.default
    new = [it for it in symbols_in(value_of(node)) if it not in known] if is_item or node.target in _SELECTIONS else []
    if len(new) != 1 or new[0] not in _sizes_of(value_of(node)) or (is_item and not _is_read_as_size(node, new[0])):
        return None
    return new[0]


def compute(node: Node, args: Sequence[Any], symbol: Any, trace: Trace, sizes: Sizes) -> Any:
    """Translates the node that computes `symbol`."""
    is_item = node.target not in _SELECTIONS
    result = trace.size_from(args[0]) if is_item else TRANSLATIONS[node.target](None, *args)
    sizes.learn(symbol, result if is_item else result.shape[_sizes_of(value_of(node)).index(symbol)])
    return result


def needed_early(compiled: Sequence[Node], inputs: Sequence[Any]) -> set[Any]:
    """The symbols whose values Python needs before it can call a program."""
    checked = [value_of(each) for _, numbers in filter(None, map(number_check, compiled)) for each in numbers]
    return symbols_in(checked).union(*(each.free_symbols for each in inputs if not isinstance(each, Node)))


def outputs(results: dict[str, Any], sizes: Sequence[Any], allocates: bool) -> dict[str, Any]:
    """The outputs of a program that computes `sizes`. What it allocates comes by way of NumPy, which has no `bf16`."""
    if allocates:
        results = {name: tl.bitcast(x, "i16") if x._dtype == "bf16" else x for name, x in results.items()}
    return {**results, "computed sizes": tl.stack([cast(size, "i64") for size in sizes])}


def adopt(arrays: Sequence[Any], position: int, dtype: torch.dtype, order: Sequence[int]) -> torch.Tensor:
    """An output that a program allocated, which has its axes in this order."""
    return torch.from_numpy(arrays[position]).view(dtype).permute([order.index(axis) for axis in range(len(order))])
