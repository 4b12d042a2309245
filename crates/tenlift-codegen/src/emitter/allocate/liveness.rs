//! Where each virtual register is read, and what each loop asks of the registers. In `loop { s += x[i] * k }`, the
//! loop's own values are `s`, `i` and the loaded `x[i]`, and its invariants are `k`, the address `x` and the end.

use cranelift_entity::{EntityRef, SecondaryMap};
use rustc_hash::FxHashMap;

use crate::emitter::steps::{MachineStep, Selected, Virtual};

/// How many times more a read counts for each loop around it.
const LOOP_WEIGHT: u32 = 8;
/// How many times more a read counts if it cannot be from memory.
const REGISTER_WEIGHT: u32 = 3;

/// What a loop needs. Paths that are marked cold are left out.
#[derive(Default)]
pub struct Demand {
    /// The position of the loop's last step.
    pub end: u32,
    /// The values from outside that the loop reads, with a weighted count of the reads, the highest first.
    pub invariants: Vec<(Virtual, u32)>,
    /// For each class, the most values that the loop itself has alive at once.
    pub pressure: [usize; 3],
    pub has_call: bool,
    pub has_loop: bool,
}

/// The reads of every register by position. A value from outside a loop also counts as read at the loop's end.
pub struct Liveness {
    /// Every read in order of position.
    pub reads: Vec<(u32, Virtual)>,
    /// The positions of the reads, grouped by register.
    positions: Vec<u32>,
    /// The part of `positions` that each register has yet to reach.
    pending: Vec<(u32, u32)>,
    /// One more than the position of each register's definition, and 0 for parameters and constants.
    born: SecondaryMap<Virtual, u32>,
    /// The position of each register's last read.
    lasts: SecondaryMap<Virtual, u32>,
    /// By the position of the loop's first step.
    pub loops: FxHashMap<u32, Demand>,
    /// The positions of the `Else` and the `EndIf` of each `If`.
    pub sides: FxHashMap<u32, (u32, u32)>,
    /// The parameter or result that each register is to be copied to at the end of its block.
    pub destinations: SecondaryMap<Virtual, Option<Virtual>>,
}

/// A loop whose end has not been reached.
#[derive(Default)]
struct MeasuredLoop {
    start: u32,
    /// How many cold sides stand around the loop.
    coldness: usize,
    weights: FxHashMap<Virtual, u32>,
    demand: Demand,
}

impl Liveness {
    pub fn new(selected: &Selected) -> Liveness {
        let mut liveness = Liveness {
            reads: Vec::with_capacity(2 * selected.steps.len()),
            positions: Vec::new(),
            pending: vec![(0, 0); selected.registers.len()],
            born: SecondaryMap::with_capacity(selected.registers.len()),
            lasts: SecondaryMap::with_capacity(selected.registers.len()),
            loops: FxHashMap::default(),
            sides: FxHashMap::default(),
            destinations: SecondaryMap::new(),
        };
        let coldness = liveness.collect(selected);
        liveness.group_by_register();
        liveness.measure(selected, &coldness);
        liveness
    }

    /// Lists the reads, and returns how many cold sides stand around each step.
    fn collect(&mut self, selected: &Selected) -> Vec<usize> {
        let mut loops: Vec<MeasuredLoop> = Vec::new();
        let mut branches = Vec::new();
        let (mut coldness, mut all) = (0, Vec::with_capacity(selected.steps.len()));
        for (position, step) in (0..).zip(&selected.steps) {
            all.push(coldness);
            step.for_each_read(|register, from_memory| {
                // A constant that is only copied can be made in place just as cheaply.
                let copied = !matches!(step, MachineStep::Operation(_)) && selected.registers[register].is_constant();
                let weight = if from_memory { u32::from(!copied) } else { REGISTER_WEIGHT };
                self.read(loops.last_mut(), position, coldness, register, weight)
            });
            step.for_each_written(|register| self.born[register] = position + 1);
            match step {
                MachineStep::Loop { .. } => loops.push(MeasuredLoop { start: position, coldness, ..<_>::default() }),
                MachineStep::Repeat { next, .. } => {
                    let MeasuredLoop { start, weights, mut demand, .. } = loops.pop().expect("loops are nested");
                    demand.end = position;
                    demand.invariants = weights.into_iter().collect();
                    demand.invariants.sort_unstable_by_key(|&(register, weight)| (std::cmp::Reverse(weight), register));
                    for &(register, weight) in &demand.invariants {
                        self.read(loops.last_mut(), position, coldness, register, weight.saturating_mul(LOOP_WEIGHT));
                    }
                    demand.invariants.retain(|&(_, weight)| weight > 0);
                    if let Some(outer) = loops.last_mut().filter(|outer| outer.coldness == coldness) {
                        outer.demand.has_call |= demand.has_call;
                        outer.demand.has_loop = true;
                    }
                    self.loops.insert(start, demand);
                    self.note_destinations(next, start);
                }
                &MachineStep::If { cold, .. } => branches.push((position, position, cold)),
                MachineStep::Else(copies) => {
                    let (start, middle, cold) = branches.last_mut().expect("branches are nested");
                    *middle = position;
                    coldness += usize::from(*cold);
                    self.note_destinations(copies, *start);
                }
                MachineStep::EndIf(copies) => {
                    let (start, middle, cold) = branches.pop().expect("branches are nested");
                    coldness -= usize::from(cold);
                    self.sides.insert(start, (middle, position));
                    self.note_destinations(copies, start);
                }
                MachineStep::Call { .. } => {
                    if let Some(inner) = loops.last_mut().filter(|inner| inner.coldness == coldness) {
                        inner.demand.has_call = true;
                    }
                }
                MachineStep::Operation(_) | MachineStep::Return(_) | MachineStep::Reserve(..) => {}
            }
        }
        all
    }

    fn read(
        &mut self,
        inner: Option<&mut MeasuredLoop>,
        position: u32,
        coldness: usize,
        register: Virtual,
        weight: u32,
    ) {
        self.reads.push((position, register));
        self.lasts[register] = position;
        if let Some(inner) = inner.filter(|inner| self.born[register] <= inner.start) {
            let total = inner.weights.entry(register).or_default();
            *total = total.saturating_add(if inner.coldness == coldness { weight } else { 0 });
        }
    }

    /// Notes where the values that are defined after `start` are going.
    fn note_destinations(&mut self, copies: &[(Virtual, Virtual)], start: u32) {
        for &(destination, source) in copies.iter().filter(|copy| self.born[copy.1] > start + 1) {
            self.destinations[source] = Some(destination);
        }
    }

    fn group_by_register(&mut self) {
        self.reads.iter().for_each(|&(_, register)| self.pending[register.index()].1 += 1);
        let mut total = 0;
        for range in &mut self.pending {
            (*range, total) = ((total, total), total + range.1);
        }
        self.positions = vec![0; self.reads.len()];
        for &(position, register) in &self.reads {
            let end = &mut self.pending[register.index()].1;
            self.positions[*end as usize] = position;
            *end += 1;
        }
    }

    /// Finds each loop's pressure: the most values alive at any of its steps, less those that merely pass through it.
    fn measure(&mut self, selected: &Selected, coldness: &[usize]) {
        let mut deaths = vec![[0usize; 3]; selected.steps.len()];
        let mut alive = [0usize; 3];
        // For each open loop: its start, what passes through it, and the most that has been alive.
        let mut open: Vec<(u32, [usize; 3], [usize; 3])> = Vec::new();
        for (position, step) in selected.steps.iter().enumerate() {
            alive = [0, 1, 2].map(|class| alive[class] - deaths[position][class]);
            if let MachineStep::Loop { .. } = step {
                open.push((position as u32, alive, alive));
            }
            let mut finished = None;
            if let MachineStep::Repeat { .. } = step {
                let (start, through, most) = open.pop().expect("loops are nested");
                self.loops.entry(start).or_default().pressure = [0, 1, 2].map(|class| most[class] - through[class]);
                finished = Some(most);
            }
            step.for_each_written(|register| {
                if let Some(last) = self.last_read(register).filter(|&last| last as usize > position) {
                    let class = selected.registers[register].class() as usize;
                    alive[class] += 1;
                    deaths[last as usize][class] += 1;
                }
            });
            if let Some((_, _, most)) = open.last_mut().filter(|open| coldness[open.0 as usize] == coldness[position]) {
                *most =
                    [0, 1, 2].map(|class| most[class].max(alive[class]).max(finished.map_or(0, |inner| inner[class])));
            }
        }
    }

    /// The position of the last read of `register`, unless every read has been passed.
    pub fn last_read(&self, register: Virtual) -> Option<u32> {
        self.remaining(register).last().copied()
    }

    /// Whether `register` was defined before `position`, and every read of it is before there too.
    pub fn is_past(&self, register: Virtual, position: u32) -> bool {
        self.born[register] <= position && self.lasts[register] < position
    }

    /// The positions of the reads that have not been passed.
    pub fn remaining(&self, register: Virtual) -> &[u32] {
        let (start, end) = self.pending[register.index()];
        &self.positions[start as usize..end as usize]
    }

    /// Marks the next read of `register` as done.
    pub fn pass(&mut self, register: Virtual) {
        self.pending[register.index()].0 += 1;
    }
}
