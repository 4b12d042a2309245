"""The `torch.compile` backend against eager PyTorch."""

import copy
import gc
import threading
import warnings

import pytest
import tenlift as tl

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional

import tenlift.torch  # noqa: E402


@pytest.fixture(autouse=True)
def fresh():
    torch._dynamo.reset()
    torch.manual_seed(0)


def compiled(function, dynamic=False, **options):
    options = {"fallback": False, **options}
    return torch.compile(function, backend=tenlift.torch.backend, fullgraph=True, dynamic=dynamic, options=options)


def assert_same(found, expected, **options):
    torch.testing.assert_close(found, expected, **{"rtol": 1e-4, "atol": 1e-5, "equal_nan": True, **options})


def check(function, *inputs, dynamic=False, **options):
    assert_same(compiled(function, dynamic, **options)(*inputs), function(*inputs), check_stride=True)


def check_gradients(function, *inputs, dynamic=False):
    def run(function):
        leaves = [x.detach().clone().requires_grad_(x.is_floating_point()) for x in inputs]
        torch.manual_seed(1)
        outputs = function(*leaves)
        loss = sum((output * torch.randn(output.shape)).sum() for output in outputs)
        return outputs, torch.autograd.grad(loss, [x for x in leaves if x.requires_grad])

    assert_same(run(compiled(function, dynamic)), run(function), atol=1e-4)


@pytest.fixture
def programs(monkeypatch):
    """The programs that have been called."""
    seen, run = [], tenlift.torch._call._run

    def recording(program, *arguments):
        seen.extend([] if program in seen else [program])
        run(program, *arguments)

    monkeypatch.setattr(tenlift.torch._call, "_run", recording)
    return seen


def test_dtypes_are_those_of_eager():
    def function(small, flag, half, scale):
        mixed = torch.cat([small + 1, half, flag], -1)
        return mixed, small / 4, flag.sigmoid(), (small * 3).sum(), half.bfloat16() * 0.1, half / scale, small << 9

    small = torch.randint(-99, 99, (3, 5), dtype=torch.int8)
    check(function, small, small > 0, torch.randn(3, 5).half(), torch.tensor(1e5))


def test_strides_and_aliases_are_those_of_eager():
    def function(x, image, state):
        y = x.t() * 2
        state[1:] = state[:-1].clone()
        return y, y[1:, ::2], x[1].expand(2, -1), (x + 1)[:, 0], image.relu(), state * 1

    def inputs():
        torch.manual_seed(0)
        image = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
        return torch.randn(9, 12)[2:7, 1::2], image, torch.randn(6)

    ours, theirs = inputs(), inputs()
    found = compiled(function)(*ours)
    assert_same((found, ours), (function(*theirs), theirs), check_stride=True)
    storage = [each.untyped_storage().data_ptr() for each in (*found, *ours)]
    assert storage[0] == storage[1] and storage[2] == storage[6] and storage[5] != storage[8]


def test_symbolic_sizes_compile_once(programs):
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
        return y, x.index_add(1, columns.abs(), x[:, :3], alpha=2), x.index_put((rows,), x[0], accumulate=True), *picked

    x = torch.randn(4, 5, 6)
    inputs = x, torch.tensor([0, -1, 2]), torch.tensor([3, 1, -2]), x[:, :, 0] > 0
    assert_same(compiled(function)(*inputs), function(*inputs))
    with pytest.raises(tl.Error, match="out of range"):
        compiled(function)(x, inputs[1], torch.tensor([3, 1, -7]), inputs[3])
    with pytest.raises(tl.Error, match="out of range"):
        compiled(lambda x, i: x.gather(0, i))(torch.randn(3), torch.tensor([-1]))


@pytest.mark.parametrize("dynamic", [False, True])
def test_attention_gradients(dynamic):
    def function(query, key, value, keep):
        attend = F.scaled_dot_product_attention
        return attend(query, key, value, keep, enable_gqa=True), attend(key, value, key, is_causal=True, scale=0.3)

    keep = torch.rand(5, 7) > 0.4
    keep[2] = False
    check_gradients(
        function, torch.randn(2, 4, 5, 8), torch.randn(2, 2, 7, 8), torch.randn(2, 2, 7, 8), keep, dynamic=dynamic
    )


def test_layer_gradients():
    def function(x, weight, scale, table, ids):
        y = F.conv2d(F.pad(x, (1, 2, 0, 1), "reflect"), weight, scale, stride=2, padding=1, groups=2)
        return (
            F.conv_transpose2d(y, weight, stride=2, output_padding=1, groups=2),
            F.max_pool2d(x, 3, 2, 1),
            F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
            F.adaptive_avg_pool2d(x, (3, 2)),
            F.interpolate(x, scale_factor=1.5, mode="bilinear"),
            F.group_norm(y, 3, scale, scale),
            F.batch_norm(y, None, None, scale, scale, training=True),
            F.layer_norm(F.embedding(ids, table, padding_idx=1), (6,), scale),
            F.cross_entropy(table, ids[0], ignore_index=1),
            torch.linalg.matrix_exp(x[0, :, :3, :3]),
            table.std(0),
            torch._weight_norm(weight, scale.view(6, 1, 1, 1), 0),
        )

    ids = torch.tensor([[0, 1, 3, 3], [2, 3, 1, 0]])
    check_gradients(
        function, torch.randn(2, 4, 7, 8), torch.randn(6, 2, 3, 3) / 4, torch.randn(6), torch.randn(4, 6), ids
    )


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_fused_encoder_layer(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first).eval()
    x, padding = torch.randn(2, 5, 8), torch.tensor([[False] * 5, [False] * 3 + [True] * 2])
    with torch.no_grad():
        check(lambda x: (layer(x), layer(x, src_key_padding_mask=padding), layer.self_attn(x, x, x)), x)


def test_random_numbers_are_those_of_eager(programs):
    def function(x):
        y = F.dropout(x.exp().t(), 0.3)
        return y + torch.randn_like(y), F.dropout(y @ x, 0.5) * torch.rand(7)

    check_gradients(function, torch.randn(5, 7))
    assert len(programs) == 2, "the forward and backward passes are one program each"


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
        return torch.linalg.cholesky(y).tanh()[1:] * y[0], torch.fft.rfft(y).abs() + 1

    x = torch.randn(4, 4)
    with pytest.raises(Exception, match="linalg_cholesky_ex.default: it has no translation") as refusal:
        compiled(function)(x)
    assert isinstance(refusal.value.inner_exception, tl.Error)
    with pytest.warns(UserWarning, match="tenlift runs") as caught:
        check(function, x, fallback=True)
    assert sum("cholesky" in str(each.message) for each in caught) == 1
    reasons = {each.op: each for each in tenlift.torch.fallbacks()}
    assert reasons["aten._fft_r2c.default"].reason == "tenlift has no torch.complex64"
    assert reasons["aten._fft_r2c.default"].source.startswith("test_torch.py:")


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


def test_freezing_follows_instances_and_changes(programs):
    def network():
        return nn.Sequential(nn.Conv1d(2, 3, 3), nn.BatchNorm1d(3), nn.Flatten(), nn.Linear(9, 2)).eval()

    first, second, x = network(), network(), torch.randn(4, 2, 5)
    run = compiled(lambda model, x: model(x), freezing=True)
    with torch.no_grad():
        for model in (first, second, first, second):
            assert_same(run(model, x), model(x))
        assert [len(program.inputs) for program in programs] == [1, 1]
        changes = [
            lambda: first.load_state_dict(network().state_dict()),
            lambda: first[1].running_mean.add_(1),
            lambda: setattr(first[3].bias, "data", torch.randn(2)),
            lambda: setattr(first[3], "weight", nn.Parameter(torch.randn(2, 9))),
        ]
        for change in changes:
            change()
            assert_same(run(first, x), first(x))
        for _ in range(2):
            gc.collect()
            assert_same(run(model := network(), x), model(x))
    run(first, x).sum().backward()
    assert first[0].weight.grad is not None, "training is never frozen"


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(20, 16), nn.Linear(16, 4)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, activation="gelu", batch_first=True)

    def forward(self, ids):
        return self.head(F.dropout(self.layer(self.embed(ids)).mean(1), 0.1))


def convolutional():
    layers = nn.Conv2d(2, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Conv2d(4, 6, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 4))


def train(model, run, x, labels, steps):
    """The loss and every gradient at each step, and the final state."""
    optimizer, history = torch.optim.SGD(model.parameters(), lr=0.1), []
    torch.manual_seed(1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.cross_entropy(run(x), labels)
        loss.backward()
        history.append([loss.detach(), *(parameter.grad.clone() for parameter in model.parameters())])
        optimizer.step()
    return history, model.state_dict()


@pytest.mark.parametrize("make", [Encoder, convolutional])
def test_training_follows_eager(make):
    model, labels = make(), torch.randint(0, 4, (8,))
    x = torch.randint(0, 20, (8, 6)) if make is Encoder else torch.randn(8, 2, 8, 8)
    twin = copy.deepcopy(model)
    found, expected = train(model, compiled(model), x, labels, 50), train(twin, twin, x, labels, 50)
    assert_same(found, expected)
    assert found[0][-1][0] < found[0][0][0]


def train_as_one_of_two(rank, store):
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.manual_seed(rank)
    model, x, labels = convolutional(), torch.randn(8, 2, 8, 8), torch.randint(0, 4, (8,))
    twin = copy.deepcopy(model)
    ours, theirs = (nn.parallel.DistributedDataParallel(each) for each in (model, twin))
    run = torch.compile(ours, backend=tenlift.torch.backend, options={"fallback": False})
    assert_same(train(model, run, x, labels, 50), train(twin, theirs, x, labels, 50))
    torch.distributed.destroy_process_group()


def test_distributed_data_parallel(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(train_as_one_of_two, (tmp_path / "store",), nprocs=2)


def test_follows_the_thread_count_and_serves_other_threads(programs):
    run, x, before = compiled(lambda x: (x @ x).softmax(-1)), torch.randn(300, 300) / 10, torch.get_num_threads()
    try:
        for threads in (1, 3):
            torch.set_num_threads(threads)
            results = [run(x)]
            assert programs[-1].threads == threads
        callers = [threading.Thread(target=lambda: results.append(run(x))) for _ in range(2)]
        for caller in callers:
            caller.start()
            caller.join()
    finally:
        torch.set_num_threads(before)
    assert_same(results, [(x @ x).softmax(-1)] * 3)


def test_an_unknown_option_is_refused():
    with pytest.raises(Exception, match="the option frozen=True is refused"):
        compiled(torch.sin, frozen=True)(torch.ones(1))
