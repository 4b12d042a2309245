"""A wrong rule fools the interpreter too, so no op may go without an outside reference.

The tests of the ops are watched as they run, and the last test of the session checks that none was left out.
"""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import op_reference
import pytest
import scipy
import tenlift as tl
import torch
from op_reference import as_tensor, close, integers, normal

TESTS = Path(__file__).parent
FILES = {*TESTS.glob("test_*_ops.py"), Path(__file__)}
# A case may name its own reference, as a Python expression over its inputs.
REFERENCES = {
    case.stem: found[1]
    for case in sorted(TESTS.parent.glob("ops/*.tl"))
    if (found := re.search(r"^# reference: (.+)$", case.read_text(), re.MULTILINE))
}


# The ops that have given a result with elements in this run, which then agreed with a reference.
COMPARED: set[str] = set()
# This module has hooks of its own.
pytest_plugins = [__name__]


def pytest_collection_modifyitems(items) -> None:
    items.sort(key=lambda item: item.name == test_every_op_is_compared_with_a_reference.__name__)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Labels the results of `op_reference.run`, and records the op of each that passes `assert_close`."""
    run, assert_close = op_reference.run, torch.testing.assert_close

    def labelling(name, /, *operands, **attributes):
        results = run(name, *operands, **attributes)
        for result in results:
            result.made_by = name
        return results

    def recording(found, expected, **options):
        assert_close(found, expected, **options)
        if hasattr(found, "made_by") and found.numel() and not hasattr(expected, "made_by"):
            COMPARED.add(found.made_by)

    with pytest.MonkeyPatch.context() as patch:
        if item.path in FILES:
            patch.setattr(op_reference, "run", labelling)
            patch.setattr(torch.testing, "assert_close", recording)
        return (yield)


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
    assert re.search(rf"= {op}\(", program.dump("graph")), "the case does not use its op"
    COMPARED.add(op)


def test_the_matrix_exponential_and_its_derivative() -> None:
    """Their other tests bound the error by the norm, in a way that is not recorded."""
    a, direction = normal(4, 4), normal(4, 4, seed=1)
    exponential, derivative = scipy.linalg.expm_frechet(a.numpy(), direction.numpy())
    close(exponential, "matrix_exp", a)
    close(derivative, "matrix_exp_frechet", a, direction)


def test_every_op_is_compared_with_a_reference(request) -> None:
    spec = "".join(path.read_text() for path in TESTS.parents[1].glob("crates/tenlift-ops/spec/*.toml"))
    ops = set(re.findall(r"^\[ops\.(\w+)\]", spec, re.MULTILINE))
    if request.config.option.keyword or not {item.path for item in request.session.items} >= FILES:
        # This run has left out some of the comparisons, so a new one makes them all.
        subprocess.run([sys.executable, "-m", "pytest", "-q", "-k", "", *sorted(FILES)], check=True)
        return
    missing = sorted(ops - COMPARED)
    assert ops and not missing, f"add a line `# reference: torch...` to the cases of {missing} in tests/ops"
