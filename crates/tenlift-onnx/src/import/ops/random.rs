//! Ops that draw random numbers. Each time that one runs, it asks the host for a seed and a count of the draws so far.
//! Those make a key, of which its numbers are a pure function.

use tenlift_core::{DType, Int, Result, ensure};
use tenlift_graph::{Type, Value, Values};
use tenlift_ops::Ops;

use super::shape::required;
use super::{as_scalar, rounded_once};
use crate::import::Node;
use crate::import::registry::{Entry, Rule::*};

/// The host function that gives a `u64[2]`: a seed, and a number that it has not given before. If the node has a seed
/// of its own, that is its one operand.
pub const DRAW: &str = "tenlift.draw";

pub const OPS: &[Entry] = &[
    Entry::new("Bernoulli", One(bernoulli)),
    Entry::new("Dropout", Many(dropout)).ignoring(&["seed"]),
    Entry::new("Multinomial", One(multinomial)),
    Entry::new("RandomNormal", One(|n| normal(n, declared(n)?))),
    Entry::new("RandomNormalLike", One(|n| normal(n, like(n)?))),
    Entry::new("RandomUniform", One(|n| uniform(n, declared(n)?))),
    Entry::new("RandomUniformLike", One(|n| uniform(n, like(n)?))),
];

/// New numbers from 0 up to 1.
fn draw(n: &Node, shape: &[Int], dtype: DType) -> Result<Value> {
    n.random_uniform(new_key(n)?, shape, dtype)
}

fn new_key(n: &Node) -> Result<Value> {
    let own = match n.has("seed") {
        true if n.op_type() == "Dropout" => Some(n.int("seed", None)? as u64),
        true => Some(n.float("seed", None)?.to_bits()),
        false => None,
    };
    let operands: Values = own.into_iter().map(|seed| n.scalar(seed)).collect();
    let state = n.host_call(DRAW, &operands, &[Type::new(DType::U64, [2])])?[0];
    n.threefry(n.select(state, 0, 0)?, n.select(state, 0, 1)?)
}

fn declared(n: &Node) -> Result<Type> {
    Ok(Type::new(n.element_type("dtype", DType::F32)?, required(n.ints("shape")?, "shape")?.iter().copied()))
}

fn like(n: &Node) -> Result<Type> {
    let ty = n.type_of(n.input(0)?);
    Ok(Type { dtype: n.element_type("dtype", ty.dtype)?, ..ty })
}

fn uniform(n: &Node, Type { dtype, shape }: Type) -> Result<Value> {
    let (low, high) = (n.float("low", 0.0)?, n.float("high", 1.0)?);
    rounded_once(n, draw(n, &shape, dtype)?, |unit| n.add(n.multiply(unit, high - low)?, low))
}

fn normal(n: &Node, Type { dtype, shape }: Type) -> Result<Value> {
    let standard = n.random_normal(new_key(n)?, shape, dtype.computed_as())?;
    n.convert(n.add(n.multiply(standard, n.float("scale", 1.0)?)?, n.float("mean", 0.0)?)?, dtype)
}

fn bernoulli(n: &Node) -> Result<Value> {
    let (chances, ty) = (n.input(0)?, like(n)?);
    n.convert(n.less(draw(n, &ty.shape, n.dtype(chances).computed_as())?, chances)?, ty.dtype)
}

/// A sample's class is the number of running totals of the weights that a random share of their sum reaches.
fn multinomial(n: &Node) -> Result<Value> {
    let ((logits, [items, classes]), dtype) = (n.ranked(0)?, n.element_type("dtype", DType::I32)?);
    ensure!(matches!(dtype, DType::I32 | DType::I64), Graph, "`dtype` must be i32 or i64, not {dtype}");
    let totals = n.cumulative_sum(n.softmax(n.convert(logits, DType::F64)?, 1)?, 1, false, false)?;
    let shares = draw(n, &[items, n.positive("sample_size", 1)?.into(), Int::ONE], DType::F64)?;
    let totals = n.expand_dims(totals, [1])?;
    let reached = n.less_equal(totals, n.multiply(shares, super::narrow(n, totals, 2, classes - 1, 1)?)?)?;
    n.convert(n.sum(reached, [2], false)?, dtype)
}

fn dropout(n: &Node) -> Result<Values> {
    let (x, default) = (n.input(0)?, n.scalar(n.float("ratio", 0.5)?));
    let (shape, mask) = (n.shape(x), if n.opset() < 10 { n.dtype(x) } else { DType::Bool });
    let ratio = n.convert(as_scalar(n, n.optional(1)?.unwrap_or(default))?, n.dtype(x).computed_as())?;
    let trains = match n.optional(2)? {
        Some(training) => as_scalar(n, training)?,
        None => n.scalar(n.opset() < 7 && !n.flag("is_test", false)?),
    };
    if n.known_in(trains)?[0].as_ref().is_some_and(|trains| trains.is(0)) {
        return Ok(Values::from_slice(&[x, n.full(shape, 1, mask)?]));
    }
    // With a ratio of 0 everything is kept as it is.
    let ratio = n.where_(trains, ratio, 0)?;
    let kept = n.less_equal(ratio, draw(n, &shape, n.dtype(ratio))?)?;
    let y = rounded_once(n, x, |x| n.where_(kept, n.divide(x, n.subtract(1, ratio)?)?, 0))?;
    Ok(Values::from_slice(&[y, n.convert(kept, mask)?]))
}
