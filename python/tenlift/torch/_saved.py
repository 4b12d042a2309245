"""The layout of the tensors that a forward pass saves for the backward pass. No one else sees them."""

from collections import Counter
from typing import Any

import torch
from torch.fx import GraphModule, Node

from ._layout import add_clone, base_of, is_dense, stride_order
from ._sizes import value_of
from ._table import aten

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def save_channels_last(forward: GraphModule, backward: GraphModule, returned: int) -> None:
    """Saves images with their channels last, as compiled convolutions have them, so that neither pass transposes.

    The outputs of `forward` after the first `returned` are what it saves. The backward pass restores the layout that
    was traced with a copy, which costs nothing unless an op that is left to PyTorch reads it.
    """
    convolutions = forward.graph.find_nodes(op="call_function", target=aten.convolution.default)
    images = {str(value_of(each).shape) for node in convolutions for each in (node, node.all_input_nodes[0])}
    output, inputs = (
        forward.graph.output_node(),
        {node.name: node for node in backward.graph.find_nodes(op="placeholder")},
    )
    results = torch.utils._pytree.tree_leaves(output.args[0])
    uses = Counter(base_of(node) for node in results if isinstance(node, Node))
    first = next(node for node in backward.graph.nodes if node.op != "placeholder")
    for node in results[returned:]:
        value: Any = value_of(node) if isinstance(node, Node) else None
        is_image = isinstance(value, torch.Tensor) and str(value.shape) in images and value.dim() in _CHANNELS_LAST
        if not is_image or node.op != "call_function" or base_of(node) is not node or uses[node] > 1:
            continue
        if node.name not in inputs or not _is_row_major(value):
            continue
        with forward.graph.inserting_before(output):
            output.replace_input_with(node, saved := add_clone(node, memory_format=_CHANNELS_LAST[value.dim()]))
        given = inputs[node.name]
        with backward.graph.inserting_before(first):
            restored = add_clone(given, memory_format=torch.contiguous_format)
        given.replace_all_uses_with(restored, lambda user, restored=restored: user is not restored)
        given.meta = {**given.meta, "val": value_of(saved)}
    forward.recompile()
    backward.recompile()


def _is_row_major(tensor: torch.Tensor) -> bool:
    return is_dense(tensor) and stride_order(tensor) == list(range(tensor.dim()))
