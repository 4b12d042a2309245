//! `tenlift bench`.

use std::time::{Duration, Instant};

use serde_json::json;
use tenlift::{Context, Options, Profile, Result, View};

use super::limits::{Limits, rate};
use crate::arguments::Job;
use crate::inputs;
use crate::terminal::{duration, print, progress, table};

/// Calls are timed in batches at least this long, so that reading the clock does not count.
const LEAST_BATCH: Duration = Duration::from_micros(50);
const LEAST_BATCHES: usize = 3;
const MAX_OPS_SHOWN: usize = 8;
/// The numbers of threads for which the bound on their gain is shown.
const BOUNDED_THREADS: [usize; 4] = [4, 16, 32, 64];

struct Report {
    inputs: Vec<String>,
    threads: usize,
    load: Duration,
    compile: Duration,
    first_call: Duration,
    /// The time of one call in each batch, sorted.
    times: Vec<Duration>,
    calls: u64,
    profile: Option<(Profile, Limits)>,
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, Duration)> {
    let started = Instant::now();
    Ok((work()?, started.elapsed()))
}

pub fn bench(job: &Job, profile: bool, json: bool, time: Duration) -> Result<()> {
    let (program, load) = timed(|| super::program(job, Options::new()))?;
    let tensors = inputs::gather(job, &program, true)?;
    let inputs = super::views(&tensors);
    let mut context = program.context();
    let (_, compile) = timed(|| context.output_shapes(&inputs))?;
    let (_, first_call) = timed(|| context.call(&inputs))?;
    let (times, calls) = repeat(&mut context, &inputs, time)?;
    let profile = profile.then(|| -> Result<_> {
        let profile = program.profile(&inputs, time / 2)?;
        Limits::measure(&profile, &super::machine(job, Options::new()), time / 8).map(|limits| (profile, limits))
    });
    let profile = profile.transpose()?;
    let describe = |(port, view): (&tenlift::Port, &View<'_>)| format!("{}: {view:?}", port.name().escape_debug());
    let inputs = program.inputs().iter().zip(&inputs).map(describe).collect();
    let report = Report { inputs, threads: program.threads(), load, compile, first_call, times, calls, profile };
    print(if json { report.json() } else { report.text() })
}

fn repeat(context: &mut Context, inputs: &[View<'_>], time: Duration) -> Result<(Vec<Duration>, u64)> {
    let bar = progress("timing", Some(time.as_millis() as u64));
    let (started, mut times, mut batch, mut calls) = (Instant::now(), Vec::new(), 1u32, 0);
    while times.len() < LEAST_BATCHES || started.elapsed() < time {
        let ((), taken) = timed(|| (0..batch).try_for_each(|_| context.call(inputs).map(drop)))?;
        if taken < LEAST_BATCH {
            batch *= 2;
        } else {
            times.push(taken / batch);
            calls += u64::from(batch);
        }
        bar.set_position(started.elapsed().as_millis() as u64);
    }
    bar.finish_and_clear();
    times.sort();
    Ok((times, calls))
}

impl Report {
    fn percentile(&self, percent: usize) -> Duration {
        self.times[self.times.len() * percent / 100]
    }

    fn text(&self) -> String {
        let [least, median, slow] = [0, 50, 90].map(|percent| duration(self.percentile(percent)));
        let rows = [
            ("inputs", self.inputs.join(", ")),
            ("threads", self.threads.to_string()),
            ("load", duration(self.load)),
            ("compile", duration(self.compile)),
            ("first call", duration(self.first_call)),
            ("call", format!("{median} (median of {}; fastest {least}, 90% within {slow})", self.calls)),
        ];
        let mut text = table(&rows.map(|(name, value)| vec![name.into(), value]), 0..0);
        let Some((profile, limits)) = &self.profile else { return text };

        let mut stages = vec![vec!["stage".into(), "time".into()]];
        stages.extend(profile.stages.iter().map(|(name, time)| vec![name.to_string(), duration(*time)]));
        let total: Duration = profile.kernels.iter().map(|kernel| kernel.time).sum();
        let mut kernels = vec![
            ["kernel", "launches", "time", "share", "GFLOP/s", "GB/s", "of limit", "tasks", "ops"]
                .map(String::from)
                .into(),
        ];
        kernels.extend(profile.kernels.iter().map(|kernel| {
            let mut ops: Vec<_> =
                kernel.ops.iter().take(MAX_OPS_SHOWN).map(|op| op.escape_debug().to_string()).collect();
            ops.extend((kernel.ops.len() > MAX_OPS_SHOWN).then(|| "...".into()));
            let (limit, share) = limits.nearer(kernel);
            vec![
                kernel.name.escape_debug().to_string(),
                kernel.launches.to_string(),
                duration(kernel.time),
                format!("{:.1}%", 100.0 * kernel.time.as_nanos() as f64 / total.as_nanos().max(1) as f64),
                format!("{:.1}", rate(kernel.operations, kernel)),
                format!("{:.1}", rate(kernel.bytes, kernel)),
                format!("{:.0}% {limit}", 100.0 * share),
                kernel.tasks.to_string(),
                ops.join(" "),
            ]
        }));
        text += &format!("\n{}\n{}", table(&stages, 1..2), table(&kernels, 1..8));
        let bounds = BOUNDED_THREADS.map(|threads| format!("{:.1}x on {threads}", profile.speedup_bound(threads)));
        text += &format!("\nlimits: {:.1} GFLOP/s, {:.1} GB/s\n", limits.arithmetic, limits.memory);
        text += &format!("most gain from threads: {}\n", bounds.join(", "));
        text + &format!("scratch memory: {} bytes\n", profile.scratch_bytes)
    }

    fn json(&self) -> String {
        let mut report = json!({
            "inputs": self.inputs,
            "threads": self.threads,
            "load_seconds": self.load.as_secs_f64(),
            "compile_seconds": self.compile.as_secs_f64(),
            "first_call_seconds": self.first_call.as_secs_f64(),
            "calls": self.calls,
            "median_seconds": self.percentile(50).as_secs_f64(),
            "min_seconds": self.percentile(0).as_secs_f64(),
            "p90_seconds": self.percentile(90).as_secs_f64(),
        });
        if let Some((profile, limits)) = &self.profile {
            let stages = profile.stages.iter().map(|(name, time)| json!({"name": name, "seconds": time.as_secs_f64()}));
            let kernels = profile.kernels.iter().map(|kernel| {
                json!({
                    "name": kernel.name,
                    "ops": kernel.ops,
                    "launches": kernel.launches,
                    "seconds": kernel.time.as_secs_f64(),
                    "gflops": rate(kernel.operations, kernel),
                    "gigabytes_per_second": rate(kernel.bytes, kernel),
                    "limit": limits.nearer(kernel).0,
                    "share_of_limit": limits.nearer(kernel).1,
                    "tasks": kernel.tasks,
                })
            });
            report["stages"] = stages.collect();
            report["kernels"] = kernels.collect();
            report["limits"] = json!({"gflops": limits.arithmetic, "gigabytes_per_second": limits.memory});
            report["speedup_bounds"] =
                BOUNDED_THREADS.iter().map(|&threads| (threads.to_string(), profile.speedup_bound(threads))).collect();
            report["scratch_bytes"] = profile.scratch_bytes.into();
        }
        format!("{report:#}\n")
    }
}
