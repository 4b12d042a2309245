//! The exponential and the functions made from it. Each splits its argument as `n ln(2) + r`, with `n` whole and `r`
//! small, takes a polynomial in `r`, and builds `2^n` from bits.

use std::f64::consts::{self, LOG2_E};

use super::coefficients::{COSH, EXP, EXP2, EXPM1, LN_2, SINH, TANH};
use super::lanes::Lanes;
use super::library;

/// The whole number `n` nearest to some multiple of an argument.
#[derive(Clone, Copy)]
pub(super) struct Octave<'b> {
    n: Lanes<'b>,
    /// Integers with `n` plus an offset in their low bits.
    field: Lanes<'b>,
}

impl<'b> Octave<'b> {
    fn nearest(x: Lanes<'b>, factor: f64, offset: i64) -> Self {
        let rounder = x.rounder() + offset as f64;
        let sum = if factor == 1.0 { x + rounder } else { x.mul_add(factor, rounder) };
        Octave { n: sum - rounder, field: sum.bits() }
    }

    /// `x - n ln(2)`.
    fn remainder(self, x: Lanes<'b>) -> Lanes<'b> {
        x.numbers(&LN_2).iter().fold(x, |rest, &part| self.n.mul_add(-part, rest))
    }

    /// The power of two whose exponent field is `n` plus the offset.
    fn power(self) -> Lanes<'b> {
        (self.field << self.n.fraction_bits()).float()
    }

    /// `x 2^n`, if the offset is twice the bias. Two factors reach the subnormals and infinity, and round once.
    pub fn scale(self, x: Lanes<'b>) -> Lanes<'b> {
        let shifted = self.field << (x.fraction_bits() - 1);
        let half = shifted & ((2 * x.bias() + 1) << x.fraction_bits());
        x * (shifted + shifted - half).float() * half.float()
    }
}

/// Past this, `exp` is zero or infinite with room to spare, and [`Octave::scale`] still works.
pub(super) fn saturation(x: Lanes<'_>) -> f64 {
    x.pick(150.0, 800.0)
}

/// Both paths give the same bits wherever the usual one serves.
pub(super) fn exp(x: Lanes<'_>) -> Lanes<'_> {
    let anywhere = || {
        let x = x.clamp(-saturation(x), saturation(x));
        let octave = Octave::nearest(x, LOG2_E, 2 * x.bias());
        let r = octave.remainder(x);
        octave.scale(r.polynomial(&EXP).mul_add(r, 1.0))
    };
    x.if_any_above(x.pick(69.0, 660.0), anywhere, || exp_of_moderate(x.at_least(x.pick(-105.0, -746.0))))
}

/// `exp` from where it rounds to zero up to 69, or 660 in `f64`. That range is narrow enough for one power of two, if
/// the power is raised and the polynomial lowered to match.
fn exp_of_moderate(x: Lanes<'_>) -> Lanes<'_> {
    let lift = x.pick(26, 56);
    let octave = Octave::nearest(x, LOG2_E, x.bias() + lift);
    let lowered: Vec<f64> = [1.0].iter().chain(x.numbers(&EXP)).map(|c| c * 0.5f64.powi(lift as i32)).collect();
    octave.remainder(x).horner(&lowered) * octave.power()
}

pub(super) fn exp2(x: Lanes<'_>) -> Lanes<'_> {
    let x = x.clamp(-1.5 * saturation(x), 1.5 * saturation(x));
    let octave = Octave::nearest(x, 1.0, 2 * x.bias());
    let r = x - octave.n;
    octave.scale(r.polynomial(&EXP2).mul_add(r, 1.0))
}

/// `exp(high + low)` to little more than one rounding, as a number near 1 that is yet to be scaled.
pub(super) fn exp_of_sum<'b>(high: Lanes<'b>, low: Lanes<'b>) -> (Lanes<'b>, Octave<'b>) {
    let octave = Octave::nearest(high, LOG2_E, 2 * high.bias());
    let parts = high.numbers(&LN_2);
    let (r, r_low) = octave.n.mul_add(-parts[0], high).exact_sum(octave.n.mul_add(-parts[1], low));
    let (head, lost) = r.constant(1.0).exact_sum(r);
    (head + r.polynomial(&EXPM1).mul_add(r * r, r_low.mul_add(head, lost)), octave)
}

pub(super) fn expm1(x: Lanes<'_>) -> Lanes<'_> {
    let bounded = x.clamp(-40.0, x.pick(89.0, 710.0));
    // Half the result is computed, since the last finite ones have a power of two that is not finite.
    let octave = Octave::nearest(bounded, LOG2_E, x.bias() - 1);
    let (r, power) = (octave.remainder(bounded), octave.power());
    let half = r.polynomial(&EXPM1).mul_add(r * r, r).mul_add(power, power - 0.5);
    x.abs().below(1e-20).choose(x, half + half)
}

/// `e / (1 + e)` for `e = exp(x)`, which unlike `1 / (1 + exp(-x))` reaches the subnormals.
pub(super) fn sigmoid(x: Lanes<'_>) -> Lanes<'_> {
    let e = exp_of_moderate(x.clamp(x.pick(-105.0, -746.0), 40.0));
    e / (e + 1.0)
}

/// The addition formula on `x = n ln(2) / 2 + r`, where the tangent of the first term is `(2^n - 1) / (2^n + 1)`.
pub(super) fn tanh(x: Lanes<'_>) -> Lanes<'_> {
    let x = x.clamp(-20.0, 20.0);
    let octave = Octave::nearest(x, 2.0 * LOG2_E, x.bias());
    // One part of ln(2) is enough: as its error grows with `n`, the slope shrinks faster.
    let r = octave.n.mul_add(-consts::LN_2 / 2.0, x);
    let square = r * r;
    let small = square.polynomial(&TANH).mul_add(square, 1.0) * r;
    // Negated from the other difference, so that it is -0 at zero and keeps the sign of the argument.
    let (less, more) = (-(x.constant(1.0) - octave.power()), octave.power() + 1.0);
    more.mul_add(small, less) / less.mul_add(small, more)
}

/// `sinh` and `cosh` of a magnitude by their addition formulas, and the lanes that are too large for that.
fn hyperbolic(a: Lanes<'_>) -> (Lanes<'_>, Lanes<'_>, Lanes<'_>) {
    let octave = Octave::nearest(a, LOG2_E, a.bias() - 1);
    let (r, rising) = (octave.remainder(a), octave.power());
    let falling = (-rising.bits() + ((2 * (a.bias() - 1)) << a.fraction_bits())).float();
    let (sinh_n, cosh_n) = (rising - falling, rising + falling);
    let (sinh_r, cosh_r_less_one) = (r.odd_series(&SINH), (r * r).polynomial(&COSH) * (r * r));
    (
        sinh_n + cosh_n.mul_add(sinh_r, sinh_n * cosh_r_less_one),
        cosh_n + sinh_n.mul_add(sinh_r, cosh_n * cosh_r_less_one),
        a.above(a.pick(86.0, 707.0)),
    )
}

pub(super) fn sinh(x: Lanes<'_>) -> Lanes<'_> {
    let (magnitude, _, large) = hyperbolic(x.abs());
    library::call_where(large, "sinh", [x, x], magnitude | x.sign())
}

pub(super) fn cosh(x: Lanes<'_>) -> Lanes<'_> {
    let (_, usual, large) = hyperbolic(x.abs());
    library::call_where(large, "cosh", [x, x], usual)
}
