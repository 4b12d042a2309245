//! The tables of the `avx512` tier, and its recipes for arithmetic. The other recipes are in the modules beside this.

mod masks;
mod memory;
mod rows;
mod shuffle;

use iced_x86::Code::*;
use tenlift_core::DotProduct;

use super::tables::Tables;
use crate::emitter::select::{Selector, in_general_register};
use crate::emitter::steps::Operand::{self, Any, Immediate, Memory, Read, Update};
use crate::emitter::steps::Virtual;
use crate::emitter::steps::Width::{Dword, Xmm, Ymm, Zmm};
use crate::ir::BinaryOp::{self, *};
use crate::ir::Conversion::*;
use crate::ir::{Extent, Inst, Storage, Value};

pub static TABLES: Tables = Tables {
    float_vectors: rows::float_vectors,
    integer_vectors: rows::integer_vectors,
    scalars: rows::scalars,
    mul_add: rows::MUL_ADD,
    ones: None,
    recipes,
};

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
                Some(&Inst::Binary(op @ (DotPairs | DotQuads), x, y)) => {
                    let sum = s.register(sum);
                    add_products(s, result, sum, op, x, y);
                    true
                }
                _ => false,
            });
        }
        (&Inst::Binary(DotQuads, a, b), Some(result)) => {
            let zero = s.lanes(8, |_| 0);
            add_products(s, result, zero, DotQuads, a, b)
        }
        (&Inst::Select(mask, a, b), Some(result)) if !in_general_register(ty) => masks::blend(s, result, mask, a, b),
        (&Inst::MaskBits(mask), Some(result)) => masks::mask_bits(s, result, mask),
        (&Inst::Extract(vector, lane), Some(result)) => shuffle::extract(s, result, vector, lane),
        (&Inst::Insert(vector, scalar, lane), Some(result)) => shuffle::insert(s, result, vector, scalar, lane),
        (&Inst::Shuffle(a, b, ref sources), Some(result)) => shuffle::shuffle(s, result, a, b, sources),
        (&Inst::Widen { conversion, value, high }, Some(result)) => shuffle::widen(s, result, conversion, value, high),
        (&Inst::Narrow(conversion, low, high), Some(result)) => shuffle::narrow(s, result, conversion, low, high),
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
        (&Inst::Convert(HalfToFloat, a), Some(result)) => {
            let half = s.enter_vector(a);
            s.define(result, Xmm, EVEX_Vcvtph2ps_xmm_k1z_xmmm64, &[Any(half, Xmm)])
        }
        // The instruction packs its `f16`s side by side, and they are spread over the lanes only if a user needs that.
        (&Inst::Convert(FloatToHalf, a), spread) if ty.is_vector() => {
            let (packed, a) = (s.packed(value), s.read(a));
            s.define(packed, Ymm, EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae, &[a, Immediate(0)]);
            spread.inspect(|&spread| s.define(spread, Zmm, EVEX_Vpmovzxwd_zmm_k1z_ymmm256, &[Any(packed, Ymm)]));
        }
        (&Inst::Convert(FloatToHalf, a), Some(result)) => {
            let a = s.read(a);
            let half = s.temporary(Xmm, EVEX_Vcvtps2ph_xmmm64_k1z_xmm_imm8, &[a, Immediate(0)]);
            s.define(result, Dword, EVEX_Vpextrw_r32_xmm_imm8, &[Read(half, Xmm), Immediate(0)])
        }
        _ => return false,
    }
    true
}

/// `sum` plus the dot products of `a` and `b`, with VNNI.
fn add_products(s: &mut Selector, result: Virtual, sum: Virtual, op: BinaryOp, a: Value, b: Value) {
    let code = if op == DotPairs { EVEX_Vpdpwssd_zmm_k1z_zmm_zmmm512b32 } else { EVEX_Vpdpbusd_zmm_k1z_zmm_zmmm512b32 };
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
