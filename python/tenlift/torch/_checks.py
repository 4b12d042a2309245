"""Finding the calls that eager PyTorch rejects.

Tracing checks less than the real kernels do: it lets through a product of mixed dtypes, or a fill value that overflows.
In place of a copy of each kernel's rules, the kernel itself is tried on tiny tensors of the same dtypes. A call that it
rejects is left to PyTorch, which then raises its own error.
"""

import functools
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Node
from torch.fx.node import map_aggregate, map_arg
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves

from ._sizes import SYMBOLIC, value_of

# The positional and keyword arguments of a call, with the values that they had when it was traced.
Arguments = tuple[Sequence[Any], Mapping[str, Any]]

# Eager has no kernel for these dtypes in many ops that mean something for them. That is no mistake in the call.
_NO_KERNEL = re.compile(r"not implemented for '(Half|BFloat16|UInt16|UInt32|UInt64)'")
_NARROW = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.float16)
_TINY = 2
_EXTREMES = {torch.SymInt: (2**62, -(2**62)), torch.SymFloat: (math.nan, 1e300, -1e300)}


def objection(op: Any, arguments: Arguments) -> str | None:
    """What eager says against a call, if anything."""
    error = _error(op, arguments, tiny=True) if _may_be_rejected(op, arguments) else None
    # Tiny tensors may not suit the other arguments, as with the groups of a convolution. The real sizes settle it.
    if error is not None and torch.Tag.pointwise not in op.tags:
        numbers = [it for each in tree_leaves(arguments) for it in (each.shape if torch.is_tensor(each) else [each])]
        depends_on_data = any(isinstance(each, SYMBOLIC) and each.node.hint is None for each in numbers)
        error = None if depends_on_data else _error(op, arguments, tiny=False)
    return None if error is None else f"eager rejects it: {error}".splitlines()[0]


def number_check(node: Node) -> tuple[Callable[..., None], list[Node]] | None:
    """For a call that eager rejects at some values of its symbolic numbers: a function of those that raises as eager
    does, and the nodes that give them."""
    op: Any = node.target
    scalars = _scalars(op, (node.args, node.kwargs))
    numbers = [each for each in scalars if isinstance(each, Node) and type(value_of(each)) in _EXTREMES]

    def given(values: Mapping[Node, Any]) -> Arguments:
        """The arguments, with 1 for each number that is not among `values`."""
        return map_arg((node.args, node.kwargs), lambda it: values.get(it, 1) if it in numbers else value_of(it))

    if not numbers or not _may_be_rejected(op, given({})) or _error(op, given({}), tiny=True):
        return None
    extremes = [{each: extreme} for each in numbers for extreme in _EXTREMES[type(value_of(each))]]
    if not any(_error(op, given(extreme), tiny=True) for extreme in extremes):
        return None

    @functools.lru_cache(maxsize=1024)
    def remembered(values: tuple[Any, ...]) -> None:
        if error := _error(op, given(dict(zip(numbers, values, strict=True))), tiny=True):
            raise error

    def check(*values: Any) -> None:
        remembered(values)

    return check, numbers


def guard_numbers(op: Any, arguments: Arguments) -> None:
    """Makes Dynamo trace again if a symbolic integer of a call leaves the range of the first operand's dtype."""
    first = next(iter(arguments[0]), None)
    if not isinstance(first, torch.Tensor) or first.dtype not in _NARROW:
        return
    limits = torch.finfo(first.dtype) if first.is_floating_point() else torch.iinfo(first.dtype)
    for number in _scalars(op, arguments):
        # Deciding a comparison records a guard, and so does asking for the value.
        if isinstance(number, torch.SymInt) and number.node.hint is not None:
            _ = int(limits.min) <= number <= int(limits.max) or int(number)


def _scalars(op: Any, arguments: Arguments) -> list[Any]:
    """The arguments that the schema calls a `Scalar`."""
    parameters = op._schema.arguments if isinstance(op, OpOverload) else []
    given = {**dict(zip((each.name for each in parameters), arguments[0], strict=False)), **arguments[1]}
    return [given[each.name] for each in parameters if "number" in str(each.type) and each.name in given]


def _may_be_rejected(op: Any, arguments: Arguments) -> bool:
    """Whether a call is worth a trial. One with no numbers and a single float dtype is not."""
    if not isinstance(op, OpOverload) or op.namespace != "aten" or op.is_view:
        return False
    # The numbers of `arange` are its size, so it has no tiny form. Autograd writes the calls of backward ops, and the
    # statistics that they take may be traced with other dtypes than eager gives them.
    if op.__name__.startswith("arange") or "backward" in op.__name__:
        return False
    tensors = list(filter(torch.is_tensor, tree_leaves(arguments)))
    if any(each.device.type != "cpu" or each.layout != torch.strided or each.is_nested for each in tensors):
        return False
    dtypes = {each.dtype for each in tensors}
    if torch.Tag.pointwise in op.tags and any(isinstance(each, bool) for each in arguments[0]):
        return True
    return len(dtypes) > 1 or any(not dtype.is_floating_point for dtype in dtypes) or bool(_scalars(op, arguments))


def _error(op: Any, arguments: Arguments, tiny: bool) -> Exception | None:
    """What `op` raises for made-up tensors: ones, which can divide or be pivots, or else zeros, which can index."""
    takes_ones = "divide" in op.__name__ or op.__name__.startswith(("linalg_lu_", "lu_"))
    make = torch.ones if torch.Tag.pointwise in op.tags or takes_ones else torch.zeros

    def sample(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return make(shape(value.shape), dtype=value.dtype, device="cpu")
        if isinstance(value, SYMBOLIC):
            return value.node.pytype(_TINY) if value.node.hint is None else value.node.hint
        return value

    def shape(sizes: Sequence[Any]) -> list[int]:
        return [min(sample(size), _TINY) if tiny else sample(size) for size in sizes]

    shapes = {at for at, each in enumerate(op._schema.arguments) if each.name in ("size", "normalized_shape")}
    with _disable_current_modes(), torch._C._DisableAutocast(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        args: Any = [
            shape(each) if at in shapes and isinstance(each, list) else each for at, each in enumerate(arguments[0])
        ]
        try:
            op(*map_aggregate(args, sample), **map_aggregate(dict(arguments[1]), sample))
        except (RuntimeError, TypeError, ValueError, IndexError, OverflowError) as error:
            return None if _NO_KERNEL.search(str(error)) else error
    return None
