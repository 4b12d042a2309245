"""Complex numbers: their arithmetic against NumPy's, their promotion against PyTorch's, and their way in and out."""

import itertools
import pickle

import numpy as np
import pytest
import tenlift as tl
import torch
from numerics import assert_derivatives, normal

COMPLEX = [np.complex64, np.complex128]
FUNCTIONS = "sqrt exp exp2 expm1 log log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
FUNCTIONS += " abs sign angle conj reciprocal square round"


def grid(dtype):
    """Both sides of each branch cut, and numbers whose squares leave the range."""
    limits = np.finfo(dtype)
    sizes = [0.0, float(limits.tiny) ** 0.7, 1e-4, 0.6, 0.8, 1.0, 2.5, 30.0, float(limits.max) ** 0.7]
    parts = [*sizes, *(-size for size in sizes)]
    return np.array([complex(x, y) for x in parts for y in parts], dtype)


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_functions(name, dtype):
    z = grid(dtype)
    # This one multiplies the imaginary part before it takes a sine.
    z = z[abs(z.imag) < 3] if name == "exp2" else z
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(z.astype(np.clongdouble)).astype(dtype)
    is_finite = np.isfinite(expected)
    found, limits = getattr(tl, name)(z), np.finfo(dtype)
    np.testing.assert_allclose(found[is_finite], expected[is_finite], rtol=8 * limits.eps, atol=limits.tiny)


def test_log1p_keeps_small_numbers():
    z = np.array([1e-20 + 3e-20j, -0.25 + 0.5j, -3 - 0j, 1e200j])
    np.testing.assert_allclose(tl.log1p(z), [z[0], *np.log(1 + z[1:])], rtol=1e-15)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_arithmetic_and_reductions(dtype):
    def everything(module, z, w):
        return [
            *(z * w + 2j, z / w, z / module.abs(w), z**w, z**5, z**-2, 2**z, z @ w, z == w[0], z != z),
            *(module.prod(z, axis=0), module.mean(z), module.var(z, axis=1), module.std(z), module.vecdot(z, w)),
            *(
                module.cumulative_sum(z, axis=1),
                module.cumulative_prod(z, axis=1),
                module.where(module.real(z) > 0, z, 1),
            ),
            *(module.concat([z, module.imag(z)]), z[::-1, [3, 0]], module.einsum("ij,kj->ik", z, z)),
        ]

    z, w = normal(3, 19, dtype=dtype), normal(19, dtype=dtype)
    found = tl.jit(lambda *given: everything(tl, *given))(z, w)
    for ours, theirs in zip(found, everything(np, z, w), strict=True):
        assert ours.dtype == theirs.dtype
        np.testing.assert_allclose(ours, theirs, rtol=50 * np.finfo(dtype).eps)
    huge = np.array([3 + 4j], dtype) * (np.finfo(dtype).max / 16)
    np.testing.assert_allclose(tl.divide(huge, huge), 1, rtol=np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("number", [-1, 2.0, -0.5, 2 + 0j, -4j])
@pytest.mark.parametrize("name", ["multiply", "divide"])
def test_a_known_operand_gives_the_zeros_and_nans_of_any_other(name, number, dtype):
    parts = [0.0, -0.0, 4.0, -4.0, np.inf]
    z = np.array([complex(x, y) for x in parts for y in parts], dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(z, dtype(number)).view(z.real.dtype)
    op, is_number = getattr(tl, name), ~np.isnan(expected)
    for found in [tl.jit(lambda z: op(z, number))(z), op(z, np.full_like(z, number))]:
        found = np.asarray(found).view(z.real.dtype)
        np.testing.assert_array_equal(found, expected)
        np.testing.assert_array_equal(np.signbit(found[is_number]), np.signbit(expected[is_number]))


def test_promotion():
    dtypes = [torch.bool, torch.int64, torch.float32, torch.float64, torch.complex64, torch.complex128]
    operands = [torch.ones(shape, dtype=dtype) for dtype in dtypes for shape in ([], [1])]
    for x, y in itertools.product(operands, [*operands[-4:], 2j]):
        with tl.Trace():
            found = tl.add(tl.asarray(x), y if isinstance(y, complex) else tl.asarray(y)).dtype
        assert f"torch.{found}" == str(torch.result_type(x, y))
    assert tl.asarray([1j]).dtype == np.complex64 and tl.multiply(np.ones(1), 0.1j) == 0.1j


def test_derivatives_are_jax_s():
    assert tl.grad(lambda z: tl.real(z * tl.conj(z)))(np.complex128(3 + 4j)) == 6 - 8j
    names = [name for name in FUNCTIONS.split() if name != "round"] + ["log1p", "sigmoid", "cumulative_prod"]
    assert_derivatives(lambda z: tl.stack([z**z, *(getattr(tl, name)(z) for name in names)]), normal(16, dtype=complex))


def test_strides_loops_and_updates_in_place():
    z = normal(6, 9, dtype=np.complex64)
    square_twice = tl.jit(lambda z: tl.fori_loop(0, 2, lambda _, z: tl.cond(True, lambda z: z * z, tl.conj, z), z))
    for view in (z, z.T, z[::-2, 1::3], np.broadcast_to(z[0], z.shape), torch.from_numpy(z).T):
        np.testing.assert_allclose(square_twice(view), np.asarray(view) ** 4, rtol=1e-5)
    program, expected = tl.load(b"graph(%z: c64[6, N]) { %y = multiply(%z, c64(0.0, 1.0)) return %y }"), z * 1j
    program.run_into([z], [z])
    assert np.array_equal(z, expected)
    assert np.array_equal(tl.jit(lambda z: z[tl.real(z) > 0])(z), z[z.real > 0])


@pytest.mark.parametrize("dtype", COMPLEX)
def test_constants_are_stored(dtype, tmp_path):
    small, large, z = (
        np.array([complex(np.nan, -0.0), 0.1 - 2j], dtype),
        normal(50, 2, dtype=dtype),
        normal(2, dtype=dtype),
    )
    program = tl.jit(lambda z: (z * small + 0.5j, large - z, tl.full([2], 1 - 3j))).program(z)
    program.save(tmp_path / "model.tl")
    for copy in (tl.load(tmp_path / "model.tl"), pickle.loads(pickle.dumps(program))):
        np.testing.assert_equal(copy(z), program(z))


@pytest.mark.parametrize("name", ["max", "floor", "sort", "relu", "softmax", "erf"])
def test_what_needs_an_order_or_has_no_rule_is_refused(name):
    with pytest.raises(tl.Error, match=f"{name}.*does not take c128"):
        getattr(tl, name)(np.ones(3, complex))


@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "sinh", "cosh", "asinh", "acos", "acosh", "atanh"])
def test_infinities_and_nans_are_those_of_c(name):
    edges = [0.0, 0.5, -2.0, np.inf, -np.inf, np.nan]
    z = np.array([complex(x, y) for x in edges for y in edges if not (x == 0 and np.isnan(y))])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(z)
    found = getattr(tl, name)(z)
    # Beside a NaN, the sign of an infinity is free.
    for part in (np.real, np.imag):
        np.testing.assert_allclose(*(np.where(np.isnan(it), abs(part(it)), part(it)) for it in (found, expected)))
