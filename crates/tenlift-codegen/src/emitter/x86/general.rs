//! Scalar integers, which are the same in every tier. The high half of an `i32`'s register may hold anything, so
//! addition, multiplication and the like serve both widths with the 64-bit instruction.

use iced_x86::Code::{self, *};

use super::{RAX, RDX};
use crate::emitter::select::{Selector, by_width};
use crate::emitter::steps::Operand::{Any, Fixed, Immediate, Read};
use crate::emitter::steps::Width::{Dword, Qword};
use crate::emitter::steps::{Content, Flags, Freedom, Indirect, MachineStep, Operand, Virtual};
use crate::ir::{BinaryOp, Condition, Inst, Value};

pub(super) fn update(result: Virtual, source: Virtual) -> Operand {
    Operand::Update { result, source, width: Qword, apart: false }
}

/// The instruction for `op` that overwrites its first operand: with a register, and with an 8-bit or 32-bit constant.
fn two_operands(op: BinaryOp) -> [Code; 3] {
    match op {
        BinaryOp::Add => [Add_r64_rm64, Add_rm64_imm8, Add_rm64_imm32],
        BinaryOp::Sub => [Sub_r64_rm64, Sub_rm64_imm8, Sub_rm64_imm32],
        BinaryOp::And => [And_r64_rm64, And_rm64_imm8, And_rm64_imm32],
        BinaryOp::Or => [Or_r64_rm64, Or_rm64_imm8, Or_rm64_imm32],
        BinaryOp::Xor => [Xor_r64_rm64, Xor_rm64_imm8, Xor_rm64_imm32],
        _ => unreachable!("{op:?} has no such instruction"),
    }
}

/// The instruction that moves on `flags`.
fn conditional_move(flags: Flags) -> Code {
    let low = [Cmovb_r64_rm64, Cmovae_r64_rm64, Cmove_r64_rm64, Cmovne_r64_rm64, Cmovbe_r64_rm64, Cmova_r64_rm64];
    let signed = [Cmovl_r64_rm64, Cmovge_r64_rm64, Cmovle_r64_rm64, Cmovg_r64_rm64];
    if flags.0 < 12 { low[usize::from(flags.0 - 2)] } else { signed[usize::from(flags.0 - 12)] }
}

impl Selector<'_> {
    pub(super) fn advance(&mut self, advanced: Virtual, counter: Virtual, step: i32, end: Option<Value>) {
        self.with_immediate(if end.is_some() { BinaryOp::Add } else { BinaryOp::Sub }, advanced, counter, step);
        let Some(end) = end else { return };
        let (code, limit) = match self.immediate(end) {
            Some(limit) => (Cmp_rm64_imm32, Immediate(limit)),
            None => (Cmp_r64_rm64, self.any(end)),
        };
        self.emit(code, &[Read(advanced, Qword), limit]);
    }

    /// `value` if it is a constant that an instruction can hold.
    pub(super) fn immediate(&self, value: Value) -> Option<i32> {
        self.function.integer(value)?.try_into().ok()
    }

    pub(super) fn complement(&mut self, result: Virtual, a: Value) {
        let a = self.register(a);
        self.emit(Not_rm64, &[update(result, a)]);
    }

    /// One of the operations of [`two_operands`], which sets the flags.
    fn with_immediate(&mut self, op: BinaryOp, result: Virtual, source: Virtual, constant: i32) {
        let [_, short, long] = two_operands(op);
        let code = if i8::try_from(constant).is_ok() { short } else { long };
        self.emit(code, &[update(result, source), Immediate(constant)]);
    }

    pub(super) fn general_binary(&mut self, result: Virtual, op: BinaryOp, a: Value, b: Value) {
        use BinaryOp::*;
        if op == Add
            && let Some(sum) = self.as_address(a, b).or_else(|| self.as_address(b, a))
        {
            return self.define(result, Qword, Lea_r64_m, &[Operand::Memory(sum)]);
        }
        if let Min | Max | MinUnsigned | MaxUnsigned = op {
            let less =
                self.compare_flags(if matches!(op, Min | Max) { Condition::Lt } else { Condition::LtUnsigned }, a, b);
            return self.choose(result, if matches!(op, Min | MinUnsigned) { less } else { !less }, a, b);
        }
        let left = self.register(a);
        match (op, self.immediate(b)) {
            (Sub | And | Or | Xor, Some(constant)) => return self.with_immediate(op, result, left, constant),
            (Mul, Some(factor)) => {
                return self.define(result, Qword, Imul_r64_rm64_imm32, &[Any(left, Qword), Immediate(factor)]);
            }
            (Shl | Shr | ShrUnsigned, Some(count)) => {
                let right = if op == Shr { Sar_rm64_imm8 } else { Shr_rm64_imm8 };
                let code = if op == Shl { Shl_rm64_imm8 } else { right };
                return self.emit(code, &[update(result, left), Immediate(count & 63)]);
            }
            _ => {}
        }
        let right = self.register(b);
        match op {
            Shl => self.define(result, Qword, VEX_Shlx_r64_rm64_r64, &[Any(left, Qword), Read(right, Qword)]),
            Shr => self.define(result, Qword, VEX_Sarx_r64_rm64_r64, &[Any(left, Qword), Read(right, Qword)]),
            ShrUnsigned => self.define(result, Qword, VEX_Shrx_r64_rm64_r64, &[Any(left, Qword), Read(right, Qword)]),
            AndNot => self.define(result, Qword, VEX_Andn_r64_r64_rm64, &[Read(right, Qword), Any(left, Qword)]),
            Div | Rem | DivUnsigned | RemUnsigned | MulHighUnsigned => self.double_width(result, op, left, right),
            _ => {
                let code = if op == Mul { Imul_r64_rm64 } else { two_operands(op)[0] };
                let form = if op == Sub { Freedom::Plain } else { Freedom::Commutative };
                self.emit_as(form, code, &[update(result, left), Any(right, Qword)]);
            }
        }
    }

    /// `base + term` as an address, if `term` is a constant or a small multiple of something.
    fn as_address(&mut self, base: Value, term: Value) -> Option<Indirect> {
        let (index, scale, offset) = match (self.immediate(term), self.used_only_here(term)) {
            (Some(offset), _) => (None, 1, offset),
            (_, Some(&Inst::Binary(BinaryOp::Shl, index, count))) => {
                let count = self.immediate(count).filter(|count| (0..4).contains(count))?;
                (Some(self.register(index)), 1 << count, 0)
            }
            _ => return None,
        };
        Some(Indirect { base: Some(self.register(base)), index, scale, offset })
    }

    /// The instructions that work on `rdx:rax`.
    fn double_width(&mut self, result: Virtual, op: BinaryOp, a: Virtual, b: Virtual) {
        use BinaryOp::*;
        self.push(MachineStep::Reserve(RDX, true));
        self.emit(Mov_r64_rm64, &[Fixed(RAX, Qword), Any(a, Qword)]);
        let code = match op {
            Div | Rem => {
                self.emit(Cqo, &[]);
                Idiv_rm64
            }
            DivUnsigned | RemUnsigned => {
                self.emit(Xor_r32_rm32, &[Fixed(RDX, Dword); 2]);
                Div_rm64
            }
            _ => Mul_rm64,
        };
        self.emit(code, &[Any(b, Qword)]);
        let answer = if matches!(op, Div | DivUnsigned) { RAX } else { RDX };
        self.define(result, Qword, Mov_r64_rm64, &[Fixed(answer, Qword)]);
        self.push(MachineStep::Reserve(RDX, false));
    }

    /// Compares two scalar integers, and returns the flags on which `condition` holds.
    pub(super) fn compare_flags(&mut self, condition: Condition, mut a: Value, mut b: Value) -> Flags {
        let (mut flags, swapped) = Flags::of_integers(condition);
        if self.immediate(a).is_some() {
            (a, b, flags) = (b, a, swapped);
        }
        let ty = self.function.ty(a);
        let (code, operands) = match self.immediate(b) {
            Some(constant) if i8::try_from(constant).is_ok() => {
                (by_width(ty, Cmp_rm32_imm8, Cmp_rm64_imm8), [self.any(a), Immediate(constant)])
            }
            Some(constant) => (by_width(ty, Cmp_rm32_imm32, Cmp_rm64_imm32), [self.any(a), Immediate(constant)]),
            None => (by_width(ty, Cmp_r32_rm32, Cmp_r64_rm64), [self.read(a), self.any(b)]),
        };
        self.emit(code, &operands);
        flags
    }

    /// Returns the flags on which the scalar `condition` is not zero.
    pub(super) fn test(&mut self, condition: Value) -> Flags {
        match self.in_this_block(condition) {
            Some(&Inst::Compare(condition, a, b)) if !self.function.ty(a).is_float() => {
                self.compare_flags(condition, a, b)
            }
            _ => {
                let (code, operand) =
                    (by_width(self.function.ty(condition), Cmp_rm32_imm8, Cmp_rm64_imm8), self.any(condition));
                self.emit(code, &[operand, Immediate(0)]);
                !Flags::EQUAL
            }
        }
    }

    pub(super) fn general_compare(&mut self, result: Virtual, condition: Condition, a: Value, b: Value) {
        let flags = self.compare_flags(condition, a, b);
        let (set, clear) = (self.constant(Content::Integer(-1)), self.constant(Content::Integer(0)));
        self.emit(conditional_move(flags), &[update(result, clear), Any(set, Qword)]);
    }

    pub(super) fn general_select(&mut self, result: Virtual, mask: Value, a: Value, b: Value) {
        let flags = self.test(mask);
        self.choose(result, flags, a, b);
    }

    /// `a` on `flags`, and else `b`.
    fn choose(&mut self, result: Virtual, mut flags: Flags, a: Value, b: Value) {
        let (mut chosen, mut default) = (a, b);
        // A constant is best moved straight into the result.
        if self.function[a].is_constant() {
            (chosen, default, flags) = (b, a, !flags);
        }
        let (chosen, default) = (self.register(chosen), self.register(default));
        self.emit(conditional_move(flags), &[update(result, default), Any(chosen, Qword)]);
    }
}
