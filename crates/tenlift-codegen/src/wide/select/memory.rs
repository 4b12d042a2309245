//! Loads and stores, and folding a load into the instruction that uses it.

use iced_x86::Code::*;

use super::{Selector, by_width, in_general_register, width};
use crate::ir::{Address, Extent, Inst, Storage, Type, Value};
use crate::wide::steps::Operand::Read;
use crate::wide::steps::Width::{Byte, Dword, Qword, Word};
use crate::wide::steps::{Indirect, Operand, Virtual};
use crate::wide::tables::Row;

impl Selector<'_> {
    pub fn memory(&mut self, address: Address) -> Indirect {
        let Address { base, index, scale, offset } = address;
        let index = index.map(|index| self.register(index));
        if let Inst::SlotAddress(slot) = self.function[base]
            && let Some(offset) = offset.checked_add(self.slots[slot])
        {
            return Indirect { base: None, index, scale, offset };
        }
        Indirect { base: Some(self.register(base)), index, scale, offset }
    }

    /// The address of `value`, if it is a whole load that only the current instruction uses, and may happen there.
    fn foldable(&self, value: Value, storage: Storage) -> Option<Address> {
        let load = self.origin(value);
        match *self.used_only_here(load)? {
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

    pub fn fold_load(&mut self, value: Value, storage: Storage) -> Option<Indirect> {
        self.foldable(value, storage).map(|address| self.memory(address))
    }

    /// `value` for an instruction that can read exactly its bytes from memory.
    pub fn operand(&mut self, value: Value) -> Operand {
        self.fold_load(value, Storage::Lane).map_or_else(|| self.any(value), Operand::Memory)
    }

    /// A load of every lane, or a broadcast.
    pub(super) fn load(&mut self, result: Virtual, ty: Type, address: Address, storage: Storage, extent: Extent) {
        let code = match storage {
            Storage::Lane if in_general_register(ty) => by_width(ty, Mov_r32_rm32, Mov_r64_rm64),
            Storage::Lane if extent == Extent::Broadcast => self.tables.code(Row::LoadBroadcast, ty),
            Storage::Lane => self.tables.code(Row::Load, ty),
            _ if ty.is_vector() => self.tables.code(Row::LoadNarrow(storage), ty),
            Storage::I8 => Movsx_r32_rm8,
            Storage::U8 => Movzx_r32_rm8,
            Storage::I16 => Movsx_r32_rm16,
            Storage::U16 => Movzx_r32_rm16,
        };
        let source = Operand::Memory(self.memory(address));
        self.define(result, width(ty), code, &[source]);
    }

    /// A store of a scalar, or of a whole vector as it is.
    pub(super) fn store(&mut self, value: Value, address: Address, storage: Storage) {
        let ty = self.function.ty(value);
        let general = [(Mov_rm8_r8, Byte), (Mov_rm16_r16, Word), (Mov_rm32_r32, Dword), (Mov_rm64_r64, Qword)];
        let (code, width) = match in_general_register(ty) {
            true => general[storage.bytes(ty.lane).ilog2() as usize],
            false => (self.tables.code(Row::Store, ty), width(ty)),
        };
        let operands = [Operand::Memory(self.memory(address)), Read(self.register(value), width)];
        self.emit(code, &operands);
    }

    pub(super) fn prefetch(&mut self, address: Address) {
        let memory = self.memory(address);
        self.emit(Prefetcht1_m8, &[Operand::Memory(memory)]);
    }
}
