//! Pointwise arithmetic, math functions, comparisons and logic.

use tenlift_core::{DType, Result, Scalar};
use tenlift_graph::internal::*;
use tenlift_graph::{OpId, Value, args};
use tenlift_ops::{Ops, op};

use super::{as_scalar, cast_like, widen};
use crate::import::Node;
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("Abs", Unary(op::ABS)),
    Entry::new("Acos", Unary(op::ACOS)),
    Entry::new("Acosh", Unary(op::ACOSH)),
    Entry::new("Add", Binary(op::ADD)),
    Entry::new("And", Binary(op::LOGICAL_AND)),
    Entry::new("Asin", Unary(op::ASIN)),
    Entry::new("Asinh", Unary(op::ASINH)),
    Entry::new("Atan", Unary(op::ATAN)),
    Entry::new("Atanh", Unary(op::ATANH)),
    Entry::new("BitShift", One(bit_shift)),
    Entry::new("BitwiseAnd", Binary(op::BITWISE_AND)),
    Entry::new("BitwiseNot", Unary(op::BITWISE_INVERT)),
    Entry::new("BitwiseOr", Binary(op::BITWISE_OR)),
    Entry::new("BitwiseXor", Binary(op::BITWISE_XOR)),
    Entry::new("Ceil", Unary(op::CEIL)),
    Entry::new("Clip", One(clip)),
    Entry::new("Cos", Unary(op::COS)),
    Entry::new("Cosh", Unary(op::COSH)),
    Entry::new("Div", One(div)),
    Entry::new("Equal", Binary(op::EQUAL)),
    Entry::new("Erf", One(|n| cast_like(n, n.erf(n.input(0)?)?, n.input(0)?))),
    Entry::new("Exp", Unary(op::EXP)),
    Entry::new("Expm1", Unary(op::EXPM1)),
    Entry::new("Floor", Unary(op::FLOOR)),
    Entry::new("Greater", Binary(op::GREATER)),
    Entry::new("GreaterOrEqual", Binary(op::GREATER_EQUAL)),
    Entry::new("IsInf", One(is_inf)),
    Entry::new("IsNaN", Unary(op::ISNAN)),
    Entry::new("Less", Binary(op::LESS)),
    Entry::new("LessOrEqual", Binary(op::LESS_EQUAL)),
    Entry::new("Log", Unary(op::LOG)),
    Entry::new("Log1p", Unary(op::LOG1P)),
    Entry::new("Max", One(|n| combine(n, op::MAXIMUM))),
    Entry::new("Mean", One(|n| cast_like(n, n.divide(total(n)?, n.input_count())?, n.input(0)?))),
    Entry::new("Min", One(|n| combine(n, op::MINIMUM))),
    Entry::new("Mod", One(modulo)),
    Entry::new("Mul", Binary(op::MULTIPLY)),
    Entry::new("Neg", Unary(op::NEGATIVE)),
    Entry::new("Not", Unary(op::LOGICAL_NOT)),
    Entry::new("Or", Binary(op::LOGICAL_OR)),
    Entry::new("Pow", One(pow)),
    Entry::new("Reciprocal", Unary(op::RECIPROCAL)),
    Entry::new("Round", Unary(op::ROUND)),
    Entry::new("Sign", One(sign)),
    Entry::new("Sin", Unary(op::SIN)),
    Entry::new("Sinh", Unary(op::SINH)),
    Entry::new("Sqrt", Unary(op::SQRT)),
    Entry::new("Sub", Binary(op::SUBTRACT)),
    Entry::new("Sum", One(|n| cast_like(n, total(n)?, n.input(0)?))),
    Entry::new("Tan", Unary(op::TAN)),
    Entry::new("Where", One(|n| n.where_(n.input(0)?, n.input(1)?, n.input(2)?))),
    Entry::new("Xor", Binary(op::LOGICAL_XOR)),
];

fn combine(n: &Node, op: OpId) -> Result<Value> {
    let inputs = n.inputs()?;
    inputs[1..].iter().try_fold(inputs[0], |total, next| n.apply_one(op, args![total, next]))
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
    let mut wide = n.convert(base, dtype)?;
    // These become square roots, as in PyTorch. Unlike C's `pow`, a root minds the sign of a zero or an infinity.
    if n.as_scalar(exponent).is_some_and(|exponent| exponent.to::<f64>().abs() == 0.5) {
        wide = n.where_(n.equal(wide, f64::NEG_INFINITY)?, f64::INFINITY, n.add(wide, 0.0)?)?;
    }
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
