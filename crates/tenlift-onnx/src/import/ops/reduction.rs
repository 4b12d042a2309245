//! Reductions and running reductions. Unlike ours, they keep the dtype, and all are defined over an empty axis.

use tenlift_core::{DType, Int, Result};
use tenlift_graph::internal::*;
use tenlift_graph::{OpId, Value, args};
use tenlift_ops::{Ops, op};

use super::shape::listed_axes;
use super::{cast_like, widen};
use crate::import::Node;
use crate::import::node::wrap_axis;
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("ArgMax", One(|n| position_of(n, op::ARGMAX))),
    Entry::new("ArgMin", One(|n| position_of(n, op::ARGMIN))),
    Entry::new("CumProd", One(|n| running(n, op::CUMULATIVE_PROD))),
    Entry::new("CumSum", One(|n| running(n, op::CUMULATIVE_SUM))),
    Entry::new("LogCumSumExp", One(log_cum_sum_exp)),
    Entry::new("ReduceL1", One(|n| reduce(n, |x, over| over(op::SUM, n.abs(x)?)))),
    Entry::new("ReduceL2", One(|n| reduce(n, |x, over| n.sqrt(over(op::SUM, n.square(as_float(n, x)?)?)?)))),
    Entry::new("ReduceLogSum", One(|n| reduce(n, |x, over| n.log(over(op::SUM, as_float(n, x)?)?)))),
    Entry::new("ReduceLogSumExp", One(|n| reduce(n, |x, over| over(op::LOGSUMEXP, as_float(n, x)?)))),
    Entry::new("ReduceMax", One(|n| reduce(n, |x, over| over(op::MAX, x)))),
    Entry::new("ReduceMean", One(|n| reduce(n, |x, over| over(op::MEAN, as_float(n, x)?)))),
    Entry::new("ReduceMin", One(|n| reduce(n, |x, over| over(op::MIN, x)))),
    Entry::new("ReduceProd", One(|n| reduce(n, |x, over| over(op::PROD, x)))),
    Entry::new("ReduceSum", One(|n| reduce(n, |x, over| over(op::SUM, x)))),
    Entry::new("ReduceSumSquare", One(|n| reduce(n, |x, over| over(op::SUM, n.square(widen(n, x)?)?)))),
];

fn as_float(n: &Node, x: Value) -> Result<Value> {
    if n.dtype(x).is_float() { widen(n, x) } else { n.convert(x, DType::F64) }
}

/// Applies one of our reductions over the node's axes.
type Over<'a> = &'a dyn Fn(OpId, Value) -> Result<Value>;

fn reduce(n: &Node, body: impl Fn(Value, Over) -> Result<Value>) -> Result<Value> {
    let (x, shape) = n.at_least(0, 0)?;
    let none_by_default = n.flag("noop_with_empty_axes", false)?;
    let axes = match n.ints_from(1, "axes")?.filter(|axes| !axes.is_empty()) {
        Some(axes) => listed_axes(Some(&axes), axes.len(), shape.len())?,
        None if none_by_default => Vec::new(),
        None => (0..shape.len()).collect(),
    };
    let keep = n.flag("keepdims", true)?;
    let over = |op: OpId, x: Value| match op {
        _ if axes.is_empty() => Ok(x),
        op::MAX | op::MIN => n.apply_one(op, args![x, &axes[..], keep, true]),
        _ => n.apply_one(op, args![x, &axes[..], keep]),
    };
    cast_like(n, body(x, &over)?, x)
}

fn position_of(n: &Node, op: OpId) -> Result<Value> {
    let (x, shape) = n.at_least(0, 1)?;
    let (axis, keep) = (n.axis("axis", 0, shape.len())?, n.flag("keepdims", true)?);
    if !n.flag("select_last_index", false)? {
        return n.apply_one(op, args![x, axis, keep]);
    }
    n.subtract(&shape[axis] - 1, n.apply_one(op, args![n.flip(x, [axis])?, axis, keep])?)
}

fn running(n: &Node, op: OpId) -> Result<Value> {
    let x = n.input(0)?;
    let axis = wrap_axis(n.int_of(n.input(1)?)?, n.rank(x))?;
    cast_like(n, n.apply_one(op, args![x, axis, n.flag("exclusive", false)?, n.flag("reverse", false)?])?, x)
}

/// The running sum is kept relative to the running maximum, and rescaled whenever that rises.
fn log_cum_sum_exp(n: &Node) -> Result<Value> {
    let (input, shape) = n.at_least(0, 1)?;
    let (x, axis) = (widen(n, input)?, n.axis("axis", 0, shape.len())?);
    if shape.iter().any(|size: &Int| size.is(0)) {
        return Ok(input);
    }
    let peak = n.cumulative_max(x, axis)?[0];
    let finite = n.isfinite(peak)?;
    let relative = |value| n.where_(finite, n.exp(n.minimum(n.subtract(value, peak)?, 0)?)?, 0);
    let decay = n.nan_to_num(relative(n.roll(peak, [1], [axis])?)?, 0.0, None::<f64>, None::<f64>)?;
    let total = n.linear_recurrence(decay, relative(x)?, axis, false)?;
    cast_like(n, n.where_(finite, n.add(peak, n.log(total)?)?, peak)?, input)
}
