"""The stand-in for an array while a function is traced."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from . import _dtypes, _indexing, _native
from ._errors import Error, TracingError
from ._registry import apply
from ._size import Size
from ._tracing import Trace, current, users_line


def _method(name: str) -> Callable[..., Tracer]:
    """The method that is NumPy's function of this name."""

    def method(self: Tracer, *args: Any, **keywords: Any) -> Tracer:
        return self.__array_function__(getattr(np, name), (), (self, *args), keywords)

    method.__doc__ = f"`numpy.{name}` of this."
    return method


def _op(name: str) -> Callable[..., Tracer]:
    return lambda self, *args, **keywords: apply(name, self, *args, **keywords)


def _operator(name: str) -> tuple[Callable[..., Tracer], Callable[..., Tracer]]:
    """An operator and its reflection."""
    return _op(name), lambda self, other: apply(name, other, self)


def _in_place(name: str) -> Callable[..., Tracer]:
    """An operator such as `+=`. NumPy's would change the array under all its names, so this retires the tracer."""

    def method(self: Tracer, other: Any) -> Tracer:
        result = apply(name, self, other)
        if self.shape and not sys._getframe(1).f_globals.get("__name__", "").startswith(f"{__package__}."):
            self._changed_at = users_line()
        return result

    return method


def comparison(name: str) -> Callable[[Any, Any], Any]:
    """The op `name` with NumPy's meaning, in which a Python integer is not wrapped to the dtype that it meets."""

    def compare(*operands: Any) -> Any:
        for side, (x, number) in enumerate([operands, operands[::-1]]):
            if not isinstance(x, Tracer) or x._dtype[0] not in "iu" or x._value.weak:
                continue
            if isinstance(number, int):
                if not _fits(number, np.iinfo(x.dtype)):
                    # Every element compares as 0 does.
                    holds = getattr(np, name)(*[0, 1 if operator.index(number) > 0 else -1][:: -1 if side else 1])
                    return apply("equal" if holds else "not_equal", x, x)
            elif x._dtype[1:] != "64" and _is_computed_integer(number):
                return apply(name, *[x.astype("i64"), number][:: -1 if side else 1])
        return apply(name, *operands)

    return compare


def _fits(number: Any, limits: Any) -> bool:
    """Whether an integer is within `limits`. If a stand-in is, the guard sees that it stays so."""
    step = number._step if isinstance(number, _native.StandIn) else None
    if not limits.min <= (step.value if step else number) <= limits.max:
        return False
    if step and not limits.min <= -step.bound <= step.bound <= limits.max:
        step.tape.guard.require(f"{limits.min} <= {step.name} <= {limits.max}")
    return True


def _is_computed_integer(value: Any) -> bool:
    """Whether `value` is a bare integer that only the program knows."""
    return isinstance(value, Size) or (isinstance(value, Tracer) and value._value.weak and value._dtype == "i64")


class Tracer:
    """A tensor inside a traced function. It has a dtype and a shape, and no elements until the program runs."""

    __slots__ = ("_changed_at", "_dtype", "_trace", "_value", "shape")
    __module__ = "tenlift"
    device = "cpu"

    def __init__(self, trace: Trace, value: _native.Value, dtype: str, shape: tuple[Any, ...]) -> None:
        self._trace, self._value, self.shape = trace, value, shape
        self._dtype = _dtypes.DEFAULTS.get(dtype, dtype) if value.weak else dtype
        # The line at which an operator such as `+=` was applied to it.
        self._changed_at = ""

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return _dtypes.from_name(self._dtype)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> Any:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> Tracer:
        """This with its axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Tracer:
        """This with its last two axes swapped."""
        return apply("matrix_transpose", self)

    @property
    def real(self) -> Tracer:
        """The real part."""
        return apply("real", self)

    @property
    def imag(self) -> Tracer:
        """The imaginary part."""
        return apply("imag", self)

    def conj(self) -> Tracer:
        """The complex conjugate."""
        return apply("conj", self)

    conjugate = conj

    @property
    def at(self) -> Any:
        """For a copy with some elements changed: `x.at[index].set(values)`, or `add`, `multiply`, `min` or `max`."""
        from ._updates import at

        return at(self)

    def reshape(self, *shape: Any) -> Tracer:
        """The same elements in another shape. One size may be -1."""
        return apply("reshape", self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tracer:
        """This with its axes in the order `axes`, or by default reversed."""
        order = axes[0] if len(axes) == 1 else axes or None
        return apply("permute_dims", self, range(self.ndim)[::-1] if order is None else order)

    def astype(self, dtype: Any, *, copy: bool = True) -> Tracer:
        """This, converted to `dtype`."""
        return apply("astype", self, _dtypes.from_numpy_argument(dtype))

    flatten = _op("flatten")
    squeeze = _method("squeeze")
    clip = _method("clip")
    sum = _method("sum")
    prod = _method("prod")
    mean = _method("mean")
    var = _method("var")
    std = _method("std")
    max = _method("max")
    min = _method("min")
    argmax = _method("argmax")
    argmin = _method("argmin")
    any = _method("any")
    all = _method("all")
    argsort, copy, cumprod, cumsum, diagonal = map(_method, ["argsort", "copy", "cumprod", "cumsum", "diagonal"])
    dot, nonzero, ravel, repeat, round = map(_method, ["dot", "nonzero", "ravel", "repeat", "round"])
    searchsorted, swapaxes, take, trace = map(_method, ["searchsorted", "swapaxes", "take", "trace"])

    def to_device(self, device: Any, /, *, stream: Any = None) -> Tracer:
        """This, since the processor is the only device."""
        return self.__array_namespace__().asarray(self, device=device)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        if api_version not in (None, "2021.12", "2022.12", "2023.12", "2024.12"):
            raise Error(f"version {api_version} of the array API is not supported", "unsupported")
        return sys.modules["tenlift"]

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **keywords: Any) -> Any:
        from ._numpy.dispatch import call_ufunc

        return call_ufunc(ufunc, method, operands, keywords)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> Any:
        from ._numpy.dispatch import call_function

        return call_function(function, args, keywords)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> NoReturn:
            is_numpy_s = not name.startswith("_") and hasattr(np.ndarray, name)
            reason = f"{users_line()}: `{name}` of NumPy's arrays is not implemented for traced values"
            raise AttributeError(reason if is_numpy_s else f"'Tracer' object has no attribute {name!r}")

    __add__, __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("subtract")
    __mul__, __rmul__ = _operator("multiply")
    __truediv__, __rtruediv__ = _operator("divide")
    __floordiv__, __rfloordiv__ = _operator("floor_divide")
    __mod__, __rmod__ = _operator("remainder")
    __pow__, __rpow__ = _operator("pow")
    __matmul__, __rmatmul__ = _operator("matmul")
    __and__, __rand__ = _operator("bitwise_and")
    __or__, __ror__ = _operator("bitwise_or")
    __xor__, __rxor__ = _operator("bitwise_xor")
    __lshift__, __rlshift__ = _operator("bitwise_left_shift")
    __rshift__, __rrshift__ = _operator("bitwise_right_shift")
    __iadd__, __isub__, __imul__, __itruediv__ = map(_in_place, ["add", "subtract", "multiply", "divide"])
    __ifloordiv__, __imod__, __ipow__, __imatmul__ = map(_in_place, ["floor_divide", "remainder", "pow", "matmul"])
    __iand__, __ior__, __ixor__ = map(_in_place, ["bitwise_and", "bitwise_or", "bitwise_xor"])
    __ilshift__, __irshift__ = map(_in_place, ["bitwise_left_shift", "bitwise_right_shift"])
    __lt__ = comparison("less")
    __le__ = comparison("less_equal")
    __gt__ = comparison("greater")
    __ge__ = comparison("greater_equal")
    __neg__ = _op("negative")
    __abs__ = _op("abs")
    __invert__ = _op("bitwise_invert")

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else comparison("equal")(self, other)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else comparison("not_equal")(self, other)

    def __divmod__(self, other: Any) -> tuple[Tracer, Tracer]:
        return self // other, self % other

    def __round__(self, decimals: int = 0) -> Tracer:
        return self.round(decimals)

    def __pos__(self) -> Tracer:
        return self._trace._lift(self)

    def __getitem__(self, key: Any) -> Tracer:
        return _indexing.index(self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TracingError("a traced value cannot be changed in place: write x = x.at[index].set(values)")

    def __len__(self) -> int:
        if not self.shape:
            raise Error("a tensor with no axes has no length")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Tracer]:
        return (self[position] for position in range(len(self)))

    def __bool__(self) -> bool:
        self._refuse(
            "take a branch on it", "Use tl.where to choose elements, tl.cond for `if`, or tl.while_loop for `while`"
        )

    def __index__(self) -> int:
        self._refuse("use it as a number", "For a loop, use tl.fori_loop")

    def __float__(self) -> float:
        self._refuse("use it as a number", "Use tenlift's functions in place of those of `math`")

    def __array__(self, *args: Any, **keywords: Any) -> NoReturn:
        self._refuse("make a NumPy array of it", "Use tl.asarray, as in tl.asarray(table)[index], or tl.host_call")

    def _refuse(self, attempt: str, advice: str) -> NoReturn:
        if self._trace is not current():
            raise TracingError(f"{self} has escaped from the function that it was traced in")
        raise TracingError(f"{self} has no contents while the function is traced, so Python cannot {attempt}. {advice}")

    def __repr__(self) -> str:
        # Printing a stand-in for a size would fix it.
        sizes = [it._step.size if isinstance(it, _native.StandIn) else it for it in self.shape]
        return f"Tracer({self._dtype}[{', '.join(map(str, sizes))}])"
