//! Loops, branches and calls. Where two paths meet, the registers must hold the same on both. The head of a loop, or
//! the first side of a branch, decides what that is, and the other path ends with the moves that make it so.

use super::liveness::Demand;
use super::moves::Location;
use super::{Allocator, RegisterFile, SpillSlot};
use crate::emitter::assemble::Label;
use crate::emitter::registers::{Physical, Set};
use crate::emitter::steps::{Class, Flags, MachineStep, Virtual};

/// The registers left for passing values in a loop that carries more than fit.
const WORKING_REGISTERS: usize = 3;

/// A loop whose end has not been reached.
pub struct OpenLoop {
    /// The registers at the start of each iteration, and after the last.
    pub head: RegisterFile,
    /// Those of them that hold the loop's parameters.
    pub carried: Set,
    pub end: u32,
    top: Label,
    after: Label,
}

/// A branch whose end has not been reached.
pub struct OpenBranch {
    pub middle: u32,
    pub end: u32,
    /// The registers where the sides meet, once the first side has settled them.
    pub join: Option<RegisterFile>,
    start: RegisterFile,
    cold: bool,
    second: Label,
    after: Label,
}

impl Allocator<'_> {
    pub(super) fn enter_loop(&mut self, first: &[(Virtual, Virtual)], skip: Option<Flags>) {
        let demand = self.liveness.loops.remove(&self.position).expect("every loop has been measured");
        let mut head = RegisterFile::empty();
        for class in Class::ALL {
            self.choose_head(class, first, &demand, &mut head);
        }
        let carried = first.iter().filter_map(|&(parameter, _)| self.targets[parameter]).collect();
        self.move_to(&head, first);
        let (top, after) = (self.assembler.sections().label(), self.assembler.sections().label());
        if let Some(flags) = skip {
            self.assembler.sections().jump(Some(flags), after);
        }
        if !demand.has_loop {
            self.assembler.sections().align();
        }
        self.assembler.sections().place(top);
        self.resume(head);
        self.loops.push(OpenLoop { head, carried, end: demand.end, top, after });
    }

    /// Decides what the registers of `class` hold at the head of a loop.
    fn choose_head(&mut self, class: Class, first: &[(Virtual, Virtual)], demand: &Demand, head: &mut RegisterFile) {
        let all = self.allocatable[class as usize];
        let parameters: Vec<_> = first.iter().copied().filter(|copy| self.class(copy.0) == class).collect();
        let pressure = demand.pressure[class as usize].max(parameters.len());
        let invariants = demand.invariants.iter().map(|&(value, _)| value);
        let mut kept: Vec<Virtual> = invariants.filter(|&value| self.class(value) == class).collect();

        let room = all.count().saturating_sub(pressure);
        let fits = pressure + kept.len() <= all.count() && !demand.has_call;
        if fits {
            let passing = self.state.entries().filter(|&(register, value)| all.has(register) && self.is_alive(value));
            let passing: Vec<_> = passing.map(|(_, value)| value).filter(|value| !kept.contains(value)).collect();
            kept.extend(passing.into_iter().filter(|&value| !self.is_constant(value)));
            kept.truncate(room);
        } else {
            // One register is left for loading the rest.
            kept.truncate(if demand.has_call { 0 } else { room.saturating_sub(1) });
        }

        // Values that are in registers keep them, and the others get what is left. If not everything fits, values from
        // outside are also stored before the loop, so that the loop can take their registers without a store.
        let mut homeless = Vec::new();
        for value in kept {
            match self.register_of(value) {
                Some(register) => head.put(register, value, !fits || self.state.clean.has(register)),
                None => homeless.push(value),
            }
        }
        let in_registers = if pressure <= all.count() { parameters.len() } else { all.count() - WORKING_REGISTERS };
        let mut unplaced = Vec::new();
        for (position, &(parameter, source)) in parameters.iter().enumerate() {
            match self.register_of(source).filter(|&register| !head.occupied.has(register)) {
                _ if position >= in_registers => self.assign(head, parameter, None),
                Some(register) => self.assign(head, parameter, Some(register)),
                None => unplaced.push(parameter),
            }
        }
        for parameter in unplaced {
            self.assign(head, parameter, self.spare(head, class));
        }
        for value in homeless {
            head.put(self.spare(head, class).expect("there is room for what is kept"), value, true);
        }
    }

    /// A register that `state` leaves empty, and if possible one that an outer loop has no plans for.
    fn spare(&self, state: &RegisterFile, class: Class) -> Option<Physical> {
        let free = self.allocatable[class as usize] - state.occupied;
        (free - self.state.occupied - self.carried()).cheapest().or(free.cheapest())
    }

    /// Gives a loop parameter or a branch result `register` in `state`, or else a home of its own to be copied to.
    fn assign(&mut self, state: &mut RegisterFile, value: Virtual, register: Option<Physical>) {
        self.targets[value] = register;
        match register {
            Some(register) => state.put(register, value, false),
            None => self.homes[value] = Some(SpillSlot { offset: self.new_home(self.class(value)), owned: false }),
        }
    }

    pub(super) fn repeat(&mut self, next: &[(Virtual, Virtual)], again: Flags, results: &[Virtual]) {
        let OpenLoop { mut head, top, after, .. } = self.loops.pop().expect("loops are nested");
        self.move_to(&head, next);
        self.assembler.sections().jump(Some(again), top);
        self.assembler.sections().place(after);
        for (&(parameter, _), &result) in next.iter().zip(results) {
            match self.targets[parameter] {
                Some(register) => head.put(register, result, false),
                None => self.homes[result] = self.homes[parameter].take().map(|home| SpillSlot { owned: true, ..home }),
            }
        }
        self.resume(head);
    }

    pub(super) fn begin_branch(&mut self, flags: Flags, cold: bool) {
        let (middle, end) = self.liveness.sides[&self.position];
        let (second, after) = (self.assembler.sections().label(), self.assembler.sections().label());
        self.assembler.sections().jump(Some(flags), second);
        self.branches.push(OpenBranch { middle, end, join: None, start: self.state, cold, second, after });
        self.resume(self.state);
    }

    pub(super) fn begin_second_side(&mut self, copies: &[(Virtual, Virtual)]) {
        let &OpenBranch { start, cold, second, after, .. } = self.branches.last().expect("branches are nested");
        let mut join = RegisterFile::empty();
        for (register, value) in self.state.entries() {
            // The other side should not have to fetch what only this one needed.
            let clean = self.state.clean.has(register);
            if self.is_alive(value) && (cold || !clean || start.find(value).is_some()) {
                join.put(register, value, clean);
            }
        }
        let mut unplaced = Vec::new();
        for &(result, source) in copies {
            match self.register_of(source).filter(|&register| !join.occupied.has(register)) {
                Some(register) => self.assign(&mut join, result, Some(register)),
                None => unplaced.push(result),
            }
        }
        for result in unplaced {
            let register = self.spare(&join, self.class(result));
            self.assign(&mut join, result, register);
        }
        self.move_to(&join, copies);

        if cold {
            self.assembler.sections().place(after);
            self.assembler.sections().begin_cold();
        } else {
            self.assembler.sections().jump(None, after);
        }
        self.assembler.sections().place(second);
        self.branches.last_mut().expect("branches are nested").join = Some(join);
        self.resume(start);
    }

    pub(super) fn end_branch(&mut self, copies: &[(Virtual, Virtual)]) {
        let OpenBranch { join, cold, after, .. } = self.branches.pop().expect("branches are nested");
        let join = join.expect("the first side has ended");
        let returned = matches!(self.selected.steps[self.position as usize - 1], MachineStep::Return(_));
        if !returned {
            self.move_to(&join, copies);
        }
        if cold {
            self.assembler.sections().end_cold((!returned).then_some(after));
        } else {
            self.assembler.sections().place(after);
        }
        for &(result, _) in copies {
            self.homes[result] = self.homes[result].map(|home| SpillSlot { owned: true, ..home });
        }
        self.resume(join);
    }

    /// Moves everything to where `target` has it, doing `copies` on the way. The current state is then out of date.
    fn move_to(&mut self, target: &RegisterFile, copies: &[(Virtual, Virtual)]) {
        let mut moves = Vec::new();
        let mut copied = Set::EMPTY;
        for &(destination, source) in copies {
            let place = match self.targets[destination] {
                Some(register) => {
                    copied = copied.with(register, true);
                    Location::Register(register)
                }
                None => Location::Frame(self.home(destination), self.class(destination)),
            };
            moves.push((place, self.place_of(source)));
        }
        for (register, value) in target.entries().filter(|entry| !copied.has(entry.0)) {
            moves.push((Location::Register(register), self.place_of(value)));
        }
        for (register, value) in self.state.entries() {
            let wanted_at_home = match target.find(value) {
                Some(there) => target.clean.has(there),
                None => self.is_alive(value),
            };
            if wanted_at_home && !self.state.clean.has(register) {
                moves.push((Location::Frame(self.home(value), register.class()), Location::Register(register)));
            }
        }
        self.used = self.used | target.occupied;
        self.transfer_all(moves);
    }

    pub(super) fn call(&mut self, function: Virtual, arguments: &[Virtual], result: Option<Virtual>) {
        let (mut general, mut vector) = (self.convention.arguments.into_iter(), (0..).map(Physical::vector));
        let mut moves = Vec::new();
        for &argument in arguments {
            let register = if self.class(argument) == Class::General { general.next() } else { vector.next() };
            moves.push((Location::Register(register.expect("a call has few arguments")), self.place_of(argument)));
        }
        moves.push((Location::Register(self.convention.callee), self.place_of(function)));
        for register in (self.state.occupied - (self.convention.callee_saved & self.convention.general)).iter() {
            match self.state.holder(register) {
                Some(value) if self.is_alive(value) => self.evict(register),
                _ => self.state.clear(register),
            }
        }
        self.transfer_all(moves);

        self.needs_frame = true;
        self.assembler.call();
        match result {
            Some(result) if self.class(result) == Class::Vector => self.put(Physical::vector(0), result, false),
            Some(result) => {
                let register = self.acquire(result);
                self.transfer(Location::Register(register), Location::Register(self.convention.result));
                self.put(register, result, false);
            }
            None => {}
        }
    }

    pub(super) fn leave(&mut self, status: Virtual) {
        self.transfer(Location::Register(self.convention.result), self.place_of(status));
        self.assembler.sections().jump(None, self.exit);
    }
}
