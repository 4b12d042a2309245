//! Fetching the operands of contractions ahead of need, where the processor cannot foresee them or does so too late.

use tenlift_core::{Int, IntParts, Result, Var};

use super::tile::Tile;
use super::{Scheduler, round_up};
use crate::tuning::{MIN_FAR_BYTES, MIN_PREFETCHED_ELEMENTS, PREFETCHED_ROWS};

impl Scheduler<'_> {
    /// Weights come from main memory, faster than it can send them during the first tile of a panel and not at all
    /// during the others. So each tile fetches its share of the next panel, a little at each term.
    pub(super) fn prefetch_next_panel(&mut self, tile: &Tile, rows: Var, lane: Var) -> Result<()> {
        let product = self.product(lane);
        let terms = &product.loops[1..];
        let place = || {
            let (buffer, indices) = self.loads(&product.factors[1..]).next()?;
            let block = self.trips(self.get(rows)).as_constant().filter(|&count| count > tile.height)?;
            let all = tile.among_rows.as_ref().and_then(|(first, all)| Some((first + rows, all.as_constant()?)));
            let (row, count) = all.unwrap_or((rows.into(), block));
            let panel = terms.iter().map(|each| self.trips(each)).product::<Int>().as_constant()? * tile.width;
            self.tables()[buffer].elements().as_constant().filter(|&elements| elements >= MIN_PREFETCHED_ELEMENTS)?;
            let at_start =
                |index: &Int| product.loops.iter().fold(index.clone(), |index, each| index.with(each.var, &Int::ZERO));
            let mut indices: Vec<Int> = indices.iter().map(at_start).collect();
            let term = terms.iter().fold(Int::ZERO, |before, each| before * self.trips(each) + each.var);
            let step = round_up(tile.width * tile.height, count) / count;
            *indices.last_mut()? = row * (panel / count) + term * step + panel;
            Some((terms.last()?.var, buffer, indices))
        };
        let Some((var, buffer, indices)) = place() else { return Ok(()) };
        self.step().prefetch(var, buffer, &indices)
    }

    /// For a copy whose loop `lane` takes a short piece from each of many long rows, fetches the piece of a later one.
    pub(super) fn prefetch_later_row(&mut self, lane: Var, row: Var) -> Result<()> {
        let Some((buffer, indices)) = self.loads(&self.get(lane).body[0].exprs()).next() else { return Ok(()) };
        let source = &self.tables()[buffer];
        let step = self.stride(buffer, indices, row).distance().unwrap_or(0);
        let pays = step.saturating_mul(source.dtype.size() as i64) >= MIN_FAR_BYTES
            && self.hints.likely(&source.elements()) >= MIN_PREFETCHED_ELEMENTS
            && !indices.iter().any(Int::reads_data);
        let later: Vec<Int> =
            indices.iter().map(|index| index.with(row, &(Int::from(row) + PREFETCHED_ROWS))).collect();
        if pays { self.step().prefetch(lane, buffer, &later) } else { Ok(()) }
    }
}
