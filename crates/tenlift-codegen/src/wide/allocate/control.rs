//! Where paths part and meet: one of them decides what the registers hold there, and the others are made to agree.

use iced_x86::Code;

use super::liveness::Demand;
use super::moves::Place;
use super::{Allocator, Home, State};
use crate::wide::assemble::{Argument, Label};
use crate::wide::machine::{Class, Flags, Step, View, Virtual};
use crate::wide::registers::{ARGUMENTS, CALLEE_SAVED, Physical, Set};

/// The registers left for passing values in a loop that carries more than fit.
const WORKING_REGISTERS: usize = 3;

/// A loop whose end has not been reached.
pub struct OpenLoop {
    /// The registers at the start of each iteration, and after the last.
    pub head: State,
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
    pub join: Option<State>,
    start: State,
    cold: bool,
    second: Label,
    after: Label,
}

impl Allocator<'_> {
    pub(super) fn enter_loop(&mut self, first: &[(Virtual, Virtual)], skip: Option<Flags>) {
        let demand = self.liveness.loops.remove(&self.position).expect("every loop has been measured");
        let mut head = State::empty();
        for class in [Class::General, Class::Vector] {
            self.deal(class, first, &demand, &mut head);
        }
        let carried = first.iter().filter_map(|&(parameter, _)| self.targets[parameter]).collect();
        self.conform(&head, first);
        let (top, after) = (self.assembler.label(), self.assembler.label());
        if let Some(flags) = skip {
            self.assembler.jump(Some(flags), after);
        }
        if !demand.has_loop {
            self.assembler.align();
        }
        self.assembler.place(top);
        self.resume(head);
        self.loops.push(OpenLoop { head, carried, end: demand.end, top, after });
    }

    /// Decides what the registers of `class` hold at the head of a loop.
    fn deal(&mut self, class: Class, first: &[(Virtual, Virtual)], demand: &Demand, head: &mut State) {
        let all = Set::allocatable(class, &self.machine.target);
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

        // Whatever can stay where it is does so before the others choose. In a crowded loop the values from outside
        // are stored first, so that evicting one costs nothing there.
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
                _ if position >= in_registers => self.settle(head, parameter, None),
                Some(register) => self.settle(head, parameter, Some(register)),
                None => unplaced.push(parameter),
            }
        }
        for parameter in unplaced {
            self.settle(head, parameter, self.spare(head, class));
        }
        for value in homeless {
            head.put(self.spare(head, class).expect("there is room for what is kept"), value, true);
        }
    }

    /// A register that `state` leaves empty, and if possible one that an outer loop has no plans for.
    fn spare(&self, state: &State, class: Class) -> Option<Physical> {
        let free = Set::allocatable(class, &self.machine.target) - state.occupied;
        (free - self.state.occupied - self.carried()).cheapest().or(free.cheapest())
    }

    /// Gives a parameter or a result its register in `state`, or else a home that outlasts its reads.
    fn settle(&mut self, state: &mut State, value: Virtual, register: Option<Physical>) {
        self.targets[value] = register;
        match register {
            Some(register) => state.put(register, value, false),
            None => self.homes[value] = Some(Home { offset: self.new_home(self.class(value)), owned: false }),
        }
    }

    pub(super) fn repeat(&mut self, next: &[(Virtual, Virtual)], again: Flags, results: &[Virtual]) {
        let OpenLoop { mut head, top, after, .. } = self.loops.pop().expect("loops are nested");
        self.conform(&head, next);
        self.assembler.jump(Some(again), top);
        self.assembler.place(after);
        for (&(parameter, _), &result) in next.iter().zip(results) {
            match self.targets[parameter] {
                Some(register) => head.put(register, result, false),
                None => self.homes[result] = self.homes[parameter].take().map(|home| Home { owned: true, ..home }),
            }
        }
        self.resume(head);
    }

    pub(super) fn begin_branch(&mut self, flags: Flags, cold: bool) {
        let (middle, end) = self.liveness.sides[&self.position];
        let (second, after) = (self.assembler.label(), self.assembler.label());
        self.assembler.jump(Some(flags), second);
        self.branches.push(OpenBranch { middle, end, join: None, start: self.state, cold, second, after });
        self.resume(self.state);
    }

    pub(super) fn begin_second_side(&mut self, copies: &[(Virtual, Virtual)]) {
        let &OpenBranch { start, cold, second, after, .. } = self.branches.last().expect("branches are nested");
        let mut join = State::empty();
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
                Some(register) => self.settle(&mut join, result, Some(register)),
                None => unplaced.push(result),
            }
        }
        for result in unplaced {
            let register = self.spare(&join, self.class(result));
            self.settle(&mut join, result, register);
        }
        self.conform(&join, copies);

        if cold {
            self.assembler.place(after);
            self.assembler.begin_cold();
        } else {
            self.assembler.jump(None, after);
        }
        self.assembler.place(second);
        self.branches.last_mut().expect("branches are nested").join = Some(join);
        self.resume(start);
    }

    pub(super) fn end_branch(&mut self, copies: &[(Virtual, Virtual)]) {
        let OpenBranch { join, cold, after, .. } = self.branches.pop().expect("branches are nested");
        let join = join.expect("the first side has ended");
        let returned = matches!(self.machine.steps[self.position as usize - 1], Step::Return(_));
        if !returned {
            self.conform(&join, copies);
        }
        if cold {
            self.assembler.end_cold((!returned).then_some(after));
        } else {
            self.assembler.place(after);
        }
        for &(result, _) in copies {
            self.homes[result] = self.homes[result].map(|home| Home { owned: true, ..home });
        }
        self.resume(join);
    }

    /// Moves everything to where `target` has it, doing `copies` on the way. The current state is then out of date.
    fn conform(&mut self, target: &State, copies: &[(Virtual, Virtual)]) {
        let mut moves = Vec::new();
        let mut copied = Set::EMPTY;
        for &(destination, source) in copies {
            let place = match self.targets[destination] {
                Some(register) => {
                    copied = copied.with(register, true);
                    Place::Register(register)
                }
                None => Place::Frame(self.home(destination), self.class(destination)),
            };
            moves.push((place, self.place_of(source)));
        }
        for (register, value) in target.entries().filter(|entry| !copied.has(entry.0)) {
            moves.push((Place::Register(register), self.place_of(value)));
        }
        for (register, value) in self.state.entries() {
            let wanted_at_home = match target.find(value) {
                Some(there) => target.clean.has(there),
                None => self.is_alive(value),
            };
            if wanted_at_home && !self.state.clean.has(register) {
                moves.push((Place::Frame(self.home(value), register.class()), Place::Register(register)));
            }
        }
        self.used = self.used | target.occupied;
        self.transfer_all(moves);
    }

    pub(super) fn call(&mut self, function: Virtual, arguments: &[Virtual], result: Option<Virtual>) {
        let (mut general, mut vector) = (ARGUMENTS.into_iter(), (0..).map(Physical::vector));
        let mut moves = Vec::new();
        for &argument in arguments {
            let register = if self.class(argument) == Class::General { general.next() } else { vector.next() };
            moves.push((Place::Register(register.expect("a call has few arguments")), self.place_of(argument)));
        }
        moves.push((Place::Register(Physical::R11), self.place_of(function)));
        for register in (self.state.occupied - CALLEE_SAVED).iter() {
            match self.state.holder(register) {
                Some(value) if self.is_alive(value) => self.evict(register),
                _ => self.state.clear(register),
            }
        }
        self.transfer_all(moves);

        // The callee may use the older 128-bit instructions, which are slow while the upper halves hold anything.
        self.assembler.emit(Code::VEX_Vzeroupper, &[]);
        self.needs_frame = true;
        self.assembler.emit(Code::Call_rm64, &[Argument::Register(Physical::R11.named(View::Qword))]);
        match result {
            Some(result) if self.class(result) == Class::Vector => self.put(Physical::vector(0), result, false),
            Some(result) => {
                let register = self.acquire(result);
                self.transfer(Place::Register(register), Place::Register(Physical::RAX));
                self.put(register, result, false);
            }
            None => {}
        }
    }

    pub(super) fn leave(&mut self, status: Virtual) {
        self.transfer(Place::Register(Physical::RAX), self.place_of(status));
        self.assembler.jump(None, self.exit);
    }
}
