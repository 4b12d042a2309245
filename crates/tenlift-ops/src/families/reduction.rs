//! Reductions. Each primitive is one naive nest; the scheduler chooses the order and blocks long sums.

use super::view::axis_or_flattened;
use crate::prelude::*;

pub(crate) fn reduction_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let (x, mut axes) = (b.type_of(call.value("x")), axes_or_all(b, call));
    axes.sort_unstable();
    call.set("axis", &axes);
    Ok(Type { shape: reduced_shape(&x.shape, &axes, call.flag("keepdims")), ..x })
}

pub(crate) fn reduced_shape(shape: &[Int], axes: &[usize], keepdims: bool) -> Shape {
    let size = |axis| if axes.contains(&axis) { keepdims.then_some(Int::ONE) } else { Some(shape[axis].clone()) };
    (0..shape.len()).filter_map(size).collect()
}

pub(crate) fn extreme_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let shape = b.shape(call.value("x"));
    for axis in axes_or_all(b, call) {
        let defined = call.flag("allow_empty") || b.require_at_most(&Int::ONE, &shape[axis]).is_ok();
        ensure!(defined, Graph, "axis {axis} is empty, and so has no least or greatest element");
    }
    reduction_shape(b, call)
}

fn lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type, op: ReduceOp) -> Array<'b> {
    let (x, axes) = (call.value("x"), call.axes("axis"));
    if axes.is_empty() {
        return pointwise::lower(loops, call, result, |x| x[0]);
    }
    let over: Shape = axes.iter().map(|&axis| x.shape().swap_remove(axis)).collect();
    let total = loops.reduce(call.name(), &result.shape, op, &over, |index, position| {
        let mut source = index.to_vec();
        for (&axis, position) in axes.iter().zip(position) {
            source.splice(axis..axis + usize::from(call.flag("keepdims")), [position.clone()]);
        }
        x.at(source)
    });
    rounded(total, result.dtype)
}

pub(crate) fn sum_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    lower(loops, call, result, ReduceOp::Add)
}

pub(crate) fn prod_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    lower(loops, call, result, ReduceOp::Mul)
}

pub(crate) fn max_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    lower(loops, call, result, ReduceOp::Max)
}

pub(crate) fn min_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    lower(loops, call, result, ReduceOp::Min)
}

pub(crate) fn reduction_batch(b: &Builder, call: &Call, _: &[bool], _: &Int) -> Result<Values> {
    b.reapply(call.with("axis", call.axes("axis").iter().map(|axis| axis + 1).collect::<Arg>()))
}

/// A value in the shape of the call's result, with the reduced axes put back as 1.
fn with_kept_axes(b: &Builder, call: &Call, reduced: Value) -> Result<Value> {
    reshaped(b, reduced, &reduced_shape(&b.shape(call.value("x")), &call.axes("axis"), true))
}

pub(crate) fn sum_transpose(b: &Builder, call: &Call, _: &[bool], cotangent: Value) -> Result<Tangents> {
    Ok(vec![Some(expanded(b, with_kept_axes(b, call, cotangent)?, &b.shape(call.value("x")))?)])
}

/// `x` with the axes that the call reduces merged into one last axis.
pub(crate) fn as_lines(b: &Builder, call: &Call, x: Value) -> Result<Value> {
    let (shape, axes) = (b.shape(x), call.axes("axis"));
    let order: Vec<usize> = (0..shape.len()).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect();
    reshaped(b, permuted(b, x, &order)?, &[reduced_shape(&shape, &axes, false), vec![count(b, call)]].concat())
}

/// Each element's factor is the product of those before it and those after, so that no zero is divided by.
pub(crate) fn prod_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let (x, Some(tangent)) = (call.value("x"), tangents[0]) else { return Ok(vec![None]) };
    let lines = |value| as_lines(b, call, widened(b, value)?);
    let x = lines(x)?;
    let others = b.multiply(b.cumulative_prod(x, -1, true, false)?, b.cumulative_prod(x, -1, true, true)?)?;
    let total = b.sum(b.multiply(lines(tangent)?, others)?, -1, false)?;
    Ok(vec![Some(reshaped(b, total, &b.shape(call.result()))?)])
}

/// The elements of a tie share the gradient evenly.
pub(crate) fn extreme_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let (x, Some(tangent)) = (call.value("x"), tangents[0]) else { return Ok(vec![None]) };
    let sum = |value| b.sum(value, call.arg("axis"), call.flag("keepdims"));
    let chosen = b.convert(b.equal(x, with_kept_axes(b, call, call.result())?)?, b.dtype(x).computed_as())?;
    Ok(vec![Some(b.divide(sum(b.multiply(widened(b, tangent)?, chosen)?)?, sum(chosen)?)?)])
}

/// A gradient holds this op where a symbolic size may yet turn out to be 1. It has rules of its own so that it is
/// decomposed only once that is known.
pub(crate) fn sum_to(b: &Builder, call: &Call) -> Result<Value> {
    let (x, shape) = (call.value("x"), call.sizes("shape"));
    let extra = b.rank(x) - shape.len();
    let axes: Vec<usize> = (0..b.rank(x)).filter(|&axis| axis < extra || shape[axis - extra].is(1)).collect();
    let mut total = if axes.is_empty() { x } else { b.sum(x, axes, true)? };
    // A computed size may be 1 at one call and not at the next.
    for (axis, size) in (extra..).zip(&shape) {
        let own = b.shape(total);
        if may_stretch(size, &own[axis]) {
            let zeros = expanded(b, like(b, total, 0), &replaced(&own, axis, size.clone()))?;
            total = b.scatter(zeros, b.minimum(b.iota(&own[axis])?, size - 1)?, total, axis, 0, "add")?;
        }
    }
    reshaped(b, total, &shape)
}

pub(crate) fn sum_to_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let (x, shape) = (b.type_of(call.value("x")), sizes_at_least(b, call, "shape", 0)?);
    b.require_broadcast_to(&shape, &x.shape)?;
    Ok(Type { shape, ..x })
}

pub(crate) fn sum_to_transpose(b: &Builder, call: &Call, _: &[bool], cotangent: Value) -> Result<Tangents> {
    Ok(vec![Some(expanded(b, cotangent, &b.shape(call.value("x")))?)])
}

pub(crate) fn any(b: &Builder, call: &Call) -> Result<Value> {
    b.max(b.convert(call.value("x"), DType::Bool)?, call.arg("axis"), call.flag("keepdims"), true)
}

pub(crate) fn all(b: &Builder, call: &Call) -> Result<Value> {
    b.min(b.convert(call.value("x"), DType::Bool)?, call.arg("axis"), call.flag("keepdims"), true)
}

/// The number of elements that go into each result.
fn count(b: &Builder, call: &Call) -> Int {
    let shape = b.shape(call.value("x"));
    axes_or_all(b, call).into_iter().map(|axis| &shape[axis]).product()
}

/// A result with its reduced axes kept, in the shape that the call asks for.
pub(crate) fn as_asked(b: &Builder, call: &Call, kept: Value) -> Result<Value> {
    reshaped(b, kept, &reduced_shape(&b.shape(kept), &axes_or_all(b, call), call.flag("keepdims")))
}

pub(crate) fn mean(b: &Builder, call: &Call) -> Result<Value> {
    b.divide(b.sum(call.value("x"), call.arg("axis"), call.flag("keepdims"))?, count(b, call))
}

/// The variance in `f64`, in two passes, so that it neither cancels nor overflows where an `f32` result would not.
fn wide_variance(b: &Builder, call: &Call) -> Result<Value> {
    let (x, axes) = (b.convert(call.value("x"), DType::F64)?, call.arg("axis"));
    let squares = b.sum(b.square(b.subtract(x, b.mean(x, axes, true)?)?)?, axes, call.flag("keepdims"))?;
    b.divide(squares, b.maximum(b.subtract(count(b, call), b.scalar(call.float("correction")))?, 0)?)
}

pub(crate) fn var(b: &Builder, call: &Call) -> Result<Value> {
    b.convert(wide_variance(b, call)?, b.dtype(call.value("x")))
}

pub(crate) fn std(b: &Builder, call: &Call) -> Result<Value> {
    b.convert(root(b, wide_variance(b, call)?, 2.0)?, b.dtype(call.value("x")))
}

/// A root whose slope at zero is zero, as a norm's is taken to be.
pub(crate) fn root(b: &Builder, x: Value, degree: f64) -> Result<Value> {
    let zero = b.equal(x, 0)?;
    b.where_(zero, 0f64.powf(1.0 / degree), b.pow(b.where_(zero, 1, x)?, 1.0 / degree)?)
}

pub(crate) fn logsumexp(b: &Builder, call: &Call) -> Result<Value> {
    let (x, axes) = (call.value("x"), call.arg("axis"));
    let greatest = b.max(b.stop_gradient(x)?, axes, true, true)?;
    let shift = b.where_(b.isinf(greatest)?, 0, greatest)?;
    as_asked(b, call, b.add(b.log(b.sum(b.exp(b.subtract(x, shift)?)?, axes, true)?)?, shift)?)
}

pub(crate) fn vector_norm(b: &Builder, call: &Call) -> Result<Value> {
    let (x, axes, keepdims) = (call.value("x"), call.arg("axis"), call.flag("keepdims"));
    match call.float("ord") {
        0.0 => b.sum(b.convert(b.not_equal(x, 0)?, b.dtype(x))?, axes, keepdims),
        1.0 => b.sum(b.abs(x)?, axes, keepdims),
        2.0 => root(b, b.sum(b.square(x)?, axes, keepdims)?, 2.0),
        f64::INFINITY => b.max(b.abs(x)?, axes, keepdims, false),
        f64::NEG_INFINITY => b.min(b.abs(x)?, axes, keepdims, false),
        order => root(b, b.sum(root(b, b.abs(x)?, 1.0 / order)?, axes, keepdims)?, order),
    }
}

/// The least position at which `x` has the value that `extreme` finds. Two plain reductions vectorise where one over
/// pairs would not, and narrow positions take fewer registers.
fn position(b: &Builder, call: &Call, extreme: impl FnOnce(Value, usize) -> Result<Value>) -> Result<Value> {
    let (x, axis) = axis_or_flattened(b, call, call.value("x"))?;
    let size = b.shape(x).swap_remove(axis);
    let found = b.logical_or(b.equal(x, extreme(x, axis)?)?, b.isnan(x)?)?;
    let narrow = size.as_constant().is_some_and(|size| i32::try_from(size).is_ok());
    let positions = b.convert(b.iota(&size)?, if narrow { DType::I32 } else { DType::I64 })?;
    let positions = b.where_(found, with_trailing_axes(b, positions, b.rank(x) - 1 - axis)?, size)?;
    let first = b.convert(b.min(positions, axis, false, false)?, DType::I64)?;
    reshaped(b, first, &reduced_shape(&b.shape(call.value("x")), &axes_or_all(b, call), call.flag("keepdims")))
}

pub(crate) fn argmax(b: &Builder, call: &Call) -> Result<Value> {
    position(b, call, |x, axis| b.max(x, axis, true, false))
}

pub(crate) fn argmin(b: &Builder, call: &Call) -> Result<Value> {
    position(b, call, |x, axis| b.min(x, axis, true, false))
}
