"""The entry point: options, and the way through AOTAutograd."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._guards import TracingContext
from torch.fx import GraphModule

from .._errors import Error
from ._assemble import assemble
from ._table import decompositions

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

    def training(graph: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        return assemble(graph, chosen["fallback"], frozen=set())

    def inference(graph: GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
        return assemble(graph, chosen["fallback"], frozen=_parameters() if chosen["freezing"] else set())

    compiler: Any = aot_autograd(
        fw_compiler=training,
        bw_compiler=training,
        inference_compiler=inference,
        decompositions=decompositions(),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=False,
    )
    return compiler(module, example_inputs)


def _parameters() -> set[int]:
    """The positions of the inputs that are parameters or buffers of a module, and that the graph does not change."""
    context = TracingContext.try_get()
    metadata = context and context.fw_metadata
    # A tensor subclass is several inputs of the graph, so the positions would not be those of its placeholders.
    if not metadata or any(
        not isinstance(it, torch._functorch._aot_autograd.schemas.PlainTensorMeta) for it in metadata.subclass_inp_meta
    ):
        return set()
    return set(metadata.static_input_indices) - set(metadata.mutated_inp_runtime_indices)
