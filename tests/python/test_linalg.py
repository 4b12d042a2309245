"""Factorisations by their residuals and against SciPy, and their derivatives by finite differences."""

import numpy as np
import pytest
import scipy.linalg
import tenlift as tl
from numerics import DTYPES, assert_derivatives, assert_small, normal

L = tl.linalg
# Past the sizes that stay in scalars, and past one and two blocks.
SIZES = [1, 3, 13, 37, 67]


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def with_values(rows, columns, values, dtype):
    """A matrix that has these singular values."""
    left, right = (
        np.linalg.qr(normal(side, len(values), dtype=dtype, seed=at))[0] for at, side in enumerate((rows, columns))
    )
    return ((left * values) @ adjoint(right)).astype(dtype)


def hard(rows, columns, dtype):
    """A batch: plain, ill-conditioned, of half the rank, all ones, zero, a shift, and near both ends of the range."""
    count, limits, plain = min(rows, columns), np.finfo(dtype), normal(rows, columns, dtype=dtype)
    spectra = [np.geomspace(1, 30 * limits.eps, count), np.arange(count) % 2]
    special = [
        np.ones_like(plain),
        0 * plain,
        np.eye(rows, columns, 1),
        plain * limits.max**0.7,
        plain * limits.tiny**0.7,
    ]
    return np.stack([plain, *(with_values(rows, columns, it, dtype) for it in spectra), *special]).astype(dtype)


def assert_orthonormal(q):
    assert_small(adjoint(q) @ q - np.eye(q.shape[-1]), np.ones((1, 1)), q.dtype, q.shape[-2])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", SIZES)
def test_solutions_leave_a_small_residual(size, dtype):
    a, b = hard(size, size, dtype)[:2], normal(size, size + 2, dtype=dtype)
    x, vector, inverse, (sign, logarithm) = tl.jit(
        lambda a, b: (L.solve(a, b), L.solve(a, b[:, 0]), L.inv(a), L.slogdet(a))
    )(a, b)
    for found, sides in [(x, b), (vector[..., None], b[:, :1]), (inverse, np.eye(size))]:
        assert_small(a @ found - sides, abs(a) @ abs(found), dtype, size)
    np.testing.assert_allclose(
        sign[0] * np.exp(np.float64(logarithm[0])),
        scipy.linalg.det(a[0].astype(complex)),
        rtol=3e3 * np.finfo(dtype).eps,
    )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", SIZES)
def test_cholesky_and_substitution(size, dtype):
    q, b = np.linalg.qr(normal(size, size, dtype=dtype))[0], normal(size, 70, dtype=dtype)
    a = np.stack(
        [(q * np.geomspace(1, least, size)) @ adjoint(q) for least in (0.1, 300 * np.finfo(dtype).eps)]
    ).astype(dtype)
    # The other triangle is not read.
    lower = L.cholesky(np.where(np.tri(size), a, np.nan), symmetrize_input=False)
    assert np.array_equal(lower, np.tril(lower))
    assert_small(lower @ adjoint(lower) - a, a, dtype, size)
    assert_small(lower[0] - scipy.linalg.cholesky(a[0], lower=True), lower[0], dtype, size)
    for trans, triangle in [("N", lower), ("C", adjoint(lower))]:
        x = L.solve_triangular(np.where(np.tri(size), lower, np.nan), b[None], trans, lower=True)
        assert_small(triangle @ x - b, abs(triangle) @ abs(x), dtype, size)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(1, 1), (3, 3), (2, 7), (37, 5), (41, 41), (13, 67)])
def test_qr_and_svd(shape, dtype):
    a, count, is_full = hard(*shape, dtype), min(shape), shape != (13, 67)
    (q, r), (u, s, vh) = tl.jit(lambda a: (L.qr(a, "complete" if is_full else "reduced"), L.svd(a, is_full)))(a)
    assert np.array_equal(r, np.triu(r)) and (np.diff(s) <= 0).all() and (s >= 0).all()
    for basis in (q, u, adjoint(vh)):
        assert_orthonormal(basis)
    assert_small(q @ r - a, a, dtype, max(shape))
    assert_small((u[..., :count] * s[:, None]) @ vh[:, :count] - a, a, dtype, max(shape))
    assert_small((s - [scipy.linalg.svdvals(it) for it in a])[:, None], s[:, None], dtype, max(shape))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [1, 2, 7, 41])
def test_eigh(size, dtype):
    # Wilkinson's matrix has pairs of eigenvalues that agree to many digits.
    close_pairs = np.diag(abs(np.arange(size) - size // 2)) / 2 + np.eye(size, k=1)
    a = np.concatenate([hard(size, size, dtype), [close_pairs, np.eye(size)]]).astype(dtype)
    a += adjoint(a)
    values, vectors = L.eigh(np.triu(a), "U")
    assert_orthonormal(vectors)
    assert_small(a @ vectors - vectors * values[:, None], values[:, None], dtype, size)
    assert_small((values - [scipy.linalg.eigvalsh(it) for it in a])[:, None], values[:, None], dtype, size)


@pytest.mark.parametrize("size", [3, 40])
def test_a_bad_matrix_gives_nan_in_its_own_result(size):
    good = np.eye(size) + 1 / size
    singular, spoilt = good.copy(), good.copy()
    singular[1], singular[:, 1], spoilt[2, 1] = 0, 0, np.nan
    a = np.stack([singular, good, spoilt])
    for found in tl.jit(lambda a: (L.inv(a), L.solve(a, good), L.cholesky(a), L.solve_triangular(a, good[None])[:2]))(
        a
    ):
        assert np.isnan(found[::2]).all() and np.isfinite(found[1]).all()
    assert np.isnan(L.cholesky(-good)).all()
    assert [part[0] for part in L.slogdet(a)] == [0, -np.inf]
    for found in (*L.eigh(a), *L.svd(a)):
        assert np.isnan(found[2]).all() and np.isfinite(found[:2]).all()


@pytest.mark.parametrize("shape", [(0, 0), (2, 0, 0), (0, 3, 3), (0, 3), (2, 3, 0)])
def test_empty_matrices(shape):
    a = np.zeros(shape)
    names = ["svd", "qr", "pinv"] + ["inv", "det", "slogdet", "cholesky", "eigh"] * (shape[-1] == shape[-2])
    for name, found in zip(names, tl.jit(lambda a: [getattr(L, it)(a) for it in names])(a), strict=True):
        np.testing.assert_equal(found, getattr(np.linalg, name)(a), name)


def test_one_program_serves_every_size():
    with tl.Trace() as trace:
        a, b = trace.input("a", np.float64, ["N", "N"]), trace.input("b", np.float64, ["N", "K"])
        u, s, vh = L.svd(b, full_matrices=False)
        outputs = [L.solve(a, b), L.cholesky(a), L.eigvalsh(a), (u * s) @ vh, tl.matmul(*L.qr(b))]
    program = trace.compile({f"y{at}": it for at, it in enumerate(outputs)})
    for size, sides in [(5, 70), (0, 2), (71, 3), (1, 1), (32, 0)]:
        root, b = normal(size, size), normal(size, sides)
        a = root @ root.T + np.eye(size)
        expected = [np.linalg.solve(a, b), np.linalg.cholesky(a), np.linalg.eigvalsh(a), b, b]
        for found, wanted in zip(program(a, b), expected, strict=True):
            np.testing.assert_allclose(found, wanted, atol=1e-11)


def test_threads_share_a_large_matrix_and_change_no_bit():
    a = normal(211, 211)
    a = a @ a.T + np.eye(211)
    text = b"graph(%a: f64[211, 211]) { %l = cholesky(%a) %x = inv(%a) %q, %r = qr(%a) return %l, %x, %r }"
    alone, shared = (tl.load(text, threads)(a) for threads in (1, 2))
    np.testing.assert_equal(alone, shared)
    for found, expected in zip(shared, [np.linalg.cholesky(a), np.linalg.inv(a), np.linalg.qr(a, "r")], strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-9)


def gram(a):
    return a @ tl.conj(a.mT) + np.eye(a.shape[-2])


def projector(basis):
    return basis @ tl.conj(basis.mT)


DIFFERENTIATED = {
    "solve": ((2, 4, 4), lambda a: L.solve(a, a[0, :, :2] ** 2)),
    "cholesky": ((35, 35), lambda a: L.cholesky(gram(a) / 35, upper=True)),
    "triangle": ((4, 4), lambda a: L.solve_triangular(a, a[0], "C", unit_diagonal=True)),
    "determinants": ((3, 3), lambda a: L.det(a) + L.slogdet(a)[0] * L.slogdet(a)[1] + L.inv(a)),
    "wide qr": ((2, 5), lambda a: L.qr(a)[0] @ L.qr(a, "r") ** 2),
    "complete qr": ((5, 2), lambda a: projector(L.qr(a, "complete")[0][:, 2:])),
    "eigh": ((4, 4), lambda a: projector(L.eigh(a)[1][:, :2]) * L.eigvalsh(a)),
    "tall svd": ((5, 3), lambda a: projector(L.svd(a)[0][:, 3:]) + projector(L.svd(a)[0][:, :1])),
    "wide svd": ((2, 5), lambda a: tl.matmul(*L.svd(a, False)[::2]) * L.norm(a, "nuc")),
    "pinv": ((5, 2), lambda a: L.pinv(a) + L.pinv(a.T).T ** 2),
    "matrix_exp": ((3, 3), tl.matrix_exp),
}


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_derivatives(name, dtype):
    shape, function = DIFFERENTIATED[name]
    assert_derivatives(function, normal(*shape, dtype=dtype))


def test_vmap_over_either_side_of_a_system():
    a, b = normal(3, 4, 4), normal(3, 4)
    for axes in [(0, 0), (None, 0), (0, None)]:
        given = [it if axis == 0 else it[0] for it, axis in zip((a, b), axes, strict=True)]
        expected = np.linalg.solve(given[0], given[1][..., None])[..., 0]
        np.testing.assert_allclose(tl.vmap(L.solve, axes)(*given), expected, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
def test_the_rest_agrees_with_numpy(dtype):
    def everything(module, a, square):
        norms = [module.norm(a, order, (2, 0), True) for order in (None, "nuc", 1, -1, 2, -2, np.inf, -np.inf)]
        return [
            *norms,
            module.norm(a),
            module.norm(a, 3, 1),
            module.pinv(a),
            module.matrix_rank(a[..., :1] * a[:, :1]),
            *module.lstsq(a[0].T, square[0]),
            *(module.matrix_power(square, count) for count in (0, 5, -3)),
            module.cross(a, a[:1] ** 2, axis=-2),
            module.outer(square[0], a[0, 0]),
            module.tensordot(a, square, axes=([-1], [0])),
            module.trace(a, offset=1),
            module.vecdot(a, square[0]),
        ]

    a, square = normal(2, 3, 4, dtype=dtype), normal(4, 4, dtype=dtype)
    found = tl.jit(lambda *given: everything(L, *given))(a, square)
    for ours, theirs in zip(found, everything(np.linalg, a, square), strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, atol=1e-10)
    np.testing.assert_allclose(tl.matrix_exp(5 * square), scipy.linalg.expm(5 * square), rtol=1e-11)
    positive = square @ adjoint(square)
    np.testing.assert_allclose(positive @ L.cho_solve((L.cholesky(positive), True), square), square, atol=1e-11)
