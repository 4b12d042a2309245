"""Less common ops through `torch.compile`, each with no fallback."""

import math

import pytest
import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
from torch import nn, special
from torch_support import assert_same, check, check_gradients, compiled, record_programs
from torch_support import fresh as fresh

aten = torch.ops.aten
EDGES = [0.0, -0.0, 1.0, -1.0, math.inf, -math.inf, math.nan]


@pytest.mark.parametrize(("dtype", "rtol"), [(torch.float32, 1e-5), (torch.float64, 1e-13)])
def test_special_functions(dtype, rtol):
    def function(x, p):
        bessel = special.i0(x), special.i0e(x), special.i1(x), special.i1e(x), special.spherical_bessel_j0(x)
        return *bessel, special.erfcx(x.clamp(min=-5)), torch.erfinv(p), torch.erfinv(-p), special.ndtri(p)

    tiny = torch.logspace(-37 if dtype == torch.float32 else -300, -1, 200, dtype=dtype)
    x = torch.cat([torch.linspace(-60, 60, 999, dtype=dtype), tiny, torch.tensor(EDGES)])
    p = torch.cat([torch.linspace(0, 1.01, 999, dtype=dtype), tiny, 1 - tiny, torch.tensor(EDGES)])
    expected = [each.to(dtype) for each in function(x.double(), p.double())]
    assert_same(list(compiled(function)(x, p)), expected, rtol=rtol, atol=0)


def test_orthogonal_polynomials():
    names = [name for name in dir(special) if "_polynomial_" in name]
    assert len(names) == 12
    x = torch.linspace(-1.5, 1.5, 13, dtype=torch.float64)
    check(lambda x: [getattr(special, name)(x, degree) for name in names for degree in (-1, 0, 1, 9)], x)


@pytest.mark.parametrize("dynamic", [False, True])
def test_views_as_dtypes_of_other_sizes(dynamic):
    def function(x, flags):
        views = [x.view(dtype) + 1 for dtype in (torch.uint8, torch.int16, torch.int64)]
        return *views, (x + 1).view(torch.float64).clone(), flags.view(torch.int32) + 1

    check(function, torch.randn(3, 6), torch.rand(2, 8) > 0.5, dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_searchsorted(dynamic):
    def function(rows, values):
        ordered, order = rows.sort()
        return (
            torch.searchsorted(ordered, values),
            torch.searchsorted(rows, values, side="right", sorter=order, out_int32=True),
            torch.searchsorted(ordered[0], values, right=True),
            torch.searchsorted(ordered[1].long(), 2.5),
        )

    values = torch.tensor([[-1, 0, 2, 2.5, 9], [math.nan, 1, 3, 4, math.inf]])
    check(function, torch.randint(5, (2, 8)).float(), values, dynamic=dynamic)


def test_a_value_with_no_axes_is_searched_for_in_the_sequences_dtype():
    check(torch.searchsorted, torch.tensor([0.25, 0.5, 0.75]), torch.tensor(0.5 + 1e-12, dtype=torch.float64))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_of_embeddings(mode):
    def function(table, ids, offsets):
        factors = ids * 0.5 if mode == "sum" else None
        return (
            F.embedding_bag(ids, table, offsets, mode=mode, per_sample_weights=factors),
            F.embedding_bag(ids, table, offsets, mode=mode, padding_idx=2, include_last_offset=True),
            F.embedding_bag(ids.view(2, 4), table, mode=mode),
        )

    table = torch.randn(6, 3)
    table[1, 0] = table[3, 1] = math.nan
    check(function, table, torch.tensor([1, 5, 2, 2, 0, 3, 2, 4]), torch.tensor([0, 2, 2, 4, 8]))


@pytest.mark.filterwarnings("ignore:tenlift runs")
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_the_gradient_of_bags(mode):
    def function(table):
        return F.embedding_bag(torch.tensor([1, 2, 2, 0, 3]), table, torch.tensor([0, 3, 3]), mode=mode, padding_idx=0)

    table = torch.randn(4, 3, requires_grad=True)
    runs = compiled(function, fallback=True), function
    assert_same(*(torch.autograd.grad(run(table).sin().sum(), table) for run in runs))


@pytest.mark.parametrize("bias", [False, True])
def test_lstm(bias):
    layer = nn.LSTM(3, 5, 2, bias, batch_first=True, bidirectional=True).eval()
    with torch.no_grad(), torch._dynamo.config.patch(allow_rnn=True):
        check(lambda x, h, c: layer(x, (h, c)), torch.randn(2, 6, 3), torch.randn(4, 2, 5), torch.randn(4, 2, 5))


@pytest.mark.parametrize(("bias", "dynamic"), [(False, False), (True, True)])
def test_the_gradient_of_an_lstm(bias, dynamic):
    layer, x = nn.LSTM(3, 4, 2, bias, bidirectional=True), torch.randn(5, 2, 3)
    first = [torch.randn(4, 2, 4, requires_grad=True) for _ in range(2)]

    def gradients(run):
        outputs, (_, cell) = run(x, first)
        return torch.autograd.grad(outputs.sin().sum() + cell.sum(), [*layer.parameters(), *first])

    with torch._dynamo.config.patch(allow_rnn=True):
        assert_same(gradients(compiled(layer, dynamic)), gradients(layer))


def test_a_running_logsumexp_over_a_wide_range():
    x = torch.tensor([[-math.inf, -math.inf, -500, -499, 300, 2], [1, math.inf, math.inf, 0, math.nan, 1]])
    check(lambda x: (x.logcumsumexp(1), x.logcumsumexp(0), x[0, 2].logcumsumexp(0)), x)


def test_quantization():
    ops = torch.ops.quantized_decomposed

    def function(x, scales, zeros, weight):
        limits = -128, 127, torch.int8
        by_tensor = ops.quantize_per_tensor.tensor(x, scales[0], zeros[0], *limits)
        by_channel = ops.quantize_per_channel(x, scales, zeros, 0, *limits)
        restored = ops.dequantize_per_tensor(by_tensor, 0.5, 3, *limits)
        product = torch._weight_int8pack_mm(x, weight, scales)
        return by_tensor, restored, ops.dequantize_per_channel(by_channel, scales, zeros, 0, *limits), product

    weight = torch.randint(-9, 9, (4, 32), dtype=torch.int8)
    check(function, torch.randn(4, 32) * 9, torch.rand(4) / 4, torch.randint(9, (4,)), weight)


def test_fractional_pooling():
    def function(x, samples):
        return [F.fractional_max_pool2d(x, (2, 3), size, _random_samples=samples) for size in [(4, 5), (1, 2)]]

    x, samples = torch.randn(2, 3, 9, 11), torch.rand(2, 3, 2)
    check_gradients(lambda x: function(x, samples), x)
    check(function, x[0], samples[:1])


def test_upsampling_with_symbolic_sizes():
    def function(x):
        back = aten.upsample_nearest2d_backward(x, x.shape[2:], [*x.shape[:2], 3, 4])
        return F.interpolate(x, scale_factor=1.5), F.interpolate(x, (9, 4), mode="bilinear"), back

    check(function, torch.randn(2, 3, 6, 7), dynamic=True)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_interpolating_an_image(mode):
    def function(x):
        return [
            F.interpolate(x, (5, 7), mode=mode),
            F.interpolate(x, (1, 7), mode=mode, align_corners=True),
            F.interpolate(x, scale_factor=(0.7, 0.45), mode=mode),
            F.interpolate(x, scale_factor=0.7, mode=mode, recompute_scale_factor=True),
            F.interpolate(x, (5, 30), mode=mode),
            F.interpolate(x, scale_factor=(1.05, 2), mode=mode),
        ]

    x = torch.randn(2, 3, 13, 19)
    check_gradients(function, x)
    check(function, x.double().contiguous(memory_format=torch.channels_last))
    check(function, x, dynamic=True)
    assert_same(compiled(function)(x.half()), [it.half() for it in function(x.half().float())], rtol=1e-3)


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize(
    "shape", [(1, 2, 8), (1, 2, 8, 4), (1, 2, 8, 70), (1, 4, 8, 70), (1, 2, 8, 4, 3), (1, 4, 8, 4, 3)], ids=str
)
def test_the_nearest_pixel_is_that_of_eager(shape, mode):
    def function(*images):
        factors = [1.1, (1.1, 2.01, 2.2)[: len(shape) - 2], 2.1, 0.7]
        return [F.interpolate(x, scale_factor=factor, mode=mode) for x in images for factor in factors]

    x = torch.randn(shape)
    check_gradients(function, x, x.movedim(1, -1).contiguous().movedim(-1, 1).double())


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_interpolating_by_its_other_names():
    class Grow(torch.nn.Module):
        def forward(self, x):
            return [F.interpolate(x, scale_factor=(1.05, 2.1), mode=mode) for mode in ["nearest", "bilinear"]]

    def function(x):
        return [
            aten.upsample_nearest2d(x, None, [1.05, 2.1]),
            aten.upsample_nearest2d.default(x, [10, 14], scales_w=2.1),
            aten.upsample_nearest2d.default(x, [25, 9], 2.0, 2.0),
            aten.upsample_nearest1d.vec(x[0], None, scale_factors=[2.1]),
            aten._upsample_nearest_exact3d(x[None], [3, 11, 14], None, 1.1, 2.1),
            aten.upsample_bilinear2d(x, [13, 9], True),
            aten.upsample_bilinear2d.default(x, [10, 14], False, 1.05, 2.1),
            torch._C._nn.upsample_nearest2d(x, None, [1.05, 2.1]),
            F.upsample(x, scale_factor=(1.05, 2.1)),
            F.upsample_nearest(x, scale_factor=(1.05, 2.1)),
            F.upsample_bilinear(x, (13, 9)),
        ]

    x = torch.randn(1, 2, 10, 7)
    check_gradients(function, x)
    check(torch.export.export(Grow(), (x,)).module(), x)


def test_the_nearest_pixel_at_any_size(monkeypatch):
    def function(x):
        return F.interpolate(x, scale_factor=(1.1, 2.1))

    programs, run = record_programs(monkeypatch), compiled(function, dynamic=True)
    for size in [(8, 4), (30, 25), (8, 70)]:
        x = torch.randn(2, 3, *size)
        assert_same(run(x), function(x), check_stride=True)
    assert len(programs) == 1
    check(torch.vmap(function), torch.randn(2, 1, 3, 8, 4))


def test_interpolating_keeps_infinities_and_layouts():
    def function(x):
        lines = F.interpolate(x[0], 7, mode="linear")
        volume = F.interpolate(x[None], (2, 6, 3), mode="trilinear")
        return [F.interpolate(x, size, mode="bilinear") for size in [(2, 2), (6, 6)]], lines, volume

    x = torch.ones(1, 3, 4, 4)
    x[0, 1, 1, 1] = torch.inf
    check(function, x)
    check(function, x, dynamic=True)
    mapped = torch.vmap(lambda x: F.interpolate(x.permute(2, 0, 1)[None], (5, 7), mode="bilinear"))
    check(mapped, torch.randn(2, 13, 19, 3))


def test_interpolating_to_a_computed_size():
    def function(x, size):
        size = size.item()
        torch._check(size > 0)
        return F.interpolate(x, (size, size), mode="bilinear")

    x = torch.randn(1, 2, 5, 7)
    with torch._dynamo.config.patch(capture_scalar_outputs=True):
        once = compiled(function)
        for size in map(torch.tensor, [9, 5, 7]):
            assert_same(once(x, size), function(x, size))


def test_folding():
    def function(x):
        return (F.fold(x, (5, 8), (2, 3), dilation=(2, 1), padding=(1, 0), stride=(1, 2)),)

    x = torch.randn(2, 12, 15)
    check_gradients(function, x)
    check(lambda x: F.fold(x, (8, 15), (2, 3), stride=3), x[0], dynamic=True)


def test_copies_of_parts():
    def function(x, y):
        return (x * 2).as_strided_scatter(y, (2, 3), (7, 2), 1), x.narrow_copy(1, -3, 2), torch.cat([y[0, :0]] * 2, 1)

    check(function, torch.randn(5, 4).t(), torch.randn(2, 3))


@pytest.mark.filterwarnings("ignore:tenlift runs")
def test_a_strided_scatter_counts_from_the_start_of_an_inputs_storage():
    def function(x):
        return x.as_strided_scatter(torch.zeros(2), (2,), (2,), 3)

    run = compiled(function, fallback=True)
    for x in (torch.arange(1.0, 7), torch.arange(1.0, 9)[2:]):
        assert_same(run(x), function(x))


def test_a_replacement_for_nan_may_overflow():
    check(lambda x: (x.nan_to_num(1e300), x.half().nan_to_num(neginf=-1e9, posinf=2)), torch.tensor(EDGES))
