//! Reductions down the columns of a wide array. Taking a few columns to the bottom would touch a new page at every
//! step, so a few rows at a time are taken across many columns, whose totals wait in the first-level cache.

use tenlift_core::Int;
use tenlift_loops::rewrite::{Band, accesses, distribute, rfactor};
use tenlift_loops::{Loop, Stmt};

use super::cost::trips;
use super::{Scheduler, accumulators, has_loops};
use crate::estimate::Stride;
use crate::tuning::{MIN_SWEPT_COLUMNS, SUM_BLOCK, SWEPT_COLUMNS, SWEPT_ROWS};

impl Scheduler<'_> {
    /// The position in the body of a loop down such columns, if the innermost loop of `band` runs along them.
    pub(super) fn loop_down_columns(&self, band: &Band) -> Option<usize> {
        let columns = band.loops.last().filter(|_| !self.roles.opaque)?;
        let mut loops = band.body.iter().enumerate().filter(|(_, stmt)| matches!(stmt, Stmt::For(_)));
        let (Some((position, Stmt::For(rows))), None) = (loops.next(), loops.next()) else { return None };
        let many = |count: i64| (4 * SWEPT_ROWS..=SWEPT_ROWS * SUM_BLOCK).contains(&count);
        let far =
            |(buffer, indices, _)| matches!(self.stride(buffer, indices, rows.var), Stride::Step(MIN_SWEPT_COLUMNS..));
        let stores_only_totals = rows.body.iter().all(|stmt| match stmt {
            Stmt::Store { indices, .. } => indices.is_empty(),
            _ => true,
        });
        (trips(rows).as_constant().is_some_and(many)
            && self.hints.likely(&trips(columns)) >= MIN_SWEPT_COLUMNS
            && stores_only_totals
            && !has_loops(&rows.body)
            && accesses(self.tables, &rows.body).any(far))
        .then_some(position)
    }

    pub(super) fn sweep_rows(&mut self, mut band: Band, position: usize) -> Band {
        let mut columns = Loop { body: band.body, ..band.loops.pop().expect("a band has a loop") };
        if trips(&columns).as_constant().is_none_or(|count| count > SWEPT_COLUMNS) {
            let outer;
            (outer, columns) = self.split(columns, SWEPT_COLUMNS);
            band.loops.push(outer);
        }
        let Stmt::For(rows) = columns.body.remove(position) else { unreachable!("the loop was found there") };
        let totals: Vec<_> =
            accumulators(&rows.body).into_iter().map(|(total, op)| (total, Default::default(), op)).collect();
        let (blocks, rows) = self.split(rows, SWEPT_ROWS);
        self.note("rfactor", &rows, None);
        let (down, body) = (blocks.var, rfactor(self.tables, vec![Stmt::For(rows)], &totals));
        columns.body.insert(position, Stmt::For(Loop { body, ..blocks }));

        self.note("distribute", &columns, None);
        let (size, mut body): (Int, _) = (trips(&columns), Vec::new());
        for stmt in distribute(self.tables, columns, &[position, position + 1], &size) {
            let mut count = 0;
            let mut part = Band::peel(vec![stmt], |each| {
                count += 1;
                count == 1 || each.var == down
            });
            self.sink(&mut part, 0);
            self.vectorise_innermost(&mut part);
            part.body = self.serial_reductions(part.body);
            body.extend(part.wrap());
        }
        Band { loops: band.loops, body }
    }
}
