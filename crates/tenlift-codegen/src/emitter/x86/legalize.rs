//! Rewrites what the tier has no instruction for in terms of what it has. This works on the IR, so that the builder
//! shares the pieces and lifts them out of loops. AVX2, for one, has no minimum of 64-bit lanes:
//! ```text
//! c: i64x4 = min a, b   ->  less = lt a, b;  c = select less, a, b
//! ```

use crate::ir::{Address, BinaryOp, Builder, Condition, Conversion, Extent, Inst, Lane, Storage, Type, UnaryOp, Value};

use super::tables::{Row, Tables};

/// Adds `inst` as instructions that selection knows.
pub fn legalize(b: &mut Builder, inst: Inst, ty: Type) -> Value {
    match inst {
        Inst::Unary(op, x) if !ty.is_float() => integer_unary(b, op, x, ty),
        Inst::Binary(op, x, y) => binary(b, op, x, y),
        Inst::Compare(condition, x, y) => compare(b, condition, x, y),
        Inst::Convert(conversion, x) => convert(b, conversion, x, ty),
        Inst::Reduce(op, vector) => b.reduce_by_shuffles(vector, |b, x, y| binary(b, op, x, y)),
        Inst::Load { address, storage, extent, readonly } => load(b, ty, address, storage, extent, readonly),
        Inst::Store { address, storage, extent, value } => store(b, value, address, storage, extent),
        _ => b.push(inst, ty),
    }
}

/// Whether `ty` is a vector, and the tier has an instruction for `row` on it.
fn has(b: &Builder, row: Row, ty: Type) -> bool {
    ty.is_vector() && Tables::of(b.target()).find(row, ty).is_some()
}

fn integer_unary(b: &mut Builder, op: UnaryOp, x: Value, ty: Type) -> Value {
    let zero = b.integer(ty, 0);
    match op {
        UnaryOp::Neg => b.sub(zero, x),
        UnaryOp::Abs if !has(b, Row::Unary(op), ty) => {
            let (negative, negated) = (b.less(x, zero), b.sub(zero, x));
            b.select(negative, negated, x)
        }
        _ => b.unary(op, x),
    }
}

fn binary(b: &mut Builder, op: BinaryOp, x: Value, y: Value) -> Value {
    use BinaryOp::*;
    let (ty, function) = (b.ty(x), b.function());
    let (scalar, constant) = (!ty.is_vector(), function.constant(y));
    match (op, &function[x], &function[y]) {
        (And, _, &Inst::Unary(UnaryOp::Not, inverse)) => b.and_not(x, inverse),
        (And, &Inst::Unary(UnaryOp::Not, inverse), _) => b.and_not(y, inverse),
        _ if ty.is_float() => b.binary(op, x, y),
        (Mul, _, &Inst::Constant(factor)) => b.multiply_by_constant(x, factor),
        _ if has(b, Row::Binary(op), ty) => b.binary(op, x, y),
        (Min | Max | MinUnsigned | MaxUnsigned, ..) if !scalar => {
            let less = compare(b, if matches!(op, Min | Max) { Condition::Lt } else { Condition::LtUnsigned }, x, y);
            if matches!(op, Min | MinUnsigned) { b.select(less, x, y) } else { b.select(less, y, x) }
        }
        (Shr, ..) if !scalar => {
            let sign = b.constant(ty, 1 << (ty.lane.bits() - 1));
            let (shifted, sign) = (b.binary(ShrUnsigned, x, y), b.binary(ShrUnsigned, sign, y));
            let flipped = b.xor(shifted, sign);
            b.sub(flipped, sign)
        }
        (Shr | ShrUnsigned | Div | Rem | DivUnsigned | RemUnsigned, ..) if ty == Type::I32 => {
            let extend = if matches!(op, Shr | Div | Rem) { Conversion::SignExtend } else { Conversion::ZeroExtend };
            let (x, y) = (b.convert(extend, Lane::I64, x), b.convert(extend, Lane::I64, y));
            let wide = binary(b, op, x, y);
            b.convert(Conversion::Wrap, Lane::I32, wide)
        }
        (Div | Rem | DivUnsigned | RemUnsigned, ..) => match constant {
            Some(divisor) if divisor as i64 > 0 => b.divide_by_constant(op, x, divisor),
            _ => b.binary(op, x, y),
        },
        _ => b.binary(op, x, y),
    }
}

/// Every comparison of integer vectors can be made from `Eq` and `Lt`.
fn compare(b: &mut Builder, condition: Condition, x: Value, y: Value) -> Value {
    let ty = b.ty(x);
    let inverse = match condition {
        _ if !ty.is_vector() || has(b, Row::Compare(condition), ty) => return b.compare(condition, x, y),
        Condition::Ne => b.equal(x, y),
        Condition::Le => b.less(y, x),
        Condition::LeUnsigned => compare(b, Condition::LtUnsigned, y, x),
        Condition::LtUnsigned => {
            let sign = b.constant(ty, 1 << (ty.lane.bits() - 1));
            let (x, y) = (b.xor(x, sign), b.xor(y, sign));
            return b.less(x, y);
        }
        _ => return b.compare(condition, x, y),
    };
    b.unary(UnaryOp::Not, inverse)
}

fn convert(b: &mut Builder, conversion: Conversion, x: Value, ty: Type) -> Value {
    use Conversion::*;
    let from = b.ty(x);
    match conversion {
        _ if has(b, Row::Convert(conversion, from.lane), ty) => b.convert(conversion, ty.lane, x),
        FloatToInt | FloatToUnsigned => saturate(b, conversion == FloatToInt, x, ty),
        FloatToIntInRange if ty.is_vector() && ty.lane == Lane::I64 => {
            b.map_lanes(ty, &[x], |b, lane| b.convert(conversion, Lane::I64, lane[0]))
        }
        IntToFloat | UnsignedToFloat if ty.is_vector() && ty.lane == Lane::F64 => {
            // Each half of the integer becomes the low bits of a float's mantissa, and the sum rounds once.
            let bias = if conversion == IntToFloat { 1 << 31 } else { 0 };
            let low = b.binary_with(BinaryOp::And, x, u32::MAX.into());
            let low = b.binary_with(BinaryOp::Or, low, 2f64.powi(52).to_bits() as i64);
            let high = b.binary_with(BinaryOp::ShrUnsigned, x, 32);
            let high = b.binary_with(BinaryOp::Xor, high, 2f64.powi(84).to_bits() as i64 | bias);
            let (low, high) = (b.bitcast(Lane::F64, low), b.bitcast(Lane::F64, high));
            let offset = b.float(ty, 2f64.powi(84) + 2f64.powi(52) + (bias as f64) * 2f64.powi(32));
            let high = b.sub(high, offset);
            b.add(high, low)
        }
        UnsignedToFloat if ty.is_vector() => {
            let halves = [(BinaryOp::ShrUnsigned, 16), (BinaryOp::And, 0xffff)].map(|(op, constant)| {
                let half = b.binary_with(op, x, constant);
                b.convert(IntToFloat, ty.lane, half)
            });
            let scale = b.float(ty, 65536.0);
            b.mul_add(halves[0], scale, halves[1])
        }
        UnsignedToFloat if from == Type::I32 => {
            let wide = b.convert(ZeroExtend, Lane::I64, x);
            b.convert(IntToFloat, ty.lane, wide)
        }
        UnsignedToFloat => {
            // A value with its top bit set is halved first. Keeping its lowest bit keeps the rounding right.
            let (half, odd) = (b.binary_with(BinaryOp::ShrUnsigned, x, 1), b.binary_with(BinaryOp::And, x, 1));
            let (half, zero) = (b.or(half, odd), b.index(0));
            let large = b.less(x, zero);
            let small = b.select(large, half, x);
            let float = b.convert(IntToFloat, ty.lane, small);
            let twice = b.add(float, float);
            b.select(large, twice, float)
        }
        _ => b.convert(conversion, ty.lane, x),
    }
}

/// A float as the integer type `ty`. The processor gives the least signed value for whatever is out of range.
fn saturate(b: &mut Builder, signed: bool, x: Value, ty: Type) -> Value {
    let (from, bits) = (b.ty(x), ty.lane.bits() as i32);
    let (half_range, zero) = (b.float(from, 2f64.powi(bits - 1)), b.integer(ty, 0));
    let large = b.less_or_equal(half_range, x);
    let direct = convert(b, Conversion::FloatToIntInRange, x, ty);
    if signed {
        let greatest = b.constant(ty, ty.lane.ones() >> 1);
        let (clamped, nan) = (b.select(large, greatest, direct), b.compare(Condition::Unordered, x, x));
        return b.select(nan, zero, clamped);
    }
    let reduced = b.sub(x, half_range);
    let reduced = convert(b, Conversion::FloatToIntInRange, reduced, ty);
    let restored = b.or(reduced, direct);
    let in_range = b.select(large, restored, direct);
    let (range, nought) = (b.float(from, 2f64.powi(bits)), b.float(from, 0.0));
    let (over, positive) = (b.less_or_equal(range, x), b.less(nought, x));
    let greatest = b.integer(ty, -1);
    let clamped = b.select(over, greatest, in_range);
    b.select(positive, clamped, zero)
}

fn load(b: &mut Builder, ty: Type, address: Address, storage: Storage, extent: Extent, readonly: bool) -> Value {
    let maskable = b.target().masked_sizes.contains(&storage.bytes(ty.lane));
    let extent = match (extent, b.known_count(ty, extent)) {
        (_, Some(0)) => return b.constant(ty, 0),
        (_, Some(count)) if !maskable || count.is_power_of_two() => first(b, count),
        (Extent::First(count), _) if maskable => Extent::Masked(b.first_lanes(ty, count)),
        (Extent::First(_) | Extent::Masked(_), _) if !maskable => {
            let partial = is_partial(b, ty, extent);
            b.begin_if(partial, false);
            let (start, buffer, zero) = (b.pointer(address), b.transient_slot(), b.constant(ty, 0));
            b.store(zero, Address::at(buffer, 0), Storage::Lane, Extent::All);
            copy_lanes(b, ty, extent, (start, storage), (buffer, Storage::Lane));
            let some = b.load(ty, Address::at(buffer, 0), Storage::Lane, Extent::All);
            b.begin_else(&[some]);
            let all = b.load(ty, address, storage, Extent::All);
            return b.end_if(&[all])[0];
        }
        _ => extent,
    };
    b.push(Inst::Load { address, storage, extent, readonly }, ty)
}

/// Returns any value, since nothing reads that of a store.
fn store(b: &mut Builder, value: Value, address: Address, storage: Storage, extent: Extent) -> Value {
    let ty = b.ty(value);
    let maskable = b.target().masked_sizes.contains(&storage.bytes(ty.lane));
    match (extent, b.known_count(ty, extent)) {
        (_, Some(0)) => {}
        (_, Some(count)) => {
            let extent = first(b, count);
            b.store(value, address, storage, extent)
        }
        (Extent::All | Extent::Broadcast, _) => b.store(value, address, storage, extent),
        (Extent::First(count), _) if maskable => {
            let mask = b.first_lanes(ty, count);
            b.store(value, address, storage, Extent::Masked(mask));
        }
        _ if maskable => b.store(value, address, storage, extent),
        _ => {
            let partial = is_partial(b, ty, extent);
            b.begin_if(partial, false);
            let (start, buffer) = (b.pointer(address), b.transient_slot());
            b.store(value, Address::at(buffer, 0), Storage::Lane, Extent::All);
            copy_lanes(b, ty, extent, (buffer, Storage::Lane), (start, storage));
            b.begin_else(&[]);
            b.store(value, address, storage, Extent::All);
            b.end_if(&[]);
        }
    }
    value
}

/// A loop that copies the lanes within a partial `extent` one at a time, from one array in memory to another.
fn copy_lanes(b: &mut Builder, ty: Type, extent: Extent, from: (Value, Storage), to: (Value, Storage)) {
    let begin = b.index(0);
    let end = if let Extent::First(count) = extent { count } else { b.index(ty.lanes.into()) };
    let (lane, _) = b.begin_loop(begin, end, 1, &[]);
    if let Extent::Masked(mask) = extent {
        let bits = b.any(mask);
        let bits = b.convert(Conversion::ZeroExtend, Lane::I64, bits);
        let shifted = b.binary(BinaryOp::ShrUnsigned, bits, lane);
        let set = b.binary_with(BinaryOp::And, shifted, 1);
        b.begin_if(set, false);
    }
    let element = |(start, storage): (Value, Storage)| Address::indexed(start, lane, storage.bytes(ty.lane) as u8, 0);
    let scalar = b.load(ty.element(), element(from), from.1, Extent::All);
    b.store(scalar, element(to), to.1, Extent::All);
    if let Extent::Masked(_) = extent {
        b.end_if(&[]);
    }
    b.end_loop(&[]);
}

/// Whether `extent` leaves out any lane.
fn is_partial(b: &mut Builder, ty: Type, extent: Extent) -> Value {
    let (have, whole) = match extent {
        Extent::First(count) => (count, b.index(ty.lanes.into())),
        Extent::Masked(mask) => (b.any(mask), b.integer(Type::I32, (1 << ty.lanes) - 1)),
        Extent::All | Extent::Broadcast => return b.index(0),
    };
    b.less(have, whole)
}

fn first(b: &mut Builder, count: u8) -> Extent {
    Extent::First(b.index(count.into()))
}
