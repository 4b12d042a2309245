//! Pointwise arithmetic, math functions, comparisons and logic.

use tenlift_core::{DType, Result};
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
    Entry::new("Mean", One(|n| n.divide(combine(n, "add")?, n.input_count()))),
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
    Entry::new("Sum", One(|n| combine(n, "add"))),
    Entry::new("Tan", Unary("tan")),
    Entry::new("Where", One(|n| n.where_(n.input(0)?, n.input(1)?, n.input(2)?))),
    Entry::new("Xor", Binary("logical_xor")),
];

fn combine(n: &Node, op: &str) -> Result<Value> {
    let inputs = n.inputs()?;
    inputs[1..].iter().try_fold(inputs[0], |total, next| n.op(op, args![total, next]))
}

fn div(n: &Node) -> Result<Value> {
    let (a, b) = n.broadcast_pair()?;
    if n.dtype(a).is_float() { n.divide(a, b) } else { n.trunc_divide(a, b) }
}

fn modulo(n: &Node) -> Result<Value> {
    let (a, b) = n.broadcast_pair()?;
    if n.flag("fmod", false)? { n.fmod(a, b) } else { n.remainder(a, b) }
}

/// The result has the dtype of the base, whatever that of the exponent.
fn pow(n: &Node) -> Result<Value> {
    let (base, exponent) = n.broadcast_pair()?;
    let dtype = match (n.dtype(base), n.dtype(exponent)) {
        (first, second) if first == second => first,
        (first, _) if first.is_float() => n.dtype(widen(n, base)?),
        (_, second) if second.is_float() => DType::F64,
        _ => DType::I64,
    };
    cast_like(n, n.pow(n.convert(base, dtype)?, n.convert(exponent, dtype)?)?, base)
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

fn clip(n: &Node) -> Result<Value> {
    let bound = |position, name| match n.optional(position)? {
        Some(bound) => as_scalar(n, bound).map(Some),
        None => n.has(name).then(|| cast_like(n, n.scalar(n.float(name, None)?), n.input(0)?)).transpose(),
    };
    match (bound(1, "min")?, bound(2, "max")?) {
        (None, None) => n.input(0),
        (least, greatest) => n.clip(n.input(0)?, least, greatest),
    }
}
