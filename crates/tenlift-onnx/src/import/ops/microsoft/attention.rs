//! Fused attention layers.

use tenlift_core::{DType, Int, Result, ensure};
use tenlift_graph::{Value, Values};
use tenlift_ops::Ops;

use crate::import::Node;
use crate::import::ops::attention::{merge_heads, rotate, split_heads, with_heads};
use crate::import::ops::{along, cast_like, narrow, plus, positions};
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("Attention", One(attention)).but("No cache or rotary embedding."),
    Entry::new("GroupQueryAttention", Many(group_query_attention)).but("No soft cap, sink or quantised cache."),
    Entry::new("MultiHeadAttention", Many(multi_head_attention)).but("No packed inputs or shared cache buffer."),
    Entry::new("RotaryEmbedding", One(rotary_embedding)).but("No packed batches."),
];

fn scale(n: &Node) -> Result<Option<f64>> {
    Ok(Some(n.float("scale", 0.0)?).filter(|&scale| scale != 0.0))
}

/// Refuses the inputs from `first` on.
fn no_more_inputs(n: &Node, first: usize) -> Result<()> {
    let extra = (first..n.input_count()).find(|&position| n.item(position).is_some());
    extra.map_or(Ok(()), |position| Err(tenlift_core::error!(Unsupported, "input {position} is not supported")))
}

/// Attention over split heads, with the merged result. The input `mask` gives a length or flags for each item, and the
/// input `bias` is added to the scores.
fn masked(n: &Node, [query, key, value]: [Value; 3], mask: usize, bias: usize) -> Result<Value> {
    let (shape, keys) = (n.shape(query), n.shape(key).swap_remove(2));
    let hidden = cast_like(n, n.scalar(n.float("mask_filter_value", -10000.0)?), query)?;
    let mut bias = n.optional(bias)?;
    if let Some(mask) = n.optional(mask)? {
        let visible = match &n.shape(mask)[..] {
            [items] => n.require_equal(items, &shape[0]).and(n.less(n.iota(&keys)?, along(n, mask, 0, 4)?))?,
            [_, _] => n.not_equal(n.expand_dims(mask, [1, 2])?, 0)?,
            _ => n.not_equal(n.expand_dims(mask, [1])?, 0)?,
        };
        bias = Some(plus(n, n.where_(visible, 0, hidden)?, bias)?);
    }
    if n.flag("unidirectional", false)? {
        let last = n.add(positions(n, &shape[2], 0, 2)?, &keys - &shape[2])?;
        let never = cast_like(n, n.scalar(f64::NEG_INFINITY), query)?;
        bias = Some(plus(n, n.where_(n.less_equal(n.iota(&keys)?, last)?, 0, never)?, bias)?);
    }
    merge_heads(n, n.attention(query, key, value, bias, scale(n)?, false)?)
}

fn attention(n: &Node) -> Result<Value> {
    ensure!(
        n.item(4).is_none() && !n.flag("do_rotary", false)?,
        Unsupported,
        "a cache or `do_rotary` is not supported"
    );
    let (x, (weight, [_, width])) = (n.ranked::<3>(0)?.0, n.ranked(1)?);
    let listed = n.ints("qkv_hidden_sizes")?.map(|widths| widths.iter().map(|&width| width.into()).collect());
    let widths: Vec<Int> = listed.unwrap_or_else(|| vec![&width / 3; 3]);
    ensure!(widths.len() == 3, Graph, "`qkv_hidden_sizes` needs 3 values");
    let parts = n.split(plus(n, n.matmul(x, weight, false, false)?, n.optional(2)?)?, widths, 2)?;
    let part = |position: usize| split_heads(n, parts[position], n.positive("num_heads", None)?);
    masked(n, [part(0)?, part(1)?, part(2)?], 3, 5)
}

fn multi_head_attention(n: &Node) -> Result<Values> {
    no_more_inputs(n, 8)?;
    let (heads, width) = (n.positive("num_heads", None)?, n.ranked::<3>(0)?.1[2].clone());
    // A key or value that comes with its heads split has had its bias added.
    let part = |position: usize| match (n.input(position)?, n.optional(3)?) {
        (x, Some(biases)) if n.rank(x) == 3 => {
            split_heads(n, n.add(x, narrow(n, biases, 0, &width * position, &n.shape(x)[2])?)?, heads)
        }
        _ => with_heads(n, position, "num_heads"),
    };
    let cached = |position| {
        n.optional(position + 5)?.map_or_else(|| part(position), |past| n.concat([past, part(position)?], 2))
    };
    let (key, value) = (cached(1)?, cached(2)?);
    Ok([masked(n, [part(0)?, key, value], 4, 5)?, key, value].into_iter().collect())
}

/// `x` turned by the rows at `places` of the cosines in the input `cosines` and the sines in the next.
fn rotate_at(n: &Node, x: Value, places: Value, cosines: usize, interleaved: &str) -> Result<Value> {
    let rows = |position| n.gather(n.ranked::<2>(position)?.0, places, 0, 0);
    let rotated = &n.ranked::<2>(cosines)?.1[1] * 2;
    rotate(n, x, [rows(cosines)?, rows(cosines + 1)?], &rotated, n.flag(interleaved, false)?)
}

fn rotary_embedding(n: &Node) -> Result<Value> {
    ensure!(!n.flag("is_packed_batching", false)?, Unsupported, "packed batches are not supported");
    let (input, shape) = n.at_least(0, 3)?;
    let x = match n.int("num_heads", 0)? {
        0 if shape.len() == 3 => split_heads(n, input, n.fixed(&(&shape[2] / (&n.ranked::<2>(2)?.1[1] * 2)))?.max(1))?,
        _ => with_heads(n, 0, "num_heads")?,
    };
    // A single position is that of the first token.
    let places = n.input(1)?;
    let places = if n.rank(places) < 2 { n.add(places, n.iota(&n.shape(x)[2])?)? } else { places };
    let y = rotate_at(n, x, places, 2, "interleaved")?;
    if shape.len() == 3 { merge_heads(n, y) } else { Ok(y) }
}

/// Each item's new keys and values go after its own past ones, in a cache that grows if it has no room.
fn group_query_attention(n: &Node) -> Result<Values> {
    no_more_inputs(n, 11)?;
    let plain = n.float("softcap", 0.0)? == 0.0 && n.int("smooth_softmax", 0)? != 1;
    ensure!(plain, Unsupported, "`softcap` and `smooth_softmax` are not supported");
    let (heads, shared) = (n.positive("num_heads", None)?, n.positive("kv_num_heads", None)?);
    let [mut query, mut key, value] = match n.optional(1)? {
        Some(key) => {
            [split_heads(n, n.input(0)?, heads)?, split_heads(n, key, shared)?, split_heads(n, n.input(2)?, shared)?]
        }
        None => {
            let packed = split_heads(n, n.input(0)?, heads.saturating_add(shared.saturating_mul(2)))?;
            let parts = n.split(packed, [heads, shared, shared], 1)?;
            [parts[0], parts[1], parts[2]]
        }
    };
    let (length, last) = (n.shape(query).swap_remove(2), along(n, n.convert(n.input(5)?, DType::I64)?, 0, 2)?);
    let places = n.add(n.maximum(n.subtract(last, &length - 1)?, 0)?, n.iota(&length)?)?;
    if n.flag("do_rotary", false)? {
        let turned = |x| rotate_at(n, x, n.optional(9)?.unwrap_or(places), 7, "rotary_interleaved");
        (query, key) = (turned(query)?, turned(key)?);
    }
    let total = n.size_of(n.input(6)?)?;
    let cached = |new, position| {
        if n.item(position).is_none() {
            return Ok(new);
        }
        let (past, [_, _, room, _]) = n.ranked(position)?;
        let grown = n.pad(past, None::<Value>, [0, 0], [total.maximum(&room) - room, Int::ZERO], "constant")?;
        n.scatter(grown, places, new, 2, 1, "replace")
    };
    let (key, value) = (cached(key, 3)?, cached(value, 4)?);
    let behind = n.subtract(n.expand_dims(places, [1, 3])?, n.iota(&n.shape(key)[2])?)?;
    let mut visible = n.less_equal(0, behind)?;
    if let window @ 0.. = n.int("local_window_size", -1)? {
        visible = n.logical_and(visible, n.less(behind, window)?)?;
    }
    let mask = n.optional(10)?.map_or(Ok(visible), |bias| n.where_(visible, bias, f64::NEG_INFINITY))?;
    Ok([merge_heads(n, n.attention(query, key, value, mask, scale(n)?, false)?)?, key, value].into_iter().collect())
}
