"""A program's guard: the Python function that says whether the program serves a call.

The extension compares dtypes, shapes and structure itself. What else a trace relied on is written out here, such as
that `rate > 0` held or that `config.scale` was 2. Most programs rely on nothing else, and have no guard.
"""

import re
from collections.abc import Callable
from typing import Any

from . import _native

# The parameters are `o` and the position of a static argument, `n` and that of a number, and `s` and that of a size.
_VARIABLE = re.compile(r"(?<![.\w])[onsv]\d+\b")


def _broadcast(*sizes: int) -> int:
    return next((size for size in sizes if size != 1), 1)


class Guard:
    """The source of a guard, as it is written."""

    def __init__(self) -> None:
        # The bytes of the arrays that were copied, to be compared with.
        self.held_bytes = 0
        self._names: dict[str, Any] = {"__name__": __name__, "broadcast": _broadcast, "same": _native.same}
        # In order, each expression with its variable, and each condition with `None`.
        self._lines: dict[tuple[str, bool], str | None] = {}

    def constant(self, value: Any) -> str:
        """An expression for `value`."""
        if type(value) is int and abs(value) < 2**64:
            return f"({value})"
        name = f"c{len(self._names)}"
        self._names[name] = value
        return name

    def define(self, expression: str) -> str:
        """A variable for `expression`, which is evaluated only if a condition needs it."""
        return self._lines.setdefault((expression, False), f"v{len(self._lines)}") or ""

    def require(self, condition: str) -> None:
        """Has the guard fail unless `condition` holds. It fails too if that raises an exception."""
        self._lines[condition, True] = None

    def evaluate(self, expression: str, variables: dict[str, Any]) -> Any:
        """The value of an expression now."""
        return eval(expression, self._names, variables)

    def finish(self) -> tuple[Callable[..., bool] | None, list[int], list[int], list[int]]:
        """The guard, if there is a condition, and the positions of the statics, numbers and sizes that it takes."""
        needed: set[str] = set()
        body = []
        for (text, _), variable in reversed(self._lines.items()):
            if variable is None or variable in needed:
                needed.update(_VARIABLE.findall(text))
                body.append(f"  {variable} = {text}" if variable else f"  if not ({text}): return False")
        if not body:
            return None, [], [], []
        statics, numbers, sizes = (sorted(name for name in needed if name[0] == kind) for kind in "ons")
        head = f"def guard({', '.join(statics + numbers + sizes)}):\n try:"
        made: dict[str, Any] = {}
        exec("\n".join([head, *reversed(body), " except Exception: return False", " return True"]), self._names, made)
        positions = [[int(name[1:]) for name in names] for names in (statics, numbers, sizes)]
        return made["guard"], positions[0], positions[1], positions[2]
