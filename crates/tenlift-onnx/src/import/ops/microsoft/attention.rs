//! Fused attention layers.

use tenlift_core::{DType, Int, Result, bail, ensure};
use tenlift_graph::{Arg, Value, Values};
use tenlift_ops::Ops;

use crate::import::Node;
use crate::import::ops::attention::{merge_heads, rotate, split_heads, with_heads};
use crate::import::ops::sized::FAR;
use crate::import::ops::{along, as_scalar, cast_like, narrow, plus, positions};
use crate::import::registry::{Entry, Rule::*};

/// These go with inputs, outputs or modes of `GroupQueryAttention` that are refused.
const FOR_REFUSED_FORMS: &[&str] =
    &["q_norm_epsilon", "k_norm_epsilon", "qk_norm_epsilon", "kv_cache_bit_width", "qk_output"];

const NONE: Arg = Arg::None;

pub const OPS: &[Entry] = &[
    Entry::new("Attention", One(attention))
        .ignoring(&["rotary_embedding_dim", "past_present_share_buffer"])
        .but("No cache, rotary embedding or mask of 4 axes."),
    Entry::new("GroupQueryAttention", Many(group_query_attention))
        .ignoring(FOR_REFUSED_FORMS)
        .but("No sink, norms, `query_seqlens`, or quantised or windowed cache."),
    Entry::new("MultiHeadAttention", Many(multi_head_attention)).but("No packed inputs or shared cache buffer."),
    // ONNX Runtime accepts a `scale`, and does nothing with it.
    Entry::new("RotaryEmbedding", One(rotary_embedding))
        .ignoring(&["scale"])
        .but("No packed batches, or tables wider than `rotary_embedding_dim` needs."),
];

fn scale(n: &Node) -> Result<Option<f64>> {
    Ok(Some(n.float("scale", 0.0)?).filter(|&scale| scale != 0.0))
}

/// Which of the `keys` a mask shows, to broadcast with the scores.
fn shown(n: &Node, mask: Value, batch: &Int, keys: &Int) -> Result<Value> {
    let count = match &n.shape(mask)[..] {
        [count] => count.clone(),
        [_, _] => return n.less(0, n.expand_dims(mask, [1, 2])?),
        [_, _, _] => return n.less(0, n.expand_dims(mask, [1])?),
        shape => bail!(Unsupported, "a mask of the shape {shape:?} is not supported"),
    };
    // A vector holds the end of each item's keys. Their starts follow if it is twice as long as the batch, and
    // offsets that say nothing more if it has `3 * batch + 2` entries.
    let (key, entry) = (n.iota(keys)?, |first: &Int| along(n, narrow(n, mask, 0, first, batch)?, 0, 4));
    let before_end = n.less(key, entry(&Int::ZERO)?)?;
    if count == *batch {
        return Ok(before_end);
    }
    let misfit = (&count - batch) * (&count - batch * 2) * (&count - batch * 3 - 2);
    let fits = n.require_equal(&misfit, &Int::ZERO).is_ok();
    ensure!(fits, Graph, "a mask of {count} entries does not fit a batch of {batch}");
    let starts = n.where_(n.equal(n.size_value(&count), batch * 2)?, entry(&(&count - batch))?, 0)?;
    n.logical_and(before_end, n.less_equal(starts, key)?)
}

/// Attention over split heads, with the merged result. The input `mask` says which keys each item has, and the input
/// `bias` is added to the scores. The first `past` keys come before the first query.
fn masked(n: &Node, [query, key, value]: [Value; 3], past: &Int, mask: usize, bias: usize) -> Result<Value> {
    let (shape, keys) = (n.shape(query), n.shape(key).swap_remove(2));
    let hidden = cast_like(n, n.scalar(n.float("mask_filter_value", -10000.0)?), query)?;
    let mut bias = n.optional(bias)?;
    if let Some(mask) = n.optional(mask)? {
        bias = Some(plus(n, n.where_(shown(n, mask, &shape[0], &keys)?, 0, hidden)?, bias)?);
    }
    let mut band = n.switch("unidirectional", false)?.then(|| n.size_value(past));
    if band.take_if(|_| keys != past + &shape[2]).is_some() {
        // ONNX Runtime hides nothing from the last query, even if there are more new keys than queries.
        let queries = positions(n, &shape[2], 0, 2)?;
        let last = n.where_(n.equal(queries, &shape[2] - 1)?, &keys, n.add(queries, past)?)?;
        let never = cast_like(n, n.scalar(f64::NEG_INFINITY), query)?;
        bias = Some(plus(n, n.where_(n.less_equal(n.iota(&keys)?, last)?, 0, never)?, bias)?);
    }
    merge_heads(n, n.banded_attention(query, key, value, bias, NONE, band, NONE, scale(n)?, NONE)?[0])
}

fn attention(n: &Node) -> Result<Value> {
    n.only("do_rotary", 0)?;
    ensure!(n.item(4).is_none(), Unsupported, "input 4, a cache, is not supported");
    let (x, (weight, [_, width])) = (n.ranked::<3>(0)?.0, n.ranked(1)?);
    let listed = n.ints("qkv_hidden_sizes")?.map(|widths| widths.iter().map(|&width| width.into()).collect());
    let widths: Vec<Int> = listed.unwrap_or_else(|| vec![&width / 3; 3]);
    ensure!(widths.len() == 3, Graph, "`qkv_hidden_sizes` needs 3 values");
    let parts = n.split(plus(n, n.matmul(x, weight, false, false)?, n.optional(2)?)?, widths, 2)?;
    let part = |position: usize| split_heads(n, parts[position], n.positive("num_heads", None)?);
    masked(n, [part(0)?, part(1)?, part(2)?], &Int::ZERO, 3, 5)
}

fn multi_head_attention(n: &Node) -> Result<Values> {
    let packed = n.item(2).is_none() || n.rank(n.input(0)?) == 5;
    ensure!(!packed, Unsupported, "packed inputs are not supported");
    ensure!(n.item(8).is_none(), Unsupported, "input 8, the length of a shared cache buffer, is not supported");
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
    let past = if n.item(6).is_some() { n.ranked::<4>(6)?.1[2].clone() } else { Int::ZERO };
    Ok([masked(n, [part(0)?, key, value], &past, 4, 5)?, key, value].into_iter().collect())
}

/// `x` turned by the rows at `places` of the cosines in the input `cosines` and the sines in the next.
fn rotate_at(n: &Node, x: Value, places: Value, cosines: usize, interleaved: bool) -> Result<Value> {
    let rows = |position| n.gather(n.ranked::<2>(position)?.0, places, 0, 0);
    let rotated = &n.ranked::<2>(cosines)?.1[1] * 2;
    rotate(n, x, [rows(cosines)?, rows(cosines + 1)?], &rotated, interleaved)
}

fn rotary_embedding(n: &Node) -> Result<Value> {
    n.only("is_packed_batching", 0)?;
    let ((input, shape), covered) = (n.at_least(0, 3)?, &n.ranked::<2>(2)?.1[1] * 2);
    let x = match n.int("num_heads", 0)? {
        0 if shape.len() == 3 => split_heads(n, input, n.fixed(&(&shape[2] / &covered))?.max(1))?,
        _ => with_heads(n, 0, "num_heads")?,
    };
    let rotated = match n.int("rotary_embedding_dim", 0)? {
        0 => n.shape(x).swap_remove(3),
        rotated => rotated.into(),
    };
    let agrees = n.require_equal(&rotated, &covered).is_ok();
    ensure!(agrees, Unsupported, "`rotary_embedding_dim` turns {rotated} elements, but the tables are for {covered}");
    // A single position is that of the first token.
    let places = n.input(1)?;
    let places = if n.rank(places) < 2 { n.add(as_scalar(n, places)?, n.iota(&n.shape(x)[2])?)? } else { places };
    let y = rotate_at(n, x, places, 2, n.switch("interleaved", false)?)?;
    if shape.len() == 3 { merge_heads(n, y) } else { Ok(y) }
}

/// The query, key and value of `GroupQueryAttention`, which may be packed in its first input.
fn grouped_heads(n: &Node) -> Result<[Value; 3]> {
    let (heads, shared) = (n.positive("num_heads", None)?, n.positive("kv_num_heads", None)?);
    if let Some(key) = n.optional(1)? {
        return Ok([
            split_heads(n, n.input(0)?, heads)?,
            split_heads(n, key, shared)?,
            split_heads(n, n.input(2)?, shared)?,
        ]);
    }
    let packed = split_heads(n, n.input(0)?, heads.saturating_add(shared.saturating_mul(2)))?;
    let parts = n.split(packed, [heads, shared, shared], 1)?;
    Ok([parts[0], parts[1], parts[2]])
}

/// Each item's new keys and values go after its own past ones, in a cache that grows if it has no room.
fn group_query_attention(n: &Node) -> Result<Values> {
    ensure!(n.int("smooth_softmax", 0)? != 1, Unsupported, "`smooth_softmax` is not supported");
    n.only("sliding_window_cache", 0)?;
    n.choice("k_quant_type", &["NONE"]).and(n.choice("v_quant_type", &["NONE"]))?;
    let [mut query, mut key, value] = grouped_heads(n)?;
    // There is a new key for each query, or none if the cache is another layer's.
    let (length, new) = (n.shape(query).swap_remove(2), n.shape(key).swap_remove(2));
    n.require_equal(&(&new * (&length - &new)), &Int::ZERO)?;
    let (total, used) = (n.size_of(n.input(6)?)?, n.add(along(n, n.convert(n.input(5)?, DType::I64)?, 0, 2)?, 1)?);
    // The shorter items of a first prompt are padded, so they have more tokens than they use.
    let before = |count: &Int| n.maximum(n.subtract(used, count)?, 0);
    let places = n.add(before(&length)?, n.iota(&length)?)?;

    // Without `do_rotary` the tables and the positions have no effect.
    let (given, interleaved) =
        (n.optional(7).and(n.optional(8)).and(n.optional(9))?, n.switch("rotary_interleaved", false)?);
    if n.switch("do_rotary", false)? {
        let angles = given.map_or(Ok(places), |given| given_places(n, given, &length, &total))?;
        query = rotate_at(n, query, angles, 7, interleaved)?;
        key = rotate_at(n, key, narrow(n, angles, 1, 0, &new)?, 7, interleaved)?;
    }

    let cached = |rows, position| {
        if n.item(position).is_none() {
            return n.require_equal(&total, &new).map(|_| rows);
        }
        let (past, [_, _, room, _]) = n.ranked(position)?;
        let grown = n.pad(past, None::<Value>, [0, 0], [total.maximum(&room) - room, Int::ZERO], "constant")?;
        let is_filled = n.less(positions(n, &n.shape(grown)[2], 2, 4)?, along(n, before(&new)?, 0, 4)?)?;
        n.scatter(n.where_(is_filled, grown, 0)?, narrow(n, places, 1, 0, &new)?, rows, 2, 1, "replace")
    };
    let (key, value) = (cached(key, 3)?, cached(value, 4)?);

    let (window, is_causal) = (n.int("local_window_size", -1)?, n.switch("causal", true)?);
    if !is_causal {
        n.only("local_window_size", -1)?;
    }
    let last = is_causal.then(|| before(&length)).transpose()?;
    let first = last.filter(|_| window >= 0).map(|last| n.subtract(last, window.min(FAR) - 1)).transpose()?;
    let mut bias = None;
    if n.item(10).is_some() {
        // The bias ends at the last key that is used, and the cache may go on.
        let (given, [_, _, _, covered]) = n.ranked(10)?;
        n.require_at_most(&total, &covered)?;
        bias = Some(n.pad(given, NONE, [0], [&n.shape(key)[2] - covered], "constant")?);
    }
    let cap = Some(n.float("softcap", 0.0)?).filter(|&cap| cap > 0.0);
    let [output, _] = n.banded_attention(query, key, value, bias, first, last, used, scale(n)?, cap)?;
    Ok([merge_heads(n, output)?, key, value].into_iter().collect())
}

/// The position of each token, from `position_ids`. A first prompt counts up from the very first of them.
fn given_places(n: &Node, given: Value, length: &Int, total: &Int) -> Result<Value> {
    ensure!(n.rank(given) == 2, Graph, "`position_ids` must have 2 axes");
    let counted = n.add(narrow(n, narrow(n, given, 0, 0, 1)?, 1, 0, 1)?, n.iota(length)?)?;
    n.where_(n.equal(n.size_value(length), total)?, counted, narrow(n, given, 1, 0, length)?)
}
