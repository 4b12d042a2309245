//! Resizing, and sampling images at coordinates that a tensor gives.

use tenlift_core::{DType, Int, Result, bail, ensure};
use tenlift_graph::Value;
use tenlift_ops::Ops;

use super::shape::listed_axes;
use super::window::Window;
use super::{along, cast_like, plus, positions, widen};
use crate::import::Node;
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("AffineGrid", One(affine_grid)),
    Entry::new("DeformConv", One(deform_conv)),
    Entry::new("GridSample", One(grid_sample)).but("At most 3 spatial axes."),
    Entry::new("Resize", One(resize)),
    Entry::new("RoiAlign", One(roi_align)).but("`sampling_ratio` must be positive."),
    Entry::new("Upsample", One(resize)),
];

/// An input that is present and has elements. Exporters pass an empty tensor for one that they leave out.
fn filled(n: &Node, position: usize) -> Result<Option<Value>> {
    Ok(n.optional(position)?.filter(|&value| !n.type_of(value).elements().is(0)))
}

/// For each axis that the node names, its new size; and the scales, unless they are the ratios of the sizes.
fn resized(n: &Node, old: &[&Int]) -> Result<(Vec<Int>, Option<Vec<f64>>)> {
    let scales: Vec<f64> = match (filled(n, if n.opset() < 11 { 1 } else { 2 })?, filled(n, 3)?) {
        (_, Some(sizes)) => {
            let sizes = n.sizes_of(sizes)?;
            let pick = match n.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])? {
                "stretch" => return Ok((sizes, None)),
                "not_larger" => f64::min,
                _ => f64::max,
            };
            let ratios = sizes.iter().zip(old).map(|(new, old)| Ok(n.fixed(new)? as f64 / n.fixed(old)? as f64));
            let scale = ratios.collect::<Result<Vec<_>>>()?.into_iter().reduce(pick).unwrap_or(1.0);
            let sizes = old.iter().map(|old| Ok(((scale * n.fixed(old)? as f64).round() as i64).into()));
            return Ok((sizes.collect::<Result<_>>()?, Some(vec![scale; old.len()])));
        }
        (Some(scales), None) => n.tensor_of(scales)?.to_vec(),
        (None, None) => n.floats("scales")?.unwrap_or_default().iter().map(|&scale| scale.into()).collect(),
    };
    ensure!(scales.len() == old.len(), Graph, "{} scales are given for {} axes", scales.len(), old.len());
    ensure!(
        scales.iter().all(|&scale| scale > 0.0 && scale.is_finite()),
        Graph,
        "the scales {scales:?} must be positive"
    );
    // A symbolic size stays symbolic if its scale is a whole number of 256ths, as nearly all are.
    let size = |(&old, &scale): (&&Int, &f64)| match scale * 256.0 {
        steps if steps.fract() == 0.0 => Ok(old * steps as i64 / 256),
        _ => Ok(((n.fixed(old)? as f64 * scale) as i64).into()),
    };
    Ok((old.iter().zip(&scales).map(size).collect::<Result<_>>()?, Some(scales)))
}

fn resize(n: &Node) -> Result<Value> {
    let (x, shape) = n.at_least(0, 1)?;
    let axes = listed_axes(n.ints("axes")?, n.ints("axes")?.map_or(shape.len(), <[i64]>::len), shape.len())?;
    let (sizes, scales) = resized(n, &axes.iter().map(|&axis| &shape[axis]).collect::<Vec<_>>())?;
    ensure!(sizes.len() == axes.len(), Graph, "{} sizes are given for {} axes", sizes.len(), axes.len());
    let (coordinates, rounding) =
        if n.opset() < 11 { ("asymmetric", "floor") } else { ("half_pixel", "round_prefer_floor") };
    let coordinates = n.string("coordinate_transformation_mode", coordinates)?;
    let region: Option<Vec<f64>> = match filled(n, 1)?.filter(|_| coordinates == "tf_crop_and_resize") {
        Some(region) => Some(n.tensor_of(region)?.to_vec()),
        None => None,
    };
    ensure!(
        region.as_ref().is_none_or(|region| region.len() == 2 * axes.len()),
        Graph,
        "`roi` needs two values an axis"
    );
    // Our op takes every axis from the first that changes.
    let changes = |at: &usize| {
        sizes[*at] != shape[axes[*at]]
            || scales.as_ref().is_some_and(|scales| scales[*at] != 1.0)
            || region.as_ref().is_some_and(|region| (region[*at], region[axes.len() + at]) != (0.0, 1.0))
    };
    let Some(first) = (0..axes.len()).filter(changes).map(|at| axes[at]).min() else { return Ok(x) };
    let places: Vec<Option<usize>> = (first..shape.len()).map(|axis| axes.iter().position(|&it| it == axis)).collect();
    let spread =
        |values: &[f64], rest: f64| places.iter().map(|at| at.map_or(rest, |at| values[at])).collect::<Vec<_>>();
    let sizes: Vec<&Int> =
        places.iter().zip(&shape[first..]).map(|(at, old)| at.map_or(old, |at| &sizes[at])).collect();
    n.resize(
        x,
        sizes,
        n.string("mode", "nearest")?.trim_start_matches("bi"),
        coordinates,
        n.string("nearest_mode", rounding)?,
        scales.map(|scales| spread(&scales, 1.0)),
        n.float("cubic_coeff_a", -0.75)?,
        n.flag("exclude_outside", false)?,
        n.flag("antialias", false)?,
        region.map(|region| [spread(&region, 0.0), spread(&region[axes.len()..], 1.0)].concat()),
        n.float("extrapolation_value", 0.0)?,
    )
}

fn affine_grid(n: &Node) -> Result<Value> {
    let (theta, size) = (n.ranked::<3>(0)?.0, n.sizes_of(n.input(1)?)?);
    ensure!(matches!(size.len(), 4 | 5), Graph, "the size {size:?} must have 2 or 3 spatial axes");
    let (wide, count) = (widen(n, theta)?, size.len() - 2);
    let column = |at: usize| n.expand_dims(n.select(wide, 2, at)?, (1..=count).collect::<Vec<_>>());
    let mut grid = column(count)?;
    for (axis, size) in size[2..].iter().enumerate() {
        let span = if n.flag("align_corners", false)? { (size - 1).maximum(1) } else { size.clone() };
        let offset = if n.flag("align_corners", false)? { &span } else { &(size - 1) };
        let steps = n.subtract(n.multiply(positions(n, size, axis, count + 1)?, 2)?, offset)?;
        grid = n.add(grid, n.multiply(n.divide(cast_like(n, steps, wide)?, &span)?, column(count - 1 - axis)?)?)?;
    }
    cast_like(n, grid, theta)
}

/// The pixels that a sample reads along one axis: for each, its position and its weight.
type Taps = Vec<(Value, Value)>;

/// The taps that interpolate at `place`. Their positions are floats, and may lie outside the image.
fn taps(n: &Node, place: Value, mode: &str) -> Result<Taps> {
    let below = n.floor(place)?;
    let past = n.subtract(place, below)?;
    let short = n.subtract(1, past)?;
    let polynomial = |x, coefficients: [f64; 4]| {
        coefficients[1..]
            .iter()
            .try_fold(cast_like(n, n.scalar(coefficients[0]), x)?, |sum, next| n.add(n.multiply(sum, x)?, next))
    };
    // Keys's cubic kernel with a = -0.75, in terms of the distance less its whole part.
    let (near, far) = (|x| polynomial(x, [1.25, -2.25, 0.0, 1.0]), |x| polynomial(x, [-0.75, 1.5, -0.75, 0.0]));
    let (first, weights) = match mode {
        "nearest" => return Ok(vec![(n.round(place)?, cast_like(n, n.scalar(1.0), place)?)]),
        "linear" => (0, vec![short, past]),
        _ => (-1, vec![far(past)?, near(past)?, near(short)?, far(short)?]),
    };
    (first..).zip(weights).map(|(offset, weight): (i64, _)| Ok((n.add(below, offset)?, weight))).collect()
}

/// `taps` with integer positions inside an axis of `size`. With `zero_outside`, those that were not weigh nothing.
fn confine(n: &Node, taps: Taps, size: &Int, zero_outside: bool) -> Result<Taps> {
    let confined = |(position, weight)| {
        let index = n.clip(n.convert(position, DType::I64)?, 0, size - 1)?;
        let inside = n.equal(cast_like(n, index, position)?, position)?;
        Ok((index, if zero_outside { n.where_(inside, weight, 0)? } else { weight }))
    };
    taps.into_iter().map(confined).collect()
}

/// The weighted pixels at each choice of one tap for every spatial axis. `image` is `batch` axes that the taps share,
/// channels, and the spatial axes; the results have the taps' other axes in place of those.
fn weighted_pixels(n: &Node, image: Value, batch: usize, axes: &[Taps]) -> Result<Vec<Value>> {
    let (shape, pixels) = (n.shape(image), n.flatten(image, batch + 1, -1)?);
    let mut corners = axes[0].clone();
    for (taps, size) in axes.iter().zip(&shape[batch + 1..]).skip(1) {
        let pairs = corners.iter().flat_map(|corner| taps.iter().map(move |tap| (corner, tap)));
        let joined = pairs
            .map(|(outer, inner)| Ok((n.add(n.multiply(outer.0, size)?, inner.0)?, n.multiply(outer.1, inner.1)?)));
        corners = joined.collect::<Result<_>>()?;
    }
    let weighted = |(index, weight)| {
        let weight = n.expand_dims(n.broadcast_to(weight, n.shape(index))?, [batch])?;
        n.multiply(n.gather(pixels, index, batch + 1, batch)?, weight)
    };
    corners.into_iter().map(weighted).collect()
}

fn total(n: &Node, terms: &[Value]) -> Result<Value> {
    terms[1..].iter().try_fold(terms[0], |sum, term| n.add(sum, term))
}

fn grid_sample(n: &Node) -> Result<Value> {
    let ((x, shape), (grid, grid_shape)) = (n.at_least(0, 3)?, n.at_least(1, 3)?);
    let count = shape.len() - 2;
    ensure!(count <= 3, Unsupported, "sampling over {count} axes is not supported");
    ensure!(grid_shape.len() == shape.len(), Graph, "the grid {grid_shape:?} does not fit the image {shape:?}");
    let mode = n.choice("mode", &["linear", "nearest", "cubic", "bilinear", "bicubic"])?.trim_start_matches("bi");
    let (padding, corners) =
        (n.choice("padding_mode", &["zeros", "border", "reflection"])?, n.flag("align_corners", false)?);
    let axis_taps = |(axis, size): (usize, &Int)| {
        // The grid's -1 and 1 are at `start` and `start + span`.
        let (start, span) = if corners { (0.0, size - 1) } else { (-0.5, size.clone()) };
        let unit = n.add(widen(n, n.select(grid, -1, count - 1 - axis)?)?, 1)?;
        let mut place = n.add(n.multiply(n.multiply(unit, &span)?, 0.5)?, start)?;
        let reflect = |place| {
            let period = (&span * 2).maximum(1);
            let folded = n.fmod(n.abs(n.subtract(place, start)?)?, &period)?;
            n.add(n.minimum(folded, n.subtract(&period, folded)?)?, start)
        };
        match padding {
            "reflection" => place = reflect(place)?,
            "border" if mode != "cubic" => place = n.clip(place, 0, size - 1)?,
            _ => {}
        }
        let mut taps = taps(n, place, mode)?;
        for (position, _) in taps.iter_mut().filter(|_| padding == "reflection") {
            *position = reflect(*position)?;
        }
        confine(n, taps, size, padding == "zeros")
    };
    let axes: Vec<Taps> = shape[2..].iter().enumerate().map(axis_taps).collect::<Result<_>>()?;
    cast_like(n, total(n, &weighted_pixels(n, widen(n, x)?, 1, &axes)?)?, x)
}

fn roi_align(n: &Node) -> Result<Value> {
    let ((x, shape), (regions, _)) = (n.ranked::<4>(0)?, n.ranked::<2>(1)?);
    let samples @ 1.. = n.int("sampling_ratio", 0)? else {
        bail!(Unsupported, "a `sampling_ratio` of 0 makes the number of samples depend on the data");
    };
    let default = if n.opset() < 16 { "output_half_pixel" } else { "half_pixel" };
    let centred = n.string("coordinate_transformation_mode", default)? == "half_pixel";
    let regions = n.multiply(widen(n, regions)?, n.float("spatial_scale", 1.0)?)?;
    // The samples have the axes region, row, sample within the row, column, sample within the column.
    let axis_taps = |axis: usize, name| {
        let (bins, size) = (Int::from(n.positive(name, 1)?), &shape[2 + axis]);
        let edge = |column: usize| along(n, n.select(regions, 1, column)?, 0, 5);
        let (start, extent) = (edge(1 - axis)?, n.subtract(edge(3 - axis)?, edge(1 - axis)?)?);
        let (start, extent) = if centred { (n.subtract(start, 0.5)?, extent) } else { (start, n.maximum(extent, 1)?) };
        let steps = n.add(
            n.multiply(positions(n, &bins, 1 + 2 * axis, 5)?, samples)?,
            positions(n, &samples.into(), 2 + 2 * axis, 5)?,
        )?;
        let place =
            n.add(start, n.multiply(n.add(cast_like(n, steps, start)?, 0.5)?, n.divide(extent, bins * samples)?)?)?;
        let inside = n.equal(n.clip(place, -1, size)?, place)?;
        let taps = confine(n, taps(n, n.clip(place, 0, size - 1)?, "linear")?, size, false)?;
        taps.into_iter().map(|(index, weight)| Ok((index, n.where_(inside, weight, 0)?))).collect::<Result<Taps>>()
    };
    let images = widen(n, n.gather(x, n.ranked::<1>(2)?.0, 0, 0)?)?;
    let terms = weighted_pixels(n, images, 1, &[axis_taps(0, "output_height")?, axis_taps(1, "output_width")?])?;
    let pooled = match n.choice("mode", &["avg", "max"])? {
        "avg" => n.mean(total(n, &terms)?, [3, 5], false)?,
        _ => n.max(terms[1..].iter().try_fold(terms[0], |peak, term| n.maximum(peak, term))?, [3, 5], false, false)?,
    };
    cast_like(n, pooled, x)
}

fn deform_conv(n: &Node) -> Result<Value> {
    let ((x, shape), (weight, kernel)) = (n.at_least(0, 3)?, n.at_least(1, 3)?);
    let (window, count) = (Window::over(n, &shape[2..], &kernel[2..])?, shape.len() - 2);
    ensure!(count <= 3, Unsupported, "sampling over {count} axes is not supported");
    let (groups, offset_groups) = (Int::from(n.positive("group", 1)?), Int::from(n.positive("offset_group", 1)?));
    let places: Vec<Int> = (0..count).map(|axis| window.places(axis, &shape[2 + axis])).collect();
    // The samples have the axes item, offset group, position in the window, place of the window.
    let outer = [&[shape[0].clone(), offset_groups.clone()], &window.sizes[..]].concat();
    let offsets = n.reshape(widen(n, n.input(2)?)?, [&outer[..], &[count.into()], &places].concat())?;
    let axis_taps = |axis: usize| {
        let within = n.multiply(positions(n, &window.sizes[axis], axis, 2 * count)?, window.dilations[axis])?;
        let corner = n.multiply(positions(n, &places[axis], axis, count)?, window.strides[axis])?;
        let regular = n.subtract(n.add(within, corner)?, &window.pads[axis])?;
        confine(n, taps(n, n.add(n.select(offsets, 2 + count, axis)?, regular)?, "linear")?, &shape[2 + axis], true)
    };
    let grouped = [&outer[..2], &[&shape[1] / &offset_groups], &shape[2..]].concat();
    let axes: Vec<Taps> = (0..count).map(axis_taps).collect::<Result<_>>()?;
    let mut samples = total(n, &weighted_pixels(n, n.reshape(widen(n, x)?, grouped)?, 2, &axes)?)?;
    if let Some(mask) = n.optional(4)? {
        samples = n.multiply(samples, n.expand_dims(n.reshape(mask, [&outer[..], &places].concat())?, [2])?)?;
    }
    let depth: Int = kernel[1..].iter().product();
    let columns = n.reshape(samples, [&shape[0], &groups, &depth, &places.iter().product()])?;
    let y =
        n.matmul(n.reshape(widen(n, weight)?, [&groups, &(&kernel[0] / &groups), &depth])?, columns, false, false)?;
    let y = n.reshape(y, [&shape[..1], &kernel[..1], &places].concat())?;
    cast_like(n, plus(n, y, n.optional(3)?.map(|bias| along(n, bias, 1, shape.len())).transpose()?)?, x)
}
