//! Cuts the loops around contractions into blocks that fit the caches, and into pieces of work for threads. `tile` then
//! makes a register tile of each contraction.
//!
//! ```text
//! for row                               parallel for (column block, row piece)
//!   for column                            pack the panels of b for this column block
//!     total = sum of a[row, k] * b[k, column]      ->      for row block
//!     y[row, column] = gelu(total)          for row, column: tile[row, column] = sum of ...
//!                                           for row, column: y[row, column] = gelu(tile[row, column])
//! ```
//!
//! A row loop may hold several contractions with other work between them, as attention's does. Its columns are then
//! left whole, and a block of rows goes through each nest in turn, so only that block of scores is ever kept.

use tenlift_core::{Int, IntParts, Result, Var};
use tenlift_loops::indices::accesses;
use tenlift_loops::{Loop, LoopKind, Stmt};

use super::tile::Tile;
use super::{Band, Place, Scheduler, round_up};
use crate::tuning::{
    BLOCK_COLUMNS, BLOCK_TILES, MAX_SHALLOW_BYTES, MIN_BLOCK_TILES, MIN_FREE_PIECES, MIN_PIECES, MIN_REPACKED_PIECES,
    MIN_ROWS_PER_PACK, MIN_UNINTERRUPTED_ROWS, ROW_BLOCK_TILES, ROWS_PER_PACK, or_a_little_over, resident_bytes,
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
    /// Schedules a band that holds contractions. Gives `false`, and does nothing, if its loops are only their batch.
    pub(super) fn block_contractions(&mut self, mut band: Band, place: Place) -> Result<bool> {
        // The loops over columns are the band's last, or lie side by side in its body.
        let alone = band.pop_if(|last| self.contraction_in(self.get(*last)).is_some());
        let body = if band.is_empty() { &[] } else { self.body(&band) };
        let side_by_side = body.iter().filter_map(Stmt::as_loop).filter(|each| self.contraction_in(each).is_some());
        let columns: Vec<Var> = alone.map_or_else(|| side_by_side.map(|each| each.var).collect(), |only| vec![only]);

        // A loop is over rows if every vector operand is the same in all its iterations.
        let operands: Vec<_> = columns.iter().flat_map(|&column| self.weights(column)).collect();
        let is_steady = self.loads(&operands).all(|(buffer, _)| !body.contains(&Stmt::Declare(buffer)));
        let tiled = columns.iter().flat_map(|&column| self.product(column).loops);
        let loops: Vec<&Loop> = band.iter().map(|&var| self.get(var)).chain(tiled).collect();
        let is_row = |&&var: &&Var| {
            is_steady
                && operands.iter().all(|&operand| !self.tables().uses(operand, var))
                && loops.iter().all(|each| !each.is_bounded_by(self.tables(), var))
        };
        let mut batch = band.len() - band.iter().rev().take_while(is_row).count();
        if alone.is_none() && (columns.is_empty() || batch == band.len()) {
            return Ok(false);
        }
        while self.interrupts_rows(&band[batch..]) {
            batch += 1;
        }
        let rows = band.split_off(batch);
        let rows = if rows.is_empty() { None } else { Some(self.flatten(&rows)?) };
        self.block_rows(band, rows, &columns, place).map(|()| true)
    }

    /// Whether the first of these row loops is better left outside: the rows within it are plenty, and a store that is
    /// contiguous along them jumps at each of its iterations, as that of an image with its channels first does.
    fn interrupts_rows(&self, rows: &[Var]) -> bool {
        let [outer, .., last] = rows else { return false };
        let inner = self.iterations(&rows[1..]);
        self.hints.likely(&inner) >= MIN_UNINTERRUPTED_ROWS
            && accesses(self.tables(), self.body(rows)).filter(|(.., writes)| *writes).any(|(buffer, indices, _)| {
                let stride = |var| self.offset(buffer, indices).linear_in(var).map(|(stride, _)| stride);
                stride(*last) == Some(Int::ONE) && stride(*outer) != Some(inner.clone())
            })
    }

    /// Cuts `rows`, which lies in the loops `outer` and holds the loops `columns`, into blocks, and tiles each contraction.
    pub(super) fn block_rows(
        &mut self,
        mut outer: Band,
        mut rows: Option<Var>,
        columns: &[Var],
        place: Place,
    ) -> Result<()> {
        let count = rows.map_or(Int::ONE, |rows| self.get(rows).extent());
        let mut tiles: Vec<Tile> = columns.iter().map(|&column| self.choose_tile(column, &count, false)).collect();
        let alone =
            super::is_independent(self.get(columns[0])) && rows.is_none_or(|rows| self.get(rows).body.len() == 1);
        // Where there are too few panels for threads, narrower ones cost less than packing each for several sets of rows.
        let panels = self.iterations(&outer) * tiles[0].columns.ceil_div(tiles[0].width);
        if (alone && place == Place::Outermost && tiles[0].packs)
            && panels.as_constant().is_some_and(|panels| panels < MIN_REPACKED_PIECES)
            && count.as_constant().is_some_and(|rows| rows < 2 * MIN_ROWS_PER_PACK)
        {
            tiles[0] = self.choose_tile(columns[0], &count, true);
        }
        let blocks = self.block_sizes(&outer, &count, &tiles, alone, place);

        let (mut pieces, mut row_block) = (Vec::new(), Vec::new());
        if let Some(size) = blocks.columns {
            let [piece, column] = self.split(tiles[0].column, size)?;
            tiles[0].column = column;
            pieces.push(piece);
            self.sink(&mut rows.into_iter().chain([piece]).collect::<Band>())?;
        }
        for (size, loops) in [(blocks.piece_rows, &mut pieces), (blocks.rows, &mut row_block)] {
            if let Some(var) =
                rows.filter(|&rows| self.trips(self.get(rows)).as_constant().is_none_or(|count| count > size))
            {
                let [block, within] = self.split(var, size)?;
                rows = Some(within);
                loops.push(block);
            }
        }
        if let (&[_, piece], []) = (&pieces[..], &row_block[..])
            && blocks.columns_first
            && blocks.columns == Some(tiles[0].width)
        {
            tiles[0].among_rows = Some((Int::from(piece) * blocks.piece_rows, count));
        }
        if !blocks.columns_first {
            self.sink(&mut pieces)?;
        }
        outer.append(&mut pieces);

        let others = self.separate(rows, &mut tiles)?;
        tiles.iter().try_for_each(|tile| self.apply_tile(tile, row_block.first().copied()))?;
        for other in others {
            let loops = self.step().simplify(other)?;
            self.each_of(loops, Place::Inner)?;
        }
        if place == Place::Inner || outer.is_empty() {
            return Ok(());
        }
        // Panels that share no local are pieces too. A thread takes neighbours, so it still finds their rows in cache.
        let nest = self.band(outer[outer.len() - 1]).into_iter().skip(1);
        outer.extend(nest.take_while(|&var| self.get(var).kind == LoopKind::Serial));
        self.in_parallel(&outer)
    }

    fn block_sizes(&self, batch: &[Var], rows: &Int, tiles: &[Tile], alone: bool, place: Place) -> Blocks {
        let (first, count) = (&tiles[0], self.hints.likely(rows).max(1));
        let height = tiles.iter().map(|tile| tile.height).max().unwrap_or(1);
        let column_bytes = self.hints.likely(&first.column_bytes).max(1);
        let flatness = if alone && column_bytes <= MAX_SHALLOW_BYTES { BLOCK_TILES } else { 1 };
        let mut size = height * if alone { BLOCK_TILES / flatness } else { ROW_BLOCK_TILES };
        if rows.as_constant().is_some_and(|count| count <= or_a_little_over(size)) {
            size = round_up(count, height);
        }
        let packs = tiles.iter().any(|tile| tile.packs);
        let piece_rows = round_up(if packs { ROWS_PER_PACK / flatness } else { size * flatness }, size);
        let mut blocks = Blocks { rows: size, piece_rows, columns: None, columns_first: false };

        let all_columns = self.hints.likely(&first.columns).max(1);
        let fitting = (resident_bytes(self.target) / column_bytes).min(BLOCK_COLUMNS * flatness);
        let mut columns = if alone { (fitting / first.width).max(1) * first.width } else { all_columns };
        let batch = self.hints.least(&self.iterations(batch)).max(1);
        let pieces = |columns: i64, rows: i64| {
            batch.saturating_mul(round_up(all_columns, columns) / columns).saturating_mul(round_up(count, rows) / rows)
        };
        // Fewer columns cost only reading the rows again. Fewer rows cost packing again, so a batch may do as it is.
        let thinner = |rows: i64| round_up(count / (round_up(count, rows) / rows + 1), height).min(rows - height);
        let wanted = if packs { MIN_PIECES } else { MIN_FREE_PIECES };
        while place == Place::Outermost && pieces(columns, blocks.piece_rows) < wanted {
            if alone && columns > first.width {
                columns = round_up(columns / 2, first.width).min(columns - first.width);
            } else if blocks.piece_rows > blocks.rows
                && (pieces(columns, blocks.piece_rows) < MIN_REPACKED_PIECES
                    || count.min(blocks.piece_rows) >= 2 * MIN_ROWS_PER_PACK)
            {
                blocks.piece_rows = round_up(blocks.piece_rows / 2, blocks.rows).min(blocks.piece_rows - blocks.rows);
            } else if let rows = thinner(blocks.rows)
                && rows >= MIN_BLOCK_TILES * height
                && alone
                && !packs
            {
                (blocks.rows, blocks.piece_rows) = (rows, rows);
            } else {
                break;
            }
        }
        if let Some(count) = rows.as_constant().filter(|&count| packs && count > blocks.piece_rows) {
            // Pieces that each pack the operand again should each have their share of the rows.
            let pieces = round_up(count, blocks.piece_rows) / blocks.piece_rows;
            blocks.piece_rows = round_up(round_up(count, pieces) / pieces, height);
            if blocks.piece_rows <= or_a_little_over(size) {
                blocks.rows = blocks.piece_rows;
            }
        }
        blocks.columns =
            Some(columns).filter(|&size| alone && first.columns.as_constant().is_none_or(|all| all > size));
        blocks.columns_first = packs || all_columns.saturating_mul(column_bytes) > resident_bytes(self.target);
        blocks
    }

    /// Gives each tile a loop over `rows` of its own, apart from any consumer that does not run in its registers.
    /// Returns the loops that hold all the other work.
    fn separate(&mut self, rows: Option<Var>, tiles: &mut [Tile]) -> Result<Vec<Var>> {
        let mut consumers = Vec::new();
        for tile in tiles.iter().filter(|tile| !tile.in_registers) {
            let cut = self.consumer_start(self.get(tile.column), &tile.contraction);
            consumers.extend(&self.step().distribute(tile.column, &[cut])?[1..]);
        }
        let Some(rows) = rows else { return Ok(consumers) };
        let body = &self.get(rows).body;
        let is_tile =
            |at: &usize| body[*at].as_loop().is_some_and(|each| tiles.iter().any(|tile| tile.column == each.var));
        let edges = (0..body.len()).filter(is_tile).flat_map(|at| [at, at + 1]);
        let mut cuts: Vec<usize> = edges.filter(|cut| (1..body.len()).contains(cut)).collect();
        cuts.dedup();
        let mut parts = if cuts.is_empty() { vec![rows] } else { self.step().distribute(rows, &cuts)? };
        for tile in tiles {
            let holds_tile = |part: &mut Var| super::outermost(&self.get(*part).body).contains(&tile.column);
            tile.rows = parts.extract_if(.., holds_tile).next();
        }
        Ok(parts)
    }
}
