"""Products, convolution, pooling and attention."""

import math
from typing import Any

import tenlift as tl

from .._table import Result, aten, translates
from ._support import HALVES, cast, filled, is_constant, is_float, ops, pulled_back, refuse, reshaped, widened

# Eager multiplies a batch of matrices in a plain loop if each takes fewer products than this.
_LEAST_BATCHED_BLAS = 400


@translates(*ops("mm bmm mv dot"))
def matmul(_: Result, a: Any, b: Any) -> Any:
    return tl.matmul(a, b)


@translates(*ops("addmm baddbmm addmv"))
def add_matmul(result: Result, bias: Any, a: Any, b: Any, beta: Any, alpha: Any) -> Any:
    """A `beta` of zero hides even a NaN in the bias. Where eager calls BLAS, `alpha` does so in the product."""

    def times(x: Any, factor: Any, zero_hides: Any) -> Any:
        if is_constant(factor, 1):
            return x
        product = x * cast(factor, x._dtype)
        if isinstance(factor, int | float) and factor != 0:
            return product
        return tl.where(tl.logical_not(cast(factor, "bool")) & cast(zero_hides, "bool"), 0, product)

    uses_blas = result.dtype not in HALVES
    if uses_blas and a.ndim == 3:
        uses_blas = cast(math.prod([*a.shape[1:], b.shape[2]]), "i64") >= _LEAST_BATCHED_BLAS
    product = times(tl.matmul(widened(a), widened(b)), alpha, uses_blas)
    return product if is_constant(beta, 0) else product + times(widened(bias), beta, True)


@translates(aten._weight_int8pack_mm.default)
def matmul_with_bytes(_: Result, x: Any, weight: Any, scales: Any) -> Any:
    x = widened(x)
    return tl.linear(x, cast(weight, x._dtype)) * widened(scales)


@translates(aten.convolution.default)
def convolution(_: Any, x: Any, weight: Any, bias: Any, *options: Any) -> Any:
    stride, padding, dilation, transposed, output_padding, groups = options
    if transposed:
        return tl.conv_transpose(x, weight, bias, stride, padding, dilation, groups, output_padding)
    return tl.convolution(x, weight, bias, stride, padding, dilation, groups)


@translates(aten.convolution_backward.default)
def convolution_backward(_: Any, gradient: Any, x: Any, weight: Any, bias_shape: Any, *options: Any) -> Any:
    *options_of_forward, wanted = options
    gradients = pulled_back(
        lambda x, weight: convolution(None, x, weight, None, *options_of_forward), gradient, x, weight
    )
    return *gradients, tl.sum(gradient, [0, *range(2, gradient.ndim)]) if wanted[2] else None


def _each(values: Any, count: int) -> list[Any]:
    return list(values) * count if len(values) == 1 else list(values)


@translates(aten.col2im.default)
def fold(result: Result, x: Any, size: Any, window: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    padded = [length + 2 * margin for length, margin in zip(size, padding, strict=True)]
    places = [(padded[at] - dilation[at] * (window[at] - 1) - 1) // stride[at] + 1 for at in range(2)]
    windows = reshaped(x, [*x.shape[:-2], x.shape[-2] // math.prod(window), *window, *places])
    outer = x.ndim - 1
    windows = tl.permute_dims(windows, [*range(outer), outer + 2, outer + 3, outer, outer + 1])
    whole = tl.overlap_add(windows, padded, stride, dilation)
    return tl.strided_slice(whole, [*[0] * outer, *padding], result.shape, [1] * whole.ndim)


def _spread_back(result: Result, gradient: Any, indices: Any, count: int) -> Any:
    """Adds each element of `gradient` at its position within the last `count` axes."""
    outer = len(result.shape) - count
    flat = Result(result.dtype, (*result.shape[:outer], math.prod(result.shape[outer:])))
    return reshaped(tl.scatter(filled(flat, 0), indices, gradient, outer, outer, "add"), result.shape)


def _register_pools(count: int) -> None:
    @translates(*ops(f"max_pool{count}d_with_indices"))
    def max_pool(_: Any, x: Any, window: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Any:
        return tl.max_pool_with_indices(
            x, _each(window, count), stride or None, _each(padding, count), dilation, ceil_mode
        )

    @translates(*ops(f"max_pool{count}d_with_indices_backward adaptive_max_pool{count}d_backward"))
    @translates(*ops(f"fractional_max_pool{count}d_backward"))
    def max_pool_backward(result: Result, gradient: Any, *rest: Any) -> Any:
        return _spread_back(result, gradient, rest[-1], count)

    @translates(*ops(f"avg_pool{count}d"))
    def avg_pool(_: Any, x: Any, window: Any, stride: Any, padding: Any, *options: Any) -> Any:
        ceil_mode, count_padding, divisor = options

        def pool(x: Any, divisor: Any) -> Any:
            geometry = _each(window, count), stride or None, _each(padding, count)
            return tl.avg_pool(x, *geometry, 1, ceil_mode, count_padding, divisor)

        if is_float(x._dtype):
            return pool(x, divisor)
        # An `f64` cannot hold every `i64`, but it can the sums of their high and low halves.
        x, ones = cast(x, "i64"), filled(Result("f64", x.shape), 1)
        high, low = (cast(pool(cast(half, "f64"), 1), "i64") for half in (x >> 32, x & 0xFFFFFFFF))
        return tl.trunc_divide((high << 32) + low, cast(tl.round(pool(ones, 1) / pool(ones, divisor)), "i64"))

    @translates(*ops(f"avg_pool{count}d_backward"))
    def avg_pool_backward(_: Result, gradient: Any, x: Any, *options: Any) -> Any:
        return pulled_back(lambda x: avg_pool(None, x, *options), gradient, x)[0]

    @translates(*ops(f"_adaptive_avg_pool{count}d"))
    def adaptive_avg_pool(result: Result, x: Any, shape: Any) -> Any:
        return tl.adaptive_avg_pool(x, result.shape[-count:])

    @translates(*ops(f"_adaptive_avg_pool{count}d_backward"))
    def adaptive_avg_pool_backward(_: Result, gradient: Any, x: Any) -> Any:
        return pulled_back(lambda x: tl.adaptive_avg_pool(x, gradient.shape[-count:]), gradient, x)[0]

    @translates(*ops(f"adaptive_max_pool{count}d"))
    def adaptive_max_pool(results: list[Result], x: Any, shape: Any) -> Any:
        return tl.adaptive_max_pool(x, results[0].shape[-count:])


_register_pools(2)
_register_pools(3)


@translates(aten.fractional_max_pool2d.default)
def fractional_max_pool(results: list[Result], x: Any, window: Any, shape: Any, samples: Any) -> Any:
    """Each plane has a random number for each axis, the last axis first, which decides where its windows start."""
    if x._dtype in HALVES:
        refuse("eager places the windows of halves in their own precision")
    planes, (height, width), window = x.shape[:-2], x.shape[-2:], _each(window, 2)
    samples = reshaped(tl.strided_slice(samples, [0] * 3, [*(1, *planes)[-2:], 2], [1] * 3), [*planes, 2])

    def covered(axis: int) -> Any:
        """The positions on one axis, as `[planes.., window, tap]`."""
        sample, steps = tl.expand_dims(tl.select(samples, -1, 1 - axis), -1), tl.iota(shape[axis])
        room = x.shape[axis - 2] - window[axis]
        pace = cast(room, x._dtype) / cast(shape[axis] - 1, x._dtype)
        starts = cast((cast(steps, x._dtype) + sample) * pace, "i64") - cast(sample * pace, "i64")
        return tl.expand_dims(tl.where(steps == shape[axis] - 1, room, starts), -1) + tl.iota(window[axis])

    places = tl.expand_dims(covered(0), [-3, -1]) * width + tl.expand_dims(covered(1), [-4, -2])
    places = tl.reshape(places, [*results[0].shape, window[0] * window[1]])
    values = tl.gather(tl.reshape(x, [*planes, height * width]), places, len(planes), len(planes))
    # Of equal values the first wins, but of NaNs the last.
    last_nan = tl.max(tl.where(tl.isnan(values), places, -1), -1)
    first = tl.squeeze(tl.take_along_axis(places, tl.argmax(values, -1, True)), -1)
    return tl.max(values, -1), tl.where(last_nan < 0, first, last_nan)


@translates(*ops("upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward"))
def upsample_nearest_backward(result: Result, gradient: Any, _grown: Any, _original: Any, *scales: Any) -> Any:
    gradient = widened(gradient)
    for axis, scale in enumerate(scales, 2):
        size, grown = result.shape[axis], gradient.shape[axis]
        pace = cast(1 / scale, "f32") if scale else cast(size, "f32") / cast(grown, "f32")
        sources = tl.minimum(cast(cast(tl.iota(grown), "f32") * pace, "i64"), cast(size - 1, "i64"))
        # At these two sizes eager pays no heed to the scale.
        for times in (1, 2):
            sources = tl.where(cast(grown, "i64") == cast(size * times, "i64"), tl.iota(grown) // times, sources)
        shape = (*gradient.shape[:axis], size, *gradient.shape[axis + 1 :])
        gradient = tl.scatter(filled(Result(gradient._dtype, shape), 0), sources, gradient, axis, 0, "add")
    return gradient


@translates(aten._scaled_dot_product_flash_attention_for_cpu.default)
def attention(_: Any, query: Any, key: Any, value: Any, dropout: float, causal: bool, mask: Any, scale: Any) -> Any:
    if not is_constant(dropout, 0):
        refuse("this kernel has no dropout")
    output, logsumexp = tl.attention_with_logsumexp(query, key, value, mask, scale, causal)
    return output, tl.where(logsumexp == -math.inf, 0, logsumexp)


@translates(aten._scaled_dot_product_flash_attention_for_cpu_backward.default)
def attention_backward(_: Any, gradient: Any, query: Any, key: Any, value: Any, *rest: Any) -> Any:
    output, logsumexp, _dropout, causal, mask, scale = rest
    last = 0 if causal else None
    return tl.attention_gradient(gradient, query, key, value, output, logsumexp, mask, last=last, scale=scale)


def _heads(x: Any, heads: int) -> Any:
    return tl.moveaxis(tl.reshape(x, [*x.shape[:2], heads, x.shape[2] // heads]), 2, 1)


def _multi_head(inputs: list[Any], heads: int, weights: list[Any], mask: Any, mask_type: int | None) -> tuple[Any, Any]:
    """The output of a multi-head attention layer over `[batch, length, size]`, and its attention weights."""
    pieces = zip(inputs, tl.split(weights[0], 3), tl.split(weights[1], 3), strict=True)
    query, key, value = (_heads(tl.linear(*each), heads) for each in pieces)
    if mask is not None:
        # Whatever its dtype, this mask hides a key where it is not zero. Type 1 has a row for each item of the batch.
        mask = ~cast(tl.expand_dims(mask, [1, 2]) if mask_type == 1 else mask, "bool")
    # A query that sees no key gives NaN here, where `attention` gives 0.
    attended = cast(tl.softmax(tl.attention_scores(query, key, mask)), query._dtype)
    merged = tl.reshape(tl.moveaxis(tl.matmul(attended, value), 1, 2), inputs[0].shape)
    return tl.linear(merged, weights[2], weights[3]), attended


@translates(aten._native_multi_head_attention.default)
def multi_head_attention(_: Any, query: Any, key: Any, value: Any, size: int, heads: int, *rest: Any) -> Any:
    *weights, mask, need_weights, average, mask_type = rest
    output, attended = _multi_head([query, key, value], heads, weights, mask, mask_type)
    return output, (tl.mean(attended, 1) if average else attended) if need_weights else None


@translates(aten._transformer_encoder_layer_fwd.default)
def encoder_layer(_: Result, x: Any, size: int, heads: int, *rest: Any) -> Any:
    weights, (use_gelu, norm_first, epsilon), norms, linears = list(rest[:4]), rest[4:7], rest[7:11], rest[11:15]

    def attend(x: Any) -> Any:
        return _multi_head([x] * 3, heads, weights, *rest[15:])[0]

    def feed_forward(x: Any) -> Any:
        return tl.linear((tl.gelu if use_gelu else tl.relu)(tl.linear(x, *linears[:2])), *linears[2:])

    for block, (weight, bias) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = x + block(tl.layer_norm(x, weight, bias, -1, epsilon))
        else:
            x = tl.layer_norm(x + block(x), weight, bias, -1, epsilon)
    return x
