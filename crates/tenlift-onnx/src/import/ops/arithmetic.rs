//! Pointwise arithmetic, math functions, comparisons and logic.

use tenlift_core::{DType, Result, Scalar};
use tenlift_graph::{Value, args};
use tenlift_ops::Ops;

use super::{as_scalar, cast_like, widen};
use crate::import::Node;
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("Abs", Unary("abs")),
    Entry::new("Acos", Unary("acos")),
    Entry::new("Acosh", Unary("acosh")),
    Entry::new("Add", Binary("add")),
    Entry::new("And", Binary("logical_and")),
    Entry::new("Asin", Unary("asin")),
    Entry::new("Asinh", Unary("asinh")),
    Entry::new("Atan", Unary("atan")),
    Entry::new("Atanh", Unary("atanh")),
    Entry::new("BitShift", One(bit_shift)),
    Entry::new("BitwiseAnd", Binary("bitwise_and")),
    Entry::new("BitwiseNot", Unary("bitwise_invert")),
    Entry::new("BitwiseOr", Binary("bitwise_or")),
    Entry::new("BitwiseXor", Binary("bitwise_xor")),
    Entry::new("Ceil", Unary("ceil")),
    Entry::new("Clip", One(clip)),
    Entry::new("Cos", Unary("cos")),
    Entry::new("Cosh", Unary("cosh")),
    Entry::new("Div", One(div)),
    Entry::new("Equal", Binary("equal")),
    Entry::new("Erf", One(|n| cast_like(n, n.erf(n.input(0)?)?, n.input(0)?))),
    Entry::new("Exp", Unary("exp")),
    Entry::new("Expm1", Unary("expm1")),
    Entry::new("Floor", Unary("floor")),
    Entry::new("Greater", Binary("greater")),
    Entry::new("GreaterOrEqual", Binary("greater_equal")),
    Entry::new("IsInf", One(is_inf)),
    Entry::new("IsNaN", Unary("isnan")),
    Entry::new("Less", Binary("less")),
    Entry::new("LessOrEqual", Binary("less_equal")),
    Entry::new("Log", Unary("log")),
    Entry::new("Log1p", Unary("log1p")),
    Entry::new("Max", One(|n| combine(n, "maximum"))),
    Entry::new("Mean", One(|n| cast_like(n, n.divide(total(n)?, n.input_count())?, n.input(0)?))),
    Entry::new("Min", One(|n| combine(n, "minimum"))),
    Entry::new("Mod", One(modulo)),
    Entry::new("Mul", Binary("multiply")),
    Entry::new("Neg", Unary("negative")),
    Entry::new("Not", Unary("logical_not")),
    Entry::new("Or", Binary("logical_or")),
    Entry::new("Pow", One(pow)),
    Entry::new("Reciprocal", Unary("reciprocal")),
    Entry::new("Round", Unary("round")),
    Entry::new("Sign", One(sign)),
    Entry::new("Sin", Unary("sin")),
    Entry::new("Sinh", Unary("sinh")),
    Entry::new("Sqrt", Unary("sqrt")),
    Entry::new("Sub", Binary("subtract")),
    Entry::new("Sum", One(|n| cast_like(n, total(n)?, n.input(0)?))),
    Entry::new("Tan", Unary("tan")),
    Entry::new("Where", One(|n| n.where_(n.input(0)?, n.input(1)?, n.input(2)?))),
    Entry::new("Xor", Binary("logical_xor")),
];

fn combine(n: &Node, op: &str) -> Result<Value> {
    let inputs = n.inputs()?;
    inputs[1..].iter().try_fold(inputs[0], |total, next| n.op(op, args![total, next]))
}

/// The sum of the inputs, not yet rounded to a half.
fn total(n: &Node) -> Result<Value> {
    let inputs = n.inputs()?;
    inputs[1..].iter().try_fold(widen(n, inputs[0])?, |total, &next| n.add(total, widen(n, next)?))
}

fn div(n: &Node) -> Result<Value> {
    let (a, b) = n.broadcast_pair()?;
    if n.dtype(a).is_float() { n.divide(a, b) } else { n.trunc_divide(a, b) }
}

fn modulo(n: &Node) -> Result<Value> {
    let (a, b) = n.broadcast_pair()?;
    if n.switch("fmod", false)? { n.fmod(a, b) } else { n.remainder(a, b) }
}

/// The result has the dtype of the base, whatever that of the exponent.
fn pow(n: &Node) -> Result<Value> {
    let (base, exponent) = n.broadcast_pair()?;
    let dtype = match (n.dtype(base), n.dtype(exponent)) {
        (first, second) if first == second => first,
        (first, second) if first.is_float() && second != DType::F64 => first.computed_as(),
        (_, second) if second.is_float() => DType::F64,
        _ => DType::I64,
    };
    let wide = n.convert(base, dtype)?;
    let mut power = n.pow(wide, n.convert(exponent, dtype)?)?;
    // A large odd exponent becomes even as a float, which would lose the sign of a negative base.
    let small = n.as_scalar(exponent).is_some_and(|exponent| exponent.to::<f64>().abs() < f64::from(1 << 24));
    if dtype.is_float() && n.dtype(exponent).is_integer() && !small {
        let odd = n.not_equal(n.bitwise_and(exponent, 1)?, 0)?;
        power = n.where_(odd, n.copysign(power, wide)?, power)?;
    }
    cast_like(n, power, base)
}

fn sign(n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    if n.dtype(x).is_float() { n.where_(n.isnan(x)?, x, n.sign(x)?) } else { n.sign(x) }
}

fn bit_shift(n: &Node) -> Result<Value> {
    let (x, count) = n.broadcast_pair()?;
    match n.choice("direction", &["LEFT", "RIGHT"])? {
        "LEFT" => n.bitwise_left_shift(x, count),
        _ => n.bitwise_right_shift(x, count),
    }
}

fn is_inf(n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    match (n.flag("detect_negative", true)?, n.flag("detect_positive", true)?) {
        (true, true) => n.isinf(x),
        (true, false) => n.equal(x, f64::NEG_INFINITY),
        (false, true) => n.equal(x, f64::INFINITY),
        (false, false) => n.full(n.shape(x), false, DType::Bool),
    }
}

/// A bound that is left out is the last finite number, so an infinity does not pass. While the bounds were attributes,
/// it was that of `f32` for every dtype.
fn clip(n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let dtype = n.dtype(x);
    let limited = if n.opset() < 11 { DType::F32 } else { dtype };
    let greatest =
        dtype.is_float().then(|| Scalar::from_bits(limited, Scalar::highest(limited).bits() - 1).to::<f64>());
    let bound = |position, name, default: Option<f64>| match n.optional(position)? {
        Some(bound) => as_scalar(n, bound).map(Some),
        None if default.is_none() && !n.has(name) => Ok(None),
        None => cast_like(n, n.scalar(n.float(name, default)?), x).map(Some),
    };
    match (bound(1, "min", greatest.map(|greatest| -greatest))?, bound(2, "max", greatest)?) {
        (None, None) => Ok(x),
        (least, greatest) => n.clip(x, least, greatest),
    }
}
