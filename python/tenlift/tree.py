"""Nested tuples, lists and dicts, as in `jax.tree`. `None` holds nothing, and anything else is a leaf.

The leaves of a dict are in the order of its sorted keys, but for an `OrderedDict`.
"""

import functools
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

from ._errors import Error
from ._trees import container, slots

__all__ = ["flatten", "leaves", "map", "reduce", "structure", "unflatten"]

IsLeaf = Callable[[Any], bool] | None


def map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """`tree` with `f` of each leaf in its place. `f` is also given what each of `rest` has there."""
    if (is_leaf and is_leaf(tree)) or not isinstance(tree, tuple | list | dict | None):
        return f(tree, *rest)
    kind: Any = type(tree)
    for other in rest:
        is_same = type(other) is kind and len(other or ()) == len(tree or ())
        if not is_same or (isinstance(tree, dict) and tree.keys() != other.keys()):
            raise Error(f"tree.map: the trees differ, with {structure(tree)} in one and {structure(other)} in another")
    if tree is None:
        return None
    keys = range(len(tree)) if not isinstance(tree, dict) else tree if isinstance(tree, OrderedDict) else sorted(tree)
    found = {key: map(f, tree[key], *(other[key] for other in rest), is_leaf=is_leaf) for key in keys}
    items: Any = {key: found[key] for key in tree} if isinstance(tree, dict) else list(found.values())
    if kind in (tuple, list, dict):
        return kind(items)
    factory, attributes = getattr(tree, "default_factory", None), getattr(tree, "__dict__", None)
    return container(kind, factory, attributes is tree or dict(attributes or {}), slots(tree), items)


def leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves, in order."""
    return flatten(tree, is_leaf)[0]


def structure(tree: Any, is_leaf: IsLeaf = None) -> Any:
    """`tree` with `...` for each leaf. Two are equal if the trees are alike."""
    return flatten(tree, is_leaf)[1]


def flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], Any]:
    """The `leaves` and the `structure`."""
    found: list[Any] = []

    def take(leaf: Any) -> Any:
        found.append(leaf)
        return ...

    return found, map(take, tree, is_leaf=is_leaf)


def unflatten(treedef: Any, leaves: Iterable[Any]) -> Any:
    """The tree with this `structure` and these leaves."""
    given, count = list(leaves)[::-1], len(flatten(treedef)[0])
    if len(given) != count:
        raise Error(f"tree.unflatten: the structure has {count} leaves, but {len(given)} are given")
    return map(lambda _: given.pop(), treedef)


def reduce(function: Callable[[Any, Any], Any], tree: Any, *initializer: Any, is_leaf: IsLeaf = None) -> Any:
    """The leaves, combined from the first on."""
    return functools.reduce(function, leaves(tree, is_leaf), *initializer)
