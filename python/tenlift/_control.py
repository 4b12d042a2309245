"""Control flow that depends on traced values, and calls back into Python."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _dtypes, _native
from ._array_api import converted
from ._errors import Error
from ._size import to_native, to_native_shape
from ._tracing import Trace, is_number, staged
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


def switch(index: Any, branches: Sequence[Callable[..., Any]], *operands: Any) -> Any:
    """`branches[index](*operands)`, with an index out of range moved to the nearest. All are traced, and one runs."""
    if not branches:
        raise Error("switch: there must be a branch")

    def among(index: Any, operands: Any, start: int, stop: int) -> Any:
        if stop - start == 1:
            return branches[start](*operands)
        middle = (start + stop) // 2
        halves = (functools.partial(among, index, operands, *ends) for ends in ((start, middle), (middle, stop)))
        return cond(index < middle, *halves)

    return staged(lambda _, index, operands: among(index, operands, 0, len(branches)), index, operands)


def _body(trace: Trace, name: str, body: Callable[..., Any], initial: Any, xs: Any = None) -> Traced:
    """`body`, from a state and a slice of `xs` to a state and anything else. Its arguments are `initial` and `xs`.

    A bare number in the first state takes the dtype that the body gives in its place, if that can hold it.
    """
    tree, leaves = _native.flatten(_with_bools_as_arrays(initial))
    slices = [trace._builder.type_of(trace._tensor(leaf)) for leaf in _native.flatten(xs)[1]]
    changes: dict[int, str] = {}

    def step(state: Any, x: Any) -> Any:
        # The body may change the containers that it is given.
        olds = _native.flatten(state)[1]
        state, y = body(state, x)
        news = leaves_like(state, tree.rebuild(olds), f"{name}: the body", is_exact=True)
        news = [trace._wrap(fitted(trace, new, old)) for new, old in zip(news, olds, strict=True)]
        for at, (first, old, new) in enumerate(zip(leaves, olds, news, strict=True)):
            is_bare = is_number(first) or (hasattr(first, "_trace") and first._value.weak)
            holds = new._dtype != "bool" and (new._dtype[0] not in "iu" or old._dtype[0] in "iu")
            if is_bare and holds and new._dtype != old._dtype:
                changes[at] = new._dtype
        return news, _with_bools_as_arrays(y)

    while True:
        types = [trace._builder.type_of(trace._tensor(leaf)) for leaf in leaves]
        traced = Traced(trace, step, (tree.rebuild(leaves), xs), types + [(it, shape[1:]) for it, shape in slices])
        if not changes:
            return traced
        leaves = [converted(leaf, changes.pop(at)) if at in changes else leaf for at, leaf in enumerate(leaves)]


def while_loop(condition: Callable[[Any], Any], body: Callable[[Any], Any], initial: Any) -> Any:
    """Replaces the state, at first `initial`, with `body(state)` while `condition(state)` holds. Types are fixed."""

    def record(trace: Trace, initial: Any) -> Any:
        step = _body(trace, "while_loop", lambda state, _: (body(state), None), initial)
        first = step.like_arguments(step.arguments)[0]
        test = Traced(trace, lambda state: _with_bools_as_arrays(condition(state)), (first,))
        return step.like_arguments(trace._builder.while_node(step.arguments, test.closure, step.closure))[0]

    return staged(record, initial)


def fori_loop(start: Any, stop: Any, body: Callable[[Any, Any], Any], initial: Any) -> Any:
    """Replaces the state, at first `initial`, with `body(i, state)` for each `i` in `range(start, stop)`."""

    def record(trace: Trace, start: Any, stop: Any, initial: Any) -> Any:
        if any(trace._lift(it)._dtype[0] not in "iu" for it in (start, stop)):
            raise Error("fori_loop: the start and the stop must be integers")
        first = converted(start, "i64")
        count = stop - start if is_number(start) and is_number(stop) else converted(stop, "i64") - first
        step = _body(trace, "fori_loop", lambda it, _: ((it[0] + 1, body(*it)), None), (first, initial))
        last = trace._builder.scan_node(trace._value(count), step.arguments, [], step.closure, False)
        return step.like_arguments(last)[0][1]

    return staged(record, start, stop, initial)


def scan(
    f: Callable[[Any, Any], Any], init: Any, xs: Any = None, length: Any = None, reverse: bool = False, unroll: Any = 1
) -> tuple[Any, Any]:
    """Runs `state, y = f(state, x)` for each `x` along the first axis of `xs`, and gives the last state and every `y`.

    Each of the three may be nested, and the `y`s are stacked leaf by leaf. `length` is needed only if `xs` has no leaf.
    With `reverse` the rounds run from the last position. `unroll` changes nothing.
    """

    def pair(state: Any, x: Any) -> Any:
        result = f(state, x)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise Error("scan: the function must give a pair, of the next state and what to stack")
        return result

    def record(trace: Trace, init: Any, xs: Any) -> Any:
        tree, leaves = _native.flatten(xs)
        leaves = [trace._lift(leaf) for leaf in leaves]
        if not all(leaf.ndim for leaf in leaves) or (length is None and not leaves):
            raise Error("scan: each leaf of `xs` must have an axis to scan along, and with none `length` is needed")
        count = leaves[0].shape[0] if length is None else length
        trace._note_source()
        for leaf in leaves:
            try:
                trace.require_equal(count, leaf.shape[0])
            except Error as cause:
                raise Error(f"scan: the length is {count}, but {leaf} is to be scanned") from cause
        trace.require_at_most(0, count)
        step = _body(trace, "scan", pair, init, tree.rebuild(leaves))
        carried = len(step.arguments) - len(leaves)
        given = step.arguments[:carried], step.arguments[carried:]
        results = trace._builder.scan_node(to_native(count), *given, step.closure, bool(reverse))
        return step.like_arguments(results[:carried] + given[1])[0], step.like_results(results)[1]

    return staged(record, init, xs)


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
