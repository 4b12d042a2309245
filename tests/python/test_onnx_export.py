"""Exported graphs pass the standard's full check, and give our results in ONNX Runtime."""

import math
from pathlib import Path

import numpy as np
import onnx
import pytest
import tenlift as tl
from onnx_support import assert_same, session

CASES = sorted((Path(__file__).parents[1] / "ops").glob("*.tl"))
# ONNX has no factorisations, and no op that makes the complex results of these cases.
NOT_IN_ONNX = {"cholesky", "cholesky_rows", "lu", "solve", "solve_triangular", "inv", "slogdet", "qr", "eigh", "svd"}
NOT_IN_ONNX |= {"complex", "conj", "dft"}


def check(program: tl.Program, folder: Path, tolerance: float = 1e-5) -> onnx.ModelProto:
    path, generator = folder / "model.onnx", np.random.default_rng(0)
    program.save(path)
    onnx.checker.check_model(path, full_check=True)
    reference = session(path)
    for symbol in (4, 7):
        inputs = {}
        for name, dtype, shape in program.inputs:
            sizes = [symbol if isinstance(size, str) else size for size in shape]
            values = generator.uniform(-2, 2, sizes) if dtype.kind == "f" else generator.integers(-3, 40, sizes)
            inputs[name] = np.asarray(values).astype(dtype)
        assert_same(reference.run(None, inputs), list(program.run(inputs).values()), tolerance)
    return onnx.load(path)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_each_op(case: Path, tmp_path: Path) -> None:
    if case.stem in NOT_IN_ONNX:
        with pytest.raises(tl.Error, match="no translation to ONNX"):
            tl.load(case).save(tmp_path / "model.onnx")
    else:
        check(tl.load(case), tmp_path)


@pytest.mark.parametrize("dtype", ["u8", "i8", "i16", "u16", "u32", "i64", "f16", "f64"])
def test_dtypes_that_runtimes_do_not_compute_in(dtype: str, tmp_path: Path) -> None:
    text = f"""graph(%x: {dtype}[N, 3], %y: {dtype}[3]) {{
        %p = multiply(%x, %y) %q = multiply(%p, %p) %c = less(%q, %x) %n = negative(%q) %w = where(%c, %p, %n)
        %m = max(%w, axis=0) %d = matmul(%w, %y) %f = flip(%w) %e = maximum(%c, %c) return %m, %d, %f, %e }}"""
    check(tl.load(text.encode()), tmp_path, 1e-3 if dtype == "f16" else 1e-12)


def test_per_sample_gradients(tmp_path: Path) -> None:
    def loss(weight: tl.Tracer, x: tl.Tracer) -> tl.Tracer:
        return tl.sum(tl.log_softmax(tl.gelu(tl.layer_norm(x @ weight))) ** 2)

    gradients = tl.jit(tl.vmap(tl.grad(loss), in_axes=(None, 0)))
    check(gradients.program(np.ones((5, 6), np.float32), np.ones((8, 3, 5), np.float32)), tmp_path)


def test_translated_ops_stay_whole_and_sizes_stay_symbolic(tmp_path: Path) -> None:
    text = b"graph(%x: f32[N, 8]) { %n = layer_norm(%x) %g = gelu(%n) %y = softmax(%g) return %y }"
    graph = check(tl.load(text), tmp_path).graph
    assert {"LayerNormalization", "Gelu", "Softmax"} <= {node.op_type for node in graph.node}
    assert [port.type.tensor_type.shape.dim[0].dim_param for port in [*graph.input, *graph.output]] == ["N", "N"]


def exported(text: str, folder: Path, x: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """What ONNX Runtime makes of the exported graph, and what we make of the original."""
    program, path = tl.load(text.encode()), folder / "model.onnx"
    program.save(path)
    return session(path).run(None, {"x": x}), list(program(x))


@pytest.mark.parametrize(("dtype", "rtol"), [("f32", 1e-6), ("f64", 1e-12)])
def test_erfc_is_accurate_far_into_its_tail(dtype: str, rtol: float, tmp_path: Path) -> None:
    x = np.array([*np.linspace(-7, 26, 400), 0, np.inf, -np.inf, np.nan], dtype.replace("f", "float"))
    (found,), _ = exported(f"graph(%x: {dtype}[N]) {{ %y = erfc(%x) return %y }}", tmp_path, x)
    np.testing.assert_allclose(found, [math.erfc(value) for value in x], rtol, atol=np.finfo(x.dtype).tiny)


@pytest.mark.parametrize("dtype", ["f16", "f32", "f64"])
@pytest.mark.parametrize(
    "call",
    [
        "max(%x, axis=-1)",
        "min(%x, axis=[0, 1])",
        "argmin(%x, axis=-1)",
        "maximum(%x, 0.5)",
        "relu(%x)",
        "max_pool(%x, [2])",
        "argsort(%x)",
        "argsort(%x, descending=true, count=5)",
        "astype(%x, i32)",
        "astype(%x, i64)",
        "astype(%x, u8)",
    ],
)
def test_nan_and_infinity_keep_their_meaning(call: str, dtype: str, tmp_path: Path) -> None:
    values = [np.nan, np.inf, -np.inf, -np.inf, -2.5, 0.25, 300, 6e4]
    x = np.random.default_rng(3).choice(values, (2, 3, 12)).astype(dtype.replace("f", "float"))
    x[0, 0] = np.arange(12)
    found, expected = exported(f"graph(%x: {dtype}[2, 3, N]) {{ %y = {call} return %y }}", tmp_path, x)
    np.testing.assert_array_equal(found[0], expected[0], strict=True)


def test_an_empty_axis_of_a_narrow_dtype(tmp_path: Path) -> None:
    text = "graph(%x: i8[2, N]) { %a = any(%x, axis=1) %m = min(%x, axis=1, allow_empty=true) return %a, %m }"
    found, _ = exported(text, tmp_path, np.zeros((2, 0), np.int8))
    assert [result.tolist() for result in found] == [[False, False], [127, 127]]
