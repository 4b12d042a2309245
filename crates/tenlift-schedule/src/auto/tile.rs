//! The register tile of one contraction. `choose_tile` picks its shape, and `apply_tile` makes it with plain primitives:
//!
//! ```text
//! for row                                 for panel, k, lane: panels[panel, k, lane] = b[k, panel * 16 + lane]
//!   for column                            for panel
//!     total = 0                    ->       interleaved(6) for row
//!     for k                                   vector(16) for lane
//!       total += a[row, k] * b[k, column]       total = 0
//!     y[row, column] = total                    unrolled(4) for k: total += a[row, k] * panels[panel, k, lane]
//!                                               y[row, panel * 16 + lane] = total
//! ```
//!
//! The two marked loops run in lockstep through the loop over `k`, so there are 6 x 16 totals in 12 registers, and each
//! term takes 6 broadcasts of the left factor, 2 vector loads of the right one and 12 multiply-adds.

use tenlift_core::{Int, Result, Var};
use tenlift_loops::indices::accesses;
use tenlift_loops::{BufferId, Expr, ExprId, Factor, Freedom, Indices, Loop, Stmt, SumOfProducts};

use super::cost::code_cost;
use super::{Band, Place, Scheduler, has_loops, round_up};
use crate::estimate::Stride;
use crate::module::{Contraction, Packing};
use crate::tuning::{
    MAX_PADDING_SHARE, MAX_REGISTER_EPILOGUE, MAX_UNPACKED_BYTES, MAX_UNPADDED_COLUMNS, MAX_UNROLL, MIN_ROWS,
    TERM_UNROLL, TILE_SUM_BLOCK, blocks_tile, coded_panel_width, panel_width, tile_rows,
};

/// What is decided of a contraction, and the loops that it is in.
pub(super) struct Tile {
    pub contraction: Contraction,
    pub column: Var,
    /// The loop over rows, once it holds this contraction alone.
    pub rows: Option<Var>,
    /// If several blocks of rows use a panel one after another: the first row of this block, and the rows of all.
    pub among_rows: Option<(Int, Int)>,
    pub columns: Int,
    /// The bytes of the vector operand for each column.
    pub column_bytes: Int,
    /// The columns of the register tile.
    pub width: i64,
    /// The rows of the register tile.
    pub height: i64,
    /// Whether the vector operand is packed into panels at each call.
    pub packs: bool,
    /// Whether the last tile is as wide as the others, though there are fewer columns left.
    overruns: bool,
    /// Whether the consumer runs on the tile in its registers, not on a block of tiles after them.
    pub in_registers: bool,
}

impl Scheduler<'_> {
    /// The contraction whose loop over columns is `each`.
    pub(super) fn contraction_in(&self, each: &Loop) -> Option<Contraction> {
        let declared = |it: &&Contraction| each.body.contains(&Stmt::Declare(it.total));
        let contraction = self.findings.contractions.iter().chain(&self.with_few_rows).find(declared)?;
        // With no terms there is nothing to tile.
        Stmt::sum_of_products(self.tables(), each, contraction.total)
            .filter(|sum| sum.loops.len() > 1)
            .map(|_| *contraction)
    }

    /// The product of the contraction in the loop `column`. Its loops are that one, and then those over terms.
    pub(super) fn product(&self, column: Var) -> SumOfProducts<'_> {
        let each = self.get(column);
        let sum = self.contraction_in(each).and_then(|it| Stmt::sum_of_products(self.tables(), each, it.total));
        sum.expect("this loop was found to hold a contraction")
    }

    /// What the contraction in the loop `column` reads a vector at a time, and shares among the rows of a tile.
    pub(super) fn weights(&self, column: Var) -> Vec<ExprId> {
        let (tables, factors) = (self.tables(), self.product(column).factors);
        if self.contraction_in(self.get(column)).is_some_and(|it| it.packing != Packing::Blocks) {
            return vec![factors[1]];
        }
        let mut loads = tables.reachable(factors);
        loads.retain(|&id| tables[id].loaded().is_some() && tables.uses(id, column));
        loads
    }

    /// The position in the loop `column` of the first statement after the one that hands the total on.
    pub(super) fn consumer_start(&self, column: &Loop, contraction: &Contraction) -> usize {
        column.body.iter().position(|stmt| stmt.writes() == [contraction.result]).map_or(0, |at| at + 1)
    }

    pub(super) fn loads(&self, values: &[ExprId]) -> impl Iterator<Item = (BufferId, &Indices)> + use<'_> {
        let tables = self.tables();
        let all = tables.reachable(values.iter().copied()).into_iter();
        all.filter_map(|id| if let Expr::Load(buffer, indices) = &tables[id] { Some((*buffer, indices)) } else { None })
    }

    /// Decides the tile of the contraction in the loop `column`, which has so many `rows`. A narrow one is two
    /// registers wide, unless fusion has fixed its panels.
    pub(super) fn choose_tile(&self, column: Var, rows: &Int, is_narrow: bool) -> Tile {
        let (each, product) = (self.get(column), self.product(column));
        let contraction = self.contraction_in(each).expect("this loop was found to hold a contraction");
        let (vector, terms, columns) = (product.factors[1], &product.loops[1..], each.extent());
        let dtype = self.tables().dtype(vector);
        let lanes = self.target.lanes(dtype) as i64;
        let rows = if self.with_few_rows.contains(&contraction) { &Int::ONE } else { rows };
        let is_thin = rows.as_constant().is_some_and(|rows| rows < MIN_ROWS);
        let width = match contraction.packing {
            Packing::None if is_narrow => panel_width(self.target, dtype, rows, &columns.minimum(2 * lanes)),
            Packing::None => panel_width(self.target, dtype, rows, &columns),
            Packing::Panels(width) => width,
            Packing::Blocks => blocks_tile(self.target, dtype).1,
            Packing::Coded if is_thin => coded_panel_width(self.target, dtype),
            Packing::Coded => panel_width(self.target, dtype, rows, &coded_panel_width(self.target, dtype).into()),
        };
        let height = match contraction.packing {
            Packing::Blocks => blocks_tile(self.target, dtype).0,
            _ => tile_rows(self.target, dtype, (width / lanes).max(1), rows),
        };

        // The vector operand is read where it lies if it is contiguous, and either is read once or is cheap to read again.
        let read_once = rows.as_constant().is_some_and(|rows| rows <= height);
        let is_handy = |(buffer, indices)| {
            let span = |each: &&Loop| {
                let step = self.stride(buffer, indices, each.var).distance().unwrap_or(0);
                self.trips(each)
                    .as_constant()
                    .unwrap_or(i64::MAX)
                    .saturating_mul(step)
                    .saturating_mul(dtype.size() as i64)
            };
            matches!(self.stride(buffer, indices, column), Stride::Invariant | Stride::Step(1))
                && (read_once || terms.iter().all(|each| span(each) <= MAX_UNPACKED_BYTES))
        };
        let is_cheap = read_once || crate::fuse::is_view(self.tables(), vector);
        let packs = match contraction.packing {
            Packing::None => !(is_cheap && self.loads(&[vector]).all(is_handy)),
            Packing::Panels(_) | Packing::Blocks => false,
            Packing::Coded => !is_thin,
        };

        // Panels are padded, so a tile runs past the last column, where a consumer must not. Columns end in a narrower
        // tile instead if they are few and fill whole registers, or if several empty registers would be much of the work.
        let ends_narrow = columns.as_constant().is_some_and(|columns| {
            let padding = round_up(columns, width) - columns;
            (columns < MAX_UNPADDED_COLUMNS && columns % lanes == 0)
                || (padding >= 2 * lanes && padding > columns / MAX_PADDING_SHARE)
        });
        let is_padded = packs || matches!(contraction.packing, Packing::Panels(_));
        let overruns = is_padded && !ends_narrow && !(&columns % width).is(0);
        let consumer = &each.body[self.consumer_start(each, &contraction)..];
        let in_registers = !overruns
            && !has_loops(consumer)
            && Stmt::totals(consumer).is_empty()
            && code_cost(self.tables(), consumer) <= MAX_REGISTER_EPILOGUE
            && accesses(self.tables(), consumer).all(|(buffer, indices, _)| {
                matches!(self.stride(buffer, indices, column), Stride::Invariant | Stride::Step(1))
            });
        let words = match contraction.packing {
            Packing::Blocks => self.weights(column).len(),
            _ => 1,
        };
        let column_bytes = terms.iter().map(|each| self.trips(each)).product::<Int>() * dtype.size() * words;
        Tile {
            contraction,
            column,
            rows: None,
            among_rows: None,
            columns,
            column_bytes,
            width,
            height,
            packs,
            overruns,
            in_registers,
        }
    }

    /// Makes the tile. Its panels are packed once for all iterations of `row_block`.
    pub(super) fn apply_tile(&mut self, tile: &Tile, row_block: Option<Var>) -> Result<()> {
        let Contraction { total, packing, .. } = tile.contraction;
        let terms: Band = self.product(tile.column).loops[1..].iter().map(|each| each.var).collect();
        let [panel, lane] = self.split(tile.column, tile.width)?;
        self.sink(&mut tile.rows.into_iter().chain([panel]).collect::<Band>())?;

        if tile.packs {
            let axes = [&[panel], &terms[..], &[lane]].concat();
            let (_, fills) = self.step().pack(total, Factor::Right, row_block.unwrap_or(panel), &axes)?;
            if packing == Packing::Coded { self.decode_panels(fills)? } else { self.fill_panels(fills)? }
        }
        // A broadcast is one instruction only from memory that holds the very value.
        if packing != Packing::Blocks && !matches!(self.tables()[self.product(lane).factors[0]], Expr::Load(..)) {
            let axes: Band = tile.rows.into_iter().chain(terms.iter().copied()).collect();
            let (_, fills) = self.step().pack(total, Factor::Left, panel, &axes)?;
            self.schedule_fills(fills)?;
        }
        if tile.overruns && !self.get(lane).extent().is(tile.width) {
            self.step().widen(lane)?;
        }
        if let Some(rows) = tile.rows.filter(|_| matches!(packing, Packing::Panels(_))) {
            self.prefetch_next_panel(tile, rows, lane)?;
        }

        if packing != Packing::Blocks {
            self.unroll_terms(&terms)?;
        }
        self.sum_in_blocks_of(TILE_SUM_BLOCK, &terms)?;
        if let Some(rows) = tile.rows.filter(|_| tile.height > 1) {
            self.step().interleave(rows, tile.height)?;
        }
        self.step().vectorize(lane, tile.width)
    }

    /// Writes out a few terms. Where those are the codes in a byte or a word, each then has a shift of its own.
    fn unroll_terms(&mut self, terms: &[Var]) -> Result<()> {
        let mut left = TERM_UNROLL;
        for &var in terms.iter().rev() {
            let whole = self.get(var).extent().as_constant().filter(|count| (1..=MAX_UNROLL).contains(count));
            let count = whole.filter(|_| left == TERM_UNROLL).unwrap_or(left);
            self.step().unroll(var, count)?;
            left /= count;
            if left < 2 {
                break;
            }
        }
        Ok(())
    }

    fn decode_panels(&mut self, mut fills: Vec<Var>) -> Result<()> {
        let copy = self.band(fills.pop().expect("the last loop computes the factor"));
        let (&lane, terms) = copy[1..].split_last().expect("a panel has lanes");
        self.unroll_terms(terms)?;
        let width = self.trips(self.get(lane)).as_constant().unwrap_or(1);
        self.step().vectorize(lane, width)?;
        self.schedule_fills(fills)
    }

    /// Makes a register tile of the last two loops of `band`, in an opaque nest, if they hold sums whose terms neighbouring
    /// rows share. Nothing is packed: a lowering that works in place has chosen its own blocks.
    pub(super) fn tile_in_place(&mut self, band: &[Var]) -> Result<bool> {
        let &[.., rows, columns] = band else { return Ok(false) };
        let [terms] = Stmt::loops(self.body(band)).collect::<Vec<_>>()[..] else { return Ok(false) };
        let is_shared = |(buffer, indices, _): (_, &Indices, _)| {
            [rows, columns].map(|var| self.stride(buffer, indices, var)) == [Stride::Invariant, Stride::Step(1)]
        };
        let totals = Stmt::totals(&terms.body);
        let suits = terms.freedom == Freedom::Commuting
            && accesses(self.tables(), &terms.body).any(is_shared)
            && self.runs_in_lockstep(&self.get(rows).body, rows);
        let Some((total, ..)) = totals.first().filter(|_| suits) else { return Ok(false) };
        let (dtype, terms, count) = (self.tables()[*total].dtype, terms.var, self.trips(self.get(rows)));
        let width = panel_width(self.target, dtype, &count, &self.trips(self.get(columns)));
        let height =
            tile_rows(self.target, dtype, width / self.target.lanes(dtype) as i64, &count) / totals.len() as i64;
        self.step().unroll(terms, TERM_UNROLL / 2)?;
        self.step().interleave(rows, height.max(1))?;
        self.step().vectorize(columns, width).map(|()| true)
    }

    /// Where the operand is contiguous along its columns, has each of its rows read once, into all the panels.
    fn fill_panels(&mut self, mut fills: Vec<Var>) -> Result<()> {
        let last = fills.len() - 1;
        let mut copy = self.band(fills[last]);
        let (lane, body) = (copy.pop().expect("a band has a loop"), self.body(&self.band(fills[last])));
        if accesses(self.tables(), body)
            .all(|(buffer, at, _)| Stride::of(self.tables(), buffer, at, lane) == Stride::Step(1))
        {
            self.sink(&mut copy)?;
            self.prefetch_later_row(lane, copy[copy.len() - 2])?;
            fills[last] = copy[0];
        }
        self.schedule_fills(fills)
    }

    fn schedule_fills(&mut self, fills: Vec<Var>) -> Result<()> {
        fills.into_iter().try_for_each(|fill| {
            let loops = self.step().simplify(fill)?;
            self.each_of(loops, Place::Inner)
        })
    }
}
