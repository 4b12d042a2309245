"""Compiling ahead of time from Python. Each object is linked into a shared library, and called through `ctypes`."""

import ctypes
import subprocess

import numpy as np
import onnx
import onnx.parser
import pytest
import tenlift as tl


def call(folder, name, sizes, inputs, dtypes):
    library = folder / f"{name}.so"
    subprocess.run(["cc", "-shared", "-Wl,-z,text", folder / f"{name}.o", "-lm", "-o", library], check=True)
    library = ctypes.CDLL(str(library))

    def function(suffix, result=ctypes.c_int):
        found = getattr(library, f"{name}_{suffix}")
        found.restype = result
        return found

    def pointers(arrays):
        return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))

    sizes, shape = (ctypes.c_int64 * len(sizes))(*sizes), (ctypes.c_int64 * 32)()
    scratch = ctypes.create_string_buffer(function("scratch_bytes", ctypes.c_size_t)(sizes))
    rooms = [np.empty(function("output_bytes", ctypes.c_size_t)(sizes, at), np.uint8) for at in range(len(dtypes))]
    code = function("run")(sizes, pointers(inputs), pointers(rooms), scratch, None)
    assert code == 0, function("error_message", ctypes.c_char_p)(code)
    shapes = [shape[: function("output_shape")(sizes, scratch, at, shape)] for at in range(len(dtypes))]
    return [np.ndarray(shape, dtype, room) for shape, dtype, room in zip(shapes, dtypes, rooms, strict=True)]


def onnx_model(text):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    for position, node in enumerate(model.graph.node):
        node.name = f"node{position}"
    return model.SerializeToString()


def test_a_jitted_function_keeps_its_weights_and_options(tmp_path):
    weights = np.random.default_rng(0).standard_normal((16, 24), np.float32)
    layer = tl.jit(lambda x: (tl.tanh(tl.matmul(x, weights)), x * 1e-39), flush_subnormals=True)
    x = np.ones((3, 16), np.float32)
    tl.compile_to(layer.program(x), tmp_path, "layer")
    y, tiny = call(tmp_path, "layer", [], [x], "ff")
    np.testing.assert_allclose(y, np.tanh(x @ weights), atol=1e-5)
    assert not tiny.any()


def test_onnx_sizes_that_data_decides_within_a_bound(tmp_path):
    model = onnx_model("""g (float[N, M] x, int64[1] start, int64[1] stop, int64[1] k)
        => (int64[2, ?] at, float[?, M] rows, float[N, ?] best) {
            positive = Relu(x)
            at = NonZero(positive)
            rows = Slice(x, start, stop)
            best, where = TopK(x, k)
        }""")
    tl.compile_to(model, tmp_path / "made", sizes={"M": 4})
    x = np.random.default_rng(1).standard_normal((6, 4), np.float32)
    inputs = [x, np.array([-4]), np.array([2**63 - 1]), np.array([3])]
    at, rows, best = call(tmp_path / "made", "model", [6], inputs, "qff")
    np.testing.assert_array_equal(at, np.nonzero(x > 0))
    np.testing.assert_array_equal(rows, x[-4:])
    np.testing.assert_array_equal(best, -np.sort(-x)[:, :3])


def test_onnx_models_that_need_a_compiler_are_refused(tmp_path):
    unbounded = onnx_model("g (int64[1] n) => (float[?] y) { a = Abs(n) y = ConstantOfShape(a) }")
    with pytest.raises(tl.Error, match="node1.*has no known bound"):
        tl.compile_to(unbounded, tmp_path)
    specialised = onnx_model("g (float[3] x, int64[1] axes) => (float[?, ?] y) { y = Unsqueeze(x, axes) }")
    with pytest.raises(tl.Error, match="cannot compile ahead of time.*values of input `axes`.*`node0`"):
        tl.compile_to(specialised, tmp_path)
    assert not list(tmp_path.iterdir())


def test_another_processor_with_an_optional_feature(tmp_path):
    model = b"graph(%x: f32[N]) { %y = exp(%x) return %y }"
    tl.compile_to(model, tmp_path, target="aarch64-unknown-linux-gnu", isa="neon", features=["dotprod"])
    assert "for AArch64 with neon, dotprod." in (tmp_path / "model.h").read_text()
