//! Loads and stores of less than a whole register: its first few lanes, or lanes that are narrow in memory.

use iced_x86::Code::{self, *};

use super::shuffle::pack;
use crate::emitter::select::{Selector, by_width};
use crate::emitter::steps::Operand::{Any, Immediate, Read};
use crate::emitter::steps::Width::{Xmm, Ymm};
use crate::emitter::steps::{Indirect, Operand, Virtual};
use crate::emitter::x86::tables::Row;
use crate::ir::{Address, Extent, Storage, Type, Value};

/// The bytes in an `xmm` register.
const HALF_BYTES: usize = 16;

/// For pieces of 8, 4, 2 and 1 bytes: the instructions that insert one from memory and extract one to memory.
const PIECES: [(usize, Code, Code); 4] = [
    (8, VEX_Vpinsrq_xmm_xmm_rm64_imm8, VEX_Vpextrq_rm64_xmm_imm8),
    (4, VEX_Vpinsrd_xmm_xmm_rm32_imm8, VEX_Vpextrd_rm32_xmm_imm8),
    (2, VEX_Vpinsrw_xmm_xmm_r32m16_imm8, VEX_Vpextrw_r32m16_xmm_imm8),
    (1, VEX_Vpinsrb_xmm_xmm_r32m8_imm8, VEX_Vpextrb_r32m8_xmm_imm8),
];

fn count(s: &Selector, count: Value) -> usize {
    s.function.constant(count).expect("only a constant number of lanes is legal") as usize
}

pub(super) fn load_first(
    s: &mut Selector,
    result: Virtual,
    ty: Type,
    address: Address,
    storage: Storage,
    lanes: Value,
) {
    let (memory, bytes) = (s.memory(address), count(s, lanes) * storage.bytes(ty.lane));
    let loaded = if storage == Storage::Lane { result } else { s.new_vector() };
    load_bytes(s, loaded, memory, bytes);
    if loaded != result {
        s.define(result, Ymm, s.tables().code(Row::LoadNarrow(storage), ty), &[Any(loaded, Xmm)]);
    }
}

/// Loads from one byte to half a register, and clears the rest.
fn load_bytes(s: &mut Selector, result: Virtual, memory: Indirect, bytes: usize) {
    let whole = [(16, VEX_Vmovups_xmm_xmmm128), (8, VEX_Vmovsd_xmm_m64), (4, VEX_Vmovss_xmm_m32)];
    if let Some(&(_, code)) = whole.iter().find(|&&(size, _)| size == bytes) {
        return s.define(result, Xmm, code, &[Operand::Memory(memory)]);
    }
    let (mut vector, mut done) = (s.lanes(8, |_| 0), 0);
    for (size, insert, _) in PIECES.into_iter().filter(|piece| bytes & piece.0 != 0) {
        let next = if done + size == bytes { result } else { s.new_vector() };
        let sources = [Read(vector, Xmm), Operand::Memory(memory.plus(done)), Immediate((done / size) as i32)];
        s.define(next, Xmm, insert, &sources);
        (vector, done) = (next, done + size);
    }
}

pub(super) fn store(s: &mut Selector, value: Value, address: Address, storage: Storage, extent: Extent) {
    let (ty, memory) = (s.function.ty(value), s.memory(address));
    let lanes = match extent {
        Extent::Masked(mask) => {
            let operands = [Operand::Memory(memory), s.read(mask), s.read(value)];
            return s.emit(by_width(ty, VEX_Vmaskmovps_m256_ymm_ymm, VEX_Vmaskmovpd_m256_ymm_ymm), &operands);
        }
        Extent::First(lanes) => count(s, lanes),
        Extent::All | Extent::Broadcast => ty.lanes.into(),
    };
    // Plain stores of pieces are several times faster than a masked one on AMD's processors.
    let size = storage.bytes(ty.lane);
    let (whole, bytes) =
        (if storage == Storage::Lane { s.register(value) } else { pack(s, value, size) }, lanes * size);
    store_bytes(s, whole, memory, bytes.min(HALF_BYTES));
    if bytes > HALF_BYTES {
        let high = s.high_half(whole);
        store_bytes(s, high, memory.plus(HALF_BYTES), bytes - HALF_BYTES);
    }
}

/// Stores up to half a register.
fn store_bytes(s: &mut Selector, vector: Virtual, memory: Indirect, bytes: usize) {
    let source = Read(vector, Xmm);
    if bytes == HALF_BYTES {
        return s.emit(VEX_Vmovups_xmmm128_xmm, &[Operand::Memory(memory), source]);
    }
    let mut done = 0;
    for (size, _, extract) in PIECES.into_iter().filter(|piece| bytes & piece.0 != 0) {
        let target = Operand::Memory(memory.plus(done));
        match (done, size) {
            (0, 8) => s.emit(VEX_Vmovsd_m64_xmm, &[target, source]),
            (0, 4) => s.emit(VEX_Vmovss_m32_xmm, &[target, source]),
            _ => s.emit(extract, &[target, source, Immediate((done / size) as i32)]),
        }
        done += size;
    }
}
