//! Quantised ops that the standard lacks. Most dequantise, compute in `f32`, and quantise again.

use tenlift_core::{DType, Int, Result, Tensor, ensure};
use tenlift_graph::{Value, Values};
use tenlift_ops::Ops;

use crate::import::Node;
use crate::import::ops::packing::{fields, nibbles};
use crate::import::ops::quantization::{
    centered, dequantize, dequantize_linear, dynamically_quantized, operand, per_slice, product, quantize,
    quantize_linear,
};
use crate::import::ops::recurrent::{Weights, lstm_layer};
use crate::import::ops::window::{average_pool, spatial_axes};
use crate::import::ops::{cast_like, narrow, plus, widen};
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("DequantizeLinear", One(dequantize_linear)),
    Entry::new("DynamicQuantizeLSTM", Many(|n| lstm_layer(n, lstm_weights))),
    Entry::new("DynamicQuantizeMatMul", One(dynamic_quantize_mat_mul)),
    Entry::new("GatherBlockQuantized", One(gather_block_quantized)),
    Entry::new("MatMulBnb4", One(mat_mul_bnb4)).ignoring(&["training_mode"]),
    Entry::new("MatMulIntegerToFloat", One(|n| scaled(n, product(n, [0, 4, 1, 5])?, n.input(2)?, 3, 6))),
    Entry::new("MatMulNBits", One(mat_mul_n_bits)).but("No `g_idx`."),
    Entry::new("QGemm", One(q_gemm)),
    Entry::new("QLinearAdd", One(|n| stepped(n, n.add(real(n, 0)?, real(n, 3)?)?, 6))),
    Entry::new("QLinearAveragePool", One(|n| pooled(n, |x| average_pool(n, x, true)))),
    Entry::new("QLinearConcat", One(q_linear_concat)),
    Entry::new("QLinearGlobalAveragePool", One(|n| pooled(n, |x| n.mean(x, spatial_axes(n)?, true)))),
    Entry::new("QLinearLeakyRelu", One(|n| stepped(n, n.leaky_relu(real(n, 0)?, n.float("alpha", 0.01)?)?, 3))),
    Entry::new("QLinearMul", One(|n| stepped(n, n.multiply(real(n, 0)?, real(n, 3)?)?, 6))),
    Entry::new("QLinearSigmoid", One(|n| stepped(n, n.sigmoid(real(n, 0)?)?, 3))),
    Entry::new("QuantizeLinear", One(quantize_linear)),
];

/// The input at `position` as floats. The next two are its scale and its zero point.
fn real(n: &Node, position: usize) -> Result<Value> {
    let steps = n.convert(operand(n, position, position + 2, 0)?, DType::F32)?;
    n.multiply(steps, per_slice(n, n.input(position + 1)?, 0)?)
}

/// `x` quantised by the input `scale` and the zero point after it.
fn stepped(n: &Node, x: Value, scale: usize) -> Result<Value> {
    let zero = n.optional(scale + 1)?.map(|zero| per_slice(n, zero, 0)).transpose()?;
    quantize(n, n.divide(x, per_slice(n, n.input(scale)?, 0)?)?, zero, n.dtype(zero.unwrap_or(n.input(0)?)))
}

fn pooled(n: &Node, pool: impl Fn(Value) -> Result<Value>) -> Result<Value> {
    let x = real(n, 0)?;
    let y = if n.flag("channels_last", false)? { n.moveaxis(pool(n.moveaxis(x, -1, 1)?)?, 1, -1)? } else { pool(x)? };
    stepped(n, y, 3)
}

fn q_linear_concat(n: &Node) -> Result<Value> {
    let parts: Values = (2..n.input_count()).step_by(3).map(|position| real(n, position)).collect::<Result<_>>()?;
    stepped(n, n.concat(parts, n.int("axis", None)?)?, 0)
}

/// Integer sums as floats, given one operand's scale and the inputs that hold the other's and a bias.
fn scaled(n: &Node, sums: Value, first: Value, second: usize, bias: usize) -> Result<Value> {
    let scale = n.multiply(widen(n, per_slice(n, first, 1)?)?, per_slice(n, n.input(second)?, 0)?)?;
    cast_like(n, plus(n, n.multiply(n.convert(sums, DType::F32)?, scale)?, n.optional(bias)?)?, first)
}

fn dynamic_quantize_mat_mul(n: &Node) -> Result<Value> {
    let quantized = dynamically_quantized(n, n.input(0)?)?;
    let sums = n.matmul(centered(n, quantized[0], Some(quantized[2]))?, operand(n, 1, 3, 0)?, false, false)?;
    scaled(n, sums, quantized[1], 2, 4)
}

fn q_gemm(n: &Node) -> Result<Value> {
    let (first, second) = (n.flag("transA", false)?, n.flag("transB", false)?);
    let sums = n.matmul(operand(n, 0, 2, 0)?, operand(n, 3, 5, usize::from(second))?, first, second)?;
    let scale = n.multiply(n.multiply(n.input(1)?, n.input(4)?)?, n.float("alpha", 1.0)?)?;
    let y = n.multiply(n.convert(plus(n, sums, n.optional(6)?)?, DType::F32)?, scale)?;
    if n.item(7).is_some() { stepped(n, y, 7) } else { Ok(y) }
}

fn code_bits(n: &Node) -> Result<i64> {
    let bits = n.int("bits", 4)?;
    ensure!(matches!(bits, 2 | 4 | 8), Unsupported, "the attribute `bits` must be 2, 4 or 8, not {bits}");
    Ok(bits)
}

/// This decodes the whole table, and leaves it to fusion to do so only for the rows that are gathered.
fn gather_block_quantized(n: &Node) -> Result<Value> {
    let (mut codes, mut zero, scales, bits) = (n.weight(0)?, n.decoded(3)?, n.input(2)?, code_bits(n)?);
    let (rank, block, sizes) = (n.rank(codes), n.int("block_size", 128)?, n.shape(scales));
    ensure!(rank > 0 && sizes.len() == rank && block >= 0, Graph, "the scales and blocks do not fit the data");
    let (axis, blocked) = (n.axis("gather_axis", 0, rank)?, n.axis("quantize_axis", 1, rank)?);
    if n.optional(0).is_ok() {
        ensure!(n.dtype(codes) == DType::U8, Unsupported, "the data must not be {}", n.dtype(codes));
        codes = fields(n, codes, bits)?;
        zero = Some(match zero {
            Some(zero) => narrow(n, fields(n, zero, bits)?, rank - 1, 0, &sizes[rank - 1])?,
            None => n.scalar(1u8 << (bits - 1)),
        });
    }
    let shape = n.shape(codes);
    let spread = |x| match block == 0 || n.rank(x) == 0 {
        true => Ok(x),
        false => narrow(n, n.repeat(x, block, blocked)?, blocked, 0, &shape[blocked]),
    };
    let table = dequantize(n, codes, zero.map(spread).transpose()?, spread(scales)?, n.dtype(scales))?;
    n.require_same_shape(&n.shape(table), &shape)?;
    // An index that is out of range gives zeros.
    let (indices, count) = (n.convert(n.input(1)?, DType::I64)?, &shape[axis]);
    let inside = n.logical_and(n.less(indices, count)?, n.greater_equal(indices, -count)?)?;
    let rows = n.take(table, n.where_(inside, indices, 0)?, axis)?;
    let trailing = vec![Int::ONE; rank - axis - 1];
    n.where_(n.reshape(inside, [n.shape(inside), trailing].concat())?, rows, 0)
}

/// Each row of the weights is cut into blocks, which have a scale and a zero point of their own.
fn mat_mul_n_bits(n: &Node) -> Result<Value> {
    let (bits, block, depth) = (code_bits(n)?, n.positive("block_size", None)?, n.positive("K", None)?);
    n.only("weight_prepacked", 0)?;
    let (rows, blocks) = (Int::from(n.positive("N", None)?), Int::from(depth).ceil_div(block));
    let codes = |bytes| fields(n, n.reshape(bytes, [&rows, &(-1).into()])?, bits);
    let per_block = |x| n.reshape(x, [&rows, &blocks]);
    let zero = match n.optional(3)? {
        Some(zero) if n.dtype(zero) == DType::U8 => narrow(n, codes(zero)?, 1, 0, &blocks)?,
        Some(zero) => per_block(zero)?,
        None => n.scalar(1u8 << (bits - 1)),
    };
    let (x, scales) = (widen(n, n.input(0)?)?, n.convert(per_block(n.input(2)?)?, DType::F32)?);
    let codes = n.reshape(codes(n.input(1)?)?, [&rows, &blocks, &block.into()])?;
    // The last level lets activations be rounded to 8 bits. Small weights and long blocks gain nothing by that.
    let is_large = (&rows * depth).as_constant().is_some_and(|weights| weights >= 1 << 13);
    let may_round = n.option("accuracy_level", 5)? == 4 && n.dtype(zero) == DType::U8;
    let y = if may_round && is_large && depth % block == 0 && (16..=128).contains(&block) && block % 16 == 0 {
        product_in_bytes(n, x, codes, zero, scales)?
    } else {
        let spread = |x| n.expand_dims(n.convert(x, DType::F32)?, [-1]);
        let weights = n.multiply(n.subtract(n.convert(codes, DType::F32)?, spread(zero)?)?, spread(scales)?)?;
        n.matmul(x, narrow(n, n.flatten(weights, 1, 2)?, 1, 0, depth)?, false, true)?
    };
    cast_like(n, plus(n, y, n.optional(5)?)?, n.input(0)?)
}

/// The product of `x` with `codes`, which are `[rows, blocks, block]`, after each block of `x` is rounded to 255 steps.
fn product_in_bytes(n: &Node, x: Value, codes: Value, zero: Value, scales: Value) -> Result<Value> {
    let (mut shape, sizes) = (n.shape(x), n.shape(codes));
    n.require_equal(&shape.pop().unwrap_or_default(), &(&sizes[1] * &sizes[2]))?;
    let x = n.reshape(x, [&shape, &sizes[1..]].concat())?;
    let step = n.divide(n.max(n.abs(x)?, -1, true, true)?, 127)?;
    let steps = n.clip(n.round(n.divide(x, n.where_(n.equal(step, 0)?, 1, step)?)?)?, -127, 127)?;
    let whole = |x| n.convert(x, DType::I32);
    let steps = whole(n.convert(steps, DType::I8)?)?;
    let (items, [row, block, term]) = (0..shape.len(), [0, 1, 2].map(|axis| shape.len() + axis));
    let axes = |last: [usize; 2]| items.clone().chain(last).collect::<Vec<_>>();
    let sums = n.contract(steps, whole(codes)?, axes([block, term]), [row, block, term], axes([row, block]))?;
    let offsets = n.multiply(n.expand_dims(whole(n.sum(steps, -1, false)?)?, [-2])?, whole(zero)?)?;
    let scaled = n.multiply(n.convert(n.subtract(sums, offsets)?, DType::F32)?, scales)?;
    n.sum(n.multiply(scaled, n.matrix_transpose(step)?)?, -1, false)
}

/// The weights have a column for each output. Inputs 8 and 9 are the scales and zero points of input 1, and the next two
/// those of input 2.
fn lstm_weights(n: &Node, position: usize, direction: usize) -> Result<Weights> {
    let own = |position| n.select(n.at_least(position, 1)?.0, 0, direction);
    let steps = centered(n, n.select(n.ranked::<3>(position)?.0, 0, direction)?, Some(own(7 + 2 * position)?))?;
    Ok(Weights { matrix: n.matrix_transpose(steps)?, scale: Some(own(6 + 2 * position)?) })
}

/// What the codes of the `bitsandbytes` library stand for: the first eight of its 4-bit floats, which the others negate.
const FP4: [f32; 8] = [0.0, 0.0625 / 12.0, 8.0 / 12.0, 1.0, 4.0 / 12.0, 0.5, 2.0 / 12.0, 0.25];
/// Its quantiles of the normal distribution.
#[rustfmt::skip]
const NF4: [f32; 16] = [
    -1.0, -0.696_192_8, -0.525_073_05, -0.394_917_5, -0.284_441_38, -0.184_773_43, -0.091_050_036, 0.0,
    0.079_580_3, 0.160_930_2, 0.246_112_3, 0.337_915_24, 0.440_709_83, 0.562_617, 0.722_956_84, 1.0,
];

/// The whole matrix is cut into blocks, which each have a scale. The high half of a byte comes first.
fn mat_mul_bnb4(n: &Node) -> Result<Value> {
    let (rows, depth) = (Int::from(n.positive("N", None)?), Int::from(n.positive("K", None)?));
    let table = if n.option("quant_type", 2)? == 0 { [FP4, FP4.map(|it| -it)].concat() } else { NF4.into() };
    let (x, count, [low, high]) = (n.input(0)?, &rows * &depth, nibbles(n, n.flatten(n.input(1)?, 0, -1)?)?);
    let codes = narrow(n, n.flatten(n.stack([high, low], 1)?, 0, 1)?, 0, 0, &count)?;
    let scales =
        narrow(n, n.repeat(widen(n, n.input(2)?)?, n.positive("block_size", None)?, None::<i64>)?, 0, 0, count)?;
    let weights = n.multiply(n.gather(n.constant(Tensor::from_slice(&[16], &table)?), codes, 0, 0)?, scales)?;
    cast_like(n, n.matmul(widen(n, x)?, n.reshape(weights, [rows, depth])?, false, n.flag("transB", true)?)?, x)
}
