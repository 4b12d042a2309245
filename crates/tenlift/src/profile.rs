//! Where the time goes, in compiling and in running.

use std::time::{Duration, Instant};

use tenlift_core::{Int, Result, View};
use tenlift_loops::Step;
use tenlift_runtime::{Context, Sizes};
use tenlift_schedule::{Phase, phases};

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
    /// The threads that the times were taken on.
    threads: usize,
}

impl Profile {
    /// How many times faster than one thread so many could run the kernels, if only their tasks held them back.
    pub fn speedup_bound(&self, threads: usize) -> f64 {
        let time_on = |threads| -> f64 {
            let alone = |kernel: &KernelProfile| kernel.time.as_secs_f64() * kernel.speedup_bound(self.threads);
            self.kernels.iter().map(|kernel| alone(kernel) / kernel.speedup_bound(threads)).sum()
        };
        if time_on(1) > 0.0 { time_on(1) / time_on(threads) } else { 1.0 }
    }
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
    /// The pieces in which threads can share the costliest loop of a launch.
    pub tasks: u64,
    phases: Vec<Phase>,
}

impl KernelProfile {
    /// As [`Profile::speedup_bound`], for this kernel. The tasks of a loop are taken to be equal.
    pub fn speedup_bound(&self, threads: usize) -> f64 {
        let time_on = |threads: usize| -> f64 {
            let rounds = |phase: &Phase| phase.tasks.div_ceil(threads.max(1) as u64) as f64;
            self.phases.iter().map(|phase| phase.cost * rounds(phase) / phase.tasks as f64).sum()
        };
        if time_on(1) > 0.0 { time_on(1) / time_on(threads) } else { 1.0 }
    }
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
            let phases = phases(&info.kernel, &self.shared.settings.target, &|size| value(size) as i64);
            kernels.extend((cost.launches > 0).then(|| KernelProfile {
                name: info.kernel.name.clone(),
                ops,
                launches: cost.launches,
                time: cost.time,
                operations: value(&info.operations).saturating_mul(cost.launches),
                bytes: bytes.sum::<u64>().saturating_mul(cost.launches),
                tasks: phases.iter().max_by(|a, b| a.cost.total_cmp(&b.cost)).map_or(1, |phase| phase.tasks),
                phases,
            }));
        }
        kernels.sort_by_key(|kernel| std::cmp::Reverse(kernel.time));
        Ok(Profile {
            stages: specialization.times.clone(),
            kernels,
            scratch_bytes: runner.scratch_bytes(),
            threads: self.threads(),
        })
    }
}
