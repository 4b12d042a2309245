"""PyTorch's decompositions, mended where they differ from eager."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing, get_proxy_mode, get_proxy_slot
from torch.utils._python_dispatch import _disable_current_modes

from ._checks import guard_numbers, objection
from ._foreach import foreach_decompositions
from ._layout import base_of, fills_storage, stride_order
from ._random import bernoulli, draws, dropout
from ._table import TRANSLATIONS, aten, prims

# Ops outside the stock table for Core ATen whose decompositions are sound and end in ops that are translated.
_ALSO_DECOMPOSED = """
    _batch_norm_no_update _batch_norm_with_update_functional _euclidean_dist _fused_rms_norm_backward bucketize dist
    index_reduce ldexp log_sigmoid_forward max_unpool2d max_unpool3d nansum pixel_shuffle
    pixel_unshuffle special_ndtr take trace upsample_bicubic2d upsample_bilinear2d upsample_linear1d
    upsample_trilinear3d upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d diag_embed
"""


def _unless_rejected(op: Any, rule: Callable[..., Any]) -> Callable[..., Any]:
    """The decomposition `rule`, but a call that eager rejects stays whole, since its parts might all be accepted."""

    def decompose(*args: Any, **keywords: Any) -> Any:
        guard_numbers(op, (args, keywords))
        return NotImplemented if objection(op, (args, keywords)) else rule(*args, **keywords)

    return decompose


def _linspace(rule: Callable[..., Any]) -> Callable[..., Any]:
    """PyTorch's decomposition finds integers by way of `f32`, and so may be one short of eager, which uses `f64`."""

    def decompose(start: Any, end: Any, steps: Any, *, dtype: torch.dtype | None = None, **options: Any) -> Any:
        if dtype is None or dtype.is_floating_point or dtype.is_complex:
            return rule(start, end, steps, dtype=dtype, **options)
        ends = (each.long().double() if torch.is_tensor(each) else torch.sym_int(each) for each in (start, end))
        return rule(*ends, steps, dtype=torch.float64, **options).to(dtype)

    return decompose


def _index_fill(rule: Callable[..., Any]) -> Callable[..., Any]:
    """Eager counts a negative index from the end, and PyTorch's decomposition does not."""

    def decompose(x: torch.Tensor, axis: int, indices: torch.Tensor, value: Any) -> Any:
        return rule(x, axis, torch.where(indices < 0, indices + (x.size(axis) if x.dim() else 1), indices), value)

    return decompose


def _is_computed(x: torch.Tensor) -> bool:
    """Whether a tensor that is being traced is known to lie in a storage that the graph makes."""
    mode = get_proxy_mode()
    traced = mode and get_proxy_slot(x, mode.tracer, None)
    return bool(traced and base_of(traced.proxy.node).op == "call_function")


def _as_strided_scatter(x: torch.Tensor, update: torch.Tensor, shape: Any, strides: Any, offset: Any = None) -> Any:
    """Where `x` is all of its storage, a place in the storage is a place among its elements."""
    # The size of a storage has no place in the graph, so comparing it must not be traced.
    with disable_proxy_modes_tracing():
        is_whole = fills_storage(x)
    if not is_whole or update.shape != tuple(shape) or not all(stride > 0 for stride in strides):
        return NotImplemented
    places = torch.full((), offset or 0, device=x.device)
    for size, stride in zip(shape, strides, strict=True):
        places = places.unsqueeze(-1) + torch.arange(size, device=x.device) * stride
    order = stride_order(x)
    stored = x.permute(order)
    changed = stored.reshape(-1).index_put((places,), update.to(x.dtype)).view(stored.shape)
    return changed.permute([order.index(axis) for axis in range(x.dim())])


def _unless_on_input(rule: Callable[..., Any]) -> Callable[..., Any]:
    """An offset counts from the start of the storage, and an input may lie elsewhere in that at the next call."""

    def decompose(x: torch.Tensor, update: torch.Tensor, shape: Any, strides: Any, offset: Any = None) -> Any:
        return rule(x, update, shape, strides, offset) if offset is None or _is_computed(x) else NotImplemented

    return decompose


def _narrow_copy(x: torch.Tensor, axis: int, start: Any, length: Any) -> torch.Tensor:
    return x.narrow(axis, start, length).clone(memory_format=torch.contiguous_format)


def _quantization() -> dict[Any, Callable[..., Any]]:
    """The ops of `quantized_decomposed`, once they are defined. PyTorch writes them in Python, with ordinary ops."""
    library, ops = sys.modules.get("torch.ao.quantization.fx._decomposed"), torch.ops.quantized_decomposed
    if library is None:
        return {}

    def with_tensors(rule: Callable[..., Any]) -> Callable[..., Any]:
        """A tensor with no axes promotes as the number does that PyTorch would read from it."""

        def decompose(x: torch.Tensor, scale: torch.Tensor, zero: torch.Tensor, *rest: Any, **options: Any) -> Any:
            return rule(x.unsqueeze(0), scale.double().view(()), zero.view(()), *rest, **options).squeeze(0)

        return decompose

    names = [f"{verb}_per_{unit}" for verb in ("quantize", "dequantize") for unit in ("tensor", "channel")]
    rules = {getattr(ops, name).default: getattr(library, name) for name in names}
    return rules | {getattr(ops, name).tensor: with_tensors(getattr(library, name)) for name in names[::2]}


@functools.cache
def _transposed_factors() -> dict[Any, Callable[..., Any]]:
    """Some ops, in some versions, give the LU factors of the transpose of a real matrix that is contiguous, and their
    gradients rely on it. Translations give those of the operand, so such a call is made on the transpose."""

    def flips(a: torch.Tensor) -> bool:
        return a.is_contiguous() and not a.mT.is_contiguous() and not a.is_complex()

    def determinant(op: Any) -> Callable[..., Any]:
        return lambda a: op(a.mT) if flips(a) else NotImplemented

    def solve(a: torch.Tensor, b: torch.Tensor, *, left: bool = True, check_errors: bool = False) -> Any:
        is_vector = b.dim() == 1 or b.shape == a.shape[:-1]
        if not flips(a) or (is_vector and not left):
            return NotImplemented
        sides = b.unsqueeze(-2) if is_vector else b.mT
        x, *rest = aten._linalg_solve_ex.default(a.mT, sides, left=not left, check_errors=check_errors)
        return x.squeeze(-2) if is_vector else x.mT, *rest

    with _disable_current_modes():
        a = torch.tensor([[2.0, 1.0], [0.0, 2.0]], dtype=torch.float32, device="cpu")
        samples = [
            (aten._linalg_det.default, aten._linalg_det(a)[1], determinant(aten._linalg_det.default)),
            (aten._linalg_slogdet.default, aten._linalg_slogdet(a)[2], determinant(aten._linalg_slogdet.default)),
            (aten._linalg_solve_ex.default, aten._linalg_solve_ex(a, a)[1], solve),
        ]
        # A triangular matrix is its own factors.
        return {op: rule for op, factors, rule in samples if not torch.equal(factors, a)}


@functools.cache
def _rules() -> dict[Any, Callable[..., Any]]:
    further = get_decompositions([getattr(aten, name) for name in _ALSO_DECOMPOSED.split() if hasattr(aten, name)])
    stock = {**core_aten_decompositions(), **further}
    stock |= {op: _linspace(rule) for op, rule in stock.items() if str(op).startswith("aten.linspace.")}
    stock |= {op: _index_fill(stock[op]) for op in (aten.index_fill.int_Scalar, aten.index_fill.int_Tensor)}
    stock |= {aten.as_strided_scatter.default: _as_strided_scatter, aten.narrow_copy.default: _narrow_copy}
    kept = {op: _unless_rejected(op, rule) for op, rule in stock.items() if not draws(op)}
    return {**kept, **foreach_decompositions(), aten.native_dropout.default: dropout, aten.bernoulli.p: bernoulli}


def decompositions(module: GraphModule) -> dict[Any, Callable[..., Any]]:
    """The decompositions of the ops that have no translation, for Dynamo's graph `module`.

    Random ops stay whole, to match eager.
    """
    rules = _rules() | _quantization()
    # Without such an op in the user's code, the scatters are AOTAutograd's, into the base of inputs that alias.
    if any("as_strided" in str(node.target) for node in module.graph.nodes):
        rules[aten.as_strided_scatter.default] = _unless_on_input(rules[aten.as_strided_scatter.default])
    # Dynamo defines this op when it first rewrites `addcmul_` or the like.
    if hasattr(prims, "fma"):
        rules[prims.fma.default] = lambda a, b, c: a * b + c
    return {op: rule for op, rule in rules.items() if op not in TRANSLATIONS} | _transposed_factors()


def is_decomposed(op: Any) -> bool:
    """Whether a call of `op` reaches a graph only if it is translated, or if eager rejects it."""
    return op in _rules()
