"""What the standard's tests leave out, against ONNX Runtime: symbolic sizes, old opsets, control flow, vendor ops."""

import pickle

import numpy as np
import onnx
import onnx.parser
import pytest
import tenlift as tl
from onnx_support import assert_same, model, session

SIZES = [{"B": 2, "S": 7, "T": 7}, {"B": 3, "S": 12, "T": 1}, {"B": 1, "S": 5, "T": 5}]


def feed(program: tl.Program, sizes: dict[str, int]) -> dict[str, np.ndarray]:
    """Normal floats, any bytes, and wider integers from 1 to 4."""
    generator, arrays = np.random.default_rng(sizes["S"]), {}
    for name, dtype, shape in program.inputs:
        concrete = [{**sizes, "C": sizes["S"]}.get(size, size) for size in shape]
        if dtype.kind == "f":
            arrays[name] = generator.standard_normal(concrete).astype(dtype)
        else:
            arrays[name] = generator.integers(*((0, 256) if dtype.itemsize == 1 else (1, 5)), concrete).astype(dtype)
    return arrays


def compare(file: bytes) -> tl.Program:
    program, reference = tl.load(file), session(file)
    for sizes in SIZES:
        inputs = feed(program, sizes)
        assert_same(list(program.run(inputs).values()), reference.run(None, inputs))
    return program


IMAGE = "(float[B,4,S,9] x) => (y)"
SYMBOLIC = {
    "slices": (13, """(float[B,S] x) => (y, z, w) <int64[1] a = {-3}, int64[1] one = {1}, int64[1] back = {-2},
        int64[1] end = {9223372036854775807}, int64[1] start = {-9223372036854775807}> {
        y = Slice(x, a, end, one) z = Slice(x, a, start, one, back)
        s = Shape(x) n = Gather(s, one) m = Sub(n, one) w = Slice(x, m, n, one) }"""),
    "slices_of_either_sign": (13, """(float[B,S] x, float[T] t) => (y, z, w) <int64[1] one = {1}, int64[1] six = {6},
        int64[1] zero = {0}, int64[1] far = {99}> { s = Shape(x) n = Gather(s, one) m = Shape(t) e = Sub(n, six)
        d = Sub(m, n) y = Slice(x, zero, e, one) z = Slice(x, d, far, one) w = Slice(t, e, d) }"""),
    "slice_9": (9, IMAGE + "{ y = Slice<starts=[1,-4], ends=[1000,-1], axes=[2,3]>(x) }"),
    "range": (13, """(float[B,S] x) => (y) <int64 one = {1}, int64 back = {-3}> {
        s = Shape(x) n = Gather(s, one) y = Range(n, back, back) }"""),
    "split": (18, IMAGE + "{ a, y = Split<axis=2, num_outputs=2>(x) }"),
    "softmax_11": (11, IMAGE + "{ y = Softmax<axis=2>(x) }"),
    "clip_and_pad_9": (9, IMAGE + "{ c = Clip<max=0.5>(x) y = Pad<pads=[0,0,1,2,0,0,3,-1], value=2.0>(c) }"),
    "reflect": (13, IMAGE + '<int64[8] p = {0,0,2,1,0,0,3,0}> { y = Pad<mode="reflect">(x, p) }'),
    "upsample_7": (7, IMAGE + '{ y = Upsample<scales=[1.0,1.0,2.0,3.0], mode="linear">(x) }'),
    "resize_10": (10, IMAGE + "<float[4] s = {1,1,2,1.5}> { y = Resize(x, s) }"),
    "resize_half": (13, IMAGE + '<float[4] s = {1,1,0.5,2}> { y = Resize<mode="cubic">(x, , s) }'),
    "same_conv": (13, """(float[B,4,S,9] x, float[6,2,3,2] w) => (y) {
        y = Conv<auto_pad="SAME_LOWER", strides=[2,3], group=2>(x, w) }"""),
    "same_transposed": (13, """(float[B,4,S,9] x, float[4,2,3,4] w) => (y) {
        y = ConvTranspose<auto_pad="SAME_UPPER", strides=[2,3]>(x, w) }"""),
    "ceil_pool": (19, IMAGE + """{
        y = AveragePool<kernel_shape=[3,2], strides=[2,2], pads=[0,0,0,0], ceil_mode=1, count_include_pad=1>(x) }"""),
    "pool_indices": (13, "(float[B,4,S,9] x) => (y, i) { y, i = MaxPool<kernel_shape=[2,2], storage_order=1>(x) }"),
    "lstm": (14, """(float[S,B,3] x, float[2,16,3] w, float[2,16,4] r, float[2,32] b, int32[B] n, float[2,B,4] g,
        float[2,12] p) => (y, h, c) {
        y, h, c = LSTM<hidden_size=4, direction="bidirectional">(x, w, r, b, n, g, g, p) }"""),
    "gru": (14, """(float[S,B,3] x, float[1,12,3] w, float[1,12,4] r, float[1,24] b, int32[B] n) => (y, h) {
        y, h = GRU<hidden_size=4, direction="reverse", linear_before_reset=1, clip=1.5,
            activations=["HardSigmoid", "Softsign"], activation_alpha=[0.3], activation_beta=[0.4]>(
            x, w, r, b, n) }"""),
    "if_on_data": (16, """(float[B,S] x) => (y) <float zero = {0}> { t = ReduceSum<keepdims=0>(x) c = Less(t, zero)
        y = If<then_branch = a () => (float[B,S] p) { p = Neg(x) },
            else_branch = b () => (float[B,S] q) { q = Mul(x, t) }>(c) }"""),
    "loop_on_data": (16, """(float[B,S] x) => (y) <bool go = {1}, float limit = {1000}, int64 most = {50}> {
        y = Loop<body = b (int64 i, bool c, float[B,S] v) => (bool d, float[B,S] w) {
            w = Add(v, v) t = ReduceL1<keepdims=0>(w) d = Less(t, limit) }>(most, go, x) }"""),
    "loop_over_a_size": (16, """(float[B,S] x) => (y, z) <bool go = {1}, int64 one = {1}> {
        s = Shape(x) n = Gather(s, one) t = Gather<axis=1>(x, one)
        y, z = Loop<body = b (int64 i, bool c, float[B] v) => (bool d, float[B] w, float[B] u) {
            d = Identity(c) e = Gather<axis=1>(x, i) w = Add(v, e) u = Neg(w) }>(n, go, t) }"""),
    "loop_that_grows": (16, """(float[B,S] x) => (y) <bool go = {1}, int64 n = {3}> {
        y = Loop<body = b (int64 i, bool c, float[B,?] v) => (bool d, float[B,?] w) {
            d = Identity(c) w = Concat<axis=1>(v, x) }>(n, go, x) }"""),
    "scan": (16, """(float[B] a, float[B,S] x) => (y, z) {
        y, z = Scan<num_scan_inputs=1, scan_input_axes=[1], scan_input_directions=[1], scan_output_axes=[-1],
            scan_output_directions=[1],
            body = b (float[B] v, float[B] e) => (float[B] w, float[B] u) { w = Add(v, e) u = Mul(w, e) }>(a, x) }"""),
    "scan_with_two_names_for_a_size": (16, """(float[S] a, float[B,C] x) => (y) {
        y = Scan<num_scan_inputs=1, body = b (float[S] v, float[C] e) => (float[S] w) { w = Add(v, e) }>(a, x) }"""),
    "repeats_are_an_input": (13, "(float[B,S] x, int64[2] n) => (y) { y = Tile(x, n) }"),
    "resize_by_a_third": (13, IMAGE + "<float[4] s = {1,1,1.34,1}> { y = Resize(x, , s) }"),
    "loop_with_two_names_for_a_size": (16, """(float[B,S] x, float[B,T] t) => (y)
        <bool go = {1}, float limit = {99}> {
        y = Loop<body = b (int64 i, bool c, float[B,S] v) => (bool d, float[B,S] w) {
            a = Abs(t) w = Add(v, a) m = ReduceMax<keepdims=0>(w) d = Less(m, limit) }>(, go, x) }"""),
    "sequences": (17, """(float[B,4,S] x) => (y) <int64 at = {-1}> { s = SplitToSequence<axis=1, keepdims=0>(x)
        l = SequenceAt(s, at) e = SequenceErase(s) i = SequenceInsert(e, l, at)
        m = SequenceMap<body = b (float[B,S] v) => (float[B,S] w) { w = Relu(v) }>(i)
        y = ConcatFromSequence<axis=0, new_axis=1>(m) }"""),
    "attention": (23, """(float[B,S,16] q, float[B,S,8] k, float[B,S,8] v, float[B,2,3,4] p) => (y, a, b) {
        y, a, b = Attention<q_num_heads=4, kv_num_heads=2>(q, k, v, , p, p) }"""),
    "determinant": (13, "(float[B,5,5] x) => (y) { y = Det(x) }"),
    "dynamic_quantisation": (13, """(float[B,S,8] x, uint8[8,5] w, uint8[5] z) => (y) {
        q, s, p = DynamicQuantizeLinear(x) y = MatMulInteger(q, w, p, z) }"""),
    "vendor_gelus": (17, """(float[B,S,8] x, float[8] b) => (y, z, v, w) { y = com.microsoft.BiasGelu(x, b)
        z = com.microsoft.FastGelu(x, b) v = com.microsoft.Gelu(x) w = com.microsoft.QuickGelu(x) }"""),
    "vendor_norms": (17, """(float[B,S,8] x, float[B,S,8] k, float[8] g, float[8] b, float[8] c) => (y, t, z, w) {
        y, "", "", t = com.microsoft.SkipLayerNormalization<epsilon=0.1>(x, k, g, b, c)
        z = com.microsoft.SkipSimplifiedLayerNormalization(x, k, g) w = SimplifiedLayerNormalization(x, g) }"""),
    "vendor_embedding": (17, """(int32[B,S] i, int32[B,S] j, float[5,8] w, float[12,8] p, float[5,8] s, float[8] g,
        float[8] b) => (y) { y, m = com.microsoft.EmbedLayerNormalization(i, j, w, p, s, g, b) }"""),
    "vendor_attention": (17, """(float[B,S,4] x, float[4,12] w, float[12] b, int32[B] n) => (y, z) {
        y = com.microsoft.Attention<num_heads=2>(x, w, b, n)
        z = com.microsoft.FusedMatMul<transB=1, alpha=0.5>(x, y) }"""),
    "vendor_multi_head": (17, """(float[B,S,8] q, float[B,S,8] k, float[B,S,8] v, float[24] b, float[B,2,3,4] p)
        => (y, a, c) {
        y, a, c = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, v, b, , , p, p) }"""),
    "vendor_rotary": (17, """(float[B,S,16] x, int64[B,S] p, int64[1] o, float[20,4] c, float[20,4] s) => (y, z) {
        y = com.microsoft.RotaryEmbedding(x, p, c, s)
        z = com.microsoft.RotaryEmbedding<interleaved=1>(x, o, c, s) }"""),
    "vendor_grouped": (17, """(float[1,S,64] q, float[1,S,32] k, float[1,S,32] v, float[1,2,B,16] p, float[20,8] c,
        float[20,8] s) => (y, a, b, z) <int32 one = {1}> {
        past = Shape<start=2, end=3>(p) new = Shape<start=1, end=2>(q) sum = Add(past, new) t = Cast<to=6>(sum)
        l = Sub(t, one) packed = Concat<axis=2>(q, k, v)
        y, a, b = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(q, k, v, p, p, l, t, c, s)
        z, d, e = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2, local_window_size=3>(
            packed, , , p, p, l, t) }"""),
    "vendor_products": (17, """(float[B,S,8] x, uint8[S,8] a, uint8[8,5] w, uint8[5] z, float[5] s, float[5] b,
        int32[5] c) => (y, v, g) <float t = {0.1}, uint8 o = {7}> {
        y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z, b)
        v = com.microsoft.MatMulIntegerToFloat(a, w, t, s, o, z, b) g = com.microsoft.QGemm(a, t, o, w, s, z, c) }"""),
    "vendor_n_bits": (17, """(float[B,S,40] x, uint8[5,3,8] w, float[15] s, uint8[10] z) => (y, v) {
        y = com.microsoft.MatMulNBits<K=40, N=5, bits=4, block_size=16>(x, w, s, z)
        v = com.microsoft.MatMulNBits<K=40, N=5, bits=4, block_size=16>(x, w, s) }"""),
    "vendor_fused_layers": (17, """(float[B,4,S] x, float[4,4,3] w, float[4] b, float[S,B] m, float[S,B,4] t)
        => (y, z, g, h) {
        y = com.microsoft.FusedConv<activation="Clip", activation_params=[-0.5, 2.0], pads=[1,1]>(x, w, b, x)
        z = com.microsoft.FusedConv<activation="HardSigmoid", activation_params=[0.3, 0.4], strides=[2]>(x, w)
        g = com.microsoft.FusedGemm<activation="LeakyRelu", activation_alpha=0.2, transA=1, alpha=0.5>(m, m)
        h = com.microsoft.FusedMatMul<transBatchA=1>(t, x) }"""),
    "vendor_four_bit_floats": (17, """(float[B,S,24] x, uint8[60] w, float[8] s) => (y, z) {
        y = com.microsoft.MatMulBnb4<K=24, N=5, block_size=16, quant_type=0>(x, w, s)
        z = com.microsoft.MatMulBnb4<K=24, N=5, block_size=16, quant_type=1>(x, w, s) }"""),
    "vendor_attention_with_a_cache": (17, """(float[B,S,4] x, float[4,12] w, float[12] b, float[2,B,2,T,2] p)
        => (y, c) { y, c = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b, , p) }"""),
    "vendor_q_linear": (17, """(uint8[B,3,S,4] a, uint8[B,3,S,4] b) => (p, m, g, l, c, v, w)
        <float s = {0.03125}, float t = {0.0713}, uint8 y = {120}, uint8 z = {99}> {
        p = com.microsoft.QLinearAdd(a, s, y, b, s, z, t, y) m = com.microsoft.QLinearMul(a, s, y, b, s, z, t, y)
        g = com.microsoft.QLinearSigmoid(a, s, y, t, z) l = com.microsoft.QLinearLeakyRelu<alpha=0.25>(a, s, y, t, z)
        c = com.microsoft.QLinearConcat<axis=1>(t, z, a, s, y, b, t, z)
        v = com.microsoft.QLinearGlobalAveragePool(a, s, y, t, z)
        w = com.microsoft.QLinearAveragePool<kernel_shape=[2,2]>(a, s, y, t, z) }"""),
}  # fmt: skip

SPECIALISED = {
    "squeeze_all": (13, "(float[B,1,S] x) => (y) { y = Squeeze(x) }"),
    "loop_that_carries_a_sequence": (16, """(float[B,S] x) => (y) <bool go = {1}, int64 one = {1}> {
        s = Shape(x) n = Gather(s, one) none = SequenceEmpty()
        all = Loop<body = b (int64 i, bool c, seq(float[B]) v) => (bool d, seq(float[B]) w) {
            d = Identity(c) e = Gather<axis=1>(x, i) w = SequenceInsert(v, e) }>(n, go, none)
        y = ConcatFromSequence<axis=0>(all) }"""),
    "if_changes_the_rank": (16, """(float[B,S] x) => (y) <int64[1] zero = {0}, int64[1] one = {1}> {
        s = Shape(x) n = Gather(s, zero) c = Equal(n, one)
        y = If<then_branch = a () => (p) { p = Squeeze(x, zero) }, else_branch = b () => (q) { q = Neg(x) }>(c) }"""),
}  # fmt: skip


@pytest.mark.parametrize("name", SYMBOLIC)
def test_one_program_serves_every_size(name: str) -> None:
    assert compare(model(*SYMBOLIC[name])).specializations == 1


@pytest.mark.parametrize("name", SPECIALISED)
def test_a_specialisation_is_compiled_once(name: str) -> None:
    program = compare(model(*SPECIALISED[name]))
    compiled = program.specializations
    program.run(feed(program, SIZES[0]))
    assert program.specializations == compiled > 1


def test_a_pickle_that_would_lack_its_external_data_is_refused(tmp_path):
    text = "(float[N, 4] x, int64[1] axes) => (float y) { a = Add(x, w) y = Unsqueeze(a, axes) }"
    parsed = onnx.load_from_string(model(18, text))
    parsed.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, np.float32), "w"))
    inputs = np.ones((2, 4), np.float32), np.array([1])
    assert pickle.loads(pickle.dumps(tl.load(parsed.SerializeToString())))(*inputs)[0].shape == (2, 1, 4)
    onnx.save(parsed, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    with pytest.raises(tl.Error, match="external data"):
        pickle.dumps(tl.load(tmp_path / "model.onnx"))


def test_external_data_can_be_handed_over(tmp_path):
    parsed = onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 20]> f(float[2] x) => (y) { y = Add(x, w) }')
    parsed.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([10, 20]), "w"))
    onnx.save(parsed, tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0, location="w.bin")
    model, files = (tmp_path / "model.onnx").read_bytes(), {"w.bin": (tmp_path / "w.bin").read_bytes()}
    (tmp_path / "w.bin").unlink()
    for source in [model, tmp_path / "model.onnx"]:
        assert tl.load(source, external_data=files).run({"x": np.float32([1, 2])})["y"].tolist() == [11, 22]
    with pytest.raises(tl.Error, match="w.bin"):
        tl.load(model, external_data={"other.bin": files["w.bin"]})
