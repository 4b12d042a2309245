#!/usr/bin/env python3
"""What speed.py leaves out: load time, peak memory, symbolic sizes, quantised weights, a cached token and f64.

Each measurement runs in a fresh process that imports only its own engine, and the two sides take turns.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
ROUNDS, SECONDS = 3, 0.5
Feed = dict[str, np.ndarray]


class Figures(NamedTuple):
    load: float  # seconds to the first result
    call: float  # seconds
    peak: float  # bytes that the process ever held


def alone(fn: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(fn, *args).result()


def export(folder: Path) -> dict[str, tuple[str, Feed]]:
    """Each model's file and inputs."""
    import onnx
    from engines import onnx_model
    from huggingface_hub import hf_hub_download
    from workloads import WORKLOADS

    models = {}
    for name in ("minilm", "resnet50", "distilgpt2"):
        (folder / name).mkdir(parents=True, exist_ok=True)
        models[name] = onnx_model(WORKLOADS[name][1](), folder / name)
    models["quantised"] = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), models["minilm"][1]
    if not (path := folder / "cached.onnx").exists():
        import cached_gpt
        from transformers import AutoModelForCausalLM

        cached_gpt.export(AutoModelForCausalLM.from_pretrained(cached_gpt.REPOSITORY), path)
    tokens, *cache = (port.name for port in onnx.load(path, load_external_data=False).graph.input)
    past = np.random.default_rng(0).standard_normal((len(cache), 1, 12, 128, 64), np.float32)
    models["token"] = str(path), {tokens: np.array([[42]]), **dict(zip(cache, past, strict=True))}
    return models


def measure(start: Callable[[], Callable[[], Any]]) -> Figures:
    began = time.perf_counter()
    call = start()
    call()
    load, times = time.perf_counter() - began, []
    while sum(times) < SECONDS or len(times) < 5:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return Figures(load, statistics.median(times), 1024 * int(peak.split()[1]))


def with_tenlift(path: str, feed: Feed, threads: int, fixed: bool = False) -> Figures:
    import tenlift

    def start() -> Callable[[], Any]:
        sizes = {}
        for port in tenlift.load(path).inputs if fixed else []:
            shape = zip(port.shape, feed[port.name].shape, strict=True)
            sizes |= {name: size for name, size in shape if isinstance(name, str)}
        program = tenlift.load(path, threads=threads, sizes=sizes)
        return lambda: program.run(feed)

    return measure(start)


def with_onnxruntime(path: str, feed: Feed, threads: int) -> Figures:
    import onnxruntime

    def start() -> Callable[[], Any]:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda: session.run(None, feed)

    return measure(start)


def square(engine: str, dtype: str) -> Figures:
    a, b = np.random.default_rng(0).standard_normal((2, 1024, 1024)).astype(dtype)
    if engine == "numpy":
        return measure(lambda: lambda: a @ b)
    import tenlift

    product = tenlift.jit(lambda a, b: a @ b)
    return measure(lambda: lambda: product(a, b))


def compare(title: str, *sides: tuple[Any, ...]) -> None:
    rounds = [[alone(*side) for side in sides] for _ in range(ROUNDS)]
    ours, theirs = (Figures(*map(min, zip(*side, strict=True))) for side in zip(*rounds, strict=True))
    units = zip(ours, theirs, (1e3, 1e3, 1e-6), strict=True)
    print(f"{title:42}" + "".join(f"{a * unit:9.1f} /{b * unit:7.1f}" for a, b, unit in units), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--folder", type=Path, default=ROOT / "target/models", help="where exported models are kept")
    args = parser.parse_args()
    models, threads = alone(export, args.folder), args.threads
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    print(f"{f'{threads} threads':42}{'first result, ms':>18}{'call, ms':>18}{'peak, MB':>18}")
    for name, model in models.items():
        compare(f"{name}: tenlift / ONNX Runtime", (with_tenlift, *model, threads), (with_onnxruntime, *model, threads))
    for name in ("minilm", "token"):
        symbolic = (with_tenlift, *models[name], threads)
        compare(f"{name}: symbolic / fixed sizes", symbolic, (*symbolic, True))
    for dtype in ("float32", "float64"):
        compare(f"1024 matmul, {dtype}: tenlift / NumPy", (square, "tenlift", dtype), (square, "numpy", dtype))


if __name__ == "__main__":
    main()
