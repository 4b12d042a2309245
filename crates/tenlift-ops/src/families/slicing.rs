//! Slicing, joining and padding. `strided_slice` reads a lattice of elements and `update_slice` writes one; all else
//! but `concat` is made of those two. Conditions are on indices, so that analyses can split loops by them.

use crate::prelude::*;

/// Checks that the lattice of `counts` elements that the call describes lies in `shape`.
fn check_lattice(b: &Builder, call: &Call, shape: &[Int], counts: &[Int]) -> Result<()> {
    let (starts, steps, rank) = (call.sizes("starts"), call.ints("steps"), shape.len());
    let complete = [starts.len(), steps.len(), counts.len()] == [rank; 3];
    ensure!(complete, Graph, "a start, a size and a step are needed for each of {rank} axes");
    for axis in 0..rank {
        let (start, count, step, size) = (&starts[axis], &counts[axis], steps[axis], &shape[axis]);
        ensure!((1..=BEYOND_ANY_SIZE as u64).contains(&step.unsigned_abs()), Graph, "{step} cannot be a step");
        let last = start + (count - 1) * step;
        let (low, high) = if step > 0 { (start, &last) } else { (&last, start) };
        let inside = || b.require_at_most(&Int::ZERO, low).and_then(|()| b.require_at_most(&(high + 1), size)).is_ok();
        ensure!(count.is(0) || inside(), Graph, "positions {low} to {high} are not all in an axis of size {size}");
    }
    Ok(())
}

pub(crate) fn strided_slice_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let (x, shape) = (b.type_of(call.value("x")), sizes_at_least(b, call, "shape", 0)?);
    check_lattice(b, call, &x.shape, &shape)?;
    Ok(Type { shape, ..x })
}

pub(crate) fn strided_slice_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    let (starts, steps) = (call.sizes("starts"), call.ints("steps"));
    loops.compute(call.name(), &result.shape, |index| {
        call.value("x").at((0..index.len()).map(|axis| &starts[axis] + &index[axis] * steps[axis]))
    })
}

pub(crate) fn strided_slice_transpose(b: &Builder, call: &Call, _: &[bool], cotangent: Value) -> Result<Tangents> {
    Ok(vec![Some(b.update_slice(zeros_like(b, call.value("x"))?, cotangent, call.arg("starts"), call.arg("steps"))?)])
}

/// The call with a lattice that takes the whole of a new first axis.
fn over_whole_batch(call: &Call) -> Call {
    call.with("starts", inserted(&call.sizes("starts"), 0, Int::ZERO))
        .with("steps", inserted(&call.ints("steps"), 0, 1))
}

pub(crate) fn strided_slice_batch(b: &Builder, call: &Call, _: &[bool], size: &Int) -> Result<Values> {
    b.reapply(over_whole_batch(call).with("shape", inserted(&call.sizes("shape"), 0, size.clone())))
}

pub(crate) fn update_slice_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let x = b.type_of(call.value("x"));
    check_lattice(b, call, &x.shape, &b.shape(call.value("update")))?;
    Ok(x)
}

pub(crate) fn update_slice_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    let (update, starts, steps) = (call.value("update"), call.sizes("starts"), call.ints("steps"));
    if call.value("x").is_replaceable() {
        return loops.update(call.name(), (call.value("x"), result.dtype), &update.shape(), |output, index| {
            let places =
                index.iter().zip(starts.iter().zip(steps.iter())).map(|(at, (start, &step))| at * step + start);
            output.store(places, update.at(index));
        });
    }
    // Any other operand would have to be copied, which costs nothing more as part of a larger kernel.
    loops.compute(call.name(), &result.shape, |index| {
        let (mut inside, mut source) = (loops.constant(true), Vec::new());
        for (axis, count) in update.shape().iter().enumerate() {
            let (distance, step) = ((&index[axis] - &starts[axis]) * steps[axis].signum(), steps[axis].abs());
            inside = inside & on_lattice(loops, &distance, count, step);
            source.push(distance / step);
        }
        inside.branch(update.at(source), call.value("x").at(index))
    })
}

pub(crate) fn update_slice_transpose(b: &Builder, call: &Call, linear: &[bool], cotangent: Value) -> Result<Tangents> {
    let (update, starts, steps) = (call.value("update"), call.arg("starts"), call.arg("steps"));
    let outside = linear[0].then(|| b.update_slice(cotangent, zeros_like(b, update)?, starts, steps));
    let inside = linear[1].then(|| b.strided_slice(cotangent, starts, b.shape(update), steps));
    Ok(vec![outside.transpose()?, inside.transpose()?])
}

pub(crate) fn update_slice_batch(b: &Builder, call: &Call, batched: &[bool], size: &Int) -> Result<Values> {
    b.reapply(over_whole_batch(&all_batched(b, call, batched, size)?))
}

/// Whether `distance` is one of the first `count` multiples of `step`.
pub(crate) fn on_lattice<'b>(loops: &'b Loops, distance: &Int, count: &Int, step: i64) -> Element<'b> {
    match count.is(0) {
        true => loops.constant(false),
        false => loops.within(distance, count * step) & loops.at_most(distance % step, 0),
    }
}

pub(crate) fn concat_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let (tensors, axis) = (call.values("tensors"), call.axis("axis"));
    let Some(mut result) = tensors.first().map(|&first| b.type_of(first)) else { bail!(Graph, "`tensors` is empty") };
    ensure!(result.rank() > 0, Graph, "tensors with no axes cannot be joined");
    for &tensor in &tensors[1..] {
        let shape = b.shape(tensor);
        ensure!(shape.len() == result.rank(), Graph, "the ranks {} and {} differ", result.rank(), shape.len());
        let others = b.require_same_shape(&removed(&result.shape, axis), &removed(&shape, axis))?;
        result.shape = inserted(&others, axis, &result.shape[axis] + &shape[axis]);
    }
    result.shape[axis] = tenlift_core::int::Ranges::default().simplify(&result.shape[axis]);
    Ok(result)
}

/// Cutting a loop at the edges of its pieces takes time with the square of their number. So many pieces are joined this
/// many at a time, and those groups are copied into place.
const PIECES_TOGETHER: usize = 16;

pub(crate) fn concat_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    /// A binary search among pieces, each with the position that it starts at.
    fn search<'b>(loops: &'b Loops, pieces: &[(Int, Array<'b>)], axis: usize, index: &[Int]) -> Element<'b> {
        if let [(start, piece)] = pieces {
            return piece.at(replaced(index, axis, &index[axis] - start));
        }
        let (low, high) = pieces.split_at(pieces.len() / 2);
        loops.less(&index[axis], &high[0].0).branch(search(loops, low, axis, index), search(loops, high, axis, index))
    }
    let (axis, mut end, mut pieces) = (call.axis("axis"), Int::ZERO, Vec::new());
    for piece in call.values("tensors").into_iter().filter(|piece| !piece.shape()[axis].is(0)) {
        pieces.push((end.clone(), piece));
        end = end + &piece.shape()[axis];
    }
    if pieces.len() <= 4 * PIECES_TOGETHER {
        return loops.compute(call.name(), &result.shape, |index| search(loops, &pieces, axis, index));
    }
    let group = |pieces: &[(Int, Array<'b>)]| {
        let (start, length) = (pieces[0].0.clone(), pieces.iter().map(|it| it.1.shape().swap_remove(axis)).sum());
        let own: Vec<_> = pieces.iter().map(|(place, piece)| (place - &start, *piece)).collect();
        (start, loops.compute(call.name(), &replaced(&result.shape, axis, length), |at| search(loops, &own, axis, at)))
    };
    let groups: Vec<_> = pieces.chunks(PIECES_TOGETHER).map(group).collect();
    let output = loops.buffer(call.name(), result.dtype, &result.shape);
    loops.opaque(&[output], &[], |_| {
        for (start, group) in groups {
            loops.for_each("j", &group.shape(), |at| output.store(replaced(at, axis, &at[axis] + start), group.at(at)));
        }
    });
    output
}

pub(crate) fn concat_transpose(b: &Builder, call: &Call, linear: &[bool], cotangent: Value) -> Result<Tangents> {
    let (axis, mut end) = (call.axis("axis"), Int::ZERO);
    let piece = |(tensor, linear): (Value, &bool)| {
        let (start, count) = (end.clone(), b.shape(tensor).swap_remove(axis));
        end = &start + &count;
        linear.then(|| narrowed(b, cotangent, axis, start, &count)).transpose()
    };
    call.values("tensors").into_iter().zip(linear).map(piece).collect()
}

/// `position`, counted from the end of an axis of `size` if it is negative.
fn from_the_end(position: &Int, size: &Int) -> Int {
    position + (-position).maximum(0).minimum(1) * size
}

/// The starts, shape and steps of the Python slice that the call describes.
fn python_slice(b: &Builder, call: &Call) -> Result<(Shape, Shape, Vec<i64>)> {
    let (shape, (axis, size)) = (b.shape(call.value("x")), axis_and_size(b, call)?);
    let step = call.int("step").clamp(-BEYOND_ANY_SIZE, BEYOND_ANY_SIZE);
    ensure!(step != 0, Graph, "`step` must not be 0");
    let (low, high) = if step > 0 { (Int::ZERO, size.clone()) } else { (Int::from(-1), &size - 1) };
    let bound = |name, default: &Int| match call.has(name).then(|| call.size(name)) {
        None => default.clone(),
        Some(bound) => match bound.as_constant() {
            Some(BEYOND_ANY_SIZE..) => high.clone(),
            Some(far) if far <= -BEYOND_ANY_SIZE => low.clone(),
            _ => from_the_end(&bound, &size).maximum(&low).minimum(&high),
        },
    };
    let (first, end) = if step > 0 { (&low, &high) } else { (&high, &low) };
    let start = bound("start", first);
    let count = ((bound("stop", end) - &start) * step.signum()).maximum(0).ceil_div(step.abs());
    let step = if count.is(0) || count.is(1) { 1 } else { step };
    let (starts, steps) = (vec![Int::ZERO; shape.len()], vec![1; shape.len()]);
    Ok((replaced(&starts, axis, start), replaced(&shape, axis, count), replaced(&steps, axis, step)))
}

pub(crate) fn slice(b: &Builder, call: &Call) -> Result<Value> {
    let (x, (starts, shape, steps)) = (call.value("x"), python_slice(b, call)?);
    if call.int("step") == 1 { cropped(b, x, &starts, &shape) } else { b.strided_slice(x, starts, shape, steps) }
}

pub(crate) fn slice_scatter(b: &Builder, call: &Call) -> Result<Value> {
    let (starts, shape, steps) = python_slice(b, call)?;
    b.update_slice(call.value("x"), expanded(b, call.value("update"), &shape)?, starts, steps)
}

pub(crate) fn select(b: &Builder, call: &Call) -> Result<Value> {
    let (index, (axis, size)) = (call.size("index"), axis_and_size(b, call)?);
    let inside = b.require_at_most(&-&size, &index).and_then(|()| b.require_at_most(&(&index + 1), &size)).is_ok();
    ensure!(inside, Graph, "index {index} is out of range for an axis of size {size}");
    b.squeeze(narrowed(b, call.value("x"), axis, from_the_end(&index, &size), &Int::ONE)?, axis)
}

pub(crate) fn split(b: &Builder, call: &Call) -> Result<Values> {
    let (sizes, (axis, size)) = (sizes_at_least(b, call, "sizes", 0)?, axis_and_size(b, call)?);
    let whole = !sizes.is_empty() && b.require_equal(&sizes.iter().sum(), &size).is_ok();
    ensure!(whole, Graph, "the sizes {sizes:?} do not add up to {size}");
    let starts = sizes.iter().scan(Int::ZERO, |end, size| Some(std::mem::replace(end, &*end + size)));
    starts.zip(&sizes).map(|(start, count)| narrowed(b, call.value("x"), axis, start, count)).collect()
}

pub(crate) fn stack(b: &Builder, call: &Call) -> Result<Value> {
    let axis = call.int("axis");
    b.concat(call.values("tensors").into_iter().map(|x| b.expand_dims(x, axis)).collect::<Result<Values>>()?, axis)
}

pub(crate) fn flip(b: &Builder, call: &Call) -> Result<Value> {
    let (x, axes) = (call.value("x"), axes_or_all(b, call));
    let shape = b.shape(x);
    let walk = |axis| if axes.contains(&axis) { (&shape[axis] - 1, -1) } else { (Int::ZERO, 1) };
    let (starts, steps): (Shape, Vec<i64>) = (0..shape.len()).map(walk).unzip();
    b.strided_slice(x, starts, shape, steps)
}

pub(crate) fn roll(b: &Builder, call: &Call) -> Result<Value> {
    let (mut x, shifts, axes) = (call.value("x"), call.sizes("shift"), call.ints("axis"));
    if !call.has("axis") {
        return reshaped(b, b.roll(flattened(b, x)?, shifts, 0)?, &b.shape(x));
    }
    ensure!(shifts.len() == axes.len() || shifts.len() == 1, Graph, "`shift` must have an entry for each axis, or one");
    for (&axis, shift) in axes.iter().zip(shifts.iter().cycle()) {
        let axis = wrap_axis(axis, b.rank(x))?;
        let size = &b.shape(x)[axis];
        let (wrapped, kept) = (shift % size, size - shift % size);
        x = b.concat([narrowed(b, x, axis, &kept, &wrapped)?, narrowed(b, x, axis, 0, &kept)?], axis)?;
    }
    Ok(x)
}

/// Extends first and crops after, so that a reflection sees the elements that the other end loses.
pub(crate) fn pad(b: &Builder, call: &Call) -> Result<Value> {
    let (x, before, after) = (call.value("x"), call.sizes("before"), call.sizes("after"));
    ensure!(before.len() == after.len(), Graph, "`before` has {} entries and `after` {}", before.len(), after.len());
    let shape = shape_of_rank(b, call, "x", before.len())?;
    let [before, after] =
        [before, after].map(|amounts| [vec![Int::ZERO; shape.len() - amounts.len()], amounts].concat());
    let each = |size: &dyn Fn(usize) -> Int| (0..shape.len()).map(size).collect::<Shape>();
    let (lead, trail) = (each(&|axis| before[axis].maximum(0)), each(&|axis| after[axis].maximum(0)));
    let extended = each(&|axis| &lead[axis] + &shape[axis] + &trail[axis]);
    let value = call.optional("value").unwrap_or_else(|| like(b, x, 0));
    ensure!(b.rank(value) == 0, Graph, "`value` must have no axes");
    let padded = match call.string("mode") {
        _ if extended == shape => x,
        "constant" => b.update_slice(b.broadcast_to(value, extended)?, x, &lead, vec![1; shape.len()])?,
        mode => (0..shape.len()).try_fold(x, |x, axis| extend(b, x, axis, &lead[axis], &trail[axis], mode))?,
    };
    let result = each(&|axis| &before[axis] + &shape[axis] + &after[axis]);
    for size in &result {
        ensure!(b.require_at_most(&Int::ZERO, size).is_ok(), Graph, "the padding leaves a size of {size}");
    }
    cropped(b, padded, &each(&|axis| &lead[axis] - &before[axis]), &result)
}

/// `x` extended along `axis` with elements of its own. Every mode repeats some period for ever.
fn extend(b: &Builder, x: Value, axis: usize, before: &Int, after: &Int, mode: &str) -> Result<Value> {
    if before.is(0) && after.is(0) {
        return Ok(x);
    }
    let size = b.shape(x).swap_remove(axis);
    ensure!(b.require_at_most(&Int::ONE, &size).is_ok(), Graph, "an empty axis cannot be padded in `{mode}` mode");
    let (leading, trailing) = match mode {
        "edge" => (narrowed(b, x, axis, 0, &Int::ONE)?, narrowed(b, x, axis, &size - 1, &Int::ONE)?),
        "reflect" if [before, after].iter().all(|it| (&size - *it).as_constant().is_some_and(|spare| spare > 0)) => {
            let mirrored = b.flip(x, axis)?;
            let ends =
                [narrowed(b, mirrored, axis, &size - before - 1, before)?, narrowed(b, mirrored, axis, 1, after)?];
            return b.concat([ends[0], x, ends[1]], axis);
        }
        "reflect" => {
            let period = b.concat([x, b.slice(x, axis, -2, 0, -1)?], axis)?;
            (period, period)
        }
        _ => (x, x),
    };
    let read = |period, start: &Int, count: &Int| {
        let length = b.shape(period).swap_remove(axis);
        let start = start % &length;
        let copies = replaced(&vec![Int::ONE; b.rank(x)], axis, (&start + count).ceil_div(&length));
        narrowed(b, b.tile(period, copies)?, axis, start, count)
    };
    b.concat([read(leading, &-before, before)?, x, read(trailing, &size, after)?], axis)
}
