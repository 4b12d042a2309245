"""The caches and packed inputs of the `com.microsoft` attention ops, and `DynamicQuantizeLSTM`.

Where ONNX Runtime has no kernel for a form on the CPU, it runs a plainer model that means the same.
"""

import numpy as np
import pytest
import tenlift as tl
from onnx_support import assert_same, model, session

TYPES = {"float32": "float"}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def both(nodes, outputs="y", plain=None, **inputs):
    """Our outputs for `nodes`, and those of ONNX Runtime for them, or for the `plain` ones."""
    ports = ", ".join(f"{TYPES.get(x.dtype.name, x.dtype)}{list(x.shape) or ''} {name}" for name, x in inputs.items())
    ours, theirs = (model(21, f"({ports}) => ({outputs}) {{ {text} }}") for text in (nodes, plain or nodes))
    return list(tl.load(ours).run(inputs).values()), session(theirs).run(None, inputs)


def grouped(attributes, more="", queries="q, k, v"):
    return f"""y, a, b = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2{attributes}>(
        {queries}, pk, pv, last, total{more})"""


def step(used, new, room):
    batch = len(used)
    tokens = {"q": normal(batch, new, 64), "k": normal(batch, new, 32), "v": normal(batch, new, 32)[..., ::-1].copy()}
    cache = {"pk": normal(batch, 2, room, 16), "pv": normal(batch, 2, room, 16) * 2}
    return {**tokens, **cache, "last": np.int32(used) - 1, "total": np.array(max(used), np.int32)}


TABLES = {"cos": np.cos(normal(40, 8)), "sin": np.sin(normal(40, 8))}


@pytest.mark.parametrize(("used", "new", "held"), [([3], 3, [3]), ([9], 9, [6]), ([17], 4, [5]), ([7, 12], 1, [4, 6])])
def test_a_windowed_cache(used, new, held):
    nodes = grouped(", sliding_window_cache=1, local_window_size=4, do_rotary=1", ", cos, sin, , bias")
    found, expected = both(nodes, "y, a, b", **step(used, new, 6), **TABLES, bias=normal(1, 4, new, max(used)))
    assert_same(found[:1], expected[:1])
    for item, rows in enumerate(held):
        assert_same([cache[item, :, :rows] for cache in found[1:]], [cache[item, :, :rows] for cache in expected[1:]])


def test_a_padded_chunk_of_queries():
    used, valid = [5, 9, 4], [2, 3, 0]
    nodes = grouped(", do_rotary=1", ", cos, sin, , , , , , , , valid")
    found, expected = both(nodes, "y, a", **step(used, 3, 12), **TABLES, valid=np.int32(valid))
    for item, (rows, tokens) in enumerate(zip(used, valid, strict=True)):
        assert_same(*([y[item, :tokens], a[item, :, :rows]] for y, a in (found, expected)))


@pytest.mark.parametrize(("bits", "kind"), [(8, "PER_TENSOR"), (8, "PER_CHANNEL"), (4, "PER_CHANNEL")])
def test_a_quantised_cache(bits, kind):
    inputs, generator = step([6], 1, 8), np.random.default_rng(0)
    for name in ("pk", "pv"):
        inputs[name] = generator.integers(0, 256, (1, 2, 8, 2 * bits)).astype(np.int8 if bits == 8 else np.uint8)
    scale = np.abs(normal(1, 2, 1, 16) if kind == "PER_CHANNEL" else normal(1)) / 2 ** (bits - 2) + np.float32(0.01)
    nodes = grouped(f', kv_cache_bit_width={bits}, k_quant_type="{kind}", v_quant_type="{kind}"', ", , , , , , s, s")
    found, expected = both(nodes, "y, a, b", **inputs, s=scale)
    assert_same(*([y, a[:, :, :6], b[:, :, :6]] for y, a, b in (found, expected)), 1e-4)


def test_heads_are_normalised_before_they_turn():
    norm = """h{0} = Reshape({0}, heads) n{0} = SimplifiedLayerNormalization<epsilon={1}>(h{0}, w{0})
        m{0} = Reshape(n{0}, flat) """
    plain = norm.format("q", 0.5) + norm.format("k", 0.1) + grouped(", do_rotary=1", ", cos, sin", "mq, mk, v")
    nodes = grouped(", do_rotary=1, qk_norm_epsilon=0.5, k_norm_epsilon=0.1", ", cos, sin, , , , , , wq, wk")
    shapes = {"heads": np.array([1, 2, -1, 16]), "flat": np.array([1, 2, -1])}
    assert_same(*both(nodes, "y", plain, **step([5], 2, 8), **TABLES, **shapes, wq=normal(16), wk=normal(16) + 1))


@pytest.mark.parametrize(("inputs", "packed"), [("all, , ", [0, 1, 2]), ("q, all, ", [1, 2])])
def test_packed_heads(inputs, packed):
    parts = [normal(2, 3, 8) + at for at in range(3)]
    call = "y = com.microsoft.MultiHeadAttention<num_heads=2>({}, b)".format
    together = np.stack([parts[at].reshape(2, 3, 2, 4) for at in packed], 3)
    assert_same(
        *both(call(inputs), "y", call("q, k, v"), q=parts[0], k=parts[1], v=parts[2], all=together, b=normal(24))
    )


def test_a_shared_buffer_with_beams():
    buffer, beams, new = (
        normal(4, 2, 6, 4),
        np.random.default_rng(0).integers(0, 2, (2, 2, 6), np.int32),
        normal(4, 1, 8),
    )
    rows = np.take_along_axis(buffer[:, :, :3], (beams[..., :3] + [[[0]], [[2]]]).reshape(4, 1, 3, 1), 0)
    call = "y, a, b = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x, , , , {})".format
    given = {"x": new, "buffer": buffer, "n": np.int32([3]), "beams": beams, "rows": rows}
    found, expected = both(call("buffer, buffer, n, beams"), "y, a", call("rows, rows"), **given)
    buffer[:, :, 3] = new.reshape(4, 2, 4)
    assert_same(found, [expected[0], buffer])


def test_attention_with_a_shared_buffer_and_a_mask_for_any_length():
    buffer, mask = normal(2, 1, 2, 7, 4), (normal(1, 1, 7, 7) > -0.5).astype(np.int32)
    given = {"x": normal(1, 2, 8), "w": normal(8, 24), "b": normal(24), "n": np.int32([3])}
    found, expected = both(
        "y, c = com.microsoft.Attention<num_heads=2, past_present_share_buffer=1>(x, w, b, mask, buffer, , n)",
        "y, c",
        "y, c = com.microsoft.Attention<num_heads=2>(x, w, b, part, past)",
        **given, buffer=buffer, mask=mask, past=buffer[..., :3, :].copy(), part=mask[:, 0, 3:5, :5].copy(),
    )  # fmt: skip
    assert_same([found[0], found[1][..., :5, :]], expected)


def test_attention_turns_its_own_heads():
    angles = np.arange(3)[:, None] * 10000.0 ** (-np.arange(16) / 16)
    plain = """p = MatMul(x, w) q, k, v = Split<axis=2, num_outputs=3>(p)
        tq = com.microsoft.RotaryEmbedding(q, at, cos, sin) tk = com.microsoft.RotaryEmbedding(k, at, cos, sin)
        y = com.microsoft.MultiHeadAttention<num_heads=2>(tq, tk, v)"""
    tables = {"cos": np.cos(angles).astype("f"), "sin": np.sin(angles).astype("f"), "at": np.array([0])}
    nodes = "y = com.microsoft.Attention<num_heads=2, do_rotary=1>(x, w)"
    assert_same(*both(nodes, "y", plain, x=normal(2, 3, 4), w=normal(4, 192), **tables))


def test_rotary_tables_must_be_as_wide_as_is_turned():
    call = "y = com.microsoft.RotaryEmbedding<num_heads=2, rotary_embedding_dim=4{}>(x, at, {})".format
    given = {"x": normal(1, 3, 32), "at": np.array([[4, 0, 9]]), "c": TABLES["cos"][:, :2], "s": TABLES["sin"][:, :2]}
    assert_same(*both(call(", is_packed_batching=1", "c, s"), "y", **given, **TABLES))
    with pytest.raises(tl.Error, match="turns 4 elements, but the tables are for 16"):
        both(call("", "cos, sin"), "y", **given, **TABLES)


@pytest.mark.parametrize("per_column", [(), (16,)])
def test_a_quantised_lstm(per_column):
    generator = np.random.default_rng(0)
    weights = {name: generator.integers(-60, 60, (2, rows, 16), np.int8) for name, rows in (("w", 3), ("r", 4))}
    steps = {"s": np.abs(normal(2, *per_column)) / 50, "z": np.zeros((2, *per_column), np.int8)}
    nodes = """y, h, c = com.microsoft.DynamicQuantizeLSTM<hidden_size=4, direction="bidirectional">(
        x, w, r, b, , , , , s, z, s, z)"""
    assert_same(*both(nodes, "y, h, c", x=normal(6, 1, 3), b=normal(2, 32), **weights, **steps), 1e-4)
