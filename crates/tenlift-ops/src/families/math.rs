//! Math functions. The primitives are operations of the loop IR, so only their derivatives are here.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10, PI};

use crate::prelude::*;

pub(crate) fn exp_partial(b: &Builder, Partial { t, y, .. }: Partial) -> Result<Value> {
    b.multiply(t, y)
}

pub(crate) fn exp2_partial(b: &Builder, Partial { t, y, .. }: Partial) -> Result<Value> {
    b.multiply(t, b.multiply(y, LN_2)?)
}

pub(crate) fn expm1_partial(b: &Builder, Partial { t, y, .. }: Partial) -> Result<Value> {
    b.multiply(t, b.add(y, 1)?)
}

pub(crate) fn log_partial(b: &Builder, Partial { x, t, .. }: Partial) -> Result<Value> {
    b.divide(t, x)
}

pub(crate) fn log2_partial(b: &Builder, Partial { x, t, .. }: Partial) -> Result<Value> {
    b.divide(t, b.multiply(x, LN_2)?)
}

pub(crate) fn log10_partial(b: &Builder, Partial { x, t, .. }: Partial) -> Result<Value> {
    b.divide(t, b.multiply(x, LN_10)?)
}

pub(crate) fn log1p_partial(b: &Builder, Partial { x, t, .. }: Partial) -> Result<Value> {
    b.divide(t, b.add(x, 1)?)
}

pub(crate) fn sin_partial(b: &Builder, Partial { x, t, .. }: Partial) -> Result<Value> {
    b.multiply(t, b.cos(x)?)
}

pub(crate) fn cos_partial(b: &Builder, Partial { x, t, .. }: Partial) -> Result<Value> {
    b.multiply(t, b.negative(b.sin(x)?)?)
}

pub(crate) fn tan_partial(b: &Builder, Partial { t, y, .. }: Partial) -> Result<Value> {
    b.multiply(t, b.add(b.square(y)?, 1)?)
}

pub(crate) fn asin_partial(b: &Builder, Partial { x, t, .. }: Partial) -> Result<Value> {
    b.divide(t, b.sqrt(one_less_square(b, x)?)?)
}

pub(crate) fn acos_partial(b: &Builder, Partial { x, t, .. }: Partial) -> Result<Value> {
    b.divide(t, b.negative(b.sqrt(one_less_square(b, x)?)?)?)
}

pub(crate) fn atan_partial(b: &Builder, Partial { x, t, .. }: Partial) -> Result<Value> {
    b.divide(t, b.add(b.square(x)?, 1)?)
}

pub(crate) fn sinh_partial(b: &Builder, Partial { x, t, .. }: Partial) -> Result<Value> {
    b.multiply(t, b.cosh(x)?)
}

pub(crate) fn cosh_partial(b: &Builder, Partial { x, t, .. }: Partial) -> Result<Value> {
    b.multiply(t, b.sinh(x)?)
}

pub(crate) fn tanh_partial(b: &Builder, Partial { t, y, .. }: Partial) -> Result<Value> {
    b.multiply(t, b.subtract(1, b.square(y)?)?)
}

pub(crate) fn asinh_partial(b: &Builder, Partial { x, t, .. }: Partial) -> Result<Value> {
    b.divide(t, b.sqrt(b.add(b.square(x)?, 1)?)?)
}

pub(crate) fn acosh_partial(b: &Builder, Partial { x, t, .. }: Partial) -> Result<Value> {
    b.divide(t, b.sqrt(b.multiply(b.subtract(x, 1)?, b.add(x, 1)?)?)?)
}

pub(crate) fn atanh_partial(b: &Builder, Partial { x, t, .. }: Partial) -> Result<Value> {
    b.divide(t, one_less_square(b, x)?)
}

pub(crate) fn sigmoid_partial(b: &Builder, Partial { t, y, .. }: Partial) -> Result<Value> {
    b.multiply(t, b.multiply(y, b.subtract(1, y)?)?)
}

pub(crate) fn erf_partial(b: &Builder, Partial { x, t, .. }: Partial) -> Result<Value> {
    b.multiply(t, b.multiply(gaussian(b, x)?, FRAC_2_SQRT_PI)?)
}

pub(crate) fn erfc_partial(b: &Builder, Partial { x, t, .. }: Partial) -> Result<Value> {
    b.multiply(t, b.multiply(gaussian(b, x)?, -FRAC_2_SQRT_PI)?)
}

pub(crate) fn lgamma_partial(b: &Builder, Partial { x, t, .. }: Partial) -> Result<Value> {
    b.multiply(t, b.digamma(x)?)
}

pub(crate) fn atan2_partial(b: &Builder, Partial { x, t, other, first, .. }: Partial) -> Result<Value> {
    let squares = b.add(b.square(x)?, b.square(other)?)?;
    let slope = b.divide(other, b.where_(b.equal(squares, 0)?, 1, squares)?)?;
    b.multiply(t, if first { slope } else { b.negative(slope)? })
}

/// `1 - x^2`, factored so that it does not cancel near 1.
fn one_less_square(b: &Builder, x: Value) -> Result<Value> {
    b.multiply(b.subtract(1, x)?, b.add(x, 1)?)
}

fn gaussian(b: &Builder, x: Value) -> Result<Value> {
    b.exp(b.negative(b.square(x)?)?)
}

/// Reflection makes the argument positive, the recurrence raises it past 10, and there the asymptotic series is good
/// to an `f64`. It is all in `f64`, since the terms cancel near the roots.
pub(crate) fn digamma(b: &Builder, call: &Call) -> Result<Value> {
    const SHIFT: i32 = 10;
    /// `B(2k) / 2k` for the Bernoulli numbers `B`, from `k = 7` down.
    const SERIES: [f64; 7] =
        [1.0 / 12.0, -691.0 / 32760.0, 1.0 / 132.0, -1.0 / 240.0, 1.0 / 252.0, -1.0 / 120.0, 1.0 / 12.0];
    let x = b.convert(call.value("x"), DType::F64)?;
    let negative = b.less(x, 0)?;
    let positive = b.where_(negative, b.subtract(1, x)?, x)?;
    let large = b.add(positive, SHIFT)?;
    let inverse_square = b.reciprocal(b.square(large)?)?;
    let series = SERIES.iter().try_fold(like(b, x, 0), |sum, term| b.multiply(b.add(sum, term)?, inverse_square))?;
    let mut result = b.subtract(b.log(large)?, b.add(b.divide(0.5, large)?, series)?)?;
    for step in (0..SHIFT).rev() {
        result = b.subtract(result, b.reciprocal(if step == 0 { positive } else { b.add(positive, step)? })?)?;
    }
    let fraction = b.where_(negative, b.subtract(x, b.round(x)?)?, 0.25)?;
    let reflected = b.subtract(result, b.divide(PI, b.tan(b.multiply(fraction, PI)?)?)?)?;
    let result = b.where_(negative, b.where_(b.equal(fraction, 0)?, f64::NAN, reflected)?, result)?;
    b.convert(result, b.dtype(call.value("x")))
}

/// Each side of the selection is the whole function, so derivatives of every order are right at a tie.
pub(crate) fn logaddexp(b: &Builder, call: &Call) -> Result<Value> {
    let (x1, x2) = (call.operand(0), call.operand(1));
    let ordered = b.less(x1, x2)?;
    let (low, high) = (b.where_(ordered, x1, x2)?, b.where_(ordered, x2, x1)?);
    let same_infinity = b.logical_and(b.equal(low, high)?, b.isinf(high)?)?;
    b.add(high, b.log1p(b.exp(b.where_(same_infinity, 0, b.subtract(low, high)?)?)?)?)
}

pub(crate) fn xlogy(b: &Builder, call: &Call) -> Result<Value> {
    let (x1, x2) = (call.operand(0), call.operand(1));
    let singular = b.logical_or(b.less_equal(x2, 0)?, b.isinf(x2)?)?;
    b.multiply(x1, b.log(b.where_(b.logical_and(b.equal(x1, 0)?, singular)?, 1, x2)?)?)
}

pub(crate) fn logit(b: &Builder, call: &Call) -> Result<Value> {
    let x = call.value("x");
    b.log(b.divide(x, b.subtract(1, x)?)?)
}
