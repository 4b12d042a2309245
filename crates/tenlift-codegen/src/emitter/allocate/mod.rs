//! Gives each virtual register a real one, in one pass that emits as it goes. With two to give, and `a` needed last:
//! ```text
//! vmovups a, [p]   ->  vmovups ymm0, [rdi]
//! vmovups b, [q]       vmovups ymm1, [rsi]
//! vmulps c, b, b       vmovaps [rsp+128], ymm0;  vmulps ymm0, ymm1, ymm1
//! vaddps d, c, b       vaddps ymm0, ymm0, ymm1
//! vaddps e, d, a       vaddps ymm0, ymm0, [rsp+128]
//! ```
//! At the head of a loop the registers are given out anew: first to the loop's own values, then to those that it reads
//! most often. What only passes through waits in memory, so inner loops do not spill. A value that is alive and in no
//! register is always in its *home*, a [`SpillSlot`] in the frame, unless it is a constant.

mod control;
mod liveness;
mod moves;
mod operation;

use cranelift_entity::SecondaryMap;
use cranelift_entity::packed_option::PackedOption;

use self::control::{OpenBranch, OpenLoop};
use self::liveness::Liveness;
use self::moves::Location;
use super::assemble::{Assembler, Frame, Label};
use super::registers::{Convention, Physical, Set};
use super::steps::{Class, MachineStep, Selected, Virtual, frame};

/// Emits the body of `selected`, and returns the frame that it needs.
pub fn allocate(selected: &Selected, convention: &Convention, assembler: &mut dyn Assembler) -> Frame {
    let mut allocator = Allocator {
        selected,
        convention,
        allocatable: convention.allocatable(&selected.target),
        exit: assembler.sections().label(),
        assembler,
        liveness: Liveness::new(selected),
        position: 0,
        state: RegisterFile::empty(),
        residence: SecondaryMap::with_capacity(selected.registers.len()),
        homes: SecondaryMap::new(),
        vacant: Default::default(),
        frame_bytes: selected.frame_bytes,
        needs_frame: selected.frame_bytes > frame::SLOTS * selected.target.vector_bytes as i32,
        used: Set::EMPTY,
        reserved: Set::EMPTY,
        locked: Set::EMPTY,
        loops: Vec::new(),
        branches: Vec::new(),
        targets: SecondaryMap::new(),
    };
    allocator.run();
    let bytes = allocator.needs_frame.then_some(allocator.frame_bytes);
    Frame { bytes, saved: allocator.used & convention.callee_saved, exit: allocator.exit }
}

/// What the registers hold at some point.
#[derive(Clone, Copy)]
struct RegisterFile {
    holders: [PackedOption<Virtual>; Physical::COUNT],
    occupied: Set,
    /// The registers that can be emptied without a store: their values are also in their homes, or are constants.
    clean: Set,
}

impl RegisterFile {
    fn empty() -> RegisterFile {
        RegisterFile { holders: [None.into(); Physical::COUNT], occupied: Set::EMPTY, clean: Set::EMPTY }
    }

    fn holder(&self, register: Physical) -> Option<Virtual> {
        self.holders[register.index()].expand()
    }

    fn put(&mut self, register: Physical, value: Virtual, clean: bool) {
        self.holders[register.index()] = value.into();
        self.occupied = self.occupied.with(register, true);
        self.clean = self.clean.with(register, clean);
    }

    fn clear(&mut self, register: Physical) {
        self.holders[register.index()] = None.into();
        self.occupied = self.occupied.with(register, false);
        self.clean = self.clean.with(register, false);
    }

    fn entries(self) -> impl Iterator<Item = (Physical, Virtual)> {
        self.occupied.iter().filter_map(move |register| Some((register, self.holder(register)?)))
    }

    fn find(&self, value: Virtual) -> Option<Physical> {
        self.occupied.iter().find(|&register| self.holder(register) == Some(value))
    }
}

/// A value's place in the frame.
#[derive(Clone, Copy)]
struct SpillSlot {
    offset: i32,
    /// Whether the place is given up when the value dies. That of a loop's parameter lasts until the loop ends.
    owned: bool,
}

struct Allocator<'a> {
    selected: &'a Selected,
    convention: &'a Convention,
    /// For each class, the registers to give out.
    allocatable: [Set; 3],
    assembler: &'a mut dyn Assembler,
    /// The start of the epilogue.
    exit: Label,
    liveness: Liveness,
    position: u32,
    state: RegisterFile,
    /// The register that each value was last put in. It is still there only if `state` agrees.
    residence: SecondaryMap<Virtual, Option<Physical>>,
    homes: SecondaryMap<Virtual, Option<SpillSlot>>,
    /// For each class, the homes that no value has.
    vacant: [Vec<i32>; 3],
    frame_bytes: i32,
    needs_frame: bool,
    /// Every register that has held anything.
    used: Set,
    reserved: Set,
    /// The registers that the current instruction depends on.
    locked: Set,
    loops: Vec<OpenLoop>,
    branches: Vec<OpenBranch>,
    /// The register that each loop parameter and each result of a branch has been given.
    targets: SecondaryMap<Virtual, Option<Physical>>,
}

impl Allocator<'_> {
    fn run(&mut self) {
        let selected = self.selected;
        for (&parameter, register) in selected.parameters.iter().zip(self.convention.arguments) {
            if self.liveness.last_read(parameter).is_some() {
                self.put(register, parameter, false);
            }
        }
        let reads = std::mem::take(&mut self.liveness.reads);
        let mut rest = reads.as_slice();
        for (position, step) in (0..).zip(&selected.steps) {
            self.position = position;
            let here;
            (here, rest) = rest.split_at(rest.iter().take_while(|read| read.0 == position).count());
            // From here on, liveness answers for the point after this step.
            here.iter().for_each(|&(_, value)| self.liveness.pass(value));
            match step {
                MachineStep::Operation(operation) => self.operation(operation),
                MachineStep::Loop { first, skip } => self.enter_loop(first, *skip),
                MachineStep::Repeat { next, again, results } => self.repeat(next, *again, results),
                MachineStep::If { second, cold } => self.begin_branch(*second, *cold),
                MachineStep::Else(copies) => self.begin_second_side(copies),
                MachineStep::EndIf(copies) => self.end_branch(copies),
                MachineStep::Call { function, arguments, result } => self.call(*function, arguments, *result),
                MachineStep::Return(status) => self.leave(*status),
                MachineStep::Reserve(register, reserve) => self.reserve(*register, *reserve),
            }
            self.locked = Set::EMPTY;
            here.iter().for_each(|&(_, value)| self.release_if_dead(value));
            step.for_each_written(|value| self.release_if_dead(value));
        }
    }

    /// The position of the next read of `value` on the current path, which leaves out the other sides of open branches.
    fn next_read(&self, value: Virtual) -> Option<u32> {
        let mut reads = self.liveness.remaining(value);
        for branch in self.branches.iter().rev().filter(|branch| branch.join.is_none()) {
            if *reads.first()? <= branch.middle {
                break;
            }
            reads = &reads[reads.partition_point(|&position| position <= branch.end)..];
        }
        reads.first().copied()
    }

    fn is_alive(&self, value: Virtual) -> bool {
        self.next_read(value).is_some()
    }

    fn class(&self, value: Virtual) -> Class {
        self.selected.registers[value].class()
    }

    fn is_constant(&self, value: Virtual) -> bool {
        self.selected.registers[value].is_constant()
    }

    fn register_of(&self, value: Virtual) -> Option<Physical> {
        self.residence[value].filter(|&register| self.state.holder(register) == Some(value))
    }

    fn put(&mut self, register: Physical, value: Virtual, clean: bool) {
        self.state.put(register, value, clean);
        self.residence[value] = Some(register);
        self.used = self.used.with(register, true);
    }

    /// Takes `state` as the current one, without the values that are dead.
    fn resume(&mut self, state: RegisterFile) {
        self.state = RegisterFile::empty();
        for (register, value) in state.entries() {
            if self.is_alive(value) {
                self.put(register, value, state.clean.has(register));
            }
        }
    }

    fn release_if_dead(&mut self, value: Virtual) {
        if let Some(register) = self.register_of(value).filter(|_| !self.is_alive(value)) {
            self.state.clear(register);
        }
        if let Some(SpillSlot { offset, owned: true }) = self.homes[value]
            && self.liveness.last_read(value).is_none()
        {
            self.homes[value] = None;
            self.vacant[self.class(value) as usize].push(offset);
        }
    }

    /// Where `value` is kept when it is spilled.
    fn home(&mut self, value: Virtual) -> i32 {
        if let Some(home) = self.homes[value] {
            return home.offset;
        }
        // A loop parameter's next value can be spilled straight to the parameter's home, once that has been read.
        let inherited = self.liveness.destinations[value]
            .filter(|&parameter| self.liveness.is_past(parameter, self.position))
            .and_then(|parameter| self.homes[parameter].filter(|home| !home.owned));
        let home = inherited.unwrap_or_else(|| SpillSlot { offset: self.new_home(self.class(value)), owned: true });
        self.homes[value] = Some(home);
        home.offset
    }

    fn new_home(&mut self, class: Class) -> i32 {
        self.needs_frame = true;
        if self.vacant[class as usize].is_empty() {
            let (start, vector_bytes) = (self.frame_bytes, self.selected.target.vector_bytes);
            let size = if class == Class::Vector { vector_bytes } else { 8 };
            self.frame_bytes += vector_bytes as i32;
            self.vacant[class as usize].extend((start..self.frame_bytes).step_by(size));
        }
        self.vacant[class as usize].pop().expect("the frame has just grown")
    }

    /// The cheapest place to read `value` from.
    fn place_of(&self, value: Virtual) -> Location {
        match self.register_of(value) {
            Some(register) => Location::Register(register),
            None if self.is_constant(value) => Location::Constant(value),
            None => {
                Location::Frame(self.homes[value].expect("a value in no register has a home").offset, self.class(value))
            }
        }
    }

    /// The registers that the innermost loop's parameters have at its head.
    fn carried(&self) -> Set {
        self.loops.last().map_or(Set::EMPTY, |inner| inner.carried)
    }

    /// The register in which `value` would need no move at the end of its block.
    fn preferred(&self, mut value: Virtual) -> Option<Physical> {
        if let Some(register) = self.loops.last().and_then(|inner| inner.head.find(value)) {
            return Some(register);
        }
        loop {
            value = self.liveness.destinations[value]?;
            if let Some(register) = self.targets[value] {
                return Some(register);
            }
        }
    }

    fn free(&self, class: Class) -> Set {
        self.allocatable[class as usize] - self.state.occupied - self.reserved - self.locked
    }

    /// An empty register for `value`, for which another value may have to be spilled.
    fn acquire(&mut self, value: Virtual) -> Physical {
        let free = self.free(self.class(value));
        let spoken_for = self.loops.last().map_or(Set::EMPTY, |inner| inner.head.occupied);
        let preferred = self.preferred(value).filter(|&register| free.has(register));
        let found =
            preferred.or_else(|| [free - spoken_for, free - self.carried(), free].into_iter().find_map(Set::cheapest));
        found.unwrap_or_else(|| {
            let victim = self.victim(self.class(value));
            self.evict(victim);
            victim
        })
    }

    /// The register whose value is needed last. One that needs no store counts as twice as far away.
    fn victim(&self, class: Class) -> Physical {
        let distance = |register: Physical| {
            let value = self.state.holder(register)?;
            let mut next = u64::from(self.next_read(value).unwrap_or(u32::MAX));
            // A value with no more reads in this loop is still needed at its end if the head keeps it in a register.
            if let Some(inner) = self.loops.last().filter(|inner| next >= inner.end.into()) {
                if inner.head.find(value).is_some() {
                    next = inner.end.into();
                } else if self.state.clean.has(register) {
                    next = u32::MAX.into();
                }
            }
            Some((next - u64::from(self.position)) << u32::from(self.state.clean.has(register)))
        };
        let candidates = self.allocatable[class as usize] - self.reserved - self.locked;
        candidates.iter().max_by_key(|&register| distance(register)).expect("no instruction needs every register")
    }

    fn evict(&mut self, register: Physical) {
        if let Some(value) = self.state.holder(register).filter(|_| !self.state.clean.has(register)) {
            let home = Location::Frame(self.home(value), register.class());
            self.transfer(home, Location::Register(register));
        }
        self.state.clear(register);
    }

    fn reserve(&mut self, register: Physical, reserve: bool) {
        self.reserved = self.reserved.with(register, reserve);
        let Some(value) = self.state.holder(register).filter(|_| reserve) else { return };
        if let Some(other) = self.free(register.class()).cheapest() {
            self.transfer(Location::Register(other), Location::Register(register));
            self.put(other, value, self.state.clean.has(register));
            self.state.clear(register);
        } else {
            self.evict(register);
        }
    }
}
