"""Applying an op by name, and the Python function that does so. Both are driven by the op's definition."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from . import _dtypes, _native
from ._errors import Error, TracingError
from ._size import Size
from ._tracing import Trace, is_number, is_traced, staged


class Parameter(NamedTuple):
    name: str
    former_names: list[str]
    kind: str
    has_default: bool
    default: Any


class Op(NamedTuple):
    name: str
    doc: str
    parameters: list[Parameter]
    # Whether it turns integer operands into floats.
    makes_floats: bool


OPS: dict[str, Op] = {}


def refresh() -> None:
    """Reads the definitions of the ops that are registered."""
    for name, doc, parameters, makes_floats in _native.ops():
        OPS[name] = Op(name, doc, [Parameter(*it) for it in parameters], makes_floats)


refresh()
BUILT_IN = frozenset(OPS)


def _arrange(op: Op, args: tuple[Any, ...], keywords: dict[str, Any]) -> list[Any]:
    if len(args) > len(op.parameters):
        raise Error(f"{op.name}: takes at most {len(op.parameters)} arguments, but {len(args)} were given")
    given = dict(enumerate(args))
    for name, argument in keywords.items():
        found = [position for position, it in enumerate(op.parameters) if name == it.name or name in it.former_names]
        if not found:
            raise Error(
                f"{op.name}: there is no parameter `{name}`; there are: {', '.join(it.name for it in op.parameters)}"
            )
        if found[0] in given:
            raise Error(f"{op.name}: `{name}` is given twice")
        given[found[0]] = argument
    return [given.get(position) for position in range(len(op.parameters))]


def _operand(trace: Trace, operand: Any, floats: set[str]) -> Any:
    """An operand as the builder takes it. `floats` has the dtypes of the floats that it meets."""
    if floats and type(operand) is int and not -(2**63) <= operand < 2**64:
        return float(operand)
    if "f64" in floats and isinstance(operand, list | tuple):
        leaves = _native.flatten(operand)[1]
        if any(isinstance(leaf, float | complex) for leaf in leaves) and not is_traced(leaves):
            return trace._constant(operand, "c128" if any(isinstance(leaf, complex) for leaf in leaves) else "f64")
    if operand is None or is_number(operand):
        return operand._int if isinstance(operand, Size) else operand
    return trace._value(operand)


def _floats_among(op: Op, operands: dict[int, Any]) -> set[str]:
    """The dtypes of the floats that a list or a very large integer would meet, if there is one among the operands."""
    if not any(type(it) in (list, tuple) or (type(it) is int and abs(it) >= 2**63) for it in operands.values()):
        return set()
    found = {getattr(it, "_dtype", "f32" if isinstance(it, float) else "") for it in operands.values()}
    found = {{"c64": "f32", "c128": "f64"}.get(dtype, dtype) for dtype in found}
    return {dtype for dtype in found if "f" in dtype} or ({"f32"} if op.makes_floats else set())


def _attribute(op: Op, parameter: Parameter, value: Any) -> Any:
    if value is None:
        return None
    if parameter.kind == "DType":
        return _dtypes.to_name(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, tuple | list | range):
        return [_attribute(op, parameter, item) for item in value]
    if isinstance(value, bool | int | float | complex | str | Size):
        return value._int if isinstance(value, Size) else value
    if hasattr(value, "_trace"):
        raise TracingError(
            f"{op.name}: `{parameter.name}` must be known when the function is traced, but it is {value}"
        )
    raise Error(f"{op.name}: `{parameter.name}` cannot be {value!r}")


def results(name: str, /, *args: Any, **keywords: Any) -> tuple[Any, ...]:
    """The results of the op `name`."""
    op = OPS[name]
    arguments = _arrange(op, args, keywords)

    def record(trace: Trace, operands: dict[int, Any]) -> tuple[Any, ...]:
        converted, floats = [], _floats_among(op, operands)
        for position, parameter in enumerate(op.parameters):
            if position not in operands:
                converted.append(_attribute(op, parameter, arguments[position]))
            elif parameter.kind == "Tensors" and isinstance(operands[position], tuple | list):
                converted.append([_operand(trace, item, floats) for item in operands[position]])
            else:
                converted.append(_operand(trace, operands[position], floats))
        trace._note_source()
        return tuple(map(trace._wrap, trace._builder.apply(name, converted)))

    return staged(record, {at: arguments[at] for at, it in enumerate(op.parameters) if it.kind.startswith("Tensor")})


def apply(name: str, /, *args: Any, **keywords: Any) -> Any:
    """The result of the op `name`, or a tuple if it has several."""
    every = results(name, *args, **keywords)
    return every[0] if len(every) == 1 else every


def signature(op: Op) -> inspect.Signature:
    """An op's parameters as Python's. From the first required one that follows an optional one, they are by name."""
    parameters: list[inspect.Parameter] = []
    kind: Any = inspect.Parameter.POSITIONAL_OR_KEYWORD
    for position, each in enumerate(op.parameters):
        if not each.has_default and any(earlier.has_default for earlier in op.parameters[:position]):
            kind = inspect.Parameter.KEYWORD_ONLY
        default = tuple(each.default) if isinstance(each.default, list) else each.default
        parameters.append(
            inspect.Parameter(each.name, kind, default=default if each.has_default else inspect.Parameter.empty)
        )
    return inspect.Signature(parameters)


def function(name: str) -> Callable[..., Any]:
    """The Python function of the op `name`."""

    def call(*args: Any, **keywords: Any) -> Any:
        return apply(name, *args, **keywords)

    call.__name__ = call.__qualname__ = name
    call.__module__ = "tenlift"
    call.__doc__ = OPS[name].doc
    call.__dict__["__signature__"] = signature(OPS[name])
    return call
