"""Gradients and whole training runs through `torch.compile`."""

import copy

import pytest
import tenlift.torch
import torch
import torch.nn.functional as F
from torch import nn
from torch_support import assert_same, check_gradients, compiled
from torch_support import fresh as fresh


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


@pytest.mark.parametrize("dynamic", [False, True])
def test_convolution_gradients_on_small_and_large_images(dynamic):
    def function(small, large, weight):
        return (
            F.conv2d(small, weight, padding=1).relu(),
            F.conv2d(small, weight[:, :4], stride=(2, 1), padding=(2, 1), dilation=(2, 1), groups=2),
            F.conv2d(large, weight, padding=(1, 4)).tanh(),
        )

    images = torch.randn(2, 8, 3, 4), torch.randn(3, 8, 14, 12)
    check_gradients(function, *images, torch.randn(40, 8, 3, 3) / 8, dynamic=dynamic)


@pytest.mark.filterwarnings("ignore:tenlift runs")
def test_a_saved_image_that_a_fallback_reads_has_its_traced_strides():
    @torch.library.custom_op("tenlift_tests::flat_product", mutates_args=())
    def flat_product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return (a.view(-1) * b.reshape(-1)).view(a.shape)

    flat_product.register_fake(lambda a, b: a.new_empty(a.shape))

    class HalfSquare(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x * x / 2

        @staticmethod
        def backward(context, gradient):
            return flat_product(*context.saved_tensors, gradient)

    def function(x, weight):
        return HalfSquare.apply(F.conv2d(x, weight)).sum()

    inputs = torch.randn(2, 3, 5, 6), torch.randn(4, 3, 2, 2, requires_grad=True)
    runs = compiled(function, fallback=True), function
    assert_same(*(torch.autograd.grad(run(*inputs), inputs[1]) for run in runs), atol=1e-4)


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


@pytest.mark.filterwarnings("ignore:tenlift runs")
def test_the_gradient_of_what_a_mask_assigns():
    x, row = torch.randn(5, 3, requires_grad=True), torch.randn(3, requires_grad=True)
    mask = torch.tensor([True, False, True, True, False])
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        compiled(lambda x, row: x.index_put((mask,), row), fallback=True)(x, row).sum().backward()
    assert row.grad.tolist() == [3, 3, 3] and x.grad[:, 0].tolist() == [0, 1, 0, 0, 1]


def test_norms_of_halves_with_weights_in_f32():
    def function(x, gain):
        x = x.bfloat16()
        return F.layer_norm(x, (6,), gain), F.group_norm(x, 2, gain), F.batch_norm(x, None, None, gain, training=True)

    check_gradients(function, torch.randn(16, 6), torch.randn(6), atol=0.1, rtol=0.05)


def test_a_module_replaces_the_data_of_its_parameter():
    class Pruned(nn.Linear):
        def forward(self, x):
            before = x @ self.weight.t()
            with torch.no_grad():
                self.weight.data = self.weight.data * (self.weight.abs() > 0.2) / 2
                self.bias.add_(1)
            return before.detach() + super().forward(x)

    model, x = Pruned(4, 3), torch.randn(8, 4)
    twin, labels = copy.deepcopy(model), torch.randint(0, 3, (8,))
    assert_same(train(model, compiled(model), x, labels, 3), train(twin, twin, x, labels, 3))
