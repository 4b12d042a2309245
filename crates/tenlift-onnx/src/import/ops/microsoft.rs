//! The fused ops that ONNX Runtime's transformer optimiser writes into a model.

use tenlift_core::{DType, Result, ensure};
use tenlift_graph::{Value, Values};
use tenlift_ops::Ops;

use super::attention::{merge_heads, split_heads};
use super::{along, narrow, plus, positions, rounded_once};
use crate::import::Node;
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("Attention", One(attention))
        .but("No cache or rotary embedding. The mask has a length or a row for each item."),
    Entry::new("BiasGelu", One(|n| biased_gelu(n, "none"))),
    Entry::new("EmbedLayerNormalization", Many(embed_layer_normalization)),
    Entry::new("FastGelu", One(|n| biased_gelu(n, "tanh"))),
    Entry::new("FusedMatMul", One(fused_mat_mul)).but("No `transBatchA` or `transBatchB`."),
    Entry::new("Gelu", Unary("gelu")),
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

fn fused_mat_mul(n: &Node) -> Result<Value> {
    ensure!(
        !n.flag("transBatchA", false)? && !n.flag("transBatchB", false)?,
        Unsupported,
        "batch axes cannot be moved"
    );
    let product = n.matmul(n.input(0)?, n.input(1)?, n.flag("transA", false)?, n.flag("transB", false)?)?;
    n.multiply(product, n.float("alpha", 1.0)?)
}

/// The outputs of a skip norm: the result, the mean, the inverse of the deviation, and the sum that was normalised.
fn skip(n: &Node, bias: usize, centred: bool, norm: impl Fn(Value) -> Result<Value>) -> Result<Values> {
    let sum = plus(n, n.add(n.input(0)?, n.input(1)?)?, n.optional(bias)?)?;
    let wide = n.convert(sum, DType::F32)?;
    let mean = n.mean(wide, [-1], true)?;
    let square = n.mean(n.square(if centred { n.subtract(wide, mean)? } else { wide })?, [-1], true)?;
    Ok([norm(sum)?, mean, n.rsqrt(n.add(square, epsilon(n)?)?)?, sum].into())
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
    let lengths = n.optional(7)?.map_or_else(|| n.full([batch], 0, DType::I32), |mask| n.sum(mask, [1], false))?;
    let y = n.layer_norm(sum, n.input(5)?, n.input(6)?, -1, epsilon(n)?)?;
    Ok([y, n.convert(lengths, DType::I32)?, sum].into_iter().collect())
}

fn attention(n: &Node) -> Result<Value> {
    ensure!(
        n.item(4).is_none() && !n.flag("do_rotary", false)?,
        Unsupported,
        "a cache or `do_rotary` is not supported"
    );
    let ((x, [batch, length, _]), (weight, [_, width])) = (n.ranked(0)?, n.ranked(1)?);
    let widths = n
        .ints("qkv_hidden_sizes")?
        .map_or_else(|| vec![&width / 3; 3], |all| all.iter().map(|&it| it.into()).collect());
    ensure!(widths.len() == 3, Graph, "`qkv_hidden_sizes` needs 3 values");
    let projected = plus(n, n.matmul(x, weight, false, false)?, n.optional(2)?)?;
    let part = |at: usize| {
        let start: tenlift_core::Int = widths[..at].iter().sum();
        split_heads(n, narrow(n, projected, 2, start, &widths[at])?, n.positive("num_heads", None)?)
    };
    let mut bias = n.optional(5)?;
    if let Some(mask) = n.optional(3)? {
        let visible = match &n.shape(mask)[..] {
            [items] => {
                n.require_equal(items, &batch).and(n.less(positions(n, &length, 3, 4)?, along(n, mask, 0, 4)?))?
            }
            [_, _] => n.not_equal(n.expand_dims(mask, [1, 2])?, 0)?,
            _ => n.not_equal(n.expand_dims(n.ranked::<3>(3)?.0, [1])?, 0)?,
        };
        let hidden = n.convert(n.scalar(n.float("mask_filter_value", -10000.0)?), n.dtype(x))?;
        bias = Some(plus(n, n.where_(visible, 0, hidden)?, bias)?);
    }
    let scale = Some(n.float("scale", 0.0)?).filter(|&scale| scale != 0.0);
    merge_heads(n, n.attention(part(0)?, part(1)?, part(2)?, bias, scale, n.flag("unidirectional", false)?)?)
}
