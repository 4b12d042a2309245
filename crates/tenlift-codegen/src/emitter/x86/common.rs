//! The instructions that the x86 tiers share. Each has one mnemonic, and a form for each encoding and width. A tier has
//! the instruction if there is a form in its encoding, so only AVX-512 has `vpabsq`, for example.

use std::sync::LazyLock;

use iced_x86::Code;
use iced_x86::EncodingKind::{self, EVEX, VEX};
use iced_x86::Mnemonic::{self, *};

use super::tables::Row::{self, Binary, Compare, Convert, LoadNarrow, MulLowHalves, Unary};
use crate::ir::BinaryOp::{self, DotPairs, DotSmallQuads, Max, MaxUnsigned, Min, MinUnsigned, ShrUnsigned};
use crate::ir::Conversion::{Demote, FloatToIntInRange, IntToFloat, Promote, UnsignedToFloat};
use crate::ir::{Storage, Type, UnaryOp};

/// The form of `mnemonic` in `encoding` for a `ty`: the widest for a vector, and the narrowest for a scalar.
pub fn form(encoding: EncodingKind, mnemonic: Mnemonic, ty: Type) -> Option<Code> {
    static FORMS: LazyLock<Vec<[Option<[Code; 2]>; 2]>> = LazyLock::new(|| {
        let mut forms = vec![[None; 2]; Mnemonic::values().len()];
        // The forms of an instruction are listed from the narrowest to the widest.
        for code in Code::values().filter(|code| matches!(code.encoding(), VEX | EVEX)) {
            forms[code.mnemonic() as usize][usize::from(code.encoding() == EVEX)].get_or_insert([code; 2])[1] = code;
        }
        forms
    });
    Some(FORMS[mnemonic as usize][usize::from(encoding == EVEX)]?[usize::from(ty.is_vector())])
}

/// The mnemonic for `row` whose result is a `ty`, or `INVALID` if the tiers have none in common.
pub fn mnemonic(row: Row, ty: Type) -> Mnemonic {
    match ty.is_float() {
        true => floats(row)[column(ty)],
        false if ty.is_vector() => integer_vectors(row)[column(ty)],
        false => INVALID,
    }
}

/// The tables are for vectors with 32-bit and with 64-bit lanes, and then for such scalars.
fn column(ty: Type) -> usize {
    2 * usize::from(!ty.is_vector()) + usize::from(ty.lane.bytes() == 8)
}

fn floats(row: Row) -> [Mnemonic; 4] {
    match row {
        Unary(UnaryOp::Sqrt) => [Vsqrtps, Vsqrtpd, Vsqrtss, Vsqrtsd],
        Binary(BinaryOp::Add) => [Vaddps, Vaddpd, Vaddss, Vaddsd],
        Binary(BinaryOp::Sub) => [Vsubps, Vsubpd, Vsubss, Vsubsd],
        Binary(BinaryOp::Mul) => [Vmulps, Vmulpd, Vmulss, Vmulsd],
        Binary(BinaryOp::Div) => [Vdivps, Vdivpd, Vdivss, Vdivsd],
        Binary(Min) => [Vminps, Vminpd, Vminss, Vminsd],
        Binary(Max) => [Vmaxps, Vmaxpd, Vmaxss, Vmaxsd],
        Binary(BinaryOp::And) => [Vandps, Vandpd, Vandps, Vandpd],
        Binary(BinaryOp::Or) => [Vorps, Vorpd, Vorps, Vorpd],
        Binary(BinaryOp::Xor) => [Vxorps, Vxorpd, Vxorps, Vxorpd],
        Binary(BinaryOp::AndNot) => [Vandnps, Vandnpd, Vandnps, Vandnpd],
        Compare(_) => [Vcmpps, Vcmppd, Vcmpss, Vcmpsd],
        Convert(IntToFloat, _) => [Vcvtdq2ps, Vcvtqq2pd, INVALID, INVALID],
        // Bochs, which AVX-512 is tested on, misrounds `vcvtuqq2pd`, so that rare conversion is made from others.
        Convert(UnsignedToFloat, _) => [Vcvtudq2ps, INVALID, INVALID, INVALID],
        Convert(Demote | Promote, _) => [INVALID, INVALID, Vcvtsd2ss, Vcvtss2sd],
        _ => [INVALID; 4],
    }
}

fn integer_vectors(row: Row) -> [Mnemonic; 2] {
    match row {
        Unary(UnaryOp::Abs) => [Vpabsd, Vpabsq],
        Binary(BinaryOp::Add) => [Vpaddd, Vpaddq],
        Binary(BinaryOp::Sub) => [Vpsubd, Vpsubq],
        Binary(BinaryOp::Mul) => [Vpmulld, Vpmullq],
        Binary(Min) => [Vpminsd, Vpminsq],
        Binary(Max) => [Vpmaxsd, Vpmaxsq],
        Binary(MinUnsigned) => [Vpminud, Vpminuq],
        Binary(MaxUnsigned) => [Vpmaxud, Vpmaxuq],
        Binary(BinaryOp::Shl) => [Vpsllvd, Vpsllvq],
        Binary(BinaryOp::Shr) => [Vpsravd, Vpsravq],
        Binary(ShrUnsigned) => [Vpsrlvd, Vpsrlvq],
        Binary(BinaryOp::Lookup) => [Vpermd, INVALID],
        Binary(DotPairs) => [Vpmaddwd, INVALID],
        Binary(DotSmallQuads) => [Vpmaddubsw, INVALID],
        MulLowHalves => [INVALID, Vpmuludq],
        Convert(FloatToIntInRange, _) => [Vcvttps2dq, Vcvttpd2qq],
        LoadNarrow(Storage::I8) => [Vpmovsxbd, INVALID],
        LoadNarrow(Storage::U8) => [Vpmovzxbd, INVALID],
        LoadNarrow(Storage::I16) => [Vpmovsxwd, INVALID],
        LoadNarrow(Storage::U16) => [Vpmovzxwd, INVALID],
        _ => [INVALID; 2],
    }
}

/// The 132, 213 and 231 orders of the fused multiply-add, in which the product or the addend may be negated.
pub fn mul_add(minus_product: bool, minus_addend: bool, ty: Type) -> [Mnemonic; 3] {
    let orders = match (minus_product, minus_addend) {
        (false, false) => [
            [Vfmadd132ps, Vfmadd132pd, Vfmadd132ss, Vfmadd132sd],
            [Vfmadd213ps, Vfmadd213pd, Vfmadd213ss, Vfmadd213sd],
            [Vfmadd231ps, Vfmadd231pd, Vfmadd231ss, Vfmadd231sd],
        ],
        (false, true) => [
            [Vfmsub132ps, Vfmsub132pd, Vfmsub132ss, Vfmsub132sd],
            [Vfmsub213ps, Vfmsub213pd, Vfmsub213ss, Vfmsub213sd],
            [Vfmsub231ps, Vfmsub231pd, Vfmsub231ss, Vfmsub231sd],
        ],
        (true, false) => [
            [Vfnmadd132ps, Vfnmadd132pd, Vfnmadd132ss, Vfnmadd132sd],
            [Vfnmadd213ps, Vfnmadd213pd, Vfnmadd213ss, Vfnmadd213sd],
            [Vfnmadd231ps, Vfnmadd231pd, Vfnmadd231ss, Vfnmadd231sd],
        ],
        (true, true) => [
            [Vfnmsub132ps, Vfnmsub132pd, Vfnmsub132ss, Vfnmsub132sd],
            [Vfnmsub213ps, Vfnmsub213pd, Vfnmsub213ss, Vfnmsub213sd],
            [Vfnmsub231ps, Vfnmsub231pd, Vfnmsub231ss, Vfnmsub231sd],
        ],
    };
    orders.map(|order| order[column(ty)])
}
