"""Functions that NumPy's users expect, where the op of that name takes other arguments or there is none."""

import math
from typing import Any

from . import _dtypes, _native
from ._errors import Error
from ._registry import apply, results
from ._size import Size
from ._tracer import Tracer
from ._tracing import Trace, staged

__all__ = ["arange", "asarray", "einsum", "full_like", "ones", "ones_like", "split", "transpose", "zeros", "zeros_like"]


def _type_of(x: Any) -> tuple[str, Any]:
    return (x._dtype, x.shape) if isinstance(x, Tracer) else _native.describe(x)


def asarray(x: Any, dtype: Any = None) -> Any:
    """`x` as a tensor. Python's floats become `float32` and its integers `int64`, unless `dtype` says otherwise."""
    if (
        dtype is not None
        and not isinstance(x, Tracer | Size)
        and all(type(it) in (int, float) for it in _native.flatten(x)[1])
    ):
        x = _dtypes.to_ndarray(x, "f64" if any(type(it) is float for it in _native.flatten(x)[1]) else None)

    def record(trace: Trace, x: Any) -> Any:
        return trace._wrap(trace._tensor(x)) if dtype is None else apply("astype", trace._lift(x), dtype)

    return staged(record, x)


def zeros(shape: Any, dtype: Any = "float32") -> Any:
    """A tensor of zeros."""
    return apply("full", shape, 0, dtype)


def ones(shape: Any, dtype: Any = "float32") -> Any:
    """A tensor of ones."""
    return apply("full", shape, 1, dtype)


def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Any:
    """A tensor that holds `fill_value` everywhere, with the shape of `x`, and by default its dtype."""
    own, shape = _type_of(x)
    return apply("broadcast_to", asarray(fill_value, own if dtype is None else dtype), shape)


def zeros_like(x: Any, dtype: Any = None) -> Any:
    """Zeros with the shape of `x`, and by default its dtype."""
    return full_like(x, 0, dtype)


def ones_like(x: Any, dtype: Any = None) -> Any:
    """Ones with the shape of `x`, and by default its dtype."""
    return full_like(x, 1, dtype)


def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    """The numbers from `start` up to but not including `stop`, `step` apart. With one argument, they start at 0."""
    start, stop = (0, start) if stop is None else (start, stop)
    if step == 0:
        raise Error("arange: the step is zero")
    length = stop - start if step > 0 else start - stop
    if isinstance(length, float) or isinstance(step, float):
        size, wide, default = max(math.ceil(length / abs(step)), 0), "f64", "f32"
    else:
        size, wide, default = (length + abs(step) - 1) // abs(step), "i64", "i64"
        size = size.maximum(0) if isinstance(size, Size) else max(size, 0)

    def record(_: Trace) -> Any:
        numbers = apply("arange", asarray(start, wide), asarray(step, wide), size)
        return apply("astype", numbers, default if dtype is None else dtype)

    return staged(record)


def einsum(equation: str, *operands: Any) -> Any:
    """The sum of products that `equation` describes, in NumPy's notation."""
    return apply("einsum", operands, equation)


def split(x: Any, sizes: Any, axis: int = 0) -> tuple[Any, ...]:
    """The pieces of `x` along `axis`. `sizes` is the size of each, or else the number of equal pieces."""
    shape = _type_of(x)[1]
    if isinstance(sizes, int) and -len(shape) <= axis < len(shape):
        if sizes < 1:
            raise Error(f"split: there cannot be {sizes} pieces")
        sizes = [shape[axis] // sizes] * sizes
    return results("split", x, sizes, axis)


def transpose(x: Any, axes: Any = None) -> Any:
    """`x` with its axes in the order `axes`, or by default reversed."""
    return apply("permute_dims", x, range(len(_type_of(x)[1]))[::-1] if axes is None else axes)
