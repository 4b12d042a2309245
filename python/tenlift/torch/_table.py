"""The translations of ATen ops."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from .._dtypes import NAMES

aten: Any = torch.ops.aten
prims: Any = torch.ops.prims

# PyTorch's dtypes have the same names as NumPy's.
DTYPES = {getattr(torch, numpy_name): name for numpy_name, name in NAMES.items()}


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
