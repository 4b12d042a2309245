//! Arithmetic in vector registers: on vectors, and on scalar floats.

use super::opcodes::*;
use super::{define, temporary, update};
use crate::emitter::select::Selector;
use crate::emitter::steps::Virtual;
use crate::ir::{BinaryOp, Condition, Inst, UnaryOp, Value};

pub fn unary(s: &mut Selector, result: Virtual, op: UnaryOp, a: Value) {
    let (ty, a) = (s.function.ty(a), s.register(a));
    let word = match op {
        UnaryOp::Not => NOT,
        _ if ty.is_float() => float_unary(op).on(ty),
        UnaryOp::Neg => sized(NEG, ty),
        _ => sized(ABS, ty),
    };
    define(s, result, word, [a]);
}

pub fn binary(s: &mut Selector, result: Virtual, op: BinaryOp, a: Value, b: Value) {
    use BinaryOp::*;
    let ty = s.function.ty(a);
    if op == Add {
        for (sum, term) in [(a, b), (b, a)] {
            if let Some(&Inst::Binary(op @ (DotPairs | DotQuads | DotSignedQuads), x, y)) = s.used_only_here(term) {
                let sum = s.register(sum);
                return add_products(s, result, sum, op, x, y);
            }
        }
    }
    let word = match op {
        And => AND_VECTOR,
        AndNot => BIC_VECTOR,
        Or => ORR_VECTOR,
        Xor => EOR_VECTOR,
        Mul if ty.is_float() => {
            let (word, factors) = product(s, a, b, [float_binary(Mul).on(ty), FMUL_BY_ELEMENT, FMUL_BY_ELEMENT]);
            return define(s, result, sized(word, ty), factors);
        }
        _ if ty.is_float() => float_binary(op).on(ty),
        Shl | Shr | ShrUnsigned => return shift(s, result, op, a, b),
        DotPairs | DotQuads | DotSignedQuads => {
            let zero = s.lanes(8, |_| 0);
            return add_products(s, result, zero, op, a, b);
        }
        _ => sized(integer_binary(op), ty),
    };
    let sources = [s.register(a), s.register(b)];
    define(s, result, word, sources);
}

fn shift(s: &mut Selector, result: Virtual, op: BinaryOp, a: Value, count: Value) {
    let (ty, a) = (s.function.ty(a), s.register(a));
    if let Some(count) = s.function.constant(count) {
        // One field gives both the width of a lane and the count.
        let (bits, count) = (ty.lane.bits(), count.clamp(1, u64::from(ty.lane.bits()) - 1) as u32);
        let right = if op == BinaryOp::Shr { SSHR } else { USHR };
        let word = if op == BinaryOp::Shl { SHL | (bits + count) << 16 } else { right | (2 * bits - count) << 16 };
        return define(s, result, word, [a]);
    }
    // A negative count shifts to the right.
    let count = s.register(count);
    let count = if op == BinaryOp::Shl { count } else { temporary(s, sized(NEG, ty), [count]) };
    define(s, result, sized(if op == BinaryOp::Shr { SSHL } else { USHL }, ty), [a, count]);
}

/// The instruction and the registers for a product. `words` are for two vectors, for `b` in one lane of a register,
/// and for `a` in one lane. Those two save spreading it over all lanes.
fn product(s: &mut Selector, a: Value, b: Value, words: [u32; 3]) -> (u32, [Virtual; 2]) {
    let function = s.function;
    for (word, vector, other) in [(words[1], a, b), (words[2], b, a)] {
        if let Some(&Inst::Splat(scalar)) = s.in_this_block(s.origin(other))
            && function.ty(other).is_vector()
            && function.ty(scalar) == function.ty(other).float().element()
        {
            return (word, [s.register(vector), s.register(scalar)]);
        }
    }
    (words[0], [s.register(a), s.register(b)])
}

pub fn mul_add(s: &mut Selector, result: Virtual, a: Value, b: Value, c: Value) {
    let ty = s.function.ty(a);
    let [(a, minus_a), (b, minus_b), (positive_c, minus_c)] = [a, b, c].map(|value| match s.function[value] {
        Inst::Unary(UnaryOp::Neg, inner) => (inner, true),
        _ => (value, false),
    });
    if !ty.is_vector() {
        // One bit negates the whole result, and another the product alone.
        let word = FMADD | u32::from(minus_c) << 21 | u32::from(minus_a ^ minus_b ^ minus_c) << 15;
        let sources = [a, b, positive_c].map(|value| s.register(value));
        return define(s, result, sized(word, ty), sources);
    }
    let (plain, by_element) = if minus_a == minus_b { (FMLA, FMLA_BY_ELEMENT) } else { (FMLS, FMLS_BY_ELEMENT) };
    let ((word, factors), c) = (product(s, a, b, [plain, by_element, by_element]), s.register(c));
    update(s, result, c, sized(word, ty), &factors);
}

/// `sum` plus the dot products of `a` and `b`.
fn add_products(s: &mut Selector, result: Virtual, sum: Virtual, op: BinaryOp, a: Value, b: Value) {
    let words = match op {
        BinaryOp::DotQuads => [USDOT, USDOT_BY_ELEMENT, SUDOT_BY_ELEMENT],
        BinaryOp::DotSignedQuads => [SDOT, SDOT_BY_ELEMENT, SDOT_BY_ELEMENT],
        _ => {
            let (factors, partial) = ([a, b].map(|pairs| parted(s, pairs)), s.new_vector());
            update(s, partial, sum, SMLAL, &factors);
            return update(s, result, partial, SMLAL | UPPER, &factors);
        }
    };
    let (word, factors) = product(s, a, b, words);
    update(s, result, sum, word, &factors);
}

/// The first `i16` of each lane, and then the second of each. In a tile, this is made once for all its products.
fn parted(s: &mut Selector, pairs: Value) -> Virtual {
    let origin = s.origin(pairs);
    if s.in_this_block(origin).is_some() {
        return s.packed(origin);
    }
    let (result, pairs) = (s.new_vector(), s.register(pairs));
    part_pairs(s, result, pairs);
    result
}

/// Computes what [`parted`] asks for.
pub fn part_pairs(s: &mut Selector, result: Virtual, pairs: Virtual) {
    let indices = s.lanes(1, |byte| (byte % 8 / 2 * 4 + byte / 8 * 2 + byte % 2) as u64);
    define(s, result, TBL, [pairs, indices]);
}

pub fn compare(s: &mut Selector, result: Virtual, condition: Condition, a: Value, b: Value) {
    let (ty, sources) = (s.function.ty(a), [s.register(b), s.register(a)]);
    define(s, result, sized(comparison(condition, ty.is_float()), ty), sources);
}

/// There is an instruction that overwrites each of the three operands, so one that has no other use is chosen.
pub fn select(s: &mut Selector, result: Virtual, mask: Value, a: Value, b: Value) {
    for (zero, other, word) in [(b, a, AND_VECTOR), (a, b, BIC_VECTOR)] {
        if s.function.constant(zero) == Some(0) {
            let sources = [s.register(other), s.register(mask)];
            return define(s, result, word, sources);
        }
    }
    let forms = [(BSL, [mask, a, b]), (BIF, [a, b, mask]), (BIT, [b, a, mask])];
    let spare = forms.into_iter().find(|(_, operands)| s.used_only_here(s.origin(operands[0])).is_some());
    let (word, operands) = spare.unwrap_or(forms[2]);
    let [overwritten, others @ ..] = operands.map(|value| s.register(value));
    update(s, result, overwritten, word, &others);
}
