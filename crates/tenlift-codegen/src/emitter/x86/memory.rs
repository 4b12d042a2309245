//! Loads and stores, and folding a load into the instruction that uses it.

use iced_x86::Code::{self, *};

use crate::emitter::select::{Selector, by_width, in_general_register, width};
use crate::emitter::steps::Operand::Read;
use crate::emitter::steps::Width::{Byte, Dword, Qword, Word};
use crate::emitter::steps::{Operand, Virtual};
use crate::emitter::x86::tables::{Row, broadcast_bytes};
use crate::ir::{Address, Extent, Storage, Type, Value};

impl Selector<'_> {
    pub(super) fn can_fold(&self, value: Value, code: Code) -> bool {
        self.foldable(value, Storage::Lane, Extent::All).or(self.foldable_element(value, code)).is_some()
    }

    /// The address of `value`, if it is a broadcast that `code` can make by itself, and had better.
    ///
    /// In a tile, a broadcast has a user for each register of a row. By llvm-mca's models, Zen 4 loses a fifth of its
    /// multipliers' time if all are instructions of their own, and Intel's cores run out of loads if none is. So every
    /// third is made by each of its users.
    fn foldable_element(&self, value: Value, code: Code) -> Option<Address> {
        let (address, load) = (self.repeatable(value, Storage::Lane, Extent::Broadcast)?, self.origin(value));
        let (uses, is_third) = (self.facts[load].uses, self.facts[load].broadcasts_before % 3 == 2);
        let fits = broadcast_bytes(code) == self.function.ty(load).lane.bytes();
        (fits && (uses == 1 || uses <= 4 && is_third)).then_some(address)
    }

    /// As [`Selector::operand`], and with a broadcast folded in if `code` can take one.
    pub fn operand_of(&mut self, code: Code, value: Value) -> Operand {
        match self.foldable_element(value, code) {
            Some(address) => Operand::Element(self.memory(address)),
            None => self.operand(value),
        }
    }

    /// `value` for an instruction that can read exactly its bytes from memory.
    pub fn operand(&mut self, value: Value) -> Operand {
        self.fold_load(value, Storage::Lane).map_or_else(|| self.any(value), Operand::Memory)
    }

    /// A load of every lane, or a broadcast.
    pub(super) fn load(&mut self, result: Virtual, ty: Type, address: Address, storage: Storage, extent: Extent) {
        let code = match storage {
            Storage::Lane if in_general_register(ty) => by_width(ty, Mov_r32_rm32, Mov_r64_rm64),
            Storage::Lane if extent == Extent::Broadcast => self.tables().code(Row::LoadBroadcast, ty),
            Storage::Lane => self.tables().code(Row::Load, ty),
            _ if ty.is_vector() => self.tables().code(Row::LoadNarrow(storage), ty),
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
            false => (self.tables().code(Row::Store, ty), width(ty)),
        };
        let operands = [Operand::Memory(self.memory(address)), Read(self.register(value), width)];
        self.emit(code, &operands);
    }

    pub(super) fn prefetch(&mut self, address: Address) {
        let memory = self.memory(address);
        self.emit(Prefetcht1_m8, &[Operand::Memory(memory)]);
    }
}
