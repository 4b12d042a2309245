"""The `torch.compile` backend against eager PyTorch: ops, sizes, fallback and threads."""

import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tenlift as tl
import tenlift.torch
import torch
import torch.nn.functional as F
from torch import nn
from torch_support import assert_same, check, check_gradients, compiled, record_programs
from torch_support import fresh as fresh


def test_symbolic_sizes_compile_once(monkeypatch):
    programs = record_programs(monkeypatch)

    def function(x, shift, scale):
        rows = x.shape[0]
        flat = x.t().reshape(-1).flip(0)[: (rows + 1) // 2 * x.shape[1]]
        return flat * rows**0.5 + shift, F.pad(x, (1, rows)).softmax(-1) * scale, rows * 2, None

    run = compiled(function, dynamic=True)
    for shape, shift in [((5, 7), -3), ((8, 3), 4), ((11, 40), -20)]:
        x = torch.randn(shape)
        assert_same(run(x, shift, 0.5), function(x, shift, 0.5))
    assert [program.specializations for program in programs] == [1]


def test_indexing():
    def function(x, rows, columns, mask):
        y = x.clone()
        y[rows, :, columns] += 1
        y[mask] = -1.0
        picked = x[:, rows[:, None], columns], x[rows, :, columns], x.gather(2, columns.abs().view(1, 1, -1))
        picked += (x.index_fill(0, rows, 2.0),)
        return y, x.index_add(1, columns.abs(), x[:, :3], alpha=2), x.index_put((rows,), x[0], accumulate=True), *picked

    x = torch.randn(4, 5, 6)
    inputs = x, torch.tensor([0, -1, 2]), torch.tensor([3, 1, -2]), x[:, :, 0] > 0
    assert_same(compiled(function)(*inputs), function(*inputs))
    with pytest.raises(tl.Error, match="out of range"):
        compiled(function)(x, inputs[1], torch.tensor([3, 1, -7]), inputs[3])
    with pytest.raises(tl.Error, match="out of range"):
        compiled(lambda x, i: x.gather(0, i))(torch.randn(3), torch.tensor([-1]))


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_encoder_layer(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first).eval()
    x, padding = torch.randn(2, 5, 8), torch.tensor([[False] * 5, [False] * 3 + [True] * 2])
    with torch.no_grad():
        check(lambda x: (layer(x), layer(x, src_key_padding_mask=padding), layer.self_attn(x, x, x)), x)


def test_control_flow():
    def function(x, limit):
        y = torch.cond(x.sum() > 0, lambda x: x.sin() * x.shape[0], lambda x: x.cos(), (x,))
        return torch.while_loop(lambda i, y: i < limit, lambda i, y: (i + 1, y * 2), (torch.tensor(0), y))

    run, x = compiled(function, dynamic=True), torch.rand(4, 3)
    for sign, limit in [(1, 3), (-1, 0)]:
        expected = (x.sin() * 4 if sign > 0 else x.cos()) * 2**limit
        assert_same(run(sign * x, torch.tensor(limit)), (torch.tensor(limit), expected))


def test_fallback_runs_between_compiled_parts_and_is_reported():
    def function(x):
        y = (x @ x.t() + torch.eye(4)).t()
        return torch.geqrf(y)[0].tanh()[1:] * y[0], torch.fft.rfft(y).cumprod(0).abs() + 1

    x = torch.randn(4, 4)
    with pytest.raises(Exception, match="geqrf.default: it has no translation") as refusal:
        compiled(function)(x)
    assert isinstance(refusal.value.inner_exception, tl.Error)
    with pytest.warns(UserWarning, match="tenlift runs") as caught:
        check(function, x, fallback=True)
    assert sum("geqrf" in str(each.message) for each in caught) == 1
    reasons = {each.op: each for each in tenlift.torch.fallbacks()}
    assert "complex" in reasons["aten.cumprod.default"].reason
    assert reasons["aten.cumprod.default"].source.startswith("test_torch.py:")


def test_sizes_that_depend_on_data():
    def function(x):
        kept = (x * 2)[x > 0]
        return kept.exp().sum() + kept.shape[0], x * (x > 0).sum().item()

    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True, capture_scalar_outputs=True):
        run = compiled(function, fallback=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for x in (torch.randn(9), -torch.rand(9)):
                assert_same(run(x), function(x))


def test_a_user_translates_an_op_of_their_own():
    @torch.library.custom_op("tenlift_tests::swish", mutates_args=())
    def swish(x: torch.Tensor, beta: float = 1.0) -> torch.Tensor:
        return x * torch.sigmoid(beta * x)

    swish.register_fake(lambda x, beta=1.0: torch.empty_like(x))

    @tenlift.torch.translates(torch.ops.tenlift_tests.swish.default)
    def translate(result, x, beta):
        return x * tl.sigmoid(x * beta)

    check(lambda x: swish(x) + swish(x, beta=2.0), torch.randn(7))


def test_an_unknown_option_is_refused():
    with pytest.raises(Exception, match="the option frozen=True is refused"):
        compiled(torch.sin, frozen=True)(torch.ones(1))


def test_follows_the_thread_count(monkeypatch):
    programs = record_programs(monkeypatch)

    run, x, before = compiled(lambda x: (x @ x).softmax(-1)), torch.randn(300, 300) / 10, torch.get_num_threads()
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            assert_same(run(x), (x @ x).softmax(-1))
            assert programs[-1].threads == threads
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("freezing", [False, True])
def test_threads_call_at_once(freezing, monkeypatch):
    model = nn.Sequential(nn.Linear(200, 200), nn.Tanh(), nn.Linear(200, 200), nn.Softmax(-1)).requires_grad_(False)
    run, batches = compiled(model, freezing=freezing), torch.randn(3, 20, 150, 200)
    run(batches[0, 0])
    # No thread enters the program until all are about to.
    barrier, call = threading.Barrier(len(batches), timeout=120), tenlift.torch._call._run
    monkeypatch.setattr(tenlift.torch._call, "_run", lambda *arguments: (barrier.wait(), call(*arguments)))
    with ThreadPoolExecutor(len(batches)) as pool:
        found = list(pool.map(lambda own: torch.stack([run(x) for x in own]), batches))
    assert_same(torch.stack(found), model(batches))


@pytest.mark.parametrize("gives", [None, (None, None), ()], ids=str)
def test_a_result_that_a_translation_does_not_give_is_left_to_pytorch(gives):
    name = f"extremes{len(str(gives))}"

    @torch.library.custom_op(f"tenlift_tests::{name}", mutates_args=())
    def extremes(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return x.amin(0), x.amax(0)

    extremes.register_fake(lambda x: (x.new_empty(x.shape[1:]), x.new_empty(x.shape[1:])))
    tenlift.torch.translates(getattr(torch.ops.tenlift_tests, name).default)(lambda results, x: gives)
    with pytest.warns(UserWarning, match=f"{name}.default in PyTorch: its translation"):
        check(lambda x: extremes(x)[1] + 1, torch.randn(3, 4), fallback=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_result_that_eager_leaves_undefined_is_none(dynamic):
    if dynamic and torch.__version__ < "2.16":
        pytest.skip("older releases cannot trace this op with symbolic sizes")
    layer, image, weight = nn.MultiheadAttention(4, 2, batch_first=True), torch.randn(1, 2, 5), torch.randn(3, 2, 1)

    def function(x):
        weights = layer.in_proj_weight, layer.in_proj_bias, layer.out_proj.weight, layer.out_proj.bias
        geometry = [3], [1], [0], [1], False, [0], 1
        gradients = torch.ops.aten.convolution_backward(
            torch.ones(1, 3, 5), image, weight, *geometry, [True, True, False]
        )
        return torch._native_multi_head_attention(x, x, x, 4, 2, *weights, None, False), gradients

    with torch.no_grad():
        check(function, torch.randn(2, 3, 4), dynamic=dynamic)


@pytest.mark.parametrize("dynamic", [False, True])
def test_indices_that_cross_are_applied_axis_by_axis(dynamic):
    def function(x, rows, columns):
        crossed = x[:, rows[:, :, None, None], columns], x[rows[0, :, None, None], columns[:1]]
        return *crossed, x[:, rows[0, :2, None], columns[0]], x[:, rows[0], rows[1]]

    x, rows, columns = torch.randn(5, 6, 7), torch.tensor([[0, -1, 2], [4, 4, -5]]), torch.tensor([[5, -6], [1, 0]])
    run = compiled(function, dynamic)
    assert_same(run(x, rows, columns), function(x, rows, columns))
    with pytest.raises(IndexError):
        run(x, rows, columns - 2)


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
def test_grid_sample_and_its_gradients(padding):
    def function(x, grid):
        return [torch.nn.functional.grid_sample(x, grid, mode, padding, False) for mode in ("bilinear", "bicubic")]

    check_gradients(function, torch.randn(2, 5, 4, 6), torch.randn(2, 3, 9, 2))
    # These are the very centres of the outer pixels of four.
    check_gradients(
        function, torch.randn(2, 5, 4, 4), torch.tensor([-0.75, 0.75, 0.75, 0.1]).repeat(2, 1, 1).view(2, 1, 2, 2)
    )


def test_a_symbolic_index_may_have_either_sign():
    def function(x, at):
        y = x.clone()
        y[at], y[:at, 0] = 7, 9
        return x[at] * 2, y

    run, x = compiled(function, dynamic=True), torch.randn(6, 3)
    for at in (2, -2, -5, 4):
        assert_same(run(x, at), function(x, at))


def test_an_old_pytorch_is_refused_by_name():
    code = "import torch; torch.__version__ = type(torch.__version__)('2.3.1+cpu'); import tenlift.torch"
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert f"needs PyTorch {tenlift.torch._version.OLDEST} or later, and this is 2.3.1+cpu" in errors


def test_the_oldest_pytorch_is_the_same_everywhere():
    root, oldest = Path(__file__).parents[2], tenlift.torch._version.OLDEST
    places = {
        "pyproject.toml": f'"torch>={oldest}"',
        ".ci/run": f"torch=={oldest}.0",
        "docs/pytorch.md": f"PyTorch {oldest} ",
    }
    assert [name for name, text in places.items() if text not in (root / name).read_text()] == []
