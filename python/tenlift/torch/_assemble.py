"""The function that stands for a graph: PyTorch's nodes, allocations and calls of programs, as generated Python."""

from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from ._call import caller
from ._partition import Partition, Stage, layout_operand, value_of
from ._report import report
from ._sizes import evaluator, expression, is_dense, stride_order
from ._translate import Translation

# Its stubs leave out what is used here.
_guards: Any = torch._C._dynamo.guards


def assemble(module: GraphModule, allow_fallback: bool, frozen: set[int]) -> Callable[[list[Any]], Any]:
    """Compiles a graph of ATen ops. The inputs at the positions in `frozen` become constants."""
    refused: dict[Node, str] = {}
    while True:
        partition = Partition(module.graph, refused)
        translations = [Translation(module, partition, stage, {}) for stage in partition.stages]
        if not any(translation.refused for translation in translations):
            break
        for translation in translations:
            refused |= translation.refused
    report(partition.fallbacks, allow_fallback)

    parameters = {node for position, node in enumerate(module.graph.find_nodes(op="placeholder")) if position in frozen}
    assembly = _Assembly(partition)
    for stage, translation in zip(partition.stages, translations, strict=True):
        for node in stage.eager:
            assembly.copy(node)
        if stage.results:
            assembly.call(caller(module, partition, stage, translation, parameters), translation.inputs, stage)
    assembly.graph.output(map_arg(module.graph.output_node().args[0], assembly.value))
    forward = GraphModule(module, assembly.graph).forward

    def run(inputs: list[Any]) -> Any:
        return forward(*inputs)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def _allocate(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    """As `torch.empty_strided`, but with no dispatch, which takes longer than a small program does."""
    return _guards._empty_strided_cpu(shape, strides, dtype)


def _allocate_in_order(shape: Sequence[int], order: list[int], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_permuted(shape, order, dtype=dtype, device="cpu")


class _Assembly:
    """The new graph, to which views and numbers are added as they are needed."""

    def __init__(self, partition: Partition) -> None:
        self.graph = Graph()
        self._partition = partition
        self._values: dict[Any, Any] = {}

    def value(self, node: Node) -> Any:
        if node not in self._values:
            if self._partition.is_number(node):
                return self._number(value_of(node))
            self.copy(node)
        return self._values[node]

    def copy(self, node: Node) -> None:
        layout = layout_operand(node)
        self._values[node] = self.graph.node_copy(node, lambda it: self._empty(it) if it is layout else self.value(it))

    def call(self, program: Callable[..., None], inputs: list[Any], stage: Stage) -> None:
        arguments = [self.value(each) if isinstance(each, Node) else self._number(each) for each in inputs]
        outputs = []
        for node in stage.results:
            self._values[node], order = self._empty(node), stride_order(value_of(node))
            is_row_major = order == sorted(order)
            outputs.append(
                self._values[node] if is_row_major else self.graph.call_method("permute", (self._values[node], order))
            )
        self.graph.call_function(program, (arguments, outputs))

    def _empty(self, node: Node) -> Node:
        """A new tensor with the strides that PyTorch expects of `node`, or if those leave gaps, with their order."""
        like = value_of(node)
        shape = tuple(map(self._number, like.shape))
        if not is_dense(like):
            return self.graph.call_function(_allocate_in_order, (shape, stride_order(like), like.dtype))
        return self.graph.call_function(_allocate, (shape, tuple(map(self._number, like.stride())), like.dtype))

    def _number(self, number: Any) -> Any:
        expr = expression(number)
        if not isinstance(expr, sympy.Basic):
            return expr
        if expr not in self._values:
            source = self._partition.sources.get(expr)
            if source is not None and (source[0] in self._values or expr.is_Symbol):
                function, arguments = source[1], [self.value(source[0])]
            else:
                function, symbols = evaluator(expr)
                arguments = [self._number(symbol) for symbol in symbols]

            def compute(*values: Any) -> Any:
                return function(*values)

            self._values[expr] = self.graph.call_function(compute, tuple(arguments))
        return self._values[expr]
