//! Logarithms and the inverse hyperbolic functions. An argument is split as `2^e m` with `m` near 1, and `log(m)` is
//! `2 atanh(s)` for `s = (m - 1) / (m + 1)`, whose series is short.

use std::f64::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, LOG10_E};

use super::coefficients::{LOG, LOG10_2};
use super::lanes::Lanes;
use super::library;
use crate::ir::{BinaryOp, Conversion, Lane};

/// `e` and `m` for a positive finite `x`, with `m` between the roots of a half and of two.
pub(super) fn split(x: Lanes<'_>) -> (Lanes<'_>, Lanes<'_>) {
    if x.ty().lane == Lane::F32 {
        // Converting the bits of a subnormal normalises it. For any other number the two terms cancel.
        let least_normal = 1i64 << 23;
        let converted = x.bits().at_most(least_normal).convert(Conversion::IntToFloat, Lane::F32).bits();
        return split_bits(x.bits().at_least(least_normal) + converted - (150i64 << 23));
    }
    let subnormal = x.below(f64::MIN_POSITIVE);
    let (e, m) = split_bits(subnormal.choose(x * 2f64.powi(52), x).bits());
    (e - (subnormal.float() & 52.0), m)
}

/// [`split`] for the bits of a normal number.
fn split_bits(bits: Lanes<'_>) -> (Lanes<'_>, Lanes<'_>) {
    let least = bits.pick((FRAC_1_SQRT_2 as f32).to_bits().into(), FRAC_1_SQRT_2.to_bits() as i64);
    let (moved, width) = (bits - least, bits.fraction_bits());
    let e = if bits.ty().lane == Lane::I32 {
        moved.binary(BinaryOp::Shr, width).convert(Conversion::IntToFloat, Lane::F32)
    } else {
        // 64-bit lanes have no signed shift and no conversion on x86-64, so `e` is biased and put in a fraction.
        let large = 2f64.powi(52);
        (((moved + (bits.bias() << width)) >> width).float() | large) - (large + bits.bias() as f64)
    };
    (e, ((moved & ((1i64 << width) - 1)) + least).float())
}

/// `log(1 + f)`. Writing `2s` as `f - sf` leaves the rounding of `s` in a small term only.
fn near_one(f: Lanes<'_>) -> Lanes<'_> {
    let s = f / (f + 2.0);
    let square = s * s;
    square.polynomial(&LOG).mul_add(square, -f).mul_add(s, f)
}

/// `usual` where `x` is positive and finite, and the logarithm's special values elsewhere.
fn with_specials<'b>(x: Lanes<'b>, usual: Lanes<'b>) -> Lanes<'b> {
    // The difference is below every logarithm, unless `x` is infinite or NaN.
    let unbounded = (x - x.pick(f32::MAX.into(), f64::MAX)).at_least(usual);
    x.equals(0.0).choose(f64::NEG_INFINITY, unbounded | x.below(0.0).float())
}

pub(super) fn log(x: Lanes<'_>) -> Lanes<'_> {
    let (e, m) = split(x);
    with_specials(x, e.mul_add(LN_2, near_one(m - 1.0)))
}

pub(super) fn log2(x: Lanes<'_>) -> Lanes<'_> {
    let (e, m) = split(x);
    with_specials(x, near_one(m - 1.0).mul_add(LOG2_E, e))
}

pub(super) fn log10(x: Lanes<'_>) -> Lanes<'_> {
    let ((e, m), parts) = (split(x), x.numbers(&LOG10_2));
    with_specials(x, e.mul_add(parts[0], near_one(m - 1.0).mul_add(LOG10_E, e * parts[1])))
}

pub(super) fn log1p(x: Lanes<'_>) -> Lanes<'_> {
    let sum = x + 1.0;
    let (e, m) = split_bits(sum.bits());
    let small = e.equals(0.0);
    let fraction = near_one(small.choose(x, m - 1.0));
    let lost = (x - (sum - 1.0)) / sum;
    with_specials(sum, small.choose(fraction, e.mul_add(LN_2, fraction + lost)))
}

/// The lanes whose square might overflow.
fn is_huge(x: Lanes<'_>) -> Lanes<'_> {
    x.above(x.pick(1e18, 1e150))
}

pub(super) fn asinh(x: Lanes<'_>) -> Lanes<'_> {
    let a = x.abs();
    let magnitude = log1p(a + a * a / (a.mul_add(a, 1.0).sqrt() + 1.0));
    library::call_where(is_huge(a), "asinh", [x, x], magnitude | x.sign())
}

pub(super) fn acosh(x: Lanes<'_>) -> Lanes<'_> {
    let t = x - 1.0;
    let usual = log1p(t + t.mul_add(t, t + t).sqrt()) | x.below(1.0).float();
    library::call_where(is_huge(x), "acosh", [x, x], usual)
}

pub(super) fn atanh(x: Lanes<'_>) -> Lanes<'_> {
    let a = x.abs();
    (log1p((a + a) / (a.constant(1.0) - a)) * 0.5) | x.sign()
}
