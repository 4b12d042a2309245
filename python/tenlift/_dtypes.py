"""Between NumPy's dtypes and tenlift's names for them."""

import contextlib
from typing import Any

import numpy as np

from . import _native
from ._errors import Error

_NUMPY_NAMES = {
    "bool": "bool",
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    **{f"c{bits}": f"complex{bits}" for bits in (64, 128)},
}
NAMES = {numpy_name: name for name, numpy_name in _NUMPY_NAMES.items()}


# What a Python number of each dtype becomes where nothing else decides.
DEFAULTS = {"f64": "f32", "c128": "c64"}


def from_name(name: str) -> np.dtype[Any]:
    """The NumPy dtype that tenlift calls `name`."""
    if name != "bf16":
        return np.dtype(_NUMPY_NAMES[name])
    try:
        import ml_dtypes
    except ImportError:
        raise Error("a bf16 array needs the ml_dtypes package: pip install ml_dtypes", "unsupported") from None
    return np.dtype(ml_dtypes.bfloat16)


class DType:
    """A dtype, which equals NumPy's. Calling it converts a number or a tensor, as `tl.int32(0)` does."""

    def __init__(self, name: str) -> None:
        self.dtype = from_name(name)

    def __call__(self, x: Any) -> Any:
        from ._array_api import asarray

        return asarray(x, self.dtype)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "dtype"), name)

    def __eq__(self, other: Any) -> bool:
        return other is not None and bool(self.dtype == other)

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __reduce__(self) -> Any:
        return DType, (to_name(self.dtype),)

    def __repr__(self) -> str:
        return self.dtype.name


def native_name(dtype: np.dtype[Any]) -> str | None:
    """tenlift's name for `dtype`, if it has one and the byte order is this machine's."""
    return NAMES.get(dtype.name) if dtype.isnative else None


def to_name(dtype: Any) -> str:
    """tenlift's name for anything that NumPy takes as a dtype, or for one of its own names."""
    found = None
    if isinstance(dtype, str) and (dtype in _NUMPY_NAMES or dtype in NAMES):
        found = NAMES.get(dtype, dtype)
    elif dtype is not None:
        with contextlib.suppress(TypeError, ValueError):
            found = NAMES.get(np.dtype(dtype).name)
    if found is None:
        raise Error(f"the dtype {dtype} is not supported; the dtypes are {', '.join(NAMES)}", "input")
    return found


def from_numpy_argument(dtype: Any) -> str:
    """As `to_name`, for a function that takes NumPy's arguments: NumPy counts bytes, so its "i8" is `int64`."""
    return to_name(np.dtype(dtype) if isinstance(dtype, str) and dtype in ("i8", "u8") else dtype)


def plain_view(array: Any) -> np.ndarray[Any, Any]:
    """`array` as an `ndarray`. An instance of a subclass keeps its memory."""
    if isinstance(array, np.ma.MaskedArray):
        raise Error("a masked array would lose its mask: fill it first", "input")
    if isinstance(array, np.matrix):
        raise Error("an `np.matrix` would lose the meaning of its operators: pass `np.asarray` of it", "input")
    return np.asarray(array)


def converted(value: Any, name: str | None) -> Any:
    """Numbers in nested lists as NumPy converts them to the dtype `name`. With no name, `value` itself."""
    if name is None:
        return value
    try:
        return np.asarray(value, from_name("f32" if name == "bf16" else name))
    except (OverflowError, TypeError, ValueError) as cause:
        raise Error(f"the numbers given cannot be held in {name}: {cause}", "input") from cause


def to_ndarray(value: Any, name: str | None) -> np.ndarray[Any, Any]:
    """`value` as an array that compiled code can read. Python's own numbers take the dtype `name`, or a default."""
    try:
        array = plain_view(value)
    except ValueError as cause:
        raise Error(f"a {type(value).__name__} cannot be read as an array: {cause}", "input") from cause
    own = to_name(array.dtype)
    if not hasattr(value, "dtype"):
        is_bare = own in DEFAULTS and isinstance(value, float | complex | list | tuple)
        wanted = name or (
            DEFAULTS[own] if is_bare and not any(hasattr(it, "dtype") for it in _native.flatten(value)[1]) else own
        )
        if own.startswith("c") and not wanted.startswith("c"):
            raise Error(f"complex numbers cannot be held in {wanted}", "input")
        cast = array.astype(from_name(wanted))
        if cast.dtype.kind in "biu" and not np.array_equal(cast, array):
            raise Error(f"the numbers given cannot be held in {wanted}", "input")
        return cast
    if array.dtype.isnative and all(stride % array.itemsize == 0 for stride in array.strides):
        return array
    return array.astype(from_name(own), order="C")
