//! Sampling images at coordinates that a tensor gives: a gather for each neighbouring pixel, and their weighted sum.

use crate::prelude::*;

/// A pixel that a sample reads.
#[derive(Clone, Copy)]
pub struct Tap {
    pub position: Value,
    pub weight: Value,
    /// Whether it is in the image, if it counts as zero otherwise.
    pub inside: Option<Value>,
}

/// The pixels that a sample reads along one axis.
pub type Taps = Vec<Tap>;

fn both(b: &Builder, x: Option<Value>, y: Option<Value>) -> Result<Option<Value>> {
    x.zip(y).map_or(Ok(x.or(y)), |(x, y)| b.logical_and(x, y).map(Some))
}

/// The taps that interpolate at `place`. Their positions are floats, and may lie outside the image.
pub fn taps(b: &Builder, place: Value, mode: &str) -> Result<Taps> {
    let tap = |position, weight| Tap { position, weight, inside: None };
    let below = b.floor(place)?;
    let past = b.subtract(place, below)?;
    let short = b.subtract(1, past)?;
    let polynomial = |x, coefficients: [f64; 4]| {
        coefficients[1..].iter().try_fold(like(b, x, coefficients[0]), |sum, next| b.add(b.multiply(sum, x)?, next))
    };
    // Keys's cubic kernel with a = -0.75, in terms of the distance less its whole part.
    let (near, far) = (|x| polynomial(x, [1.25, -2.25, 0.0, 1.0]), |x| polynomial(x, [-0.75, 1.5, -0.75, 0.0]));
    let (first, weights) = match mode {
        "nearest" => return Ok(vec![tap(b.round(place)?, like(b, place, 1))]),
        "linear" => (0, vec![short, past]),
        _ => (-1, vec![far(past)?, near(past)?, near(short)?, far(short)?]),
    };
    (first..).zip(weights).map(|(offset, weight): (i64, _)| Ok(tap(b.add(below, offset)?, weight))).collect()
}

/// `taps` with integer positions inside an axis of `size`. With `zero_outside`, those that were not count as zero.
pub fn confine(b: &Builder, taps: Taps, size: &Int, zero_outside: bool) -> Result<Taps> {
    let confined = |Tap { position, weight, .. }| {
        let index = b.clip(b.convert(position, index_dtype(std::slice::from_ref(size)))?, 0, size - 1)?;
        let inside = zero_outside.then(|| b.equal(b.convert(index, b.dtype(position))?, position)).transpose()?;
        Ok(Tap { position: index, weight, inside })
    };
    taps.into_iter().map(confined).collect()
}

/// The weighted pixels at each choice of one tap for every spatial axis. `image` is `batch` axes that the taps share,
/// channels, and the spatial axes; the results have the taps' other axes in place of those.
pub fn weighted_pixels(b: &Builder, image: Value, batch: usize, axes: &[Taps]) -> Result<Vec<Value>> {
    let (shape, pixels) = (b.shape(image), b.flatten(image, batch + 1, -1)?);
    let (mut corners, dtype) = (axes[0].clone(), index_dtype(&shape[batch + 1..]));
    for (taps, size) in axes.iter().zip(&shape[batch + 1..]).skip(1) {
        let pairs = corners.iter().flat_map(|corner| taps.iter().map(move |tap| (corner, tap)));
        let joined = pairs.map(|(outer, inner)| {
            let position = b.add(b.multiply(b.convert(outer.position, dtype)?, size)?, inner.position)?;
            Ok(Tap {
                position,
                weight: b.multiply(outer.weight, inner.weight)?,
                inside: both(b, outer.inside, inner.inside)?,
            })
        });
        corners = joined.collect::<Result<_>>()?;
    }
    let weighted = |Tap { position, weight, inside }| {
        let per_channel = |x| b.expand_dims(b.broadcast_to(x, b.shape(position))?, [batch]);
        let term = b.multiply(b.gather(pixels, position, batch + 1, batch)?, per_channel(weight)?)?;
        // A weight of zero would not do: a tap outside the image reads the pixel at its edge, which may be NaN.
        inside.map_or(Ok(term), |inside| b.where_(per_channel(inside)?, term, 0))
    };
    corners.into_iter().map(weighted).collect()
}

/// The sum of `terms`, of which there is at least one.
pub fn total(b: &Builder, terms: &[Value]) -> Result<Value> {
    terms[1..].iter().try_fold(terms[0], |sum, term| b.add(sum, term))
}

pub(crate) fn grid_sample(b: &Builder, call: &Call) -> Result<Value> {
    let (shape, grid) = (shape_of_rank(b, call, "x", 3)?, shape_of_rank(b, call, "grid", 3)?);
    let (count, mode, padding) = (shape.len() - 2, call.string("mode"), call.string("padding"));
    ensure!(count <= 3, Unsupported, "sampling over {count} axes is not supported");
    let fits = grid.len() == shape.len() && b.require_equal(&grid[count + 1], &count.into()).is_ok();
    ensure!(fits, Graph, "the grid {grid:?} does not fit the image {shape:?}");
    let axis_taps = |(axis, size): (usize, &Int)| {
        ensure!(b.require_at_most(&Int::ONE, size).is_ok(), Graph, "an empty axis cannot be sampled");
        // The grid's -1 and 1 are at `start` and `start + span`.
        let (start, span) = if call.flag("align_corners") { (0.0, size - 1) } else { (-0.5, size.clone()) };
        let unit = b.add(b.select(call.value("grid"), -1, count - 1 - axis)?, 1)?;
        let mut place = b.add(b.multiply(b.multiply(unit, &span)?, 0.5)?, start)?;
        let reflect = |place| {
            let period = (&span * 2).maximum(1);
            let folded = b.fmod(b.abs(b.subtract(place, start)?)?, &period)?;
            b.add(b.minimum(folded, b.subtract(&period, folded)?)?, start)
        };
        if padding == "reflection" {
            place = reflect(place)?;
        }
        if padding != "zeros" && mode != "cubic" {
            // Unlike `clip`, this has no slope at the very centre of an outer pixel, as in PyTorch.
            let last = b.convert(b.size_value(&(size - 1)), b.dtype(place))?;
            place = b.where_(b.less_equal(place, 0)?, 0, b.where_(b.less_equal(last, place)?, last, place)?)?;
        }
        let mut taps = taps(b, place, mode)?;
        for Tap { position, .. } in taps.iter_mut().filter(|_| padding == "reflection" && mode == "cubic") {
            *position = reflect(*position)?;
        }
        confine(b, taps, size, padding == "zeros")
    };
    let axes: Vec<Taps> = shape[2..].iter().enumerate().map(axis_taps).collect::<Result<_>>()?;
    total(b, &weighted_pixels(b, call.value("x"), 1, &axes)?)
}
