"""Shrinking an image one axis at a time.

PyTorch takes `interpolate` apart before any backend sees it, into a gather for each tap of the whole window: 16 for a
cubic. Blending whole rows first leaves 4, and only for the rows of the result.
"""

import functools
import operator
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

# The slope of PyTorch's cubic filter at a distance of 1.
_SLOPE = -0.75


def shrink_by_axis(module: GraphModule) -> None:
    """Has the graph that Dynamo captured call `_interpolate`."""
    for node in module.graph.find_nodes(op="call_function", target=functional.interpolate):
        node.target = _interpolate
        module.recompile()


def _interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    # If only its shape and dtype are used, this is never computed.
    whole = functional.interpolate(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    if mode not in ("bilinear", "bicubic") or antialias or not input.is_floating_point():
        return whole
    if not all(statically_known_true(whole.shape[axis] < input.shape[axis]) for axis in (2, 3)):
        return whole
    factors = None if recompute_scale_factor else scale_factor
    x = input.to(torch.promote_types(input.dtype, torch.float32))
    for axis, factor in enumerate(factors if isinstance(factors, list | tuple) else [factors] * 2, 2):
        old, new = input.shape[axis], whole.shape[axis]
        steps = torch.arange(new, device=x.device).to(x.dtype)
        if align_corners:
            places = steps * ((old - 1) / torch.sym_max(new - 1, 1))
        else:
            places = (steps + 0.5) * (old / new if factor is None else 1 / factor) - 0.5
        x = _blend(x, axis, places, mode == "bicubic")
    return x.to(whole.dtype).contiguous(memory_format=suggest_memory_format(whole))


def _blend(x: Tensor, axis: int, places: Tensor, is_cubic: bool) -> Tensor:
    """The values of `x` at fractional places along one axis."""
    below, past = places.floor().long(), places - places.floor()
    weights = {0: 1 - past, 1: past}
    if is_cubic:
        near = {step: ((_SLOPE + 2) * it - (_SLOPE + 3)) * it * it + 1 for step, it in [(0, past), (1, 1 - past)]}
        far = {step: _SLOPE * (((it - 5) * it + 8) * it - 4) for step, it in [(-1, past + 1), (2, 2 - past)]}
        weights = near | far
    terms = (
        x.index_select(axis, (below + step).clamp(0, x.shape[axis] - 1)) * weight.view(-1, *[1] * (3 - axis))
        for step, weight in sorted(weights.items())
    )
    return functools.reduce(operator.add, terms)
