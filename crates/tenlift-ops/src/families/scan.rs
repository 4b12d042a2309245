//! Running reductions: a serial loop along one axis for each line. Floats accumulate in `f64`, since each
//! result is rounded by itself. A few long sums are cut into blocks, each of which starts from the total before it.

use crate::number::Number;
use crate::prelude::*;

fn accumulator(dtype: DType) -> DType {
    if dtype.is_float() { DType::F64 } else { dtype }
}

/// The position that is visited at `step`.
fn visited(call: &Call<Array<'_>>, length: &Int, step: &Int) -> Int {
    if call.flag("reverse") { length - 1 - step } else { step.clone() }
}

fn lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type, op: ReduceOp) -> Array<'b> {
    let (x, wide, axis) = (call.value("x"), accumulator(result.dtype), call.axis("axis"));
    // Goes on from `initial` for `steps`, and is given the index of each.
    let run = |output: Array<'b>, initial, steps: &Int, at: &dyn Fn(&Int) -> Vec<Int>| {
        let total = loops.variable_holding("total", initial);
        loops.for_range("k", 0, steps, |step| {
            let index = at(step);
            let store = || output.store(&index, total.get().cast(result.dtype));
            call.flag("exclusive").then(store);
            total.set(total.get().binary(op.binary(), x.at(&index).cast(wide)));
            (!call.flag("exclusive")).then(store);
        });
    };
    let identity = loops.constant(op.identity(wide));
    // The product of a block, or its sum if the accumulator is no wider than the terms, could overflow by itself.
    if op != ReduceOp::Add || result.dtype == DType::F64 || !has_few_long_lines(&result.shape, axis) {
        return each_line(loops, call, result, |output, length, at| {
            run(output, identity, length, &|step| at(&visited(call, length, step)));
        });
    }
    let length = &result.shape[axis];
    let at = |index: &[Int], k: &Int| replaced(index, axis, visited(call, length, &(&index[axis] * LINE_BLOCK + k)));
    let (whole, with) = (length / LINE_BLOCK, |blocks| replaced(&result.shape, axis, blocks));
    let sums = loops
        .reduce("sums", &with(whole.clone()), op, &[LINE_BLOCK.into()], |index, k| x.at(at(index, &k[0])).cast(wide));
    let carried = loops.buffer("carried", wide, &with(&whole + 1));
    loops.opaque(&[carried], &removed(&result.shape, axis), |line| {
        let at = |block: Int| inserted(line, axis, block);
        carried.store(at(Int::ZERO), identity);
        loops.for_range("block", 0, &whole, |block| {
            carried.store(at(block + 1), carried.at(at(block.clone())) + sums.at(at(block.clone())));
        });
    });
    let output = loops.buffer(call.name(), result.dtype, &result.shape);
    loops.opaque(&[output], &with(length.ceil_div(LINE_BLOCK)), |index| {
        run(output, carried.at(index), &(length - &index[axis] * LINE_BLOCK).minimum(LINE_BLOCK), &|k| at(index, k));
    });
    output
}

pub(crate) fn cumulative_sum_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    lower(loops, call, result, ReduceOp::Add)
}

pub(crate) fn cumulative_prod_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    lower(loops, call, result, ReduceOp::Mul)
}

pub(crate) fn cumulative_sum_transpose(b: &Builder, call: &Call, _: &[bool], cotangent: Value) -> Result<Tangents> {
    Ok(vec![Some(b.cumulative_sum(cotangent, call.axis("axis"), call.flag("exclusive"), !call.flag("reverse"))?)])
}

/// `x` moved one place along the attribute `axis`, toward the end or in `reverse` the start, with a zero moved in.
pub(crate) fn delayed(b: &Builder, call: &Call, x: Value, reverse: bool) -> Result<Value> {
    let (axis, shape) = (call.axis("axis"), b.shape(x));
    let Some(length) = shape.get(axis) else { return zeros_like(b, x) };
    let zero = expanded(b, like(b, x, 0), &replaced(&shape, axis, Int::ONE))?;
    narrowed(b, b.concat(if reverse { [x, zero] } else { [zero, x] }, axis)?, axis, i64::from(reverse), length)
}

/// The product rule as a recurrence, which divides by nothing and so holds at zeros.
pub(crate) fn cumulative_prod_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let (x, axis, reverse) = (widened(b, call.value("x"))?, call.axis("axis"), call.flag("reverse"));
    let Some(tangent) = tangents[0] else { return Ok(vec![None]) };
    let terms = b.multiply(widened(b, tangent)?, b.cumulative_prod(x, axis, true, reverse)?)?;
    let inclusive = b.linear_recurrence(x, terms, axis, reverse)?;
    Ok(vec![Some(if call.flag("exclusive") { delayed(b, call, inclusive, reverse)? } else { inclusive })])
}

pub(crate) fn linear_recurrence_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let (factors, terms) = (b.type_of(call.value("a")), b.shape(call.value("b")));
    Ok(Type { shape: b.require_same_shape(&factors.shape, &terms)?, ..factors })
}

pub(crate) fn linear_recurrence_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    each_line(loops, call, result, |output, length, at| {
        let variable = || loops.variable_holding("state", loops.constant(0.0));
        let (real, imaginary) = (variable(), result.dtype.is_complex().then(variable));
        loops.for_range("k", 0, length, |step| {
            let index = at(&visited(call, length, step));
            let [factor, term] =
                ["a", "b"].map(|name| Number::load(call.value(name), &index).map(|part| part.cast(DType::F64)));
            let state = Number { real: real.get(), imaginary: imaginary.map(Array::get) };
            let next = (factor * state + term).or(loops.less(0, step), term);
            let next = if imaginary.is_some() { next.bound("next") } else { next };
            [Some(real), imaginary].into_iter().flatten().zip(next.parts()).for_each(|(part, value)| part.set(value));
            state.store(output, &index);
        });
    })
}

pub(crate) fn linear_recurrence_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let reverse = call.flag("reverse");
    let through_factors = tangents[0].map(|tangent| b.multiply(tangent, delayed(b, call, call.result(), reverse)?));
    let terms = sum_of(b, [through_factors.transpose()?, tangents[1]])?;
    Ok(vec![terms.map(|terms| b.linear_recurrence(call.value("a"), terms, call.axis("axis"), reverse)).transpose()?])
}

pub(crate) fn linear_recurrence_transpose(
    b: &Builder,
    call: &Call,
    linear: &[bool],
    cotangent: Value,
) -> Result<Tangents> {
    ensure!(!linear[0], Unsupported, "`linear_recurrence` is not linear in `a`");
    let back = !call.flag("reverse");
    Ok(vec![
        None,
        Some(b.linear_recurrence(delayed(b, call, call.value("a"), back)?, cotangent, call.axis("axis"), back)?),
    ])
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

/// The running sum is kept relative to the running maximum.
pub(crate) fn logcumsumexp(b: &Builder, call: &Call) -> Result<Value> {
    let (x, axis) = (call.value("x"), call.axis("axis"));
    let peak = running_extreme(b, &call.with_operands(&[b.stop_gradient(x)?]), false)?[0];
    let ratio = |to: Value| {
        let same_infinity = b.logical_and(b.equal(to, peak)?, b.isinf(peak)?)?;
        b.exp(b.where_(same_infinity, 0, b.subtract(to, peak)?)?)
    };
    // The zero that is moved in has no part in the recurrence, but must not overflow in its derivative.
    let decay = b.minimum(ratio(delayed(b, call, peak, false)?)?, 1)?;
    b.add(peak, b.log(b.linear_recurrence(decay, ratio(x)?, axis, false)?)?)
}
