//! Blocking the loops around contractions. Each piece of work packs the vector operands that it needs, then takes a
//! block of rows at a time through every nest in the row loop. A matrix multiplication and its consumer have one such
//! nest, cut into blocks of columns as well; attention has several, and so never holds more than a block of scores.

use tenlift_core::Int;
use tenlift_loops::rewrite::{Band, accesses, distribute};
use tenlift_loops::{Loop, Stmt};

use super::cost::trips;
use super::tile::Product;
use super::{Place, Scheduler, accumulators, round_up};
use crate::tuning::{
    BLOCK_COLUMNS, BLOCK_TILES, MIN_PIECES, MIN_UNINTERRUPTED_ROWS, ROW_BLOCK_TILES, ROWS_PER_PACK, resident_bytes,
};

/// How the rows and columns are cut.
struct Blocks {
    /// The rows that go through all the nests together.
    rows: i64,
    /// The rows of a piece of work.
    piece_rows: i64,
    /// The columns of a piece of work, if there is only one contraction.
    columns: Option<i64>,
    /// Whether consecutive pieces share their columns, not their rows.
    columns_first: bool,
}

impl Scheduler<'_> {
    pub(super) fn holds_contraction(&self, block: &[Stmt]) -> bool {
        Stmt::walk(block).any(|stmt| self.contraction_of(stmt).is_some())
    }

    /// Schedules a band that holds contractions, or gives it back if its loops are only a batch for them.
    pub(super) fn contraction(&mut self, mut band: Band, place: Place) -> Result<Vec<Stmt>, Band> {
        let alone = self.parts(&band.body).is_some();
        if alone {
            band.body = Band { loops: band.loops.split_off(band.loops.len() - 1), body: band.body }.wrap();
        }
        let operands: Vec<_> = band.body.iter().filter_map(|stmt| self.vector_operand(stmt)).collect();
        let is_row = |each: &&Loop| {
            operands
                .iter()
                .all(|&(buffer, load)| !self.tables.uses(load, each.var) && !band.body.contains(&Stmt::Declare(buffer)))
        };
        let mut batch = band.loops.len() - band.loops.iter().rev().take_while(is_row).count();
        if !alone && (operands.is_empty() || batch == band.loops.len()) {
            return Err(band);
        }
        while self.interrupts_rows(&band, batch) {
            batch += 1;
        }
        let rows = self.flatten(Band { loops: band.loops.split_off(batch), body: band.body });
        Ok(self.blocked(band.loops, rows, alone, place))
    }

    /// Whether the row loop at `position` is better left outside: the rows within it are plenty, and a store that is
    /// contiguous along them jumps at each of its iterations, as that of an image with its channels first does.
    fn interrupts_rows(&self, band: &Band, position: usize) -> bool {
        let Some([outer, inner @ ..]) = band.loops.get(position..) else { return false };
        let (Some(last), rows) = (inner.last(), inner.iter().map(trips).product::<Int>()) else { return false };
        self.hints.likely(&rows) >= MIN_UNINTERRUPTED_ROWS
            && accesses(self.tables, &band.body).filter(|(.., writes)| *writes).any(|(buffer, indices, _)| {
                let stride = |var| self.offset(buffer, indices).linear_in(var).map(|(stride, _)| stride);
                stride(last.var) == Some(Int::ONE) && stride(outer.var) != Some(rows.clone())
            })
    }

    /// Schedules a contraction of one row, whose loop over columns also holds a reduction.
    pub(super) fn single_row(&mut self, column: Loop) -> Vec<Stmt> {
        let row = self.flatten(Band { loops: Vec::new(), body: vec![Stmt::For(column)] });
        self.blocked(Vec::new(), row, false, Place::Inner)
    }

    /// Cuts `rows`, inside the loops `outer`, into blocks. If it holds one contraction `alone`, cuts its columns too.
    fn blocked(&mut self, mut outer: Vec<Loop>, mut rows: Loop, alone: bool, place: Place) -> Vec<Stmt> {
        let products: Vec<Product> = rows.body.iter().filter_map(|stmt| self.product(stmt, &rows.end)).collect();
        let blocks = self.blocks(&outer, &rows, &products, alone, place);

        let mut pieces = Vec::new();
        if let Some(columns) = blocks.columns
            && let Some(Stmt::For(column)) = rows.body.pop()
        {
            let (piece, column) = self.split(column, columns);
            rows.body.push(Stmt::For(column));
            pieces.push(piece);
        }
        let mut row_blocks = Vec::new();
        for (size, loops) in [(blocks.piece_rows, &mut pieces), (blocks.rows, &mut row_blocks)] {
            if trips(&rows).as_constant().is_none_or(|count| count > size) {
                let block;
                (block, rows) = self.split(rows, size);
                loops.push(block);
            }
        }
        if !blocks.columns_first {
            pieces.reverse();
        }
        outer.append(&mut pieces);

        let (mut body, nests) = self.row_block(rows, &products);
        body.extend(Band { loops: row_blocks, body: nests }.wrap());
        let band = Band { loops: outer, body };
        if place == Place::Outermost && !band.loops.is_empty() { vec![self.in_parallel(band)] } else { band.wrap() }
    }

    fn blocks(&self, batch: &[Loop], rows: &Loop, products: &[Product], alone: bool, place: Place) -> Blocks {
        let (first, count) = (&products[0], self.hints.likely(&rows.end).max(1));
        let tile = products.iter().map(|product| product.rows).max().unwrap_or(1);
        let mut size = tile * if alone { BLOCK_TILES } else { ROW_BLOCK_TILES };
        if rows.end.as_constant().is_some_and(|count| count <= size + size / 2) {
            size = round_up(count, tile);
        }
        let packs = products.iter().any(|product| product.packs);
        let piece_rows = if packs { round_up(ROWS_PER_PACK, size) } else { size };
        let mut blocks = Blocks { rows: size, piece_rows, columns: None, columns_first: false };

        let all_columns = self.hints.likely(&first.columns).max(1);
        let column_bytes = self.hints.likely(&first.column_bytes).max(1);
        let fitting = (resident_bytes(self.target) / column_bytes).min(BLOCK_COLUMNS);
        let mut columns = if alone { (fitting / first.width).max(1) * first.width } else { all_columns };
        let batch = self.hints.least(&batch.iter().map(trips).product()).max(1);
        let pieces = |columns: i64, rows: i64| {
            batch.saturating_mul(round_up(all_columns, columns) / columns).saturating_mul(round_up(count, rows) / rows)
        };
        // Fewer columns cost only reading the rows again. Fewer rows cost packing again, so a batch may do as it is.
        while place == Place::Outermost && pieces(columns, blocks.piece_rows) < MIN_PIECES {
            if alone && columns > first.width {
                columns = round_up(columns / 2, first.width).min(columns - first.width);
            } else if blocks.piece_rows > blocks.rows && pieces(columns, blocks.piece_rows) < MIN_PIECES / 2 {
                blocks.piece_rows = round_up(blocks.piece_rows / 2, blocks.rows).min(blocks.piece_rows - blocks.rows);
            } else {
                break;
            }
        }
        if let Some(count) = rows.end.as_constant().filter(|&count| packs && count > blocks.piece_rows) {
            // Pieces that each pack the operand again should each have their share of the rows.
            let pieces = round_up(count, blocks.piece_rows) / blocks.piece_rows;
            blocks.piece_rows = round_up(round_up(count, pieces) / pieces, tile);
            if blocks.piece_rows <= size + size / 2 {
                blocks.rows = blocks.piece_rows;
            }
        }
        blocks.columns =
            Some(columns).filter(|&size| alone && first.columns.as_constant().is_none_or(|all| all > size));
        blocks.columns_first = packs || all_columns.saturating_mul(column_bytes) > resident_bytes(self.target);
        blocks
    }

    /// The statements that pack the vector operands, and those that take a block of `rows` through every nest.
    fn row_block(&mut self, mut rows: Loop, products: &[Product]) -> (Vec<Stmt>, Vec<Stmt>) {
        let (mut body, mut cuts, mut unplaced) = (Vec::new(), Vec::new(), products.iter());
        for stmt in std::mem::take(&mut rows.body) {
            match (self.vector_operand(&stmt).and_then(|_| unplaced.next()), stmt) {
                (Some(product), Stmt::For(column)) => {
                    // The reductions among the consumers start afresh after the tiles, so that they stay in scalars.
                    let reduced = accumulators(&column.body);
                    let starts = |stmt: &mut Stmt| matches!(stmt, Stmt::Store { buffer, .. } if reduced.iter().any(|(total, _)| total == buffer));
                    let mut starts: Vec<Stmt> = body.extract_if(cuts.last().copied().unwrap_or(0).., starts).collect();
                    for part in self.isolate(column, product) {
                        let tiled = self.vector_operand(&part).is_some();
                        body.push(part);
                        if tiled {
                            cuts.extend([body.len() - 1, body.len()]);
                            body.append(&mut starts);
                        }
                    }
                }
                (_, stmt) => body.push(stmt),
            }
        }
        cuts.dedup();
        self.note("distribute", &rows, None);
        let size = trips(&rows);
        let (mut packing, mut nests, mut products) = (Vec::new(), Vec::new(), products.iter());
        for stmt in distribute(self.tables, Loop { body, ..rows }, &cuts, &size) {
            match stmt {
                Stmt::For(rows) if rows.body.iter().any(|stmt| self.vector_operand(stmt).is_some()) => {
                    let product = products.next().expect("each contraction has a loop of its own");
                    nests.extend(self.tile(rows, product, &mut packing));
                }
                other => {
                    let other = self.simplified(vec![other]);
                    nests.extend(self.block(other, Place::Inner));
                }
            }
        }
        (packing, nests)
    }
}
