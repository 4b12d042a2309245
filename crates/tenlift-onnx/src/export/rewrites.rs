//! Primitives that ONNX lacks, in terms of ops that it has. The compiler never needs these, so they are not
//! decompositions.

use std::f64::consts::{LN_2, LN_10, PI, TAU};

use tenlift_core::int::row_major_strides;
use tenlift_core::{DType, Int, Result, Scalar, Tensor};
use tenlift_graph::{Arg, Builder, Call, OpId, Value};
use tenlift_ops::{Ops, op, with_trailing_axes};

/// The result may be in a wider dtype than the op's.
pub type Rewrite = fn(&Builder, &Call) -> Result<Value>;

pub fn find(op: OpId) -> Option<Rewrite> {
    Some(match op {
        op::NEGATIVE => |b, call| b.subtract(0, call.operand(0)),
        op::EXP2 => |b, call| b.general_pow(2, call.operand(0)),
        op::LOG2 => |b, call| b.divide(b.log(wide(b, call, 0)?)?, LN_2),
        op::LOG10 => |b, call| b.divide(b.log(wide(b, call, 0)?)?, LN_10),
        op::ERFC => erfc,
        op::TAN => |b, call| b.divide(b.sin(call.operand(0))?, b.cos(call.operand(0))?),
        op::EXPM1 => expm1,
        op::LOG1P => log1p,
        op::LGAMMA => lgamma,
        op::ATAN2 => atan2,
        op::SIGNBIT => |b, call| is_negative(b, call.operand(0)),
        op::COPYSIGN => |b, call| with_sign_of(b, b.abs(call.operand(0))?, call.operand(1)),
        op::TRUNC => {
            |b, call| b.where_(b.less(call.operand(0), 0)?, b.ceil(call.operand(0))?, b.floor(call.operand(0))?)
        }
        op::TRUNC_DIVIDE => |b, call| b.trunc(b.divide(wide(b, call, 0)?, wide(b, call, 1)?)?),
        op::BITWISE_LEFT_SHIFT => left_shift,
        op::BITWISE_RIGHT_SHIFT => right_shift,
        op::GATHER => gather,
        op::SCATTER => scatter,
        op::UPDATE_SLICE => update_slice,
        op::SLIDING_WINDOWS => sliding_windows,
        op::OVERLAP_ADD => overlap_add,
        op::CORRELATE => correlate,
        op::BAND_MASK => band_mask,
        op::MASKED_MATMUL => masked_matmul,
        op::CUMULATIVE_SUM => |b, call| if call.flag("exclusive") { Ok(b.scalar(0i64)) } else { Ok(call.operand(0)) },
        op::CUMULATIVE_PROD => cumulative_prod,
        op::CUMULATIVE_ARGMAX => cumulative_argmax,
        op::LINEAR_RECURRENCE => linear_recurrence,
        _ => return None,
    })
}

fn wide(b: &Builder, call: &Call, position: usize) -> Result<Value> {
    b.convert(call.operand(position), b.dtype(call.operand(position)).computed_as())
}

fn band_mask(b: &Builder, call: &Call) -> Result<Value> {
    let columns = b.iota(call.size("columns"))?;
    let ahead = b.subtract(columns, b.expand_dims(b.iota(call.size("rows"))?, [1])?)?;
    let mut shown = b.scalar(true);
    for name in ["first", "last", "count"].into_iter().filter(|name| call.has(name)) {
        let bound = b.expand_dims(b.convert(call.value(name), DType::I64)?, [-2, -1])?;
        let holds = match name {
            "first" => b.less_equal(bound, ahead),
            "last" => b.less_equal(ahead, bound),
            _ => b.less(columns, bound),
        };
        shown = b.logical_and(shown, holds?)?;
    }
    b.broadcast_to(shown, b.broadcast_shapes(&b.shape(shown), &b.shape(ahead))?)
}

/// A weight of zero would not hide an infinity or a NaN. Where there is one, the terms are masked one by one.
fn masked_matmul(b: &Builder, call: &Call) -> Result<Value> {
    let (left, right, mask) = (wide(b, call, 0)?, wide(b, call, 1)?, call.value("mask"));
    if call.string("masks") == "result" {
        return b.where_(mask, b.matmul(left, right, false, true)?, 0);
    }
    let (left, is_finite) = (b.where_(mask, left, 0)?, b.isfinite(right)?);
    let plain = || Ok([b.matmul(left, right, false, false)?].into_iter().collect());
    let careful = || {
        let terms = b.multiply(b.expand_dims(left, [-1])?, b.expand_dims(right, [-3])?)?;
        Ok([b.sum(b.where_(b.expand_dims(mask, [-1])?, terms, 0)?, -2, false)?].into_iter().collect())
    };
    Ok(b.if_else(b.all(is_finite, Arg::None, false)?, plain, careful)?[0])
}

/// `tanh(x / 2)` is `(e^x - 1) / (e^x + 1)`, and does not cancel near zero.
fn expm1(b: &Builder, call: &Call) -> Result<Value> {
    let x = wide(b, call, 0)?;
    b.multiply(b.tanh(b.multiply(x, 0.5)?)?, b.add(b.exp(x)?, 1)?)
}

/// The logarithm of the rounded sum, corrected by how far that was rounded.
fn log1p(b: &Builder, call: &Call) -> Result<Value> {
    let x = wide(b, call, 0)?;
    let sum = b.add(x, 1)?;
    let correction = b.divide(b.subtract(x, b.subtract(sum, 1)?)?, sum)?;
    b.add(b.log(sum)?, b.where_(b.less(b.abs(x)?, 1)?, correction, 0)?)
}

/// `1 - erf` would lose the whole tail. This is the midpoint rule on `erfc(x) = 2x/π ∫ e^(-x² - t²) / (x² + t²) dt`,
/// with a term for the integrand's pole. Its relative error is about `e^(-π² / STEP²)`.
fn erfc(b: &Builder, call: &Call) -> Result<Value> {
    const STEP: f64 = 0.5;
    const POINTS: u8 = 13;
    /// Past this, the result is 0 in every dtype.
    const END: f64 = 30.0;
    let signed = b.convert(call.operand(0), DType::F64)?;
    let x = b.clip(b.abs(signed)?, None::<f64>, END)?;
    let square = b.multiply(x, x)?;
    let sum = (0..POINTS).rev().try_fold(b.scalar(0.0), |sum, point| {
        let t = (f64::from(point) + 0.5) * STEP;
        b.add(sum, b.divide((-t * t).exp(), b.add(square, t * t)?)?)
    })?;
    let integral = b.multiply(b.multiply(b.multiply(x, 2.0 * STEP / PI)?, sum)?, b.exp(b.negative(square)?)?)?;
    let pole = b.divide(2, b.add(b.exp(b.multiply(x, TAU / STEP)?)?, 1)?)?;
    let tail = b.add(integral, b.where_(b.less(x, PI / STEP)?, pole, 0)?)?;
    b.where_(b.less(signed, 0)?, b.subtract(2, tail)?, tail)
}

/// Stirling's series, `SHIFT` further along, with the reflection formula below one half.
fn lgamma(b: &Builder, call: &Call) -> Result<Value> {
    const SHIFT: i64 = 12;
    const SERIES: [f64; 5] = [1.0 / 1188.0, -1.0 / 1680.0, 1.0 / 1260.0, -1.0 / 360.0, 1.0 / 12.0];
    let x = b.convert(call.operand(0), DType::F64)?;
    let reflected = b.less(x, 0.5)?;
    let y = b.where_(reflected, b.subtract(1, x)?, x)?;
    let skipped = b.sum(b.log(b.add(b.expand_dims(y, [-1])?, b.iota(SHIFT)?)?)?, [-1], false)?;
    let z = b.add(y, SHIFT)?;
    let square = b.multiply(z, z)?;
    let tail = SERIES.iter().try_fold(b.scalar(0.0), |sum, term| b.add(b.divide(sum, square)?, term))?;
    let leading = b.subtract(b.multiply(b.subtract(z, 0.5)?, b.log(z)?)?, z)?;
    let direct = b.subtract(b.add(b.add(leading, b.divide(tail, z)?)?, 0.5 * TAU.ln())?, skipped)?;
    let sine = b.abs(b.sin(b.multiply(b.subtract(x, b.round(x)?)?, PI)?)?)?;
    let result = b.where_(reflected, b.subtract(b.log(b.divide(PI, sine)?)?, direct)?, direct)?;
    b.where_(b.isinf(x)?, f64::INFINITY, result)
}

/// The sign bit of anything but a NaN.
fn is_negative(b: &Builder, x: Value) -> Result<Value> {
    b.logical_or(b.less(x, 0)?, b.less(b.divide(1, x)?, 0)?)
}

fn with_sign_of(b: &Builder, magnitude: Value, sign: Value) -> Result<Value> {
    b.where_(is_negative(b, sign)?, b.negative(magnitude)?, magnitude)
}

fn atan2(b: &Builder, call: &Call) -> Result<Value> {
    let (y, x) = (wide(b, call, 0)?, wide(b, call, 1)?);
    let (rise, run) = (b.abs(y)?, b.abs(x)?);
    let slope = b.where_(b.equal(rise, run)?, b.sign(rise)?, b.divide(rise, run)?)?;
    let angle = b.atan(slope)?;
    with_sign_of(b, b.where_(is_negative(b, x)?, b.subtract(PI, angle)?, angle)?, y)
}

/// `apply` on 2 to the power `count` where that is below `bits`, and 0 elsewhere.
fn shifted(b: &Builder, count: Value, bits: u32, apply: impl Fn(Value) -> Result<Value>) -> Result<Value> {
    let dtype = b.dtype(count);
    let powers = b.constant(Tensor::from_fn(dtype, &[bits as usize], |place| Scalar::from_bits(dtype, 1 << place))?);
    let count = b.convert(count, DType::I64)?;
    let place = b.clip(count, 0, i64::from(bits) - 1)?;
    b.where_(b.equal(place, count)?, apply(b.gather(powers, place, 0, 0)?)?, 0)
}

fn left_shift(b: &Builder, call: &Call) -> Result<Value> {
    shifted(b, call.operand(1), b.dtype(call.operand(0)).bits(), |power| b.multiply(call.operand(0), power))
}

/// The complement of a negative number is not negative, and shifts as a division does.
fn right_shift(b: &Builder, call: &Call) -> Result<Value> {
    let (x, dtype) = (call.operand(0), b.dtype(call.operand(0)));
    let flip = |value| b.where_(b.less(x, 0)?, b.bitwise_invert(value)?, value);
    flip(shifted(b, call.operand(1), dtype.bits() - u32::from(dtype.is_signed()), |power| {
        b.trunc_divide(flip(x)?, power)
    })?)
}

/// `x` with the `count` axes from `from` on moved to start at `to`.
fn moved(b: &Builder, x: Value, from: usize, count: usize, to: usize) -> Result<Value> {
    let mut order: Vec<usize> = (0..from).chain(from + count..b.rank(x)).collect();
    order.splice(to..to, from..from + count);
    b.permute_dims(x, order)
}

/// For a gather or scatter: the data as rows, one for each batch and position on the axis, and indices of those rows.
fn as_rows(b: &Builder, call: &Call) -> Result<(Value, Value)> {
    let (batch, axis, indices) = (call.axis("batch_dims"), call.axis("axis"), call.operand(1));
    let x = moved(b, call.operand(0), axis, 1, batch)?;
    let shape = b.shape(x);
    let batches = b.reshape(b.iota(shape[..batch].iter().product::<Int>())?, &shape[..batch])?;
    let first = with_trailing_axes(b, b.multiply(batches, &shape[batch])?, b.rank(indices) - batch)?;
    Ok((b.flatten(x, 0, batch as i64)?, b.add(b.convert(indices, DType::I64)?, first)?))
}

fn gather(b: &Builder, call: &Call) -> Result<Value> {
    let ((rows, indices), batch) = (as_rows(b, call)?, call.axis("batch_dims"));
    moved(b, b.gather(rows, indices, 0, 0)?, batch, b.rank(indices) - batch, call.axis("axis"))
}

fn scatter(b: &Builder, call: &Call) -> Result<Value> {
    let ((rows, indices), batch, axis) = (as_rows(b, call)?, call.axis("batch_dims"), call.axis("axis"));
    let mut shape = b.shape(rows);
    shape[0] = b.type_of(indices).elements();
    let updates = b.reshape(moved(b, call.value("updates"), axis, b.rank(indices) - batch, batch)?, &shape[..])?;
    let indices = b.broadcast_to(with_trailing_axes(b, b.reshape(indices, &shape[..1])?, shape.len() - 1)?, shape)?;
    let rows = b.scatter_along_axis(rows, indices, updates, 0, call.string("reduce"), true)?;
    moved(b, b.reshape(rows, b.shape(moved(b, call.operand(0), axis, 1, batch)?))?, batch, 1, axis)
}

/// `start + sum(step * position)` over axes of these sizes and steps.
fn grid(b: &Builder, start: Int, axes: impl IntoIterator<Item = (Int, Int)>) -> Result<Value> {
    axes.into_iter().try_fold(b.size_value(start), |grid, (size, step)| {
        b.add(with_trailing_axes(b, grid, 1)?, b.multiply(b.iota(size)?, step)?)
    })
}

fn update_slice(b: &Builder, call: &Call) -> Result<Value> {
    let (x, update, shape) = (call.operand(0), call.operand(1), b.shape(call.operand(0)));
    let strides = row_major_strides(&shape);
    let start = strides.iter().zip(call.sizes("starts")).map(|(stride, start)| stride * start).sum();
    let steps = strides.iter().zip(call.ints("steps")).map(|(stride, step)| stride * step);
    let indices = grid(b, start, b.shape(update).into_iter().zip(steps))?;
    b.reshape(b.scatter(b.reshape(x, [b.type_of(x).elements()])?, indices, update, 0, 0, "replace")?, shape)
}

/// For each place of a window and position within it, the row-major position in axes of the sizes `image`.
fn window_indices(b: &Builder, call: &Call, image: &[Int], windows: &[Int]) -> Result<Value> {
    let (strides, steps) = (row_major_strides(image), [call.ints("stride"), call.ints("dilation")].concat());
    grid(
        b,
        Int::ZERO,
        windows.iter().cloned().zip(strides.iter().cycle().zip(steps).map(|(stride, step)| stride * step)),
    )
}

fn sliding_windows(b: &Builder, call: &Call) -> Result<Value> {
    let (x, shape) = (call.operand(0), b.shape(call.operand(0)));
    let first = shape.len() - call.sizes("window").len();
    let indices = window_indices(b, call, &shape[first..], &b.shape(b.reapply(call.clone())?[0])[first..])?;
    b.gather(b.reshape(x, [&shape[..first], &[shape[first..].iter().product()]].concat())?, indices, first as i64, 0)
}

fn overlap_add(b: &Builder, call: &Call) -> Result<Value> {
    let (x, shape, image) = (call.operand(0), b.shape(call.operand(0)), call.sizes("shape"));
    let (outer, windows) = shape.split_at(shape.len() - 2 * image.len());
    let sums = b.full([outer, &[image.iter().product()]].concat(), 0, b.dtype(x))?;
    let sums = b.scatter(sums, window_indices(b, call, &image, windows)?, x, outer.len() as i64, 0, "add")?;
    b.reshape(sums, [outer, &image].concat())
}

fn correlate(b: &Builder, call: &Call) -> Result<Value> {
    let (kernel, groups) = (b.shape(call.operand(1)), call.size("groups"));
    let (shape, count) = (b.shape(b.reapply(call.clone())?[0]), kernel.len() - 2);
    let windows = b.sliding_windows(call.operand(0), &kernel[2..], call.ints("stride"), call.ints("dilation"))?;
    let depth: Int = kernel[1..].iter().product();
    let columns =
        b.reshape(moved(b, windows, 2 + count, count, 2)?, [&shape[0], &groups, &depth, &shape[2..].iter().product()])?;
    let rows = b.reshape(call.operand(1), [&groups, &(&kernel[0] / &groups), &depth])?;
    b.reshape(b.matmul(rows, columns, false, false)?, shape)
}

/// A running reduction as a loop. `step` takes the state, each operand's slice and its position, and gives the next
/// state and the result's slice.
fn running(
    b: &Builder,
    call: &Call,
    backwards: bool,
    initial: &[Scalar],
    step: impl Fn(&[Value], &[Value], Value) -> Result<(Vec<Value>, Value)>,
) -> Result<Value> {
    let (axis, shape) = (call.int("axis"), b.shape(call.operand(0)));
    let in_front = |position| {
        let x = wide(b, call, position)?;
        if shape.is_empty() { b.reshape(x, [1]) } else { b.moveaxis(x, axis, 0) }
    };
    let operands: Vec<Value> = (0..call.operands().len()).map(in_front).collect::<Result<_>>()?;
    let sizes = b.shape(operands[0]);
    let initial: Vec<Value> =
        initial.iter().map(|&value| b.broadcast_to(b.scalar(value), &sizes[1..])).collect::<Result<_>>()?;
    let scanned = [&[b.iota(&sizes[0])?], &operands[..]].concat();
    let (_, stacks) = b.scan(&sizes[0], &initial, &scanned, backwards, |state, slices| {
        step(state, &slices[1..], slices[0]).map(|(state, slice)| (state, [slice]))
    })?;
    b.reshape(b.moveaxis(stacks[0], 0, axis)?, shape)
}

fn cumulative_prod(b: &Builder, call: &Call) -> Result<Value> {
    let one = Scalar::of(b.dtype(call.operand(0)).computed_as(), 1);
    running(b, call, call.flag("reverse"), &[one], |state, slices, _| {
        let product = b.multiply(state[0], slices[0])?;
        Ok((vec![product], if call.flag("exclusive") { state[0] } else { product }))
    })
}

fn cumulative_argmax(b: &Builder, call: &Call) -> Result<Value> {
    let (dtype, least) = (b.dtype(call.operand(0)).computed_as(), call.flag("least"));
    let worst = if least { Scalar::highest(dtype) } else { Scalar::lowest(dtype) };
    running(b, call, false, &[worst, 0i64.into()], |state, slices, position| {
        let as_good = if least { b.less_equal(slices[0], state[0])? } else { b.less_equal(state[0], slices[0])? };
        let wins = b.logical_or(as_good, b.isnan(slices[0])?)?;
        let position = b.where_(wins, position, state[1])?;
        Ok((vec![b.where_(wins, slices[0], state[0])?, position], position))
    })
}

fn linear_recurrence(b: &Builder, call: &Call) -> Result<Value> {
    let zero = Scalar::of(b.dtype(call.operand(0)).computed_as(), 0);
    running(b, call, call.flag("reverse"), &[zero, false.into()], |state, slices, _| {
        let next = b.where_(state[1], b.add(b.multiply(slices[0], state[0])?, slices[1])?, slices[1])?;
        Ok((vec![next, b.logical_or(state[1], true)?], next))
    })
}
