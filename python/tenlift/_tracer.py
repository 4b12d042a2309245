"""The stand-in for an array while a function is traced."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from . import _dtypes, _indexing, _native
from ._errors import Error, TracingError
from ._registry import apply
from ._tracing import Trace, current


def _method(name: str) -> Callable[..., Tracer]:
    def method(self: Tracer, *args: Any, **keywords: Any) -> Tracer:
        if len(args) > 2:
            raise Error(f"{name}: NumPy orders its arguments differently, so give those after the first by name")
        return apply(name, self, *args, **keywords)

    method.__doc__ = f"`tenlift.{name}` of this."
    return method


def _operator(name: str) -> tuple[Callable[..., Tracer], Callable[..., Tracer]]:
    """An operator and its reflection."""
    return _method(name), lambda self, other: apply(name, other, self)


class Tracer:
    """A tensor inside a traced function. It has a dtype and a shape, and no elements until the program runs."""

    __slots__ = ("_dtype", "_trace", "_value", "shape")
    __module__ = "tenlift"
    # NumPy then leaves `array + tracer` to the reflected operator.
    __array_ufunc__ = None

    def __init__(self, trace: Trace, value: _native.Value, dtype: str, shape: tuple[Any, ...]) -> None:
        self._trace, self._value, self.shape = trace, value, shape
        self._dtype = "f32" if value.weak and dtype == "f64" else dtype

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

    def reshape(self, *shape: Any) -> Tracer:
        """The same elements in another shape. One size may be -1."""
        return apply("reshape", self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Tracer:
        """This with its axes in the order `axes`, or by default reversed."""
        order = axes[0] if len(axes) == 1 else axes or None
        return apply("permute_dims", self, range(self.ndim)[::-1] if order is None else order)

    def astype(self, dtype: Any) -> Tracer:
        """This, converted to `dtype`."""
        return apply("astype", self, _dtypes.from_numpy_argument(dtype))

    flatten = _method("flatten")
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
    __lt__ = _method("less")
    __le__ = _method("less_equal")
    __gt__ = _method("greater")
    __ge__ = _method("greater_equal")
    __neg__ = _method("negative")
    __abs__ = _method("abs")
    __invert__ = _method("bitwise_invert")

    def __eq__(self, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else apply("equal", self, other)

    def __ne__(self, other: Any) -> Any:
        return NotImplemented if other is None or isinstance(other, str) else apply("not_equal", self, other)

    def __pos__(self) -> Tracer:
        return self

    def __getitem__(self, key: Any) -> Tracer:
        return _indexing.index(self, key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise TracingError("a traced value cannot be changed in place: use tl.where, tl.scatter or tl.slice_scatter")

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
        self._refuse("make a NumPy array of it", "Use tenlift's functions in place of NumPy's, or tl.host_call")

    def _refuse(self, attempt: str, advice: str) -> NoReturn:
        if self._trace is not current():
            raise TracingError(f"{self} has escaped from the function that it was traced in")
        raise TracingError(f"{self} has no contents while the function is traced, so Python cannot {attempt}. {advice}")

    def __repr__(self) -> str:
        # Printing a stand-in for a size would fix it.
        sizes = [it._step.size if isinstance(it, _native.StandIn) else it for it in self.shape]
        return f"Tracer({self._dtype}[{', '.join(map(str, sizes))}])"
