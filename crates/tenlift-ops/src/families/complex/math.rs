//! Math functions of a complex number `x + iy`. Their branch cuts and infinities are C's, and the sign of a zero
//! chooses the side of a cut.
//!
//! The inverse functions use Kahan's products of square roots, which neither cancel nor overflow. None of this is
//! differentiated, since each op has its own derivative.

use std::f64::consts::{FRAC_PI_2, LN_2, LOG2_E, LOG10_E};

use super::{map_parts, parts};
use crate::prelude::*;

/// The greatest whole exponent that is taken by multiplying, which is exact for small whole numbers.
const MOST_FACTORS: f64 = 100.0;
/// The real part past which `tanh` has a real part of 1 in every dtype.
const FLAT_TANH: f64 = 20.0;

/// `wave * size`, but a wave of zero stays so even if the size has overflowed.
fn sized(b: &Builder, wave: Value, size: Value) -> Result<Value> {
    b.where_(b.equal(wave, 0)?, wave, b.multiply(wave, size)?)
}

/// `limit` where it `holds` though `usual` is NaN, as when an infinity or a zero meets a wave of no known angle.
fn or_limit(b: &Builder, usual: Value, holds: Value, limit: Value) -> Result<Value> {
    b.where_(b.logical_and(holds, b.isnan(usual)?)?, limit, usual)
}

fn is_infinite(b: &Builder, x: Value, y: Value) -> Result<Value> {
    b.logical_or(b.isinf(x)?, b.isinf(y)?)
}

/// The number with the parts `usual`, or with `far` if `x + iy` is infinite.
fn or_far(b: &Builder, [x, y]: [Value; 2], usual: [Value; 2], far: [Value; 2]) -> Result<Value> {
    let is_far = is_infinite(b, x, y)?;
    b.complex(b.where_(is_far, far[0], usual[0])?, b.where_(is_far, far[1], usual[1])?)
}

/// `i * z`.
fn turned(b: &Builder, z: Value) -> Result<Value> {
    b.complex(b.negative(b.imag(z)?)?, b.real(z)?)
}

/// `z / i`.
fn turned_back(b: &Builder, z: Value) -> Result<Value> {
    b.complex(b.imag(z)?, b.negative(b.real(z)?)?)
}

pub(crate) fn sqrt(b: &Builder, call: &Call) -> Result<Value> {
    let [x, y] = parts(b, call.value("x"))?;
    let (width, height) = (b.abs(x)?, b.abs(y)?);
    // A power of four keeps the sum below from overflowing, and from being subnormal.
    let root_of_scale = b.where_(b.less(1, b.maximum(width, height)?)?, 0.5, like(b, x, 2f64.powi(30)))?;
    let scaled = |part| b.multiply(part, b.square(root_of_scale)?);
    let sum = b.add(scaled(width)?, b.hypot(scaled(width)?, scaled(height)?)?)?;
    let greater = b.divide(b.sqrt(b.multiply(sum, 0.5)?)?, root_of_scale)?;
    let lesser = b.where_(b.equal(greater, 0)?, 0, b.divide(height, b.multiply(greater, 2)?)?)?;
    let is_left = b.less(x, 0)?;
    let part = |left, right| b.where_(b.isinf(y)?, height, b.where_(is_left, left, right)?);
    b.complex(part(lesser, greater)?, b.copysign(part(greater, lesser)?, y)?)
}

pub(crate) fn general_pow(b: &Builder, call: &Call) -> Result<Value> {
    let (base, exponent) = (call.operand(0), call.operand(1));
    if let Some([count, 0.0]) = b.as_scalar(exponent).map(|number| number.parts().map(Scalar::to::<f64>))
        && count.fract() == 0.0
        && (1.0..=MOST_FACTORS).contains(&count.abs())
    {
        let (factors, mut power) = (count.abs() as u32, base);
        for bit in (0..factors.ilog2()).rev() {
            power = b.square(power)?;
            if factors >> bit & 1 == 1 {
                power = b.multiply(power, base)?;
            }
        }
        return if count < 0.0 { b.reciprocal(power) } else { Ok(power) };
    }
    let vanishes = b.logical_and(b.equal(base, 0)?, b.less(0, b.real(exponent)?)?)?;
    b.where_(b.equal(exponent, 0)?, 1, b.where_(vanishes, 0, b.exp(b.multiply(exponent, b.log(base)?)?)?)?)
}

/// The angle of `exp(x + iy)`. At a size of exactly zero it does not matter, even if it is not finite.
fn angle_of_exp(b: &Builder, x: Value, y: Value) -> Result<Value> {
    b.where_(b.logical_or(b.not_equal(x, f64::NEG_INFINITY)?, b.isfinite(y)?)?, y, 0)
}

/// `exp(x + iy)`, which has this `size`.
fn polar(b: &Builder, size: Value, x: Value, y: Value) -> Result<Value> {
    let angle = angle_of_exp(b, x, y)?;
    b.complex(or_limit(b, b.multiply(b.cos(angle)?, size)?, b.isinf(x)?, size)?, sized(b, b.sin(angle)?, size)?)
}

pub(crate) fn exp(b: &Builder, call: &Call) -> Result<Value> {
    parts(b, call.value("x")).and_then(|[x, y]| polar(b, b.exp(x)?, x, y))
}

pub(crate) fn exp2(b: &Builder, call: &Call) -> Result<Value> {
    parts(b, call.value("x")).and_then(|[x, y]| polar(b, b.exp2(x)?, x, b.multiply(y, LN_2)?))
}

pub(crate) fn expm1(b: &Builder, call: &Call) -> Result<Value> {
    let [x, y] = parts(b, call.value("x"))?;
    let y = angle_of_exp(b, x, y)?;
    let one_less_cosine = b.multiply(b.square(b.sin(b.multiply(y, 0.5)?)?)?, 2)?;
    // Adding zero gives -0 the +0 that the array API asks for.
    let real = b.subtract(b.multiply(b.expm1(b.add(x, 0)?)?, b.cos(y)?)?, one_less_cosine)?;
    b.complex(or_limit(b, real, b.isinf(x)?, x)?, sized(b, b.sin(y)?, b.exp(x)?)?)
}

pub(crate) fn sigmoid(b: &Builder, call: &Call) -> Result<Value> {
    // Each half of the plane takes the form whose exponential is small.
    let (z, is_left) = (call.value("x"), b.less(b.real(call.value("x"))?, 0)?);
    let small = b.exp(b.where_(is_left, z, b.negative(z)?)?)?;
    b.divide(b.where_(is_left, small, 1)?, b.add(small, 1)?)
}

/// `log(hypot(x, y))`, which keeps its digits near the unit circle and never overflows.
fn log_size(b: &Builder, x: Value, y: Value) -> Result<Value> {
    let (width, height) = (b.abs(x)?, b.abs(y)?);
    let (high, low) = (b.maximum(width, height)?, b.minimum(width, height)?);
    let is_near = b.logical_and(b.less(0.5, high)?, b.less(high, 2)?)?;
    let near = b.add(b.multiply(b.subtract(high, 1)?, b.add(high, 1)?)?, b.square(low)?)?;
    let far = b.square(b.where_(b.equal(low, high)?, 1, b.divide(low, high)?)?)?;
    let usual =
        b.add(b.where_(is_near, 0, b.log(high)?)?, b.multiply(b.log1p(b.where_(is_near, near, far)?)?, 0.5)?)?;
    b.where_(is_infinite(b, x, y)?, f64::INFINITY, usual)
}

pub(crate) fn log(b: &Builder, call: &Call) -> Result<Value> {
    parts(b, call.value("x")).and_then(|[x, y]| b.complex(log_size(b, x, y)?, b.atan2(y, x)?))
}

pub(crate) fn log2(b: &Builder, call: &Call) -> Result<Value> {
    map_parts(b, log(b, call)?, |part| b.multiply(part, LOG2_E))
}

pub(crate) fn log10(b: &Builder, call: &Call) -> Result<Value> {
    map_parts(b, log(b, call)?, |part| b.multiply(part, LOG10_E))
}

pub(crate) fn log1p(b: &Builder, call: &Call) -> Result<Value> {
    let [x, y] = parts(b, call.value("x"))?;
    let (shifted, is_small) = (b.add(x, 1)?, b.less(b.maximum(b.abs(x)?, b.abs(y)?)?, 0.5)?);
    let small = b.multiply(b.log1p(b.add(b.multiply(x, b.add(x, 2)?)?, b.square(y)?)?)?, 0.5)?;
    b.complex(b.where_(is_small, small, log_size(b, shifted, y)?)?, b.atan2(y, shifted)?)
}

pub(crate) fn sinh(b: &Builder, call: &Call) -> Result<Value> {
    let [x, y] = parts(b, call.value("x"))?;
    let real = or_limit(b, b.multiply(b.cos(y)?, b.sinh(x)?)?, b.logical_or(b.isinf(x)?, b.equal(x, 0)?)?, x)?;
    b.complex(real, sized(b, b.sin(y)?, b.cosh(x)?)?)
}

pub(crate) fn cosh(b: &Builder, call: &Call) -> Result<Value> {
    let [x, y] = parts(b, call.value("x"))?;
    let real = or_limit(b, b.multiply(b.cos(y)?, b.cosh(x)?)?, b.isinf(x)?, b.abs(x)?)?;
    b.complex(real, or_limit(b, sized(b, b.sin(y)?, b.sinh(x)?)?, b.equal(x, 0)?, x)?)
}

/// `(sinh x cosh x + i sin y cos y) / (sinh^2 x + cos^2 y)`.
pub(crate) fn tanh(b: &Builder, call: &Call) -> Result<Value> {
    let [x, y] = parts(b, call.value("x"))?;
    let (sinh, cosine) = (b.sinh(x)?, b.cos(y)?);
    let divisor = b.add(b.square(sinh)?, b.square(cosine)?)?;
    let real = or_limit(b, b.divide(b.multiply(sinh, b.cosh(x)?)?, divisor)?, b.equal(x, 0)?, x)?;
    let is_flat = b.logical_or(b.isinf(x)?, b.logical_and(b.less(FLAT_TANH, b.abs(x)?)?, b.isfinite(y)?)?)?;
    let imaginary = or_limit(b, b.divide(b.multiply(b.sin(y)?, cosine)?, divisor)?, b.equal(y, 0)?, y)?;
    b.complex(b.where_(is_flat, b.sign(x)?, real)?, b.where_(b.isinf(x)?, b.copysign(like(b, x, 0), y)?, imaginary)?)
}

pub(crate) fn sin(b: &Builder, call: &Call) -> Result<Value> {
    turned_back(b, b.sinh(turned(b, call.value("x"))?)?)
}

pub(crate) fn cos(b: &Builder, call: &Call) -> Result<Value> {
    b.cosh(turned(b, call.value("x"))?)
}

pub(crate) fn tan(b: &Builder, call: &Call) -> Result<Value> {
    turned_back(b, b.tanh(turned(b, call.value("x"))?)?)
}

/// The parts of the square root of `sign * z + shift`, which keeps the sign of an imaginary zero.
fn shifted_root(b: &Builder, call: &Call, sign: f64, shift: f64) -> Result<[Value; 2]> {
    let [x, y] = parts(b, call.value("x"))?;
    parts(b, b.sqrt(b.complex(b.add(scaled(b, x, sign)?, shift)?, scaled(b, y, sign)?)?)?)
}

/// The product of the first two less that of the last two.
fn cross(b: &Builder, [first, second, third, fourth]: [Value; 4]) -> Result<Value> {
    b.subtract(b.multiply(first, second)?, b.multiply(third, fourth)?)
}

pub(crate) fn asin(b: &Builder, call: &Call) -> Result<Value> {
    let [x, y] = parts(b, call.value("x"))?;
    let ([p, q], [r, s]) = (shifted_root(b, call, -1.0, 1.0)?, shifted_root(b, call, 1.0, 1.0)?);
    let real = or_limit(b, b.atan2(x, cross(b, [p, r, q, s])?)?, b.equal(x, 0)?, x)?;
    let far = [b.atan2(x, b.abs(y)?)?, b.copysign(like(b, x, f64::INFINITY), y)?];
    or_far(b, [x, y], [real, b.asinh(cross(b, [p, s, q, r])?)?], far)
}

pub(crate) fn acos(b: &Builder, call: &Call) -> Result<Value> {
    let [x, y] = parts(b, call.value("x"))?;
    let ([p, q], [r, s]) = (shifted_root(b, call, -1.0, 1.0)?, shifted_root(b, call, 1.0, 1.0)?);
    let real = or_limit(b, b.multiply(b.atan2(p, r)?, 2)?, b.equal(x, 0)?, like(b, x, FRAC_PI_2))?;
    let far = [b.atan2(b.abs(y)?, x)?, b.copysign(like(b, x, f64::INFINITY), b.negative(y)?)?];
    or_far(b, [x, y], [real, b.asinh(cross(b, [q, r, p, s])?)?], far)
}

pub(crate) fn acosh(b: &Builder, call: &Call) -> Result<Value> {
    let [x, y] = parts(b, call.value("x"))?;
    let ([p, q], [r, s]) = (shifted_root(b, call, 1.0, -1.0)?, shifted_root(b, call, 1.0, 1.0)?);
    let real = b.asinh(b.add(b.multiply(p, r)?, b.multiply(q, s)?)?)?;
    let imaginary = or_limit(b, b.multiply(b.atan2(q, r)?, 2)?, b.equal(x, 0)?, like(b, x, FRAC_PI_2))?;
    or_far(b, [x, y], [real, imaginary], [like(b, x, f64::INFINITY), b.atan2(y, x)?])
}

pub(crate) fn atanh(b: &Builder, call: &Call) -> Result<Value> {
    let [x, y] = parts(b, call.value("x"))?;
    let (width, gap) = (b.abs(x)?, b.subtract(1, b.abs(x)?)?);
    let distance = b.hypot(gap, y)?;
    let near = b.multiply(b.log1p(b.multiply(b.divide(b.divide(width, distance)?, distance)?, 4)?)?, 0.25)?;
    // So close to the pole, the square of the distance could underflow.
    let real = b.where_(b.less(distance, 1e-17)?, b.multiply(b.subtract(LN_2, b.log(distance)?)?, 0.5)?, near)?;
    let inside = b.multiply(cross(b, [gap, b.add(width, 1)?, y, y])?, 0.5)?;
    let usual = [or_limit(b, b.copysign(real, x)?, b.equal(x, 0)?, x)?, b.multiply(b.atan2(y, inside)?, 0.5)?];
    let quarter_turn = b.where_(b.isnan(y)?, y, b.copysign(like(b, x, FRAC_PI_2), y)?)?;
    or_far(b, [x, y], usual, [b.copysign(like(b, x, 0), x)?, quarter_turn])
}

pub(crate) fn asinh(b: &Builder, call: &Call) -> Result<Value> {
    turned_back(b, b.asin(turned(b, call.value("x"))?)?)
}

pub(crate) fn atan(b: &Builder, call: &Call) -> Result<Value> {
    turned_back(b, b.atanh(turned(b, call.value("x"))?)?)
}
