//! Scalar integers, and what they share with scalar floats: the flags, and conversions.

use super::opcodes::*;
use super::{WHOLE, define, read, temporary};
use crate::emitter::select::Selector;
use crate::emitter::steps::Operand::{self, Immediate, Write};
use crate::emitter::steps::{Content, Flags, Virtual};
use crate::ir::{BinaryOp, Condition, Conversion, Inst, Type, UnaryOp, Value};

/// The zero register, which also stands for a result that is thrown away.
const NOTHING: Operand = Immediate(ZERO as i32);

pub fn unary(s: &mut Selector, result: Virtual, op: UnaryOp, a: Value) {
    let a = s.read(a);
    s.define(result, WHOLE, WIDE | if op == UnaryOp::Not { ORN } else { SUB }, &[NOTHING, a]);
}

pub fn binary(s: &mut Selector, result: Virtual, op: BinaryOp, a: Value, b: Value) {
    use BinaryOp::*;
    let ty = s.function.ty(a);
    let word = match (op, s.function.integer(b)) {
        (Add | Sub, _) => {
            let is_shift = matches!(s.in_this_block(a), Some(Inst::Binary(Shl, ..)));
            let (a, b) = if op == Add && is_shift && !s.function[b].is_constant() { (b, a) } else { (a, b) };
            let a = s.register(a);
            return add(s, if op == Add { ADD } else { SUB }, Write(result, WHOLE), a, b);
        }
        (Min | Max | MinUnsigned | MaxUnsigned, _) => {
            let less = compare(s, if matches!(op, Min | Max) { Condition::Lt } else { Condition::LtUnsigned }, a, b);
            return choose(s, result, if matches!(op, Min | MinUnsigned) { less } else { !less }, a, b);
        }
        // A shift by a constant moves a field of bits, which is given by a rotation and by its highest bit.
        (Shl | Shr | ShrUnsigned, Some(count)) => {
            let (last, a) = (ty.lane.bits() - 1, s.register(a));
            let count = count as u32 & last;
            let (rotation, highest) =
                if op == Shl { (count.wrapping_neg() & last, last - count) } else { (count, last) };
            let word = sized(if op == Shr { SBFM } else { UBFM }, ty) | sized(0, ty.float());
            return define(s, result, word | rotation << 16 | highest << 10, [a]);
        }
        (Rem | RemUnsigned, _) => {
            let (quotient, a, b) = (s.new_general(), s.register(a), s.register(b));
            define(s, quotient, sized(if op == Rem { SDIV } else { UDIV }, ty), [a, b]);
            return define(s, result, sized(MSUB, ty), [quotient, b, a]);
        }
        (Mul, _) => MUL,
        (MulHighUnsigned, _) => UMULH,
        (Div, _) => SDIV,
        (DivUnsigned, _) => UDIV,
        (And, _) => AND,
        (AndNot, _) => BIC,
        (Or, _) => ORR,
        (Xor, _) => EOR,
        (Shl, _) => LSLV,
        (Shr, _) => ASRV,
        (ShrUnsigned, _) => LSRV,
        _ => unreachable!("{op:?} is not for scalar integers"),
    };
    let sources = [s.register(a), s.register(b)];
    define(s, result, sized(word, ty), sources);
}

/// `ADD`, `SUB` or `SUBS`, which take a small constant or a shift to the left in their stride.
fn add(s: &mut Selector, word: u32, result: Operand, a: Virtual, b: Value) {
    let (function, ty) = (s.function, s.function.ty(b));
    let word = sized(word, ty);
    if let Some(constant) = function.integer(b) {
        return add_constant(s, word, result, a, constant);
    }
    let (b, shift) = match s.in_this_block(b) {
        Some(&Inst::Binary(BinaryOp::Shl, shifted, count)) if let Some(count @ ..=4) = function.constant(count) => {
            (shifted, count as u32)
        }
        _ => (b, 0),
    };
    let b = s.read(b);
    s.emit(word | shift << 10, &[result, read(a), b]);
}

fn add_constant(s: &mut Selector, word: u32, result: Operand, a: Virtual, constant: i64) {
    if constant.unsigned_abs() >= 1 << 12 {
        let constant = s.constant(Content::Integer(constant));
        return s.emit(word, &[result, read(a), read(constant)]);
    }
    let word = if constant < 0 { word ^ ADD ^ SUB } else { word };
    s.emit((word + IMMEDIATE) | (constant.unsigned_abs() as u32) << 10, &[result, read(a)]);
}

pub fn advance(s: &mut Selector, advanced: Virtual, counter: Virtual, step: i32, end: Option<Value>) {
    add_constant(s, WIDE | if end.is_some() { ADD } else { SUBS }, Write(advanced, WHOLE), counter, step.into());
    end.inspect(|&end| add(s, SUBS, NOTHING, advanced, end));
}

/// Compares two scalars, and returns the flags on which `condition` holds.
pub fn compare(s: &mut Selector, condition: Condition, a: Value, b: Value) -> Flags {
    let ty = s.function.ty(a);
    if ty.is_float() {
        let operands = [Immediate(0), s.read(a), s.read(b)];
        s.emit(sized(FCMP, ty), &operands);
        // A NaN sets the flags as if `a` were above `b`, and sets the overflow flag too.
        return match condition {
            Condition::Lt => Flags::BELOW,
            Condition::Le => !Flags::ABOVE,
            Condition::Unordered => Flags::OVERFLOW,
            _ => Flags::of_integers(condition).0,
        };
    }
    let (straight, swapped) = Flags::of_integers(condition);
    let (a, b, flags) = if s.function[a].is_constant() { (b, a, swapped) } else { (a, b, straight) };
    let a = s.register(a);
    add(s, SUBS, NOTHING, a, b);
    flags
}

/// Returns the flags on which the scalar `condition` is not zero.
pub fn test(s: &mut Selector, condition: Value) -> Flags {
    if let Some(&Inst::Compare(condition, a, b)) = s.in_this_block(condition) {
        return compare(s, condition, a, b);
    }
    let register = s.register(condition);
    add_constant(s, sized(SUBS, s.function.ty(condition)), NOTHING, register, 0);
    !Flags::EQUAL
}

/// The result of a comparison of scalars, as all ones or all zeros.
pub fn mask(s: &mut Selector, result: Virtual, holds: Condition, a: Value, b: Value) {
    let flags = compare(s, holds, a, b);
    s.define(result, WHOLE, WIDE | CSINV | condition(!flags) << 12, &[NOTHING; 2]);
}

/// The scalar `a` on `flags`, and else `b`.
pub fn choose(s: &mut Selector, result: Virtual, flags: Flags, a: Value, b: Value) {
    let (ty, sources) = (s.function.ty(a), [s.register(a), s.register(b)]);
    define(s, result, sized(if ty.is_float() { FCSEL } else { CSEL }, ty) | condition(flags) << 12, sources);
}

pub fn convert(s: &mut Selector, result: Virtual, kind: Conversion, a: Value, ty: Type) {
    let (from, mut a) = (s.function.ty(a), s.register(a));
    let (float, integer) = if ty.is_float() { (ty, from) } else { (from, ty) };
    let word = match kind {
        Conversion::SignExtend => SXTW,
        // Writing the low half of a general register clears the high half.
        Conversion::ZeroExtend => return s.define(result, WHOLE, ORR, &[NOTHING, read(a)]),
        Conversion::Promote => FCVT_TO_DOUBLE,
        Conversion::Demote => FCVT_FROM_DOUBLE,
        Conversion::HalfToFloat => {
            a = temporary(s, FMOV_FROM_GENERAL, [a]);
            FCVT_FROM_HALF
        }
        Conversion::FloatToHalf => {
            a = temporary(s, FCVT_TO_HALF, [a]);
            FMOV_TO_GENERAL
        }
        Conversion::Bitcast => {
            sized(sized(if ty.is_float() { FMOV_FROM_GENERAL } else { FMOV_TO_GENERAL }, float), integer)
        }
        _ => sized(conversion(kind).on(float), integer),
    };
    define(s, result, word, [a]);
}
