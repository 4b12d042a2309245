"""`InferenceSession` beside ONNX Runtime's own, and what a file says about its model."""

import pickle

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
import tenlift as tl
from onnx_support import assert_same, model, session

PARSED = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 21], producer_name: "kiln", domain: "org.example", model_version: 4,
        doc_string: "Shifts.", metadata_props: ["labels": "cat, dög", "stride": "32"]>
    shift (float[batch,?,2] x, float[2] offset, int64 n) => (float[batch,?,2] y, int64 m) <float[2] offset = {1, 2}> {
        y = Add(x, offset) m = Neg(n) }""")
FILE = PARSED.SerializeToString()
FEED = {"x": np.ones((3, 1, 2), np.float32), "n": np.array(5)}


def test_a_session_describes_its_model_as_onnx_runtime_does():
    ours, theirs = tl.InferenceSession(FILE), session(FILE)
    for ports in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        found, expected = ([(it.name, it.type, it.shape) for it in getattr(each, ports)()] for each in (ours, theirs))
        assert found == expected
    for field, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), field)
    assert ours.get_providers() == theirs.get_providers()


def test_a_session_runs_as_onnx_runtime_does():
    ours, theirs = tl.InferenceSession(FILE), session(FILE)
    fed = {**FEED, "offset": np.float32([10, 20])}
    for names, feed in [(None, FEED), (["m", "y"], fed), ([], FEED), (["y"], {**FEED, "x": [[[1, 2]]]})]:
        assert_same(ours.run(names, feed), theirs.run(names, feed))
    for names, feed, message in [(["z"], FEED, "no output 'z'"), (None, {**fed, "k": FEED["n"]}, "no input `k`")]:
        with pytest.raises(tl.Error, match=message):
            ours.run(names, feed)
    with pytest.raises(tl.Error, match="offset"):
        ours.run(None, {**FEED, "offset": np.float32([1, 2, 3])})


@pytest.mark.parametrize("module", [tl, onnxruntime])
def test_options_are_taken_and_other_providers_passed_over(module, tmp_path):
    (tmp_path / "shift.onnx").write_bytes(FILE)
    options = module.SessionOptions()
    options.intra_op_num_threads, options.graph_optimization_level = 1, module.GraphOptimizationLevel.ORT_ENABLE_ALL
    with pytest.warns(UserWarning, match="CUDAExecutionProvider"):
        ours = tl.InferenceSession(tmp_path / "shift.onnx", options, [("CUDAExecutionProvider", {"device_id": 0})])
    assert (ours.get_providers(), ours._program.threads) == (["CPUExecutionProvider"], 1)


def test_metadata_and_optional_inputs_outlast_a_pickle(tmp_path):
    program = pickle.loads(pickle.dumps(tl.load(FILE)))
    program.save(tmp_path / "again.onnx")
    assert program.metadata == tl.load(tmp_path / "again.onnx").metadata == {"labels": "cat, dög", "stride": "32"}
    y, m = np.empty_like(FEED["x"]), np.empty((), np.int64)
    program.run_into({**FEED, "offset": np.float32([0, 3])}, [y, m])
    assert y[0, 0].tolist() == [1, 4]
    assert tl.load(b"graph(%x: f32[2]) { return %x }").metadata == {}


def test_a_scalar_may_be_fed_as_one_element():
    file, feed = model(21, "(float x) => (y) { y = Neg(x) }"), {"x": np.float32([2])}
    assert tl.InferenceSession(file).run(None, feed)[0] == session(file).run(None, feed)[0]
