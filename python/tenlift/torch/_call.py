"""Calling the program of a stage. Tensors cross as DLPack capsules, and outputs are written where PyTorch put them."""

import operator
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._C import _to_dlpack as to_dlpack
from torch.fx import GraphModule, Node

from .._native import Program
from ._partition import Partition, Stage
from ._translate import Translation

Caller = Callable[[Sequence[Any], Sequence[torch.Tensor]], None]

_address = torch.Tensor.data_ptr
_version = operator.attrgetter("_version")


def _run(program: Program, inputs: Sequence[Any], outputs: Sequence[torch.Tensor]) -> None:
    borrowed = [to_dlpack(each) if isinstance(each, torch.Tensor) else each for each in inputs]
    program.run_into(borrowed, list(map(to_dlpack, outputs)))


def caller(
    module: GraphModule, partition: Partition, stage: Stage, plain: Translation, parameters: set[Node]
) -> Caller:
    """A function from the inputs of `plain` and empty outputs. Those inputs that are `parameters` are frozen."""
    model, nodes = plain.model, plain.inputs
    programs: dict[int, Program] = {}

    def call(inputs: Sequence[Any], outputs: Sequence[torch.Tensor]) -> None:
        threads = torch.get_num_threads()
        if threads not in programs:
            programs[threads] = model.compile({"openmp_threads": threads}, False)
        _run(programs[threads], inputs, outputs)

    fixed = [position for position, node in enumerate(nodes) if node in parameters]
    if not fixed:
        return call
    # Every instance of a module's class shares the graph, so there is a program for each set of parameters that lives.
    frozen: dict[tuple[int, ...], tuple[Any, Program, list[int], list[Any]]] = {}

    def call_frozen(inputs: Sequence[Any], outputs: Sequence[torch.Tensor]) -> None:
        tensors = [inputs[position] for position in fixed]
        try:
            state = (torch.get_num_threads(), *map(_address, tensors), *map(_version, tensors))
        except RuntimeError:
            # A tensor that was made in inference mode has no version, so a change to it could not be seen.
            return call(inputs, outputs)
        identity = tuple(map(id, tensors))
        entry = frozen.get(identity)
        if entry is None or entry[0] != state:
            frozen.pop(identity, None)
            translation = Translation(module, partition, stage, {nodes[at]: inputs[at] for at in fixed})
            program = translation.model.compile({"openmp_threads": state[0]}, False)
            watchers = [weakref.ref(tensor, lambda _: frozen.pop(identity, None)) for tensor in tensors]
            places = {node: position for position, node in enumerate(nodes)}
            entry = frozen[identity] = (state, program, [places[node] for node in translation.inputs], watchers)
        _run(entry[1], [inputs[position] for position in entry[2]], outputs)

    return call_frozen
