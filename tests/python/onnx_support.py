"""What the ONNX tests share: ONNX Runtime as the reference."""

from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime

onnxruntime.set_default_logger_severity(4)


def model(opset: int, text: str, ml: int = 3) -> bytes:
    """A file from a graph in the standard's text format. The types of its outputs are left open."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1, "ai.onnx.ml" : {ml}]>'
    parsed = onnx.parser.parse_model(f"{header} main {text}")
    for output in parsed.graph.output:
        output.ClearField("type")
    return bytes(parsed.SerializeToString())


def session(model: bytes | Path | str) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def assert_same(found: list[np.ndarray], expected: list[np.ndarray], tolerance: float = 1e-5) -> None:
    """Integers are equal, and floats within `tolerance` of the largest finite one that is expected."""
    for got, want in zip(found, expected, strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            largest = np.abs(want[np.isfinite(want)]).max(initial=0)
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * float(largest))
        else:
            np.testing.assert_array_equal(got, want)
