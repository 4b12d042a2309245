"""ONNX models whose sizes depend on data, against ONNX Runtime. One program serves every value."""

import numpy as np
import pytest
import tenlift as tl
from onnx_support import assert_same, model, session

X = np.random.default_rng(5).standard_normal((4, 6), np.float32)
BIG = 2**63 - 1
# Each has the values of its input `n` to try.
CASES = {
    "reshape": ("(float[A,B] x, int64[3] n) => (y) { y = Reshape(x, n) }",
        [[2, 3, 4], [0, -1, 2], [-1, 0, 1], [1, 1, -1]]),
    "reshape_beside_known_sizes": ("""(float[A,B] x, int64[1] n) => (y) <int64[1] rest = {-1}> {
        a = Shape<end=1>(x) s = Concat<axis=0>(a, n, rest) y = Reshape(x, s) }""", [[2], [0], [3]]),
    "slice": ("""(float[A,B] x, int64[3] n) => (y, z) <int64[1] axis = {1}> { a, b, c = Split<num_outputs=3>(n)
        y = Slice(x, a, b, axis, c) z = Slice(x, a, b) }""",
        [[1, 4, 1], [-2, BIG, 2], [5, -BIG, -2], [3, 2, 1], [-99, -1, 3], [BIG, 0, -1]]),
    "pad": ("(float[A,B] x, int64[4] n) => (y) { y = Pad(x, n) }", [[0, 1, 2, 0], [-1, 2, 1, -3]]),
    "range": ("""(int64[3] n) => (y, z) <float half = {0.5}> { p, q, r = Split<num_outputs=3>(n)
        a = Squeeze(p) b = Squeeze(q) c = Squeeze(r) y = Range(a, b, c)
        f = Cast<to=1>(b) g = Cast<to=1>(c) z = Range(half, f, g) }""",
        [[0, 7, 2], [5, -4, -3], [3, 3, 1], [1, 9, -1]]),
    "range_with_long_steps": ("""(int64[3] n) => (y) { p, q, r = Split<num_outputs=3>(n)
        a = Squeeze(p) b = Squeeze(q) c = Squeeze(r) y = Range(a, b, c) }""",
        [[0, 5, BIG], [0, BIG, 2**62], [0, -5, -BIG]]),
    "top_k": ("(float[A,B] x, int64[1] n) => (y, i) { y, i = TopK(x, n) }", [[1], [6], [0], [4]]),
    "masks": ("""(float[A,B] x, int64 n) => (i, y, c) <int64[1] one = {1}> {
        t = Cast<to=1>(n) m = Greater(x, t) i = NonZero(m)
        p = Transpose(i) g = GatherND(x, p) e = Exp(g) y = ScatterND(x, p, e)
        s = ReduceSum<keepdims=0>(x, one) k = Less(s, t) c = Compress<axis=0>(x, k) }""", [0, 1, 9, -9]),
    "unique": ("""(float[A,B] x, int64 n) => (a, b, c, d) { t = Cast<to=1>(n) s = Mul(x, t) r = Floor(s)
        a, b, c, d = Unique<sorted=0>(r) }""", [1, 0, 50]),
    "branches": ("""(float[A,B] x, bool n) => (y) { y = If<then_branch = a () => (p) { p = Concat<axis=0>(x, x) },
        else_branch = b () => (q) { q = Transpose(x) }>(n) }""", [True, False]),
    "a_branch_that_cannot_run": ("""(float[A,B] x, bool n) => (y) <int64[2] s = {5, 5}> {
        y = If<then_branch = a () => (p) { p = Reshape(x, s) }, else_branch = b () => (q) { q = Neg(x) }>(n) }""",
        [False]),
    "a_state_that_grows": ("""(float[A,B] x, int64 n) => (y) <bool go = {1}> {
        y = Loop<body = b (int64 i, bool c, float[?,B] v) => (bool d, float[?,B] w) {
            d = Identity(c) w = Concat<axis=0>(v, x) }>(n, go, x) }""", [3, 0, 40]),
    "the_data_ends_a_scan": ("""(float[A,B] x, int64 n) => (y, z, w) <bool go = {1}> {
        y, z, w = Loop<body = b (int64 i, bool c, float[A,B] v) => (bool d, float[A,B] u, int64 j, float[A,B] r) {
            d = Less(i, n) u = Add(v, x) j = Identity(i) r = Neg(u) }>(, go, x) }""", [0, 3, 4, 5000]),
    "slices_whose_shape_a_round_computes": ("""(float[A,B] x, int64 n) => (y)
        <bool go = {1}, int64[1] zero = {0}, int64[1] two = {2}> {
        y = Loop<body = b (int64 i, bool c) => (bool d, float[A,?] s) {
            d = Identity(c) a = Unsqueeze(i, zero) e = Add(a, two) t = Transpose(x) s = Slice(t, a, e) }>(n, go) }""",
        [1, 5]),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_one_program_serves_every_value(name):
    file = model(21, CASES[name][0])
    program, reference = tl.load(file), session(file)
    for value in CASES[name][1]:
        inputs = {port.name: {"x": X, "n": np.array(value)}[port.name] for port in program.inputs}
        assert_same(list(program.run(inputs).values()), reference.run(None, inputs))
    assert program.specializations == 1


@pytest.mark.parametrize("centred", [0, 1])
def test_suppression_of_many_boxes_in_many_classes(centred):
    file = model(21, f"""(float[B,N,4] boxes, float[B,C,N] scores, int64[1] most, float[1] overlap,
        float[1] least) => (y) {{
        y = NonMaxSuppression<center_point_box={centred}>(boxes, scores, most, overlap, least) }}""")  # fmt: skip
    program, reference, generator = tl.load(file), session(file), np.random.default_rng(centred)
    for count, most, overlap, least in [(300, BIG, 0.3, 0.5), (50, 4, 0.0, 0.0), (9, 5, 0.5, 2.0), (70, 0, 0.5, 0.1)]:
        inputs = {
            "boxes": generator.random((2, count, 4), np.float32),
            "scores": generator.random((2, 3, count), np.float32).round(2),
            **{"most": np.array([most]), "overlap": np.float32([overlap]), "least": np.float32([least])},
        }
        assert_same(list(program.run(inputs).values()), reference.run(None, inputs))
    assert program.specializations == 1


@pytest.mark.parametrize(
    ("call", "n"),
    [
        ("ConstantOfShape(n)", [-1]),
        ("ConstantOfShape(n)", [2**45]),
        ("Tile(x, n)", [2**45]),
        ("Expand(x, n)", [5]),
        ("Reshape(x, n)", [-2]),
        ("Reshape(x, n)", [BIG]),
        ("Pad(x, p)", [-9]),
        ("Pad(x, p)", [BIG]),
    ],
)
def test_a_bad_size_names_its_node(call, n):
    program = tl.load(model(21, f"(float[N] x, int64[1] n) => (y) {{ p = Concat<axis=0>(n, n) y = {call} }}"))
    with pytest.raises(tl.Error, match=r"\by: "):
        program(X[0], np.array(n))


def test_counting_to_a_size_in_floats_keeps_it_symbolic():
    text = """(float[N] x) => (y) <float zero = {0}, float one = {1}> {
        n = Size(x) f = Cast<to=1>(n) y = Range(zero, f, one) }"""
    assert tl.load(model(21, text)).outputs[0].shape == ("N",)


def test_a_graph_that_would_not_open_again_is_not_saved(tmp_path):
    program = tl.load(model(21, '(float[N] x, int64[2] n) => (y) { y = Pad<mode="reflect">(x, n) }'))
    with pytest.raises(tl.Error, match="cannot be saved as text: .*256"):
        program.save(tmp_path / "padded.tl")
    assert not list(tmp_path.iterdir())


def test_a_computed_zero_copies_a_size():
    text = """(float[N,M] x, bool[4] keep) => (y) <int64[1] zero = {0}> {
        k = Compress<axis=0>(x, keep) n = Shape<end=1>(k) s = Concat<axis=0>(zero, n) y = Reshape(k, s) }"""
    assert tl.load(model(21, text))(X, np.zeros(4, bool))[0].shape == (0, 6)


def test_a_saved_model_refuses_a_zero_that_it_would_not_copy(tmp_path):
    text = """(float[N,M] x) => (y) <int64[1] rest = {-1}> {
        n = Shape<end=1>(x) s = Concat<axis=0>(rest, n) y = Reshape(x, s) }"""
    program = tl.load(model(21, text))
    assert program(X[:0])[0].shape == (0, 6)
    program.save(tmp_path / "m.onnx")
    file = (tmp_path / "m.onnx").read_bytes()
    assert tl.load(file).outputs[0].shape[1] == "N"
    for runner in [session(file), tl.InferenceSession(file)]:
        assert_same(runner.run(None, {"x": X}), [X.reshape(6, 4)])
        with pytest.raises(Exception, match="(?i)ConstantOfShape"):
            runner.run(None, {"x": X[:0]})
