"""Random ops. PyTorch's generator draws them all, so that a seeded run matches eager."""

from collections import Counter
from typing import Any

import torch
from torch._functorch import config
from torch._functorch.compile_utils import rand_ops
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import detect_fake_mode
from torch._ops import OpOverload
from torch._prims.rng_prims import run_and_save_rng_state, run_with_rng_state
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg
from torch.utils.checkpoint import CheckpointPolicy

from .._errors import Error
from ._layout import stride_order
from ._sizes import value_of
from ._table import aten

# A draw that the backward pass repeats, as under `checkpoint`, is wrapped in these. Each has the position of the op
# among its arguments, and the op's own arguments follow.
_WRAPPERS = {run_and_save_rng_state: 0, run_with_rng_state: 1}
# Random ops that read only the layout of their first operand.
_DRAWN_LIKE = {"rand_like", "randn_like", "randint_like", "uniform", "normal_functional", "exponential", "random"}
_DRAWN_LIKE |= {"cauchy", "log_normal", "geometric"}


def draws(op: Any) -> bool:
    """Whether `op` may draw from PyTorch's generator."""
    return op in _WRAPPERS or (isinstance(op, OpOverload) and torch.Tag.nondeterministic_seeded in op.tags)


def layout_operand(node: Node) -> Any:
    """The operand of a random op whose elements it never reads, if there is one."""
    op: Any
    op, *args = node.args[_WRAPPERS[node.target] :] if node.target in _WRAPPERS else (node.target, *node.args)
    is_aten = isinstance(op, OpOverload) and op.namespace == "aten"
    is_drawn_like = is_aten and (op.overloadpacket.__name__ in _DRAWN_LIKE or op is aten.bernoulli.p)
    return args[0] if is_drawn_like and args.count(args[0]) == 1 else None


def dropout(x: torch.Tensor, p: float, train: bool | None) -> Any:
    """Draws the mask as eager does, in the order of memory, by an op that needs only the shape of `x`."""
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    if p == 1:
        # Eager draws nothing for this.
        return x * 0.0, torch.zeros_like(x, dtype=torch.bool)
    order = stride_order(torch.empty_like(x))
    mask = aten.bernoulli.p(x.new_empty([x.size(axis) for axis in order], dtype=torch.bool), 1 - p)
    if order != sorted(order):
        mask = mask.permute([order.index(axis) for axis in range(x.dim())])
    return x * mask * (1 / (1 - p)), mask


def split_passes(joint: GraphModule, *args: Any, **options: Any) -> tuple[GraphModule, GraphModule]:
    """The forward and backward graphs, which agree on every random number.

    To save memory, PyTorch's partitioner may repeat a draw in the backward pass, but it restores the generator only for
    the draws that are marked for repeating.
    """
    # It also merges equal calls, and older releases know to leave out only the random ops that are in `rand_ops`.
    ops = Counter(node.target.overloadpacket for node in joint.graph.nodes if draws(node.target))
    may_merge = all(count == 1 or op in rand_ops or "attention" in str(op) for op, count in ops.items())
    while True:
        with config.patch(cse=config.cse and may_merge):
            forward, backward = min_cut_rematerialization_partition(joint, *args, **options)
        first, second = (
            {node.name for node in each.graph.nodes if draws(node.target) and node.target not in _WRAPPERS}
            for each in (forward, backward)
        )
        repeated = [node for node in joint.graph.nodes if node.name in first & second]
        if not first & second:
            return forward, backward
        if all(node.meta.get("recompute") == CheckpointPolicy.MUST_RECOMPUTE for node in repeated):
            raise Error("the backward pass would draw other random numbers than the forward pass", "unsupported")
        for node in repeated:
            node.meta.update(recompute=CheckpointPolicy.MUST_RECOMPUTE, ac_graph_id=0)


def annotate_replays(graph: Graph) -> None:
    """Gives the draws that are repeated the traced values that PyTorch's partitioner leaves out."""
    for node in (node for node in graph.nodes if node.target in _WRAPPERS):
        (op, *args), keywords = map_arg((node.args[_WRAPPERS[node.target] :], node.kwargs), value_of)
        with detect_fake_mode([value_of(each) for each in graph.nodes]):  # type: ignore[union-attr]
            value = op(*args, **keywords)
        # The first wrapper gives the generator's state, and then what was drawn.
        for each in [node] if node.target is run_with_rng_state else [it for it in node.users if it.args[1] == 1]:
            each.meta.setdefault("val", value)
