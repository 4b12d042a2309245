//! Fused attention layers.

use tenlift_core::{DType, Int, Result, bail, ensure};
use tenlift_graph::{Arg, Value, Values};
use tenlift_ops::Ops;

use super::grouped::{FOR_ABSENT_INPUTS, group_query_attention};
use crate::import::Node;
use crate::import::ops::attention::{merge_heads, rotate, split_heads, with_heads};
use crate::import::ops::{along, as_scalar, cast_like, narrow, plus, positions};
use crate::import::registry::{Entry, Rule::*};

const NONE: Arg = Arg::None;

pub const OPS: &[Entry] = &[
    Entry::new("Attention", Many(attention)).ignoring(&["rotary_embedding_dim"]),
    Entry::new("GroupQueryAttention", Many(group_query_attention))
        .ignoring(FOR_ABSENT_INPUTS)
        .but("No cache of 8-bit floats, and no `output_qk`."),
    Entry::new("MultiHeadAttention", Many(multi_head_attention)),
    // ONNX Runtime accepts a `scale`, and does nothing with it. Packed batches only lift its limit on the length.
    Entry::new("RotaryEmbedding", One(rotary_embedding))
        .ignoring(&["scale", "is_packed_batching"])
        .but("No tables wider than `rotary_embedding_dim` needs."),
];

/// The base of the angles of the rotary embedding in `Attention`.
const ROTARY_BASE: f64 = 10000.0;

pub fn scale(n: &Node) -> Result<Option<f64>> {
    Ok(Some(n.float("scale", 0.0)?).filter(|&scale| scale != 0.0))
}

/// Which of the `keys` a mask shows, to broadcast with the scores.
fn shown(n: &Node, mask: Value, [batch, past, queries, keys]: [&Int; 4]) -> Result<Value> {
    let count = match &n.shape(mask)[..] {
        [count] => count.clone(),
        [_, _] => return n.less(0, n.expand_dims(mask, [1, 2])?),
        [_, _, _] => return n.less(0, n.expand_dims(mask, [1])?),
        // This one is for the longest text that the model takes.
        [_, _, _, _] => return n.less(0, narrow(n, narrow(n, mask, 2, past, queries)?, 3, 0, keys)?),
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

/// Attention over split heads: the merged result, and the scores. The input `mask` says which keys each item has, and the
/// input `bias` is added to the scores. The first `past` keys come before the first query.
fn masked(n: &Node, [query, key, value]: [Value; 3], past: &Int, mask: usize, bias: usize) -> Result<[Value; 2]> {
    let (shape, keys) = (n.shape(query), n.shape(key).swap_remove(2));
    let hidden = cast_like(n, n.scalar(n.float("mask_filter_value", -10000.0)?), query)?;
    let mut bias = n.optional(bias)?;
    if let Some(mask) = n.optional(mask)? {
        bias = Some(plus(n, n.where_(shown(n, mask, [&shape[0], past, &shape[2], &keys])?, 0, hidden)?, bias)?);
    }
    let mut band = n.switch("unidirectional", false)?.then(|| n.size_value(past));
    if band.take_if(|_| keys != past + &shape[2]).is_some() {
        // ONNX Runtime hides nothing from the last query, even if there are more new keys than queries.
        let queries = positions(n, &shape[2], 0, 2)?;
        let last = n.where_(n.equal(queries, &shape[2] - 1)?, &keys, n.add(queries, past)?)?;
        let never = cast_like(n, n.scalar(f64::NEG_INFINITY), query)?;
        bias = Some(plus(n, n.where_(n.less_equal(n.iota(&keys)?, last)?, 0, never)?, bias)?);
    }
    let output = merge_heads(n, n.banded_attention(query, key, value, bias, NONE, band, NONE, scale(n)?, NONE)?[0])?;
    Ok([output, cast_like(n, n.attention_scores(query, key, bias, NONE, band, NONE, scale(n)?, NONE)?, query)?])
}

/// How many rows of a cache are filled, if the input at `position` says. Otherwise all are.
fn filled(n: &Node, position: usize) -> Result<Option<Int>> {
    n.optional(position)?.map(|count| n.size_of(count)).transpose()
}

/// The past rows and then the `new` ones; and the next cache, which keeps its length if only some rows are `filled`.
fn appended(n: &Node, past: Option<Value>, filled: Option<&Int>, new: Value) -> Result<[Value; 2]> {
    let (Some(past), Some(filled)) = (past, filled) else {
        return Ok([past.map_or(Ok(new), |past| n.concat([past, new], 2))?; 2]);
    };
    let cache = n.update_slice(past, new, [&Int::ZERO, &Int::ZERO, filled, &Int::ZERO], [1; 4])?;
    Ok([narrow(n, cache, 2, 0, filled + &n.shape(new)[2])?, cache])
}

/// `x` turned as in GPT-NeoX, for tokens that come after `past` others.
fn rotate_from(n: &Node, x: Value, past: &Int) -> Result<Value> {
    let (shape, given) = (n.shape(x), n.int("rotary_embedding_dim", 0)?);
    let rotated = if given > 0 { given.into() } else { shape[3].clone() };
    let exponents = n.divide(n.multiply(n.convert(n.iota(&rotated / 2)?, DType::F64)?, -2)?, &rotated)?;
    let angles = n.multiply(n.add(positions(n, &shape[2], 0, 2)?, past)?, n.pow(ROTARY_BASE, exponents)?)?;
    let table = |wave| n.convert(wave, n.dtype(x).computed_as());
    rotate(n, x, [table(n.cos(angles)?)?, table(n.sin(angles)?)?], &rotated, false)
}

fn attention(n: &Node) -> Result<Values> {
    let (x, (weight, [_, width])) = (n.ranked::<3>(0)?.0, n.ranked(1)?);
    let listed = n.ints("qkv_hidden_sizes")?.map(|widths| widths.iter().map(|&width| width.into()).collect());
    let widths: Vec<Int> = listed.unwrap_or_else(|| vec![&width / 3; 3]);
    ensure!(widths.len() == 3, Graph, "`qkv_hidden_sizes` needs 3 values");
    let parts = n.split(plus(n, n.matmul(x, weight, false, false)?, n.optional(2)?)?, widths, 2)?;
    let cache = n.item(4).map(|_| n.ranked::<5>(4)).transpose()?;
    let filled =
        if n.flag("past_present_share_buffer", false)? { filled(n, 6)? } else { n.optional(6).map(|_| None)? };
    let past = cache.as_ref().map_or(Int::ZERO, |(_, shape)| filled.as_ref().unwrap_or(&shape[3]).clone());
    let part = |position: usize| {
        let part = split_heads(n, parts[position], n.positive("num_heads", None)?)?;
        if n.flag("do_rotary", false)? && position < 2 { rotate_from(n, part, &past) } else { Ok(part) }
    };
    let cached = |position: usize| {
        let own = cache.as_ref().map(|(cache, _)| n.select(*cache, 0, position - 1)).transpose()?;
        appended(n, own, filled.as_ref(), part(position)?)
    };
    let ([key, keys], [value, values]) = (cached(1)?, cached(2)?);
    let output = masked(n, [part(0)?, key, value], &past, 3, 5)?[0];
    Ok([output].into_iter().chain(n.wants(1).then(|| n.stack([keys, values], 0)).transpose()?).collect())
}

fn multi_head_attention(n: &Node) -> Result<Values> {
    // The last inputs may be packed into the one before them, as `[batch, length, heads, parts, size]`.
    let packed = (0..2).find(|&position| n.optional(position).is_ok_and(|x| x.is_some_and(|x| n.rank(x) == 5)));
    let given = |position: usize| match packed.filter(|&packed| packed <= position) {
        Some(packed) => n.flatten(n.select(n.input(packed)?, 3, position - packed)?, 2, 3),
        None => n.input(position),
    };
    let (heads, query) = (n.positive("num_heads", None)?, n.shape(given(0)?));
    ensure!(query.len() == 3, Graph, "the query {query:?} must have 3 or 5 axes");
    // A key or value that comes with its heads split has had its bias added.
    let part = |position: usize| match (given(position)?, n.optional(3)?) {
        (x, biases) if n.rank(x) == 3 => {
            let bias = biases.map(|biases| narrow(n, biases, 0, &query[2] * position, &n.shape(x)[2])).transpose()?;
            split_heads(n, plus(n, x, bias)?, heads)
        }
        _ => with_heads(n, position, "num_heads"),
    };
    let (filled, room) = (filled(n, 8)?, n.item(6).map(|_| n.ranked::<4>(6)).transpose()?);
    let past = room.map_or(Int::ZERO, |(_, shape)| filled.as_ref().unwrap_or(&shape[2]).clone());
    let cached = |position: usize| {
        let [rows, cache] = appended(n, n.optional(position + 5)?, filled.as_ref(), part(position)?)?;
        Ok::<_, tenlift_core::Error>([if n.item(9).is_some() { of_beams(n, rows, &past)? } else { rows }, cache])
    };
    let ([key, keys], [value, values]) = (cached(1)?, cached(2)?);
    let [output, scores] = masked(n, [part(0)?, key, value], &past, 4, 5)?;
    Ok([output, keys, values, scores].into())
}

/// In a beam search, input 9 says which beam of its item holds each of a beam's `past` rows.
fn of_beams(n: &Node, rows: Value, past: &Int) -> Result<Value> {
    let ((sources, [items, beams, _]), shape) = (n.ranked(9)?, n.shape(rows));
    let sources = n.add(narrow(n, sources, 2, 0, past)?, n.multiply(positions(n, &items, 0, 3)?, beams)?)?;
    let sources = n.reshape(sources, [&shape[0], &Int::ONE, past, &Int::ONE])?;
    n.concat(
        [n.take_along_axis(narrow(n, rows, 2, 0, past)?, sources, 0)?, narrow(n, rows, 2, past, &shape[2] - past)?],
        2,
    )
}

/// `x` with the first `rotated` elements of each head turned by the rows at `places` of the cosines in the input `cosines`
/// and the sines in the next.
pub fn rotate_at(n: &Node, x: Value, places: Value, cosines: usize, rotated: &Int, interleaved: bool) -> Result<Value> {
    let rows = |position| n.gather(narrow(n, n.ranked::<2>(position)?.0, 1, 0, rotated / 2)?, places, 0, 0);
    rotate(n, x, [rows(cosines)?, rows(cosines + 1)?], rotated, interleaved)
}

fn rotary_embedding(n: &Node) -> Result<Value> {
    let ((input, shape), covered) = (n.at_least(0, 3)?, &n.ranked::<2>(2)?.1[1] * 2);
    let x = match n.int("num_heads", 0)? {
        0 if shape.len() == 3 => split_heads(n, input, n.fixed(&(&shape[2] / &covered))?.max(1))?,
        _ => with_heads(n, 0, "num_heads")?,
    };
    let rotated = match n.int("rotary_embedding_dim", 0)? {
        0 => n.shape(x).swap_remove(3),
        rotated => rotated.into(),
    };
    // Taking the first columns of a wider table would give other results than ONNX Runtime's.
    let agrees = n.require_equal(&rotated, &covered).is_ok();
    ensure!(agrees, Unsupported, "`rotary_embedding_dim` turns {rotated} elements, but the tables are for {covered}");
    // A single position is that of the first token.
    let places = n.input(1)?;
    let places = if n.rank(places) < 2 { n.add(as_scalar(n, places)?, n.iota(&n.shape(x)[2])?)? } else { places };
    let y = rotate_at(n, x, places, 2, &rotated, n.switch("interleaved", false)?)?;
    if shape.len() == 3 { merge_heads(n, y) } else { Ok(y) }
}
