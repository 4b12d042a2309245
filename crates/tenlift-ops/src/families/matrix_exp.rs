//! The matrix exponential, by scaling and squaring around a Taylor polynomial, which needs matmuls alone.
//!
//! Each matrix of a batch has its own number of squarings, so the loop cannot be differentiated in reverse, and both ops
//! name their derivatives.

use tenlift_core::IntParts;

use super::complex::squared_size;
use crate::prelude::*;

/// The polynomial is evaluated at matrices whose powers grow no faster than those of this number. The first term that
/// is left out is then below the unit roundoff, at degree 12 in `f32` and 20 in `f64`.
const RADIUS: f64 = 1.4;

/// The polynomial is one in `a^4`, whose coefficients are cubics in `a`.
const STRIDE: usize = 4;

/// The matrix `[[x, e], [0, x]]` as `[x, e]`, or a plain matrix as `[x]`. Sums and products keep that form, and a
/// product takes three matmuls where the whole matrix would take the work of eight.
type Blocks = Values;

fn product(b: &Builder, x: &[Value], y: &[Value]) -> Result<Blocks> {
    let times = |x, y| b.matmul(x, y, false, false);
    let mut blocks = Blocks::from_slice(&[times(x[0], y[0])?]);
    if x.len() > 1 {
        blocks.push(b.add(times(x[0], y[1])?, times(x[1], y[0])?)?);
    }
    Ok(blocks)
}

/// The shape of `a`, with one size for both of its last axes.
pub(crate) fn square_shape(b: &Builder, call: &Call) -> Result<Shape> {
    let mut shape = shape_of_rank(b, call, "a", 2)?;
    let last = shape.split_off(shape.len() - 2);
    let Ok(size) = b.require_equal(&last[0], &last[1]) else { bail!(Graph, "the matrices must be square") };
    shape.extend([size.clone(), size]);
    Ok(shape)
}

/// The halvings that bring each matrix within a bound, given the binary logarithm of its excess over that. A matrix
/// that is not finite gets none: its result is lost anyway, and it must not hold up the others.
fn halvings(b: &Builder, excess: Value) -> Result<Value> {
    b.where_(b.isfinite(excess)?, b.maximum(b.ceil(excess)?, 0)?, 0)
}

/// The exponential of `blocks`. The diagonal block alone decides the squarings.
fn exponential(b: &Builder, blocks: &[Value]) -> Result<Blocks> {
    let (shape, dtype) = (b.shape(blocks[0]), b.dtype(blocks[0]).real());
    let (degree, safe_exponent) = if dtype == DType::F64 { (20, 120) } else { (12, 15) };
    let times =
        |blocks: &[Value], factor| blocks.iter().map(|&block| b.multiply(block, factor)).collect::<Result<Blocks>>();

    // A first scaling, for huge matrices only, keeps the squares of the elements of `a^4` finite.
    let total = b.sum(b.multiply(b.abs(blocks[0])?, 0.5f64.powi(safe_exponent))?, [-2, -1], true)?;
    let first = halvings(b, b.log2(total)?)?;
    let a = times(blocks, b.exp2(b.negative(first)?)?)?;
    let square = product(b, &a, &a)?;
    let (cube, fourth) = (product(b, &square, &a)?, product(b, &square, &square)?);

    // The norms of the third and fourth powers bound those of all from the sixth on. Unlike the norm of `a` itself they
    // are not misled by a large element off the diagonal, and every needless squaring would double the error.
    let growth = |power: Value, exponent: f64| {
        b.multiply(b.log2(b.sum(squared_size(b, power)?, [-2, -1], true)?)?, 0.5 / exponent)
    };
    let second = halvings(b, b.subtract(b.maximum(growth(cube[0], 3.0)?, growth(fourth[0], 4.0)?)?, RADIUS.log2())?)?;
    let (scale, mut factor, mut powers) = (b.exp2(b.negative(second)?)?, like(b, second, 1), Vec::new());
    for power in [a, square, cube, fourth] {
        factor = b.multiply(factor, scale)?;
        powers.push(times(&power, factor)?);
    }

    let identity = b.eye(&shape[shape.len() - 1], NONE, 0, dtype)?;
    let coefficient = |order: usize| like(b, identity, 1.0 / (1..=order).map(|factor| factor as f64).product::<f64>());
    let mut result = times(&powers[STRIDE - 1], coefficient(degree))?;
    for base in (0..degree).step_by(STRIDE).rev() {
        if base + STRIDE < degree {
            result = product(b, &result, &powers[STRIDE - 1])?;
        }
        for order in (1..STRIDE).rev() {
            let term = times(&powers[order - 1], coefficient(base + order))?;
            result = result.iter().zip(term).map(|(&sum, term)| b.add(sum, term)).collect::<Result<_>>()?;
        }
        result[0] = b.add(result[0], b.multiply(identity, coefficient(base))?)?;
    }

    let (squarings, count) = (b.add(first, second)?, result.len());
    let most = b.max(squarings, NONE, false, true)?;
    result.push(like(b, most, 0));
    let square = |carried: &[Value]| {
        let (blocks, done) = (&carried[..count], carried[count]);
        let due = b.less(done, squarings)?;
        let squared = product(b, blocks, blocks)?.into_iter().zip(blocks).map(|(new, &old)| b.where_(due, new, old));
        squared.chain([b.add(done, 1)]).collect()
    };
    Ok(b.while_loop(&result, |carried| b.less(carried[count], most), square)?[..count].into())
}

pub(crate) fn matrix_exp(b: &Builder, call: &Call) -> Result<Value> {
    let shape = square_shape(b, call)?;
    let a = expanded(b, call.value("a"), &shape)?;
    // For a single element `exp` is more accurate, and gives 0 at minus infinity. A symbolic size must not lose that.
    match &shape[shape.len() - 1] {
        size if size.is(1) => b.exp(a),
        size if size.may_be_one() => b.where_(b.equal(b.size_value(size), 1)?, b.exp(a)?, exponential(b, &[a])?[0]),
        _ => Ok(exponential(b, &[a])?[0]),
    }
}

pub(crate) fn matrix_exp_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    Ok(vec![tangents[0].map(|tangent| b.matrix_exp_frechet(call.value("a"), tangent)).transpose()?])
}

/// A power of two near the largest element of each matrix of `e`. The derivative is linear in `e`, so dividing by this
/// and multiplying back is exact, and keeps a large or a tiny `e` from overflowing or driving the squarings.
fn magnitude(b: &Builder, e: Value) -> Result<Value> {
    let limit = if b.dtype(e).real() == DType::F64 { 1022 } else { 126 };
    let largest = b.maximum(b.max(b.abs(b.stop_gradient(e)?)?, [-2, -1], true, true)?, 0)?;
    b.exp2(b.where_(b.equal(largest, 0)?, 0, b.clip(b.ceil(b.log2(largest)?)?, -limit, limit)?)?)
}

pub(crate) fn frechet(b: &Builder, call: &Call) -> Result<Value> {
    let shape = b.require_same_shape(&square_shape(b, call)?, &b.shape(call.value("e")))?;
    let (a, e) = (expanded(b, call.value("a"), &shape)?, expanded(b, call.value("e"), &shape)?);
    let scale = magnitude(b, e)?;
    b.multiply(exponential(b, &[a, b.divide(e, scale)?])?[1], scale)
}

/// Along `a`, this is the derivative of the exponential of the whole block matrix, so it holds to any order.
pub(crate) fn frechet_derivative(b: &Builder, call: &Call, tangents: &[Option<Value>]) -> Result<Tangents> {
    let along_a = |tangent| {
        let (a, e, tangent) = (widened(b, call.value("a"))?, widened(b, call.value("e"))?, widened(b, tangent)?);
        let (zero, scale, rank) = (zeros_like(b, a)?, magnitude(b, e)?, b.rank(a));
        let whole = |x, corner| b.concat([b.concat([x, corner], -1)?, b.concat([zero, x], -1)?], -2);
        let derivative = b.matrix_exp_frechet(whole(a, b.divide(e, scale)?)?, whole(tangent, zero)?)?;
        let (origin, shape) = (vec![Int::ZERO; rank], b.shape(a));
        b.multiply(cropped(b, derivative, &replaced(&origin, rank - 1, shape[rank - 1].clone()), &shape)?, scale)
    };
    let along_e = tangents[1].map(|tangent| b.matrix_exp_frechet(call.value("a"), tangent));
    Ok(vec![sum_of(b, [tangents[0].map(along_a).transpose()?, along_e.transpose()?])?])
}

pub(crate) fn frechet_transpose(b: &Builder, call: &Call, linear: &[bool], cotangent: Value) -> Result<Tangents> {
    ensure!(!linear[0], Unsupported, "`matrix_exp_frechet` is not linear in `a`");
    Ok(vec![None, Some(b.matrix_exp_frechet(b.matrix_transpose(call.value("a"))?, cotangent)?)])
}
