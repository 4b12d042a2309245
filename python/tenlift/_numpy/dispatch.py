"""Where a call of NumPy's own function, or of an array's method, goes when it is given a traced value."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

import tenlift as tl

from .._errors import TracingError
from .._tracing import users_line
from .support import Array, Arrays, as_dtype, composite, op

# NumPy's names for parameters that tenlift's functions call something else.
_RENAMED = {"a_min": "min", "a_max": "max", "reps": "repetitions", "newshape": "shape", "arrays": "tensors"}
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


# Where tenlift has an op of the same name that means something else, or reads its arguments in another way.
_OTHERS: dict[str, Callable[..., Any] | None] = {
    "astype": lambda x, dtype, copy=True: as_dtype(x, dtype),
    "correlate": _correlate,
    "diagonal": lambda a, offset=0, axis1=0, axis2=1: op.diagonal(a, offset, axis1, axis2),
    "reciprocal": lambda x: op.general_pow(x, -1) if x._dtype[0] in "iu" else op.reciprocal(x),
    "resize": None,
    "select": _select,
    "around": lambda a, decimals=0: tl.round(a, decimals),
    "fix": op.trunc,
}


def refuse(what: str, advice: str = "Write it in other functions, or use tl.host_call") -> NoReturn:
    raise TracingError(f"{users_line()}: {what} is not implemented for traced values. {advice}", "unsupported")


@functools.cache
def _parameters(function: Callable[..., Any]) -> tuple[list[str], dict[str, Any] | None]:
    """The names of the positional parameters, and all the parameters unless any name is taken."""
    try:
        every = inspect.signature(function).parameters
    except ValueError:
        return [], None
    positional = [name for name, it in every.items() if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD)]
    return positional, None if any(it.kind == it.VAR_KEYWORD for it in every.values()) else dict(every)


def _call(label: str, ours: Callable[..., Any] | None, names: list[str], args: Any, keywords: dict[str, Any]) -> Any:
    """Calls `ours` with arguments that were meant for a function whose positional parameters have these `names`."""
    if ours is None:
        refuse(label)
    (places, known), given = _parameters(ours), []
    named: dict[str, Any] = {}
    for position, argument in enumerate(args):
        name = _RENAMED.get(names[position], names[position]) if position < len(names) else ""
        is_elsewhere = (name in (known or ()) or name in _IDLE) and places[position : position + 1] != [name]
        if position and name and (named or is_elsewhere):
            named[name] = argument
        else:
            given.append(argument)
    for name, argument in keywords.items():
        is_placed = name in names[: min(2, len(places))] and name not in (known or ()) and name not in _IDLE
        named[places[names.index(name)] if is_placed else _RENAMED.get(name, name)] = argument
    for name, argument in list(named.items()):
        if known is not None and name not in known:
            if not (isinstance(argument, bool | str | None) and argument in _IDLE.get(name, ())):
                advice = "A traced value cannot be written into: use the result" if name == "out" else "Leave it out"
                refuse(f"`{name}` of {label}", advice)
            del named[name]
    return ours(*given, **named)


def call_function(function: Any, args: Any, keywords: dict[str, Any]) -> Any:
    """What `function` of NumPy gives for these arguments."""
    module, name = function.__module__, function.__name__
    if module.startswith(("numpy.linalg", "numpy.fft")):
        ours = getattr(getattr(tl, module.split(".")[1], None), name, None)
    elif module in ("numpy", "numpy.lib.stride_tricks") or module.startswith("numpy.lib._"):
        ours = _OTHERS.get(name, getattr(tl, name, None))
    else:
        ours = None
    return _call(f"{module}.{name}", ours, _parameters(function)[0], args, keywords)


def call_ufunc(ufunc: Any, method: str, operands: Any, keywords: dict[str, Any]) -> Any:
    """What a method of one of NumPy's or SciPy's ufuncs gives for these arguments."""
    name = _FROM_SCIPY.get(ufunc.__name__, ufunc.__name__)
    label = ufunc.__name__ + ("" if method == "__call__" else f".{method}")
    label = f"numpy.{label}" if hasattr(np, ufunc.__name__) else label
    if method == "at":
        refuse(label, "Use x.at[index].add(values) and its kin")
    if method == "reduce":
        return _call(label, getattr(tl, _REDUCTIONS.get(name, ""), None), [], operands, {"axis": 0, **keywords})
    if keywords.get("dtype") is not None:
        operands, keywords = [as_dtype(it, keywords["dtype"]) for it in operands], {**keywords, "dtype": None}
    if method == "accumulate" and name in _ACCUMULATIONS:
        return _call(label, lambda x, axis=0: _ACCUMULATIONS[name](x, axis), [], operands, keywords)
    if method == "outer":
        first, second = map(tl.asarray, operands)
        operands = first[(..., *[None] * second.ndim)], second
    ours = _OTHERS.get(name, getattr(tl, name, None)) if method in ("__call__", "outer") else None
    return _call(label, ours, [], operands, keywords)
