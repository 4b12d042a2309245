"""What NumPy's functions are written with."""

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from .. import _dtypes, _native
from .._array_api import converted
from .._errors import Error
from .._registry import apply
from .._tracing import Trace, is_traced, staged

# A parameter with one of these annotations reaches the body of a `composite` as a traced value, or a list of them.
Array: TypeAlias = Any
Arrays: TypeAlias = Any
# As `Array`, for what is only compared: Python's floats in it keep all their digits.
Exact: TypeAlias = Any

Function = TypeVar("Function", bound=Callable[..., Any])


class _Ops:
    """Each op by its name, whatever the package's function of that name takes."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return functools.partial(apply, name)


op = _Ops()


def composite(function: Function) -> Function:
    """Has `function` run in a trace, so that outside `jit` it is one program. Its annotations must be strings."""
    signature = inspect.signature(function)
    traced = ("Array", "Arrays", "Exact")
    kinds = {name: it.annotation for name, it in signature.parameters.items() if it.annotation in traced}
    is_list = {
        name: kind == "Arrays" or signature.parameters[name].kind.name == "VAR_POSITIONAL"
        for name, kind in kinds.items()
    }

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        try:
            bound = signature.bind(*args, **keywords)
        except TypeError as cause:
            raise Error(f"{function.__name__}: {cause}") from None

        def record(trace: Trace, arrays: dict[str, Any]) -> Any:
            has_doubles = any(getattr(it, "_dtype", "") in ("f64", "c128") for it in _native.flatten(arrays)[1])
            for name, given in arrays.items():
                keeps_digits = has_doubles or kinds[name] == "Exact"
                items = [_lifted(trace, it, keeps_digits) for it in (given if is_list[name] else [given])]
                bound.arguments[name] = items if is_list[name] else items[0]
            return function(*bound.args, **bound.kwargs)

        return staged(record, {name: it for name, it in bound.arguments.items() if name in kinds and it is not None})

    return cast(Function, call)


def _lifted(trace: Trace, given: Any, keeps_digits: bool) -> Any:
    """Python's floats keep their precision if they are to meet a `float64`."""
    is_plain = keeps_digits and isinstance(given, float | complex | list | tuple) and not is_traced(given)
    if is_plain and any(isinstance(it, float | complex) for it in _native.flatten(given)[1]):
        return converted(given, "c128" if np.iscomplexobj(given) else "f64")
    return trace._lift(given)


def is_inexact(x: Any) -> bool:
    return x._dtype[0] not in "iu" and x._dtype != "bool"


def is_complex(x: Any) -> bool:
    return x._dtype[0] == "c"


def doubled(x: Any) -> Any:
    """`x` as `float64`, or if it is complex as `complex128`."""
    return op.astype(x, "c128" if is_complex(x) else "f64")


def as_dtype(x: Any, dtype: Any) -> Any:
    """`x` as the dtype that NumPy reads `dtype` as, if one is given."""
    return x if dtype is None else converted(x, _dtypes.from_numpy_argument(dtype))


def inexact(x: Any) -> Any:
    """`x`, as the default float if it holds integers."""
    return x if is_inexact(x) else op.astype(x, "f32")


def exactly(x: Any) -> Any:
    """`x`, as `float64` if it holds integers. The default float would lose the differences between large ones."""
    return x if is_inexact(x) else doubled(x)


def comparable(a: Any, b: Any) -> tuple[Any, Any]:
    """Both in one dtype that holds them, so that a search neither rounds nor wraps one of them."""
    if a._dtype == b._dtype or is_complex(a) or is_complex(b):
        return a, b
    dtype = "f64" if is_inexact(a) or is_inexact(b) or "u64" in (a._dtype, b._dtype) else "i64"
    return op.astype(a, dtype), op.astype(b, dtype)


def widened(x: Any) -> Any:
    """As `inexact`, with halves as `float32`."""
    return op.astype(x, "f32") if x._dtype in ("f16", "bf16") else inexact(x)


def filled(shape: Any, value: Any, like: Any) -> Any:
    """`value` everywhere, with the dtype of `like`."""
    return op.broadcast_to(op.astype(value, like._dtype), shape)


def axis_of(axis: Any, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= operator.index(axis) < rank:
        raise Error(f"axis {axis} is out of range for rank {rank}")
    return operator.index(axis) % rank


def axes_of(axes: Any, rank: int) -> list[int]:
    """One axis, several, or with `None` all, counted from the front."""
    found = list(range(rank)) if axes is None else [axis_of(axis, rank) for axis in listed(axes)]
    if len(set(found)) < len(found):
        raise Error(f"an axis is repeated in {axes}")
    return found


def listed(items: Any) -> list[Any]:
    """The items of a sequence, or else the one item."""
    items = items.tolist() if isinstance(items, np.ndarray) else items
    return list(items) if isinstance(items, list | tuple | range) else [items]


def flat(x: Any) -> Any:
    return op.reshape(x, [x.size])


def along(x: Any, axis: Any) -> tuple[Any, int]:
    """`x` and `axis` counted from the front, or with no axis, the flattened `x` and its one axis."""
    return (flat(x), 0) if axis is None else (x, axis_of(axis, x.ndim))


def with_rank(x: Any, rank: int) -> Any:
    """`x` with as many new leading axes as give it `rank`."""
    return op.reshape(x, [1] * (rank - x.ndim) + list(x.shape)) if x.ndim < rank else x


def lying_along(vector: Any, axis: int, rank: int) -> Any:
    """`vector` in the shape that broadcasts along `axis` of `rank` axes."""
    return op.reshape(vector, [vector.size] + [1] * (rank - axis - 1))


def broadcast_shape(*arrays: Any) -> tuple[Any, ...]:
    return functools.reduce(op.logical_or, arrays).shape


def choose(name: str, value: Any, choices: Any) -> None:
    """Refuses a `value` of the parameter `name` that is not one of `choices`."""
    if value not in choices:
        raise Error(f"`{name}` must be one of {', '.join(map(repr, choices))}, not {value!r}", "unsupported")
