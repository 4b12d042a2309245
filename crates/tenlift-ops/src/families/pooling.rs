//! Pooling, as a reduction over a view of windows. Once the view is inlined, its loads are plain affine ones.

use super::slicing::on_lattice;
use crate::prelude::*;
use crate::window::{self, Window};

/// The shape of `x`, cut before its last `count` axes.
fn split_shape(b: &Builder, call: &Call, count: usize) -> Result<(Shape, Shape)> {
    let mut outer = shape_of_rank(b, call, "x", count)?;
    let inner = outer.split_off(outer.len() - count);
    Ok((outer, inner))
}

pub(crate) fn sliding_windows_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let sizes = call.sizes("window");
    let ((outer, lengths), windows) = (split_shape(b, call, sizes.len())?, Window::of(call, &sizes)?);
    window::spell_out(call, &windows);
    Ok(Type { dtype: b.dtype(call.value("x")), shape: [outer, window::places(b, &windows, &lengths)?, sizes].concat() })
}

pub(crate) fn sliding_windows_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    let (x, count) = (call.value("x"), call.sizes("window").len());
    loops.compute(call.name(), &result.shape, |index| {
        let (outer, inner) = index.split_at(x.rank() - count);
        x.at([outer, &window::covered(call, &inner[..count], &inner[count..])[..]].concat())
    })
}

pub(crate) fn overlap_add_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let lengths = call.sizes("shape");
    let (outer, inner) = split_shape(b, call, 2 * lengths.len())?;
    let (places, sizes) = inner.split_at(lengths.len());
    let windows = Window::of(call, sizes)?;
    window::spell_out(call, &windows);
    let needed = window::places(b, &windows, &lengths)?;
    ensure!(b.require_same_shape(places, &needed).is_ok(), Graph, "{lengths:?} has {needed:?} windows, not {places:?}");
    Ok(Type { dtype: b.dtype(call.value("x")), shape: [outer, lengths].concat() })
}

/// Each result sums the windows that cover it. Without dilation, only every `stride`-th tap can, so just those are
/// visited. Where windows overlap, the results are made in rows of `stride`, so that each column has the same taps.
pub(crate) fn overlap_add_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    let (x, strides, dilations) = (call.value("x"), call.ints("stride"), call.ints("dilation"));
    let (shape, count) = (x.shape(), strides.len());
    let (outer, sizes) = (result.rank() - count, &shape[result.rank()..]);
    let visits = |axis: usize| sizes[axis].ceil_div(if dilations[axis] == 1 { strides[axis] } else { 1 });
    let over: Shape = (0..count).map(visits).collect();
    let row = |axis: usize| if dilations[axis] == 1 && !over[axis].is(1) { strides[axis] } else { 1 };
    let rows = (0..count).flat_map(|axis| [result.shape[outer + axis].ceil_div(row(axis)), row(axis).into()]);
    let rows: Shape = result.shape[..outer].iter().cloned().chain(rows).collect();
    let total = loops.reduce(call.name(), &rows, ReduceOp::Add, &over, |index, visit| {
        let (mut covers, mut places, mut taps) = (loops.constant(true), Vec::new(), Vec::new());
        for axis in 0..count {
            let (position, stride) =
                (&(&index[outer + 2 * axis] * row(axis) + &index[outer + 2 * axis + 1]), strides[axis]);
            let tap =
                if dilations[axis] == 1 { position % stride + &visit[axis] * stride } else { visit[axis].clone() };
            let place = if dilations[axis] == 1 {
                let place = position / stride - &visit[axis];
                covers = covers & loops.within(&place, &shape[outer + axis]) & loops.less(&tap, &sizes[axis]);
                place
            } else {
                let start = position - &tap * dilations[axis];
                covers = covers & on_lattice(loops, &start, &shape[outer + axis], stride);
                start / stride
            };
            places.push(place);
            taps.push(tap);
        }
        covers.branch(x.at([&index[..outer], &places, &taps].concat()).widen(), 0)
    });
    loops.compute(call.name(), &result.shape, |index| {
        let parts = (0..count).flat_map(|axis| [&index[outer + axis] / row(axis), &index[outer + axis] % row(axis)]);
        total.at(index[..outer].iter().cloned().chain(parts)).cast(result.dtype)
    })
}

pub(crate) fn sliding_windows_transpose(b: &Builder, call: &Call, _: &[bool], cotangent: Value) -> Result<Tangents> {
    let (_, lengths) = split_shape(b, call, call.sizes("window").len())?;
    Ok(vec![Some(b.overlap_add(cotangent, lengths, call.arg("stride"), call.arg("dilation"))?)])
}

pub(crate) fn overlap_add_transpose(b: &Builder, call: &Call, _: &[bool], cotangent: Value) -> Result<Tangents> {
    let (_, sizes) = split_shape(b, call, call.sizes("shape").len())?;
    Ok(vec![Some(b.sliding_windows(cotangent, sizes, call.arg("stride"), call.arg("dilation"))?)])
}

/// These ops work on the last axes, so a new first one changes nothing.
pub(crate) fn last_axes_batch(b: &Builder, call: &Call, _: &[bool], _: &Int) -> Result<Values> {
    b.reapply(call.clone())
}

/// Where the windows of a pooling op lie.
struct Pool {
    windows: Vec<Window>,
    lengths: Shape,
    before: Shape,
    after: Shape,
    /// `after`, or in `ceil_mode`, the distance to the end of the last window.
    reach: Shape,
}

impl Pool {
    fn of(b: &Builder, call: &Call) -> Result<Pool> {
        let sizes = sizes_at_least(b, call, "window", 1)?;
        sizes_at_least(b, call, "padding", 0)?;
        let (lengths, windows) = (split_shape(b, call, sizes.len())?.1, Window::of(call, &sizes)?);
        let (before, after) = window::padding(call, sizes.len())?;
        let mut reach = after.clone();
        for (axis, window) in windows.iter().enumerate().filter(|_| call.flag("ceil_mode")) {
            let end = &before[axis] + &lengths[axis];
            let last =
                (&end + &after[axis] - window.span()).ceil_div(window.stride).minimum((&end - 1) / window.stride);
            reach[axis] = last * window.stride + window.span() - end;
        }
        Ok(Pool { windows, lengths, before, after, reach })
    }

    /// The windows of `x`, which is padded with `fill`.
    fn windows(&self, b: &Builder, x: Value, fill: impl Into<Arg>) -> Result<Value> {
        let each = |field: fn(&Window) -> Int| self.windows.iter().map(field).collect::<Arg>();
        let padded = b.pad(x, fill, &self.before, &self.reach, "constant")?;
        b.sliding_windows(padded, each(|w| w.size.clone()), each(|w| w.stride.into()), each(|w| w.dilation.into()))
    }

    /// The axes of [`Pool::windows`] that run within a window.
    fn taps(&self) -> Vec<i64> {
        (-(self.windows.len() as i64)..0).collect()
    }

    fn max(&self, b: &Builder, x: Value) -> Result<[Value; 2]> {
        let windows = self.windows(b, x, b.scalar(Scalar::lowest(b.dtype(x))))?;
        Ok([windows, b.max(windows, self.taps(), false, false)?])
    }

    /// The number of elements of each window that are inside the tensor, or inside its declared padding.
    fn counts(&self, b: &Builder, dtype: DType, with_padding: bool) -> Result<Value> {
        let mut counts = b.scalar(Scalar::of(dtype, 1));
        for (axis, window) in self.windows.iter().enumerate() {
            let (before, length, reach) = (&self.before[axis], &self.lengths[axis], &self.reach[axis]);
            let (lead, trail) =
                if with_padding { (Int::ZERO, reach - &self.after[axis]) } else { (before.clone(), reach.clone()) };
            let count = if lead.is(0) && trail.maximum(0).is(0) {
                b.convert(b.size_value(&window.size), dtype)?
            } else {
                let ones = b.full(before + length + reach - &lead - &trail, 1, dtype)?;
                let windows = b.pad(ones, NONE, lead, trail, "constant")?;
                let windows = b.sliding_windows(windows, &window.size, window.stride, window.dilation)?;
                with_trailing_axes(b, b.sum(windows, -1, false)?, self.windows.len() - 1 - axis)?
            };
            counts = b.multiply(counts, count)?;
        }
        Ok(counts)
    }
}

/// The row-major position of each element of axes of these lengths.
fn positions(b: &Builder, lengths: &[Int]) -> Result<Value> {
    reshaped(b, b.iota(lengths.iter().product::<Int>())?, lengths)
}

/// The position of each window's `greatest` element: the last NaN, or else the first of a tie, as in PyTorch.
fn position_of(b: &Builder, greatest: Value, windows: Value, positions: Value, taps: &[i64]) -> Result<Value> {
    let found = b.equal(windows, b.expand_dims(greatest, taps)?)?;
    // Complementing a position puts it below all others, in reverse order.
    let rank = b.where_(b.isnan(windows)?, b.bitwise_invert(positions)?, b.where_(found, positions, i64::MAX)?)?;
    let first = b.min(rank, taps, false, false)?;
    b.maximum(first, b.bitwise_invert(first)?)
}

/// The tangent at `indices`: one element of a window has the whole gradient, where `max` would share it in a tie.
fn tangent_at(b: &Builder, tangents: &[Option<Value>], indices: Value, count: usize) -> Result<Option<Value>> {
    let outer = b.rank(indices) - count;
    let take = |tangent| {
        let shape = b.shape(tangent);
        let flat = reshaped(b, tangent, &inserted(&shape[..outer], outer, shape[outer..].iter().product()))?;
        b.gather(flat, indices, outer, outer)
    };
    tangents[0].map(take).transpose()
}

pub(crate) fn max_pool(b: &Builder, call: &Call) -> Result<Value> {
    Ok(Pool::of(b, call)?.max(b, call.value("x"))?[1])
}

pub(crate) fn max_pool_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let [_, indices] = max_pool_with_indices(b, call)?;
    Ok(vec![tangent_at(b, tangents, indices, call.sizes("window").len())?])
}

pub(crate) fn max_pool_with_indices(b: &Builder, call: &Call) -> Result<[Value; 2]> {
    let pool = Pool::of(b, call)?;
    let [windows, greatest] = pool.max(b, call.value("x"))?;
    // Padding takes the last position, so that it loses every tie and is never out of range.
    let positions = pool.windows(b, positions(b, &pool.lengths)?, pool.lengths.iter().product::<Int>() - 1)?;
    Ok([greatest, position_of(b, greatest, windows, positions, &pool.taps())?])
}

pub(crate) fn max_pool_with_indices_derivative(
    b: &Builder,
    call: &Call,
    tangents: &[Option<Value>],
) -> Result<Tangents> {
    Ok(vec![tangent_at(b, tangents, call.results()[1], call.sizes("window").len())?, None])
}

pub(crate) fn avg_pool(b: &Builder, call: &Call) -> Result<Value> {
    let (x, pool) = (call.value("x"), Pool::of(b, call)?);
    let sums = b.sum(pool.windows(b, x, NONE)?, pool.taps(), false)?;
    if call.has("divisor") {
        ensure!(call.int("divisor") != 0, Graph, "`divisor` must not be 0");
        return b.divide(sums, call.int("divisor"));
    }
    b.divide(sums, pool.counts(b, b.dtype(x), call.flag("count_include_pad"))?)
}

/// `x` with `axis` replaced by `count` adaptive windows and the positions within them. If they differ in length, the
/// shorter repeat their last element, and the second result says which elements are not such repeats.
fn adaptive_windows(b: &Builder, x: Value, axis: usize, count: &Int) -> Result<(Value, Option<Value>)> {
    let shape = b.shape(x);
    let length = &shape[axis];
    ensure!(b.require_at_most(&Int::ONE, length).is_ok(), Graph, "an empty axis cannot be pooled");
    if let Some(size) = length.exact_div(count) {
        return Ok((b.reshape(x, [&shape[..axis], &[count.clone(), size], &shape[axis + 1..]].concat())?, None));
    }
    let scaled = b.multiply(with_trailing_axes(b, b.iota(count)?, 1)?, length)?;
    let last = b.trunc_divide(b.add(scaled, length - 1)?, count)?;
    let taps = b.add(b.trunc_divide(scaled, count)?, b.iota(length.ceil_div(count) + 1)?)?;
    Ok((b.gather(x, b.minimum(taps, last)?, axis, 0)?, Some(b.less_equal(taps, last)?)))
}

/// The sizes to pool to, and the lengths that are pooled.
fn adaptive(b: &Builder, call: &Call) -> Result<(Shape, Shape)> {
    let counts = sizes_at_least(b, call, "shape", 0)?;
    let lengths = split_shape(b, call, counts.len())?.1;
    Ok((counts, lengths))
}

/// The windows of `x` on each of its last axes, and the axes within a window, counted from the end.
fn all_adaptive_windows(b: &Builder, mut x: Value, counts: &[Int]) -> Result<(Value, Vec<i64>)> {
    let first = b.rank(x) - counts.len();
    for (axis, count) in counts.iter().enumerate().rev() {
        x = adaptive_windows(b, x, first + axis, count)?.0;
    }
    Ok((x, (0..counts.len() as i64).map(|back| -1 - 2 * back).collect()))
}

/// Sums one axis at a time. The last, whose windows have to be gathered element by element, is then the smallest job.
pub(crate) fn adaptive_avg_pool(b: &Builder, call: &Call) -> Result<Value> {
    let ((counts, lengths), mut x) = (adaptive(b, call)?, call.value("x"));
    if lengths.iter().zip(&counts).all(|(length, count)| length.exact_div(count).is_some()) {
        let (windows, taps) = all_adaptive_windows(b, x, &counts)?;
        return b.mean(windows, taps, false);
    }
    let (first, mut sizes) = (b.rank(x) - counts.len(), b.scalar(1i64));
    for (axis, count) in counts.iter().enumerate() {
        let (windows, mask) = adaptive_windows(b, x, first + axis, count)?;
        let mask = mask.map_or_else(|| b.full(&b.shape(windows)[first + axis..][..2], true, NONE), Ok)?;
        let mask = with_trailing_axes(b, mask, counts.len() - 1 - axis)?;
        x = b.sum(b.where_(mask, windows, 0)?, first + axis + 1, false)?;
        sizes = b.multiply(sizes, b.sum(mask, 1, false)?)?;
    }
    b.divide(x, sizes)
}

pub(crate) fn adaptive_max_pool(b: &Builder, call: &Call) -> Result<[Value; 2]> {
    let (counts, lengths) = adaptive(b, call)?;
    let (windows, taps) = all_adaptive_windows(b, call.value("x"), &counts)?;
    let (positions, _) = all_adaptive_windows(b, positions(b, &lengths)?, &counts)?;
    let greatest = b.max(windows, &taps, false, false)?;
    Ok([greatest, position_of(b, greatest, windows, positions, &taps)?])
}

pub(crate) fn adaptive_max_pool_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    Ok(vec![tangent_at(b, tangents, call.results()[1], call.sizes("shape").len())?, None])
}
