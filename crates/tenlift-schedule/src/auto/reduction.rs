//! Loops that reduce into scalars: vectorising them, unrolling short ones, and summing long ones in blocks, which keeps
//! the rounding error from growing with the length.
//!
//! ```text
//! for k in 0..N: total += x[k]     ->     for block of 2048
//!                                           partial = 0
//!                                           vector(32) for k in the block: partial += x[k]
//!                                           total += partial
//! ```

use tenlift_core::{Result, Var};
use tenlift_loops::{BufferId, Freedom, Loop, LoopKind, ReduceOp, Stmt};

use super::cost::code_cost;
use super::{Scheduler, has_loops, is_independent, outermost};
use crate::tuning::{MAX_UNROLL, MAX_UNROLLED_COST, MIN_SUM_BLOCK_ELEMENTS, SUM_BLOCK, TILE_SUM_BLOCK};

impl Scheduler<'_> {
    /// Schedules a reduction that no vector loop encloses.
    pub(super) fn reduction(&mut self, var: Var) -> Result<()> {
        let mut band = self.band(var);
        if let Some(position) = self.best_axis(&band).0.filter(|_| !self.is_in_order(var)) {
            self.sink(&mut band[position..])?;
            self.vectorise_loop(band[band.len() - 1])?;
            self.serial_reductions(band[band.len() - 1])?;
        } else {
            self.inside(&band)?;
            self.unroll(&band)?;
        }
        self.sum_in_blocks(&band)
    }

    /// Schedules the loops inside the loop over `var`, which is a vector loop or lies in one.
    pub(super) fn serial_reductions(&mut self, var: Var) -> Result<()> {
        for inner in outermost(&self.get(var).body) {
            let band = self.band(inner);
            self.serial_reductions(band[band.len() - 1])?;
            self.unroll(&band)?;
            self.sum_in_blocks(&band)?;
        }
        Ok(())
    }

    /// Whether fusion wants the terms of this loop summed just as a register tile would: one after the other.
    pub(super) fn is_in_order(&self, var: Var) -> bool {
        !self.findings.opaque && self.get(var).freedom == Freedom::Unknown
    }

    /// Writes out the innermost loops of `band` while they are short.
    fn unroll(&mut self, band: &[Var]) -> Result<()> {
        if has_loops(self.body(band)) {
            return Ok(());
        }
        let mut cost = code_cost(self.tables(), self.body(band));
        for &var in band.iter().rev() {
            let Some(count @ 1..=MAX_UNROLL) = self.get(var).extent().as_constant() else { break };
            cost *= count;
            if cost > MAX_UNROLLED_COST {
                break;
            }
            self.step().unroll(var, count)?;
        }
        Ok(())
    }

    /// Has the float sums of `band`, which is no register tile, set aside after each block of terms.
    pub(super) fn sum_in_blocks(&mut self, band: &[Var]) -> Result<()> {
        self.sum_in_blocks_of(if self.is_in_order(band[0]) { TILE_SUM_BLOCK } else { SUM_BLOCK }, band)
    }

    /// Has the float sums of `band` set aside after `most` terms at most.
    pub(super) fn sum_in_blocks_of(&mut self, most: i64, band: &[Var]) -> Result<()> {
        let is_float_sum =
            |(total, _, op): (BufferId, _, _)| op == ReduceOp::Add && self.tables()[total].dtype.is_float();
        if is_independent(self.get(band[0])) || !Stmt::totals(self.body(band)).into_iter().any(is_float_sum) {
            return Ok(());
        }
        let width = |each: &Loop| if let LoopKind::Vector(width) = each.kind { i64::from(width) } else { 1 };
        let steps = |this: &Self, var| {
            this.trips(this.get(var)).as_constant().map_or(i64::MAX, |count| (count - 1) / width(this.get(var)) + 1)
        };
        // `terms` is how many one accumulator takes in a run of the loop `inner`.
        let (mut inner, mut terms) = (band[0], 1i64);
        for mut var in band.iter().copied().rev() {
            let is_long = |this: &Self, var, terms: i64| terms.saturating_mul(steps(this, var)) > most;
            if is_long(self, var, terms) && terms > most / 2 {
                self.step().subtotal(inner)?;
                terms = 1;
            }
            let mut elements = 1;
            while is_long(self, var, terms) && elements < MIN_SUM_BLOCK_ELEMENTS {
                let factor = block_length(steps(self, var), (most / terms).max(1)) * width(self.get(var));
                [var, inner] = self.split(var, factor)?;
                self.step().subtotal(inner)?;
                (elements, terms) = (elements * factor * terms, 1);
            }
            (inner, terms) = (var, terms.saturating_mul(steps(self, var)));
        }
        Ok(())
    }
}

/// How many of `steps` go into a block of at most `most`. Equal blocks need no code for a last, shorter one.
fn block_length(steps: i64, most: i64) -> i64 {
    let blocks = (steps - 1) / most + 1;
    if steps % blocks == 0 { steps / blocks } else { most }
}
