"""PyTorch's symbolic numbers: where a call finds their values, and what they are in a traced graph."""

import functools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._sympy import functions
from torch.utils._sympy.printers import PythonPrinter

from .._errors import Error
from .._size import Size
from .._tracing import Trace

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

# The table of the value that each symbol had when it was traced. Older releases of PyTorch have only the second name.
_TRACED_VALUES = "backed_var_to_val" if hasattr(ShapeEnv, "add_backed_var_to_val") else "var_to_val"

# A node, and how a number is read from its value.
Source = tuple[Node, Callable[[Any], Any]]


def value_of(node: Node) -> Any:
    """The fake tensor, symbolic number or list of those that a node gave when it was traced."""
    return node.meta.get("val")


def expression(number: Any) -> Any:
    """A symbolic number as a SymPy expression, or as a Python number if it has turned out to be constant."""
    if not isinstance(number, SYMBOLIC):
        return number
    expr = number.node.expr
    return expr if expr.free_symbols else number.node.pytype(expr)


def hint(number: Any) -> int:
    """The value that an integer had when the graph was traced, or a large one if it depends on data."""
    known = number.node.hint if isinstance(number, torch.SymInt) else number
    return 1 << 16 if known is None else int(known)


def numbers_in(value: Any) -> Iterator[tuple[Any, Callable[[Any], Any]]]:
    """The symbolic numbers that describe a node's value, each with the way to read it from the real value."""
    if isinstance(value, SYMBOLIC):
        yield value, lambda number: number
    elif isinstance(value, torch.Tensor) and value._has_symbolic_sizes_strides and value.layout == torch.strided:
        readers = [operator.methodcaller(name, axis) for name in ("size", "stride") for axis in range(value.dim())]
        for read in [*readers, operator.methodcaller("storage_offset")]:
            if isinstance(read(value), torch.SymInt):
                yield read(value), read


def symbols_in(value: Any) -> set[Any]:
    """The symbols that a node's value depends on."""
    values = value if isinstance(value, tuple | list) else [value]
    return {symbol for each in values for number, _ in numbers_in(each) for symbol in number.node.expr.free_symbols}


def evaluator(expr: Any) -> tuple[Callable[..., Any], list[Any]]:
    """A Python function that computes `expr`, and the symbols that it takes."""
    symbols = sorted(expr.free_symbols, key=str)
    source = f"lambda {', '.join(map(str, symbols))}: {PythonPrinter().doprint(expr)}"
    return eval(source, {"math": math, "torch": torch, "inf": math.inf, "nan": math.nan}), symbols


class Sizes:
    """Symbolic numbers in one trace. Python computes what tenlift's sizes cannot express or hold, as an input.

    `fits` says whether an expression, in a shape environment, is sure to fit in 64 bits.
    """

    def __init__(
        self, trace: Trace, sources: dict[Any, Source], fits: Callable[..., bool], declare: Callable[[Any], None]
    ) -> None:
        self._trace, self._sources, self._fits, self._declare = trace, sources, fits, declare
        self._known: dict[Any, Any] = {}

    def __call__(self, number: Any) -> Any:
        """An integer as a size, and a float or a `bool` as a traced number."""
        expr = expression(number)
        if not isinstance(expr, sympy.Basic):
            return expr
        if isinstance(number, torch.SymInt):
            return self._size(expr, number.node.shape_env)
        if expr not in self._known:
            is_float = isinstance(number, torch.SymFloat)
            self._supply(expr)
            value = self._trace._builder.input(
                f"number{len(self._known)}", ("f64" if is_float else "bool", []), is_float
            )
            self._known[expr] = self._trace._wrap(value)
        return self._known[expr]

    def learn(self, symbol: Any, size: Any) -> None:
        """Notes that the program computes `symbol`, as `size`."""
        self._known[symbol] = size

    def computed(self, symbol: Any) -> Any:
        """What was learnt of `symbol`, or 0 if its node was refused."""
        return self._known.get(symbol, 0)

    def _size(self, expr: Any, environment: Any) -> Any:
        if expr.is_Integer:
            return int(expr)
        if expr not in self._known:
            size = self._composed(expr, environment)
            if size is None:
                # A size is never negative, so an integer that may be is the difference of two.
                signed = not environment.bound_sympy(expr).lower >= 0
                parts = [functions.Max(each, sympy.S.Zero) for each in (expr, -expr)] if signed else [expr]
                size = functools.reduce(operator.sub, [self._input(part, environment) for part in parts])
            self._known[expr] = size
        return self._known[expr]

    def _composed(self, expr: Any, environment: Any) -> Any:
        """`expr` in terms of the sizes for its operands, if tenlift has its operation."""
        divides = isinstance(expr, functions.FloorDiv | functions.Mod | functions.PythonMod | sympy.Mod)
        is_power = isinstance(expr, sympy.Pow | functions.PowByNatural) and expr.args[1].is_Integer
        extreme = isinstance(expr, functions.Min | functions.Max | sympy.Min | sympy.Max)
        if not (expr.is_Add or expr.is_Mul or divides or is_power or extreme):
            return None
        if not all(operand.is_integer for operand in expr.args) or not expr.free_symbols <= self._sources.keys():
            return None
        if not all(self._fits(each, environment) for each in (expr, *expr.args)):
            return None
        operands = [self._size(operand, environment) for operand in expr.args]
        if is_power:
            return math.prod([operands[0]] * operands[1]) if operands[1] >= 0 else None
        if extreme:
            return functools.reduce(least if isinstance(expr, functions.Min | sympy.Min) else greatest, operands)
        if not divides:
            return sum(operands) if expr.is_Add else math.prod(operands)
        if not known(lambda: operands[1] >= 0):
            return None
        return operands[0] // operands[1] if isinstance(expr, functions.FloorDiv) else operands[0] % operands[1]

    def _input(self, expr: Any, environment: Any) -> Size:
        name = str(expr)
        self._supply(expr)
        likely = expr.xreplace(getattr(environment, _TRACED_VALUES))
        if likely.is_Integer and likely < 2**63:
            self._trace._builder.hint(name, int(likely))
        return self._trace.size_input(name)

    def _supply(self, expr: Any) -> None:
        if expr not in self._sources and not expr.free_symbols <= self._sources.keys():
            raise Error(f"no input gives the value of {expr}", "unsupported")
        self._declare(expr)


def known(condition: Callable[[], Any]) -> bool:
    """Whether a comparison of sizes holds whatever their values are."""
    try:
        return bool(condition())
    except Error:
        return False


def least(a: Any, b: Any) -> Any:
    """The lesser of two sizes."""
    return a.minimum(b) if isinstance(a, Size) else b.minimum(a) if isinstance(b, Size) else min(a, b)


def greatest(a: Any, b: Any) -> Any:
    """The greater of two sizes."""
    return a.maximum(b) if isinstance(a, Size) else b.maximum(a) if isinstance(b, Size) else max(a, b)
