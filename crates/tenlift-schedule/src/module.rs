//! A program as kernels and launches: the `fused` and `scheduled` stages of the pipeline.

use cranelift_entity::{PrimaryMap, SecondaryMap};
use tenlift_core::{Error, ErrorKind, Int, Result, Target, Tensor};
use tenlift_loops::{Buffer, BufferId, Care, Fault, FaultId, Kernel, Origin, OriginId, Schedule, Step};

use crate::Hints;

/// Kernels, and the order in which they are launched. Buffers keep the ids that they had in the lowered program;
/// those that were fused away are in no launch.
#[derive(Clone, Debug, Default)]
pub struct Module {
    pub name: String,
    pub buffers: PrimaryMap<BufferId, Buffer>,
    /// For each buffer that a launch writes, why it is in memory.
    pub reasons: SecondaryMap<BufferId, &'static str>,
    /// An input that is updated in place is the same buffer as its output.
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
    pub hints: Hints,
}

/// A kernel, with what dumps and profiles say of it.
#[derive(Clone, Debug, Default)]
pub struct KernelInfo {
    pub kernel: Kernel,
    /// The scheduling primitives that were applied to it, in order.
    pub primitives: Vec<String>,
    /// The arithmetic operations in one launch. A multiply-add is two, and a math function one.
    pub operations: Int,
    pub(crate) findings: Findings,
}

impl KernelInfo {
    /// Applies the primitives that `choose` picks to a kernel that fusion made.
    pub fn schedule_with(&mut self, care: Care, choose: impl FnOnce(&mut Schedule) -> Result<()>) -> Result<()> {
        let mut schedule = Schedule::of(std::mem::take(&mut self.kernel), care);
        choose(&mut schedule).map_err(|refusal| refusal.context(&schedule.kernel().name))?;
        (self.kernel, self.primitives) = schedule.finish();
        Ok(())
    }

    /// Applies the automatic schedule.
    pub fn schedule(&mut self, care: Care, hints: &Hints, target: &Target) -> Result<()> {
        let findings = self.findings.clone();
        let outcome = self.schedule_with(care, |schedule| crate::auto::choose(schedule, &findings, hints, target));
        outcome.map_err(|refusal| Error::new(ErrorKind::Internal, refusal))
    }
}

/// What fusion knows of a kernel that its statements do not show.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Findings {
    /// Whether the kernel is an opaque nest.
    pub opaque: bool,
    pub contractions: Vec<Contraction>,
    /// The rows of a contraction whose vector operand is packed or decoded at each call, if they are symbolic.
    pub symbolic_rows: Option<Int>,
}

/// A contraction as fusion hands it to the schedule. Its loop over columns declares `total` and holds its loops over
/// terms. The left factor of its product is broadcast, and the right one is read a vector at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Contraction {
    pub total: BufferId,
    /// The scalar that takes the finished total. Whatever follows that store is the consumer.
    pub result: BufferId,
    pub packing: Packing,
}

/// What has been done ahead with the right factor of a contraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Packing {
    /// Nothing, as it is not constant.
    None,
    /// It is in panels of this many columns.
    Panels(i64),
    /// It is decoded from constants that are in panels.
    Coded,
    /// Each term scales a short sum of bytes, and so both factors may move with rows and columns. The constants in
    /// them are in panels.
    Blocks,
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

    /// The buffers that the launch writes. It may read what they held, if it updates them in place.
    pub fn writes(&self) -> &[BufferId] {
        &self.buffers[self.read_count..]
    }
}
