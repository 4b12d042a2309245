#!/usr/bin/env python3
"""What speed.py leaves out of the torch.compile backend: training steps, and the time to a model's first result."""

from __future__ import annotations

import argparse
import copy
import os
import statistics
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from models import alone
from torch import Tensor, nn
from workloads import WORKLOADS

ROUNDS, STEPS = 5, 5
OPTIONS = {"tenlift": {"fallback": False}}


def transformer() -> tuple[nn.Module, Tensor]:
    layers = (nn.TransformerEncoderLayer(128, 4, 512, 0.0, "gelu", batch_first=True) for _ in range(2))
    model = nn.Sequential(nn.Embedding(1000, 128), *layers, nn.Flatten(), nn.Linear(64 * 128, 10))
    return model, torch.randint(0, 1000, (16, 64))


def convolutional() -> tuple[nn.Module, Tensor]:
    def block(inputs: int, outputs: int, stride: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]

    body = [*block(3, 32, 1), *block(32, 32, 1), nn.MaxPool2d(2), *block(32, 64, 1), *block(64, 128, 2)]
    return nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)), torch.randn(32, 3, 32, 32)


def stepper(model: nn.Module, x: Tensor, backend: str | None) -> Callable[[], float]:
    """A function that takes one step on its own copy of the model, and gives the seconds that it took."""
    model, labels = copy.deepcopy(model), torch.arange(len(x)) % 10
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    run = torch.compile(model, backend=backend, options=OPTIONS.get(backend), dynamic=False) if backend else model

    def step() -> float:
        began = time.perf_counter()
        optimizer.zero_grad()
        F.cross_entropy(run(x), labels).backward()
        optimizer.step()
        return time.perf_counter() - began

    return step


def training(make: Callable[[], tuple[nn.Module, Tensor]], threads: int) -> list[float]:
    torch.set_num_threads(threads)
    model, x = make()
    steps = [stepper(model, x, backend) for backend in ("tenlift", "inductor", None)]
    rounds = [[statistics.median(step() for _ in range(STEPS)) for step in steps] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def first_result(name: str, backend: str, threads: int) -> float:
    """With nothing on the PATH, so with no C++ compiler."""
    os.environ["PATH"] = ""
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    work = WORKLOADS[name][1]()
    expected = work.fn(*work.args)
    began = time.perf_counter()
    result = torch.compile(work.fn, backend=backend, options=OPTIONS.get(backend))(*work.args)
    seconds = time.perf_counter() - began
    if not (result - expected).abs().max() <= work.tolerance * expected.abs().max():
        raise ValueError(f"{backend} gives a wrong result for {name}")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    threads = parser.parse_args().threads
    print("A training step, ms: tenlift, Inductor, eager")
    for make in (transformer, convolutional):
        print(f"{make.__name__:16}" + "".join(f"{1e3 * it:8.1f}" for it in alone(training, make, threads)), flush=True)
    print("The first result, s: tenlift, aot_eager")
    for name in ("minilm", "resnet50", "distilgpt2"):
        rounds = [[alone(first_result, name, it, threads) for it in ("tenlift", "aot_eager")] for _ in range(2)]
        print(f"{name:16}" + "".join(f"{min(times):8.2f}" for times in zip(*rounds, strict=True)), flush=True)


if __name__ == "__main__":
    main()
