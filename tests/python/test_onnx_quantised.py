"""Weights of 8 bits and fewer, and a cache that is updated in place, against ONNX Runtime and `ml_dtypes`."""

import mmap
import pickle
import resource
import runpy
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
import tenlift as tl
from onnx import numpy_helper
from onnx_support import assert_same, model, session

RANDOM = np.random.default_rng(0)
INTEGERS = ["int4", "uint4", "int2", "uint2"]
FLOATS = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float4_e2m1fn", "float8_e8m0fnu"]


def with_weights(text, **weights):
    parsed = onnx.load_from_string(model(21, text))
    parsed.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return parsed.SerializeToString()


@pytest.fixture(autouse=True)
def same_numbers_in_any_order():
    RANDOM.bit_generator.state = np.random.default_rng(0).bit_generator.state


def coded(name, *shape):
    dtype = np.dtype(getattr(ml_dtypes, name))
    bits = (ml_dtypes.iinfo if "int" in name else ml_dtypes.finfo)(dtype).bits
    return RANDOM.permutation(np.arange(np.prod(shape)) % (1 << bits)).astype(np.uint8).reshape(shape).view(dtype)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def random_bytes(*shape):
    return RANDOM.integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize("shape", [(16, 16), (37, 7), ()])
@pytest.mark.parametrize("name", INTEGERS + FLOATS)
def test_every_code_has_its_value(name, shape):
    codes = coded(name, *shape)
    found, expected = tl.load(with_weights("() => (y) { y = Cast<to=1>(w) }", w=codes))()[0], codes.astype(np.float32)
    np.testing.assert_array_equal(found, expected)
    assert np.array_equal(np.signbit(found) | np.isnan(found), np.signbit(expected) | np.isnan(expected))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("name", [*INTEGERS, "float8_e4m3fn", "float4_e2m1fn"])
def test_dequantised_blocks_stay_packed_in_files_and_pickles(name, axis, tmp_path):
    codes, blocks = coded(name, 160, 200), [(5, 200), (160, 7)][axis]
    codes[np.isnan(codes.astype(np.float32))] = 0
    weights = {"w": codes, "s": normal(*blocks), **({"z": coded(name, *blocks)} if "int" in name else {})}
    nodes = f"v = DequantizeLinear<axis={axis}, block_size=32>({', '.join(weights)}) y = MatMul(x, v)"
    program = tl.load(with_weights(f"(float[M, 160] x) => (y) {{ {nodes} }}", **weights))
    w, s, z = (np.float64(weights.get(key, np.zeros(blocks))) for key in "wsz")
    s, z = (np.repeat(it, 32, axis)[:160, :200] for it in (s, z))
    program.save(tmp_path / "saved.tl")
    assert max(len(pickle.dumps(program)), next(tmp_path.glob("*.safetensors")).stat().st_size) < 1.3 * codes.size
    for each in (program, tl.load(tmp_path / "saved.tl"), pickle.loads(pickle.dumps(program))):
        for x in (normal(1, 160), normal(9, 160)):
            assert_same(each(x), [np.float32(x @ ((w - z) * s))])


def test_other_ops_refuse_small_types():
    with pytest.raises(tl.Error, match="input 2 has 4-bit elements"):
        text = "(float[2] x) => (y) { y = QuantizeLinear(x, s, z) }"
        tl.load(with_weights(text, s=normal(), z=coded("int4")))


@pytest.mark.parametrize("zero", [False, True])
@pytest.mark.parametrize("kind", [2, 4, 8, "int4", "uint4"])
def test_gathering_quantised_rows(kind, zero):
    if isinstance(kind, int):
        weights = {"w": random_bytes(300, 96 * kind // 8), "z": random_bytes(300, -(-3 * kind // 8))}
    else:
        weights = {"w": coded(kind, 300, 96), "z": coded(kind, 300, 3)}
    attributes = f"block_size=32, bits={kind if isinstance(kind, int) else 4}"
    node = f"y = com.microsoft.GatherBlockQuantized<{attributes}>(w, at, s{', z' * zero})"
    file = with_weights(f"(int64[2, N] at) => (y) {{ {node} }}", s=normal(300, 3), **weights)
    at = np.array([[0, 299, -300], [17, -1, 17]])
    assert_same(tl.load(file)(at), session(file).run(None, {"at": at}))
    assert not tl.load(file)(np.array([[300], [-301]]))[0].any()


@pytest.mark.parametrize("zero", [False, True])
@pytest.mark.parametrize(("bits", "block"), [(2, 32), (4, 16), (4, 32), (4, 128), (4, 256), (8, 32)])
def test_activations_are_rounded_only_where_the_model_allows(bits, block, zero):
    blocks, x = 256 // block, normal(2, 5, 256)
    x[0, 0, :block] = 0
    weights = {"w": random_bytes(70, blocks, block * bits // 8), "s": normal(70, blocks)}
    weights |= {"z": random_bytes(70, -(-blocks * bits // 8))} if zero else {}

    def file(level):
        attributes = f"K=256, N=70, bits={bits}, block_size={block}, accuracy_level={level}"
        node = f"y = com.microsoft.MatMulNBits<{attributes}>(x, {', '.join(weights)})"
        return with_weights(f"(float[B, L, 256] x) => (y) {{ {node} }}", **weights)

    for level in (0, 3):
        assert_same(tl.load(file(level))(x), session(file(0)).run(None, {"x": x}))
    parts = x.reshape(-1, block)
    step = np.abs(parts).max(-1, keepdims=True) / np.float32(127)
    rounded = (np.round(parts / np.where(step == 0, 1, step)) * step).reshape(x.shape)
    assert_same(tl.load(file(4))(x), session(file(0)).run(None, {"x": rounded if block <= 128 else x}))


@pytest.fixture
def chat():
    """One layer of a language model whose embedding is its last weight too."""
    product = "com.microsoft.MatMulNBits<K=64, N={}, block_size=32>".format
    text = f"""(int64[B, L] ids, int64[B, T] mask, float[B, 2, P, D] pk, float[B, 2, P, D] pv) => (y, k, v)
        <int64[1] one = {{1}}, int64 axis = {{1}}, int64[2] flat = {{300, 32}}> {{
        used = ReduceSum<keepdims=0>(mask, one)  less = Sub(used, one)  last = Cast<to=6>(less)
        shape = Shape(mask)  length = Gather(shape, axis)  total = Cast<to=6>(length)
        rows = Reshape(w, flat)
        x = com.microsoft.GatherBlockQuantized<block_size=32>(rows, ids, s)
        packed = {product(128)}(x, u, t)
        h, k, v = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(packed, , , pk, pv, last, total)
        turned = Sin(h)  y = {product(300)}(turned, w, s) }}"""
    weights = {"w": random_bytes(300, 2, 16), "s": normal(300, 2), "u": random_bytes(128, 2, 16)}
    return with_weights(text, t=normal(128, 2) / 50, **weights)


def test_the_text_example_follows_onnx_runtime(chat):
    generate = runpy.run_path(str(Path(__file__).parents[2] / "docs/examples/generate_text.py"))["generate"]
    program, reference, text = tl.load(chat), session(chat), [5, 80, 299, 0]
    tokens, empty = list(generate(program, text, 2, 16, 20)), np.zeros((1, 2, 0, 16), np.float32)
    for token in tokens:
        feed = {"ids": np.array([text]), "mask": np.ones((1, len(text)), np.int64), "pk": empty, "pv": empty}
        assert token == reference.run(["y"], feed)[0][0, -1].argmax()
        text = [*text, token]
    assert len(tokens) == 17 and len(set(tokens)) > 2
    assert program.specializations == 2  # that of the load, and that for calls in place


def test_a_step_touches_only_its_own_rows_of_the_cache(chat):
    program, past = tl.load(chat), [normal(1, 2, 6, 16) for _ in "kv"]
    inputs = [np.array([[7]]), np.ones((1, 7), np.int64)]
    expected = session(chat).run(None, dict(zip(["ids", "mask", "pk", "pv"], inputs + past, strict=True)))
    cache = [np.pad(it, [(0, 0), (0, 0), (0, 100_000), (0, 0)], constant_values=np.nan) for it in past]
    logits = np.empty((1, 1, 300), np.float32)
    program.run_into(inputs + cache, [logits, *cache])
    assert_same([logits, *(it[:, :, :7] for it in cache)], expected)
    assert all(np.isnan(it[:, :, 7:]).all() for it in cache)
    # Touching the 6,000 pages of a new cache would take a fault for each.
    fresh = [np.frombuffer(mmap.mmap(-1, it.nbytes), np.float32).reshape(it.shape) for it in cache]
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    program.run_into(inputs + fresh, [logits, *fresh])
    assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 300
    with pytest.raises(tl.Error, match="updated in place and so cannot grow"):
        program.run_into(inputs + past, [logits, *past])


def test_a_cache_is_updated_in_place_when_its_length_is_an_input():
    text = """(float[1, 1, 32] q, float[1, 1, 16] r, float[1, 1, P, 16] pk, float[1, 1, P, 16] pv, int32[1] last,
        int32 total) => (y, k, v) {
        y, k, v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(q, r, r, pk, pv, last, total) }"""
    file, new, cache = model(21, text), [normal(1, 1, 32), normal(1, 1, 16)], [normal(1, 1, 8, 16) for _ in "kv"]
    program, lengths, unused = tl.load(file), [np.int32([3]), np.array(4, np.int32)], cache[0][:, :, 4:].copy()
    expected = session(file).run(
        None, dict(zip([it.name for it in program.inputs], new + cache + lengths, strict=True))
    )
    y = np.empty_like(new[0])
    program.run_into(new + cache + lengths, [y, *cache])
    assert_same([y, cache[0][:, :, :4], cache[0][:, :, 4:]], [expected[0], expected[1][:, :, :4], unused])
    with pytest.raises(tl.Error, match="cannot grow"):
        program.run_into([*new, *cache, np.int32([8]), np.array(9, np.int32)], [y, *cache])


def test_only_the_array_that_is_updated_keeps_its_unused_elements():
    program = tl.load(b"graph(%x: f32[2], %m: bool[2]) { %y = add(%x, 1) %z = zero_unused(%x, %m) return %y, %z }")
    x, other = np.float32([1, 2]), np.empty(2, np.float32)
    program.run_into([x, np.array([True, False])], [x, other])
    assert (x.tolist(), other.tolist()) == ([2, 3], [1, 0])
