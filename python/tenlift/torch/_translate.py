"""Tracing the compiled nodes of a stage into one tenlift graph."""

import contextlib
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch._C import _to_dlpack as to_dlpack
from torch._ops import OpOverload
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg

from .._errors import Error
from .._native import Program
from .._registry import apply
from .._tracer import Tracer
from .._tracing import Trace
from . import _computed
from ._bounds import Bounds
from ._checks import number_check
from ._layout import stride_order
from ._partition import Partition, Stage, is_ignored, obstacle, source_of
from ._sizes import SYMBOLIC, Sizes, value_of
from ._table import DTYPES, TRANSLATIONS, Result
from .translations._support import cast, filled

# What these say of a new tensor is in its traced type already.
_OPTIONS = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking", "requires_grad"}


class Translation:
    """The graph of one stage, with the tensors in `constants` built in.

    `inputs` lists what a call must supply: nodes, and expressions of symbols. `refused` has the nodes that could not
    be translated; if there are any, the graph is of no use.
    """

    def __init__(self, module: GraphModule, partition: Partition, stage: Stage, constants: Mapping[Node, Any]) -> None:
        self.inputs: list[Any] = []
        self.refused: dict[Node, str] = {}
        self._module, self._partition, self._constants = module, partition, constants
        self._values: dict[Node, Any] = {}
        self._source, self._updates = "", stage.updates
        self._symbols = {node: symbol for symbol, node in stage.sizes.items()}
        with Trace("torch") as self._trace:
            self._size = Sizes(self._trace, partition.sources, Bounds(module, "val").fits, self.inputs.append)
            for node in stage.compiled:
                self._compute(node)
            results = {node.name: self._in_memory_order(node, node) for node in stage.results}
            results |= {f"new_{old.name}": self._in_memory_order(new, old) for old, new in stage.updates.items()}
            if stage.sizes:
                results = _computed.outputs(results, list(map(self._size.computed, stage.sizes)), stage.allocates)
                for symbol in stage.sizes.keys() & _computed.needed_early(stage.compiled, self.inputs):
                    self.refused.setdefault(stage.sizes[symbol], "Python needs the size of its result")
        self._model = self._trace._finish(results)

    def compile(self, threads: int) -> Program:
        """The program, unless it would hold stand-ins for nodes that were refused."""
        for node, reason in self.refused.items():
            raise Error(f"{node.target} cannot be compiled: {reason}", "unsupported")
        return self._model.compile({"openmp_threads": threads}, False)

    def _in_memory_order(self, node: Node, like: Node) -> Any:
        return _permuted(self._value(node), stride_order(value_of(like)))

    def _input(self, node: Node) -> Any:
        """An input that is updated in place comes as its output does, with its axes in the order of memory."""
        expected = self._expected(value_of(node))
        order = stride_order(value_of(node)) if node in self._updates else range(len(expected.shape))
        given = self._trace.input(node.name, expected.dtype, tuple(expected.shape[axis] for axis in order))
        self.inputs.append(node)
        return _permuted(given, [order.index(axis) for axis in range(len(order))])

    def _value(self, node: Node) -> Any:
        if node not in self._values:
            value = value_of(node)
            if node in self._partition.views:
                self._compute(node)
            elif node.op == "get_attr":
                self._values[node] = self._attribute(self._module, node)
            elif node in self._constants:
                self._values[node] = self._constant(self._constants[node])
            elif isinstance(value, torch.Tensor):
                self._values[node] = self._input(node)
            else:
                self._values[node] = self._size(value)
        return self._values[node]

    def _attribute(self, module: GraphModule, node: Node) -> Any:
        attribute = operator.attrgetter(str(node.target))(module)
        return self._function(attribute) if isinstance(attribute, GraphModule) else self._constant(attribute)

    def _constant(self, tensor: torch.Tensor) -> Tracer:
        with torch._subclasses.fake_tensor.unset_fake_temporarily():
            # The copy resolves a negative bit. Exporting the tensor itself would look like a write to a `Watch`.
            return self._trace._lift(to_dlpack(tensor.detach().clone(memory_format=torch.contiguous_format)))

    def _expected(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return Result(DTYPES[value.dtype], tuple(map(self._size, value.shape)))
        return [self._expected(item) for item in value] if isinstance(value, tuple | list) else None

    def _compute(self, node: Node) -> None:
        args, keywords = map_arg((node.args, node.kwargs), self._value)
        try:
            self._values[node] = self._call(node, args, keywords)
        except Error as error:
            # The rest is still traced, so that one pass finds every node that is refused. The graph is then dropped.
            self.refused[node] = str(error).removeprefix(f"{self._source}: ")
            self._values[node] = _stand_in(self._expected(value_of(node)))

    def _call(self, node: Node, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
        if node.target is operator.getitem:
            return args[0][args[1]]
        self._source = f"{source_of(node)} {node.name}".lstrip()
        self._trace.set_source(self._source)
        if isinstance(node.target, OpOverload):
            parameters = node.target._schema.arguments
            args = [*args, *(keywords.get(each.name, each.default_value) for each in parameters[len(args) :])]
            if node.target.namespace in ("aten", "prims"):
                args = [arg for arg, each in zip(args, parameters, strict=True) if each.name not in _OPTIONS]
        if node in self._symbols:
            return _computed.compute(node, args, self._symbols[node], self._trace, self._size)
        expected = self._expected(value_of(node))
        results = TRANSLATIONS[node.target](expected, *args)
        if not isinstance(expected, list):
            return _conformed(results, expected)
        if not isinstance(results, tuple | list) or len(results) != len(expected):
            raise Error(f"its translation does not give {len(expected)} results", "unsupported")
        read = {user.args[1] if user.target is operator.getitem else None for user in node.users}
        return [_conformed(results[at], each) if read & {at, None} else None for at, each in enumerate(expected)]

    def _function(self, module: GraphModule) -> Any:
        """A branch or a loop body, as a function of traced values."""
        # A subgraph cannot add inputs, so its sizes are found now.
        for graph in (each.graph for each in module.modules() if isinstance(each, GraphModule)):
            for value in torch.utils._pytree.tree_leaves([value_of(node) for node in graph.nodes]):
                for number in value.shape if isinstance(value, torch.Tensor) else [value]:
                    # One that depends on data inside the subgraph is refused when it is met there.
                    with contextlib.suppress(Error):
                        self._size(number)

        def function(*operands: Any) -> Any:
            values = dict(zip(module.graph.find_nodes(op="placeholder"), operands, strict=True))
            for node in module.graph.nodes:
                value = value_of(node)
                if node.op == "get_attr":
                    values[node] = self._attribute(module, node)
                elif node.op == "call_function" and isinstance(value, (*SYMBOLIC, int, float)):
                    values[node] = self._size(value)
                elif node.op == "call_function" and not is_ignored(node):
                    if reason := obstacle(node):
                        raise Error(f"{node.target} is inside it, and {reason}", "unsupported")
                    if number_check(node):
                        raise Error(f"{node.target} is inside it, with a number that may not fit", "unsupported")
                    values[node] = self._call(node, *map_arg((node.args, node.kwargs), values.__getitem__))
            return map_arg(module.graph.output_node().args[0], values.__getitem__)

        return function


def _permuted(x: Any, order: list[int]) -> Any:
    return x if order == sorted(order) else apply("permute_dims", x, order)


def _stand_in(expected: Any) -> Any:
    return [_stand_in(each) for each in expected] if isinstance(expected, list) else expected and filled(expected, 0)


def _conformed(value: Any, expected: Any) -> Any:
    """`value` with the dtype and shape that PyTorch gives it."""
    if isinstance(expected, list):
        return [_conformed(*pair) for pair in zip(value, expected, strict=True)]
    if expected is None:
        return None
    if value is None:
        raise Error("its translation gives no value for a result that is used", "unsupported")
    value = cast(value, expected.dtype)
    return value if repr(value.shape) == repr(expected.shape) else apply("broadcast_to", value, expected.shape)
