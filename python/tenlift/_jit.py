"""`jit`, and its policy: which sizes are fixed in a program, and which become symbolic.

A call that some program serves never reaches this file: the extension finds the program and runs it.
"""

from __future__ import annotations

import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, overload

from . import _native
from ._errors import Error
from ._tracing import Trace, output_names

# A function is compiled for this many sets of fixed sizes. After that, the sizes that have varied are symbolic.
_FIXED_COMPILATIONS = 2
_MOST_HISTORIES = 64
# In place of the position of a size: an integer argument that may have any value.
_ANY = -1

# The dtype and rank of an array, or "int" or "float" and 0.
Kind = tuple[str, int]


@dataclass
class _History:
    """The calls with one structure and one set of dtypes. Sizes are those of every axis, with integers in between."""

    tree: _native.Tree
    kinds: list[Kind]
    sizes: list[list[int]] = field(default_factory=list)
    # Whether the function has been found to need its sizes, or its integers, while it is traced.
    needs_sizes: bool = False
    needs_integers: bool = False


class Jitted(_native.Dispatcher):
    """A function that is traced and compiled when it meets new kinds of arguments: what `jit` gives."""

    __module__ = "tenlift"
    __qualname__: str

    def __new__(cls, function: Callable[..., Any], settings: dict[str, Any]) -> Jitted:
        positions, names = (_listed(settings[key]) for key in ("static_argnums", "static_argnames"))
        known = _positional_names(function)
        positions = [position + len(known) if position < 0 else position for position in positions]
        by_name = [known.index(name) for name in names if name in known]
        return super().__new__(cls, positions + by_name, names + [known[at] for at in positions if at < len(known)])

    def __init__(self, function: Callable[..., Any], settings: dict[str, Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._settings = function, settings
        self._histories: list[_History] = []

    def program(self, *args: Any, **keywords: Any) -> _native.Program:
        """The program that serves these arguments. It has an input for each array and number in them."""
        return self._lookup(*args, **keywords)[0]

    def dump(self, *args: Any, stage: str = "scheduled", format: str = "text", **keywords: Any) -> str:
        """A stage of the compiler for these arguments, as `Program.dump` gives it."""
        program, inputs = self._lookup(*args, **keywords)
        return program.dump(stage, format, inputs)

    def _compile(self, tree: _native.Tree, kinds: list[Kind], sizes: list[int]) -> tuple[Any, ...]:
        """For each size, `None` if it is fixed or else the position of its symbol; the program; its results' tree."""
        for static in tree.statics():
            if type(static).__hash__ is None:
                raise Error(f"a {type(static).__name__} can change, so it cannot be a static argument", "input")
        history = next((it for it in self._histories if it.kinds == kinds and it.tree == tree), None)
        if history is None:
            history = _History(tree, kinds)
            self._histories = [history, *self._histories[:_MOST_HISTORIES]]
        history.sizes = [*history.sizes[:_FIXED_COMPILATIONS], *history.sizes[_FIXED_COMPILATIONS:][-8:], sizes]

        fixed: list[int | None] = [None] * len(sizes)
        tried = [fixed]
        # Tracing fails where the function needs a value that is symbolic. Then less is made symbolic, and at last
        # nothing, so that a failure of any other kind is raised as it would have been at the first call.
        for axes, integers in [(True, True), (True, False), (False, True), (False, False)]:
            symbols = self._symbols(history, axes and not history.needs_sizes, integers and not history.needs_integers)
            if symbols in tried:
                continue
            tried.append(symbols)
            try:
                compiled = self._trace(history, sizes, symbols)
            except Exception:
                continue
            history.needs_sizes, history.needs_integers = (
                history.needs_sizes or not axes,
                history.needs_integers or not integers,
            )
            return compiled
        return self._trace(history, sizes, fixed)

    def _symbols(self, history: _History, axes: bool, integers: bool) -> list[int | None]:
        dynamic = self._settings["dynamic"]
        if dynamic is False or (dynamic is None and len(history.sizes) <= _FIXED_COMPILATIONS):
            return [None] * len(history.sizes[-1])
        are_integers = [dtype == "int" for dtype, rank in history.kinds for _ in range(1 if dtype == "int" else rank)]
        symbols: list[int | None] = []
        # Axes that have always been equal share a symbol. Sizes 0 and 1 stay fixed, since ops treat them apart.
        first_with: dict[tuple[int, ...], int] = {}
        for position, seen in enumerate(zip(*history.sizes, strict=True)):
            varies = len(set(seen)) > 1
            if are_integers[position]:
                symbols.append(_ANY if integers and varies else None)
            else:
                symbols.append(
                    first_with.setdefault(seen, position) if axes and (varies or dynamic) and seen[-1] > 1 else None
                )
        return symbols

    def _trace(self, history: _History, sizes: list[int], symbols: list[int | None]) -> tuple[Any, ...]:
        positions = iter(range(len(sizes)))
        with Trace(getattr(self._function, "__name__", "main").strip("<>")) as trace:
            trace._least_size = 2

            def size(position: int) -> int | str:
                if symbols[position] is None:
                    return sizes[position]
                trace._builder.hint(f"s{symbols[position]}", sizes[position])
                return f"s{symbols[position]}"

            def placeholder(name: str, dtype: str, rank: int) -> Any:
                if dtype not in ("int", "float"):
                    return trace.input(name, dtype, [size(next(positions)) for _ in range(rank)])
                number = trace._wrap(trace._builder.input(name, ("i64" if dtype == "int" else "f64", []), weak=True))
                if dtype == "float":
                    return number
                position = next(positions)
                return sizes[position] if symbols[position] is None else number

            names = _input_names(self._function, history.tree, len(history.kinds))
            args, keywords = history.tree.rebuild(
                [placeholder(n, *it) for n, it in zip(names, history.kinds, strict=True)]
            )
            results_tree, results = _native.flatten(self._function(*args, **keywords))
        outputs = dict(zip(output_names(len(results)), results, strict=True))
        return symbols, trace.compile(outputs, **self._settings["options"]), results_tree

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        # A decorated function has given its name to this object, so it can only be found again by that name.
        name = getattr(self, "__qualname__", "")
        found: Any = functools.reduce(
            lambda it, part: getattr(it, part, None), name.split("."), sys.modules.get(self.__module__)
        )
        if found is self and self.__module__ != "__main__":
            return name
        return Jitted, (_Undecorated(self._function) if found is self else self._function, self._settings)

    def __repr__(self) -> str:
        return f"tenlift.jit({self._function!r})"


class _Undecorated:
    """A script's function whose name is now its jitted form's. Other processes may not have the script."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __reduce__(self) -> Any:
        if (cloudpickle := sys.modules.get("cloudpickle")) is not None:
            return cloudpickle.loads, (cloudpickle.dumps(self.function),)
        return _find_undecorated, (self.function.__qualname__,)


def _find_undecorated(name: str) -> Any:
    """Stored pickles call this by its module and name, so neither may change."""
    return functools.reduce(getattr, [*name.split("."), "_function"], sys.modules["__main__"])


def _listed(items: Any) -> list[Any]:
    return [items] if isinstance(items, int | str) else list(items)


def _positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [it.name for it in parameters if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD)]


class _Mark:
    """Stands for a leaf, and is given its name."""

    name = "x"


def _input_names(function: Callable[..., Any], tree: _native.Tree, count: int) -> list[str]:
    """A distinct name for each leaf of the arguments, such as `params.weight`."""
    marks = [_Mark() for _ in range(count)]
    args, keywords = tree.rebuild(marks)
    known = _positional_names(function)
    pending = [(known[at] if at < len(known) else f"arg{at}", it) for at, it in enumerate(args)] + list(
        keywords.items()
    )
    while pending:
        name, item = pending.pop()
        if isinstance(item, _Mark):
            item.name = name
        elif isinstance(item, dict | tuple | list):
            pending += [
                (f"{name}.{key}", it) for key, it in (item.items() if isinstance(item, dict) else enumerate(item))
            ]
    names = [mark.name for mark in marks]
    return names if len(set(names)) == count else [f"{name}.{position}" for position, name in enumerate(names)]


@overload
def jit(function: Callable[..., Any], /, **settings: Any) -> Jitted: ...
@overload
def jit(**settings: Any) -> Callable[[Callable[..., Any]], Jitted]: ...
def jit(
    function: Callable[..., Any] | None = None,
    /,
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    dynamic: bool | None = None,
    **options: Any,
) -> Any:
    """Compiles `function`, which takes NumPy or DLPack arrays in nested tuples, lists and dicts, and gives NumPy's.

    The function runs in Python only when it is traced; what it closes over is fixed then. A float argument is an input
    of the program. An integer is fixed in it at first, as shapes are; from the third compilation on, those that vary
    are symbolic wherever the function allows. `dynamic=True` makes shapes symbolic at once, and `False` never. Any
    other argument, and any in `static_argnums` or `static_argnames`, is traced again for each value.

    `options` are `threads`, `isa`, `flush_subnormals` and `winograd`, as for `load`.
    """
    settings = {
        "static_argnums": _listed(static_argnums),
        "static_argnames": _listed(static_argnames),
        "dynamic": dynamic,
        "options": options,
    }
    return functools.partial(Jitted, settings=settings) if function is None else Jitted(function, settings)
