"""The node tests of the ONNX standard. Each passes, or uses only ops that the docs list as refused."""

import copy
import os
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import pytest
import tenlift as tl
from onnx.backend.test.loader import load_model_tests

NAMES = "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64 FLOAT16 BFLOAT16 FLOAT DOUBLE"
DTYPES = {getattr(onnx.TensorProto, name) for name in NAMES.split()}
# Their expected values come from one particular random number generator.
RANDOM = ("test_bernoulli", "test_training_dropout", "test_random")
TABLES = (Path(__file__).parents[2] / "docs/onnx.md").read_text().split("| Family |")[1]
IMPORTED, REFUSED = (set(re.findall(r"`(\w+)`", part)) for part in TABLES.split("| Refused because of |"))
# The expected values of halves were computed in halves, step by step, and so are the less accurate.
FLOORS = {"float16": (2**-8, 1e-4), "bfloat16": (2**-6, 1e-3)}
EVERY = 1 if os.environ.get("TENLIFT_LONG") else 3


def array(value: Any) -> np.ndarray:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def in_scope(case: Any) -> bool:
    graph = case.model.graph
    return (
        all(port.type.tensor_type.elem_type in DTYPES for port in [*graph.input, *graph.output])
        and all(node.domain in ("", "ai.onnx", "ai.onnx.ml") for node in graph.node)
        and not case.name.startswith(RANDOM)
    )


def check(case: Any) -> None:
    if REFUSED & {node.op_type for node in case.model.graph.node}:
        with pytest.raises(tl.Error, match="unsupported ops"):
            tl.load(case.model.SerializeToString())
        return
    program = tl.load(case.model.SerializeToString())
    for inputs, outputs in case.data_sets:
        for got, want in zip(program(*map(array, inputs)), map(array, outputs), strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if want.dtype.kind in "biu":
                np.testing.assert_array_equal(got, want)
                continue
            rtol, atol = np.maximum((case.rtol, case.atol), FLOORS.get(want.dtype.name, (0, 1e-6)))
            if case.name.startswith(("test_dft", "test_stft")):  # zeros that come from cancellation
                atol = 1e-5 * np.abs(want).max()
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, atol)


@pytest.fixture(scope="module")
def cases() -> list[Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [case for case in load_model_tests(kind="node") if in_scope(case)]


def test_the_node_tests_pass(cases: list[Any]) -> None:
    """Of the cases that spell an op out as its function body, a run without `TENLIFT_LONG` takes every third."""
    assert len(cases) > 1500
    expanded = [case for case in cases if "_expanded" in case.name]
    failures = {}
    for case in [case for case in cases if "_expanded" not in case.name] + expanded[::EVERY]:
        try:
            check(case)
        except (AssertionError, tl.Error) as error:
            failures[case.name] = str(error)
    assert not failures


def lone_nodes(cases: list[Any]) -> list[Any]:
    """Copies of the cases that are one imported node: one for each op and set of attributes and inputs."""
    forms = {}
    for case in cases:
        node, *others = case.model.graph.node
        if not others and node.op_type in IMPORTED and "_expanded" not in case.name:
            form = (node.op_type, *map(bool, node.input), *(attribute.name for attribute in node.attribute))
            forms[form] = case
    return [copy.deepcopy(case) for case in forms.values()]


def test_defaults_may_be_spelt_out(cases: list[Any]) -> None:
    for case in lone_nodes(cases):
        (node,) = case.model.graph.node
        given = {attribute.name for attribute in node.attribute}
        schema = onnx.defs.get_schema(node.op_type, case.model.opset_import[0].version, node.domain)
        absent = [attribute.default_value for name, attribute in schema.attributes.items() if name not in given]
        if defaults := [default for default in absent if default.type]:
            node.attribute.extend(defaults)
            check(case)


def test_every_op_refuses_an_attribute_that_it_does_not_know(cases: list[Any]) -> None:
    by_op = {case.model.graph.node[0].op_type: case for case in lone_nodes(cases)}
    assert len(by_op) > 150
    for case in by_op.values():
        case.model.graph.node[0].attribute.append(onnx.helper.make_attribute("sideways", 1))
        with pytest.raises(tl.Error, match="`sideways` is not supported") as refusal:
            check(case)
        assert refusal.value.kind == "unsupported"


def test_every_op_of_the_standard_is_imported_or_listed_as_refused() -> None:
    assert {
        schema.name for schema in onnx.defs.get_all_schemas() if schema.domain in ("", "ai.onnx.ml")
    } <= IMPORTED | REFUSED
