"""Running a function that is written with several ops as one program."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ._array_api import asarray
from ._tracing import current, is_traced, staged


def on_tensors(function: Callable[..., Any], *arrays: Any) -> Any:
    """`function` of traced values for `arrays`. Outside a trace it is compiled whole, and not an op at a time."""
    if any(getattr(it, "dtype", None) in (np.float64, np.complex128) for it in arrays):
        # A list of Python's floats keeps its precision if it is to meet a `float64`.
        arrays = tuple(np.asarray(it) if isinstance(it, list | tuple) and not is_traced(it) else it for it in arrays)
    given = [asarray(it) if current() or isinstance(it, list | tuple) else it for it in arrays]
    return staged(lambda _, *tensors: function(*map(asarray, tensors)), *given)
