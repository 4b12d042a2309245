"""Stand-ins for the numbers and sizes that vary between the calls of a jitted function.

A stand-in knows its value in the call that is being traced, and does whatever that value would. What differs is how
many other calls the trace then serves:

- Arithmetic that the graph can repeat gives another stand-in. The guard checks that it will not overflow or raise.
- A comparison gives a real `bool`, and the guard checks that a later call has the same outcome.
- Anything else, such as `range(n)` or `f"{n}"`, *fixes* the variables that the number came from. The function is then
  traced again with their real values.
"""

from __future__ import annotations

import contextlib
import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from . import _dtypes, _native
from ._errors import Error, TracingError
from ._guard import Guard
from ._size import from_native
from ._tracer import Tracer
from ._tracing import Trace, current

# A symbolic size is at most this, and so is an integer if it can be. Most arithmetic on them then needs no guard.
SMALL = 2**31 - 1
INT64 = range(-(2**63), 2**63)
_LARGEST_AXIS = 2**46
_EXACT_IN_A_FLOAT = 2**53


@dataclass(frozen=True)
class _Operator:
    apply: Callable[..., Any]
    # How Python writes it, and the op that computes it.
    sign: str
    op: str
    # The greatest magnitude of an integer result, from those of the operands.
    bound: Callable[[float, float], float] = lambda a, b: math.inf


_OPERATORS = {
    "add": _Operator(operator.add, "+", "add", operator.add),
    "sub": _Operator(operator.sub, "-", "subtract", operator.add),
    "mul": _Operator(operator.mul, "*", "multiply", operator.mul),
    "truediv": _Operator(operator.truediv, "/", "divide"),
    "floordiv": _Operator(operator.floordiv, "//", "floor_divide", lambda a, b: a),
    "mod": _Operator(operator.mod, "%", "remainder", lambda a, b: b),
    "pow": _Operator(operator.pow, "**", "general_pow"),
    "and": _Operator(operator.and_, "&", "bitwise_and", operator.add),
    "or": _Operator(operator.or_, "|", "bitwise_or", operator.add),
    "xor": _Operator(operator.xor, "^", "bitwise_xor", operator.add),
    "lshift": _Operator(operator.lshift, "<<", "bitwise_left_shift"),
    "rshift": _Operator(operator.rshift, ">>", "bitwise_right_shift", lambda a, b: a),
}
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
# What the graph can do, bit for bit as NumPy does, to a number and an array that the function closes over.
_UFUNCS = {np.add: "add", np.subtract: "sub", np.multiply: "mul", np.divide: "truediv"}


@dataclass(eq=False)
class Step:
    """All that is known of one stand-in."""

    tape: Tape
    value: Any
    # The positions of the call's numbers that it depends on.
    variables: frozenset[int]
    # Its variable in the guard, and for an integer, its greatest magnitude.
    name: str = ""
    bound: float = math.inf
    # The same number as a size, if it is one.
    size: _native.Int | None = None
    # How the graph computes it: an op of steps and constants.
    op: str = ""
    operands: list[Any] = field(default_factory=list)
    lowered: _native.Value | None = None

    def fixed(self) -> Any:
        """The value, which the trace now holds for alone."""
        self.tape.fixed |= self.variables
        return self.value

    def as_size(self) -> Any:
        """This as the extension takes a size."""
        return self.size if self.size is not None and current() is self.tape.trace else operator.index(self.fixed())


def step_of(value: Any) -> Step | None:
    """The step behind `value`, if it is a stand-in."""
    return object.__getattribute__(value, "_step") if issubclass(type(value), _native.StandIn) else None


def present(value: Any) -> Any:
    """The value of a stand-in in this call, or else `value`. Nothing that a later call uses may depend on it."""
    return step.value if (step := step_of(value)) else value


def fixed(value: Any) -> Any:
    """The value of a stand-in, which is fixed by this, or else `value`."""
    return step.fixed() if (step := step_of(value)) else value


def not_below_zero(number: Any) -> Any:
    """`max(number, 0)`, with no comparison if it is a size."""
    if (step := step_of(number)) and step.size is not None and step.tape.trace:
        return step.tape.size(_native.Int.apply("max", step.size, 0), step.bound)
    return number.maximum(0) if hasattr(number, "maximum") else max(number, 0)


class Tape:
    """The stand-ins of one trace, and what the function has needed of them."""

    def __init__(self, trace: Trace) -> None:
        # `None` once the trace has ended. A stand-in that the function has stored is then just its value.
        self.trace: Trace | None = trace
        self.guard = Guard()
        # The variables whose values were used, and those that were compared.
        self.fixed: frozenset[int] = frozenset()
        self.tested: frozenset[int] = frozenset()
        # The value of each symbol in this call.
        self.symbols: dict[str, int] = {}
        self._builder = trace._builder
        self._sizes: dict[_native.Int, Any] = {}

    def close(self) -> None:
        """Lets go of the graph, whose constants a stored stand-in would otherwise keep."""
        self.trace = None
        del self._builder

    def argument(self, value: float, position: int, leaf: int, bound: float, lowered: _native.Value) -> Any:
        """A stand-in for the number that is this leaf of the arguments."""
        return _stand_in(Step(self, value, frozenset([position]), f"n{leaf}", bound, lowered=lowered))

    def size(self, size: Any, bound: float = _LARGEST_AXIS) -> Any:
        """A stand-in for one of the extension's sizes, unless it is a constant, or depends on data."""
        if type(size) is not _native.Int or size.is_computed:
            return from_native(size)
        if size not in self._sizes:
            formula = self._builder.formula(size)
            variables = frozenset(map(int, re.findall(r"\bs(\d+)", formula)))
            is_symbol = str(size) in self.symbols
            name, bound = (str(size), SMALL) if is_symbol else (self.guard.define(formula), bound)
            value = self.guard.evaluate(formula, self.symbols)
            self._sizes[size] = _stand_in(Step(self, value, variables, name, bound, size))
        return self._sizes[size]

    def _step(self, value: Any) -> Step | None:
        """A step of this tape for a stand-in, a number or an array, if there can be one."""
        if step := step_of(value):
            return step if step.tape is self else None
        if type(value) is np.ndarray or isinstance(value, np.generic):
            return Step(self, value.copy(), frozenset()) if _dtypes.native_name(value.dtype) else None
        if type(value) not in (bool, int, float) or (type(value) is int and value not in INT64):
            return None
        value = int(value) if type(value) is bool else value
        size: Any = value if type(value) is int and abs(value) <= SMALL else None
        return Step(self, value, frozenset(), self.guard.constant(value), abs(value), size)

    def compare(self, name: str, left: Any, right: Any) -> Any:
        """The outcome of a comparison, which the guard checks unless it is the same in every call."""
        compare, a, b = getattr(operator, name), self._step(left), self._step(right)
        if not (a and b and a.name and b.name):
            return compare(fixed(left), fixed(right))
        outcome = compare(a.value, b.value)
        if type(a.value) is int and not b.variables and a.bound < abs(b.value):
            return outcome
        if a.size is not None and b.size is not None:
            with contextlib.suppress(TracingError):
                return compare(from_native(a.size), from_native(b.size))
        self.tested |= a.variables | b.variables
        self.guard.require(f"{'' if outcome else 'not '}{a.name} {_COMPARISONS[name]} {b.name}")
        return outcome

    def arithmetic(self, name: str, left: Any, right: Any) -> Any:
        """A stand-in for the result of an operator, or else the result itself."""
        rule, a, b = _OPERATORS[name], self._step(left), self._step(right)
        step = None
        if a and b:
            with contextlib.suppress(ArithmeticError, TypeError, ValueError):
                value = rule.apply(present(left), present(right))
                step = Step(self, value, a.variables | b.variables, op=rule.op, operands=[a, b])
        if step is None or not (self._on_numbers if step.operands[0].name and step.operands[1].name else _on_arrays)(
            name, step
        ):
            return rule.apply(fixed(left), fixed(right))
        return step.value if isinstance(step.size, int) else _stand_in(step)

    def _on_numbers(self, name: str, step: Step) -> bool:
        """Completes `step` if the graph can compute it, and has the guard check that it will be right."""
        rule, guard, (a, b) = _OPERATORS[name], self.guard, step.operands
        integers = [it for it in (a, b) if type(it.value) is int]
        if type(step.value) is not float and (type(step.value) is not int or step.value not in INT64):
            return False
        # `10**-n` must be the nearest float, which the graph's power may miss by a bit. Few values of `n` make sense.
        if name == "pow" and len(integers) == 2 and b.variables and b.value < 0:
            return False
        # Python divides integers exactly, and rounds once.
        if name == "truediv" and len(integers) == 2:
            if any(abs(it.value) > _EXACT_IN_A_FLOAT for it in integers):
                return False
            for large in (it for it in integers if it.bound > _EXACT_IN_A_FLOAT):
                guard.require(f"abs({large.name}) <= {_EXACT_IN_A_FLOAT}")
        if name in ("pow", "lshift", "rshift") and len(integers) == 2 and b.variables:
            self.compare("ge", _stand_in(b), 0)
        step.name = guard.define(f"{a.name} {rule.sign} {b.name}")
        if name == "pow" and type(step.value) is float:
            guard.require(f"type({step.name}) is float")
        elif name in ("truediv", "floordiv", "mod") and b.variables and not self._is_positive(b):
            guard.require(f"{b.name} != 0")
        if type(step.value) is int:
            step.bound = rule.bound(a.bound, b.bound)
            if step.bound >= 2**63:
                step.bound = 2**63
                guard.require(f"{INT64.start} <= {step.name} < {INT64.stop}")
            step.size = _as_size(name, a.size, b.size)
        return True

    def _is_positive(self, step: Step) -> bool:
        less_one = None if step.size is None else _native.Int.apply("-", step.size, 1)
        return isinstance(less_one, _native.Int) and less_one.is_non_negative(2)

    def lower(self, root: Step) -> _native.Value:
        """The value of the graph that computes a step. It is weak, unless it is an array."""
        pending = [root]
        while pending:
            step = pending[-1]
            if self._is_lowered(step):
                pending.pop()
            elif missing := [it for it in step.operands if not self._is_lowered(it)]:
                pending += missing
            else:
                step.lowered = self._computed(step)
        assert root.lowered is not None
        return root.lowered

    def _is_lowered(self, step: Step) -> bool:
        """A value is of no use once the subgraph that it was made in has ended."""
        try:
            return step.lowered is not None and bool(self._builder.type_of(step.lowered))
        except Error:
            return False

    def _computed(self, step: Step) -> _native.Value:
        builder, op, operands = self._builder, step.op, [it.lowered for it in step.operands]
        if not step.name:
            if not operands:
                return builder.constant(step.value)
            operands = [builder.apply("astype", [it, _dtypes.to_name(step.value.dtype)])[0] for it in operands]
        elif not operands:
            return builder.number(step.size if step.variables else step.value)
        elif type(step.value) is float and step.op == "general_pow":
            operands[0] = builder.apply("multiply", [operands[0], 1.0])[0]
            # `pow` makes these a product and a quotient, which are correctly rounded.
            exponent = step.operands[1]
            op = "pow" if not exponent.variables and exponent.value in (2, -1) else op
        result = builder.apply(op, operands)[0]
        # The compiler may fuse a product into a sum and round once, which Python never does. This comes between.
        is_product = op in ("multiply", "pow") and type(step.value) is not int
        return builder.apply("copysign", [result, result])[0] if is_product else result


def _on_arrays(name: str, step: Step) -> bool:
    return name in _UFUNCS.values() and getattr(step.value, "dtype", None) in (np.float32, np.float64)


def _as_size(name: str, a: Any, b: Any) -> Any:
    if a is None or b is None:
        return None
    if name != "pow":
        return _native.Int.apply(_OPERATORS[name].sign, a, b)
    product: Any = 1 if isinstance(b, int) and b < 64 else None
    for _ in range(0 if product is None else b):
        product = _native.Int.apply("*", product, a)
    return product


def _stand_in(step: Step) -> Any:
    made = (_Number if step.name else _Array)()
    object.__setattr__(made, "_step", step)
    return made


def _fixing(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*map(fixed, operands))


def _binary(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: Any, other: Any, *modulus: Any) -> Any:
        tape, operands = self._step.tape, (other, self) if is_reflected else (self, other)
        if isinstance(other, Tracer) or other is None or (name in ("eq", "ne") and type(other) is str):
            return NotImplemented
        if modulus or tape.trace is None:
            return (pow if modulus else getattr(operator, f"__{name}__"))(*map(fixed, (*operands, *modulus)))
        return (tape.compare if name in _COMPARISONS else tape.arithmetic)(name, *operands)

    return method


class _Number(_native.StandIn):
    """Stands in for an `int` or a `float`, even to `isinstance`."""

    __slots__ = ("_step",)

    def __getattribute__(self, name: str) -> Any:
        step = object.__getattribute__(self, "_step")
        if name == "_step":
            return step
        if name == "__array__":
            return np.asarray(step.fixed()).__array__
        found = getattr(step.value, name)
        if name not in ("__class__", "dtype", "shape", "ndim", "size"):
            step.fixed()
        return found

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **keywords: Any) -> Any:
        tape = self._step.tape
        if any(isinstance(it, Tracer) for it in operands):
            return NotImplemented
        # `np.add(1, n)` gives one of NumPy's scalars, which `1 + n` does not.
        has_array = any(isinstance(it, np.ndarray | np.generic) for it in operands)
        if ufunc in _UFUNCS and method == "__call__" and not keywords and has_array and tape.trace:
            return tape.arithmetic(_UFUNCS[ufunc], *operands)
        keywords = {key: tuple(map(fixed, it)) if key == "out" else fixed(it) for key, it in keywords.items()}
        return getattr(ufunc, method)(*map(fixed, operands), **keywords)

    def __bool__(self: Any) -> bool:
        return bool(self != 0)

    def __pos__(self: Any) -> Any:
        return self * 1

    def __neg__(self: Any) -> Any:
        return self * -1

    def __invert__(self: Any) -> Any:
        return -1 - self if type(present(self)) is int else ~fixed(self)

    def __abs__(self) -> Any:
        step = self._step
        if step.tape.trace is None or not step.name or step.bound >= 2**63 and type(step.value) is int:
            return abs(step.fixed())
        if step.size is not None:
            opposite = _native.Int.apply("-", 0, step.size)
            return step.tape.size(_native.Int.apply("max", step.size, opposite), step.bound)
        name = step.tape.guard.define(f"abs({step.name})")
        return _stand_in(Step(step.tape, abs(step.value), step.variables, name, step.bound, None, "abs", [step]))

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self


class _Array(_Number):
    """Stands in for what NumPy makes of an array and a number that varies, as `rate * weights`."""

    __slots__ = ()


def _add_methods() -> None:
    for name in _COMPARISONS:
        setattr(_Number, f"__{name}__", _binary(name))
    for name in _OPERATORS:
        setattr(_Number, f"__{name}__", _binary(name))
        setattr(_Number, f"__r{name}__", _binary(name, True))
        setattr(_Array, f"__i{name}__", _fixing(getattr(operator, f"i{name}")))
    conversions: list[Any] = [int, float, complex, str, repr, format, hash, round, dir, operator.index]
    for conversion in [*conversions, math.floor, math.ceil, math.trunc]:
        setattr(_Number, f"__{conversion.__name__}__", _fixing(conversion))
    accesses: list[Any] = [len, iter, setattr, operator.getitem, operator.setitem, operator.contains]
    for access in accesses:
        setattr(_Array, f"__{access.__name__}__", _fixing(access))


_add_methods()
