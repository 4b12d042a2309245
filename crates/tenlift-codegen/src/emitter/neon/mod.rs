//! AArch64 with NEON, in the standard calling convention.
//!
//! An instruction is its [encoding](opcodes) with any immediates filled in, and the assembler puts its operands into
//! the four fields for registers in order. No operand but that of a load or a store is ever in memory.

mod assemble;
mod disassemble;
mod general;
mod lanes;
mod legalize;
mod opcodes;
mod vector;

use super::InstructionSet;
use super::registers::{Convention, Physical, Set};
use super::select::{Selector, in_general_register};
use super::steps::{Class, Operand, Virtual, Width};
use crate::ir::{Inst, Value};

/// `x16` is the assembler's, for addresses. Some systems reserve `x18`, and `x29` and `x30` link the frames.
static CONVENTION: Convention = Convention {
    general: Set::range(Class::General, 0..16).union(Set::range(Class::General, 19..29)),
    masks: Set::EMPTY,
    callee_saved: Set::range(Class::General, 19..29).union(Set::range(Class::Vector, 24..32)),
    arguments: [x(0), x(1), x(2), x(3), x(4), x(5)],
    result: x(0),
    callee: x(17),
    scratch: x(17),
};

const fn x(number: u8) -> Physical {
    Physical::general(number)
}

/// The processor's number for `register`. It is `v8` to `v15` that a function must save, so they come last.
fn number(register: Physical) -> u32 {
    match (register.class(), register.number()) {
        (Class::Vector, number @ 8..24) => number + 8,
        (Class::Vector, number @ 24..) => number - 16,
        (_, number) => number,
    }
}

/// The width of every operand, since the opcode says how much of a register is meant.
const WHOLE: Width = Width::Xmm;

fn read(source: Virtual) -> Operand {
    Operand::Read(source, WHOLE)
}

/// An instruction that writes `result`, and reads `sources`.
fn define<const N: usize>(s: &mut Selector, result: Virtual, word: u32, sources: [Virtual; N]) {
    s.define(result, WHOLE, word, &sources.map(read));
}

/// An instruction that writes a new vector register.
fn temporary<const N: usize>(s: &mut Selector, word: u32, sources: [Virtual; N]) -> Virtual {
    s.temporary(WHOLE, word, &sources.map(read))
}

/// An instruction whose first register holds `source` before and `result` after.
fn update(s: &mut Selector, result: Virtual, source: Virtual, word: u32, others: &[Virtual]) {
    let first = Operand::Update { result, source, width: WHOLE, apart: false };
    s.emit(word, &[first].into_iter().chain(others.iter().copied().map(read)).collect::<Vec<_>>());
}

pub(super) static NEON: InstructionSet = InstructionSet {
    convention: &CONVENTION,
    legalize: legalize::legalize,
    select,
    advance: general::advance,
    binary: general::binary,
    compare: general::compare,
    test: general::test,
    assembler: |_| Box::<assemble::ArmAssembler>::default(),
    disassemble: disassemble::disassemble,
};

fn select(s: &mut Selector, value: Value) {
    let (function, ty) = (s.function, s.function.ty(value));
    match function[value] {
        Inst::Store { address, storage, extent, value } => return lanes::store(s, value, address, storage, extent),
        Inst::Prefetch(address) => return lanes::prefetch(s, address),
        _ => {}
    }
    let (result, general) = (s.register(value), in_general_register(ty));
    match function[value] {
        Inst::Unary(op, a) if general => general::unary(s, result, op, a),
        Inst::Unary(op, a) => vector::unary(s, result, op, a),
        Inst::Binary(op, a, b) if general => general::binary(s, result, op, a, b),
        Inst::Binary(op, a, b) => vector::binary(s, result, op, a, b),
        Inst::MulAdd(a, b, c) => vector::mul_add(s, result, a, b, c),
        Inst::Compare(condition, a, b) if general => general::mask(s, result, condition, a, b),
        Inst::Compare(condition, a, b) => vector::compare(s, result, condition, a, b),
        Inst::Select(mask, a, b) if ty.is_vector() => vector::select(s, result, mask, a, b),
        Inst::Select(mask, a, b) => {
            let flags = general::test(s, mask);
            general::choose(s, result, flags, a, b)
        }
        Inst::Convert(conversion, a) if ty.is_vector() => lanes::convert(s, result, conversion, a, ty),
        Inst::Convert(conversion, a) => general::convert(s, result, conversion, a, ty),
        Inst::Widen { conversion, value, high } => lanes::widen(s, result, conversion, value, high),
        Inst::Narrow(conversion, low, high) => lanes::narrow(s, result, conversion, low, high),
        Inst::Splat(a) => lanes::splat(s, result, a),
        Inst::Extract(vector, lane) => lanes::extract(s, result, vector, lane),
        Inst::Insert(vector, scalar, lane) => lanes::insert(s, result, vector, scalar, lane),
        Inst::Shuffle(a, b, ref sources) => lanes::shuffle(s, result, a, b, sources),
        Inst::MaskBits(mask) => lanes::mask_bits(s, result, mask),
        Inst::Load { address, storage, extent, .. } => lanes::load(s, result, ty, address, storage, extent),
        _ => unreachable!("`{}` is not legal", function.describe(value)),
    }
    if let Some(packed) = s.current.packed.expand() {
        vector::part_pairs(s, packed, result);
    }
}
