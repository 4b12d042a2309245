//! Comparisons, and what takes their results. In the IR a mask is a vector, and here it has a bit for each lane in a
//! register of its own. Each user asks for the form that it needs, and a value is computed in those that were asked for.
//! ```text
//! m = lt a, b;  n = and m, tail;  c = select n, x, y   ->  vcmpltps k1, a, b;  kandw k1, k1, k2;  vblendmps c{k1}, y, x
//! ```

use iced_x86::Code::*;

use crate::emitter::select::{Selector, by_width, width};
use crate::emitter::steps::Operand::{Any, Immediate, Read};
use crate::emitter::steps::Width::{Dword, Mask, Predicate, ZeroingPredicate, Zmm};
use crate::emitter::steps::{Content, Virtual};
use crate::emitter::x86::general::update;
use crate::emitter::x86::tables::{Row, float_predicates};
use crate::ir::{BinaryOp, Condition, Conversion, Inst, UnaryOp, Value};

/// The mask of those of the first `lanes` lanes for which `is_set` holds.
pub(super) fn constant(s: &mut Selector, lanes: u8, is_set: impl Fn(usize) -> bool) -> Virtual {
    s.constant(Content::Mask((0..lanes.into()).map(|lane| u16::from(is_set(lane)) << lane).sum()))
}

/// The vector mask `value` in a mask register.
pub(super) fn in_mask_register(s: &mut Selector, value: Value) -> Virtual {
    let (function, ty) = (s.function, s.function.ty(value));
    match function[value] {
        Inst::Constant(bits) => constant(s, ty.lanes, |_| bits != 0),
        Inst::Lanes(ref lanes) => constant(s, ty.lanes, |lane| lanes[lane] != 0),
        Inst::Convert(Conversion::Bitcast, source) if function.ty(source).lanes == ty.lanes => {
            in_mask_register(s, source)
        }
        // These are the instructions that `define` knows.
        Inst::Compare(..)
        | Inst::Unary(UnaryOp::Not, _)
        | Inst::Binary(BinaryOp::And | BinaryOp::Or | BinaryOp::Xor | BinaryOp::AndNot, ..)
        | Inst::Widen { conversion: Conversion::SignExtend, .. }
        | Inst::Narrow(Conversion::Wrap, ..) => {
            let mask = s.facts[value].mask.expand().unwrap_or_else(|| s.new_mask());
            s.facts[value].mask = mask.into();
            mask
        }
        _ => {
            let (mask, vector) = (s.new_mask(), s.read(value));
            s.define(mask, Mask, by_width(ty, EVEX_Vpmovd2m_kr_zmm, EVEX_Vpmovq2m_kr_zmm), &[vector]);
            mask
        }
    }
}

/// Computes `value` in a mask register, if that is wanted or is the only way. Returns whether no more is needed of it.
pub(super) fn define(s: &mut Selector, value: Value) -> bool {
    let (function, ty) = (s.function, s.function.ty(value));
    let (mask, register) = (s.current.mask.expand(), s.current.register.expand());
    if let Inst::Compare(condition, a, b) = function[value]
        && (ty.is_vector() || function.ty(a).is_float())
    {
        let mask = mask.unwrap_or_else(|| s.new_mask());
        compare(s, mask, condition, a, b);
        match register {
            Some(result) if ty.is_vector() => {
                s.define(result, Zmm, by_width(ty, EVEX_Vpmovm2d_zmm_kr, EVEX_Vpmovm2q_zmm_kr), &[Read(mask, Mask)])
            }
            Some(result) => {
                let bit = s.new_general();
                s.define(bit, Dword, VEX_Kmovw_r32_kr, &[Read(mask, Mask)]);
                s.emit(Neg_rm64, &[update(result, bit)]);
            }
            None => {}
        }
        return true;
    }
    let Some(mask) = mask else { return false };
    // The instructions for eight lanes clear the bits above them.
    let mut bits = |value| Read(in_mask_register(s, value), Mask);
    let (code, sources) = match function[value] {
        Inst::Unary(_, a) => (by_width(ty, VEX_Knotw_kr_kr, VEX_Knotb_kr_kr), vec![bits(a)]),
        Inst::Binary(op, a, b) => {
            let code = match op {
                BinaryOp::And => by_width(ty, VEX_Kandw_kr_kr_kr, VEX_Kandb_kr_kr_kr),
                BinaryOp::Or => by_width(ty, VEX_Korw_kr_kr_kr, VEX_Korb_kr_kr_kr),
                BinaryOp::Xor => by_width(ty, VEX_Kxorw_kr_kr_kr, VEX_Kxorb_kr_kr_kr),
                _ => by_width(ty, VEX_Kandnw_kr_kr_kr, VEX_Kandnb_kr_kr_kr),
            };
            (code, vec![bits(b), bits(a)])
        }
        Inst::Widen { value, high: true, .. } => (VEX_Kshiftrw_kr_kr_imm8, vec![bits(value), Immediate(8)]),
        Inst::Widen { value, high: false, .. } => (VEX_Kmovb_kr_km8, vec![bits(value)]),
        Inst::Narrow(_, low, high) => (VEX_Kunpckbw_kr_kr_kr, vec![bits(high), bits(low)]),
        _ => unreachable!("`{}` is never asked for as a mask", function.describe(value)),
    };
    s.define(mask, Mask, code, &sources);
    register.is_none()
}

fn compare(s: &mut Selector, mask: Virtual, condition: Condition, a: Value, b: Value) {
    let ty = s.function.ty(a);
    let (straight, swapped) = match float_predicates(condition) {
        // For integers, "greater" is "not less or equal", and the same goes for "greater or equal".
        (straight, swapped) if !ty.is_float() => (straight, swapped % 8),
        both => both,
    };
    let (a, b, predicate) = if s.function[a].is_constant() { (b, a, swapped) } else { (a, b, straight) };
    let code = s.tables().code(Row::Compare(condition), ty);
    // The comparison of scalars may be repeated for each of its users, so it folds no load.
    let sources = [s.read(a), if ty.is_vector() { s.operand_of(code, b) } else { s.any(b) }, Immediate(predicate)];
    s.define(mask, Mask, code, &sources);
}

pub(super) fn blend(s: &mut Selector, result: Virtual, mask: Value, a: Value, b: Value) {
    let (function, ty) = (s.function, s.function.ty(a));
    if ty.is_vector() {
        let mask = in_mask_register(s, mask);
        if function.constant(b) == Some(0) {
            return keep(s, result, mask, a);
        }
        let code = by_width(ty, EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32, EVEX_Vblendmpd_zmm_k1z_zmm_zmmm512b64);
        let sources = [s.read(b), s.operand_of(code, a), Read(mask, Predicate)];
        return s.define(result, Zmm, code, &sources);
    }
    let bit = s.new_mask();
    match s.in_this_block(mask) {
        Some(&Inst::Compare(condition, x, y)) if function.ty(x).is_float() => compare(s, bit, condition, x, y),
        _ => {
            let general = s.register(mask);
            s.define(bit, Mask, VEX_Kmovw_kr_r32, &[Read(general, Dword)]);
        }
    }
    let code = by_width(ty, EVEX_Vblendmps_xmm_k1z_xmm_xmmm128b32, EVEX_Vblendmpd_xmm_k1z_xmm_xmmm128b64);
    let sources = [s.read(b), s.any(a), Read(bit, Predicate)];
    s.define(result, width(ty), code, &sources);
}

/// `vector` where `mask` is set, and zero elsewhere.
fn keep(s: &mut Selector, result: Virtual, mask: Virtual, vector: Value) {
    let code = s.tables().code(Row::Load, s.function.ty(vector));
    let sources = [s.operand(vector), Read(mask, ZeroingPredicate)];
    s.define(result, Zmm, code, &sources);
}

/// Does `And` or `Or` of a vector with a comparison as a choice, if that is what they are. It saves making a vector of
/// the mask.
pub(super) fn apply(s: &mut Selector, result: Virtual, op: BinaryOp, a: Value, b: Value) -> bool {
    let (function, ty) = (s.function, s.function.ty(a));
    let compares = |mask| matches!(function[mask], Inst::Compare(..)) && function.ty(mask).lanes == ty.lanes;
    let found = [(a, s.origin(b)), (b, s.origin(a))].into_iter().find(|&(_, mask)| compares(mask));
    let (Some((vector, mask)), BinaryOp::And | BinaryOp::Or) = (found, op) else { return false };
    let mask = in_mask_register(s, mask);
    if op == BinaryOp::And {
        keep(s, result, mask, vector);
    } else {
        let code = by_width(ty, EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32, EVEX_Vblendmpd_zmm_k1z_zmm_zmmm512b64);
        let sources = [s.read(vector), Any(s.lanes(8, |_| u64::MAX), Zmm), Read(mask, Predicate)];
        s.define(result, Zmm, code, &sources);
    }
    true
}

pub(super) fn mask_bits(s: &mut Selector, result: Virtual, mask: Value) {
    let mask = in_mask_register(s, mask);
    s.define(result, Dword, VEX_Kmovw_r32_kr, &[Read(mask, Mask)]);
}
