//! Normalisation layers.

use tenlift_core::{DType, Int, Result, ensure};
use tenlift_graph::{Value, Values};
use tenlift_ops::Ops;

use super::{cast_like, rounded_once, widen};
use crate::import::Node;
use crate::import::registry::{Entry, Rule::*};

/// This asks for a least precision within the op. Ours is that of `f32`, or of `f64` for operands that have it.
const PRECISION: &[&str] = &["stash_type"];

pub const OPS: &[Entry] = &[
    Entry::new("BatchNormalization", Many(batch_normalization)).but("No `saved_mean` or `saved_var`."),
    Entry::new("GroupNormalization", One(group_normalization)).ignoring(PRECISION),
    Entry::new("InstanceNormalization", One(|n| n.instance_norm(n.input(0)?, n.input(1)?, n.input(2)?, epsilon(n)?))),
    Entry::new("LRN", One(local_response)),
    Entry::new("LayerNormalization", Many(layer_normalization)).ignoring(PRECISION),
    Entry::new("LpNormalization", One(lp_normalization)),
    Entry::new("MeanVarianceNormalization", One(mean_variance_normalization)),
    Entry::new("RMSNormalization", One(rms_normalization)).ignoring(PRECISION),
    Entry::new("SimplifiedLayerNormalization", Many(simplified_layer_normalization))
        .ignoring(PRECISION)
        .but("ONNX Runtime's name for `RMSNormalization`."),
];

fn epsilon(n: &Node) -> Result<f64> {
    n.float("epsilon", 1e-5)
}

fn batch_normalization(n: &Node) -> Result<Values> {
    let (input, shape) = n.at_least(0, 1)?;
    let (spatial, momentum) = (n.flag("spatial", true)?, n.float("momentum", 0.9)?);
    let trains = match n.opset() {
        ..7 => !n.flag("is_test", false)?,
        7..14 => n.message.output.iter().skip(1).any(|name| !name.is_empty()),
        _ => n.flag("training_mode", false)?,
    };
    // A vector has one channel, and without `spatial` each element of an item is a channel of its own.
    let flat = !spatial || shape.len() == 1;
    let channels: Int = shape[1..].iter().product();
    let x = if flat { n.reshape(input, [&shape[0], &channels])? } else { input };
    let per_channel = |position| if flat { n.reshape(n.input(position)?, [&channels]) } else { n.input(position) };
    let (scale, bias, given) = (per_channel(1)?, per_channel(2)?, [per_channel(3)?, per_channel(4)?]);
    let others: Vec<usize> = (0..n.rank(x)).filter(|&axis| axis != 1).collect();
    let moments = if trains { n.moments(x, others, false)? } else { given };
    let y = n.batch_norm(x, moments[0], moments[1], scale, bias, epsilon(n)?)?;
    let mut results = Values::from_slice(&[if flat { n.reshape(y, shape)? } else { y }]);
    for which in (0..2).filter(|_| trains) {
        let old = n.input(3 + which)?;
        let new = n.multiply(n.reshape(moments[which], n.shape(old))?, 1.0 - momentum)?;
        results.push(cast_like(n, n.add(n.multiply(old, momentum)?, new)?, old)?);
    }
    Ok(results)
}

/// In opset 18 the scale and the bias have an entry for each group, and later one for each channel.
fn group_normalization(n: &Node) -> Result<Value> {
    let ((x, shape), groups) = (n.at_least(0, 2)?, n.positive("num_groups", None)?);
    let per_channel = |position| match n.ranked(position)? {
        (value, [size])
            if size != shape[1] && (size.is(groups) || (n.opset() < 21 && size.as_constant().is_none())) =>
        {
            n.repeat(value, &shape[1] / groups, 0)
        }
        (value, _) => Ok(value),
    };
    n.group_norm(x, per_channel(1)?, per_channel(2)?, groups, epsilon(n)?)
}

/// `norm`, given the scale and bias if they have just the normalised axes, and else followed by them.
fn affine(
    n: &Node,
    axis: usize,
    bias: Option<Value>,
    norm: impl Fn(Value, Option<Value>, Option<Value>) -> Result<Value>,
) -> Result<Value> {
    let ((x, shape), scale) = (n.at_least(0, 1)?, n.input(1)?);
    if [scale].into_iter().chain(bias).all(|value| n.shape(value) == shape[axis..]) {
        return norm(x, Some(scale), bias);
    }
    rounded_once(n, x, |x| super::plus(n, n.multiply(norm(x, None, None)?, scale)?, bias))
}

fn layer_normalization(n: &Node) -> Result<Values> {
    let x = n.input(0)?;
    let (axis, epsilon) = (n.axis("axis", -1, n.rank(x))?, epsilon(n)?);
    let y = affine(n, axis, n.optional(2)?, |x, scale, bias| n.layer_norm(x, scale, bias, axis, epsilon))?;
    let mut results = Values::from_slice(&[y]);
    if n.wants(1) || n.wants(2) {
        let stashed = n.element_type("stash_type", DType::F32)?;
        let moments = n.moments(x, (axis..n.rank(x)).collect::<Vec<_>>(), true)?;
        results.extend([n.convert(moments[0], stashed)?, n.convert(n.rsqrt(n.add(moments[1], epsilon)?)?, stashed)?]);
    }
    Ok(results)
}

fn rms_normalization(n: &Node) -> Result<Value> {
    let axis = n.axis("axis", -1, n.rank(n.input(0)?))?;
    cast_like(n, affine(n, axis, None, |x, scale, _| n.rms_norm(x, scale, axis, epsilon(n)?))?, n.input(1)?)
}

/// The second output is the inverse of the root mean square.
fn simplified_layer_normalization(n: &Node) -> Result<Values> {
    let x = n.input(0)?;
    let axes: Vec<usize> = (n.axis("axis", -1, n.rank(x))?..n.rank(x)).collect();
    let mut results = Values::from_slice(&[rms_normalization(n)?]);
    if n.wants(1) {
        let inverse = n.rsqrt(n.add(n.mean(n.square(widen(n, x)?)?, axes, true)?, epsilon(n)?)?)?;
        results.push(n.convert(inverse, n.element_type("stash_type", DType::F32)?)?);
    }
    Ok(results)
}

/// With an even size, the window has one more channel after its centre than before: the mirror image of ours.
fn local_response(n: &Node) -> Result<Value> {
    let (x, size) = (n.at_least(0, 2)?.0, n.positive("size", None)?);
    let mirror = |x| if size % 2 == 0 { n.flip(x, [1]) } else { Ok(x) };
    let (alpha, beta, bias) = (n.float("alpha", 1e-4)?, n.float("beta", 0.75)?, n.float("bias", 1.0)?);
    mirror(n.local_response_norm(mirror(x)?, size, alpha, beta, bias)?)
}

fn lp_normalization(n: &Node) -> Result<Value> {
    let (x, order) = (n.input(0)?, n.int("p", 2)?);
    ensure!(matches!(order, 1 | 2), Unsupported, "`p` must be 1 or 2, not {order}");
    // The squares of an `f32` neither overflow nor vanish in `f64`.
    let wide = n.convert(x, DType::F64)?;
    let norm = n.vector_norm(wide, [n.axis("axis", -1, n.rank(x))?], true, order as f64)?;
    cast_like(n, n.where_(n.equal(norm, 0)?, 0, n.divide(wide, norm)?)?, x)
}

fn mean_variance_normalization(n: &Node) -> Result<Value> {
    let (x, axes) = (n.input(0)?, n.ints("axes")?.unwrap_or(&[0, 2, 3]));
    let moments = n.moments(x, (!axes.is_empty()).then_some(axes), true)?;
    let spread = n.add(n.sqrt(moments[1])?, n.float("epsilon", 1e-9)?)?;
    cast_like(n, n.divide(n.subtract(widen(n, x)?, moments[0])?, spread)?, x)
}
