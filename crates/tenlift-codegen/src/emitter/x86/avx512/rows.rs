//! The rows of the `avx512` tier. Even scalars take the EVEX encodings, since only those reach all 32 registers.

use iced_x86::Code::{self, *};

use crate::emitter::x86::tables::Row::{self, *};
use crate::ir::BinaryOp::*;
use crate::ir::Conversion::*;
use crate::ir::UnaryOp::{Abs, Ceil, Floor, Nearest, Sqrt, Trunc};
use crate::ir::{Condition, Lane, Storage};

pub fn float_vectors(row: Row) -> [Code; 2] {
    match row {
        Unary(Sqrt) => [EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er, EVEX_Vsqrtpd_zmm_k1z_zmmm512b64_er],
        Unary(Floor | Ceil | Trunc | Nearest) => {
            [EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae, EVEX_Vrndscalepd_zmm_k1z_zmmm512b64_imm8_sae]
        }
        Binary(Add) => [EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vaddpd_zmm_k1z_zmm_zmmm512b64_er],
        Binary(Sub) => [EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vsubpd_zmm_k1z_zmm_zmmm512b64_er],
        Binary(Mul) => [EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vmulpd_zmm_k1z_zmm_zmmm512b64_er],
        Binary(Div) => [EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er, EVEX_Vdivpd_zmm_k1z_zmm_zmmm512b64_er],
        Binary(Min) => [EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae, EVEX_Vminpd_zmm_k1z_zmm_zmmm512b64_sae],
        Binary(Max) => [EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae, EVEX_Vmaxpd_zmm_k1z_zmm_zmmm512b64_sae],
        Binary(And) => [EVEX_Vandps_zmm_k1z_zmm_zmmm512b32, EVEX_Vandpd_zmm_k1z_zmm_zmmm512b64],
        Binary(Or) => [EVEX_Vorps_zmm_k1z_zmm_zmmm512b32, EVEX_Vorpd_zmm_k1z_zmm_zmmm512b64],
        Binary(Xor) => [EVEX_Vxorps_zmm_k1z_zmm_zmmm512b32, EVEX_Vxorpd_zmm_k1z_zmm_zmmm512b64],
        Binary(AndNot) => [EVEX_Vandnps_zmm_k1z_zmm_zmmm512b32, EVEX_Vandnpd_zmm_k1z_zmm_zmmm512b64],
        Compare(_) => [EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae, EVEX_Vcmppd_kr_k1_zmm_zmmm512b64_imm8_sae],
        Convert(IntToFloat, _) => [EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er, EVEX_Vcvtqq2pd_zmm_k1z_zmmm512b64_er],
        // Bochs, which the tier is tested on, misrounds `vcvtuqq2pd`, so that rare conversion is made from others.
        Convert(UnsignedToFloat, _) => [EVEX_Vcvtudq2ps_zmm_k1z_zmmm512b32_er, INVALID],
        _ => moves(row),
    }
}

pub fn integer_vectors(row: Row) -> [Code; 2] {
    match row {
        Unary(Abs) => [EVEX_Vpabsd_zmm_k1z_zmmm512b32, EVEX_Vpabsq_zmm_k1z_zmmm512b64],
        Binary(And) => [EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpandq_zmm_k1z_zmm_zmmm512b64],
        Binary(Or) => [EVEX_Vpord_zmm_k1z_zmm_zmmm512b32, EVEX_Vporq_zmm_k1z_zmm_zmmm512b64],
        Binary(Xor) => [EVEX_Vpxord_zmm_k1z_zmm_zmmm512b32, EVEX_Vpxorq_zmm_k1z_zmm_zmmm512b64],
        Binary(AndNot) => [EVEX_Vpandnd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpandnq_zmm_k1z_zmm_zmmm512b64],
        Binary(Add) => [EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpaddq_zmm_k1z_zmm_zmmm512b64],
        Binary(Sub) => [EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpsubq_zmm_k1z_zmm_zmmm512b64],
        Binary(Mul) => [EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32, EVEX_Vpmullq_zmm_k1z_zmm_zmmm512b64],
        Binary(Min) => [EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpminsq_zmm_k1z_zmm_zmmm512b64],
        Binary(Max) => [EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpmaxsq_zmm_k1z_zmm_zmmm512b64],
        Binary(MinUnsigned) => [EVEX_Vpminud_zmm_k1z_zmm_zmmm512b32, EVEX_Vpminuq_zmm_k1z_zmm_zmmm512b64],
        Binary(MaxUnsigned) => [EVEX_Vpmaxud_zmm_k1z_zmm_zmmm512b32, EVEX_Vpmaxuq_zmm_k1z_zmm_zmmm512b64],
        Binary(Shl) => [EVEX_Vpsllvd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpsllvq_zmm_k1z_zmm_zmmm512b64],
        Binary(Shr) => [EVEX_Vpsravd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpsravq_zmm_k1z_zmm_zmmm512b64],
        Binary(ShrUnsigned) => [EVEX_Vpsrlvd_zmm_k1z_zmm_zmmm512b32, EVEX_Vpsrlvq_zmm_k1z_zmm_zmmm512b64],
        Binary(Lookup) => [EVEX_Vpermd_zmm_k1z_zmm_zmmm512b32, INVALID],
        Binary(DotPairs) => [EVEX_Vpmaddwd_zmm_k1z_zmm_zmmm512, INVALID],
        Binary(DotSmallQuads) => [EVEX_Vpmaddubsw_zmm_k1z_zmm_zmmm512, INVALID],
        ShiftByConstant(Shl) => [EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8, EVEX_Vpsllq_zmm_k1z_zmmm512b64_imm8],
        ShiftByConstant(Shr) => [EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8, EVEX_Vpsraq_zmm_k1z_zmmm512b64_imm8],
        ShiftByConstant(ShrUnsigned) => [EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8, EVEX_Vpsrlq_zmm_k1z_zmmm512b64_imm8],
        Compare(Condition::LtUnsigned | Condition::LeUnsigned) => {
            [EVEX_Vpcmpud_kr_k1_zmm_zmmm512b32_imm8, EVEX_Vpcmpuq_kr_k1_zmm_zmmm512b64_imm8]
        }
        Compare(_) => [EVEX_Vpcmpd_kr_k1_zmm_zmmm512b32_imm8, EVEX_Vpcmpq_kr_k1_zmm_zmmm512b64_imm8],
        Convert(FloatToIntInRange, _) => {
            [EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae, EVEX_Vcvttpd2qq_zmm_k1z_zmmm512b64_sae]
        }
        LoadNarrow(Storage::I8) => [EVEX_Vpmovsxbd_zmm_k1z_xmmm128, INVALID],
        LoadNarrow(Storage::U8) => [EVEX_Vpmovzxbd_zmm_k1z_xmmm128, INVALID],
        LoadNarrow(Storage::I16) => [EVEX_Vpmovsxwd_zmm_k1z_ymmm256, INVALID],
        LoadNarrow(Storage::U16) => [EVEX_Vpmovzxwd_zmm_k1z_ymmm256, INVALID],
        _ => moves(row),
    }
}

/// The rows that are the same for vectors of floats and of integers. The width of a lane matters under a mask.
fn moves(row: Row) -> [Code; 2] {
    match row {
        Load => [EVEX_Vmovups_zmm_k1z_zmmm512, EVEX_Vmovupd_zmm_k1z_zmmm512],
        Store => [EVEX_Vmovups_zmmm512_k1z_zmm, EVEX_Vmovupd_zmmm512_k1z_zmm],
        Copy => [EVEX_Vmovaps_zmm_k1z_zmmm512; 2],
        Spill => [EVEX_Vmovaps_zmmm512_k1z_zmm; 2],
        LoadBroadcast | Broadcast => [EVEX_Vbroadcastss_zmm_k1z_xmmm32, EVEX_Vbroadcastsd_zmm_k1z_xmmm64],
        _ => [INVALID; 2],
    }
}

pub fn scalars(row: Row) -> [Code; 2] {
    match row {
        Load => [EVEX_Vmovss_xmm_k1z_m32, EVEX_Vmovsd_xmm_k1z_m64],
        Store => [EVEX_Vmovss_m32_k1_xmm, EVEX_Vmovsd_m64_k1_xmm],
        Unary(Sqrt) => [EVEX_Vsqrtss_xmm_k1z_xmm_xmmm32_er, EVEX_Vsqrtsd_xmm_k1z_xmm_xmmm64_er],
        Unary(Floor | Ceil | Trunc | Nearest) => {
            [EVEX_Vrndscaless_xmm_k1z_xmm_xmmm32_imm8_sae, EVEX_Vrndscalesd_xmm_k1z_xmm_xmmm64_imm8_sae]
        }
        Binary(Add) => [EVEX_Vaddss_xmm_k1z_xmm_xmmm32_er, EVEX_Vaddsd_xmm_k1z_xmm_xmmm64_er],
        Binary(Sub) => [EVEX_Vsubss_xmm_k1z_xmm_xmmm32_er, EVEX_Vsubsd_xmm_k1z_xmm_xmmm64_er],
        Binary(Mul) => [EVEX_Vmulss_xmm_k1z_xmm_xmmm32_er, EVEX_Vmulsd_xmm_k1z_xmm_xmmm64_er],
        Binary(Div) => [EVEX_Vdivss_xmm_k1z_xmm_xmmm32_er, EVEX_Vdivsd_xmm_k1z_xmm_xmmm64_er],
        Binary(Min) => [EVEX_Vminss_xmm_k1z_xmm_xmmm32_sae, EVEX_Vminsd_xmm_k1z_xmm_xmmm64_sae],
        Binary(Max) => [EVEX_Vmaxss_xmm_k1z_xmm_xmmm32_sae, EVEX_Vmaxsd_xmm_k1z_xmm_xmmm64_sae],
        Binary(And) => [EVEX_Vandps_xmm_k1z_xmm_xmmm128b32, EVEX_Vandpd_xmm_k1z_xmm_xmmm128b64],
        Binary(Or) => [EVEX_Vorps_xmm_k1z_xmm_xmmm128b32, EVEX_Vorpd_xmm_k1z_xmm_xmmm128b64],
        Binary(Xor) => [EVEX_Vxorps_xmm_k1z_xmm_xmmm128b32, EVEX_Vxorpd_xmm_k1z_xmm_xmmm128b64],
        Binary(AndNot) => [EVEX_Vandnps_xmm_k1z_xmm_xmmm128b32, EVEX_Vandnpd_xmm_k1z_xmm_xmmm128b64],
        Compare(_) => [EVEX_Vcmpss_kr_k1_xmm_xmmm32_imm8_sae, EVEX_Vcmpsd_kr_k1_xmm_xmmm64_imm8_sae],
        Convert(Bitcast, Lane::I32 | Lane::I64) => [EVEX_Vmovd_xmm_rm32, EVEX_Vmovq_xmm_rm64],
        Convert(Bitcast, Lane::F32 | Lane::F64) => [EVEX_Vmovd_rm32_xmm, EVEX_Vmovq_rm64_xmm],
        Convert(FloatToIntInRange, Lane::F32) => [EVEX_Vcvttss2si_r32_xmmm32_sae, EVEX_Vcvttss2si_r64_xmmm32_sae],
        Convert(FloatToIntInRange, Lane::F64) => [EVEX_Vcvttsd2si_r32_xmmm64_sae, EVEX_Vcvttsd2si_r64_xmmm64_sae],
        Convert(IntToFloat, Lane::I32) => [EVEX_Vcvtsi2ss_xmm_xmm_rm32_er, EVEX_Vcvtsi2sd_xmm_xmm_rm32_er],
        Convert(IntToFloat, Lane::I64) => [EVEX_Vcvtsi2ss_xmm_xmm_rm64_er, EVEX_Vcvtsi2sd_xmm_xmm_rm64_er],
        Convert(Demote | Promote, _) => [EVEX_Vcvtsd2ss_xmm_k1z_xmm_xmmm64_er, EVEX_Vcvtss2sd_xmm_k1z_xmm_xmmm32_sae],
        _ => [INVALID; 2],
    }
}

pub const MUL_ADD: [[[Code; 3]; 4]; 4] = [
    [
        [
            EVEX_Vfmadd132ps_zmm_k1z_zmm_zmmm512b32_er,
            EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er,
            EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er,
        ],
        [
            EVEX_Vfmadd132pd_zmm_k1z_zmm_zmmm512b64_er,
            EVEX_Vfmadd213pd_zmm_k1z_zmm_zmmm512b64_er,
            EVEX_Vfmadd231pd_zmm_k1z_zmm_zmmm512b64_er,
        ],
        [
            EVEX_Vfmadd132ss_xmm_k1z_xmm_xmmm32_er,
            EVEX_Vfmadd213ss_xmm_k1z_xmm_xmmm32_er,
            EVEX_Vfmadd231ss_xmm_k1z_xmm_xmmm32_er,
        ],
        [
            EVEX_Vfmadd132sd_xmm_k1z_xmm_xmmm64_er,
            EVEX_Vfmadd213sd_xmm_k1z_xmm_xmmm64_er,
            EVEX_Vfmadd231sd_xmm_k1z_xmm_xmmm64_er,
        ],
    ],
    [
        [
            EVEX_Vfmsub132ps_zmm_k1z_zmm_zmmm512b32_er,
            EVEX_Vfmsub213ps_zmm_k1z_zmm_zmmm512b32_er,
            EVEX_Vfmsub231ps_zmm_k1z_zmm_zmmm512b32_er,
        ],
        [
            EVEX_Vfmsub132pd_zmm_k1z_zmm_zmmm512b64_er,
            EVEX_Vfmsub213pd_zmm_k1z_zmm_zmmm512b64_er,
            EVEX_Vfmsub231pd_zmm_k1z_zmm_zmmm512b64_er,
        ],
        [
            EVEX_Vfmsub132ss_xmm_k1z_xmm_xmmm32_er,
            EVEX_Vfmsub213ss_xmm_k1z_xmm_xmmm32_er,
            EVEX_Vfmsub231ss_xmm_k1z_xmm_xmmm32_er,
        ],
        [
            EVEX_Vfmsub132sd_xmm_k1z_xmm_xmmm64_er,
            EVEX_Vfmsub213sd_xmm_k1z_xmm_xmmm64_er,
            EVEX_Vfmsub231sd_xmm_k1z_xmm_xmmm64_er,
        ],
    ],
    [
        [
            EVEX_Vfnmadd132ps_zmm_k1z_zmm_zmmm512b32_er,
            EVEX_Vfnmadd213ps_zmm_k1z_zmm_zmmm512b32_er,
            EVEX_Vfnmadd231ps_zmm_k1z_zmm_zmmm512b32_er,
        ],
        [
            EVEX_Vfnmadd132pd_zmm_k1z_zmm_zmmm512b64_er,
            EVEX_Vfnmadd213pd_zmm_k1z_zmm_zmmm512b64_er,
            EVEX_Vfnmadd231pd_zmm_k1z_zmm_zmmm512b64_er,
        ],
        [
            EVEX_Vfnmadd132ss_xmm_k1z_xmm_xmmm32_er,
            EVEX_Vfnmadd213ss_xmm_k1z_xmm_xmmm32_er,
            EVEX_Vfnmadd231ss_xmm_k1z_xmm_xmmm32_er,
        ],
        [
            EVEX_Vfnmadd132sd_xmm_k1z_xmm_xmmm64_er,
            EVEX_Vfnmadd213sd_xmm_k1z_xmm_xmmm64_er,
            EVEX_Vfnmadd231sd_xmm_k1z_xmm_xmmm64_er,
        ],
    ],
    [
        [
            EVEX_Vfnmsub132ps_zmm_k1z_zmm_zmmm512b32_er,
            EVEX_Vfnmsub213ps_zmm_k1z_zmm_zmmm512b32_er,
            EVEX_Vfnmsub231ps_zmm_k1z_zmm_zmmm512b32_er,
        ],
        [
            EVEX_Vfnmsub132pd_zmm_k1z_zmm_zmmm512b64_er,
            EVEX_Vfnmsub213pd_zmm_k1z_zmm_zmmm512b64_er,
            EVEX_Vfnmsub231pd_zmm_k1z_zmm_zmmm512b64_er,
        ],
        [
            EVEX_Vfnmsub132ss_xmm_k1z_xmm_xmmm32_er,
            EVEX_Vfnmsub213ss_xmm_k1z_xmm_xmmm32_er,
            EVEX_Vfnmsub231ss_xmm_k1z_xmm_xmmm32_er,
        ],
        [
            EVEX_Vfnmsub132sd_xmm_k1z_xmm_xmmm64_er,
            EVEX_Vfnmsub213sd_xmm_k1z_xmm_xmmm64_er,
            EVEX_Vfnmsub231sd_xmm_k1z_xmm_xmmm64_er,
        ],
    ],
];
