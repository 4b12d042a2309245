//! Translates loads and stores of whole values.

use cranelift_codegen::ir::{self as clif, InstBuilder, MemFlagsData, types};

use super::translate::{Translator, clif_type};
use crate::ir::{Address, Extent, Storage, Type, Value};

/// Accesses are in bounds, but a view need not be aligned.
const FLAGS: MemFlagsData = MemFlagsData::new().with_notrap();

impl Translator<'_> {
    pub fn load(&mut self, ty: Type, address: Address, storage: Storage, extent: Extent) -> clif::Value {
        if extent == Extent::Broadcast {
            let element = self.load(ty.element(), address, storage, Extent::All);
            return self.builder.ins().splat(clif_type(ty), element);
        }
        let (pointer, offset) = (self.pointer(address), address.offset);
        let ins = self.builder.ins();
        match (storage, ty.is_vector()) {
            (Storage::Lane, _) => ins.load(clif_type(ty), FLAGS, pointer, offset),
            (Storage::I8, false) => ins.sload8(types::I32, FLAGS, pointer, offset),
            (Storage::U8, false) => ins.uload8(types::I32, FLAGS, pointer, offset),
            (Storage::I16, false) => ins.sload16(types::I32, FLAGS, pointer, offset),
            (Storage::U16, false) => ins.uload16(types::I32, FLAGS, pointer, offset),
            (Storage::I16, true) => ins.sload16x4(FLAGS, pointer, offset),
            (Storage::U16, true) => ins.uload16x4(FLAGS, pointer, offset),
            (Storage::I8 | Storage::U8, true) => {
                let packed = ins.load(types::I32, FLAGS, pointer, offset);
                let packed = self.builder.ins().scalar_to_vector(types::I32X4, packed);
                let bytes = self.cast(types::I8X16, packed);
                (0..2).fold(bytes, |narrow, _| match storage {
                    Storage::I8 => self.builder.ins().swiden_low(narrow),
                    _ => self.builder.ins().uwiden_low(narrow),
                })
            }
        }
    }

    pub fn store(&mut self, value: Value, address: Address, storage: Storage) {
        let ty = self.source.ty(value);
        let (mut value, pointer) = (self.value(value), self.pointer(address));
        let bytes = storage.bytes(ty.lane);
        if storage != Storage::Lane && ty.is_vector() {
            let packed = self.pack(value, bytes);
            let packed = self.cast(if bytes == 1 { types::I32X4 } else { types::I64X2 }, packed);
            value = self.builder.ins().extractlane(packed, 0);
        } else if storage != Storage::Lane {
            value = self.builder.ins().ireduce(if bytes == 1 { types::I8 } else { types::I16 }, value);
        }
        self.builder.ins().store(FLAGS, value, pointer, address.offset);
    }

    /// A vector that starts with the low `bytes` of each 32-bit lane of `value`.
    fn pack(&mut self, value: clif::Value, bytes: usize) -> clif::Value {
        // On x86-64, an arbitrary shuffle of bytes takes SSSE3.
        if !self.is_x86() || self.isa.has_x86_pshufb_lowering() {
            return self.shuffle_bytes(value, value, std::array::from_fn(|at| (at / bytes % 4 * 4 + at % bytes) as u8));
        }
        // Narrowing saturates, so each lane is first brought into range.
        let unused = 32 - 8 * bytes as i64;
        let count = self.builder.ins().iconst(types::I32, unused);
        let raised = self.builder.ins().ishl(value, count);
        let extended = self.builder.ins().sshr(raised, count);
        let halves = self.builder.ins().snarrow(extended, extended);
        if bytes == 1 { self.builder.ins().snarrow(halves, halves) } else { halves }
    }

    /// `address` less its offset, in the form that Cranelift folds into an addressing mode.
    fn pointer(&mut self, address: Address) -> clif::Value {
        let base = self.value(address.base);
        let Some(index) = address.index else { return base };
        let mut distance = self.value(index);
        if address.scale > 1 {
            distance = self.builder.ins().ishl_imm_u(distance, i64::from(address.scale.ilog2()));
        }
        self.builder.ins().iadd(base, distance)
    }
}
