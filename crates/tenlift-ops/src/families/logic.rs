//! Comparisons, logic, bits and selection.

use crate::prelude::*;

pub(crate) fn greater(b: &Builder, call: &Call) -> Result<Value> {
    b.less(call.operand(1), call.operand(0))
}

pub(crate) fn greater_equal(b: &Builder, call: &Call) -> Result<Value> {
    b.less_equal(call.operand(1), call.operand(0))
}

pub(crate) fn where_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let dtype = b.dtype(call.value("condition"));
    ensure!(dtype == DType::Bool, Graph, "`condition` must be bool, not {dtype}");
    pointwise::shape(b, call)
}

pub(crate) fn where_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    pointwise::lower(loops, call, result, |x| x[0].select(x[1], x[2]))
}

pub(crate) fn where_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let side = |position: usize| tangents[position].map_or(Arg::from(0), Arg::from);
    Ok(vec![Some(b.where_(call.value("condition"), side(1), side(2))?)])
}

pub(crate) fn where_transpose(b: &Builder, call: &Call, linear: &[bool], cotangent: Value) -> Result<Tangents> {
    let condition = call.value("condition");
    let first = linear[1].then(|| b.where_(condition, cotangent, 0)).transpose()?;
    let second = linear[2].then(|| b.where_(condition, 0, cotangent)).transpose()?;
    Ok(vec![None, first, second])
}

fn truth(b: &Builder, call: &Call, position: usize) -> Result<Value> {
    b.convert(call.operand(position), DType::Bool)
}

pub(crate) fn logical_and(b: &Builder, call: &Call) -> Result<Value> {
    b.bitwise_and(truth(b, call, 0)?, truth(b, call, 1)?)
}

pub(crate) fn logical_or(b: &Builder, call: &Call) -> Result<Value> {
    b.bitwise_or(truth(b, call, 0)?, truth(b, call, 1)?)
}

pub(crate) fn logical_xor(b: &Builder, call: &Call) -> Result<Value> {
    b.bitwise_xor(truth(b, call, 0)?, truth(b, call, 1)?)
}

pub(crate) fn logical_not(b: &Builder, call: &Call) -> Result<Value> {
    b.bitwise_invert(truth(b, call, 0)?)
}

/// `test` of a float, and `otherwise` for every element of any other dtype.
fn classify(b: &Builder, call: &Call, otherwise: bool, test: impl FnOnce(Value) -> Result<Value>) -> Result<Value> {
    let x = call.value("x");
    if b.dtype(x).is_float() { test(x) } else { b.full(b.shape(x), otherwise, NONE) }
}

pub(crate) fn isnan(b: &Builder, call: &Call) -> Result<Value> {
    classify(b, call, false, |x| b.not_equal(x, x))
}

pub(crate) fn isinf(b: &Builder, call: &Call) -> Result<Value> {
    classify(b, call, false, |x| b.equal(b.abs(x)?, f64::INFINITY))
}

pub(crate) fn isfinite(b: &Builder, call: &Call) -> Result<Value> {
    classify(b, call, true, |x| b.less(b.abs(x)?, f64::INFINITY))
}

pub(crate) fn signbit(b: &Builder, call: &Call) -> Result<Value> {
    let x = call.value("x");
    let signed = match b.dtype(x) {
        DType::F16 | DType::BF16 => b.bitcast(x, DType::I16)?,
        DType::F32 => b.bitcast(x, DType::I32)?,
        DType::F64 => b.bitcast(x, DType::I64)?,
        _ => x,
    };
    b.less(signed, like(b, signed, 0))
}
