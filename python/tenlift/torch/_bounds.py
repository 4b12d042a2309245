"""How large symbolic integers can be. Python's have no limit, and a program's wrap at 64 bits.

A program computes an integer only if it is sure to fit, as `2 * x.shape[0] + 1` is. Python computes the others, such as
`n * n % 7`, and passes the result. If even that does not fit, that call is left to PyTorch.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import sympy
import torch
from torch._dynamo.source import TensorPropertySource
from torch.fx import GraphModule
from torch.utils._pytree import tree_leaves
from torch.utils._sympy import functions

from ._sizes import SYMBOLIC, evaluator

# No tensor that a program takes has more bytes than this, and so no size, stride or count of elements is greater.
_LARGEST_SIZE = 2**46
_OVERFLOW = 2**63
_NUMBERS = (*SYMBOLIC, int, float)


class Bounds:
    """The integers of a graph and of those within it, whose nodes have their traced values under `key`."""

    def __init__(self, module: GraphModule, key: str) -> None:
        graphs = [each.graph for each in module.modules() if isinstance(each, GraphModule)]
        self.values = {node: node.meta.get(key) for graph in graphs for node in graph.nodes}
        extents = {expr for value in tree_leaves(list(self.values.values())) for expr in _extents(value)}
        # What is no more than a size, without constant factors. `n` and `m` may be huge when `n - m` is not.
        self._small = {expr.as_coeff_Mul()[1] for expr in extents}
        self._small |= {part.as_coeff_Mul()[1] for expr in extents for part in _products(expr)}

    def fits(self, expr: Any, environment: Any) -> bool:
        """Whether an integer is sure to fit in 64 bits."""
        return bool(self._magnitude(expr, environment) < _OVERFLOW)

    def _magnitude(self, expr: Any, environment: Any) -> Any:
        """The most that the absolute value of `expr` can be."""
        factor, rest = expr.as_coeff_Mul()
        if expr.is_Integer or not rest.is_integer:
            return abs(int(expr)) if expr.is_Integer else math.inf
        bounds = environment.bound_sympy(expr)
        found = [max(abs(int(it)) if it.is_Integer else math.inf for it in (bounds.lower, bounds.upper))]
        sources = environment.var_to_sources.get(rest, ())
        if rest in self._small or any(isinstance(each, TensorPropertySource) for each in sources):
            found.append(math.ceil(abs(factor)) * _LARGEST_SIZE)
        elif expr.is_Mul:
            found.append(math.prod(self._magnitude(each, environment) for each in expr.args))
        elif expr.is_Add or isinstance(expr, functions.Min | functions.Max | sympy.Min | sympy.Max):
            found.append(sum(self._magnitude(each, environment) for each in expr.args))
        elif isinstance(expr, functions.FloorDiv | functions.Mod | functions.PythonMod | sympy.Mod):
            found.append(self._magnitude(expr.args[0 if isinstance(expr, functions.FloorDiv) else 1], environment))
        return min(found)


def _extents(value: Any) -> list[Any]:
    """The symbolic sizes, strides and count of elements of a tensor."""
    if not isinstance(value, torch.Tensor) or not value._has_symbolic_sizes_strides or value.layout != torch.strided:
        return []
    sizes, strides = (
        [each.node.expr if isinstance(each, torch.SymInt) else sympy.Integer(each) for each in numbers]
        for numbers in (value.shape, value.stride())
    )
    return [each for each in (*sizes, *strides, sympy.Mul(*sizes)) if each.free_symbols]


def _products(expr: Any) -> Iterator[Any]:
    """The products of symbols that a size is made of by adding and multiplying."""
    for part in expr.args if expr.is_Add or expr.is_Mul else ():
        if part.as_coeff_Mul()[1].is_Mul or part.as_coeff_Mul()[1].is_Pow:
            yield part
        yield from _products(part)


def guard_arguments(module: GraphModule) -> None:
    """Holds each integer argument of Dynamo's graph, such as a position, to the range of a size if it is in that now.

    A program can then do arithmetic on it. Dynamo traces again, once, if it grows beyond.
    """
    bounds = Bounds(module, "example_value")
    for number in (bounds.values[node] for node in module.graph.find_nodes(op="placeholder")):
        if _is_unbounded(number, bounds) and abs(number.node.hint) <= _LARGEST_SIZE:
            # Deciding a comparison records a guard.
            _ = bool(-_LARGEST_SIZE <= number <= _LARGEST_SIZE)


def _is_unbounded(value: Any, bounds: Bounds) -> bool:
    """Whether a value is an integer that follows from the arguments, and may not fit."""
    is_known = isinstance(value, torch.SymInt) and value.node.hint is not None
    return is_known and not bounds.fits(value.node.expr, value.node.shape_env)


def overflow_check(module: GraphModule) -> Callable[[Sequence[Any]], bool] | None:
    """A function of the inputs of Dynamo's graph: whether an op gets an integer that does not fit, if one ever can."""
    bounds = Bounds(module, "example_value")
    inputs = [bounds.values[node] for node in module.graph.find_nodes(op="placeholder")]
    places = {each.node.expr: at for at, each in enumerate(inputs) if isinstance(each, torch.SymInt)}
    checks = {}
    for node, number in bounds.values.items():
        ops = (user for user in node.users if user.op != "output" and not isinstance(bounds.values[user], _NUMBERS))
        if _is_unbounded(number, bounds) and any(ops) and number.node.expr.free_symbols <= places.keys():
            function, symbols = evaluator(number.node.expr)
            checks[number.node.expr] = function, [places[symbol] for symbol in symbols]

    def overflows(inputs: Sequence[Any]) -> bool:
        return any(abs(function(*(inputs[at] for at in taken))) >= _OVERFLOW for function, taken in checks.values())

    return overflows if checks else None
