"""Layer, group, batch and weight norm. Each also gives the statistics that its backward op takes."""

import math
from collections.abc import Sequence
from typing import Any

import tenlift as tl

from .._table import Result, aten, translates
from ._support import filled, is_constant, ops, refuse, reshaped, widened


def _statistics(results: list[Result], x: Any, axes: Any, epsilon: float) -> list[Any]:
    """The mean and the inverse of the standard deviation."""
    mean, variance = tl.moments(x, axes, True)
    return [reshaped(mean, results[1].shape), reshaped(tl.rsqrt(variance + epsilon), results[2].shape)]


def _through_statistics(gradient: Any, normalized: Any, inverse: Any, axes: Sequence[int]) -> Any:
    """The gradient of `x` from that of `(x - mean) * inverse`, where the statistics are those of `x` over `axes`."""
    return inverse * (
        gradient - tl.mean(gradient, axes, True) - normalized * tl.mean(gradient * normalized, axes, True)
    )


def _per_channel(values: Any, rank: int) -> Any:
    return reshaped(widened(values), [*values.shape, *[1] * (rank - 2)])


def _affine_gradients(gradient: Any, normalized: Any, axes: Sequence[int]) -> list[Any]:
    return [tl.sum(gradient * normalized, axes), tl.sum(gradient, axes)]


@translates(aten.native_layer_norm.default)
def layer_norm(results: list[Result], x: Any, shape: Any, weight: Any, bias: Any, epsilon: float) -> Any:
    axes = range(x.ndim - len(shape), x.ndim)
    return tl.layer_norm(x, weight, bias, axes[0], epsilon), *_statistics(results, x, axes, epsilon)


@translates(aten.native_layer_norm_backward.default)
def layer_norm_backward(
    _: Any, gradient: Any, x: Any, shape: Any, mean: Any, inverse: Any, weight: Any, *rest: Any
) -> Any:
    gradient, inverse, first = widened(gradient), widened(inverse), x.ndim - len(shape)
    normalized = (widened(x) - widened(mean)) * inverse
    inner = gradient if weight is None else gradient * widened(weight)
    through = _through_statistics(inner, normalized, inverse, range(first, x.ndim))
    return through, *_affine_gradients(gradient, normalized, range(first))


def _grouped(x: Any, groups: int) -> Any:
    return tl.reshape(x, [x.shape[0], groups, x.shape[1] // groups * math.prod(x.shape[2:])])


@translates(aten.native_group_norm.default)
def group_norm(results: list[Result], x: Any, weight: Any, bias: Any, *rest: Any) -> Any:
    groups, epsilon = rest[-2:]
    return tl.group_norm(x, weight, bias, groups=groups, epsilon=epsilon), *_statistics(
        results, _grouped(x, groups), 2, epsilon
    )


@translates(aten.native_group_norm_backward.default)
def group_norm_backward(_: Any, gradient: Any, x: Any, mean: Any, inverse: Any, weight: Any, *rest: Any) -> Any:
    gradient, inverse, groups = widened(gradient), _per_channel(inverse, 3), rest[-2]
    normalized = (_grouped(widened(x), groups) - _per_channel(mean, 3)) * inverse
    inner = _grouped(gradient if weight is None else gradient * _per_channel(weight, x.ndim), groups)
    through = tl.reshape(_through_statistics(inner, normalized, inverse, [2]), x.shape)
    return through, *_affine_gradients(gradient, tl.reshape(normalized, x.shape), [0, *range(2, x.ndim)])


@translates(*ops("native_batch_norm _native_batch_norm_legit_functional"))
def batch_norm(results: list[Result], x: Any, weight: Any, bias: Any, *rest: Any) -> Any:
    """After the result and the statistics come the new running statistics, for the op that has them."""
    *running, training, momentum, epsilon = rest
    if not training:
        # There are no statistics of the batch, so those results are empty.
        unused = [filled(each, 0) if is_constant(math.prod(each.shape), 0) else None for each in results[1:3]]
        return [tl.batch_norm(x, running[0], running[1], weight, bias, epsilon), *unused, *running][: len(results)]
    if len(results) == 3 and any(each is not None for each in running):
        refuse("it updates its running statistics in place")
    mean, variance = tl.moments(x, [0, *range(2, x.ndim)])
    outputs = [tl.batch_norm(x, mean, variance, weight, bias, epsilon), mean, tl.rsqrt(variance + epsilon)]
    if len(results) > len(outputs):
        count = math.prod([x.shape[0], *x.shape[2:]])
        for old, new in zip(running, (mean, variance * (count / (count - 1))), strict=True):
            outputs.append(widened(old) * (1 - momentum) + new * momentum)
    return outputs


@translates(aten._native_batch_norm_legit.no_stats)
def batch_norm_without_running_statistics(results: list[Result], x: Any, weight: Any, bias: Any, *options: Any) -> Any:
    return batch_norm(results, x, weight, bias, None, None, *options)


@translates(aten._native_batch_norm_legit_no_training.default)
def batch_norm_in_inference(results: list[Result], *arguments: Any) -> Any:
    return batch_norm(results, *arguments[:5], False, *arguments[5:])


@translates(aten.native_batch_norm_backward.default)
def batch_norm_backward(_: Any, gradient: Any, x: Any, weight: Any, *rest: Any) -> Any:
    running_mean, running_variance, mean, inverse, training, epsilon, _wanted = rest
    if not training:
        mean, inverse = running_mean, tl.rsqrt(widened(running_variance) + epsilon)
    gradient, inverse, axes = widened(gradient), _per_channel(inverse, x.ndim), [0, *range(2, x.ndim)]
    normalized = (widened(x) - _per_channel(mean, x.ndim)) * inverse
    scale = inverse if weight is None else inverse * _per_channel(weight, x.ndim)
    through = _through_statistics(gradient, normalized, scale, axes) if training else gradient * scale
    return through, *_affine_gradients(gradient, normalized, axes)


@translates(aten._weight_norm_interface_backward.default)
def weight_norm_backward(_: Any, gradient: Any, direction: Any, length: Any, norms: Any, kept: int) -> Any:
    gradient, unit = widened(gradient), widened(direction) / widened(norms)
    along = tl.sum(gradient * unit, [axis for axis in range(unit.ndim) if axis != kept % unit.ndim], True)
    return widened(length) / widened(norms) * (gradient - unit * along), along
