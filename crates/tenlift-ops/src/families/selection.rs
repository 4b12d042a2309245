//! Ops that keep as many elements as the data says. Each counts them, makes that count a size, and from there on is an
//! op of fixed shape like any other.

use super::view::axis_or_flattened;
use crate::prelude::*;

pub(crate) fn nonzero(b: &Builder, call: &Call) -> Result<Values> {
    let (shape, flags) = (shape_of_rank(b, call, "x", 1)?, b.convert(call.value("x"), DType::Bool)?);
    if !call.has("size") {
        return b.nonzero(flags, b.size_from("count", b.sum(flags, NONE, false)?)?);
    }
    let (flags, size) = (flattened(b, flags)?, call.size("size"));
    require_at_least(b, "size", &size, 0)?;
    // Each position that is not wanted goes to one spare place at the end.
    let places = b.where_(flags, b.minimum(b.cumulative_sum(flags, 0, true, false)?, &size)?, &size)?;
    let positions = b.scatter(b.full([&size + 1], 0, NONE)?, places, b.iota(&b.shape(flags)[0])?, 0, 0, "replace")?;
    let (mut rest, mut coordinates) = (narrowed(b, positions, 0, 0, &size)?, Values::new());
    for length in shape[1..].iter().rev().map(|length| length.maximum(1)) {
        let quotient = b.trunc_divide(rest, &length)?;
        coordinates.insert(0, b.subtract(rest, b.multiply(quotient, length)?)?);
        rest = quotient;
    }
    coordinates.insert(0, rest);
    Ok(coordinates)
}

pub(crate) fn compress(b: &Builder, call: &Call) -> Result<Value> {
    let (x, condition) = (call.value("x"), call.value("condition"));
    ensure!(b.rank(condition) == 1, Graph, "`condition` must be a vector");
    let (x, axis) = if call.has("axis") { (x, wrap_axis(call.int("axis"), b.rank(x))?) } else { (flattened(b, x)?, 0) };
    b.gather(x, b.nonzero(condition, call.arg("size"))?[0], axis, 0)
}

pub(crate) fn unique_all(b: &Builder, call: &Call) -> Result<[Value; 4]> {
    let (x, axis) = axis_or_flattened(b, call, call.value("x"))?;
    let (shape, length) = (b.shape(x), b.shape(x).swap_remove(axis));
    let rows = reshaped(b, b.moveaxis(x, axis, 0)?, &[length.clone(), removed(&shape, axis).iter().product()])?;
    let (order, positions) = (row_order(b, rows)?, b.iota(&length)?);
    let previous = b.gather(order, b.maximum(b.subtract(positions, 1)?, 0)?, 0, 0)?;
    let differs = b.not_equal(b.gather(rows, order, 0, 0)?, b.gather(rows, previous, 0, 0)?)?;
    let is_first = b.logical_or(b.equal(positions, 0)?, b.any(differs, 1, false)?)?;

    let indices = b.compress(is_first, order, 0, call.arg("size"))?;
    let (count, groups) = (b.shape(indices).remove(0), b.subtract(b.cumulative_sum(is_first, 0, false, false)?, 1)?);
    let inverse = b.scatter(zeros_like(b, order)?, order, groups, 0, 0, "replace")?;
    let inverse = if call.has("axis") { inverse } else { reshaped(b, inverse, &b.shape(call.value("x")))? };
    let (zeros, ones) = (b.full([&count + 1], 0, NONE)?, b.full([&length], 1, NONE)?);
    let counts = narrowed(b, b.scatter(zeros, b.minimum(groups, &count)?, ones, 0, 0, "add")?, 0, 0, &count)?;
    Ok([b.gather(x, indices, axis, 0)?, indices, inverse, counts])
}

/// The positions that put the rows of a matrix in lexicographic order: a stable sort by each column, from the last.
fn row_order(b: &Builder, rows: Value) -> Result<Value> {
    let shape = b.shape(rows);
    if shape[1].is(1) {
        return b.argsort(flattened(b, rows)?, 0, false, NONE);
    }
    let rows = b.stop_gradient(rows)?;
    let sort = |state: &[Value]| {
        let column = b.subtract(state[1], 1)?;
        let keys = b.gather(b.gather(rows, column, 1, 0)?, state[0], 0, 0)?;
        Ok(Values::from_slice(&[b.gather(state[0], b.argsort(keys, 0, false, NONE)?, 0, 0)?, column]))
    };
    Ok(b.while_loop(&[b.iota(&shape[0])?, b.size_value(&shape[1])], |state| b.less(0, state[1]), sort)?[0])
}
