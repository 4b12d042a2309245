"""Ops of the user's own."""

import inspect
from collections.abc import Callable
from typing import Any

from . import _native, _registry
from ._errors import Error
from ._tracing import Trace

Function = Callable[..., Any]


def register(add: Function, name: str, function: Function, skipped: int, rule: Function) -> Function:
    """Has `add` register an op with the parameters of `function`, and gives the op's Python function.

    Those after the first `skipped` are operands, and those that are keyword-only are attributes. `rule` is given what
    the extension passes before the arguments, then the operands in a list and the attributes in a dict.
    """
    operands, attributes = [], []
    for each in list(inspect.signature(function).parameters.values())[skipped:]:
        if each.kind == each.KEYWORD_ONLY:
            is_required = each.default is each.empty
            kind = each.annotation if is_required else type(each.default)
            default = list(each.default) if isinstance(each.default, tuple) else each.default
            attributes.append((each.name, getattr(kind, "__name__", str(kind)), None if is_required else default))
        elif each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) and each.default is each.empty:
            operands.append(each.name)
        else:
            raise Error(f"{name}: `{each}` must be an operand with no default, or a keyword-only attribute")

    def callback(*given: Any) -> Any:
        *before, arguments = given
        values = [tuple(it) if isinstance(it, list) else it for it in arguments[len(operands) :]]
        return rule(*before, arguments[: len(operands)], dict(zip([it[0] for it in attributes], values, strict=True)))

    add(name, inspect.getdoc(function) or "", (operands, attributes), callback)
    _registry.refresh()
    registered = _registry.function(name)
    registered.__module__, registered.__qualname__ = function.__module__, function.__qualname__
    return registered


def custom_op(name: str) -> Callable[[Function], Function]:
    """Registers the decorated function, which is written in other ops, as the op `name`.

    Its positional parameters are tensors. Those that are keyword-only are attributes, whose default or else annotation
    is a bool, an int, a float, a str or a tuple of ints. The op keeps its name in dumps and saved graphs, can be used
    in a text graph, and gets `grad` and `vmap` from the ops that it is written in.
    """

    def decorate(function: Function) -> Function:
        def decompose(builder: _native.Builder, operands: list[_native.Value], attributes: dict[str, Any]) -> Any:
            with Trace(_builder=builder) as trace:
                results = _native.flatten(function(*map(trace._wrap, operands), **attributes))[1]
                if trace._host_functions:
                    raise Error("a custom op cannot call the host: use a plain function")
                return [trace._tensor(result) for result in results]

        return register(_native.register_composite, name, function, 0, decompose)

    return decorate
