//! The encodings of AArch64's instructions, with zeros for their operands.

use crate::emitter::steps::Flags;
use crate::ir::{BinaryOp, Condition, Conversion, Type, UnaryOp};

/// As a register: zero, or in an address the stack pointer.
pub const ZERO: u32 = 31;
/// Makes an instruction on general registers work on 64 bits.
pub const WIDE: u32 = 1 << 31;
/// Makes an instruction on floats or vectors work on 64-bit lanes.
pub const DOUBLE: u32 = 1 << 22;
/// Makes an instruction that widens or narrows take or give the upper half of its narrow register.
pub const UPPER: u32 = 1 << 30;
/// Added to `ADD`, `SUB` or `SUBS`, gives the form with 12 bits of immediate from bit 10 on.
pub const IMMEDIATE: u32 = 0x0600_0000;
/// Tells a load from a store.
pub const LOAD: u32 = 1 << 22;

/// `word`, which is given for 32 bits, for values of `ty`.
pub fn sized(word: u32, ty: Type) -> u32 {
    match (ty.lane.bytes(), ty.is_float() || ty.is_vector()) {
        (4, _) => word,
        (_, true) => word | DOUBLE,
        (_, false) => word | WIDE,
    }
}

/// The processor's number for a condition.
pub fn condition(flags: Flags) -> u32 {
    let number = match Flags(flags.0 & !1) {
        Flags::OVERFLOW => 6,
        Flags::BELOW => 3,
        Flags::EQUAL => 0,
        Flags::LESS => 11,
        even if even == !Flags::ABOVE => 9,
        _ => 13,
    };
    number ^ u32::from(flags.0 & 1)
}

/// The store of the low `bytes` of a general or a vector register.
pub fn store(bytes: usize, general: bool) -> u32 {
    match bytes {
        16 => 0x3d80_0000,
        _ => bytes.ilog2() << 30 | if general { 0x3900_0000 } else { 0x3d00_0000 },
    }
}

// General registers.
pub const ADD: u32 = 0x0b00_0000;
pub const SUB: u32 = 0x4b00_0000;
pub const SUBS: u32 = 0x6b00_0000;
pub const AND: u32 = 0x0a00_0000;
pub const BIC: u32 = 0x0a20_0000;
pub const ORR: u32 = 0x2a00_0000;
pub const ORN: u32 = 0x2a20_0000;
pub const EOR: u32 = 0x4a00_0000;
pub const MUL: u32 = 0x1b00_7c00;
pub const MSUB: u32 = 0x1b00_8000;
pub const UMULH: u32 = 0x9bc0_7c00;
pub const UDIV: u32 = 0x1ac0_0800;
pub const SDIV: u32 = 0x1ac0_0c00;
pub const LSLV: u32 = 0x1ac0_2000;
pub const LSRV: u32 = 0x1ac0_2400;
pub const ASRV: u32 = 0x1ac0_2800;
pub const SBFM: u32 = 0x1300_0000;
pub const UBFM: u32 = 0x5300_0000;
pub const CSEL: u32 = 0x1a80_0000;
pub const CSINV: u32 = 0x5a80_0000;

// These have only one size.
pub const SXTW: u32 = 0x9340_7c00;
pub const ADD_EXTENDED: u32 = 0x8b20_6000;
pub const MOVN: u32 = 0x9280_0000;
pub const MOVZ: u32 = 0xd280_0000;
pub const MOVK: u32 = 0xf280_0000;
pub const ADR: u32 = 0x1000_0000;
pub const ADRP: u32 = 0x9000_0000;
pub const B: u32 = 0x1400_0000;
pub const B_IF: u32 = 0x5400_0000;
pub const BLR: u32 = 0xd63f_0000;
pub const RET: u32 = 0xd65f_03c0;
pub const NOP: u32 = 0xd503_201f;

// Memory.
pub const LDRSB: u32 = 0x39c0_0000;
pub const LDRSH: u32 = 0x79c0_0000;
pub const LDR_LITERAL: u32 = 0x9c00_0000;
pub const PRFM: u32 = 0xf980_0000;
pub const PUSH_GENERAL: u32 = 0xa9bf_03e0;
pub const POP_GENERAL: u32 = 0xa8c1_03e0;
pub const PUSH_DOUBLES: u32 = 0x6dbf_03e0;
pub const POP_DOUBLES: u32 = 0x6cc1_03e0;

// Scalar floats. Those that also name a general register take `WIDE` for it.
pub const FMADD: u32 = 0x1f00_0000;
pub const FCMP: u32 = 0x1e20_2000;
pub const FCSEL: u32 = 0x1e20_0c00;
pub const FCVT_TO_DOUBLE: u32 = 0x1e22_c000;
pub const FCVT_FROM_DOUBLE: u32 = 0x1e62_4000;
pub const FCVT_TO_HALF: u32 = 0x1e23_c000;
pub const FCVT_FROM_HALF: u32 = 0x1ee2_4000;
pub const FMOV_TO_GENERAL: u32 = 0x1e26_0000;
pub const FMOV_FROM_GENERAL: u32 = 0x1e27_0000;

// Vectors.
pub const FMLA: u32 = 0x4e20_cc00;
pub const FMLA_BY_ELEMENT: u32 = 0x4f80_1000;
pub const FMLS: u32 = 0x4ea0_cc00;
pub const FMLS_BY_ELEMENT: u32 = 0x4f80_5000;
pub const FMUL_BY_ELEMENT: u32 = 0x4f80_9000;
pub const FCVTL: u32 = 0x0e21_7800;
pub const FCVTN: u32 = 0x0e21_6800;
pub const ABS: u32 = 0x4ea0_b800;
pub const NEG: u32 = 0x6ea0_b800;
pub const SSHL: u32 = 0x4ea0_4400;
pub const USHL: u32 = 0x6ea0_4400;
pub const SHL: u32 = 0x4f00_5400;
pub const SSHR: u32 = 0x4f00_0400;
pub const USHR: u32 = 0x6f00_0400;
pub const SSHLL: u32 = 0x0f00_a400;
pub const USHLL: u32 = 0x2f00_a400;
pub const XTN_TO_BYTES: u32 = 0x0e21_2800;
pub const XTN_TO_HALVES: u32 = 0x0e61_2800;
pub const SMLAL: u32 = 0x0e60_8000;
pub const SDOT: u32 = 0x4e80_9400;
pub const SDOT_BY_ELEMENT: u32 = 0x4f80_e000;
pub const USDOT: u32 = 0x4e80_9c00;
pub const USDOT_BY_ELEMENT: u32 = 0x4f80_f000;
pub const SUDOT_BY_ELEMENT: u32 = 0x4f00_f000;
pub const ADDV: u32 = 0x4eb1_b800;

// Vectors, whatever their lanes.
pub const AND_VECTOR: u32 = 0x4e20_1c00;
pub const BIC_VECTOR: u32 = 0x4e60_1c00;
pub const ORR_VECTOR: u32 = 0x4ea0_1c00;
pub const EOR_VECTOR: u32 = 0x6e20_1c00;
pub const NOT: u32 = 0x6e20_5800;
pub const BSL: u32 = 0x6e60_1c00;
pub const BIT: u32 = 0x6ea0_1c00;
pub const BIF: u32 = 0x6ee0_1c00;
pub const MOVI_ZEROS: u32 = 0x6f00_e400;
pub const MOVI_ONES: u32 = 0x6f07_e7e0;

// Moves between lanes.
pub const DUP: u32 = 0x4e00_0400;
pub const DUP_GENERAL: u32 = 0x4e00_0c00;
pub const INS: u32 = 0x6e00_0400;
pub const INS_GENERAL: u32 = 0x4e00_1c00;
pub const UMOV: u32 = 0x0e00_3c00;
pub const UZP1: u32 = 0x4e80_1800;
pub const TRN1: u32 = 0x4e80_2800;
pub const ZIP1: u32 = 0x4e80_3800;
pub const UZP2: u32 = 0x4e80_5800;
pub const TRN2: u32 = 0x4e80_6800;
pub const ZIP2: u32 = 0x4e80_7800;
pub const EXT: u32 = 0x6e00_0000;
pub const TBL: u32 = 0x4e00_0000;
pub const TBX: u32 = 0x4e00_1000;

/// A job that one instruction does, in two encodings: for vectors, and for scalar floats.
#[derive(Clone, Copy)]
pub struct Forms(u32, u32);

impl Forms {
    /// The instruction for values of `ty`.
    pub fn on(self, ty: Type) -> u32 {
        sized(if ty.is_vector() { self.0 } else { self.1 }, ty)
    }
}

pub fn float_unary(op: UnaryOp) -> Forms {
    match op {
        UnaryOp::Neg => Forms(0x6ea0_f800, 0x1e21_4000),
        UnaryOp::Abs => Forms(0x4ea0_f800, 0x1e20_c000),
        UnaryOp::Sqrt => Forms(0x6ea1_f800, 0x1e21_c000),
        UnaryOp::Floor => Forms(0x4e21_9800, 0x1e25_4000),
        UnaryOp::Ceil => Forms(0x4ea1_8800, 0x1e24_c000),
        UnaryOp::Trunc => Forms(0x4ea1_9800, 0x1e25_c000),
        UnaryOp::Nearest => Forms(0x4e21_8800, 0x1e24_4000),
        UnaryOp::Not => unreachable!("it is the same for any lanes"),
    }
}

pub fn float_binary(op: BinaryOp) -> Forms {
    match op {
        BinaryOp::Add => Forms(0x4e20_d400, 0x1e20_2800),
        BinaryOp::Sub => Forms(0x4ea0_d400, 0x1e20_3800),
        BinaryOp::Mul => Forms(0x6e20_dc00, 0x1e20_0800),
        BinaryOp::Div => Forms(0x6e20_fc00, 0x1e20_1800),
        BinaryOp::MinOrNan => Forms(0x4ea0_f400, 0x1e20_5800),
        BinaryOp::MaxOrNan => Forms(0x4e20_f400, 0x1e20_4800),
        _ => unreachable!("{op:?} is not legal on floats"),
    }
}

/// A conversion between integers and floats, which saturates and gives 0 for a NaN.
pub fn conversion(conversion: Conversion) -> Forms {
    match conversion {
        Conversion::IntToFloat => Forms(0x4e21_d800, 0x1e22_0000),
        Conversion::UnsignedToFloat => Forms(0x6e21_d800, 0x1e23_0000),
        Conversion::FloatToInt | Conversion::FloatToIntInRange => Forms(0x4ea1_b800, 0x1e38_0000),
        Conversion::FloatToUnsigned => Forms(0x6ea1_b800, 0x1e39_0000),
        _ => unreachable!("{conversion:?} is not between integers and floats"),
    }
}

/// An operation on vectors of integers. Only sums and differences have 64-bit lanes too.
pub fn integer_binary(op: BinaryOp) -> u32 {
    match op {
        BinaryOp::Add => 0x4ea0_8400,
        BinaryOp::Sub => 0x6ea0_8400,
        BinaryOp::Mul => 0x4ea0_9c00,
        BinaryOp::Min => 0x4ea0_6c00,
        BinaryOp::Max => 0x4ea0_6400,
        BinaryOp::MinUnsigned => 0x6ea0_6c00,
        BinaryOp::MaxUnsigned => 0x6ea0_6400,
        _ => unreachable!("{op:?} is not legal on vectors of integers"),
    }
}

/// A comparison of vectors. The instructions are "greater" and "greater or equal", so they take the operands swapped.
pub fn comparison(condition: Condition, float: bool) -> u32 {
    match (condition, float) {
        (Condition::Eq, true) => 0x4e20_e400,
        (Condition::Lt, true) => 0x6ea0_e400,
        (Condition::Le, true) => 0x6e20_e400,
        (Condition::Eq, false) => 0x6ea0_8c00,
        (Condition::Lt, false) => 0x4ea0_3400,
        (Condition::Le, false) => 0x4ea0_3c00,
        (Condition::LtUnsigned, _) => 0x6ea0_3400,
        (Condition::LeUnsigned, _) => 0x6ea0_3c00,
        (Condition::Ne | Condition::Unordered, _) => unreachable!("{condition:?} is not legal on vectors"),
    }
}
