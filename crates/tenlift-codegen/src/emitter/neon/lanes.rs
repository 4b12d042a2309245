//! Moving lanes: to and from memory, between registers, and into lanes of another width.

use super::opcodes::{self, *};
use super::{WHOLE, define, read, temporary, update};
use crate::emitter::select::{Selector, in_general_register};
use crate::emitter::steps::Operand::{Immediate, Memory};
use crate::emitter::steps::Virtual;
use crate::ir::{Address, Conversion, Extent, Inst, Lane, Storage, Type, Value};

/// The bytes that an access moves, which is a power of two.
fn bytes(s: &Selector, ty: Type, storage: Storage, extent: Extent) -> usize {
    let lanes = match extent {
        Extent::First(count) => s.function.constant(count).expect("only a constant number of lanes is legal") as usize,
        _ => ty.lanes.into(),
    };
    lanes * storage.bytes(ty.lane)
}

pub fn load(s: &mut Selector, result: Virtual, ty: Type, address: Address, storage: Storage, extent: Extent) {
    let (memory, general) = (Memory(s.memory(address)), in_general_register(ty));
    let word = match storage {
        Storage::I8 if general => LDRSB,
        Storage::I16 if general => LDRSH,
        _ => opcodes::store(bytes(s, ty, storage, extent), general) | LOAD,
    };
    if general || storage == Storage::Lane {
        return s.define(result, WHOLE, word, &[memory]);
    }
    let extend = if matches!(storage, Storage::I8 | Storage::I16) { SSHLL } else { USHLL };
    let mut narrow = s.temporary(WHOLE, word, &[memory]);
    if storage.bytes(ty.lane) == 1 {
        narrow = temporary(s, extend | 8 << 16, [narrow]);
    }
    define(s, result, extend | 16 << 16, [narrow]);
}

pub fn store(s: &mut Selector, value: Value, address: Address, storage: Storage, extent: Extent) {
    let ty = s.function.ty(value);
    let source = match storage {
        _ if !ty.is_vector() => s.register(value),
        Storage::Lane => s.register(value),
        Storage::I16 | Storage::U16 => halves(s, value),
        Storage::I8 | Storage::U8 => {
            let halves = halves(s, value);
            temporary(s, XTN_TO_BYTES, [halves])
        }
    };
    let (word, memory) = (opcodes::store(bytes(s, ty, storage, extent), in_general_register(ty)), s.memory(address));
    s.emit(word, &[read(source), Memory(memory)]);
}

pub fn prefetch(s: &mut Selector, address: Address) {
    const KEEP_IN_SECOND_LEVEL: i32 = 2;
    let memory = s.memory(address);
    s.emit(PRFM, &[Immediate(KEEP_IN_SECOND_LEVEL), Memory(memory)]);
}

/// The low 16 bits of each lane, side by side.
fn halves(s: &mut Selector, vector: Value) -> Virtual {
    if let Some(memory) = s.fold_load(vector, Storage::U16) {
        return s.temporary(WHOLE, opcodes::store(8, false) | LOAD, &[Memory(memory)]);
    }
    let (word, source) = match s.in_this_block(vector) {
        Some(&Inst::Convert(Conversion::FloatToHalf, floats)) => (FCVTN, s.register(floats)),
        _ => (XTN_TO_HALVES, s.register(vector)),
    };
    temporary(s, word, [source])
}

pub fn convert(s: &mut Selector, result: Virtual, kind: Conversion, a: Value, ty: Type) {
    let (word, source) = match kind {
        Conversion::HalfToFloat => (FCVTL, halves(s, a)),
        Conversion::FloatToHalf => {
            let floats = s.register(a);
            (USHLL | 16 << 16, temporary(s, FCVTN, [floats]))
        }
        _ => (conversion(kind).on(ty), s.register(a)),
    };
    define(s, result, word, [source]);
}

pub fn widen(s: &mut Selector, result: Virtual, kind: Conversion, value: Value, high: bool) {
    let (half, source) = (if high { UPPER } else { 0 }, s.register(value));
    let (word, source) = match kind {
        Conversion::SignExtend => (SSHLL | 32 << 16 | half, source),
        Conversion::ZeroExtend => (USHLL | 32 << 16 | half, source),
        Conversion::Promote => (FCVTL | DOUBLE | half, source),
        _ => (conversion(kind).on(Type::vector(Lane::F64, 16)), temporary(s, SSHLL | 32 << 16 | half, [source])),
    };
    define(s, result, word, [source]);
}

pub fn narrow(s: &mut Selector, result: Virtual, kind: Conversion, low: Value, high: Value) {
    let [low, high] = [low, high].map(|half| s.register(half));
    if kind == Conversion::Wrap {
        return define(s, result, UZP1, [low, high]);
    }
    let low = temporary(s, FCVTN | DOUBLE, [low]);
    update(s, result, low, FCVTN | DOUBLE | UPPER, &[high]);
}

/// The field that gives both the width of a lane and its number.
fn lane_field(ty: Type, lane: u8) -> u32 {
    ((2 * u32::from(lane) + 1) * ty.lane.bytes() as u32) << 16
}

pub fn splat(s: &mut Selector, result: Virtual, scalar: Value) {
    let (ty, scalar) = (s.function.ty(scalar), s.register(scalar));
    define(s, result, lane_field(ty, 0) | if ty.is_float() { DUP } else { DUP_GENERAL }, [scalar]);
}

pub fn extract(s: &mut Selector, result: Virtual, vector: Value, lane: u8) {
    let (ty, vector) = (s.function.ty(vector), s.register(vector));
    let word = match ty.lane {
        Lane::F32 | Lane::F64 => DUP,
        Lane::I32 => UMOV,
        Lane::I64 => UMOV | UPPER,
    };
    define(s, result, word | lane_field(ty, lane), [vector]);
}

pub fn insert(s: &mut Selector, result: Virtual, vector: Value, scalar: Value, lane: u8) {
    let (ty, vector, scalar) = (s.function.ty(vector), s.register(vector), s.register(scalar));
    update(s, result, vector, lane_field(ty, lane) | if ty.is_float() { INS } else { INS_GENERAL }, &[scalar]);
}

/// Each lane keeps its own bit, and the lanes are added up.
pub fn mask_bits(s: &mut Selector, result: Virtual, mask: Value) {
    let sources = [s.register(mask), s.lanes(s.function.ty(mask).lane.bytes(), |lane| 1 << lane)];
    let bits = temporary(s, AND_VECTOR, sources);
    let sum = temporary(s, ADDV, [bits]);
    define(s, result, FMOV_TO_GENERAL, [sum]);
}

/// The shuffles that need no table, with the source of each 32-bit lane among those of their two inputs.
const REGULAR: [(u32, [usize; 4]); 11] = [
    (ZIP1, [0, 4, 1, 5]),
    (ZIP2, [2, 6, 3, 7]),
    (UZP1, [0, 2, 4, 6]),
    (UZP2, [1, 3, 5, 7]),
    (TRN1, [0, 4, 2, 6]),
    (TRN2, [1, 5, 3, 7]),
    (ZIP1 | DOUBLE, [0, 1, 4, 5]),
    (ZIP2 | DOUBLE, [2, 3, 6, 7]),
    (EXT | 4 << 11, [1, 2, 3, 4]),
    (EXT | 8 << 11, [2, 3, 4, 5]),
    (EXT | 12 << 11, [3, 4, 5, 6]),
];

/// `sources` counts in lanes of which a vector has `sources.len()`.
pub fn shuffle(s: &mut Selector, result: Virtual, a: Value, b: Value, sources: &[u8]) {
    // The input, and its 32-bit lane, that a position among the lanes of two inputs stands for.
    let origin = |inputs: [Value; 2], position: usize| (inputs[position / 4], position % 4);
    let parts = 4 / sources.len();
    let wanted = [0, 1, 2, 3].map(|lane| origin([a, b], usize::from(sources[lane / parts]) * parts + lane % parts));
    for inputs in [[a, b], [b, a], [a, a], [b, b]] {
        if let Some(&(word, _)) = REGULAR.iter().find(|(_, pattern)| pattern.map(|at| origin(inputs, at)) == wanted) {
            let sources = inputs.map(|input| s.register(input));
            return define(s, result, word, sources);
        }
    }
    // With an index that is out of range, the second lookup leaves a byte as the first made it.
    let mut lookup = |input: Value| {
        let index = |byte: usize| if wanted[byte / 4].0 == input { wanted[byte / 4].1 * 4 + byte % 4 } else { 0xff };
        [s.register(input), s.lanes(1, |byte| index(byte) as u64)]
    };
    let first = lookup(wanted[0].0);
    let Some(&(other, _)) = wanted.iter().find(|source| source.0 != wanted[0].0) else {
        return define(s, result, TBL, first);
    };
    let second = lookup(other);
    let partial = temporary(s, TBL, first);
    update(s, result, partial, TBX, &second);
}
