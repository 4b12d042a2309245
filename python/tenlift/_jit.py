"""`jit`, and its policy: which sizes and numbers are fixed in a program, and which may vary.

A call that some program serves never reaches this file: the extension finds the program and runs it. For any other, the
function first runs on the call's real numbers, which says what it means. If some of them should vary, it runs again
with stand-ins for those, and that trace is compiled only if it agrees with the first.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, overload

from . import _native, _statics, _watching
from ._errors import Error
from ._guard import Guard
from ._numbers import SMALL
from ._recording import Call, Run, Variables

# A function is compiled for this many sets of fixed sizes. After that, the sizes that have varied are symbolic.
_FIXED_COMPILATIONS = 2
_MOST_HISTORIES = 64
# What to let vary, best first. The later ones are for a function that can tell some stand-in from a real number.
_CHOICES = ["size int float", "size float", "int float", "size int", "float", "size", "int"]


@dataclass
class _History:
    """The `Call.numbers` of the compilations for one structure and one set of dtypes."""

    tree: _native.Tree
    kinds: list[tuple[str, int]]
    numbers: list[list[int]] = field(default_factory=list)


@dataclass
class _Compiled:
    """A program and the calls that it serves, for the extension."""

    program: _native.Program
    arguments: _native.Tree
    # For each of `Call.numbers`: its least value, its greatest, and a position that must hold the same.
    needs: list[tuple[int, int, int]]
    # As `Guard.finish` gives them.
    guard: Callable[..., bool] | None
    guarded_statics: list[int]
    guarded_leaves: list[int]
    guarded_sizes: list[int]
    held_bytes: int
    results: _native.Tree
    # For each output, whether it is returned as one of Python's numbers.
    are_bare: list[bool]
    has_symbols: bool
    # If the program relies on the extension to check some number, the variables that need no such check.
    untested: Variables | None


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
        """The program for these arguments. It has an input for each array and number in them.

        A size or a number that the function needs or compares is fixed in it, and any other value is refused.
        """
        program, untested, described = self._lookup(*args, **keywords)
        if untested is None:
            return program
        return self._trace(Call(*described), untested, {}, may_test=False)[0].program(self._settings["options"], True)

    def dump(self, *args: Any, stage: str = "scheduled", format: str = "text", **keywords: Any) -> str:
        """A stage of the compiler for these arguments, as `Program.dump` gives it."""
        program, _, described = self._lookup(*args, **keywords)
        return program.dump(stage, format, Call(*described).leaves)

    def _compile(self, described: Any, fixes_sizes: bool) -> _Compiled:
        call = Call(*described)
        statics = call.tree.statics()
        for static in statics.values():
            if type(static).__hash__ is None:
                raise Error(f"a {type(static).__name__} can change, so it cannot be a static argument", "input")
        statics = {position: it for position, it in statics.items() if not _statics.is_constant(it)}
        roles = call.roles()
        wanted = {at: like for at, like in self._varying(call).items() if not (fixes_sizes and roles[at] == "size")}
        run, reading = self._trace(call, wanted, statics)
        _statics.Watcher(run.tape.guard, statics).extend(reading)
        variables, tested = run.variables, run.tape.tested
        return _Compiled(
            run.program(self._settings["options"], False),
            call.tree.weakened(),
            [
                (*call.limits(at, roles[at]), variables[at]) if at in variables else (number, number, at)
                for at, number in enumerate(call.numbers)
            ],
            *run.tape.guard.finish(),
            held_bytes=run.tape.guard.held_bytes,
            results=run.results,
            are_bare=run.are_bare,
            has_symbols=bool(run.tape.symbols),
            untested=_without(variables, tested) if tested or run.fixed_inputs else None,
        )

    def _varying(self, call: Call) -> Variables:
        """Adds the call to its history, and says what should vary in its program."""
        history = next((it for it in self._histories if it.kinds == call.kinds and it.tree == call.tree), None)
        if history is None:
            history = _History(call.tree.weakened(), call.kinds)
            self._histories = [history, *self._histories[:_MOST_HISTORIES]]
        past = history.numbers
        past = history.numbers = [*past[:_FIXED_COMPILATIONS], *past[_FIXED_COMPILATIONS:][-8:], call.numbers]
        dynamic = self._settings["dynamic"]
        is_time = len(past) > _FIXED_COMPILATIONS if dynamic is None else dynamic
        variables = {}
        # Axes that have always been equal share a symbol. Sizes 0 and 1 stay fixed, since ops treat them apart.
        first_with: dict[tuple[int, ...], int] = {}
        for position, (role, seen) in enumerate(zip(call.roles(), zip(*past, strict=True), strict=True)):
            has_varied = len(set(seen)) > 1
            if role == "float" or (role == "int" and is_time and has_varied):
                variables[position] = position
            elif role == "size" and is_time and (has_varied or dynamic) and 1 < seen[-1] <= SMALL:
                variables[position] = first_with.setdefault(seen, position)
        return variables

    def _trace(
        self, call: Call, wanted: Variables, statics: dict[int, Any], *, may_test: bool = True
    ) -> tuple[Run, _watching.Reading]:
        """The run that lets most of `wanted` vary. With `statics`, it is known too which code it ran."""
        function = self._function
        name, names = getattr(function, "__name__", "main").strip("<>"), _input_names(function, call)
        real, reading = Run(name, call, names, {}, bool(wanted)), _watching.Reading()
        untouched = Guard()
        if wanted or statics:
            reading = _watching.read(lambda: real.record(function), _statics.Watcher(untouched, statics).extend)
        else:
            real.record(function)
        holds, positions, *_ = untouched.finish()
        if holds is not None and not holds(*(statics[position] for position in positions)):
            # The function has changed an argument, and no program would. So it runs once, and for this call alone.
            real.tape.guard.require("False")
            return real, reading

        def path(variables: Variables) -> int:
            return _watching.path(lambda: Run(name, call, names, variables, True).record(function))

        def is_faithful(run: Run) -> bool:
            if run.tape.fixed or (run.tape.tested and not may_test) or not run.is_like(real):
                return False
            # In `type(n) is int and n > 9` a stand-in escapes the comparison, and the graphs may yet agree.
            return not (reading.may_call_type or run.has_custom_ops()) or path(run.variables) == path({})

        def attempt(variables: Variables) -> Run | None:
            while variables:
                run = Run(name, call, names, variables, True)
                # The real run has succeeded, so a failure only says that the function cannot take these stand-ins.
                with contextlib.suppress(Exception):
                    run.record(function)
                    if is_faithful(run):
                        return run
                variables = _without(variables, run.tape.fixed if may_test else run.tape.fixed | run.tape.tested)
                if variables == run.variables:
                    return None
            return real

        roles, tried = call.roles(), []
        for choice in _CHOICES:
            variables = {position: like for position, like in wanted.items() if roles[position] in choice.split()}
            if variables and variables not in tried:
                tried.append(variables)
                if run := attempt(variables):
                    return run, reading
        return real, reading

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


def _without(variables: Variables, positions: frozenset[int]) -> Variables:
    return {position: like for position, like in variables.items() if like not in positions}


def _listed(items: Any) -> list[Any]:
    return [items] if isinstance(items, int | str) else list(items)


def _positional_names(function: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [it.name for it in parameters if it.kind in (it.POSITIONAL_ONLY, it.POSITIONAL_OR_KEYWORD)]


def _input_names(function: Callable[..., Any], call: Call) -> list[str]:
    """A distinct name for each leaf of the arguments, such as `params.weight`."""
    marks = [object() for _ in call.leaves]
    args, keywords = call.tree.rebuild(marks)
    known = _positional_names(function)
    pending = [(known[at] if at < len(known) else f"arg{at}", it) for at, it in enumerate(args)]
    pending += keywords.items()
    paths = {}
    while pending:
        name, item = pending.pop()
        paths[id(item)] = name
        if isinstance(item, dict | tuple | list):
            parts = item.items() if isinstance(item, dict) else enumerate(item)
            pending += [(f"{name}.{key}", it) for key, it in parts]
    names = [paths.get(id(mark), "x") for mark in marks]
    return names if len(set(names)) == len(names) else [f"{name}.{position}" for position, name in enumerate(names)]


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

    The function runs in Python only when it is traced, which may take more than one run; what it closes over is fixed
    then. Numbers mean what they do in Python. A float argument is an input of the program. An integer is fixed in it at
    first, as shapes are; from the third compilation on, those that vary are inputs too. `dynamic=True` makes shapes
    symbolic at once, and `False` never. A number whose value the function needs, any other argument, and any in
    `static_argnums` or `static_argnames`, is traced again for each value.

    `options` are `threads`, `isa`, `flush_subnormals`, `winograd` and `schedules`, as for `load`.
    """
    settings = {
        "static_argnums": _listed(static_argnums),
        "static_argnames": _listed(static_argnames),
        "dynamic": dynamic,
        "options": options,
    }
    return functools.partial(Jitted, settings=settings) if function is None else Jitted(function, settings)
