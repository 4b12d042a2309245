//! Ops that keep as many elements as the data says.

use tenlift_core::{DType, Int, Result};
use tenlift_graph::{Value, Values};
use tenlift_ops::Ops;

use super::{as_scalar, positions, widen};
use crate::import::Node;
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("Compress", One(compress)),
    Entry::new("NonMaxSuppression", One(non_max_suppression)),
    Entry::new("NonZero", One(non_zero)),
    Entry::new("Unique", Many(unique)),
];

/// For each axis, the coordinates of the elements of `x` that are not zero. If `x` is known, so is their number.
fn coordinates(n: &Node, x: Value) -> Result<Values> {
    let flags = n.convert(x, DType::Bool)?;
    let count = n.peek(flags)?.ok().map(|known| known.count_nonzero());
    let coordinates = n.nonzero(flags, count)?;
    n.sized_by(coordinates[0], flags).map(|()| coordinates)
}

fn compress(n: &Node) -> Result<Value> {
    let axis = n.has("axis").then(|| n.int("axis", None)).transpose()?;
    n.take(n.input(0)?, coordinates(n, n.ranked::<1>(1)?.0)?[0], axis)
}

fn non_zero(n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    if n.rank(x) > 0 {
        return n.stack(coordinates(n, x)?, 0);
    }
    n.full([Int::ZERO, n.shape(coordinates(n, n.expand_dims(x, [0])?)?[0]).remove(0)], 0, DType::I64)
}

fn unique(n: &Node) -> Result<Values> {
    let (x, axis) = (n.input(0)?, n.has("axis").then(|| n.int("axis", None)).transpose()?);
    let [values, firsts, inverse, counts] = n.unique_all(x, axis, None::<i64>)?;
    let inverse = n.reshape(inverse, [n.type_of(inverse).elements()])?;
    if n.flag("sorted", true)? {
        return Ok([values, firsts, inverse, counts].into());
    }
    let order = n.argsort(firsts, 0, false, None::<i64>)?;
    let (places, ordered) = (n.argsort(order, 0, false, None::<i64>)?, |x, axis| n.gather(x, order, axis, 0));
    Ok([
        ordered(values, axis.unwrap_or(0))?,
        ordered(firsts, 0)?,
        n.gather(places, inverse, 0, 0)?,
        ordered(counts, 0)?,
    ]
    .into())
}

/// The least and the greatest coordinate of each box on one axis of the image, and then those on the other.
fn edges(n: &Node, boxes: Value) -> Result<[Value; 4]> {
    let is_centred = n.switch("center_point_box", false)?;
    let on_axis = |axis: usize| {
        let (first, second) = (n.select(boxes, -1, axis)?, n.select(boxes, -1, axis + 2)?);
        let half = n.multiply(second, 0.5)?;
        Ok::<_, tenlift_core::Error>(match is_centred {
            true => [n.subtract(first, half)?, n.add(first, half)?],
            false => [n.minimum(first, second)?, n.maximum(first, second)?],
        })
    };
    let (down, across) = (on_axis(0)?, on_axis(1)?);
    Ok([down[0], down[1], across[0], across[1]])
}

/// The area that two boxes share, over the area that they cover.
fn overlap(n: &Node, a: &[Value], b: &[Value]) -> Result<Value> {
    let area = |edges: &[Value]| n.multiply(n.subtract(edges[1], edges[0])?, n.subtract(edges[3], edges[2])?);
    let common = |at: usize| n.maximum(n.subtract(n.minimum(a[at + 1], b[at + 1])?, n.maximum(a[at], b[at])?)?, 0);
    let shared = n.multiply(common(0)?, common(2)?)?;
    n.divide(shared, n.subtract(n.add(area(a)?, area(b)?)?, shared)?)
}

/// Each class of each item has a row with just the boxes that pass the threshold on scores. In each round of a loop,
/// every row picks the best box that it has left, and drops those which overlap that too much.
fn non_max_suppression(n: &Node) -> Result<Value> {
    let ((boxes, shape), (scores, [items, classes, count])) = (n.ranked::<3>(0)?, n.ranked(1)?);
    n.require_same_shape(&shape, &[items.clone(), count.clone(), 4.into()])?;
    let setting = |position| n.optional(position)?.map(|value| as_scalar(n, value)).transpose();
    let (most, tolerated) =
        (setting(2)?.unwrap_or_else(|| n.scalar(0i64)), setting(3)?.unwrap_or_else(|| n.scalar(0f32)));
    let passes = match setting(4)? {
        Some(threshold) => n.less(threshold, scores)?,
        None => n.full(n.shape(scores), true, DType::Bool)?,
    };
    let passed = n.sum(passes, [2], true)?;
    let widest = n.maximum(n.max(passed, None::<i64>, false, true)?, 0)?;
    let sizes = n.sizes_of(n.stack([widest, n.clip(most, 0, widest)?], 0)?)?;
    let (width, rounds, rows) = (&sizes[0], &sizes[1], |size: Int| [items.clone(), classes.clone(), size]);
    // The boxes that do not pass all go to a spare place at the end.
    let places = n.where_(passes, n.cumulative_sum(passes, 2, true, false)?, width)?;
    let numbers = n.broadcast_to(n.iota(&count)?, n.shape(places))?;
    let numbers = n.scatter(n.full(rows(width + 1), 0, DType::I64)?, places, numbers, 2, 2, "replace")?;
    let (numbers, columns) = (super::narrow(n, numbers, 2, 0, width)?, positions(n, width, 2, 3)?);
    let (scores, edges) = (n.gather(scores, numbers, 2, 2)?, edges(n, n.gather(widen(n, boxes)?, numbers, 1, 1)?)?);

    let goes_on = |state: &[Value]| n.logical_and(n.less(state[0], rounds)?, n.any(state[1], None::<i64>, false)?);
    let round = |state: &[Value]| {
        let (step, left, picks) = (state[0], state[1], state[2]);
        let top = n.max(n.where_(left, scores, f64::NEG_INFINITY)?, [2], true, true)?;
        let leads = n.logical_and(left, n.logical_not(n.less(scores, top)?)?)?;
        let best = n.min(n.where_(leads, columns, width)?, [2], true, true)?;
        let of_best = |x| n.gather(x, n.minimum(best, width - 1)?, 2, 2);
        let picked: Values = edges.into_iter().map(of_best).collect::<Result<_>>()?;
        let dropped = n.logical_or(n.equal(columns, best)?, n.less(tolerated, overlap(n, &edges, &picked)?)?)?;
        let pick = n.squeeze(n.where_(n.less(best, width)?, of_best(numbers)?, -1)?, [2])?;
        let picks = n.scatter(picks, step, pick, 2, 0, "replace")?;
        Ok(Values::from_slice(&[n.add(step, 1)?, n.logical_and(left, n.logical_not(dropped)?)?, picks]))
    };
    let first = [n.scalar(0i64), n.less(columns, passed)?, n.full(rows(rounds.clone()), -1, DType::I64)?];
    let picks = n.while_loop(&first, goes_on, round)?[2];
    let found = n.nonzero(n.less_equal(0, picks)?, None::<i64>)?;
    n.stack([found[0], found[1], n.gather_nd(picks, n.stack(&found[..], 1)?, 0)?], 1)
}
