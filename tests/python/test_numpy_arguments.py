"""What takes NumPy's arguments gives NumPy's answer, inside `jit` and outside. Only the default float is narrower."""

import random

import numpy as np
import pytest
import tenlift as tl
from numpy.testing import assert_array_equal

X = np.arange(24.0).reshape(2, 3, 4)
SQUARE = np.arange(9, dtype=np.int32).reshape(3, 3)
BYTES = np.arange(3, dtype=np.uint8)

# Each is given `np` or `tl`.
SAME_DTYPE = """
arange(5); arange(0); arange(-3); arange(2, 11, 3); arange(7, -8, -4); arange(3, 3); arange(3, 9, -1); arange(stop=4)
arange(np.int32(2), np.int8(9)); arange(4, dtype="i2"); arange(5, step=2); arange(3, dtype=float); arange(True)
arange(0.1, 1, 0.1, np.float64); arange(1, 1.3, 0.1, "f8"); arange(0, 5, 0.5, int); arange(-3, 3, 1.5, np.int32)
arange(np.float32(1), 2, np.float32(0.3)); arange(np.float64(2.5)); arange(np.array(3)); arange(np.uint8(3))
arange(2**62, 2**62 + 3); arange(0.3, 9, 0.7, np.float32); arange(1, 0, -0.25, np.float16)
zeros(3, int); zeros((), bool); zeros([2, 0], "i8"); zeros(np.array([1, 2]), "u8")
ones(np.int8(2), float); ones(2, "f2"); ones(shape=(2, 1), dtype="double"); ones(range(1, 3), np.dtype("<u4"))
zeros_like(X); zeros_like(BYTES, shape=(2, 2))
ones_like(SQUARE, bool); ones_like([1, 2])
zeros_like(7)
ones_like(np.float64(3))
full_like(SQUARE, 2.7); full_like(SQUARE, -2.7); full_like(X, 0.1); full_like(X, [1, 2, 3, 4]); full_like(BYTES, 255)
full_like(BYTES, 0.5, bool); full_like(X, np.nan, None); full_like(SQUARE, BYTES); full_like(X, 2**70)
asarray(3); asarray(True); asarray([[1, 2], [3, 4]]); asarray(range(3)); asarray(X); asarray([X, X]); asarray(X, "i1")
asarray([np.float64(0.1), 2]); asarray([1.9, -1.9], int); asarray(0.1, float); asarray([True, 2]); asarray([], int)
asarray(2**63); asarray([0, 3], bool); asarray(np.float16(2)); asarray([BYTES, SQUARE[0]])
asarray(X.astype(">f8"), float)
split(X, 2); split(X, 2, -1); split(X, np.int64(3), axis=1); split(X, [1, 3], 2); split(X, [], 1); split(X, (0, 9), 1)
split(X, [3, 1], 2); split(X, [-3, -1], -1); split(X, np.array([1]), 0)
split(X, indices_or_sections=range(1, 3), axis=2); split(X[:0], 3)
transpose(X); transpose(X, (1, -1, 0)); transpose(X, axes=np.array([2, 0, 1])); transpose(BYTES, 0)
transpose(X[0, 0, 0]); transpose([[1, 2, 3]])
einsum("ii", SQUARE); einsum("ii->i", SQUARE); einsum("ji", SQUARE); einsum("aB", SQUARE)
einsum("i j, j k", SQUARE, SQUARE); einsum("...j,j", X, X[0, 0]); einsum("i...->...", X)
einsum("ij,ij->j", X[0], X[0, :1]); einsum(",ij", 2.0, X[0]); einsum("i,i", BYTES, BYTES); einsum("ij->", SQUARE)
einsum("k...,...k", X[0].T, X[1]); einsum("i,j,k->kji", BYTES, BYTES, BYTES)
einsum("ij,jk", SQUARE, SQUARE, optimize=True); einsum(X, [2, ..., 0]); einsum(X[0], [0, 30], X[1], [1, 30], [1, 0])
"""
NARROWER = (
    "arange(0, 1, 0.1); arange(2.5); zeros(2); ones((1, 2), None); asarray(0.1); asarray([1, 0.1]); zeros_like(0.5)"
)
REFUSED = """
arange(0, 3, 0); arange(0, np.inf); zeros(-1); zeros(2.5); asarray(300, np.uint8); asarray([-1], np.uint32)
asarray(np.nan, int); asarray([[1], [2, 3]]); full_like(BYTES, [1, 2]); split(X, 3); split(X, 0); split(X, 2, 3)
transpose(X, (0, 0, 1)); transpose(X, (0, 1)); einsum("ij", X); einsum("i->j", BYTES); einsum("ij,jk", X[0], X[0])
"""


def calls(text):
    return [call.strip() for line in text.strip().splitlines() for call in line.split(";")]


def forms(call):
    """The call outside `jit`, inside it on constants, and inside it on traced arrays."""
    function = eval(f"lambda X, SQUARE, BYTES: tl.{call}")
    arrays = X, SQUARE, BYTES
    found = [lambda: function(*arrays), tl.jit(lambda: function(*arrays))]
    return found if ">f8" in call else [*found, lambda: tl.jit(function)(*arrays)]


@pytest.mark.parametrize("call", calls(SAME_DTYPE) + calls(NARROWER))
def test_the_answer_is_numpy_s(call):
    expected = eval(f"np.{call}")
    expected = expected.astype(np.float32) if call in calls(NARROWER) else expected
    for form in forms(call):
        found = form()
        for piece, wanted in zip(found, expected, strict=True) if isinstance(expected, list) else [(found, expected)]:
            assert_array_equal(piece, wanted, strict=True)


@pytest.mark.parametrize("call", calls(REFUSED))
def test_what_numpy_refuses_is_refused(call):
    with pytest.raises((ArithmeticError, IndexError, TypeError, ValueError)):
        eval(f"np.{call}")
    for form in forms(call):
        with pytest.raises(tl.Error):
            form()


@pytest.mark.parametrize(
    "method",
    calls("""
    astype(float); astype("i8"); astype("u1"); transpose(None); transpose((1, 0, 2)); reshape([4, -1]); reshape(-1)
    flatten(); squeeze(); clip(3, 9); clip(9, 3); clip(max=5); sum(()); sum((0, -1)); sum(1, None); prod(0); mean(-1)
    var(0); std(0); max((1, 2)); min(0, keepdims=True); argmax(); argmin(1); argmax(keepdims=True); any(0); all()
    """),
)
def test_a_method_is_numpy_s(method):
    function = eval(f"lambda x: x.{method}")
    assert_array_equal(tl.jit(function)(X), function(X), strict=True)


def test_a_method_does_not_misread_numpy_s_later_arguments():
    assert_array_equal(tl.jit(lambda x: x.max(0, None, True))(X), X.max(0, None, True), strict=True)
    assert_array_equal(tl.jit(lambda x: x.sum(1, np.int32))(X), X.sum(1, np.int32), strict=True)


def test_random_indices_are_numpy_s():
    generator, checked = random.Random(0), 0

    def item():
        bounds = [generator.choice([None, None, *range(-5, 6)]) for _ in range(2)]
        arrays = [[1, 0], np.array([[-1], [0]]), np.array(1), np.uint8([1, 1]), np.int16(-2)]
        return generator.choice([None, ..., 0, -1, *arrays, *[slice(*bounds, step) for step in (None, -1, 2, -3)]])

    while checked < 60:
        key = tuple(item() for _ in range(generator.randrange(1, 5)))
        try:
            expected = X[key]
        except IndexError:
            continue
        assert_array_equal(tl.jit(lambda x, key=key: x[key])(X), expected, strict=True, err_msg=str(key))
        checked += 1
