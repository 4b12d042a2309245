"""Living in someone else's Python: its exit, its signals, its memory, its garbage and its arrays."""

import ctypes
import gc
import signal
import subprocess
import sys
import textwrap
import weakref

import numpy as np
import pytest
import tenlift as tl
from numpy.testing import assert_array_equal

linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc and signals")
X = np.arange(4, dtype=np.float32)
DOUBLE = b"graph f(%x: f32[N]) { %y = add(%x, %x) return %y }"


def script(text):
    """What `text` prints in a Python of its own, which must exit cleanly and in silence."""
    source = "import threading, time\nimport numpy as np, tenlift as tl\n" + textwrap.dedent(text)
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_python_exits_whatever_its_daemon_threads_are_doing():
    script("""
        def pause(value=None):
            time.sleep(0.001)
            return value

        class Slow:
            def __dlpack__(self, **keywords):
                return pause(x).__dlpack__(**keywords)

        class Lingering:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)

        x, paused = np.ones((64, 64), np.float32), tl.custom_op("host.paused")(lambda x: pause(x))
        product, hosted = tl.jit(lambda x: x @ x), tl.jit(lambda x: tl.host_call(pause, x, x))
        endless = tl.jit(lambda x: tl.while_loop(lambda y: y.sum() > 0, lambda y: tl.host_call(abs, y, y), x))
        jobs = [product, hosted, endless, lambda x: tl.jit(pause)(x), lambda x: tl.jit(paused)(x)]
        jobs.append(lambda _: product(Slow()))
        started = threading.Barrier(len(jobs) + 1)

        def repeat(job):
            started.wait()
            while True:
                job(x)

        for job in jobs:
            threading.Thread(target=repeat, args=[job], daemon=True).start()
        started.wait()
        time.sleep(0.3)
        # The threads' frames keep this module's globals alive, so another module has Python linger as it exits.
        np.lingering = Lingering()
    """)


@linux
@pytest.mark.parametrize("exception", [KeyboardInterrupt, TimeoutError])
def test_a_signal_stops_a_call_that_has_no_loop(exception):
    def chain(x):
        for _ in range(150):
            x = tl.softmax(x @ x, axis=0)
        # A function that is written in C does not look for signals itself.
        tl.host_call(finished.append, (), x)
        return x

    def handler(*_):
        raise exception

    finished, x = [], np.ones((1000, 1000), np.float32)
    jitted, output = tl.jit(chain, threads=1, dynamic=True), None
    jitted(x[:8, :8].copy())
    previous = signal.signal(signal.SIGALRM, handler)
    try:
        with pytest.raises(exception):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            output = jitted(x)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert output is None and len(finished) == 1


@linux
@pytest.mark.parametrize(
    ("work", "most"),
    [
        pytest.param("tl.negative(np.ones((4 << 20) + (n << 16)))", 200, id="eager outputs"),
        pytest.param("tl.vmap(lambda x: tl.sum(x * big(n)))(np.ones(2))", 150, id="eager constants"),
        pytest.param("kept.append(tl.jit(tl.negative)); kept[-1](big(n))", 200, id="outputs of many functions"),
        pytest.param(
            "kept.append(tl.jit(lambda x: tl.flip(tl.cumulative_sum(x))[::9])); kept[-1](big(n))", 200, id="scratch"
        ),
        pytest.param("closing(np.ones(1), str(n))", 400, id="programs of one function"),
    ],
)
def test_what_is_kept_between_calls_is_bounded(work, most):
    """Each round would keep 32 MiB or more."""
    growth = script(f"""
        def mebibytes():
            return next(int(line.split()[1]) >> 10 for line in open("/proc/self/status") if line.startswith("VmRSS"))

        kept, big = [], lambda n: np.full(4 << 20, float(n))
        closing = tl.jit(lambda x, n: tl.sum(x * big(int(n))))
        before = mebibytes()
        for n in range(20):
            {work}
        print(mebibytes() - before)
    """)
    assert int(growth) < most


def test_the_programs_in_use_are_the_ones_kept():
    traced = []
    jitted = tl.jit(lambda label: traced.append(label) or 1)
    for other in range(70):
        jitted("common"), jitted(str(other))
    assert traced.count("common") == 1 and jitted.cache_size == 64


@linux
def test_a_pickle_that_python_has_no_room_for_is_an_exception():
    assert "refused" in script("""
        import pickle, resource

        program = tl.jit(lambda: np.ones(8 << 20)).program()
        held = next(int(line.split()[1]) << 10 for line in open("/proc/self/status") if line.startswith("VmData"))
        for room in [8, 100, 160]:
            resource.setrlimit(resource.RLIMIT_DATA, (held + (room << 20), resource.RLIM_INFINITY))
            try:
                pickle.dumps(program)
            except (MemoryError, tl.Error):
                print("refused")
    """)


@linux
def test_an_export_that_there_is_no_room_for_is_an_error(tmp_path):
    assert "cannot allocate" in script(f"""
        import resource

        program = tl.jit(lambda: np.ones(8 << 20)).program()
        held = next(int(line.split()[1]) << 10 for line in open("/proc/self/status") if line.startswith("VmData"))
        resource.setrlimit(resource.RLIMIT_DATA, (held + (16 << 20), resource.RLIM_INFINITY))
        try:
            program.save({str(tmp_path / "large.onnx")!r})
        except tl.Error as error:
            print(error)
    """)


@linux
@pytest.mark.parametrize(
    ("preparation", "action"),
    [
        ("it = tl.jit(lambda x: x + np.arange(4e6)).program(np.ones(1))", "tl.compile_to(it, folder)"),
        ("it = b'graph() { %y = constant f32[9000000] [' + b'1,' * 9000000 + b'] return %y }'", "tl.load(it)"),
    ],
)
def test_other_copies_of_weights_that_there_is_no_room_for_are_errors(preparation, action, tmp_path):
    assert "cannot allocate" in script(f"""
        import resource

        folder = {str(tmp_path)!r}
        {preparation}
        held = next(int(line.split()[1]) << 10 for line in open("/proc/self/status") if line.startswith("VmData"))
        resource.setrlimit(resource.RLIMIT_DATA, (held + (56 << 20), resource.RLIM_INFINITY))
        try:
            {action}
        except tl.Error as error:
            print(error)
    """)


class Owner:
    def identity(self, x):
        return x

    @tl.jit
    def doubled(self, x):
        return x * 2 + self.child.parent.weight


@pytest.mark.parametrize(
    "make",
    [
        lambda owner: tl.jit(lambda x: tl.host_call(owner.identity, x, x)),
        lambda owner: tl.jit(lambda x: tl.host_call(owner.identity, x, x)).program(X),
        lambda owner: tl.load(DOUBLE, host_functions={"unused": owner.identity}),
        lambda owner: owner.doubled,
    ],
)
def test_no_program_keeps_its_owner_alive(make):
    owner = Owner()
    owner.weight, owner.child = np.ones(4), Owner()
    owner.child.parent, owner.function = owner, make(owner)
    owner.function(X)
    reference = weakref.ref(owner)
    del owner
    gc.collect()
    assert reference() is None


class Exporter:
    """Offers a NumPy array through DLPack alone."""

    def __init__(self, array, **forced):
        self.array, self.forced = array, forced

    def __dlpack__(self, **keywords):
        return self.array.__dlpack__(**keywords | self.forced)


class OldExporter(Exporter):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


versioned = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="it needs DLPack 1.0")


@versioned
def test_only_memory_that_is_known_to_be_writable_is_written():
    program, frozen = tl.load(DOUBLE), np.frombuffer(X.tobytes(), np.float32)
    for readable in [Exporter(frozen), OldExporter(X.copy()), Exporter(X.copy(), copy=True)]:
        assert_array_equal(program(readable)[0], X * 2)
    for refused in [Exporter(frozen), OldExporter(X.copy()), Exporter(X.copy(), copy=True), np.ma.array(X.copy())]:
        with pytest.raises(tl.Error, match="writable|mask"):
            program.run_into([X], [refused])
        assert_array_equal(getattr(refused, "array", refused), X)
    for wrap in [Exporter, np.ndarray.__dlpack__, lambda it: it.view(np.recarray)]:
        output = np.zeros(4, np.float32)
        program.run_into([X], [wrap(output)])
        assert_array_equal(output, X * 2)


def test_a_mapped_file_is_an_output_unless_it_is_read_only(tmp_path):
    program, path = tl.load(DOUBLE), tmp_path / "mapped.npy"
    np.save(path, X)
    program.run_into([X], [np.load(path, "r+")])
    with pytest.raises(tl.Error, match="writable"):
        program.run_into([X + 1], [np.load(path, "r")])
    assert_array_equal(np.load(path), X * 2)


@versioned
@pytest.mark.parametrize(
    ("offset", "value", "message"),
    [(0, 2, "version 2"), (40, 2, "CPU"), (40, 3, None), (48, -1, "-1 axes"), (4, 99, None)],
)
def test_the_fields_of_a_capsule_are_checked(offset, value, message):
    """The offsets are those of the major version, the device's type, the rank and the minor version."""
    capsule = X.__dlpack__(max_version=(1, 0))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    ctypes.c_int32.from_address(pointer(capsule, b"dltensor_versioned") + offset).value = value
    if message is None:
        assert_array_equal(tl.load(DOUBLE)(capsule)[0], X * 2)
    else:
        with pytest.raises(tl.Error, match=message):
            tl.load(DOUBLE)(capsule)


def test_a_tensor_that_pytorch_has_negated_lazily():
    torch = pytest.importorskip("torch")
    negated = torch._neg_view(torch.arange(4.0))
    assert_array_equal(tl.jit(lambda x: x + tl.asarray(negated))(negated), X * -2)
    with pytest.raises(tl.Error, match="writable"):
        tl.load(DOUBLE).run_into([X], [negated])
