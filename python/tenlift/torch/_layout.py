"""Where a tensor's elements lie in its storage.

A program writes dense tensors. PyTorch may have traced a result with gaps between its rows or with an offset, and
`as_strided` can tell the difference, so such a result is copied into place.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ._sizes import hint, value_of

# Ops that address the storage of their first operand, and so may read what lies between and around its elements.
READS_STORAGE = {"as_strided", "as_strided_copy", "as_strided_scatter", "resize", "resize_as"}
# Ops whose result is a copy of the whole storage of their first operand, with the same strides and offset.
COPIES_STORAGE = {"slice_scatter", "select_scatter", "diagonal_scatter", "copy"}


def is_view(node: Node) -> bool:
    """Whether a node's value lies in the storage of its first operand."""
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return getattr(node.target, "is_view", False) or node.target is torch.ops.aten._unsafe_view.default


def base_of(node: Node) -> Node:
    """The node that made the storage in which a node's value lies."""
    while is_view(node):
        node = node.all_input_nodes[0]
    return node


def writes(node: Node) -> bool:
    """Whether a node changes one of its operands."""
    return isinstance(node.target, OpOverload) and node.target._schema.is_mutable


def add_clone(node: Node, **options: Any) -> Node:
    """Adds a node that copies `node`, where its graph is inserting, with the value that tracing would give it."""
    copy = node.graph.call_function(torch.ops.aten.clone.default, (node,), options)
    with value_of(node).fake_mode:
        copy.meta["val"] = value_of(node).detach().clone(**options)
    return copy


def stride_order(tensor: torch.Tensor) -> list[int]:
    """The axes from the outermost in memory to the innermost. Those of size 1 keep their places."""
    real = [axis for axis in range(tensor.dim()) if hint(tensor.size(axis)) > 1]
    ordered = iter(sorted(real, key=lambda axis: -hint(tensor.stride(axis))))
    return [next(ordered) if axis in real else axis for axis in range(tensor.dim())]


def _equal(a: Any, b: Any) -> bool:
    return statically_known_true(a == b)


def is_compact(tensor: torch.Tensor, equal: Callable[[Any, Any], bool] = _equal) -> bool:
    """Whether a tensor's elements fill one stretch of its storage, each once, whatever its symbolic sizes are."""
    expected = 1
    for axis in reversed(stride_order(tensor)):
        size = tensor.size(axis)
        if not equal(size, 1) and not equal(tensor.stride(axis), expected):
            return False
        expected *= size
    return True


def is_dense(tensor: torch.Tensor, equal: Callable[[Any, Any], bool] = _equal) -> bool:
    """Whether a tensor is compact, and at the start of its storage."""
    return is_compact(tensor, equal) and equal(tensor.storage_offset(), 0)


def has_layout_of(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    """Whether two tensors of one shape have the same strides and offset."""
    return all(map(_equal, (*tensor.stride(), tensor.storage_offset()), (*other.stride(), other.storage_offset())))


def has_gaps(tensor: torch.Tensor) -> bool:
    """Whether a tensor was other than dense at the sizes that it was traced with."""
    return not is_dense(tensor, lambda a, b: hint(a) == hint(b))


def fills_storage(tensor: torch.Tensor) -> bool:
    """Whether a tensor's storage holds its elements and nothing else."""
    return is_dense(tensor) and _equal(tensor.untyped_storage().nbytes(), tensor.numel() * tensor.element_size())


def laid_out(dense: torch.Tensor, strides: Sequence[int], offset: int) -> torch.Tensor:
    """The elements of `dense` at these strides, with zeros between them. Strides that overlap cannot hold them."""
    moves = any(size > 1 and old != new for size, old, new in zip(dense.shape, dense.stride(), strides, strict=True))
    if dense.numel() == 0 or not (moves or offset):
        return dense.as_strided(dense.shape, strides, offset)
    span = 1
    for stride, size in sorted(zip(strides, dense.shape, strict=True)):
        if size > 1 and stride < span:
            return dense
        span += stride * (size - 1)
    return dense.new_zeros(offset + span).as_strided(dense.shape, strides, offset).copy_(dense)


def keep_storages(module: GraphModule) -> None:
    """Makes in-place ops in Dynamo's graph keep the layout of each tensor that `as_strided` reads.

    AOTAutograd replaces `x.mul_(2)` with the dense `x * 2`, in which the strides of an `x` with gaps mean other
    elements. A write through a view becomes a scatter, which keeps the whole storage, so `x` gives way to a view of it.

    AOTAutograd then refuses a write through `as_strided` itself, and the graph runs in PyTorch. That is as well: such a
    write may land between the elements of an input, and only those would be copied back.
    """

    def storage(node: Any) -> torch.UntypedStorage | None:
        value = node.meta.get("example_value") if isinstance(node, Node) else None
        is_plain = isinstance(value, torch._subclasses.FakeTensor) and value.layout == torch.strided
        return value.untyped_storage() if is_plain else None  # type: ignore[union-attr]

    graph = module.graph
    readers = [node for node in graph.nodes if any(name in str(node.target) for name in READS_STORAGE) and node.args]
    read = {storage(node.args[0]) for node in readers} - {None}
    for node in list(graph.nodes) if read else []:
        if storage(node) not in read:
            continue
        # This is the first node with that storage, so the others are views of it.
        read.remove(storage(node))
        value, users = node.meta["example_value"], sorted(user for user in node.users if user.op != "output")
        if users and value._version and not fills_storage(value):
            with graph.inserting_before(users[0]):
                view = graph.call_method("select", (graph.call_method("unsqueeze", (node, 0)), 0, 0))
            for user in users:
                user.replace_input_with(node, view)
            module.recompile()
