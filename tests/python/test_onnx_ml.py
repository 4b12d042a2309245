"""The ops of `ai.onnx.ml`, against ONNX Runtime."""

import numpy as np
import pytest
import tenlift as tl
from onnx_support import assert_same, model, session

GENERATOR = np.random.default_rng(2)
# Halves, so that features often equal thresholds.
X = (GENERATOR.integers(-4, 5, (200, 3)) / 2).astype(np.float32)
GAPS = np.where(GENERATOR.random(X.shape) < 0.2, GENERATOR.choice([np.nan, np.inf, -np.inf], X.shape), X).astype("f")
MODES = [f"BRANCH_{test}" for test in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]


def node(op, outputs="y", inputs="x", **attributes):
    listed = ", ".join(f"{name}={value!r}".replace("'", '"') for name, value in attributes.items())
    return model(21, f"(float[N,3] x) => ({outputs}) <int64[2] i = {{2, 0}}> {{ {outputs} = ai.onnx.ml.{op}"
        f"{f'<{listed}>' if listed else ''}({inputs}) }}")  # fmt: skip


def compare(file, x=X):
    assert_same(tl.load(file)(x), session(file).run(None, {"x": x}))


def forest(prefix, targets_of, least=-1.0):
    """Twelve lopsided trees with every kind of test. `targets_of` gives those that a tree's leaves have weights for."""
    generator, nodes, weights = np.random.default_rng(0), [], []
    for tree in range(12):
        depths = [0]
        for at, depth in enumerate(depths):
            if depth == 0 or (depth < 6 and generator.random() < 0.6):
                test = (MODES[generator.integers(6)], int(generator.integers(3)), float(generator.integers(-3, 4) / 2))
                nodes.append((tree, at, *test, len(depths), len(depths) + 1, int(generator.integers(2))))
                depths += [depth + 1] * 2
            else:
                nodes.append((tree, at, "LEAF", 0, 0.0, 0, 0, 0))
                weights += [(tree, at, target, round(generator.uniform(least, 0.09), 4)) for target in targets_of(tree)]
    names = [
        "treeids",
        "nodeids",
        "modes",
        "featureids",
        "values",
        "truenodeids",
        "falsenodeids",
        "missing_value_tracks_true",
    ]
    names = [f"nodes_{name}" for name in names] + [
        f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")
    ]
    return dict(zip(names, map(list, [*zip(*nodes, strict=True), *zip(*weights, strict=True)]), strict=True))


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets", [2, 12])
def test_regression_trees(aggregate, targets):
    trees, base = forest("target", lambda tree: [tree % targets]), [0.5] * targets
    compare(
        node("TreeEnsembleRegressor", n_targets=targets, aggregate_function=aggregate, base_values=base, **trees), GAPS
    )


@pytest.mark.parametrize(
    ("labels", "targets", "least", "more"),
    [
        ([7, 8, 9], [0, 1, 2], -1.0, {"post_transform": "SOFTMAX", "base_values": [0.1, 0.2, -0.3]}),
        ([7, 8, 9], [0, 1, 2], 0.0, {"post_transform": "SOFTMAX_ZERO"}),
        ([4, 5], [0], 0.0, {}),
        ([4, 5], [0], -0.1, {"post_transform": "LOGISTIC", "base_values": [0.05]}),
        ([4, 5], [0], -0.1, {}),
    ],
)
def test_classification_trees(labels, targets, least, more):
    trees = forest("class", lambda _: targets, least)
    compare(node("TreeEnsembleClassifier", "label, y", classlabels_int64s=labels, **trees, **more), GAPS)


def test_a_tree_that_is_none_is_refused():
    trees = forest("target", lambda _: [0])
    branch = trees["nodes_modes"].index(next(mode for mode in trees["nodes_modes"][1:] if mode != "LEAF"), 1)
    for name, value, message in [
        ("truenodeids", 999, "no node 999"),
        ("truenodeids", 0, "roots|cycle"),
        ("featureids", 3, "at most 3"),
    ]:
        spoilt = {
            **trees,
            f"nodes_{name}": [value if at == branch else it for at, it in enumerate(trees[f"nodes_{name}"])],
        }
        with pytest.raises(tl.Error, match=message):
            tl.load(node("TreeEnsembleRegressor", n_targets=1, **spoilt))


SIX = [0.5, -1.25, 2.0, 0.7, 0.1, -0.3]
SUPPORTS = {"n_supports": 2, "support_vectors": SIX, "coefficients": [1.5, -0.5], "rho": [0.25]}
OTHERS = {
    "columns": node("ArrayFeatureExtractor", inputs="x, i"),
    "binary": node("Binarizer", threshold=0.5),
    "joined": node("FeatureVectorizer", inputs="x, x", inputdimensions=[2, 5]),
    "imputed": node("Imputer", imputed_value_floats=[7.0, 8.0, 9.0], replaced_value_float=0.5),
    "encoded": node("LabelEncoder", keys_floats=[0.5, -1.0], values_int64s=[3, 4], default_int64=9),
    "hot": node("OneHotEncoder", cats_int64s=[1, -2, 0]),
    "scaled": node("Scaler", offset=SIX[:3], scale=SIX[3:]),
    **{norm: node("Normalizer", norm=norm) for norm in ("MAX", "L1", "L2")},
    "regression": node("LinearRegressor", targets=2, coefficients=SIX, intercepts=[1.0, 2.0]),
    "logistic": node("LinearClassifier", "label, y", coefficients=SIX, intercepts=[0.01, 0.0], classlabels_ints=[3, 6],
        post_transform="LOGISTIC"),
    **{kernel: node("SVMRegressor", kernel_type=kernel, kernel_params=[0.3, 0.5, 3.0], **SUPPORTS)
        for kernel in ("LINEAR", "POLY", "RBF", "SIGMOID")},
}  # fmt: skip


@pytest.mark.parametrize("name", OTHERS)
def test_features_and_linear_models(name):
    compare(OTHERS[name])


def test_strings_and_unknown_categories_are_refused():
    with pytest.raises(tl.Error, match="`classlabels_strings` holds strings"):
        tl.load(node("LinearClassifier", "label, y", coefficients=SIX, classlabels_strings=["no", "yes"]))
    with pytest.raises(tl.Error, match="out of range"):
        tl.load(node("OneHotEncoder", cats_int64s=[0, 1], zeros=0))(X)
