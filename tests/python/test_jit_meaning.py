"""A jitted function means at every call what it means in Python, whatever has become symbolic in between."""

import collections
import copy
import ctypes
import dataclasses
import decimal
import enum
import fractions
import functools
import gc
import json
import math
import numbers
import operator
import random
import sys
import threading
import types
import weakref

import numpy as np
import pytest
import tenlift as tl
from numpy.testing import assert_allclose, assert_array_equal

X = np.arange(1.0, 4.0)
TABLE = np.arange(40.0).reshape(20, 2)
kind_of = type


def agree(function, calls, rtol=0.0, **settings):
    """Calls the function and its jitted form with each of `calls`, twice over, and gives the jitted form."""
    jitted = tl.jit(function, **settings)
    for args in [*calls, *calls]:
        try:
            expected = function(*args)
        except ArithmeticError as error:
            with pytest.raises(type(error)):
                jitted(*args)
            continue
        found = jitted(*args)
        assert isinstance(found, np.ndarray if hasattr(expected, "dtype") else type(expected)), args
        if isinstance(expected, int | str):
            assert found == expected, args
        else:
            assert np.shape(found) == np.shape(expected) and np.result_type(found) == np.result_type(expected), args
            assert_allclose(found, expected, rtol=rtol, atol=0, err_msg=str(args))
    return jitted


def swallowing(n):
    try:
        return len([0] * n)
    except TypeError:
        return -1


def matching(n):
    match n:
        case int() if n > 8:
            return 1
        case float():
            return 2
    return 3


@functools.singledispatch
def dispatched(_):
    return 1


dispatched.register(int, lambda n: n)

# Each is a function of a number.
USES = {
    "type is": lambda n: 2 if type(n) is int else 3,
    "type before a comparison": lambda n: 2 if type(n) is int and n > 8 else 3,
    "type by another name": lambda n: 2 if kind_of(n) is int and n > 8 else 3,
    "name of the type": lambda n: len(type(n).__name__),
    "abstract class": lambda n: n if isinstance(n, numbers.Integral) else 0,
    "not a tracer": lambda n: 5 if isinstance(n, tl.Tracer) or hasattr(n, "shape") else n,
    "match": matching,
    "singledispatch": dispatched,
    "isscalar": lambda n: n * np.isscalar(n),
    "format": lambda n: len(f"{n}") + len(f"{n:>3}".strip()) + len(repr([n])) + len(json.dumps(n)),
    "key": lambda n: {9: 1, 300: 2}.get(n, 3) + (n in {5, 70}) + (n in (9, None, "auto")),
    "index": lambda n: [1, 2, 3][n % 3] + len("ab" * (n % 4)),
    "caught error": swallowing,
    "large": lambda n: n**9 // n**8 + (n << 61 >> 60) + (n * 2**62) % 7,
    "large as a float": lambda n: n**30,
    "true division": lambda n: (n * 2**55 + 1) / 3 + n / 7,
    "division by zero": lambda n: 1 / (n - 9) + 5 // (n - 70) + 5 % (n - 300),
    "either sign of power": lambda n: 2 ** (10 - n % 16),
    "negative power": lambda n: 10**-n + n**-1,
    "sum of truths": lambda n: (n > 4) + (n > 8) + (not n % 2) - (n > 60),
    "extremes": lambda n: min(n, 9) + max(n, 6.5) + abs(8 - n),
    "math": lambda n: math.sqrt(n) + math.ceil(n / 4) + math.gcd(n, 6) + round(n / 2) + n.bit_length(),
    "negative floors": lambda n: sum(divmod(-n, 7)) + n // -4 + n % -4 + (-n >> 1) + (-n & 5) + ~n,
    "other numbers": lambda n: float(fractions.Fraction(n, 3) + n) + float(decimal.Decimal(n)) + abs(n * 1j),
    "numpy": lambda n: np.sqrt(n) + np.float32(0.1) * n + np.prod([n, 2]) + np.add(1, n),
    "copy": lambda n: copy.deepcopy(n) + copy.copy(n),
    "one rounding each": lambda n: (n * 0.1 - n / 10) * 1e17,
}
VALUES = [2, 3, 5, 9, 70, 300]


@pytest.mark.parametrize("name", USES)
def test_an_integer_and_a_size_are_python_s(name):
    use = USES[name]
    agree(lambda x, n: x * use(n), [(X, n) for n in VALUES])
    agree(lambda x: x * use(x.shape[0]), [(np.ones(n),) for n in VALUES])


@pytest.mark.parametrize(
    "use",
    [
        lambda r: r if isinstance(r, float) else 0,
        lambda r: 2 if type(r) is float and r > 1 else 3,
        lambda r: r if r > 0.3 else -r,
        lambda r: r or 7,
        lambda r: math.exp(r) + round(r, 1) + int(r) + r.is_integer() + len(f"{r}"),
        lambda r: math.copysign(1, r),
        lambda r: 1 / r,
        lambda r: r // 0.25 + r % -0.3,
        lambda r: r * 10 - 1,
        lambda r: (r * TABLE[0] + np.float32(3) * r).sum(),
    ],
)
def test_a_float_is_python_s(use):
    agree(lambda x, r: x * use(r), [(X, r) for r in [0.1, 0.5, 0.0, -0.0, 2.0, -1.75]])


def test_powers_of_floats_raise_and_turn_complex_as_python_s_do():
    agree(lambda x, r: x * abs(r**0.5), [(X, r) for r in [4.0, 2.0, -4.0]], rtol=1e-15)
    agree(lambda x, r: x * 10.0**r, [(X, r) for r in [2.0, -3.0, 400.0]], rtol=1e-15)


def test_a_tensor_s_power_is_the_same_for_an_argument_as_for_a_literal():
    x, jitted = np.array([-np.inf, 4.0]), tl.jit(lambda x, power: x**power)
    for power in [2.0, 0.5, 3.0, -0.5]:
        assert_array_equal(jitted(x, power), tl.pow(x, power))


def test_integers_of_any_size_are_arguments_and_results():
    values = [1, 2, 3, 2**31, 2**62, 2**63 - 1, -(2**63), 2**63, 10**30]
    agree(lambda n: n + 1, [(n,) for n in values])
    agree(lambda n: -n * 3, [(n,) for n in values])
    agree(lambda x, n: x * n, [(X, n) for n in values])


def random_expression(generator, depth):
    if depth == 0:
        return generator.choice(["a", "b", "r", "x.shape[0]", "x.shape[0]", "3", "-2", "0.1", "2**40"])
    left, right = (random_expression(generator, generator.randrange(depth)) for _ in range(2))
    signs = [f"({left} {sign} {right})" for sign in ["+", "-", "*", "*", "/", "//", "%", "<"]]
    return generator.choice([*signs, f"abs({left})", f"(-{left})", f"max({left}, {right})"])


@pytest.mark.parametrize("seed", range(4))
def test_random_arithmetic_is_python_s_to_the_bit(seed):
    generator = random.Random(seed)
    for _ in range(8):
        function = eval(f"lambda x, a, b, r: {random_expression(generator, 4)}")
        whole = [0, 1, -1, 7, -12, 2**31, -(2**45), 2**62]
        calls = [
            (np.ones(generator.randrange(2, 99)), *generator.sample(whole, 2), generator.uniform(-3, 3))
            for _ in range(7)
        ]
        agree(function, calls)


def tree_map(function, tree):
    return type(tree)(tree_map(function, it) for it in tree) if type(tree) in (tuple, list) else function(tree)


@pytest.mark.parametrize(
    "step",
    [
        lambda x, rate, t: x - rate * x.sum() / x.shape[0],
        lambda x, rate, t: x * (rate * (1 - 0.99**t) ** 0.5 / (1 - 0.9**t)) * x.shape[0] ** -0.5,
        lambda x, rate, t: x * rate if isinstance(rate, float) and rate > 0 and x.shape[0] > 1 else x,
        lambda x, rate, t: tree_map(lambda it: it * rate + t, [(x,)])[0][0],
        lambda x, rate, t: x[:, None] * (rate * TABLE[0]) + tl.asarray(TABLE)[t] + tl.asarray([rate, t], tl.float64),
        lambda x, rate, t: tl.full_like(x, rate) + tl.arange(x.shape[0]) + tl.zeros(x.shape, tl.float64),
        lambda x, rate, t: tl.concat([x[x.shape[0] // 2 :], x[: x.shape[0] // 2]]).reshape(x.shape[0], 1) * t,
        lambda x, rate, t: tl.fori_loop(0, t, lambda _, y: y + rate * 2, x) * (rate * 2),
        lambda x, rate, t: tl.grad(lambda y: tl.sum(y * y) * rate / y.size)(x),
    ],
)
def test_an_ordinary_function_is_traced_and_compiled_only_a_few_times(step):
    runs = []
    jitted = tl.jit(lambda *args: runs.append(None) or step(*args))
    for t in range(1, 12):
        args = np.arange(t + 1.0), 0.1 / t, t
        before = len(runs)
        assert_allclose(jitted(*args), step(*args), rtol=1e-14)
        assert t <= 3 or len(runs) == before
    assert jitted.cache_size == 3


def test_a_comparison_costs_one_program_for_each_outcome():
    warm_up = agree(lambda x, rate: x * min(rate, 0.5), [(X, rate / 10) for rate in range(12)])
    assert warm_up.cache_size == 2


def test_a_size_that_the_graph_cannot_take_is_traced_as_a_first_call_would_be():
    agree(lambda x: x[2:].squeeze(), [(np.arange(n * 1.0),) for n in [5, 6, 7, 3, 8]])
    sixth = tl.jit(lambda x: x[5])
    assert [sixth(np.arange(n)) for n in [6, 7, 8]] == [5, 5, 5]
    with pytest.raises(tl.Error, match="index 5 is out of range for an axis of size 4"):
        sixth(np.arange(4))


def test_a_number_is_right_in_a_host_function_and_in_a_result():
    def function(x, rate):
        y = tl.host_call(lambda it: it * rate + x.shape[0], x, x)
        return y, slice(0, x.shape[0]), types.SimpleNamespace(rate=rate).rate

    jitted = tl.jit(function)
    for n in range(2, 7):
        y, part, rate = jitted(np.ones(n), n / 3)
        assert (y == n / 3 + n).all() and part == slice(0, n) and type(part.stop) is int and rate == n / 3


def test_a_number_in_an_op_of_one_s_own():
    scaled = tl.custom_op("meaning.scaled")(lambda x, *, by=1.0: x * by * x.shape[0] ** -1)
    jitted = tl.jit(lambda x, by: scaled(x, by=by))
    for n in [2, 4, 8, 16]:
        assert_array_equal(jitted(np.ones(n), 3.0), np.full(n, 3 / n))
    assert jitted(np.ones(4), 5.0)[0] == 1.25 and jitted.cache_size == 4
    testing = tl.custom_op("meaning.testing")(lambda x: x * 2 if isinstance(x.shape[0], int) else x)
    assert [jitted(np.ones(n))[0] for jitted in [tl.jit(testing)] for n in range(2, 7)] == [2] * 5


def test_a_program_refuses_another_value_for_a_number_that_is_fixed_in_it():
    program = tl.jit(lambda x, axis, rate, floor: x.sum(axis) * rate if floor > 0 else x).program(TABLE, -1, 0.5, 1.0)
    assert_array_equal(program(TABLE, -1, 3.0, 1.0)[0], TABLE.sum(-1) * 3)
    for axis, floor, message in [(0, 1.0, "axis = -1"), (-1, -1.0, "floor = 1.0")]:
        with pytest.raises(tl.Error, match=message):
            program(TABLE, axis, 3.0, floor)
    signed = tl.jit(lambda x, zero: x * math.copysign(1, zero)).program(X, -0.0)
    assert signed(X, -0.0)[0][0] == -1
    with pytest.raises(tl.Error, match="zero = -0.0"):
        signed(X, 0.0)
    halved = tl.jit(lambda x: x / 2 if x.shape[0] > 4 else x, dynamic=True).program(np.ones(5))
    assert halved.inputs[0].shape == (5,)


def test_a_debugger_and_a_profiler_keep_their_hooks():
    def hook(*_):
        return None

    before = sys.gettrace(), sys.getprofile()
    sys.settrace(hook), sys.setprofile(hook)
    try:
        agree(lambda x, n: x * USES["type before a comparison"](n), [(X, n) for n in VALUES])
        assert sys.gettrace() is sys.getprofile() is hook
    finally:
        sys.settrace(before[0]), sys.setprofile(before[1])


def test_bare_numbers_keep_their_precision_until_they_meet_a_tensor():
    for wrap in [lambda it: it, tl.jit]:
        assert wrap(lambda x: x * tl.sqrt(tl.add(0.1, 2)))(X)[0] == math.sqrt(2.1)
        assert wrap(lambda x: x * tl.where(tl.less(1e-60, 2e-60), 0.1, 0.2))(X)[0] == 0.1
        assert wrap(lambda x: tl.multiply(x, [0.1, 0.2, 0.3]))(X)[0] == 0.1
        assert wrap(lambda: tl.astype(0.1, tl.float64))() == 0.1
        assert wrap(lambda x: x * tl.sqrt(2))(X.astype(np.float16)).dtype == np.float16
        assert type(wrap(lambda: tl.divide(1, 3))()) is float and wrap(lambda: tl.divide(1, 3))() == 1 / 3
    assert tl.jit(lambda r: tl.stack([r, r]))(0.1).dtype == tl.stack([0.1, 0.1]).dtype == np.float32


@dataclasses.dataclass(frozen=True)
class Frozen:
    value: object


Named = collections.namedtuple("Named", "value")


@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda it: it, lambda it: it),
        (lambda it: ((it,), "a"), lambda it: it[0][0]),
        (Named, lambda it: it.value),
        (lambda it: Frozen((it,)), lambda it: it.value[0]),
        (lambda it: frozenset([it]), min),
        (lambda it: complex(1, it), lambda it: it.imag),
        (np.float32, lambda it: it),
    ],
)
def test_static_arguments_that_are_equal_are_still_told_apart(wrap, unwrap):
    jitted = tl.jit(lambda static: repr(unwrap(static)), static_argnums=0)
    for value in [0, 0.0, -0.0, False, 1, 1.0, True, 0]:
        assert jitted(wrap(value)) == repr(unwrap(wrap(value)))
    assert jitted.cache_size <= 7


class Layer:
    gain = 1.0

    def __init__(self):
        self.weight, self.sizes, self.calls = np.ones(3), {"all": [1]}, 0
        self.inner = types.SimpleNamespace(shift=0.0, owner=self)
        self.slotted = Slotted()

    @property
    def shift(self):
        return self.inner.shift

    def forward(self, x):
        return x * (self.weight * self.gain) + self.shift + sum(self.sizes["all"]) + self.slotted.value


class Slotted:
    __slots__ = ("value",)

    def __init__(self):
        self.value = 0


CHANGES = [
    lambda layer: setattr(layer, "gain", 3.0),
    lambda layer: setattr(layer, "weight", np.zeros(3)),
    lambda layer: operator.iadd(layer.weight, 1),
    lambda layer: layer.sizes["all"].append(5),
    lambda layer: setattr(layer.inner, "shift", 2.0),
    lambda layer: setattr(layer.slotted, "value", 9),
    lambda layer: setattr(layer, "forward", operator.neg),
]


@pytest.mark.parametrize("bound", [False, True])
def test_a_change_anywhere_in_an_argument_is_seen(bound):
    function = (lambda method, x: method(x)) if bound else (lambda layer, x: layer.forward(x))
    jitted, layer = tl.jit(function), Layer()
    for change in [lambda _: None, *CHANGES]:
        change(layer)
        argument = layer.forward if bound else layer
        assert_array_equal(jitted(argument, X), function(argument, X))


def test_an_attribute_that_is_read_indirectly_is_seen():
    class Settings:
        pass

    jitted, settings, name = tl.jit(lambda it, x: x * getattr(it, name, 1)), Settings(), "".join(["sca", "le"])
    assert jitted(settings, X)[0] == 1
    for settings.scale in [2, 3]:
        assert jitted(settings, X)[0] == settings.scale


def test_an_attribute_of_an_enum_member_is_seen():
    class Mode(enum.Enum):
        FAST, SLOW = 1, 2

        def __init__(self, value):
            self.gain = 10 * value

    jitted = tl.jit(lambda mode, x: x * mode.gain + mode.value + (mode is Mode.SLOW))
    assert [jitted(mode, X)[0] for mode in [*Mode, *Mode]] == [11, 23, 11, 23]
    assert jitted.cache_size == 2
    Mode.FAST.gain = 30
    assert jitted(Mode.FAST, X)[0] == 31


class Scaled(list):
    __slots__ = ("scale", "unset")


class Doubled(collections.namedtuple("Doubled", "item")):
    scale = 1

    def __new__(cls, items):
        return super().__new__(cls, 2 * items[0])


@pytest.mark.parametrize("kind", [Scaled, Doubled])
def test_a_subclass_of_a_container_keeps_its_own_state(kind):
    def function(items):
        return items[0] * getattr(items, "scale", 1), items

    jitted, items = tl.jit(function), kind([X])
    for items.scale in [2, 3]:
        product, returned = jitted(items)
        assert_array_equal(product, function(items)[0])
        assert_array_equal(returned[0], items[0])
        assert (type(returned), returned.scale, hasattr(returned, "unset")) == (kind, items.scale, False)
        assert tl.tree.map(np.negative, items).scale == items.scale


class Holder:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def hidden_states():
    """Each is an object, a way to read a number from it, and a way to change that number."""
    table, parent, local, cell = {"s": 1}, Holder(s=1), threading.local(), ctypes.c_double(1)
    local.s, locked, fetch, template = 1, np.ones(1), operator.attrgetter("s"), "{0.s}"
    locked.flags.writeable = False

    def unlock(_):
        locked.flags.writeable = True
        locked[0] += 1
        locked.flags.writeable = False

    class Setting:
        value = 1

        def __get__(self, *_):
            return self.value

    class Base:
        s, setting = 1, Setting()

        def method(self):
            return 1

    class Derived(Base):
        s = 0

        def inherited(self):
            return super().s

    def bump(holder):
        return lambda _: setattr(holder, "s", holder.s + 1)

    def bump_table(_):
        table["s"] += 1

    return {
        "mapping proxy": (types.MappingProxyType(table), lambda it: it["s"], bump_table),
        "view": (table.values(), sum, bump_table),
        "built-in method": (table.get, lambda it: it("s"), bump_table),
        "weak reference": (weakref.ref(parent), lambda it: it().s, bump(parent)),
        "weak proxy": (weakref.proxy(parent), lambda it: it.s, bump(parent)),
        "array of objects": (np.array([parent]), lambda it: it[0].s, bump(parent)),
        "getter": (parent, lambda it: fetch(it), bump(parent)),
        "template": (parent, lambda it: int(template.format(it)), bump(parent)),
        "thread's own": (local, lambda it: it.s, bump(local)),
        "ctypes": (cell, lambda it: it.value, lambda it: setattr(it, "value", 2)),
        "read-only array": (locked, lambda it: it[0], unlock),
        "descriptor": (Base(), lambda it: it.setting, lambda _: setattr(vars(Base)["setting"], "value", 2)),
        "method": (Base(), lambda it: it.method(), lambda _: setattr(Base, "method", lambda _: 2)),
        "base class": (Derived(), lambda it: it.inherited(), bump(Base)),
        "new in the class": (Base(), lambda it: getattr(it, "new", 1), lambda _: setattr(Base, "new", 2)),
    }


@pytest.mark.parametrize("name", hidden_states())
def test_state_outside_an_objects_own_attributes_is_seen(name):
    part, read, change = hidden_states()[name]
    holder, jitted = Holder(part=part), tl.jit(lambda it, x: x * read(it.part))
    assert [jitted(holder, X)[0], jitted(holder, X)[0], jitted.cache_size] == [1, 1, 1]
    change(part)
    assert jitted(holder, X)[0] == 2


def test_a_function_that_changes_its_argument_does_so_at_each_call():
    def step(state, x, rate):
        state.count += 1
        return x * state.count * rate

    def warm_up(state, x, rate):
        was_first, state.first = state.first, False
        return x * (0 if was_first else rate)

    def draw(state, x, rate):
        return x * (state.numpy.integers(100) + state.python.randrange(100) + next(state.items))

    def new_state():
        sources = {"numpy": np.random.default_rng(0), "python": random.Random(0), "items": iter(range(9))}
        return Holder(count=0, first=True, **sources)

    for function in [step, warm_up, draw]:
        jitted, ours, theirs = tl.jit(function), new_state(), new_state()
        for call in range(6):
            assert_array_equal(jitted(ours, X, 0.5), function(theirs, X, 0.5))
            if call == 3:
                ours.first = theirs.first = True


def test_a_function_that_settles_its_argument_stops_compiling():
    def forward(layer, x):
        if layer.table is None:
            layer.table = np.arange(len(x), dtype=np.float32)
        layer.last = x * layer.table
        return layer.last

    jitted, layer = tl.jit(forward), Holder(table=None)
    for _ in range(5):
        assert_array_equal(jitted(layer, X), X * np.arange(len(X)))
    assert jitted.cache_size == 2


def test_an_update_in_place_that_another_name_would_miss_is_refused():
    def descend(weights):
        for weight in weights:
            weight -= 0.5
        return weights

    def accumulate(x):
        first = total = x[0]
        total += 1
        for own in [x.copy(), +x, np.copy(x), tl.asarray(x, copy=True), x.astype(x.dtype)]:
            own *= total
            total = total + own.sum()
        return total + first + x

    with pytest.raises(tl.TracingError, match=r"test_jit_meaning.py:\d+: an operator such as `\+=`"):
        tl.jit(descend)([X])
    with pytest.raises(tl.Error, match="matrix"):
        tl.jit(lambda it: it * it)(np.eye(2).view(np.matrix))
    assert_array_equal(tl.jit(accumulate)(X), accumulate(X))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32, np.uint64, np.int64])
def test_an_integer_is_compared_exactly(dtype):
    def compare(x, n):
        return [x < n, x >= n, n < x, x == n, x != n, np.less_equal(n, x), np.greater(x, n), np.equal(x, n)]

    limits, jitted = np.iinfo(dtype), tl.jit(compare)
    x = np.array([limits.min, 0, 44, limits.max], dtype)
    for n in [256, -1, 44, 300, -129, 255, 2**31, 2**63 - 1, -(2**63), 2**70, 3]:
        assert_array_equal(jitted(x, n), compare(x, n))


def test_a_computed_size_is_compared_exactly():
    assert tl.jit(lambda x: x < x[x > 0].shape[0])(np.full(300, 200, np.uint8)).all()


def test_the_gradient_of_an_inverse_square_does_not_overflow_early():
    found = tl.grad(lambda x: (x**-2).sum())(np.float32([1e-10, 1e12, 0]))
    np.testing.assert_allclose(found, [-2e30, -2e-36, -np.inf], 1e-6)


def test_the_garbage_collector_is_not_taken_for_a_part_of_the_function():
    jitted, thresholds = tl.jit(lambda x, rate: x * rate if type(x) is not tuple else x), gc.get_threshold()
    gc.callbacks.append(lambda *_: None)
    gc.set_threshold(1, 10**6)
    try:
        results = [jitted(X, rate)[0] for rate in [0.5, 1.5, 2.5]]
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*thresholds)
    assert results == [0.5, 1.5, 2.5] and jitted.cache_size == 1 and gc.isenabled()


def test_an_attribute_that_is_not_read_compiles_nothing():
    jitted, layer = tl.jit(lambda layer, x: tl.grad(lambda x: layer.forward(x).sum())(x)), Layer()
    for layer.calls in range(4):
        layer.inner.shift = float("0")
        jitted(layer, X)
    assert jitted.cache_size == 1


def test_containers_keep_their_classes():
    class Attributes(dict):
        def __init__(self, first):
            super().__init__(first=first)
            self.__dict__ = self

    ordered = collections.OrderedDict(a=X, b=X * 2)
    ordered.move_to_end("a")
    jitted = tl.jit(lambda a, b, c: collections.OrderedDict(y=next(iter(a.values())) + b["none"] + c.first))
    result = jitted(ordered, collections.defaultdict(lambda: 10), Attributes(X))
    assert type(result) is collections.OrderedDict
    assert_array_equal(result["y"], X * 3 + 10)


def test_control_flow_carries_a_bool_and_refuses_what_it_cannot_carry():
    assert tl.while_loop(lambda it: it[0] < 3, lambda it: (it[0] + 1, it[0] > 1), (0, False))[1]
    assert not tl.cond(np.False_, lambda: True, lambda: False)
    with pytest.raises(tl.Error, match="'no' in place of 'yes'"):
        tl.cond(np.False_, lambda: (X, "yes"), lambda: (X, "no"))
    assert tl.fori_loop(0, 2, lambda _, total: 0.5, 0) == 0.5
    with pytest.raises(tl.Error):
        tl.fori_loop(0, 2, lambda _, total: 0.5, np.int64(0))


def test_a_pull_back_outside_jit_is_of_the_function_as_it_was():
    x, weight = X.copy(), X.copy()
    _, pull_back = tl.vjp(lambda x: tl.sum(x * x * weight), x)
    x[:], weight[:] = 0, 0
    assert_array_equal(pull_back(1.0)[0], 2 * X * X)
