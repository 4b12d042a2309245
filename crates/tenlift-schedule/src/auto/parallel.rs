//! Makes one parallel loop of a band's outer loops. It reaches as far in as leaves each iteration enough work, so
//! that a size which turns out to be 1 costs no parallelism.
//!
//! ```text
//! for i in 0..B                    ->     parallel for i_j_outer in 0..B * 49
//!   vector for j in 0..100000               vector for j_inner in 0..2048, or what is left
//! ```

use tenlift_core::{Int, Result, Var};
use tenlift_loops::{LoopKind, Stmt};

use super::{Band, Scheduler, round_up};
use crate::tuning::{MIN_SPLIT_PIECES, PIECE_COST, task_cost};

impl Scheduler<'_> {
    /// Shares a scheduled band among threads, if it is enough work.
    pub(super) fn parallelise(&mut self, mut band: Band) -> Result<()> {
        if band.is_empty() || Stmt::walk(self.body(&band)).any(|stmt| matches!(stmt, Stmt::Call { .. })) {
            return Ok(());
        }
        if self.loop_cost(self.get(band[0])).as_constant().is_some_and(|cost| cost < 2 * task_cost(self.target)) {
            return Ok(());
        }
        // The loops that can be flattened: up to the first that is in lockstep, and before any whose bounds vary.
        let joins = |at: usize| {
            self.get(band[at - 1]).kind == LoopKind::Serial
                && band[..at].iter().all(|&var| self.can_sink(&[var, band[at]]))
        };
        band.truncate(1 + (1..band.len()).take_while(|&at| joins(at)).count());
        while let Some(var) = band.pop() {
            let each = self.get(var);
            let (lanes, step) = match each.kind {
                LoopKind::Vector(width) => (self.lanes(&each.body), width.into()),
                LoopKind::Interleaved(count) => (1, count.into()),
                _ => (1, 1),
            };
            let cost = self.hints.likely(&self.run_cost(&each.body)).max(1);
            // A power of two is the likeliest to divide the extent.
            let piece = round_up(1 << (2 * PIECE_COST * lanes / cost).max(1).ilog2(), step);
            if each.kind == LoopKind::Serial && (piece == 1 || band.is_empty()) {
                band.push(var);
            } else if band.is_empty()
                || self.trips(each).as_constant().is_none_or(|trips| trips >= MIN_SPLIT_PIECES * piece)
            {
                band.push(self.split(var, piece)?[0]);
            } else {
                continue;
            }
            return self.in_parallel(&band);
        }
        Ok(())
    }

    /// Makes one parallel loop of `band`, up to any loop whose bounds vary, if it is enough work.
    pub(super) fn in_parallel(&mut self, band: &[Var]) -> Result<()> {
        let is_steady = |at: &usize| band[..*at].iter().all(|&var| self.can_sink(&[var, band[*at]]));
        let band = &band[..(0..band.len()).take_while(is_steady).count()];
        let cost = self.run_cost(self.body(band));
        if (self.iterations(band) * &cost).as_constant().is_some_and(|total| total < 2 * task_cost(self.target)) {
            return Ok(());
        }
        let var = self.flatten(band)?;
        let grain = Int::from(task_cost(self.target)) / (cost + 1) + 1;
        self.step().parallelize(var, grain)
    }
}
