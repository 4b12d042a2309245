"""Loading programs, and the records that describe one."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import _dtypes
from ._errors import Error
from ._native import Model, Program


class Port(NamedTuple):
    """An input or an output. A symbolic size is a string. What is not known before a call is `None`."""

    name: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str, ...] | None


@dataclass(frozen=True)
class KernelProfile:
    """What all the launches of one kernel cost in one call."""

    name: str
    ops: list[str]
    launches: int
    seconds: float
    operations: int
    bytes: int
    tasks: int


@dataclass(frozen=True)
class Profile:
    """The seconds that each stage of the compiler took, and the kernels of a call, the costliest first."""

    stages: dict[str, float]
    kernels: list[KernelProfile]
    scratch_bytes: int
    #: For 2, 4 and so on up to 128 threads, the most that the kernels' tasks let them gain over one.
    speedup_bounds: dict[int, float]


def load(
    model: str | os.PathLike[str] | bytes,
    threads: int | None = None,
    *,
    sizes: Mapping[str, int] | None = None,
    hints: Mapping[str, int] | None = None,
    isa: str | None = None,
    target: str | None = None,
    flush_subnormals: bool = False,
    winograd: bool | None = None,
    seed: int | None = None,
    schedules: Mapping[str, str] | None = None,
    host_functions: Mapping[str, Callable[..., Any]] | None = None,
    external_data: Mapping[str, bytes] | None = None,
) -> Program:
    """Compiles an `.onnx` model or a `.tl` text graph, from its path or its bytes.

    One compilation serves every value of the symbolic sizes. `sizes` fixes some, and `hints` gives likely values to
    tune for. `isa` is portable, avx2, avx512, neon or native. A program for another `target`, or for an `isa` that the
    processor lacks, can be dumped, but not run.
    `seed` makes the model's random ops repeat their numbers from one load to the next.
    `schedules` gives kernels, by name, the steps to take in place of those that a dump shows for them.
    `host_functions` serve the graph's host calls: each takes NumPy arrays, and gives one or a tuple.
    `external_data` holds the contents of an ONNX model's weight files by name, which are then not read from disk.
    """
    external = {name: bytes(contents) for name, contents in (external_data or {}).items()}
    if isinstance(model, bytes | bytearray | memoryview):
        loaded = Model.from_bytes(bytes(model), external)
    elif isinstance(model, str | os.PathLike):
        loaded = Model.from_path(model, external)
    else:
        raise Error(f"a model is a path or bytes, not {type(model).__name__}", "input")
    if sizes:
        if not all(isinstance(size, int | np.integer) and 0 <= size < 2**63 for size in sizes.values()):
            raise Error(f"the sizes {sizes} must be whole numbers that are not negative", "input")
        loaded = loaded.with_sizes(dict(sizes))
    options = {
        "threads": threads,
        "hints": dict(hints or {}),
        "isa": isa,
        "target": target,
        "flush_subnormals": flush_subnormals,
        "winograd": winograd,
        "seed": seed,
        "schedules": dict(schedules or {}),
        "host_functions": dict(host_functions or {}),
    }
    return loaded.compile(options, target is None)


def unpickle(model: bytes, options: dict[str, Any]) -> Program:
    """Stored pickles call this by its module and name, so neither may change. A new layout needs a new function."""
    return Model.from_bytes(model, {}).compile(options, False)


def port(name: str, dtype: str | None, shape: list[tuple[int | None, str]] | None) -> Port:
    sizes = None if shape is None else tuple(text if size is None else size for size, text in shape)
    return Port(name, None if dtype is None else _dtypes.from_name(dtype), sizes)


def profile(
    stages: list[tuple[str, float]], kernels: list[Any], scratch_bytes: int, bounds: list[tuple[int, float]]
) -> Profile:
    return Profile(dict(stages), [KernelProfile(*kernel) for kernel in kernels], scratch_bytes, dict(bounds))
