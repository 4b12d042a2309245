//! Addresses, and which loads may happen in the instruction that uses them.

use super::Selector;
use crate::emitter::steps::Indirect;
use crate::ir::{Address, Extent, Inst, Storage, Value};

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

    /// The address of `value`, if it is such a load, and may happen at the current instruction.
    pub fn repeatable(&self, value: Value, storage: Storage, extent: Extent) -> Option<Address> {
        let load = self.origin(value);
        match *self.in_this_block(load)? {
            Inst::Load { address, storage: stored, extent: loaded, readonly }
                if (stored, loaded) == (storage, extent)
                    && self.function.ty(load).bytes() == self.function.ty(value).bytes()
                    && (readonly || self.facts[load].epoch == self.current.epoch) =>
            {
                Some(address)
            }
            _ => None,
        }
    }

    /// As `repeatable`, if only the current instruction uses the load.
    pub fn foldable(&self, value: Value, storage: Storage, extent: Extent) -> Option<Address> {
        self.used_only_here(self.origin(value)).and(self.repeatable(value, storage, extent))
    }

    pub fn fold_load(&mut self, value: Value, storage: Storage) -> Option<Indirect> {
        self.foldable(value, storage, Extent::All).map(|address| self.memory(address))
    }
}
