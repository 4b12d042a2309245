//! Choosing the loop that runs along the vector lanes: one of a band's own, or others further in.

use tenlift_core::int::Atom;
use tenlift_core::{Int, Var};
use tenlift_loops::rewrite::{Band, accesses, distribute};
use tenlift_loops::{Indices, Loop, LoopKind, Stmt};

use super::cost::{code_cost, own_cost, trips};
use super::{Place, Scheduler, accumulators, has_loops, round_up};
use crate::estimate::Stride;
use crate::tuning::{
    BUSY_ACCUMULATORS, HORIZONTAL_COST, LOOP_COST, MAX_INTERLEAVED_ROW_COST, MAX_OVERLAPPED_ROW_COST,
    MAX_SHUFFLED_STRIDE, MIN_PIECES, OVERLAPPED_ROWS, TRANSPOSE_BLOCK, vector_registers,
};

impl Scheduler<'_> {
    /// Schedules a band of independent loops that holds no contraction, all but for its parallel loop.
    pub(super) fn vectorise(&mut self, mut band: Band) -> Band {
        let Some(position) = self.best_axis(&band).0 else {
            band.body = self.block(band.body, Place::Inner);
            return if self.interleave_rows(&mut band) { band } else { self.overlap_rows(band) };
        };
        self.sink(&mut band, position);
        if let Some(partner) = self.transposed_along(&band) {
            return self.transpose(band, partner);
        }
        if let Some(position) = self.loop_down_columns(&band) {
            return self.sweep_rows(band, position);
        }
        self.vectorise_innermost(&mut band);
        if !self.roles.opaque {
            band.body = self.serial_reductions(band.body);
        }
        band
    }

    /// Where each row is one light reduction that also reads what all rows do, as in the product of a matrix and a
    /// vector, takes a few rows in lockstep. They share those loads, and more of memory is on its way at once.
    fn interleave_rows(&mut self, band: &mut Band) -> bool {
        let Band { loops, body } = band;
        let mut passes = body.iter().filter_map(|stmt| if let Stmt::For(each) = stmt { Some(each) } else { None });
        let (Some(rows), Some(pass), None) = (loops.last_mut(), passes.next(), passes.next()) else { return false };
        let shared = |(buffer, indices, _): (_, &Indices, _)| {
            !indices.is_empty() && self.stride(buffer, indices, rows.var) == Stride::Invariant
        };
        let pays = !self.roles.opaque
            && accumulators(&pass.body).len() == 1
            && code_cost(self.tables, body) <= MAX_INTERLEAVED_ROW_COST
            && trips(rows).as_constant().is_none_or(|count| count >= MIN_PIECES * OVERLAPPED_ROWS)
            && accesses(self.tables, &pass.body).any(shared)
            && self.runs_in_lockstep(body, rows.var);
        if pays {
            let most = (self.lanes(body) * BUSY_ACCUMULATORS / OVERLAPPED_ROWS) as u32;
            Stmt::walk_mut(body, &mut |stmt| {
                if let Stmt::For(each) = stmt
                    && matches!(each.kind, LoopKind::Vector(width) if width > most)
                {
                    self.mark(each, LoopKind::Vector(most));
                }
            });
            self.mark(rows, LoopKind::Interleaved(OVERLAPPED_ROWS as u32));
        }
        pays
    }

    /// Each pass over a short row waits long for the reduction before it. With a few rows taken through one pass
    /// before the next, the processor has other work meanwhile.
    fn overlap_rows(&mut self, mut band: Band) -> Band {
        let reduces = |stmt: &Stmt| matches!(stmt, Stmt::For(each) if !accumulators(&each.body).is_empty());
        let last = band.body.iter().rposition(|stmt| matches!(stmt, Stmt::For(_))).unwrap_or(0);
        // A pass ends with the scalar arithmetic after its loop, but not with the start of the next reduction.
        let goes_on =
            |stmt: &&Stmt| matches!(stmt, Stmt::Store { value, .. } if self.tables.as_constant(*value).is_none());
        let ends = (0..last).filter(|&at| reduces(&band.body[at]));
        let cuts: Vec<usize> = ends.map(|at| at + 1 + band.body[at + 1..].iter().take_while(goes_on).count()).collect();
        let short = self.hints.likely(&self.run_cost(&band.body)) <= MAX_OVERLAPPED_ROW_COST;
        let Some(rows) = band.loops.pop_if(|_| short && !cuts.is_empty() && !self.roles.opaque) else { return band };
        let (outer, rows) = self.split(Loop { body: band.body, ..rows }, OVERLAPPED_ROWS);
        self.note("distribute", &rows, None);
        band.loops.push(outer);
        Band { loops: band.loops, body: distribute(self.tables, rows, &cuts, &OVERLAPPED_ROWS.into()) }
    }

    /// Makes the loop at `position` the innermost.
    pub(super) fn sink(&mut self, band: &mut Band, position: usize) {
        if position + 1 < band.loops.len() {
            self.note("reorder", &band.loops[position], None);
            band.loops[position..].rotate_left(1);
        }
    }

    /// The position of the loop that is cheapest to vectorise, unless leaving all serial is cheaper, and that cost.
    pub(super) fn best_axis(&self, band: &Band) -> (Option<usize>, f64) {
        let counts: Vec<f64> = band.loops.iter().map(|each| self.hints.likely(&trips(each)).max(1) as f64).collect();
        let (iterations, lanes) = (counts.iter().product::<f64>(), self.lanes(&band.body) as f64);
        let reduces = !self.roles.opaque && !accumulators(&band.body).is_empty();
        let nested = has_loops(&band.body);
        let mut best = (None, iterations * self.inner_cost(&band.body));
        let others: Vec<Var> = band.loops.iter().filter(|_| !nested && !reduces).map(|each| each.var).collect();
        for (position, each) in band.loops.iter().enumerate().rev() {
            if band.can_sink(position) && self.runs_in_lockstep(&band.body, each.var) {
                let count = counts[position];
                // A masked tail costs more than a whole register.
                let registers = (count / lanes).ceil() + if count % lanes == 0.0 { 0.0 } else { 0.5 };
                let entry = LOOP_COST + if reduces { HORIZONTAL_COST } else { 0.0 };
                let cost = iterations / count * (entry + registers * self.lockstep_cost(&band.body, each.var, &others));
                // The loops are in the order of memory, so an outer one has to win clearly.
                if cost < best.1 * if best.0.is_some() { 0.8 } else { 1.0 } {
                    best = (Some(position), cost);
                }
            }
        }
        best
    }

    /// The cost of `block` with each of its nests vectorised by itself.
    fn inner_cost(&self, block: &[Stmt]) -> f64 {
        let of = |stmt: &Stmt| match stmt {
            Stmt::For(each) if self.roles.ordered.contains(&each.var) => {
                self.hints.likely(&trips(each)) as f64 * self.inner_cost(&each.body)
            }
            Stmt::For(each) => self.best_axis(&self.peel(each.clone())).1,
            _ => 1.0 + own_cost(self.tables, stmt) as f64,
        };
        block.iter().map(of).sum()
    }

    fn runs_in_lockstep(&self, block: &[Stmt], var: Var) -> bool {
        let uniform = |bound: &Int| !bound.uses(var) && !bound.any(&mut |atom| matches!(atom, Atom::Data(_)));
        Stmt::walk(block).all(|stmt| match stmt {
            Stmt::For(each) => uniform(&each.begin) && uniform(&each.end),
            Stmt::Call { .. } => false,
            // An opaque stage indexes its arrays by data, so each lane would gather from its own.
            Stmt::Declare(local) => !self.roles.opaque || self.tables[*local].shape.is_empty(),
            _ => true,
        })
    }

    pub(super) fn vectorise_innermost(&mut self, band: &mut Band) {
        let Band { loops, body } = band;
        let Some(each) = loops.last_mut() else { return };
        let lanes = self.lanes(body);
        let mut registers = vector_registers(code_cost(self.tables, body));
        let sums = |block| accumulators(block).len() as i64;
        let inner = body.iter().filter_map(|s| if let Stmt::For(each) = s { Some(sums(&each.body)) } else { None });
        if let Some(live) = inner.chain([sums(body)]).max().filter(|&live| live > 0) {
            registers = registers.min(1 << (BUSY_ACCUMULATORS / live).max(1).ilog2());
        }
        let gathers = accesses(self.tables, body).any(|(buffer, indices, _)| {
            !matches!(self.stride(buffer, indices, each.var), Stride::Invariant | Stride::Step(..=MAX_SHUFFLED_STRIDE))
        });
        if gathers {
            registers = 1;
        }
        let needed = trips(each).as_constant().map_or(i64::MAX, |count| round_up(count.max(1), lanes));
        self.mark(each, LoopKind::Vector((registers * lanes).min(needed) as u32));
    }

    /// A loop along which an access is contiguous that is strided along the innermost loop.
    fn transposed_along(&self, band: &Band) -> Option<usize> {
        let (last, outer) = band.loops.split_last().filter(|_| !has_loops(&band.body) && !self.roles.opaque)?;
        accesses(self.tables, &band.body).find_map(|(buffer, indices, _)| {
            let strided =
                matches!(self.stride(buffer, indices, last.var), Stride::Step(step) if step > MAX_SHUFFLED_STRIDE);
            let partner = outer.iter().rposition(|each| self.stride(buffer, indices, each.var) == Stride::Step(1));
            partner.filter(|&position| strided && band.can_sink(position))
        })
    }

    /// Runs squares of the innermost loop and its partner in lockstep, in blocks that stay in cache.
    fn transpose(&mut self, mut band: Band, partner: usize) -> Band {
        let lanes = self.lanes(&band.body) as u32;
        let last = band.loops.len() - 1;
        band.loops[partner..last].rotate_left(1);
        let (mut inner, kinds) = (Vec::new(), [LoopKind::Interleaved(lanes), LoopKind::Vector(lanes)]);
        let square = band.loops.split_off(last - 1);
        let long = |each: &Loop| trips(each).as_constant().is_none_or(|count| count > 2 * TRANSPOSE_BLOCK);
        let blocked = long(&square[1]);
        for (mut each, kind) in square.into_iter().zip(kinds) {
            if blocked && long(&each) {
                let (outer, block) = self.split(Loop { body: band.body, ..each }, TRANSPOSE_BLOCK);
                band.loops.push(outer);
                each = block;
                band.body = std::mem::take(&mut each.body);
            }
            self.mark(&mut each, kind);
            inner.push(each);
        }
        band.loops.append(&mut inner);
        band
    }
}
