"""Recording what a Python function does as a graph.

Each thread has a stack of traces, and ops go to the innermost. Where there is none, an op or a transform is traced,
compiled and run on the spot, so everything that works inside `jit` works outside it too.
"""

from __future__ import annotations

import hashlib
import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _dtypes, _native
from ._errors import TracingError
from ._size import Size, from_native, to_native, to_native_shape

if TYPE_CHECKING:
    from ._tracer import Tracer

NativeType = tuple[str, list[Any]]

_PACKAGE = os.path.dirname(__file__)
_MOST_EAGER_PROGRAMS = 256
_MOST_EAGER_BYTES = 64 << 20

# What has been compiled outside `jit`, by a hash of the graph, with the bytes that each holds. The latest is last.
_eager_programs: dict[bytes, tuple[_native.Program, int]] = {}


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.traces: list[Trace] = []


_state = _ThreadState()


def current() -> Trace | None:
    """The innermost trace of this thread."""
    return _state.traces[-1] if _state.traces else None


def is_number(value: Any) -> bool:
    """Whether `value` is one of Python's own numbers, or a size. NumPy's scalars are arrays."""
    return isinstance(value, bool | int | float | complex | Size) and not hasattr(value, "dtype")


def is_traced(tree: Any) -> bool:
    """Whether some leaf of `tree` has no value until the program runs."""
    from ._tracer import Tracer

    return any(isinstance(leaf, Tracer | Size) for leaf in _native.flatten(tree)[1])


def users_line() -> str:
    """The file and line that called into this package."""
    frame = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


class Trace:
    """A graph that is built op by op, for a front end of your own. `jit` is made of this.

    with tl.Trace("double") as trace:
        y = trace.input("x", tl.float32, ["N"]) * 2
    program = trace.compile({"y": y})
    """

    __module__ = "tenlift"

    def __init__(self, name: str = "main", *, _builder: _native.Builder | None = None) -> None:
        self._builder = _builder or _native.Builder(name)
        self._host_functions: dict[str, Callable[..., Any]] = {}
        # What every symbolic size is known to be at least.
        self._least_size = 0
        # Whether nodes take their source from Python's stack.
        self._finds_sources = _builder is None

    def __enter__(self) -> Trace:
        _state.traces.append(self)
        _native.set_tracing(True)
        return self

    def __exit__(self, *exception: object) -> None:
        _state.traces.pop()
        _native.set_tracing(bool(_state.traces))

    def input(self, name: str, dtype: Any, shape: Sequence[int | str | Size]) -> Tracer:
        """Adds an input. A string in `shape` names a symbolic size."""
        return self._wrap(self._builder.input(name, (_dtypes.to_name(dtype), to_native_shape(shape))))

    def size_input(self, name: str) -> Size:
        """Adds an `int64` input with no axes, and gives the size that it binds."""
        self._builder.input(name, ("i64", []), binds=name)
        return Size(name)

    def size_from(self, integer: Any, name: str = "count") -> Any:
        """A traced integer as a size, which the program computes. A call at which it is negative fails."""
        self._note_source()
        return self._size(self._builder.size_from(name, self._tensor(integer)))

    def require_equal(self, a: Size | int, b: Size | int) -> None:
        """Makes each call check that two sizes are equal."""
        self._builder.require(to_native(a), to_native(b), True)

    def require_at_most(self, a: Size | int, b: Size | int) -> None:
        """Makes each call check that `a <= b`."""
        self._builder.require(to_native(a), to_native(b), False)

    def set_source(self, source: str) -> None:
        """Says where the ops that follow were written, for errors and dumps, in place of Python's file and line."""
        self._finds_sources = False
        self._builder.set_source(source)

    def compile(self, outputs: Mapping[str, Any], **options: Any) -> _native.Program:
        """The program that gives `outputs`, with options as for `load`. It is compiled at its first call."""
        return self._finish(outputs).compile({"host_functions": self._host_functions, **options}, False)

    def _finish(self, outputs: Mapping[str, Any]) -> _native.Model:
        return self._builder.finish([(name, self._tensor(output)) for name, output in outputs.items()])

    def _wrap(self, value: _native.Value) -> Tracer:
        from ._tracer import Tracer

        dtype, shape = self._builder.type_of(value)
        return Tracer(self, value, dtype, tuple(map(self._size, shape)))

    def _size(self, size: Any) -> Any:
        """One of the extension's sizes, as a shape holds it."""
        return from_native(size)

    def _value(self, operand: Any) -> _native.Value:
        """A traced value as it is, an array as a constant, and a number as a weak one."""
        from ._tracer import Tracer

        if isinstance(operand, Tracer):
            if operand._trace is not self:
                raise TracingError(f"{operand} has escaped from the function that it was traced in")
            if operand._changed_at:
                raise TracingError(
                    f"{operand._changed_at}: an operator such as `+=` cannot change a traced value under its other "
                    f"names, and {operand} is used again. Write `x = x + y`, and use the result wherever it is meant"
                )
            return operand._value
        if is_number(operand):
            return self._builder.number(operand._int if isinstance(operand, Size) else operand)
        if isinstance(operand, list | tuple) and is_traced(operand):
            return self._builder.apply("stack", [[self._value(item) for item in operand]])[0]
        return self._constant(operand, None)

    def _constant(self, operand: Any, dtype: str | None) -> _native.Value:
        """An array, or numbers in nested lists, as a constant. `dtype` is for the numbers."""
        return self._builder.constant(_dtypes.converted(operand, dtype))

    def _tensor(self, operand: Any) -> _native.Value:
        """As `_value`, with a number made a tensor of its default dtype."""
        return self._builder.strengthen(self._value(operand))

    def _lift(self, operand: Any) -> Tracer:
        return self._wrap(self._value(operand))

    def _note_source(self) -> None:
        if self._finds_sources:
            self._builder.set_source(users_line())

    def _subgraph(self, types: Sequence[NativeType], build: Callable[[list[Tracer]], Sequence[Any]]) -> _native.Closure:
        """The graph of `build`, from parameters of these types to the tensors that it gives."""
        parameters = self._builder.begin_subgraph(list(types))
        results = []
        try:
            results = [self._tensor(result) for result in build([self._wrap(each) for each in parameters])]
        finally:
            closure = self._builder.end_subgraph(results)
        self._note_source()
        return closure


def output_names(count: int) -> list[str]:
    return ["result"] if count == 1 else [f"result{position}" for position in range(count)]


def staged(function: Callable[..., Any], *arguments: Any) -> Any:
    """`function(trace, *arguments)` in the present trace, or else compiled and run, with its arrays as inputs.

    The function is traced afresh each time, since what it closes over may have changed. Only compiling is saved.
    """
    trace = current()
    if trace is not None:
        return function(trace, *arguments)
    tree, leaves = _native.flatten(arguments)
    arrays: list[Any] = []
    with Trace() as trace:

        def placeholder(leaf: Any) -> Any:
            if is_number(leaf):
                return leaf
            arrays.append(leaf)
            return trace.input(f"x{len(arrays) - 1}", *_native.describe(leaf))

        results_tree, results = _native.flatten(function(trace, *tree.rebuild([placeholder(leaf) for leaf in leaves])))
        values = [trace._value(result) for result in results]
    model = trace._builder.finish(list(zip(output_names(len(values)), values, strict=True)))
    if trace._host_functions:
        outputs = model.compile({"host_functions": trace._host_functions}, False)(*arrays)
    else:
        outputs = _run_cached(model, arrays)
    return results_tree.rebuild([it.item() if value.weak else it for it, value in zip(outputs, values, strict=True)])


def _run_cached(model: _native.Model, arrays: list[Any]) -> list[Any]:
    hasher = hashlib.blake2b()
    model.digest(hasher)
    key = hasher.digest()
    program = known[0] if (known := _eager_programs.get(key)) else model.compile({}, False)
    outputs = program(*arrays)
    # Each step is atomic, so threads need no lock, which a `fork` could leave held.
    _eager_programs.pop(key, None)
    if (held := program._held_bytes) <= _MOST_EAGER_BYTES:
        _eager_programs[key] = program, held
    if known is None or held > known[1]:
        entries = _eager_programs.copy()
        count, total = len(entries), sum(size for _, size in entries.values())
        for oldest, (_, size) in entries.items():
            if count <= _MOST_EAGER_PROGRAMS and total <= _MOST_EAGER_BYTES:
                break
            _eager_programs.pop(oldest, None)
            count, total = count - 1, total - size
    return outputs
