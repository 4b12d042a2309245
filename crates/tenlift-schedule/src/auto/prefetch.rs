//! Fetching the operands of contractions ahead of need, where the processor cannot foresee them or does so too late.

use tenlift_core::{Int, Var};
use tenlift_loops::rewrite::accesses;
use tenlift_loops::{Expr, ExprId, Loop, Stmt};

use super::cost::trips;
use super::tile::Product;
use super::{Scheduler, round_up};
use crate::tuning::{MIN_FAR_BYTES, MIN_PREFETCHED_ELEMENTS, PREFETCHED_ROWS};

impl Scheduler<'_> {
    /// Weights come from main memory, faster than it can send them during the first tile of a panel and not at all
    /// during the others. So each tile fetches its share of the next panel, a little at each term.
    pub(super) fn prefetch_next_panel(
        &mut self,
        operand: ExprId,
        rows: &Loop,
        lane: &Loop,
        terms: &[Loop],
        product: &Product,
    ) -> Option<Stmt> {
        let Expr::Load(buffer, mut indices) = self.tables[self.load_in(operand)].clone() else { return None };
        let count = trips(rows).as_constant().filter(|&count| count > product.rows)?;
        let panel = terms.iter().map(trips).product::<Int>().as_constant()? * product.width;
        self.tables[buffer].elements().as_constant().filter(|&elements| elements >= MIN_PREFETCHED_ELEMENTS)?;
        for each in terms.iter().chain([lane]) {
            indices.iter_mut().for_each(|index| *index = index.with(each.var, &Int::ZERO));
        }
        let term = terms.iter().fold(Int::ZERO, |before, each| before * trips(each) + each.var);
        let step = round_up(product.width * product.rows, count) / count;
        *indices.last_mut()? = Int::from(rows.var) * (panel / count) + term * step + panel;
        self.note("prefetch", rows, None);
        Some(Stmt::Prefetch(buffer, indices))
    }

    /// For a copy that takes a short piece from each of many long rows, fetches the piece of a later one.
    pub(super) fn prefetch_later_row(&self, copy: &[Stmt], row: Var) -> Option<Stmt> {
        let (buffer, indices, _) = accesses(self.tables, copy).find(|(.., writes)| !writes)?;
        let source = &self.tables[buffer];
        let bytes = self.stride(buffer, indices, row).distance()?.saturating_mul(source.dtype.size() as i64);
        let later = Int::from(row) + PREFETCHED_ROWS;
        (bytes >= MIN_FAR_BYTES && self.hints.likely(&source.elements()) >= MIN_PREFETCHED_ELEMENTS)
            .then(|| Stmt::Prefetch(buffer, indices.iter().map(|index| index.with(row, &later)).collect()))
    }
}
