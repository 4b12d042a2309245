//! Comparisons, and what takes their results. In AVX2 a mask is an ordinary vector.

use iced_x86::Code::*;

use crate::emitter::select::{Selector, by_width, width};
use crate::emitter::steps::Operand::{Any, Immediate, Read, Update};
use crate::emitter::steps::Width::{Dword, Qword, Xmm, Ymm};
use crate::emitter::steps::{Operand, Virtual};
use crate::emitter::x86::tables::{Row, float_predicates};
use crate::ir::{Address, BinaryOp, Condition, Inst, Type, Value};

/// A mask in a vector register, for scalar floats too.
pub(super) fn compare(s: &mut Selector, result: Virtual, condition: Condition, a: Value, b: Value) {
    let ty = s.function.ty(a);
    let code = s.tables().code(Row::Compare(condition), ty);
    match condition {
        _ if ty.is_float() => {}
        Condition::Eq => return s.three_operands(result, code, true, a, b),
        // The instruction is "greater than".
        _ => return s.three_operands(result, code, false, b, a),
    }
    let (straight, swapped) = float_predicates(condition);
    let (a, b, predicate) = if s.function[a].is_constant() { (b, a, swapped) } else { (a, b, straight) };
    // The comparison of scalars may be repeated for each of its users, so it folds no load.
    let sources = [s.read(a), if ty.is_vector() { s.operand(b) } else { s.any(b) }, Immediate(predicate)];
    s.define(result, width(ty), code, &sources);
}

pub(super) fn blend(s: &mut Selector, result: Virtual, mask: Value, a: Value, b: Value) {
    let (function, ty) = (s.function, s.function.ty(a));
    let code = match ty.is_vector() {
        true => by_width(ty, VEX_Vblendvps_ymm_ymm_ymmm256_ymm, VEX_Vblendvpd_ymm_ymm_ymmm256_ymm),
        false => by_width(ty, VEX_Vblendvps_xmm_xmm_xmmm128_xmm, VEX_Vblendvpd_xmm_xmm_xmmm128_xmm),
    };
    let mask = match s.in_this_block(mask) {
        // A blend looks only at the sign of each lane.
        Some(&Inst::Compare(Condition::Lt, signed, zero))
            if ty.is_vector() && !function.ty(signed).is_float() && function.constant(zero) == Some(0) =>
        {
            let sources = [s.read(b), s.operand(a), s.read(signed)];
            return s.define(result, Ymm, code, &sources);
        }
        _ if ty.is_vector() => s.register(mask),
        Some(&Inst::Compare(condition, left, right)) if function.ty(left) == ty => {
            let mask = s.new_vector();
            compare(s, mask, condition, left, right);
            mask
        }
        _ if function.ty(mask).bytes() < ty.bytes() => {
            let (narrow, wide) = (s.any(mask), s.new_general());
            s.define(wide, Qword, Movsxd_r64_rm32, &[narrow]);
            s.temporary(Xmm, VEX_Vmovq_xmm_rm64, &[Any(wide, Qword)])
        }
        _ => s.enter_vector(mask),
    };
    for (zero, other, op) in [(b, a, BinaryOp::And), (a, b, BinaryOp::AndNot)] {
        if function.constant(zero) == Some(0) {
            let other = s.register(other);
            return s.bitwise(result, op, ty, mask, other);
        }
    }
    let sources = [s.read(b), if ty.is_vector() { s.operand(a) } else { s.any(a) }, Read(mask, width(ty))];
    s.define(result, width(ty), code, &sources);
}

pub(super) fn mask_bits(s: &mut Selector, result: Virtual, mask: Value) {
    let (code, mask) = (by_width(s.function.ty(mask), VEX_Vmovmskps_r32_ymm, VEX_Vmovmskpd_r32_ymm), s.read(mask));
    s.define(result, Dword, code, &[mask]);
}

/// The instruction clears its mask as it goes, and faults if any two of its registers are the same.
pub(super) fn gather(s: &mut Selector, result: Virtual, ty: Type, address: Address, mask: Option<Value>) {
    let mask = if let Some(mask) = mask { s.register(mask) } else { s.lanes(8, |_| u64::MAX) };
    let operands = [
        Update { result, source: s.lanes(8, |_| 0), width: Ymm, apart: true },
        Operand::Memory(s.memory(address)),
        Update { result: s.new_vector(), source: mask, width: Ymm, apart: true },
    ];
    s.emit(by_width(ty, VEX_Vgatherdps_ymm_vm32y_ymm, VEX_Vgatherqpd_ymm_vm64y_ymm), &operands);
}

pub(super) fn load(s: &mut Selector, result: Virtual, ty: Type, address: Address, mask: Value) {
    let (memory, mask) = (Operand::Memory(s.memory(address)), s.read(mask));
    s.define(result, Ymm, by_width(ty, VEX_Vmaskmovps_ymm_ymm_m256, VEX_Vmaskmovpd_ymm_ymm_m256), &[mask, memory]);
}
