"""Deciding where each node of a graph runs.

A graph runs in stages: some nodes in PyTorch, then one compiled program. Every node goes to the earliest stage that it
can, so random numbers are drawn before the one program that most graphs need. A view belongs to neither side: it is
inlined where compiled code reads it, and taken by PyTorch where a tensor is wanted, so that it aliases as in eager.
"""

import operator
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Graph, Node
from torch.fx.node import map_arg
from torch.utils._sympy.symbol import SymT, symbol_is_type

from ._checks import objection
from ._computed import size_computed_by
from ._decompose import is_decomposed
from ._layout import (
    COPIES_STORAGE,
    READS_STORAGE,
    base_of,
    fills_storage,
    has_gaps,
    has_layout_of,
    is_compact,
    is_view,
    writes,
)
from ._mutation import can_fail, final_copies, is_partial_write
from ._random import draws, layout_operand
from ._report import Fallback
from ._sizes import SYMBOLIC, Source, numbers_in, symbols_in, value_of
from ._table import DTYPES, TAKES_COMPLEX, TRANSLATIONS

# Ops that compute nothing, so that running them in PyTorch is no fallback.
_ASSERTIONS = {"_assert_scalar", "sym_constrain_range", "sym_constrain_range_for_size"}
_BOOKKEEPING = {"_assert_async", "_functional_assert_async", "_local_scalar_dense", "as_strided", *_ASSERTIONS}
_BOOKKEEPING |= {"copy_", "set_", "shallow_copy_data_", "_linalg_check_errors"}
# It has no result, so older releases of PyTorch would drop it, and with it the error for a singular matrix.
torch.fx.node.has_side_effect(torch.ops.aten._linalg_check_errors.default)


def source_of(node: Node) -> str:
    """The file and line that a node came from."""
    found = re.findall(r'File "(?:[^"]*/)?([^"/]*)", line (\d+)', node.meta.get("stack_trace") or "")
    return ":".join(found[-1]) if found else ""


def _aten_name(node: Node) -> str:
    op = node.args[1] if getattr(node.target, "__name__", "") == "with_effects" else node.target
    return op.overloadpacket.__name__ if isinstance(op, OpOverload) and op.namespace == "aten" else ""


def is_ignored(node: Node) -> bool:
    """Whether a node only told the tracer something."""
    return _aten_name(node) == "_assert_tensor_metadata"


def obstacle(node: Node) -> str | None:
    """Why a call cannot be compiled, as far as its op and its types tell."""
    for value in torch.utils._pytree.tree_leaves([value_of(each) for each in [node, *node.all_input_nodes]]):
        if isinstance(value, torch.Tensor):
            if value.dtype not in DTYPES:
                return f"tenlift has no {value.dtype}"
            if value.device.type != "cpu" or value.layout != torch.strided or value.is_nested:
                return "a tensor is not a dense one in the CPU's memory"
            if value.is_complex() and _aten_name(node) not in ("", *TAKES_COMPLEX):
                return "it has no translation for complex numbers"
    if node.target is operator.getitem:
        return None
    if node.target not in TRANSLATIONS and not is_decomposed(node.target):
        return "it has no translation"
    if any(value_of(each) is None and each.op != "get_attr" for each in [node, *node.all_input_nodes]):
        return "PyTorch did not trace the type of an operand or of the result"
    if "objection" not in node.meta:
        node.meta["objection"] = objection(node.target, map_arg((node.args, node.kwargs), value_of))
    return node.meta["objection"] or (None if node.target in TRANSLATIONS else "it has no translation")


def _copies_of_storages(graph: Graph, copied_back: int) -> Iterator[Node]:
    """The nodes that copy what lies around a tensor's elements too, where that can be seen. A program would not."""

    def chain(node: Node, is_partial: Callable[[torch.Tensor], bool]) -> Iterator[Node]:
        while _aten_name(node := base_of(node)) in COPIES_STORAGE and is_partial(value_of(node.all_input_nodes[0])):
            yield node
            node = node.all_input_nodes[0]

    for node in graph.nodes:
        if _aten_name(node) in READS_STORAGE:
            yield from chain(node.all_input_nodes[0], lambda tensor: not fills_storage(tensor))
    for node in torch.utils._pytree.tree_leaves(graph.output_node().args[0])[copied_back:]:
        if isinstance(node, Node):
            yield from chain(node, has_gaps)


def _asserted_numbers(graph: Graph) -> set[Node]:
    """The arithmetic of assertions. The tracer believes them and simplifies each to `True`, so they run as written."""
    found: set[Node] = set()
    for node in reversed(graph.nodes):
        if node in found or _aten_name(node) in _ASSERTIONS:
            found.update(each for each in node.all_input_nodes if isinstance(value_of(each), (*SYMBOLIC, int, float)))
    return found


@dataclass
class Stage:
    """The nodes that PyTorch runs, then those that one program computes, and which of those are needed outside it.

    `updates` has the new value of each input that the program changes in place. `sizes` has the node that computes each
    size that depends on data.
    """

    eager: list[Node] = field(default_factory=list)
    compiled: list[Node] = field(default_factory=list)
    results: list[Node] = field(default_factory=list)
    updates: dict[Node, Node] = field(default_factory=dict)
    sizes: dict[Any, Node] = field(default_factory=dict)

    @property
    def allocates(self) -> bool:
        """Whether the size of a result is known only after the call."""
        return bool(self.sizes and self.sizes.keys() & symbols_in([value_of(node) for node in self.results]))


@dataclass(frozen=True)
class Contract:
    """What AOTAutograd does around a graph."""

    # The positions of the inputs that are to be constants.
    frozen: Collection[int] = ()
    # The positions of the inputs into which it copies the first outputs. Only the elements of those outputs matter.
    copied_back: Sequence[int] = ()
    # It raises the versions of the inputs that the graph changes, and the call can be made again in another way.
    is_forward: bool = False
    # Some outputs are saved for a backward pass, and must not change afterwards.
    saves: bool = False


class Partition:
    """The stages of a graph. `refused` gives the reason for each node whose translation is known to fail."""

    def __init__(self, graph: Graph, refused: dict[Node, str], contract: Contract) -> None:
        self.stages = [Stage()]
        self.views: set[Node] = set()
        self.fallbacks: list[Fallback] = []
        # Where each symbolic expression can be read.
        self.sources: dict[Any, Source] = {}
        # The node that computes each symbol that comes from a program.
        self._computed: dict[Any, Node] = {}
        self._stage: dict[Node, int] = {}
        self._compiled: set[Node] = set()
        # Fallbacks and random ops keep their order, since they may have effects.
        self._last_effect = 0
        # The nodes that may raise an error for some data.
        self._fallible: list[Node] = []
        # What PyTorch runs because more than its traced value matters. That is no fallback.
        self._kept = {*_copies_of_storages(graph, len(contract.copied_back)), *_asserted_numbers(graph)}
        self.copies = final_copies(graph) if contract.is_forward else {}
        # The nodes whose values lie in an input, once a program has updated that.
        self.homes: dict[Node, Node] = {}
        for node in graph.nodes:
            if node.op != "output" and not is_ignored(node) and node not in self.copies:
                self._place(node, refused.get(node))
        for node in [node for node in self.copies if not self._update(node, contract)]:
            self._place(node, None)
        self._find_results(graph)

    def root(self, node: Node) -> Node:
        """The node whose memory `node` is a view of, or else itself."""
        while node in self.views:
            node = node.all_input_nodes[0]
        return node

    def is_number(self, node: Node) -> bool:
        """Whether a node is arithmetic on sizes, which is computed from its expression wherever it is used."""
        return node not in self._stage or (node in self._compiled and isinstance(value_of(node), torch.SymInt))

    def _needs(self, node: Node) -> Iterator[Node]:
        """The nodes whose values `node` cannot run without."""
        for each in [node, *node.all_input_nodes]:
            symbols = symbols_in(value_of(each)) - self._computed.keys()
            yield from (self.sources[symbol][0] for symbol in symbols if symbol in self.sources)
            if each is not node and not self.is_number(each) and each is not layout_operand(node):
                yield each

    def _place(self, node: Node, refusal: str | None) -> None:
        value, is_call = value_of(node), node.op == "call_function"
        is_number = isinstance(value, (*SYMBOLIC, int, float))
        reads_data = isinstance(node.target, OpOverload) and not _aten_name(node).startswith("sym_")
        is_item = node.target is operator.getitem
        size = None if refusal else size_computed_by(node, self.sources)
        is_computed = size is not None or (_aten_name(node) == "sym_size" and symbols_in(value) & self._computed.keys())
        is_kept = node in self._kept and not is_computed
        if is_call and is_number and not reads_data and not is_kept and symbols_in(value) <= self.sources.keys():
            return
        symbols = symbols_in([value_of(each) for each in [node, *node.all_input_nodes]]) if self._computed else set()
        needs = [*self._needs(node), *(self._computed[symbol] for symbol in symbols & self._computed.keys())]
        stage = max((self._stage[each] for each in needs), default=0)
        if is_item:
            whole = node.all_input_nodes[0]
            is_alias, is_eager = whole in self.views, whole not in self.views and whole not in self._compiled
        else:
            reason = refusal or obstacle(node) if is_call and not ((is_kept or is_computed) and is_number) else None
            if reason is None and is_call and not is_number and size is None and self._has_new_size(value):
                reason = "the size of its result depends on data"
            is_eager = reason is not None or not is_call or is_kept
            is_alias = not is_eager and is_view(node)
            if (reason is not None and not writes(node)) if is_eager else can_fail(node):
                self._fallible.append(node)
            if reason is not None and _aten_name(node) not in _BOOKKEEPING:
                stage = max(stage, self._last_effect, *(self._after(each) for each in needs))
                self._last_effect = stage
                # A draw is no fallback. Attention is tagged as one, but has a translation: on a CPU it has no dropout.
                if not draws(node.target) or node.target in TRANSLATIONS:
                    self.fallbacks.append(Fallback(str(node.target), reason, source_of(node)))
        if writes(node):
            # Everything before it may read what it changes.
            stage = self._last_effect = max([stage, *map(self._after, self._stage)])
        if is_eager:
            stage = max([stage, *(self._after(each) for each in needs)])
            for number, read in numbers_in(value):
                self.sources.setdefault(number.node.expr, (node, read))
        self._stage[node] = stage
        self.stages += [Stage() for _ in range(len(self.stages), stage + 1)]
        if is_alias:
            self.views.add(node)
        elif is_eager:
            self.stages[stage].eager.append(node)
        else:
            self._compiled.add(node)
            self.stages[stage].compiled.append(node)
            if size is not None:
                self._computed[size] = self.stages[stage].sizes[size] = node
                self.sources[size] = (node, int)

    def _update(self, copy: Node, contract: Contract) -> bool:
        """Has the program that computes what `copy` copies write it into the input, if nothing needs the old value."""
        target, source = copy.all_input_nodes[0], copy.all_input_nodes[-1]
        old, new, stage = value_of(target), value_of(source), self._stage[source]
        if self.root(source) not in self._compiled or any(self._stage.get(it, 0) > stage for it in self.copies[copy]):
            return False
        if (old.dtype, old.device) != (new.dtype, new.device) or str(old.shape) != str(new.shape):
            return False
        if old.is_neg() or old.is_conj() or not is_compact(old) or self._stage[self.root(source)] != stage:
            return False
        # Copying all of a cache for the sake of one row would cost more than the step does.
        if self._may_be_spoilt(source) and not is_partial_write(source, target):
            return False
        self._stage[copy], self.homes[copy] = stage, target
        self.stages[stage].updates[target] = source
        if not contract.saves and source not in self.views and has_layout_of(new, old):
            self.homes[source] = target
        return True

    def _may_be_spoilt(self, source: Node) -> bool:
        """Whether an error could come in the middle of writing `source`, or afterwards where eager raises it first."""
        stage = self._stage[source]
        return any(
            node in self._compiled if self._stage[node] == stage else self._stage[node] > stage and node < source
            for node in self._fallible
        )

    def _has_new_size(self, value: Any) -> bool:
        return any(symbol_is_type(symbol, SymT.UNBACKED_INT) for symbol in symbols_in(value) - self.sources.keys())

    def _after(self, node: Node) -> int:
        """The first stage in which PyTorch can use the value of `node`."""
        return self._stage[node] + (self.root(node) in self._compiled)

    def _find_results(self, graph: Graph) -> None:
        returned = [node for node in graph.output_node().all_input_nodes if not self.is_number(node)]
        wanted = [*returned, *(each for stage in self.stages for node in stage.eager for each in self._needs(node))]
        for node in (node for stage in self.stages for node in stage.compiled):
            wanted += [each for each in self._needs(node) if self._stage[self.root(each)] < self._stage[node]]
        uses = Counter(self.root(node) for node in wanted)
        for node in returned:
            root = self.root(node)
            # With nothing to alias, a view of a whole tensor is written in its own shape, which saves taking it.
            is_alone = node in self.views and root in self._compiled and root not in self.homes and uses[root] == 1
            if is_alone and fills_storage(value_of(node)) and self._stage[node] == self._stage[root]:
                uses[root] = 0
                self.stages[self._stage[node]].results.append(node)
        for root in (
            root for root, count in uses.items() if count and root in self._compiled and root not in self.homes
        ):
            self.stages[self._stage[root]].results.append(root)
