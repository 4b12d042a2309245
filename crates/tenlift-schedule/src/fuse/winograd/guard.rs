//! Keeps each result of Winograd's method from depending on inputs outside its own window.
//!
//! The method mixes all the inputs of a tile, and relies on those outside a window cancelling again. They cancel only
//! to within their own rounding, so a NaN, an infinity or a value far larger than its neighbours would spoil the whole
//! tile. The guard measures every window first, and such a tile is computed as plain sums of products:
//!
//! ```text
//! pixel[y, x]  = max over channels of |input| * the channel's largest weight
//! window[y, x] = max of the 3x3 pixels of the window at (y, x)
//! if max(windows of the tile) <= MAX_WINOGRAD_CONTRAST * min(windows of the tile) { interpolate } else { sum directly }
//! ```

use tenlift_core::{DType, Int};
use tenlift_loops::{Axis, BinaryOp, BufferId, Definition, Expr, ExprId, ReduceOp, Stmt, UnaryOp};

use super::{Convolution, INIT, WINDOW, Writer};
use crate::tuning::MAX_WINOGRAD_CONTRAST;

/// An input of over 1e36 is infinite when multiplied by this, so it is noticed even in a channel with no weight.
const HEADROOM: f32 = 256.0;
/// With inputs below that and windows up to this size, neither the transforms nor the sums overflow.
const MOST_MAGNITUDE: f32 = 1e30 * HEADROOM;

impl Writer<'_> {
    /// Adds the nests that measure `padded`, the input with its channels last. Returns a buffer that tells for each of
    /// `tiles` (the batch, then tile rows and columns) whether it may be interpolated.
    pub(super) fn guard(
        &mut self,
        convolution: &Convolution,
        padded: BufferId,
        tiles: &[Axis],
        side: usize,
    ) -> BufferId {
        let Convolution { batch, spatial, window, dilation, channel_in, channel_out, .. } = convolution;
        let first = batch.len();
        let grid = |margin: usize| convolution.grid(side, margin);
        let taps = [channel_out.clone(), window[0].clone(), window[1].clone()];
        let channels = std::slice::from_ref(channel_in);

        let weights = self.reduce(INIT, "weight", ReduceOp::Max, channels, &taps, |writer, at, tap| {
            let weight = writer.weight(convolution, [&tap[0], &at[0], &tap[1], &tap[2]]);
            writer.tables().intern(Expr::Unary(UnaryOp::Abs, weight))
        });
        self.network.constant.insert(weights);
        // Magnitudes are compared by their bits, which is quicker, and puts NaN above everything.
        let pixels =
            self.reduce(self.run, "pixel", ReduceOp::Max, &grid(WINDOW - 1), channels, |writer, at, channel| {
                let tables = writer.tables();
                let (input, weight) =
                    (tables.load(padded, [at, channel].concat()), tables.load(weights, channel.to_vec()));
                let headroom = tables.constant(HEADROOM);
                let raised = tables.intern(Expr::Binary(BinaryOp::Mul, input, headroom));
                let scaled = tables.intern(Expr::Binary(BinaryOp::Mul, raised, weight));
                let magnitude = tables.intern(Expr::Unary(UnaryOp::Abs, scaled));
                tables.intern(Expr::Bitcast(DType::I32, magnitude))
            });
        let windows = self.reduce(self.run, "window", ReduceOp::Max, &grid(0), window, |writer, at, step| {
            let place = [0, 1].map(|axis| &at[first + axis] + &step[axis] * dilation[axis]);
            writer.tables().load(pixels, [&at[..first], &place].concat())
        });
        let in_tile = spatial.each_ref().map(|axis| Axis { var: axis.var, extent: side.into() });
        let extremes = [("most", ReduceOp::Max, 0.0), ("least", ReduceOp::Min, f32::INFINITY)];
        let extremes = extremes.map(|(name, op, nothing)| {
            self.reduce(self.run, name, op, tiles, &in_tile, |writer, at, step| {
                let (tables, place) =
                    (writer.tables(), convolution.in_tile(side, at, [0, 1].map(|it| step[it].clone())));
                let (window, nothing) =
                    (tables.load(windows, place.clone()), tables.constant(nothing.to_bits() as i32));
                // Where a tile overhangs the edge, its windows give no result.
                spatial.iter().zip(&place[first..]).fold(window, |window, (axis, index)| {
                    let inside = tables.intern(Expr::NonNegative(&axis.extent - 1 - index));
                    tables.intern(Expr::Select(inside, window, nothing))
                })
            })
        });

        let (axes, at) = self.fresh(tiles);
        let tables = self.tables();
        let [most, least] = extremes.map(|extreme| {
            let bits = tables.load(extreme, at.clone());
            tables.intern(Expr::Bitcast(DType::F32, bits))
        });
        let [contrast, ceiling] = [MAX_WINOGRAD_CONTRAST, MOST_MAGNITUDE].map(|number| tables.constant(number));
        let allowed = tables.intern(Expr::Binary(BinaryOp::Mul, least, contrast));
        let allowed = tables.intern(Expr::Binary(BinaryOp::Min, allowed, ceiling));
        // This is false if there is a NaN.
        let value = tables.intern(Expr::Binary(BinaryOp::Le, most, allowed));
        let output = self.buffer("even".into(), DType::Bool, tiles);
        self.push(self.run, axes, Definition::Compute { output, value });
        output
    }

    /// Statements that compute one channel of a tile as sums of products, a row of results at a time. `input` loads a
    /// row, a column and a channel of the tile's inputs, and `store` stores a row and a column of its results.
    pub(super) fn direct(
        &mut self,
        convolution: &Convolution,
        channel_out: &Int,
        side: usize,
        input: impl Fn(&mut Self, Int, Int, &Int) -> ExprId,
        store: impl Fn(Int, Int, ExprId) -> Stmt,
    ) -> Vec<Stmt> {
        let taps = [&convolution.window[..], std::slice::from_ref(&convolution.channel_in)].concat();

        // The weights with their output channels last, which is how vectors read them.
        let all_weights = [&taps[..], std::slice::from_ref(&convolution.channel_out)].concat();
        let (weights, (axes, at)) =
            (self.buffer("direct_weights".into(), DType::F32, &all_weights), self.fresh(&all_weights));
        let value = self.weight(convolution, [&at[3], &at[2], &at[0], &at[1]]);
        self.network.constant.insert(weights);
        self.push(
            INIT,
            axes,
            Definition::Opaque { outputs: vec![weights], body: vec![Stmt::store(weights, at, value)] },
        );

        let row = self.network.axis(convolution.spatial[0].var, side.into());
        let (taps, tap) = self.fresh(&taps);
        let weight = self.tables().load(weights, tap.iter().chain([channel_out]).cloned());
        let (mut before, mut terms, mut after) = (Vec::new(), Vec::new(), Vec::new());
        for column in 0..side {
            let element = input(self, &tap[0] + row.var, &tap[1] + column, &tap[2]);
            let total = self.buffer("total".into(), DType::F32, &[]);
            let tables = self.tables();
            let value = tables.intern(Expr::Binary(BinaryOp::Mul, element, weight));
            before.extend([Stmt::Declare(total), Stmt::store(total, [], tables.constant(0f32))]);
            terms.push(Stmt::Store { buffer: total, indices: Default::default(), reduce: Some(ReduceOp::Add), value });
            after.push(store(row.var.into(), column.into(), tables.load(total, [])));
        }
        let sums = taps.into_iter().rev().fold(terms, |body, axis| vec![Stmt::serial(axis.var, axis.extent, body)]);
        vec![Stmt::serial(row.var, row.extent, [before, sums, after].concat())]
    }

    /// Adds a nest that combines `term` over `over` at each point of `axes`, and returns its result.
    fn reduce(
        &mut self,
        run: usize,
        name: &str,
        op: ReduceOp,
        axes: &[Axis],
        over: &[Axis],
        term: impl FnOnce(&mut Self, &[Int], &[Int]) -> ExprId,
    ) -> BufferId {
        let ((axes, at), (over, step)) = (self.fresh(axes), self.fresh(over));
        let value = term(self, &at, &step);
        let output = self.buffer(name.into(), self.network.tables().dtype(value), &axes);
        self.push(run, axes, Definition::Reduce { output, op, over, value });
        output
    }
}
