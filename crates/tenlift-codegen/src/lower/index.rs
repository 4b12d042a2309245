//! Indices, as polynomials over values of the IR. Their terms are added up from the outermost loop in, so the builder
//! lifts all but the last out of the innermost loop. An address is then a base, one scaled index and a constant.
//! ```text
//! for i: for j:        ->  for i { row = x + 4 * n * i
//!   x[i * n + j + 2]         for j { load [row + j*4 + 8] } }
//! ```

use smallvec::{SmallVec, smallvec};
use tenlift_core::Int;
use tenlift_core::int::{Atom, IntParts, Operation};
use tenlift_loops::ExprId;

use super::pack::Pack;
use super::{Instance, Lowerer, level_bits};
use crate::ir::{Address, BinaryOp, Conversion, Lane, Type, Value};

/// A coefficient, and sorted factors of which there is at least one.
type Monomial = (i64, SmallVec<[Value; 3]>);

/// A sum of products of `i64` values. It wraps.
#[derive(Clone, Default)]
pub(super) struct Polynomial {
    terms: SmallVec<[Monomial; 4]>,
    offset: i64,
}

impl From<Value> for Polynomial {
    fn from(value: Value) -> Polynomial {
        Polynomial { terms: smallvec![(1, smallvec![value])], offset: 0 }
    }
}

impl From<i64> for Polynomial {
    fn from(offset: i64) -> Polynomial {
        Polynomial { terms: SmallVec::new(), offset }
    }
}

impl Polynomial {
    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.offset)
    }

    /// `self + offset`.
    pub fn shifted(&self, offset: i64) -> Polynomial {
        Polynomial { terms: self.terms.clone(), offset: self.offset.wrapping_add(offset) }
    }

    /// `self + other * scale`.
    pub fn plus(mut self, other: &Polynomial, scale: i64) -> Polynomial {
        self.add_multiple(other, scale, &[]);
        self
    }

    fn times(&self, other: &Polynomial) -> Polynomial {
        let mut product = Polynomial::default().plus(self, other.offset);
        for (coefficient, factors) in &other.terms {
            product.add_multiple(self, *coefficient, factors);
        }
        product
    }

    /// Adds `other` times a coefficient and some factors.
    fn add_multiple(&mut self, other: &Polynomial, scale: i64, factors: &[Value]) {
        for (coefficient, own) in &other.terms {
            self.add_term(coefficient.wrapping_mul(scale), own, factors);
        }
        self.add_term(other.offset.wrapping_mul(scale), &[], factors);
    }

    fn add_term(&mut self, coefficient: i64, first: &[Value], second: &[Value]) {
        if coefficient == 0 || first.is_empty() && second.is_empty() {
            self.offset = self.offset.wrapping_add(coefficient);
            return;
        }
        let mut factors = SmallVec::from_slice(first);
        if !second.is_empty() {
            factors.extend_from_slice(second);
            factors.sort_unstable();
        }
        match self.terms.iter().position(|term| term.1 == factors) {
            Some(same) if self.terms[same].0.wrapping_add(coefficient) == 0 => drop(self.terms.remove(same)),
            Some(same) => self.terms[same].0 = self.terms[same].0.wrapping_add(coefficient),
            None => self.terms.push((coefficient, factors)),
        }
    }

    /// `(slope, rest)` such that `self` is `slope * value + rest`, and `rest` does not use `value`.
    fn split(&self, value: Value) -> (Polynomial, Polynomial) {
        let (mut slope, mut rest) = (Polynomial::default(), Polynomial::from(self.offset));
        for (coefficient, factors) in &self.terms {
            match factors.iter().position(|&factor| factor == value) {
                Some(position) => slope.add_term(*coefficient, &factors[..position], &factors[position + 1..]),
                None => rest.terms.push((*coefficient, factors.clone())),
            }
        }
        (slope, rest)
    }
}

impl Lowerer<'_> {
    /// The value of `index` in one iteration of `instance`. Its data must have been evaluated.
    pub(super) fn polynomial(&mut self, index: &Int, instance: Instance, position: usize) -> Polynomial {
        let mut sum = Polynomial::from(index.offset());
        for term in index.terms() {
            let mut product = self.atom(&term.factors[0], instance, position);
            for factor in &term.factors[1..] {
                product = product.times(&self.atom(factor, instance, position));
            }
            sum.add_multiple(&product, term.coefficient, &[]);
        }
        sum
    }

    /// The value of `index` in the first iteration of `instance`.
    pub(super) fn scalar_index(&mut self, index: &Int, instance: Instance) -> Value {
        let polynomial = self.polynomial(index, instance, 0);
        self.write_out(&polynomial)
    }

    fn atom(&mut self, atom: &Atom, instance: Instance, position: usize) -> Polynomial {
        let value = match atom {
            Atom::Var(var) => {
                let binding = &self.bindings[var];
                let copy = binding.lockstep.map_or(0, |(level, step)| instance.digit(level) as i64 * step);
                let lane = if self.vector.is_some_and(|vector| vector.var == *var) { position as i64 } else { 0 };
                return binding.start.shifted(copy + lane);
            }
            Atom::Symbol(symbol) => self.sizes[symbol],
            Atom::Data(number) => {
                let data = self.value(ExprId::from_u32(*number), instance);
                self.extract(data, position)
            }
            Atom::Apply(operation, a, b) => {
                let (x, y) = (self.polynomial(a, instance, position), self.polynomial(b, instance, position));
                let (left, right) = (self.write_out(&x), self.write_out(&y));
                match (operation, x.as_constant().zip(y.as_constant())) {
                    (_, Some((x, y))) => return operation.evaluate(x, y).into(),
                    (Operation::Min, _) => self.builder.min(left, right),
                    (Operation::Max, _) => self.builder.max(left, right),
                    (Operation::Div | Operation::Mod, _) => {
                        let signed = !self.is_non_negative(a);
                        self.divide_index(*operation, left, right, signed)
                    }
                }
            }
        };
        self.builder.function().integer(value).map_or_else(|| value.into(), Polynomial::from)
    }

    pub(super) fn is_non_negative(&mut self, index: &Int) -> bool {
        let (known, ranges) = (&mut self.shared.non_negative, &self.survey.ranges);
        *known.entry(index.clone()).or_insert_with(|| ranges.non_negative(index))
    }

    /// Division that rounds down, or its remainder. Unless `signed`, the dividend is not negative.
    pub(super) fn divide_index(&mut self, operation: Operation, a: Value, divisor: Value, signed: bool) -> Value {
        let builder = &mut self.builder;
        let known = builder.function().integer(divisor).filter(|&divisor| divisor > 0).map(|divisor| divisor as u64);
        if let Some(power) = known.filter(|divisor| divisor.is_power_of_two()) {
            return match operation {
                Operation::Div => builder.binary_with(BinaryOp::Shr, a, power.ilog2().into()),
                _ => builder.binary_with(BinaryOp::And, a, power as i64 - 1),
            };
        }
        // The quotient of a negative number is the complement of the quotient of its complement.
        let zero = builder.index(0);
        let sign = if signed { builder.binary_with(BinaryOp::Shr, a, 63) } else { zero };
        let magnitude = builder.xor(a, sign);
        let quotient = if let Some(divisor) = known {
            // With one bit to spare in the dividend, a reciprocal that is rounded up is exact.
            let shift = divisor.ilog2();
            let reciprocal = (1u128 << (64 + shift)).div_ceil(divisor.into());
            let high = builder.binary_with(BinaryOp::MulHighUnsigned, magnitude, reciprocal as i64);
            builder.binary_with(BinaryOp::ShrUnsigned, high, shift.into())
        } else {
            let safe = builder.binary_with(BinaryOp::Max, divisor, 1);
            builder.binary(BinaryOp::DivUnsigned, magnitude, safe)
        };
        let mut result = builder.xor(quotient, sign);
        if operation == Operation::Mod {
            let product = builder.mul(result, divisor);
            result = builder.sub(a, product);
        }
        let defined = builder.less(zero, divisor);
        builder.and(result, defined)
    }

    /// The factor of `polynomial` that is defined in the innermost loop.
    fn innermost(&self, polynomial: &Polynomial) -> Option<Value> {
        let factors = polynomial.terms.iter().flat_map(|term| &term.1).copied();
        factors.max_by_key(|&factor| (self.builder.depth_of(factor), factor))
    }

    /// Emits the instructions that compute `polynomial`.
    pub(super) fn write_out(&mut self, polynomial: &Polynomial) -> Value {
        let Some(innermost) = self.innermost(polynomial) else { return self.builder.index(polynomial.offset) };
        let (slope, rest) = polynomial.split(innermost);
        let rest = self.write_out(&rest.shifted(polynomial.offset.wrapping_neg()));
        let sum = if slope.as_constant() == Some(-1) {
            self.builder.sub(rest, innermost)
        } else {
            let slope = self.write_out(&slope);
            let product = self.builder.mul(innermost, slope);
            self.builder.add(rest, product)
        };
        // The constant comes last, so that neighbouring indices share everything else.
        self.builder.binary_with(BinaryOp::Add, sum, polynomial.offset)
    }

    /// The address that a polynomial gives in bytes.
    pub(super) fn address(&mut self, bytes: &Polynomial) -> Address {
        let offset = if bytes.offset.unsigned_abs() < 1 << 29 { bytes.offset } else { 0 };
        let depth = self.innermost(bytes).map_or(0, |innermost| self.builder.depth_of(innermost));
        let (inner, outer): (SmallVec<_>, SmallVec<_>) = (bytes.terms.iter().cloned())
            .partition(|term| depth > 0 && term.1.iter().any(|&factor| self.builder.depth_of(factor) == depth));
        let base = self.write_out(&Polynomial { terms: outer, offset: bytes.offset - offset });
        let (index, scale) = match &inner[..] {
            [] => return Address::at(base, offset as i32),
            [(scale @ (1 | 2 | 4 | 8), factors)] if factors.len() == 1 => (factors[0], *scale as u8),
            _ => (self.write_out(&Polynomial { terms: inner, offset: 0 }), 1),
        };
        Address::indexed(base, index, scale, offset as i32)
    }

    /// Whether something that depends on these parts of an instance's key differs between its lanes.
    pub(super) fn in_lanes(&self, varies: u64) -> bool {
        self.vector.is_some_and(|vector| varies & level_bits(vector.level) != 0)
    }

    /// The value of `index` in every iteration of `instance`, wrapped to an integer `lane`.
    pub(super) fn index_pack(&mut self, index: &Int, instance: Instance, lane: Lane) -> Pack {
        let (varying, uniform): (Vec<_>, Vec<_>) =
            index.terms().iter().cloned().partition(|term| self.in_lanes(self.survey.varies(&term.clone().into())));
        let uniform = self.scalar_index(&Int::from_terms(uniform, index.offset()), instance);
        let mut sum = self.resize(uniform.into(), lane);
        for term in varying {
            let mut product: Pack = self.builder.integer(Type::scalar(lane), term.coefficient).into();
            for atom in &term.factors {
                let factor = self.atom_pack(atom, instance, lane);
                product = self.zip([product, factor], |builder, [a, b]| builder.mul(a, b));
            }
            sum = self.zip([sum, product], |builder, [a, b]| builder.add(a, b));
        }
        sum
    }

    fn atom_pack(&mut self, atom: &Atom, instance: Instance, lane: Lane) -> Pack {
        let varying = self.in_lanes(self.survey.varies(&atom.clone().into()));
        let exact = match atom {
            Atom::Data(number) => self.value(ExprId::from_u32(*number), instance),
            Atom::Apply(operation, a, b) if varying => {
                let power = b.as_constant().filter(|&divisor| divisor > 0 && divisor.count_ones() == 1);
                let (op, b) = match (operation, power) {
                    (Operation::Min, _) => (BinaryOp::Min, b.clone()),
                    (Operation::Max, _) => (BinaryOp::Max, b.clone()),
                    (Operation::Div, Some(power)) => (BinaryOp::Shr, i64::from(power.ilog2()).into()),
                    (Operation::Mod, Some(power)) => (BinaryOp::And, (power - 1).into()),
                    (_, None) => {
                        return self.by_lanes(lane, self.lanes, |this, position| {
                            let value = this.atom(atom, instance, position);
                            let value = this.write_out(&value);
                            this.resize(value.into(), lane).low
                        });
                    }
                };
                let small = lane == Lane::I32 && self.fits_i32(a) && self.fits_i32(&b);
                let operands = [a, &b].map(|int| self.index_pack(int, instance, if small { lane } else { Lane::I64 }));
                self.zip(operands, |builder, [a, b]| builder.binary(op, a, b))
            }
            _ => {
                let first = self.atom(atom, instance, 0);
                let first = self.write_out(&first);
                let first = self.resize(first.into(), lane);
                if !varying {
                    return first;
                }
                let steps = self.ramp(lane, |position| position as i64);
                self.zip([first, steps], |builder, [first, steps]| builder.add(first, steps))
            }
        };
        self.resize(exact, lane)
    }

    /// Whether `index` is certainly an `i32` in every iteration that runs.
    pub(super) fn fits_i32(&mut self, index: &Int) -> bool {
        self.is_non_negative(&(index - i32::MIN)) && self.is_non_negative(&(-index + i32::MAX))
    }

    /// The mask of the iterations of `instance` in which `index` is at least zero.
    pub(super) fn non_negative(&mut self, index: &Int, instance: Instance) -> Pack {
        const FAR: i64 = 1 << 30;
        let slope = self.lane_stride(index).and_then(|slope| slope.as_constant());
        if let Some(slope) = slope.filter(|&slope| slope != 0 && slope.unsigned_abs() < 1 << 24) {
            // Far from zero every lane has the first one's sign, so 32 bits are enough.
            let mut first = self.scalar_index(index, instance);
            if !self.fits_i32(index) {
                first = self.builder.binary_with(BinaryOp::Min, first, FAR);
                first = self.builder.binary_with(BinaryOp::Max, first, -FAR);
            }
            let first = self.builder.convert(Conversion::Wrap, Lane::I32, first);
            let limits = self.ramp(Lane::I32, |position| -slope * position as i64 - 1);
            return self.zip([limits, first.into()], |builder, [limits, first]| builder.less(limits, first));
        }
        let small = self.in_lanes(self.survey.varies(index)) && self.fits_i32(index);
        let value = self.index_pack(index, instance, if small { Lane::I32 } else { Lane::I64 });
        self.map(value, |builder, value| {
            let limit = builder.integer(builder.ty(value), -1);
            builder.less(limit, value)
        })
    }

    /// The difference in `index` from each lane to the next, if it is the same all along.
    pub(super) fn lane_stride(&self, index: &Int) -> Option<Int> {
        let (stride, rest) = index.linear_in(self.vector?.var)?;
        (!self.in_lanes(self.survey.varies(&stride) | self.survey.varies(&rest))).then_some(stride)
    }
}
