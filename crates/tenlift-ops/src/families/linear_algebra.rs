//! Determinants and inverses. A loop cannot be differentiated in reverse, so both ops name their derivatives.

use super::matrix_exp::square_shape;
use crate::prelude::*;

/// Gauss-Jordan elimination with partial pivoting, a column in each round. Row operations turn the square at the left
/// of `matrix` into the identity. Returns the matrix after them, and the determinant of that square. `for_zero` is
/// divided by in place of a pivot of zero.
fn eliminate(b: &Builder, matrix: Value, for_zero: f64) -> Result<[Value; 2]> {
    let (shape, down) = (b.shape(matrix), b.rank(matrix) - 2);
    let (size, across) = (&shape[down], down + 1);
    let places = b.iota(size)?;
    let rows = with_trailing_axes(b, places, 1)?;
    let round = |carried: &[Value]| {
        let (step, matrix, product) = (carried[0], carried[1], carried[2]);
        let column = |matrix| b.gather(matrix, step, across, 0);
        // This is `argmax` written out, since the matrix may be empty.
        let candidates = b.where_(b.less(places, step)?, -1, b.abs(column(matrix)?)?)?;
        let beaten = b.less(candidates, b.max(candidates, down, true, true)?)?;
        let best = b.min(b.where_(b.logical_or(beaten, b.less(places, step)?)?, size, places)?, down, false, true)?;
        let pivot_row = b.expand_dims(b.gather(matrix, best, down, down)?, down)?;
        let pivot = b.squeeze(column(pivot_row)?, down)?;
        let displaced = b.expand_dims(b.gather(matrix, step, down, 0)?, down)?;
        let swapped = b.where_(b.equal(rows, with_trailing_axes(b, best, 2)?)?, displaced, matrix)?;
        let divisor = with_trailing_axes(b, b.where_(b.equal(pivot, 0)?, for_zero, pivot)?, 2)?;
        let factors = b.divide(with_trailing_axes(b, column(swapped)?, 1)?, divisor)?;
        let others = b.subtract(swapped, b.multiply(factors, pivot_row)?)?;
        let reduced = b.where_(b.equal(rows, step)?, b.divide(pivot_row, divisor)?, others)?;
        let signed = b.where_(b.equal(best, step)?, pivot, b.negative(pivot)?)?;
        Ok(Values::from_slice(&[b.add(step, 1)?, reduced, b.multiply(product, signed)?]))
    };
    let initial = [b.scalar(0i64), matrix, b.full(&shape[..down], 1, b.dtype(matrix))?];
    let last = b.while_loop(&initial, |carried| b.less(carried[0], size), round)?;
    Ok([last[1], last[2]])
}

pub(crate) fn det(b: &Builder, call: &Call) -> Result<Value> {
    Ok(eliminate(b, expanded(b, call.value("a"), &square_shape(b, call)?)?, 1.0)?[1])
}

/// Jacobi's formula: `det(a) * trace(inv(a) @ tangent)`.
pub(crate) fn det_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let Some(tangent) = tangents[0] else { return Ok(vec![None]) };
    let a = widened(b, call.value("a"))?;
    let trace = b.sum(b.multiply(b.matrix_transpose(b.inv(a)?)?, tangent)?, [-2, -1], false)?;
    Ok(vec![Some(b.multiply(call.result(), trace)?)])
}

/// The operations that turn `a` into the identity turn the identity into the inverse.
pub(crate) fn inv(b: &Builder, call: &Call) -> Result<Value> {
    let (a, shape) = (call.value("a"), square_shape(b, call)?);
    let (across, size) = (shape.len() - 1, &shape[shape.len() - 1]);
    let both = [expanded(b, a, &shape)?, expanded(b, b.eye(size, NONE, 0, b.dtype(a))?, &shape)?];
    narrowed(b, eliminate(b, b.concat(both, across)?, f64::NAN)?[0], across, size, size)
}

pub(crate) fn inv_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let times = |x, y| b.matmul(widened(b, x)?, widened(b, y)?, false, false);
    let slope = |tangent| b.negative(times(times(call.result(), tangent)?, call.result())?);
    Ok(vec![tangents[0].map(slope).transpose()?])
}
