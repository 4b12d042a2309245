"""`torch.cond` and `torch.while_loop`. Their subgraphs arrive as functions of traced values."""

from typing import Any

import torch

import tenlift as tl

from .._table import translates
from ._support import cast, refuse, reshaped


def _truth(value: Any) -> Any:
    return reshaped(cast(value, "bool"), [])


@translates(torch.ops.higher_order.cond)
def cond(_: Any, predicate: Any, if_true: Any, if_false: Any, operands: Any) -> Any:
    def run(branch: Any) -> list[Any]:
        results = list(branch(*operands))
        if not all(isinstance(result, tl.Tracer) for result in results):
            refuse("a branch gives something other than tensors")
        return results

    return tl.cond(_truth(predicate), lambda: run(if_true), lambda: run(if_false))


@translates(torch.ops.higher_order.while_loop)
def while_loop(_: Any, condition: Any, body: Any, carried: Any, captured: Any) -> Any:
    if not all(isinstance(value, tl.Tracer) for value in carried):
        refuse("the loop carries something other than tensors")
    return tl.while_loop(
        lambda state: _truth(condition(*state, *captured)), lambda state: list(body(*state, *captured)), list(carried)
    )
