"""Where a call of NumPy's own function, or of an array's method, goes when it is given a traced value."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

import tenlift as tl

from .._errors import TracingError
from .._tracer import comparison
from .._tracing import users_line
from .support import Array, Arrays, as_dtype, composite, is_complex, op

# NumPy's names for parameters that tenlift's functions call something else.
_RENAMED = {"a_min": "min", "a_max": "max", "newshape": "shape"}
# Parameters that tenlift's functions may lack, with the values at which they change nothing.
_IDLE: dict[str, tuple[Any, ...]] = {
    "out": (None,),
    "dtype": (None,),
    "order": (None, "C"),
    "copy": (None, True),
    "where": (True,),
    "subok": (True, False),
    "overwrite_input": (True, False),
    "casting": ("same_kind",),
}
# SciPy's special functions are ufuncs too.
_FROM_SCIPY = {"expit": "sigmoid", "log_expit": "log_sigmoid", "gammaln": "lgamma", "psi": "digamma"}
_REDUCTIONS = {
    "add": "sum",
    "multiply": "prod",
    "maximum": "max",
    "minimum": "min",
    "logical_and": "all",
    "logical_or": "any",
    "logaddexp": "logsumexp",
}
_ACCUMULATIONS: dict[str, Callable[..., Any]] = {
    "add": op.cumulative_sum,
    "multiply": op.cumulative_prod,
    "maximum": lambda x, axis: op.cumulative_max(x, axis)[0],
    "minimum": lambda x, axis: op.cumulative_min(x, axis)[0],
    "logaddexp": op.logcumsumexp,
}


@composite
def _select(condlist: Arrays, choicelist: Arrays, default: Array = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = op.where(condition, choice, default)
    return default


@composite
def _correlate(a: Array, v: Array, mode: str = "valid") -> Any:
    if mode == "same" and v.size > a.size:
        return op.flip(tl.convolve(v, op.flip(a), mode))
    return tl.convolve(a, op.flip(v), mode)


def _clip(a: Any, min: Any = None, max: Any = None) -> Any:
    """A bound that an integer dtype cannot hold bounds nothing, and must not wrap."""
    if (dtype := tl.asarray(a).dtype).kind in "iu":
        min = None if type(min) is int and min < np.iinfo(dtype).min else min
        max = None if type(max) is int and max > np.iinfo(dtype).max else max
    return a if min is None and max is None else tl.clip(a, min, max)


@composite
def _outer_operands(first: Array, second: Array) -> Any:
    return first[(..., *[None] * second.ndim)], second


# Where tenlift has an op of the same name that means something else, or reads its arguments in another way.
_OTHERS: dict[str, Callable[..., Any] | None] = {
    "astype": lambda x, dtype, copy=True: as_dtype(x, dtype),
    "clip": _clip,
    **{name: comparison(name) for name in ["less", "less_equal", "greater", "greater_equal", "equal", "not_equal"]},
    "correlate": _correlate,
    "diagonal": lambda a, offset=0, axis1=0, axis2=1: op.diagonal(a, offset, axis1, axis2),
    "reciprocal": lambda x: op.general_pow(x, -1) if x._dtype[0] in "iu" else op.reciprocal(x),
    "resize": None,
    "select": _select,
    "stack": lambda arrays, axis=0: tl.stack(list(arrays), axis),
    "around": lambda a, decimals=0: tl.round(a, decimals),
    "fix": op.trunc,
    "conjugate": op.conj,
    "iscomplexobj": is_complex,
    "isrealobj": lambda x: not is_complex(x),
    # Where `tl.linalg` follows JAX, which reads both triangles and drops more singular values.
    "linalg.cholesky": lambda a, *, upper=False: tl.linalg.cholesky(a, upper=upper, symmetrize_input=False),
    "linalg.eigh": lambda a, UPLO="L": tl.linalg.eigh(a, UPLO, symmetrize_input=False),
    "linalg.eigvalsh": lambda a, UPLO="L": tl.linalg.eigvalsh(a, UPLO, symmetrize_input=False),
    "linalg.pinv": lambda a, rcond=None, *, rtol=1e-15: tl.linalg.pinv(a, rtol if rcond is None else rcond),
}


def refuse(what: str, advice: str = "Write it in other functions, or use tl.host_call") -> NoReturn:
    raise TracingError(f"{users_line()}: {what} is not implemented for traced values. {advice}", "unsupported")


@functools.cache
def _parameters(function: Callable[..., Any] | None) -> tuple[list[str], dict[str, bool] | None]:
    """The names of the positional parameters; and if they can be read, whether each parameter is a named option."""
    try:
        every = inspect.signature(function).parameters.values()  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return [], None
    positional = [it.name for it in every if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD)]
    return positional, {it.name: it.default is not it.empty and it.kind != it.POSITIONAL_ONLY for it in every}


def _call(label: str, ours: Callable[..., Any] | None, theirs: Any, args: Any, keywords: dict[str, Any]) -> Any:
    """Calls `ours` with arguments that were meant for the function `theirs`, if their places are to be read from it.

    An argument that NumPy requires keeps its place, whatever its name. Any other goes by its name.
    """
    if ours is None:
        refuse(label)
    (places, known), (names, options), given = _parameters(ours), _parameters(theirs), []
    optional = [name for name in names if options and options[name]]
    named: dict[str, Any] = {}
    for name, argument in itertools.zip_longest(names[: len(args)], args):
        if name in optional:
            named[_RENAMED.get(name, name)] = argument
        else:
            given.append(argument)
    for name, argument in keywords.items():
        is_placed = name in names[: len(places)] and name not in optional
        named[places[names.index(name)] if is_placed else _RENAMED.get(name, name)] = argument
    for name, argument in list(named.items()):
        if known is not None and name not in known and "keywords" not in known:
            if not (isinstance(argument, bool | str | None) and argument in _IDLE.get(name, ())):
                advice = "A traced value cannot be written into: use the result" if name == "out" else "Leave it out"
                refuse(f"`{name}` of {label}", advice)
            del named[name]
    return ours(*given, **named)


def call_function(function: Any, args: Any, keywords: dict[str, Any]) -> Any:
    """What `function` of NumPy gives for these arguments."""
    module, name = function.__module__, function.__name__
    if module.startswith(("numpy.linalg", "numpy.fft")):
        part = module.split(".")[1]
        ours = _OTHERS.get(f"{part}.{name}", getattr(getattr(tl, part), name, None))
    elif module in ("numpy", "numpy.lib.stride_tricks") or module.startswith("numpy.lib._"):
        ours = _OTHERS.get(name, getattr(tl, name, None))
    else:
        ours = None
    return _call(f"{module}.{name}", ours, function, args, keywords)


def call_ufunc(ufunc: Any, method: str, operands: Any, keywords: dict[str, Any]) -> Any:
    """What a method of one of NumPy's or SciPy's ufuncs gives for these arguments."""
    name = _FROM_SCIPY.get(ufunc.__name__, ufunc.__name__)
    label = ufunc.__name__ + ("" if method == "__call__" else f".{method}")
    label = f"numpy.{label}" if hasattr(np, ufunc.__name__) else label
    if method == "at":
        refuse(label, "Use x.at[index].add(values) and its kin")
    if method == "reduce":
        return _call(label, getattr(tl, _REDUCTIONS.get(name, ""), None), None, operands, {"axis": 0, **keywords})
    if keywords.get("dtype") is not None:
        # The dtype is the result's. That is not the operands' too if they are only tested.
        is_test = all(types[-1] in "?O" for types in ufunc.types)
        operands = operands if is_test else [as_dtype(it, keywords["dtype"]) for it in operands]
        keywords = {**keywords, "dtype": None}
    if method == "accumulate" and name in _ACCUMULATIONS:
        return _call(label, lambda x, axis=0: _ACCUMULATIONS[name](x, axis), None, operands, keywords)
    if method == "outer":
        operands = _outer_operands(*operands)
    ours = _OTHERS.get(name, getattr(tl, name, None)) if method in ("__call__", "outer") else None
    return _call(label, ours, None, operands, keywords)
