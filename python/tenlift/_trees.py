"""Nested tuples, lists and dicts. The extension takes them apart; this holds what is easier said in Python."""

import contextlib
import inspect
from collections import OrderedDict, defaultdict
from typing import Any

from . import _native
from ._errors import Error


def slots(instance: Any) -> dict[str, Any]:
    """What is in the slots that the classes of `instance` declare."""
    found: dict[str, Any] = {}
    for kind in type(instance).__mro__:
        for name, slot in vars(kind).items() if vars(kind).get("__slots__") else ():
            if inspect.ismemberdescriptor(slot):
                with contextlib.suppress(AttributeError):
                    found.setdefault(name, slot.__get__(instance))
    return found


def container(kind: Any, factory: Any, attributes: Any, slots: Any, items: Any) -> Any:
    """An instance of a subclass of `tuple`, `list` or `dict`. Its own constructor may take anything, so is not run."""
    base: Any = next(it for it in kind.__mro__ if it in (OrderedDict, defaultdict, dict, list, tuple))
    try:
        made = base.__new__(kind, items)
    except TypeError:
        # A class that is written in C, such as `torch.Size`, and may hold only integers.
        return kind(items) if all(type(item) is int for item in items) else items
    if base is list:
        list.extend(made, items)
    elif base is not tuple:
        for key, item in items.items():
            base.__setitem__(made, key, item)
    if factory is not None:
        object.__setattr__(made, "default_factory", factory)
    if attributes:
        object.__setattr__(made, "__dict__", made if attributes is True else attributes)
    for name, value in (slots or {}).items():
        object.__setattr__(made, name, value)
    return made


def leaves_like(tree: Any, like: Any, what: str, *, is_prefix: bool = False, is_exact: bool = False) -> list[Any]:
    """What `tree` has at each leaf of `like`.

    With `is_prefix`, what it has higher up stands for every leaf below. With `is_exact`, whatever is no leaf of `like`,
    such as a string, must be the same in both.
    """
    count = len(_native.flatten(like)[1])
    if isinstance(tree, dict) and isinstance(like, dict) and tree.keys() == like.keys():
        pairs = [(tree[key], like[key]) for key in like]
    elif isinstance(tree, tuple | list) and isinstance(like, tuple | list) and len(tree) == len(like):
        pairs = list(zip(tree, like, strict=True))
    elif not isinstance(tree, tuple | list | dict) and (is_prefix or not isinstance(like, tuple | list | dict)):
        if is_exact and count == 0 and not _native.same(tree, like):
            raise Error(f"{what} gives {tree!r} in place of {like!r}, but only arrays and numbers can differ")
        return [tree] * count
    else:
        raise Error(f"{what} must have the structure {_sketch(like)}, not {_sketch(tree)}")
    found = (leaves_like(own, other, what, is_prefix=is_prefix, is_exact=is_exact) for own, other in pairs)
    return [leaf for leaves in found for leaf in leaves]


def _sketch(tree: Any) -> str:
    structure, leaves = _native.flatten(tree)
    return repr(structure.rebuild([...] * len(leaves))).replace("Ellipsis", "*")
