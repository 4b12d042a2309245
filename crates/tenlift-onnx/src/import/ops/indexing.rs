//! Ops that read or write at positions which a tensor gives.

use tenlift_core::{DType, Result, ensure};
use tenlift_graph::internal::*;
use tenlift_graph::{Value, Values};
use tenlift_ops::Ops;

use super::{along, cast_like, narrow, positions, widen};
use crate::import::Node;
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("Gather", One(gather)),
    Entry::new("GatherElements", One(gather_elements)),
    Entry::new("GatherND", One(|n| n.gather_nd(n.input(0)?, coordinates(n)?, n.int("batch_dims", 0)?))),
    Entry::new("ReverseSequence", One(reverse_sequence)),
    Entry::new("Scatter", One(scatter_elements)),
    Entry::new("ScatterElements", One(scatter_elements)),
    Entry::new("ScatterND", One(scatter_nd)),
    Entry::new("TensorScatter", One(tensor_scatter)),
    Entry::new("TopK", Many(top_k)).ignoring(&["sorted"]),
];

/// One constant index makes a view, which costs no check at run time.
fn gather(n: &Node) -> Result<Value> {
    let (x, indices) = (n.input(0)?, n.input(1)?);
    let axis = n.axis("axis", 0, n.rank(x))?;
    match n.as_scalar(indices).filter(|index| index.dtype().is_integer()) {
        Some(index) => n.select(x, axis, index.to::<i64>()),
        None => n.take(x, indices, axis),
    }
}

/// The indices may be shorter than the data on the other axes, and do not broadcast.
fn gather_elements(n: &Node) -> Result<Value> {
    let ((mut x, shape), (indices, wanted)) = (n.at_least(0, 1)?, n.at_least(1, 1)?);
    let axis = n.axis("axis", 0, shape.len())?;
    for (other, (size, wanted)) in shape.iter().zip(&wanted).enumerate() {
        if other != axis && size != wanted {
            x = narrow(n, x, other, 0, wanted)?;
        }
    }
    n.take_along_axis(x, indices, axis)
}

/// Input 1, whose last size is a number of axes and so cannot be symbolic.
fn coordinates(n: &Node) -> Result<Value> {
    let (indices, shape) = n.at_least(1, 1)?;
    n.fixed(&shape[shape.len() - 1]).map(|_| indices)
}

/// A scatter by the node's reduction, given one that takes the data, the updates and one of our own reductions.
fn scatter(n: &Node, write: impl Fn(Value, Value, &str) -> Result<Value>) -> Result<Value> {
    let (x, updates) = (n.input(0)?, n.input(2)?);
    match n.choice("reduction", &["none", "add", "mul", "max", "min", "mean"])? {
        "none" => write(x, updates, "replace"),
        "mul" => write(x, updates, "multiply"),
        "mean" => {
            let dtype = if n.dtype(x).is_float() { n.dtype(widen(n, x)?) } else { DType::I64 };
            let total = write(n.convert(x, dtype)?, n.convert(updates, dtype)?, "add")?;
            let count = write(n.full(n.shape(x), 1, dtype)?, n.full(n.shape(updates), 1, dtype)?, "add")?;
            cast_like(n, if dtype.is_float() { n.divide(total, count)? } else { n.floor_divide(total, count)? }, x)
        }
        same => write(x, updates, same),
    }
}

fn scatter_elements(n: &Node) -> Result<Value> {
    scatter(n, |x, updates, reduce| n.scatter_along_axis(x, n.input(1)?, updates, n.int("axis", 0)?, reduce, true))
}

fn scatter_nd(n: &Node) -> Result<Value> {
    scatter(n, |x, updates, reduce| n.scatter_nd(x, coordinates(n)?, updates, reduce))
}

fn tensor_scatter(n: &Node) -> Result<Value> {
    let ((cache, shape), (update, written)) = (n.at_least(0, 2)?, n.at_least(1, 2)?);
    let (rank, axis) = (shape.len(), n.axis("axis", -2, shape.len())?);
    ensure!(axis > 0 && written.len() == rank, Graph, "the cache and the update need one rank, and a batch axis");
    let first = n.optional(2)?.map_or_else(|| n.full([&shape[0]], 0, DType::I64), Ok)?;
    let mut indices = n.add(along(n, first, 0, 2)?, n.iota(&written[axis])?)?;
    if n.choice("mode", &["linear", "circular"])? == "circular" {
        indices = n.remainder(indices, &shape[axis])?;
    }
    n.scatter(cache, indices, update, axis, 1, "replace")
}

fn top_k(n: &Node) -> Result<Values> {
    let count = n.optional(1)?.map_or_else(|| Ok(n.int("k", None)?.into()), |count| n.size_of(count))?;
    Ok(n.top_k(n.input(0)?, count, n.int("axis", -1)?, n.flag("largest", true)?)?.into_iter().collect())
}

fn reverse_sequence(n: &Node) -> Result<Value> {
    let (batch_axis, time_axis) = (n.axis("batch_axis", 1, 2)?, n.axis("time_axis", 0, 2)?);
    ensure!(batch_axis != time_axis, Graph, "the batch axis is the time axis");
    let (x, shape) = n.at_least(0, 2)?;
    let lengths = along(n, n.input(1)?, batch_axis, shape.len())?;
    let times = positions(n, &shape[time_axis], time_axis, shape.len())?;
    let mirrored = n.subtract(n.subtract(lengths, 1)?, times)?;
    n.take_along_axis(x, n.where_(n.less(times, lengths)?, mirrored, times)?, time_axis)
}
