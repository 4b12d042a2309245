//! Moving lanes about. Any shuffle is one instruction, but the regular ones are quicker or need no table of indices.

use iced_x86::Code::{self, *};

use super::{masks, update};
use crate::emitter::select::{Selector, by_width};
use crate::emitter::steps::Operand::{Any, Immediate, Memory, Read};
use crate::emitter::steps::Virtual;
use crate::emitter::steps::Width::{Predicate, Zmm};
use crate::emitter::x86::patterns::{blocks_alike, fields, groups, in_words};
use crate::emitter::x86::tables::Row;
use crate::ir::{Storage, Value};

pub(super) fn extract(s: &mut Selector, result: Virtual, vector: Value, lane: u8) {
    let (ty, mut rotated) = (s.function.ty(vector), s.register(vector));
    if lane > 0 {
        let sources = [Read(rotated, Zmm), Read(rotated, Zmm), Immediate(i32::from(lane) * by_width(ty, 1, 2))];
        rotated = if ty.is_float() { result } else { s.new_vector() };
        s.define(rotated, Zmm, EVEX_Valignd_zmm_k1z_zmm_zmmm512b32_imm8, &sources);
    }
    // The first lane of a vector of floats is never asked for: it is that vector's register.
    if !ty.is_float() {
        s.leave_vector(result, ty, rotated);
    }
}

/// A broadcast to just one lane.
pub(super) fn insert(s: &mut Selector, result: Virtual, vector: Value, scalar: Value, lane: u8) {
    let ty = s.function.ty(vector);
    let (code, source) = match s.fold_load(scalar, Storage::Lane) {
        Some(memory) => (s.tables().code(Row::LoadBroadcast, ty), Memory(memory)),
        None if ty.is_float() => (s.tables().code(Row::Broadcast, ty), s.any(scalar)),
        None => (by_width(ty, EVEX_Vpbroadcastd_zmm_k1z_r32, EVEX_Vpbroadcastq_zmm_k1z_r64), s.read(scalar)),
    };
    let (vector, mask) = (s.register(vector), masks::constant(s, ty.lanes, |each| each == usize::from(lane)));
    s.emit(code, &[update(result, vector), source, Read(mask, Predicate)]);
}

/// `sources` counts in lanes of which a vector has `sources.len()`.
pub(super) fn shuffle(s: &mut Selector, result: Virtual, a: Value, b: Value, sources: &[u8]) {
    let pattern: [u8; 16] = in_words(sources);
    if a == b || pattern.iter().all(|&source| source / 16 == pattern[0] / 16) {
        let only = s.register(if pattern[0] < 16 { a } else { b });
        return permute(s, result, only, pattern.map(|source| source % 16));
    }
    let (a, b) = (s.register(a), s.register(b));
    if (0..16).all(|lane| usize::from(pattern[lane] % 16) == lane) {
        let mask = masks::constant(s, 16, |lane| pattern[lane] >= 16);
        let sources = [Read(a, Zmm), Any(b, Zmm), Read(mask, Predicate)];
        return s.define(result, Zmm, EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32, &sources);
    }
    for (a, b, pattern) in [(a, b, pattern), (b, a, pattern.map(|source| source ^ 16))] {
        if let Some((code, control)) = two_inputs(pattern) {
            let sources: Vec<_> = [Read(a, Zmm), Any(b, Zmm)].into_iter().chain(control.map(Immediate)).collect();
            return s.define(result, Zmm, code, &sources);
        }
    }
    let indices = s.lanes(4, |lane| pattern[lane].into());
    s.emit(EVEX_Vpermi2ps_zmm_k1z_zmm_zmmm512b32, &[update(result, indices), Read(a, Zmm), Any(b, Zmm)]);
}

/// A shuffle of one vector.
fn permute(s: &mut Selector, result: Virtual, vector: Virtual, pattern: [u8; 16]) {
    let source = Any(vector, Zmm);
    if blocks_alike(&pattern) {
        let control = Immediate(fields([pattern[0], pattern[1], pattern[2], pattern[3]], 2));
        s.define(result, Zmm, EVEX_Vpermilps_zmm_k1z_zmmm512b32_imm8, &[source, control]);
    } else if let Some(blocks) = groups::<4>(&pattern) {
        let sources = [Read(vector, Zmm), source, Immediate(fields(blocks, 2))];
        s.define(result, Zmm, EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8, &sources);
    } else {
        let indices = s.lanes(4, |lane| pattern[lane].into());
        s.define(result, Zmm, EVEX_Vpermps_zmm_k1z_zmm_zmmm512b32, &[Read(indices, Zmm), source]);
    }
}

/// The instruction without a table that does `pattern` with its inputs in order, and its immediate.
fn two_inputs(pattern: [u8; 16]) -> Option<(Code, Option<i32>)> {
    if let Some([a @ 0..4, b @ 0..4, c @ 4..8, d @ 4..8]) = groups(&pattern) {
        return Some((EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8, Some(fields([a, b, c - 4, d - 4], 2))));
    }
    match pattern {
        _ if !blocks_alike(&pattern) => None,
        [0, 16, 1, 17, ..] => Some((EVEX_Vunpcklps_zmm_k1z_zmm_zmmm512b32, None)),
        [2, 18, 3, 19, ..] => Some((EVEX_Vunpckhps_zmm_k1z_zmm_zmmm512b32, None)),
        [a @ 0..4, b @ 0..4, c @ 16..20, d @ 16..20, ..] => {
            Some((EVEX_Vshufps_zmm_k1z_zmm_zmmm512b32_imm8, Some(fields([a, b, c - 16, d - 16], 2))))
        }
        _ => None,
    }
}
