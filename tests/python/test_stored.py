"""What earlier releases stored still opens. Samples are never rewritten: a format that changes gets a new folder."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import tenlift as tl
from numpy.testing import assert_array_equal

STORED = Path(__file__).parents[1] / "stored" / "0.1"
X = np.arange(12, dtype=np.float32).reshape(3, 4)


# From `Model::save`, `Model::to_bytes` and `pickle.dumps` of one program.
@pytest.mark.parametrize("name", ["model.tl", "model.bytes", "program.pickle"])
def test_a_stored_program_runs(name):
    if name.endswith(".pickle"):
        program = pickle.loads((STORED / name).read_bytes())
    else:
        program = tl.load(STORED / name, host_functions={"negate": np.negative})
    results = program.run({"x": X, "count:0": np.int64(2)})
    product = (X[:2] + [0.5, -1, 2, 0]) @ np.arange(80).reshape(4, 20)
    assert list(results) == ["values", "indices", "last one"]
    assert_array_equal(results["values"], product[:, [19, 18]])
    assert_array_equal(results["indices"], [[19, 18], [19, 18]])
    assert_array_equal(results["last one"], X / -16)
    with pytest.raises(tl.Error, match="too many rows"):
        program(X, np.int64(4))


def test_stored_functions_run():
    functions, x = pickle.loads((STORED / "functions.pickle").read_bytes()), X[1]
    assert_array_equal(functions["vmap_grad"](x), 2 * x)
    assert_array_equal(functions["ones_like"](x), np.ones(4))
    value, gradient = functions["value_and_grad"](x)
    assert value == x.sum() and (gradient == 1).all()
    # Their rules are placeholders, so these can be opened but not called.
    assert functions["custom_jvp"].__wrapped__ is functions["custom_vjp"].__wrapped__ is tl.square
