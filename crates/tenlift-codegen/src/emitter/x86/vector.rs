//! Arithmetic in vector registers: on vectors, and on scalar floats.

use iced_x86::{Code, Mnemonic};

use crate::emitter::select::{Selector, width};
use crate::emitter::steps::Operand::{Any, Immediate, Read, Write};
use crate::emitter::steps::Width::{self, Dword, Qword, Xmm};
use crate::emitter::steps::{Freedom, Operand, Virtual};
use crate::emitter::x86::common;
use crate::emitter::x86::tables::Row;
use crate::ir::{BinaryOp, Conversion, Inst, Lane, Storage, Type, UnaryOp, Value};

impl Selector<'_> {
    pub(super) fn unary(&mut self, result: Virtual, op: UnaryOp, a: Value) {
        let ty = self.function.ty(a);
        let sign = 1 << (ty.lane.bits() - 1);
        let (op, bits) = match op {
            UnaryOp::Not => (BinaryOp::Xor, u64::MAX),
            UnaryOp::Neg => (BinaryOp::Xor, sign),
            UnaryOp::Abs if ty.is_float() => (BinaryOp::And, !sign),
            _ => {
                // The immediate of a rounding is the number of its mode, plus 8 to suppress the inexact exception.
                let modes = [UnaryOp::Nearest, UnaryOp::Floor, UnaryOp::Ceil, UnaryOp::Trunc];
                let mut sources = if ty.is_vector() { vec![self.operand(a)] } else { vec![self.read(a); 2] };
                sources.extend(modes.iter().position(|&mode| mode == op).map(|mode| Immediate(mode as i32 + 8)));
                return self.define(result, width(ty), self.tables().code(Row::Unary(op), ty), &sources);
            }
        };
        let (a, constant) = (self.register(a), self.lanes(ty.lane.bytes(), |_| bits));
        self.bitwise(result, op, ty, a, constant);
    }

    /// `AndNot` inverts `a`.
    pub fn bitwise(&mut self, result: Virtual, op: BinaryOp, ty: Type, a: Virtual, b: Virtual) {
        let (code, width) = (self.tables().code(Row::Binary(op), ty), width(ty));
        let form = if op == BinaryOp::AndNot { Freedom::Plain } else { Freedom::Commutative };
        self.emit_as(form, code, &[Write(result, width), Read(a, width), Any(b, width)]);
    }

    pub(super) fn binary(&mut self, result: Virtual, op: BinaryOp, a: Value, b: Value) {
        use BinaryOp::*;
        let ty = self.function.ty(a);
        if let (Some(code), Some(count)) = (self.tables().find(Row::ShiftByConstant(op), ty), self.function.constant(b))
        {
            let a = self.read(a);
            return self.define(result, width(ty), code, &[a, Immediate(count as i32 & 63)]);
        }
        let (a, b) = if op == AndNot { (b, a) } else { (a, b) };
        match op {
            // These read a whole register's width, so the load of a scalar cannot be folded in.
            And | Or | Xor | AndNot if !ty.is_vector() => {
                let (a, b) = (self.register(a), self.register(b));
                self.bitwise(result, op, ty, a, b)
            }
            // The first instruction leaves sums of two products in 16-bit lanes, and the second adds neighbouring ones.
            DotSmallQuads => {
                let [first, second] = [op, DotPairs].map(|op| self.tables().code(Row::Binary(op), ty));
                let (pairs, ones) = (self.new_vector(), self.lanes(2, |_| 1));
                self.three_operands(pairs, first, false, a, b);
                self.define(result, width(ty), second, &[Read(pairs, width(ty)), Any(ones, width(ty))])
            }
            Mul if self.tables().find(Row::Binary(Mul), ty).is_none() => self.multiply_quadwords(result, a, b, ty),
            _ => self.three_operands(result, self.tables().code(Row::Binary(op), ty), op.commutes(ty.lane), a, b),
        }
    }

    pub fn three_operands(&mut self, result: Virtual, code: Code, commutes: bool, a: Value, b: Value) {
        let (a, b) = if commutes && self.can_fold(a, code) && !self.can_fold(b, code) { (b, a) } else { (a, b) };
        let operands = [Write(result, width(self.function.ty(a))), self.read(a), self.operand_of(code, b)];
        self.emit_as(if commutes { Freedom::Commutative } else { Freedom::Plain }, code, &operands);
    }

    /// A product of 64-bit lanes, from three products of their 32-bit halves.
    fn multiply_quadwords(&mut self, result: Virtual, a: Value, b: Value, ty: Type) {
        use {BinaryOp::*, Row::*};
        let rows = [MulLowHalves, Binary(Add), ShiftByConstant(Shl), ShiftByConstant(ShrUnsigned)];
        let [multiply, add, raise, lower] = rows.map(|row| self.tables().code(row, ty));
        let (a, b, whole) = (self.register(a), self.register(b), width(ty));
        let [first, second] = [(a, b), (b, a)].map(|(high, low)| {
            let high = self.temporary(whole, lower, &[Read(high, whole), Immediate(32)]);
            self.temporary(whole, multiply, &[Read(high, whole), Any(low, whole)])
        });
        let cross = self.temporary(whole, add, &[Read(first, whole), Any(second, whole)]);
        let cross = self.temporary(whole, raise, &[Read(cross, whole), Immediate(32)]);
        let low = self.temporary(whole, multiply, &[Read(a, whole), Any(b, whole)]);
        self.define(result, whole, add, &[Read(low, whole), Any(cross, whole)]);
    }

    pub(super) fn mul_add(&mut self, result: Virtual, a: Value, b: Value, c: Value) {
        let ty = self.function.ty(a);
        let [(a, minus_a), (b, minus_b), (c, minus_c)] = [a, b, c].map(|value| match self.function[value] {
            Inst::Unary(UnaryOp::Neg, inner) => (inner, true),
            _ => (value, false),
        });
        let codes = common::mul_add(minus_a != minus_b, minus_c, ty).map(|order| self.tables().form(order, ty));
        let mut operands = [Write(result, width(ty)); 4];
        let mut folded = false;
        for (operand, (value, negated)) in operands[1..].iter_mut().zip([(a, minus_a), (b, minus_b), (c, minus_c)]) {
            // A negation may have other users, which the load's own count does not show.
            *operand = if folded || negated { self.any(value) } else { self.operand_of(codes[0], value) };
            folded |= matches!(operand, Operand::Memory(_) | Operand::Element(_));
        }
        self.emit_as(Freedom::MulAdd(codes), codes[0], &operands);
    }

    pub fn splat(&mut self, result: Virtual, scalar: Value) {
        let ty = Type::vector(self.function.ty(scalar).lane, self.function.target.vector_bytes);
        let (row, source) = match self.fold_load(scalar, Storage::Lane) {
            Some(memory) => (Row::LoadBroadcast, Operand::Memory(memory)),
            None => (Row::Broadcast, Any(self.enter_vector(scalar), Xmm)),
        };
        self.define(result, width(ty), self.tables().code(row, ty), &[source]);
    }

    /// A conversion of a scalar, or of a vector if it is one instruction.
    pub(super) fn convert(&mut self, result: Virtual, conversion: Conversion, a: Value, ty: Type) {
        use Conversion::*;
        let (code, width) = match conversion {
            Bitcast if !ty.is_float() => {
                let a = self.register(a);
                return self.leave_vector(result, ty, a);
            }
            HalfToFloat => {
                let half = self.enter_vector(a);
                return self.define(result, Xmm, self.tables().form(Mnemonic::Vcvtph2ps, ty), &[Any(half, Xmm)]);
            }
            FloatToHalf => {
                let (code, a) = (self.tables().form(Mnemonic::Vcvtps2ph, ty), self.read(a));
                let sources = [Read(self.temporary(Xmm, code, &[a, Immediate(0)]), Xmm), Immediate(0)];
                return self.define(result, Dword, self.tables().code(Row::LowWord, ty), &sources);
            }
            // Writing the low half of a general register clears the high half.
            ZeroExtend => (Code::Mov_r32_rm32, Dword),
            SignExtend => (Code::Movsxd_r64_rm32, Qword),
            _ => (self.tables().code(Row::Convert(conversion, self.function.ty(a).lane), ty), width(ty)),
        };
        let mut sources = vec![self.operand(a)];
        if !ty.is_vector() && ty.is_float() && conversion != Bitcast {
            // These keep the upper lanes of another register. With zero there, they wait for nothing.
            sources.insert(0, Read(self.lanes(8, |_| 0), Xmm));
        }
        self.define(result, width, code, &sources);
    }

    /// The instruction packs its `f16`s side by side, and they are spread over the lanes only if a user needs that.
    pub(super) fn floats_to_halves(&mut self, value: Value, a: Value) {
        let (ty, tables, half) = (self.function.ty(value), self.tables(), self.half_width());
        let (packed, a) = (self.packed(value), self.read(a));
        self.define(packed, half, tables.form(Mnemonic::Vcvtps2ph, ty), &[a, Immediate(0)]);
        if let Some(spread) = self.current.register.expand() {
            self.define(spread, width(ty), tables.code(Row::LoadNarrow(Storage::U16), ty), &[Any(packed, half)]);
        }
    }

    fn half_width(&self) -> Width {
        Width::vector(self.function.target.vector_bytes / 2)
    }

    pub fn high_half(&mut self, vector: Virtual) -> Virtual {
        let ty = Type::vector(Lane::I32, self.function.target.vector_bytes);
        let code = self.tables().code(Row::HighHalf, ty);
        self.temporary(self.half_width(), code, &[Read(vector, width(ty)), Immediate(1)])
    }

    pub(super) fn widen(&mut self, result: Virtual, conversion: Conversion, value: Value, high: bool) {
        let mnemonic = match conversion {
            Conversion::SignExtend => Mnemonic::Vpmovsxdq,
            Conversion::ZeroExtend => Mnemonic::Vpmovzxdq,
            Conversion::Promote => Mnemonic::Vcvtps2pd,
            _ => Mnemonic::Vcvtdq2pd,
        };
        let (ty, whole) = (self.function.ty(value), self.register(value));
        let half = if high { self.high_half(whole) } else { whole };
        self.define(result, width(ty), self.tables().form(mnemonic, ty), &[Any(half, self.half_width())]);
    }

    /// Two vectors of `f64` as one of `f32`.
    pub(super) fn demote(&mut self, result: Virtual, low: Value, high: Value) {
        let (ty, tables, half) = (self.function.ty(low), self.tables(), self.half_width());
        let [low, high] = [low, high].map(|doubles| {
            let doubles = self.operand(doubles);
            self.temporary(half, tables.form(Mnemonic::Vcvtpd2ps, ty), &[doubles])
        });
        let sources = [Read(low, width(ty)), Any(high, half), Immediate(1)];
        self.define(result, width(ty), tables.code(Row::InsertHalf, ty), &sources);
    }

    /// A scalar of any type in the low lane of a vector register.
    pub fn enter_vector(&mut self, scalar: Value) -> Virtual {
        let ty = self.function.ty(scalar);
        if ty.is_float() {
            return self.register(scalar);
        }
        let source = self.any(scalar);
        self.temporary(Xmm, self.tables().code(Row::Convert(Conversion::Bitcast, ty.lane), ty.float()), &[source])
    }

    /// Moves the low lane of `vector`, as wide as those of `ty`, to a general register.
    pub fn leave_vector(&mut self, result: Virtual, ty: Type, vector: Virtual) {
        let (row, ty) = (Row::Convert(Conversion::Bitcast, ty.float().lane), ty.element().integer());
        self.define(result, width(ty), self.tables().code(row, ty), &[Read(vector, Xmm)]);
    }
}
