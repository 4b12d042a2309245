//! Rewrites what the tier has no instruction for in terms of what it has. This works on the IR, so that the builder
//! shares the pieces and lifts them out of loops. AVX2, for one, has no minimum of 64-bit lanes:
//! ```text
//! c: i64x4 = min a, b   ->  less = lt a, b;  c = select less, a, b
//! ```

use crate::ir::{
    Address, BinaryOp, Builder, Condition, Conversion, Extent, Function, Inst, Lane, Storage, Type, UnaryOp, Value,
};

use super::tables::{Row, Tables};

/// `function` with only those instructions that selection knows.
pub fn legalize(function: &Function, tables: &Tables) -> Function {
    function.rewrite(|b, inst, ty| Legalizer { b, tables }.emit(inst, ty))
}

struct Legalizer<'a> {
    b: &'a mut Builder,
    tables: &'a Tables,
}

impl Legalizer<'_> {
    fn emit(&mut self, inst: Inst, ty: Type) -> Value {
        match inst {
            Inst::Unary(op, a) if !ty.is_float() => self.integer_unary(op, a, ty),
            Inst::Binary(op, a, b) => self.binary(op, a, b),
            Inst::Compare(condition, a, b) => self.compare(condition, a, b),
            Inst::Convert(conversion, a) => self.convert(conversion, a, ty),
            Inst::Reduce(op, vector) => {
                self.b.reduce_by_shuffles(vector, |b, x, y| Legalizer { b, tables: self.tables }.binary(op, x, y))
            }
            Inst::Load { address, storage, extent, readonly } => self.load(ty, address, storage, extent, readonly),
            Inst::Store { address, storage, extent, value } => self.store(value, address, storage, extent),
            _ => self.b.push(inst, ty),
        }
    }

    /// Whether `ty` is a vector, and the tier has an instruction for `row` on it.
    fn has(&self, row: Row, ty: Type) -> bool {
        ty.is_vector() && self.tables.find(row, ty).is_some()
    }

    fn integer_unary(&mut self, op: UnaryOp, a: Value, ty: Type) -> Value {
        let zero = self.b.integer(ty, 0);
        match op {
            UnaryOp::Neg => self.b.sub(zero, a),
            UnaryOp::Abs if !self.has(Row::Unary(op), ty) => {
                let (negative, negated) = (self.b.less(a, zero), self.b.sub(zero, a));
                self.b.select(negative, negated, a)
            }
            _ => self.b.unary(op, a),
        }
    }

    fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Value {
        use BinaryOp::*;
        let (ty, function) = (self.b.ty(a), self.b.function());
        let (scalar, constant) = (!ty.is_vector(), function.constant(b));
        match (op, &function[a], &function[b]) {
            (And, _, &Inst::Unary(UnaryOp::Not, inverse)) => self.b.and_not(a, inverse),
            (And, &Inst::Unary(UnaryOp::Not, inverse), _) => self.b.and_not(b, inverse),
            _ if ty.is_float() => self.b.binary(op, a, b),
            (Mul, _, &Inst::Constant(factor)) => self.b.multiply_by_constant(a, factor),
            _ if self.has(Row::Binary(op), ty) => self.b.binary(op, a, b),
            (Min | Max | MinUnsigned | MaxUnsigned, ..) if !scalar => {
                let less =
                    self.compare(if matches!(op, Min | Max) { Condition::Lt } else { Condition::LtUnsigned }, a, b);
                if matches!(op, Min | MinUnsigned) { self.b.select(less, a, b) } else { self.b.select(less, b, a) }
            }
            (Shr, ..) if !scalar => {
                let sign = self.b.constant(ty, 1 << (ty.lane.bits() - 1));
                let (shifted, sign) = (self.b.binary(ShrUnsigned, a, b), self.b.binary(ShrUnsigned, sign, b));
                let flipped = self.b.xor(shifted, sign);
                self.b.sub(flipped, sign)
            }
            (Shr | ShrUnsigned | Div | Rem | DivUnsigned | RemUnsigned, ..) if ty == Type::I32 => {
                let extend =
                    if matches!(op, Shr | Div | Rem) { Conversion::SignExtend } else { Conversion::ZeroExtend };
                let (a, b) = (self.b.convert(extend, Lane::I64, a), self.b.convert(extend, Lane::I64, b));
                let wide = self.binary(op, a, b);
                self.b.convert(Conversion::Wrap, Lane::I32, wide)
            }
            (Div | Rem | DivUnsigned | RemUnsigned, ..) => match constant {
                Some(divisor) if divisor as i64 > 0 => self.b.divide_by_constant(op, a, divisor),
                _ => self.b.binary(op, a, b),
            },
            _ => self.b.binary(op, a, b),
        }
    }

    /// Every comparison of integer vectors can be made from `Eq` and `Lt`.
    fn compare(&mut self, condition: Condition, a: Value, b: Value) -> Value {
        let ty = self.b.ty(a);
        let inverse = match condition {
            _ if !ty.is_vector() || self.has(Row::Compare(condition), ty) => return self.b.compare(condition, a, b),
            Condition::Ne => self.b.equal(a, b),
            Condition::Le => self.b.less(b, a),
            Condition::LeUnsigned => self.compare(Condition::LtUnsigned, b, a),
            Condition::LtUnsigned => {
                let sign = self.b.constant(ty, 1 << (ty.lane.bits() - 1));
                let (a, b) = (self.b.xor(a, sign), self.b.xor(b, sign));
                return self.b.less(a, b);
            }
            _ => return self.b.compare(condition, a, b),
        };
        self.b.unary(UnaryOp::Not, inverse)
    }

    fn convert(&mut self, conversion: Conversion, a: Value, ty: Type) -> Value {
        use Conversion::*;
        let from = self.b.ty(a);
        match conversion {
            _ if self.has(Row::Convert(conversion, from.lane), ty) => self.b.convert(conversion, ty.lane, a),
            FloatToInt | FloatToUnsigned => self.saturate(conversion == FloatToInt, a, ty),
            FloatToIntInRange if ty.is_vector() && ty.lane == Lane::I64 => {
                self.b.map_lanes(ty, &[a], |b, lane| b.convert(conversion, Lane::I64, lane[0]))
            }
            IntToFloat | UnsignedToFloat if ty.is_vector() && ty.lane == Lane::F64 => {
                // Each half of the integer becomes the low bits of a float's mantissa, and the sum rounds once.
                let bias = if conversion == IntToFloat { 1 << 31 } else { 0 };
                let low = self.b.binary_with(BinaryOp::And, a, u32::MAX.into());
                let low = self.b.binary_with(BinaryOp::Or, low, 2f64.powi(52).to_bits() as i64);
                let high = self.b.binary_with(BinaryOp::ShrUnsigned, a, 32);
                let high = self.b.binary_with(BinaryOp::Xor, high, 2f64.powi(84).to_bits() as i64 | bias);
                let (low, high) = (self.b.bitcast(Lane::F64, low), self.b.bitcast(Lane::F64, high));
                let offset = self.b.float(ty, 2f64.powi(84) + 2f64.powi(52) + (bias as f64) * 2f64.powi(32));
                let high = self.b.sub(high, offset);
                self.b.add(high, low)
            }
            UnsignedToFloat if ty.is_vector() => {
                let halves = [(BinaryOp::ShrUnsigned, 16), (BinaryOp::And, 0xffff)].map(|(op, constant)| {
                    let half = self.b.binary_with(op, a, constant);
                    self.b.convert(IntToFloat, ty.lane, half)
                });
                let scale = self.b.float(ty, 65536.0);
                self.b.mul_add(halves[0], scale, halves[1])
            }
            UnsignedToFloat if from == Type::I32 => {
                let wide = self.b.convert(ZeroExtend, Lane::I64, a);
                self.b.convert(IntToFloat, ty.lane, wide)
            }
            UnsignedToFloat => {
                // A value with its top bit set is halved first. Keeping its lowest bit keeps the rounding right.
                let (half, odd) =
                    (self.b.binary_with(BinaryOp::ShrUnsigned, a, 1), self.b.binary_with(BinaryOp::And, a, 1));
                let (half, zero) = (self.b.or(half, odd), self.b.index(0));
                let large = self.b.less(a, zero);
                let small = self.b.select(large, half, a);
                let float = self.b.convert(IntToFloat, ty.lane, small);
                let twice = self.b.add(float, float);
                self.b.select(large, twice, float)
            }
            _ => self.b.convert(conversion, ty.lane, a),
        }
    }

    /// A float as the integer type `ty`. The processor gives the least signed value for whatever is out of range.
    fn saturate(&mut self, signed: bool, a: Value, ty: Type) -> Value {
        let (from, bits) = (self.b.ty(a), ty.lane.bits() as i32);
        let (half_range, zero) = (self.b.float(from, 2f64.powi(bits - 1)), self.b.integer(ty, 0));
        let large = self.b.less_or_equal(half_range, a);
        let direct = self.convert(Conversion::FloatToIntInRange, a, ty);
        if signed {
            let greatest = self.b.constant(ty, ty.lane.ones() >> 1);
            let (clamped, nan) = (self.b.select(large, greatest, direct), self.b.compare(Condition::Unordered, a, a));
            return self.b.select(nan, zero, clamped);
        }
        let reduced = self.b.sub(a, half_range);
        let reduced = self.convert(Conversion::FloatToIntInRange, reduced, ty);
        let restored = self.b.or(reduced, direct);
        let in_range = self.b.select(large, restored, direct);
        let (range, nought) = (self.b.float(from, 2f64.powi(bits)), self.b.float(from, 0.0));
        let (over, positive) = (self.b.less_or_equal(range, a), self.b.less(nought, a));
        let greatest = self.b.integer(ty, -1);
        let clamped = self.b.select(over, greatest, in_range);
        self.b.select(positive, clamped, zero)
    }

    fn load(&mut self, ty: Type, address: Address, storage: Storage, extent: Extent, readonly: bool) -> Value {
        let maskable = self.b.target().masked_sizes.contains(&storage.bytes(ty.lane));
        let extent = match (extent, self.b.known_count(ty, extent)) {
            (_, Some(0)) => return self.b.constant(ty, 0),
            (_, Some(count)) if !maskable || count.is_power_of_two() => self.first(count),
            (Extent::First(count), _) if maskable => Extent::Masked(self.b.first_lanes(ty, count)),
            (Extent::First(_) | Extent::Masked(_), _) if !maskable => {
                let partial = self.is_partial(ty, extent);
                self.b.begin_if(partial, false);
                let (start, buffer, zero) = (self.b.pointer(address), self.b.transient_slot(), self.b.constant(ty, 0));
                self.b.store(zero, Address::at(buffer, 0), Storage::Lane, Extent::All);
                self.copy_lanes(ty, extent, (start, storage), (buffer, Storage::Lane));
                let some = self.b.load(ty, Address::at(buffer, 0), Storage::Lane, Extent::All);
                self.b.begin_else(&[some]);
                let all = self.b.load(ty, address, storage, Extent::All);
                return self.b.end_if(&[all])[0];
            }
            _ => extent,
        };
        self.b.push(Inst::Load { address, storage, extent, readonly }, ty)
    }

    /// Returns any value, since nothing reads that of a store.
    fn store(&mut self, value: Value, address: Address, storage: Storage, extent: Extent) -> Value {
        let ty = self.b.ty(value);
        let maskable = self.b.target().masked_sizes.contains(&storage.bytes(ty.lane));
        match (extent, self.b.known_count(ty, extent)) {
            (_, Some(0)) => {}
            (_, Some(count)) => {
                let extent = self.first(count);
                self.b.store(value, address, storage, extent)
            }
            (Extent::All | Extent::Broadcast, _) => self.b.store(value, address, storage, extent),
            (Extent::First(count), _) if maskable => {
                let mask = self.b.first_lanes(ty, count);
                self.b.store(value, address, storage, Extent::Masked(mask));
            }
            _ if maskable => self.b.store(value, address, storage, extent),
            _ => {
                let partial = self.is_partial(ty, extent);
                self.b.begin_if(partial, false);
                let (start, buffer) = (self.b.pointer(address), self.b.transient_slot());
                self.b.store(value, Address::at(buffer, 0), Storage::Lane, Extent::All);
                self.copy_lanes(ty, extent, (buffer, Storage::Lane), (start, storage));
                self.b.begin_else(&[]);
                self.b.store(value, address, storage, Extent::All);
                self.b.end_if(&[]);
            }
        }
        value
    }

    /// A loop that copies the lanes within a partial `extent` one at a time, from one array in memory to another.
    fn copy_lanes(&mut self, ty: Type, extent: Extent, from: (Value, Storage), to: (Value, Storage)) {
        let begin = self.b.index(0);
        let end = if let Extent::First(count) = extent { count } else { self.b.index(ty.lanes.into()) };
        let (lane, _) = self.b.begin_loop(begin, end, 1, &[]);
        if let Extent::Masked(mask) = extent {
            let bits = self.b.any(mask);
            let bits = self.b.convert(Conversion::ZeroExtend, Lane::I64, bits);
            let shifted = self.b.binary(BinaryOp::ShrUnsigned, bits, lane);
            let set = self.b.binary_with(BinaryOp::And, shifted, 1);
            self.b.begin_if(set, false);
        }
        let element =
            |(start, storage): (Value, Storage)| Address::indexed(start, lane, storage.bytes(ty.lane) as u8, 0);
        let scalar = self.b.load(ty.element(), element(from), from.1, Extent::All);
        self.b.store(scalar, element(to), to.1, Extent::All);
        if let Extent::Masked(_) = extent {
            self.b.end_if(&[]);
        }
        self.b.end_loop(&[]);
    }

    /// Whether `extent` leaves out any lane.
    fn is_partial(&mut self, ty: Type, extent: Extent) -> Value {
        let (have, whole) = match extent {
            Extent::First(count) => (count, self.b.index(ty.lanes.into())),
            Extent::Masked(mask) => (self.b.any(mask), self.b.integer(Type::I32, (1 << ty.lanes) - 1)),
            Extent::All | Extent::Broadcast => return self.b.index(0),
        };
        self.b.less(have, whole)
    }

    fn first(&mut self, count: u8) -> Extent {
        Extent::First(self.b.index(count.into()))
    }
}
