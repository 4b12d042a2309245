//! The quantised formats of GGUF files. A tensor is a row of blocks, each a few scales and the codes that they multiply.

use tenlift_core::{DType, Int, Result, Tensor, ensure};
use tenlift_graph::Value;
use tenlift_ops::Ops;

use super::narrow;
use super::packing::nibbles;
use super::shape::required;
use crate::import::Node;
use crate::import::node::unknown_value;

/// What the codes of `iq4_nl` stand for.
const IQ4: [f32; 16] = [-127., -104., -83., -65., -49., -35., -22., -10., 1., 13., 25., 38., 53., 69., 89., 113.];
/// Twice the 4-bit floats.
const FP4: [f32; 16] = [0., 1., 2., 3., 4., 6., 8., 12., 0., -1., -2., -3., -4., -6., -8., -12.];

pub fn dequantize_packed(n: &Node) -> Result<Value> {
    let shape: Vec<Int> = required(n.ints("shape")?, "shape")?.iter().map(|&size| size.into()).collect();
    let format = n.string("format", None)?;
    let (elements, length) = match format.strip_prefix("gguf:") {
        Some("mxfp4") => (32, 17),
        Some("q4_0" | "iq4_nl") => (32, 18),
        Some("q4_1") => (32, 20),
        Some("q5_0") => (32, 22),
        Some("q5_1") => (32, 24),
        Some("q8_0") => (32, 34),
        Some("q8_1") => (32, 36),
        Some("q2_k") => (256, 84),
        _ => return Err(unknown_value("format", format)),
    };
    ensure!(shape.last().is_some_and(|size| (size % elements).is(0)), Graph, "{shape:?} does not end in whole blocks");
    let count = shape.iter().product::<Int>() / elements;
    let blocks = n.reshape(n.ranked::<1>(0)?.0, [count.clone(), length.into()])?;
    let bytes = |first: i64, count: i64| narrow(n, blocks, 1, first, count);
    let float = |x| n.convert(x, DType::F32);
    let half = |at: i64| {
        let byte = |at| n.convert(bytes(at, 1)?, DType::U16);
        float(n.bitcast(n.bitwise_or(byte(at)?, n.bitwise_left_shift(byte(at + 1)?, 8)?)?, DType::F16)?)
    };
    // The `width` bits at each place of each byte of `x`, whose last axis but one is for the places.
    let fields = |x, width: i64| {
        let shifts = n.convert(n.expand_dims(n.multiply(n.iota(8 / width)?, width)?, [1])?, DType::U8)?;
        n.bitwise_and(n.bitwise_right_shift(x, shifts)?, (1 << width) - 1)
    };
    // The last 16 bytes hold the first 16 codes in their low halves.
    let four_bits = || n.concat(nibbles(n, bytes(length - 16, 16)?)?, 1);
    let five_bits = || {
        let top = n.matrix_transpose(fields(n.expand_dims(bytes(length - 20, 4)?, [1])?, 1)?)?;
        n.add(four_bits()?, n.multiply(n.flatten(top, 1, 2)?, 16)?)
    };
    let looked_up =
        |table: &[f32], codes| n.gather(n.constant(Tensor::from_slice(&[table.len()], table)?), codes, 0, 0);
    let values = match &format["gguf:".len()..] {
        "q4_0" => n.multiply(half(0)?, n.subtract(float(four_bits()?)?, 8)?)?,
        "q5_0" => n.multiply(half(0)?, n.subtract(float(five_bits()?)?, 16)?)?,
        "q4_1" => n.add(n.multiply(half(0)?, four_bits()?)?, half(2)?)?,
        "q5_1" => n.add(n.multiply(half(0)?, five_bits()?)?, half(2)?)?,
        "iq4_nl" => n.multiply(half(0)?, looked_up(&IQ4, four_bits()?)?)?,
        "mxfp4" => {
            let halved: Vec<f32> = (-128..128).map(|exponent| 2f64.powi(exponent) as f32).collect();
            n.multiply(looked_up(&halved, bytes(0, 1)?)?, looked_up(&FP4, four_bits()?)?)?
        }
        "q2_k" => {
            let codes = fields(n.reshape(bytes(16, 64)?, [count.clone(), 2.into(), Int::ONE, 32.into()])?, 2)?;
            let [scales, offsets] = nibbles(n, n.repeat(bytes(0, 16)?, 16, 1)?)?;
            n.subtract(
                n.multiply(n.multiply(half(80)?, scales)?, n.flatten(codes, 1, 3)?)?,
                n.multiply(half(82)?, offsets)?,
            )?
        }
        _ => n.multiply(half(0)?, n.convert(bytes(length - 32, 32)?, DType::I8)?)?,
    };
    n.convert(n.reshape(values, shape)?, n.element_type("output_dtype", DType::F32)?)
}
