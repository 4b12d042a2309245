//! The tables of the `avx2` tier. The recipes are in the modules beside this one.

mod masks;
mod memory;
mod shuffle;

use iced_x86::Code::{self, *};
use iced_x86::EncodingKind;

use super::tables::Row::{self, *};
use super::tables::Tables;
use crate::emitter::select::{Selector, in_general_register};
use crate::emitter::steps::Operand::{Any, Memory};
use crate::emitter::steps::Width::{Xmm, Ymm};
use crate::ir::BinaryOp::*;
use crate::ir::Conversion::*;
use crate::ir::UnaryOp::{Ceil, Floor, Nearest, Trunc};
use crate::ir::{Condition, Extent, Inst, Lane, Storage, Value};

pub static TABLES: Tables =
    Tables { encoding: EncodingKind::VEX, vectors, scalars, ones: Some(VEX_Vpcmpeqd_ymm_ymm_ymmm256), recipes };

fn vectors(row: Row) -> [Code; 2] {
    match row {
        Load => [VEX_Vmovups_ymm_ymmm256; 2],
        Store => [VEX_Vmovups_ymmm256_ymm; 2],
        Copy => [VEX_Vmovaps_ymm_ymmm256; 2],
        Spill => [VEX_Vmovaps_ymmm256_ymm; 2],
        HighHalf => [VEX_Vextractf128_xmmm128_ymm_imm8; 2],
        InsertHalf => [VEX_Vinsertf128_ymm_ymm_xmmm128_imm8; 2],
        LoadBroadcast => [VEX_Vbroadcastss_ymm_m32, VEX_Vbroadcastsd_ymm_m64],
        Broadcast => [VEX_Vpbroadcastd_ymm_xmmm32, VEX_Vpbroadcastq_ymm_xmmm64],
        Unary(Floor | Ceil | Trunc | Nearest) => [VEX_Vroundps_ymm_ymmm256_imm8, VEX_Vroundpd_ymm_ymmm256_imm8],
        Binary(And) => [VEX_Vpand_ymm_ymm_ymmm256; 2],
        Binary(Or) => [VEX_Vpor_ymm_ymm_ymmm256; 2],
        Binary(Xor) => [VEX_Vpxor_ymm_ymm_ymmm256; 2],
        Binary(AndNot) => [VEX_Vpandn_ymm_ymm_ymmm256; 2],
        ShiftByConstant(Shl) => [VEX_Vpslld_ymm_ymm_imm8, VEX_Vpsllq_ymm_ymm_imm8],
        ShiftByConstant(Shr) => [VEX_Vpsrad_ymm_ymm_imm8, INVALID],
        ShiftByConstant(ShrUnsigned) => [VEX_Vpsrld_ymm_ymm_imm8, VEX_Vpsrlq_ymm_ymm_imm8],
        Compare(Condition::Eq) => [VEX_Vpcmpeqd_ymm_ymm_ymmm256, VEX_Vpcmpeqq_ymm_ymm_ymmm256],
        Compare(Condition::Lt) => [VEX_Vpcmpgtd_ymm_ymm_ymmm256, VEX_Vpcmpgtq_ymm_ymm_ymmm256],
        _ => [INVALID; 2],
    }
}

fn scalars(row: Row) -> [Code; 2] {
    match row {
        Load => [VEX_Vmovss_xmm_m32, VEX_Vmovsd_xmm_m64],
        Store => [VEX_Vmovss_m32_xmm, VEX_Vmovsd_m64_xmm],
        Unary(Floor | Ceil | Trunc | Nearest) => [VEX_Vroundss_xmm_xmm_xmmm32_imm8, VEX_Vroundsd_xmm_xmm_xmmm64_imm8],
        LowWord => [VEX_Vpextrw_r32_xmm_imm8, INVALID],
        Convert(Bitcast, Lane::I32 | Lane::I64) => [VEX_Vmovd_xmm_rm32, VEX_Vmovq_xmm_rm64],
        Convert(Bitcast, Lane::F32 | Lane::F64) => [VEX_Vmovd_rm32_xmm, VEX_Vmovq_rm64_xmm],
        Convert(FloatToIntInRange, Lane::F32) => [VEX_Vcvttss2si_r32_xmmm32, VEX_Vcvttss2si_r64_xmmm32],
        Convert(FloatToIntInRange, Lane::F64) => [VEX_Vcvttsd2si_r32_xmmm64, VEX_Vcvttsd2si_r64_xmmm64],
        Convert(IntToFloat, Lane::I32) => [VEX_Vcvtsi2ss_xmm_xmm_rm32, VEX_Vcvtsi2sd_xmm_xmm_rm32],
        Convert(IntToFloat, Lane::I64) => [VEX_Vcvtsi2ss_xmm_xmm_rm64, VEX_Vcvtsi2sd_xmm_xmm_rm64],
        _ => [INVALID; 2],
    }
}

fn recipes(s: &mut Selector, value: Value) -> bool {
    let (function, ty) = (s.function, s.function.ty(value));
    match (&function[value], s.current.register.expand()) {
        (&Inst::Store { address, storage, extent, value }, _)
            if function.ty(value).is_vector() && (storage, extent) != (Storage::Lane, Extent::All) =>
        {
            memory::store(s, value, address, storage, extent)
        }
        (&Inst::Load { address, storage, extent: Extent::First(count), .. }, Some(result)) => {
            memory::load_first(s, result, ty, address, storage, count)
        }
        (&Inst::Load { address, extent: Extent::Masked(mask), .. }, Some(result)) => {
            masks::load(s, result, ty, address, mask)
        }
        (&Inst::Gather { address, mask }, Some(result)) => masks::gather(s, result, ty, address, mask),
        (&Inst::Compare(condition, a, b), Some(result)) if !in_general_register(function.ty(a)) => {
            let mask = if ty.is_vector() { result } else { s.new_vector() };
            masks::compare(s, mask, condition, a, b);
            if !ty.is_vector() {
                s.leave_vector(result, ty, mask);
            }
        }
        // The mask of two scalar floats is made in a vector register, and here it is wanted in one.
        (&Inst::Convert(Bitcast, mask), Some(result))
            if let Some(&Inst::Compare(condition, a, b)) = s.in_this_block(mask)
                && function.ty(a) == ty =>
        {
            masks::compare(s, result, condition, a, b)
        }
        (&Inst::Select(mask, a, b), Some(result)) if !in_general_register(ty) => masks::blend(s, result, mask, a, b),
        (&Inst::MaskBits(mask), Some(result)) => masks::mask_bits(s, result, mask),
        (&Inst::Extract(vector, lane), Some(result)) => shuffle::extract(s, result, vector, lane),
        (&Inst::Insert(vector, scalar, lane), Some(result)) => shuffle::insert(s, result, vector, scalar, lane),
        (&Inst::Shuffle(a, b, ref sources), Some(result)) => shuffle::shuffle(s, result, a, b, sources),
        (&Inst::Narrow(Wrap, low, high), Some(result)) => {
            shuffle::shuffle(s, result, low, high, &[0, 2, 4, 6, 8, 10, 12, 14])
        }
        (&Inst::Convert(HalfToFloat, a), Some(result)) if ty.is_vector() => {
            let halves = s.fold_load(a, Storage::U16).map_or_else(|| Any(shuffle::pack(s, a, 2), Xmm), Memory);
            s.define(result, Ymm, VEX_Vcvtph2ps_ymm_xmmm128, &[halves])
        }
        _ => return false,
    }
    true
}
