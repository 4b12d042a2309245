//! Indexing by data. `gather` and `scatter` address the same elements, and every other form is one of them between
//! views. Each index is checked as it is used.

use tenlift_graph::Mode;

use super::scan::delayed;
use super::view::axis_or_flattened;
use crate::prelude::*;

/// The operand `indices`, which must hold integers.
pub(crate) fn indices(b: &Builder, call: &Call) -> Result<Value> {
    let indices = call.value("indices");
    ensure!(b.dtype(indices).is_integer(), Graph, "`indices` must be integers, not {}", b.dtype(indices));
    Ok(indices)
}

/// The type of the elements that the indices address. It counts `axis` and `batch_dims` from the front.
pub(crate) fn gather_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let (source, indices) = (b.type_of(call.operand(0)), b.shape(indices(b, call)?));
    let (given, rank) = (call.int("batch_dims"), indices.len() as i64);
    ensure!((-rank..=rank).contains(&given), Graph, "`batch_dims` is {given}, but `indices` has rank {rank}");
    let batch = if given < 0 { given + rank } else { given };
    let axis = wrap_axis(if call.has("axis") { call.int("axis") } else { batch }, source.rank())?;
    let batch = batch as usize;
    ensure!(batch <= axis, Graph, "`batch_dims` is {batch}, which is more than `axis`, {axis}");
    let shared = b.require_same_shape(&source.shape[..batch], &indices[..batch])?;
    call.set("axis", axis);
    call.set("batch_dims", batch);
    let shape = [&shared, &source.shape[batch..axis], &indices[batch..], &source.shape[axis + 1..]].concat();
    Ok(Type { shape, ..source })
}

/// The index into the first operand of the element at `index` among those that are addressed.
fn addressed(call: &Call<Array<'_>>, index: &[Int]) -> Vec<Int> {
    let (indices, axis, batch) = (call.value("indices"), call.axis("axis"), call.axis("batch_dims"));
    let (size, end) = (call.operand(0).shape().swap_remove(axis), axis + indices.rank() - batch);
    let position = indices.at([&index[..batch], &index[axis..end]].concat());
    let position = position.checked_index(&size, &format!("index out of range for an axis of size {size}"));
    [&index[..axis], &[position], &index[end..]].concat()
}

pub(crate) fn gather_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    loops.compute(call.name(), &result.shape, |index| call.value("params").at(addressed(call, index)))
}

pub(crate) fn gather_transpose(b: &Builder, call: &Call, _: &[bool], cotangent: Value) -> Result<Tangents> {
    Ok(vec![Some(scatter_as(b, call, zeros_like(b, call.value("params"))?, cotangent, "add")?), None])
}

/// Always one `gather`. What the batch shares is not repeated where that can be helped, since its gradient would then
/// be scattered once for each member.
pub(crate) fn gather_batch(b: &Builder, call: &Call, batched: &[bool], size: &Int) -> Result<Values> {
    let (params, indices) = (call.value("params"), call.value("indices"));
    let (axis, batch) = (call.axis("axis"), call.axis("batch_dims"));
    only(match batched {
        [false, _] => b.moveaxis(b.gather(params, b.moveaxis(indices, 0, batch)?, axis, batch)?, axis, 0),
        [_, false] if batch == 0 => b.gather(params, indices, axis + 1, 0),
        _ => b.gather(params, with_batch(b, indices, batched[1], size)?, axis + 1, batch + 1),
    })
}

/// `gather` with the indices and axes of `call`.
fn gather_as(b: &Builder, call: &Call, params: Value) -> Result<Value> {
    b.gather(params, call.value("indices"), call.arg("axis"), call.axis("batch_dims"))
}

/// `scatter` with the indices and axes of `call`.
fn scatter_as(b: &Builder, call: &Call, x: Value, updates: Value, reduce: &str) -> Result<Value> {
    b.scatter(x, call.value("indices"), updates, call.arg("axis"), call.axis("batch_dims"), reduce)
}

pub(crate) fn scatter_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let (needed, given) = (gather_shape(b, call)?.shape, b.shape(call.value("updates")));
    ensure!(b.require_same_shape(&needed, &given).is_ok(), Graph, "`updates` must have the shape {needed:?}");
    Ok(b.type_of(call.value("x")))
}

fn combiner(reduce: &str) -> Option<ReduceOp> {
    match reduce {
        "add" | "mean" => Some(ReduceOp::Add),
        "multiply" => Some(ReduceOp::Mul),
        "min" => Some(ReduceOp::Min),
        "max" => Some(ReduceOp::Max),
        _ => None,
    }
}

/// The axes before `axis` are independent. Within them updates are applied in order, so the result is deterministic.
pub(crate) fn scatter_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    let (x, updates, axis) = (call.value("x"), call.value("updates"), call.axis("axis"));
    let op = combiner(call.string("reduce"));
    let dtype = op.map_or(x.dtype(), |_| x.dtype().computed_as());
    let output = loops.update(call.name(), (x, dtype), &result.shape[..axis], |output, outer| {
        loops.for_each("k", &updates.shape()[axis..], |inner| {
            let index: Vec<Int> = [outer, inner].concat();
            match op {
                Some(op) => output.accumulate(op, addressed(call, &index), updates.at(&index)),
                None => output.store(addressed(call, &index), updates.at(&index)),
            }
        });
    });
    rounded(output, result.dtype)
}

pub(crate) fn scatter_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let (x, updates, reduce) = (call.value("x"), call.value("updates"), call.string("reduce"));
    let present = |tangent: Option<Value>, of| tangent.map_or_else(|| zeros_like(b, of), Ok);
    let tangents = [present(tangents[0], x)?, present(tangents[2], updates)?];
    if matches!(reduce, "replace" | "add") {
        return Ok(vec![Some(scatter_as(b, call, tangents[0], tangents[1], reduce)?)]);
    }
    // The terms of the old value and of the updates, combined at each element of the result.
    let combine = |reduce, term: &dyn Fn(usize) -> Result<Value>| scatter_as(b, call, term(0)?, term(1)?, reduce);
    let both = |each: &dyn Fn(usize) -> Result<Value>| Ok::<_, tenlift_core::Error>([each(0)?, each(1)?]);
    let (values, wide) = ([x, updates], b.dtype(x).computed_as());
    let (wide_values, tangents) = (both(&|side| widened(b, values[side]))?, both(&|side| widened(b, tangents[side]))?);
    if reduce != "multiply" {
        // The elements of a tie share the gradient evenly.
        let results = [call.result(), gather_as(b, call, call.result())?];
        let chosen = both(&|side| b.convert(b.equal(values[side], results[side])?, wide))?;
        let total = combine("add", &|side| b.multiply(tangents[side], chosen[side]))?;
        return Ok(vec![Some(b.divide(total, combine("add", &|side| Ok(chosen[side]))?)?)]);
    }
    // The product is that of the factors that are zero times that of the others, and only the others are divided by.
    let zero = both(&|side| b.equal(values[side], 0))?;
    let others = both(&|side| b.where_(zero[side], 1, wide_values[side]))?;
    let relative = combine("add", &|side| b.where_(zero[side], 0, b.divide(tangents[side], others[side])?))?;
    let [old, new] = both(&|side| b.where_(zero[side], wide_values[side], 1))?;
    let [old_tangent, new_tangent] = both(&|side| b.where_(zero[side], tangents[side], 0))?;
    let product = scatter_as(b, call, expanded(b, like(b, old, 1), &b.shape(x))?, new, "multiply")?;
    let terms = b.multiply(new_tangent, product_of_others(b, call, new)?)?;
    let product_tangent = scatter_as(b, call, zeros_like(b, old)?, terms, "add")?;
    let through_old = b.multiply(b.add(b.multiply(relative, old)?, old_tangent)?, product)?;
    let factor = b.add(through_old, b.multiply(old, product_tangent)?)?;
    Ok(vec![Some(b.multiply(factor, combine("multiply", &|side| Ok(others[side]))?)?)])
}

/// For each update of a `scatter`, the product of the other `factors` that go to its place. They are all 0 or 1, so
/// counting zeros gives it. Only its derivative, which a second derivative of the `scatter` asks for, needs a sort.
fn product_of_others(b: &Builder, call: &Call, factors: Value) -> Result<Value> {
    let ty = b.type_of(factors);
    let body = b.subgraph(std::slice::from_ref(&ty), |given| {
        let zeros = b.convert(b.equal(given[0], 0)?, DType::I64)?;
        let counts = scatter_as(b, call, b.full(b.shape(call.value("x")), 0, NONE)?, zeros, "add")?;
        only(b.convert(b.equal(gather_as(b, call, counts)?, zeros)?, ty.dtype))
    })?;
    let rule = b.subgraph(&vec![ty.clone(); 3], |given| only(others_tangent(b, call, given[0], given[2])))?;
    Ok(b.custom_node(&[factors], body, rule, Mode::Forward)?[0])
}

/// Sorting by index makes a run of the updates to each place. The product of the others is then that of those before
/// in the run times that of those after, and each is a recurrence that starts afresh with each run.
fn others_tangent(b: &Builder, call: &Call, factors: Value, tangent: Value) -> Result<Value> {
    let (indices, axis, batch) = (call.value("indices"), call.axis("axis"), call.axis("batch_dims"));
    let count: Int = b.shape(indices)[batch..].iter().product();
    let shape = replaced(&b.shape(call.value("x")), axis, count.clone());
    // Keys start at 1, so that none equals the zero that `delayed` moves in.
    let keys = b.add(b.convert(beside_updates(b, call, indices, &[count])?, DType::I64)?, 1)?;
    let order = b.argsort(keys, axis, false, NONE)?;
    let sorted = |x| b.take_along_axis(reshaped(b, x, &shape)?, order, axis);
    let (keys, values, tangent) = (b.take_along_axis(keys, order, axis)?, sorted(factors)?, sorted(tangent)?);
    let running = |reverse| {
        let continues = expanded(b, b.equal(delayed(b, call, keys, reverse)?, keys)?, &shape)?;
        let previous = |x| b.where_(continues, delayed(b, call, x, reverse)?, 0);
        let recurrence = |terms| b.linear_recurrence(previous(values)?, terms, axis, reverse);
        let product = recurrence(b.where_(continues, like(b, values, 0), 1)?)?;
        Ok::<_, tenlift_core::Error>([product, recurrence(previous(b.multiply(product, tangent)?)?)?])
    };
    let ([before, before_tangent], [after, after_tangent]) = (running(false)?, running(true)?);
    let total = b.add(b.multiply(before_tangent, after)?, b.multiply(before, after_tangent)?)?;
    reshaped(b, b.take_along_axis(total, b.argsort(order, axis, false, NONE)?, axis)?, &b.shape(factors))
}

/// `each`, which has an element for each index, shaped to broadcast with updates whose indexed axes have these sizes.
fn beside_updates(b: &Builder, call: &Call, each: Value, sizes: &[Int]) -> Result<Value> {
    let (axis, batch, ones) = (call.axis("axis"), call.axis("batch_dims"), |count| vec![Int::ONE; count]);
    let after = b.rank(call.value("x")) - axis - 1;
    reshaped(b, each, &[&b.shape(each)[..batch], &ones(axis - batch), sizes, &ones(after)].concat())
}

pub(crate) fn scatter_transpose(b: &Builder, call: &Call, linear: &[bool], cotangent: Value) -> Result<Tangents> {
    let (updates, reduce) = (call.value("updates"), call.string("reduce"));
    ensure!(matches!(reduce, "replace" | "add"), Unsupported, "`scatter` with `{reduce}` is not linear");
    let taken = linear[2].then(|| gather_as(b, call, cotangent)).transpose()?;
    if reduce == "add" {
        return Ok(vec![Some(cotangent), None, taken]);
    }
    let kept = linear[0].then(|| scatter_as(b, call, cotangent, zeros_like(b, updates)?, "replace")).transpose()?;
    if b.shape(call.value("indices"))[call.axis("batch_dims")..].iter().all(|size| size.is(1)) {
        return Ok(vec![kept, None, taken]);
    }
    Ok(vec![kept, None, taken.map(|taken| b.where_(last_of_repeats(b, call)?, taken, 0)).transpose()?])
}

/// Whether each update of a `scatter` is the last to its place. It broadcasts with the updates.
fn last_of_repeats(b: &Builder, call: &Call) -> Result<Value> {
    let (indices, axis, batch) = (call.value("indices"), call.axis("axis"), call.axis("batch_dims"));
    let (x, shape) = (b.shape(call.value("x")), b.shape(indices));
    let order = expanded(b, reshaped(b, b.iota(shape[batch..].iter().product::<Int>())?, &shape[batch..])?, &shape)?;
    let places = b.full([&shape[..batch], &x[axis..=axis]].concat(), 0, NONE)?;
    let last = b.gather(b.scatter(places, indices, order, batch, batch, "replace")?, indices, batch, batch)?;
    beside_updates(b, call, b.equal(last, order)?, &shape[batch..])
}

pub(crate) fn scatter_batch(b: &Builder, call: &Call, batched: &[bool], size: &Int) -> Result<Values> {
    let (axis, batch, all) = (call.axis("axis"), call.axis("batch_dims"), all_batched(b, call, batched, size)?);
    b.reapply(all.with("axis", axis + 1).with("batch_dims", batch + 1))
}

/// `indices` as `i64`, with negative ones counted from the end of an axis of `size`.
fn wrapped(b: &Builder, indices: Value, size: &Int) -> Result<Value> {
    let wide = b.convert(indices, DType::I64)?;
    if b.dtype(indices).is_signed() { b.where_(b.less(wide, 0)?, b.add(wide, size)?, wide) } else { Ok(wide) }
}

pub(crate) fn take(b: &Builder, call: &Call) -> Result<Value> {
    let (x, axis) = axis_or_flattened(b, call, call.value("x"))?;
    b.gather(x, wrapped(b, indices(b, call)?, &b.shape(x)[axis])?, axis, 0)
}

/// `x` with `axis` moved to the end, which makes every other axis a batch axis. With no axes, it gains one.
fn lines(b: &Builder, x: Value, axis: usize) -> Result<Value> {
    if b.rank(x) == 0 { flattened(b, x) } else { b.moveaxis(x, axis, -1) }
}

/// The [`lines`] of `x` and of its wrapped indices, and the number of batch axes.
fn lines_and_indices(b: &Builder, call: &Call) -> Result<(Value, Value, usize)> {
    let (x, indices, axis) = (call.value("x"), indices(b, call)?, call.axis("axis"));
    let (rank, given) = (b.rank(x).max(1), b.rank(indices).max(1));
    ensure!(rank == given, Graph, "`indices` must have rank {rank}, as `x` has");
    let x = lines(b, x, axis)?;
    Ok((x, wrapped(b, lines(b, indices, axis)?, &b.shape(x)[rank - 1])?, rank - 1))
}

pub(crate) fn take_along_axis(b: &Builder, call: &Call) -> Result<Value> {
    let (x, indices, batch) = lines_and_indices(b, call)?;
    let shared = b.broadcast_shapes(&b.shape(x)[..batch], &b.shape(indices)[..batch])?;
    let whole = |lines| expanded(b, lines, &[&shared, &b.shape(lines)[batch..]].concat());
    let taken = b.moveaxis(b.gather(whole(x)?, whole(indices)?, batch, batch)?, -1, call.axis("axis"))?;
    if b.rank(call.value("indices")) == 0 { b.reshape(taken, Shape::new()) } else { Ok(taken) }
}

pub(crate) fn scatter_along_axis(b: &Builder, call: &Call) -> Result<Value> {
    let ((x, indices, batch), axis) = (lines_and_indices(b, call)?, call.axis("axis"));
    let updates = lines(b, expanded(b, call.value("updates"), &b.shape(call.value("indices")))?, axis)?;
    let (shape, origin) = (b.shape(indices), vec![Int::ZERO; batch + 1]);
    let mut block = cropped(b, x, &origin, &replaced(&shape, batch, b.shape(x).swap_remove(batch)))?;
    let scatter = |into, updates, reduce| b.scatter(into, indices, expanded(b, updates, &shape)?, batch, batch, reduce);
    let (reduce, include_self) = (call.string("reduce"), call.flag("include_self"));
    if let Some(op) = combiner(reduce).filter(|_| !include_self) {
        block = scatter(block, b.scalar(op.identity(b.dtype(x))), "replace")?;
    }
    block = scatter(block, updates, if reduce == "mean" { "add" } else { reduce })?;
    if reduce == "mean" {
        ensure!(b.dtype(x) != DType::Bool, Graph, "bool has no mean");
        let counts = scatter(b.full(b.shape(block), i64::from(include_self), NONE)?, b.scalar(1i64), "add")?;
        let counts = b.maximum(counts, 1)?;
        block = match b.dtype(x) {
            float if float.is_inexact() => b.divide(block, b.convert(counts, float)?)?,
            DType::U64 => b.floor_divide(block, b.convert(counts, DType::U64)?)?,
            integer => b.convert(b.floor_divide(b.convert(block, DType::I64)?, counts)?, integer)?,
        };
    }
    let whole =
        if b.shape(block) == b.shape(x) { block } else { b.update_slice(x, block, origin, vec![1; batch + 1])? };
    reshaped(b, b.moveaxis(whole, -1, axis)?, &b.shape(call.value("x")))
}

/// `x` with the axes that the coordinates address merged into one, and the position of each coordinate on that axis:
/// -1, which is out of range, if any part of it is.
fn merged(b: &Builder, call: &Call, batch: usize) -> Result<(Value, Value)> {
    let (x, coordinates) = (call.value("x"), indices(b, call)?);
    let listing = shape_of_rank(b, call, "indices", batch.saturating_add(1))?;
    let (shape, last) = (b.shape(x), listing.len() - 1);
    let end = listing[last].as_constant().map(|count| batch + count as usize).filter(|&end| end <= shape.len());
    let Some(end) = end else {
        bail!(Graph, "the last size of `indices` must be a constant number of axes of `x`, not {}", listing[last])
    };
    let (mut position, mut valid) = (b.full(&listing[..last], 0, NONE)?, b.scalar(true));
    for (part, size) in shape[batch..end].iter().enumerate() {
        let index = wrapped(b, b.select(coordinates, last, part)?, size)?;
        valid = b.logical_and(valid, b.logical_and(b.less_equal(0, index)?, b.less(index, size)?)?)?;
        position = if part == 0 { index } else { b.where_(valid, b.add(b.multiply(position, size)?, index)?, -1)? };
    }
    let merged = [&shape[..batch], &[shape[batch..end].iter().product()], &shape[end..]].concat();
    Ok((reshaped(b, x, &merged)?, position))
}

pub(crate) fn gather_nd(b: &Builder, call: &Call) -> Result<Value> {
    require_at_least(b, "batch_dims", &call.size("batch_dims"), 0)?;
    let batch = call.axis("batch_dims");
    let (x, positions) = merged(b, call, batch)?;
    b.gather(x, positions, batch, batch)
}

pub(crate) fn scatter_nd(b: &Builder, call: &Call) -> Result<Value> {
    let (x, positions) = merged(b, call, 0)?;
    let updates = expanded(b, call.value("updates"), &[&b.shape(positions), &b.shape(x)[1..]].concat())?;
    reshaped(b, b.scatter(x, positions, updates, 0, 0, call.string("reduce"))?, &b.shape(call.value("x")))
}
