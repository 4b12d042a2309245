//! Loads and stores, and folding a load into the instruction that uses it.

use iced_x86::Code::*;

use super::tables::{self, pick};
use super::{Selector, by_width, in_general_register, view};
use crate::ir::{Address, Extent, Inst, Storage, Type, Value};
use crate::wide::machine::Operand::{Any, Immediate, Read, Update};
use crate::wide::machine::View::{Byte, Dword, Qword, Word, Xmm, Ymm};
use crate::wide::machine::{Memory, Operand, VECTOR_BYTES, Virtual};

const HALF_BYTES: usize = VECTOR_BYTES / 2;

impl Selector<'_> {
    fn memory(&mut self, address: Address) -> Memory {
        let Address { base, index, scale, offset } = address;
        let index = index.map(|index| self.register(index));
        if let Inst::SlotAddress(slot) = self.function[base]
            && let Some(offset) = offset.checked_add(self.slots[slot])
        {
            return Memory { base: None, index, scale, offset };
        }
        Memory { base: Some(self.register(base)), index, scale, offset }
    }

    /// The address of `value`, if it is a whole load that only the current instruction uses, and may happen there.
    fn foldable(&self, value: Value, storage: Storage) -> Option<Address> {
        let load = self.origin(value);
        match *self.private(load)? {
            Inst::Load { address, storage: stored, extent: Extent::All, readonly }
                if stored == storage
                    && self.function.ty(load).bytes() == self.function.ty(value).bytes()
                    && (readonly || self.facts[load].epoch == self.current.epoch) =>
            {
                Some(address)
            }
            _ => None,
        }
    }

    pub(super) fn can_fold(&self, value: Value) -> bool {
        self.foldable(value, Storage::Lane).is_some()
    }

    pub(super) fn fold_load(&mut self, value: Value, storage: Storage) -> Option<Memory> {
        self.foldable(value, storage).map(|address| self.memory(address))
    }

    /// `value` for an instruction that can read exactly its bytes from memory.
    pub(super) fn operand(&mut self, value: Value) -> Operand {
        self.fold_load(value, Storage::Lane).map_or_else(|| self.any(value), Operand::Memory)
    }

    pub(super) fn load(&mut self, result: Virtual, ty: Type, address: Address, storage: Storage, extent: Extent) {
        let memory = self.memory(address);
        let source = Operand::Memory(memory);
        match (extent, tables::extension(storage)) {
            (Extent::First(count), extension) => {
                let bytes = self.count(count) * storage.bytes(ty.lane);
                let Some((extend, _)) = extension else { return self.load_bytes(result, memory, bytes) };
                let narrow = self.new_vector();
                self.load_bytes(narrow, memory, bytes);
                self.define(result, Ymm, extend, &[Any(narrow, Xmm)]);
            }
            (Extent::Masked(mask), _) => {
                let sources = [self.read(mask), source];
                self.define(
                    result,
                    Ymm,
                    by_width(ty, VEX_Vmaskmovps_ymm_ymm_m256, VEX_Vmaskmovpd_ymm_ymm_m256),
                    &sources,
                );
            }
            (Extent::Broadcast, _) => {
                self.define(result, Ymm, by_width(ty, VEX_Vbroadcastss_ymm_m32, VEX_Vbroadcastsd_ymm_m64), &[source])
            }
            (Extent::All, Some((vector, scalar))) => {
                self.define(result, view(ty), if ty.is_vector() { vector } else { scalar }, &[source])
            }
            (Extent::All, None) if in_general_register(ty) => {
                self.define(result, view(ty), by_width(ty, Mov_r32_rm32, Mov_r64_rm64), &[source])
            }
            (Extent::All, None) => self.define(result, view(ty), *pick(&tables::LOAD, ty), &[source]),
        }
    }

    /// Loads from one byte to half a register, and clears the rest.
    fn load_bytes(&mut self, result: Virtual, memory: Memory, bytes: usize) {
        let whole = [(16, VEX_Vmovups_xmm_xmmm128), (8, VEX_Vmovsd_xmm_m64), (4, VEX_Vmovss_xmm_m32)];
        if let Some(&(_, code)) = whole.iter().find(|&&(size, _)| size == bytes) {
            return self.define(result, Xmm, code, &[Operand::Memory(memory)]);
        }
        let (mut vector, mut done) = (self.lanes(8, |_| 0), 0);
        for (size, insert, _) in tables::PIECES.into_iter().filter(|piece| bytes & piece.0 != 0) {
            let next = if done + size == bytes { result } else { self.new_vector() };
            let sources = [Read(vector, Xmm), Operand::Memory(memory.plus(done)), Immediate((done / size) as i32)];
            self.define(next, Xmm, insert, &sources);
            (vector, done) = (next, done + size);
        }
    }

    pub(super) fn store(&mut self, value: Value, address: Address, storage: Storage, extent: Extent) {
        let (ty, memory) = (self.function.ty(value), self.memory(address));
        let (target, width) = (Operand::Memory(memory), storage.bytes(ty.lane));
        let count = if let Extent::First(count) = extent { self.count(count) } else { ty.lanes.into() };
        if in_general_register(ty) {
            let codes = [(Mov_rm8_r8, Byte), (Mov_rm16_r16, Word), (Mov_rm32_r32, Dword), (Mov_rm64_r64, Qword)];
            let ((code, view), value) = (codes[width.ilog2() as usize], self.register(value));
            self.emit(code, &[target, Read(value, view)]);
        } else if let Extent::Masked(mask) = extent {
            let operands = [target, self.read(mask), self.read(value)];
            self.emit(by_width(ty, VEX_Vmaskmovps_m256_ymm_ymm, VEX_Vmaskmovpd_m256_ymm_ymm), &operands);
        } else if storage != Storage::Lane {
            let packed = self.pack(value, width);
            self.store_bytes(packed, memory, count * width);
        } else if extent == Extent::All {
            let value = self.read(value);
            self.emit(*pick(&tables::STORE, ty), &[target, value]);
        } else {
            // Plain stores of pieces are several times faster than a masked one on AMD's processors.
            let (whole, bytes) = (self.register(value), count * width);
            self.store_bytes(whole, memory, bytes.min(HALF_BYTES));
            if bytes > HALF_BYTES {
                let high = self.high_half(whole);
                self.store_bytes(high, memory.plus(HALF_BYTES), bytes - HALF_BYTES);
            }
        }
    }

    /// Stores up to half a register.
    fn store_bytes(&mut self, vector: Virtual, memory: Memory, bytes: usize) {
        let source = Read(vector, Xmm);
        if bytes == HALF_BYTES {
            return self.emit(VEX_Vmovups_xmmm128_xmm, &[Operand::Memory(memory), source]);
        }
        let mut done = 0;
        for (size, _, extract) in tables::PIECES.into_iter().filter(|piece| bytes & piece.0 != 0) {
            let target = Operand::Memory(memory.plus(done));
            match (done, size) {
                (0, 8) => self.emit(VEX_Vmovsd_m64_xmm, &[target, source]),
                (0, 4) => self.emit(VEX_Vmovss_m32_xmm, &[target, source]),
                _ => self.emit(extract, &[target, source, Immediate((done / size) as i32)]),
            }
            done += size;
        }
    }

    /// The instruction clears its mask as it goes, and faults if any two of its registers are the same.
    pub(super) fn gather(&mut self, result: Virtual, ty: Type, address: Address, mask: Option<Value>) {
        let mask = if let Some(mask) = mask { self.register(mask) } else { self.lanes(8, |_| u64::MAX) };
        let operands = [
            Update { result, source: self.lanes(8, |_| 0), view: Ymm, apart: true },
            Operand::Memory(self.memory(address)),
            Update { result: self.new_vector(), source: mask, view: Ymm, apart: true },
        ];
        self.emit(by_width(ty, VEX_Vgatherdps_ymm_vm32y_ymm, VEX_Vgatherqpd_ymm_vm64y_ymm), &operands);
    }

    pub(super) fn prefetch(&mut self, address: Address) {
        let memory = self.memory(address);
        self.emit(Prefetcht1_m8, &[Operand::Memory(memory)]);
    }

    fn count(&self, count: Value) -> usize {
        self.function.constant(count).expect("only a constant number of lanes is legal") as usize
    }
}
