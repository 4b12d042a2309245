"""Between NumPy's dtypes and tenlift's names for them."""

from typing import Any

import numpy as np

from ._errors import Error

_NUMPY_NAMES = {
    "bool": "bool",
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
}
_NAMES = {numpy_name: name for name, numpy_name in _NUMPY_NAMES.items()}
_PYTHON_TYPES = {bool: "bool", int: "i64", float: "f32"}


def from_name(name: str) -> np.dtype[Any]:
    """The NumPy dtype that tenlift calls `name`."""
    if name != "bf16":
        return np.dtype(_NUMPY_NAMES[name])
    try:
        import ml_dtypes
    except ImportError:
        raise Error("a bf16 array needs the ml_dtypes package: pip install ml_dtypes", "unsupported") from None
    return np.dtype(ml_dtypes.bfloat16)


def native_name(dtype: np.dtype[Any]) -> str | None:
    """tenlift's name for `dtype`, if it has one and the byte order is this machine's."""
    return _NAMES.get(dtype.name) if dtype.isnative else None


def to_name(dtype: Any) -> str:
    """tenlift's name for a NumPy dtype, a Python number type, or a name of either kind."""
    if isinstance(dtype, str):
        found = dtype if dtype in _NUMPY_NAMES else _NAMES.get(dtype)
    elif isinstance(dtype, type) and dtype in _PYTHON_TYPES:
        found = _PYTHON_TYPES[dtype]
    else:
        try:
            found = None if dtype is None else _NAMES.get(np.dtype(dtype).name)
        except TypeError:
            found = None
    if found is None:
        raise Error(f"the dtype {dtype} is not supported; the dtypes are {', '.join(_NAMES)}", "input")
    return found


def to_ndarray(value: Any, name: str | None) -> np.ndarray[Any, Any]:
    """`value` as an array that compiled code can read. Python's own numbers take the dtype `name`, or a default."""
    if isinstance(value, np.ma.MaskedArray):
        raise Error("a masked array would lose its mask: fill it first", "input")
    try:
        array = np.asarray(value)
    except ValueError as cause:
        raise Error(f"a {type(value).__name__} cannot be read as an array: {cause}", "input") from cause
    own = to_name(array.dtype)
    if not hasattr(value, "dtype"):
        wanted = name or ("f32" if own == "f64" else own)
        converted = array.astype(from_name(wanted))
        if "f" not in wanted and not np.array_equal(converted, array):
            raise Error(f"the numbers given cannot be held in {wanted}", "input")
        return converted
    if array.dtype.isnative and all(stride % array.itemsize == 0 for stride in array.strides):
        return array
    return array.astype(from_name(own), order="C")
