//! Small steps that rules of many families take. Those that add a view add none if it would change nothing.

use tenlift_core::{Element as Number, IntParts};

use crate::prelude::*;

/// An argument that is left out.
pub(crate) const NONE: Arg = Arg::None;

/// More than any size, stride or step can be. Products of a few small numbers with it do not overflow.
pub(crate) const BEYOND_ANY_SIZE: i64 = tenlift_core::limits::MAX_TENSOR_BYTES as i64;

/// `number` with the dtype of `x`, for where a bare number would promote it.
pub(crate) fn like(b: &Builder, x: Value, number: impl Number) -> Value {
    b.scalar(Scalar::of(b.dtype(x), number))
}

/// `x` as `f32` if it is a half.
pub(crate) fn widened(b: &Builder, x: Value) -> Result<Value> {
    b.convert(x, b.dtype(x).computed_as())
}

/// `x * factor`.
pub(crate) fn scaled(b: &Builder, x: Value, factor: f64) -> Result<Value> {
    if factor == 1.0 { Ok(x) } else { b.multiply(x, factor) }
}

/// `x` in another shape.
pub fn reshaped(b: &Builder, x: Value, shape: &[Int]) -> Result<Value> {
    if b.shape(x) == shape { Ok(x) } else { b.reshape(x, shape) }
}

/// `x` broadcast to `shape`.
pub fn expanded(b: &Builder, x: Value, shape: &[Int]) -> Result<Value> {
    if b.shape(x) == shape { Ok(x) } else { b.broadcast_to(x, shape) }
}

/// `x` with its axes in another order.
pub(crate) fn permuted(b: &Builder, x: Value, axes: &[usize]) -> Result<Value> {
    if axes.is_sorted() { Ok(x) } else { b.permute_dims(x, axes) }
}

/// The block of `x` that has this first corner and shape.
pub(crate) fn cropped(b: &Builder, x: Value, starts: &[Int], shape: &[Int]) -> Result<Value> {
    let whole = b.shape(x) == shape && starts.iter().all(|start| start.is(0));
    if whole { Ok(x) } else { b.strided_slice(x, starts, shape, vec![1; shape.len()]) }
}

/// `count` positions of one axis of `x`, from `start`.
pub(crate) fn narrowed(b: &Builder, x: Value, axis: usize, start: impl Into<Int>, count: &Int) -> Result<Value> {
    let starts = replaced(&vec![Int::ZERO; b.rank(x)], axis, start.into());
    cropped(b, x, &starts, &replaced(&b.shape(x), axis, count.clone()))
}

/// `x` as a vector.
pub(crate) fn flattened(b: &Builder, x: Value) -> Result<Value> {
    reshaped(b, x, &[b.type_of(x).elements()])
}

/// `x` with `count` more axes of size 1 at the end, so that it broadcasts along an earlier axis.
pub fn with_trailing_axes(b: &Builder, x: Value, count: usize) -> Result<Value> {
    reshaped(b, x, &[b.shape(x), vec![Int::ONE; count]].concat())
}

/// `items` with one of them replaced.
pub(crate) fn replaced<T: Clone>(items: &[T], position: usize, item: T) -> Vec<T> {
    [&items[..position], &[item], &items[position + 1..]].concat()
}

/// `items` with one more.
pub(crate) fn inserted<T: Clone>(items: &[T], position: usize, item: T) -> Vec<T> {
    [&items[..position], &[item], &items[position..]].concat()
}

/// `items` with one fewer.
pub(crate) fn removed<T: Clone>(items: &[T], position: usize) -> Vec<T> {
    [&items[..position], &items[position + 1..]].concat()
}

/// `axis` counted from the front of `rank` axes.
pub(crate) fn wrap_axis(axis: i64, rank: usize) -> Result<usize> {
    let count = rank as i64;
    ensure!((-count..count).contains(&axis), Graph, "axis {axis} is out of range for rank {rank}");
    Ok(axis.rem_euclid(count) as usize)
}

/// The shape of the operand `name`, which must have at least `rank` axes.
pub(crate) fn shape_of_rank(b: &Builder, call: &Call, name: &str, rank: usize) -> Result<Shape> {
    let shape = b.shape(call.value(name));
    ensure!(shape.len() >= rank, Graph, "`{name}` must have rank {rank} or more, not {}", shape.len());
    Ok(shape)
}

/// The attribute `axis` and the size of that axis of `x`, for an op that means nothing without one.
pub(crate) fn axis_and_size(b: &Builder, call: &Call) -> Result<(usize, Int)> {
    let axis = call.axis("axis");
    Ok((axis, shape_of_rank(b, call, "x", 1)?.swap_remove(axis)))
}

/// The attribute `axis`, or every axis of `x` if that is absent.
pub(crate) fn axes_or_all(b: &Builder, call: &Call) -> Vec<usize> {
    if call.has("axis") { call.axes("axis") } else { (0..b.rank(call.value("x"))).collect() }
}

/// Requires that `size`, which comes from the attribute `name`, is `least` or more.
pub(crate) fn require_at_least(b: &Builder, name: &str, size: &Int, least: i64) -> Result<()> {
    ensure!(b.require_at_most(&least.into(), size).is_ok(), Graph, "`{name}` must be at least {least}, not {size}");
    Ok(())
}

/// The attribute `name`, whose entries must be `least` or more.
pub(crate) fn sizes_at_least(b: &Builder, call: &Call, name: &str, least: i64) -> Result<Shape> {
    let sizes = call.sizes(name);
    sizes.iter().try_for_each(|size| require_at_least(b, name, size, least))?;
    Ok(sizes)
}

/// `size / parts`, which must leave no remainder.
pub(crate) fn divided(b: &Builder, size: &Int, parts: &Int) -> Result<Int> {
    let quotient = size.exact_div(parts).unwrap_or_else(|| size / parts);
    let exact = b.require_equal(size, &(&quotient * parts)).is_ok();
    ensure!(exact, Graph, "the size {size} is not a multiple of {parts}");
    Ok(quotient)
}

/// The shape rule of an op that gives a position for each element of `x`.
pub(crate) fn positions_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    Ok(Type { dtype: DType::I64, shape: b.shape(call.value("x")) })
}

/// Whether an axis of `size` is broadcast to `onto` at some calls and not at others, by the same code.
pub(crate) fn may_stretch(size: &Int, onto: &Int) -> bool {
    size != onto && !size.is(1) && (size.is_computed() || onto.is_computed()) && size.may_be_one()
}

/// The index into a tensor of `shape` for `index` into the first axes of its broadcast, which has the shape `onto`.
pub(crate) fn broadcast_index(shape: &[Int], onto: &[Int], index: &[Int]) -> Vec<Int> {
    let aligned = shape.iter().zip(onto.iter().zip(index).skip(index.len() - shape.len()));
    let each = |(size, (onto, index)): (&Int, (&Int, &Int))| match size.is(1) {
        true => Int::ZERO,
        false if may_stretch(size, onto) => index * (size - 1).minimum(1),
        false => index.clone(),
    };
    aligned.map(each).collect()
}

/// `total` as `dtype`: the nest that rounds a half once it has been accumulated in `f32`.
pub(crate) fn rounded(total: Array<'_>, dtype: DType) -> Array<'_> {
    if total.dtype() == dtype {
        return total;
    }
    total.builder().compute(&total.name(), &total.shape(), |index| total.at(index).cast(dtype))
}

/// The nest in which `body` writes each line of the result along the attribute `axis`. It is given the result, the
/// length of the line, and the index of each position on it. A tensor with no axes is one line of length 1.
pub(crate) fn each_line<'b>(
    loops: &'b Loops,
    call: &Call<Array<'b>>,
    result: &Type,
    body: impl FnOnce(Array<'b>, &Int, &dyn Fn(&Int) -> Vec<Int>),
) -> Array<'b> {
    let (output, axis) = (loops.buffer(call.name(), result.dtype.real(), &result.as_pairs().shape), call.axis("axis"));
    match result.shape.get(axis) {
        Some(length) => loops.opaque(&[output], &removed(&result.shape, axis), |line| {
            body(output, length, &|position| inserted(line, axis, position.clone()))
        }),
        None => loops.opaque(&[output], &[], |_| body(output, &Int::ONE, &|_| Vec::new())),
    }
    output
}

/// The type of a position among the elements of `shape`: `i32`, which is quicker, if that surely holds their number.
pub(crate) fn index_dtype(shape: &[Int]) -> DType {
    let count = shape.iter().product::<Int>().as_constant();
    if count.is_some_and(|count| count <= i32::MAX.into()) { DType::I32 } else { DType::I64 }
}

/// The elements of a long line that one thread takes at a time: some microseconds of work.
pub(crate) const LINE_BLOCK: i64 = 1 << 14;

/// Whether the lines of `shape` along `axis` are too few to share among threads, and may be long enough to cut.
pub(crate) fn has_few_long_lines(shape: &[Int], axis: usize) -> bool {
    const FEWEST_SHARED_LINES: i64 = 8;
    shape.get(axis).is_some_and(|length| {
        let lines = removed(shape, axis).iter().product::<Int>().as_constant();
        lines.is_some_and(|lines| lines < FEWEST_SHARED_LINES)
            && length.as_constant().is_none_or(|length| length > 2 * LINE_BLOCK)
    })
}

/// Zeros of the type of `x`.
pub(crate) fn zeros_like(b: &Builder, x: Value) -> Result<Value> {
    expanded(b, like(b, x, 0), &b.shape(x))
}

/// The result of a batching rule that gives one value.
pub(crate) fn only(result: Result<Value>) -> Result<Values> {
    result.map(|value| Values::from_slice(&[value]))
}

/// `x` with the batch as its first axis, whether or not it is `batched` already.
pub(crate) fn with_batch(b: &Builder, x: Value, batched: bool, size: &Int) -> Result<Value> {
    if batched { Ok(x) } else { b.broadcast_to(x, inserted(&b.shape(x), 0, size.clone())) }
}

/// The call with the batch on every operand.
pub(crate) fn all_batched(b: &Builder, call: &Call, batched: &[bool], size: &Int) -> Result<Call> {
    let operands = call.operands().into_iter().zip(batched).map(|(x, &batched)| with_batch(b, x, batched, size));
    Ok(call.with_operands(&operands.collect::<Result<Values>>()?))
}

/// The batching rule of an op whose operands all start with the same batch axes, of any number.
pub(crate) fn leading_batch(b: &Builder, call: &Call, batched: &[bool], size: &Int) -> Result<Values> {
    b.reapply(all_batched(b, call, batched, size)?)
}

/// A batched `x` with axes of size 1 after the batch, so that it has `rank` axes in all.
pub(crate) fn aligned(b: &Builder, x: Value, rank: usize) -> Result<Value> {
    let shape = b.shape(x);
    reshaped(b, x, &[&shape[..1], &vec![Int::ONE; rank.saturating_sub(shape.len())], &shape[1..]].concat())
}

/// The batching rule of an op that works along the attribute `axis` of all its operands.
pub(crate) fn along_axis_batch(b: &Builder, call: &Call, batched: &[bool], size: &Int) -> Result<Values> {
    let call = all_batched(b, call, batched, size)?.with("axis", call.axis("axis") + 1);
    if b.rank(call.operand(0)) > 1 {
        return b.reapply(call);
    }
    let lines = call.operands().into_iter().map(|x| with_trailing_axes(b, x, 1)).collect::<Result<Values>>()?;
    only(b.reshape(b.reapply(call.with_operands(&lines))?[0], size))
}

/// The sum of the terms that are present, if any is.
pub(crate) fn sum_of(b: &Builder, terms: [Option<Value>; 2]) -> Result<Option<Value>> {
    match terms {
        [Some(first), Some(second)] => b.add(first, second).map(Some),
        [first, second] => Ok(first.or(second)),
    }
}
