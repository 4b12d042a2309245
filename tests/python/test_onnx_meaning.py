"""A node means just what it says: nothing in it is skipped, and no size is taken to be large or positive."""

import itertools

import numpy as np
import onnx
import pytest
import tenlift as tl
from onnx_support import assert_same, model, session


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def compare(file: bytes, **given) -> None:
    """Against ONNX Runtime. The inputs that are not given are normal floats."""
    program = tl.load(file)
    inputs = {}
    for at, (name, dtype, shape) in enumerate(program.inputs):
        random = name not in given
        inputs[name] = np.asarray(np.random.default_rng(at).standard_normal(shape) if random else given[name], dtype)
    assert_same(list(program.run(inputs).values()), session(file).run(None, inputs))


def grouped(attributes: str = "", more: str = "", batch: int = 1, queries: int = 2, new: int = 2, room: int = 9) -> str:
    """A `GroupQueryAttention` with a cache. `more` continues its inputs."""
    return f"""(float[{batch},{queries},32] q, float[{batch},{new},16] k, float[{batch},{new},16] v,
        float[{batch},1,{room},16] pk, float[{batch},1,{room},16] pv, int32[{batch}] last, int32 total,
        float[12,8] cos, float[12,8] sin, int64[{batch},{queries}] places, float[1,2,{queries},6] bias)
        => (y, a, b) {{ y, a, b = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1{attributes}>(
            q, k, v, pk, pv, last, total{more}) }}"""


X = "(float[1,2,5,6] x) => (y)"
REFUSED = {
    "`alpha`": (21, X + "{ y = Relu<alpha=0.1>(x) }"),
    "input 2, `x`": (21, X + "{ y = Add(x, x, x) }"),
    "`axes`": (21, X + "<int64[1] a = {1}> { y = ReduceSum<axes=[2]>(x, a) }"),
    "`mirror` of the attribute `mode`": (10, X + '{ y = Pad<mode="mirror", pads=[0,0,0,0,0,0,0,0]>(x) }'),
    "`bishop` of the attribute `mode`": (13, X + '<float[4] s = {1,1,1,1}> { y = Resize<mode="bishop">(x, , s) }'),
    "`2` of the attribute `storage_order`": (21, X + "{ y = MaxPool<kernel_shape=[1,1], storage_order=2>(x) }"),
    "`centre` of the attribute `coordinate": (16, """(float[1,1,4,4] x, float[1,4] r, int64[1] i) => (y) {
        y = RoiAlign<sampling_ratio=1, coordinate_transformation_mode="centre">(x, r, i) }"""),
    "output `y`": (9, "(float[3,2] x, float[2] p) => (y) { z, a, b, y, c = BatchNormalization(x, p, p, p, p) }"),
    "`PER_ROW` of the attribute `v_quant_type`": (21, grouped(', v_quant_type="PER_ROW"')),
    "input 12, `cos`": (21, grouped(more=", , , , , , cos")),
    "`weight_prepacked`": (21, """(float[1,16] x, uint8[2,1,8] w, float[2] s) => (y) {
        y = com.microsoft.MatMulNBits<K=16, N=2, block_size=16, weight_prepacked=1>(x, w, s) }"""),
}  # fmt: skip


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_not_computed_is_refused_by_name(name: str) -> None:
    with pytest.raises(tl.Error, match=name) as refusal:
        program = tl.load(model(*REFUSED[name]))
        program(*(np.ones(shape, dtype) for _, dtype, shape in program.inputs))
    assert refusal.value.kind == "unsupported"


LONG = "(float[1,1,20,30] x) => (y)"
BYTES = "(uint8[1,5,5,2] x) => (y) <float s = {0.5}, float t = {0.37}, uint8 z = {3}>"
PIXELS = {"x": np.arange(50).reshape(1, 5, 5, 2) * 3}
CACHED = {"last": [5], "total": 6, "places": [[7, 2]]}
CASES = {
    "unused_outputs": (21, """(float[1,3,4] x, float[4,12] w, float[12] b) => (y) {
        y, cache = com.microsoft.Attention<num_heads=2>(x, w, b) }""", {}),
    "inverse_deviation": (21, "(float[3,4] x, float[4] g) => (y, r) { y, r = SimplifiedLayerNormalization(x, g) }", {}),
    "dropout_10": (10, X + "{ y = Dropout<ratio=0.3>(x) }", {}),
    "outputs_ask_for_training": (9, """(float[5,2] x, float[2] p, float[2] v) => (y, m) {
        y, m, a, b, c = BatchNormalization<momentum=0.6>(x, p, p, p, v) }""", {"v": [1, 2]}),
    "one_channel": (15, "(float[7] x, float[1] p) => (y) { y = BatchNormalization(x, p, p, p, p) }", {"p": [3]}),
    "overhang": (19, X + """{
        y = AveragePool<kernel_shape=[2,4], strides=[2,4], ceil_mode=1, count_include_pad=1>(x) }""", {}),
    "quantised_overhang": (21, BYTES + """{ y = com.microsoft.QLinearAveragePool<kernel_shape=[3,2], strides=[3,2],
        pads=[0,0,0,0], ceil_mode=1, count_include_pad=1, channels_last=1>(x, s, z, t, z) }""", PIXELS),
    "negative_padding": (21, """(float[1,1,20,30] x) => (y, i) {
        y, i = MaxPool<kernel_shape=[2,1], strides=[5,6], auto_pad="SAME_UPPER">(x) }""", {}),
    "rounded_sizes": (13, LONG + '<float[4] s = {1,1,0.35,0.9}> { y = Resize<mode="linear">(x, , s) }', {}),
    "rounded_places": (9, LONG + "<float[4] s = {1,1,1.2,1.1}> { y = Upsample(x, s) }", {}),
    "resize_10_both_ways": (10, LONG + "<float[4] s = {1,1,0.75,2.5}> { y = Resize(x, s) }", {}),
    "tf_half_pixel": (11, X + """<float[0] r = {}, float[4] s = {1,1,3,0.5}> {
        y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn">(x, r, s) }""", {}),
    "odd_powers": (21, "(float[4] x, int32[4] n) => (y) { y = Pow(x, n) }",
        {"x": [-1, -1, -2, -1], "n": [2**30 + 1, 2**30, 3, -(2**27) - 1]}),
    "roots": (21, """(float[4] x) => (y, z, w) <float h = {0.5}, float n = {-0.5}, float one = {1}> {
        y = Pow(x, h) z = Pow(x, n) w = Div(one, y) }""", {"x": [-np.inf, -0.0, -4, 4]}),
    "unchanged_by_a_scale": (9, "(float[1,1,M,N] x) => (y) <float[4] s = {1,1,1.2,1.2}> { y = Upsample(x, s) }",
        {"x": normal(1, 1, 2, 3)}),
    "changed_on_one_axis": (9, "(float[1,1,M,N] x) => (y) <float[4] s = {1,1,1.2,1.2}> { y = Upsample(x, s) }",
        {"x": normal(1, 1, 3, 5)}),
    "tie_in_the_middle": (21, """(float[6] x) => (y) <float[1] s = {0.6}> {
        y = Resize<coordinate_transformation_mode="half_pixel_symmetric">(x, , s) }""", {}),
    "exact_exponent": (21, "(float[1] x, double[1] n) => (y) { y = Pow(x, n) }", {"x": [-1], "n": [2**40 + 1]}),
    "clip_7": (7, "(float[2] x) => (y) { y = Clip<max=1.0>(x) }", {"x": [-np.inf, 2]}),
    "clip_13": (13, "(float[2] x, float m) => (y) { y = Clip(x, m) }", {"x": [np.inf, -9]}),
    "empty_range": (21, "(float[2,N] x) => (y, s, z, h) { y, s, z = DynamicQuantizeLinear(x) h = Hardmax(x) }",
        {"x": np.zeros((2, 0))}),
    "no_steps": (14, """(float[3,2,2] x, float[1,6,2] w, int32[2] n, float[1,2,2] g) => (y, h) {
        y, h = GRU<hidden_size=2>(x, w, w, , n, g) }""", {"n": [2, 0]}),
    "outside_the_image": (20, "(float[1,1,1,2] x, float[1,1,2,2] g) => (y) { y = GridSample(x, g) }",
        {"x": [[[[np.inf, 1]]]], "g": [[[[-5, 0], [0.75, 0]]]]}),
    "word_count": (21, """(int32[1,4] i, float[4,2] w, float[2] g, int32[1,4] m) => (n) {
        y, n = com.microsoft.EmbedLayerNormalization<mask_index_type=1>(i, , w, w, , g, g, m) }""",
        {"i": [[0, 1, 2, 3]], "m": [[1, 3, 1, 0]]}),
    "causal_across": (21, """(float[2,3,4] q, float[2,5,4] k, int32[2,5] m) => (y) {
        y = com.microsoft.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, k, , m) }""",
        {"m": [[1, 1, -3, 1, 2], [2, 0, 1, 1, 1]]}),
    "left_padding": (21, """(float[2,5,4] x, float[4,12] w, float[12] b, int32[M] m) => (y) {
        y = com.microsoft.Attention<num_heads=2>(x, w, b, m) }""", {"m": [5, 4, 2, 0]}),
    "bidirectional": (21, grouped(", causal=0"), CACHED),
    "bias_and_room": (21, grouped(more=", , , , bias"), CACHED),
    "borrowed_cache": (21, grouped(", do_rotary=1", ", cos, sin", new=0), CACHED),
    "later_positions": (21, grouped(", do_rotary=1", ", cos, sin, places"), CACHED),
    "padded_first_prompt": (21, grouped(", do_rotary=1", ", cos, sin, places", batch=2, queries=3, new=3),
        {"last": [0, 2], "total": 3, "places": [[4, 0, 9], [1, 1, 1]]}),
    "smooth_softmax": (21, grouped(", smooth_softmax=1"), CACHED),
    "sink": (21, grouped(more=", , , , , sink").replace("bias)", "bias, float[2] sink)"), CACHED),
    "samples_by_size": (16, """(float[2,3,9,8] x, float[3,4] r, int64[3] i) => (y, z) {
        y = RoiAlign<output_height=2, output_width=3>(x, r, i)
        z = RoiAlign<mode="max", spatial_scale=0.7>(x, r, i) }""",
        {"r": [[0, 1, 7.5, 8], [2, 2, 3, 2.5], [-3, 4, 12, 6]], "i": [1, 0, 1]}),
    "rubbish_in_the_cache": (21, grouped(), {**CACHED, "pv": np.where(np.arange(9)[:, None] < 4, normal(1, 1, 9, 16),
        np.nan)}),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_as_onnx_runtime(name: str) -> None:
    opset, text, given = CASES[name]
    compare(model(opset, text), **given)


@pytest.mark.parametrize(
    ("padding", "stride", "expected"),
    [("UPPER", 4, [0, 1, 3, 0, 0, 2, 6, 0]), ("UPPER", 3, [0, 1, 3, 0, 2, 6]), ("LOWER", 3, [1, 3, 0, 2, 6, 0])],
)
def test_a_transposed_window_shorter_than_its_stride_is_centred(padding, stride, expected) -> None:
    text = f"""(float[1,1,N] x) => (y) <float[1,1,2] w = {{1, 3}}> {{
        y = ConvTranspose<strides=[{stride}], auto_pad="SAME_{padding}">(x, w) }}"""
    assert tl.load(model(21, text))(np.float32([[[1, 2]]]))[0].ravel().tolist() == expected


def test_the_unused_rows_of_a_standard_cache_reach_nothing() -> None:
    text = "(float[1,1,2,4] q, float[1,1,5,4] k, int64[1] n) => (y) { y = Attention(q, k, k, , , , n) }"
    program, query, cache = tl.load(model(24, text)), normal(1, 1, 2, 4), normal(1, 1, 5, 4)
    clean = program(query, cache, np.array([3]))
    cache[..., 3:, :] = np.nan
    assert np.isfinite(clean[0]).all()
    assert_same(list(program(query, cache, np.array([3]))), list(clean))


def test_a_sum_of_halves_is_rounded_once() -> None:
    program = tl.load(model(21, "(float16[1] x) => (y) { y = Mean(x, x, x) }"))
    assert program(np.float16([60000]))[0].tolist() == [60000]


@pytest.mark.parametrize("step", [1, 3, -2])
def test_slice_bounds_have_their_own_signs_at_each_call(step: int) -> None:
    file = model(21, f"""(float[N] x, float[M] t) => (y, z, w) <int64[1] five = {{5}}, int64[1] axis = {{0}},
        int64[1] step = {{{step}}}> {{ n = Shape(x) m = Shape(t) a = Sub(n, five) b = Neg(m) c = Sub(m, n)
        y = Slice(x, b, a, axis, step) z = Slice(x, a, c, axis, step) w = Slice(y, c, b, axis, step) }}""")  # fmt: skip
    program, reference = tl.load(file), session(file)
    for n, m in itertools.product([0, 1, 3, 4, 5, 8, 300], [0, 1, 4, 9, 400]):
        inputs = {"x": normal(n), "t": normal(m)}
        assert_same(list(program.run(inputs).values()), reference.run(None, inputs))
    assert program.specializations == 1


def test_a_computed_size_of_zero_is_copied() -> None:
    file = model(21, """(float[N,6] x, float[M] t) => (y, z) <int64[1] rest = {-1}, int64[1] two = {2}> {
        m = Shape(t) a = Concat<axis=0>(rest, m) y = Reshape(x, a)
        n = Shape<end=1>(x) h = Sub(n, two) b = Concat<axis=0>(h, rest) z = Reshape(x, b) }""")  # fmt: skip
    for n, m in [(2, 0), (4, 0), (2, 4), (5, 3)]:
        compare(file, x=normal(n, 6), t=normal(m))


def test_an_empty_tensor_gets_the_shape_that_the_standard_says() -> None:
    text = """(float[N,M] x) => (y) <int64[1] rest = {-1}> {
        m = Shape<start=1>(x) s = Concat<axis=0>(m, rest) y = Reshape(x, s) }"""
    program = tl.load(model(21, text))
    assert [program(normal(*shape))[0].shape for shape in [(3, 2), (3, 0), (4, 5)]] == [(2, 3), (3, 0), (5, 4)]
    assert program.specializations == 2


def test_a_size_that_comes_to_minus_one_is_inferred() -> None:
    file = model(21, """(float[N] x, float[M] t) => (y) <int64[1] two = {2}> {
        m = Shape(t) a = Sub(m, two) s = Concat<axis=0>(a, two) y = Reshape(x, s) }""")  # fmt: skip
    for m in (5, 1):
        compare(file, x=normal(6), t=normal(m))


def test_branches_whose_sizes_agree_only_at_some_calls() -> None:
    file = model(21, """(float[N] x, float[M] t) => (y) <float[1] zero = {0}> { s = ReduceSum(x) c = Less(s, zero)
        y = If<then_branch = a () => (p) { p = Concat<axis=0>(t, zero) }, else_branch = b () => (q) { q = Neg(x) }>(c)
        }""")  # fmt: skip
    compare(file, x=[1, -4, 2], t=[5, 6])


def test_made_up_names_of_sizes_are_their_own() -> None:
    text = """(float[?,?] a, float[a_1,a_1_] b, float[P] p, float[Q] q, float["P|Q"] r) => (y, z, w) {
        y = Neg(a) z = Neg(b) s = Add(p, q) w = Concat<axis=0>(s, r) }"""
    compare(model(21, text), a=normal(1, 2), b=normal(3, 4), p=normal(5), q=normal(5), r=normal(6))


def test_each_bin_of_a_short_time_transform_is_rounded_once():
    """So the phase of a bin that is all but 0, as those of a constant signal are, is still a number."""
    graph = "(float[1,60,1] x, float[20] w) => (y) <int64 step = {5}> { y = STFT(x, step, w) }"
    x, window = np.full((1, 60, 1), 0.0123, "f"), np.hanning(21)[:20].astype("f")
    found = tl.load(model(17, graph)).run({"x": x, "w": window})["y"][0, 0]
    exact = np.fft.rfft(x[0, :20, 0].astype("d") * window)
    np.testing.assert_allclose(found[:, 0] + 1j * found[:, 1], exact, rtol=1e-6, atol=1e-16)


def test_a_size_is_fixed_by_the_name_that_an_input_shows():
    proto = onnx.load_from_string(model(17, "(float[N] x) => (y) { y = Relu(x) }"))
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch.0"
    (name,) = tl.load(proto.SerializeToString()).inputs[0].shape
    assert name == "batch.0"
    assert tl.load(proto.SerializeToString(), sizes={name: 3}).inputs[0].shape == (3,)
