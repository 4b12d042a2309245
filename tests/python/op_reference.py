"""Running one op, and holding its results to those of an outside reference."""

from __future__ import annotations

import functools
import zlib
from typing import Any

import numpy as np
import tenlift as tl
import torch
from tenlift._registry import apply

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
WIDE_UNSIGNED = [torch.uint16, torch.uint32, torch.uint64]
DTYPES = [torch.bool, *INTEGERS, *FLOATS]


def normal(*shape: int, dtype: torch.dtype = torch.float64, seed: int = 0) -> torch.Tensor:
    """Seeded by its shape, so that a case does not depend on those before it."""
    generator = torch.Generator().manual_seed(zlib.crc32(repr((shape, seed)).encode()))
    return torch.randn(shape, generator=generator, dtype=torch.float64).to(dtype)


def integers(low: int, high: int, *shape: int, dtype: torch.dtype = torch.int64) -> torch.Tensor:
    generator = torch.Generator().manual_seed(zlib.crc32(repr((shape, low, high)).encode()))
    return torch.randint(low, high, shape, generator=generator).to(dtype)


def as_tensor(array: Any) -> torch.Tensor:
    if isinstance(array, torch.Tensor):
        return array
    array = np.array(array)
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def run(name: str, *operands: Any, **attributes: Any) -> list[torch.Tensor]:
    """The results of one op. Tensors, alone or in a list, are the function's inputs, and all else is constant."""
    items = [item for operand in operands for item in (operand if isinstance(operand, list) else [operand])]

    def function(*inputs: Any) -> Any:
        remaining = iter(inputs)

        def traced(operand: Any) -> Any:
            if isinstance(operand, list):
                return [traced(item) for item in operand]
            return next(remaining) if isinstance(operand, torch.Tensor) else operand

        # The package's functions of these two names are NumPy's.
        call = functools.partial(apply, name) if name in ("pad", "sign") else getattr(tl, name)
        return call(*map(traced, operands), **attributes)

    results = tl.jit(function)(*(item for item in items if isinstance(item, torch.Tensor)))
    return [as_tensor(result) for result in (results if isinstance(results, (list, tuple)) else [results])]


def agree(expected: Any, name: str, *operands: Any, ulps: float = 0, floor: float = 0, **attributes: Any) -> None:
    """Asserts that the op gives `expected`: the same dtypes and shapes, and floats within `ulps` units of relative
    precision. An element smaller than `floor` is allowed the error of one that large, for sums that cancel."""
    wanted = [as_tensor(each) for each in (expected if isinstance(expected, (list, tuple)) else [expected])]
    found = run(name, *operands, **attributes)
    assert len(found) == len(wanted)
    for result, reference in zip(found, wanted, strict=False):
        rtol = atol = 0.0
        if reference.is_floating_point() or reference.is_complex():
            limits = torch.finfo(reference.dtype)
            rtol = ulps * limits.eps
            atol = rtol * max(floor, limits.smallest_normal)
        shapes = [getattr(operand, "shape", operand) for operand in operands]
        note = f"{name} of {shapes} with {attributes}"
        torch.testing.assert_close(
            result, reference, rtol=rtol, atol=atol, equal_nan=True, msg=lambda text, note=note: f"{note}: {text}"
        )


def close(expected: Any, name: str, *operands: Any, **attributes: Any) -> None:
    """As `agree`, for sums of a few hundred terms near 1, in any order."""
    agree(expected, name, *operands, ulps=256, floor=1, **attributes)
