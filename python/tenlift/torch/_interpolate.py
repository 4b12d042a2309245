"""Interpolation as eager does it.

PyTorch takes `interpolate` apart before any backend sees it. Its parts gather each tap of the whole window, 16 for a
cubic, and blend `a` with `b` as `a + (b - a) * t`, which turns an infinity into NaN where eager does not. Here
each axis is blended in turn. For the nearest pixel, its parts miss some of the ways in which eager's kernels choose.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn import functional

from ._table import aten

# The slope of PyTorch's cubic filter at a distance of 1.
_SLOPE = -0.75
# Eager gives an image to its channels-last kernel, whatever the layout, if the result's height plus width is no more.
_SMALL_IMAGE = 128
# The ops under `interpolate`, which an exported module calls directly, with the mode and the count of axes of each.
_OPS = {
    **{f"upsample_nearest{axes}d": ("nearest", axes) for axes in (1, 2, 3)},
    **{f"_upsample_nearest_exact{axes}d": ("nearest-exact", axes) for axes in (1, 2, 3)},
    "upsample_linear1d": ("linear", 1),
    "upsample_bilinear2d": ("bilinear", 2),
    "upsample_trilinear3d": ("trilinear", 3),
    "upsample_bicubic2d": ("bicubic", 2),
}


def interpolate_by_axis(module: GraphModule) -> None:
    """Has a graph that Dynamo captured, and those within it, call this file's functions in place of PyTorch's own."""
    for each in module.modules():
        if isinstance(each, GraphModule):
            nodes = [it for it in each.graph.nodes if it.target in _REPLACEMENTS and "out" not in it.kwargs]
            for node in nodes:
                node.target = _REPLACEMENTS[node.target]
            if nodes:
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
    factor = None if recompute_scale_factor else scale_factor
    factors = factor if isinstance(factor, list | tuple) else [factor] * (input.ndim - 2)
    if antialias or (mode.startswith("nearest") and all(_is_plain(each, input.dtype) for each in factors)):
        return whole
    return _resample(input, whole, factors, mode, align_corners)


def _upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    return _interpolate(input, size, scale_factor, "bilinear", align_corners=True)


def _in_place_of(op: Callable[..., Tensor], mode: str, axes: int) -> Callable[..., Tensor]:
    """What to call for one of `_OPS`. Its factors are a list, or else one for each axis beside a size."""
    scales = ["scales"] if axes == 1 else ["scales_d", "scales_h", "scales_w"][-axes:]
    names = ["input", "output_size", *["align_corners"] * (not mode.startswith("nearest")), *scales]

    def upsample(*args: Any, **keywords: Any) -> Tensor:
        given = dict(zip(names, args, strict=False)) | keywords
        input, size = given["self" if "self" in given else "input"], given["output_size"]
        factors = [given.get("scale_factors", given.get(name)) for name in scales]
        if size is None or all(each is None for each in factors):
            return _interpolate(input, size, factors[0], mode, given.get("align_corners"))
        whole = op(*args, **keywords)
        factors = [each if each is not None and each > 0 else None for each in factors]
        return _resample(input, whole, factors, mode, given.get("align_corners"))

    return upsample


_REPLACEMENTS: dict[Any, Callable[..., Tensor]] = {
    functional.interpolate: _interpolate,
    functional.upsample: _interpolate,
    functional.upsample_nearest: _interpolate,
    functional.upsample_bilinear: _upsample_bilinear,
    **{
        op: _in_place_of(op, *form)
        for name, form in _OPS.items()
        for op in (
            getattr(torch._C._nn, name),
            getattr(aten, name),
            getattr(aten, name).default,
            getattr(aten, name).vec,
        )
    },
}


def _resample(input: Tensor, whole: Tensor, factors: Any, mode: str, align_corners: bool | None) -> Tensor:
    """What eager gives, where PyTorch's parts give `whole`."""
    if mode.startswith("nearest") and input.is_cpu:
        return _nearest(input, whole, factors, is_exact=mode == "nearest-exact")
    if not mode.endswith(("linear", "cubic")) or not input.is_floating_point():
        return whole
    x = input.to(torch.promote_types(input.dtype, torch.float32))
    # The last axis is gathered element by element, so it goes when there are the fewest rows.
    shrinking = [axis for axis in range(2, x.ndim - 1) if statically_known_true(whole.shape[axis] < x.shape[axis])]
    for axis in dict.fromkeys([*shrinking, *reversed(range(2, x.ndim))]):
        old, new, factor = input.shape[axis], whole.shape[axis], factors[axis - 2]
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


def _is_plain(factor: Any, dtype: torch.dtype) -> bool:
    """Whether all of PyTorch's ways pick the same pixels: with a size and arithmetic in `f32`, or a power of two."""
    if factor is None:
        return dtype != torch.float64
    return isinstance(factor, int | float) and factor >= 1 and math.frexp(factor)[0] == 0.5


def _nearest(x: Tensor, like: Tensor, factors: Any, is_exact: bool) -> Tensor:
    """The pixels that eager picks for a result such as `like`.

    It has a general kernel and one for channels-last tensors, which do not always pick the same. The gradient goes to
    the pixels of the second, whichever ran. Sizes are compared as tensors, so that symbolic ones need no guard.
    """

    def number(value: Any, dtype: torch.dtype = torch.int64) -> Tensor:
        return torch.full((), value, dtype=dtype, device=x.device)

    is_channels_last = number(x.shape[1] if x.ndim > 3 and x.movedim(1, -1).is_contiguous() else 0) > 3
    if x.ndim == 4:
        is_channels_last |= number(like.shape[2] + like.shape[3]) <= _SMALL_IMAGE

    def sources(axis: int, is_special: Tensor) -> Tensor:
        """The pixels along one axis, for the channels-last kernel if `is_special`. That one always works in `f32`."""
        old, new, factor = x.shape[axis], like.shape[axis], factors[axis - 2]
        general, special = (
            number(old, dtype) / number(new, dtype) if factor is None else number(1 / factor, dtype)
            for dtype in (torch.promote_types(x.dtype, torch.float32), torch.float32)
        )
        # At these two sizes it pays no heed to the factor.
        for times in () if is_exact else (1, 2):
            special = torch.where(number(new) == old * times, 1 / times, special)
        steps = torch.arange(new, device=x.device).to(general.dtype)
        places = (steps + 0.5 if is_exact else steps) * torch.where(is_special, special, general)
        return places.float().long().clamp(max=old - 1).view(-1, *[1] * (x.ndim - 1 - axis))

    def picked(x: Tensor, is_special: Tensor) -> Any:
        return aten._unsafe_index(x, [None, None, *(sources(axis, is_special) for axis in range(2, x.ndim))])

    y = picked(x, is_channels_last)
    if x.requires_grad:
        # The gradient follows this second choice. Its values are replaced where autograd does not see it.
        values, y = y.detach(), picked(x, number(True, torch.bool))
        y.detach().copy_(values)
    return torch.empty_like(like).copy_(y)
