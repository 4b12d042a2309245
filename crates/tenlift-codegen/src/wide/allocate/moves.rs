//! Moves between registers, the frame and constants. None of them changes the flags.

use iced_x86::Code::*;

use super::Allocator;
use crate::wide::assemble::Argument;
use crate::wide::machine::{Class, Content, VECTOR_BYTES, View, Virtual, frame};
use crate::wide::registers::Physical;

/// Where a value can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Register(Physical),
    Frame(i32, Class),
    Constant(Virtual),
}

impl Allocator<'_> {
    /// Makes all the moves, each a destination and a source, as if at once.
    pub(super) fn transfer_all(&mut self, mut moves: Vec<(Place, Place)>) {
        moves.retain(|(to, from)| to != from);
        while !moves.is_empty() {
            let (before, mut position) = (moves.len(), 0);
            while let Some(&(to, from)) = moves.get(position) {
                if moves.iter().any(|other| other.1 == to) {
                    position += 1;
                } else {
                    self.transfer(to, from);
                    moves.remove(position);
                }
            }
            if moves.len() == before {
                // Only cycles are left. Setting one value aside opens its cycle, which is done before the next is.
                let blocked = moves[0].0;
                let class = match blocked {
                    Place::Register(register) => register.class(),
                    Place::Frame(_, class) => class,
                    Place::Constant(value) => self.class(value),
                };
                let aside = Place::Frame(frame::CYCLE, class);
                self.needs_frame = true;
                self.transfer(aside, blocked);
                moves.iter_mut().filter(|each| each.1 == blocked).for_each(|each| each.1 = aside);
            }
        }
    }

    pub(super) fn transfer(&mut self, to: Place, from: Place) {
        let whole = |register: Physical| {
            Argument::Register(register.named(if register.class() == Class::General { View::Qword } else { View::Ymm }))
        };
        let load = |register: Physical| {
            if register.class() == Class::General { Mov_r64_rm64 } else { VEX_Vmovaps_ymm_ymmm256 }
        };
        match (to, from) {
            (Place::Register(to), Place::Register(from)) => self.assembler.emit(load(to), &[whole(to), whole(from)]),
            (Place::Register(to), Place::Frame(offset, _)) => {
                self.assembler.emit(load(to), &[whole(to), Argument::frame(offset)])
            }
            (Place::Register(to), Place::Constant(value)) => self.materialize(to, value),
            (Place::Frame(offset, class), Place::Register(from)) => {
                let store = if class == Class::General { Mov_rm64_r64 } else { VEX_Vmovaps_ymmm256_ymm };
                self.assembler.emit(store, &[Argument::frame(offset), whole(from)]);
            }
            (Place::Frame(_, Class::General), _) => {
                self.transfer(Place::Register(Physical::RAX), from);
                self.transfer(to, Place::Register(Physical::RAX));
            }
            (Place::Frame(_, Class::Vector), _) => {
                let (borrowed, aside) =
                    (Place::Register(Physical::vector(0)), Place::Frame(frame::BORROWED, Class::Vector));
                for (to, from) in [(aside, borrowed), (borrowed, from), (to, borrowed), (borrowed, aside)] {
                    self.transfer(to, from);
                }
            }
            (Place::Constant(_), _) => unreachable!("a constant is never written"),
        }
    }

    fn materialize(&mut self, register: Physical, value: Virtual) {
        let named = |view| Argument::Register(register.named(view));
        let assembler = &mut *self.assembler;
        match self.machine.registers[value] {
            Content::Integer(value) => {
                let (code, view) = match value {
                    _ if u32::try_from(value).is_ok() => (Mov_r32_imm32, View::Dword),
                    _ if i32::try_from(value).is_ok() => (Mov_rm64_imm32, View::Qword),
                    _ => (Mov_r64_imm64, View::Qword),
                };
                assembler.emit(code, &[named(view), Argument::Immediate(value)]);
            }
            Content::Frame(offset) => assembler.emit(Lea_r64_m, &[named(View::Qword), Argument::frame(offset)]),
            Content::Function(number) => assembler.emit(Lea_r64_m, &[named(View::Qword), Argument::Function(number)]),
            Content::Bits(ref bits) if **bits == [0; VECTOR_BYTES] => {
                assembler.emit(VEX_Vxorps_xmm_xmm_xmmm128, &[named(View::Xmm); 3])
            }
            Content::Bits(ref bits) if **bits == [u8::MAX; VECTOR_BYTES] => {
                assembler.emit(VEX_Vpcmpeqd_ymm_ymm_ymmm256, &[named(View::Ymm); 3])
            }
            Content::Bits(ref bits) => {
                let source = assembler.constant(bits);
                assembler.emit(VEX_Vmovaps_ymm_ymmm256, &[named(View::Ymm), source]);
            }
            Content::General | Content::Vector => unreachable!("{value} is not a constant"),
        }
    }
}
