//! x86-64 with the System V calling convention. Scalar integers are the same in every tier, and vector instructions
//! come from the tier's [`Tables`].

mod assemble;
mod avx2;
mod avx512;
mod common;
mod disassemble;
mod general;
mod legalize;
mod memory;
mod patterns;
mod tables;
mod vector;

use iced_x86::Register;

use super::InstructionSet;
use super::registers::{Convention, Physical, Set};
use super::select::{Selector, in_general_register};
use super::steps::{Class, Width};
use crate::ir::{Conversion, Extent, Inst, Value};
use tables::Tables;

/// The processor's number for each general register. They are `rax`, the other eight that a call may change, the six
/// that it preserves, and `rsp`.
const NUMBERS: [u32; 16] = [0, 1, 2, 6, 7, 8, 9, 10, 11, 3, 5, 12, 13, 14, 15, 4];
const RAX: Physical = Physical::general(0);
const RCX: Physical = Physical::general(1);
const RDX: Physical = Physical::general(2);
const RSI: Physical = Physical::general(3);
const RDI: Physical = Physical::general(4);
const R8: Physical = Physical::general(5);
const R9: Physical = Physical::general(6);
const R11: Physical = Physical::general(8);
const RSP: Physical = Physical::general(15);

static CONVENTION: Convention = Convention {
    general: Set::range(Class::General, 1..15),
    // As a predicate, `k0` means every lane.
    masks: Set::range(Class::Mask, 1..8),
    callee_saved: Set::range(Class::General, 9..15),
    arguments: [RDI, RSI, RDX, RCX, R8, R9],
    result: RAX,
    callee: R11,
    scratch: RAX,
};

/// The encoder's name for this much of `register`.
fn named(register: Physical, width: Width) -> Register {
    let general = || NUMBERS[register.number() as usize];
    match width {
        // The encoder lists `ah` to `bh` after the first four.
        Width::Byte => Register::AL + if general() < 4 { general() } else { general() + 4 },
        Width::Word => Register::AX + general(),
        Width::Dword => Register::EAX + general(),
        Width::Qword => Register::RAX + general(),
        Width::Xmm => Register::XMM0 + register.number(),
        Width::Ymm => Register::YMM0 + register.number(),
        Width::Zmm => Register::ZMM0 + register.number(),
        Width::Mask | Width::Predicate | Width::ZeroingPredicate => Register::K0 + register.number(),
    }
}

impl Selector<'_> {
    fn tables(&self) -> &'static Tables {
        Tables::of(&self.function.target)
    }
}

pub(super) static X86: InstructionSet = InstructionSet {
    convention: &CONVENTION,
    legalize: legalize::legalize,
    select,
    advance: |s, advanced, counter, step, end| s.advance(advanced, counter, step, end),
    binary: |s, result, op, a, b| s.general_binary(result, op, a, b),
    compare: |s, condition, a, b| s.compare_flags(condition, a, b),
    test: |s, condition| s.test(condition),
    assembler: |target| Box::new(assemble::X86Assembler::new(target)),
    disassemble: disassemble::disassemble,
};

fn select(s: &mut Selector, value: Value) {
    let (function, ty) = (s.function, s.function.ty(value));
    match function[value] {
        _ if (s.tables().recipes)(s, value) => return,
        Inst::Store { address, storage, extent: Extent::All, value } => return s.store(value, address, storage),
        Inst::Prefetch(address) => return s.prefetch(address),
        Inst::Convert(Conversion::FloatToHalf, a) if ty.is_vector() => return s.floats_to_halves(value, a),
        _ => {}
    }
    let (result, general) = (s.register(value), in_general_register(ty));
    match function[value] {
        Inst::Unary(_, a) if general => s.complement(result, a),
        Inst::Unary(op, a) => s.unary(result, op, a),
        Inst::Binary(op, a, b) if general => s.general_binary(result, op, a, b),
        Inst::Binary(op, a, b) => s.binary(result, op, a, b),
        Inst::MulAdd(a, b, c) => s.mul_add(result, a, b, c),
        Inst::Compare(condition, a, b) if in_general_register(function.ty(a)) => {
            s.general_compare(result, condition, a, b)
        }
        Inst::Select(mask, a, b) if general => s.general_select(result, mask, a, b),
        Inst::Convert(conversion, a) => s.convert(result, conversion, a, ty),
        Inst::Widen { conversion, value, high } => s.widen(result, conversion, value, high),
        Inst::Narrow(Conversion::Demote, low, high) => s.demote(result, low, high),
        Inst::Splat(a) => s.splat(result, a),
        Inst::Load { address, storage, extent: extent @ (Extent::All | Extent::Broadcast), .. } => {
            s.load(result, ty, address, storage, extent)
        }
        _ => unreachable!("the tier has no recipe for `{}`", function.describe(value)),
    }
}
