"""Tensor expressions, and schedules written by hand.

Say what each element of a tensor is, in a `Scope`. The finished `Function` compiles with the automatic schedule, or
gives a `Schedule` whose loops you transform yourself. `op` makes an op that fuses with its neighbours. An index that
cannot be proved in range is checked when the program runs.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _custom, _dtypes, _native
from ._errors import Error, TracingError
from ._native import Buffer, Loop, Schedule
from ._size import Size, from_native, to_native_shape

__all__ = ["Array", "Buffer", "Expr", "Function", "Loop", "Schedule", "Scope", "op"]


def _unary(name: str) -> Callable[[Expr], Expr]:
    return lambda self: Expr(self._scope, self._scope._native.unary(name, self._id))


def _binary(name: str, reflected: bool = False) -> Callable[[Expr, Any], Expr]:
    def method(self: Expr, other: Any) -> Expr:
        return Expr(self._scope, self._scope._native.binary(name, self._id, self._scope._operand(other), reflected))

    return method


def _operator(name: str) -> tuple[Callable[[Expr, Any], Expr], Callable[[Expr, Any], Expr]]:
    return _binary(name), _binary(name, True)


def _division(floors: bool, reflected: bool = False) -> Callable[[Expr, Any], Expr]:
    def method(self: Expr, other: Any) -> Expr:
        if ("f" in self._scope._native.dtype_of(self._id)) == floors:
            raise Error("`/` takes floats and `//` takes integers: use astype first")
        return _binary("div", reflected)(self, other)

    return method


class Expr:
    """A scalar expression. Operands have one dtype, which a number takes on; arithmetic on a half gives `f32`."""

    __array_ufunc__ = None

    def __init__(self, scope: Scope, number: int) -> None:
        self._scope, self._id = scope, number

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the value."""
        return _dtypes.from_name(self._scope._native.dtype_of(self._id))

    def astype(self, dtype: Any) -> Expr:
        """This, converted to `dtype`."""
        return Expr(self._scope, self._scope._native.cast((self._id,), _dtypes.to_name(dtype), False))

    def bitcast(self, dtype: Any) -> Expr:
        """The same bits as another dtype of the same size."""
        return Expr(self._scope, self._scope._native.cast((self._id,), _dtypes.to_name(dtype), True))

    def select(self, then: Any, otherwise: Any) -> Expr:
        """`then` where this holds, and `otherwise` where not. Only that side is evaluated, so it can guard an index."""
        scope = self._scope
        if not isinstance(then, Expr) and not isinstance(otherwise, Expr):
            then = scope.scalar(then, "f32" if isinstance(otherwise, float) else None)
        return Expr(scope, scope._native.select(self._id, scope._operand(then), scope._operand(otherwise)))

    abs, floor, ceil, trunc, round, sqrt = map(_unary, ["abs", "floor", "ceil", "trunc", "round", "sqrt"])
    exp, exp2, expm1 = map(_unary, ["exp", "exp2", "expm1"])
    log, log2, log10, log1p = map(_unary, ["log", "log2", "log10", "log1p"])
    sin, cos, tan, asin, acos, atan = map(_unary, ["sin", "cos", "tan", "asin", "acos", "atan"])
    sinh, cosh, tanh, asinh, acosh, atanh = map(_unary, ["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"])
    sigmoid, erf, erfc, lgamma, isnan = map(_unary, ["sigmoid", "erf", "erfc", "lgamma", "is_nan"])
    minimum, maximum, atan2 = map(_binary, ["min", "max", "atan2"])

    __neg__, __invert__, __abs__ = map(_unary, ["neg", "not", "abs"])
    __lt__, __le__, __gt__, __ge__ = map(_binary, ["lt", "le", "gt", "ge"])
    __eq__, __ne__ = map(_binary, ["eq", "ne"])  # type: ignore[assignment]
    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("sub")
    __mul__, __rmul__ = _operator("mul")
    __truediv__, __rtruediv__ = _division(floors=False), _division(floors=False, reflected=True)
    __floordiv__, __rfloordiv__ = _division(floors=True), _division(floors=True, reflected=True)
    __mod__, __rmod__ = _operator("rem")
    __pow__, __rpow__ = _operator("pow")
    __and__, __rand__ = _operator("bitand")
    __or__, __ror__ = _operator("bitor")
    __xor__, __rxor__ = _operator("bitxor")
    __lshift__, __rlshift__ = _operator("shl")
    __rshift__, __rrshift__ = _operator("shr")

    def __bool__(self) -> bool:
        raise TracingError("an expression has no value yet: use `condition.select(a, b)`, and `&`, `|` and `~`")

    def __repr__(self) -> str:
        return f"Expr({self._scope._native.dtype_of(self._id)})"


class Array:
    """A tensor of a `Scope`. Indexing it with an integer expression for each axis gives an `Expr`."""

    def __init__(self, scope: Scope, number: int) -> None:
        self._scope, self._id, self._buffer = scope, number, scope._native.buffer(number)
        self._dtype, shape = scope._native.type_of(number)
        self.shape: tuple[Any, ...] = tuple(map(from_native, shape))

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return _dtypes.from_name(self._dtype)

    def __getitem__(self, key: Any) -> Expr:
        indices = [self._scope._operand(index) for index in (key if isinstance(key, tuple) else [key])]
        return Expr(self._scope, self._scope._native.at(self._id, indices))

    # Python would otherwise iterate by indexing, for ever.
    __iter__ = None


class Scope:
    """Placeholders, and tensors that are defined from them. A mistake in a dtype or a shape is raised by `finish`.

    A shape is a list of integers, `Size`s and names of sizes. The functions that define elements take one argument for
    each axis.
    """

    def __init__(self, name: str = "main") -> None:
        self._native = _native.Scope(name)

    def placeholder(self, name: str, dtype: Any, shape: Any) -> Array:
        """The function's next input."""
        return Array(self, self._native.placeholder(name, (_dtypes.to_name(dtype), to_native_shape(shape))))

    def constant(self, name: str, array: Any) -> Array:
        """A copy of an array."""
        return Array(self, self._native.constant(name, array))

    def scalar(self, number: Any, dtype: Any = None) -> Expr:
        """A number or a size as an expression: by default a `bool`, an `int64` or a `float32`."""
        if dtype is None:
            bare = "bool" if isinstance(number, bool) else "f32" if isinstance(number, float) else "i64"
            dtype = getattr(number, "dtype", bare)
        return Expr(self, self._native.cast(self._operand(number), _dtypes.to_name(dtype), False))

    def compute(self, name: str, shape: Any, element: Callable[..., Any]) -> Array:
        """The tensor whose element at each index is `element(*index)`."""
        return Array(self, self._native.compute(name, to_native_shape(shape), self._callback(element)))

    def reduce(self, name: str, shape: Any, reducer: str, over: Any, term: Callable[..., Any]) -> Array:
        """The tensor whose element at each index is `term(*index, *position)`, combined over each position in `over`.

        `reducer` is sum, product, min, max, and or or, and may be applied in any order.
        """
        shape, over = to_native_shape(shape), to_native_shape(over)
        return Array(self, self._native.reduce(name, shape, reducer, over, self._callback(term)))

    def fold(self, name: str, shape: Any, over: Any, initial: Sequence[Any], step: Callable[..., Any]) -> list[Array]:
        """A reduction with a reducer of your own, which gives a tensor for each accumulator.

        They start as `initial` and become `step(*accumulators, *index, *position)` at each position in `over` in turn.
        """
        shape, over, first = to_native_shape(shape), to_native_shape(over), list(map(self._id, initial))
        return [Array(self, it) for it in self._native.fold(name, shape, over, first, self._callback(step))]

    def host_call(self, function: str, operands: Sequence[Array], results: Sequence[tuple[Any, Any]]) -> list[Array]:
        """The results, each of a dtype and a shape, of the one of `host_functions` that has this name."""
        types = [(_dtypes.to_name(dtype), to_native_shape(shape)) for dtype, shape in results]
        return [Array(self, it) for it in self._native.host_call(function, self._ids(operands), types)]

    def finish(self, *outputs: Array) -> Function:
        """The function from the placeholders to `outputs`."""
        return Function(self._native.finish(self._ids(outputs)))

    def _ids(self, arrays: Sequence[Array]) -> list[int]:
        if not all(isinstance(array, Array) and array._scope is self for array in arrays):
            raise Error("only a tensor of this scope can be used here")
        return [array._id for array in arrays]

    def _id(self, value: Any) -> int:
        return self._operand(value if isinstance(value, Expr) else self.scalar(value))[0]

    def _operand(self, value: Any) -> Any:
        if isinstance(value, Expr):
            if value._scope is not self:
                raise Error("an expression of one scope is used in another")
            return (value._id,)
        if not isinstance(value, bool | int | float | Size | np.generic):
            raise Error(f"an expression or a number is needed, not {type(value).__name__}")
        return value._int if isinstance(value, Size) else value.item() if isinstance(value, np.generic) else value

    def _callback(self, function: Callable[..., Any]) -> Callable[[list[list[int]]], list[int]]:
        def call(lists: list[list[int]]) -> list[int]:
            returned = function(*(Expr(self, number) for each in lists for number in each))
            return list(map(self._id, returned if isinstance(returned, tuple | list) else [returned]))

        return call


class Function:
    """Tensors defined from placeholders. `print` shows its loops."""

    def __init__(self, native: _native.Function) -> None:
        self._native = native

    def compile(self, **options: Any) -> _native.Program:
        """Compiles the function with the automatic schedule, and options as for `tenlift.load`."""
        return self._native.compile(options)

    def schedule(self) -> Schedule:
        """The plain loops, to be transformed by hand."""
        return self._native.schedule()

    def __str__(self) -> str:
        return str(self._native)


def op(name: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Registers the op `name`, whose loops the decorated function writes. The op fuses with its neighbours.

    The function takes a `Scope`, an `Array` for each operand, and attributes as for `tenlift.custom_op`. It gives an
    `Array` or a tuple. The op has no derivative until it is wrapped in `tenlift.custom_vjp` or `custom_jvp`.
    """

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        def define(types: list[Any], attributes: dict[str, Any]) -> _native.Function:
            scope = Scope(name)
            operands = [Array(scope, scope._native.placeholder(f"operand{at}", ty)) for at, ty in enumerate(types)]
            results = function(scope, *operands, **attributes)
            return scope.finish(*(results if isinstance(results, tuple | list) else [results]))._native

        return _custom.register(_native.register_primitive, name, function, 1, define)

    return decorate
