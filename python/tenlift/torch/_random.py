"""Random ops. PyTorch's generator draws them all, so that a seeded run matches eager."""

from collections import Counter
from typing import Any

import torch
from torch._functorch import config
from torch._functorch.compile_utils import rand_ops
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import detect_fake_mode
from torch._inductor import config as inductor_config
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


def keeping_unused_draws() -> Any:
    """A context in which AOTAutograd keeps a draw that nothing uses, since that still moves the generator on.

    PyTorch's removal of dead code asks this setting of Inductor's, whatever the backend is.
    """
    return inductor_config.patch(fallback_random=True)


def separate_bernoullis(module: GraphModule) -> None:
    """Gives `torch.bernoulli(x, p)` a contiguous `x`, in a graph that Dynamo captured and those within it.

    It draws in that order whatever the layout of `x`, while `x.bernoulli_(p)` draws in the order of memory. AOTAutograd
    makes one op of both, which `bernoulli` below takes for the second.
    """
    for each in (each for each in module.modules() if isinstance(each, GraphModule)):
        for node in list(each.graph.nodes):
            is_call = node.target in ("bernoulli", torch.bernoulli, aten.bernoulli, aten.bernoulli.p)
            if is_call and node.op.startswith("call") and (len(node.args) > 1 or "p" in node.kwargs):
                x = node.args[0] if node.args else node.kwargs["input"]
                with each.graph.inserting_before(node):
                    node.replace_input_with(x, each.graph.call_method("contiguous", (x,)))
                each.recompile()


def _mask(x: torch.Tensor, p: float, dtype: torch.dtype, **options: Any) -> Any:
    """Draws in the order of the memory of `x`, by an op that needs only its shape."""
    order = stride_order(torch.empty_like(x))
    mask = aten.bernoulli.p(x.new_empty([x.size(axis) for axis in order], dtype=dtype), p, **options)
    return mask if order == sorted(order) else mask.permute([order.index(axis) for axis in range(x.dim())])


def bernoulli(x: torch.Tensor, p: float, **options: Any) -> Any:
    """The new value of `x` after `x.bernoulli_(p)`."""
    order = stride_order(torch.empty_like(x))
    return NotImplemented if order == sorted(order) else _mask(x, p, x.dtype, **options)


def _normal(empty: torch.Tensor, *args: Any, **options: Any) -> torch.Tensor:
    return empty.normal_(*args, **options).clone()


def draw_in_place(call: Node) -> None:
    """Has a call that stands for `x.normal_()` draw into its new, empty `x`, and not into a dense copy of that.

    Eager draws by another method if `x` has gaps.
    """
    op: Any = call.target

    def wrapped(*args: Any, **options: Any) -> Any:
        return op(*args[: _WRAPPERS[op]], _normal, *args[_WRAPPERS[op] + 1 :], **options)

    if op is aten.normal_functional.default:
        call.target = _normal
    elif op in _WRAPPERS and call.args[_WRAPPERS[op]] is aten.normal_functional.default:
        call.target = wrapped


def dropout(x: torch.Tensor, p: float, train: bool | None) -> Any:
    """Draws the mask as eager does."""
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    if p == 1:
        # Eager draws nothing for this.
        return x * 0.0, torch.zeros_like(x, dtype=torch.bool)
    mask = _mask(x, 1 - p, torch.bool)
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
        _drop_unused_repeats(forward, backward)
        first, second = (
            {node.name for node in each.graph.nodes if _is_bare_draw(node)} for each in (forward, backward)
        )
        repeated = [node for node in joint.graph.nodes if node.name in first & second]
        if not first & second:
            return forward, backward
        if all(node.meta.get("recompute") == CheckpointPolicy.MUST_RECOMPUTE for node in repeated):
            raise Error("the backward pass would draw other random numbers than the forward pass", "unsupported")
        for node in repeated:
            node.meta.update(recompute=CheckpointPolicy.MUST_RECOMPUTE, ac_graph_id=0)


def _is_bare_draw(node: Node) -> bool:
    """Whether a node draws without restoring the generator. The CPU's attention is tagged so, but has no dropout."""
    is_attention = node.target is aten._scaled_dot_product_flash_attention_for_cpu.default
    return draws(node.target) and node.target not in _WRAPPERS and not is_attention


def _drop_unused_repeats(forward: GraphModule, backward: GraphModule) -> None:
    """The partitioner gives the backward pass every draw that it could make, even one that it does not use."""
    drawn = {node.name for node in forward.graph.nodes if draws(node.target)}
    backward.graph.eliminate_dead_code(lambda node: node.name not in drawn and node.is_impure())
    backward.recompile()


def annotate_replays(graph: Graph) -> None:
    """Gives the draws that are repeated the traced values that PyTorch's partitioner leaves out."""
    for node in (node for node in graph.nodes if node.target in _WRAPPERS):
        (op, *args), keywords = map_arg((node.args[_WRAPPERS[node.target] :], node.kwargs), value_of)
        with detect_fake_mode([value_of(each) for each in graph.nodes]):  # type: ignore[union-attr]
            value = op(*args, **keywords)
        # The first wrapper gives the generator's state, and then what was drawn.
        for each in [node] if node.target is run_with_rng_state else [it for it in node.users if it.args[1] == 1]:
            each.meta.setdefault("val", value)
