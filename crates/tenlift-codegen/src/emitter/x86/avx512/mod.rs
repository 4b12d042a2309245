//! The tables of the `avx512` tier, and its recipes for arithmetic. The other recipes are in the modules beside this.

mod masks;
mod memory;
mod shuffle;

use iced_x86::Code::{self, *};
use iced_x86::EncodingKind;
use tenlift_core::DotProduct;

use super::tables::Row::{self, *};
use super::tables::Tables;
use crate::emitter::select::{Selector, in_general_register};
use crate::emitter::steps::Operand::{self, Any, Immediate, Memory, Update};
use crate::emitter::steps::Virtual;
use crate::emitter::steps::Width::{Ymm, Zmm};
use crate::ir::BinaryOp::{self, *};
use crate::ir::Conversion::*;
use crate::ir::UnaryOp::{Ceil, Floor, Nearest, Trunc};
use crate::ir::{Condition, Extent, Inst, Lane, Storage, Value};

/// Even scalars take the EVEX encodings, since only those reach all 32 registers.
pub static TABLES: Tables = Tables { encoding: EncodingKind::EVEX, vectors, scalars, ones: None, recipes };

fn vectors(row: Row) -> [Code; 2] {
    match row {
        // The width of a lane matters under a mask.
        Load => [EVEX_Vmovups_zmm_k1z_zmmm512, EVEX_Vmovupd_zmm_k1z_zmmm512],
        Store => [EVEX_Vmovups_zmmm512_k1z_zmm, EVEX_Vmovupd_zmmm512_k1z_zmm],
        Copy => [EVEX_Vmovaps_zmm_k1z_zmmm512; 2],
        Spill => [EVEX_Vmovaps_zmmm512_k1z_zmm; 2],
        HighHalf => [EVEX_Vextractf64x4_ymmm256_k1z_zmm_imm8; 2],
        InsertHalf => [EVEX_Vinsertf64x4_zmm_k1z_zmm_ymmm256_imm8; 2],
        LoadBroadcast | Broadcast => [EVEX_Vbroadcastss_zmm_k1z_xmmm32, EVEX_Vbroadcastsd_zmm_k1z_xmmm64],
        Unary(Floor | Ceil | Trunc | Nearest) => {
            [EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae, EVEX_Vrndscalepd_zmm_k1z_zmmm512b64_imm8_sae]
        }
        Binary(And) => [EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpandq_zmm_k1z_zmm_zmmm512b64],
        Binary(Or) => [EVEX_Vpord_zmm_k1z_zmm_zmmm512b32, EVEX_Vporq_zmm_k1z_zmm_zmmm512b64],
        Binary(Xor) => [EVEX_Vpxord_zmm_k1z_zmm_zmmm512b32, EVEX_Vpxorq_zmm_k1z_zmm_zmmm512b64],
        Binary(AndNot) => [EVEX_Vpandnd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpandnq_zmm_k1z_zmm_zmmm512b64],
        ShiftByConstant(Shl) => [EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8, EVEX_Vpsllq_zmm_k1z_zmmm512b64_imm8],
        ShiftByConstant(Shr) => [EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8, EVEX_Vpsraq_zmm_k1z_zmmm512b64_imm8],
        ShiftByConstant(ShrUnsigned) => [EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8, EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8],
        Compare(Condition::LtUnsigned | Condition::LeUnsigned) => {
            [EVEX_Vpcmpud_kr_k1_zmm_zmmm512b32_imm8, EVEX_Vpcmpuq_kr_k1_zmm_zmmm512b64_imm8]
        }
        Compare(_) => [EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8, EVEX_Vpcmpq_kr_k1_zmm_zmmm512b64_imm8],
        _ => [INVALID; 2],
    }
}

fn scalars(row: Row) -> [Code; 2] {
    match row {
        Load => [EVEX_Vmovss_xmm_k1z_m32, EVEX_Vmovsd_xmm_k1z_m64],
        Store => [EVEX_Vmovss_m32_k1_xmm, EVEX_Vmovsd_m64_k1_xmm],
        Unary(Floor | Ceil | Trunc | Nearest) => {
            [EVEX_Vrndscaless_xmm_k1z_xmm_xmmm32_imm8_sae, EVEX_Vrndscalesd_xmm_k1z_xmm_xmmm64_imm8_sae]
        }
        LowWord => [EVEX_Vpextrw_r32_xmm_imm8, INVALID],
        Convert(Bitcast, Lane::I32 | Lane::I64) => [EVEX_Vmovd_xmm_rm32, EVEX_Vmovq_xmm_rm64],
        Convert(Bitcast, Lane::F32 | Lane::F64) => [EVEX_Vmovd_rm32_xmm, EVEX_Vmovq_rm64_xmm],
        Convert(FloatToIntInRange, Lane::F32) => [EVEX_Vcvttss2si_r32_xmmm32_sae, EVEX_Vcvttss2si_r64_xmmm32_sae],
        Convert(FloatToIntInRange, Lane::F64) => [EVEX_Vcvttsd2si_r32_xmmm64_sae, EVEX_Vcvttsd2si_r64_xmmm64_sae],
        Convert(IntToFloat, Lane::I32) => [EVEX_Vcvtsi2ss_xmm_xmm_rm32_er, EVEX_Vcvtsi2sd_xmm_xmm_rm32_er],
        Convert(IntToFloat, Lane::I64) => [EVEX_Vcvtsi2ss_xmm_xmm_rm64_er, EVEX_Vcvtsi2sd_xmm_xmm_rm64_er],
        _ => [INVALID; 2],
    }
}

/// A whole register that holds `source` before an instruction and `result` after.
fn update(result: Virtual, source: Virtual) -> Operand {
    Update { result, source, width: Zmm, apart: false }
}

fn recipes(s: &mut Selector, value: Value) -> bool {
    let (function, ty) = (s.function, s.function.ty(value));
    if masks::define(s, value) {
        return true;
    }
    match (&function[value], s.current.register.expand()) {
        (&Inst::Store { address, storage, extent, value }, _) if function.ty(value).is_vector() => {
            memory::store(s, value, address, storage, extent)
        }
        (
            &Inst::Load { address, storage, extent: extent @ (Extent::First(_) | Extent::Masked(_)), .. },
            Some(result),
        ) => memory::load(s, result, ty, address, storage, extent),
        (&Inst::Gather { address, mask }, Some(result)) => memory::gather(s, result, ty, address, mask),
        (&Inst::Binary(op @ (And | Or | Xor | AndNot), a, b), Some(result)) if ty.is_vector() => {
            return masks::apply(s, result, op, a, b) || three_input_logic(s, result, op, a, b);
        }
        (&Inst::Binary(Add, a, b), Some(result)) if function.target.dot_product == DotProduct::Quads => {
            return [(a, b), (b, a)].into_iter().any(|(sum, term)| match s.used_only_here(term) {
                Some(&Inst::Binary(op @ (DotPairs | DotQuads | DotHalves), x, y)) => {
                    let sum = s.register(sum);
                    add_products(s, result, sum, op, x, y);
                    true
                }
                _ => false,
            });
        }
        (&Inst::Binary(op @ (DotQuads | DotHalves), a, b), Some(result)) => {
            // Only -0.0 leaves every float as it is.
            let zero = s.lanes(4, |_| if op == DotHalves { 1 << 31 } else { 0 });
            add_products(s, result, zero, op, a, b)
        }
        (&Inst::Select(mask, a, b), Some(result)) if !in_general_register(ty) => masks::blend(s, result, mask, a, b),
        (&Inst::MaskBits(mask), Some(result)) => masks::mask_bits(s, result, mask),
        (&Inst::Extract(vector, lane), Some(result)) => shuffle::extract(s, result, vector, lane),
        (&Inst::Insert(vector, scalar, lane), Some(result)) => shuffle::insert(s, result, vector, scalar, lane),
        (&Inst::Shuffle(a, b, ref sources), Some(result)) => shuffle::shuffle(s, result, a, b, sources),
        (&Inst::Narrow(Wrap, low, high), Some(result)) => {
            shuffle::shuffle(s, result, low, high, &std::array::from_fn::<_, 16, _>(|lane| 2 * lane as u8))
        }
        (&Inst::Convert(HalfToFloat, a), Some(result)) if ty.is_vector() => {
            let halves = match s.fold_load(a, Storage::U16) {
                Some(memory) => Memory(memory),
                None if matches!(function[a], Inst::Convert(FloatToHalf, _)) => Any(s.packed(a), Ymm),
                None => {
                    let spread = s.read(a);
                    Any(s.temporary(Ymm, EVEX_Vpmovdw_ymmm256_k1z_zmm, &[spread]), Ymm)
                }
            };
            s.define(result, Zmm, EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae, &[halves])
        }
        _ => return false,
    }
    true
}

/// `sum` plus the dot products of `a` and `b`.
fn add_products(s: &mut Selector, result: Virtual, sum: Virtual, op: BinaryOp, a: Value, b: Value) {
    let code = match op {
        DotPairs => EVEX_Vpdpwssd_zmm_k1z_zmm_zmmm512b32,
        DotQuads => EVEX_Vpdpbusd_zmm_k1z_zmm_zmmm512b32,
        _ => EVEX_Vdpbf16ps_zmm_k1z_zmm_zmmm512b32,
    };
    let operands = [update(result, sum), s.read(a), s.operand_of(code, b)];
    s.emit(code, &operands);
}

/// Does `op` and the bit operation that gives one of its operands in one instruction, if there is such an operand.
fn three_input_logic(s: &mut Selector, result: Virtual, op: BinaryOp, a: Value, b: Value) -> bool {
    // The immediate is a truth table, which is the result for these three inputs.
    const INPUTS: [u8; 3] = [0xf0, 0xcc, 0xaa];
    let apply = |op, a: u8, b: u8| match op {
        And => Some(a & b),
        Or => Some(a | b),
        Xor => Some(a ^ b),
        AndNot => Some(a & !b),
        _ => None,
    };
    for (outer, inner, swapped) in [(a, b, false), (b, a, true)] {
        if let Some(&Inst::Binary(first, x, y)) = s.used_only_here(s.origin(inner))
            && let Some(bits) = apply(first, INPUTS[1], INPUTS[2])
            && let Some(table) = if swapped { apply(op, bits, INPUTS[0]) } else { apply(op, INPUTS[0], bits) }
        {
            let operands = [update(result, s.register(outer)), s.read(x), s.any(y), Immediate(table.into())];
            s.emit(EVEX_Vpternlogd_zmm_k1z_zmm_zmmm512b32_imm8, &operands);
            return true;
        }
    }
    false
}
