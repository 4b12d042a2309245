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
use tenlift_loops::{Freedom, Indices, Loop, LoopKind, Stmt};

use super::cost::{code_cost, own_cost};
use super::{Band, Scheduler, has_loops, is_independent, round_up};
use crate::estimate::Stride;
use crate::tuning::{
    BUSY_ACCUMULATORS, HORIZONTAL_COST, LOOP_COST, MASKED_TAIL_REGISTERS, MAX_INTERLEAVED_ROW_COST,
    MAX_OVERLAPPED_ROW_COST, MAX_SHUFFLED_STRIDE, MIN_PIECES, OUTER_AXIS_MARGIN, OVERLAPPED_ROWS, TRANSPOSE_BLOCK,
    vector_registers,
};

impl Scheduler<'_> {
    /// Schedules a band of independent loops that holds no contraction, all but for its parallel loop. `band` is left
    /// holding the outer loops of the result.
    pub(super) fn vectorise(&mut self, band: &mut Band) -> Result<()> {
        let last = band.len() - 1;
        let Some(position) = self.best_axis(band).0 else {
            self.inside(band)?;
            return if self.findings.opaque || self.interleave_rows(band[last])? {
                Ok(())
            } else {
                self.overlap_rows(band)
            };
        };
        self.sink(&mut band[position..])?;
        if let Some(partner) = self.transposed_along(band) {
            self.sink(&mut band[partner..last])?;
            return self.transpose(band);
        }
        if let Some(rows) = self.loop_down_columns(band[last]) {
            return self.sweep_rows(band, rows);
        }
        self.vectorise_loop(band[last])?;
        if self.findings.opaque { Ok(()) } else { self.serial_reductions(band[last]) }
    }

    /// Where each row is one light reduction that also reads what all rows do, as in the product of a matrix and a
    /// vector, takes a few rows in lockstep. They share those loads, and more of memory is on its way at once.
    fn interleave_rows(&mut self, rows: Var) -> Result<bool> {
        let each = self.get(rows);
        let [pass] = Stmt::outermost_loops(&each.body).collect::<Vec<_>>()[..] else { return Ok(false) };
        let is_shared = |(buffer, indices, _): (_, &Indices, _)| {
            !indices.is_empty() && self.stride(buffer, indices, rows) == Stride::Invariant
        };
        let pays = Stmt::totals(&pass.body).len() == 1
            && code_cost(self.tables(), &each.body) <= MAX_INTERLEAVED_ROW_COST
            && self.trips(each).as_constant().is_none_or(|count| count >= MIN_PIECES * OVERLAPPED_ROWS)
            && accesses(self.tables(), &pass.body).any(is_shared)
            && self.runs_in_lockstep(&each.body, rows);
        if pays {
            let most = self.lanes(&each.body) * BUSY_ACCUMULATORS / OVERLAPPED_ROWS;
            let is_wider = |each: &&Loop| matches!(each.kind, LoopKind::Vector(width) if i64::from(width) > most);
            for var in Stmt::loops(&each.body).filter(is_wider).map(|each| each.var).collect::<Vec<_>>() {
                self.step().vectorize(var, most)?;
            }
            self.step().interleave(rows, OVERLAPPED_ROWS)?;
        }
        Ok(pays)
    }

    /// Each pass over a short row waits long for the reduction before it. With a few rows taken through one pass
    /// before the next, the processor has other work meanwhile.
    fn overlap_rows(&mut self, band: &mut Band) -> Result<()> {
        let (body, innermost) = (self.body(band), band.len() - 1);
        let reduces = |at: &usize| body[*at].as_loop().is_some_and(|each| !Stmt::totals(&each.body).is_empty());
        let last = body.iter().rposition(|stmt| stmt.as_loop().is_some()).unwrap_or(0);
        // A pass ends with the scalar arithmetic after its loop, but not with the start of the next reduction.
        let goes_on =
            |stmt: &&Stmt| matches!(stmt, Stmt::Store { value, .. } if self.tables().as_constant(*value).is_none());
        let cuts: Vec<usize> =
            (0..last).filter(reduces).map(|at| at + 1 + body[at + 1..].iter().take_while(goes_on).count()).collect();
        if !cuts.is_empty() && self.hints.likely(&self.run_cost(body)) <= MAX_OVERLAPPED_ROW_COST {
            let [outer, rows] = self.split(band[innermost], OVERLAPPED_ROWS)?;
            band[innermost] = outer;
            self.step().distribute(rows, &cuts)?;
        }
        Ok(())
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
    fn inner_cost(&self, block: &[Stmt]) -> f64 {
        let of = |stmt: &Stmt| match stmt {
            Stmt::For(each) if each.freedom == Freedom::Unknown => {
                self.hints.likely(&self.trips(each)) as f64 * self.inner_cost(&each.body)
            }
            Stmt::For(each) => self.best_axis(&self.band(each.var)).1,
            _ => 1.0 + own_cost(self.tables(), stmt) as f64,
        };
        block.iter().map(of).sum()
    }

    fn runs_in_lockstep(&self, block: &[Stmt], var: Var) -> bool {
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
        if let Some(live @ 1..) = loops.map(|each| Stmt::totals(&each.body).len() as i64).max() {
            registers = registers.min(1 << (BUSY_ACCUMULATORS / live).max(1).ilog2());
        }
        let gathers = accesses(tables, &each.body).any(|(buffer, indices, _)| {
            !matches!(self.stride(buffer, indices, var), Stride::Invariant | Stride::Step(..=MAX_SHUFFLED_STRIDE))
        });
        let needed = self.trips(each).as_constant().map_or(i64::MAX, |count| round_up(count.max(1), lanes));
        self.step().vectorize(var, needed.min(if gathers { lanes } else { registers * lanes }))
    }

    /// The position of a loop along which an access is contiguous that is strided along the innermost loop.
    fn transposed_along(&self, band: &[Var]) -> Option<usize> {
        let body = self.body(band);
        let (&last, outer) = band.split_last().filter(|_| !has_loops(body) && !self.findings.opaque)?;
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
