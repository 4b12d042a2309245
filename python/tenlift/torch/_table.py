"""The translations of ATen ops."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from ._random import draws

aten: Any = torch.ops.aten
prims: Any = torch.ops.prims

DTYPES = {
    torch.bool: "bool",
    torch.uint8: "u8",
    torch.uint16: "u16",
    torch.uint32: "u32",
    torch.uint64: "u64",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.complex64: "c64",
    torch.complex128: "c128",
}


@dataclass(frozen=True)
class Result:
    """The type that PyTorch gives a result: tenlift's name for the dtype, and a shape that may be symbolic."""

    dtype: str
    shape: tuple[Any, ...]


Translation = TypeVar("Translation", bound=Callable[..., Any])

TRANSLATIONS: dict[Any, Callable[..., Any]] = {}
# The ATen ops whose translations hold for complex tensors too, by name.
TAKES_COMPLEX: set[str] = set()


def translates(*ops: Any) -> Callable[[Translation], Translation]:
    """Makes the decorated function the translation of these overloads, such as `torch.ops.acme.swish.default`.

    It is called with the `Result` that is expected (or a list, for several), and then every argument of the op's schema
    in order, with tensors as traced values. The options of new tensors, such as `dtype` and `device`, are left out of
    ATen's ops. What it returns is cast and broadcast to what is expected. If it raises `tenlift.Error`, or gives `None`
    for a result that is used, the op is left to PyTorch.
    """

    def register(translation: Translation) -> Translation:
        for op in ops:
            overloads = [getattr(op, name) for name in op.overloads()] if hasattr(op, "overloads") else [op]
            TRANSLATIONS.update(dict.fromkeys(overloads, translation))
        return translation

    return register


def is_random(op: Any) -> bool:
    """Whether `op` draws from PyTorch's generator. Attention is tagged so, but on a CPU has no dropout."""
    return draws(op) and op not in TRANSLATIONS
