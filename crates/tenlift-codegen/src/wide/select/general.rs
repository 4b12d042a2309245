//! Scalar integers, and the conversions of scalars. Whatever the bits above an `i32` cannot disturb is done in 64 bits.

use iced_x86::Code::*;
use iced_x86::Register;

use super::{Selector, by_width, tables, view};
use crate::ir::{BinaryOp, Condition, Conversion, Inst, Type, Value};
use crate::wide::machine::Operand::{Any, Fixed, Immediate, Read};
use crate::wide::machine::View::{Dword, Qword, Xmm};
use crate::wide::machine::{Content, Flags, Form, Memory, Operand, Step, Virtual};

fn update(result: Virtual, source: Virtual) -> Operand {
    Operand::Update { result, source, view: Qword, apart: false }
}

impl Selector<'_> {
    /// `value` if it is a constant that an instruction can hold.
    pub(super) fn immediate(&self, value: Value) -> Option<i32> {
        self.function.integer(value)?.try_into().ok()
    }

    pub(super) fn complement(&mut self, result: Virtual, a: Value) {
        let a = self.register(a);
        self.emit(Not_rm64, &[update(result, a)]);
    }

    /// One of the operations of [`tables::general`], which sets the flags.
    pub(super) fn with_immediate(&mut self, op: BinaryOp, result: Virtual, source: Virtual, constant: i32) {
        let [_, short, long] = tables::general(op).expect("the operation takes a constant");
        self.emit(
            if i8::try_from(constant).is_ok() { short } else { long },
            &[update(result, source), Immediate(constant)],
        );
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
            return self.choose(result, if matches!(op, Min | MinUnsigned) { less } else { less.inverse() }, a, b);
        }
        let left = self.register(a);
        match (op, self.immediate(b)) {
            (Sub | And | Or | Xor, Some(constant)) => return self.with_immediate(op, result, left, constant),
            (Mul, Some(factor)) => {
                return self.define(result, Qword, Imul_r64_rm64_imm32, &[Any(left, Qword), Immediate(factor)]);
            }
            (Shl | Shr | ShrUnsigned, Some(count)) => {
                let code = if op == Shl {
                    Shl_rm64_imm8
                } else if op == Shr {
                    Sar_rm64_imm8
                } else {
                    Shr_rm64_imm8
                };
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
                let code =
                    if op == Mul { Imul_r64_rm64 } else { tables::general(op).expect("the operation is legal")[0] };
                let form = if op == Sub { Form::Plain } else { Form::Commutative };
                self.emit_as(form, code, &[update(result, left), Any(right, Qword)]);
            }
        }
    }

    /// `base + term` as an address, if `term` is a constant or a small multiple of something.
    fn as_address(&mut self, base: Value, term: Value) -> Option<Memory> {
        let (index, scale, offset) = match (self.immediate(term), self.private(term)) {
            (Some(offset), _) => (None, 1, offset),
            (_, Some(&Inst::Binary(BinaryOp::Shl, index, count))) => {
                let count = self.immediate(count).filter(|count| (0..4).contains(count))?;
                (Some(self.register(index)), 1 << count, 0)
            }
            _ => return None,
        };
        Some(Memory { base: Some(self.register(base)), index, scale, offset })
    }

    /// The instructions that work on `rdx:rax`.
    fn double_width(&mut self, result: Virtual, op: BinaryOp, a: Virtual, b: Virtual) {
        use BinaryOp::*;
        self.steps.push(Step::ReserveRdx(true));
        self.emit(Mov_r64_rm64, &[Fixed(Register::RAX), Any(a, Qword)]);
        let code = match op {
            Div | Rem => {
                self.emit(Cqo, &[]);
                Idiv_rm64
            }
            DivUnsigned | RemUnsigned => {
                self.emit(Xor_r32_rm32, &[Fixed(Register::EDX), Fixed(Register::EDX)]);
                Div_rm64
            }
            _ => Mul_rm64,
        };
        self.emit(code, &[Any(b, Qword)]);
        let answer = if matches!(op, Div | DivUnsigned) { Register::RAX } else { Register::RDX };
        self.define(result, Qword, Mov_r64_rm64, &[Fixed(answer)]);
        self.steps.push(Step::ReserveRdx(false));
    }

    /// Compares two scalar integers, and returns the flags on which `condition` holds.
    pub(super) fn compare_flags(&mut self, condition: Condition, mut a: Value, mut b: Value) -> Flags {
        let mut flags = match condition {
            Condition::Eq => Flags::Equal,
            Condition::Ne | Condition::Unordered => Flags::NotEqual,
            Condition::Lt => Flags::Less,
            Condition::Le => Flags::LessOrEqual,
            Condition::LtUnsigned => Flags::Below,
            Condition::LeUnsigned => Flags::BelowOrEqual,
        };
        if self.immediate(a).is_some() {
            (a, b, flags) = (b, a, flags.mirrored());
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
        match self.nearby(condition) {
            Some(&Inst::Compare(condition, a, b)) if !self.function.ty(a).is_float() => {
                self.compare_flags(condition, a, b)
            }
            _ => {
                let (code, operand) =
                    (by_width(self.function.ty(condition), Cmp_rm32_imm8, Cmp_rm64_imm8), self.any(condition));
                self.emit(code, &[operand, Immediate(0)]);
                Flags::NotEqual
            }
        }
    }

    pub(super) fn general_compare(&mut self, result: Virtual, condition: Condition, a: Value, b: Value) {
        let ty = self.function.ty(a);
        if ty.is_float() {
            let mask = self.new_vector();
            self.compare(mask, condition, a, b);
            return self.leave_vector(result, ty, mask);
        }
        let flags = self.compare_flags(condition, a, b);
        let (set, clear) = (self.constant(Content::Integer(-1)), self.constant(Content::Integer(0)));
        self.emit(tables::conditional_move(flags), &[update(result, clear), Any(set, Qword)]);
    }

    pub(super) fn general_select(&mut self, result: Virtual, mask: Value, a: Value, b: Value) {
        let flags = self.test(mask);
        self.choose(result, flags, a, b);
    }

    /// `a` on `flags`, and else `b`.
    fn choose(&mut self, result: Virtual, mut flags: Flags, a: Value, b: Value) {
        let (mut chosen, mut default) = (a, b);
        // A constant is best moved straight into the result.
        if self.function[a].floats() {
            (chosen, default, flags) = (b, a, flags.inverse());
        }
        let (chosen, default) = (self.register(chosen), self.register(default));
        self.emit(tables::conditional_move(flags), &[update(result, default), Any(chosen, Qword)]);
    }

    /// A scalar of any type in the low lane of a vector register.
    pub(super) fn enter_vector(&mut self, scalar: Value) -> Virtual {
        let ty = self.function.ty(scalar);
        if ty.is_float() {
            return self.register(scalar);
        }
        let source = self.any(scalar);
        self.temporary(Xmm, by_width(ty, VEX_Vmovd_xmm_rm32, VEX_Vmovq_xmm_rm64), &[source])
    }

    /// Moves the low lane of `vector`, as wide as those of `ty`, to a general register.
    pub(super) fn leave_vector(&mut self, result: Virtual, ty: Type, vector: Virtual) {
        self.define(
            result,
            by_width(ty, Dword, Qword),
            by_width(ty, VEX_Vmovd_rm32_xmm, VEX_Vmovq_rm64_xmm),
            &[Read(vector, Xmm)],
        );
    }

    pub(super) fn convert_scalar(&mut self, result: Virtual, conversion: Conversion, a: Value, ty: Type) {
        use Conversion::*;
        let from = self.function.ty(a);
        let code = match conversion {
            Bitcast
                if let Some(&Inst::Compare(condition, left, right)) = self.nearby(a)
                    && self.function.ty(left) == ty =>
            {
                return self.compare(result, condition, left, right);
            }
            Bitcast if from.is_float() => {
                let a = self.register(a);
                return self.leave_vector(result, ty, a);
            }
            HalfToFloat => {
                let half = self.enter_vector(a);
                return self.define(result, Xmm, VEX_Vcvtph2ps_xmm_xmmm64, &[Any(half, Xmm)]);
            }
            FloatToHalf => {
                let a = self.read(a);
                let half = self.temporary(Xmm, VEX_Vcvtps2ph_xmmm64_xmm_imm8, &[a, Immediate(0)]);
                return self.define(result, Dword, VEX_Vpextrw_r32_xmm_imm8, &[Read(half, Xmm), Immediate(0)]);
            }
            ZeroExtend => {
                let a = self.operand(a);
                return self.define(result, Dword, Mov_r32_rm32, &[a]);
            }
            Bitcast => by_width(ty, VEX_Vmovd_xmm_rm32, VEX_Vmovq_xmm_rm64),
            SignExtend => Movsxd_r64_rm32,
            FloatToIntInRange => by_width(
                from,
                by_width(ty, VEX_Vcvttss2si_r32_xmmm32, VEX_Vcvttss2si_r64_xmmm32),
                by_width(ty, VEX_Vcvttsd2si_r32_xmmm64, VEX_Vcvttsd2si_r64_xmmm64),
            ),
            IntToFloat => by_width(
                ty,
                by_width(from, VEX_Vcvtsi2ss_xmm_xmm_rm32, VEX_Vcvtsi2ss_xmm_xmm_rm64),
                by_width(from, VEX_Vcvtsi2sd_xmm_xmm_rm32, VEX_Vcvtsi2sd_xmm_xmm_rm64),
            ),
            Promote => VEX_Vcvtss2sd_xmm_xmm_xmmm32,
            Demote => VEX_Vcvtsd2ss_xmm_xmm_xmmm64,
            Wrap | UnsignedToFloat | FloatToInt | FloatToUnsigned => unreachable!("{conversion:?} is not legal"),
        };
        let source = self.operand(a);
        if matches!(conversion, IntToFloat | Promote | Demote) {
            // These keep the upper lanes of another register. With zero there, they wait for nothing.
            let zero = self.lanes(8, |_| 0);
            self.define(result, Xmm, code, &[Read(zero, Xmm), source]);
        } else {
            self.define(result, view(ty), code, &[source]);
        }
    }
}
