"""The record of ops that ran in PyTorch because they could not be compiled."""

import warnings
from typing import NamedTuple

from .._errors import Error


class Fallback(NamedTuple):
    """An op that runs in PyTorch, why it does, and the line of the first code that was seen to use it."""

    op: str
    reason: str
    source: str


_seen: dict[tuple[str, str], Fallback] = {}


def fallbacks() -> list[Fallback]:
    """The ops that have been left to PyTorch in this process."""
    return list(_seen.values())


def report(found: list[Fallback], allowed: bool) -> None:
    """Warns once of each op; or, unless fallback is `allowed`, refuses them."""
    if found and not allowed:
        lines = {f"{each.op}: {each.reason}": each.source for each in reversed(found)}
        listed = "; ".join(f"{line} ({source})" if source else line for line, source in reversed(lines.items()))
        raise Error(f"fallback is off, and this cannot be compiled: {listed}", "unsupported")
    for each in found:
        if not any(op == each.op for op, _ in _seen):
            warnings.warn(f"tenlift runs {each.op} in PyTorch: {each.reason}", stacklevel=2)
        _seen.setdefault((each.op, each.reason), each)
