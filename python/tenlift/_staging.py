"""Running a function that is written with several ops as one program."""

from collections.abc import Callable
from typing import Any

from ._array_api import asarray
from ._tracing import current, staged


def on_tensors(function: Callable[..., Any], *arrays: Any) -> Any:
    """`function` of traced values for `arrays`. Outside a trace it is compiled whole, and not an op at a time."""
    given = [asarray(it) if current() or isinstance(it, list | tuple) else it for it in arrays]
    return staged(lambda _, *tensors: function(*map(asarray, tensors)), *given)
