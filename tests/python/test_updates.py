"""`x.at[index]` gives what NumPy's assignment does, and out of range what JAX does."""

import random

import numpy as np
import pytest
import tenlift as tl
from numpy.testing import assert_allclose, assert_array_equal

X = np.arange(1.0, 61).reshape(3, 4, 5)
UFUNCS = {"add": np.add, "subtract": np.subtract, "multiply": np.multiply, "min": np.minimum, "max": np.maximum}


@pytest.mark.parametrize("seed", range(4))
def test_random_updates_are_numpy_s(seed):
    generator, numbers, checked = random.Random(seed), np.random.default_rng(seed), 0

    def item():
        bounds = [generator.choice([None, None, *range(-6, 7)]) for _ in range(2)]
        arrays = [
            [2, 0, 2],
            np.array([[-1], [0]]),
            np.array(1),
            np.array([True, False, True, True]),
            X[..., 0] > 9,
            True,
        ]
        return generator.choice(
            [None, ..., 0, -2, *arrays, *[slice(*bounds, step) for step in (None, None, -1, 2, -3)]]
        )

    while checked < 50:
        key = tuple(item() for _ in range(generator.randrange(1, 5)))
        try:
            shape = X[key].shape
        except IndexError:
            continue
        method = generator.choice(["set", "set", "set", *UFUNCS])
        values, expected = numbers.integers(0, 60, shape[generator.choice([0, 0, 1]) :]).astype(float), X.copy()
        expected.__setitem__(key, values) if method == "set" else UFUNCS[method].at(expected, key, values)
        both = tl.jit(lambda x, v, key=key, method=method: (getattr(x.at[key], method)(v), x.at[key].get()))
        for found, wanted in zip(both(X, values), (expected, X[key]), strict=True):
            assert_array_equal(found, wanted, strict=True, err_msg=f"{method} at {key}")
        checked += 1


@pytest.mark.parametrize("method", ["set", "add", "multiply", "divide", "min", "max"])
@pytest.mark.parametrize("mode", [None, "clip"])
def test_an_index_out_of_range_does_what_it_does_in_jax(method, mode):
    jnp = pytest.importorskip("jax.numpy")
    x = np.float32(X[:, :, 0])
    for key in [5, (slice(None), -9), np.array([7, 1, -4, -1, 3]), np.array([3, 3]), (np.array([0, 1, 2]), [4, 0, -5])]:
        key = tuple(map(np.asarray, key)) if isinstance(key, tuple) and isinstance(key[1], list) else key
        values = np.full(jnp.asarray(x)[key].shape, 4, np.float32)
        found, expected = (getattr(it[key], method)(values, mode=mode) for it in (tl.at(x), jnp.asarray(x).at))
        assert_array_equal(found, expected, err_msg=str(key))


def test_reading_out_of_range():
    place = tl.at(np.float32([1, 2, 3]))[np.array([-9, -1, 3])]
    assert_array_equal(place.get(), [1, 3, 3])
    assert_array_equal(place.get(mode="fill"), [np.nan, 3, np.nan])
    assert_array_equal(place.get(fill_value=7), [7, 3, 7])
    with pytest.raises(tl.Error, match="out of range"):
        place.set(0, mode="promise_in_bounds")


def test_an_update_that_is_dropped_or_overwritten_has_no_gradient():
    weights, indices = np.array([1.0, 10, 100]), np.array([2, 5, 0, 2, -7])
    found = tl.grad(lambda x, v: x.at[indices].set(v) @ weights, (0, 1))(np.ones(3), np.ones(5))
    assert_array_equal(np.concatenate(found), [0, 10, 0, 0, 0, 1, 100, 0])


def test_a_mask_with_one_value_can_be_mapped():
    found = tl.vmap(lambda x: x.at[x % 2 == 0].add(100))(X)
    assert_array_equal(found, np.where(X % 2 == 0, X + 100, X))


def test_one_program_serves_every_position_and_size():
    update = tl.jit(lambda x, i: x.at[i].set(-1).at[-3:, 1:-1].add(i))
    for size in range(4, 10):
        expected = np.zeros((size, size + 1), np.int8)
        found = update(expected, size - 2)
        expected[size - 2] = -1
        expected[-3:, 1:-1] += size - 2
        assert_array_equal(found, expected, strict=True)
    assert update.cache_size == 3


def test_a_state_is_updated_in_place():
    fill = tl.jit(lambda x: tl.fori_loop(0, 300, lambda i, x: x.at[i, i].set(x[i - 1, i - 1] + 1).at[:2, 0].add(1), x))
    x = np.zeros((300, 300))
    assert fill(x)[-1, -1] == 301 and not x.any()
    assert "f64[300, 300] in the arena" not in fill.dump(x, stage="plan")


@pytest.mark.parametrize("starts", [(1, 0, 2), (9, -1, -9)])
def test_dynamic_slices_are_jax_s(starts):
    lax, x = pytest.importorskip("jax.lax"), np.float32(X)
    block = tl.dynamic_slice(x, tuple(map(np.int32, starts)), (2, 4, 2))
    assert_allclose(block, lax.dynamic_slice(x, starts, (2, 4, 2)))
    assert_allclose(tl.dynamic_update_slice(x, -block, starts), lax.dynamic_update_slice(x, -block, starts))


def test_a_list_that_updates_doubles_keeps_its_digits():
    assert_array_equal(tl.dynamic_update_slice(np.zeros(3), [0.1], [1]), [0, 0.1, 0])


@pytest.mark.parametrize("use", [lambda x, index: x[index], lambda x, index: x.at[index].set(0)])
def test_a_complex_index_is_refused(use):
    with pytest.raises(tl.Error, match="an index must be an integer"):
        tl.jit(use)(X, np.complex64([1 + 2j]))
