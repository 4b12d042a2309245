"""Control flow that depends on traced values, and calls back into Python."""

from collections.abc import Callable
from typing import Any

import numpy as np

from . import _dtypes, _native
from ._array_api import converted
from ._errors import Error
from ._size import to_native_shape
from ._tracing import Trace, staged
from ._transforms import Traced, fitted
from ._trees import leaves_like


def _with_bools_as_arrays(tree: Any) -> Any:
    """Elsewhere a `bool` is part of a tree's structure, but a branch or a loop may change it."""
    structure, leaves = _native.flatten(tree, bools=True)
    return structure.rebuild([np.bool_(leaf) if type(leaf) is bool else leaf for leaf in leaves])


def cond(predicate: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], *operands: Any) -> Any:
    """`if_true(*operands)` if `predicate` holds, and else `if_false(*operands)`. Both are traced, and one runs."""

    def record(trace: Trace, predicate: Any, operands: Any) -> Any:
        condition = trace._tensor(converted(predicate, "bool"))
        first = Traced(trace, lambda: _with_bools_as_arrays(if_true(*operands)), ())
        second = trace._subgraph(
            [], lambda _: leaves_like(if_false(*operands), first.returned, "cond: the second branch", is_exact=True)
        )
        return first.like_results(trace._builder.if_node(condition, first.closure, second))

    return staged(record, predicate, operands)


def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], initial: Any) -> Any:
    """Replaces the state, at first `initial`, with `body(state)` while `condition(state)` holds. Types are fixed."""

    def record(trace: Trace, initial: Any) -> Any:
        def step(state: Any) -> list[Any]:
            # The body may change the containers that it is given.
            structure, olds = _native.flatten(state)
            news = leaves_like(body(state), structure.rebuild(olds), "while_loop: the body", is_exact=True)
            return [trace._wrap(fitted(trace, new, old)) for new, old in zip(news, olds, strict=True)]

        test = Traced(trace, lambda state: _with_bools_as_arrays(condition(state)), (_with_bools_as_arrays(initial),))
        repeated = Traced(trace, step, test.like_arguments(test.arguments))
        return test.like_arguments(trace._builder.while_node(test.arguments, test.closure, repeated.closure))[0]

    return staged(record, initial)


def fori_loop(start: Any, stop: Any, body: Callable[[Any, Any], Any], initial: Any) -> Any:
    """Replaces the state, at first `initial`, with `body(i, state)` for each `i` in `range(start, stop)`."""

    def record(_: Trace, start: Any, stop: Any, initial: Any) -> Any:
        if isinstance(start, float) or isinstance(stop, float):
            raise Error("fori_loop: the start and the stop must be integers")
        first = (converted(start, "i64"), initial)
        return while_loop(lambda it: it[0] < stop, lambda it: (it[0] + 1, body(*it)), first)[1]

    return staged(record, start, stop, initial)


def host_call(function: Callable[..., Any], like: Any, *operands: Any) -> Any:
    """Calls `function` with NumPy arrays each time the program runs. An exception in it reaches the caller as a cause.

    `like` has the `dtype` and `shape` of the result, or is a tuple of such for several. A call that has results is
    dropped if none is used.
    """
    several = isinstance(like, tuple | list) and not hasattr(like, "shape")
    types = [
        (_dtypes.to_name(getattr(it, "_dtype", None) or it.dtype), to_native_shape(it.shape))
        for it in (like if several else [like])
    ]

    def record(trace: Trace, operands: Any) -> Any:
        name = f"{getattr(function, '__name__', 'function').strip('<>')}_{len(trace._host_functions)}"
        trace._host_functions[name] = function
        trace._note_source()
        results = tuple(map(trace._wrap, trace._builder.host_call(name, [trace._tensor(it) for it in operands], types)))
        return results if several else results[0]

    return staged(record, operands)
