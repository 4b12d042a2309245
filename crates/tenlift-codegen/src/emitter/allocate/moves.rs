//! Moves between registers, the frame and constants. None of them changes the flags.

use super::Allocator;
use crate::emitter::registers::Physical;
use crate::emitter::steps::{Class, Virtual, frame};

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

    /// One of the fixed places at the start of the [`frame`].
    fn fixed_place(&self, position: i32, class: Class) -> Location {
        Location::Frame(position * self.selected.target.vector_bytes as i32, class)
    }

    pub(super) fn transfer(&mut self, to: Location, from: Location) {
        match (to, from) {
            _ if to == from => {}
            (Location::Register(to), Location::Register(from)) => self.assembler.copy(to, from),
            (Location::Register(to), Location::Frame(offset, _)) => self.assembler.reload(to, offset),
            (Location::Frame(offset, _), Location::Register(from)) => self.assembler.spill(offset, from),
            (Location::Register(to), Location::Constant(value)) => {
                self.assembler.materialize(to, &self.selected.registers[value])
            }
            (Location::Frame(_, Class::General), _) => {
                let scratch = Location::Register(self.convention.scratch);
                self.transfer(scratch, from);
                self.transfer(to, scratch);
            }
            (Location::Frame(_, class), _) => {
                let borrowed = Location::Register(Physical::new(class, 0));
                let aside = self.fixed_place(frame::BORROWED, class);
                let moves = [(aside, borrowed), (borrowed, from), (to, borrowed), (borrowed, aside)];
                moves.into_iter().for_each(|(to, from)| self.transfer(to, from));
            }
            (Location::Constant(_), _) => unreachable!("a constant is never written"),
        }
    }
}
