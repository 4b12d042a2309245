//! A program as kernels and launches: the `fused` and `scheduled` stages of the pipeline.

use cranelift_entity::{PrimaryMap, SecondaryMap};
use rustc_hash::FxHashMap;
use tenlift_core::{Int, Symbol, Tensor, Var};
use tenlift_loops::{Buffer, BufferId, Fault, FaultId, Kernel, Origin, OriginId, Step};

/// Kernels, and the order in which they are launched. Buffers keep the ids that they had in the lowered program;
/// those that were fused away are in no launch.
#[derive(Clone, Debug, Default)]
pub struct Module {
    pub name: String,
    pub buffers: PrimaryMap<BufferId, Buffer>,
    /// For each buffer that a launch writes, why it is in memory.
    pub reasons: SecondaryMap<BufferId, &'static str>,
    pub inputs: Vec<BufferId>,
    pub outputs: Vec<BufferId>,
    pub constants: Vec<(BufferId, Tensor)>,
    /// The distinct kernels. Repeated layers launch the same one.
    pub kernels: Vec<KernelInfo>,
    /// Work on constants, done once before the first call. It uses no symbols. What it writes and `body` reads is
    /// kept for as long as the program lives.
    pub init: Vec<Launch>,
    pub body: Vec<Step<Launch>>,
    pub origins: PrimaryMap<OriginId, Origin>,
    pub faults: PrimaryMap<FaultId, Fault>,
    pub hints: FxHashMap<Symbol, i64>,
}

/// A kernel, with what dumps and profiles say of it.
#[derive(Clone, Debug, Default)]
pub struct KernelInfo {
    pub kernel: Kernel,
    /// The scheduling primitives that were applied to it, in order.
    pub primitives: Vec<String>,
    /// The arithmetic operations in one launch. A multiply-add is two, and a math function one.
    pub operations: Int,
    pub(crate) roles: Roles,
}

/// What fusion knows of a kernel that its statements do not show.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Roles {
    /// Whether the kernel is an opaque stage.
    pub opaque: bool,
    /// The loops of an opaque stage that have to run in order.
    pub ordered: Vec<Var>,
    /// The accumulator of each contraction, and whether its vector operand is packed already.
    pub contractions: Vec<(BufferId, bool)>,
}

/// One run of a kernel.
#[derive(Clone, Debug)]
pub struct Launch {
    /// A position in [`Module::kernels`].
    pub kernel: usize,
    /// A buffer for each of the kernel's parameters: first those that it only reads, then those that it writes.
    pub buffers: Vec<BufferId>,
    /// How many of `buffers` are only read.
    pub read_count: usize,
    /// The program's fault for each of the kernel's own, which are numbered from zero.
    pub faults: Vec<FaultId>,
    /// The graph nodes that it computes, in order.
    pub origins: Vec<OriginId>,
}

impl Launch {
    /// The buffers that the launch only reads.
    pub fn reads(&self) -> &[BufferId] {
        &self.buffers[..self.read_count]
    }

    /// The buffers that the launch writes, every element of each.
    pub fn writes(&self) -> &[BufferId] {
        &self.buffers[self.read_count..]
    }
}
