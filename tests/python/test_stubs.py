"""The type stubs say what the package does. `python tests/python/test_stubs.py` writes those of the ops afresh."""

import ast
import inspect
from pathlib import Path

from tenlift import _native, _ops, _registry

PACKAGE = Path(__file__).parents[2] / "python" / "tenlift"
ANNOTATIONS = {
    "Tensors": "Sequence[Any]",
    "Int": "int",
    "Axis": "int",
    "Ints": "int | Sequence[int]",
    "Axes": "int | Sequence[int]",
    "Size": "int | Size",
    "Sizes": "int | Size | Sequence[int | Size]",
    "Bool": "_Bool",
    "Float": "float",
    "Floats": "float | Sequence[float]",
    "Scalar": "float",
    "Str": "str",
    "Choice": "str",
}
HEAD = """\
# Made from the ops' definitions by tests/python/test_stubs.py.
# fmt: off
from builtins import bool as _Bool
from collections.abc import Sequence
from typing import Any

from ._size import Size

"""


def stubs_of_ops() -> str:
    text = HEAD
    for op in (_registry.OPS[name] for name in _ops.__all__):
        parameters: list[str] = []
        for own, python in zip(op.parameters, _registry.signature(op).parameters.values(), strict=True):
            if python.kind == inspect.Parameter.KEYWORD_ONLY and "*" not in parameters:
                parameters.append("*")
            annotation = ANNOTATIONS.get(own.kind.split("(")[0], "Any")
            if own.has_default and own.default is None and annotation != "Any":
                annotation += " | None"
            parameters.append(f"{own.name}: {annotation}" + (f" = {python.default!r}" if own.has_default else ""))
        text += f'def {op.name}({", ".join(parameters)}) -> Any:\n    """{op.doc}"""\n'
    return text


def test_the_stubs_of_the_ops_are_current() -> None:
    assert (PACKAGE / "_ops.pyi").read_text() == stubs_of_ops()


def test_the_stubs_of_the_extension_name_all_that_it_has() -> None:
    def public(names: object) -> set[str]:
        return {name for name in names if not name.startswith("_")}

    def defined(body: list[ast.stmt]) -> dict[str, ast.stmt]:
        return {it.name: it for it in body if isinstance(it, ast.ClassDef | ast.FunctionDef)}

    stubs = defined(ast.parse((PACKAGE / "_native.pyi").read_text()).body)
    assert public(stubs) == public(vars(_native))
    for name, stub in stubs.items():
        if isinstance(stub, ast.ClassDef):
            assert public(defined(stub.body)) == public(vars(getattr(_native, name))), name


if __name__ == "__main__":
    (PACKAGE / "_ops.pyi").write_text(stubs_of_ops())
