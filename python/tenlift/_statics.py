"""Noticing that an object among the arguments of a jitted function has changed since it was traced."""

import array
import collections
import enum
import functools
import inspect
import keyword
import types
import weakref
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np

from . import _native
from ._guard import Guard
from ._watching import Reading, is_library

_ATOMS = (type(None), type(...), bool, int, float, str, bytes)
_SEQUENCES = (tuple, list, set, frozenset, bytearray, collections.deque, array.array)
_IMMUTABLE_CLASS = 1 << 8
_DEEPEST_DATA = 8


def _is_data(value: Any, depth: int = 0) -> bool:
    """Whether `value` is made of numbers and strings in plain containers, which the extension can compare itself."""
    if type(value) not in (tuple, list, dict):
        return type(value) in _ATOMS
    items = [*value, *value.values()] if type(value) is dict else value
    return depth < _DEEPEST_DATA and all(_is_data(item, depth + 1) for item in items)


def _has_no_state(value: Any) -> bool:
    """Whether `value` is code, or is as good as a constant."""
    if isinstance(value, types.ModuleType):
        return is_library(value.__name__) or value.__name__ == "tenlift"
    if isinstance(value, type):
        return bool(value.__flags__ & _IMMUTABLE_CLASS)
    if isinstance(value, types.FunctionType):
        return all(name.startswith("__") for name in vars(value))
    return isinstance(value, np.dtype | np.ufunc | enum.Enum) or type(value).__module__.partition(".")[0] == "tenlift"


def is_constant(static: Any) -> bool:
    """Whether a static argument cannot change, and the extension tells it from all that differ from it."""
    if type(static) is tuple:
        return all(map(is_constant, static))
    return type(static) in _ATOMS or _has_no_state(static)


def _elements(value: Any) -> Any:
    """What an array of any library holds, as NumPy's."""
    if isinstance(value, np.ndarray | np.generic) or not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    return _native.copy(value.detach() if hasattr(value, "detach") else value)


def _is_read_only(value: Any) -> bool:
    while isinstance(value, np.ndarray) and not value.flags.writeable:
        value = value.base
    try:
        return value is None or memoryview(value).readonly
    except (TypeError, ValueError):
        return False


def watch(guard: Guard, statics: dict[int, Any], reading: Reading) -> None:
    """Has `guard` check whatever the code that ran can have read of these arguments, at any depth."""
    watcher = _Watcher(guard, reading)
    pending = [(f"o{position}", static) for position, static in statics.items()]
    while pending:
        pending += watcher.check(*pending.pop())


class _Watcher:
    def __init__(self, guard: Guard, reading: Reading) -> None:
        self._guard, self._reading = guard, reading
        # Each object that has been met, with its variable.
        self._seen: dict[int, tuple[str, Any]] = {}

    def check(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        """Requires that the variable `name` be like `value`, and gives the parts that remain to be checked."""
        guard, kind = self._guard, type(value)
        if _is_data(value):
            copy = guard.constant(deepcopy(value))
            guard.require(f"same({name}, {copy})" if copy[0] == "(" else f"{name} is {copy} or same({name}, {copy})")
            return
        if id(value) in self._seen:
            guard.require(f"{name} is {self._seen[id(value)][0]}")
            return
        self._seen[id(value)] = name, value
        # The extension has matched the argument itself.
        if name[0] != "o":
            guard.require(f"type({name}) is {guard.constant(kind)}")
        if isinstance(value, dict):
            yield guard.define(f"list({name}.items())"), list(value.items())
        elif kind in (tuple, list):
            guard.require(f"len({name}) == {len(value)}")
            yield from ((guard.define(f"{name}[{position}]"), item) for position, item in enumerate(value))
        elif isinstance(value, _SEQUENCES):
            yield guard.define(f"list({name})"), list(value)
        elif kind is types.MethodType:
            yield from ((guard.define(f"{name}.{part}"), getattr(value, part)) for part in ("__func__", "__self__"))
            return
        elif not (hasattr(kind, "__array__") or hasattr(kind, "__dlpack__")) or not self._check_array(name, value):
            self._check_identity(name, value)
        if not _has_no_state(value):
            yield from self._attributes(name, value)

    def _check_array(self, name: str, value: Any) -> bool:
        """Returns whether the array could be read. One that can be written is compared in full at each call."""
        guard = self._guard
        if isinstance(value, np.ndarray) and _is_read_only(value):
            layout = guard.constant((value.shape, value.dtype))
            guard.require(f"{name} is {guard.constant(weakref.ref(value))}() and not {name}.flags.writeable")
            guard.require(f"({name}.shape, {name}.dtype) == {layout}")
            return True
        try:
            copy = _elements(value).copy()
        except Exception:
            return False
        guard.held_bytes += copy.nbytes
        elements = name if type(value) is np.ndarray else f"{guard.constant(_elements)}({name})"
        guard.require(f"same({elements}, {guard.constant(copy)})")
        return True

    def _check_identity(self, name: str, value: Any) -> None:
        guard = self._guard
        kind: Any = type(value)
        if kind.__eq__ is not object.__eq__:
            own = guard.constant(value)
            # Where there are no attributes to compare, the text tells apart such equals as `0j` and `-0j`.
            is_opaque = not hasattr(value, "__dict__") and not hasattr(kind, "__slots__") or is_library(kind.__module__)
            tests = [f"same({name}, {own})"] * (name[0] != "o") + [f"repr({name}) == repr({own})"] * is_opaque
            if tests:
                guard.require(f"{name} is {own} or {' and '.join(tests)}")
        elif name[0] != "o":
            # The object may lead back to the argument, which the guard must not keep alive.
            own = f"{guard.constant(weakref.ref(value))}()" if kind.__weakrefoffset__ else guard.constant(value)
            guard.require(f"{name} is {own}")

    def _attributes(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        guard, is_class = self._guard, isinstance(value, type)
        classes = [it for it in (value if is_class else type(value)).__mro__ if not it.__flags__ & _IMMUTABLE_CLASS]
        own = {} if is_class or not type(value).__dictoffset__ else vars(value)
        found = {key for each in [own, *map(vars, classes)] for key in each if isinstance(key, str)}
        if self._reading.is_complete or isinstance(value, types.ModuleType):
            found &= self._reading.names | set(getattr(type(value), "__match_args__", ()))
        if isinstance(value, functools.partial):
            found |= {"func", "args", "keywords"}
        if not is_class and type(value).__dictoffset__:
            guard.require(f"len({name}.__dict__) == {len(own)}")
        for key in sorted(key for key in found if not key.startswith("__")):
            stored = inspect.getattr_static(value, key)
            is_slot = isinstance(stored, types.MemberDescriptorType) and not is_class
            # A method or a property is code, and what it reads is among the names.
            if is_slot or own.get(key) is stored or not hasattr(type(stored), "__get__"):
                if not hasattr(value, key):
                    guard.require(f"not hasattr({name}, {guard.constant(key)})")
                    continue
                is_plain = key.isidentifier() and not keyword.iskeyword(key)
                read = f"{name}.{key}" if is_plain else f"getattr({name}, {guard.constant(key)})"
                yield guard.define(read), getattr(value, key)
