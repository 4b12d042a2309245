//! Constants, ranges and casts.

use tenlift_core::{DType, Result, Tensor, bail};
use tenlift_graph::Value;
use tenlift_graph::internal::*;
use tenlift_ops::{Ops, op};

use super::sized::steps_between;
use super::{as_scalar, cast_like, positions, widen};
use crate::file::tensors;
use crate::import::Node;
use crate::import::registry::{Entry, Rule::*};

/// These say how to round to dtypes that are refused.
const FOR_8_BIT_FLOATS: &[&str] = &["saturate", "round_mode"];

pub const OPS: &[Entry] = &[
    Entry::new("BitCast", One(bit_cast)),
    Entry::new("Cast", One(|n| n.convert(n.weight(0)?, n.element_type("to", None)?))).ignoring(FOR_8_BIT_FLOATS),
    Entry::new("CastLike", One(|n| cast_like(n, n.weight(0)?, n.input(1)?))).ignoring(FOR_8_BIT_FLOATS),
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
    let operand = |position| widen(n, as_scalar(n, n.input(position)?)?);
    let given = [operand(0)?, operand(1)?, operand(2)?];
    let count = match [whole(n, given[0])?, whole(n, given[1])?, whole(n, given[2])?] {
        [Some(start), Some(limit), Some(delta)] => steps_between(n, start, limit, delta)?,
        _ => {
            let wide = |position: usize| n.convert(given[position], DType::F64);
            let count = n.ceil(n.divide(n.subtract(wide(1)?, wide(0)?)?, wide(2)?)?)?;
            // A range with no end gets a size that passes every limit.
            n.convert(n.where_(n.isfinite(count)?, n.maximum(count, 0)?, f64::INFINITY)?, DType::I64)?
        }
    };
    cast_like(n, n.arange(given[0], given[2], n.size_of(count)?)?, n.input(0)?)
}

/// An `f32` holds every whole number up to this.
const EXACT_FLOATS: i64 = 1 << 24;

/// `x`, which has no axes, as an `i64`, if it is evidently whole. Exporters cast a size to count up to it in floats.
fn whole(n: &Node, x: Value) -> Result<Option<Value>> {
    if !n.dtype(x).is_float() {
        return n.convert(x, DType::I64).map(Some);
    }
    if let Ok(known) = n.peek(x)? {
        let number = known.to_tensor(n.dtype(x))?.map_or(f64::NAN, |tensor| tensor.to_vec::<f64>()[0]);
        return Ok((number.fract() == 0.0 && number.abs() <= EXACT_FLOATS as f64).then(|| n.scalar(number as i64)));
    }
    let cast = n.inspect(|graph| graph.call(graph.producer(x)?)).filter(|call| call.op() == op::ASTYPE);
    let Some(source) = cast.map(|cast| cast.operand(0)).filter(|&source| n.dtype(source).is_integer()) else {
        return Ok(None);
    };
    let Some(size) = n.known_in(source)?.remove(0).filter(|size| !size.is_computed()) else { return Ok(None) };
    n.assume_at_most(size.maximum(-&size), EXACT_FLOATS.into(), format_args!("a float holds a size exactly"))?;
    Ok(Some(n.size_value(size)))
}

/// The diagonal stays an operand, so that no program is specialised on it.
fn trilu(n: &Node) -> Result<Value> {
    let (x, shape) = n.at_least(0, 2)?;
    let diagonal = n.optional(1)?.map_or(Ok(n.scalar(0i64)), |diagonal| as_scalar(n, diagonal))?;
    let offsets = n.subtract(n.iota(&shape[shape.len() - 1])?, positions(n, &shape[shape.len() - 2], 0, 2)?)?;
    let kept = if n.flag("upper", true)? { n.less_equal(diagonal, offsets)? } else { n.less_equal(offsets, diagonal)? };
    n.where_(kept, x, false)
}
