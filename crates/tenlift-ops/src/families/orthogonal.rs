//! QR, the Hermitian eigenproblem and the singular value decomposition: their types and derivatives.
//!
//! The phase of a complex vector, and the columns that only complete a basis, are free. Their tangents are those that
//! move them least, so a derivative is right for whatever does not depend on that choice.

mod reflections;
mod rotations;

pub(crate) use reflections::{eigh as eigh_lower, qr as qr_lower, svd as svd_lower};

use super::linear_algebra::{adjoint, hermitian, on_diagonal, only_tangent, over_triangle, times};
use super::matrix_exp::square_shape;
use crate::prelude::*;

/// The rows and the columns of `a`, and the type of a result with its batch axes and then some others.
fn sides(b: &Builder, call: &Call) -> Result<(Int, Int, impl Fn(&[&Int]) -> Type + use<>)> {
    let (mut batch, dtype) = (shape_of_rank(b, call, "a", 2)?, b.dtype(call.value("a")));
    let sides = batch.split_off(batch.len() - 2);
    let ty = move |axes: &[&Int]| {
        Type::new(if axes.len() == 1 { dtype.real() } else { dtype }, batch.iter().chain(axes.iter().copied()))
    };
    Ok((sides[0].clone(), sides[1].clone(), ty))
}

pub(crate) fn qr_shape(b: &Builder, call: &mut Call) -> Result<Vec<Type>> {
    let (rows, columns, ty) = sides(b, call)?;
    let inner = if call.string("mode") == "complete" { rows.clone() } else { rows.minimum(&columns) };
    let q = (call.string("mode") != "r").then(|| ty(&[&rows, &inner]));
    Ok(q.into_iter().chain([ty(&[&inner, &columns])]).collect())
}

pub(crate) fn eigh_shape(b: &Builder, call: &mut Call) -> Result<Vec<Type>> {
    let (size, ty) = (square_shape(b, call)?.pop().unwrap_or_default(), sides(b, call)?.2);
    Ok([ty(&[&size])].into_iter().chain(call.flag("vectors").then(|| ty(&[&size, &size]))).collect())
}

pub(crate) fn svd_shape(b: &Builder, call: &mut Call) -> Result<Vec<Type>> {
    let (rows, columns, ty) = sides(b, call)?;
    let count = rows.minimum(&columns);
    let [left, right] = if call.flag("full_matrices") { [&rows, &columns] } else { [&count; 2] };
    let mut types = vec![ty(&[&count]), ty(&[&rows, left]), ty(&[right, &columns])];
    types.truncate(if call.flag("vectors") { 3 } else { 1 });
    Ok(types)
}

/// The first `count` columns of `x`, as `f32` if it is a half.
fn leading(b: &Builder, x: Value, count: &Int) -> Result<Value> {
    narrowed(b, widened(b, x)?, b.rank(x) - 1, 0, count)
}

/// The tangent of all of `basis`, given that of its first columns. The others move only to stay orthogonal to those.
fn completed(b: &Builder, basis: Value, tangent: Value) -> Result<Value> {
    let last = b.rank(basis) - 1;
    let (count, known) = (&b.shape(basis)[last], &b.shape(tangent)[last]);
    if count == known {
        return Ok(tangent);
    }
    let others = narrowed(b, widened(b, basis)?, last, known, &(count - known))?;
    let moved = times(b, leading(b, basis, known)?, times(b, adjoint(b, tangent)?, others)?)?;
    b.concat([tangent, b.negative(moved)?], last)
}

/// `q^H dq` is skew, and `dr r^-1` is upper triangular with a real diagonal. Their sum is `q^H da r^-1`.
pub(crate) fn qr_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let ((rows, columns, _), tangent) = (sides(b, call)?, only_tangent(b, tangents)?);
    let (count, down, is_alone) = (&rows.minimum(&columns), b.rank(tangent) - 2, call.string("mode") == "r");
    let factors = if is_alone { b.qr(call.value("a"), "reduced")? } else { call.results().into() };
    let (q, r) = (leading(b, factors[0], count)?, narrowed(b, widened(b, factors[1])?, down, 0, count)?);
    let moved = over_triangle(b, leading(b, tangent, count)?, leading(b, r, count)?)?;
    let both = times(b, adjoint(b, q)?, moved)?;
    let skew = b.subtract(b.tril(both, -1)?, adjoint(b, b.tril(both, -1)?)?)?;
    let skew = b.where_(on_diagonal(b, both)?, b.multiply(b.subtract(both, b.conj(both)?)?, 0.5)?, skew)?;
    let of_r = b.triu(b.subtract(times(b, adjoint(b, q)?, tangent)?, times(b, skew, r)?)?, 0)?;
    if is_alone {
        return Ok(vec![Some(of_r)]);
    }
    let of_q = completed(b, factors[0], b.add(times(b, q, b.subtract(skew, both)?)?, moved)?)?;
    Ok(vec![Some(of_q), Some(b.pad(of_r, NONE, [0, 0], [&b.shape(factors[1])[down] - count, Int::ZERO], "constant")?)])
}

/// `x[i, j] / (values[j] + sign * values[i])` off the diagonal, and zero on it.
fn over_gaps(b: &Builder, x: Value, values: Value, sign: f64) -> Result<Value> {
    let gaps = b.add(b.expand_dims(values, -2)?, scaled(b, b.expand_dims(values, -1)?, sign)?)?;
    let is_own = on_diagonal(b, x)?;
    b.where_(is_own, 0, b.divide(x, b.where_(is_own, 1, gaps)?)?)
}

/// The real part of the diagonal of `x^H y`, which takes less work than the whole product.
fn diagonal_of_product(b: &Builder, x: Value, y: Value) -> Result<Value> {
    b.real(b.vecdot(x, y, -2)?)
}

pub(crate) fn eigh_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let results = if call.flag("vectors") { call.results().into() } else { b.eigh(call.value("a"), true)? };
    let (values, vectors) = (widened(b, results[0])?, widened(b, results[1])?);
    let moved = times(b, hermitian(b, only_tangent(b, tangents)?)?, vectors)?;
    let mut found = vec![Some(diagonal_of_product(b, vectors, moved)?)];
    if call.flag("vectors") {
        found.push(Some(times(b, vectors, over_gaps(b, times(b, adjoint(b, vectors)?, moved)?, values, -1.0)?)?));
    }
    Ok(found)
}

/// Of `u^H da v`, the Hermitian part turns `u` and `v` alike, and the skew part turns them opposite ways.
pub(crate) fn svd_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let ((rows, columns, _), tangent) = (sides(b, call)?, only_tangent(b, tangents)?);
    let results = if call.flag("vectors") { call.results().into() } else { b.svd(call.value("a"), true, false)? };
    let (values, count, bases) =
        (widened(b, results[0])?, &rows.minimum(&columns), [results[1], adjoint(b, results[2])?]);
    let (u, v) = (leading(b, bases[0], count)?, leading(b, bases[1], count)?);
    let moved = times(b, tangent, v)?;
    let of_values = Some(diagonal_of_product(b, u, moved)?);
    if !call.flag("vectors") {
        return Ok(vec![of_values]);
    }
    let inner = times(b, adjoint(b, u)?, moved)?;
    let skew = b.multiply(b.subtract(inner, adjoint(b, inner)?)?, 0.5)?;
    let (alike, opposite) = (over_gaps(b, b.subtract(inner, skew)?, values, -1.0)?, over_gaps(b, skew, values, 1.0)?);
    let divisors = b.expand_dims(b.where_(b.equal(values, 0)?, f64::INFINITY, values)?, -2)?;
    let phases = b.where_(on_diagonal(b, skew)?, b.divide(skew, divisors)?, 0)?;
    // A side that is longer than there are vectors also moves them out of their span.
    let whole = |side: &Int, own, turn, moved, inner| {
        let within = times(b, own, turn)?;
        if side == count {
            Ok(within)
        } else {
            b.add(within, b.divide(b.subtract(moved, times(b, own, inner)?)?, divisors)?)
        }
    };
    let of_u = whole(&rows, u, b.add(b.add(alike, opposite)?, phases)?, moved, inner)?;
    let of_v =
        whole(&columns, v, b.subtract(alike, opposite)?, times(b, adjoint(b, tangent)?, u)?, adjoint(b, inner)?)?;
    Ok(vec![of_values, Some(completed(b, bases[0], of_u)?), Some(adjoint(b, completed(b, bases[1], of_v)?)?)])
}
