//! Classifiers and regressors. Each makes a score for every item and target, and then transforms those.

use tenlift_core::{DType, Int, Result, ensure};
use tenlift_graph::{Value, Values};
use tenlift_ops::Ops;

use super::trees::{Aggregate, Forest};
use super::{numbers, required_numbers, rows};
use crate::import::Node;
use crate::import::ops::{cast_like, plus};
use crate::import::registry::{Entry, Rule::*};

/// These only say how often each branch is taken.
const HINTS: &[&str] = &["nodes_hitrates", "nodes_hitrates_as_tensor"];
const NO_STRINGS: &str = "No labels that are strings.";

pub const OPS: &[Entry] = &[
    Entry::new("LinearClassifier", Many(linear_classifier)).ignoring(&["multi_class"]).but(NO_STRINGS),
    Entry::new("LinearRegressor", One(|n| transformed(n, linear(n, n.positive("targets", 1)?.into())?))),
    Entry::new("SVMRegressor", One(svm_regressor)),
    Entry::new("TreeEnsemble", One(tree_ensemble)).ignoring(HINTS),
    Entry::new("TreeEnsembleClassifier", Many(tree_classifier)).ignoring(HINTS).but(NO_STRINGS),
    Entry::new("TreeEnsembleRegressor", One(tree_regressor)).ignoring(HINTS),
];

/// In the order in which `TreeEnsemble` numbers them.
const TRANSFORMS: &[&str] = &["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"];
/// `SOFTMAX_ZERO` leaves out the scores that are as near to 0 as this, as in ONNX Runtime.
const NEARLY_ZERO: f64 = 1e-7;

fn transform(n: &Node) -> Result<&'static str> {
    match n.op_type() {
        "TreeEnsemble" => Ok(TRANSFORMS[n.option("post_transform", TRANSFORMS.len())?]),
        _ => n.choice("post_transform", TRANSFORMS),
    }
}

fn transformed(n: &Node, scores: Value) -> Result<Value> {
    match transform(n)? {
        "NONE" => Ok(scores),
        "SOFTMAX" => n.softmax(scores, 1),
        "LOGISTIC" => n.sigmoid(scores),
        _ => {
            let is_zero = n.less_equal(n.abs(scores)?, NEARLY_ZERO)?;
            n.where_(is_zero, 0, n.softmax(n.where_(is_zero, f64::NEG_INFINITY, scores)?, 1)?)
        }
    }
}

/// The label of each item's best score, and the transformed scores.
fn classified(n: &Node, scores: Value, labels: Value) -> Result<Values> {
    n.require_equal(&n.shape(scores)[1], &n.shape(labels)[0])?;
    let label = n.gather(labels, n.argmax(scores, 1, false)?, 0, 0)?;
    Ok(Values::from_slice(&[label, n.convert(transformed(n, scores)?, DType::F32)?]))
}

/// The scores of two classes from those of the second: what they leave of `total`, and themselves.
fn both_classes(n: &Node, second: Value, total: i64) -> Result<Value> {
    n.concat([n.subtract(total, second)?, second], 1)
}

/// Input 0 as rows of floats, and the attribute `name` as `count` rows of as many.
fn operands(n: &Node, name: &str, count: Int) -> Result<[Value; 2]> {
    let x = n.convert(rows(n, 0)?, DType::F32)?;
    Ok([x, n.reshape(n.constant(required_numbers(n, &[name])?), [count, (-1).into()])?])
}

fn linear(n: &Node, targets: Int) -> Result<Value> {
    let [x, weights] = operands(n, "coefficients", targets)?;
    plus(n, n.matmul(x, weights, false, true)?, numbers(n, &["intercepts"])?.map(|it| n.constant(it)))
}

fn linear_classifier(n: &Node) -> Result<Values> {
    let labels = required_numbers(n, &["classlabels_ints"])?;
    let count = numbers(n, &["intercepts"])?.map_or(labels.len(), |intercepts| intercepts.len());
    let scores = linear(n, count.into())?;
    classified(
        n,
        if (count, labels.len()) == (1, 2) { both_classes(n, scores, 0)? } else { scores },
        n.constant(labels),
    )
}

fn svm_regressor(n: &Node) -> Result<Value> {
    let (supports, kernel) = (n.int("n_supports", 0)?, n.choice("kernel_type", &["LINEAR", "POLY", "RBF", "SIGMOID"])?);
    let number = |at: usize| {
        n.floats("kernel_params").map(|all| all.and_then(|all| all.get(at)).map_or(0.0, |&it| f64::from(it)))
    };
    let (gamma, offset, degree) = (number(0)?, number(1)?, number(2)?);
    let sums = if supports > 0 {
        let [x, vectors] = operands(n, "support_vectors", supports.into())?;
        let products = n.matmul(x, vectors, false, true)?;
        let likeness = match kernel {
            "LINEAR" => products,
            "POLY" => n.pow(n.add(n.multiply(products, gamma)?, offset)?, degree)?,
            "SIGMOID" => n.tanh(n.add(n.multiply(products, gamma)?, offset)?)?,
            _ => {
                n.exp(n.multiply(n.sum(n.square(n.subtract(n.expand_dims(x, [1])?, vectors)?)?, [2], false)?, -gamma)?)?
            }
        };
        n.matmul(likeness, operands(n, "coefficients", Int::ONE)?[1], false, true)?
    } else {
        linear(n, Int::ONE)?
    };
    let scores = n.add(sums, n.constant(required_numbers(n, &["rho"])?))?;
    transformed(n, if n.flag("one_class", false)? { n.where_(n.less(0, scores)?, 1.0, -1.0)? } else { scores })
}

fn tree_ensemble(n: &Node) -> Result<Value> {
    use Aggregate::*;
    let aggregate =
        if n.has("aggregate_function") { [Mean, Sum, Min, Max][n.option("aggregate_function", 4)?] } else { Sum };
    let scores = Forest::from_tables(n)?.scores(n, n.positive("n_targets", None)?, aggregate)?;
    cast_like(n, transformed(n, scores)?, n.input(0)?)
}

/// `scores` plus the values that the trees start from.
fn with_base(n: &Node, scores: Value) -> Result<Value> {
    let Some(base) = numbers(n, &["base_values", "base_values_as_tensor"])? else { return Ok(scores) };
    let count = &n.shape(scores)[1];
    ensure!(count.is(base.len() as i64), Unsupported, "`base_values` has {} entries for {count} scores", base.len());
    n.add(scores, cast_like(n, n.constant(base), scores)?)
}

fn tree_regressor(n: &Node) -> Result<Value> {
    let aggregate = match n.choice("aggregate_function", &["SUM", "AVERAGE", "MIN", "MAX"])? {
        "SUM" => Aggregate::Sum,
        "AVERAGE" => Aggregate::Mean,
        "MIN" => Aggregate::Min,
        _ => Aggregate::Max,
    };
    let scores = Forest::from_lists(n, "target")?.scores(n, n.positive("n_targets", None)?, aggregate)?;
    n.convert(transformed(n, with_base(n, scores)?)?, DType::F32)
}

/// For two classes, converters store only the second's scores, under either class. As in ONNX Runtime, those are
/// probabilities if none is negative and nothing transforms them.
fn tree_classifier(n: &Node) -> Result<Values> {
    let (labels, mut forest) = (required_numbers(n, &["classlabels_int64s"])?, Forest::from_lists(n, "class")?);
    let scores = if labels.len() == 2 && forest.merge_lone_target() {
        let total = i64::from(transform(n)? == "NONE" && !forest.has_negative_weights());
        both_classes(n, with_base(n, forest.scores(n, 1, Aggregate::Sum)?)?, total)?
    } else {
        with_base(n, forest.scores(n, labels.len() as i64, Aggregate::Sum)?)?
    };
    classified(n, scores, n.constant(labels))
}
