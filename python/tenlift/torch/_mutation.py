"""Inputs that a graph changes, such as an optimiser's state or a key-value cache.

AOTAutograd computes each new value out of place, and ends the graph with `input.copy_(value)`. Where it can, a program
takes the input as that output instead, and updates it in place. AOTAutograd raises the input's version either way.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from ._layout import base_of, writes
from ._sizes import symbols_in, value_of
from ._watch import address

aten: Any = torch.ops.aten


class OverlapError(Exception):
    """A graph was called with inputs that overlap, and changes one of them. It has done nothing yet."""


def changed_inputs(graph: Graph) -> set[Node]:
    """The inputs whose elements a graph writes."""
    return {node.all_input_nodes[0] for node in graph.find_nodes(op="call_function", target=aten.copy_.default)}


def final_copies(graph: Graph) -> dict[Node, list[Node]]:
    """The copies into inputs after which nothing but the caller looks, each with the nodes that read the old value."""
    copies = [node for node in graph.nodes if writes(node)]
    if any(node.target is not aten.copy_.default for node in copies):
        return {}
    readers = defaultdict(list)
    for node in (node for node in graph.nodes if node.op != "output"):
        for each in node.all_input_nodes:
            readers[base_of(each)].append(node)
    found = {node: readers[node.all_input_nodes[0]] for node in copies if node.all_input_nodes[0].op == "placeholder"}
    return {node: before[:-1] for node, before in found.items() if before[-1] is node and node not in readers}


def copy_into(target: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """Leaves the version alone, as a program does."""
    target.data.copy_(value)
    return target


def save_old_values(forward: GraphModule, backward: GraphModule, returned: int) -> None:
    """Saves a copy for the backward pass of each input that it reads and that the forward pass overwrites.

    The outputs of `forward` after the first `returned` are what it saves.
    """
    changed_again = {node.name for node in changed_inputs(backward.graph)}
    lost = {node for node in changed_inputs(forward.graph) if node.name not in changed_again}
    output: Any = forward.graph.output_node()
    results = list(output.args[0])
    for at, node in enumerate(results[returned:], returned):
        if isinstance(node, Node) and base_of(node) in lost:
            with forward.graph.inserting_after(node):
                results[at] = forward.graph.call_function(aten.clone.default, (node,))
            with value_of(node).fake_mode:
                results[at].meta["val"] = value_of(node).detach().clone()
    output.args = (tuple(results),)
    forward.recompile()


def overlap_check(graph: Graph, changed: Collection[Node]) -> tuple[Callable[..., None], list[Node]] | None:
    """A function that raises `OverlapError`, and the inputs that it takes.

    A graph is right for the inputs that shared a storage when it was traced. Dynamo does not trace again when others
    come to overlap, and then a change to one would not be seen through the other.
    """
    values = {node: value_of(node) for node in graph.find_nodes(op="placeholder")}
    nodes = [node for node, it in values.items() if torch.is_tensor(it) and it.is_cpu and it.layout == torch.strided]
    if len(nodes) < 2 or not changed:
        return None
    storages, is_changed = [values[node].untyped_storage()._cdata for node in nodes], [it in changed for it in nodes]
    fixed = None if symbols_in([values[node] for node in nodes]) else [_span(values[node]) for node in nodes]

    def conflict(tensors: Sequence[torch.Tensor], a: int, b: int) -> bool:
        if storages[a] == storages[b] or not (is_changed[a] or is_changed[b]):
            return False
        # A lazy clone shares memory only until it is written.
        is_clone = tensors[a].untyped_storage() is not tensors[b].untyped_storage()
        return not (is_clone and torch._C._is_cow_tensor(tensors[a]))

    def check(*tensors: torch.Tensor) -> None:
        starts, lengths = list(map(address, tensors)), fixed or list(map(_span, tensors))
        # Most often each tensor ends before the next starts, which can be seen with no loop in Python.
        if all(map(operator.le, sorted(map(operator.add, starts, lengths)), sorted(starts)[1:])):
            return
        reach, earlier = 0, []
        for start, length, at in sorted(zip(starts, lengths, range(len(nodes)), strict=True)):
            if start >= reach:
                reach, earlier = start + length, [(start + length, at)]
            elif length:
                if any(start < end and conflict(tensors, other, at) for end, other in earlier):
                    raise OverlapError
                reach = max(reach, start + length)
                earlier.append((start + length, at))

    return check, nodes


def _span(tensor: torch.Tensor) -> int:
    """The bytes from a tensor's first element to the end of its last."""
    if tensor.is_contiguous():
        return int(tensor.numel() * tensor.element_size())
    steps = (stride * (size - 1) for stride, size in zip(tensor.stride(), tensor.shape, strict=True))
    return int((1 + sum(steps)) * tensor.element_size())
