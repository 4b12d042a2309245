//! The discrete Fourier transform, in `n log n` time at every length.
//!
//! One primitive transforms lines that fit the cache and have small factors (`passes`). The rest is composed:
//!
//! | The line | Becomes |
//! |---|---|
//! | Real, of an even length | A complex line of half the length |
//! | Long | A matrix, transformed down its columns and then along its rows |
//! | With a large prime factor, or of a symbolic length | A convolution with a chirp, at a length that suits (Bluestein) |

mod passes;

use std::f64::consts::FRAC_PI_2;

pub(crate) use passes::lower as parts_lower;
use passes::{LONGEST, radices};

use super::complex::{map_parts, parts};
use crate::prelude::*;

pub(crate) fn parts_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let shape = b.require_same_shape(&shape_of_rank(b, call, "real", 1)?, &b.shape(call.value("imag")))?;
    let (last, length) = (shape.len() - 1, &shape[shape.len() - 1]);
    let suits = length.as_constant().is_some_and(|length| length <= LONGEST && radices(length).is_some());
    ensure!(suits, Graph, "the length {length} is not one that it takes: use `dft`");
    Ok(Type { dtype: b.dtype(call.value("real")), shape: inserted(&shape, last, 2.into()) })
}

/// The transpose is the transform in the other direction, which is the same one with the parts swapped.
pub(crate) fn parts_transpose(b: &Builder, _: &Call, _: &[bool], cotangent: Value) -> Result<Tangents> {
    let swapped = b.dft_parts(b.select(cotangent, -2, 1)?, b.select(cotangent, -2, 0)?)?;
    Ok(vec![Some(b.select(swapped, -2, 1)?), Some(b.select(swapped, -2, 0)?)])
}

/// Whether the call makes a real signal of half a spectrum.
fn gives_real(call: &Call) -> bool {
    call.flag("inverse") && call.flag("onesided")
}

/// The length of the signal.
fn length(b: &Builder, call: &Call) -> Result<Int> {
    let size = axis_and_size(b, call)?.1;
    Ok(match call.has("length") {
        true => call.size("length"),
        false if gives_real(call) => (size - 1) * 2,
        false => size,
    })
}

pub(crate) fn dft_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let (x, length) = (b.type_of(call.value("x")), length(b, call)?);
    require_at_least(b, "length", &length, i64::from(call.flag("onesided")))?;
    let count = if call.flag("onesided") && !gives_real(call) { length / 2 + 1 } else { length };
    let dtype = if gives_real(call) { x.dtype.real() } else { x.dtype.complex() };
    Ok(Type { dtype, shape: replaced(&x.shape, call.axis("axis"), count) })
}

pub(crate) fn dft(b: &Builder, call: &Call) -> Result<Value> {
    let (axis, length, inverse) = (call.axis("axis"), &length(b, call)?, call.flag("inverse"));
    let (x, half) = (b.moveaxis(call.value("x"), axis, -1)?, &(length / 2 + 1));
    let as_complex = |x| b.convert(x, b.dtype(x).complex());
    let y = match call.flag("onesided") {
        true if inverse => real_signal(b, as_complex(fitted(b, x, half)?)?, length)?,
        true if !b.dtype(x).is_complex() => half_spectrum(b, fitted(b, x, length)?, length)?,
        true => fitted(b, transform(b, fitted(b, x, length)?, false)?, half)?,
        false => transform(b, as_complex(fitted(b, x, length)?)?, inverse)?,
    };
    let times = |factor| map_parts(b, y, |part| b.multiply(part, factor));
    let y = match (call.string("norm"), inverse) {
        ("ortho", _) => times(b.rsqrt(as_float(b, length)?)?)?,
        ("backward", true) | ("forward", false) => times(b.reciprocal(as_float(b, length)?)?)?,
        _ => y,
    };
    b.moveaxis(y, -1, axis)
}

/// The matrix of the transform is symmetric. A point of half a spectrum also stands for its mirror image.
pub(crate) fn dft_transpose(b: &Builder, call: &Call, _: &[bool], cotangent: Value) -> Result<Tangents> {
    let (x, axis, length, inverse) = (call.value("x"), call.axis("axis"), &length(b, call)?, call.flag("inverse"));
    let (cotangent, norm) = (b.moveaxis(cotangent, axis, -1)?, call.string("norm"));
    let opposite = match norm {
        "backward" => "forward",
        "forward" => "backward",
        _ => norm,
    };
    let back = match call.flag("onesided") {
        true if inverse => {
            b.conj(b.multiply(b.dft(cotangent, length, -1, false, true, opposite)?, images(b, length)?)?)?
        }
        true if !b.dtype(x).is_complex() => {
            b.dft(b.conj(b.divide(cotangent, images(b, length)?)?)?, length, -1, true, true, opposite)?
        }
        _ => b.dft(cotangent, length, -1, inverse, false, norm)?,
    };
    Ok(vec![Some(b.moveaxis(fitted(b, back, &b.shape(x)[axis])?, -1, axis)?)])
}

fn as_float(b: &Builder, size: &Int) -> Result<Value> {
    b.convert(b.size_value(size), DType::F64)
}

fn last_size(b: &Builder, x: Value) -> Int {
    b.shape(x).pop().unwrap_or_default()
}

/// `x` cut or padded with zeros to `count` along its last axis.
fn fitted(b: &Builder, x: Value, count: &Int) -> Result<Value> {
    let (shape, last) = (b.shape(x), b.rank(x) - 1);
    let kept = narrowed(b, x, last, 0, &count.minimum(&shape[last]))?;
    if last_size(b, kept) == *count {
        return Ok(kept);
    }
    let zeros = expanded(b, like(b, x, 0), &replaced(&shape, last, count.clone()))?;
    b.update_slice(zeros, kept, vec![0; last + 1], vec![1; last + 1])
}

/// How many points of the whole spectrum each point of its first half stands for: 1 if it is its own image, or else 2.
fn images(b: &Builder, length: &Int) -> Result<Value> {
    let points = b.iota(length / 2 + 1)?;
    b.where_(b.logical_or(b.equal(points, 0)?, b.equal(b.multiply(points, 2)?, length)?)?, 1, 2)
}

/// `exp(-2 pi i * turns / count)` as `dtype`, for integers `turns` from 0 to `count`. Each angle is folded into a quarter
/// turn with no rounding, so the roots are as accurate at any length, and exact on the axes.
fn roots(b: &Builder, turns: Value, count: &Int, dtype: DType) -> Result<Value> {
    let (quarters, count) = (b.convert(b.multiply(turns, 4)?, DType::F64)?, as_float(b, count)?);
    let past = |times: i64| b.subtract(quarters, b.multiply(count, times)?);
    let wave = |folded| b.convert(b.sin(b.multiply(b.divide(folded, count)?, FRAC_PI_2)?)?, dtype.real());
    let sine = b.maximum(b.minimum(quarters, b.negative(past(2)?)?)?, past(4)?)?;
    b.complex(wave(b.subtract(b.abs(past(2)?)?, count)?)?, wave(b.negative(sine)?)?)
}

/// Half of `length`, if a real signal of that length can be taken as complex numbers.
fn paired_length(length: &Int) -> Option<i64> {
    length.as_constant().filter(|length| length % 2 == 0 && *length > 2).map(|length| length / 2)
}

/// With a signal's even points as real parts and its odd ones as imaginary parts, each point `k` of its spectrum mixes
/// the points `k` and `half - k` of that line's, and the other way round. This gives those for `0 < k < half`.
fn mixed(b: &Builder, z: Value, half: i64, inverse: bool) -> Result<Value> {
    let [cosine, sine] = parts(b, roots(b, b.arange(1, 1, half - 1)?, &(2 * half).into(), b.dtype(z))?)?;
    let weight = |sign: f64| {
        let weight = b.complex(b.add(scaled(b, sine, sign)?, 1)?, scaled(b, cosine, -sign)?)?;
        if inverse { b.conj(weight) } else { map_parts(b, weight, |part| b.multiply(part, 0.5)) }
    };
    let (own, mirror) = (b.slice(z, -1, 1, half, 1)?, b.conj(b.slice(z, -1, half - 1, 0, -1)?)?);
    b.add(b.multiply(own, weight(1.0)?)?, b.multiply(mirror, weight(-1.0)?)?)
}

/// The first half of the spectrum of the real signal `x`.
fn half_spectrum(b: &Builder, x: Value, length: &Int) -> Result<Value> {
    let Some(half) = paired_length(length) else {
        let spectrum = fitted(b, transform(b, b.complex(x, 0)?, false)?, &(length / 2 + 1))?;
        return b.where_(b.equal(images(b, length)?, 1)?, b.real(spectrum)?, spectrum);
    };
    let z = transform(b, b.complex(b.slice(x, -1, 0, NONE, 2)?, b.slice(x, -1, 1, NONE, 2)?)?, false)?;
    let [even, odd] = parts(b, b.slice(z, -1, 0, 1, 1)?)?;
    b.concat([b.add(even, odd)?, mixed(b, z, half, false)?, b.subtract(even, odd)?], -1)
}

/// `length` times the real signal of which `z` is half the spectrum. A point that is its own image is taken as real.
fn real_signal(b: &Builder, z: Value, length: &Int) -> Result<Value> {
    let Some(half) = paired_length(length) else {
        let weighted = b.where_(b.equal(images(b, length)?, 1)?, b.real(z)?, b.add(z, z)?)?;
        return b.real(transform(b, fitted(b, weighted, length)?, true)?);
    };
    let (first, last) = (b.real(b.slice(z, -1, 0, 1, 1)?)?, b.real(b.slice(z, -1, half, NONE, 1)?)?);
    let start = b.complex(b.add(first, last)?, b.subtract(first, last)?)?;
    let pairs = transform(b, b.concat([start, mixed(b, z, half, true)?], -1)?, true)?;
    let [even, odd] = parts(b, with_trailing_axes(b, pairs, 1)?)?;
    b.flatten(b.where_(b.equal(b.iota(2)?, 0)?, even, odd)?, -2, -1)
}

/// The transform of the complex `z` along its last axis, with no scaling.
fn transform(b: &Builder, z: Value, inverse: bool) -> Result<Value> {
    if inverse {
        let swapped = |z| parts(b, z).and_then(|[real, imaginary]| b.complex(imaginary, real));
        return swapped(transform(b, swapped(z)?, false)?);
    }
    let length = last_size(b, z);
    match length.as_constant().map(|length| (length, radices(length))) {
        Some((0 | 1, _)) => Ok(z),
        Some((..=LONGEST, Some(_))) => {
            let both = parts(b, z).and_then(|[real, imaginary]| b.dft_parts(real, imaginary))?;
            b.complex(b.select(both, -2, 0)?, b.select(both, -2, 1)?)
        }
        Some((length, Some(radices))) => {
            let rows =
                radices.iter().fold(1, |rows, radix| if rows * radix <= length.isqrt() { rows * radix } else { rows });
            as_matrix(b, z, rows, length / rows)
        }
        Some((length, None)) => {
            let padded = [1, 3, 5, 9].map(|odd: u64| (2 * length as u64 - 1).div_ceil(odd).next_power_of_two() * odd);
            by_convolution(b, z, &(padded.into_iter().min().unwrap_or(1) as i64).into(), |z| transform(b, z, false))
        }
        None => {
            let bits = b.ceil(b.log2(as_float(b, &(length * 2 - 1).maximum(1))?)?)?;
            let padded = b.size_from("padded", b.bitwise_left_shift(1, b.convert(bits, DType::I64)?)?)?;
            by_convolution(b, z, &padded, |z| by_halves(b, z))
        }
    }
}

fn as_matrix(b: &Builder, z: Value, rows: i64, columns: i64) -> Result<Value> {
    let shape = b.shape(z);
    let matrix = b.reshape(z, [&shape[..shape.len() - 1], &[rows.into(), columns.into()]].concat())?;
    let turns = b.multiply(with_trailing_axes(b, b.iota(columns)?, 1)?, b.iota(rows)?)?;
    let down = transform(b, b.matrix_transpose(matrix)?, false)?;
    let turned = b.multiply(down, roots(b, turns, &(rows * columns).into(), b.dtype(z))?)?;
    b.reshape(b.matrix_transpose(transform(b, b.matrix_transpose(turned)?, false)?)?, shape)
}

/// Since `2jk = j^2 + k^2 - (k - j)^2`, the transform is a convolution with a chirp. That is done with `forward`
/// transforms of the length `padded`, which is at least twice the line's less one, so that nothing wraps around.
fn by_convolution(b: &Builder, z: Value, padded: &Int, forward: impl Fn(Value) -> Result<Value>) -> Result<Value> {
    let (length, last) = (last_size(b, z), b.rank(z) - 1);
    ensure!(b.require_at_most(&length, &i32::MAX.into()).is_ok(), Limit, "a line of {length} points is too long");
    let period = (&length * 2).maximum(1);
    let chirp = |points| roots(b, b.fmod(b.square(points)?, &period)?, &period, b.dtype(z));
    let distances = b.minimum(b.iota(padded)?, b.subtract(padded, b.iota(padded)?)?)?;
    let kernel = b.where_(b.less(distances, &length)?, b.conj(chirp(distances)?)?, 0)?;
    let (chirp, response) = (chirp(b.iota(&length)?)?, b.divide(forward(kernel)?, as_float(b, padded)?)?);
    let product = b.multiply(forward(fitted(b, b.multiply(z, chirp)?, padded)?)?, response)?;
    b.multiply(b.conj(narrowed(b, forward(b.conj(product)?)?, last, 0, &length)?)?, chirp)
}

/// The transform at a length that is a power of two, but not a constant: a loop of passes of radix 2.
fn by_halves(b: &Builder, z: Value) -> Result<Value> {
    let (length, last) = (last_size(b, z), b.rank(z) - 1);
    let places = b.iota(&length)?;
    let table = roots(b, places, &length, b.dtype(z))?;
    let pass = |state: &[Value]| {
        let (z, stride) = (state[0], state[1]);
        let turns = b.bitwise_and(b.bitwise_right_shift(places, 1)?, b.negative(stride)?)?;
        let source = b.add(turns, b.bitwise_and(places, b.subtract(stride, 1)?)?)?;
        let (low, high) = (b.gather(z, source, last, 0)?, b.gather(z, b.add(source, &length / 2)?, last, 0)?);
        let difference = b.multiply(b.subtract(low, high)?, b.gather(table, turns, 0, 0)?)?;
        let is_sum = b.equal(b.bitwise_and(places, stride)?, 0)?;
        Ok(Values::from_slice(&[b.where_(is_sum, b.add(low, high)?, difference)?, b.multiply(stride, 2)?]))
    };
    Ok(b.while_loop(&[z, b.scalar(1i64)], |state| b.less(state[1], &length), pass)?[0])
}
