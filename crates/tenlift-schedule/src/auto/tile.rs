//! One contraction within a block of rows: its register tile, and the panels that the tile reads.

use tenlift_core::Int;
use tenlift_loops::rewrite::{Band, accesses, cache, distribute, duplicate};
use tenlift_loops::{BinaryOp, Buffer, BufferId, Expr, ExprId, Loop, LoopKind, ReduceOp, Stmt};

use super::cost::{code_cost, trips};
use super::{Place, Scheduler, accumulators, has_loops};
use crate::estimate::Stride;
use crate::tuning::{
    CONTRACTION_BLOCK, MAX_REGISTER_EPILOGUE, MAX_UNPACKED_BYTES, MAX_UNROLL, TERM_UNROLL, panel_width, tile_rows,
};

/// What is decided of a contraction before its loops are cut.
pub(super) struct Product {
    pub columns: Int,
    /// The bytes of the vector operand for each column.
    pub column_bytes: Int,
    /// The columns of a register tile.
    pub width: i64,
    /// The rows of a register tile.
    pub rows: i64,
    /// Whether the vector operand is packed at each call.
    pub packs: bool,
    /// Whether it is read from panels, whose padding lets a tile run past the last column.
    panels: bool,
    /// Whether the consumer runs on the tile in its registers, not on a block of tiles after them.
    in_registers: bool,
}

/// A contraction in the body of its loop over columns.
pub(super) struct Parts {
    /// The position of the loops over terms. Before them the accumulator is declared and cleared; after, it is stored.
    position: usize,
    terms: Band,
    broadcast: ExprId,
    vector: ExprId,
    /// Whether fusion has packed the vector operand.
    packed: bool,
}

impl Scheduler<'_> {
    /// If `stmt` declares the accumulator of a contraction, whether its vector operand is packed already.
    pub(super) fn contraction_of(&self, stmt: &Stmt) -> Option<bool> {
        let Stmt::Declare(local) = stmt else { return None };
        self.roles.contractions.iter().find(|(accumulator, _)| accumulator == local).map(|&(_, packed)| packed)
    }

    pub(super) fn parts(&self, body: &[Stmt]) -> Option<Parts> {
        let (declared, packed) =
            body.iter().enumerate().find_map(|(at, stmt)| Some((at, self.contraction_of(stmt)?)))?;
        let terms = Band::peel(vec![body.get(declared + 2)?.clone()], |_| true);
        let [Stmt::Store { value, reduce: Some(_), .. }] = terms.body[..] else { return None };
        let Expr::Binary(BinaryOp::Mul | BinaryOp::DotPairs, broadcast, vector) = self.tables[value] else {
            return None;
        };
        Some(Parts { position: declared + 2, terms, broadcast, vector, packed })
    }

    pub(super) fn load_in(&self, operand: ExprId) -> ExprId {
        if let Expr::Cast(_, load) = self.tables[operand] { load } else { operand }
    }

    /// If `stmt` is a contraction's loop over columns, the buffer and the load of its vector operand.
    pub(super) fn vector_operand(&self, stmt: &Stmt) -> Option<(BufferId, ExprId)> {
        let Stmt::For(column) = stmt else { return None };
        let load = self.load_in(self.parts(&column.body)?.vector);
        if let Expr::Load(buffer, _) = self.tables[load] { Some((buffer, load)) } else { None }
    }

    pub(super) fn product(&self, stmt: &Stmt, rows: &Int) -> Option<Product> {
        let (Stmt::For(column), (buffer, load)) = (stmt, self.vector_operand(stmt)?) else { return None };
        let parts = self.parts(&column.body)?;
        let (dtype, indices) = (self.tables.dtype(parts.vector), self.tables[load].ints().iter().cloned().collect());
        let packed_width = self.tables[buffer].shape.last().and_then(Int::as_constant).filter(|_| parts.packed);
        let width = packed_width.unwrap_or_else(|| panel_width(self.target, dtype, rows, &column.end));
        let height = tile_rows(self.target, dtype, (width / self.target.lanes(dtype) as i64).max(1), rows);

        let span = |each: &Loop| {
            let step = self.stride(buffer, &indices, each.var).distance().unwrap_or(0);
            trips(each).as_constant().unwrap_or(i64::MAX).saturating_mul(step).saturating_mul(dtype.size() as i64)
        };
        let near = parts.terms.loops.iter().all(|each| span(each) <= MAX_UNPACKED_BYTES);
        let read_once = rows.as_constant().is_some_and(|rows| rows <= height);
        let packs =
            !parts.packed && !(self.stride(buffer, &indices, column.var) == Stride::Step(1) && (near || read_once));
        let panels = packs || parts.packed;

        let consumer = &column.body[parts.position + 1..];
        let in_registers = (!panels || (&column.end % width).is(0))
            && !has_loops(consumer)
            && accumulators(consumer).is_empty()
            && code_cost(self.tables, consumer) <= MAX_REGISTER_EPILOGUE
            && accesses(self.tables, consumer).all(|(buffer, indices, _)| {
                matches!(self.stride(buffer, indices, column.var), Stride::Invariant | Stride::Step(1))
            });
        let column_bytes = parts.terms.loops.iter().map(trips).product::<Int>() * dtype.size();
        Some(Product { columns: column.end.clone(), column_bytes, width, rows: height, packs, panels, in_registers })
    }

    /// The loop over columns, with its consumer moved to a loop of its own unless that runs in registers.
    pub(super) fn isolate(&mut self, mut column: Loop, product: &Product) -> Vec<Stmt> {
        let Some(parts) = self.parts(&column.body).filter(|_| !product.in_registers) else {
            return vec![Stmt::For(column)];
        };
        let result = self.tables.buffers.push(Buffer::new("tile", self.tables.dtype(parts.vector), Vec::new()));
        let first_store = |stmt: &mut Stmt| {
            if let Stmt::Store { value, .. } = stmt {
                Some(std::mem::replace(value, self.tables.load(result, [])))
            } else {
                None
            }
        };
        let total = column.body[parts.position + 1..]
            .iter_mut()
            .find_map(first_store)
            .expect("an accumulator is stored after its loops");
        column.body.insert(parts.position + 1, Stmt::store(result, [], total));
        column.body.insert(0, Stmt::Declare(result));
        self.note("distribute", &column, None);
        let size = trips(&column).ceil_div(product.width) * product.width;
        distribute(self.tables, column, &[parts.position + 3], &size)
    }

    /// Tiles `rows`, which holds a loop over columns alone. What packs the vector operand is added to `packing`.
    pub(super) fn tile(&mut self, mut rows: Loop, product: &Product, packing: &mut Vec<Stmt>) -> Vec<Stmt> {
        let Some(Stmt::For(column)) = rows.body.pop() else { unreachable!("a row loop holds its loop over columns") };
        let mut block = std::mem::take(&mut rows.body);
        self.ranges.declare(rows.var, &rows.begin, &rows.end);
        let columns = column.end.clone();
        let (panel, mut lane) = self.split(column, product.width);
        let mut body = std::mem::take(&mut lane.body);
        let parts = self.parts(&body).expect("splitting keeps a contraction");
        let terms: Vec<(Loop, Int)> = parts.terms.loops.iter().map(|each| (each.clone(), trips(each))).collect();

        if product.packs {
            let loops =
                [&[(panel.clone(), trips(&panel))][..], &terms, &[(lane.clone(), product.width.into())]].concat();
            packing.extend(self.pack(&mut body, parts.vector, &loops, &columns));
        }
        // A broadcast is one instruction only from memory that holds the very type.
        if self.load_in(parts.broadcast) != parts.broadcast {
            self.note("cache_read", &rows, None);
            let loops = [&[(rows.clone(), trips(&rows))][..], &terms].concat();
            let (local, fill) = cache(self.tables, &mut body, parts.broadcast, "rows", &loops);
            let fill = self.simplified(fill);
            block.push(Stmt::Declare(local));
            block.extend(self.block(fill, Place::Inner));
        }
        if product.panels {
            lane.end = product.width.into();
        }

        let mut terms = Band::peel(vec![body.remove(parts.position)], |_| true);
        if parts.packed {
            terms.body.extend(self.prefetch_next_panel(parts.vector, &rows, &lane, &terms.loops, product));
        }
        if let Some(innermost) = terms.loops.last_mut() {
            let whole = innermost.extent().as_constant().filter(|count| (1..=MAX_UNROLL).contains(count));
            self.mark(innermost, LoopKind::Unrolled(whole.map_or(TERM_UNROLL, |count| count as u32)));
        }
        body.splice(parts.position..parts.position, self.cascade(terms, CONTRACTION_BLOCK));
        self.note("reorder", &rows, None);
        if product.rows > 1 {
            self.mark(&mut rows, LoopKind::Interleaved(product.rows as u32));
        }
        self.mark(&mut lane, LoopKind::Vector(product.width as u32));
        block.extend(Band { loops: vec![panel, rows, lane], body }.wrap());
        block
    }

    /// Has `body` read `operand` from panels, and returns what declares and fills them. `loops` are those over
    /// panels, terms and lanes.
    fn pack(&mut self, body: &mut [Stmt], operand: ExprId, loops: &[(Loop, Int)], columns: &Int) -> Vec<Stmt> {
        self.note("cache_read", &loops[0].0, None);
        let (local, fill) = cache(self.tables, body, operand, "panels", loops);
        let (last, width) = (loops.len() - 1, &loops[loops.len() - 1].1);
        let mut block = Vec::new();
        if !self.ranges.simplify(&(columns % width)).is(0) {
            // Whatever lies in the lanes past the last column is multiplied, and subnormals would make that slow.
            let mut clear: Vec<Loop> = loops.iter().map(|(each, _)| each.clone()).collect();
            let whole = columns / width;
            (clear[0].end, clear[last].end) = (&clear[0].end - &whole, width.clone());
            let indices = std::iter::once(whole + clear[0].var).chain(clear[1..].iter().map(|each| each.var.into()));
            let zero = self.tables.constant(ReduceOp::Add.identity(self.tables.dtype(operand)));
            let body = vec![Stmt::store(local, indices, zero)];
            block = duplicate(self.tables, &Band { loops: clear, body }.wrap());
        }
        // Where the operand is contiguous along its columns, each of its rows is read once, into all the panels.
        let mut fill = Band::peel(fill, |_| true);
        let lane = fill.loops[last].var;
        if accesses(self.tables, &fill.body)
            .all(|(buffer, at, _)| Stride::of(self.tables, buffer, at, lane) == Stride::Step(1))
        {
            fill.loops[..last].rotate_left(1);
            fill.body.extend(self.prefetch_later_row(&fill.body, fill.loops[last - 2].var));
        }
        block.extend(fill.wrap());
        let block = self.simplified(block);
        std::iter::once(Stmt::Declare(local)).chain(self.block(block, Place::Inner)).collect()
    }
}
