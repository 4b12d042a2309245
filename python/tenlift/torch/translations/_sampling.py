"""Sampling images at coordinates that a tensor gives."""

from typing import Any

import tenlift as tl

from .._table import translates
from ._support import ops, pulled_back

_MODES = ("linear", "nearest", "cubic")
_PADDINGS = ("zeros", "border", "reflection")


@translates(*ops("grid_sampler_2d grid_sampler_3d"))
def grid_sample(_: Any, x: Any, grid: Any, mode: int, padding: int, align_corners: bool) -> Any:
    return tl.grid_sample(x, grid, _MODES[mode], _PADDINGS[padding], align_corners)


@translates(*ops("grid_sampler_2d_backward grid_sampler_3d_backward"))
def grid_sample_backward(_: Any, gradient: Any, x: Any, grid: Any, *options: Any) -> Any:
    return pulled_back(lambda x, grid: grid_sample(None, x, grid, *options[:3]), gradient, x, grid)
