//! The notation that the math functions are written in: a handle on a few registers, with arithmetic operators.
//!
//! Each operation is emitted for all of the registers before the next, so independent chains overlap.

use std::cell::{RefCell, RefMut};
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Shl, Shr, Sub};

use crate::ir::{BinaryOp, Builder, Condition, Conversion, Lane, Type, UnaryOp, Value, Values};

/// The most registers to interleave. More would spill.
const GROUP: usize = 4;

/// Numbers that differ between `f32` and `f64`.
pub(super) struct Table {
    pub single: &'static [f64],
    pub double: &'static [f64],
}

/// Lets a handle name one lifetime, where a `RefCell<&mut Builder>` would need two.
trait BuilderCell {
    fn builder(&self) -> RefMut<'_, Builder>;
}

impl BuilderCell for RefCell<&mut Builder> {
    fn builder(&self) -> RefMut<'_, Builder> {
        RefMut::map(self.borrow_mut(), |builder| &mut **builder)
    }
}

/// Registers of one type that all go through the same instructions.
#[derive(Clone, Copy)]
pub(super) struct Lanes<'b> {
    shared: &'b dyn BuilderCell,
    values: [Value; GROUP],
    count: usize,
}

/// Applies `function` to `x` and `y`, a group of registers at a time.
pub(super) fn interleave(
    builder: &mut Builder,
    x: &[Value],
    y: &[Value],
    function: impl for<'b> Fn(Lanes<'b>, Lanes<'b>) -> Lanes<'b>,
) -> Values {
    let shared = RefCell::new(builder);
    let mut results = Values::new();
    for (x, y) in x.chunks(GROUP).zip(y.chunks(GROUP)) {
        let group = Lanes { shared: &shared, values: [x[0]; GROUP], count: x.len() };
        results.extend_from_slice(function(group.with(x), group.with(y)).values());
    }
    results
}

/// Registers, or a constant that takes the type of the registers beside it.
pub(super) trait Operand<'b>: Copy {
    fn beside(self, other: Lanes<'b>) -> Lanes<'b>;
}

impl<'b> Operand<'b> for Lanes<'b> {
    fn beside(self, _: Lanes<'b>) -> Lanes<'b> {
        self
    }
}

impl<'b> Operand<'b> for f64 {
    fn beside(self, other: Lanes<'b>) -> Lanes<'b> {
        other.each(|b, at| b.float(b.ty(other.values[at]).float(), self))
    }
}

/// An integer, or the bits of a float.
impl<'b> Operand<'b> for i64 {
    fn beside(self, other: Lanes<'b>) -> Lanes<'b> {
        other.each(|b, at| b.integer(b.ty(other.values[at]), self))
    }
}

impl<'b> Lanes<'b> {
    pub fn builder(self) -> RefMut<'b, Builder> {
        self.shared.builder()
    }

    pub fn values(&self) -> &[Value] {
        &self.values[..self.count]
    }

    /// A handle on as many other registers.
    pub fn with(self, values: &[Value]) -> Self {
        self.each(|_, at| values[at])
    }

    /// A handle on what `emit` makes for each position in the group.
    pub fn each(mut self, mut emit: impl FnMut(&mut Builder, usize) -> Value) -> Self {
        let mut builder = self.builder();
        (0..self.count).for_each(|at| self.values[at] = emit(&mut builder, at));
        self
    }

    pub fn ty(self) -> Type {
        self.builder().ty(self.values[0])
    }

    pub fn has_fma(self) -> bool {
        self.builder().target().fma
    }

    /// `single` for 32-bit lanes, and `double` for 64-bit ones.
    pub fn pick<T>(self, single: T, double: T) -> T {
        if self.ty().lane.bytes() == 4 { single } else { double }
    }

    pub fn numbers(self, table: &Table) -> &'static [f64] {
        self.pick(table.single, table.double)
    }

    /// The width of the fraction field.
    pub fn fraction_bits(self) -> i64 {
        self.pick(23, 52)
    }

    /// The exponent field of 1.
    pub fn bias(self) -> i64 {
        self.pick(127, 1023)
    }

    /// Adding this to a float rounds it to a whole number, which is then in the low bits of the sum.
    pub fn rounder(self) -> f64 {
        (3i64 << (self.fraction_bits() - 1)) as f64
    }

    pub fn constant(self, value: f64) -> Self {
        value.beside(self)
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        self.each(|b, at| b.unary(op, self.values[at]))
    }

    pub fn binary(self, op: BinaryOp, other: impl Operand<'b>) -> Self {
        let other = other.beside(self);
        self.each(|b, at| b.binary(op, self.values[at], other.values[at]))
    }

    pub fn compare(self, condition: Condition, other: impl Operand<'b>) -> Self {
        let other = other.beside(self);
        self.each(|b, at| b.compare(condition, self.values[at], other.values[at]))
    }

    pub fn convert(self, conversion: Conversion, lane: Lane) -> Self {
        self.each(|b, at| b.convert(conversion, lane, self.values[at]))
    }

    /// The same bits as integers.
    pub fn bits(self) -> Self {
        self.convert(Conversion::Bitcast, self.ty().integer().lane)
    }

    /// The same bits as floats.
    pub fn float(self) -> Self {
        self.convert(Conversion::Bitcast, self.ty().float().lane)
    }

    pub fn abs(self) -> Self {
        self.unary(UnaryOp::Abs)
    }

    /// A zero with the same sign.
    pub fn sign(self) -> Self {
        self ^ self.abs()
    }

    pub fn sqrt(self) -> Self {
        self.unary(UnaryOp::Sqrt)
    }

    /// NaN stays NaN.
    pub fn at_most(self, limit: impl Operand<'b>) -> Self {
        limit.beside(self).binary(BinaryOp::Min, self)
    }

    /// NaN stays NaN.
    pub fn at_least(self, limit: impl Operand<'b>) -> Self {
        limit.beside(self).binary(BinaryOp::Max, self)
    }

    /// NaN stays NaN.
    pub fn clamp(self, low: f64, high: f64) -> Self {
        self.at_least(low).at_most(high)
    }

    pub fn equals(self, other: impl Operand<'b>) -> Self {
        self.compare(Condition::Eq, other)
    }

    pub fn below(self, other: impl Operand<'b>) -> Self {
        self.compare(Condition::Lt, other)
    }

    pub fn above(self, other: impl Operand<'b>) -> Self {
        other.beside(self).below(self)
    }

    /// For a mask: `set` where it is set, and `clear` elsewhere.
    pub fn choose(self, set: impl Operand<'b>, clear: impl Operand<'b>) -> Self {
        let (set, clear) = (set.beside(self), clear.beside(self));
        self.each(|b, at| b.select(self.values[at], set.values[at], clear.values[at]))
    }

    /// `rare()` if any lane is above the positive `limit`, and `usual()` if none is. A NaN may count as either.
    pub fn if_any_above(self, limit: f64, rare: impl FnOnce() -> Self, usual: impl FnOnce() -> Self) -> Self {
        // Positive floats order as their bits do, and an integer maximum loses no lane to a NaN beside it.
        let (bits, limit) = (self.bits(), self.constant(limit).bits());
        let greatest = bits.values()[1..].iter().fold(bits.values[0], |all, &next| self.builder().max(all, next));
        let above = self.builder().less(limit.values[0], greatest);
        self.if_any(above, rare, usual)
    }

    /// `rare()` if any lane of `mask` is set, which is unlikely, and `usual()` if none is.
    pub fn if_any(self, mask: Value, rare: impl FnOnce() -> Self, usual: impl FnOnce() -> Self) -> Self {
        let any = self.builder().any(mask);
        self.builder().begin_if(any, true);
        let first = rare();
        self.builder().begin_else(first.values());
        let second = usual();
        let results = self.builder().end_if(second.values());
        self.with(&results)
    }

    pub fn mul_add(self, factor: impl Operand<'b>, term: impl Operand<'b>) -> Self {
        let (factor, term) = (factor.beside(self), term.beside(self));
        self.each(|b, at| b.mul_add(self.values[at], factor.values[at], term.values[at]))
    }

    /// The polynomial with these coefficients, lowest power first.
    pub fn horner(self, coefficients: &[f64]) -> Self {
        let (&highest, rest) = coefficients.split_last().expect("a polynomial has a term");
        rest.iter().rev().fold(self.constant(highest), |sum, &coefficient| sum.mul_add(self, coefficient))
    }

    pub fn polynomial(self, table: &Table) -> Self {
        self.horner(self.numbers(table))
    }

    /// `x + x^3 p(x^2)`.
    pub fn odd_series(self, table: &Table) -> Self {
        let square = self * self;
        square.polynomial(table).mul_add(square * self, self)
    }

    /// The rounded product, and what the rounding lost.
    pub fn exact_product(self, other: Self) -> (Self, Self) {
        let product = self * other;
        if self.has_fma() {
            return (product, self.mul_add(other, -product));
        }
        // Products of halves are exact.
        let halves = |x: Self| {
            let high = x & (-1i64 << self.pick(12, 27));
            (high, x - high)
        };
        let ((a, b), (c, d)) = (halves(self), halves(other));
        (product, a * c - product + a * d + b * c + b * d)
    }

    /// The rounded sum, and what the rounding lost. `self` is zero, or no smaller than `other` in exponent.
    pub fn exact_sum(self, other: Self) -> (Self, Self) {
        let sum = self + other;
        (sum, self - sum + other)
    }
}

impl Neg for Lanes<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),+) => {
        $(impl<'b, Other: Operand<'b>> $name<Other> for Lanes<'b> {
            type Output = Self;

            fn $method(self, other: Other) -> Self {
                self.binary(BinaryOp::$op, other)
            }
        })+
    };
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div);
operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr ShrUnsigned);
