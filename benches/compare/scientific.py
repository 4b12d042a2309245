#!/usr/bin/env python3
"""Time linear algebra and Fourier transforms beside NumPy and SciPy, in one run, after checking every result."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.fft
import scipy.linalg
import tenlift as tl

ROUNDS, ROUND_SECONDS = 3, 0.03
SETTLE_SECONDS = 0.15  # lets the last engine's spinning threads fall asleep

Function = Callable[..., Any]
# What tenlift, NumPy and SciPy each call, and the inputs.
Workload = tuple[Function, Function, Function, list[np.ndarray]]


def normal(*shape: int, dtype: Any = np.float64) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def positive(size: int) -> np.ndarray:
    root = normal(size, size)
    return root @ root.T / size + np.eye(size)


def linear(name: str, *inputs: np.ndarray) -> Workload:
    def unchecked(*given: np.ndarray) -> Any:
        return getattr(scipy.linalg, name)(
            *given, check_finite=False, **({"lower": True} if name == "cholesky" else {})
        )

    return getattr(tl.linalg, name), getattr(np.linalg, name), unchecked, list(inputs)


def solves(count: int, size: int) -> Workload:
    return linear("solve", normal(count, size, size), normal(count, size, 1))


def fourier(name: str, x: np.ndarray) -> Workload:
    return getattr(tl.fft, name), getattr(np.fft, name), lambda x: getattr(scipy.fft, name)(x, workers=-1), [x]


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "solve 10000 of 4x4": lambda: solves(10000, 4),
    "solve 2000 of 16x16": lambda: solves(2000, 16),
    "solve 1024": lambda: linear("solve", positive(1024), normal(1024, 1)),
    "cholesky 1024": lambda: linear("cholesky", positive(1024)),
    "qr 256": lambda: linear("qr", normal(256, 256)),
    "eigh 256": lambda: linear("eigh", positive(256)),
    "svd 256": lambda: linear("svd", normal(256, 256)),
    "rfft 1000 of 512, f32": lambda: fourier("rfft", normal(1000, 512, dtype=np.float32)),
    "rfft 1000 of 512, f64": lambda: fourier("rfft", normal(1000, 512)),
    "fft 100 of 1009, c128": lambda: fourier("fft", normal(100, 2018).view(complex)),
    "fft 1048576, c64": lambda: fourier("fft", normal(2 << 20, dtype=np.float32).view(np.complex64)),
}


def sizes(results: Any) -> list[np.ndarray]:
    """The absolute values of the results, since the sign of an eigenvector is free."""
    return [abs(each) for each in (results if isinstance(results, tuple) else [results])]


def least_seconds(function: Function, inputs: list[np.ndarray]) -> float:
    time.sleep(SETTLE_SECONDS)
    times: list[float] = []
    while len(times) < 2 or sum(times) < ROUND_SECONDS:
        began = time.perf_counter()
        function(*inputs)
        times.append(time.perf_counter() - began)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a part of the names of the workloads to run")
    pattern = parser.parse_args().pattern
    print("| Workload | tenlift, ms | NumPy | SciPy | Faster peer / tenlift |\n|---|--:|--:|--:|--:|")
    for name in (name for name in WORKLOADS if pattern in name):
        ours, *peers, inputs = WORKLOADS[name]()
        engines = [tl.jit(ours), *peers]
        for found, expected in zip(sizes(engines[0](*inputs)), sizes(peers[0](*inputs)), strict=True):
            np.testing.assert_allclose(found, expected, atol=np.finfo(expected.dtype).eps ** 0.5 * expected.max())
        times = 1e3 * np.min([[least_seconds(engine, inputs) for engine in engines] for _ in range(ROUNDS)], axis=0)
        print(
            f"| {name} | {' | '.join(f'{each:.2f}' for each in times)} | {min(times[1:]) / times[0]:.2f} |", flush=True
        )


if __name__ == "__main__":
    main()
