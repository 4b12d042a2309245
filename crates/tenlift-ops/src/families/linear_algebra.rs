//! Linear systems and determinants, on three primitives: Cholesky's factor, LU, and substitution. The composites name
//! their own derivatives, which solve again with the same factors and are cheaper than that of the factorisation.

mod elimination;

pub(crate) use elimination::{cholesky as cholesky_rows_lower, lu as lu_lower, substitute as triangular_lower};

use super::matrix_exp::square_shape;
use crate::prelude::*;

/// `x @ y`.
pub(crate) fn times(b: &Builder, x: Value, y: Value) -> Result<Value> {
    b.matmul(x, y, false, false)
}

/// The conjugate transpose.
pub(crate) fn adjoint(b: &Builder, x: Value) -> Result<Value> {
    b.conj(b.matrix_transpose(x)?)
}

/// Whether each element of the square matrices `x` is on the diagonal.
pub(crate) fn on_diagonal(b: &Builder, x: Value) -> Result<Value> {
    b.eye(&b.shape(x)[b.rank(x) - 1], NONE, 0, DType::Bool)
}

/// The Hermitian matrix that has the lower triangle of `x`.
pub(crate) fn hermitian(b: &Builder, x: Value) -> Result<Value> {
    let below = b.tril(x, -1)?;
    b.where_(on_diagonal(b, x)?, b.real(x)?, b.add(below, adjoint(b, below)?)?)
}

/// `x @ inv(upper)`, for an upper triangle.
pub(crate) fn over_triangle(b: &Builder, x: Value, upper: Value) -> Result<Value> {
    b.matrix_transpose(b.solve_triangular(b.matrix_transpose(upper)?, b.matrix_transpose(x)?, true, false)?)
}

/// The tangent of an op's one operand, as `f32` if it is a half.
pub(crate) fn only_tangent(b: &Builder, tangents: &[Option<Value>]) -> Result<Value> {
    widened(b, tangents[0].expect("a rule is asked only if an operand has a tangent"))
}

pub(crate) fn cholesky_rows_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    Ok(Type { dtype: b.dtype(call.value("a")), shape: square_shape(b, call)? })
}

/// With `a = u^H u`, the matrix `u^-H da u^-1` is `du u^-1` plus its adjoint, and that is upper triangular.
pub(crate) fn cholesky_rows_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let (upper, tangent) = (widened(b, call.result())?, hermitian(b, adjoint(b, only_tangent(b, tangents)?)?)?);
    let both = over_triangle(b, b.solve_triangular(adjoint(b, upper)?, tangent, true, false)?, upper)?;
    let half = b.where_(on_diagonal(b, both)?, b.multiply(both, 0.5)?, b.triu(both, 1)?)?;
    Ok(vec![Some(times(b, half, upper)?)])
}

pub(crate) fn cholesky(b: &Builder, call: &Call) -> Result<Value> {
    square_shape(b, call)?;
    let facing = |x| if call.flag("upper") { Ok(x) } else { b.matrix_transpose(x) };
    let rows = b.cholesky_rows(facing(call.value("a"))?)?;
    // A failure reaches the last row.
    let corner = b.slice(b.slice(rows, -1, -1, NONE, 1)?, -2, -1, NONE, 1)?;
    let nan = if b.dtype(rows).is_complex() { b.complex(f64::NAN, f64::NAN)? } else { b.scalar(f64::NAN) };
    facing(b.where_(b.any(b.isnan(corner)?, [-2, -1], true)?, nan, rows)?)
}

pub(crate) fn lu_shape(b: &Builder, call: &mut Call) -> Result<Vec<Type>> {
    let factors = cholesky_rows_shape(b, call)?;
    let rows = Type::new(DType::I32, &factors.shape[..factors.rank() - 1]);
    Ok(vec![factors, rows.clone(), rows])
}

/// The rows of the matrices `x`, in the order `permutation`. Both have the same batch axes.
fn reordered(b: &Builder, x: Value, permutation: Value) -> Result<Value> {
    b.gather(x, permutation, b.rank(x) - 2, b.rank(x) - 2)
}

/// `l^-1 da u^-1` is `l^-1 dl` below its diagonal, and `du u^-1` elsewhere.
pub(crate) fn lu_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let (factors, tangent) = (widened(b, call.result())?, reordered(b, only_tangent(b, tangents)?, call.results()[2])?);
    let both = over_triangle(b, b.solve_triangular(factors, tangent, true, true)?, factors)?;
    let (below, above) = (b.tril(both, -1)?, times(b, b.triu(both, 0)?, b.triu(factors, 0)?)?);
    Ok(vec![Some(b.add(b.add(below, times(b, b.tril(factors, -1)?, below)?)?, above)?), None, None])
}

pub(crate) fn triangular_shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let (a, sides) = (square_shape(b, call)?, shape_of_rank(b, call, "b", 2)?);
    let (size, rows) = (&a[a.len() - 1], &sides[sides.len() - 2]);
    let Ok(size) = b.require_equal(size, rows) else { bail!(Graph, "`a` has {size} rows, but `b` has {rows}") };
    let batch = b.broadcast_shapes(&a[..a.len() - 2], &sides[..sides.len() - 2])?;
    Ok(Type::new(b.dtype(call.value("a")), batch.iter().chain([&size, &sides[sides.len() - 1]])))
}

/// The tangent of the solution `x` solves the same system, for `db - da @ x`. `applied` gives that product.
fn solution_tangent(
    b: &Builder,
    call: &Call,
    tangents: &[Option<Value>],
    applied: impl FnOnce(Value) -> Result<Value>,
) -> Result<Tangents> {
    let moved = tangents[0].map(|tangent| b.negative(applied(tangent)?)).transpose()?;
    let solved = |sides| b.reapply(call.with("b", sides)).map(|results| results[0]);
    Ok(vec![sum_of(b, [moved, tangents[1]])?.map(solved).transpose()?])
}

pub(crate) fn triangular_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let gap = i64::from(call.flag("unit_diagonal"));
    let triangle = |x| if call.flag("lower") { b.tril(x, -gap) } else { b.triu(x, gap) };
    solution_tangent(b, call, tangents, |tangent| times(b, triangle(tangent)?, call.result()))
}

pub(crate) fn triangular_transpose(b: &Builder, call: &Call, linear: &[bool], cotangent: Value) -> Result<Tangents> {
    ensure!(!linear[0], Unsupported, "`solve_triangular` is not linear in `a`");
    let transposed = b.matrix_transpose(call.value("a"))?;
    Ok(vec![None, Some(b.solve_triangular(transposed, cotangent, !call.flag("lower"), call.flag("unit_diagonal"))?)])
}

/// A batch of sides for one triangle is more sides.
pub(crate) fn triangular_batch(b: &Builder, call: &Call, batched: &[bool], size: &Int) -> Result<Values> {
    let (a, sides) = (call.value("a"), call.value("b"));
    if batched[0] {
        let rank = b.rank(a).max(b.rank(sides) + usize::from(!batched[1]));
        return b.reapply(
            call.with_operands(&[aligned(b, a, rank)?, if batched[1] { aligned(b, sides, rank)? } else { sides }]),
        );
    }
    let solved = b.reapply(call.with("b", b.flatten(b.moveaxis(sides, 0, -2)?, -2, -1)?))?[0];
    let shape =
        [&b.shape(solved)[..b.rank(solved) - 1], &[size.clone(), b.shape(sides).remove(b.rank(sides) - 1)]].concat();
    only(b.moveaxis(b.reshape(solved, shape)?, -2, 0))
}

/// The solution for `sides`, which have all the batch axes, of the matrices that have this `lu`.
fn solved(b: &Builder, [factors, permutation]: [Value; 2], sides: Value, transposed: bool) -> Result<Value> {
    let (shape, down) = (b.shape(sides), b.rank(sides) - 2);
    let permutation = expanded(b, permutation, &shape[..=down])?;
    if !transposed {
        let halfway = b.solve_triangular(factors, reordered(b, sides, permutation)?, true, true)?;
        return b.solve_triangular(factors, halfway, false, false);
    }
    let factors = b.matrix_transpose(factors)?;
    let rows = b.solve_triangular(factors, b.solve_triangular(factors, sides, true, false)?, false, true)?;
    b.scatter(zeros_like(b, rows)?, permutation, rows, down, down, "replace")
}

pub(crate) fn solve(b: &Builder, call: &Call) -> Result<Value> {
    let sides = expanded(b, call.value("b"), &triangular_shape(b, &mut call.clone())?.shape)?;
    let [factors, _, permutation] = b.lu(call.value("a"))?;
    solved(b, [factors, permutation], sides, call.flag("transpose_a"))
}

pub(crate) fn solve_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    solution_tangent(b, call, tangents, |tangent| b.matmul(tangent, call.result(), call.flag("transpose_a"), false))
}

pub(crate) fn solve_transpose(b: &Builder, call: &Call, linear: &[bool], cotangent: Value) -> Result<Tangents> {
    ensure!(!linear[0], Unsupported, "`solve` is not linear in `a`");
    Ok(vec![None, Some(b.solve(call.value("a"), cotangent, !call.flag("transpose_a"))?)])
}

/// Identity matrices of the type of `a`.
fn identities(b: &Builder, a: Value) -> Result<Value> {
    expanded(b, b.convert(on_diagonal(b, a)?, b.dtype(a))?, &b.shape(a))
}

pub(crate) fn inv(b: &Builder, call: &Call) -> Result<Value> {
    let a = expanded(b, call.value("a"), &square_shape(b, call)?)?;
    b.solve(a, identities(b, a)?, false)
}

pub(crate) fn inv_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let inverse = widened(b, call.result())?;
    Ok(vec![Some(b.negative(times(b, times(b, inverse, only_tangent(b, tangents)?)?, inverse)?)?)])
}

/// The diagonal of `factors`, negated at each step that swapped rows. Its product is the determinant.
fn signed_pivots(b: &Builder, factors: Value, pivots: Value) -> Result<Value> {
    let (diagonal, steps) = (b.diagonal(factors, 0, -2, -1)?, b.iota(&b.shape(factors)[b.rank(factors) - 1])?);
    b.where_(b.equal(pivots, steps)?, diagonal, b.negative(diagonal)?)
}

pub(crate) fn det(b: &Builder, call: &Call) -> Result<Value> {
    let [factors, pivots, _] = b.lu(call.value("a"))?;
    b.prod(signed_pivots(b, factors, pivots)?, -1, false)
}

/// `trace(x @ y)`.
fn trace_of_product(b: &Builder, x: Value, y: Value) -> Result<Value> {
    b.sum(b.multiply(b.matrix_transpose(x)?, y)?, [-2, -1], false)
}

/// Jacobi's formula, `det(a) * trace(inv(a) @ da)`. It has a limit at a singular matrix, which is found by moving each
/// pivot of zero by as much as rounding might have.
pub(crate) fn det_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let [factors, pivots, permutation] = b.lu(widened(b, call.value("a"))?)?;
    let epsilon = if b.dtype(factors).real() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
    let largest = b.max(b.abs(b.triu(b.stop_gradient(factors)?, 0)?)?, [-2, -1], true, true)?;
    let nudge = b.multiply(b.where_(b.less(0, largest)?, largest, 1)?, epsilon)?;
    let is_zero = b.logical_and(on_diagonal(b, factors)?, b.equal(factors, 0)?)?;
    let factors = b.add(factors, b.where_(is_zero, nudge, 0)?)?;
    let inverse = solved(b, [factors, permutation], identities(b, factors)?, false)?;
    let determinant = b.prod(signed_pivots(b, factors, pivots)?, -1, false)?;
    Ok(vec![Some(b.multiply(determinant, trace_of_product(b, inverse, only_tangent(b, tangents)?)?)?)])
}

pub(crate) fn slogdet(b: &Builder, call: &Call) -> Result<[Value; 2]> {
    let [factors, pivots, _] = b.lu(call.value("a"))?;
    let pivots = signed_pivots(b, factors, pivots)?;
    let signs = b.where_(b.isnan(pivots)?, pivots, b.sign(pivots)?)?;
    Ok([b.prod(signs, -1, false)?, b.sum(b.log(b.abs(pivots)?)?, -1, false)?])
}

/// The logarithm of the determinant moves by `trace(inv(a) @ da)`, whose imaginary part turns the sign.
pub(crate) fn slogdet_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let trace = trace_of_product(b, b.inv(widened(b, call.value("a"))?)?, only_tangent(b, tangents)?)?;
    let turn = b.dtype(trace).is_complex().then(|| b.multiply(call.result(), b.complex(0, b.imag(trace)?)?));
    Ok(vec![turn.transpose()?, Some(b.real(trace)?)])
}
