//! The memory plan: where each buffer of a [`Module`] lives.
//!
//! Intermediate values share one arena. It is laid out once, at the likely sizes, but what is kept of that layout
//! is only its order: which block lies above which. Stacking the blocks in that order keeps those that are alive
//! together apart at any sizes, and takes one pass when a call brings new ones.
//!
//! A block whose size depends on data cannot be placed before that size is bound. So the plan has a part for each group
//! of symbols that are bound together, with the blocks that wait for them. Each part is stacked in an arena of its own
//! when its symbols are bound, and parts that are never alive together take turns in one arena.

mod arena;
mod lifetimes;
mod print;

use std::ops::Range;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenlift_core::abi::ALIGNMENT;
use tenlift_core::limits::MAX_TENSOR_BYTES;
use tenlift_core::{Int, IntParts, Result, Symbol, ensure};
use tenlift_loops::{Buffer, BufferId, Step};

use crate::{Launch, Module};
use lifetimes::{accesses, lifetimes};

/// Where a buffer lives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Home {
    /// Nowhere: it was fused away.
    #[default]
    Unused,
    /// In the caller's input at this position.
    Input(usize),
    /// In the caller's output at this position.
    Output(usize),
    /// In the tensor at this position of [`Module::constants`].
    Constant(usize),
    /// In the constant store: `init` writes it.
    Stored,
    /// In the block at this position of [`Plan::blocks`]. So is an output whose shape is computed, until the call ends.
    Arena(usize),
}

/// A buffer's place in the arena.
#[derive(Clone, Debug)]
pub struct Block {
    pub buffer: BufferId,
    /// The size in bytes.
    pub bytes: Int,
    /// Earlier blocks of its part that this one starts after the end of.
    pub above: SmallVec<[usize; 2]>,
}

/// The blocks that are placed at one moment: at the start of a call, or when some symbols are bound.
#[derive(Clone, Debug, Default)]
pub struct Part {
    /// Positions in [`Plan::blocks`].
    pub blocks: Range<usize>,
    /// The number of its arena. The first part has arena 0 to itself.
    pub arena: usize,
}

/// The `plan` stage of the pipeline, together with the module that it was made for.
#[derive(Clone, Debug)]
pub struct Plan {
    pub homes: SecondaryMap<BufferId, Home>,
    pub blocks: Vec<Block>,
    /// First the part whose sizes the inputs give, and then the others in the order in which they are first bound.
    pub parts: Vec<Part>,
    /// The part that each computed symbol starts.
    starts: FxHashMap<Symbol, usize>,
}

/// The size of a dense buffer in bytes.
pub fn buffer_bytes(buffer: &Buffer) -> Int {
    buffer.elements() * Int::from(buffer.dtype.size())
}

/// Gives every buffer of `module` a home.
pub fn plan(module: &Module) -> Plan {
    let mut homes = SecondaryMap::new();
    module.init.iter().flat_map(|launch| launch.writes()).for_each(|&buffer| homes[buffer] = Home::Stored);
    module.constants.iter().enumerate().for_each(|(position, (buffer, _))| homes[*buffer] = Home::Constant(position));
    module.inputs.iter().enumerate().for_each(|(position, &buffer)| homes[buffer] = Home::Input(position));
    let is_computed = |&output: &BufferId| module.buffers[output].shape.iter().any(Int::is_computed);
    for (position, &output) in module.outputs.iter().enumerate().filter(|(_, output)| !is_computed(output)) {
        homes[output] = Home::Output(position);
    }
    let mut plan = Plan { homes, blocks: Vec::new(), parts: vec![Part::default()], starts: FxHashMap::default() };
    for binding in Step::bindings(&module.body) {
        if binding.symbols.first().is_some_and(|symbol| !plan.starts.contains_key(symbol)) {
            plan.starts.extend(binding.symbols.iter().map(|symbol| (symbol.clone(), plan.parts.len())));
            plan.parts.push(Part::default());
        }
    }

    let bytes = |buffer: BufferId| buffer_bytes(&module.buffers[buffer]);
    let mut members = vec![Vec::new(); plan.parts.len()];
    for lifetime in lifetimes(&module.body, &touched, module.outputs.iter().copied().filter(is_computed)) {
        if plan.homes[lifetime.of] == Home::Unused {
            members[plan.part_of(&bytes(lifetime.of))].push(lifetime);
        }
    }
    for (part, members) in plan.parts.iter_mut().zip(members) {
        let sizes: Vec<u64> = members.iter().map(|member| likely(module, &bytes(member.of))).collect();
        let first = plan.blocks.len();
        for (position, above) in arena::lay_out(&members, &sizes) {
            let (buffer, above) = (members[position].of, above.iter().map(|below| first + below).collect());
            plan.homes[buffer] = Home::Arena(plan.blocks.len());
            plan.blocks.push(Block { buffer, bytes: bytes(buffer), above });
        }
        part.blocks = first..plan.blocks.len();
    }
    if plan.parts.len() > 1 {
        plan.choose_arenas(module);
    }
    plan
}

fn touched(step: &Step<Launch>) -> Vec<BufferId> {
    let (reads, writes) = accesses(step);
    [reads, writes].concat()
}

/// A number of bytes at the likely sizes.
fn likely(module: &Module, bytes: &Int) -> u64 {
    (module.hints.likely(bytes).max(0) as u64).min(MAX_TENSOR_BYTES)
}

impl Plan {
    /// The part at whose start `size` becomes known.
    pub fn part_of(&self, size: &Int) -> usize {
        size.symbols().iter().filter_map(|symbol| self.starts.get(symbol).copied()).max().unwrap_or(0)
    }

    /// Gives each part after the first an arena that no other needs from where it is bound to its last use.
    fn choose_arenas(&mut self, module: &Module) {
        let holding = |&buffer: &BufferId| match self.homes[buffer] {
            Home::Arena(block) => Some(self.part_of(&self.blocks[block].bytes)),
            _ => None,
        };
        let needs = |step: &Step<Launch>| {
            let bound = if let Step::Bind(binding) = step { binding.symbols.first() } else { None };
            touched(step).iter().filter_map(holding).chain(bound.map(|symbol| self.starts[symbol])).collect()
        };
        let mut busy_until = vec![usize::MAX];
        for lifetime in lifetimes(&module.body, &needs, module.outputs.iter().filter_map(holding)) {
            if lifetime.of > 0 {
                let arena = busy_until.iter().position(|&last| last < lifetime.first).unwrap_or(busy_until.len());
                busy_until.resize(busy_until.len().max(arena + 1), 0);
                (busy_until[arena], self.parts[lifetime.of].arena) = (lifetime.last, arena);
            }
        }
    }

    /// Sets where each block of `part` starts and ends in its arena, given its bytes, and returns the arena's size.
    pub fn stack(&self, part: usize, bytes: impl Fn(usize) -> u64, spans: &mut Vec<(u64, u64)>) -> u64 {
        spans.resize(self.blocks.len(), (0, 0));
        let mut total = 0;
        for position in self.parts[part].blocks.clone() {
            let start = self.blocks[position].above.iter().map(|&below| spans[below].1).max().unwrap_or(0);
            let end = start.saturating_add(bytes(position).next_multiple_of(ALIGNMENT as u64));
            spans[position] = (start, end);
            total = total.max(end);
        }
        total
    }

    /// The bytes of all arenas, and the span of each block.
    fn likely_spans(&self, module: &Module) -> (u64, Vec<(u64, u64)>) {
        let (mut spans, mut arenas) = (Vec::new(), vec![0; self.parts.len()]);
        for (part, &Part { arena, .. }) in self.parts.iter().enumerate() {
            let bytes = self.stack(part, |block| likely(module, &self.blocks[block].bytes), &mut spans);
            arenas[arena] = bytes.max(arenas[arena]);
        }
        (arenas.into_iter().fold(0, u64::saturating_add), spans)
    }

    /// Checks that nothing is read before it is written, and that each launch's blocks are apart.
    pub fn verify(&self, module: &Module) -> Result<()> {
        let name = |buffer: BufferId| &module.buffers[buffer].name;
        let spans = self.likely_spans(module).1;
        let mut written = SecondaryMap::<BufferId, bool>::new();
        module.inputs.iter().for_each(|&input| written[input] = true);
        for step in Step::walk(&module.body) {
            let (reads, writes) = accesses(step);
            for &read in reads {
                let given = matches!(self.homes[read], Home::Constant(_) | Home::Stored);
                ensure!(given || written[read], Internal, "`{}` is read before it is written", name(read));
            }
            for &write in writes {
                written[write] = true;
                let Home::Arena(block) = self.homes[write] else {
                    ensure!(matches!(self.homes[write], Home::Output(_)), Internal, "`{}` is read-only", name(write));
                    continue;
                };
                for &other in reads.iter().chain(writes).filter(|&&other| other != write) {
                    let Home::Arena(beside) = self.homes[other] else { continue };
                    let own = &self.parts[self.part_of(&self.blocks[block].bytes)].blocks;
                    let apart = !own.contains(&beside)
                        || spans[block].1 <= spans[beside].0
                        || spans[beside].1 <= spans[block].0;
                    ensure!(apart, Internal, "`{}` overlaps `{}`", name(write), name(other));
                }
            }
        }
        for &output in &module.outputs {
            ensure!(written[output], Internal, "the output `{}` is never written", name(output));
        }
        Ok(())
    }
}
