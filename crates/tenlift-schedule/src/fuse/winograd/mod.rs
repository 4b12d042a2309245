//! Winograd's minimal filtering, for any `f32` sum of products that slides a constant 3x3 window, dilated or not, by single steps.
//!
//! Input tiles and weights are evaluated as polynomials at a few points, multiplied there by one batched contraction,
//! and interpolated back. Tiles of 4x4 results take a quarter of the products, and those of 2x2 four ninths.
//!
//! ```text
//! y[o, i, j] = sum over c, di, dj of x[c, i + di, j + dj] * w[o, c, di, dj]
//!   ->   tiles[tile, point, c]    = a fixed sum of the 6x6 inputs of the tile
//!        weights[o, point, c]     = a fixed sum of the 3x3 weights, computed once
//!        products[tile, point, o] = sum over c of tiles[tile, point, c] * weights[o, point, c]
//!        y[o, i, j]               = a fixed sum of the 36 products of its tile
//! ```

mod guard;
mod weights;

use tenlift_core::{DType, Int, IntParts, Scalar, Var};
use tenlift_loops::{
    Axis, BinaryOp, Buffer, BufferId, Definition, Expr, ExprId, Nest, OriginId, ReduceOp, Stmt, Tables,
};

use super::network::{INIT, Network, count};
use super::product::Product;
use crate::tuning::{MAX_WINOGRAD_SHARE, MIN_WINOGRAD_CHANNELS, MIN_WINOGRAD_TILES};

const WINDOW: usize = 3;
/// The finite points for each size of tile, the largest first. Being close to 1 keeps rounding errors small, and
/// having few binary digits keeps the transforms of the input and the result exact.
const POINTS: [&[f64]; 2] = [&[0.0, 0.625, -0.625, 1.5, -1.5], &[0.0, 1.0, -1.0]];

/// A convolution, with the roles of its axes.
struct Convolution {
    output: BufferId,
    input: ExprId,
    weight: ExprId,
    batch: Vec<Axis>,
    /// The two axes of the result along which the window slides, and those of the window.
    spatial: [Axis; 2],
    window: [Axis; 2],
    /// How far apart the inputs of a window lie, and so the results of a tile. That many tiles are woven into each other.
    dilation: [i64; 2],
    channel_in: Axis,
    channel_out: Axis,
    /// Zero for the variable of every axis that has one element.
    units: Vec<(Var, Int)>,
}

impl Convolution {
    /// The spatial axes, counted in tiles of `side` results.
    fn tiles(&self, side: usize) -> [Axis; 2] {
        let count = |at: usize| self.spatial[at].extent.ceil_div(self.dilation[at] * side as i64) * self.dilation[at];
        [0, 1].map(|at| Axis { var: self.spatial[at].var, extent: count(at) })
    }

    /// The batch and the spatial axes, padded to whole tiles and by `margin` more steps of a window.
    fn grid(&self, side: usize, margin: usize) -> Vec<Axis> {
        let padded =
            |(axis, dilation): (Axis, i64)| Axis { extent: axis.extent * side + dilation * margin as i64, ..axis };
        self.batch.iter().cloned().chain(self.tiles(side).into_iter().zip(self.dilation).map(padded)).collect()
    }

    /// The indices `at` of a tile, with its row and column replaced by those of the element that is `steps` into it.
    fn in_tile(&self, side: usize, at: &[Int], steps: [Int; 2]) -> Vec<Int> {
        let mut at = at.to_vec();
        for ((tile, step), dilation) in at[self.batch.len()..].iter_mut().zip(steps).zip(self.dilation) {
            *tile = (&*tile / dilation * side + step) * dilation + &*tile % dilation;
        }
        at
    }
}

/// If `nest` is a convolution that gains by the method, adds the nests that compute it to `before`, and makes `nest`
/// a view of their result.
pub(super) fn rewrite(
    network: &mut Network,
    product: &Product,
    (run, nest): (usize, &mut Nest),
    before: &mut Vec<(usize, Nest)>,
) {
    let Some(convolution) = as_convolution(network, product, nest) else { return };
    let pays = |side: usize| {
        let along = convolution.tiles(side).map(|axis| network.likely(&axis.extent));
        // Tiles that are mostly padding may take more products than they save.
        let products = along.map(|tiles| tiles as f64 * (side + WINDOW - 1) as f64);
        let direct = convolution.spatial.each_ref().map(|axis| network.likely(&axis.extent) as f64 * WINDOW as f64);
        along.into_iter().fold(network.hints.least(&count(&convolution.batch)), i64::saturating_mul)
            >= MIN_WINOGRAD_TILES
            && products[0] * products[1] <= MAX_WINOGRAD_SHARE * direct[0] * direct[1]
    };
    if let Some(points) = POINTS.into_iter().find(|points| pays(points.len() + 2 - WINDOW))
        && weights::are_even(network, &convolution, before)
    {
        let value = Writer { network, origin: nest.origin, run, nests: before }.write(&convolution, points);
        nest.definition = Definition::Compute { output: convolution.output, value };
    }
}

fn as_convolution(network: &Network, product: &Product, nest: &Nest) -> Option<Convolution> {
    let Definition::Reduce { output, ref over, .. } = nest.definition else { return None };
    let [a, b] = &product.operands;
    let (input, weight) = if network.constant.contains(&b.buffer) { (a, b) } else { (b, a) };
    if product.dtype != DType::F32 || !input.is_plain || !weight.is_plain || !network.constant.contains(&weight.buffer)
    {
        return None;
    }
    let units =
        nest.axes.iter().chain(over).filter(|axis| axis.extent.is(1)).map(|axis| (axis.var, Int::ZERO)).collect();
    let (mut axes, mut over, indices) = (product.axes.clone(), product.terms.clone(), &input.indices);
    let uses = |axis: &Axis| indices.iter().filter(|index| index.uses(axis.var)).count();
    let mut slide = || {
        let pairs = (0..axes.len()).flat_map(|axis| (0..over.len()).map(move |step| (axis, step)));
        let (axis, step, dilation) = pairs.into_iter().find_map(|(at, step_at)| {
            let (axis, step) = (&axes[at], &over[step_at]);
            let (dilation, rest) = indices.iter().find_map(|it| it.linear_in(step.var).filter(|it| !it.0.is(0)))?;
            let slides = step.extent.is(WINDOW as i64)
                && rest == axis.var.into()
                && (uses(axis), uses(step)) == (1, 1)
                && !weight.uses(axis);
            Some((at, step_at, dilation.as_constant().filter(|&dilation| slides && dilation > 0)?))
        })?;
        Some((axes.remove(axis), over.remove(step), dilation))
    };
    let (rows, columns) = (slide()?, slide()?);
    let (channels, batch): (Vec<_>, Vec<_>) = axes.into_iter().partition(|axis| weight.uses(axis));
    let ([channel_in], [channel_out]) = (<[Axis; 1]>::try_from(over).ok()?, <[Axis; 1]>::try_from(channels).ok()?);
    let wide = |axis: &Axis| axis.extent.as_constant().is_some_and(|size| size >= MIN_WINOGRAD_CHANNELS);
    let (spatial, window, dilation) = ([rows.0, columns.0], [rows.1, columns.1], [rows.2, columns.2]);
    (wide(&channel_in) && wide(&channel_out) && uses(&channel_out) == 0).then_some(Convolution {
        output,
        input: input.value,
        weight: weight.value,
        batch,
        spatial,
        window,
        dilation,
        channel_in,
        channel_out,
        units,
    })
}

/// The transforms of the input, the weights and the result. Infinity is the last point.
fn matrices(points: &[f64]) -> [Vec<Vec<f64>>; 3] {
    let (side, size) = (points.len() + 2 - WINDOW, points.len() + 1);
    let others =
        |skipped: usize| points.iter().enumerate().filter(move |(at, _)| *at != skipped).map(|(_, point)| point);
    // The coefficients of the polynomial whose roots are the other points.
    let vanishing = |skipped: usize| {
        let one: Vec<f64> = (0..size).map(|power| f64::from(power == 0)).collect();
        others(skipped)
            .fold(one, |c, root| (0..size).map(|i| if i > 0 { c[i - 1] } else { 0.0 } - root * c[i]).collect())
    };
    let power = |at: usize, power: usize, highest: usize| {
        points.get(at).map_or(f64::from(power == highest), |point| point.powi(power as i32))
    };
    let scale = |at: usize| points.get(at).map_or(1.0, |point| others(at).map(|other| point - other).product());
    [
        (0..size).map(vanishing).collect(),
        (0..size).map(|at| (0..WINDOW).map(|k| power(at, k, WINDOW - 1) / scale(at)).collect()).collect(),
        (0..side).map(|k| (0..size).map(|at| power(at, k, side - 1)).collect()).collect(),
    ]
}

struct Writer<'a> {
    network: &'a mut Network,
    origin: OriginId,
    run: usize,
    nests: &'a mut Vec<(usize, Nest)>,
}

impl Writer<'_> {
    /// Adds the nests, and gives an element of their result in terms of the convolution's own axes.
    fn write(mut self, convolution: &Convolution, points: &[f64]) -> ExprId {
        let Convolution { batch, spatial, window, dilation, channel_in, channel_out, .. } = convolution;
        let [into_points, weights_into_points, from_points] = matrices(points);
        let (side, size) = (from_points.len(), into_points.len());
        let name = self.network.tables()[convolution.output].name.clone();
        let (tiles, point) = (convolution.tiles(side), Axis { var: window[0].var, extent: (size * size).into() });
        let grid = |margin: usize, channel: &Axis| [convolution.grid(side, margin), vec![channel.clone()]].concat();
        let join = |middle: &[Axis], last: &[&Axis]| -> Vec<Axis> {
            batch.iter().chain(middle).chain(last.iter().copied()).cloned().collect()
        };
        let first = batch.len();
        let in_tile = |at: &[Int], row: Int, column: Int| convolution.in_tile(side, at, [row, column]);

        // The input with its channels last, padded to whole tiles.
        let source = grid(WINDOW - 1, channel_in);
        let padded = self.buffer(format!("{name}_input"), DType::F32, &source);
        self.network.pin(padded, "overlapping tiles are read from it");
        let (axes, at) = self.fresh(&source);
        let values = source.iter().map(|axis| axis.var).zip(at.clone()).chain(convolution.units.clone());
        let values = values.chain(window.iter().map(|step| (step.var, Int::ZERO)));
        let mut value = self.network.instance(convolution.input, &values.collect::<Vec<_>>());
        for ((axis, index), dilation) in spatial.iter().zip(&at[first..]).zip(dilation) {
            let tables = self.tables();
            let (inside, zero) = (
                tables.intern(Expr::NonNegative(&axis.extent + (dilation * (WINDOW as i64 - 1) - 1) - index)),
                tables.constant(0f32),
            );
            value = tables.intern(Expr::Branch(inside, value, zero));
        }
        self.push(self.run, axes, Definition::Compute { output: padded, value });
        let even = self.guard(convolution, padded, &join(&tiles, &[]), side);

        let inputs = self.buffer(format!("{name}_tiles"), DType::F32, &join(&tiles, &[&point, channel_in]));
        let (axes, at) = self.fresh(&join(&tiles, &[channel_in]));
        let body = self.transform(
            &into_points,
            |writer, row, column| writer.tables().load(padded, in_tile(&at, row.into(), column.into())),
            |row, column, value| {
                Stmt::store(
                    inputs,
                    [&at[..first + 2], &[(row * size + column).into()], &at[first + 2..]].concat(),
                    value,
                )
            },
        );
        self.push(self.run, axes, Definition::Opaque { outputs: vec![inputs], body });

        let weights = self.buffer(
            format!("{name}_weights"),
            DType::F32,
            &[channel_out.clone(), point.clone(), channel_in.clone()],
        );
        self.network.constant.insert(weights);
        let (axes, at) = self.fresh(&[channel_out.clone(), channel_in.clone()]);
        let body = self.transform(
            &weights_into_points,
            |writer, row, column| writer.weight(convolution, [&at[0], &at[1], &row.into(), &column.into()]),
            |row, column, value| {
                Stmt::store(weights, [at[0].clone(), (row * size + column).into(), at[1].clone()], value)
            },
        );
        self.push(INIT, axes, Definition::Opaque { outputs: vec![weights], body });

        let shape = join(&tiles, &[&point, channel_out]);
        let products = self.buffer(format!("{name}_products"), DType::F32, &shape);
        let ((axes, at), (over, term)) = (self.fresh(&shape), self.fresh(std::slice::from_ref(channel_in)));
        let tables = self.tables();
        let left = tables.load(inputs, [&at[..first + 3], &term].concat());
        let right = tables.load(weights, [at[first + 3].clone(), at[first + 2].clone(), term[0].clone()]);
        let value = tables.intern(Expr::Binary(BinaryOp::Mul, left, right));
        self.push(self.run, axes, Definition::Reduce { output: products, op: ReduceOp::Add, over, value });

        let target = grid(0, channel_out);
        let results = self.buffer(name, DType::F32, &target);
        let (axes, at) = self.fresh(&join(&tiles, &[channel_out]));
        let store = |row, column, value| Stmt::store(results, in_tile(&at, row, column), value);
        let then = self.transform(
            &from_points,
            |writer, row, column| {
                writer
                    .tables()
                    .load(products, [&at[..first + 2], &[(row * size + column).into()], &at[first + 2..]].concat())
            },
            |row, column, value| store(row.into(), column.into(), value),
        );
        let (tile, channel) = at.split_at(first + 2);
        let input = |writer: &mut Self, row, column, channel: &Int| {
            writer.tables().load(padded, in_tile(tile, row, column).into_iter().chain([channel.clone()]))
        };
        let otherwise = self.direct(convolution, &channel[0], side, input, store);
        let body = vec![Stmt::If { condition: self.tables().load(even, tile.to_vec()), then, otherwise }];
        self.push(self.run, axes, Definition::Opaque { outputs: vec![results], body });

        self.tables().load(results, target.iter().map(|axis| axis.var.into()))
    }

    /// The weight of an output channel, an input channel, and a row and a column of the window.
    fn weight(&mut self, convolution: &Convolution, at: [&Int; 4]) -> ExprId {
        let Convolution { channel_out, channel_in, window: [down, across], .. } = convolution;
        let values = [channel_out, channel_in, down, across].map(|axis| axis.var).into_iter().zip(at.map(Int::clone));
        self.network.instance(convolution.weight, &values.chain(convolution.units.clone()).collect::<Vec<_>>())
    }

    fn tables(&mut self) -> &mut Tables {
        &mut self.network.program.tables
    }

    fn buffer(&mut self, name: String, dtype: DType, axes: &[Axis]) -> BufferId {
        self.tables().buffers.push(Buffer::new(name, dtype, axes.iter().map(|axis| axis.extent.clone()).collect()))
    }

    /// Axes like these with new variables, and those as indices.
    fn fresh(&mut self, axes: &[Axis]) -> (Vec<Axis>, Vec<Int>) {
        let fresh = axes.iter().map(|axis| self.network.axis(axis.var, axis.extent.clone()));
        fresh.map(|axis| (axis.clone(), axis.var.into())).unzip()
    }

    fn push(&mut self, run: usize, axes: Vec<Axis>, definition: Definition) {
        self.nests.push((run, Nest { origin: self.origin, axes, definition, base: None }));
    }

    /// Statements that store `matrix * square * transpose(matrix)`.
    fn transform(
        &mut self,
        matrix: &[Vec<f64>],
        mut square: impl FnMut(&mut Self, usize, usize) -> ExprId,
        store: impl Fn(usize, usize, ExprId) -> Stmt,
    ) -> Vec<Stmt> {
        let (mut body, size) = (Vec::new(), matrix[0].len());
        let mut keep = |tables: &mut Tables, value| {
            let local = tables.buffers.push(Buffer::new("t", DType::F32, Vec::new()));
            body.extend([Stmt::Declare(local), Stmt::store(local, [], value)]);
            tables.load(local, [])
        };
        let mut half = vec![Vec::new(); matrix.len()];
        for column in 0..size {
            let values: Vec<ExprId> = (0..size).map(|row| square(self, row, column)).collect();
            let values: Vec<ExprId> = values.into_iter().map(|value| keep(self.tables(), value)).collect();
            for (row, weights) in matrix.iter().enumerate() {
                let value = combine(self.tables(), weights, &values);
                half[row].push(keep(self.tables(), value));
            }
        }
        for (row, values) in half.iter().enumerate() {
            body.extend(
                matrix
                    .iter()
                    .enumerate()
                    .map(|(column, weights)| store(row, column, combine(self.tables(), weights, values))),
            );
        }
        body
    }
}

/// The sum of `values` times `weights`, of which some are not zero.
fn combine(tables: &mut Tables, weights: &[f64], values: &[ExprId]) -> ExprId {
    let mut terms: Vec<(f64, ExprId)> =
        weights.iter().copied().zip(values.iter().copied()).filter(|term| term.0 != 0.0).collect();
    terms.sort_by_key(|term| term.0 != 1.0);
    let sum = terms.into_iter().fold(None, |sum, (weight, value)| {
        let factor = tables.constant(Scalar::of(DType::F32, weight));
        Some(match sum {
            None if weight == 1.0 => value,
            None => tables.intern(Expr::Binary(BinaryOp::Mul, value, factor)),
            Some(sum) if weight == 1.0 => tables.intern(Expr::Binary(BinaryOp::Add, sum, value)),
            Some(sum) if weight == -1.0 => tables.intern(Expr::Binary(BinaryOp::Sub, sum, value)),
            Some(sum) => tables.intern(Expr::MulAdd(value, factor, sum)),
        })
    });
    sum.expect("no row of a transform is all zeros")
}
