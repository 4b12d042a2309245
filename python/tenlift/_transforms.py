"""Derivatives and `vmap`. Each traces a function to a subgraph, and has the compiler transform that."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

from . import _native
from ._array_api import converted, type_of, zeros_like
from ._errors import Error
from ._size import to_native_shape
from ._tracer import Tracer
from ._tracing import NativeType, Trace, current, is_number, output_names, staged
from ._trees import leaves_like

Function = Callable[..., Any]


class Traced:
    """A function of the leaves of `arguments` as a subgraph, with what it returned."""

    def __init__(
        self, trace: Trace, function: Function, arguments: Sequence[Any], types: Sequence[NativeType] | None = None
    ) -> None:
        self.trace = trace
        self.arguments_tree, leaves = _native.flatten(tuple(arguments))
        self.arguments = [trace._tensor(leaf) for leaf in leaves]

        def build(parameters: list[Tracer]) -> list[Any]:
            self.returned = function(*self.arguments_tree.rebuild(parameters))
            self.results_tree, results = _native.flatten(self.returned)
            return results

        self.closure = trace._subgraph(
            [trace._builder.type_of(it) for it in self.arguments] if types is None else types, build
        )

    def like_results(self, values: Sequence[_native.Value]) -> Any:
        return self.results_tree.rebuild([self.trace._wrap(value) for value in values])

    def like_arguments(self, values: Sequence[_native.Value]) -> Any:
        return self.arguments_tree.rebuild([self.trace._wrap(value) for value in values])


def fitted(trace: Trace, given: Any, like: Tracer) -> _native.Value:
    """`given` as a tensor. A number takes the dtype of `like`, unless that would drop a fraction."""
    if is_number(given):
        is_whole = not isinstance(given, float) or given.is_integer()
        fits = like._dtype[0] == "c" or (not isinstance(given, complex) and ("f" in like._dtype or is_whole))
    else:
        is_weak = isinstance(given, Tracer) and given._value.weak
        keeps_all = is_weak and given._dtype[0] != "c" and ("f" in like._dtype or "f" not in given._dtype)
        fits = keeps_all or (is_weak and like._dtype[0] == "c")
    return trace._tensor(converted(given, like._dtype) if fits else given)


class Transformed:
    """A function like `function` that is `record(trace, args, keywords)`. It pickles as the call that made it."""

    def __init__(self, record: Function, transform: Function, function: Function, *settings: Any) -> None:
        functools.update_wrapper(self, function, updated=())
        self._record, self._recipe = record, (transform, (function, *settings))

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return staged(self._record, args, keywords)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        return self._recipe


def of_chosen(
    name: str, function: Function, argnums: Any, has_aux: bool, args: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[Function, tuple[Any, ...]]:
    """`function` as one of the arguments at `argnums` alone, and those arguments. `name` is that of the transform."""
    chosen, count = [argnums] if isinstance(argnums, int) else list(argnums), len(args)
    if not all(-count <= at < count for at in chosen) or len({at % count for at in chosen}) < len(chosen):
        raise Error(f"{name}: argnums is {argnums}, but must name distinct ones of the {count} positional arguments")

    def own(*parameters: Any) -> Any:
        replaced = {at % count: it for at, it in zip(chosen, parameters, strict=True)}
        result = function(*(replaced.get(at, it) for at, it in enumerate(args)), **keywords)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise Error(f"{name}: with has_aux, the function must give a pair")
        return result

    return own, tuple(args[at] for at in chosen)


def value_and_grad(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """A function that gives the result of `function`, which is one float, and its gradient.

    The gradient is for the argument at `argnums`, or a tuple for several, and has that argument's structure. With
    `has_aux`, `function` gives a pair of the number and anything else.
    """

    def record(trace: Trace, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        own, chosen = of_chosen("grad", function, argnums, has_aux, args, keywords)

        def with_one_loss(*parameters: Any) -> Any:
            result = own(*parameters)
            loss = result[0] if has_aux else result
            if isinstance(loss, tuple | list | dict) or not _native.flatten(loss)[1]:
                raise Error(f"grad: the function must give one number, not {loss!r}; for more, use has_aux or vjp")
            return result

        traced = Traced(trace, with_one_loss, chosen)
        results, gradients = trace._builder.value_and_grad(traced.closure, traced.arguments)
        every = traced.like_arguments(gradients)
        return traced.like_results(results), every[0] if isinstance(argnums, int) else every

    return Transformed(record, value_and_grad, function, argnums, has_aux)


def grad(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """As `value_and_grad`, for the gradient alone. With `has_aux`, it gives the gradient and what else was returned."""
    both = value_and_grad(function, argnums, has_aux)

    def record(_: Trace, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        value, gradient = both(*args, **keywords)
        return (gradient, value[1]) if has_aux else gradient

    return Transformed(record, grad, function, argnums, has_aux)


def jvp(function: Function, args: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """The result of `function(*args)`, and its derivative along `tangents`, which have the structure of `args`."""
    if not isinstance(args, tuple | list) or not isinstance(tangents, tuple | list):
        raise Error("jvp: the arguments and the tangents must each be a tuple")

    def record(trace: Trace, args: Any, tangents: Any) -> Any:
        traced = Traced(trace, function, args)
        pairs = zip(leaves_like(tangents, args, "jvp: the tangents"), traced.arguments, strict=True)
        given = [fitted(trace, tangent, trace._wrap(primal)) for tangent, primal in pairs]
        results, derivatives = trace._builder.jvp(traced.closure, traced.arguments, given)
        filled = [
            it or trace._tensor(zeros_like(trace._wrap(result)))
            for result, it in zip(results, derivatives, strict=True)
        ]
        return traced.like_results(results), traced.like_results(filled)

    return staged(record, args, tangents)


def _frozen(function: Function, args: tuple[Any, ...]) -> Function:
    """A function that adds to the present trace what `function` does now, for arguments like `args`."""
    tree, leaves = _native.flatten(args)
    with Trace() as own:
        inputs = [own.input(f"x{position}", *type_of(leaf)) for position, leaf in enumerate(leaves)]
        results_tree, results = _native.flatten(function(*tree.rebuild(inputs)))
    model = own._finish(dict(zip(output_names(len(results)), results, strict=True)))

    def record(trace: Trace, args: Any) -> Any:
        for name, host_function in own._host_functions.items():
            if trace._host_functions.setdefault(name, host_function) is not host_function:
                raise Error(f"vjp: two host functions are named `{name}`, so call vjp inside the traced function")
        outputs = trace._builder.inline(model, [trace._tensor(leaf) for leaf in _native.flatten(args)[1]])
        return results_tree.rebuild([trace._wrap(output) for output in outputs])

    return lambda *args: staged(record, args)


def vjp(function: Function, *args: Any) -> tuple[Any, Function]:
    """The result of `function(*args)`, and a function from its cotangent to a tuple of those of `args`."""
    trace = current()
    if trace is None:
        # The way back may be asked for after the arguments, or what the function closes over, have changed.
        tree, leaves = _native.flatten(args)
        args = tree.rebuild([leaf if is_number(leaf) else _native.copy(leaf) for leaf in leaves])
        frozen = _frozen(function, args)
        result = staged(lambda _, args: frozen(*args), args)
        return result, lambda given: staged(lambda _, args, given: vjp(frozen, *args)[1](given), args, given)
    traced = Traced(trace, function, args)
    results, pullback = trace._builder.vjp(traced.closure, traced.arguments)
    wrapped = [trace._wrap(result) for result in results]

    def pull_back(cotangent: Any) -> Any:
        pairs = zip(leaves_like(cotangent, traced.returned, "vjp: the cotangent"), wrapped, strict=True)
        given = [None if it is None else fitted(trace, it, result) for it, result in pairs]
        return traced.like_arguments(trace._builder.pull_back(pullback, given))

    return traced.results_tree.rebuild(wrapped), pull_back


def vmap(function: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """`function`, mapped over an axis of its arguments. There is no loop: each op is given the extra axis.

    `in_axes` is an axis or `None` for all the positional arguments, or a tuple with one for each, or follows their
    structure further down. `out_axes` says likewise where the mapped axis goes in the results. Keyword arguments are
    mapped over axis 0.
    """

    def axes_for(axes: Any, tree: Any, what: str) -> list[Any]:
        found = leaves_like(axes, tree, f"vmap: {what}", is_prefix=True)
        if not all(axis is None or (type(axis) is int and abs(axis) < 2**31) for axis in found):
            raise Error(f"vmap: {what} must hold only axes and None, but is {axes!r}")
        return found

    def record(trace: Trace, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        tree, leaves = _native.flatten((args, keywords))
        axes = axes_for(in_axes, args, "in_axes") + axes_for(0, keywords, "in_axes")
        mapped = {at: trace._wrap(trace._tensor(leaves[at])) for at, axis in enumerate(axes) if axis is not None}
        types = []
        for at, argument in mapped.items():
            if not -argument.ndim <= axes[at] < argument.ndim:
                raise Error(f"vmap: axis {axes[at]} is out of range for argument {at}, which is {argument}")
            types.append(trace._builder.type_of(argument._value))
            del types[-1][1][axes[at]]

        def of_mapped(*parameters: Tracer) -> Any:
            replaced = dict(zip(mapped, parameters, strict=True))
            # An array that is not mapped is traced all the same, so that a mapped value can index it.
            others = [it if at in replaced or is_number(it) else trace._lift(it) for at, it in enumerate(leaves)]
            inner_args, inner_keywords = tree.rebuild([replaced.get(at, it) for at, it in enumerate(others)])
            return function(*inner_args, **inner_keywords)

        traced = Traced(trace, of_mapped, list(mapped.values()), types)
        placed = axes_for(out_axes, traced.returned, "out_axes")
        return traced.like_results(
            trace._builder.vmap(traced.closure, traced.arguments, [axes[at] for at in mapped], placed)
        )

    return Transformed(record, vmap, function, in_axes, out_axes)


def _with_rule(function: Function, rule: Function, is_forward: bool) -> Function:
    def record(trace: Trace, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        body = Traced(trace, functools.partial(function, **keywords), args)
        arguments = [trace._builder.type_of(it) for it in body.arguments]
        described = map(type_of, _native.flatten(body.returned)[1])
        results = [(dtype, to_native_shape(shape)) for dtype, shape in described]
        given_tree, wanted = (body.arguments_tree, body.returned) if is_forward else (body.results_tree, args)

        def build(parameters: list[Tracer]) -> list[Any]:
            first, second = len(arguments), len(arguments) + len(results)
            primals, outputs = parameters[:first], parameters[first:second]
            derived = rule(
                body.arguments_tree.rebuild(primals),
                body.results_tree.rebuild(outputs),
                given_tree.rebuild(parameters[second:]),
                **keywords,
            )
            found = leaves_like(derived, wanted, "what a custom derivative gives")
            pairs = zip(found, outputs if is_forward else primals, strict=True)
            return [zeros_like(like) if it is None else trace._wrap(fitted(trace, it, like)) for it, like in pairs]

        closure = trace._subgraph(arguments + results + (arguments if is_forward else results), build)
        return body.like_results(trace._builder.custom_node(body.arguments, body.closure, closure, is_forward))

    return Transformed(record, custom_jvp if is_forward else custom_vjp, function, rule)


def custom_jvp(function: Function, rule: Function) -> Function:
    """`function`, whose derivative is `rule(args, result, tangents)`: the result's tangent, linear in `tangents`."""
    return _with_rule(function, rule, True)


def custom_vjp(function: Function, rule: Function) -> Function:
    """`function`, whose gradient is `rule(args, result, cotangent)`: a tuple like `args`, with `None` for zero."""
    return _with_rule(function, rule, False)
