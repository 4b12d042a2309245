"""The entry point: options, and the way through AOTAutograd."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.schemas import PlainTensorMeta
from torch._guards import TracingContext
from torch.fx import GraphModule

from .._errors import Error
from ._assemble import assemble
from ._bounds import guard_arguments, overflow_check
from ._decompose import decompositions
from ._foreach import order_aliased_updates
from ._interpolate import interpolate_by_axis
from ._layout import keep_storages
from ._mutation import OverlapError, changed_inputs, placement_check, save_old_values
from ._partition import Contract
from ._random import keeping_unused_draws, separate_bernoullis, split_passes
from ._report import Fallback, report
from ._saved import save_channels_last
from ._table import aten

_DEFAULTS = {"fallback": True, "freezing": False}


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """Compiles a graph that Dynamo captured. The options are `fallback` and `freezing`; `mode` changes nothing."""
    chosen = {**_DEFAULTS, **(options or {})}
    for name, value in chosen.items():
        if name not in _DEFAULTS or not isinstance(value, bool):
            raise Error(
                f"the option {name}={value!r} is refused: there are fallback and freezing, each a bool", "input"
            )

    may_overlap = is_merged = False

    def forward(graph: GraphModule, _: Sequence[Any], saves: bool) -> Callable[..., Any]:
        nonlocal may_overlap, is_merged
        contract = _contract(chosen["freezing"] and not saves, saves)
        may_overlap = bool(contract.copied_back or changed_inputs(graph.graph))
        # AOTAutograd makes one input of those that overlap.
        is_merged = bool(metadata := _metadata()) and len(metadata.input_info) < len(example_inputs)
        return assemble(graph, chosen["fallback"], contract)

    def in_pytorch(reason: str) -> Callable[..., Any]:
        report([Fallback("a whole graph", reason, "")], chosen["fallback"])
        return module.forward

    guard_arguments(module)
    order_aliased_updates(module)
    keep_storages(module)
    _drop_undefined(module)
    interpolate_by_axis(module)
    separate_bernoullis(module)
    compiler: Any = aot_autograd(
        fw_compiler=functools.partial(forward, saves=True),
        bw_compiler=lambda graph, _: assemble(graph, chosen["fallback"], Contract()),
        inference_compiler=functools.partial(forward, saves=False),
        decompositions=decompositions(module),
        partition_fn=_passes,
        keep_inference_input_mutations=True,
    )
    try:
        with keeping_unused_draws():
            compiled = compiler(module, example_inputs)
    except RuntimeError as error:
        if "mutation on a view chain" not in str(error):
            raise
        return in_pytorch("it writes through `as_strided` together with another view")
    check_places = placement_check(module.graph) if is_merged else None
    overflows = overflow_check(module)

    def checked(*inputs: Any) -> Any:
        if overflows and overflows(inputs):
            return in_pytorch("an op takes an integer that does not fit in 64 bits")(*inputs)
        try:
            if check_places:
                check_places(inputs)
            return compiled(*inputs)
        except OverlapError:
            reason = "it changes an input, and its inputs do not overlap as they did when it was traced"
        return in_pytorch(reason)(*inputs)

    return checked if may_overlap or overflows else compiled


def _passes(joint: GraphModule, *args: Any, **options: Any) -> tuple[GraphModule, GraphModule]:
    """The forward and backward graphs."""
    # In training, the gradient of batch norm takes the running statistics and does not read them. They need no saving.
    for node in joint.graph.find_nodes(op="call_function", target=aten.native_batch_norm_backward.default):
        if node.args[7]:
            node.args = (*node.args[:3], None, None, *node.args[5:])
    forward, backward = split_passes(joint, *args, **options)
    save_channels_last(forward, backward, options["num_fwd_outputs"])
    save_old_values(forward, backward, options["num_fwd_outputs"])
    return forward, backward


def _drop_undefined(module: GraphModule) -> None:
    """Returns `None` for attention weights that were not asked for, as eager does. They are traced as a tensor."""
    output = module.graph.output_node()
    for node in output.all_input_nodes:
        if node.target is operator.getitem and node.args[1] == 1:
            call = node.all_input_nodes[0]
            is_unwanted = call.args[10:11] == (False,) or call.kwargs.get("need_weights") is False
            if "_native_multi_head_attention" in str(call.target) and is_unwanted:
                output.replace_input_with(node, None)  # type: ignore[arg-type]
                module.recompile()


def _metadata() -> Any:
    """What AOTAutograd knows of the forward graph that is being compiled, if anything."""
    context = TracingContext.try_get()
    return context and context.fw_metadata


def _contract(freezes: bool, saves: bool) -> Contract:
    """That of the forward graph that is being compiled."""
    metadata = _metadata()
    # A tensor subclass is several inputs of the graph, so the positions would not be those of its placeholders.
    if not metadata or not all(isinstance(each, PlainTensorMeta) for each in metadata.subclass_inp_meta):
        return Contract(is_forward=True, saves=saves)
    changed = {at for at, it in enumerate(metadata.input_info) if it.mutation_type.name != "NOT_MUTATED"}
    parameters = set(metadata.static_input_indices) - changed if freezes else set()
    # An op with effects adds a token before the inputs and the outputs.
    return Contract(parameters, () if metadata.tokens else metadata.mutated_inp_runtime_indices, True, saves)
