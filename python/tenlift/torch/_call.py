"""Calling the program of a stage. Tensors cross as DLPack capsules, and outputs are written where PyTorch put them."""

import functools
import operator
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch._C import _to_dlpack as to_dlpack
from torch.fx import GraphModule, Node

from .._errors import Error
from .._native import Program
from ._partition import Partition, Stage
from ._sizes import symbols_in, value_of
from ._translate import Translation
from ._watch import Watch, picker

Caller = Callable[[Sequence[Any], Sequence[torch.Tensor]], Any]

# Compiling costs about as much as this many calls, so a frozen program that serves fewer was not worth making.
_FEW_CALLS = 8
# Past this many sets of parameters, a graph forgets how often those that have no frozen program were touched.
_MANY_INSTANCES = 64


class RunError(Error, RuntimeError):
    """A call failed. Eager raises a `RuntimeError` for the same causes."""


class RunIndexError(RunError, IndexError):
    """An index was out of range. Eager raises an `IndexError` in some ops, and a `RuntimeError` in others."""


def _borrowed(tensor: torch.Tensor) -> Any:
    """A tensor may hold the negations or the conjugates of its elements, which DLPack cannot say."""
    return to_dlpack(tensor.resolve_neg().resolve_conj() if tensor.is_neg() or tensor.is_conj() else tensor)


def _run(program: Program, inputs: Sequence[Any], outputs: Sequence[torch.Tensor]) -> Any:
    """Fills `outputs`. If there are none, the program allocates them, and they are returned."""
    written = list(map(to_dlpack, outputs))
    # An input that is updated in place is exported once. An optimiser has hundreds.
    exported = dict(zip(map(id, outputs), written, strict=True)).get
    borrowed = [exported(id(each)) or (_borrowed(each) if isinstance(each, torch.Tensor) else each) for each in inputs]
    try:
        return program.run_into(borrowed, written) if outputs else program(*borrowed)
    except Error as error:
        readable = _readable(inputs, outputs) if error.kind == "input" else inputs
        if any(map(operator.is_not, readable, inputs)):
            return _run(program, readable, outputs)
        is_index = error.kind == "runtime" and "out of range" in str(error)
        raise (RunIndexError if is_index else RunError)(str(error), error.kind) from None


def _readable(inputs: Sequence[Any], outputs: Sequence[torch.Tensor]) -> list[Any]:
    """`inputs`, with a copy of each that a program refuses: a gradient of zeros that has no memory, and a view that
    reaches around or into an input that is updated in place."""
    own, written = set(map(id, outputs)), {each.untyped_storage() for each in outputs}

    def is_refused(each: Any) -> bool:
        return (
            torch.is_tensor(each)
            and id(each) not in own
            and (each._is_zerotensor() or each.untyped_storage() in written)
        )

    return [each.clone() if is_refused(each) else each for each in inputs]


def caller(
    module: GraphModule, partition: Partition, stage: Stage, plain: Translation, parameters: set[Node]
) -> Caller:
    """A function from the inputs of `plain` and empty outputs. Those inputs that are `parameters` are frozen."""
    nodes = plain.inputs
    # There is a program for each number of threads.
    plain_program = functools.cache(plain.compile)

    def call(inputs: Sequence[Any], outputs: Sequence[torch.Tensor]) -> Any:
        return _run(plain_program(torch.get_num_threads()), inputs, outputs)

    fixed = [at for at, node in enumerate(nodes) if node in parameters and not symbols_in(value_of(node))]
    if not fixed:
        return call

    def freeze(inputs: Sequence[Any], watch: Watch, threads: int) -> _Frozen:
        if watch.positions:
            translation = Translation(module, partition, stage, {nodes[at]: inputs[at] for at in watch.positions})
            if not translation.refused:
                places = {node: at for at, node in enumerate(nodes)}
                pick = picker([places[node] for node in translation.inputs])
                return _Frozen(translation.compile(threads), pick, watch, threads)
        return _Frozen(plain_program(threads), list, watch, threads)

    # Every instance of a module's class shares the graph, so there is a program for each set of parameters that lives.
    instances: dict[tuple[int, ...], _Instance] = {}
    parameters_of = picker(fixed)

    def call_frozen(inputs: Sequence[Any], outputs: Sequence[torch.Tensor]) -> Any:
        instance = instances.get(identity := tuple(map(id, parameters_of(inputs))))
        if instance is None:
            for key, other in list(instances.items()) if len(instances) > _MANY_INSTANCES else []:
                if other.is_idle():
                    instances.pop(key, None)
            instance = instances.setdefault(identity, _Instance(fixed, freeze))
        frozen = instance.current(inputs)
        return _run(frozen.program, frozen.pick(inputs), outputs)

    return call_frozen


@dataclass
class _Frozen:
    """A program with the tensors of `watch` built in, and a function that picks the inputs that it still takes."""

    # It is `None` once one of those tensors has been freed.
    program: Any
    pick: Callable[[Sequence[Any]], Sequence[Any]]
    watch: Watch
    threads: int

    def serves(self, inputs: Sequence[Any], threads: int) -> bool:
        return self.program is not None and self.threads == threads and self.watch.holds(inputs)


class _Instance:
    """Keeps a frozen program up to date with one set of parameters, which are at `fixed` among the inputs.

    A parameter stays an input if it cannot be watched, or if it is touched so often that compiling would never end, as
    by `data_ptr()` before each call. Neither need last, so those are looked at again at ever longer intervals.
    """

    def __init__(self, fixed: list[int], freeze: Callable[[Sequence[Any], Watch, int], _Frozen]) -> None:
        self._fixed, self._freeze = fixed, freeze
        self._frozen: _Frozen | None = None
        self._lock = threading.Lock()
        self._calls, self._frozen_at, self._review_at = 0, 0, 2 * _FEW_CALLS
        # What was touched soon after the last freezing, and what was after two in a row.
        self._touched: set[int] = set()
        self._restless: set[int] = set()

    def current(self, inputs: Sequence[Any]) -> _Frozen:
        frozen, threads = self._frozen, torch.get_num_threads()
        self._calls += 1
        if frozen and self._calls < self._review_at and frozen.serves(inputs, threads):
            return frozen
        # This reference would keep the old program alive while the new one is made.
        del frozen
        with self._lock:
            return self._refresh(inputs, threads)

    def is_idle(self) -> bool:
        """Whether it has no program with parameters built in."""
        frozen = self._frozen
        return frozen is None or frozen.program is None or not frozen.watch.positions

    def _release(self, _: Any) -> None:
        """Frees the copies of the weights. The watch stays, to tell which parameters are often given new memory."""
        if frozen := self._frozen:
            self._frozen = replace(frozen, program=None)

    def _refresh(self, inputs: Sequence[Any], threads: int) -> _Frozen:
        old = self._frozen
        holds = old is not None and old.serves(inputs, threads)
        if self._calls >= self._review_at:
            self._review_at *= 4
            self._restless = set()
        elif old and holds:
            return old
        if old and not holds:
            touched = old.watch.touched(inputs) if self._calls - self._frozen_at <= _FEW_CALLS else set()
            self._restless |= touched & self._touched
            self._touched = touched
        if old and holds and len(old.watch.positions) == len(self._fixed):
            return old
        watch = Watch(inputs, [at for at in self._fixed if at not in self._restless], self._release)
        if old and holds and set(watch.positions) <= set(old.watch.positions):
            return old
        # The old copies of the weights are freed before the new ones are made.
        self._frozen = old = None
        self._frozen, self._frozen_at = self._freeze(inputs, watch, threads), self._calls
        return self._frozen
