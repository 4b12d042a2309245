//! Moves between registers, the frame and constants. None of them changes the flags.

use iced_x86::Code::{self, *};

use super::Allocator;
use crate::ir::{BinaryOp, Lane, Type};
use crate::wide::assemble::Argument;
use crate::wide::registers::Physical;
use crate::wide::steps::{Class, Content, Virtual, Width, frame};
use crate::wide::tables::Row;

/// Where a value can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Register(Physical),
    Frame(i32, Class),
    Constant(Virtual),
}

impl Allocator<'_> {
    /// Makes all the moves, each a destination and a source, as if at once.
    pub(super) fn transfer_all(&mut self, mut moves: Vec<(Location, Location)>) {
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
                    Location::Register(register) => register.class(),
                    Location::Frame(_, class) => class,
                    Location::Constant(value) => self.class(value),
                };
                let aside = self.fixed_place(frame::CYCLE, class);
                self.needs_frame = true;
                self.transfer(aside, blocked);
                moves.iter_mut().filter(|each| each.1 == blocked).for_each(|each| each.1 = aside);
            }
        }
    }

    /// All of a register of `class`.
    pub(super) fn whole(&self, class: Class) -> Width {
        if class == Class::General { Width::Qword } else { Width::vector(self.selected.target.vector_bytes) }
    }

    /// The tier's instruction for `row` on whole vector registers.
    fn code(&self, row: Row) -> Code {
        self.selected.tables.code(row, Type::vector(Lane::I32, self.selected.target.vector_bytes))
    }

    /// One of the fixed places at the start of the [`frame`].
    fn fixed_place(&self, position: i32, class: Class) -> Location {
        Location::Frame(position * self.selected.target.vector_bytes as i32, class)
    }

    pub(super) fn transfer(&mut self, to: Location, from: Location) {
        let whole = |register: Physical| Argument::Register(register.named(self.whole(register.class())));
        let code = |register: Physical, general, row| match register.class() {
            Class::General => general,
            Class::Vector => self.code(row),
        };
        let (code, arguments) = match (to, from) {
            (Location::Register(to), Location::Register(from)) => {
                (code(to, Mov_r64_rm64, Row::Copy), [whole(to), whole(from)])
            }
            (Location::Register(to), Location::Frame(offset, _)) => {
                (code(to, Mov_r64_rm64, Row::Copy), [whole(to), Argument::frame(offset)])
            }
            (Location::Frame(offset, _), Location::Register(from)) => {
                (code(from, Mov_rm64_r64, Row::Spill), [Argument::frame(offset), whole(from)])
            }
            (Location::Register(to), Location::Constant(value)) => return self.materialize(to, value),
            (Location::Frame(_, Class::General), _) => {
                self.transfer(Location::Register(Physical::RAX), from);
                return self.transfer(to, Location::Register(Physical::RAX));
            }
            (Location::Frame(_, Class::Vector), _) => {
                let borrowed = Location::Register(Physical::vector(0));
                let aside = self.fixed_place(frame::BORROWED, Class::Vector);
                let moves = [(aside, borrowed), (borrowed, from), (to, borrowed), (borrowed, aside)];
                return moves.into_iter().for_each(|(to, from)| self.transfer(to, from));
            }
            (Location::Constant(_), _) => unreachable!("a constant is never written"),
        };
        self.assembler.emit(code, &arguments);
    }

    /// Makes the constant `value` in `register`.
    fn materialize(&mut self, register: Physical, value: Virtual) {
        let named = |width| Argument::Register(register.named(width));
        let whole = named(self.whole(register.class()));
        let is_all = |bits: &[u8], byte| bits.iter().all(|&each| each == byte);
        match self.selected.registers[value] {
            Content::Integer(value) => {
                let (code, width) = match value {
                    _ if u32::try_from(value).is_ok() => (Mov_r32_imm32, Width::Dword),
                    _ if i32::try_from(value).is_ok() => (Mov_rm64_imm32, Width::Qword),
                    _ => (Mov_r64_imm64, Width::Qword),
                };
                self.assembler.emit(code, &[named(width), Argument::Immediate(value)]);
            }
            Content::Frame(offset) => self.assembler.emit(Lea_r64_m, &[whole, Argument::frame(offset)]),
            Content::Address(global) => self.assembler.emit(Lea_r64_m, &[whole, Argument::Global(global)]),
            // Writing the low part of a register clears the rest.
            Content::Bits(ref bits) if is_all(bits, 0) => {
                let xor = self.selected.tables.code(Row::Binary(BinaryOp::Xor), Type::F32);
                self.assembler.emit(xor, &[named(Width::Xmm); 3])
            }
            Content::Bits(ref bits) if let Some(ones) = self.selected.tables.ones.filter(|_| is_all(bits, u8::MAX)) => {
                self.assembler.emit(ones, &[whole; 3])
            }
            Content::Bits(ref bits) => {
                let source = self.assembler.constant(bits);
                self.assembler.emit(self.code(Row::Copy), &[whole, source]);
            }
            Content::General | Content::Vector => unreachable!("{value} is not a constant"),
        }
    }
}
