//! Resampling, one axis at a time: a gather of neighbours and a weighted sum. Coordinates and weights are small `f64`
//! tensors, one entry for each position on the axis.

use crate::prelude::*;

/// One axis that is resampled.
struct Axis {
    position: usize,
    from: Int,
    to: Int,
    scale: Option<f64>,
    /// The part of the input that is sampled, as fractions of its length.
    region: (f64, f64),
}

pub(crate) fn resize(b: &Builder, call: &Call) -> Result<Value> {
    let (sizes, scales, roi) = (sizes_at_least(b, call, "shape", 0)?, call.floats("scales"), call.floats("roi"));
    let (shape, count) = (shape_of_rank(b, call, "x", sizes.len())?, sizes.len());
    let positive = scales.iter().all(|scale| scale.is_normal() && *scale > 0.0);
    ensure!(
        !call.has("scales") || (scales.len() == count && positive),
        Graph,
        "`scales` needs {count} positive entries"
    );
    ensure!(!call.has("roi") || roi.len() == 2 * count, Graph, "`roi` needs {} entries", 2 * count);
    let (mut x, nearest) = (call.value("x"), call.string("mode") == "nearest");
    let dtype = b.dtype(x);
    ensure!(nearest || dtype != DType::Bool, Graph, "bool cannot be interpolated");
    if !nearest && dtype.is_integer() {
        x = b.convert(x, DType::F64)?;
    }
    let mut outside = Vec::new();
    // The last axis is gathered element by element, so it goes when there are the fewest rows.
    let mut entries: Vec<(usize, Int)> = sizes.into_iter().enumerate().rev().collect();
    let change = |(entry, to): &(usize, Int)| (to - &shape[shape.len() - count + entry]).as_constant();
    entries.sort_by_key(|it| nearest || it.0 + 1 == count || change(it).is_none_or(|change| change >= 0));
    for (entry, to) in entries {
        let (position, scale) = (shape.len() - count + entry, scales.get(entry).copied());
        let region = if roi.is_empty() { (0.0, 1.0) } else { (roi[entry], roi[count + entry]) };
        let axis = Axis { position, from: shape[position].clone(), to, scale, region };
        if axis.to.is(0) {
            x = narrowed(b, x, position, 0, &Int::ZERO)?;
            continue;
        }
        if let Some(copies) = copies(call, &axis) {
            x = b.repeat(x, copies, position)?;
            continue;
        }
        ensure!(b.require_at_most(&Int::ONE, &axis.from).is_ok(), Graph, "an empty axis cannot be resized");
        let source = coordinates(b, call, &axis)?;
        x = match nearest {
            // These coordinates alone move an axis that keeps its size.
            true if call.string("coordinates") == "tf_half_pixel_for_nn" => {
                unless_unchanged(b, x, &axis, pick(b, call, x, &axis, source)?)?
            }
            true => pick(b, call, x, &axis, source)?,
            false => unless_unchanged(b, x, &axis, interpolate(b, call, x, &axis, source)?)?,
        };
        if call.string("coordinates") == "tf_crop_and_resize" {
            outside.push(with_trailing_axes(b, beyond(b, source, &axis)?, shape.len() - 1 - position)?);
        }
    }
    if b.dtype(x) != dtype {
        x = b.convert(b.clip(b.round(x)?, Scalar::lowest(dtype), Scalar::highest(dtype))?, dtype)?;
    }
    outside.into_iter().try_fold(x, |x, outside| b.where_(outside, like(b, x, call.float("extrapolation")), x))
}

/// How many copies of each element the result has, if that is all there is to it.
fn copies(call: &Call, axis: &Axis) -> Option<i64> {
    let copies = axis.to.exact_div(&axis.from)?.as_constant()?;
    let repeats = match (call.string("coordinates"), call.string("rounding")) {
        ("asymmetric" | "tf_half_pixel_for_nn", rounding) => rounding == "floor",
        (coordinates, rounding) => coordinates.contains("half_pixel") && rounding.starts_with("round"),
    };
    let plain = axis.scale.is_none_or(|scale| scale == copies as f64) && axis.region == (0.0, 1.0);
    (plain && (copies == 1 || (repeats && call.string("mode") == "nearest"))).then_some(copies)
}

/// `resampled`, or `x` if symbolic sizes turn out to be equal. Weights of zero would spread its infinities as NaN.
fn unless_unchanged(b: &Builder, x: Value, axis: &Axis, resampled: Value) -> Result<Value> {
    let ratio = axis.to.exact_div(&axis.from);
    let known = [Some(&axis.to - &axis.from), ratio].into_iter().flatten().any(|size| size.as_constant().is_some());
    if known || axis.scale.is_some_and(|scale| scale != 1.0) || axis.region != (0.0, 1.0) {
        return Ok(resampled);
    }
    b.where_(b.equal(b.size_value(&axis.from), &axis.to)?, sample(b, x, axis, b.iota(&axis.to)?)?, resampled)
}

fn real(b: &Builder, size: &Int) -> Result<Value> {
    b.convert(b.size_value(size), DType::F64)
}

/// The length of the result before it is rounded to a size.
fn exact_length(b: &Builder, axis: &Axis) -> Result<Value> {
    axis.scale.map_or_else(|| real(b, &axis.to), |scale| b.multiply(real(b, &axis.from)?, scale))
}

/// Whether `scale` is an `f32` that stands for a number which it does not quite equal, as in an ONNX file.
fn was_rounded(scale: f64) -> bool {
    f64::from(scale as f32) == scale && (scale * 256.0).fract() != 0.0
}

/// The place in the input that each result samples. Dividing last keeps whole numbers and halves exact.
fn coordinates(b: &Builder, call: &Call, axis: &Axis) -> Result<Value> {
    let (index, length) = (b.convert(b.iota(&axis.to)?, DType::F64)?, real(b, &axis.to)?);
    let divided = |x| match axis.scale {
        Some(scale) => b.divide(x, scale),
        None => b.divide(b.multiply(x, &axis.from)?, &axis.to),
    };
    // 6 / 1.2 must pick element 5, though the `f32` for 1.2 is a little more. Past 2^23 an `f32` has no halves.
    let snapped = |exact| match call.string("mode") == "nearest" && axis.scale.is_some_and(was_rounded) {
        true => b.where_(b.less(exact, 1 << 23)?, b.convert(b.convert(exact, DType::F32)?, DType::F64)?, exact),
        false => Ok(exact),
    };
    let unscaled = |x| snapped(divided(x)?);
    let centred = || b.subtract(unscaled(b.add(index, 0.5)?)?, 0.5);
    let several = b.less(1, length)?;
    let corners = || b.divide(b.multiply(index, &axis.from - 1)?, b.where_(several, b.subtract(length, 1)?, 1)?);
    match call.string("coordinates") {
        "asymmetric" => unscaled(index),
        "half_pixel" => centred(),
        "tf_half_pixel_for_nn" => unscaled(b.add(index, 0.5)?),
        "pytorch_half_pixel" => b.where_(several, centred()?, 0),
        "half_pixel_symmetric" => {
            let unused = b.subtract(1, b.divide(length, exact_length(b, axis)?)?)?;
            let offset = b.multiply(b.multiply(real(b, &axis.from)?, 0.5)?, unused)?;
            b.subtract(snapped(b.add(offset, divided(b.add(index, 0.5)?)?)?)?, 0.5)
        }
        "align_corners" => corners(),
        _ => {
            let ((start, end), last) = (axis.region, real(b, &(&axis.from - 1))?);
            let spread = b.where_(several, corners()?, b.multiply(last, 0.5)?)?;
            b.add(b.multiply(spread, end - start)?, b.multiply(last, start)?)
        }
    }
}

fn beyond(b: &Builder, places: Value, axis: &Axis) -> Result<Value> {
    b.logical_or(b.less(places, 0)?, b.less(&axis.from - 1, places)?)
}

/// The elements at these whole places, or at the nearer end for those beyond it.
fn sample(b: &Builder, x: Value, axis: &Axis, places: Value) -> Result<Value> {
    b.gather(x, b.convert(b.clip(places, 0, &axis.from - 1)?, DType::I64)?, axis.position, 0)
}

fn pick(b: &Builder, call: &Call, x: Value, axis: &Axis, source: Value) -> Result<Value> {
    let places = match call.string("rounding") {
        "floor" => b.floor(source)?,
        "ceil" => b.ceil(source)?,
        "round_prefer_floor" => b.ceil(b.subtract(source, 0.5)?)?,
        _ => b.floor(b.add(source, 0.5)?)?,
    };
    sample(b, x, axis, places)
}

fn interpolate(b: &Builder, call: &Call, x: Value, axis: &Axis, source: Value) -> Result<Value> {
    let (cubic, antialias) = (call.string("mode") == "cubic", call.flag("antialias"));
    let support = 1 + i64::from(cubic);
    // Against aliasing, the filter widens by as much as the axis shrinks.
    let radius = match axis.scale {
        _ if !antialias => support.into(),
        Some(scale) => Int::from((support as f64 / scale.min(1.0)).ceil() as i64),
        None => (&axis.from * support).ceil_div(&axis.to).maximum(support),
    };
    let offsets = with_trailing_axes(b, b.subtract(b.iota(&radius * 2)?, &radius - 1)?, 1)?;
    let places = b.add(b.floor(source)?, offsets)?;
    let mut distance = b.abs(b.subtract(places, source)?)?;
    if antialias {
        distance = b.multiply(distance, b.minimum(b.divide(exact_length(b, axis)?, &axis.from)?, 1)?)?;
    }
    let mut weights = match cubic {
        true => cubic_filter(b, distance, call.float("cubic_coefficient"))?,
        false => b.maximum(b.subtract(1, distance)?, 0)?,
    };
    if call.flag("exclude_outside") {
        weights = b.where_(beyond(b, places, axis)?, 0, weights)?;
    }
    if antialias || call.flag("exclude_outside") {
        weights = b.divide(weights, b.sum(weights, 0, true)?)?;
    }
    let weights = with_trailing_axes(b, b.convert(weights, b.dtype(x))?, b.rank(x) - 1 - axis.position)?;
    let terms = b.multiply(sample(b, x, axis, places)?, weights)?;
    // The taps are rounded up to a whole radius, and those beyond the filter's reach must not bring in a NaN.
    b.sum(if antialias { b.where_(b.equal(weights, 0)?, 0, terms)? } else { terms }, axis.position, false)
}

/// Keys' cubic convolution kernel, whose slope at a distance of 1 is `slope`.
fn cubic_filter(b: &Builder, distance: Value, slope: f64) -> Result<Value> {
    let polynomial = |terms: [f64; 4]| {
        terms[1..].iter().try_fold(b.scalar(terms[0]), |sum, term| b.add(b.multiply(sum, distance)?, term))
    };
    let near = polynomial([slope + 2.0, -slope - 3.0, 0.0, 1.0])?;
    let far = polynomial([slope, -5.0 * slope, 8.0 * slope, -4.0 * slope])?;
    b.where_(b.less(distance, 1)?, near, b.where_(b.less(distance, 2)?, far, 0)?)
}
