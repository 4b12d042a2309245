//! Windows, Fourier transforms and mel filters.

use std::f64::consts::TAU;

use tenlift_core::{DType, Result, Tensor, bail, ensure};
use tenlift_graph::Value;
use tenlift_ops::Ops;

use crate::import::Node;
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("BlackmanWindow", One(|n| cosine_window(n, &[0.42, -0.5, 0.08]))),
    Entry::new("DFT", One(dft)),
    Entry::new("HammingWindow", One(hamming_window)),
    Entry::new("HannWindow", One(|n| cosine_window(n, &[0.5, -0.5]))),
    Entry::new("MelWeightMatrix", One(mel_weight_matrix)),
    Entry::new("STFT", One(stft)),
];

fn cosine_window(n: &Node, coefficients: &[f64]) -> Result<Value> {
    let size = n.size_of(n.input(0)?)?;
    let period = &size - i64::from(!n.flag("periodic", true)?);
    let angles = n.divide(n.multiply(n.convert(n.iota(size)?, DType::F64)?, TAU)?, period)?;
    let mut window = n.scalar(coefficients[0]);
    for (harmonic, coefficient) in coefficients.iter().enumerate().skip(1) {
        window = n.add(window, n.multiply(n.cos(n.multiply(angles, harmonic)?)?, coefficient)?)?;
    }
    n.convert(window, n.element_type("output_datatype", DType::F32)?)
}

fn hamming_window(n: &Node) -> Result<Value> {
    let (alpha, beta) = if n.opset() < 29 { (25.0 / 46.0, 21.0 / 46.0) } else { (0.54, 0.46) };
    cosine_window(n, &[n.float("alpha", alpha)?, -n.float("beta", beta)?])
}

fn dft(n: &Node) -> Result<Value> {
    let (x, shape) = n.at_least(0, 2)?;
    n.fixed(&shape[shape.len() - 1])?;
    let default = if n.opset() < 20 { n.int("axis", 1)? } else { -2 };
    let axis = n.optional(2)?.map_or(Ok(default), |axis| n.int_of(axis))?;
    let length = n.optional(1)?.map(|length| n.size_of(length)).transpose()?;
    let rank = shape.len() as i64;
    ensure!((-rank..rank).contains(&axis), Graph, "axis {axis} is out of range for rank {rank}");
    ensure!(axis.rem_euclid(rank) < rank - 1, Graph, "the last axis holds the parts of a complex number, not a signal");
    let (inverse, one_sided) = (n.flag("inverse", false)?, n.flag("onesided", false)?);
    parted(n, n.dft(joined(n, x)?, length, axis.rem_euclid(rank), inverse, one_sided, "backward")?, n.dtype(x))
}

/// The numbers of `x`, whose last axis holds a real part and maybe an imaginary one.
fn joined(n: &Node, x: Value) -> Result<Value> {
    match n.shape(x)[n.rank(x) - 1].as_constant() {
        Some(1) => n.select(x, -1, 0),
        Some(2) => n.complex(n.select(x, -1, 0)?, n.select(x, -1, 1)?),
        _ => bail!(Graph, "the last axis must hold 1 or 2 parts of a number, but the tensor is {}", n.type_of(x)),
    }
}

/// Undoes [`joined`], to parts of `dtype`.
fn parted(n: &Node, x: Value, dtype: DType) -> Result<Value> {
    let x = n.expand_dims(x, -1)?;
    if !n.dtype(x).is_complex() {
        return n.convert(x, dtype);
    }
    n.convert(n.where_(n.equal(n.iota(2)?, 0)?, n.real(x)?, n.imag(x)?)?, dtype)
}

fn stft(n: &Node) -> Result<Value> {
    let signal = n.at_least(0, 2)?.0;
    let signal = if n.rank(signal) == 2 { n.expand_dims(signal, [2])? } else { n.ranked::<3>(0)?.0 };
    let window = n.optional(2)?;
    let length = match (n.optional(3)?, window) {
        (Some(length), _) => n.size_of(length)?,
        (None, Some(window)) => n.type_of(window).elements(),
        (None, None) => n.shape(signal).swap_remove(1),
    };
    // Models take the phase of every bin, even of one that is all but 0, so each bin is rounded only once.
    let wide = n.convert(signal, DType::F64)?;
    let frames = n.sliding_windows(n.moveaxis(wide, 1, 2)?, [&length], [n.int_of(n.input(1)?)?], [1])?;
    let frames = window.map_or(Ok(frames), |window| n.multiply(frames, window))?;
    n.fixed(&n.shape(signal)[2])?;
    let frames = joined(n, n.moveaxis(frames, 1, 3)?)?;
    parted(n, n.dft(frames, length, -1, false, n.flag("onesided", true)?, "backward")?, n.dtype(signal))
}

/// The most entries in a mel matrix, which is computed during the import.
const MAX_MEL_ENTRIES: i64 = 1 << 26;

/// Triangles whose corners are evenly spaced in mels, and rounded down to whole bins.
fn mel_weight_matrix(n: &Node) -> Result<Value> {
    let (filters, length) = (n.int_of(n.input(0)?)?, n.int_of(n.input(1)?)?);
    let (bins, rate) = (length / 2 + 1, n.float_of(n.input(2)?)?);
    let sized = filters >= 0 && length >= 0 && filters.saturating_mul(bins) <= MAX_MEL_ENTRIES;
    ensure!(sized, Limit, "{filters} filters over {bins} bins cannot be made");
    let (low, high) = ((n.float_of(n.input(3)?)? / 700.0).ln_1p(), (n.float_of(n.input(4)?)? / 700.0).ln_1p());
    let corner = |position: usize| {
        let hertz = 700.0 * (low + (high - low) * position as f64 / (filters + 2) as f64).exp_m1();
        ((length + 1) as f64 * hertz / rate).floor()
    };
    let (dtype, filters) = (n.element_type("output_datatype", DType::F32)?, filters as usize);
    let matrix = Tensor::from_fn(dtype, &[bins as usize, filters], |position| {
        let (bin, filter) = ((position / filters) as f64, position % filters);
        let (centre, foot) = (corner(filter + 1), corner(if bin < corner(filter + 1) { filter } else { filter + 2 }));
        if bin == centre {
            1.0
        } else if foot == centre {
            0.0
        } else {
            ((bin - foot) / (centre - foot)).max(0.0)
        }
        .into()
    });
    Ok(n.constant(matrix?))
}
