//! Casts, and tensors that are made from their indices.

use tenlift_core::{Priority, promote};

use crate::prelude::*;

pub(crate) fn astype_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    Ok(Type { dtype: call.dtype("dtype"), shape: b.shape(call.value("x")) })
}

pub(crate) fn astype_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    pointwise::lower(loops, call, result, |x| x[0].cast(result.dtype))
}

/// Every cotangent is cast to its operand's dtype, which is all there is to do.
pub(crate) fn astype_transpose(_: &Builder, _: &Call, _: &[bool], cotangent: Value) -> Result<Tangents> {
    Ok(vec![Some(cotangent)])
}

pub(crate) fn bitcast_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let (from, to) = (b.dtype(call.value("x")), call.dtype("dtype"));
    let fits = from.size() == to.size() && from != DType::Bool && to != DType::Bool;
    ensure!(fits, Graph, "the bits of {from} cannot be read as {to}");
    astype_shape(b, call)
}

pub(crate) fn bitcast_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    pointwise::lower(loops, call, result, |x| x[0].bitcast(result.dtype))
}

pub(crate) fn stop_gradient_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    pointwise::lower(loops, call, result, |x| x[0])
}

pub(crate) fn iota_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    require_at_least(b, "size", &call.size("size"), 0)?;
    Ok(Type::new(DType::I64, [call.size("size")]))
}

pub(crate) fn iota_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    loops.compute(call.name(), &result.shape, |index| loops.index(&index[0]))
}

pub(crate) fn arange(b: &Builder, call: &Call) -> Result<Value> {
    let (start, step) = (call.value("start"), call.value("step"));
    ensure!(b.rank(start) == 0 && b.rank(step) == 0, Graph, "`start` and `step` must have no axes");
    // An `f32` cannot count past 2^24.
    let dtype = b.dtype(start);
    let counts = b.convert(b.iota(call.size("size"))?, if dtype.is_float() { DType::F64 } else { dtype })?;
    b.convert(b.add(b.multiply(counts, step)?, start)?, dtype)
}

pub(crate) fn full(b: &Builder, call: &Call) -> Result<Value> {
    let value = call.scalar("fill_value");
    let dtype = if call.has("dtype") { call.dtype("dtype") } else { promote([(value.dtype(), Priority::Scalar)])? };
    expanded(b, b.scalar(value.cast(dtype)), &call.sizes("shape"))
}

/// For each element of a matrix, the number of the diagonal that it is on.
fn diagonals(b: &Builder, rows: &Int, columns: &Int) -> Result<Value> {
    b.subtract(b.iota(columns)?, with_trailing_axes(b, b.iota(rows)?, 1)?)
}

pub(crate) fn eye(b: &Builder, call: &Call) -> Result<Value> {
    let columns = call.size(if call.has("n_cols") { "n_cols" } else { "n_rows" });
    b.convert(b.equal(diagonals(b, &call.size("n_rows"), &columns)?, call.size("k"))?, call.dtype("dtype"))
}

pub(crate) fn one_hot(b: &Builder, call: &Call) -> Result<Value> {
    let indices = with_trailing_axes(b, super::indexing::indices(b, call)?, 1)?;
    let hot = b.equal(b.convert(indices, DType::I64)?, b.iota(call.size("num_classes"))?)?;
    b.convert(hot, call.dtype("dtype"))
}

fn diagonals_of_operand(b: &Builder, call: &Call) -> Result<Value> {
    let shape = shape_of_rank(b, call, "x", 2)?;
    diagonals(b, &shape[shape.len() - 2], &shape[shape.len() - 1])
}

pub(crate) fn tril(b: &Builder, call: &Call) -> Result<Value> {
    let x = call.value("x");
    b.where_(b.less_equal(diagonals_of_operand(b, call)?, call.size("k"))?, x, like(b, x, 0))
}

pub(crate) fn triu(b: &Builder, call: &Call) -> Result<Value> {
    let x = call.value("x");
    b.where_(b.less_equal(call.size("k"), diagonals_of_operand(b, call)?)?, x, like(b, x, 0))
}
