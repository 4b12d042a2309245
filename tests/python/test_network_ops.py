"""Matrix products, norms, attention, convolution, pooling and resizing, against PyTorch, SciPy and ONNX."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
import pytest
import scipy.linalg
import torch
import torch.nn.functional as F
from onnx.reference.ops import op_resize
from op_reference import FLOATS, INTEGERS, agree, close, integers, normal, run


@pytest.mark.parametrize(("transpose_a", "transpose_b"), list(itertools.product((False, True), repeat=2)))
def test_matmul_of_every_rank(transpose_a: bool, transpose_b: bool) -> None:
    for depth in (0, 1, 5):
        lefts, rights = [(depth,), (3, depth), (2, 1, 3, depth)], [(depth,), (depth, 4), (3, depth, 1), (1, depth, 0)]
        for left, right in itertools.product(lefts, rights):
            a, b = normal(*left), normal(*right, seed=1)
            operands = [
                x.mT.contiguous() if flag and x.ndim > 1 else x for x, flag in ((a, transpose_a), (b, transpose_b))
            ]
            close(a @ b, "matmul", *operands, transpose_a=transpose_a, transpose_b=transpose_b)


def test_matmul_of_every_dtype() -> None:
    for dtype in INTEGERS:
        a, b = integers(-100, 100, 3, 40).to(dtype), integers(-100, 100, 40, 5).to(dtype)
        agree(a @ b, "matmul", a, b)
    for dtype in FLOATS[:2]:
        a, b, bias = normal(3, 600, dtype=dtype), normal(5, 600, dtype=dtype), normal(5, dtype=dtype)
        agree((a.double() @ b.double().T).to(dtype), "matmul", a, b, transpose_b=True, ulps=1, floor=1)
        agree(F.linear(a.double(), b.double(), bias.double()).to(dtype), "linear", a, b, bias, ulps=1, floor=1)
    close(integers(0, 9, 2, 3).double() @ normal(3), "matmul", integers(0, 9, 2, 3), normal(3))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("bhqd, bhkd -> bkhq", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("i,j->ji", [(2,), (3,)]),
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("iii,ij->j", [(3, 3, 3), (3, 2)]),
        ("ba", [(2, 3)]),
        ("aB", [(2, 3)]),
        ("...ij,...jk->...ik", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...,i...->", [(2, 3), (2, 4, 3)]),
        ("i...j", [(2, 3, 4)]),
        ("ij,ij->i", [(2, 1), (1, 3)]),
        ("ab,bc,cd,a->da", [(2, 3), (3, 4), (4, 5), (2,)]),
        ("ab,cd,->c", [(2, 3), (4, 5), ()]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation: str, shapes: list[tuple[int, ...]]) -> None:
    operands = [normal(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    close(torch.einsum(equation, *operands), "einsum", equation, *operands)


def test_other_products() -> None:
    a, b = normal(2, 3, 4), normal(4, 2, 5)
    close(
        torch.einsum("abc,cad->dab", a, b), "contract", a, b, a_labels=[0, 1, 2], b_labels=[2, 0, 3], labels=[3, 0, 1]
    )
    close(torch.linalg.vecdot(a, normal(3, 1), dim=-2), "vecdot", a, normal(3, 1), axis=-2)
    close(F.linear(a, normal(5, 4)), "linear", a, normal(5, 4))


@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
@pytest.mark.parametrize("size", [1, 2, 6])
def test_matrix_exp_over_a_batch_of_very_different_norms(dtype: torch.dtype, size: int) -> None:
    norms = torch.logspace(-8, 2, 11, dtype=torch.float64)
    a, direction = normal(11, size, size), normal(11, size, size, dtype=dtype, seed=1)
    # A decaying diagonal keeps the exponential of a 1 by 1 matrix of norm 100 within an f32.
    a = a - a.diagonal(0, 1, 2).clamp(min=0).diag_embed() * 2
    a = (a * (norms / torch.linalg.matrix_norm(a, 1))[:, None, None]).to(dtype)
    found = zip(run("matrix_exp", a)[0], run("matrix_exp_frechet", a, direction)[0], strict=True)
    for each, along, norm, results in zip(a.double(), direction.double(), norms, found, strict=True):
        for result, expected in zip(results, scipy.linalg.expm_frechet(each.numpy(), along.numpy()), strict=True):
            # The relative condition number of the exponential is at least the norm.
            limits = torch.finfo(dtype)
            allowed = 32 * limits.eps * max(norm.item(), 1) * max(np.abs(expected).max(), limits.smallest_normal)
            assert result.dtype == dtype and np.abs(result.numpy() - expected).max() <= allowed, norm


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_softmax_and_norms(dtype: torch.dtype) -> None:
    def check(function: Any, name: str, *operands: torch.Tensor, **attributes: Any) -> None:
        expected = function(*(operand.double() for operand in operands)).to(dtype)
        agree(expected, name, *operands, ulps=1 if dtype.itemsize == 2 else 16, floor=1, **attributes)

    x, plane = normal(2, 6, 3, 5, dtype=dtype), normal(3, 5, dtype=dtype)
    weight, bias, mean, spread = (normal(6, dtype=dtype, seed=seed) for seed in range(4))
    extreme = torch.tensor([[1e4, -1e4, 0], [-math.inf, 0, 1], [-math.inf] * 3, [math.nan, 0, 1]], dtype=dtype)
    for operand, axis in ((x, -1), (x, 1), (extreme, 1), (x[0, 0, 0, 0], 0), (x[:, :0], 1)):
        check(lambda x, axis=axis: x.softmax(axis), "softmax", operand, axis=axis)
        check(lambda x, axis=axis: x.log_softmax(axis), "log_softmax", operand, axis=axis)
    check(lambda x: F.layer_norm(x, [5]), "layer_norm", x)
    check(lambda x, w, b: F.layer_norm(x, [3, 5], w, b, 0.1), "layer_norm", x, plane, -plane, axis=2, epsilon=0.1)
    check(lambda x, w: F.rms_norm(x, [3, 5], w, 1e-5), "rms_norm", x, plane, axis=-2)
    for groups in (1, 3, 6):
        check(
            lambda x, w, b, groups=groups: F.group_norm(x, groups, w, b), "group_norm", x, weight, bias, groups=groups
        )
    check(lambda x, w, b: F.instance_norm(x, weight=w, bias=b), "instance_norm", x, weight, bias)
    check(F.batch_norm, "batch_norm", x, mean, spread.abs() + 1, weight, bias)
    check(F.batch_norm, "batch_norm", x[:, :, 0, 0], mean, spread.abs() + 1)
    for size in (2, 3):
        check(lambda x, size=size: F.local_response_norm(x, size, 0.5), "local_response_norm", x, size=size, alpha=0.5)


def test_layer_norm_does_not_cancel_at_a_large_offset() -> None:
    x = normal(2, 256, dtype=torch.float32) + 1000
    # The mean itself is rounded at 1000, so that is the scale of the error.
    agree(F.layer_norm(x.double(), [256]).float(), "layer_norm", x, ulps=4, floor=1000)


@pytest.mark.parametrize("heads", [1, 2, 4])
def test_attention(heads: int) -> None:
    q, k, v = normal(2, 4, 3, 5), normal(2, heads, 6, 5), normal(2, heads, 6, 2)
    keep = integers(0, 2, 2, 1, 3, 6).bool()
    keep[0, 0, 1] = False
    for mask, causal, scale in (
        (None, False, None),
        (None, True, 0.3),
        (keep, False, None),
        (normal(3, 6), False, 1.0),
    ):
        expected = F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=scale, enable_gqa=True)
        close(expected, "attention", q, k, v, mask, causal=causal, scale=scale)
    scores = q @ k.repeat_interleave(4 // heads, 1).mT
    close(
        (scores.softmax(-1) @ v.repeat_interleave(4 // heads, 1), scores.logsumexp(-1)),
        "attention_with_logsumexp",
        q,
        k,
        v,
        scale=1.0,
    )


@pytest.mark.parametrize(("queries", "keys"), [(257, 257), (515, 200), (390, 500)])
def test_long_causal_attention(queries: int, keys: int) -> None:
    q, k, v = normal(2, 4, queries, 5), normal(2, 2, keys, 5), normal(2, 2, keys, 3)
    hidden = torch.ones(queries, keys, dtype=torch.bool).triu(1)
    scores = (q @ k.repeat_interleave(2, 1).mT).masked_fill(hidden, -torch.inf)
    expected = scores.softmax(-1) @ v.repeat_interleave(2, 1), scores.logsumexp(-1)
    close(expected, "attention_with_logsumexp", q, k, v, scale=1.0, causal=True)


@pytest.mark.parametrize(("queries", "keys"), [(1, 40), (7, 9), (210, 250)])
def test_attention_within_a_band(queries: int, keys: int) -> None:
    q, k, v = (
        normal(2, heads, length, 5, seed=heads).requires_grad_()
        for heads, length in ((4, queries), (2, keys), (1, keys))
    )
    band = {"first": -30, "last": torch.tensor([[0], [keys - queries]]), "count": torch.tensor([[keys], [keys - 1]])}
    column = torch.arange(keys)
    ahead = column - torch.arange(queries)[:, None]
    shown = (ahead >= -30) & (ahead <= band["last"][..., None, None]) & (column < band["count"][..., None, None])
    close(shown, "band_mask", rows=queries, columns=keys, **band)
    products = q @ k.repeat_interleave(2, 1).mT
    scores = (products * 0.3).masked_fill(~shown, -torch.inf)
    output, total, gradient = scores.softmax(-1) @ v, scores.logsumexp(-1), normal(2, 4, queries, 5, seed=7)
    gradients = torch.autograd.grad(output, (q, k, v), gradient)
    q, k, v, products, output, total = (x.detach() for x in (q, k, v, products, output, total))
    close((output, total), "banded_attention", q, k, v, scale=0.3, **band)
    close(gradients, "attention_gradient", gradient, q, k, v, output, total, scale=0.3, **band)
    capped = (2 * torch.tanh(products * 0.15)).masked_fill(~shown, -torch.inf)
    close(capped, "attention_scores", q, k, scale=0.3, cap=2.0, **band)
    close((q @ v.mT) * shown, "masked_matmul", q, v, shown, masks="result")
    close((products * shown) @ v, "masked_matmul", products.masked_fill(~shown, torch.nan), v, shown)


# The sizes, the window, the stride, the padding and the dilation.
GEOMETRIES = [
    ((7,), (3,), (1,), (1,), (1,)),
    ((9,), (2,), (3,), (0,), (2,)),
    ((8,), (1,), (2,), (0,), (1,)),
    ((9, 7), (4, 3), (2, 3), (1, 0), (1, 1)),
    ((6, 7), (3, 2), (2, 1), (1, 1), (1, 2)),
    ((7, 6), (4, 3), (2, 2), (2, 1), (1, 2)),
    ((4, 5, 3), (2, 3, 1), (1, 2, 2), (1, 0, 0), (2, 1, 1)),
]


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
@pytest.mark.parametrize("groups", [1, 2, 4])
def test_convolution(geometry: tuple[tuple[int, ...], ...], groups: int) -> None:
    sizes, window, stride, padding, dilation = map(list, geometry)
    count = len(sizes)
    forward, transposed = getattr(F, f"conv{count}d"), getattr(F, f"conv_transpose{count}d")
    x, weight, bias = normal(2, 4, *sizes), normal(8, 4 // groups, *window), normal(8)
    moves: dict[str, Any] = {"stride": stride, "dilation": dilation, "groups": groups}
    y = forward(x, weight, bias, padding=padding, **moves)
    close(y, "convolution", x, weight, bias, padding=padding, **moves)
    close(forward(x, weight, **moves), "correlate", x, weight, **moves)
    lopsided = forward(F.pad(x, [2, 1] * count), weight, **moves)
    close(lopsided, "convolution", x, weight, padding=[2] * count + [1] * count, **moves)
    gradient = getattr(torch.nn.grad, f"conv{count}d_weight")(x, weight.shape, y, padding=padding, **moves)
    close(gradient, "conv_weight_gradient", x, y, window=window, padding=padding, **moves)
    y = normal(*y.shape)
    for extra in ([0] * count, [step - 1 for step in stride]):
        expected = transposed(y, weight, normal(4), padding=padding, output_padding=extra, **moves)
        close(expected, "conv_transpose", y, weight, normal(4), padding=padding, output_padding=extra, **moves)


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
@pytest.mark.parametrize("ceil_mode", [False, True])
def test_pooling(geometry: tuple[tuple[int, ...], ...], ceil_mode: bool) -> None:
    sizes, window, stride, padding, dilation = map(list, geometry)
    count = len(sizes)
    x = normal(2, 2, *sizes).round()
    x[x == 2], x[x == -1] = math.nan, -math.inf
    moves: dict[str, Any] = {"stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    expected = getattr(F, f"max_pool{count}d")(x, window, dilation=dilation, return_indices=True, **moves)
    agree(expected[0], "max_pool", x, window=window, dilation=dilation, **moves)
    agree(expected, "max_pool_with_indices", x, window=window, dilation=dilation, **moves)
    x = normal(*x.shape)
    for include in (False, True):
        expected = getattr(F, f"avg_pool{count}d")(x, window, count_include_pad=include, **moves)
        close(expected, "avg_pool", x, window=window, count_include_pad=include, **moves)
    if count == 2:
        close(F.avg_pool2d(x, window, divisor_override=5), "avg_pool", x, window=window, divisor=5)


@pytest.mark.parametrize(("window", "dilation"), [(3, 1), (4, 1), (2, 3)])
def test_an_infinity_reaches_only_its_own_window_of_a_transposed_convolution(window: int, dilation: int) -> None:
    x, weight = normal(1, 2, 6), normal(2, 3, window)
    x[0, 1, 2] = math.inf
    expected = F.conv_transpose1d(x, weight, stride=2, dilation=dilation)
    close(expected, "conv_transpose", x, weight, stride=2, dilation=dilation)


def test_adaptive_pooling() -> None:
    x = normal(2, 6, 7).round()
    for shape in ([1, 1], [3, 7], [4, 3], [2, 5], [9, 10]):
        close(F.adaptive_avg_pool2d(x, tuple(shape)), "adaptive_avg_pool", x, shape=shape)
        agree(F.adaptive_max_pool2d(x, tuple(shape), True), "adaptive_max_pool", x, shape=shape)


def test_windows_and_their_transpose() -> None:
    x = normal(1, 2, 7, 8)
    for stride, dilation in (([1, 1], [1, 1]), ([2, 3], [1, 1]), ([2, 1], [2, 3])):
        columns = F.unfold(x, (3, 2), tuple(dilation), stride=tuple(stride))
        rows = (6 - 2 * dilation[0]) // stride[0] + 1
        windows = columns.reshape(1, 2, 3, 2, rows, -1).permute(0, 1, 4, 5, 2, 3)
        agree(windows, "sliding_windows", x, window=[3, 2], stride=stride, dilation=dilation)
        folded = F.fold(columns, (7, 8), (3, 2), tuple(dilation), stride=tuple(stride))
        close(folded, "overlap_add", windows, shape=[7, 8], stride=stride, dilation=dilation)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("corners", [False, True])
def test_grid_sample(padding: str, corners: bool) -> None:
    x, grid = normal(2, 3, 5, 6), normal(2, 4, 7, 2)
    for mode, theirs in (("linear", "bilinear"), ("nearest", "nearest"), ("cubic", "bicubic")):
        expected = F.grid_sample(x, grid, theirs, padding, corners)
        close(expected, "grid_sample", x, grid, mode=mode, padding=padding, align_corners=corners)
    x, grid = normal(1, 2, 3, 4, 5), normal(1, 2, 3, 4, 3)
    expected = F.grid_sample(x, grid, "bilinear", padding, corners)
    close(expected, "grid_sample", x, grid, padding=padding, align_corners=corners)


@pytest.mark.parametrize("shape", [[10, 12], [7, 4], [2, 1], [5, 6]], ids=str)
def test_resize_as_pytorch(shape: list[int]) -> None:
    x = normal(1, 2, 5, 6)
    agree(F.interpolate(x, shape), "resize", x, shape=shape, coordinates="asymmetric", rounding="floor")
    agree(F.interpolate(x, shape, mode="nearest-exact"), "resize", x, shape=shape, rounding="round_prefer_ceil")
    for mode in ("linear", "cubic"):
        close(F.interpolate(x, shape, mode="bi" + mode), "resize", x, shape=shape, mode=mode)
        expected = F.interpolate(x, shape, mode="bi" + mode, align_corners=True)
        close(expected, "resize", x, shape=shape, mode=mode, coordinates="align_corners")
        if 1 not in shape:
            expected = F.interpolate(x, shape, mode="bi" + mode, antialias=True)
            smooth: dict[str, Any] = {"antialias": True, "exclude_outside": True, "cubic_coefficient": -0.5}
            close(expected, "resize", x, shape=shape, mode=mode, **smooth)


@pytest.mark.parametrize(
    "coordinates",
    ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize"],
)
def test_resize_as_onnx(coordinates: str) -> None:
    x, scales = normal(5, 7), [1.7, 0.6]
    roi = [0.1, -0.2, 0.8, 1.1] if coordinates == "tf_crop_and_resize" else None
    filters = {
        "nearest": lambda ratio, _: op_resize._nearest_coeffs(ratio),
        "linear": op_resize._linear_coeffs,
        "cubic": op_resize._cubic_coeffs,
    }
    for mode, weights in filters.items():
        expected = op_resize._interpolate_nd(
            x.numpy(),
            weights,
            scale_factors=scales,
            roi=roi,
            coordinate_transformation_mode=coordinates,
            extrapolation_value=9.0,
        )
        options: dict[str, Any] = {"scales": scales, "coordinates": coordinates, "roi": roi, "extrapolation": 9.0}
        close(np.asarray(expected), "resize", x, shape=[8, 4], mode=mode, **options)


@pytest.mark.parametrize(("stride", "size", "extra"), [(1, 3, 0), (3, 3, 1), (2, 4, 1)])
def test_a_weight_that_is_not_finite_reaches_only_its_own_outputs(stride, size, extra):
    x, weight = normal(2, 3, 9, 8), normal(3, 4, size, size)
    weight[1, 2, 0, 0], weight[0, 3, -1, 1] = torch.nan, torch.inf
    expected = F.conv_transpose2d(x, weight, stride=stride, output_padding=extra)
    assert expected[:, 2].isnan().any() and not expected[:, 2].isnan().all()
    close(expected, "conv_transpose", x, weight, stride=stride, output_padding=extra)
