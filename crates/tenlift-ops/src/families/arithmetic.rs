//! Arithmetic. At kinks and ties, derivatives follow PyTorch.

use crate::prelude::*;

pub(crate) fn add_partial(_: &Builder, Partial { t, .. }: Partial) -> Result<Value> {
    Ok(t)
}

pub(crate) fn add_transpose(_: &Builder, _: &Call, _: &[bool], cotangent: Value) -> Result<Tangents> {
    Ok(vec![Some(cotangent); 2])
}

pub(crate) fn subtract_partial(b: &Builder, Partial { t, first, .. }: Partial) -> Result<Value> {
    if first { Ok(t) } else { b.negative(t) }
}

pub(crate) fn subtract_transpose(b: &Builder, _: &Call, linear: &[bool], cotangent: Value) -> Result<Tangents> {
    Ok(vec![Some(cotangent), linear[1].then(|| b.negative(cotangent)).transpose()?])
}

pub(crate) fn multiply_transpose(b: &Builder, call: &Call, linear: &[bool], cotangent: Value) -> Result<Tangents> {
    ensure!(linear != [true, true], Graph, "a product of two tangents is not linear");
    Ok(vec![Some(b.multiply(cotangent, call.operand(usize::from(linear[0])))?); 2])
}

pub(crate) fn divide_partial(b: &Builder, Partial { x, t, y, other, first }: Partial) -> Result<Value> {
    if first { b.divide(t, other) } else { b.multiply(t, b.negative(b.divide(y, x)?)?) }
}

pub(crate) fn divide_transpose(b: &Builder, call: &Call, linear: &[bool], cotangent: Value) -> Result<Tangents> {
    ensure!(!linear[1], Graph, "division by a tangent is not linear");
    Ok(vec![Some(b.divide(cotangent, call.operand(1))?), None])
}

pub(crate) fn negative_transpose(b: &Builder, _: &Call, _: &[bool], cotangent: Value) -> Result<Tangents> {
    Ok(vec![Some(b.negative(cotangent)?)])
}

pub(crate) fn abs_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let ty = b.type_of(call.value("x"));
    Ok(Type { dtype: ty.dtype.real(), ..ty })
}

pub(crate) fn abs_partial(b: &Builder, Partial { x, t, .. }: Partial) -> Result<Value> {
    if b.dtype(x).is_complex() {
        return b.real(b.multiply(t, b.conj(b.sign(x)?)?)?);
    }
    b.multiply(t, b.sign(x)?)
}

pub(crate) fn sqrt_partial(b: &Builder, Partial { t, y, .. }: Partial) -> Result<Value> {
    b.multiply(t, b.divide(0.5, y)?)
}

/// The value of `x`, if it is a number with no imaginary part.
fn real_number(b: &Builder, x: Value) -> Option<f64> {
    b.as_scalar(x).filter(|number| !number.parts()[1].to::<bool>()).map(Scalar::to)
}

pub(crate) fn pow(b: &Builder, call: &Call) -> Result<Value> {
    let (base, exponent) = (call.operand(0), call.operand(1));
    let float = b.dtype(base).is_inexact();
    match real_number(b, exponent) {
        Some(1.0) => Ok(base),
        Some(2.0) => b.multiply(base, base),
        Some(3.0) => b.multiply(b.multiply(base, base)?, base),
        Some(0.5) => b.sqrt(base),
        Some(-0.5) => b.rsqrt(base),
        Some(-1.0) if float => b.reciprocal(base),
        // The other way round, the derivative would go by way of a fourth power, which soon overflows.
        Some(-2.0) if float => b.square(b.reciprocal(base)?),
        _ => b.general_pow(base, exponent),
    }
}

pub(crate) fn general_pow_partial(b: &Builder, Partial { x, t, y, other, first }: Partial) -> Result<Value> {
    // Where the result is constant, the formulas would multiply zero by infinity.
    let slope = if first {
        let lowered = match real_number(b, other) {
            Some(exponent) => like(b, x, if exponent == 0.0 { 0.0 } else { exponent - 1.0 }),
            None => b.where_(b.logical_or(x, other)?, b.subtract(other, 1)?, 0)?,
        };
        b.multiply(other, b.pow(x, lowered)?)?
    } else {
        let constant = b.logical_and(b.equal(other, 0)?, b.greater_equal(b.real(x)?, 0)?)?;
        b.multiply(y, b.log(b.where_(constant, 1, other)?)?)?
    };
    b.multiply(t, slope)
}

pub(crate) fn minimum_partial(b: &Builder, at: Partial) -> Result<Value> {
    b.where_(b.less(at.other, at.x)?, 0, shared_in_a_tie(b, at)?)
}

pub(crate) fn maximum_partial(b: &Builder, at: Partial) -> Result<Value> {
    b.where_(b.less(at.x, at.other)?, 0, shared_in_a_tie(b, at)?)
}

fn shared_in_a_tie(b: &Builder, Partial { x, t, other, .. }: Partial) -> Result<Value> {
    b.multiply(t, b.where_(b.equal(x, other)?, 0.5, like(b, x, 1))?)
}

/// The operand at `position`, or the other where that is NaN.
fn number_or_other(b: &Builder, call: &Call, position: usize) -> Result<Value> {
    let x = call.operand(position);
    b.where_(b.isnan(x)?, call.operand(1 - position), x)
}

pub(crate) fn fmin(b: &Builder, call: &Call) -> Result<Value> {
    b.minimum(number_or_other(b, call, 0)?, number_or_other(b, call, 1)?)
}

pub(crate) fn fmax(b: &Builder, call: &Call) -> Result<Value> {
    b.maximum(number_or_other(b, call, 0)?, number_or_other(b, call, 1)?)
}

/// Selections, where `maximum` would halve the gradient at a bound.
pub(crate) fn clip(b: &Builder, call: &Call) -> Result<Value> {
    let limit = |x, bound, beyond| match b.as_scalar(bound) {
        Some(constant) if !constant.to::<f64>().is_nan() => b.where_(beyond, bound, x),
        _ => b.where_(b.logical_or(beyond, b.isnan(bound)?)?, bound, x),
    };
    let mut x = call.value("x");
    if let Some(min) = call.optional("min") {
        x = limit(x, min, b.less(x, min)?)?;
    }
    if let Some(max) = call.optional("max") {
        x = limit(x, max, b.less(max, x)?)?;
    }
    Ok(x)
}

pub(crate) fn square(b: &Builder, call: &Call) -> Result<Value> {
    b.multiply(call.value("x"), call.value("x"))
}

pub(crate) fn reciprocal(b: &Builder, call: &Call) -> Result<Value> {
    b.divide(1, call.value("x"))
}

pub(crate) fn rsqrt(b: &Builder, call: &Call) -> Result<Value> {
    b.divide(1, b.sqrt(call.value("x"))?)
}

pub(crate) fn sign(b: &Builder, call: &Call) -> Result<Value> {
    let x = call.value("x");
    let zero = like(b, x, 0);
    b.where_(b.less(zero, x)?, like(b, x, 1), b.where_(b.less(x, zero)?, like(b, x, -1), zero)?)
}

pub(crate) fn copysign(b: &Builder, call: &Call) -> Result<Value> {
    let magnitude = b.abs(call.operand(0))?;
    b.where_(b.signbit(call.operand(1))?, b.negative(magnitude)?, magnitude)
}

pub(crate) fn hypot(b: &Builder, call: &Call) -> Result<Value> {
    let (x1, x2) = (call.operand(0), call.operand(1));
    // Powers of two, which scale exactly, bring the greater operand to where its square is a normal number.
    let (limit, down, up) = if b.dtype(x1) == DType::F64 { (500, -600, 600) } else { (60, -70, 90) };
    let power = |exponent| like(b, x1, 2f64.powi(exponent));
    let greater = b.fmax(b.abs(x1)?, b.abs(x2)?)?;
    let (is_tiny, is_huge) = (b.less(greater, power(-limit))?, b.less(power(limit), greater)?);
    let scaling = |sign: i32| b.where_(is_huge, power(sign * down), b.where_(is_tiny, power(sign * up), power(0))?);
    let scale = scaling(1)?;
    let squares = b.add(b.square(b.multiply(x1, scale)?)?, b.square(b.multiply(x2, scale)?)?)?;
    b.where_(b.isinf(greater)?, f64::INFINITY, b.multiply(b.sqrt(squares)?, scaling(-1)?)?)
}

pub(crate) fn lerp(b: &Builder, call: &Call) -> Result<Value> {
    let (start, end, weight) = (call.value("start"), call.value("end"), call.value("weight"));
    let near_start = b.less(b.abs(weight)?, 0.5)?;
    let fraction = b.where_(near_start, weight, b.subtract(weight, 1)?)?;
    b.add(b.where_(near_start, start, end)?, b.multiply(fraction, b.subtract(end, start)?)?)
}

pub(crate) fn nan_to_num(b: &Builder, call: &Call) -> Result<Value> {
    let x = call.value("x");
    let dtype = b.dtype(x);
    if !dtype.is_float() {
        return Ok(x);
    }
    let mut result = b.where_(b.isnan(x)?, call.float("nan"), x)?;
    for (name, infinity) in [("posinf", Scalar::highest(dtype)), ("neginf", Scalar::lowest(dtype))] {
        let finite = if call.has(name) { call.scalar(name) } else { Scalar::from_bits(dtype, infinity.bits() - 1) };
        result = b.where_(b.equal(x, infinity)?, finite, result)?;
    }
    Ok(result)
}
