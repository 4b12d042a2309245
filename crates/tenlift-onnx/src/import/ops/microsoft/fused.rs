//! The norms, activations and products that ONNX Runtime's optimisers write into a model.

use tenlift_core::{DType, Result};
use tenlift_graph::{Value, Values};
use tenlift_ops::{Ops, op};

use crate::import::Node;
use crate::import::ops::activation::Named;
use crate::import::ops::linear_algebra::gemm;
use crate::import::ops::window::convolve;
use crate::import::ops::{cast_like, plus, rounded_once, widen};
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("BiasGelu", One(|n| biased_gelu(n, "none"))),
    Entry::new("EmbedLayerNormalization", Many(embed_layer_normalization)).ignoring(&["mask_index_type"]),
    Entry::new("FastGelu", One(|n| biased_gelu(n, "tanh"))),
    Entry::new("FusedConv", One(fused_conv)),
    Entry::new("FusedGemm", One(fused_gemm)).ignoring(&["broadcast"]),
    Entry::new("FusedMatMul", One(fused_mat_mul)),
    Entry::new("Gelu", Unary(op::GELU)),
    Entry::new("QuickGelu", One(quick_gelu)),
    Entry::new("SkipLayerNormalization", Many(skip_layer_normalization)),
    Entry::new("SkipSimplifiedLayerNormalization", Many(skip_simplified_layer_normalization)),
];

fn epsilon(n: &Node) -> Result<f64> {
    n.float("epsilon", 1e-12)
}

fn biased_gelu(n: &Node, approximate: &str) -> Result<Value> {
    rounded_once(n, n.input(0)?, |x| n.gelu(plus(n, x, n.optional(1)?)?, approximate))
}

fn quick_gelu(n: &Node) -> Result<Value> {
    rounded_once(n, n.input(0)?, |x| n.multiply(x, n.sigmoid(n.multiply(x, n.float("alpha", 1.702)?)?)?))
}

/// `x` after the activation that the node names, if it names one.
fn activated(n: &Node, x: Value, numbers: impl FnMut(usize) -> Option<f64>) -> Result<Value> {
    match n.string("activation", "")? {
        "" => Ok(x),
        name => Named::new(name, numbers).apply(n, x),
    }
}

fn fused_conv(n: &Node) -> Result<Value> {
    let sum = plus(n, convolve(n, n.input(0)?, n.input(1)?, n.optional(2)?)?, n.optional(3)?)?;
    let numbers = n.floats("activation_params")?.unwrap_or_default();
    activated(n, sum, |which| numbers.get(which).map(|&number| number.into()))
}

fn fused_gemm(n: &Node) -> Result<Value> {
    let number = |name| n.has(name).then(|| n.float(name, None)).transpose();
    let numbers = [number("activation_alpha")?, number("activation_beta")?.or(number("activation_gamma")?)];
    activated(n, gemm(n)?, |which| numbers[which])
}

fn fused_mat_mul(n: &Node) -> Result<Value> {
    // With its flag, an operand has its rows on the first axis.
    let operand =
        |position, flag| if n.flag(flag, false)? { n.moveaxis(n.input(position)?, 0, -2) } else { n.input(position) };
    rounded_once(n, operand(0, "transBatchA")?, |a| {
        let product =
            n.matmul(a, widen(n, operand(1, "transBatchB")?)?, n.flag("transA", false)?, n.flag("transB", false)?)?;
        n.multiply(product, n.float("alpha", 1.0)?)
    })
}

/// The outputs of a skip norm: the result, the mean, the inverse of the deviation, and the sum that was normalised.
fn skip(n: &Node, bias: usize, centred: bool, norm: impl Fn(Value) -> Result<Value>) -> Result<Values> {
    let x = n.input(0)?;
    let sum = plus(n, n.add(widen(n, x)?, n.input(1)?)?, n.optional(bias)?)?;
    let wide = n.convert(sum, DType::F32)?;
    let mean = n.mean(wide, [-1], true)?;
    let mean = if centred { mean } else { n.full(n.shape(mean), 0, DType::F32)? };
    let inverse = n.rsqrt(n.add(n.mean(n.square(n.subtract(wide, mean)?)?, [-1], true)?, epsilon(n)?)?)?;
    Ok([cast_like(n, norm(sum)?, x)?, mean, inverse, cast_like(n, sum, x)?].into())
}

fn skip_layer_normalization(n: &Node) -> Result<Values> {
    skip(n, 4, true, |sum| n.layer_norm(sum, n.input(2)?, n.optional(3)?, -1, epsilon(n)?))
}

fn skip_simplified_layer_normalization(n: &Node) -> Result<Values> {
    skip(n, 3, false, |sum| n.rms_norm(sum, n.input(2)?, -1, epsilon(n)?))
}

fn embed_layer_normalization(n: &Node) -> Result<Values> {
    let (tokens, [batch, length]) = n.ranked(0)?;
    let places = n.optional(8)?.map_or_else(|| n.iota(length), Ok)?;
    let sum = n.add(n.gather(n.input(2)?, tokens, 0, 0)?, n.gather(n.input(3)?, places, 0, 0)?)?;
    let sum = plus(n, sum, n.optional(1)?.map(|segments| n.gather(n.input(4)?, segments, 0, 0)).transpose()?)?;
    let lengths =
        n.optional(7)?.map_or_else(|| n.full([batch], 0, DType::I32), |mask| n.sum(n.equal(mask, 1)?, [1], false))?;
    let y = n.layer_norm(sum, n.input(5)?, n.input(6)?, -1, epsilon(n)?)?;
    Ok([y, n.convert(lengths, DType::I32)?, sum].into_iter().collect())
}
