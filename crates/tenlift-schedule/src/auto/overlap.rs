//! Takes a few iterations of an outer loop together, where one alone would wait on its own results or would repeat the
//! work of its neighbours.
//!
//! ```text
//! for i                                  ->     interleaved(4) for i
//!   vector for j: y[i, j] = x[i, at[j]]           vector for j: ...     which loads and checks `at[j]` once for all 4
//! ```

use tenlift_core::{Int, IntParts, Result, Var};
use tenlift_loops::indices::accesses;
use tenlift_loops::{ExprId, Freedom, Indices, Loop, LoopKind, Stmt};

use super::cost::code_cost;
use super::{Band, Scheduler, has_loops, round_up};
use crate::estimate::Stride;
use crate::tuning::{
    BUSY_ACCUMULATORS, MATH_COST, MAX_INTERLEAVED_ROW_COST, MAX_OVERLAPPED_ROW_COST, MAX_SLIDING_COST,
    MAX_SLIDING_WINDOW, MIN_AWAITED_TERMS, MIN_PIECES, OVERLAPPED_ROWS, PARTED_ROWS,
};

impl Scheduler<'_> {
    /// For a band that has no vector loop of its own, once the loops inside it are scheduled.
    pub(super) fn overlap_iterations(&mut self, band: &mut Band) -> Result<()> {
        let rows = band[band.len() - 1];
        if self.findings.opaque {
            self.interleave_recurrences(rows)
        } else if self.interleave_rows(rows)? {
            Ok(())
        } else {
            self.overlap_rows(band)
        }
    }

    /// Each step of a running sum waits for the one before, so a few lines go in lockstep.
    fn interleave_recurrences(&mut self, lines: Var) -> Result<()> {
        let (each, tables) = (self.get(lines), self.tables());
        let [steps] = Stmt::loops(&each.body).collect::<Vec<_>>()[..] else { return Ok(()) };
        let pays = steps.kind == LoopKind::Serial
            && steps.body.iter().any(|stmt| matches!(stmt, Stmt::Store { indices, .. } if indices.is_empty()))
            && !Stmt::walk(&each.body).any(|stmt| matches!(stmt, Stmt::If { .. }))
            && code_cost(tables, &each.body) <= MAX_INTERLEAVED_ROW_COST
            && self.trips(each).as_constant().is_none_or(|count| count >= MIN_PIECES)
            && self.runs_in_lockstep(&each.body, lines);
        if pays { self.step().interleave(lines, OVERLAPPED_ROWS) } else { Ok(()) }
    }

    /// Whether `block` is mostly one long sum of light terms, which takes many accumulators to keep the processor busy.
    pub(super) fn waits_on_a_sum(&self, block: &[Stmt]) -> bool {
        let [sum] = Stmt::outermost_loops(block).collect::<Vec<_>>()[..] else { return false };
        Stmt::totals(&sum.body).len() == 1
            && code_cost(self.tables(), &sum.body) <= MAX_INTERLEAVED_ROW_COST / 2
            && self.hints.likely(&self.iterations(&self.band(sum.var))) >= MIN_AWAITED_TERMS
    }

    /// For a band whose last loop is vectorised: interleaves an outer loop whose iterations gather at the same indices,
    /// or whose sums make up for a vector loop that is too short.
    pub(super) fn interleave_around_vectors(&mut self, band: &mut Band) -> Result<()> {
        let (last, tables, body) = (band.len() - 1, self.tables(), self.body(band));
        let data = accesses(tables, body).flat_map(|(_, indices, _)| indices.iter().flat_map(ExprId::all_in));
        let gathered: Vec<ExprId> = data.filter(|&id| tables.uses(id, band[last])).collect();
        let (lanes, LoopKind::Vector(width)) = (self.lanes(body), &self.get(band[last]).kind) else { return Ok(()) };
        let count = match gathered.is_empty() {
            false => OVERLAPPED_ROWS,
            true if self.waits_on_a_sum(body) => {
                (BUSY_ACCUMULATORS * lanes / round_up((*width).into(), lanes)).min(OVERLAPPED_ROWS)
            }
            true => 1,
        };
        let suits = |&position: &usize| {
            let var = band[position];
            gathered.iter().all(|&id| !tables.uses(id, var))
                && self.hints.likely(&self.trips(self.get(var))) >= count
                && self.can_sink(&band[position..])
                && self.runs_in_lockstep(body, var)
        };
        let Some(position) = (0..last).rfind(suits).filter(|_| count > 1) else { return Ok(()) };
        self.take_together(band, position, count)
    }

    /// Where a short window slides along an outer loop of `band`, as in a depthwise convolution, takes several of its
    /// positions together, one register wide. Their windows overlap, so each element is loaded once for all of them.
    pub(super) fn slide_window(&mut self, band: &mut Band) -> Result<bool> {
        let (last, body) = (band.len() - 1, self.body(band));
        let [sum] = Stmt::outermost_loops(body).collect::<Vec<_>>()[..] else { return Ok(false) };
        let mut terms = self.band(sum.var);
        let slides = |&(position, term): &(usize, usize)| {
            let (row, window) = (band[position], self.get(terms[term]));
            let Some(size @ 2..=MAX_SLIDING_WINDOW) = window.extent().as_constant() else { return false };
            // The rows of an image may be one loop, along which the window also jumps at times.
            let overlaps = |start: &Int| match start.linear_in(row) {
                Some((step, _)) => step.as_constant().is_some_and(|step| (1..size).contains(&step)),
                None => true,
            };
            let is_window =
                |index: &Int| index.linear_in(window.var).is_some_and(|(step, start)| step.is(1) && overlaps(&start));
            accesses(self.tables(), &sum.body).any(|(buffer, indices, _)| {
                indices.iter().any(is_window) && self.stride(buffer, indices, band[last]) == Stride::Step(1)
            }) && self.hints.likely(&self.trips(self.get(row))) >= OVERLAPPED_ROWS
                && (self.can_sink(&band[position..]) && self.can_sink(&terms[term..]))
                && self.runs_in_lockstep(body, row)
        };
        let is_light = sum.freedom == Freedom::Commuting
            && Stmt::totals(&sum.body).len() == 1
            && !has_loops(self.body(&terms))
            && code_cost(self.tables(), &sum.body) <= MAX_INTERLEAVED_ROW_COST / 2
            && code_cost(self.tables(), body) <= MAX_SLIDING_COST;
        let mut pairs = (0..last).rev().flat_map(|position| (0..terms.len()).map(move |term| (position, term)));
        let Some((position, term)) = pairs.find(|pair| is_light && slides(pair)) else { return Ok(false) };

        // Each position takes a register for its total, and one for an element that the next will use.
        let (lanes, most) = (self.lanes(body), BUSY_ACCUMULATORS.min(self.target.vector_registers() as i64 / 2 - 2));
        let even = |rows: i64| round_up(rows, round_up(rows, most) / most) / (round_up(rows, most) / most);
        let count = self.trips(self.get(band[position])).as_constant().map_or(most, even);
        let (window, size) = (terms[term], self.hints.likely(&self.get(terms[term]).extent()));
        self.sink(&mut terms[term..])?;
        self.step().vectorize(band[last], lanes)?;
        self.serial_reductions(band[last])?;
        if self.get(window).kind == LoopKind::Serial {
            self.step().unroll(window, size)?;
        }
        self.take_together(band, position, count).map(|()| true)
    }

    /// Runs `count` iterations of the loop at this position in lockstep, just around the last loop of `band`.
    fn take_together(&mut self, band: &mut Band, position: usize, count: i64) -> Result<()> {
        let (last, together) = (band.len() - 1, self.split(band[position], count)?);
        band.splice(position..=position, together);
        self.sink(&mut band[position + 1..=last])?;
        self.step().interleave(together[1], count)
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
                // Fewer accumulators take more terms each.
                self.sum_in_blocks(&[var])?;
            }
            self.step().interleave(rows, OVERLAPPED_ROWS)?;
        }
        Ok(pays)
    }

    /// Where short reductions end in costly arithmetic on their totals, as in `sigmoid(x @ w)`, the first want vectors
    /// along each row and the second across the rows. If that beats `cost`, a block of rows takes one after the other.
    pub(super) fn part_from_ending(&mut self, band: &mut Band, cost: f64) -> Result<bool> {
        let (body, rows) = (self.body(band), band[band.len() - 1]);
        let cut = body.iter().rposition(|stmt| stmt.as_loop().is_some()).map_or(0, |last| last + 1);
        let (passes, ending) = body.split_at(cut);
        let ending_cost = code_cost(self.tables(), ending);
        if cut == 0 || ending_cost < MATH_COST || self.findings.opaque || has_loops(ending) {
            return Ok(false);
        }
        let (each, lanes) = (self.inner_cost(passes), self.lanes(body) as f64);
        let parted = each + self.lockstep_cost(ending, rows, &[]) / lanes;
        let pays = each <= (OVERLAPPED_ROWS * ending_cost) as f64
            && self.hints.likely(&self.trips(self.get(rows))) >= PARTED_ROWS
            && parted * (self.hints.likely(&self.iterations(band)) as f64) < cost;
        if pays {
            let [outer, rows] = self.split(rows, PARTED_ROWS)?;
            band.pop();
            band.push(outer);
            let parts = self.step().distribute(rows, &[cut])?;
            self.inside(&parts[..1])?;
            self.interleave_rows(parts[0])?;
            self.vectorise_loop(parts[1])?;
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
}
