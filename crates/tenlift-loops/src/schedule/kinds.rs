//! `unroll`, `vectorize`, `interleave` and `parallelize`. Each only sets a loop's kind: what the kind claims is
//! proved here after this step and after every later one.

use tenlift_core::{Int, Result, Var, ensure};

use super::{Schedule, all_loops};
use crate::analysis::{Pair, Site, Sites};
use crate::expr::data_in;
use crate::{Loop, LoopKind, Stmt};

/// The most copies of a statement that the loops around it may ask for, counting four lanes as one.
const MOST_COPIES: u64 = 1024;
/// The most lanes in a vector loop.
const MOST_LANES: u32 = 128;

impl Schedule {
    /// Writes the body of a loop out `count` times.
    pub fn unroll(&mut self, var: Var, count: usize) -> Result<()> {
        self.mark("unroll", var, count, LoopKind::Unrolled)
    }

    /// Runs `lanes` iterations at a time in vector registers. They must be independent, or reduce into one element.
    pub fn vectorize(&mut self, var: Var, lanes: usize) -> Result<()> {
        self.mark("vectorize", var, lanes, LoopKind::Vector)
    }

    /// Runs `count` independent iterations at a time, through their inner loops too (unroll and jam).
    pub fn interleave(&mut self, var: Var, count: usize) -> Result<()> {
        self.mark("interleave", var, count, LoopKind::Interleaved)
    }

    /// Shares the iterations of a loop, which must be independent, among threads.
    pub fn parallelize(&mut self, var: Var) -> Result<()> {
        let step = format!("parallelize({})", self.name(var));
        self.attempt(step, |draft| draft.set_kind(var, LoopKind::Parallel { grain: Int::ONE }))
    }

    fn mark(&mut self, step: &str, var: Var, count: usize, kind: fn(u32) -> LoopKind) -> Result<()> {
        self.attempt(format!("{step}({}, {count})", self.name(var)), |draft| {
            draft.set_kind(var, kind(count.try_into().unwrap_or(u32::MAX)))
        })
    }

    fn set_kind(&mut self, var: Var, kind: LoopKind) -> Result<()> {
        if let LoopKind::Vector(lanes) = kind {
            let fits = lanes.is_power_of_two() && (2..=MOST_LANES).contains(&lanes);
            ensure!(fits, Schedule, "the lanes must be a power of two from 2 to {MOST_LANES}");
        }
        let each = self.get_serial(var)?;
        self.replace(var, [Stmt::For(Loop { kind, ..each })]);
        Ok(())
    }

    pub(super) fn check_kinds(&self, sites: &Sites) -> Result<()> {
        for each in all_loops(&self.kernel.body).filter(|each| each.kind != LoopKind::Serial) {
            let (var, name) = (each.var, self.name(each.var));
            let copies = sites.scopes[&var].loops.iter().map(|each| copies(&each.kind)).fold(1, u64::saturating_mul);
            ensure!(copies <= MOST_COPIES, Schedule, "the body of `{name}` would be copied over {MOST_COPIES} times");
            if each.kind.is_in_order() {
                continue;
            }
            let is_fixed =
                |site: &Site| site.indices.iter().flatten().all(|index| !index.uses(var) && data_in(index).is_empty());
            for (a, b) in sites.clashes(var) {
                let is_reduction = a.commutes_with(b);
                if is_reduction && matches!(each.kind, LoopKind::Vector(_)) && is_fixed(a) && is_fixed(b) {
                    continue;
                }
                ensure!(
                    !Pair::new(&self.kernel.tables, a, b, sites.depth(var)).earlier(var).may_occur(),
                    Schedule,
                    "iterations of `{name}` can {} the same element of `{}`{}",
                    if is_reduction { "reduce into" } else { "write and use" },
                    self.buffer_name(a.buffer),
                    if is_reduction { ": use rfactor first" } else { "" },
                );
            }
        }
        Ok(())
    }
}

fn copies(kind: &LoopKind) -> u64 {
    match *kind {
        LoopKind::Serial | LoopKind::Parallel { .. } => 1,
        LoopKind::Unrolled(count) | LoopKind::Interleaved(count) => count.into(),
        LoopKind::Vector(lanes) => lanes.div_ceil(4).into(),
    }
}
