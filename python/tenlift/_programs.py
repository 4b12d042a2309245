"""Loading programs, and the records that describe one."""

import os
from collections.abc import Callable, Mapping, Sequence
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
    loaded = _with_sizes(_read(model, external_data), sizes)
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


def compile_to(
    model: str | os.PathLike[str] | bytes | Program,
    directory: str | os.PathLike[str],
    name: str = "model",
    *,
    sizes: Mapping[str, int] | None = None,
    hints: Mapping[str, int] | None = None,
    isa: str | None = None,
    target: str | None = None,
    features: Sequence[str] | None = None,
    flush_subnormals: bool | None = None,
    winograd: bool | None = None,
    seed: int | None = None,
    schedules: Mapping[str, str] | None = None,
    external_data: Mapping[str, bytes] | None = None,
) -> None:
    """Compiles a model ahead of time, to the C header `name.h` and the object file `name.o` in `directory`.

    The model is what `load` takes, or a program, such as `program(...)` of a jitted function. A program's own options
    hold unless they are given here. `features` are those beyond the tier's own that the processor must have:
    avx512vnni, dotprod or i8mm. The other options are those of `load`.
    """
    loaded, options = model._source if isinstance(model, Program) else (_read(model, external_data), {})
    given = {
        "hints": hints and dict(hints),
        "isa": isa,
        "target": target,
        "features": features,
        "flush_subnormals": flush_subnormals,
        "winograd": winograd,
        "seed": seed,
        "schedules": schedules and dict(schedules),
    }
    options |= {option: value for option, value in given.items() if value is not None}
    _with_sizes(loaded, sizes).compile_to(directory, name, options)


def _read(model: str | os.PathLike[str] | bytes, external_data: Mapping[str, bytes] | None) -> Model:
    external = {name: bytes(contents) for name, contents in (external_data or {}).items()}
    if isinstance(model, bytes | bytearray | memoryview):
        return Model.from_bytes(bytes(model), external)
    if isinstance(model, str | os.PathLike):
        return Model.from_path(model, external)
    raise Error(f"a model is a path or bytes, not {type(model).__name__}", "input")


def _with_sizes(model: Model, sizes: Mapping[str, int] | None) -> Model:
    if not sizes:
        return model
    if not all(isinstance(size, int | np.integer) and 0 <= size < 2**63 for size in sizes.values()):
        raise Error(f"the sizes {sizes} must be whole numbers that are not negative", "input")
    return model.with_sizes(dict(sizes))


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
