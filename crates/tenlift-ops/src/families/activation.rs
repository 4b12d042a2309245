//! Activations. Each selection is turned so that NaN passes through and a kink has PyTorch's gradient, and the side
//! that is not taken stays finite, since a zero cotangent times an infinite slope would be NaN.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use crate::prelude::*;

pub(crate) fn relu(b: &Builder, call: &Call) -> Result<Value> {
    let x = call.value("x");
    b.where_(b.less(x, 0)?, 0, x)
}

/// The slope at zero is 0, and reading it off the result lets a backward pass drop the operand.
pub(crate) fn relu_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    Ok(vec![Some(b.where_(b.less_equal(call.result(), 0)?, 0, tangents[0])?)])
}

pub(crate) fn leaky_relu(b: &Builder, call: &Call) -> Result<Value> {
    b.prelu(call.value("x"), call.float("negative_slope"))
}

pub(crate) fn prelu(b: &Builder, call: &Call) -> Result<Value> {
    let x = call.value("x");
    b.where_(b.less(0, x)?, x, b.multiply(x, call.value("weight"))?)
}

pub(crate) fn elu(b: &Builder, call: &Call) -> Result<Value> {
    let (x, scale) = (call.value("x"), call.float("scale"));
    let positive = b.less(0, x)?;
    let curve = b.expm1(scaled(b, b.where_(positive, 0, x)?, call.float("input_scale"))?)?;
    b.where_(positive, scaled(b, x, scale)?, scaled(b, curve, scale * call.float("alpha"))?)
}

pub(crate) fn selu(b: &Builder, call: &Call) -> Result<Value> {
    b.elu(call.value("x"), 1.673_263_242_354_377_2, 1.050_700_987_355_480_5, 1.0)
}

pub(crate) fn celu(b: &Builder, call: &Call) -> Result<Value> {
    let alpha = call.float("alpha");
    ensure!(alpha != 0.0, Graph, "`alpha` must not be 0");
    b.elu(call.value("x"), alpha, 1.0, 1.0 / alpha)
}

pub(crate) fn gelu(b: &Builder, call: &Call) -> Result<Value> {
    let x = call.value("x");
    if call.string("approximate") == "none" {
        return b.multiply(x, b.add(b.multiply(b.erf(b.multiply(x, FRAC_1_SQRT_2)?)?, 0.5)?, 0.5)?);
    }
    // `(1 + tanh(u)) / 2` is `sigmoid(2u)`, which is cheaper and does not cancel.
    let slope = 2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
    let factor = b.add(b.multiply(b.square(x)?, slope * 0.044715)?, slope)?;
    b.multiply(x, b.sigmoid(b.multiply(x, factor)?)?)
}

pub(crate) fn silu(b: &Builder, call: &Call) -> Result<Value> {
    let x = call.value("x");
    b.multiply(x, b.sigmoid(x)?)
}

pub(crate) fn mish(b: &Builder, call: &Call) -> Result<Value> {
    let x = call.value("x");
    b.multiply(x, b.tanh(b.softplus(x, 1.0, f64::INFINITY)?)?)
}

pub(crate) fn softplus(b: &Builder, call: &Call) -> Result<Value> {
    let (x, beta) = (call.value("x"), call.float("beta"));
    let steep = scaled(b, x, beta)?;
    let curve = scaled(b, b.log_sigmoid(b.negative(steep)?)?, -1.0 / beta)?;
    b.where_(b.less(call.float("threshold"), steep)?, x, curve)
}

pub(crate) fn softsign(b: &Builder, call: &Call) -> Result<Value> {
    let x = call.value("x");
    b.divide(x, b.add(b.abs(x)?, 1)?)
}

pub(crate) fn log_sigmoid(b: &Builder, call: &Call) -> Result<Value> {
    let x = call.value("x");
    let negative = b.less(x, 0)?;
    b.subtract(b.where_(negative, x, -0.0)?, b.log1p(b.exp(b.where_(negative, x, b.negative(x)?)?)?)?)
}

pub(crate) fn hardtanh(b: &Builder, call: &Call) -> Result<Value> {
    let (x, min, max) = (call.value("x"), call.float("min"), call.float("max"));
    ensure!(min <= max, Graph, "`min` is {min}, which is above `max`, {max}");
    // A bound that an integer dtype cannot hold must not wrap.
    let (lowest, highest) = (Scalar::lowest(b.dtype(x)).to(), Scalar::highest(b.dtype(x)).to());
    let [min, max] = [min, max].map(|bound| like(b, x, bound.clamp(lowest, highest)));
    b.where_(b.less_equal(x, min)?, min, b.where_(b.less_equal(max, x)?, max, x)?)
}

pub(crate) fn hardsigmoid(b: &Builder, call: &Call) -> Result<Value> {
    let (x, alpha, beta) = (call.value("x"), call.float("alpha"), call.float("beta"));
    // Adding first makes the line exactly 0 at the kink, which a fused multiply-add by a rounded `alpha` would miss.
    let line = match beta / alpha {
        shift if (shift as f32).is_finite() => b.multiply(b.add(x, shift)?, alpha)?,
        _ => b.add(b.multiply(x, alpha)?, beta)?,
    };
    b.hardtanh(line, 0.0, 1.0)
}

pub(crate) fn hardswish(b: &Builder, call: &Call) -> Result<Value> {
    let x = call.value("x");
    b.multiply(x, b.multiply(b.hardtanh(b.add(x, 3)?, 0.0, 6.0)?, 1.0 / 6.0)?)
}

pub(crate) fn hardshrink(b: &Builder, call: &Call) -> Result<Value> {
    let x = call.value("x");
    b.where_(b.less_equal(b.abs(x)?, call.float("threshold"))?, 0, x)
}

pub(crate) fn softshrink(b: &Builder, call: &Call) -> Result<Value> {
    let (x, threshold) = (call.value("x"), call.float("threshold"));
    ensure!(threshold >= 0.0, Graph, "`threshold` must be at least 0, not {threshold}");
    let moved = b.where_(b.less(x, 0)?, b.add(x, threshold)?, b.subtract(x, threshold)?)?;
    b.where_(b.less_equal(b.abs(x)?, threshold)?, 0, moved)
}

pub(crate) fn glu(b: &Builder, call: &Call) -> Result<Value> {
    let (x, (axis, size)) = (call.value("x"), axis_and_size(b, call)?);
    let half = divided(b, &size, &2.into())?;
    b.multiply(narrowed(b, x, axis, 0, &half)?, b.sigmoid(narrowed(b, x, axis, &half, &half)?)?)
}
