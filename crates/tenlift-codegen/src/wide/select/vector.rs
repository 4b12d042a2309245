//! Arithmetic in vector registers: on vectors, and on scalar floats.

use iced_x86::Code::{self, *};

use super::tables::{self, pick};
use super::{Selector, by_width, view};
use crate::ir::{BinaryOp, Condition, Conversion, Inst, Lane, Storage, Type, UnaryOp, Value};
use crate::wide::machine::Operand::{Any, Immediate, Read, Write};
use crate::wide::machine::View::{Dword, Qword, Xmm, Ymm};
use crate::wide::machine::{Form, Operand, Virtual};

impl Selector<'_> {
    pub(super) fn unary(&mut self, result: Virtual, op: UnaryOp, a: Value) {
        let ty = self.function.ty(a);
        let sign = 1 << (ty.lane.bits() - 1);
        let (op, bits) = match op {
            UnaryOp::Not => (BinaryOp::Xor, u64::MAX),
            UnaryOp::Neg => (BinaryOp::Xor, sign),
            UnaryOp::Abs if ty.is_float() => (BinaryOp::And, !sign),
            _ => {
                let mode = tables::rounding(op);
                let code = match mode {
                    _ if op == UnaryOp::Abs => VEX_Vpabsd_ymm_ymmm256,
                    Some(_) => *pick(&tables::ROUND, ty),
                    None => *pick(&tables::SQRT, ty),
                };
                let mut sources = if ty.is_vector() { vec![self.operand(a)] } else { vec![self.read(a); 2] };
                sources.extend(mode.map(Immediate));
                return self.define(result, view(ty), code, &sources);
            }
        };
        let (a, constant) = (self.register(a), self.lanes(ty.lane.bytes(), |_| bits));
        self.bitwise(result, op, ty, a, constant);
    }

    /// `AndNot` inverts `a`.
    fn bitwise(&mut self, result: Virtual, op: BinaryOp, ty: Type, a: Virtual, b: Virtual) {
        let (code, view) = (tables::binary(op, ty).expect("every type has the bit operations"), view(ty));
        let form = if op == BinaryOp::AndNot { Form::Plain } else { Form::Commutative };
        self.emit_as(form, code, &[Write(result, view), Read(a, view), Any(b, view)]);
    }

    pub(super) fn binary(&mut self, result: Virtual, op: BinaryOp, a: Value, b: Value) {
        use BinaryOp::*;
        let ty = self.function.ty(a);
        if let (Some(code), Some(count)) = (tables::shift_by_constant(op, ty.lane), self.function.constant(b)) {
            let a = self.read(a);
            return self.define(result, Ymm, code, &[a, Immediate(count as i32 & 63)]);
        }
        let (a, b) = if op == AndNot { (b, a) } else { (a, b) };
        match tables::binary(op, ty) {
            // These read a whole register's width, so the load of a scalar cannot be folded in.
            Some(_) if !ty.is_vector() && matches!(op, And | Or | Xor | AndNot) => {
                let (a, b) = (self.register(a), self.register(b));
                self.bitwise(result, op, ty, a, b)
            }
            Some(code) => self.three_operands(result, code, op.commutes(ty.lane), a, b),
            None => {
                debug_assert_eq!((op, ty.lane), (Mul, Lane::I64));
                self.multiply_quadwords(result, a, b)
            }
        }
    }

    fn three_operands(&mut self, result: Virtual, code: Code, commutes: bool, a: Value, b: Value) {
        let (a, b) = if commutes && self.can_fold(a) && !self.can_fold(b) { (b, a) } else { (a, b) };
        let operands = [Write(result, view(self.function.ty(a))), self.read(a), self.operand(b)];
        self.emit_as(if commutes { Form::Commutative } else { Form::Plain }, code, &operands);
    }

    /// From three products of 32-bit halves.
    fn multiply_quadwords(&mut self, result: Virtual, a: Value, b: Value) {
        let (a, b) = (self.register(a), self.register(b));
        let product =
            |this: &mut Self, a, b| this.temporary(Ymm, VEX_Vpmuludq_ymm_ymm_ymmm256, &[Read(a, Ymm), Any(b, Ymm)]);
        let [first, second] = [(a, b), (b, a)].map(|(high, low)| {
            let high = self.temporary(Ymm, VEX_Vpsrlq_ymm_ymm_imm8, &[Read(high, Ymm), Immediate(32)]);
            product(self, high, low)
        });
        let cross = self.temporary(Ymm, VEX_Vpaddq_ymm_ymm_ymmm256, &[Read(first, Ymm), Any(second, Ymm)]);
        let cross = self.temporary(Ymm, VEX_Vpsllq_ymm_ymm_imm8, &[Read(cross, Ymm), Immediate(32)]);
        let low = product(self, a, b);
        self.define(result, Ymm, VEX_Vpaddq_ymm_ymm_ymmm256, &[Read(low, Ymm), Any(cross, Ymm)]);
    }

    pub(super) fn mul_add(&mut self, result: Virtual, a: Value, b: Value, c: Value) {
        let ty = self.function.ty(a);
        let [(a, minus_a), (b, minus_b), (c, minus_c)] = [a, b, c].map(|value| match self.function[value] {
            Inst::Unary(UnaryOp::Neg, inner) => (inner, true),
            _ => (value, false),
        });
        let mut operands = [Write(result, view(ty)); 4];
        let mut folded = false;
        for (operand, (value, negated)) in operands[1..].iter_mut().zip([(a, minus_a), (b, minus_b), (c, minus_c)]) {
            // A negation may have other users, which the load's own count does not show.
            *operand = if folded || negated { self.any(value) } else { self.operand(value) };
            folded |= matches!(operand, Operand::Memory(_));
        }
        let codes = pick(&tables::MUL_ADD[2 * usize::from(minus_a != minus_b) + usize::from(minus_c)], ty);
        self.emit_as(Form::MulAdd(codes), codes[0], &operands);
    }

    /// A mask in a vector register, for scalar floats too.
    pub(super) fn compare(&mut self, result: Virtual, condition: Condition, a: Value, b: Value) {
        let ty = self.function.ty(a);
        match condition {
            _ if ty.is_float() => {
                let (straight, swapped) = tables::predicate(condition);
                let (a, b, predicate) = if self.function[a].floats() { (b, a, swapped) } else { (a, b, straight) };
                // The comparison of scalars may be repeated for each of its users, so it folds no load.
                let sources =
                    [self.read(a), if ty.is_vector() { self.operand(b) } else { self.any(b) }, Immediate(predicate)];
                self.define(result, view(ty), *pick(&tables::COMPARE, ty), &sources);
            }
            Condition::Eq => {
                let code = by_width(ty, VEX_Vpcmpeqd_ymm_ymm_ymmm256, VEX_Vpcmpeqq_ymm_ymm_ymmm256);
                self.three_operands(result, code, true, a, b)
            }
            _ => {
                let code = by_width(ty, VEX_Vpcmpgtd_ymm_ymm_ymmm256, VEX_Vpcmpgtq_ymm_ymm_ymmm256);
                self.three_operands(result, code, false, b, a)
            }
        }
    }

    pub(super) fn blend(&mut self, result: Virtual, mask: Value, a: Value, b: Value) {
        let (function, ty) = (self.function, self.function.ty(a));
        let mask = match self.nearby(mask) {
            // A blend looks only at the sign of each lane.
            Some(&Inst::Compare(Condition::Lt, signed, zero))
                if ty.is_vector() && !function.ty(signed).is_float() && function.constant(zero) == Some(0) =>
            {
                let sources = [self.read(b), self.operand(a), self.read(signed)];
                return self.define(result, Ymm, *pick(&tables::BLEND, ty), &sources);
            }
            _ if ty.is_vector() => self.register(mask),
            Some(&Inst::Compare(condition, left, right)) if function.ty(left) == ty => {
                let mask = self.new_vector();
                self.compare(mask, condition, left, right);
                mask
            }
            _ if function.ty(mask).bytes() < ty.bytes() => {
                let (narrow, wide) = (self.any(mask), self.new_general());
                self.define(wide, Qword, Movsxd_r64_rm32, &[narrow]);
                self.temporary(Xmm, VEX_Vmovq_xmm_rm64, &[Any(wide, Qword)])
            }
            _ => self.enter_vector(mask),
        };
        for (zero, other, op) in [(b, a, BinaryOp::And), (a, b, BinaryOp::AndNot)] {
            if function.constant(zero) == Some(0) {
                let other = self.register(other);
                return self.bitwise(result, op, ty, mask, other);
            }
        }
        let sources = [self.read(b), if ty.is_vector() { self.operand(a) } else { self.any(a) }, Read(mask, view(ty))];
        self.define(result, view(ty), *pick(&tables::BLEND, ty), &sources);
    }

    pub(super) fn mask_bits(&mut self, result: Virtual, mask: Value) {
        let (code, mask) =
            (by_width(self.function.ty(mask), VEX_Vmovmskps_r32_ymm, VEX_Vmovmskpd_r32_ymm), self.read(mask));
        self.define(result, Dword, code, &[mask]);
    }

    pub(super) fn convert(&mut self, result: Virtual, conversion: Conversion, a: Value) {
        let (code, source) = match conversion {
            Conversion::IntToFloat => (VEX_Vcvtdq2ps_ymm_ymmm256, self.operand(a)),
            Conversion::FloatToIntInRange => (VEX_Vcvttps2dq_ymm_ymmm256, self.operand(a)),
            Conversion::HalfToFloat => {
                let halves = match self.fold_load(a, Storage::U16) {
                    Some(memory) => Operand::Memory(memory),
                    None => Any(self.pack(a, 2), Xmm),
                };
                (VEX_Vcvtph2ps_ymm_xmmm128, halves)
            }
            _ => unreachable!("{conversion:?} is not legal on vectors"),
        };
        self.define(result, Ymm, code, &[source]);
    }

    /// The instruction packs its `f16`s side by side, and they are spread over the lanes only if a user needs that.
    pub(super) fn halves(&mut self, floats: Value) {
        let packed = self.current.packed.expand().unwrap_or_else(|| self.new_vector());
        let floats = self.read(floats);
        self.define(packed, Xmm, VEX_Vcvtps2ph_xmmm128_ymm_imm8, &[floats, Immediate(0)]);
        if let Some(spread) = self.current.register.expand() {
            self.define(spread, Ymm, VEX_Vpmovzxwd_ymm_xmmm128, &[Any(packed, Xmm)]);
        }
    }

    pub(super) fn widen(&mut self, result: Virtual, conversion: Conversion, value: Value, high: bool) {
        let code = match conversion {
            Conversion::SignExtend => VEX_Vpmovsxdq_ymm_xmmm128,
            Conversion::ZeroExtend => VEX_Vpmovzxdq_ymm_xmmm128,
            Conversion::Promote => VEX_Vcvtps2pd_ymm_xmmm128,
            _ => VEX_Vcvtdq2pd_ymm_xmmm128,
        };
        let whole = self.register(value);
        let half = if high { self.high_half(whole) } else { whole };
        self.define(result, Ymm, code, &[Any(half, Xmm)]);
    }

    pub(super) fn narrow(&mut self, result: Virtual, conversion: Conversion, low: Value, high: Value) {
        if conversion == Conversion::Wrap {
            return self.shuffle(result, low, high, &[0, 2, 4, 6, 8, 10, 12, 14]);
        }
        let [low, high] = [low, high].map(|half| {
            let half = self.operand(half);
            self.temporary(Xmm, VEX_Vcvtpd2ps_xmm_ymmm256, &[half])
        });
        self.define(result, Ymm, VEX_Vinsertf128_ymm_ymm_xmmm128_imm8, &[Read(low, Ymm), Any(high, Xmm), Immediate(1)]);
    }
}
