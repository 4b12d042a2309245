//! Rounding, and the two families of division with a remainder. The floor family corrects the truncating one.

use crate::prelude::*;

const BY_ZERO: &str = "integer division by zero";

pub(crate) fn trunc_divide_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    pointwise::lower(loops, call, result, |x| (x[0] / x[1].non_zero(BY_ZERO)).trunc())
}

pub(crate) fn fmod_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    pointwise::lower(loops, call, result, |x| x[0] % x[1].non_zero(BY_ZERO))
}

pub(crate) fn fmod_partial(b: &Builder, Partial { x, t, other, first, .. }: Partial) -> Result<Value> {
    if first { Ok(t) } else { b.multiply(t, b.negative(b.trunc_divide(other, x)?)?) }
}

/// Whether truncation rounded the quotient up, given the remainder that it left.
fn rounded_up(b: &Builder, remainder: Value, divisor: Value) -> Result<Value> {
    b.logical_and(remainder, b.not_equal(b.less(remainder, 0)?, b.less(divisor, 0)?)?)
}

pub(crate) fn remainder(b: &Builder, call: &Call) -> Result<Value> {
    let divisor = call.operand(1);
    let remainder = b.fmod(call.operand(0), divisor)?;
    b.where_(rounded_up(b, remainder, divisor)?, b.add(remainder, divisor)?, remainder)
}

pub(crate) fn floor_divide(b: &Builder, call: &Call) -> Result<Value> {
    let (dividend, divisor) = (call.operand(0), call.operand(1));
    let truncated = b.trunc_divide(dividend, divisor)?;
    let floor = |quotient, remainder| b.where_(rounded_up(b, remainder, divisor)?, b.subtract(quotient, 1)?, quotient);
    if b.dtype(dividend).is_integer() {
        return floor(truncated, b.subtract(dividend, b.multiply(truncated, divisor)?)?);
    }
    // The rounded quotient may land on the wrong side of a whole number, but the remainder is exact.
    let remainder = b.fmod(dividend, divisor)?;
    let nearly = floor(b.divide(b.subtract(dividend, remainder)?, divisor)?, remainder)?;
    let below = b.floor(nearly)?;
    let quotient = b.where_(b.greater(b.subtract(nearly, below)?, 0.5)?, b.add(below, 1)?, below)?;
    // Plain division gives the sign of a zero, and the result of dividing by one.
    b.where_(b.logical_and(nearly, divisor)?, quotient, truncated)
}
