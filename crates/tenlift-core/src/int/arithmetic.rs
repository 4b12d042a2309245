//! Arithmetic that keeps the normal form, using only what holds for any value of the loop variables.

use std::iter::{Product, Sum};
use std::ops::{Add, Div, Mul, Neg, Rem, Sub};

use super::{Atom, Int, IntParts, Operation, Term};

impl Int {
    /// The lesser of the two values.
    #[must_use]
    pub fn minimum(&self, other: impl Into<Int>) -> Int {
        Int::apply(Operation::Min, self, &other.into())
    }

    /// The greater of the two values.
    #[must_use]
    pub fn maximum(&self, other: impl Into<Int>) -> Int {
        Int::apply(Operation::Max, self, &other.into())
    }

    /// Division, rounding up.
    #[must_use]
    pub fn ceil_div(&self, divisor: impl Into<Int>) -> Int {
        let divisor = divisor.into();
        (self + &divisor - 1) / divisor
    }

    /// The quotient, if `divisor` divides this as a polynomial.
    pub fn exact_div(&self, divisor: &Int) -> Option<Int> {
        let (quotient, rest) = self.split_multiples(divisor);
        (rest.is(0) && !divisor.is(0)).then_some(quotient)
    }

    fn plus(&self, other: &Int) -> Int {
        let offset = self.offset.saturating_add(other.offset);
        match (&self.terms, &other.terms) {
            (terms, None) | (None, terms) => Int { terms: terms.clone(), offset },
            _ => Int::from_terms(self.terms().iter().chain(other.terms()).cloned(), offset),
        }
    }

    fn times(&self, other: &Int) -> Int {
        match (self.as_constant(), other.as_constant()) {
            (Some(a), Some(b)) => a.saturating_mul(b).into(),
            (Some(0), _) | (_, Some(0)) => Int::ZERO,
            (Some(1), _) => other.clone(),
            (_, Some(1)) => self.clone(),
            _ => Int::from_terms(self.all_terms().flat_map(|a| other.all_terms().map(move |b| a.times(&b))), 0),
        }
    }
}

impl Term {
    fn times(&self, other: &Term) -> Term {
        let mut factors = self.factors.clone();
        factors.extend(other.factors.iter().cloned());
        factors.sort();
        Term { factors, coefficient: self.coefficient.saturating_mul(other.coefficient) }
    }

    pub(super) fn divided_by(&self, divisor: &Term) -> Option<Term> {
        if self.coefficient.checked_rem(divisor.coefficient) != Some(0) {
            return None;
        }
        let mut factors = self.factors.clone();
        for atom in &divisor.factors {
            factors.remove(factors.iter().position(|factor| factor == atom)?);
        }
        Some(Term { factors, coefficient: self.coefficient / divisor.coefficient })
    }
}

/// As `split_multiples`, and for a constant divisor the offset that is left is in `0..divisor`.
pub(super) fn split(a: &Int, divisor: &Int) -> (Int, Int) {
    let (quotient, rest) = a.split_multiples(divisor);
    match divisor.as_constant() {
        Some(divisor) if divisor > 0 => {
            (quotient + rest.offset.div_euclid(divisor), Int { offset: rest.offset.rem_euclid(divisor), ..rest })
        }
        _ => (quotient, rest),
    }
}

/// The greatest constant that divides `divisor` and every term of `a` but its offset.
fn common_factor(a: &Int, divisor: &Int) -> i64 {
    let coefficients = a.terms().iter().map(|term| term.coefficient);
    coefficients.chain(divisor.all_terms().map(|term| term.coefficient)).fold(0, gcd).max(1)
}

pub(super) fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.saturating_abs() } else { gcd(b, a.wrapping_rem(b)) }
}

pub(super) fn divide(a: &Int, divisor: &Int) -> Int {
    if divisor.is(0) {
        return Int::ZERO;
    }
    let (quotient, rest) = split(a, divisor);
    if rest.is(0) || (rest.terms.is_none() && divisor.terms.is_none()) {
        return quotient;
    }
    let factor = common_factor(&rest, divisor);
    if factor > 1 {
        return quotient + (rest / factor) / (divisor / factor);
    }
    quotient
        + match rest.as_atom() {
            Some(Atom::Apply(Operation::Div, inner, first)) => inner / (first * divisor),
            Some(Atom::Apply(Operation::Mod, inner, modulus)) if let Some(count) = modulus.exact_div(divisor) => {
                (inner / divisor) % count
            }
            _ => Atom::Apply(Operation::Div, rest, divisor.clone()).into(),
        }
}

pub(super) fn remainder(a: &Int, divisor: &Int) -> Int {
    if divisor.is(0) {
        return Int::ZERO;
    }
    let (_, rest) = split(a, divisor);
    if rest.is(0) || (rest.terms.is_none() && divisor.terms.is_none()) {
        return rest;
    }
    match rest.as_atom() {
        Some(Atom::Apply(Operation::Mod, inner, modulus)) if modulus.exact_div(divisor).is_some() => inner % divisor,
        _ => Atom::Apply(Operation::Mod, rest, divisor.clone()).into(),
    }
}

macro_rules! operators {
    ($($name:ident, $method:ident, $body:expr;)+) => {$(
        impl<T: Into<Int>> $name<T> for &Int {
            type Output = Int;
            fn $method(self, other: T) -> Int {
                let body: fn(&Int, &Int) -> Int = $body;
                body(self, &other.into())
            }
        }
        impl<T: Into<Int>> $name<T> for Int {
            type Output = Int;
            fn $method(self, other: T) -> Int {
                (&self).$method(other)
            }
        }
    )+};
}

operators! {
    Add, add, Int::plus;
    Sub, sub, |a, b| a.plus(&-b);
    Mul, mul, Int::times;
    Div, div, |a, b| Int::apply(Operation::Div, a, b);
    Rem, rem, |a, b| Int::apply(Operation::Mod, a, b);
}

impl Neg for &Int {
    type Output = Int;
    fn neg(self) -> Int {
        self * -1
    }
}

impl Neg for Int {
    type Output = Int;
    fn neg(self) -> Int {
        -&self
    }
}

impl<T: Into<Int>> Sum<T> for Int {
    fn sum<I: Iterator<Item = T>>(values: I) -> Int {
        values.fold(Int::ZERO, Add::add)
    }
}

impl<T: Into<Int>> Product<T> for Int {
    fn product<I: Iterator<Item = T>>(values: I) -> Int {
        values.fold(Int::ONE, Mul::mul)
    }
}
