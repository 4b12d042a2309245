"""A wrong rule fools the interpreter too, so no op may go without an outside reference."""

import re
from pathlib import Path

TESTS = Path(__file__).parent


def test_every_op_is_compared_with_a_reference() -> None:
    spec = "".join(path.read_text() for path in TESTS.parents[1].glob("crates/tenlift-ops/spec/*.toml"))
    ops = set(re.findall(r"^\[ops\.(\w+)\]", spec, re.MULTILINE))
    tests = "".join(path.read_text() for path in TESTS.glob("test_*_ops.py"))
    # A table names an op in a string, or as a keyword.
    named = set(" ".join(re.findall(r'"([\w ]+)"', tests)).split()) | set(re.findall(r"(\w+)=(?:torch|F)\.", tests))
    assert ops and not ops - named, f"add {sorted(ops - named)} to tests/python/test_*_ops.py"
