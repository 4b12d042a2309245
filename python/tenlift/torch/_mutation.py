"""Inputs that a graph changes, such as an optimiser's state or a key-value cache.

AOTAutograd computes each new value out of place, and ends the graph with `input.copy_(value)`. Where it can, a program
takes the input as that output instead, and updates it in place. AOTAutograd raises the input's version either way.
"""

import operator
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, GraphModule, Node

from ._layout import add_clone, base_of, writes
from ._sizes import symbols_in, value_of
from ._table import aten, prims
from ._watch import address

# Its stubs leave out what is used here.
_guards: Any = torch._C._dynamo.guards

_INDICES = {"index", "indices", "sorter"}
_DIVISIONS = {aten.div, aten.floor_divide, aten.fmod, aten.remainder, prims.div}
_INDEXED_WRITES = {aten.index_add, aten.index_copy, aten.index_put, aten._unsafe_index_put}


class OverlapError(Exception):
    """A graph changes an input, and its inputs do not overlap as they did when it was traced. It has done nothing."""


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


def can_fail(node: Node) -> bool:
    """Whether some data makes the compiled form of a node raise: an index out of range, or a divisor of zero."""
    op = node.target
    if not isinstance(op, OpOverload) or op.namespace not in ("aten", "prims"):
        # A branch, a loop or a user's translation may hold anything.
        return op is not operator.getitem
    if op.overloadpacket in _DIVISIONS:
        divisor: Any = node.args[1]
        return not value_of(node).is_floating_point() and (isinstance(divisor, Node) or divisor == 0)
    takes_indices = any(each.name in _INDICES and "Tensor" in str(each.type) for each in op._schema.arguments)
    return takes_indices or op.overloadpacket is aten.masked_scatter


def is_partial_write(source: Node, target: Node) -> bool:
    """Whether `source` is the input `target` with some parts written, as a cache is after a step."""
    node = base_of(source)
    if node.target is aten.copy.default:
        node = base_of(node.all_input_nodes[-1])
    while isinstance(op := node.target, OpOverload) and ("scatter" in str(op) or op.overloadpacket in _INDEXED_WRITES):
        node = base_of(node.all_input_nodes[0])
        if node is target:
            return True
    return False


def copy_into(target: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    """Leaves the version alone, as a program does."""
    target.data.copy_(value)
    return target


def save_old_values(forward: GraphModule, backward: GraphModule, returned: int) -> None:
    """Saves a copy for the backward pass of each input that it reads and that the forward pass overwrites.

    The outputs of `forward` after the first `returned` are what it saves.
    """
    # Older releases of PyTorch repeat the forward pass's own updates in the backward pass.
    done = {node.name for node in forward.graph.find_nodes(op="call_function", target=aten.copy_.default)}
    for node in backward.graph.find_nodes(op="call_function", target=aten.copy_.default):
        if node.name in done and not node.users:
            backward.graph.erase_node(node)
            backward.recompile()
    changed_again = {node.name for node in changed_inputs(backward.graph)}
    lost = {node for node in changed_inputs(forward.graph) if node.name not in changed_again}
    output: Any = forward.graph.output_node()
    results = list(output.args[0])
    for at, node in enumerate(results[returned:], returned):
        if isinstance(node, Node) and base_of(node) in lost:
            with forward.graph.inserting_after(node):
                results[at] = add_clone(node)
    output.args = (tuple(results),)
    forward.recompile()


def overlap_check(graph: Graph, changed: Collection[Node]) -> tuple[Callable[..., None], list[Node]] | None:
    """A function that raises `OverlapError`, and the inputs that it takes.

    Inputs that overlapped when a graph was traced have become one. Dynamo does not trace again when others come to
    overlap, and then a change to one would not be seen through the other.
    """
    values = {node: value_of(node) for node in graph.find_nodes(op="placeholder")}
    nodes = [node for node, it in values.items() if torch.is_tensor(it) and it.is_cpu and it.layout == torch.strided]
    if len(nodes) < 2 or not changed:
        return None
    is_changed = [node in changed for node in nodes]
    fixed = None if symbols_in([values[node] for node in nodes]) else [_span(values[node]) for node in nodes]

    def conflict(tensors: Sequence[torch.Tensor], a: int, b: int) -> bool:
        if not (is_changed[a] or is_changed[b]):
            return False
        x, y = tensors[a], tensors[b]
        if x.untyped_storage() is not y.untyped_storage():
            # A lazy clone shares memory only until it is written.
            return not torch._C._is_cow_tensor(x)
        # Blocks of columns of one matrix reach around each other, and share no element.
        return x.element_size() != y.element_size() or bool(_guards.compute_overlapping_tensors([x, y], symbolic=False))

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


def placement_check(graph: Graph) -> Callable[[Sequence[Any]], None]:
    """A function of the inputs of Dynamo's graph that raises `OverlapError` if those that shared a storage have moved.

    AOTAutograd passes one base for inputs that overlap, and builds in the place of each. Dynamo does not guard those.
    """
    values = [node.meta.get("example_value") for node in graph.find_nodes(op="placeholder")]
    sharing: dict[torch.UntypedStorage, dict[int, tuple[Any, Any]]] = defaultdict(dict)
    for at, value in enumerate(values):
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            sharing[value.untyped_storage()][at] = _place(value)
    groups = [places for places in sharing.values() if len(places) > 1]

    def check(inputs: Sequence[Any]) -> None:
        for places in groups:
            pairs = (pair for at, place in places.items() for pair in zip(place, _place(inputs[at]), strict=True))
            has_moved = any(isinstance(traced, int) and traced != given for traced, given in pairs)
            if has_moved or len({inputs[at].untyped_storage() for at in places}) > 1:
                raise OverlapError

    return check


def _place(tensor: torch.Tensor) -> tuple[Any, Any]:
    return tensor.storage_offset(), tensor.untyped_storage().nbytes()


def _span(tensor: torch.Tensor) -> int:
    """The bytes from a tensor's first element to the end of its last."""
    if tensor.is_contiguous():
        return int(tensor.numel() * tensor.element_size())
    steps = (stride * (size - 1) for stride, size in zip(tensor.stride(), tensor.shape, strict=True))
    return int((1 + sum(steps)) * tensor.element_size())
