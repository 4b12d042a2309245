//! Rewrites what NEON has no instruction for. An address, for one, has an index or an offset but never both, so the
//! index is added first, once for all the accesses that share it:
//! ```text
//! a = load [p + i * 4];  b = load [p + i * 4 + 16]   ->  q = p + (i << 2);  a = load [q];  b = load [q + 16]
//! ```

use crate::ir::{Address, BinaryOp, Builder, Condition, Extent, Inst, Lane, Storage, Type, UnaryOp, Value};

/// Adds `inst` as instructions that selection knows.
pub fn legalize(b: &mut Builder, mut inst: Inst, ty: Type) -> Value {
    if let Inst::Load { address, .. } | Inst::Store { address, .. } | Inst::Prefetch(address) = &mut inst {
        *address = Address::at(b.pointer(Address { offset: 0, ..*address }), address.offset);
    }
    match inst {
        Inst::Unary(UnaryOp::Abs, a) if !ty.is_float() && !ty.is_vector() => {
            let negated = b.unary(UnaryOp::Neg, a);
            b.max(a, negated)
        }
        Inst::Binary(op, x, y) => binary(b, op, x, y),
        Inst::Compare(Condition::Ne, x, y) if ty.is_vector() => {
            let equal = b.equal(x, y);
            b.unary(UnaryOp::Not, equal)
        }
        Inst::Compare(Condition::Unordered, x, y) if ty.is_vector() => {
            let [x, y] = [x, y].map(|each| b.equal(each, each));
            let ordered = b.and(x, y);
            b.unary(UnaryOp::Not, ordered)
        }
        Inst::Reduce(op, vector) => b.reduce_by_shuffles(vector, |b, x, y| binary(b, op, x, y)),
        Inst::Gather { .. } => b.access_by_lanes(inst, ty),
        // Products take a factor from one lane of a register, so they will need only the scalar.
        Inst::Load { address, storage, extent: Extent::Broadcast, readonly } => {
            let element = b.push(Inst::Load { address, storage, extent: Extent::All, readonly }, ty.float().element());
            let vector = b.splat(element);
            b.bitcast(ty.lane, vector)
        }
        Inst::Load { address, storage, extent: extent @ (Extent::First(_) | Extent::Masked(_)), readonly } => {
            let load =
                |b: &mut Builder, address, extent, ty| b.push(Inst::Load { address, storage, extent, readonly }, ty);
            match b.known_count(ty, extent) {
                None => b.access_by_lanes(inst, ty),
                Some(0) => b.constant(ty, 0),
                Some(count) => {
                    let extent = power_of_two(b, count);
                    let vector = load(b, address, extent, ty);
                    if count != 3 {
                        return vector;
                    }
                    let third = load(b, third_lane(address, storage), Extent::All, ty.element());
                    b.insert(vector, third, 2)
                }
            }
        }
        Inst::Store { address, storage, extent: extent @ (Extent::First(_) | Extent::Masked(_)), value } => {
            let Some(count) = b.known_count(b.ty(value), extent) else { return b.access_by_lanes(inst, ty) };
            if count > 0 {
                let extent = power_of_two(b, count);
                b.store(value, address, storage, extent);
            }
            if count == 3 {
                let third = b.extract(value, 2);
                b.store(third, third_lane(address, storage), storage, Extent::All);
            }
            // Nothing reads the value of a store.
            value
        }
        _ => b.push(inst, ty),
    }
}

/// As many of the first `count` lanes as one instruction moves.
fn power_of_two(b: &mut Builder, count: u8) -> Extent {
    Extent::First(b.index(1 << count.ilog2()))
}

fn third_lane(address: Address, storage: Storage) -> Address {
    Address { offset: address.offset + 2 * storage.bytes(Lane::I32) as i32, ..address }
}

fn binary(b: &mut Builder, op: BinaryOp, x: Value, y: Value) -> Value {
    use BinaryOp::*;
    let (ty, function) = (b.ty(x), b.function());
    let quadwords = ty.is_vector() && ty.lane == Lane::I64;
    match (op, &function[x], &function[y]) {
        (And, _, &Inst::Unary(UnaryOp::Not, inverse)) => b.and_not(x, inverse),
        (And, &Inst::Unary(UnaryOp::Not, inverse), _) => b.and_not(y, inverse),
        // Only a NaN or a zero tells the two kinds of minimum apart, and they agree on a NaN that comes second.
        (Min | Max, &Inst::Constant(bits), _) if is_normal(ty.lane, bits) => {
            b.binary(if op == Min { MinOrNan } else { MaxOrNan }, x, y)
        }
        (Min | Max | MinUnsigned | MaxUnsigned, ..) if ty.is_float() || quadwords => {
            let (low, high) = if matches!(op, Min | MinUnsigned) { (x, y) } else { (y, x) };
            let first =
                b.compare(if matches!(op, Min | Max) { Condition::Lt } else { Condition::LtUnsigned }, low, high);
            b.select(first, x, y)
        }
        _ if ty.is_float() => b.binary(op, x, y),
        (Mul, _, &Inst::Constant(factor)) if factor.is_power_of_two() => b.multiply_by_constant(x, factor),
        (Mul, ..) if quadwords => b.map_lanes(ty, &[x, y], |b, lanes| b.mul(lanes[0], lanes[1])),
        (Div | Rem | DivUnsigned | RemUnsigned, _, &Inst::Constant(divisor)) if ty.lane.signed(divisor) > 0 => {
            b.divide_by_constant(op, x, divisor)
        }
        // Flipping the top bit of an unsigned byte gives the signed one that is 128 less.
        (DotQuads, ..) if !function.target.features.contains(&"i8mm") => {
            let offsets = b.constant(ty, 0x8080_8080);
            let signed = b.xor(x, offsets);
            let (products, excess) = (b.binary(DotSignedQuads, signed, y), b.binary(DotSignedQuads, offsets, y));
            b.sub(products, excess)
        }
        // The products go last, so that the instruction that makes them also adds them to the sum.
        (Add, _, &Inst::Binary(Sub, products, excess))
            if matches!(function[products], Inst::Binary(DotSignedQuads, ..)) =>
        {
            let rest = b.sub(x, excess);
            b.add(rest, products)
        }
        _ => b.binary(op, x, y),
    }
}

/// Whether `bits` are a float that is not zero, subnormal, infinite or NaN.
fn is_normal(lane: Lane, bits: u64) -> bool {
    match lane {
        Lane::F32 => f32::from_bits(bits as u32).is_normal(),
        Lane::F64 => f64::from_bits(bits).is_normal(),
        Lane::I32 | Lane::I64 => false,
    }
}
