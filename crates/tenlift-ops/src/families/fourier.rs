//! The discrete Fourier transform, as a product with its matrices of cosines and sines.

use std::f64::consts::TAU;

use crate::prelude::*;

pub(crate) fn dft(b: &Builder, call: &Call) -> Result<Value> {
    let (x, shape, axis) = (call.value("x"), shape_of_rank(b, call, "x", 2)?, call.axis("axis"));
    let (inverse, one_sided, parts) = (call.flag("inverse"), call.flag("onesided"), &shape[shape.len() - 1]);
    ensure!(axis + 1 < shape.len(), Graph, "the last axis holds the parts of a complex number, not a signal");
    ensure!(parts.is(1) || parts.is(2), Graph, "the last axis must hold 1 or 2 parts of a number, not {parts}");
    let gives_real = inverse && one_sided;
    let whole = if gives_real { (&shape[axis] - 1) * 2 } else { shape[axis].clone() };
    let length = &if call.has("length") { call.size("length") } else { whole };
    require_at_least(b, "length", length, i64::from(one_sided))?;
    let half = &(length / 2 + 1);
    let read = if gives_real { half } else { length }.minimum(&shape[axis]);
    let written = if one_sided && !inverse { half } else { length };

    // Whole turns are taken out in integers, so the angles stay accurate at any length.
    let sources = with_trailing_axes(b, b.iota(&read)?, 1)?;
    let turns = b.convert(b.fmod(b.multiply(sources, b.iota(written)?)?, length)?, DType::F64)?;
    let angles = b.divide(b.multiply(turns, if inverse { TAU } else { -TAU })?, length)?;
    let mut weight = b.scalar(1.0);
    if inverse {
        // Each point of half a spectrum stands for its mirror image too, unless it is its own.
        let own_image = b.equal(b.fmod(b.multiply(sources, 2)?, length)?, 0)?;
        weight = b.divide(if one_sided { b.where_(own_image, weight, 2.0)? } else { weight }, length)?;
    }
    let table = |wave| b.convert(b.multiply(wave, weight)?, b.dtype(x));
    let (cosine, sine) = (table(b.cos(angles)?)?, table(b.sin(angles)?)?);
    let signal = b.moveaxis(narrowed(b, x, axis, 0, &read)?, axis, -2)?;
    let product = |part: i64, table| b.matmul(b.select(signal, -1, part)?, table, false, false);
    let (mut real, mut imaginary) = (product(0, cosine)?, product(0, sine)?);
    if parts.is(2) {
        (real, imaginary) = (b.subtract(real, product(1, sine)?)?, b.add(imaginary, product(1, cosine)?)?);
    }
    b.moveaxis(b.stack(&[real, imaginary][..if gives_real { 1 } else { 2 }], -1)?, -2, axis)
}
