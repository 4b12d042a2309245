//! Activations, softmax and dropout.

use tenlift_core::{DType, Int, Result, ensure};
use tenlift_graph::{Value, Values};
use tenlift_ops::{Ops, op};

use super::{along, cast_like, positions, rounded_once, widen};
use crate::import::Node;
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("Celu", One(|n| n.celu(n.input(0)?, n.float("alpha", 1.0)?))),
    Entry::new("Dropout", Many(dropout)).ignoring(&["seed"]).but("Refused in training mode, unless the ratio is 0."),
    Entry::new("Elu", One(|n| n.elu(n.input(0)?, n.float("alpha", 1.0)?, 1.0, 1.0))),
    Entry::new("GeGLU", One(|n| gated(n, gelu))),
    Entry::new("Gelu", One(|n| gelu(n, n.input(0)?))),
    Entry::new("HardSigmoid", One(|n| n.hardsigmoid(n.input(0)?, n.float("alpha", 0.2)?, n.float("beta", 0.5)?))),
    Entry::new("HardSwish", Unary(op::HARDSWISH)),
    Entry::new("Hardmax", One(|n| by_rows(n, |x, axis| hardmax(n, x, axis)))),
    Entry::new("LeakyRelu", One(|n| n.leaky_relu(n.input(0)?, n.float("alpha", 0.01)?))),
    Entry::new("LogSoftmax", One(|n| by_rows(n, |x, axis| n.log_softmax(x, axis)))),
    Entry::new("Mish", Unary(op::MISH)),
    Entry::new("PRelu", One(prelu)),
    Entry::new("Relu", Unary(op::RELU)),
    Entry::new("Selu", One(selu)),
    Entry::new("Shrink", One(shrink)),
    Entry::new("Sigmoid", Unary(op::SIGMOID)),
    Entry::new("Softmax", One(|n| by_rows(n, |x, axis| n.softmax(x, axis)))),
    Entry::new("Softplus", One(|n| n.logaddexp(n.input(0)?, 0.0))),
    Entry::new("Softsign", Unary(op::SOFTSIGN)),
    Entry::new("SwiGLU", One(|n| gated(n, swish))),
    Entry::new("Swish", One(|n| swish(n, n.input(0)?))),
    Entry::new("Tanh", Unary(op::TANH)),
    Entry::new("ThresholdedRelu", One(|n| n.where_(n.greater(n.input(0)?, n.float("alpha", 1.0)?)?, n.input(0)?, 0))),
];

fn gelu(n: &Node, x: Value) -> Result<Value> {
    n.gelu(x, n.choice("approximate", &["none", "tanh"])?)
}

fn swish(n: &Node, x: Value) -> Result<Value> {
    match n.float("alpha", 1.0)? {
        1.0 => n.silu(x),
        alpha => rounded_once(n, x, |x| n.multiply(x, n.sigmoid(n.multiply(x, alpha)?)?)),
    }
}

fn gated(n: &Node, activation: fn(&Node, Value) -> Result<Value>) -> Result<Value> {
    let (gate, linear) = (n.input(0)?, n.input(1)?);
    n.require_same_shape(&n.shape(gate), &n.shape(linear))?;
    rounded_once(n, gate, |gate| n.multiply(activation(n, gate)?, widen(n, linear)?))
}

/// Before opset 7, a vector of slopes has one for each channel.
fn prelu(n: &Node) -> Result<Value> {
    let (x, slope) = (n.input(0)?, n.input(1)?);
    n.prelu(x, if n.opset() < 7 && n.rank(slope) == 1 { along(n, slope, 1, n.rank(x))? } else { slope })
}

fn selu(n: &Node) -> Result<Value> {
    n.elu(n.input(0)?, n.float("alpha", 1.673_263_192_176_818_8)?, n.float("gamma", 1.050_701_022_148_132_3)?, 1.0)
}

fn shrink(n: &Node) -> Result<Value> {
    let (x, bias, threshold) = (n.input(0)?, n.float("bias", 0.0)?, n.float("lambd", 0.5)?);
    let above = n.where_(n.greater(x, threshold)?, n.subtract(x, bias)?, 0)?;
    cast_like(n, n.where_(n.less(x, -threshold)?, n.add(x, bias)?, above)?, x)
}

/// Before opset 13, a row is everything from the axis on.
fn by_rows(n: &Node, op: impl Fn(Value, usize) -> Result<Value>) -> Result<Value> {
    let (x, shape) = n.at_least(0, 1)?;
    let axis = n.axis("axis", if n.opset() < 13 { 1 } else { -1 }, shape.len())?;
    if n.opset() >= 13 || axis + 1 == shape.len() {
        return op(x, axis);
    }
    let rows: Vec<Int> = shape[..axis].iter().cloned().chain([shape[axis..].iter().product()]).collect();
    n.reshape(op(n.reshape(x, rows)?, axis)?, shape)
}

/// This is `argmax` written out, since the axis may be empty.
fn hardmax(n: &Node, x: Value, axis: usize) -> Result<Value> {
    let shape = n.shape(x);
    let places = positions(n, &shape[axis], axis, shape.len())?;
    let greatest = n.logical_or(n.equal(x, n.max(x, [axis], true, true)?)?, n.isnan(x)?)?;
    cast_like(n, n.equal(places, n.min(n.where_(greatest, places, i64::MAX)?, [axis], true, true)?)?, x)
}

fn dropout(n: &Node) -> Result<Values> {
    let (x, ratio, default) = (n.input(0)?, n.optional(1)?, n.float("ratio", 0.5)?);
    let trains = match n.optional(2)? {
        Some(training) => n.int_of(training)? != 0,
        None => n.opset() < 7 && !n.flag("is_test", false)?,
    };
    if trains {
        let ratio = ratio.map_or(Ok(default), |ratio| n.float_of(ratio))?;
        ensure!(ratio == 0.0, Unsupported, "training mode needs random numbers, which are not supported");
    }
    let mask = n.wants(1).then(|| n.full(n.shape(x), 1, if n.opset() < 10 { n.dtype(x) } else { DType::Bool }));
    Ok([x].into_iter().chain(mask.transpose()?).collect())
}
