//! Making one parallel loop of a band's outer loops. It reaches as far in as leaves each iteration enough work, so
//! that a size which turns out to be 1 costs no parallelism.

use tenlift_core::Int;
use tenlift_loops::rewrite::Band;
use tenlift_loops::{Loop, LoopKind, Stmt};

use super::cost::trips;
use super::{Scheduler, round_up};
use crate::tuning::{PIECE_COST, TASK_COST};

impl Scheduler<'_> {
    /// Puts a scheduled band together, on several threads if it is enough work.
    pub(super) fn parallelise(&mut self, band: Band) -> Vec<Stmt> {
        let count = band.loops.len();
        let nest = band.wrap();
        let calls_host = Stmt::walk(&nest).any(|stmt| matches!(stmt, Stmt::Call { .. }));
        if calls_host || self.run_cost(&nest).as_constant().is_some_and(|cost| cost < 2 * TASK_COST) {
            return nest;
        }
        // The loops that can be flattened: up to the first that is in lockstep, or whose bounds vary.
        let (mut outer, mut open) = (Vec::new(), true);
        let mut band = Band::peel(nest, |each| {
            let taken = open && outer.len() < count && outer.iter().all(|&var| !each.extent().uses(var));
            open = each.kind == LoopKind::Serial;
            outer.push(each.var);
            taken
        });
        while let Some(header) = band.loops.pop() {
            let (kind, step) = match header.kind {
                LoopKind::Vector(width) | LoopKind::Interleaved(width) => (header.kind.clone(), i64::from(width)),
                _ => (LoopKind::Serial, 1),
            };
            let lanes = if matches!(kind, LoopKind::Vector(_)) { self.lanes(&band.body) } else { 1 };
            let cost = self.hints.likely(&self.run_cost(&band.body)).max(1);
            // A power of two is the likeliest to divide the extent.
            let piece = round_up(1 << (2 * PIECE_COST * lanes / cost).max(1).ilog2(), step);
            if kind == LoopKind::Serial && (piece == 1 || band.loops.is_empty()) {
                band.loops.push(header);
            } else if trips(&header).as_constant().is_none_or(|trips| trips >= 3 * piece) || band.loops.is_empty() {
                let (outer, inner) = self.split(Loop { body: band.body, ..header }, piece);
                band.loops.push(outer);
                band.body = vec![Stmt::For(Loop { kind, ..inner })];
            } else {
                band.body = vec![Stmt::For(Loop { body: band.body, ..header })];
                continue;
            }
            return vec![self.in_parallel(band)];
        }
        band.body
    }

    /// One parallel loop over all of `band`.
    pub(super) fn in_parallel(&mut self, band: Band) -> Stmt {
        let mut each = self.flatten(band);
        let cost = self.run_cost(&each.body);
        if (trips(&each) * &cost).as_constant().is_none_or(|total| total >= 2 * TASK_COST) {
            self.mark(&mut each, LoopKind::Parallel { grain: Int::from(TASK_COST) / (cost + 1) + 1 });
        }
        Stmt::For(each)
    }
}
