"""Functions that take NumPy's arguments, where the op of that name takes others or there is none.

They give what NumPy does, but that the default for floats is `float32`.
"""

import operator
import string
from typing import Any

import numpy as np

from . import _dtypes, _native
from ._errors import Error
from ._numbers import fixed, not_below_zero, present
from ._registry import apply, results
from ._size import Size
from ._tracer import Tracer
from ._tracing import Trace, current, is_number, is_traced, staged

__all__ = [
    "arange",
    "asarray",
    "einsum",
    "full_like",
    "nonzero",
    "ones",
    "ones_like",
    "split",
    "transpose",
    "zeros",
    "zeros_like",
]


def type_of(x: Any) -> tuple[str, Any]:
    """The dtype and shape that `x` has as a tensor. A traced value may be from a subgraph that has ended."""
    if isinstance(x, Size):
        return "i64", ()
    x = asarray(x) if isinstance(x, list | tuple) else present(x)
    return (x._dtype, x.shape) if isinstance(x, Tracer) else _native.describe(x)


def _name(dtype: Any, default: str) -> str:
    return default if dtype is None else _dtypes.from_numpy_argument(dtype)


def check_device(device: Any) -> None:
    """Refuses any device but the processor."""
    if device not in (None, "cpu"):
        raise Error(f"the only device is 'cpu', not {device!r}", "unsupported")


def converted(x: Any, dtype: str) -> Any:
    """`x` as a tensor of the dtype that tenlift calls `dtype`."""
    is_list = isinstance(x, list | tuple | range)
    if is_list and is_traced(x):
        return apply("stack", [converted(item, dtype) for item in x])
    if is_list or (is_number(x) and not isinstance(x, Size)):
        trace = current()
        x = _dtypes.converted(x, dtype) if trace is None else trace._wrap(trace._constant(x, dtype))
    return apply("astype", x, dtype)


def asarray(x: Any, dtype: Any = None, *, device: Any = None, copy: bool | None = None) -> Any:
    """`x` as a tensor. Python's floats become `float32` and its integers `int64`, unless `dtype` says otherwise."""
    check_device(device)
    if copy is False and current() is None:
        if not isinstance(x, np.ndarray) or _dtypes.native_name(x.dtype) != _name(dtype, _dtypes.to_name(x.dtype)):
            raise Error("asarray: only a NumPy array of that dtype needs no copy", "input")
        return x
    if dtype is not None:
        return converted(x, _dtypes.from_numpy_argument(dtype))
    trace = current()
    return _native.copy(x) if trace is None else trace._wrap(trace._tensor(x))


def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Any:
    """A tensor of zeros, by default `float32`."""
    check_device(device)
    return apply("full", shape, 0, _name(dtype, "f32"))


def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Any:
    """A tensor of ones, by default `float32`."""
    check_device(device)
    return apply("full", shape, 1, _name(dtype, "f32"))


def full_like(x: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Any:
    """A tensor that holds `fill_value` everywhere, by default with the dtype and shape of `x`."""
    check_device(device)
    own_dtype, own_shape = type_of(x)
    return apply("broadcast_to", converted(fill_value, _name(dtype, own_dtype)), own_shape if shape is None else shape)


def zeros_like(x: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Any:
    """Zeros, by default with the dtype and shape of `x`."""
    return full_like(x, 0, dtype, shape=shape, device=device)


def ones_like(x: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Any:
    """Ones, by default with the dtype and shape of `x`."""
    return full_like(x, 1, dtype, shape=shape, device=device)


def arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None, *, device: Any = None) -> Any:
    """The numbers from `start` up to but not including `stop`, `step` apart. With one argument, they start at 0."""
    check_device(device)
    start, stop = (None, start) if stop is None else (start, stop)
    bounds = [0 if start is None else start, stop, 1 if step is None else step]
    if stop is None or bounds[2] == 0:
        raise Error("arange: there must be a stop, and a step other than zero")
    if not all(isinstance(it, int | Size | np.signedinteger) for it in bounds):
        return _arange_by_numpy([fixed(it) for it in bounds], dtype)
    start, stop, step = (operator.index(it) if isinstance(it, np.integer) else it for it in bounds)
    size = not_below_zero(((stop - start if step > 0 else start - stop) + abs(step) - 1) // abs(step))

    def record(_: Trace) -> Any:
        numbers = apply("arange", converted(start, "i64"), converted(step, "i64"), size)
        return apply("astype", numbers, _name(dtype, "i64"))

    return staged(record)


def _arange_by_numpy(bounds: list[Any], dtype: Any) -> Any:
    """With floats, even the count depends on how each step rounds."""
    name = None if dtype is None else _dtypes.from_numpy_argument(dtype)
    try:
        numbers = np.arange(*bounds, dtype=None if name in (None, "bf16") else _dtypes.from_name(name))
    except (ValueError, OverflowError) as cause:
        raise Error(f"arange: {cause}") from cause
    own = _dtypes.to_name(numbers.dtype) if any(hasattr(it, "dtype") for it in bounds) else "f32"
    return converted(numbers, name or own)


def einsum(equation: Any, *operands: Any, optimize: Any = False) -> Any:
    """The sum of products that `equation` describes, in either of NumPy's notations. `optimize` changes nothing."""
    if not isinstance(equation, str):
        given = [equation, *operands]
        operands = tuple(given[: len(given) - len(given) % 2 : 2])
        equation = ",".join(map(_letters, given[1::2])) + (f"->{_letters(given[-1])}" if len(given) % 2 else "")
    return apply("einsum", operands, equation)


def _letters(labels: Any) -> str:
    letters = string.ascii_uppercase + string.ascii_lowercase
    if not all(label is ... or label in range(len(letters)) for label in labels):
        raise Error(f"einsum: each of the labels {labels} must be an ellipsis, or from 0 to {len(letters) - 1}")
    return "".join("..." if label is ... else letters[label] for label in labels)


def nonzero(x: Any, *, size: Any = None) -> tuple[Any, ...]:
    """For each axis, the coordinates of the elements that are not zero. `size` fixes their number, and fills with 0."""
    return results("nonzero", x, size)


def split(x: Any, indices_or_sections: Any = None, axis: int = 0, *, sizes: Any = None) -> list[Any]:
    """The pieces of `x` along `axis`: so many equal ones, those between some indices, or those of the given `sizes`."""
    if (indices_or_sections is None) == (sizes is None):
        raise Error("split: give either `indices_or_sections` or `sizes`")
    cuts = (
        indices_or_sections.tolist()
        if isinstance(indices_or_sections, np.ndarray | np.generic)
        else indices_or_sections
    )
    if isinstance(cuts, list | tuple | range):
        pairs = list(zip([0, *cuts], [*cuts, None], strict=True))
        return staged(
            lambda _, x: [apply("slice", x, axis, start, stop) for start, stop in pairs], asarray(x) if current() else x
        )
    if sizes is None:
        shape, count = type_of(x)[1], operator.index(cuts)
        if count < 1:
            raise Error(f"split: there cannot be {count} pieces")
        sizes = [shape[axis] // count if -len(shape) <= axis < len(shape) else 0] * count
    return list(results("split", x, sizes, axis))


def transpose(x: Any, axes: Any = None) -> Any:
    """`x` with its axes in the order `axes`, or by default reversed."""
    return apply("permute_dims", x, range(len(type_of(x)[1]))[::-1] if axes is None else axes)
