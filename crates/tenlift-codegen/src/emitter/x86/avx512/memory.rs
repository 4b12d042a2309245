//! Loads and stores of some lanes, or of lanes that are narrow in memory. A lane that is masked off never faults.

use iced_x86::Code::{self, *};

use super::masks::{constant, in_mask_register};
use crate::emitter::select::{Selector, by_width};
use crate::emitter::steps::Operand::{Memory, Read, Update};
use crate::emitter::steps::Virtual;
use crate::emitter::steps::Width::{self, Predicate, Xmm, Ymm, ZeroingPredicate, Zmm};
use crate::emitter::x86::tables::Row;
use crate::ir::{Address, Conversion, Extent, Inst, Storage, Type, Value};

/// The load and the store of just the lanes of `extent`, if they make a smaller register. Those need no mask.
fn piece(s: &Selector, ty: Type, storage: Storage, extent: Extent) -> Option<(Width, Code, Code)> {
    let (Storage::Lane, Extent::First(count)) = (storage, extent) else { return None };
    match s.function.constant(count)? as usize * ty.lane.bytes() {
        4 => Some((Xmm, EVEX_Vmovss_xmm_k1z_m32, EVEX_Vmovss_m32_k1_xmm)),
        8 => Some((Xmm, EVEX_Vmovsd_xmm_k1z_m64, EVEX_Vmovsd_m64_k1_xmm)),
        16 => Some((Xmm, EVEX_Vmovups_xmm_k1z_xmmm128, EVEX_Vmovups_xmmm128_k1z_xmm)),
        32 => Some((Ymm, EVEX_Vmovups_ymm_k1z_ymmm256, EVEX_Vmovups_ymmm256_k1z_ymm)),
        _ => None,
    }
}

/// The mask of the lanes of `extent`, unless it has them all.
fn mask_of(s: &mut Selector, ty: Type, extent: Extent) -> Option<Virtual> {
    match extent {
        Extent::First(count) => {
            let count = s.function.constant(count).expect("only a constant number of lanes is legal");
            Some(constant(s, ty.lanes, |lane| lane < count as usize))
        }
        Extent::Masked(mask) => Some(in_mask_register(s, mask)),
        Extent::All | Extent::Broadcast => None,
    }
}

pub(super) fn load(s: &mut Selector, result: Virtual, ty: Type, address: Address, storage: Storage, extent: Extent) {
    let mut sources = vec![Memory(s.memory(address))];
    if let Some((width, code, _)) = piece(s, ty, storage, extent) {
        return s.define(result, width, code, &sources);
    }
    sources.extend(mask_of(s, ty, extent).map(|mask| Read(mask, ZeroingPredicate)));
    // The extension could take the mask itself, but Bochs, which the tier is tested on, then reads every lane.
    let (width, code) = match storage.bytes(ty.lane) {
        1 => (Xmm, EVEX_Vmovdqu8_xmm_k1z_xmmm128),
        2 => (Ymm, EVEX_Vmovdqu16_ymm_k1z_ymmm256),
        _ => return s.define(result, Zmm, s.tables().code(Row::Load, ty), &sources),
    };
    let narrow = s.temporary(width, code, &sources);
    s.define(result, Zmm, s.tables().code(Row::LoadNarrow(storage), ty), &[Read(narrow, width)]);
}

pub(super) fn store(s: &mut Selector, value: Value, address: Address, storage: Storage, extent: Extent) {
    let (ty, memory) = (s.function.ty(value), Memory(s.memory(address)));
    if let Some((width, _, code)) = piece(s, ty, storage, extent) {
        let source = s.register(value);
        return s.emit(code, &[memory, Read(source, width)]);
    }
    let (code, source) = match storage.bytes(ty.lane) {
        1 => (EVEX_Vpmovdb_xmmm128_k1z_zmm, s.read(value)),
        2 if matches!(s.function[value], Inst::Convert(Conversion::FloatToHalf, _)) => {
            (EVEX_Vmovdqu16_ymmm256_k1z_ymm, Read(s.packed(value), Ymm))
        }
        2 => (EVEX_Vpmovdw_ymmm256_k1z_zmm, s.read(value)),
        _ => (s.tables().code(Row::Store, ty), s.read(value)),
    };
    let mut operands = vec![memory, source];
    operands.extend(mask_of(s, ty, extent).map(|mask| Read(mask, Predicate)));
    s.emit(code, &operands);
}

/// The instruction clears its mask as it goes, and faults if its result is in the register of its indices.
pub(super) fn gather(s: &mut Selector, result: Virtual, ty: Type, address: Address, mask: Option<Value>) {
    let mask = if let Some(mask) = mask { in_mask_register(s, mask) } else { constant(s, ty.lanes, |_| true) };
    let operands = [
        Update { result, source: s.lanes(8, |_| 0), width: Zmm, apart: true },
        Memory(s.memory(address)),
        Update { result: s.new_mask(), source: mask, width: Predicate, apart: false },
    ];
    s.emit(by_width(ty, EVEX_Vgatherdps_zmm_k1_vm32z, EVEX_Vgatherqpd_zmm_k1_vm64z), &operands);
}
