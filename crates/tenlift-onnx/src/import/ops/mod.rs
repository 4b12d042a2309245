//! The built-in importers, a file for each family. Each file opens with its table.

mod activation;
mod arithmetic;
mod attention;
mod control;
mod creation;
mod gguf;
mod indexing;
mod linear_algebra;
mod loss;
mod microsoft;
mod ml;
mod normalization;
mod packing;
mod quantization;
mod random;
mod recurrent;
mod reduction;
mod sampling;
mod selection;
mod sequence;
mod shape;
mod signal;
mod sized;
mod window;

use tenlift_core::{Int, Result};
use tenlift_graph::{Builder, Value};
use tenlift_ops::Ops;

use super::registry::{Entry, Family};
pub use packing::decode;
pub use random::DRAW;

const fn standard(title: &'static str, entries: &'static [Entry]) -> Family {
    Family { title, domain: "", entries }
}

const fn vendor(title: &'static str, entries: &'static [Entry]) -> Family {
    Family { title, domain: "com.microsoft", entries }
}

pub const FAMILIES: &[Family] = &[
    standard("Arithmetic and logic", arithmetic::OPS),
    standard("Activations", activation::OPS),
    standard("Constants and casts", creation::OPS),
    standard("Shapes", shape::OPS),
    standard("Indexing", indexing::OPS),
    standard("Selection by data", selection::OPS),
    standard("Random numbers", random::OPS),
    standard("Reductions", reduction::OPS),
    standard("Linear algebra", linear_algebra::OPS),
    standard("Convolution and pooling", window::OPS),
    standard("Resampling", sampling::OPS),
    standard("Normalisation", normalization::OPS),
    standard("Losses", loss::OPS),
    standard("Attention", attention::OPS),
    standard("Recurrent layers", recurrent::OPS),
    standard("Control flow", control::OPS),
    standard("Sequences and optionals", sequence::OPS),
    standard("Quantisation", quantization::OPS),
    standard("Bit packing", packing::OPS),
    standard("Signals", signal::OPS),
    standard("Counting", ml::ngrams::OPS),
    Family { title: "`ai.onnx.ml`: features", domain: "ai.onnx.ml", entries: ml::features::OPS },
    Family { title: "`ai.onnx.ml`: models", domain: "ai.onnx.ml", entries: ml::models::OPS },
    vendor("`com.microsoft`: norms and fused ops", microsoft::fused::OPS),
    vendor("`com.microsoft`: attention", microsoft::attention::OPS),
    vendor("`com.microsoft`: quantisation", microsoft::quantized::OPS),
];

/// The rest of the default domain and of `ai.onnx.ml`, by the reason for which it is refused.
pub const REFUSED: &[(&str, &[&str])] = &[
    ("image decoding", &["ImageDecoder"]),
    ("strings", &["CategoryMapper", "RegexFullMatch", "StringConcat", "StringNormalizer", "StringSplit"]),
    ("maps; skl2onnx writes none with `zipmap` off", &["CastMap", "DictVectorizer", "ZipMap"]),
    ("no importer", &["MaxRoiPool", "SVMClassifier"]),
];

/// `x` in the dtype that arithmetic on it is done in. An op of several steps starts so, and rounds once at its end.
fn widen(b: &Builder, x: Value) -> Result<Value> {
    b.convert(x, b.dtype(x).computed_as())
}

/// `x` in the dtype of `like`.
fn cast_like(b: &Builder, x: Value, like: Value) -> Result<Value> {
    b.convert(x, b.dtype(like))
}

/// `body` on the widened `x`, rounded back.
fn rounded_once(b: &Builder, x: Value, body: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    cast_like(b, body(widen(b, x)?)?, x)
}

/// `x`, which has one element, with no axes.
fn as_scalar(b: &Builder, x: Value) -> Result<Value> {
    if b.rank(x) == 0 { Ok(x) } else { b.reshape(x, Vec::<Int>::new()) }
}

/// The vector `x`, shaped to broadcast along `axis` of a tensor with `rank` axes.
fn along(b: &Builder, x: Value, axis: usize, rank: usize) -> Result<Value> {
    let mut shape = vec![Int::ONE; rank.saturating_sub(axis).max(1)];
    shape[0] = b.type_of(x).elements();
    b.reshape(x, shape)
}

/// The positions on an axis of this size, shaped to broadcast along it.
fn positions(b: &Builder, size: &Int, axis: usize, rank: usize) -> Result<Value> {
    along(b, b.iota(size)?, axis, rank)
}

/// `x + term`, if there is a term.
fn plus(b: &Builder, x: Value, term: Option<Value>) -> Result<Value> {
    term.map_or(Ok(x), |term| b.add(x, term))
}

/// `length` elements of `axis` from `start` on, which must all exist.
fn narrow(b: &Builder, x: Value, axis: usize, start: impl Into<Int>, length: impl Into<Int>) -> Result<Value> {
    let mut shape = b.shape(x);
    tenlift_core::ensure!(axis < shape.len(), Graph, "{} has no axis {axis}", b.type_of(x));
    let (mut starts, steps) = (vec![Int::ZERO; shape.len()], vec![1; shape.len()]);
    (starts[axis], shape[axis]) = (start.into(), length.into());
    b.strided_slice(x, starts, shape, steps)
}
