"""Watching which code a traced function runs, for the two things that no stand-in can notice: a call of `type`, and the
reading of an ordinary object's attribute."""

import gc
import operator
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CodeType, FrameType
from typing import Any

# Code that has one of these names may read an attribute that it does not name.
_INDIRECT = {
    "getattr",
    "hasattr",
    "vars",
    "dir",
    "attrgetter",
    "__dict__",
    "__getattribute__",
    "__reduce_ex__",
    "dumps",
    "methodcaller",
    # Code on another thread is not watched.
    "submit",
    "Thread",
}


def is_library(module: Any) -> bool:
    """Whether the module of this name is Python's or NumPy's."""
    package = str(module).partition(".")[0]
    return package == "numpy" or package in sys.stdlib_module_names or package.startswith("namedtuple_")


def _is_ours(frame: FrameType) -> bool:
    """Whether the frame is of this package, or of a library that this package has called."""
    while frame.f_back is not None and is_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).partition(".")[0] == __package__


def _strings(constants: tuple[Any, ...]) -> list[str]:
    return [text for it in constants for text in (_strings(it) if type(it) is tuple else [it]) if type(text) is str]


@dataclass
class Reading:
    """What is known of the code that ran."""

    # The globals and attributes that it names.
    names: set[str] = field(default_factory=set)
    # Whether it can have read no other attribute.
    is_complete: bool = False
    may_call_type: bool = True

    def add(self, frame: FrameType) -> None:
        """Notes the code that is about to run in `frame`."""
        code = frame.f_code
        # What it has been handed may be a built-in function under another name, or a format string.
        given = [*(frame.f_globals.get(name) for name in code.co_names), *frame.f_locals.values()]
        self.names.update(code.co_names)
        self.may_call_type |= "type" in code.co_names or any(it is type for it in given)
        if _INDIRECT.intersection(code.co_names) or any(map(reads_indirectly, given)):
            self.is_complete = False
        # A pattern of a `match` and a format string name attributes too.
        for text in _strings((*code.co_consts, *given)):
            self.names.update([text] if text.isidentifier() else re.findall(r"\.(\w+)", text) if "{" in text else [])


def reads_indirectly(value: Any) -> bool:
    """Whether calling `value` may read an attribute that the caller does not name."""
    is_built_in = type(value) is BuiltinFunctionType and value.__name__ in _INDIRECT
    return is_built_in or type(value) in (operator.attrgetter, operator.methodcaller)


def read(run: Callable[[], object], before: Callable[[Reading], None]) -> Reading:
    """Calls `run`, and reads the code of each function that it enters. `before` is told before any new code runs."""
    codes: dict[int, CodeType] = {}
    reading = Reading(set(), True, False)

    def note(frame: FrameType, event: str, _: Any) -> None:
        # This runs at every call, and nearly all are of this package.
        if event != "call" or frame.f_globals.get("__package__") == __package__:
            return
        if id(frame.f_code) not in codes and not _is_ours(frame):
            codes[id(frame.f_code)] = frame.f_code
            reading.add(frame)
            before(reading)

    # A debugger or a profiler keeps its own hook.
    hooks: list[tuple[Any, Any]] = [(sys.gettrace, sys.settrace), (sys.getprofile, sys.setprofile)]
    present, install = next((hook for hook in hooks if hook[0]() is None), (lambda: None, lambda _: None))
    install(note)
    if present() is not note:
        before(Reading())
    try:
        run()
    finally:
        if saw_all := present() is note:
            install(None)
    return reading if saw_all else Reading()


def path(run: Callable[[], object]) -> int:
    """Calls `run`, and gives a hash of the instructions that it executes outside this package and the libraries."""
    digest = 0

    def note(frame: FrameType, event: str, _: Any) -> Any:
        nonlocal digest
        if event == "call" and (is_library(frame.f_globals.get("__name__")) or _is_ours(frame)):
            return None
        frame.f_trace, frame.f_trace_opcodes = note, True
        if event == "opcode":
            digest = hash((digest, frame.f_code.co_firstlineno, frame.f_lasti))
        return note

    previous, collects = sys.gettrace(), gc.isenabled()
    # A collection runs other code, such as a library's callback, at a moment that differs from run to run.
    gc.disable()
    # Python 3.12 reports instructions only if some frame has asked before the hook is set.
    sys._getframe().f_trace_opcodes = True
    sys.settrace(note)
    try:
        run()
    finally:
        sys.settrace(previous)
        if collects:
            gc.enable()
    return digest
