//! The error function and its complement.

use super::coefficients::{ERF, ERFC};
use super::exponential::exp_of_sum;
use super::lanes::Lanes;
use crate::ir::Lane;

/// Correctly rounded, which the root of the rounded pi is not.
const ROOT_OF_PI: f64 = 1.772453850905516;

pub(super) fn erf(x: Lanes<'_>) -> Lanes<'_> {
    let a = x.abs();
    let magnitude = if x.ty().lane == Lane::F32 {
        // As `n / (n + s^2)` it cannot pass 1, and rounding errors fade as it nears 1. From the bound on, it is 1.
        let (a, (p, q)) = (a.at_most(3.92), ERF.single.split_at(8));
        let (n, s) = (a.horner(p) * a, a.horner(q).mul_add(a, 1.0));
        n / s.mul_add(s, n)
    } else {
        a.below(1.0).choose((a * a).polynomial(&ERF).mul_add(a, a), a.constant(1.0) - tail(a))
    };
    magnitude | x.sign()
}

pub(super) fn erfc(x: Lanes<'_>) -> Lanes<'_> {
    let tail = tail(x.abs());
    x.below(0.0).choose(x.constant(2.0) - tail, tail)
}

/// `erfc` of a magnitude. The rational function is only a correction, so its rounding errors count for little.
fn tail(a: Lanes<'_>) -> Lanes<'_> {
    let a = a.at_most(a.pick(10.1, 27.3));
    let (p, q) = a.numbers(&ERFC).split_at(a.numbers(&ERFC).len() / 2);
    let slope = a.constant(ROOT_OF_PI) - a.horner(p) / a.horner(q).mul_add(a, 1.0);
    let (high, low) = a.exact_product(-a);
    let (gaussian, octave) = exp_of_sum(high, low);
    octave.scale(gaussian / slope.mul_add(a, 1.0))
}
