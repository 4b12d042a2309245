//! Chooses the loop that runs along the vector lanes: the cheapest of a band's own, which becomes its innermost, or else
//! the loops further in.
//!
//! ```text
//! for i, j: y[i, j] = x[i, j] * 2             ->     for i: vector for j: ...
//! for j: y[j] = sum over i of x[i, j]         ->     vector for j: for i: ...
//! for i: y[i] = sum over j of x[i, j]         ->     for i: vector for j: ...
//! for i, j: y[i, j] = x[j, i]                 ->     for blocks: interleaved(8) for i: vector(8) for j: ...
//! ```

use tenlift_core::{IntParts, Result, Var};
use tenlift_loops::indices::accesses;
use tenlift_loops::{Freedom, Stmt};

use super::cost::{code_cost, own_cost};
use super::{Band, Scheduler, has_loops, is_independent, round_up};
use crate::estimate::Stride;
use crate::tuning::{
    BUSY_ACCUMULATORS, HORIZONTAL_COST, LOOP_COST, MASKED_TAIL_REGISTERS, MAX_SHUFFLED_STRIDE, OUTER_AXIS_MARGIN,
    TRANSPOSE_BLOCK, vector_registers,
};

impl Scheduler<'_> {
    /// Schedules a band of independent loops that holds no contraction, all but for its parallel loop. `band` is left
    /// holding the outer loops of the result.
    pub(super) fn vectorise(&mut self, band: &mut Band) -> Result<()> {
        let last = band.len() - 1;
        let (best, cost) = self.best_axis(band);
        if self.part_from_ending(band, cost)? {
            return Ok(());
        }
        let Some(position) = best else {
            self.inside(band)?;
            return self.overlap_iterations(band);
        };
        self.sink(&mut band[position..])?;
        if let Some(partner) = self.transposed_along(band) {
            self.sink(&mut band[partner..last])?;
            return self.transpose(band);
        }
        if let Some(rows) = self.loop_down_columns(band[last]) {
            return self.sweep_rows(band, rows);
        }
        if self.findings.opaque {
            return if self.tile_in_place(band)? { Ok(()) } else { self.vectorise_loop(band[last]) };
        }
        if self.slide_window(band)? {
            return Ok(());
        }
        self.vectorise_loop(band[last])?;
        if self.weave(band)? {
            return Ok(());
        }
        self.serial_reductions(band[last])?;
        self.interleave_around_vectors(band)
    }

    /// The position of the loop that is cheapest to vectorise, unless leaving all serial is cheaper, and that cost.
    pub(super) fn best_axis(&self, band: &[Var]) -> (Option<usize>, f64) {
        let body = self.body(band);
        let counts: Vec<f64> =
            band.iter().map(|&var| self.hints.likely(&self.trips(self.get(var))).max(1) as f64).collect();
        let (iterations, lanes) = (counts.iter().product::<f64>(), self.lanes(body) as f64);
        let reduces = !is_independent(self.get(band[0]));
        let others = if reduces || has_loops(body) { &[] } else { band };
        let mut best = (None, iterations * self.inner_cost(body));
        for (position, &var) in band.iter().enumerate().rev() {
            if self.can_sink(&band[position..]) && self.runs_in_lockstep(body, var) {
                let count = counts[position];
                let registers = (count / lanes).ceil() + if count % lanes == 0.0 { 0.0 } else { MASKED_TAIL_REGISTERS };
                let entry = LOOP_COST + if reduces { HORIZONTAL_COST } else { 0.0 };
                let cost = iterations / count * (entry + registers * self.lockstep_cost(body, var, others));
                if cost < best.1 * if best.0.is_some() { OUTER_AXIS_MARGIN } else { 1.0 } {
                    best = (Some(position), cost);
                }
            }
        }
        best
    }

    /// The cost of `block` with each of its nests vectorised by itself.
    pub(super) fn inner_cost(&self, block: &[Stmt]) -> f64 {
        let of = |stmt: &Stmt| match stmt {
            Stmt::For(each) if each.freedom == Freedom::Unknown => {
                self.hints.likely(&self.trips(each)) as f64 * self.inner_cost(&each.body)
            }
            Stmt::For(each) => self.best_axis(&self.band(each.var)).1,
            _ => 1.0 + own_cost(self.tables(), stmt) as f64,
        };
        block.iter().map(of).sum()
    }

    pub(super) fn runs_in_lockstep(&self, block: &[Stmt], var: Var) -> bool {
        Stmt::walk(block).all(|stmt| match stmt {
            Stmt::For(each) => !each.begin.uses(var) && !each.end.uses(var) && !each.reads_data(),
            Stmt::Call { .. } => false,
            // An opaque nest indexes its arrays by data, so each lane would gather from its own.
            Stmt::Declare(local) => !self.findings.opaque || self.tables()[*local].shape.is_empty(),
            _ => true,
        })
    }

    /// Vectorises the loop over `var`, with as many registers at a time as its body leaves room for.
    pub(super) fn vectorise_loop(&mut self, var: Var) -> Result<()> {
        let (each, tables) = (self.get(var), self.tables());
        let (lanes, mut registers) = (self.lanes(&each.body), vector_registers(code_cost(tables, &each.body)));
        let loops = each.body.iter().filter_map(Stmt::as_loop).chain([each]);
        if self.waits_on_a_sum(&each.body) {
            registers = BUSY_ACCUMULATORS;
        }
        if let Some(live @ 1..) = loops.map(|each| Stmt::totals(&each.body).len() as i64).max() {
            registers = registers.min(1 << (BUSY_ACCUMULATORS / live).max(1).ilog2());
        }
        let gathers = accesses(tables, &each.body).any(|(buffer, indices, _)| {
            !matches!(self.stride(buffer, indices, var), Stride::Invariant | Stride::Step(..=MAX_SHUFFLED_STRIDE))
        });
        let needed = self.trips(each).as_constant().map_or(i64::MAX, |count| round_up(count.max(1), lanes));
        self.step().vectorize(var, needed.min(if gathers { lanes } else { registers * lanes }))
    }

    /// Interleaves a short loop, just around the vector loop or inside it, whose stores fill the gaps between the lanes, as
    /// the parts of complex numbers do. They are then stored in whole registers.
    fn weave(&mut self, band: &[Var]) -> Result<bool> {
        let (&lanes, outer) = band.split_last().expect("a band has a loop");
        let candidate = match Stmt::loops(self.body(band)).collect::<Vec<_>>()[..] {
            [] => outer.last().map(|&var| self.get(var)),
            [inner] => Some(inner).filter(|inner| is_independent(inner)),
            _ => None,
        };
        let Some(each) = candidate else { return Ok(false) };
        let (var, Some(count @ 2..=MAX_SHUFFLED_STRIDE)) = (each.var, each.extent().as_constant()) else {
            return Ok(false);
        };
        let fills_gaps = accesses(self.tables(), &each.body).any(|(buffer, indices, writes)| {
            writes && [var, lanes].map(|along| self.stride(buffer, indices, along)) == [1, count].map(Stride::Step)
        });
        let pays = fills_gaps && !self.get(lanes).is_bounded_by(self.tables(), var);
        if pays {
            self.step().interleave(var, count)?;
        }
        Ok(pays)
    }

    /// The position of a loop along which an access is contiguous that is strided along the innermost loop.
    fn transposed_along(&self, band: &[Var]) -> Option<usize> {
        let body = self.body(band);
        let (&last, outer) = band.split_last().filter(|_| !has_loops(body))?;
        accesses(self.tables(), body).find_map(|(buffer, indices, _)| {
            let strided =
                matches!(self.stride(buffer, indices, last), Stride::Step(step) if step > MAX_SHUFFLED_STRIDE);
            let partner = outer.iter().rposition(|&var| self.stride(buffer, indices, var) == Stride::Step(1));
            partner.filter(|&position| strided && self.can_sink(&band[position..]))
        })
    }

    /// Runs squares of the last two loops of `band` in lockstep, in blocks that stay in cache.
    fn transpose(&mut self, band: &mut Band) -> Result<()> {
        let lanes = self.lanes(self.body(band));
        let mut square = band.split_off(band.len() - 2);
        let is_long =
            |this: &Self, var| this.trips(this.get(var)).as_constant().is_none_or(|count| count > 2 * TRANSPOSE_BLOCK);
        if is_long(self, square[1]) {
            for side in &mut square {
                if is_long(self, *side) {
                    let [block, within] = self.split(*side, TRANSPOSE_BLOCK)?;
                    band.push(block);
                    *side = within;
                }
            }
            self.sink(&mut [square[0], band[band.len() - 1]])?;
        }
        band.extend(&square);
        self.step().interleave(square[0], lanes)?;
        self.step().vectorize(square[1], lanes)
    }
}
