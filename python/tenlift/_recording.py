"""One run of a jitted function: on the real numbers and sizes of a call, or with stand-ins for some of them.

Each run can keep a log of all that it asks of the builder, with every stand-in written as its value in this call. A run
with stand-ins is used only if its log is that of the real run.
"""

from __future__ import annotations

import gc
import itertools
import math
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from . import _dtypes, _native
from ._numbers import INT64, SMALL, Tape, fixed, present, step_of
from ._registry import BUILT_IN, OPS, apply
from ._tracer import Tracer
from ._tracing import Trace, output_names


class Call(NamedTuple):
    """The arguments of a call, as the extension describes them."""

    tree: _native.Tree
    # For each leaf, the dtype and rank of an array, or "int" or "float" and 0.
    kinds: list[tuple[str, int]]
    # Leaf by leaf: the size of each axis of an array, the value of an `int`, or the bits of a `float`.
    numbers: list[int]
    leaves: list[Any]

    def roles(self) -> list[str]:
        """For each of `numbers`, whether it is a "size", an "int" or a "float"."""
        return [role for kind, rank in self.kinds for role in ([kind] if kind in ("int", "float") else ["size"] * rank)]

    def limits(self, position: int, role: str) -> tuple[int, int]:
        """The least and the greatest value that a variable at this position of `numbers` may take."""
        if role == "size":
            return 2, SMALL
        return (-SMALL, SMALL) if role == "int" and abs(self.numbers[position]) <= SMALL else (INT64[0], INT64[-1])


# The positions in `Call.numbers` that vary. Each gives the first position that must have the same value.
Variables = Mapping[int, int]


_HANDLES = {_native.Value, _native.Closure, _native.Pullback, _native.Model}


class _LoggedBuilder:
    """A builder that takes stand-ins, and logs each request."""

    def __init__(self, builder: _native.Builder, tape: Tape) -> None:
        self.log: list[Any] = []
        self._builder, self._tape, self.set_source = builder, tape, builder.set_source
        # How the log writes each value or subgraph, which is kept so that no other takes its `id`.
        self._names: dict[int, tuple[Any, Any]] = {}
        self._counter = itertools.count()

    def _written(self, item: Any) -> Any:
        kind = type(item)
        if kind is list or kind is tuple:
            return [each if type(each) is int else self._written(each) for each in item]
        if kind in _HANDLES:
            return self._names.setdefault(id(item), (("value", next(self._counter)), item))[0]
        if kind is _native.Int and item.is_computed:
            return item.text_at(self._tape.symbols)
        return item if kind is str else present(self._tape.size(item))

    def _note(self, request: str, arguments: Any, result: Any) -> Any:
        self.log.append((request, self._written(arguments), self._written(result)))
        return result

    def __getattr__(self, request: str) -> Callable[..., Any]:
        return lambda *arguments: self._note(request, arguments, getattr(self._builder, request)(*arguments))

    def _operand(self, item: Any) -> Any:
        step = step_of(item)
        return self._tape.lower(step) if step and step.tape is self._tape else fixed(item)

    def number(self, number: Any) -> _native.Value:
        lowered = self._operand(number)
        value = lowered if type(lowered) is _native.Value else self._builder.number(lowered)
        # A number is written as its value, whether it is a constant or the graph computes it.
        self._names[id(value)] = ("number", self._written(number)), value
        return value

    def apply(self, name: str, arguments: list[Any]) -> list[_native.Value]:
        def lowered(kind: str, item: Any) -> Any:
            if type(item) is list:
                return [lowered(kind, each) for each in item]
            if kind.startswith("Size") and (step := step_of(item)):
                return step.as_size()
            return self._operand(item) if kind.startswith("Tensor") else fixed(item)

        # The op computes a literal power of a half as a square root, which differs from a power at minus infinity.
        if name == "pow" and (power := step_of(arguments[1])) and power.name and type(power.value) is float:
            self._tape.guard.require(f"abs({power.name}) != 0.5")
            if abs(power.value) == 0.5:
                power.fixed()
        index = step_of(arguments[2]) if name == "select" else None
        if index and index.size is None and type(index.value) is int:
            # So that `table[step]` is one program for every step.
            results = self._builder.apply("take", [arguments[0], self._operand(arguments[2]), fixed(arguments[1])])
        else:
            pairs = zip(OPS[name].parameters, arguments, strict=False)
            results = self._builder.apply(name, [lowered(parameter.kind, item) for parameter, item in pairs])
        return self._note(name, arguments, results)

    def constant(self, array: Any, parts: Any = None) -> _native.Value:
        """A constant, or if the stand-ins in `parts` gave its elements, the value that computes it from them."""
        value = self._builder.constant(array)
        dtype, shape = self._builder.type_of(value)
        written = (dtype, shape, self._builder.digest(value))
        return self._note("constant", written, value if parts is None else self._assembled(parts, dtype))

    def _assembled(self, parts: Any, dtype: str) -> _native.Value:
        if type(parts) in (list, tuple):
            return self._builder.apply("stack", [[self._assembled(part, dtype) for part in parts]])[0]
        if not step_of(parts):
            return self._builder.constant(_dtypes.converted(parts, dtype))
        if dtype[0] in "iu":
            # NumPy refuses a number that the dtype cannot hold, so the guard has to.
            limits = np.iinfo(_dtypes.from_name(dtype))
            if not hasattr(parts, "dtype") and not limits.min - 1 < parts < limits.max + 1:
                fixed(parts)
        return self._builder.apply("astype", [self._operand(parts), dtype])[0]


class Run(Trace):
    """The trace of a function for one call."""

    def __init__(self, name: str, call: Call, names: list[str], variables: Variables, is_logged: bool) -> None:
        super().__init__(name)
        self.tape, self.variables = Tape(self), variables
        self._least_size = 2
        # The numbers that are fixed, each with its name and its input.
        self.fixed_inputs: list[tuple[str, Any, _native.Value]] = []
        self._arguments = call.tree.rebuild(self._inputs(call, names))
        self._logged = _LoggedBuilder(self._builder, self.tape) if is_logged else None
        self._plain = self._builder
        self._builder = self._logged or self._builder  # type: ignore[assignment]

    def _inputs(self, call: Call, names: list[str]) -> list[Any]:
        inputs, position = [], 0
        for leaf, (name, (kind, rank)) in enumerate(zip(names, call.kinds, strict=True)):
            if kind not in ("int", "float"):
                inputs.append(self.input(name, kind, [self._axis(call, position + axis) for axis in range(rank)]))
                position += rank
                continue
            number = call.leaves[leaf]
            value = self._builder.input(name, ("i64" if kind == "int" else "f64", []), weak=True)
            if position in self.variables:
                number = self.tape.argument(number, position, leaf, -call.limits(position, kind)[0], value)
            else:
                self.fixed_inputs.append((name, number, value))
            inputs.append(number)
            position += 1
        return inputs

    def _axis(self, call: Call, position: int) -> int | str:
        if position not in self.variables:
            return call.numbers[position]
        symbol = f"s{self.variables[position]}"
        self.tape.symbols[symbol] = call.numbers[position]
        self._builder.hint(symbol, call.numbers[position])
        return symbol

    def _size(self, size: Any) -> Any:
        return self.tape.size(size) if self.tape.trace else super()._size(size)

    def _constant(self, operand: Any, dtype: str | None) -> _native.Value:
        structure, leaves = _native.flatten(operand)
        if self._logged is None or not any((step := step_of(it)) and step.tape is self.tape for it in leaves):
            return super()._constant(operand, dtype)
        return self._logged.constant(_dtypes.converted(structure.rebuild(list(map(present, leaves))), dtype), operand)

    def record(self, function: Callable[..., Any]) -> None:
        """Runs the function."""
        args, keywords = self._arguments
        del self._arguments
        try:
            with self:
                self.results, leaves = _native.flatten(function(*args, **keywords))
                self._outputs = [self._value(leaf) for leaf in leaves]
                self.are_bare = [output.weak for output in self._outputs]
                if self._logged is not None:
                    self._logged._note("return", self._outputs, list(self._host_functions))
                if self.variables:
                    _fix_all_within([self._host_functions, self.results.statics()])
        finally:
            self.tape.close()
            self._builder = self._plain

    def is_like(self, other: Run) -> bool:
        """Whether two logged runs have asked for the same graph, and returned the same structure."""
        assert self._logged is not None and other._logged is not None
        return _native.same(self._logged.log, other._logged.log) and self.results == other.results

    def has_custom_ops(self) -> bool:
        """Whether a logged run has applied an op of the user's. Its function is given `Size`s, not stand-ins."""
        return self._logged is not None and any(it[0] in OPS and it[0] not in BUILT_IN for it in self._logged.log)

    def program(self, options: dict[str, Any], checks_inputs: bool) -> _native.Program:
        """With `checks_inputs`, the program refuses another value for a number that is fixed in it."""
        outputs = self._outputs
        if checks_inputs:
            with self:
                outputs = [self._checked(output) for output in outputs]
        model = self._builder.finish(list(zip(output_names(len(outputs)), outputs, strict=True)))
        return model.compile({"host_functions": self._host_functions, **options}, False)

    def _checked(self, output: _native.Value) -> _native.Value:
        """`output`, by way of an index that is out of range unless each fixed number has its value."""
        result = apply("astype", self._wrap(output), self._builder.type_of(output)[0])
        for name, number, value in self.fixed_inputs:
            self.set_source(f"the program holds only for {name} = {number!r}")
            given = self._wrap(value)
            differs = given != number if number == number else given == given
            if number == 0 and isinstance(number, float):
                differs |= 1 / given != math.copysign(math.inf, number)
            holds = apply("take", np.array([True, False]), 2 * apply("astype", differs, "i64"))
            result = apply("where", holds, result, False)
        return self._value(result)


def _fix_all_within(pending: list[Any]) -> None:
    """Fixes the stand-ins that these objects hold. A host function or a result would keep their present values."""
    seen = set()
    while pending:
        item = pending.pop()
        if id(item) in seen or step_of(item) or isinstance(item, type | types.ModuleType | Trace):
            fixed(item)
            continue
        seen.add(id(item))
        if isinstance(item, types.FunctionType):
            pending += [item.__closure__, item.__defaults__, item.__kwdefaults__]
        else:
            pending += [item.shape] if isinstance(item, Tracer) else gc.get_referents(item)
