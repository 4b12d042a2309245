"""New tensors. Their default float is `float32`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _dtypes
from .._array_api import asarray, check_device, zeros, zeros_like
from .._errors import Error
from .._tracing import current
from .support import Array, as_dtype, choose, composite, doubled, inexact, is_inexact, lying_along, op

# fmt: off
__all__ = [
    "array", "bartlett", "blackman", "copy", "diag", "diag_indices", "empty", "empty_like", "eye", "from_dlpack",
    "full", "hamming", "hanning", "identity", "indices", "kaiser", "linspace", "logspace", "meshgrid", "tri",
    "tril_indices", "triu_indices",
]
# fmt: on

array, empty, empty_like = asarray, zeros, zeros_like


def copy(a: Any) -> Any:
    """`a` as a tensor of its own."""
    return asarray(a)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Any:
    """A DLPack array as NumPy's, which shares its memory unless `copy` is given, or in a trace as a constant."""
    check_device(device)
    return asarray(x) if copy or current() else np.from_dlpack(x)


@composite
def full(shape: Any, fill_value: Array, dtype: Any = None, *, device: Any = None) -> Any:
    """`fill_value`, which may be a tensor, broadcast to `shape`."""
    check_device(device)
    return op.broadcast_to(op.astype(fill_value, fill_value._dtype if dtype is None else dtype), shape)


def eye(n_rows: Any, n_cols: Any = None, k: Any = 0, dtype: Any = None, *, device: Any = None) -> Any:
    """A matrix with ones on diagonal `k` and zeros elsewhere."""
    check_device(device)
    return op.eye(n_rows, n_cols, k, dtype)


def identity(n: Any, dtype: Any = None) -> Any:
    """The identity matrix."""
    return op.eye(n, n, 0, None if dtype is None else _dtypes.from_numpy_argument(dtype))


@composite
def diag(v: Array, k: int = 0) -> Any:
    """Diagonal `k` of a matrix, or the matrix that has a vector there."""
    if v.ndim == 2:
        return op.diagonal(v, k)
    if v.ndim != 1:
        raise Error(f"diag: {v} is neither a vector nor a matrix")
    columns = op.pad(v, before=[max(k, 0)], after=[max(-k, 0)])
    return op.where(op.eye(columns.size, None, k, "bool"), columns, False)


@composite
def linspace(
    start: Array,
    stop: Array,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    *,
    device: Any = None,
) -> Any:
    """`num` evenly spaced numbers along a new first axis. They are computed in `float64`, as NumPy's are."""
    check_device(device)
    own = inexact(op.where(True, start, stop))._dtype
    start, stop = doubled(start), doubled(stop)
    gaps = op.astype(op.maximum(num - 1 if endpoint else num, 1), "f64")
    step = (stop - start) / gaps
    counts = lying_along(op.iota(num), 0, step.ndim + 1)
    # The choice keeps the product from being rounded together with the sum, which NumPy's is not.
    numbers = op.where(counts == 0, 0, op.astype(counts, "f64") * step) + start
    if endpoint:
        numbers = op.where((counts == num - 1) & (counts > 0), stop, numbers)
    if dtype is not None and not is_inexact(as_dtype(start, dtype)):
        numbers = op.floor(numbers)
    numbers = op.astype(numbers, own) if dtype is None else as_dtype(numbers, dtype)
    return (numbers, op.astype(step, own)) if retstep else numbers


@composite
def logspace(
    start: Array, stop: Array, num: Any = 50, endpoint: bool = True, base: float = 10.0, dtype: Any = None
) -> Any:
    """`base` to the powers that `linspace` gives."""
    powers = op.general_pow(base, linspace(doubled(start), doubled(stop), num, endpoint))
    return op.astype(powers, inexact(start + stop)._dtype) if dtype is None else as_dtype(powers, dtype)


@composite
def meshgrid(*arrays: Array, indexing: str = "xy", sparse: bool = False) -> Any:
    """Each vector along an axis of its own, broadcast with the others. With "xy" the first two axes are swapped."""
    choose("indexing", indexing, ("xy", "ij"))
    axes = list(range(len(arrays)))
    axes[:2] = axes[:2][:: -1 if indexing == "xy" else 1]
    shape = [arrays[axis].size for axis in axes]
    lines = [
        op.reshape(x, [x.size if other == axis else 1 for other in range(len(axes))])
        for x, axis in zip(arrays, axes, strict=True)
    ]
    return lines if sparse else [op.broadcast_to(line, shape) for line in lines]


def _constant(name: str) -> Callable[..., Any]:
    """A function of sizes alone, which NumPy can evaluate while the program is traced."""

    def function(*args: Any, **keywords: Any) -> Any:
        made = getattr(np, name)(*args, **keywords)
        if isinstance(made, tuple):
            return tuple(map(asarray, made))
        is_chosen = any(isinstance(it, type | str | np.dtype | _dtypes.DType) for it in [*args, *keywords.values()])
        return asarray(made, np.float32 if made.dtype == np.float64 and not is_chosen else None)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"What `numpy.{name}` gives, as a constant."
    return function


bartlett, blackman, hamming, hanning, kaiser = map(_constant, ["bartlett", "blackman", "hamming", "hanning", "kaiser"])
diag_indices, tril_indices, triu_indices = map(_constant, ["diag_indices", "tril_indices", "triu_indices"])
indices, tri = map(_constant, ["indices", "tri"])
