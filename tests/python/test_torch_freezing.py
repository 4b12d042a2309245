"""A frozen model sees every change to its parameters and buffers."""

import gc
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch_support import assert_same, compiled, record_programs
from torch_support import fresh as fresh


def test_freezing_follows_instances_and_changes(monkeypatch):
    programs = record_programs(monkeypatch)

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


def network():
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Linear(6, 2)).eval()


def frozen(model):
    """A function that checks a frozen call of `model` against eager."""
    run = compiled(lambda x: model(x), freezing=True)

    @torch.no_grad()
    def agrees(rows=3):
        x = torch.randn(rows, 4)
        assert_same(run(x), model(x))

    return agrees


def fused_step(model):
    model(torch.randn(3, 4)).sum().backward()
    torch.optim.SGD(model.parameters(), 0.5, fused=True).step()


def track_statistics(model):
    with torch.no_grad():
        model.train()(torch.randn(8, 4) + 3)
    model.eval()


WRITES = {
    "fused optimiser": fused_step,
    "running statistics": track_statistics,
    "data": lambda model: model[0].weight.data.mul_(-2),
    "part of data": lambda model: model[2].weight.data[1, 2:].add_(1),
    "numpy": lambda model: model[0].weight.detach().numpy().__iadd__(1),
    "dlpack": lambda model: torch.from_dlpack(model[2].bias.detach()).add_(1),
    "storage": lambda model: model[0].bias.untyped_storage().copy_(torch.randn(6).untyped_storage()),
    "sharing": lambda model: model.share_memory()[0].bias.data.add_(1),
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_that_leaves_the_version_alone(name):
    model = network()
    agrees = frozen(model)
    for _ in range(4):
        agrees()
        WRITES[name](model)
    agrees()


VIEWS = {
    "numpy": lambda tensor: tensor.detach().numpy(),
    "dlpack of an alias": lambda tensor: torch.from_dlpack(tensor.detach()),
    "dlpack of itself": lambda tensor: torch.from_dlpack(torch.utils.dlpack.to_dlpack(tensor)),
    "alias": lambda tensor: tensor.data,
}


@pytest.mark.parametrize("early", [False, True], ids=["after freezing", "before freezing"])
@pytest.mark.parametrize("name", VIEWS)
def test_a_view_that_is_kept(name, early, monkeypatch):
    model, programs = network(), record_programs(monkeypatch)
    agrees, weight = frozen(model), model[0].weight
    if not early:
        agrees()
    view = VIEWS[name](weight)
    for value in (1, 2, 3):
        agrees()
        view[0] = value
        assert weight[0, 0] == value, "the view is still of the parameter"
    agrees()
    assert len(programs[-1].inputs) == 2, "the other parameters are frozen"
    del view
    for _ in range(16):
        agrees()
    assert len(programs[-1].inputs) == 1, "it is frozen once the view has gone"


@pytest.mark.parametrize("mode", [None, "r+", "c"])
def test_memory_that_numpy_owns(mode, tmp_path):
    np.save(tmp_path / "bias.npy", np.ones(6, np.float32))
    model, array = network(), np.load(tmp_path / "bias.npy", mmap_mode=mode)
    model[0].bias.data = torch.from_numpy(array)
    agrees = frozen(model)
    for value in (2, 3):
        agrees()
        array[:] = value
        assert model[0].bias[0] == value
    agrees()


def test_memory_that_another_process_writes(tmp_path):
    model, path = network(), str(tmp_path / "bias")
    model[2].bias.data = torch.from_file(path, shared=True, size=2)
    agrees = frozen(model)
    agrees()
    subprocess.run([sys.executable, "-c", f"open({path!r}, 'r+b').write(b'AAAA')"], check=True)
    assert model[2].bias[0] > 12
    agrees()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere they are not frozen")
@pytest.mark.parametrize("mapped", [False, True])
def test_weights_that_were_loaded_from_a_checkpoint(mapped, tmp_path, monkeypatch):
    torch.save(network().state_dict(), tmp_path / "weights.pt")
    model, programs = network(), record_programs(monkeypatch)
    model.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=mapped), assign=True)
    agrees = frozen(model)
    agrees()
    model[0].weight.data.neg_()
    agrees()
    assert [len(program.inputs) for program in programs] == [1, 1]


def test_programs_that_share_parameters_all_see_a_write(monkeypatch):
    model, programs = network(), record_programs(monkeypatch)
    agrees = frozen(model)
    for _ in range(2):
        for rows in (2, 3, 2, 3):
            agrees(rows)
        model[0].weight.data.add_(1)
    assert len(programs) == 4


def test_data_that_is_replaced_by_another_part_of_its_storage():
    model = network()
    model[0].bias.data = torch.randn(12)[:6]
    agrees = frozen(model)
    agrees()
    model[0].bias.data = model[0].bias.data.as_strided((6,), (1,), 6)
    agrees()


def test_a_model_that_was_made_in_inference_mode(monkeypatch):
    programs = record_programs(monkeypatch)
    with torch.inference_mode():
        model = network()
        agrees = frozen(model)
        agrees()
        model[0].weight.neg_()
        agrees()
    assert [len(program.inputs) for program in programs] == [1, 1]


def test_freezing_leaves_tensors_as_they_were():
    def description():
        return [(it.data_ptr(), it._version, it.requires_grad, it.tolist()) for it in model.parameters()]

    model = network()
    before = description()
    frozen(model)()
    assert description() == before


def test_a_parameter_that_is_always_touched_does_not_always_compile(monkeypatch):
    model, programs = network(), record_programs(monkeypatch)
    agrees = frozen(model)
    for _ in range(12):
        agrees()
        model[0].weight.data.add_(0.1)
    assert [len(program.inputs) for program in programs] == [1, 1, 2]


def test_a_compiled_update_is_seen_by_every_frozen_graph():
    model, batches = nn.Linear(64, 64).requires_grad_(False), [torch.randn(rows, 64) for rows in (7, 9)]
    run, halve = compiled(model, freezing=True), compiled(lambda weight: weight.mul_(0.5))
    for _ in range(3):
        assert_same([run(x) for x in batches], [model(x) for x in batches])
        halve(model.weight)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the resident size from /proc")
def test_the_graphs_of_a_model_share_its_weights():
    def resident_bytes():
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    model = nn.Linear(4096, 4096).requires_grad_(False)
    run, sizes = compiled(model, freezing=True), []
    for rows in (12, 18, 24, 30):
        x = torch.randn(rows, 4096)
        assert_same(run(x), model(x), atol=1e-4)
        sizes.append(resident_bytes())
    assert sizes[-1] - sizes[0] < model.weight.nbytes


@pytest.mark.skipif(torch.__version__ < "2.16", reason="in older releases Dynamo's own weak references forbid a swap")
@torch.no_grad()
def test_parameters_can_be_swapped(monkeypatch):
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
    model, programs, x = network(), record_programs(monkeypatch), torch.randn(3, 4)
    # Dynamo drops its own weak references only for a backend that is chosen by name.
    run = torch.compile(model, backend="tenlift", options={"freezing": True})
    assert_same(run(x), model(x))
    torch.utils.swap_tensors(model[0].weight, nn.Parameter(torch.randn(6, 4)))
    assert_same(run(x), model(x))
    model.load_state_dict(network().state_dict())
    assert_same(run(x), model(x))
    assert [len(program.inputs) for program in programs] == [1, 1, 1]


def test_a_program_is_freed_with_its_parameters(monkeypatch):
    programs, run = record_programs(monkeypatch), compiled(lambda model, x: model(x), freezing=True)
    first, second = network(), network()
    with torch.no_grad():
        for model in (second, first):
            run(model, torch.randn(3, 4))
    del model, second
    gc.collect()
    assert sys.getrefcount(programs[0]) == sys.getrefcount(programs[1]) - 1


def test_a_parameter_that_is_always_replaced_does_not_always_compile(monkeypatch):
    model, programs = network(), record_programs(monkeypatch)
    agrees = frozen(model)
    for _ in range(12):
        agrees()
        model[0].weight.data = model[0].weight.data + 0.1
    assert [len(program.inputs) for program in programs] == [1, 1, 2]
