//! Running reductions: a serial loop along one axis for each line. Floats accumulate in `f64`, since a running sum
//! cannot be blocked.

use crate::prelude::*;

fn accumulator(dtype: DType) -> DType {
    if dtype.is_float() { DType::F64 } else { dtype }
}

/// The position that is visited at `step`.
fn visited(call: &Call<Array<'_>>, length: &Int, step: &Int) -> Int {
    if call.flag("reverse") { length - 1 - step } else { step.clone() }
}

fn lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type, op: ReduceOp) -> Array<'b> {
    let (x, wide) = (call.value("x"), accumulator(result.dtype));
    each_line(loops, call, result, |output, length, at| {
        let total = loops.variable_holding("total", loops.constant(op.identity(wide)));
        loops.for_range("k", 0, length, |step| {
            let index = at(&visited(call, length, step));
            let store = || output.store(&index, total.get().cast(result.dtype));
            call.flag("exclusive").then(store);
            total.set(total.get().binary(op.binary(), x.at(&index).cast(wide)));
            (!call.flag("exclusive")).then(store);
        });
    })
}

pub(crate) fn cumulative_sum_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    lower(loops, call, result, ReduceOp::Add)
}

pub(crate) fn cumulative_prod_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    lower(loops, call, result, ReduceOp::Mul)
}

pub(crate) fn linear_recurrence_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let (factors, terms) = (b.type_of(call.value("a")), b.shape(call.value("b")));
    Ok(Type { shape: b.require_same_shape(&factors.shape, &terms)?, ..factors })
}

pub(crate) fn linear_recurrence_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    each_line(loops, call, result, |output, length, at| {
        let state = loops.variable_holding("state", loops.constant(0.0));
        loops.for_range("k", 0, length, |step| {
            let index = at(&visited(call, length, step));
            let [factor, term] = ["a", "b"].map(|name| call.value(name).at(&index).cast(DType::F64));
            state.set(loops.less(0, step).select(factor * state.get() + term, term));
            output.store(&index, state.get().cast(result.dtype));
        });
    })
}

pub(crate) fn cumulative_argmax_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    let (x, least) = (call.value("x"), call.flag("least"));
    let worst = if least { Scalar::highest(x.dtype()) } else { Scalar::lowest(x.dtype()) };
    each_line(loops, call, result, |output, length, at| {
        let best = loops.variable_holding("best", loops.constant(worst).widen());
        let position = loops.variable_holding("position", loops.index(0));
        loops.for_range("k", 0, length, |step| {
            let value = x.at(at(step)).widen();
            let leads = if least { value.le(best.get()) } else { value.ge(best.get()) };
            loops.when(leads | value.is_nan(), || {
                best.set(value);
                position.set(step);
            });
            output.store(at(step), position.get());
        });
    })
}

fn running_extreme(b: &Builder, call: &Call, least: bool) -> Result<[Value; 2]> {
    let (x, axis) = (call.value("x"), call.axis("axis"));
    let positions = b.cumulative_argmax(x, axis, least)?;
    Ok([b.take_along_axis(x, positions, axis)?, positions])
}

pub(crate) fn cumulative_max(b: &Builder, call: &Call) -> Result<[Value; 2]> {
    running_extreme(b, call, false)
}

pub(crate) fn cumulative_min(b: &Builder, call: &Call) -> Result<[Value; 2]> {
    running_extreme(b, call, true)
}
