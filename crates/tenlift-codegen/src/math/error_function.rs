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
        let (a, (p, s)) = (a.at_most(3.95), ERF.single.split_at(8));
        let n = a.horner(p) * a;
        if a.has_fma() {
            n / a.horner(s).mul_add(a.horner(s), n)
        } else {
            // Rounding both `s` and its square would cost too much near zero, so there its first term is squared apart.
            let rest = a.horner(&s[1..]) * a;
            let near_zero = rest.mul_add(rest + 2.0 * s[0], n) + s[0] * s[0];
            n / a.below(0.25).choose(near_zero, (rest + s[0]).mul_add(rest + s[0], n))
        }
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
