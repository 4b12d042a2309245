//! Constants, ranges and casts.

use tenlift_core::{DType, Int, Result, Tensor, bail, ensure};
use tenlift_graph::Value;
use tenlift_ops::Ops;

use super::{as_scalar, cast_like, positions, widen};
use crate::file::tensors;
use crate::import::Node;
use crate::import::registry::{Entry, Rule::*};

/// These say how to round to dtypes that are refused.
const FOR_8_BIT_FLOATS: &[&str] = &["saturate", "round_mode"];

pub const OPS: &[Entry] = &[
    Entry::new("BitCast", One(bit_cast)),
    Entry::new("Cast", One(|n| n.convert(n.input(0)?, n.element_type("to", None)?))).ignoring(FOR_8_BIT_FLOATS),
    Entry::new("CastLike", One(|n| cast_like(n, n.input(0)?, n.input(1)?))).ignoring(FOR_8_BIT_FLOATS),
    Entry::new("Constant", One(|n| Ok(n.constant(constant(n)?)))),
    Entry::new("ConstantOfShape", One(constant_of_shape)),
    Entry::new("EyeLike", One(eye_like)),
    Entry::new("OneHot", One(one_hot)),
    Entry::new("Range", One(range)).ignoring(&["stash_type"]),
    Entry::new("Trilu", One(trilu)),
];

fn bit_cast(n: &Node) -> Result<Value> {
    let (x, to) = (n.input(0)?, n.element_type("to", None)?);
    let as_bits = |dtype| if dtype == DType::Bool { DType::U8 } else { dtype };
    n.convert(n.bitcast(n.convert(x, as_bits(n.dtype(x)))?, as_bits(to))?, to)
}

fn constant(n: &Node) -> Result<Tensor> {
    if let Some(tensor) = n.tensor("value")? {
        Ok(tensor)
    } else if let Some(ints) = n.ints("value_ints")? {
        Tensor::from_slice(&[ints.len()], ints)
    } else if let Some(floats) = n.floats("value_floats")? {
        Tensor::from_slice(&[floats.len()], floats)
    } else if n.has("value_int") {
        Tensor::from_slice(&[], &[n.int("value_int", None)?])
    } else if n.has("value_float") {
        Tensor::from_slice(&[], &[n.float("value_float", None)? as f32])
    } else if let Some(sparse) = n.attribute("sparse_value").and_then(|attribute| attribute.sparse_tensor.as_deref()) {
        tensors::decode_sparse(sparse, n.external())
    } else if n.has("value_string") || n.has("value_strings") {
        bail!(Unsupported, "tensors of strings are not supported")
    } else {
        bail!(Parse, "the constant has no value")
    }
}

fn constant_of_shape(n: &Node) -> Result<Value> {
    let value = match n.tensor("value")? {
        Some(tensor) => tensor.scalars().next().filter(|_| tensor.len() == 1),
        None => Some(0f32.into()),
    };
    let Some(value) = value else { bail!(Graph, "the attribute `value` must hold one element") };
    n.broadcast_to(n.scalar(value), n.sizes_of(n.input(0)?)?)
}

fn eye_like(n: &Node) -> Result<Value> {
    let (x, [rows, columns]) = n.ranked(0)?;
    n.eye(rows, columns, n.int("k", 0)?, n.element_type("dtype", n.dtype(x))?)
}

fn one_hot(n: &Node) -> Result<Value> {
    let (indices, values) = (n.convert(n.input(0)?, DType::I64)?, n.input(2)?);
    let depth = n.size_of(n.convert(n.input(1)?, DType::I64)?)?;
    let rank = n.rank(indices) + 1;
    let axis = n.axis("axis", -1, rank)?;
    let wrapped =
        if n.opset() < 11 { indices } else { n.where_(n.less(indices, 0)?, n.add(indices, &depth)?, indices)? };
    let hot = n.equal(n.expand_dims(wrapped, [axis])?, positions(n, &depth, axis, rank)?)?;
    n.where_(hot, n.select(values, 0, 1)?, n.select(values, 0, 0)?)
}

fn range(n: &Node) -> Result<Value> {
    let (start, limit, delta) = (n.input(0)?, n.input(1)?, n.input(2)?);
    let count = if n.dtype(start).is_float() {
        let number = |value| n.float_of(value);
        let count = ((number(limit)? - number(start)?) / number(delta)?).ceil();
        ensure!(count.is_finite(), Graph, "the range has no end");
        Int::from(count as i64)
    } else {
        let step = n.int_of(delta)?;
        ensure!(step != 0, Graph, "the range has a step of 0");
        ((n.size_of(limit)? - n.size_of(start)?) * step.signum()).ceil_div(step.saturating_abs())
    };
    let operand = |value| widen(n, as_scalar(n, value)?);
    cast_like(n, n.arange(operand(start)?, operand(delta)?, count.maximum(0))?, start)
}

/// The diagonal stays an operand, so that no program is specialised on it.
fn trilu(n: &Node) -> Result<Value> {
    let (x, shape) = n.at_least(0, 2)?;
    let diagonal = n.optional(1)?.map_or(Ok(n.scalar(0i64)), |diagonal| as_scalar(n, diagonal))?;
    let offsets = n.subtract(n.iota(&shape[shape.len() - 1])?, positions(n, &shape[shape.len() - 2], 0, 2)?)?;
    let kept = if n.flag("upper", true)? { n.less_equal(diagonal, offsets)? } else { n.less_equal(offsets, diagonal)? };
    n.where_(kept, x, false)
}
