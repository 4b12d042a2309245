//! Moving lanes about. Most AVX2 shuffles stay within each 128-bit half, and those that cross cost more.

use iced_x86::Code::{self, *};

use crate::emitter::select::{Selector, by_width};
use crate::emitter::steps::Operand::{Any, Immediate, Read};
use crate::emitter::steps::Virtual;
use crate::emitter::steps::Width::{Dword, Qword, Xmm, Ymm};
use crate::emitter::x86::patterns::{blocks_alike, fields, groups, in_words};
use crate::ir::{Conversion, Inst, Value};

/// The source of each 32-bit lane: below 8 from the first vector, and from there on from the second.
type Permutation = [u8; 8];

pub(super) fn extract(s: &mut Selector, result: Virtual, vector: Value, lane: u8) {
    let (ty, whole) = (s.function.ty(vector), s.register(vector));
    let (high, position) = (lane >= ty.lanes / 2, i32::from(lane % (ty.lanes / 2)));
    if ty.is_float() && position == 0 {
        return s.define(result, Xmm, VEX_Vextractf128_xmmm128_ymm_imm8, &[Read(whole, Ymm), Immediate(high.into())]);
    }
    let half = if high { s.high_half(whole) } else { whole };
    if ty.is_float() {
        let code = by_width(ty, VEX_Vpermilps_xmm_xmmm128_imm8, VEX_Vpermilpd_xmm_xmmm128_imm8);
        s.define(result, Xmm, code, &[Any(half, Xmm), Immediate(position)]);
    } else if position == 0 {
        s.leave_vector(result, ty, half);
    } else {
        let code = by_width(ty, VEX_Vpextrd_rm32_xmm_imm8, VEX_Vpextrq_rm64_xmm_imm8);
        s.define(result, by_width(ty, Dword, Qword), code, &[Read(half, Xmm), Immediate(position)]);
    }
}

pub(super) fn insert(s: &mut Selector, result: Virtual, vector: Value, scalar: Value, lane: u8) {
    let everywhere = s.new_vector();
    s.splat(everywhere, scalar);
    let (chosen, vector) = (by_width(s.function.ty(scalar), 1 << lane, 3 << (2 * lane)), s.read(vector));
    s.define(result, Ymm, VEX_Vblendps_ymm_ymm_ymmm256_imm8, &[vector, Any(everywhere, Ymm), Immediate(chosen)]);
}

/// The low `width` bytes of each 32-bit lane, side by side.
pub(super) fn pack(s: &mut Selector, vector: Value, width: usize) -> Virtual {
    if width == 2 && matches!(s.function[vector], Inst::Convert(Conversion::FloatToHalf, _)) {
        return s.packed(vector);
    }
    // Each half moves its bytes to where they belong in the result and clears the rest.
    let control = s.lanes(1, |byte| {
        let (half, lane) = (byte / 16, byte % 16 / width);
        if lane / 4 == half { (lane % 4 * 4 + byte % width) as u64 } else { 0x80 }
    });
    let vector = s.read(vector);
    let spread = s.temporary(Ymm, VEX_Vpshufb_ymm_ymm_ymmm256, &[vector, Any(control, Ymm)]);
    let high = s.high_half(spread);
    s.temporary(Xmm, VEX_Vpor_xmm_xmm_xmmm128, &[Read(spread, Xmm), Any(high, Xmm)])
}

/// `sources` counts in lanes of which a vector has `sources.len()`.
pub(super) fn shuffle(s: &mut Selector, result: Virtual, a: Value, b: Value, sources: &[u8]) {
    let pattern: Permutation = in_words(sources);
    let within = pattern.map(|source| source % 8);
    if a == b || pattern.iter().all(|&source| source / 8 == pattern[0] / 8) {
        let only = s.register(if pattern[0] < 8 { a } else { b });
        return permute(s, result, only, within);
    }
    let (a, b) = (s.register(a), s.register(b));
    for (a, b, pattern) in [(a, b, pattern), (b, a, pattern.map(|source| source ^ 8))] {
        if let Some((code, control)) = two_inputs(pattern) {
            let second = Any(b, if code == VEX_Vinsertf128_ymm_ymm_xmmm128_imm8 { Xmm } else { Ymm });
            let sources: Vec<_> = [Read(a, Ymm), second].into_iter().chain(control.map(Immediate)).collect();
            return s.define(result, Ymm, code, &sources);
        }
    }
    // Taking every other lane is one shuffle within the halves, and then a swap of the middle quarters.
    const MIDDLE_SWAPPED: Permutation = [0, 1, 4, 5, 2, 3, 6, 7];
    if let Some((code @ (VEX_Vshufps_ymm_ymm_ymmm256_imm8 | VEX_Vshufpd_ymm_ymm_ymmm256_imm8), Some(control))) =
        two_inputs(MIDDLE_SWAPPED.map(|lane| pattern[usize::from(lane)]))
    {
        let mixed = s.temporary(Ymm, code, &[Read(a, Ymm), Any(b, Ymm), Immediate(control)]);
        return permute(s, result, mixed, MIDDLE_SWAPPED);
    }
    let [a, b] = [(a, 0), (b, 1)].map(|(vector, input)| {
        if (0..8).all(|lane| pattern[lane] / 8 != input || usize::from(within[lane]) == lane) {
            return vector;
        }
        let moved = s.new_vector();
        permute(s, moved, vector, within);
        moved
    });
    let chosen = Immediate(fields(pattern.map(|source| source / 8), 1));
    s.define(result, Ymm, VEX_Vblendps_ymm_ymm_ymmm256_imm8, &[Read(a, Ymm), Any(b, Ymm), chosen]);
}

/// A shuffle of one vector.
fn permute(s: &mut Selector, result: Virtual, vector: Virtual, pattern: Permutation) {
    let source = Any(vector, Ymm);
    if blocks_alike(&pattern) {
        let control = Immediate(fields([pattern[0], pattern[1], pattern[2], pattern[3]], 2));
        s.define(result, Ymm, VEX_Vpermilps_ymm_ymmm256_imm8, &[source, control]);
    } else if let Some([low, high]) = groups(&pattern) {
        let control = Immediate(fields([low, high], 4));
        s.define(result, Ymm, VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, &[Read(vector, Ymm), source, control]);
    } else if pattern == [0; 8] {
        s.define(result, Ymm, VEX_Vpbroadcastd_ymm_xmmm32, &[Any(vector, Xmm)]);
    } else if (0..8).all(|lane| usize::from(pattern[lane]) / 4 == lane / 4) {
        let control = s.lanes(4, |lane| pattern[lane].into());
        s.define(result, Ymm, VEX_Vpermilps_ymm_ymm_ymmm256, &[Read(vector, Ymm), Any(control, Ymm)]);
    } else if let Some(quarters) = groups::<4>(&pattern) {
        s.define(result, Ymm, VEX_Vpermpd_ymm_ymmm256_imm8, &[source, Immediate(fields(quarters, 2))]);
    } else {
        let control = s.lanes(4, |lane| pattern[lane].into());
        s.define(result, Ymm, VEX_Vpermps_ymm_ymm_ymmm256, &[Read(control, Ymm), source]);
    }
}

/// The one instruction that does `pattern` with its inputs in order, and its immediate.
fn two_inputs(pattern: Permutation) -> Option<(Code, Option<i32>)> {
    if (0..8).all(|lane| usize::from(pattern[lane] % 8) == lane) {
        return Some((VEX_Vblendps_ymm_ymm_ymmm256_imm8, Some(fields(pattern.map(|source| source / 8), 1))));
    }
    match (pattern, groups(&pattern), groups(&pattern)) {
        ([0, 8, 1, 9, 4, 12, 5, 13], ..) => Some((VEX_Vunpcklps_ymm_ymm_ymmm256, None)),
        ([2, 10, 3, 11, 6, 14, 7, 15], ..) => Some((VEX_Vunpckhps_ymm_ymm_ymmm256, None)),
        (_, Some([0, 2]), _) => Some((VEX_Vinsertf128_ymm_ymm_xmmm128_imm8, Some(1))),
        (_, Some(halves @ [0 | 1, _]), _) => Some((VEX_Vperm2f128_ymm_ymm_ymmm256_imm8, Some(fields(halves, 4)))),
        (_, _, Some(quarters @ [0 | 1, 4 | 5, 2 | 3, 6 | 7])) => {
            Some((VEX_Vshufpd_ymm_ymm_ymmm256_imm8, Some(fields(quarters.map(|source| source % 2), 1))))
        }
        ([a @ 0..4, b @ 0..4, c @ 8..12, d @ 8..12, ..], ..) if blocks_alike(&pattern) => {
            Some((VEX_Vshufps_ymm_ymm_ymmm256_imm8, Some(fields([a, b, c - 8, d - 8], 2))))
        }
        _ => None,
    }
}
