"""`scan`, `fori_loop`, Jacobians and trees, against JAX or against the loop written out."""

import collections

import numpy as np
import pytest
import tenlift as tl
from numpy.testing import assert_allclose, assert_array_equal

RNG = np.random.default_rng(0)


def assert_trees_close(found, expected):
    tl.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-9, atol=1e-12, strict=True), found, expected)


def written_out(f, state, xs, reverse=False):
    count, ys = len(tl.tree.leaves(xs)[0]), []
    for position in range(count)[:: -1 if reverse else 1]:
        state, y = f(state, tl.tree.map(lambda x, at=position: x[at], xs))
        ys.append(y)
    return state, tl.tree.map(lambda *each: tl.stack(each[:: -1 if reverse else 1]), *ys)


def gated(scan, reverse):
    def run(w, first, xs):
        def step(state, x):
            gate = tl.softmax(state["h"] @ w) * x["scale"]
            h = tl.cond(x["scale"] > 0, tl.sin, tl.tanh, gate + x["drive"])
            return {"h": h, "n": state["n"] + 1}, (h * state["h"], None, state["n"])

        last, (ys, _, counts) = scan(step, {"h": first, "n": tl.asarray(0)}, xs, reverse=reverse)
        return (ys * (counts + 1)[:, None]).sum() + last["h"].prod()

    return run


TRANSFORMS = {
    "none": lambda f: f,
    "grad": lambda f: tl.grad(f, (0, 1, 2)),
    "forward": lambda f: tl.jacfwd(f, 1),
    "hessian": lambda f: tl.hessian(f, 1),
    "grad of grad": lambda f: tl.grad(lambda *args: (tl.grad(f)(*args) ** 2).sum(), 1),
    "vmap of grad": lambda f: lambda w, first, xs: tl.vmap(tl.grad(f), (None, 0, None))(w, w[:2] + first, xs),
    "grad of vmap": lambda f: tl.grad(
        lambda w, first, xs: tl.vmap(f, (0, None, None))(tl.stack([w, -w]), first, xs)[1]
    ),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("width", "reverse"), [(2, False), (3, True), (70, True)])
def test_a_scan_is_the_loop_written_out(transform, width, reverse):
    xs = {"drive": RNG.normal(size=(4, width)), "scale": np.array([0.5, -1, 2, -0.3])}
    args = RNG.normal(size=(width, width)), RNG.normal(size=width), xs
    found, expected = (tl.jit(TRANSFORMS[transform](gated(scan, reverse)))(*args) for scan in (tl.scan, written_out))
    assert_trees_close(found, expected)


def test_one_program_serves_every_length_and_count():
    running = tl.jit(tl.grad(lambda x: (tl.scan(lambda c, x: (c + x, c + x), 0.0, x)[1] ** 2).sum()))
    power = tl.jit(lambda x, n: tl.value_and_grad(lambda x: tl.fori_loop(0, n, lambda _, y: y * x, 1.0))(x))
    for n in [2, 3, 4, 9, 30, 1, 0]:
        x = RNG.normal(size=n)
        assert_allclose(running(x), 2 * np.cumsum(np.cumsum(x)[::-1])[::-1])
        assert_allclose(power(np.float64(1.5), n), [1.5**n, n * 1.5 ** (n - 1)])
    assert power(np.float64(1.5), -3) == (1, 0)
    assert running.cache_size == 5 and power.cache_size == 3


def test_members_may_have_their_own_counts():
    triangle = tl.vmap(lambda n: tl.fori_loop(1, n + 1, lambda i, total: total + i, 0))
    assert_array_equal(triangle(np.array([0, 4, -2, 3000])), [0, 10, 0, 4501500])


def test_a_scan_needs_neither_a_state_nor_slices():
    assert_array_equal(tl.scan(lambda c, _: (c * 2, c), 1, length=4)[1], [1, 2, 4, 8])
    assert_array_equal(tl.scan(lambda _, x: (None, x.sum()), None, np.ones((40, 2)))[1], np.full(40, 2))
    assert tl.scan(lambda c, x: (c + x, c), 0.1, np.zeros(0))[1].shape == (0,)
    assert tl.scan(lambda c, x: (c + x, None), 0.1, np.zeros(2))[0] == np.float64(0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tl.scan(lambda c, x: c, 0, np.ones(2)), "must give a pair"),
        (lambda: tl.scan(lambda c, x: (c, c), 0), "`length` is needed"),
        (lambda: tl.scan(lambda c, x: (c, c), 0, (np.ones(2), np.ones(3))), "the length is 2"),
        (lambda: tl.scan(lambda c, x: (x, c), np.ones(2), np.ones((2, 3))), "results must be"),
        (lambda: tl.scan(lambda c, x: (c, x[x > 0]), 0, np.ones((2, 3))), "computes from data"),
        (lambda: tl.fori_loop(0, np.float32(2), lambda i, c: c, 0), "must be integers"),
        (lambda: tl.scan(lambda c, i: (c + c[i], None), np.ones(2), np.arange(3)), "take at .* range"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(tl.Error, match=message):
        call()


def test_the_way_back_does_not_call_the_host_again():
    seen, draws = [], iter([2.0, 3.0, 5.0])

    def step(c, _):
        tl.host_call(lambda c: seen.append(float(c)), (), c)
        return c * tl.host_call(lambda: np.float64(next(draws)), np.float64(0)), None

    assert tl.grad(lambda c: tl.scan(step, c, length=3)[0])(np.float64(1)) == 30
    assert seen == [1, 2, 6]


def test_the_gradient_of_a_sweep_keeps_an_element_of_each_round():
    def sweep(d):
        return tl.fori_loop(1, len(d), lambda i, x: x.at[i].set(tl.sin(x[i - 1]) * d[i]), d).sum()

    d = RNG.normal(size=500)
    gradient = tl.jit(tl.grad(sweep))
    assert "499, 500]" not in gradient.dump(d, stage="plan")
    assert_allclose(gradient(d), tl.jacfwd(sweep)(d), atol=1e-12)


@pytest.mark.parametrize("count", [4, 7])
def test_a_stencil_takes_every_round(count):
    def step(i, u):
        return np.roll(u, 1, 0) - np.roll(u, -1, 1) + i

    expected = u = RNG.integers(-9, 9, (130, 130))
    for i in range(count):
        expected = step(i, expected)
    assert_array_equal(tl.fori_loop(0, count, step, u), expected)


def test_a_small_loop_may_branch_index_and_update_its_state():
    def collatz(n, table):
        def step(state):
            n, seen = state
            n = tl.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + table[n % 2 - 1])
            return n, seen.at[n % 3].add(seen[n % 2] % 5 + 1)

        return tl.while_loop(lambda state: state[0] > 1, step, (n, tl.zeros(3, int)))[1]

    expected = np.zeros((40, 3), int)
    for n, seen in enumerate(expected):
        while n > 1:
            n = 3 * n + 1 if n % 2 else n // 2
            seen[n % 3] += seen[n % 2] % 5 + 1
    mapped, args = tl.jit(tl.vmap(collatz, (0, None))), (np.arange(40), np.array([1]))
    assert_array_equal(mapped(*args), expected)
    assert "if going" in mapped.dump(*args)


def test_switch_runs_the_nearest_branch():
    chosen = tl.vmap(lambda i: tl.switch(i, [tl.negative, tl.square, lambda x: x + 1], np.int64(5)))
    assert_array_equal(chosen(np.arange(-1, 4)), [-5, -5, 25, 6, 6])


@pytest.mark.parametrize("name", ["jacfwd", "jacrev", "hessian"])
def test_jacobians_have_the_structure_that_jax_gives(name):
    jax = pytest.importorskip("jax")

    def f(a, b):
        return {"outer": a["x"][:, None] * b**2, "total": (b * a["y"] ** 3).sum()}, b + 1

    args = {"x": np.float32([1, 2]), "y": np.float32(3)}, np.float32([4, 5, 6])
    for argnums in [1, (0, 1)]:
        found, expected = (getattr(it, name)(f, argnums, has_aux=True)(*args) for it in (tl, jax))
        assert_trees_close(found, jax.tree.map(np.asarray, expected))


def test_trees():
    Pair = collections.namedtuple("Pair", "left right")
    tree = {"b": Pair(1, None), "a": [2, "three"], "c": collections.OrderedDict(z=4, y=5)}
    leaves, structure = tl.tree.flatten(tree)
    assert leaves == [2, "three", 1, 4, 5] and tl.tree.unflatten(structure, leaves) == tree
    doubled = tl.tree.map(lambda a, b: a + b, tree, tree)
    assert doubled["b"].left == 2 and list(doubled) == list(tree) and tl.tree.structure(doubled) == structure
    assert tl.tree.leaves(tree, is_leaf=lambda it: isinstance(it, list))[0] == [2, "three"]
    assert tl.tree.reduce(max, [1, (7, 3)]) == 7
    with pytest.raises(tl.Error, match="the trees differ"):
        tl.tree.map(max, {"a": 1}, {"b": 1})
