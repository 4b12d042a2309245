"""Linear and cubic interpolation, one axis at a time.

PyTorch takes `interpolate` apart before any backend sees it. Its parts gather each tap of the whole window, 16 for a
cubic, and blend `a` with `b` as `a + (b - a) * t`, which turns an infinity into NaN where eager does not.
"""

import functools
import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

# The slope of PyTorch's cubic filter at a distance of 1.
_SLOPE = -0.75


def interpolate_by_axis(module: GraphModule) -> None:
    """Has a graph that Dynamo captured, and those within it, call `_interpolate` in place of PyTorch's own."""
    for each in module.modules():
        if isinstance(each, GraphModule):
            for node in each.graph.find_nodes(op="call_function", target=functional.interpolate):
                node.target = _interpolate
                each.recompile()


def _interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    # If only its type and layout are used, this is never computed.
    whole = functional.interpolate(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    if not mode.endswith(("linear", "cubic")) or antialias or not input.is_floating_point():
        return whole
    factors = None if recompute_scale_factor else scale_factor
    x = input.to(torch.promote_types(input.dtype, torch.float32))
    # The last axis is gathered element by element, so it goes when there are the fewest rows.
    shrinking = [axis for axis in range(2, x.ndim - 1) if statically_known_true(whole.shape[axis] < x.shape[axis])]
    for axis in dict.fromkeys([*shrinking, *reversed(range(2, x.ndim))]):
        old, new = input.shape[axis], whole.shape[axis]
        factor = factors[axis - 2] if isinstance(factors, list | tuple) else factors
        steps = torch.arange(new, device=x.device).to(x.dtype)
        if align_corners:
            places: Tensor = steps.mul((old - 1) / torch.sym_max(new - 1, 1))
        else:
            places = (steps + 0.5) * (old / new if factor is None else 1 / factor) - 0.5
        if mode == "bicubic":
            x = _blend(x, axis, places, is_cubic=True)
        elif not statically_known_true(old == new):
            # Eager keeps an axis whose size is the same, whatever its factor. Symbolic sizes may turn out so.
            reach: Any = torch.sym_min(torch.sym_max(old - new, new - old), 1)
            x = _blend(x, axis, places.clamp(min=0) * reach + steps * (1 - reach), is_cubic=False, reach=reach)
    return torch.empty_like(whole).copy_(x)


def _blend(x: Tensor, axis: int, places: Tensor, is_cubic: bool, reach: Any = 1) -> Tensor:
    """The values of `x` at fractional places along one axis. With a `reach` of 0, no neighbour is read."""
    below, past = places.floor().long(), places - places.floor()
    weights = {0: 1 - past, 1: past}
    if is_cubic:
        near = {step: ((_SLOPE + 2) * it - (_SLOPE + 3)) * it * it + 1 for step, it in [(0, past), (1, 1 - past)]}
        far = {step: _SLOPE * (((it - 5) * it + 8) * it - 4) for step, it in [(-1, past + 1), (2, 2 - past)]}
        weights = near | far
    last = x.shape[axis] - 1
    terms = (
        x.index_select(axis, (below + step * reach).clamp(0, last)) * weight.view(-1, *[1] * (x.ndim - 1 - axis))
        for step, weight in sorted(weights.items())
    )
    return functools.reduce(operator.add, terms)
