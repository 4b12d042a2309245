"""Whole Jacobians: a derivative that is mapped over a basis."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from . import _native
from ._errors import Error
from ._registry import apply
from ._tracing import Trace
from ._transforms import Transformed, jvp, of_chosen, vjp, vmap

Function = Callable[..., Any]


def _basis(leaves: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """For each leaf, its part of every unit vector over all their elements; and where each leaf's vectors start."""
    starts = [0, *itertools.accumulate(leaf.size for leaf in leaves)]
    parts = [apply("eye", starts[-1], it.size, -at, it._dtype) for it, at in zip(leaves, starts, strict=False)]
    return [part.reshape(starts[-1], *leaf.shape) for part, leaf in zip(parts, leaves, strict=True)], starts


def _jacobian(transform: Function, function: Function, argnums: int | Sequence[int], has_aux: bool) -> Function:
    def record(trace: Trace, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        own, chosen = of_chosen(transform.__name__, function, argnums, has_aux, args, keywords)
        inputs_tree, inputs = _native.flatten(chosen)
        inputs = [trace._wrap(trace._tensor(leaf)) for leaf in inputs]

        def paired(*leaves: Any) -> Any:
            result = own(*inputs_tree.rebuild(leaves))
            return tuple(result) if has_aux else (result, None)

        # Each of `blocks` has an output's axes and then an input's, with one of the two flattened to a basis.
        if transform is jacfwd:
            basis, starts = _basis(inputs)
            (_, aux), (columns, _) = vmap(lambda tangents: jvp(paired, inputs, tangents), out_axes=-1)(basis)
            aux_tree, repeated = _native.flatten(aux)
            aux = aux_tree.rebuild([leaf[..., 0] for leaf in repeated])
            outputs_tree, columns = _native.flatten(columns)
            shapes = [column.shape[:-1] for column in columns]
            blocks = [[column[..., a:b] for a, b in itertools.pairwise(starts)] for column in columns]
        else:
            (result, aux), pull_back = vjp(paired, *inputs)
            (outputs_tree, outputs), (aux_tree, others) = _native.flatten(result), _native.flatten(aux)
            if any(it._dtype[0] == "c" for it in outputs) and any(it._dtype[0] != "c" for it in inputs):
                raise Error("jacrev: complex results of real arguments need `jacfwd`", "unsupported")
            (basis, starts), shapes = _basis(outputs), [output.shape for output in outputs]
            nothing = aux_tree.rebuild([None] * len(others))
            rows = vmap(lambda given: pull_back((outputs_tree.rebuild(given), nothing)))(basis)
            blocks = [[row[a:b] for row in rows] for a, b in itertools.pairwise(starts)]

        def for_output(shape: Any, blocks: list[Any]) -> Any:
            found = inputs_tree.rebuild([it.reshape([*shape, *x.shape]) for it, x in zip(blocks, inputs, strict=True)])
            return found[0] if isinstance(argnums, int) else found

        jacobian = outputs_tree.rebuild(list(map(for_output, shapes, blocks)))
        return (jacobian, aux) if has_aux else jacobian

    return Transformed(record, transform, function, argnums, has_aux)


def jacfwd(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """A function that gives the Jacobian of `function` by forward mode, which suits few inputs.

    Each output has in its place the structure that `grad` gives, of tensors with its axes and then an input's.
    """
    return _jacobian(jacfwd, function, argnums, has_aux)


def jacrev(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """As `jacfwd`, by reverse mode, which suits few outputs."""
    return _jacobian(jacrev, function, argnums, has_aux)


def hessian(function: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Function:
    """A function that gives the second derivatives of `function`: `jacfwd` of `jacrev`."""
    return jacfwd(jacrev(function, argnums, has_aux), argnums, has_aux)
