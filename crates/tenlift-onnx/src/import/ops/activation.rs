//! Activations and softmax.

use tenlift_core::{Int, Result, bail};
use tenlift_graph::Value;
use tenlift_ops::{Ops, op};

use super::{along, cast_like, positions, rounded_once, widen};
use crate::import::Node;
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("Celu", One(|n| n.celu(n.input(0)?, n.float("alpha", 1.0)?))),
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
    Entry::new("Selu", One(|n| n.elu(n.input(0)?, n.float("alpha", SELU[0])?, n.float("gamma", SELU[1])?, 1.0))),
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

/// The `alpha` and `gamma` of `Selu`.
const SELU: [f64; 2] = [1.673_263_192_176_818_8, 1.050_701_022_148_132_3];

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

/// An activation that another op names in an attribute, with the two numbers that some take.
pub struct Named {
    name: String,
    alpha: f64,
    beta: f64,
}

impl Named {
    /// `next` is asked for the first number and then the second, but only if the activation has a use for them.
    pub fn new(name: &str, mut next: impl FnMut(usize) -> Option<f64>) -> Named {
        let name = name.to_lowercase();
        let defaults: &[f64] = match name.as_str() {
            "affine" => &[1.0, 0.0],
            "scaledtanh" => &[1.0, 1.0],
            "hardsigmoid" => &[0.2, 0.5],
            "clip" => &[f64::NEG_INFINITY, f64::INFINITY],
            "selu" => &SELU,
            "leakyrelu" => &[0.01],
            "thresholdedrelu" | "elu" => &[1.0],
            _ => &[],
        };
        let mut number = |which: usize| defaults.get(which).map_or(0.0, |&default| next(which).unwrap_or(default));
        Named { alpha: number(0), beta: number(1), name }
    }

    pub fn apply(&self, n: &Node, x: Value) -> Result<Value> {
        let &Named { ref name, alpha, beta } = self;
        match name.as_str() {
            "sigmoid" => n.sigmoid(x),
            "tanh" => n.tanh(x),
            "relu" => n.relu(x),
            "affine" => n.add(n.multiply(x, alpha)?, beta),
            "clip" => n.clip(x, alpha, beta),
            "leakyrelu" => n.leaky_relu(x, alpha),
            "thresholdedrelu" => n.where_(n.less(x, alpha)?, 0, x),
            "scaledtanh" => n.multiply(n.tanh(n.multiply(x, beta)?)?, alpha),
            "hardsigmoid" => n.hardsigmoid(x, alpha, beta),
            "hardswish" => n.hardswish(x),
            "elu" => n.elu(x, alpha, 1.0, 1.0),
            "selu" => n.elu(x, alpha, beta, 1.0),
            "softsign" => n.softsign(x),
            "softplus" => n.logaddexp(x, 0.0),
            _ => bail!(Unsupported, "the activation `{name}` is not supported"),
        }
    }
}
