"""Small steps that translations of many kinds take."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import torch

import tenlift as tl

from ..._registry import apply
from ..._tracing import current
from .._sizes import known
from .._table import DTYPES, Result, Translation, aten, translates

HALVES = ("f16", "bf16")


def ops(names: str) -> list[Any]:
    """The ATen overloads of these names, where `abs` stands for `abs.default`."""
    pairs = [(*name.split("."), "default")[:2] for name in names.split()]
    return [getattr(getattr(aten, packet), overload) for packet, overload in pairs]


def translates_by_name(table: str) -> Callable[[Translation], Translation]:
    """As `translates`, for a function that serves several ops, and is first given the name of tenlift's op.

    In `table`, `neg:negative` makes the overload `neg` the op `negative`. With no colon, the op has ATen's name.
    """

    def register(translation: Translation) -> Translation:
        for entry in table.split():
            overload, _, name = entry.partition(":")
            translates(*ops(overload))(functools.partial(translation, name or overload.partition(".")[0]))
        return translation

    return register


def verbatim(name: str, _: Any, *arguments: Any) -> Any:
    """The translation of an op that takes the same arguments as tenlift's op `name`."""
    return apply(name, *arguments)


def refuse(reason: str) -> NoReturn:
    """Leaves the op to PyTorch."""
    raise tl.Error(reason, "unsupported")


def is_float(dtype: str) -> bool:
    """Whether `dtype` is a float or complex."""
    return "f" in dtype or dtype.startswith("c")


def wide(dtype: str) -> str:
    """The dtype that arithmetic on `dtype` is done in."""
    return "f32" if dtype in HALVES else dtype


def cast(x: Any, dtype: str) -> Any:
    """A tensor or a number as a tensor of `dtype`."""
    trace = current()
    if not isinstance(x, tl.Tracer) and trace is not None:
        x = trace._lift(x)
    return x if x._dtype == dtype and not x._value.weak else tl.astype(x, dtype)


def is_number(x: Any) -> bool:
    """Whether `x` was a Python number in the traced code, whether its value is known or symbolic."""
    return not isinstance(x, tl.Tracer) or x._value.weak


def operand(x: Any, dtype: str) -> Any:
    """A tensor as `dtype`. A number, or `None`, stays as it is."""
    return x if is_number(x) else cast(x, dtype)


def meeting(x: Any, other: Any) -> Any:
    """The tensor `x` as it meets `other`. A float number turns integers into PyTorch's default dtype."""
    is_fraction = isinstance(other, float) or (isinstance(other, tl.Tracer) and is_float(other._dtype))
    is_promoted = is_fraction and is_number(other) and not is_float(x._dtype)
    return cast(x, DTYPES[torch.get_default_dtype()]) if is_promoted else x


def widened(x: Any) -> Any:
    """A half as `f32`, and anything else as it is."""
    return operand(x, wide(x._dtype)) if isinstance(x, tl.Tracer) else x


def is_constant(x: Any, number: float) -> bool:
    """Whether `x` is known to be this number."""
    return isinstance(x, int | float) and x == number


def scaled(x: Any, factor: Any) -> Any:
    return x if is_constant(factor, 1) else x * factor


def filled(result: Result, value: Any) -> Any:
    return tl.broadcast_to(cast(value, result.dtype), result.shape)


def reshaped(x: Any, shape: Sequence[Any]) -> Any:
    return x if repr(x.shape) == repr(tuple(shape)) else tl.reshape(x, shape)


def _differ(a: Any, b: Any) -> bool:
    return known(lambda: a != b)


def require_shape(x: Any, shape: Sequence[Any]) -> None:
    """Checks the shape of an operand, where tracing does not. If it is certainly wrong, eager gives the error."""
    if x.ndim != len(shape) or any(map(_differ, x.shape, shape)):
        refuse(f"an operand has the shape {list(x.shape)}, not {list(shape)}")
    for size, wanted in zip(x.shape, shape, strict=True):
        if repr(size) != repr(wanted):
            x._trace.require_equal(size, wanted)


def at_least_vector(x: Any) -> Any:
    return x if x.ndim else tl.reshape(x, [1])


def pulled_back(function: Callable[..., Any], cotangent: Any, *primals: Any) -> Any:
    """The cotangents of the arguments of `function`. A backward op is the derivative of its forward translation."""
    return tl.vjp(function, *primals)[1](cotangent)
