//! Where the time goes, in compiling and in running.

use std::time::{Duration, Instant};

use tenlift_core::{Int, Result, View};
use tenlift_loops::Step;
use tenlift_runtime::{Context, Sizes};

use crate::Program;

/// What compiling a program cost, and what its kernels cost in one call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The time of each stage of the compiler, and last that of `init`: loading the code and packing the weights.
    pub stages: Vec<(&'static str, Duration)>,
    /// The distinct kernels that ran, the costliest first.
    pub kernels: Vec<KernelProfile>,
    /// The bytes of scratch memory that a call needs.
    pub scratch_bytes: usize,
}

/// What all the launches of one kernel cost in one call.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct KernelProfile {
    /// The name in dumps.
    pub name: String,
    /// The ops that it computes.
    pub ops: Vec<String>,
    /// How often it is launched.
    pub launches: u64,
    /// The median time of those launches together.
    pub time: Duration,
    /// Their arithmetic operations. A multiply-add is two, and a math function one.
    pub operations: u64,
    /// The size of their operands and results, each counted whole and once a launch.
    pub bytes: u64,
}

impl Program {
    /// Calls the program on `inputs` for about `duration`, and at least once, timing each kernel.
    pub fn profile(&self, inputs: &[View<'_>], duration: Duration) -> Result<Profile> {
        /// Enough for a steady median.
        const MOST_CALLS: usize = 10_000;

        let specialization = self.shared.specialization(inputs, &[], &mut Sizes::default())?;
        let (module, signature) = (specialization.executable.module(), specialization.executable.signature());
        let mut runner = Context::default();
        runner.bind(&specialization.executable, inputs)?.run(&self.shared.recycler)?;
        let (started, mut calls) = (Instant::now(), Vec::new());
        while calls.is_empty() || (started.elapsed() < duration && calls.len() < MOST_CALLS) {
            runner.profile = Some(vec![Default::default(); module.kernels.len()]);
            runner.bind(&specialization.executable, inputs)?.run(&self.shared.recycler)?;
            calls.extend(runner.profile.take());
        }

        let value = |int: &Int| signature.evaluate(int, runner.sizes()).map_or(0, |value| value.max(0) as u64);
        let mut unseen = vec![true; module.kernels.len()];
        let mut kernels = Vec::new();
        for launch in Step::work(&module.body).filter(|launch| std::mem::take(&mut unseen[launch.kernel])) {
            let mut costs: Vec<_> = calls.iter().map(|call| call[launch.kernel]).collect();
            costs.sort_by_key(|cost| cost.time);
            let (cost, info) = (costs[costs.len() / 2], &module.kernels[launch.kernel]);
            let bytes = launch.buffers.iter().map(|&id| value(&tenlift_schedule::buffer_bytes(&module.buffers[id])));
            let mut ops: Vec<String> = launch.origins.iter().map(|&origin| module.origins[origin].op.clone()).collect();
            ops.dedup();
            kernels.extend((cost.launches > 0).then(|| KernelProfile {
                name: info.kernel.name.clone(),
                ops,
                launches: cost.launches,
                time: cost.time,
                operations: value(&info.operations).saturating_mul(cost.launches),
                bytes: bytes.sum::<u64>().saturating_mul(cost.launches),
            }));
        }
        kernels.sort_by_key(|kernel| std::cmp::Reverse(kernel.time));
        Ok(Profile { stages: specialization.times.clone(), kernels, scratch_bytes: runner.scratch_bytes() })
    }
}
