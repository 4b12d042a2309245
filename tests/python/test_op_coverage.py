"""A wrong rule fools the interpreter too, so no op may go without an outside reference."""

import re
from pathlib import Path

import numpy as np
import pytest
import scipy
import tenlift as tl
import torch
from op_reference import as_tensor, integers, normal

TESTS = Path(__file__).parent
# A case may name its own reference, as a Python expression over its inputs.
REFERENCES = {
    case.stem: found[1]
    for case in sorted(TESTS.parent.glob("ops/*.tl"))
    if (found := re.search(r"^# reference: (.+)$", case.read_text(), re.MULTILINE))
}


def test_every_op_is_compared_with_a_reference() -> None:
    spec = "".join(path.read_text() for path in TESTS.parents[1].glob("crates/tenlift-ops/spec/*.toml"))
    ops = set(re.findall(r"^\[ops\.(\w+)\]", spec, re.MULTILINE))
    tests = "".join(path.read_text() for path in TESTS.glob("test_*_ops.py"))
    # A table names an op in a string, or as a keyword.
    named = set(" ".join(re.findall(r'"([\w ]+)"', tests)).split()) | set(re.findall(r"(\w+)=(?:torch|F)\.", tests))
    missing = sorted(ops - named - REFERENCES.keys())
    assert ops and not missing, f"add a line `# reference: torch...` to the cases of {missing} in tests/ops"


@pytest.mark.parametrize("op", REFERENCES)
def test_a_case_agrees_with_its_reference(op) -> None:
    program, inputs = tl.load(TESTS.parent / f"ops/{op}.tl"), {}
    for seed, port in enumerate(program.inputs):
        shape = [37 if isinstance(size, str) else size for size in port.shape]
        floats = 3 * normal(*shape, dtype=torch.float32, seed=seed)
        inputs[port.name] = floats if port.dtype == np.float32 else integers(-9, 9, *shape, dtype=torch.int32)
    expected = eval(REFERENCES[op], {"torch": torch, "np": np, "scipy": scipy, **inputs})
    expected = expected if isinstance(expected, tuple) else [expected]
    torch.testing.assert_close(
        [as_tensor(each) for each in program.run(inputs).values()], list(map(as_tensor, expected)), equal_nan=True
    )
