//! Resizing, and sampling images at coordinates that a tensor gives.

use tenlift_core::{DType, Int, Result, bail, ensure};
use tenlift_graph::Value;
use tenlift_ops::Ops;
use tenlift_ops::sampling::{Tap, Taps, confine, taps, total, weighted_pixels};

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
    Entry::new("RoiAlign", One(roi_align)),
    Entry::new("Upsample", One(resize)),
];

/// An input that is present and has elements. Exporters pass an empty tensor for one that they leave out.
fn filled(n: &Node, position: usize) -> Result<Option<Value>> {
    Ok(n.optional(position)?.filter(|&value| !n.type_of(value).elements().is(0)))
}

/// For each axis that the node names, its new size; and the scales, unless they are the ratios of the sizes.
fn resized(n: &Node, old: &[&Int]) -> Result<(Vec<Int>, Option<Vec<f64>>)> {
    let policy = n.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    let inputs = if n.opset() < 11 { (filled(n, 1)?, None) } else { (filled(n, 2)?, filled(n, 3)?) };
    let scales: Vec<f64> = match inputs {
        (Some(_), Some(_)) => bail!(Graph, "both `scales` and `sizes` are given"),
        (None, Some(sizes)) => {
            let sizes = n.sizes_of(sizes)?;
            let pick = match policy {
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
    // A symbolic size stays symbolic if its scale is a whole number of 256ths, as nearly all are. Any other scale was
    // rounded when it was stored: 0.7 is a little less. Exporters rely on the product being rounded to `f32` too.
    let size = |(&old, &scale): (&&Int, &f64)| match scale * 256.0 {
        steps if steps.fract() == 0.0 => Ok(old * steps as i64 / 256),
        _ => n.size_of(n.convert(n.multiply(n.convert(n.size_value(old), DType::F32)?, scale)?, DType::I64)?),
    };
    Ok((old.iter().zip(&scales).map(size).collect::<Result<_>>()?, Some(scales)))
}

const COORDINATES: &[&str] = &[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];

fn resize(n: &Node) -> Result<Value> {
    let (x, shape) = n.at_least(0, 1)?;
    let axes = listed_axes(n.ints("axes")?, n.ints("axes")?.map_or(shape.len(), <[i64]>::len), shape.len())?;
    let (sizes, scales) = resized(n, &axes.iter().map(|&axis| &shape[axis]).collect::<Vec<_>>())?;
    ensure!(sizes.len() == axes.len(), Graph, "{} sizes are given for {} axes", sizes.len(), axes.len());
    let mode = n.choice("mode", &["nearest", "linear", "cubic", "bilinear"])?.trim_start_matches("bi");
    let (coordinates, rounding, region) = if n.opset() < 11 {
        ("asymmetric", "floor", None)
    } else {
        let roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];
        (n.choice("coordinate_transformation_mode", COORDINATES)?, n.choice("nearest_mode", &roundings)?, filled(n, 1)?)
    };
    let (slope, extrapolation) = (n.float("cubic_coeff_a", -0.75)?, n.float("extrapolation_value", 0.0)?);
    let (exclude_outside, antialias) = (n.flag("exclude_outside", false)?, n.flag("antialias", false)?);
    let region = region.filter(|_| coordinates == "tf_crop_and_resize").map(|region| n.tensor_of(region));
    let region: Option<Vec<f64>> = region.transpose()?.map(|region| region.to_vec());
    ensure!(
        region.as_ref().is_none_or(|region| region.len() == 2 * axes.len()),
        Graph,
        "`roi` needs two values an axis"
    );
    // The old opsets give no formula for coordinates, and ONNX Runtime copies a tensor that keeps its shape.
    if n.opset() < 11 && sizes == shape {
        return Ok(x);
    }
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
    let scales = scales.map(|scales| spread(&scales, 1.0));
    let region = region.map(|region| [spread(&region, 0.0), spread(&region[axes.len()..], 1.0)].concat());
    let resize = |x, sizes: &[&Int], rounding, scales: Option<&[f64]>| {
        let region = region.as_deref();
        n.resize(
            x,
            sizes,
            mode,
            coordinates,
            rounding,
            scales,
            slope,
            exclude_outside,
            antialias,
            region,
            extrapolation,
        )
    };
    let may_keep_shape = n.opset() < 11
        && scales.iter().flatten().all(|scale| (1.0..2.0).contains(scale))
        && sizes.iter().zip(&shape[first..]).all(|(&new, old)| (new - old).as_constant().is_none_or(|more| more == 0));
    match scales {
        // Symbolic sizes may turn out to stay as they are.
        Some(scales) if may_keep_shape => {
            let growth: Int = sizes.iter().zip(&shape[first..]).map(|(&new, old)| new - old).sum();
            let copy = n.resize(
                x,
                &sizes[..],
                "nearest",
                coordinates,
                rounding,
                None::<&[f64]>,
                slope,
                false,
                false,
                None::<&[f64]>,
                0.0,
            )?;
            n.where_(n.equal(n.size_value(&growth), 0)?, copy, resize(x, &sizes, rounding, Some(&scales))?)
        }
        // Before opset 11, the nearest element is found by rounding up on the axes that shrink, and down on the others.
        Some(scales) if n.opset() < 11 && mode == "nearest" && scales.iter().any(|&scale| scale < 1.0) => {
            let limited =
                |limit: fn(f64, f64) -> f64| scales.iter().map(|&scale| limit(scale, 1.0)).collect::<Vec<_>>();
            let shrunk: Vec<&Int> =
                (0..sizes.len()).map(|at| if scales[at] < 1.0 { sizes[at] } else { &shape[first + at] }).collect();
            resize(resize(x, &shrunk, "ceil", Some(&limited(f64::min)))?, &sizes, "floor", Some(&limited(f64::max)))
        }
        scales => resize(x, &sizes, rounding, scales.as_deref()),
    }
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

fn grid_sample(n: &Node) -> Result<Value> {
    let mode = n.choice("mode", &["linear", "nearest", "cubic", "bilinear", "bicubic"])?.trim_start_matches("bi");
    let (x, padding) = (n.input(0)?, n.choice("padding_mode", &["zeros", "border", "reflection"])?);
    cast_like(n, n.grid_sample(x, widen(n, n.input(1)?)?, mode, padding, n.flag("align_corners", false)?)?, x)
}

fn roi_align(n: &Node) -> Result<Value> {
    let ((x, shape), (regions, _)) = (n.ranked::<4>(0)?, n.ranked::<2>(1)?);
    let ratio = n.int("sampling_ratio", 0)?;
    let modes = if n.opset() < 16 { ["output_half_pixel", "half_pixel"] } else { ["half_pixel", "output_half_pixel"] };
    let centred = n.choice("coordinate_transformation_mode", &modes)? == "half_pixel";
    let regions = n.multiply(widen(n, regions)?, n.float("spatial_scale", 1.0)?)?;
    // The samples have the axes region, row, sample within the row, column, sample within the column.
    let axis_taps = |axis: usize, name| {
        let (bins, size) = (Int::from(n.positive(name, 1)?), &shape[2 + axis]);
        let edge = |column: usize| along(n, n.select(regions, 1, column)?, 0, 5);
        let (start, extent) = (edge(1 - axis)?, n.subtract(edge(3 - axis)?, edge(1 - axis)?)?);
        let (start, extent) = if centred { (n.subtract(start, 0.5)?, extent) } else { (start, n.maximum(extent, 1)?) };
        // With no ratio, a bin has a sample for each pixel. Every region has room for as many as the largest needs.
        let bin = n.divide(extent, &bins)?;
        let samples = if ratio > 0 { cast_like(n, n.scalar(ratio), bin)? } else { n.maximum(n.ceil(bin)?, 0)? };
        let most = n.size_of(n.maximum(n.convert(n.max(samples, None::<i64>, false, true)?, DType::I64)?, 1)?)?;
        let sample = cast_like(n, positions(n, &most, 2 + 2 * axis, 5)?, bin)?;
        let (is_used, samples) = (n.less(sample, samples)?, n.maximum(samples, 1)?);
        let within = n.divide(n.multiply(n.add(sample, 0.5)?, bin)?, samples)?;
        let place = n.add(n.add(start, n.multiply(positions(n, &bins, 1 + 2 * axis, 5)?, bin)?)?, within)?;
        let inside = n.logical_and(is_used, n.equal(n.clip(place, -1, size)?, place)?)?;
        let taps = confine(n, taps(n, n.clip(place, 0, size - 1)?, "linear")?, size, false)?;
        let taps: Taps = taps.into_iter().map(|tap| Tap { inside: Some(inside), ..tap }).collect();
        Ok::<_, tenlift_core::Error>((taps, samples, n.logical_or(is_used, n.equal(sample, 0)?)?))
    };
    let images = widen(n, n.gather(x, n.ranked::<1>(2)?.0, 0, 0)?)?;
    let (down, across) = (axis_taps(0, "output_height")?, axis_taps(1, "output_width")?);
    let terms = weighted_pixels(n, images, 1, &[down.0, across.0])?;
    // The counts and flags of samples have no axis for the channels.
    let per_channel = |x| if n.rank(x) == 5 { n.expand_dims(x, [1]) } else { Ok(x) };
    let pooled = match n.choice("mode", &["avg", "max"])? {
        "avg" => n.divide(n.sum(total(n, &terms)?, [3, 5], true)?, per_channel(n.multiply(down.1, across.1)?)?)?,
        _ => {
            let peaks = terms[1..].iter().try_fold(terms[0], |peak, term| n.maximum(peak, term))?;
            n.max(
                n.where_(per_channel(n.logical_and(down.2, across.2)?)?, peaks, f64::NEG_INFINITY)?,
                [3, 5],
                true,
                true,
            )?
        }
    };
    cast_like(n, n.squeeze(pooled, [3, 5])?, x)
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
