"""Products of vectors and tensors."""

from __future__ import annotations

from typing import Any

from .._errors import Error
from .support import Array, as_dtype, axes_of, choose, composite, flat, op, with_rank

__all__ = ["convolve", "cross", "dot", "inner", "kron", "outer", "tensordot", "trace", "vdot"]


@composite
def tensordot(x1: Array, x2: Array, axes: Any = 2) -> Any:
    """The sum of products over the last `axes` axes of `x1` and the first of `x2`, or over two lists of axes."""
    given = axes if isinstance(axes, list | tuple) else (range(-axes, 0), range(axes))
    firsts, seconds = axes_of(given[0], x1.ndim), axes_of(given[1], x2.ndim)
    if len(firsts) != len(seconds):
        raise Error(f"tensordot: {len(firsts)} axes of one tensor cannot meet {len(seconds)} of the other")
    labels = [firsts[seconds.index(axis)] if axis in seconds else x1.ndim + axis for axis in range(x2.ndim)]
    kept = [label for label in [*range(x1.ndim), *labels] if label not in firsts]
    return op.contract(x1, x2, range(x1.ndim), labels, kept)


@composite
def dot(a: Array, b: Array) -> Any:
    """The sum of products over the last axis of `a` and the second last of `b`, or its only one."""
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@composite
def inner(a: Array, b: Array) -> Any:
    """The sum of products over the last axes."""
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@composite
def vdot(a: Array, b: Array) -> Any:
    """`vecdot` of the flattened tensors."""
    return op.vecdot(flat(a), op.reshape(b, [a.size]))


@composite
def outer(a: Array, b: Array) -> Any:
    """The product of each element of `a` with each of `b`, as a matrix."""
    return flat(a)[:, None] * flat(b)


@composite
def kron(a: Array, b: Array) -> Any:
    """Kronecker's product: a block of `b` for each element of `a`."""
    a, b = with_rank(a, b.ndim), with_rank(b, a.ndim)
    blocks = op.expand_dims(a, range(1, 2 * a.ndim, 2)) * op.expand_dims(b, range(0, 2 * a.ndim, 2))
    return op.reshape(blocks, [first * second for first, second in zip(a.shape, b.shape, strict=True)])


@composite
def cross(a: Array, b: Array, *, axis: int = -1) -> Any:
    """The cross product of the vectors of three elements along `axis`."""
    a, b = op.moveaxis(a, axis, -1), op.moveaxis(b, axis, -1)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise Error(f"cross: the vectors must have 3 elements, not {a.shape[-1]} and {b.shape[-1]}")
    turned = op.roll(a, -1, -1) * op.roll(b, 1, -1) - op.roll(a, 1, -1) * op.roll(b, -1, -1)
    return op.moveaxis(turned, -1, axis)


@composite
def trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    """The sum along a diagonal."""
    return as_dtype(op.sum(as_dtype(op.diagonal(a, offset, axis1, axis2), dtype), -1), dtype)


@composite
def convolve(a: Array, v: Array, mode: str = "full") -> Any:
    """The convolution of two vectors: wherever they overlap, at the "same" length as the longer, or where "valid"."""
    choose("mode", mode, ("full", "same", "valid"))
    a, v = with_rank(a, 1), with_rank(v, 1)
    if a.ndim > 1 or v.ndim > 1:
        raise Error("convolve: the operands must be vectors")
    a, v = (v, a) if v.size > a.size else (a, v)
    before, after = {"full": (v.size - 1, v.size - 1), "same": (v.size // 2, (v.size - 1) // 2), "valid": (0, 0)}[mode]
    padded = op.pad(a, before=[before], after=[after])
    return op.correlate(padded[None, None], op.flip(v)[None, None])[0, 0]
