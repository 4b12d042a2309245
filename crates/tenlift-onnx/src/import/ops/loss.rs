//! Classification losses.

use tenlift_core::{DType, Result};
use tenlift_graph::{Value, Values};
use tenlift_ops::Ops;

use super::{cast_like, widen};
use crate::import::Node;
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("NegativeLogLikelihoodLoss", One(|n| loss(n, |x, pick| pick(x)))),
    Entry::new("SoftmaxCrossEntropyLoss", Many(softmax_cross_entropy)),
];

/// Takes each item's entry for its own class, from a tensor with the classes on axis 1.
type Pick<'a> = &'a dyn Fn(Value) -> Result<Value>;

/// The weighted and reduced loss, given the log-likelihood of each item.
fn loss(n: &Node, likelihood: impl Fn(Value, Pick) -> Result<Value>) -> Result<Value> {
    let (x, labels) = (n.at_least(0, 2)?.0, n.convert(n.input(1)?, DType::I64)?);
    let ignored = n.has("ignore_index").then(|| n.equal(labels, n.int("ignore_index", None)?)).transpose()?;
    let unless_ignored = |value| ignored.map_or(Ok(value), |ignored| n.where_(ignored, 0, value));
    let (labels, wide) = (unless_ignored(labels)?, widen(n, x)?);
    let pick = |x| n.squeeze(n.take_along_axis(x, n.expand_dims(labels, [1])?, 1)?, [1]);
    let mut losses = n.negative(likelihood(wide, &pick)?)?;
    let mut weights = n.full(n.shape(labels), 1, n.dtype(wide))?;
    if let Some(by_class) = n.optional(2)? {
        weights = widen(n, n.take(by_class, labels, 0)?)?;
        losses = n.multiply(losses, weights)?;
    }
    let (losses, total) = (unless_ignored(losses)?, |x| n.sum(x, None::<i64>, false));
    let reduced = match n.choice("reduction", &["mean", "sum", "none"])? {
        "mean" => n.divide(total(losses)?, total(unless_ignored(weights)?)?)?,
        "sum" => total(losses)?,
        _ => losses,
    };
    cast_like(n, reduced, x)
}

fn softmax_cross_entropy(n: &Node) -> Result<Values> {
    let loss = loss(n, |x, pick| pick(n.log_softmax(x, 1)?))?;
    Ok([loss].into_iter().chain(n.wants(1).then(|| n.log_softmax(n.input(0)?, 1)).transpose()?).collect())
}
