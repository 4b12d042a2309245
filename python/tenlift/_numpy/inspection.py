"""Dtypes, shapes and constants: what a program asks of the namespace before it computes anything."""

import math
from typing import Any

import numpy as np

from .. import _dtypes
from .._array_api import check_device, type_of
from .._tracing import Trace, is_number
from .support import op

# fmt: off
__all__ = [
    "__array_api_version__", "__array_namespace_info__", "astype", "broadcast_shapes", "can_cast", "e", "finfo",
    "floating", "iinfo", "inf", "integer", "isdtype", "issubdtype", "nan", "ndim", "newaxis", "pi", "result_type",
    "shape", "size",
]
# fmt: on

__array_api_version__ = "2024.12"
e, inf, nan, pi, newaxis = math.e, math.inf, math.nan, math.pi, None
floating, integer, issubdtype, broadcast_shapes = np.floating, np.integer, np.issubdtype, np.broadcast_shapes

# The kinds of the standard, as the letters that NumPy gives them.
_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "fV",
    "complex floating": "c",
    "numeric": "iufVc",
}


def _name(given: Any) -> str:
    """tenlift's name for a dtype, or for that of an array."""
    is_array = hasattr(given, "ndim") and not isinstance(given, type | np.dtype | _dtypes.DType)
    return type_of(given)[0] if is_array else _dtypes.from_numpy_argument(given)


def astype(x: Any, dtype: Any, *, copy: bool = True, device: Any = None) -> Any:
    """`x` converted to `dtype`. Without `copy`, an array that has that dtype is returned itself."""
    check_device(device)
    is_same = isinstance(x, np.ndarray) and _dtypes.native_name(x.dtype) == _dtypes.to_name(dtype)
    return x if is_same and not copy else op.astype(x, dtype)


def result_type(*arrays_and_dtypes: Any) -> Any:
    """The dtype that tensors of these dtypes, each with some axes, promote to with these numbers."""
    with Trace() as trace:
        given = enumerate(arrays_and_dtypes)
        operands = [it if is_number(it) else trace.input(f"x{at}", _name(it), [1]) for at, it in given]
        first, *rest = sorted(operands, key=is_number)
        for operand in [first, *rest]:
            first = op.where(True, first, operand)
        return first.dtype


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether every value of a dtype, or of an array's, is one of the dtype `to`."""
    return bool(np.can_cast(_dtypes.from_name(_name(from_)), _dtypes.from_name(_name(to))))


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is `kind`: a dtype, a name such as "integral" or "real floating", or any in a tuple of those."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if isinstance(kind, str) and kind in _KINDS:
        return _dtypes.from_name(_name(dtype)).kind in _KINDS[kind]
    return _name(dtype) == _name(kind)


class _FloatLimits:
    def __init__(self, limits: Any) -> None:
        self.bits, self.dtype = int(limits.bits), limits.dtype
        self.eps, self.min, self.max = float(limits.eps), float(limits.min), float(limits.max)
        self.tiny = self.smallest_normal = float(limits.smallest_normal)


def finfo(type: Any, /) -> Any:
    """The `bits`, `eps`, `min`, `max` and `smallest_normal` of a float dtype or an array's, as Python's numbers."""
    dtype = _dtypes.from_name(_name(type))
    return _FloatLimits((__import__("ml_dtypes") if _name(type) == "bf16" else np).finfo(dtype))


def iinfo(type: Any, /) -> Any:
    """The `bits`, `min` and `max` of an integer dtype, or of an array's."""
    return np.iinfo(_dtypes.from_name(_name(type)))


def shape(a: Any) -> tuple[Any, ...]:
    """The size of each axis."""
    return tuple(type_of(a)[1])


def ndim(a: Any) -> int:
    """The number of axes."""
    return len(shape(a))


def size(a: Any, axis: int | None = None) -> Any:
    """The number of elements, or the size of one axis."""
    return math.prod(shape(a)) if axis is None else shape(a)[axis]


class __array_namespace_info__:
    """The namespace's capabilities, devices and dtypes."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 32}

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> list[str]:
        return ["cpu"]

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        check_device(device)
        names = {"real floating": "float32", "complex floating": "complex64", "integral": "int64", "indexing": "int64"}
        return {kind: np.dtype(name) for kind, name in names.items()}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        check_device(device)
        names = [name for name in _dtypes.NAMES if not name.endswith("float16")]
        return {name: np.dtype(name) for name in names if kind is None or isdtype(name, kind)}
