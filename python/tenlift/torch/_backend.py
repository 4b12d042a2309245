"""The entry point: options, and the way through AOTAutograd."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.schemas import PlainTensorMeta
from torch._guards import TracingContext
from torch.fx import GraphModule

from .._errors import Error
from ._assemble import assemble
from ._decompose import decompositions
from ._layout import keep_storages
from ._random import split_passes

_DEFAULTS = {"fallback": True, "freezing": False}
_REPLACES_STORAGE = re.compile(r"\b(set_|shallow_copy_data_|resize_storage_bytes_)\b")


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

    def training(graph: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        return assemble(graph, chosen["fallback"])

    def inference(graph: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        context = TracingContext.try_get()
        metadata = context and context.fw_metadata
        if not metadata:
            return assemble(graph, chosen["fallback"])
        frozen = _parameters(metadata) if chosen["freezing"] else set()
        return assemble(graph, chosen["fallback"], frozen, len(metadata.mutated_inp_runtime_indices))

    # AOTAutograd copies changes back into inputs after the call. But it cannot do `parameter.data = ...` for us, so a
    # graph with that keeps its changes, as ops at its end.
    replaces_storage = any(_REPLACES_STORAGE.search(str(node.target)) for node in module.graph.nodes)
    keep_storages(module)
    _drop_undefined(module)
    compiler: Any = aot_autograd(
        fw_compiler=training,
        bw_compiler=training,
        inference_compiler=inference,
        decompositions=decompositions(),
        partition_fn=split_passes,
        keep_inference_input_mutations=replaces_storage,
    )
    return compiler(module, example_inputs)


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


def _parameters(metadata: Any) -> set[int]:
    """The positions of the inputs that are parameters or buffers of a module, and that the graph does not change."""
    # A tensor subclass is several inputs of the graph, so the positions would not be those of its placeholders.
    if not all(isinstance(each, PlainTensorMeta) for each in metadata.subclass_inp_meta):
        return set()
    inputs = enumerate(metadata.input_info)
    return set(metadata.static_input_indices) - {at for at, it in inputs if it.mutation_type.name != "NOT_MUTATED"}
