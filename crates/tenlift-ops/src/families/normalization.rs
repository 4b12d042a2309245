//! Softmax and the norms. Each is reductions and pointwise ops over the same rows, which fusion makes one kernel, and
//! each divides once a row and multiplies once an element.

use super::reduction::as_asked;
use crate::prelude::*;

/// `x` less the greatest element of its row, so that no exponential overflows.
fn shifted(b: &Builder, call: &Call) -> Result<Value> {
    b.subtract(call.value("x"), b.max(call.value("x"), call.axis("axis"), true, true)?)
}

pub(crate) fn softmax(b: &Builder, call: &Call) -> Result<Value> {
    let weights = b.exp(shifted(b, call)?)?;
    b.multiply(weights, b.reciprocal(b.sum(weights, call.axis("axis"), true)?)?)
}

/// The result, and the tangent, of an op with one operand, with halves widened.
fn result_and_tangent(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<(Value, Value)> {
    let Some(tangent) = tangents[0] else { bail!(Internal, "a derivative is asked for with no tangent") };
    Ok((widened(b, call.result())?, widened(b, tangent)?))
}

/// In terms of the result alone, so that a backward pass keeps nothing else.
pub(crate) fn softmax_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let (y, t) = result_and_tangent(b, call, tangents)?;
    let weighted = b.multiply(t, y)?;
    Ok(vec![Some(b.subtract(weighted, b.multiply(b.sum(weighted, call.axis("axis"), true)?, y)?)?)])
}

pub(crate) fn log_softmax(b: &Builder, call: &Call) -> Result<Value> {
    let x = shifted(b, call)?;
    b.subtract(x, b.log(b.sum(b.exp(x)?, call.axis("axis"), true)?)?)
}

pub(crate) fn log_softmax_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let (y, t) = result_and_tangent(b, call, tangents)?;
    Ok(vec![Some(b.subtract(t, b.sum(b.multiply(t, b.exp(y)?)?, call.axis("axis"), true)?)?)])
}

/// Two passes, so that the variance does not cancel at a large offset.
pub(crate) fn moments(b: &Builder, call: &Call) -> Result<[Value; 2]> {
    let (x, axes) = (widened(b, call.value("x"))?, call.arg("axis"));
    let mean = b.mean(x, axes, true)?;
    let variance = b.mean(b.square(b.subtract(x, mean)?)?, axes, true)?;
    Ok([as_asked(b, call, mean)?, as_asked(b, call, variance)?])
}

fn axes_from(b: &Builder, x: Value, first: usize) -> Vec<usize> {
    (first..b.rank(x)).collect()
}

fn inverse_deviation(b: &Builder, call: &Call, variance: Value) -> Result<Value> {
    b.rsqrt(b.add(variance, call.float("epsilon"))?)
}

/// `x` with mean 0 and variance 1 over the axes from `first` on.
fn standardized(b: &Builder, call: &Call, x: Value, first: usize) -> Result<Value> {
    let [mean, variance] = b.moments(x, axes_from(b, x, first), true)?;
    b.multiply(b.subtract(x, mean)?, inverse_deviation(b, call, variance)?)
}

/// The operand `name`, if it is given, in the dtype of `x`. It must broadcast to `x`.
fn per_element(b: &Builder, call: &Call, name: &str) -> Result<Option<Value>> {
    let (x, Some(operand)) = (call.value("x"), call.optional(name)) else { return Ok(None) };
    b.require_broadcast_to(&b.shape(operand), &b.shape(x))?;
    b.convert(operand, b.dtype(x)).map(Some)
}

/// The operand `name`, if it is given, in the dtype of `x` and lined up with its channels.
fn per_channel(b: &Builder, call: &Call, name: &str) -> Result<Option<Value>> {
    let (shape, Some(operand)) = (shape_of_rank(b, call, "x", 2)?, call.optional(name)) else { return Ok(None) };
    let fits = b.require_same_shape(&b.shape(operand), &shape[1..2]).is_ok();
    ensure!(fits, Graph, "`{name}` must have the shape {:?}", &shape[1..2]);
    with_trailing_axes(b, b.convert(operand, b.dtype(call.value("x")))?, shape.len() - 2).map(Some)
}

fn affine(b: &Builder, x: Value, weight: Option<Value>, bias: Option<Value>) -> Result<Value> {
    let x = weight.map_or(Ok(x), |weight| b.multiply(x, weight))?;
    bias.map_or(Ok(x), |bias| b.add(x, bias))
}

pub(crate) fn layer_norm(b: &Builder, call: &Call) -> Result<Value> {
    let normal = standardized(b, call, call.value("x"), call.axis("axis"))?;
    affine(b, normal, per_element(b, call, "weight")?, per_element(b, call, "bias")?)
}

pub(crate) fn rms_norm(b: &Builder, call: &Call) -> Result<Value> {
    let x = call.value("x");
    let mean_square = b.mean(b.square(x)?, axes_from(b, x, call.axis("axis")), true)?;
    affine(b, b.multiply(x, inverse_deviation(b, call, mean_square)?)?, per_element(b, call, "weight")?, None)
}

pub(crate) fn group_norm(b: &Builder, call: &Call) -> Result<Value> {
    let (shape, groups) = (shape_of_rank(b, call, "x", 2)?, call.size("groups"));
    require_at_least(b, "groups", &groups, 1)?;
    // The affine part is applied group by group too, so that the whole op has the same loops.
    let channels = [groups.clone(), divided(b, &shape[1], &groups)?];
    let split = |x, axis: usize| b.reshape(x, [&b.shape(x)[..axis], &channels, &b.shape(x)[axis + 1..]].concat());
    let grouped = |name| per_channel(b, call, name)?.map(|operand| split(operand, 0)).transpose();
    let normal = standardized(b, call, split(call.value("x"), 1)?, 2)?;
    b.reshape(affine(b, normal, grouped("weight")?, grouped("bias")?)?, shape)
}

pub(crate) fn instance_norm(b: &Builder, call: &Call) -> Result<Value> {
    let normal = standardized(b, call, call.value("x"), 2)?;
    affine(b, normal, per_channel(b, call, "weight")?, per_channel(b, call, "bias")?)
}

/// One scale and one shift for each channel. With constant statistics they are computed once, not at each call.
pub(crate) fn batch_norm(b: &Builder, call: &Call) -> Result<Value> {
    let statistics = (per_channel(b, call, "mean")?, per_channel(b, call, "variance")?);
    let (Some(mean), Some(variance)) = statistics else { bail!(Internal, "a required operand is missing") };
    let scale = affine(b, inverse_deviation(b, call, variance)?, per_channel(b, call, "weight")?, None)?;
    let shift = affine(b, b.negative(mean)?, Some(scale), per_channel(b, call, "bias")?)?;
    affine(b, call.value("x"), Some(scale), Some(shift))
}

pub(crate) fn local_response_norm(b: &Builder, call: &Call) -> Result<Value> {
    let (x, size) = (call.value("x"), call.size("size"));
    shape_of_rank(b, call, "x", 2)?;
    require_at_least(b, "size", &size, 1)?;
    let mut after = vec![Int::ZERO; b.rank(x) - 1];
    let before = replaced(&after, 0, &size / 2);
    after[0] = (&size - 1) / 2;
    let window = replaced(&vec![Int::ONE; after.len()], 0, size);
    let mean_square = b.avg_pool(b.square(x)?, window, 1, [before, after].concat(), NONE, false, true, NONE)?;
    let base = b.add(b.multiply(mean_square, call.float("alpha"))?, call.float("k"))?;
    b.divide(x, b.pow(base, call.float("beta"))?)
}
