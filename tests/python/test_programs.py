"""Loading and calling programs: arrays of every kind, bad input, threads, pickles and processes."""

import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import tenlift as tl
from numpy.testing import assert_array_equal

TEXT = b"graph f(%x: f32[N], %y: f32[N]) { %s = add(%x, %y) %d = subtract(%x, %y) return %s, %d }"
X = np.arange(6, dtype=np.float32)
DTYPES = [np.bool_, np.uint8, np.uint16, np.uint32, np.uint64, np.int8, np.int16, np.int32, np.int64, np.longlong]
DTYPES += [np.float16, np.float32, np.float64, ml_dtypes.bfloat16, np.complex64, np.complex128]


@tl.jit
def shifted(x):
    return x + 1


def test_a_program_takes_names_or_positions_and_describes_itself(tmp_path):
    tl.load(TEXT).save(tmp_path / "f.tl")
    program = tl.load(tmp_path / "f.tl", threads=1)
    assert program.inputs == [("x", np.float32, ("N",)), ("y", np.float32, ("N",))] and program.threads == 1
    results = program.run({"y": X, "x": X * 3})
    assert list(results) == ["s", "d"]
    assert_array_equal(list(results.values()), [X * 4, X * 2])
    assert_array_equal(program([1, 2], [3, 5]), [[4, 7], [-2, -3]])
    assert tl.load(TEXT, sizes={"N": 6}).outputs[0].shape == (6,)
    assert "kernel" in program.dump("fused") and program.check([X, X]) is None
    assert program.profile([X, X], seconds=0).kernels[0].launches == 1


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_crosses_both_ways(dtype):
    x = X.astype(dtype)
    result = tl.flip(pickle.loads(pickle.dumps(x)))
    assert result.dtype == x.dtype and result.flags.writeable
    assert_array_equal(result, x[::-1])


def test_awkward_arrays_give_the_right_answer():
    misaligned = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1)
    packed = np.zeros(6, [("flag", "u1"), ("value", "f4")])
    packed["value"] = X
    for x in [X[::-1], X[::2], np.broadcast_to(X[3], 5), X[:0], misaligned, X.astype(">f4"), packed["value"]]:
        assert_array_equal(tl.load(TEXT)(x, x)[0], x * 2)


def test_inputs_are_not_copied():
    seen = []
    x = np.zeros(3, np.float32)

    def overwrite(first):
        x[:] = 7
        seen.append(first)
        return first

    assert_array_equal(tl.jit(lambda x: tl.host_call(overwrite, x, x) + x)(x), [7, 7, 7])
    assert_array_equal(seen, [[0, 0, 0]])


def test_dlpack_arrays_are_read_in_place():
    torch = pytest.importorskip("torch")
    x = torch.arange(12, dtype=torch.bfloat16).reshape(3, 4).T[1:]
    assert_array_equal(shifted(x).astype(np.float32), (x + 1).float().numpy())
    with pytest.raises(tl.Error, match="cannot be exported"):
        shifted(torch.ones(2, requires_grad=True))


def test_results_outlive_their_program_and_later_calls():
    program, big = tl.load(TEXT), np.ones(1 << 18, np.float32)
    first = program(big, big)[0][:4]
    program(big * 5, big)
    del program
    gc.collect()
    assert_array_equal(first, [2] * 4)


def test_an_output_may_be_the_array_of_an_input():
    swap = tl.load(b"graph(%a: f32[N], %b: f32[N]) { %r = flip(%b) %s = add(%a, %b) return %r, %s }")
    a, b = X.copy(), X * 10
    swap.run_into([a, b], [a, b])
    assert_array_equal([a, b], [X[::-1] * 10, X * 11])
    swap.run_into([b, b], [b, a])
    assert_array_equal([a, b], [X * 22, X[::-1] * 11])
    with pytest.raises(tl.Error, match="is not the same array"):
        swap.run_into([a[::-1], b], [a, b])


def test_outputs_go_into_the_caller_s_arrays():
    program, memory = tl.load(TEXT), np.zeros(18, np.float32)
    program.run_into([X, X], [memory[:6], memory[6:12]])
    assert_array_equal(memory[:6], X * 2)
    frozen = memory[:6]
    frozen.flags.writeable = False
    for inputs, outputs, message in [
        ([X, X], [memory[:6], memory[5:11]], "overlaps"),
        ([memory[17:11:-1], X], [memory[:6], memory[7:13]], "overlaps"),
        ([X, X], [frozen, memory[6:12]], "writable"),
        ([X, X], [memory[:12:2], memory[12:]], "contiguous"),
        ([X, X], [memory[:5], memory[6:12]], r"\[5\]"),
    ]:
        with pytest.raises(tl.Error, match=message):
            program.run_into(inputs, outputs)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"x": X}, "`y` is missing"),
        ({"x": X, "y": X, "z": X}, "no input `z`"),
        ({"x": X, "y": X.astype(np.float64)}, "f64"),
        ({"x": X, "y": X[:4]}, "4"),
        ({"x": X, "y": X.astype("M8[s]")}, r"datetime64\[s\] is not supported"),
        ({"x": X, "y": None}, "object is not supported"),
        ({"x": X, "y": np.ma.masked_less(X, 2)}, "mask"),
        (X, "must be a dict"),
    ],
)
def test_bad_inputs_are_errors(inputs, message):
    with pytest.raises(tl.Error, match=message) as raised:
        tl.load(TEXT).run(inputs)
    assert raised.value.kind == "input" and pickle.loads(pickle.dumps(raised.value)).kind == "input"


def test_bad_models_and_options_are_errors(tmp_path):
    for attempt in [
        lambda: tl.load(tmp_path / "none.onnx"),
        lambda: tl.load(TEXT[:30]),
        lambda: tl.load(3),
        lambda: tl.load(TEXT, threads=-1),
        lambda: tl.load(TEXT, isa="sse9"),
        lambda: tl.load(TEXT, sizes={"N": -1}),
        lambda: tl.load(TEXT).dump("parsed"),
    ]:
        with pytest.raises(tl.Error):
            attempt()


def test_threads_share_a_function():
    function = tl.jit(lambda x: tl.cumulative_sum(x * 2))

    def work(size):
        x = np.arange(size)
        return all((function(x) == np.cumsum(x * 2)).all() for _ in range(50))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(100, 116)))


@pytest.mark.skipif(sys.platform == "win32", reason="it needs signals")
def test_a_call_releases_the_gil_and_can_be_interrupted():
    spin = tl.jit(lambda limit: tl.while_loop(lambda n: n < limit, lambda n: n + 1, 0))
    assert spin(np.int64(3)) == 3
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            spin(np.int64(2**62))
    finally:
        signal.signal(signal.SIGINT, previous)


def test_programs_and_functions_pickle():
    assert_array_equal(pickle.loads(pickle.dumps(tl.load(TEXT, threads=1)))(X, X)[0], X * 2)
    assert pickle.loads(pickle.dumps(shifted)) is shifted
    assert_array_equal(pickle.loads(pickle.dumps(tl.jit(tl.square)))(X), X * X)
    assert_array_equal(pickle.loads(pickle.dumps(tl.jit(tl.vmap(tl.grad(tl.square)))))(X), X * 2)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="it needs fork")
def test_a_program_works_after_fork():
    program, big = tl.load(TEXT, threads=2), np.ones(1 << 21, np.float32)
    program(big, big)

    def child():
        sys.exit(0 if (program(big, big)[0] == 2).all() and (tl.negative(big) == -1).all() else 1)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_the_dask_example():
    pytest.importorskip("distributed")
    script = Path(__file__).parents[2] / "docs" / "examples" / "dask_map_blocks.py"
    assert (
        "matches NumPy" in subprocess.run([sys.executable, script], check=True, capture_output=True, text=True).stdout
    )


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="it reads the resident size from /proc")
def test_sharing_one_weight_does_not_keep_the_others():
    def resident():
        gc.collect()
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    small, large = np.ones((256, 256), np.float32), np.ones((256, 65536), np.float32)
    both, one, x = tl.jit(lambda x: x @ small @ large), tl.jit(lambda x: x @ small), np.ones((4, 256), np.float32)
    both(x), one(x)
    before = resident()
    del both
    # The program held a copy of the large weight, and its packed form.
    assert before - resident() > 1.5 * large.nbytes
    assert (one(x) == 256).all()


def test_resizing_to_the_same_symbolic_size_changes_nothing():
    resize = 'resize(%x, shape=[4], coordinates="tf_half_pixel_for_nn", rounding="ceil")'
    program, x = tl.load(f"graph(%x: f32[N]) {{ %y = {resize} return %y }}".encode()), np.float32([1, 2, 3, 4])
    assert program.run({"x": x})["y"].tolist() == [1, 2, 3, 4]
    assert program.run({"x": x[:2]})["y"].tolist() == [2, 2, 2, 2]
