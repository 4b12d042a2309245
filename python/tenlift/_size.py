"""Symbolic sizes. A size that is known is always a plain `int`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from . import _native
from ._errors import Error, TracingError


def _as_number(size: Size) -> Any:
    from ._tracing import current

    trace = current()
    return size._unknown("use it as a number outside a traced function") if trace is None else trace._lift(size)


def _arithmetic(sign: str, on_numbers: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """An operator and its reflection. Whatever is not integer arithmetic is done on a traced number."""

    def apply(a: Any, b: Any) -> Any:
        if all(isinstance(side, Size | int | np.integer) for side in (a, b)):
            if sign == "**" and isinstance(b, Size) and b < 0:
                a = _as_number(a) * 1.0 if isinstance(a, Size) else float(a)
                return a ** _as_number(b)
            result = _native.Int.apply(sign, to_native(a), to_native(b))
            if result is not None:
                return from_native(result)
        if hasattr(a, "_scope") or hasattr(b, "_scope"):
            return NotImplemented
        return on_numbers(*(_as_number(side) if isinstance(side, Size) else side for side in (a, b)))

    return apply, lambda a, b: apply(b, a)


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda size, other: size._compare(other, compare)


def _power(base: Any, exponent: Any) -> Any:
    """As in Python, a negative power of an integer is a float."""
    return base ** (float(exponent) if isinstance(exponent, int) and exponent < 0 else exponent)


class Size:
    """A size that is bound at each call: `Size("N")`, or arithmetic on such. It is never negative.

    A comparison gives a `bool` if it is the same for every value, and otherwise raises `TracingError`. For a size
    that depends on data, such as the length of `x[mask]`, it then gives a traced `bool`.
    """

    __slots__ = ("_int",)
    __module__ = "tenlift"
    __array_ufunc__ = None

    def __init__(self, name: str) -> None:
        self._int = _native.Int(name)

    __add__, __radd__ = _arithmetic("+", operator.add)
    __sub__, __rsub__ = _arithmetic("-", operator.sub)
    __mul__, __rmul__ = _arithmetic("*", operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic("//", operator.floordiv)
    __mod__, __rmod__ = _arithmetic("%", operator.mod)
    __truediv__, __rtruediv__ = _arithmetic("/", operator.truediv)
    __pow__, __rpow__ = _arithmetic("**", _power)

    def __neg__(self) -> Size:
        return 0 - self

    def minimum(self, other: Size | int) -> Size | int:
        """The lesser of the two sizes."""
        return from_native(_native.Int.apply("min", self._int, to_native(other)))

    def maximum(self, other: Size | int) -> Size | int:
        """The greater of the two sizes."""
        return from_native(_native.Int.apply("max", self._int, to_native(other)))

    def _compare(self, other: Any, compare: Callable[[Any, Any], Any]) -> Any:
        from ._tracing import current

        if hasattr(other, "_scope"):
            return NotImplemented
        if not isinstance(other, Size | int | np.integer):
            return (
                compare(_as_number(self), other)
                if hasattr(other, "dtype") or isinstance(other, float)
                else NotImplemented
            )
        difference = self - other
        if isinstance(difference, int):
            return compare(difference, 0)
        trace = current()

        def holds(value: Size) -> bool:
            return value._int.is_non_negative(0 if trace is None else trace._least_size)

        ruled_out = {-1: holds(difference), 0: holds(difference - 1) or holds(-difference - 1), 1: holds(-difference)}
        answers = {compare(sign, 0) for sign, is_out in ruled_out.items() if not is_out}
        if len(answers) > 1 and trace is not None and difference._int.is_computed:
            return compare(_as_number(difference), 0)
        return answers.pop() if len(answers) == 1 else self._unknown(f"compare it with {other}")

    __lt__, __le__, __gt__, __ge__ = map(_comparison, [operator.lt, operator.le, operator.gt, operator.ge])
    __eq__, __ne__ = map(_comparison, [operator.eq, operator.ne])

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __hash__(self) -> int:
        # A lookup would silently miss the entry for the value that the size turns out to have.
        self._unknown("look it up in a dict or a set")

    def __index__(self) -> int:
        self._unknown("use it as a Python number")

    def __array__(self, *args: Any, **keywords: Any) -> NoReturn:
        self._unknown("make an array of it")

    def _unknown(self, attempt: str) -> NoReturn:
        raise TracingError(f"the size {self} is not known until the program runs, so Python cannot {attempt}")

    def __repr__(self) -> str:
        return str(self._int)


def from_native(size: Any) -> Any:
    """A `Size` for a native symbolic integer. Anything else is left as it is."""
    if not isinstance(size, _native.Int):
        return size
    wrapped = object.__new__(Size)
    wrapped._int = size
    return wrapped


def to_native(size: Any) -> _native.Int | int:
    """A size as the extension takes it. A string is the name of a symbol."""
    if isinstance(size, Size):
        return size._int
    if isinstance(size, _native.StandIn):
        return size._step.as_size()
    if isinstance(size, str):
        return _native.Int(size)
    if not hasattr(size, "__index__"):
        raise Error(f"a size must be an integer, not {size!r}")
    return operator.index(size)


def to_native_shape(shape: Any) -> list[Any]:
    """A shape, or one size, as the extension takes it."""
    return [to_native(size) for size in (shape if isinstance(shape, tuple | list) else [shape])]
