//! The math functions, written once over the vector IR, so that they serve scalars and vectors of any width.
//!
//! Each is within 4 ULP with or without a fused multiply-add, and a lane's result never depends on its neighbours.
//! `docs/accuracy.md` has the measured errors, and `tools/fit_math.py` fits the coefficients.

mod circular;
mod coefficients;
mod error_function;
mod exponential;
mod lanes;
pub(crate) mod library;
mod logarithm;
mod power;

use tenlift_loops::{BinaryOp, UnaryOp};

use crate::ir::{Builder, Value, Values};
use lanes::interleave;
pub use power::integer_power;

/// The transcendental function `op` of each of `x`, which are floats of one type. Their steps are interleaved.
pub fn unary(builder: &mut Builder, op: UnaryOp, x: &[Value]) -> Values {
    interleave(builder, x, x, |x, _| match op {
        UnaryOp::Exp => exponential::exp(x),
        UnaryOp::Exp2 => exponential::exp2(x),
        UnaryOp::Expm1 => exponential::expm1(x),
        UnaryOp::Sigmoid => exponential::sigmoid(x),
        UnaryOp::Sinh => exponential::sinh(x),
        UnaryOp::Cosh => exponential::cosh(x),
        UnaryOp::Tanh => exponential::tanh(x),
        UnaryOp::Log => logarithm::log(x),
        UnaryOp::Log2 => logarithm::log2(x),
        UnaryOp::Log10 => logarithm::log10(x),
        UnaryOp::Log1p => logarithm::log1p(x),
        UnaryOp::Asinh => logarithm::asinh(x),
        UnaryOp::Acosh => logarithm::acosh(x),
        UnaryOp::Atanh => logarithm::atanh(x),
        UnaryOp::Sin => circular::sin(x),
        UnaryOp::Cos => circular::cos(x),
        UnaryOp::Tan => circular::tan(x),
        UnaryOp::Asin => circular::asin(x),
        UnaryOp::Acos => circular::acos(x),
        UnaryOp::Atan => circular::atan(x),
        UnaryOp::Erf => error_function::erf(x),
        UnaryOp::Erfc => error_function::erfc(x),
        UnaryOp::Lgamma => library::call("lgamma", x, x),
        _ => unreachable!("{} is no math function", op.name()),
    })
}

/// `Rem`, `Pow` or `Atan2` of each pair from `x` and `y`, which are floats of one type.
pub fn binary(builder: &mut Builder, op: BinaryOp, x: &[Value], y: &[Value]) -> Values {
    interleave(builder, x, y, |x, y| match op {
        BinaryOp::Rem => power::fmod(x, y),
        BinaryOp::Pow => power::pow(x, y),
        BinaryOp::Atan2 => circular::atan2(x, y),
        _ => unreachable!("{} is no math function", op.name()),
    })
}
