"""The translations of ATen ops, and the decompositions that follow from which ops have one."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch._decomp import core_aten_decompositions, get_decompositions
from torch._ops import OpOverload

from ._sizes import stride_order

aten: Any = torch.ops.aten
prims: Any = torch.ops.prims

DTYPES = {
    torch.bool: "bool",
    torch.uint8: "u8",
    torch.uint16: "u16",
    torch.uint32: "u32",
    torch.uint64: "u64",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}


@dataclass(frozen=True)
class Result:
    """The type that PyTorch gives a result: tenlift's name for the dtype, and a shape that may be symbolic."""

    dtype: str
    shape: tuple[Any, ...]


Translation = TypeVar("Translation", bound=Callable[..., Any])

TRANSLATIONS: dict[Any, Callable[..., Any]] = {}


def translates(*ops: Any) -> Callable[[Translation], Translation]:
    """Makes the decorated function the translation of these overloads, such as `torch.ops.acme.swish.default`.

    It is called with the `Result` that is expected (or a list, for several), and then every argument of the op's schema
    in order, with tensors as traced values. The options of new tensors, such as `dtype` and `device`, are left out of
    ATen's ops. What it returns is cast and broadcast to what is expected. If it raises `tenlift.Error`, the op is left
    to PyTorch.
    """

    def register(translation: Translation) -> Translation:
        for op in ops:
            overloads = [getattr(op, name) for name in op.overloads()] if hasattr(op, "overloads") else [op]
            TRANSLATIONS.update(dict.fromkeys(overloads, translation))
        decompositions.cache_clear()
        return translation

    return register


def is_random(op: Any) -> bool:
    """Whether `op` draws from PyTorch's generator. Attention is tagged so, but on a CPU has no dropout."""
    return isinstance(op, OpOverload) and torch.Tag.nondeterministic_seeded in op.tags and op not in TRANSLATIONS


# Ops outside the stock table for Core ATen whose decompositions are sound and end in ops that are translated.
_ALSO_DECOMPOSED = """
    _batch_norm_no_update _batch_norm_with_update_functional _euclidean_dist _fused_rms_norm_backward bucketize dist
    grid_sampler_2d index_reduce ldexp log_sigmoid_forward max_unpool2d max_unpool3d nansum pixel_shuffle
    pixel_unshuffle special_ndtr take trace upsample_bicubic2d upsample_bilinear2d upsample_linear1d
    upsample_trilinear3d upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d
    _upsample_nearest_exact2d _upsample_nearest_exact3d diag_embed
"""


def _dropout(x: torch.Tensor, p: float, train: bool | None) -> Any:
    """Draws the mask as eager does, in the order of memory, by an op that needs only the shape of `x`."""
    if train is False:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    order = stride_order(x)
    mask = aten.bernoulli.p(x.new_empty([x.size(axis) for axis in order], dtype=torch.bool), 1 - p)
    if order != sorted(order):
        mask = mask.permute([order.index(axis) for axis in range(x.dim())])
    return x * mask * (0.0 if p == 1 else 1 / (1 - p)), mask


@functools.cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """PyTorch's decompositions for the ops that have no translation. Random ops stay whole, to match eager."""
    further = get_decompositions([getattr(aten, name) for name in _ALSO_DECOMPOSED.split() if hasattr(aten, name)])
    stock = {**core_aten_decompositions(), **further}
    kept = {op: rule for op, rule in stock.items() if op not in TRANSLATIONS and not is_random(op)}
    return {**kept, aten.native_dropout.default: _dropout}
