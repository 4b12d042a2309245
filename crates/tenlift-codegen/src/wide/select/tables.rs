//! Which instruction does what. A wider tier is another set of these tables.

use iced_x86::Code::{self, *};

use crate::ir::{BinaryOp, Condition, Lane, Storage, Type, UnaryOp};
use crate::wide::machine::Flags;

/// An instruction for each of: vectors of 32-bit lanes, vectors of 64-bit lanes, and scalars of each width.
pub type Shapes<T = Code> = [T; 4];

/// The entry for `ty`.
pub fn pick<T>(shapes: &Shapes<T>, ty: Type) -> &T {
    &shapes[2 * usize::from(!ty.is_vector()) + usize::from(ty.lane.bytes() == 8)]
}

pub const LOAD: Shapes = [VEX_Vmovups_ymm_ymmm256, VEX_Vmovups_ymm_ymmm256, VEX_Vmovss_xmm_m32, VEX_Vmovsd_xmm_m64];
pub const STORE: Shapes = [VEX_Vmovups_ymmm256_ymm, VEX_Vmovups_ymmm256_ymm, VEX_Vmovss_m32_xmm, VEX_Vmovsd_m64_xmm];
pub const SQRT: Shapes =
    [VEX_Vsqrtps_ymm_ymmm256, VEX_Vsqrtpd_ymm_ymmm256, VEX_Vsqrtss_xmm_xmm_xmmm32, VEX_Vsqrtsd_xmm_xmm_xmmm64];
pub const ROUND: Shapes = [
    VEX_Vroundps_ymm_ymmm256_imm8,
    VEX_Vroundpd_ymm_ymmm256_imm8,
    VEX_Vroundss_xmm_xmm_xmmm32_imm8,
    VEX_Vroundsd_xmm_xmm_xmmm64_imm8,
];
pub const COMPARE: Shapes = [
    VEX_Vcmpps_ymm_ymm_ymmm256_imm8,
    VEX_Vcmppd_ymm_ymm_ymmm256_imm8,
    VEX_Vcmpss_xmm_xmm_xmmm32_imm8,
    VEX_Vcmpsd_xmm_xmm_xmmm64_imm8,
];
pub const BLEND: Shapes = [
    VEX_Vblendvps_ymm_ymm_ymmm256_ymm,
    VEX_Vblendvpd_ymm_ymm_ymmm256_ymm,
    VEX_Vblendvps_xmm_xmm_xmmm128_xmm,
    VEX_Vblendvpd_xmm_xmm_xmmm128_xmm,
];

/// By whether the product is negated (2) and whether the addend is (1), then by shape: the 132, 213 and 231 forms.
pub static MUL_ADD: [Shapes<[Code; 3]>; 4] = [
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

/// The instruction for a binary operation in vector registers, if there is one. `AndNot` inverts its first operand.
pub fn binary(op: BinaryOp, ty: Type) -> Option<Code> {
    use BinaryOp::*;
    if ty.is_float() {
        let shapes = match op {
            Add => [
                VEX_Vaddps_ymm_ymm_ymmm256,
                VEX_Vaddpd_ymm_ymm_ymmm256,
                VEX_Vaddss_xmm_xmm_xmmm32,
                VEX_Vaddsd_xmm_xmm_xmmm64,
            ],
            Sub => [
                VEX_Vsubps_ymm_ymm_ymmm256,
                VEX_Vsubpd_ymm_ymm_ymmm256,
                VEX_Vsubss_xmm_xmm_xmmm32,
                VEX_Vsubsd_xmm_xmm_xmmm64,
            ],
            Mul => [
                VEX_Vmulps_ymm_ymm_ymmm256,
                VEX_Vmulpd_ymm_ymm_ymmm256,
                VEX_Vmulss_xmm_xmm_xmmm32,
                VEX_Vmulsd_xmm_xmm_xmmm64,
            ],
            Div => [
                VEX_Vdivps_ymm_ymm_ymmm256,
                VEX_Vdivpd_ymm_ymm_ymmm256,
                VEX_Vdivss_xmm_xmm_xmmm32,
                VEX_Vdivsd_xmm_xmm_xmmm64,
            ],
            Min => [
                VEX_Vminps_ymm_ymm_ymmm256,
                VEX_Vminpd_ymm_ymm_ymmm256,
                VEX_Vminss_xmm_xmm_xmmm32,
                VEX_Vminsd_xmm_xmm_xmmm64,
            ],
            Max => [
                VEX_Vmaxps_ymm_ymm_ymmm256,
                VEX_Vmaxpd_ymm_ymm_ymmm256,
                VEX_Vmaxss_xmm_xmm_xmmm32,
                VEX_Vmaxsd_xmm_xmm_xmmm64,
            ],
            And => [
                VEX_Vandps_ymm_ymm_ymmm256,
                VEX_Vandpd_ymm_ymm_ymmm256,
                VEX_Vandps_xmm_xmm_xmmm128,
                VEX_Vandpd_xmm_xmm_xmmm128,
            ],
            Or => [
                VEX_Vorps_ymm_ymm_ymmm256,
                VEX_Vorpd_ymm_ymm_ymmm256,
                VEX_Vorps_xmm_xmm_xmmm128,
                VEX_Vorpd_xmm_xmm_xmmm128,
            ],
            Xor => [
                VEX_Vxorps_ymm_ymm_ymmm256,
                VEX_Vxorpd_ymm_ymm_ymmm256,
                VEX_Vxorps_xmm_xmm_xmmm128,
                VEX_Vxorpd_xmm_xmm_xmmm128,
            ],
            AndNot => [
                VEX_Vandnps_ymm_ymm_ymmm256,
                VEX_Vandnpd_ymm_ymm_ymmm256,
                VEX_Vandnps_xmm_xmm_xmmm128,
                VEX_Vandnpd_xmm_xmm_xmmm128,
            ],
            _ => return None,
        };
        return Some(*pick(&shapes, ty));
    }
    Some(match (op, ty.lane) {
        (And, _) => VEX_Vpand_ymm_ymm_ymmm256,
        (Or, _) => VEX_Vpor_ymm_ymm_ymmm256,
        (Xor, _) => VEX_Vpxor_ymm_ymm_ymmm256,
        (AndNot, _) => VEX_Vpandn_ymm_ymm_ymmm256,
        (Add, Lane::I32) => VEX_Vpaddd_ymm_ymm_ymmm256,
        (Sub, Lane::I32) => VEX_Vpsubd_ymm_ymm_ymmm256,
        (Mul, Lane::I32) => VEX_Vpmulld_ymm_ymm_ymmm256,
        (Min, Lane::I32) => VEX_Vpminsd_ymm_ymm_ymmm256,
        (Max, Lane::I32) => VEX_Vpmaxsd_ymm_ymm_ymmm256,
        (MinUnsigned, Lane::I32) => VEX_Vpminud_ymm_ymm_ymmm256,
        (MaxUnsigned, Lane::I32) => VEX_Vpmaxud_ymm_ymm_ymmm256,
        (Shl, Lane::I32) => VEX_Vpsllvd_ymm_ymm_ymmm256,
        (Shr, Lane::I32) => VEX_Vpsravd_ymm_ymm_ymmm256,
        (ShrUnsigned, Lane::I32) => VEX_Vpsrlvd_ymm_ymm_ymmm256,
        (DotPairs, Lane::I32) => VEX_Vpmaddwd_ymm_ymm_ymmm256,
        (Add, Lane::I64) => VEX_Vpaddq_ymm_ymm_ymmm256,
        (Sub, Lane::I64) => VEX_Vpsubq_ymm_ymm_ymmm256,
        (Shl, Lane::I64) => VEX_Vpsllvq_ymm_ymm_ymmm256,
        (ShrUnsigned, Lane::I64) => VEX_Vpsrlvq_ymm_ymm_ymmm256,
        _ => return None,
    })
}

/// The instruction that shifts a vector by a constant, if `op` is a shift.
pub fn shift_by_constant(op: BinaryOp, lane: Lane) -> Option<Code> {
    Some(match (op, lane) {
        (BinaryOp::Shl, Lane::I32) => VEX_Vpslld_ymm_ymm_imm8,
        (BinaryOp::Shr, Lane::I32) => VEX_Vpsrad_ymm_ymm_imm8,
        (BinaryOp::ShrUnsigned, Lane::I32) => VEX_Vpsrld_ymm_ymm_imm8,
        (BinaryOp::Shl, Lane::I64) => VEX_Vpsllq_ymm_ymm_imm8,
        (BinaryOp::ShrUnsigned, Lane::I64) => VEX_Vpsrlq_ymm_ymm_imm8,
        _ => return None,
    })
}

/// The immediate of [`ROUND`], with the inexact exception suppressed, if `op` rounds.
pub fn rounding(op: UnaryOp) -> Option<i32> {
    let modes = [UnaryOp::Nearest, UnaryOp::Floor, UnaryOp::Ceil, UnaryOp::Trunc];
    modes.iter().position(|&mode| mode == op).map(|mode| mode as i32 | 8)
}

/// The immediates of [`COMPARE`]: for the operands in order, and for them swapped.
pub fn predicate(condition: Condition) -> (i32, i32) {
    match condition {
        Condition::Eq => (0, 0),
        Condition::Lt | Condition::LtUnsigned => (1, 14),
        Condition::Le | Condition::LeUnsigned => (2, 13),
        Condition::Unordered => (3, 3),
        Condition::Ne => (4, 4),
    }
}

/// The instruction that loads narrow lanes, if `storage` is narrow: into a vector, and into a general register.
pub fn extension(storage: Storage) -> Option<(Code, Code)> {
    Some(match storage {
        Storage::Lane => return None,
        Storage::I8 => (VEX_Vpmovsxbd_ymm_xmmm64, Movsx_r32_rm8),
        Storage::U8 => (VEX_Vpmovzxbd_ymm_xmmm64, Movzx_r32_rm8),
        Storage::I16 => (VEX_Vpmovsxwd_ymm_xmmm128, Movsx_r32_rm16),
        Storage::U16 => (VEX_Vpmovzxwd_ymm_xmmm128, Movzx_r32_rm16),
    })
}

/// For pieces of 8, 4, 2 and 1 bytes: the instructions that insert one from memory and extract one to memory.
pub const PIECES: [(usize, Code, Code); 4] = [
    (8, VEX_Vpinsrq_xmm_xmm_rm64_imm8, VEX_Vpextrq_rm64_xmm_imm8),
    (4, VEX_Vpinsrd_xmm_xmm_rm32_imm8, VEX_Vpextrd_rm32_xmm_imm8),
    (2, VEX_Vpinsrw_xmm_xmm_r32m16_imm8, VEX_Vpextrw_r32m16_xmm_imm8),
    (1, VEX_Vpinsrb_xmm_xmm_r32m8_imm8, VEX_Vpextrb_r32m8_xmm_imm8),
];

/// The two-operand instruction for `op` on general registers: with a register, and with an 8-bit or 32-bit constant.
pub fn general(op: BinaryOp) -> Option<[Code; 3]> {
    Some(match op {
        BinaryOp::Add => [Add_r64_rm64, Add_rm64_imm8, Add_rm64_imm32],
        BinaryOp::Sub => [Sub_r64_rm64, Sub_rm64_imm8, Sub_rm64_imm32],
        BinaryOp::And => [And_r64_rm64, And_rm64_imm8, And_rm64_imm32],
        BinaryOp::Or => [Or_r64_rm64, Or_rm64_imm8, Or_rm64_imm32],
        BinaryOp::Xor => [Xor_r64_rm64, Xor_rm64_imm8, Xor_rm64_imm32],
        _ => return None,
    })
}

/// The instruction that moves on `flags`.
pub fn conditional_move(flags: Flags) -> Code {
    match flags {
        Flags::Below => Cmovb_r64_rm64,
        Flags::AboveOrEqual => Cmovae_r64_rm64,
        Flags::Equal => Cmove_r64_rm64,
        Flags::NotEqual => Cmovne_r64_rm64,
        Flags::BelowOrEqual => Cmovbe_r64_rm64,
        Flags::Above => Cmova_r64_rm64,
        Flags::Less => Cmovl_r64_rm64,
        Flags::GreaterOrEqual => Cmovge_r64_rm64,
        Flags::LessOrEqual => Cmovle_r64_rm64,
        Flags::Greater => Cmovg_r64_rm64,
    }
}
