//! The tables of the `avx2` tier. The recipes are in the modules beside this one.

mod masks;
mod memory;
mod shuffle;

use iced_x86::Code::{self, *};

use super::tables::Row::{self, *};
use super::tables::Tables;
use crate::emitter::select::{Selector, in_general_register};
use crate::emitter::steps::Operand::{Any, Immediate, Memory, Read};
use crate::emitter::steps::Width::{Dword, Xmm, Ymm};
use crate::ir::BinaryOp::*;
use crate::ir::Conversion::*;
use crate::ir::UnaryOp::{Abs, Ceil, Floor, Nearest, Sqrt, Trunc};
use crate::ir::{Condition, Extent, Inst, Lane, Storage, Value};

pub static TABLES: Tables = Tables {
    float_vectors,
    integer_vectors,
    scalars,
    mul_add: MUL_ADD,
    ones: Some(VEX_Vpcmpeqd_ymm_ymm_ymmm256),
    recipes,
};

fn float_vectors(row: Row) -> [Code; 2] {
    match row {
        Unary(Sqrt) => [VEX_Vsqrtps_ymm_ymmm256, VEX_Vsqrtpd_ymm_ymmm256],
        Unary(Floor | Ceil | Trunc | Nearest) => [VEX_Vroundps_ymm_ymmm256_imm8, VEX_Vroundpd_ymm_ymmm256_imm8],
        Binary(Add) => [VEX_Vaddps_ymm_ymm_ymmm256, VEX_Vaddpd_ymm_ymm_ymmm256],
        Binary(Sub) => [VEX_Vsubps_ymm_ymm_ymmm256, VEX_Vsubpd_ymm_ymm_ymmm256],
        Binary(Mul) => [VEX_Vmulps_ymm_ymm_ymmm256, VEX_Vmulpd_ymm_ymm_ymmm256],
        Binary(Div) => [VEX_Vdivps_ymm_ymm_ymmm256, VEX_Vdivpd_ymm_ymm_ymmm256],
        Binary(Min) => [VEX_Vminps_ymm_ymm_ymmm256, VEX_Vminpd_ymm_ymm_ymmm256],
        Binary(Max) => [VEX_Vmaxps_ymm_ymm_ymmm256, VEX_Vmaxpd_ymm_ymm_ymmm256],
        Binary(And) => [VEX_Vandps_ymm_ymm_ymmm256, VEX_Vandpd_ymm_ymm_ymmm256],
        Binary(Or) => [VEX_Vorps_ymm_ymm_ymmm256, VEX_Vorpd_ymm_ymm_ymmm256],
        Binary(Xor) => [VEX_Vxorps_ymm_ymm_ymmm256, VEX_Vxorpd_ymm_ymm_ymmm256],
        Binary(AndNot) => [VEX_Vandnps_ymm_ymm_ymmm256, VEX_Vandnpd_ymm_ymm_ymmm256],
        Compare(_) => [VEX_Vcmpps_ymm_ymm_ymmm256_imm8, VEX_Vcmppd_ymm_ymm_ymmm256_imm8],
        Convert(IntToFloat, Lane::I32) => [VEX_Vcvtdq2ps_ymm_ymmm256, INVALID],
        _ => moves(row),
    }
}

fn integer_vectors(row: Row) -> [Code; 2] {
    match row {
        Unary(Abs) => [VEX_Vpabsd_ymm_ymmm256, INVALID],
        Binary(And) => [VEX_Vpand_ymm_ymm_ymmm256; 2],
        Binary(Or) => [VEX_Vpor_ymm_ymm_ymmm256; 2],
        Binary(Xor) => [VEX_Vpxor_ymm_ymm_ymmm256; 2],
        Binary(AndNot) => [VEX_Vpandn_ymm_ymm_ymmm256; 2],
        Binary(Add) => [VEX_Vpaddd_ymm_ymm_ymmm256, VEX_Vpaddq_ymm_ymm_ymmm256],
        Binary(Sub) => [VEX_Vpsubd_ymm_ymm_ymmm256, VEX_Vpsubq_ymm_ymm_ymmm256],
        Binary(Mul) => [VEX_Vpmulld_ymm_ymm_ymmm256, INVALID],
        Binary(Min) => [VEX_Vpminsd_ymm_ymm_ymmm256, INVALID],
        Binary(Max) => [VEX_Vpmaxsd_ymm_ymm_ymmm256, INVALID],
        Binary(MinUnsigned) => [VEX_Vpminud_ymm_ymm_ymmm256, INVALID],
        Binary(MaxUnsigned) => [VEX_Vpmaxud_ymm_ymm_ymmm256, INVALID],
        Binary(Shl) => [VEX_Vpsllvd_ymm_ymm_ymmm256, VEX_Vpsllvq_ymm_ymm_ymmm256],
        Binary(Shr) => [VEX_Vpsravd_ymm_ymm_ymmm256, INVALID],
        Binary(ShrUnsigned) => [VEX_Vpsrlvd_ymm_ymm_ymmm256, VEX_Vpsrlvq_ymm_ymm_ymmm256],
        Binary(Lookup) => [VEX_Vpermd_ymm_ymm_ymmm256, INVALID],
        Binary(DotPairs) => [VEX_Vpmaddwd_ymm_ymm_ymmm256, INVALID],
        Binary(DotSmallQuads) => [VEX_Vpmaddubsw_ymm_ymm_ymmm256, INVALID],
        ShiftByConstant(Shl) => [VEX_Vpslld_ymm_ymm_imm8, VEX_Vpsllq_ymm_ymm_imm8],
        ShiftByConstant(Shr) => [VEX_Vpsrad_ymm_ymm_imm8, INVALID],
        ShiftByConstant(ShrUnsigned) => [VEX_Vpsrld_ymm_ymm_imm8, VEX_Vpsrlq_ymm_ymm_imm8],
        MulLowHalves => [INVALID, VEX_Vpmuludq_ymm_ymm_ymmm256],
        Compare(Condition::Eq) => [VEX_Vpcmpeqd_ymm_ymm_ymmm256, VEX_Vpcmpeqq_ymm_ymm_ymmm256],
        Compare(Condition::Lt) => [VEX_Vpcmpgtd_ymm_ymm_ymmm256, VEX_Vpcmpgtq_ymm_ymm_ymmm256],
        Convert(FloatToIntInRange, Lane::F32) => [VEX_Vcvttps2dq_ymm_ymmm256, INVALID],
        LoadNarrow(Storage::I8) => [VEX_Vpmovsxbd_ymm_xmmm64, INVALID],
        LoadNarrow(Storage::U8) => [VEX_Vpmovzxbd_ymm_xmmm64, INVALID],
        LoadNarrow(Storage::I16) => [VEX_Vpmovsxwd_ymm_xmmm128, INVALID],
        LoadNarrow(Storage::U16) => [VEX_Vpmovzxwd_ymm_xmmm128, INVALID],
        _ => moves(row),
    }
}

/// The rows that are the same for vectors of floats and of integers.
fn moves(row: Row) -> [Code; 2] {
    match row {
        Load => [VEX_Vmovups_ymm_ymmm256; 2],
        Store => [VEX_Vmovups_ymmm256_ymm; 2],
        Copy => [VEX_Vmovaps_ymm_ymmm256; 2],
        Spill => [VEX_Vmovaps_ymmm256_ymm; 2],
        LoadBroadcast => [VEX_Vbroadcastss_ymm_m32, VEX_Vbroadcastsd_ymm_m64],
        Broadcast => [VEX_Vpbroadcastd_ymm_xmmm32, VEX_Vpbroadcastq_ymm_xmmm64],
        _ => [INVALID; 2],
    }
}

fn scalars(row: Row) -> [Code; 2] {
    match row {
        Load => [VEX_Vmovss_xmm_m32, VEX_Vmovsd_xmm_m64],
        Store => [VEX_Vmovss_m32_xmm, VEX_Vmovsd_m64_xmm],
        Unary(Sqrt) => [VEX_Vsqrtss_xmm_xmm_xmmm32, VEX_Vsqrtsd_xmm_xmm_xmmm64],
        Unary(Floor | Ceil | Trunc | Nearest) => [VEX_Vroundss_xmm_xmm_xmmm32_imm8, VEX_Vroundsd_xmm_xmm_xmmm64_imm8],
        Binary(Add) => [VEX_Vaddss_xmm_xmm_xmmm32, VEX_Vaddsd_xmm_xmm_xmmm64],
        Binary(Sub) => [VEX_Vsubss_xmm_xmm_xmmm32, VEX_Vsubsd_xmm_xmm_xmmm64],
        Binary(Mul) => [VEX_Vmulss_xmm_xmm_xmmm32, VEX_Vmulsd_xmm_xmm_xmmm64],
        Binary(Div) => [VEX_Vdivss_xmm_xmm_xmmm32, VEX_Vdivsd_xmm_xmm_xmmm64],
        Binary(Min) => [VEX_Vminss_xmm_xmm_xmmm32, VEX_Vminsd_xmm_xmm_xmmm64],
        Binary(Max) => [VEX_Vmaxss_xmm_xmm_xmmm32, VEX_Vmaxsd_xmm_xmm_xmmm64],
        Binary(And) => [VEX_Vandps_xmm_xmm_xmmm128, VEX_Vandpd_xmm_xmm_xmmm128],
        Binary(Or) => [VEX_Vorps_xmm_xmm_xmmm128, VEX_Vorpd_xmm_xmm_xmmm128],
        Binary(Xor) => [VEX_Vxorps_xmm_xmm_xmmm128, VEX_Vxorpd_xmm_xmm_xmmm128],
        Binary(AndNot) => [VEX_Vandnps_xmm_xmm_xmmm128, VEX_Vandnpd_xmm_xmm_xmmm128],
        Compare(_) => [VEX_Vcmpss_xmm_xmm_xmmm32_imm8, VEX_Vcmpsd_xmm_xmm_xmmm64_imm8],
        Convert(Bitcast, Lane::I32 | Lane::I64) => [VEX_Vmovd_xmm_rm32, VEX_Vmovq_xmm_rm64],
        Convert(Bitcast, Lane::F32 | Lane::F64) => [VEX_Vmovd_rm32_xmm, VEX_Vmovq_rm64_xmm],
        Convert(FloatToIntInRange, Lane::F32) => [VEX_Vcvttss2si_r32_xmmm32, VEX_Vcvttss2si_r64_xmmm32],
        Convert(FloatToIntInRange, Lane::F64) => [VEX_Vcvttsd2si_r32_xmmm64, VEX_Vcvttsd2si_r64_xmmm64],
        Convert(IntToFloat, Lane::I32) => [VEX_Vcvtsi2ss_xmm_xmm_rm32, VEX_Vcvtsi2sd_xmm_xmm_rm32],
        Convert(IntToFloat, Lane::I64) => [VEX_Vcvtsi2ss_xmm_xmm_rm64, VEX_Vcvtsi2sd_xmm_xmm_rm64],
        Convert(Demote | Promote, _) => [VEX_Vcvtsd2ss_xmm_xmm_xmmm64, VEX_Vcvtss2sd_xmm_xmm_xmmm32],
        _ => [INVALID; 2],
    }
}

const MUL_ADD: [[[Code; 3]; 4]; 4] = [
    [
        [VEX_Vfmadd132ps_ymm_ymm_ymmm256, VEX_Vfmadd213ps_ymm_ymm_ymmm256, VEX_Vfmadd231ps_ymm_ymm_ymmm256],
        [VEX_Vfmadd132pd_ymm_ymm_ymmm256, VEX_Vfmadd213pd_ymm_ymm_ymmm256, VEX_Vfmadd231pd_ymm_ymm_ymmm256],
        [VEX_Vfmadd132ss_xmm_xmm_xmmm32, VEX_Vfmadd213ss_xmm_xmm_xmmm32, VEX_Vfmadd231ss_xmm_xmm_xmmm32],
        [VEX_Vfmadd132sd_xmm_xmm_xmmm64, VEX_Vfmadd213sd_xmm_xmm_xmmm64, VEX_Vfmadd231sd_xmm_xmm_xmmm64],
    ],
    [
        [VEX_Vfmsub132ps_ymm_ymm_ymmm256, VEX_Vfmsub213ps_ymm_ymm_ymmm256, VEX_Vfmsub231ps_ymm_ymm_ymmm256],
        [VEX_Vfmsub132pd_ymm_ymm_ymmm256, VEX_Vfmsub213pd_ymm_ymm_ymmm256, VEX_Vfmsub231pd_ymm_ymm_ymmm256],
        [VEX_Vfmsub132ss_xmm_xmm_xmmm32, VEX_Vfmsub213ss_xmm_xmm_xmmm32, VEX_Vfmsub231ss_xmm_xmm_xmmm32],
        [VEX_Vfmsub132sd_xmm_xmm_xmmm64, VEX_Vfmsub213sd_xmm_xmm_xmmm64, VEX_Vfmsub231sd_xmm_xmm_xmmm64],
    ],
    [
        [VEX_Vfnmadd132ps_ymm_ymm_ymmm256, VEX_Vfnmadd213ps_ymm_ymm_ymmm256, VEX_Vfnmadd231ps_ymm_ymm_ymmm256],
        [VEX_Vfnmadd132pd_ymm_ymm_ymmm256, VEX_Vfnmadd213pd_ymm_ymm_ymmm256, VEX_Vfnmadd231pd_ymm_ymm_ymmm256],
        [VEX_Vfnmadd132ss_xmm_xmm_xmmm32, VEX_Vfnmadd213ss_xmm_xmm_xmmm32, VEX_Vfnmadd231ss_xmm_xmm_xmmm32],
        [VEX_Vfnmadd132sd_xmm_xmm_xmmm64, VEX_Vfnmadd213sd_xmm_xmm_xmmm64, VEX_Vfnmadd231sd_xmm_xmm_xmmm64],
    ],
    [
        [VEX_Vfnmsub132ps_ymm_ymm_ymmm256, VEX_Vfnmsub213ps_ymm_ymm_ymmm256, VEX_Vfnmsub231ps_ymm_ymm_ymmm256],
        [VEX_Vfnmsub132pd_ymm_ymm_ymmm256, VEX_Vfnmsub213pd_ymm_ymm_ymmm256, VEX_Vfnmsub231pd_ymm_ymm_ymmm256],
        [VEX_Vfnmsub132ss_xmm_xmm_xmmm32, VEX_Vfnmsub213ss_xmm_xmm_xmmm32, VEX_Vfnmsub231ss_xmm_xmm_xmmm32],
        [VEX_Vfnmsub132sd_xmm_xmm_xmmm64, VEX_Vfnmsub213sd_xmm_xmm_xmmm64, VEX_Vfnmsub231sd_xmm_xmm_xmmm64],
    ],
];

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
        (&Inst::Widen { conversion, value, high }, Some(result)) => shuffle::widen(s, result, conversion, value, high),
        (&Inst::Narrow(conversion, low, high), Some(result)) => shuffle::narrow(s, result, conversion, low, high),
        (&Inst::Convert(HalfToFloat, a), Some(result)) if ty.is_vector() => {
            let halves = s.fold_load(a, Storage::U16).map_or_else(|| Any(shuffle::pack(s, a, 2), Xmm), Memory);
            s.define(result, Ymm, VEX_Vcvtph2ps_ymm_xmmm128, &[halves])
        }
        (&Inst::Convert(HalfToFloat, a), Some(result)) => {
            let half = s.enter_vector(a);
            s.define(result, Xmm, VEX_Vcvtph2ps_xmm_xmmm64, &[Any(half, Xmm)])
        }
        // The instruction packs its `f16`s side by side, and they are spread over the lanes only if a user needs that.
        (&Inst::Convert(FloatToHalf, a), spread) if ty.is_vector() => {
            let (packed, a) = (s.current.packed.expand().unwrap_or_else(|| s.new_vector()), s.read(a));
            s.define(packed, Xmm, VEX_Vcvtps2ph_xmmm128_ymm_imm8, &[a, Immediate(0)]);
            spread.inspect(|&spread| s.define(spread, Ymm, VEX_Vpmovzxwd_ymm_xmmm128, &[Any(packed, Xmm)]));
        }
        (&Inst::Convert(FloatToHalf, a), Some(result)) => {
            let a = s.read(a);
            let half = s.temporary(Xmm, VEX_Vcvtps2ph_xmmm64_xmm_imm8, &[a, Immediate(0)]);
            s.define(result, Dword, VEX_Vpextrw_r32_xmm_imm8, &[Read(half, Xmm), Immediate(0)])
        }
        _ => return false,
    }
    true
}
