//! Loops that reduce into scalars: vectorising them, unrolling short ones, and summing long ones in blocks.

use tenlift_loops::rewrite::{Band, rfactor};
use tenlift_loops::{Loop, LoopKind, ReduceOp, Stmt};

use super::cost::{code_cost, trips};
use super::{Place, Scheduler, accumulators, has_loops};
use crate::tuning::{MAX_UNROLL, MAX_UNROLLED_COST, MIN_SUM_BLOCK_ELEMENTS, SUM_BLOCK};

impl Scheduler<'_> {
    /// Schedules a reduction that no vector loop encloses.
    pub(super) fn reduction(&mut self, each: Loop) -> Vec<Stmt> {
        let mut band = self.peel(each);
        if let Some(position) = self.best_axis(&band).0 {
            self.sink(&mut band, position);
            self.vectorise_innermost(&mut band);
            band.body = self.serial_reductions(band.body);
        } else {
            band.body = self.block(band.body, Place::Inner);
            self.unroll(&mut band);
        }
        self.cascade(band, SUM_BLOCK)
    }

    /// Schedules the loops inside a vector loop.
    pub(super) fn serial_reductions(&mut self, block: Vec<Stmt>) -> Vec<Stmt> {
        let mut scheduled = Vec::new();
        for stmt in block {
            let Stmt::For(each) = stmt else {
                scheduled.push(stmt);
                continue;
            };
            let mut band = self.peel(each);
            band.body = self.serial_reductions(band.body);
            self.unroll(&mut band);
            scheduled.extend(self.cascade(band, SUM_BLOCK));
        }
        scheduled
    }

    /// Writes out the innermost loops of `band` while they are short.
    fn unroll(&mut self, band: &mut Band) {
        if has_loops(&band.body) {
            return;
        }
        let mut cost = code_cost(self.tables, &band.body);
        for each in band.loops.iter_mut().rev() {
            let Some(count @ 1..=MAX_UNROLL) = each.extent().as_constant() else { return };
            cost *= count;
            if cost > MAX_UNROLLED_COST {
                return;
            }
            self.mark(each, LoopKind::Unrolled(count as u32));
        }
    }

    /// Puts `band` together so that its float sums are set aside after about `limit` terms.
    pub(super) fn cascade(&mut self, band: Band, limit: i64) -> Vec<Stmt> {
        let sums = accumulators(&band.body).into_iter();
        let sums = sums.filter(|&(buffer, op)| op == ReduceOp::Add && self.tables[buffer].dtype.is_float());
        // Distributing a loop around this one gives an accumulator an index for each of its iterations. That loop
        // and those outside it add nothing to any one total.
        let place = |total| {
            Stmt::walk(&band.body).find_map(|stmt| match stmt {
                Stmt::Store { buffer, indices, .. } if *buffer == total => Some(indices.clone()),
                _ => None,
            })
        };
        let mut targets: Vec<_> = sums.filter_map(|(buffer, op)| Some((buffer, place(buffer)?, op))).collect();
        let width = |each: &Loop| if let LoopKind::Vector(width) = each.kind { i64::from(width) } else { 1 };
        let steps = |each: &Loop| trips(each).as_constant().map_or(i64::MAX, |count| (count - 1) / width(each) + 1);
        // `terms` is how many one accumulator takes in a run of `body`.
        let (mut body, mut terms) = (band.body, 1i64);
        for each in band.loops.into_iter().rev() {
            let mut each = Loop { body, ..each };
            targets.retain(|(_, indices, _)| !indices.iter().any(|index| index.uses(each.var)));
            if targets.is_empty() {
                body = vec![Stmt::For(each)];
                continue;
            }
            if terms.saturating_mul(steps(&each)) > 2 * limit && terms > limit / 8 {
                self.note("rfactor", &each, None);
                (each.body, terms) = (rfactor(self.tables, each.body, &targets), 1);
            }
            let mut elements = 1;
            while terms.saturating_mul(steps(&each)) > 2 * limit && elements < MIN_SUM_BLOCK_ELEMENTS {
                let (kind, factor) = (each.kind.clone(), (limit / terms).max(1) * width(&each));
                let (outer, inner) = self.split(each, factor);
                self.note("rfactor", &inner, None);
                each = Loop { body: rfactor(self.tables, vec![Stmt::For(Loop { kind, ..inner })], &targets), ..outer };
                (elements, terms) = (elements * factor * terms, 1);
            }
            terms = terms.saturating_mul(steps(&each));
            body = vec![Stmt::For(each)];
        }
        body
    }
}
