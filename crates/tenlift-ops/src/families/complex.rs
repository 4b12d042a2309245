//! Complex numbers: the ops that join and part them, and the rules by which other ops split into ops on the parts.
//!
//! A cotangent `c` meets a tangent `t` as the real part of `c * t`, with no conjugate, as in JAX. So the transposes of
//! products are the same for complex numbers as for floats.

pub(crate) mod math;

use crate::prelude::*;

pub(crate) fn complex_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let ty = pointwise::shape(b, call)?;
    Ok(Type { dtype: ty.dtype.complex(), ..ty })
}

pub(crate) fn complex_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    loops.compute(call.name(), &result.as_pairs().shape, |index| {
        let (index, part) = index.split_at(result.rank());
        let at = |x: Array<'b>| x.at(broadcast_index(&x.shape(), &result.shape, index)).widen();
        loops.index(&part[0]).eq(0).select(at(call.operand(0)), at(call.operand(1)))
    })
}

pub(crate) fn complex_transpose(b: &Builder, _: &Call, _: &[bool], cotangent: Value) -> Result<Tangents> {
    let [real, imaginary] = parts(b, cotangent)?;
    Ok(vec![Some(real), Some(b.negative(imaginary)?)])
}

pub(crate) fn part_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let ty = b.type_of(call.value("x"));
    ensure!(ty.dtype.is_complex(), Graph, "`x` must be complex, not {}", ty.dtype);
    Ok(Type { dtype: ty.dtype.real(), ..ty })
}

pub(crate) fn part_lower<'b>(loops: &'b Loops, call: &Call<Array<'b>>, result: &Type) -> Array<'b> {
    let part = Int::from(i64::from(call.flag("imaginary")));
    loops.compute(call.name(), &result.shape, |index| call.value("x").at(index.iter().chain([&part])))
}

pub(crate) fn part_transpose(b: &Builder, call: &Call, _: &[bool], cotangent: Value) -> Result<Tangents> {
    Ok(vec![Some(if call.flag("imaginary") {
        b.complex(0, b.negative(cotangent)?)?
    } else {
        b.complex(cotangent, 0)?
    })])
}

pub(crate) fn real(b: &Builder, call: &Call) -> Result<Value> {
    let x = call.value("x");
    if b.dtype(x).is_complex() { b.complex_part(x, false) } else { Ok(x) }
}

pub(crate) fn imag(b: &Builder, call: &Call) -> Result<Value> {
    let x = call.value("x");
    if b.dtype(x).is_complex() { b.complex_part(x, true) } else { zeros_like(b, x) }
}

pub(crate) fn conj(b: &Builder, call: &Call) -> Result<Value> {
    let x = call.value("x");
    if b.dtype(x).is_complex() { b.complex(b.real(x)?, b.negative(b.imag(x)?)?) } else { Ok(x) }
}

pub(crate) fn angle(b: &Builder, call: &Call) -> Result<Value> {
    b.atan2(b.imag(call.value("x"))?, b.real(call.value("x"))?)
}

/// The real and the imaginary part of a complex `z`.
pub(crate) fn parts(b: &Builder, z: Value) -> Result<[Value; 2]> {
    Ok([b.complex_part(z, false)?, b.complex_part(z, true)?])
}

/// The square of the absolute value of `x`, which may be real.
pub(crate) fn squared_size(b: &Builder, x: Value) -> Result<Value> {
    if b.dtype(x).is_complex() { b.add(b.square(b.real(x)?)?, b.square(b.imag(x)?)?) } else { b.square(x) }
}

/// `change` of each part of `x`, which may be real. This scales by a real number without making it complex, whose
/// imaginary zero would turn an infinity into NaN, and could change the sign of a zero.
pub(crate) fn map_parts(b: &Builder, x: Value, change: impl Fn(Value) -> Result<Value>) -> Result<Value> {
    if b.dtype(x).is_complex() { b.complex(change(b.real(x)?)?, change(b.imag(x)?)?) } else { change(x) }
}

/// The op on the real parts of its complex operands, and on their imaginary parts.
fn on_parts(b: &Builder, call: &Call) -> Result<[Value; 2]> {
    let apply = |imaginary| {
        let part = |x| if b.dtype(x).is_complex() { b.complex_part(x, imaginary) } else { Ok(x) };
        let operands = call.operands().into_iter().map(part).collect::<Result<Values>>()?;
        b.reapply(call.with_operands(&operands)).map(|results| results[0])
    };
    Ok([apply(false)?, apply(true)?])
}

/// The rule of an op that treats the two parts alike, and keeps them apart.
pub(crate) fn each(b: &Builder, call: &Call) -> Result<Value> {
    let [real, imaginary] = on_parts(b, call)?;
    b.complex(real, imaginary)
}

/// The rule of a product, or a sum of products. As in NumPy and PyTorch, a factor that was real takes part with its
/// imaginary zero. That decides the sign of a zero, and so the side of a branch cut, as in `sqrt(-1 * z)`.
pub(crate) fn bilinear(b: &Builder, call: &Call) -> Result<Value> {
    let (left, right) = (parts(b, call.operand(0))?, parts(b, call.operand(1))?);
    let times = |i: usize, j: usize| b.reapply(call.with_operands(&[left[i], right[j]])).map(|results| results[0]);
    b.complex(b.subtract(times(0, 0)?, times(1, 1)?)?, b.add(times(0, 1)?, times(1, 0)?)?)
}

/// The rule of a test that holds if it does of either part.
pub(crate) fn either(b: &Builder, call: &Call) -> Result<Value> {
    on_parts(b, call).and_then(|[real, imaginary]| b.logical_or(real, imaginary))
}

/// The rule of a test that must hold of both parts.
pub(crate) fn both(b: &Builder, call: &Call) -> Result<Value> {
    on_parts(b, call).and_then(|[real, imaginary]| b.logical_and(real, imaginary))
}

pub(crate) fn astype(b: &Builder, call: &Call) -> Result<Value> {
    let (x, dtype) = (call.value("x"), call.dtype("dtype"));
    match (b.dtype(x).is_complex(), dtype.is_complex()) {
        _ if b.dtype(x) == dtype => Ok(x),
        (true, true) => each(b, &call.with("dtype", dtype.real())),
        (true, false) if dtype == DType::Bool => either(b, call),
        (true, false) => b.convert(b.real(x)?, dtype),
        (false, _) => b.complex(b.convert(x, dtype.real())?, 0),
    }
}

/// Smith's method: the lesser part of the divisor is taken as a fraction of the greater, so that nothing is squared.
pub(crate) fn divide(b: &Builder, call: &Call) -> Result<Value> {
    let ([x, y], [c, d]) = (parts(b, call.operand(0))?, parts(b, call.operand(1))?);
    let steep = b.less(b.abs(c)?, b.abs(d)?)?;
    // Dividing both numbers by `i` brings the greater part of the divisor first.
    let turned = |real, imaginary| {
        b.where_(steep, imaginary, real).and_then(|first| Ok([first, b.where_(steep, b.negative(real)?, imaginary)?]))
    };
    let ([x, y], [c, d]) = (turned(x, y)?, turned(c, d)?);
    let ratio = b.where_(b.equal(c, 0)?, 0, b.divide(d, c)?)?;
    let scale = b.add(c, b.multiply(d, ratio)?)?;
    let (real, imaginary) = (b.add(x, b.multiply(y, ratio)?)?, b.subtract(y, b.multiply(x, ratio)?)?);
    b.complex(b.divide(real, scale)?, b.divide(imaginary, scale)?)
}

pub(crate) fn abs(b: &Builder, call: &Call) -> Result<Value> {
    parts(b, call.value("x")).and_then(|[real, imaginary]| b.hypot(real, imaginary))
}

pub(crate) fn sign(b: &Builder, call: &Call) -> Result<Value> {
    let (z, size) = (call.value("x"), b.abs(call.value("x"))?);
    // Zero has a slope of zero, which a division by its size would spoil.
    let is_zero = b.equal(size, 0)?;
    let divisor = b.where_(is_zero, 1, size)?;
    b.where_(is_zero, 0, map_parts(b, z, |part| b.divide(part, divisor))?)
}

pub(crate) fn prod(b: &Builder, call: &Call) -> Result<Value> {
    let lines = super::reduction::as_lines(b, call, call.value("x"))?;
    let (last, shape) = (b.rank(lines) - 1, b.shape(lines));
    let one = expanded(b, like(b, lines, 1), &replaced(&shape, last, Int::ONE))?;
    let products = b.cumulative_prod(b.concat([lines, one], last)?, last, true, false)?;
    let kept = super::reduction::reduced_shape(&b.shape(call.value("x")), &call.axes("axis"), call.flag("keepdims"));
    reshaped(b, narrowed(b, products, last, &shape[last], &Int::ONE)?, &kept)
}

/// A recurrence whose only term is the first factor.
pub(crate) fn cumulative_prod(b: &Builder, call: &Call) -> Result<Value> {
    let (x, axis, reverse) = (call.value("x"), call.axis("axis"), call.flag("reverse"));
    let is_first = match b.shape(x).get(axis) {
        Some(length) => {
            let is_first = b.equal(b.iota(length)?, if reverse { length - 1 } else { Int::ZERO })?;
            with_trailing_axes(b, is_first, b.rank(x) - 1 - axis)?
        }
        None => b.scalar(true),
    };
    let x = if call.flag("exclusive") { b.where_(is_first, 1, super::scan::delayed(b, call, x, reverse)?)? } else { x };
    b.linear_recurrence(x, b.where_(is_first, x, 0)?, axis, reverse)
}

pub(crate) fn var(b: &Builder, call: &Call) -> Result<Value> {
    on_parts(b, call).and_then(|[real, imaginary]| b.add(real, imaginary))
}

pub(crate) fn std(b: &Builder, call: &Call) -> Result<Value> {
    let variance = b.var(call.value("x"), call.arg("axis"), call.flag("keepdims"), call.float("correction"))?;
    super::reduction::root(b, variance, 2.0)
}

pub(crate) fn vector_norm(b: &Builder, call: &Call) -> Result<Values> {
    b.reapply(call.with("x", b.abs(call.value("x"))?))
}

pub(crate) fn scatter(b: &Builder, call: &Call) -> Result<Value> {
    let reduce = call.string("reduce");
    ensure!(matches!(reduce, "replace" | "add"), Unsupported, "complex numbers cannot be scattered with `{reduce}`");
    each(b, call)
}

/// Numbers are put in order by their real parts, and then by their imaginary parts.
pub(crate) fn unique_all(b: &Builder, call: &Call) -> Result<[Value; 4]> {
    let (x, axis) = super::view::axis_or_flattened(b, call, call.value("x"))?;
    let [_, indices, inverse, counts] = b.unique_all(b.stack(parts(b, x)?, -1)?, axis, call.arg("size"))?;
    let inverse = if call.has("axis") { inverse } else { reshaped(b, inverse, &b.shape(call.value("x")))? };
    Ok([b.gather(x, indices, axis, 0)?, indices, inverse, counts])
}
