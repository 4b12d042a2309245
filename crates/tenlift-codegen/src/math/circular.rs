//! The trigonometric functions and their inverses. Pi is subtracted in parts, which keeps the relative error small
//! even beside a zero. Arguments too large for that go to `libm`.

use std::f64::consts::{FRAC_1_PI, FRAC_2_PI, FRAC_PI_2, PI};

use super::coefficients::{self, ASIN, ATAN, COT, SIN};
use super::lanes::Lanes;
use super::library;

/// `a - n fraction pi`.
fn remainder<'b>(a: Lanes<'b>, n: Lanes<'b>, fraction: f64) -> Lanes<'b> {
    let parts = a.numbers(if a.has_fma() { &coefficients::PI } else { &coefficients::PI_SHORT });
    parts.iter().fold(a, |rest, part| n.mul_add(-part * fraction, rest))
}

/// The lanes that are too large for [`remainder`].
fn is_huge(a: Lanes<'_>) -> Lanes<'_> {
    a.above(if a.has_fma() { a.pick(1e5, 1e9) } else { a.pick(1e4, 1e6) })
}

/// A zero that is negative if the whole number in the low bits of `sum` is odd.
fn parity(sum: Lanes<'_>) -> Lanes<'_> {
    (sum.bits() << sum.pick(31i64, 63)).float()
}

pub(super) fn sin(x: Lanes<'_>) -> Lanes<'_> {
    let a = x.abs();
    let sum = a.mul_add(FRAC_1_PI, a.rounder());
    let sine = remainder(a, sum - a.rounder(), 1.0).odd_series(&SIN).clamp(-1.0, 1.0);
    library::call_where(is_huge(a), "sin", [x, x], sine ^ parity(sum) ^ x.sign())
}

pub(super) fn cos(x: Lanes<'_>) -> Lanes<'_> {
    let a = x.abs();
    let sum = a.mul_add(FRAC_1_PI, 0.5) + a.rounder();
    let sine = remainder(a, sum - a.rounder() - 0.5, 1.0).odd_series(&SIN).clamp(-1.0, 1.0);
    let usual = a.below(a.pick(2e-4, 1e-8)).choose(1.0, sine ^ parity(sum));
    library::call_where(is_huge(a), "cos", [x, x], usual)
}

pub(super) fn tan(x: Lanes<'_>) -> Lanes<'_> {
    let a = x.abs();
    let sum = a.mul_add(FRAC_2_PI, a.rounder());
    let r = remainder(a, sum - a.rounder(), 0.5);
    let r_cot = (r * r).polynomial(&COT).mul_add(r * r, 1.0);
    let even = (sum.bits() & 1i64).equals(0i64);
    let usual = even.choose(r, -r_cot) / even.choose(r_cot, r);
    library::call_where(is_huge(a), "tan", [x, x], usual ^ x.sign())
}

/// The lanes past a half. In those `asin(sqrt((1 - a) / 2))`, which is half of `acos(a)`; in the others `asin(a)`.
fn arcsine(a: Lanes<'_>) -> (Lanes<'_>, Lanes<'_>) {
    let steep = a.above(0.5);
    let square = steep.choose(a.mul_add(-0.5, 0.5), a * a);
    let sine = steep.choose(square.sqrt(), a);
    (steep, square.polynomial(&ASIN).mul_add(square * sine, sine))
}

pub(super) fn asin(x: Lanes<'_>) -> Lanes<'_> {
    let (steep, angle) = arcsine(x.abs());
    steep.choose(angle.mul_add(-2.0, FRAC_PI_2), angle) | x.sign()
}

pub(super) fn acos(x: Lanes<'_>) -> Lanes<'_> {
    let (steep, angle) = arcsine(x.abs());
    let signed = angle | x.sign();
    steep.choose(signed.mul_add(2.0, x.below(0.0).float() & PI), x.constant(FRAC_PI_2) - signed)
}

pub(super) fn atan(x: Lanes<'_>) -> Lanes<'_> {
    let a = x.abs();
    let angle = (a.at_most(1.0) / a.at_least(1.0)).odd_series(&ATAN);
    a.above(1.0).choose(x.constant(FRAC_PI_2) - angle, angle) | x.sign()
}

pub(super) fn atan2<'b>(y: Lanes<'b>, x: Lanes<'b>) -> Lanes<'b> {
    let (rise, run) = (y.abs(), x.abs());
    let steep = rise.above(run);
    // Two zeros, or two infinities, have no quotient.
    let diagonal = run.above(0.0).float() & 1.0;
    let slope = rise.equals(run).choose(diagonal, steep.choose(run, rise) / steep.choose(rise, run));
    let angle = slope.odd_series(&ATAN);
    let angle = steep.choose(x.constant(FRAC_PI_2) - angle, angle);
    x.bits().below(0i64).choose(x.constant(PI) - angle, angle) | y.sign()
}
