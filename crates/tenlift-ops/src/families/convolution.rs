//! Convolution. The primitive has no padding, so its loads are plain affine ones; padding is a nest before it.

use tenlift_core::int::Ranges;
use tenlift_graph::Definition;

use super::view::reshape_nest;
use crate::prelude::*;
use crate::window::{self, Window};

/// The shapes of `x` and of the operand `other`, which have the same spatial axes, and the number of groups.
fn operands(b: &Builder, call: &Call, other: &str) -> Result<(Shape, Shape, Int)> {
    let (x, shape, groups) = (shape_of_rank(b, call, "x", 2)?, b.shape(call.value(other)), call.size("groups"));
    ensure!(shape.len() == x.len(), Graph, "`{other}` must have rank {}, as `x` has", x.len());
    require_at_least(b, "groups", &groups, 1)?;
    Ok((x, shape, groups))
}

fn require_channels(b: &Builder, given: &Int, needed: &Int) -> Result<()> {
    ensure!(b.require_equal(given, needed).is_ok(), Graph, "`x` has {given} channels, but `weight` is for {needed}");
    Ok(())
}

pub(crate) fn correlate_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let (x, weight, groups) = operands(b, call, "weight")?;
    require_channels(b, &x[1], &(&weight[1] * &groups))?;
    divided(b, &weight[0], &groups)?;
    let windows = Window::of(call, &weight[2..])?;
    window::spell_out(call, &windows);
    let shape = [&x[..1], &weight[..1], &window::places(b, &windows, &x[2..])?].concat();
    Ok(Type { dtype: b.dtype(call.value("x")), shape })
}

/// With several groups, the group and the channel within it are separate axes of the sum, and a view merges them.
pub(crate) fn correlate_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    let (x, weight, groups) = (call.value("x"), call.value("weight"), call.size("groups"));
    let (over, filters) = (weight.shape().split_off(1), &result.shape[1] / &groups);
    let channels = if groups.is(1) { vec![filters.clone()] } else { vec![groups.clone(), filters.clone()] };
    let shape = [&result.shape[..1], &channels, &result.shape[2..]].concat();
    let total = loops.reduce(call.name(), &shape, ReduceOp::Add, &over, |index, tap| {
        let group = if groups.is(1) { &Int::ZERO } else { &index[1] };
        let (filter, place) = (group * &filters + &index[channels.len()], &index[channels.len() + 1..]);
        let source = [vec![index[0].clone(), group * &over[0] + &tap[0]], window::covered(call, place, &tap[1..])];
        x.at(source.concat()) * weight.at(inserted(tap, 0, filter))
    });
    let total = rounded(total, result.dtype);
    if groups.is(1) { total } else { reshape_nest(loops, call.name(), total, &result.shape) }
}

pub(crate) fn correlate_transpose(b: &Builder, call: &Call, linear: &[bool], cotangent: Value) -> Result<Tangents> {
    let none = vec![Int::ZERO; b.rank(cotangent) - 2];
    transposed(b, call, linear, cotangent, (none.clone(), none))
}

/// The cotangents of `x` and `weight` in a convolution that pads `before` and `after`.
fn transposed(
    b: &Builder,
    call: &Call,
    linear: &[bool],
    cotangent: Value,
    (before, after): (Shape, Shape),
) -> Result<Tangents> {
    ensure!(!(linear[0] && linear[1]), Unsupported, "`{}` is not linear in both `x` and `weight`", call.name());
    let (x, weight, groups) = (call.value("x"), call.value("weight"), call.size("groups"));
    let (stride, dilation, sizes) = (call.arg("stride"), call.arg("dilation"), b.shape(weight).split_off(2));
    let (lengths, padding) = (b.shape(x).split_off(2), [&before[..], &after].concat());
    if linear[1] {
        return Ok(vec![None, Some(b.conv_weight_gradient(x, cotangent, sizes, stride, padding, dilation, groups)?)]);
    }
    if !linear[0] {
        return Ok(vec![None, None]);
    }
    let (mut extra, shape) = (Shape::new(), b.shape(x));
    for (axis, window) in Window::of(call, &sizes)?.iter().enumerate() {
        let spare = &before[axis] + &after[axis] - window.span();
        // Where a window fits in the padding alone, the axis may be empty. No result of `conv_transpose` is, so that
        // makes one position more, which is cut off.
        let may_be_empty = !is_positive(&lengths[axis]) && !is_positive(&-&spare);
        // With a stride, the end of an axis may be too short for another window.
        extra.push((spare + &lengths[axis]) % window.stride + i64::from(may_be_empty));
    }
    let gradient = b.conv_transpose(cotangent, weight, NONE, stride, padding, dilation, groups, extra)?;
    Ok(vec![Some(cropped(b, gradient, &vec![Int::ZERO; shape.len()], &shape)?), None])
}

/// Whether `size` is at least 1 whatever its symbols are.
fn is_positive(size: &Int) -> bool {
    Ranges::default().at_most(&Int::ONE, size)
}

/// A batch of inputs is more items, a batch of weights is more filters, and a batch of both is more groups.
pub(crate) fn correlate_batch(b: &Builder, call: &Call, batched: &[bool], size: &Int) -> Result<Values> {
    let (x, weight, groups) = (call.value("x"), call.value("weight"), call.size("groups"));
    let (items, filters) = (b.shape(x), b.shape(weight));
    let correlate = |x, weight, groups: &Int| b.correlate(x, weight, call.arg("stride"), call.arg("dilation"), groups);
    let split = |value, axis: usize, sizes: &[Int]| {
        let shape = b.shape(value);
        b.reshape(value, [&shape[..axis], sizes, &shape[axis + 1..]].concat())
    };
    only(match batched {
        [_, false] => split(correlate(b.flatten(x, 0, 1)?, weight, &groups)?, 0, &items[..2]),
        [false, _] => {
            let each = divided(b, &filters[1], &groups)?;
            let weight = b.moveaxis(split(weight, 1, &[groups.clone(), each.clone()])?, 0, 1)?;
            let y = split(correlate(x, b.flatten(weight, 0, 2)?, &groups)?, 1, &[groups, size.clone(), each])?;
            b.flatten(b.moveaxis(y, 2, 0)?, 2, 3)
        }
        // There cannot be no groups.
        _ if size.is(0) => {
            let places = window::places(b, &Window::of(call, &filters[3..])?, &items[3..])?;
            expanded(b, like(b, x, 0), &[&items[..2], &filters[1..2], &places].concat())
        }
        _ => {
            let y = correlate(b.flatten(b.moveaxis(x, 0, 1)?, 1, 2)?, b.flatten(weight, 0, 1)?, &(groups * size))?;
            b.moveaxis(split(y, 1, &filters[..2])?, 1, 0)
        }
    })
}

fn padded(b: &Builder, call: &Call) -> Result<Value> {
    let (before, after) = window::padding(call, shape_of_rank(b, call, "x", 2)?.len() - 2)?;
    b.pad(call.value("x"), NONE, before, after, "constant")
}

fn biased(b: &Builder, call: &Call, y: Value) -> Result<Value> {
    let (shape, Some(bias)) = (b.shape(y), call.optional("bias")) else { return Ok(y) };
    let fits = b.require_same_shape(&b.shape(bias), &shape[1..2]).is_ok();
    ensure!(fits, Graph, "`bias` must have the shape {:?}", &shape[1..2]);
    b.add(y, with_trailing_axes(b, bias, shape.len() - 2)?)
}

pub(crate) fn convolution(b: &Builder, call: &Call) -> Result<Value> {
    let (x, weight) = (padded(b, call)?, call.value("weight"));
    biased(b, call, b.correlate(x, weight, call.arg("stride"), call.arg("dilation"), call.size("groups"))?)
}

/// Through the decomposition, the padding would get a gradient too. On a small image that is most of the work.
pub(crate) fn convolution_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let (stride, padding, dilation) = (call.arg("stride"), call.arg("padding"), call.arg("dilation"));
    let convolve = |x, weight| b.convolution(x, weight, NONE, stride, padding, dilation, call.size("groups"));
    let through_x = tangents[0].map(|tangent| convolve(tangent, call.value("weight"))).transpose()?;
    let through_weight = tangents[1].map(|tangent| convolve(call.value("x"), tangent)).transpose()?;
    let through_bias = tangents.get(2).copied().flatten();
    let through_bias = through_bias.map(|tangent| with_trailing_axes(b, tangent, b.rank(call.result()) - 2));
    Ok(vec![sum_of(b, [sum_of(b, [through_x, through_weight])?, through_bias.transpose()?])?])
}

pub(crate) fn convolution_transpose(b: &Builder, call: &Call, linear: &[bool], cotangent: Value) -> Result<Tangents> {
    let rank = b.rank(cotangent);
    let mut cotangents = transposed(b, call, linear, cotangent, window::padding(call, rank - 2)?)?;
    if linear.get(2) == Some(&true) {
        cotangents.push(Some(b.sum(cotangent, (0..rank).filter(|&axis| axis != 1).collect::<Arg>(), false)?));
    }
    Ok(cotangents)
}

/// Whether an image of this shape has so few positions, for its channels, that moving a weight's elements would cost
/// more than moving the windows. A gradient is then a plain matrix product, with the weight as it lies in memory.
fn has_few_positions(image: &[Int], groups: &Int) -> bool {
    /// What a batch of unknown size is taken to be. Both forms take the same products.
    const TYPICAL_BATCH: i64 = 8;
    let places = image[2..].iter().product::<Int>().as_constant().filter(|&places| places > 0);
    let positions = places.map(|places| places.saturating_mul(image[0].as_constant().unwrap_or(TYPICAL_BATCH)));
    positions.zip((&image[1] / groups).as_constant()).is_some_and(|(positions, channels)| positions / 2 < channels)
}

/// Neither form multiplies by a zero that stands between taps or inputs, which would be wasted, and would turn an
/// infinity into NaN.
pub(crate) fn conv_transpose(b: &Builder, call: &Call) -> Result<Value> {
    let (x, weight, groups) = operands(b, call, "weight")?;
    require_channels(b, &x[1], &weight[0])?;
    let (windows, count) = (Window::of(call, &weight[2..])?, x.len() - 2);
    let (before, after) = window::padding(call, count)?;
    let extra = window::per_axis("output_padding", call.sizes("output_padding"), count)?;
    let mut shape = vec![x[0].clone(), &weight[1] * &groups];
    for (axis, window) in windows.iter().enumerate() {
        let length = (&x[axis + 2] - 1) * window.stride + window.span() - &before[axis] - &after[axis] + &extra[axis];
        ensure!(b.require_at_most(&Int::ONE, &length).is_ok(), Graph, "the padding leaves a size of {length}");
        shape.push(length);
    }
    if x[2..].iter().any(|size| size.is(0)) {
        return biased(b, call, expanded(b, like(b, call.value("x"), 0), &shape)?);
    }
    let channels = [groups.clone(), divided(b, &weight[0], &groups)?];
    let grouped = b.reshape(call.value("weight"), [&channels, &weight[1..]].concat())?;
    let even = |window: &Window| {
        window.stride == 1 || (window.dilation == 1 && window.size.exact_div(&window.stride.into()).is_some())
    };
    let is_small = has_few_positions(&x, &groups) && !weight[2..].iter().all(|size| size.is(1));
    let (x, weight) = (call.value("x"), call.value("weight"));
    let by_overlaps = || by_overlaps(b, x, grouped, &windows, &before, &shape);
    if is_small || !windows.iter().all(even) {
        return biased(b, call, by_overlaps()?);
    }
    // Phases pad `x` with zeros, which would carry a weight that is not finite to outputs that it has no part in.
    let padding = phase_padding(&b.shape(x), &windows, &before, &shape);
    let by_phases = || by_phases(b, x, grouped, &windows, &before, &padding, &shape);
    let is_finite = |it: tenlift_core::Scalar| it.to::<f64>().is_finite();
    if !b.dtype(weight).is_float()
        || padding.iter().all(|amount| amount.as_constant().is_some_and(|amount| amount <= 0))
        || matches!(b.definition(weight), Definition::Constant(tensor) if tensor.scalars().all(is_finite))
    {
        return biased(b, call, by_phases()?);
    }
    let finite = b.all(b.isfinite(weight)?, NONE, false)?;
    biased(b, call, b.if_else(finite, || only(by_phases()), || only(by_overlaps()))?[0])
}

/// The padding before each axis of `x` for [`by_phases`], and then that after each.
fn phase_padding(x: &[Int], windows: &[Window], before: &[Int], shape: &[Int]) -> Shape {
    let axes = || windows.iter().enumerate();
    let lead = axes().map(|(axis, it)| (&it.size / it.stride - 1) * it.dilation - &before[axis] / it.stride);
    lead.chain(axes().map(|(axis, it)| (&before[axis] + &shape[axis + 2]).ceil_div(it.stride) - &x[axis + 2])).collect()
}

/// With a stride of `s`, the outputs whose positions are equal modulo `s` (a phase) see the same taps of the weight,
/// `[groups, C / groups, O / groups, ..]`. If every phase has as many, this is one ordinary convolution with a filter
/// for each phase, whose results are interleaved.
fn by_phases(
    b: &Builder,
    x: Value,
    weight: Value,
    windows: &[Window],
    before: &[Int],
    padding: &[Int],
    shape: &[Int],
) -> Result<Value> {
    let (count, mut split, mut starts) = (windows.len(), b.shape(weight)[..3].to_vec(), vec![Int::ZERO; 2]);
    for (window, before) in windows.iter().zip(before) {
        starts.push(before % window.stride);
        split.extend([&window.size / window.stride, window.stride.into()]);
    }
    let strides: Shape = windows.iter().map(|window| window.stride.into()).collect();
    let taps = || (3..split.len()).step_by(2);
    let order: Arg = [0, 2].into_iter().chain(taps().map(|axis| axis + 1)).chain([1]).chain(taps()).collect();
    let channels = [&shape[1] * strides.iter().product::<Int>(), split[1].clone()];
    let merged: Arg = channels.into_iter().chain(taps().map(|axis| split[axis].clone())).collect();
    let filters = b.reshape(b.permute_dims(b.reshape(weight, &split)?, order)?, merged)?;
    let filters = b.flip(filters, (2..2 + count).collect::<Arg>())?;
    let dilations: Arg = windows.iter().map(|window| window.dilation).collect();
    let mut y = b.convolution(x, filters, NONE, 1, padding, dilations, &split[0])?;
    let places = b.shape(y).split_off(2);
    let lengths: Shape = places.iter().zip(&strides).map(|(places, stride)| places * stride).collect();
    if lengths != places {
        y = b.reshape(y, [&shape[..2], &strides, &places].concat())?;
        y = b.permute_dims(y, (0..2).chain((2..2 + count).flat_map(|axis| [axis + count, axis])).collect::<Arg>())?;
        y = b.reshape(y, [&shape[..2], &lengths].concat())?;
    }
    cropped(b, y, &starts, shape)
}

/// The window that each position of `x` gives, as one matrix product, and then their sum where they overlap.
fn by_overlaps(
    b: &Builder,
    x: Value,
    weight: Value,
    windows: &[Window],
    before: &[Int],
    shape: &[Int],
) -> Result<Value> {
    let (sizes, filters, count) = (b.shape(x), b.shape(weight), windows.len());
    let [item, group, filter, channel] = [0, 1, 2, 3];
    let (places, taps) = (4..4 + count, 4 + count..4 + 2 * count);
    let x = b.reshape(x, [&sizes[..1], &filters[..2], &sizes[2..]].concat())?;
    let x_axes: Arg = [item, group, channel].into_iter().chain(places.clone()).collect();
    let products = if has_few_positions(&sizes, &filters[0]) {
        let rows: Arg = [item, group].into_iter().chain(places).chain([filter]).collect();
        let flat = b.contract(x, b.flatten(weight, 2, -1)?, x_axes, [group, channel, filter], rows)?;
        b.moveaxis(b.reshape(flat, [&b.shape(flat)[..2 + count], &filters[2..]].concat())?, 2 + count, 2)?
    } else {
        let weight_axes: Arg = [group, channel, filter].into_iter().chain(taps.clone()).collect();
        let axes: Arg = [item, group, filter].into_iter().chain(places).chain(taps).collect();
        b.contract(x, weight, x_axes, weight_axes, axes)?
    };
    let each =
        |entry: &dyn Fn(usize, &Window) -> Int| (0..count).map(|axis| entry(axis, &windows[axis])).collect::<Shape>();
    // `overlap_add` needs a window. If an axis of `x` can be empty though that of the result is not, it gets one of zeros.
    let missing = each(&|axis, window| match is_positive(&(&sizes[axis + 2] * window.stride - &shape[axis + 2] + 1)) {
        true => Int::ZERO,
        false => (Int::ONE - &sizes[axis + 2]).maximum(0),
    });
    let none = vec![Int::ZERO; count];
    let products = b.pad(products, NONE, [&none[..], &none].concat(), [&missing[..], &none].concat(), "constant")?;
    let lengths = each(&|axis, window| (&sizes[axis + 2] + &missing[axis] - 1) * window.stride + window.span());
    let (strides, dilations) = (each(&|_, window| window.stride.into()), each(&|_, window| window.dilation.into()));
    let whole = b.reshape(b.overlap_add(products, &lengths, strides, dilations)?, [&shape[..2], &lengths].concat())?;
    let after = each(&|axis, _| &shape[axis + 2] + &before[axis] - &lengths[axis]);
    b.pad(whole, NONE, each(&|axis, _| -&before[axis]), after, "constant")
}

pub(crate) fn conv_weight_gradient(b: &Builder, call: &Call) -> Result<Value> {
    let (x, cotangent, groups) = operands(b, call, "cotangent")?;
    let sizes = window::per_axis("window", call.sizes("window"), x.len() - 2)?;
    let grouped = |value| {
        let shape = b.shape(value);
        b.reshape(value, [&shape[..1], &[groups.clone(), divided(b, &shape[1], &groups)?], &shape[2..]].concat())
    };
    let windows = b.sliding_windows(grouped(padded(b, call)?)?, &sizes, call.arg("stride"), call.arg("dilation"))?;
    let [item, group, filter, channel] = [0, 1, 2, 3];
    let (places, taps) = (4..4 + sizes.len(), 4 + sizes.len()..4 + 2 * sizes.len());
    let left = grouped(call.value("cotangent"))?;
    let left_axes: Arg = [item, group, filter].into_iter().chain(places.clone()).collect();
    let gradient = if has_few_positions(&cotangent, &groups) {
        let flat = b.flatten(b.moveaxis(windows, 2, 2 + sizes.len())?, 2 + sizes.len(), -1)?;
        let flat_axes: Arg = [item, group].into_iter().chain(places).chain([channel]).collect();
        b.contract(left, flat, left_axes, flat_axes, [group, filter, channel])?
    } else {
        let window_axes: Arg = [item, group, channel].into_iter().chain(places).chain(taps.clone()).collect();
        b.contract(
            left,
            windows,
            left_axes,
            window_axes,
            [group, filter, channel].into_iter().chain(taps).collect::<Arg>(),
        )?
    };
    b.reshape(gradient, [&[cotangent[1].clone(), b.shape(windows)[2].clone()], &sizes[..]].concat())
}
