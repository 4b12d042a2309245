//! Reductions down the columns of a wide array. Taking a few columns to the bottom would touch a new page at every
//! step, so a few rows at a time are taken across many columns, whose totals wait in the first-level cache.
//!
//! ```text
//! for j                             for j: total[j] = 0
//!   total = 0                ->     for block of 4 rows
//!   for i: total += x[i, j]           vector for j: total[j] += the 4 rows of x at j
//!   y[j] = total                    for j: y[j] = total[j]
//! ```

use tenlift_core::{Result, Var};
use tenlift_loops::Stmt;
use tenlift_loops::indices::accesses;

use super::{Band, Scheduler, has_loops, outermost};
use crate::estimate::Stride;
use crate::tuning::{MIN_SWEPT_COLUMNS, SUM_BLOCK, SWEPT_COLUMNS, SWEPT_DEPTHS, SWEPT_ROWS};

impl Scheduler<'_> {
    /// The loop down such columns, if the loop `columns` runs along them.
    pub(super) fn loop_down_columns(&self, columns: Var) -> Option<Var> {
        let columns = self.get(columns);
        let [rows] = Stmt::outermost_loops(&columns.body).collect::<Vec<_>>()[..] else { return None };
        let is_far =
            |(buffer, indices, _)| matches!(self.stride(buffer, indices, rows.var), Stride::Step(MIN_SWEPT_COLUMNS..));
        let pays = !self.findings.opaque
            && !self.is_in_order(rows.var)
            && self.trips(rows).as_constant().is_some_and(|count| SWEPT_DEPTHS.contains(&count))
            && self.hints.likely(&self.trips(columns)) >= MIN_SWEPT_COLUMNS
            && rows.body.iter().all(|stmt| !matches!(stmt, Stmt::Store { indices, .. } if !indices.is_empty()))
            && !Stmt::totals(&rows.body).is_empty()
            && !has_loops(&rows.body)
            && accesses(self.tables(), &rows.body).any(is_far);
        pays.then_some(rows.var)
    }

    /// Sweeps `rows` across the innermost loop of `band`, which leaves the band.
    pub(super) fn sweep_rows(&mut self, band: &mut Band, rows: Var) -> Result<()> {
        let mut columns = band.pop().expect("a band has a loop");
        if self.trips(self.get(columns)).as_constant().is_none_or(|count| count > SWEPT_COLUMNS) {
            let outer;
            [outer, columns] = self.split(columns, SWEPT_COLUMNS)?;
            band.push(outer);
        }
        let most = SWEPT_ROWS * SUM_BLOCK;
        match self.trips(self.get(rows)).as_constant() {
            Some(count) if count <= most => self.sweep_in_blocks(columns, rows, &[SWEPT_ROWS]),
            _ => self.sweep_in_blocks(columns, rows, &[most, SWEPT_ROWS]),
        }
    }

    /// Takes `rows` across `columns` in blocks of the first of `lengths`, which have totals of their own and are
    /// themselves swept in blocks of the other lengths.
    fn sweep_in_blocks(&mut self, columns: Var, rows: Var, lengths: &[i64]) -> Result<()> {
        let [blocks, rows] = self.split(rows, lengths[0])?;
        self.step().subtotal(rows)?;
        let position = self.get(columns).body.iter().take_while(|stmt| stmt.as_loop().is_none()).count();
        for part in self.step().distribute(columns, &[position, position + 1])? {
            if outermost(&self.get(part).body) == [blocks] {
                self.sink(&mut [part, blocks])?;
                if lengths.len() > 1 {
                    self.sweep_in_blocks(part, rows, &lengths[1..])?;
                    continue;
                }
            }
            self.vectorise_loop(part)?;
            self.serial_reductions(part)?;
        }
        Ok(())
    }
}
