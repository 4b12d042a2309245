//! Linear quantisation to 8, 16 and 32 bits. Products of quantised tensors are exact, in `i32`.

use tenlift_core::{DType, Result, Scalar, ensure};
use tenlift_graph::{Value, Values};
use tenlift_ops::Ops;

use super::window::convolve;
use super::{along, as_scalar, narrow, plus, widen};
use crate::import::Node;
use crate::import::node::wrap_axis;
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("ConvInteger", One(|n| convolution(n, [0, 2, 1, 3], None))),
    Entry::new("DequantizeLinear", One(dequantize_linear)),
    Entry::new("DynamicQuantizeLinear", Many(|n| Ok(Values::from_slice(&dynamically_quantized(n, n.input(0)?)?)))),
    Entry::new("MatMulInteger", One(|n| product(n, [0, 2, 1, 3]))),
    Entry::new("QLinearConv", One(q_linear_conv)),
    Entry::new("QLinearMatMul", One(|n| requantize(n, product(n, [0, 2, 3, 5])?, [1, 0]))),
    Entry::new("QuantizeLinear", One(quantize_linear)).ignoring(&["saturate"]),
];

/// A scale or zero point, shaped to broadcast with input 0: it is for the whole tensor, an axis, or blocks of one.
fn spread(n: &Node, parameter: Value) -> Result<Value> {
    let (shape, block, axis) = (n.shape(n.weight(0)?), n.int("block_size", 0)?, n.int("axis", 1)?);
    if n.type_of(parameter).elements().is(1) {
        return as_scalar(n, parameter);
    }
    let axis = wrap_axis(axis, shape.len())?;
    if block > 0 {
        narrow(n, n.repeat(parameter, block, axis)?, axis, 0, &shape[axis])
    } else {
        along(n, parameter, axis, shape.len())
    }
}

/// The vector or scalar `parameter`, shaped to broadcast along the axis that has `trailing` after it.
pub fn per_slice(n: &Node, parameter: Value, trailing: usize) -> Result<Value> {
    match n.rank(parameter) {
        _ if n.type_of(parameter).elements().is(1) => as_scalar(n, parameter),
        1 => along(n, parameter, 0, trailing + 1),
        _ => Ok(parameter),
    }
}

/// `x`, which is in steps of the scale, rounded, shifted and saturated.
pub fn quantize(n: &Node, x: Value, zero: Option<Value>, dtype: DType) -> Result<Value> {
    ensure!(dtype.is_integer(), Unsupported, "quantising to {dtype} is not supported");
    let shifted = plus(n, n.round(widen(n, x)?)?, zero)?;
    n.convert(n.clip(shifted, Scalar::lowest(dtype).to::<f64>(), Scalar::highest(dtype).to::<f64>())?, dtype)
}

/// `x - zero` in `i32`. For 8-bit values the difference is taken in `i16`, which tells the compiler how small it is.
pub fn centered(n: &Node, x: Value, zero: Option<Value>) -> Result<Value> {
    let exact = if n.dtype(x).bits() == 8 { DType::I16 } else { DType::I32 };
    let difference = zero.map_or(Ok(x), |zero| n.subtract(n.convert(x, exact)?, n.convert(zero, exact)?))?;
    n.convert(difference, DType::I32)
}

pub fn quantize_linear(n: &Node) -> Result<Value> {
    let (scale, zero) = (spread(n, n.input(1)?)?, n.optional(2)?.map(|zero| spread(n, zero)).transpose()?);
    let dtype = n.element_type("output_dtype", zero.map_or(DType::U8, |zero| n.dtype(zero)))?;
    let precision = n.element_type("precision", n.dtype(scale))?;
    quantize(n, n.divide(n.convert(n.input(0)?, precision)?, n.convert(scale, precision)?)?, zero, dtype)
}

pub fn dequantize_linear(n: &Node) -> Result<Value> {
    let (scale, zero) = (spread(n, n.weight(1)?)?, n.decoded(2)?.map(|zero| spread(n, zero)).transpose()?);
    dequantize(n, n.weight(0)?, zero, scale, n.element_type("output_dtype", n.dtype(scale))?)
}

/// `(x - zero) * scale`, computed in `f32`.
pub fn dequantize(n: &Node, x: Value, zero: Option<Value>, scale: Value, dtype: DType) -> Result<Value> {
    let float = |x| n.convert(x, DType::F32);
    let steps = match zero {
        _ if n.dtype(x).is_integer() => centered(n, x, zero)?,
        Some(zero) => n.subtract(float(x)?, float(zero)?)?,
        None => x,
    };
    n.convert(n.multiply(float(steps)?, float(scale)?)?, dtype)
}

/// `x` in bytes that span its range, their scale and their zero point.
pub fn dynamically_quantized(n: &Node, x: Value) -> Result<[Value; 3]> {
    let (least, greatest) =
        (n.minimum(n.min(x, None::<i64>, false, true)?, 0)?, n.maximum(n.max(x, None::<i64>, false, true)?, 0)?);
    let scale = n.where_(n.equal(least, greatest)?, 1, n.divide(n.subtract(greatest, least)?, 255)?)?;
    let zero = quantize(n, n.negative(n.divide(least, scale)?)?, None, DType::U8)?;
    Ok([quantize(n, n.divide(x, scale)?, Some(zero), DType::U8)?, scale, zero])
}

/// The input at `position`, less the zero point at `zero`, which has `trailing` axes after its own.
pub fn operand(n: &Node, position: usize, zero: usize, trailing: usize) -> Result<Value> {
    centered(n, n.input(position)?, n.optional(zero)?.map(|zero| per_slice(n, zero, trailing)).transpose()?)
}

/// The positions are those of an operand, its zero point, the other operand and its zero point.
pub fn product(n: &Node, [a, a_zero, b, b_zero]: [usize; 4]) -> Result<Value> {
    n.matmul(operand(n, a, a_zero, 1)?, operand(n, b, b_zero, 0)?, false, false)
}

fn convolution(n: &Node, [x, x_zero, weight, weight_zero]: [usize; 4], bias: Option<Value>) -> Result<Value> {
    let rank = n.at_least(weight, 3)?.1.len();
    convolve(n, operand(n, x, x_zero, rank - 2)?, operand(n, weight, weight_zero, rank - 1)?, bias)
}

/// The sums of a `QLinear` op in steps of its output's scale. Each operand's scale has `trailing` axes after its own.
fn requantize(n: &Node, sums: Value, trailing: [usize; 2]) -> Result<Value> {
    let scale = |position, trailing| widen(n, per_slice(n, n.input(position)?, trailing)?);
    let factor = n.divide(n.multiply(scale(1, trailing[0])?, scale(4, trailing[1])?)?, scale(6, trailing[0])?)?;
    let zero = per_slice(n, n.input(7)?, trailing[0])?;
    quantize(n, n.multiply(n.convert(sums, DType::F32)?, factor)?, Some(zero), n.dtype(zero))
}

fn q_linear_conv(n: &Node) -> Result<Value> {
    let sums = convolution(n, [0, 2, 3, 5], n.optional(8)?)?;
    requantize(n, sums, [n.rank(sums) - 2; 2])
}
