//! Powers, of floats and of integers, and the exact remainder.

use super::coefficients::{LN_2, LOG_TAIL, TWO_THIRDS};
use super::exponential::{exp_of_sum, saturation};
use super::lanes::Lanes;
use super::{library, logarithm};
use crate::ir::{BinaryOp, Builder, Condition, Type, UnaryOp, Value};

/// `log(a)` as a sum of two floats, since `pow` multiplies its error by the logarithm of the result.
fn precise_log(a: Lanes<'_>) -> (Lanes<'_>, Lanes<'_>) {
    let (e, m) = logarithm::split(a);
    let (f, (d, d_low)) = (m - 1.0, m.constant(1.0).exact_sum(m));
    let s = f / d;
    let (product, lost) = s.exact_product(d);
    let s_low = (f - product - s.mul_add(d_low, lost)) / d;

    let (square, square_low) = s.exact_product(s);
    let (cube, cube_low) = square.exact_product(s);
    let cube_low = square_low.mul_add(s, (square * 3.0).mul_add(s_low, cube_low));
    let (thirds, ln_2) = (a.numbers(&TWO_THIRDS), a.numbers(&LN_2));
    let (factor, factor_low) = a.constant(thirds[0]).exact_sum(square.polynomial(&LOG_TAIL).mul_add(square, thirds[1]));
    let (tail, tail_low) = cube.exact_product(factor);
    let tail_low = cube_low.mul_add(factor, cube.mul_add(factor_low, tail_low));

    let (fraction, fraction_low) = (s + s).exact_sum(tail);
    let (whole, whole_low) = (e * ln_2[0]).exact_sum(fraction);
    whole.exact_sum(e.mul_add(ln_2[1], whole_low + fraction_low + s_low.mul_add(2.0, tail_low)))
}

pub(super) fn pow<'b>(x: Lanes<'b>, y: Lanes<'b>) -> Lanes<'b> {
    let (log, log_low) = precise_log(x.abs());
    let (high, low) = log.exact_product(y);
    let limit = saturation(x);
    let low = high.abs().below(limit).float() & log_low.mul_add(y, low);
    let (near_one, octave) = exp_of_sum(high.clamp(-limit, limit), low);
    let of_zero = y.equals(0.0).choose(1.0, y.below(0.0).float() & f64::INFINITY);
    let magnitude = x.equals(0.0).choose(of_zero, octave.scale(near_one));

    let has_fraction = |y: Lanes<'b>| y.unary(UnaryOp::Nearest).compare(Condition::Ne, y);
    let odd = has_fraction(y * 0.5).binary(BinaryOp::AndNot, has_fraction(y));
    let undefined = x.below(0.0) & has_fraction(y);
    let usual = magnitude | (odd.float() & x.sign()) | undefined.float();
    // Zero times an infinity or a NaN is NaN.
    library::call_where((x * 0.0).compare(Condition::Unordered, y * 0.0), "pow", [x, y], usual)
}

pub(super) fn fmod<'b>(x: Lanes<'b>, y: Lanes<'b>) -> Lanes<'b> {
    if !x.has_fma() {
        return library::call("fmod", x, y);
    }
    // A quotient that a float can count to is right or one too large, and either way the remainder is exact.
    let (a, b) = (x.abs(), y.abs());
    let quotient = (a / b).unary(UnaryOp::Trunc);
    let rest = (-quotient).mul_add(b, a);
    let usual = (rest + (rest.below(0.0).float() & b)) | x.sign();
    let rare = quotient.above(x.rounder()) | rest.compare(Condition::Unordered, rest);
    library::call_where(rare, "fmod", [x, y], usual)
}

/// An integer to an integer power, wrapping. A negative power gives 0, unless the base is 1 or -1.
pub fn integer_power(b: &mut Builder, base: Value, exponent: Value, signed: bool) -> Value {
    let ty = b.ty(base);
    let (zero, one) = (b.integer(ty, 0), b.integer(ty, 1));
    let negative = if signed { b.less(exponent, zero) } else { zero };
    let parity = b.and(exponent, one);
    let count = b.select(negative, parity, exponent);
    let power = match b.function().constant(count) {
        Some(count) => {
            let (mut power, mut square) = (one, base);
            for bit in 0..u64::BITS - count.leading_zeros() {
                power = if count >> bit & 1 == 1 { b.mul(power, square) } else { power };
                square = b.mul(square, square);
            }
            power
        }
        None => square_and_multiply(b, base, count),
    };
    let magnitude = b.unary(UnaryOp::Abs, base);
    let is_unit = b.equal(magnitude, one);
    let vanishes = b.and_not(negative, is_unit);
    b.and_not(power, vanishes)
}

fn square_and_multiply(b: &mut Builder, base: Value, count: Value) -> Value {
    /// A power that does not wrap has an exponent of at most this many bits.
    const FEW_BITS: i64 = 6;
    let ty = b.ty(base);
    let (zero, one) = (b.integer(ty, 0), b.integer(ty, 1));
    let high_bits = b.binary_with(BinaryOp::ShrUnsigned, count, FEW_BITS);
    let is_long = b.not_equal(high_bits, zero);
    let any = b.any(is_long);
    let none = b.integer(b.ty(any), 0);
    let is_short = b.equal(any, none);
    let [first, few, all] = [0, FEW_BITS, ty.lane.bits().into()].map(|bits| b.integer(Type::I64, bits));
    let end = b.select(is_short, few, all);

    let (_, carried) = b.begin_loop(first, end, 1, &[one, base, count]);
    let (power, square, count) = (carried[0], carried[1], carried[2]);
    let bit = b.and(count, one);
    let (is_set, product) = (b.equal(bit, one), b.mul(power, square));
    let next =
        [b.select(is_set, product, power), b.mul(square, square), b.binary_with(BinaryOp::ShrUnsigned, count, 1)];
    b.end_loop(&next)[0]
}
