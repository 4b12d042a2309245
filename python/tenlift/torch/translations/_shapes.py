"""Views, and ops that only move elements. Sizes come from the traced result, where PyTorch has simplified them."""

import functools
import itertools
import sys
from collections.abc import Sequence
from typing import Any

import tenlift as tl

from ..._registry import apply
from .._sizes import greatest, known, least
from .._table import Result, aten, prims, translates
from ._support import cast, is_constant, ops, pulled_back, refuse, require_shape, reshaped


def _views(names: str) -> list[Any]:
    """These views, and the ops that copy them."""
    copies = [".".join([f"{name.split('.')[0]}_copy", *name.split(".")[1:]]) for name in names.split()]
    return ops(" ".join([names, *copies]))


@translates(*_views("view squeeze squeeze.dim squeeze.dims unsqueeze _reshape_alias"), aten._unsafe_view.default)
def reshape(result: Result, x: Any, *_: Any) -> Any:
    return reshaped(x, result.shape)


@translates(*_views("view.dtype"))
def bitcast(result: Result, x: Any) -> Any:
    """Between dtypes of different sizes, the wider has its low bits first along the last axis."""
    old, new = _bits(x._dtype), _bits(result.dtype)
    x = cast(x, "u8") if x._dtype == "bool" else x
    if old == new:
        return tl.bitcast(x, result.dtype)
    bits = tl.bitcast(x, f"u{old}")
    if old > new:
        pieces = cast(tl.expand_dims(bits, -1) >> cast(tl.iota(old // new) * new, f"u{old}"), f"u{new}")
        return tl.bitcast(tl.reshape(pieces, result.shape), result.dtype)
    pieces = cast(tl.reshape(bits, [*result.shape, new // old]), f"u{new}")
    shifted = (tl.select(pieces, -1, at) << (at * old) for at in range(new // old))
    return tl.bitcast(functools.reduce(tl.bitwise_or, shifted), result.dtype)


def _bits(dtype: str) -> int:
    return 8 if dtype == "bool" else int(dtype.lstrip("biuf"))


@translates(*_views("expand"))
def expand(_: Result, x: Any, *sizes: Any) -> Any:
    return x


@translates(prims.broadcast_in_dim.default)
def broadcast_in_dim(result: Result, x: Any, shape: Any, axes: list[int]) -> Any:
    return reshaped(x, [x.shape[axes.index(axis)] if axis in axes else 1 for axis in range(len(shape))])


@translates(*_views("permute"))
def permute(_: Result, x: Any, axes: list[int]) -> Any:
    return tl.permute_dims(x, axes)


@translates(*_views("transpose.int t"))
def transpose(_: Result, x: Any, first: int = 0, second: int = -1) -> Any:
    axes = list(range(x.ndim))
    if axes:
        axes[first], axes[second] = axes[second], axes[first]
    return tl.permute_dims(x, axes)


def _index(index: Any, size: Any) -> Any:
    """An index from the start of an axis. A negative one counts from the end."""
    return index + size if known(lambda: index < 0) else index + least(greatest(-index, 0), 1) * size


def _position(bound: Any, size: Any) -> Any:
    """Where a bound of a slice falls on an axis."""
    return least(greatest(_index(bound, size), 0), size)


def _lattice(x: Any, axis: int, start: Any, step: Any) -> tuple[list[Any], list[Any]]:
    """The starts and steps of a slice of one axis."""
    starts, steps = [0] * x.ndim, [1] * x.ndim
    starts[axis], steps[axis] = _position(0 if start is None else start, x.shape[axis]), step
    return starts, steps


@translates(*_views("slice.Tensor"))
def slice_(result: Result, x: Any, axis: int, start: Any, stop: Any, step: Any) -> Any:
    starts, steps = _lattice(x, axis, start, step)
    if isinstance(step, tl.Size):
        return tl.gather(x, tl.iota(result.shape[axis]) * step + starts[axis], axis)
    return tl.strided_slice(x, starts, result.shape, steps)


@translates(aten.slice_scatter.default)
def slice_scatter(result: Result, x: Any, update: Any, axis: int, start: Any, stop: Any, step: Any) -> Any:
    starts, steps = _lattice(x, axis, start, step)
    shape = list(x.shape)
    end = shape[axis] if stop is None or is_constant(stop, sys.maxsize) else _position(stop, shape[axis])
    shape[axis] = (greatest(end - starts[axis], 0) + step - 1) // step
    require_shape(update, shape)
    if isinstance(step, tl.Size):
        return tl.scatter(x, tl.iota(update.shape[axis]) * step + starts[axis], cast(update, result.dtype), axis)
    return tl.update_slice(x, cast(update, result.dtype), starts, steps)


@translates(*_views("select.int"))
def select(_: Result, x: Any, axis: int, index: Any) -> Any:
    return tl.select(x, axis, index if isinstance(index, int) else _index(index, x.shape[axis]))


@translates(aten.select_scatter.default)
def select_scatter(result: Result, x: Any, update: Any, axis: int, index: Any) -> Any:
    size = x.shape[axis]
    if known(lambda: index >= size) or known(lambda: index < -size):
        refuse(f"the index {index} is out of range")
    index = _index(index, size)
    return slice_scatter(result, x, tl.expand_dims(update, axis), axis, index, index + 1, 1)


@translates(*_views("split.Tensor split_with_sizes"), *ops("unsafe_split.Tensor unsafe_split_with_sizes"))
def split(results: list[Result], x: Any, sizes: Any, axis: int) -> Any:
    starts = itertools.accumulate((result.shape[axis] for result in results), initial=0)
    corners = ([start if each == axis % x.ndim else 0 for each in range(x.ndim)] for start in starts)
    return [tl.strided_slice(x, next(corners), result.shape, [1] * x.ndim) for result in results]


@translates(*_views("unbind.int"))
def unbind(results: list[Result], x: Any, axis: int) -> Any:
    return [tl.select(x, axis, index) for index in range(len(results))]


@translates(*_views("diagonal"))
def diagonal(_: Result, x: Any, offset: int, first: int, second: int) -> Any:
    return tl.diagonal(x, offset, first, second)


@translates(aten.diagonal_scatter.default)
def diagonal_scatter(result: Result, x: Any, update: Any, offset: int, first: int, second: int) -> Any:
    positions = tl.diagonal(tl.reshape(tl.iota(x.size), x.shape), offset, first, second)
    require_shape(update, positions.shape)
    return tl.reshape(tl.scatter(tl.flatten(x), positions, cast(update, result.dtype), 0), x.shape)


@translates(*_views("unfold"))
def unfold(result: Result, x: Any, axis: int, size: int, step: int) -> Any:
    if x.ndim == 0 or size == 0:
        return tl.broadcast_to(x if x.ndim == 0 else 0, result.shape)
    return tl.moveaxis(tl.sliding_windows(tl.moveaxis(x, axis, -1), [size], step), -2, axis % x.ndim)


@translates(aten.cat.default)
def concat(result: Result, tensors: list[Any], axis: int) -> Any:
    # An empty vector may stand among tensors of any rank.
    pieces = [cast(piece, result.dtype) for piece in tensors if piece.ndim == len(result.shape)]
    return 0 if all(is_constant(piece.size, 0) for piece in pieces) else tl.concat(pieces, axis)


@translates(aten.flip.default, prims.rev.default)
def flip(_: Result, x: Any, axes: list[int]) -> Any:
    return tl.flip(x, axes)


@translates(aten.roll.default)
def roll(_: Result, x: Any, shifts: list[Any], axes: list[int]) -> Any:
    return tl.roll(x, shifts, axes or None) if x.ndim and not is_constant(x.size, 0) else x


@translates(aten.repeat.default)
def repeat(_: Result, x: Any, counts: list[Any]) -> Any:
    return tl.tile(x, counts)


@translates(aten.tril.default)
def tril(_: Result, x: Any, offset: Any) -> Any:
    return tl.tril(x, offset)


@translates(aten.triu.default)
def triu(_: Result, x: Any, offset: Any) -> Any:
    return tl.triu(x, offset)


def _padded(x: Any, amounts: Sequence[Any], mode: str, value: Any = None) -> Any:
    """PyTorch lists the amounts in pairs, from the last axis back."""
    return apply("pad", x, value, before=list(amounts[-2::-2]), after=list(amounts[::-2]), mode=mode)


@translates(aten.constant_pad_nd.default)
def constant_pad(result: Result, x: Any, amounts: list[Any], value: Any) -> Any:
    return _padded(x, amounts, "constant", cast(value, result.dtype))


def _register_padding(name: str, mode: str) -> None:
    for count in (1, 2, 3):
        translates(*ops(f"{name}{count}d"))(lambda _, x, amounts: _padded(x, amounts, mode))
        translates(*ops(f"{name}{count}d_backward"))(
            lambda _, gradient, x, amounts: pulled_back(lambda x: _padded(x, amounts, mode), gradient, x)[0]
        )


_register_padding("reflection_pad", "reflect")
_register_padding("replication_pad", "edge")
