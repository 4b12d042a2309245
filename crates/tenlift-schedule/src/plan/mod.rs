//! The memory plan: where each buffer of a [`Module`] lives.
//!
//! Intermediate values share one arena. It is laid out once, at the likely sizes, but what is kept of that layout
//! is only its order: which block lies above which. Stacking the blocks in that order keeps those that are alive
//! together apart at any sizes, and takes one pass when a call brings new ones.

mod arena;
mod lifetimes;
mod print;

use cranelift_entity::SecondaryMap;
use smallvec::SmallVec;
use tenlift_core::abi::ALIGNMENT;
use tenlift_core::limits::MAX_TENSOR_BYTES;
use tenlift_core::{Int, Result, ensure};
use tenlift_loops::{Buffer, BufferId};

use crate::Module;
use lifetimes::{Lifetime, lifetimes};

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
    /// In the block at this position of [`Plan::blocks`].
    Arena(usize),
}

/// A buffer's place in the arena.
#[derive(Clone, Debug)]
pub struct Block {
    pub buffer: BufferId,
    /// The size in bytes.
    pub bytes: Int,
    /// Earlier blocks that this one starts after the end of.
    pub above: SmallVec<[usize; 2]>,
}

/// The `plan` stage of the pipeline, together with the module that it was made for.
#[derive(Clone, Debug)]
pub struct Plan {
    pub homes: SecondaryMap<BufferId, Home>,
    pub blocks: Vec<Block>,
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
    module.outputs.iter().enumerate().for_each(|(position, &buffer)| homes[buffer] = Home::Output(position));

    let mut transient = lifetimes(&module.body);
    transient.retain(|lifetime| homes[lifetime.buffer] == Home::Unused);
    let bytes = |lifetime: &Lifetime| buffer_bytes(&module.buffers[lifetime.buffer]);
    let sizes: Vec<u64> = transient.iter().map(|lifetime| likely(module, &bytes(lifetime))).collect();
    let mut blocks = Vec::new();
    for (position, above) in arena::lay_out(&transient, &sizes) {
        let lifetime = &transient[position];
        homes[lifetime.buffer] = Home::Arena(blocks.len());
        blocks.push(Block { buffer: lifetime.buffer, bytes: bytes(lifetime), above });
    }
    Plan { homes, blocks }
}

/// A number of bytes at the likely sizes.
fn likely(module: &Module, bytes: &Int) -> u64 {
    (module.hints.likely(bytes).max(0) as u64).min(MAX_TENSOR_BYTES)
}

impl Plan {
    /// Fills `spans` with where each block starts and ends, given its bytes, and returns the size of the arena.
    pub fn stack(&self, bytes: impl Fn(usize) -> u64, spans: &mut Vec<(u64, u64)>) -> u64 {
        spans.clear();
        let mut total = 0;
        for (position, block) in self.blocks.iter().enumerate() {
            let start = block.above.iter().map(|&below| spans[below].1).max().unwrap_or(0);
            let end = start.saturating_add(bytes(position).next_multiple_of(ALIGNMENT as u64));
            spans.push((start, end));
            total = total.max(end);
        }
        total
    }

    fn likely_spans(&self, module: &Module) -> (u64, Vec<(u64, u64)>) {
        let mut spans = Vec::new();
        (self.stack(|block| likely(module, &self.blocks[block].bytes), &mut spans), spans)
    }

    /// Checks that nothing is read before it is written, and that each launch's blocks are apart.
    pub fn verify(&self, module: &Module) -> Result<()> {
        let name = |buffer: BufferId| &module.buffers[buffer].name;
        let (_, spans) = self.likely_spans(module);
        let mut written = SecondaryMap::<BufferId, bool>::new();
        module.inputs.iter().for_each(|&input| written[input] = true);
        for step in tenlift_loops::Step::walk(&module.body) {
            let (reads, writes) = lifetimes::accesses(step);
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
                    let apart = spans[block].1 <= spans[beside].0 || spans[beside].1 <= spans[block].0;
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
