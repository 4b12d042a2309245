"""The function that stands for a graph: PyTorch's nodes, allocations and calls of programs, as generated Python."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from ._call import caller
from ._checks import number_check
from ._computed import adopt
from ._layout import has_gaps, is_dense, laid_out, stride_order, writes
from ._mutation import changed_inputs, copy_into, overlap_check
from ._partition import Contract, Partition, Stage
from ._random import annotate_replays, draw_in_place, layout_operand
from ._report import report
from ._sizes import evaluator, expression, value_of
from ._translate import Translation

# Its stubs leave out what is used here.
_guards: Any = torch._C._dynamo.guards


def assemble(module: GraphModule, allow_fallback: bool, contract: Contract) -> Callable[[list[Any]], Any]:
    """Compiles a graph of ATen ops."""
    annotate_replays(module.graph)
    refused: dict[Node, str] = {}
    while True:
        partition = Partition(module.graph, refused, contract)
        translations = [Translation(module, partition, stage, {}) for stage in partition.stages]
        if not any(translation.refused for translation in translations):
            break
        for translation in translations:
            refused |= translation.refused
    report(partition.fallbacks, allow_fallback)

    inputs, copied_back = module.graph.find_nodes(op="placeholder"), len(contract.copied_back)
    parameters = {node for position, node in enumerate(inputs) if position in contract.frozen}
    returned_views = [node for node in module.graph.output_node().all_input_nodes if node in partition.views]
    assembly = _Assembly(partition)
    for node in inputs:
        assembly.copy(node)
    changed = changed_inputs(module.graph) | {inputs[at] for at in contract.copied_back}
    if contract.is_forward and (check := overlap_check(module.graph, changed)):
        assembly.graph.call_function(check[0], tuple(map(assembly.value, check[1])))
    for stage, translation in zip(partition.stages, translations, strict=True):
        for node in (node for node in stage.eager if node.op != "placeholder"):
            if writes(node) and node not in partition.copies:
                # A view that is returned is of the storage that its base has now.
                for view in (each for each in returned_views if each < node):
                    assembly.value(view)
            assembly.copy(node)
        if stage.results or stage.updates or stage.sizes:
            assembly.call(caller(module, partition, stage, translation, parameters), translation.inputs, stage)
    outputs: Any = module.graph.output_node().args[0]
    assembly.graph.output(
        [*map_arg(outputs[:copied_back], assembly.elements), *map_arg(outputs[copied_back:], assembly.value)]
    )
    return make_boxed_func(GraphModule(module, assembly.graph).forward)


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
        # What programs wrote for the nodes whose traced strides may leave gaps.
        self._dense: dict[Node, Node] = {}

    def value(self, node: Node) -> Any:
        """The value of `node`, laid out as PyTorch traced it."""
        node = self._partition.homes.get(node, node)
        if node not in self._values:
            if self._partition.is_number(node):
                return self._number(value_of(node))
            if node in self._dense:
                like = value_of(node)
                layout = self._numbers(like.stride()), self._number(like.storage_offset())
                self._values[node] = self.graph.call_function(laid_out, (self._dense[node], *layout))
            else:
                self.copy(node)
        return self._values[node]

    def elements(self, node: Node) -> Any:
        """The value of `node`, in any layout."""
        return self._dense.get(node) or self.value(node)

    def copy(self, node: Node) -> None:
        if node in self._partition.copies:
            target, source = node.all_input_nodes[0], node.all_input_nodes[-1]
            self._values[node] = self.graph.call_function(copy_into, (self.value(target), self.elements(source)))
            return
        layout = layout_operand(node)
        self._values[node] = self.graph.node_copy(node, lambda it: self._empty(it) if it is layout else self.value(it))
        if layout is not None and has_gaps(value_of(layout)):
            draw_in_place(self._values[node])

    def call(self, program: Callable[..., Any], inputs: list[Any], stage: Stage) -> None:
        for check, numbers in filter(None, map(number_check, stage.compiled)):
            self.graph.call_function(check, tuple(map(self.value, numbers)))
        updated = {node: self._in_memory_order(self.value(node), node) for node in stage.updates}
        arguments = [
            updated.get(it) or self.elements(it) if isinstance(it, Node) else self._number(it) for it in inputs
        ]
        if stage.allocates:
            return self._adopt(self.graph.call_function(program, (arguments, [])), stage)
        outputs = []
        for node in stage.results:
            like, order = value_of(node), stride_order(value_of(node))
            if is_dense(like):
                output = self._values[node] = self._empty(node)
            else:
                shape = self._numbers(like.shape)
                output = self._dense[node] = self.graph.call_function(_allocate_in_order, (shape, order, like.dtype))
            outputs.append(self._in_memory_order(output, node))
        sizes = [self.graph.call_function(_allocate, ((len(stage.sizes),), (1,), torch.int64))] if stage.sizes else []
        self.graph.call_function(program, (arguments, [*outputs, *updated.values(), *sizes]))
        for vector in sizes:
            self._read_sizes(vector, stage)

    def _adopt(self, arrays: Node, stage: Stage) -> None:
        """Takes the outputs that a program allocated."""
        self._read_sizes(self.graph.call_function(operator.getitem, (arrays, -1)), stage)
        for position, node in enumerate([*stage.results, *stage.updates]):
            like = value_of(node)
            output = self.graph.call_function(adopt, (arrays, position, like.dtype, stride_order(like)))
            if position < len(stage.results):
                self._dense[node] = output
            else:
                self.graph.call_function(copy_into, (self.value(node), output))

    def _read_sizes(self, vector: Node, stage: Stage) -> None:
        sizes = self.graph.call_method("tolist", (vector,))
        for position, symbol in enumerate(stage.sizes):
            self._values[symbol] = self.graph.call_function(operator.getitem, (sizes, position))

    def _in_memory_order(self, tensor: Node, like: Node) -> Node:
        order = stride_order(value_of(like))
        return tensor if order == sorted(order) else self.graph.call_method("permute", (tensor, order))

    def _empty(self, node: Node) -> Node:
        """A new tensor with the strides that PyTorch expects of `node`."""
        like = value_of(node)
        return self.graph.call_function(
            _allocate, (self._numbers(like.shape), self._numbers(like.stride()), like.dtype)
        )

    def _numbers(self, numbers: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(map(self._number, numbers))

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
