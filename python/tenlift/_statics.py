"""Noticing that an object among the arguments of a jitted function has changed since it was traced."""

import array
import collections
import contextvars
import ctypes
import enum
import functools
import inspect
import io
import random
import sys
import threading
import types
import weakref
from collections import abc
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np

from . import _native
from ._guard import Guard
from ._tracer import Tracer
from ._watching import Reading, is_library, reads_indirectly

_ATOMS = (type(None), type(...), bool, int, float, str, bytes)
_SEQUENCES: Any = (tuple, list, set, frozenset, bytearray, collections.deque, array.array, memoryview, abc.MappingView)
_HIDDEN: list[tuple[Any, list[str]]] = [
    (types.MethodType, ["{}.__func__", "{}.__self__"]),
    (types.BuiltinMethodType, ["{}.__qualname__", "{}.__self__"]),
    (functools.partial, ["{}.func", "{}.args", "{}.keywords"]),
    (weakref.ref, ["{}()"]),
    (collections.defaultdict, ["{}.default_factory", "list({}.items())"]),
    (contextvars.ContextVar, ["{}.get(None)"]),
    (np.ma.MaskedArray, ["{}.data", "{}.mask"]),
    (np.random.Generator, ["{}.bit_generator"]),
    (np.random.BitGenerator, ["{}.state"]),
    (np.random.RandomState, ["{}.get_state(legacy=False)"]),
    (random.SystemRandom, ["{}.random()"]),
    (random.Random, ["{}.getstate()"]),
    # The base of every type of `ctypes`.
    (ctypes.Structure.__base__, ["bytes({})"]),
]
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
        return bool(value.__flags__ & _IMMUTABLE_CLASS) or _is_from_a_library(value)
    if isinstance(value, types.FunctionType):
        return all(name.startswith("__") for name in vars(value))
    if isinstance(value, enum.Enum) and _is_from_a_library(type(value)):
        return True
    return isinstance(value, np.dtype | np.ufunc) or type(value).__module__.partition(".")[0] == "tenlift"


def _is_from_a_library(kind: type) -> bool:
    """A class that a library makes for its caller, as `make_dataclass` does, may only claim to be."""
    return is_library(kind.__module__) and vars(sys.modules.get(kind.__module__, kind)).get(kind.__name__) is kind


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


def _hidden_parts(value: Any) -> list[str]:
    """Expressions in `{}` for the state that an object of Python's or NumPy's keeps outside its attributes."""
    if type(value) in weakref.ProxyTypes:
        return ["{}.__getattribute__.__self__"]
    if type(value) is np.ndarray and value.dtype == object:
        return ["{}.tolist()"]
    return next((parts for kinds, parts in _HIDDEN if isinstance(value, kinds)), [])


class Watcher:
    """Has a guard check whatever some code can read of a call's static arguments, at any depth."""

    def __init__(self, guard: Guard, statics: dict[int, Any]) -> None:
        self._guard = guard
        self._pending = [(f"o{position}", static) for position, static in statics.items()]
        # Each object that has been met, with its variable.
        self._seen: dict[int, tuple[str, Any]] = {}
        # Those that have attributes, each with the names that are not yet checked.
        self._unread: list[tuple[str, Any, set[str]]] = []
        self._reads_all = False

    def extend(self, reading: Reading) -> None:
        """Requires that all that this code can read, and is not checked already, stay as it is now."""
        self._reads_all |= not reading.is_complete
        done = 0
        while True:
            while self._pending:
                self._pending += self._check(*self._pending.pop())
            for name, value, unread in self._unread[done:]:
                keys = unread & reading.names | unread.intersection(getattr(type(value), "__match_args__", ()))
                if self._reads_all and not isinstance(value, types.ModuleType):
                    keys.update(key for key in unread if not key.startswith("__"))
                unread -= keys
                self._pending += (part for key in sorted(keys) for part in self._attribute(name, value, key))
            done = len(self._unread)
            if not self._pending:
                return

    def _check(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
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
        if kind is not types.FunctionType:
            guard.require(f"type({name}) is {guard.constant(kind)}")
        # One that a function has stored is refused wherever it is used, so any other will do.
        if kind is Tracer:
            return
        if reads_indirectly(value) and not self._reads_all:
            self._reads_all = True
            self._unread += self._unread.copy()
        if parts := _hidden_parts(value):
            for part in parts:
                yield guard.define(part.format(name)), guard.evaluate(part.format("value"), {"value": value})
            if kind in (types.MethodType, *weakref.ProxyTypes):
                return
        elif isinstance(value, abc.Iterator) and not isinstance(value, io.IOBase) and is_library(kind.__module__):
            # There is no telling how far it has got.
            guard.require("False")
        elif isinstance(value, dict | types.MappingProxyType):
            yield guard.define(f"list({name}.items())"), list(value.items())
        elif kind in (tuple, list):
            guard.require(f"len({name}) == {len(value)}")
            yield from ((guard.define(f"{name}[{position}]"), item) for position, item in enumerate(value))
        elif isinstance(value, _SEQUENCES):
            yield guard.define(f"list({name})"), list(value)
        elif not (hasattr(kind, "__array__") or hasattr(kind, "__dlpack__")) or not self._check_array(name, value):
            self._check_identity(name, value)
        if not _has_no_state(value):
            yield from self._note_attributes(name, value)

    def _check_array(self, name: str, value: Any) -> bool:
        """Returns whether the array could be read. It is compared in full at each call, since even one that is
        read-only may have been unlocked, or be written through another view."""
        guard = self._guard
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
        # The extension has matched an argument itself, whose variable starts with `o`.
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

    def _note_attributes(self, name: str, value: Any) -> Iterator[tuple[str, Any]]:
        """Notes which attributes `value` has. Its classes, which have the others, remain to be checked."""
        guard, is_class = self._guard, isinstance(value, type)
        keys = set(_own(value))
        if is_class or _has_dict(value):
            guard.require(f"{name}.__dict__.keys() == {guard.constant(frozenset(keys))}")
        for base in [] if is_class else type(value).__mro__:
            is_fixed = _has_no_state(base)
            if not base.__flags__ & _IMMUTABLE_CLASS:
                keys.update(key for key, it in vars(base).items() if not is_fixed or inspect.ismemberdescriptor(it))
        self._unread.append((name, value, {key for key in keys if isinstance(key, str)}))
        for base in value.__bases__ if is_class else [type(value)]:
            if not _has_no_state(base) and id(base) not in self._seen:
                yield guard.constant(base), base

    def _attribute(self, name: str, value: Any, key: str) -> Iterator[tuple[str, Any]]:
        guard, own = self._guard, _own(value)
        quoted = guard.constant(key)
        if key in own:
            yield guard.define(f"{name}.__dict__[{quoted}]"), own[key]
        elif inspect.ismemberdescriptor(inspect.getattr_static(value, key, None)):
            if hasattr(value, key):
                yield guard.define(f"getattr({name}, {quoted})"), getattr(value, key)
            else:
                guard.require(f"not hasattr({name}, {quoted})")


def _has_dict(value: Any) -> bool:
    return bool(type(value).__dictoffset__) or isinstance(value, threading.local)


def _own(value: Any) -> abc.Mapping[str, Any]:
    return vars(value) if isinstance(value, type) or _has_dict(value) else {}
