//! Math functions. The primitives are operations of the loop IR, so only their derivatives are here.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LN_10, PI, SQRT_2};

use crate::prelude::*;

/// Defines a rule for each formula, in terms of the builder and of the fields of a [`Partial`].
macro_rules! partials {
    (|$b:ident, $fields:pat_param| $($name:ident: $formula:expr,)+) => {$(
        #[allow(unused_variables)]
        pub(crate) fn $name($b: &Builder, $fields: Partial) -> Result<Value> {
            $formula
        }
    )+};
}

partials! {
    |b, Partial { x, t, y, .. }|
    exp_partial: b.multiply(t, y),
    exp2_partial: b.multiply(t, b.multiply(y, LN_2)?),
    expm1_partial: b.multiply(t, b.add(y, 1)?),
    log_partial: b.divide(t, x),
    log2_partial: b.divide(t, b.multiply(x, LN_2)?),
    log10_partial: b.divide(t, b.multiply(x, LN_10)?),
    log1p_partial: b.divide(t, b.add(x, 1)?),
    sin_partial: b.multiply(t, b.cos(x)?),
    cos_partial: b.multiply(t, b.negative(b.sin(x)?)?),
    tan_partial: b.multiply(t, b.add(b.square(y)?, 1)?),
    asin_partial: b.divide(t, b.sqrt(one_less_square(b, x)?)?),
    acos_partial: b.divide(t, b.negative(b.sqrt(one_less_square(b, x)?)?)?),
    atan_partial: b.divide(t, b.add(b.square(x)?, 1)?),
    sinh_partial: b.multiply(t, b.cosh(x)?),
    cosh_partial: b.multiply(t, b.sinh(x)?),
    tanh_partial: b.multiply(t, b.subtract(1, b.square(y)?)?),
    asinh_partial: b.divide(t, b.sqrt(b.add(b.square(x)?, 1)?)?),
    atanh_partial: b.divide(t, one_less_square(b, x)?),
    sigmoid_partial: b.multiply(t, b.multiply(y, b.subtract(1, y)?)?),
    erf_partial: b.multiply(t, b.multiply(gaussian(b, x)?, FRAC_2_SQRT_PI)?),
    erfc_partial: b.multiply(t, b.multiply(gaussian(b, x)?, -FRAC_2_SQRT_PI)?),
    lgamma_partial: b.multiply(t, b.digamma(x)?),
    erfinv_partial: b.multiply(t, b.divide(b.exp(b.square(y)?)?, FRAC_2_SQRT_PI)?),
    ndtri_partial: b.multiply(t, b.multiply(b.exp(b.multiply(b.square(y)?, 0.5)?)?, (2.0 * PI).sqrt())?),
}

pub(crate) fn acosh_partial(b: &Builder, Partial { x, t, .. }: Partial) -> Result<Value> {
    let (below, above) = (b.subtract(x, 1)?, b.add(x, 1)?);
    // The root of the product has the other sign in the left half of the complex plane.
    b.divide(
        t,
        if b.dtype(x).is_complex() {
            b.multiply(b.sqrt(below)?, b.sqrt(above)?)?
        } else {
            b.sqrt(b.multiply(below, above)?)?
        },
    )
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

/// An `f64` takes a call of the math library. For fewer digits, Stirling's series in `f64` is enough, and runs in vectors.
/// Reflection makes the argument positive, and the recurrence raises it past 6.
pub(crate) fn lgamma_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    const SHIFT: i32 = 6;
    /// `B(2k) / (2k (2k - 1))` for the Bernoulli numbers `B`, from `k = 7` down.
    const SERIES: [f64; 7] =
        [1.0 / 156.0, -691.0 / 360360.0, 1.0 / 1188.0, -1.0 / 1680.0, 1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0];
    pointwise::lower(loops, call, result, |operands| {
        let (dtype, x) = (operands[0].dtype(), operands[0].cast(DType::F64));
        if dtype == DType::F64 {
            return x.lgamma();
        }
        let (negative, one) = (x.lt(0), x.like(1));
        let positive = negative.select(one - x, x.abs());
        let (large, skipped) =
            (positive + SHIFT, (1..SHIFT).fold(positive, |product, step| product * (positive + step)));
        let inverse = one / large;
        let series = SERIES.iter().fold(x.like(0), |sum, &term| sum * (inverse * inverse) + term) * inverse;
        let stirling = (large - 0.5) * large.log() - large + series + 0.5 * (2.0 * PI).ln();
        let sine = negative.branch(((x - x.round()) * PI).sin().abs() / PI, one);
        let direct = stirling - (negative.select(skipped / sine, skipped)).log();
        let value = negative.select(-direct, direct);
        let exact = x.abs().eq(f64::INFINITY).select(x.abs(), (x.eq(1) | x.eq(2)).select(x.like(0), value));
        exact.cast(dtype)
    })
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

pub(crate) fn erfinv(b: &Builder, call: &Call) -> Result<Value> {
    let (x, size) = (call.value("x"), b.abs(call.value("x"))?);
    error_function_root(b, x, b.subtract(1, size)?, b.dtype(x) == DType::F64)
}

pub(crate) fn ndtri(b: &Builder, call: &Call) -> Result<Value> {
    let x = call.value("x");
    let rest = b.multiply(b.minimum(x, b.subtract(1, x)?)?, 2)?;
    b.multiply(error_function_root(b, b.subtract(b.multiply(x, 2)?, 1)?, rest, true)?, SQRT_2)
}

/// The `x` with `erf(x) = y`. `rest` is `1 - abs(y)`, and keeps digits that `y` lacks. Unless it `may_be_tiny`, it is 0
/// or at least 5e-8.
///
/// With `w = -log(1 - y^2)`, `x / y` is smooth. Each polynomial interpolates it at Chebyshev's points of its range, to
/// the precision of an `f32`, and an `f64` then takes one step of Halley's method.
fn error_function_root(b: &Builder, y: Value, rest: Value, may_be_tiny: bool) -> Result<Value> {
    /// In `w - 2`, up to `w = 4`.
    const NEAR: &[f64] = &[
        6.581608694e-08,
        2.155955685e-07,
        -4.863931513e-06,
        7.872193415e-06,
        2.159257167e-04,
        -1.692465032e-03,
        -1.968139881e-03,
        2.497681632e-01,
        1.377215212e+00,
    ];
    /// In `sqrt(w) - 3`, up to `w = 17`.
    const MIDDLE: &[f64] = &[
        1.252070853e-04,
        -3.273373399e-04,
        -6.408016974e-05,
        1.508469793e-03,
        -3.596537155e-03,
        5.676661831e-03,
        -7.637167903e-03,
        9.446867444e-03,
        1.001674969e+00,
        2.832976760e+00,
    ];
    /// Over `sqrt(w)`, in `log(w) - 4.5`, up to `w = 746`.
    const FAR: &[f64] = &[
        1.313143393e-07,
        -1.244554188e-06,
        5.916534182e-06,
        -1.437664111e-05,
        -3.777462222e-05,
        6.019789812e-04,
        -3.175310151e-03,
        9.102494861e-03,
        9.881380228e-01,
    ];
    let polynomial = |terms: &[f64], of: Value, middle: f64| {
        let t = b.subtract(of, middle)?;
        terms[1..].iter().try_fold(like(b, y, terms[0]), |sum, term| b.add(b.multiply(sum, t)?, term))
    };
    let size = b.abs(y)?;
    let w = b.negative(b.log(b.multiply(rest, b.add(size, 1)?)?)?)?;
    let root = b.sqrt(w)?;
    let mut ratio = b.where_(b.less(w, 4)?, polynomial(NEAR, w, 2.0)?, polynomial(MIDDLE, root, 3.0)?)?;
    if may_be_tiny {
        ratio = b.where_(b.less(w, 17)?, ratio, b.multiply(polynomial(FAR, b.log(w)?, 4.5)?, root)?)?;
    }
    if b.dtype(y) == DType::F64 {
        let x = b.multiply(ratio, size)?;
        let excess = b.where_(b.less(size, 0.5)?, b.subtract(b.erf(x)?, size)?, b.subtract(rest, b.erfc(x)?)?)?;
        let newton = b.divide(b.multiply(excess, b.exp(b.square(x)?)?)?, FRAC_2_SQRT_PI)?;
        let refined = b.subtract(x, b.divide(newton, b.add(b.multiply(newton, x)?, 1)?)?)?;
        // The step would overflow for a subnormal `rest`.
        let x = b.where_(b.less(rest, f64::MIN_POSITIVE)?, x, refined)?;
        return b.copysign(b.where_(b.equal(rest, 0)?, f64::INFINITY, x)?, y);
    }
    b.multiply(b.where_(b.equal(rest, 0)?, f64::INFINITY, ratio)?, y)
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
