//! Softmax attention, linear attention and rotary embeddings.

use tenlift_core::{DType, Int, Result, ensure};
use tenlift_graph::{Value, Values};
use tenlift_ops::Ops;

use super::sized::FAR;
use super::{along, cast_like, narrow, widen};
use crate::import::Node;
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("Attention", Many(attention)).ignoring(&["softmax_precision"]),
    Entry::new("LinearAttention", Many(linear_attention)).ignoring(&["chunk_size"]),
    Entry::new("RotaryEmbedding", One(rotary_embedding)),
];

/// `[batch, length, heads * size]` as `[batch, heads, length, size]`.
pub fn split_heads(n: &Node, x: Value, heads: i64) -> Result<Value> {
    let shape = n.shape(x);
    ensure!(shape.len() == 3, Graph, "{shape:?} must be a batch, a length and a width");
    n.permute_dims(n.reshape(x, [&shape[0], &shape[1], &heads.into(), &(&shape[2] / heads)])?, [0, 2, 1, 3])
}

pub fn merge_heads(n: &Node, x: Value) -> Result<Value> {
    n.flatten(n.permute_dims(x, [0, 2, 1, 3])?, 2, 3)
}

/// An input with its heads on axis 1. If it has them merged, the attribute `heads` counts them.
pub fn with_heads(n: &Node, position: usize, heads: &str) -> Result<Value> {
    let x = n.input(position)?;
    if n.rank(x) == 3 {
        return split_heads(n, x, n.positive(heads, None)?);
    }
    // The shape says how many heads there are.
    n.int(heads, 0)?;
    Ok(n.ranked::<4>(position)?.0)
}

/// `x` with each of its heads repeated, so that there are `heads`.
fn repeat_heads(n: &Node, x: Value, heads: &Int) -> Result<Value> {
    let own = n.shape(x).swap_remove(1);
    if own == *heads { Ok(x) } else { n.repeat(x, heads / own, 1) }
}

/// The mask, if there is one.
fn mask(n: &Node, keys: &Int, dtype: DType) -> Result<Option<Value>> {
    let Some(mask) = n.optional(3)? else { return Ok(None) };
    let (zero, hidden) = (n.convert(n.scalar(0.0), dtype)?, n.convert(n.scalar(f64::NEG_INFINITY), dtype)?);
    let mask = if n.dtype(mask) == DType::Bool { n.where_(mask, zero, hidden)? } else { n.convert(mask, dtype)? };
    // From opset 24, a mask that is too short hides the keys past its end. Before, it can only broadcast.
    match n.shape(mask).pop().filter(|covered| covered != keys && n.opset() >= 24) {
        Some(covered) => n.pad(mask, hidden, [0], [(keys - covered).maximum(0)], "constant").map(Some),
        None => Ok(Some(mask)),
    }
}

/// The bounds of `banded_attention`.
fn band(n: &Node, queries: &Int) -> Result<[Option<Value>; 3]> {
    let filled = n.optional(6)?.map(|filled| along(n, filled, 0, 2)).transpose()?;
    let before = match (n.optional(4)?, filled) {
        (Some(_), _) => n.size_value(&n.ranked::<4>(4)?.1[2]),
        (None, Some(filled)) => n.subtract(filled, queries)?,
        (None, None) => n.scalar(0i64),
    };
    let (left, right) = (n.int("left_window_size", -1)?, n.int("right_window_size", -1)?);
    let right = if n.flag("is_causal", false)? { 0 } else { right };
    let first = (left >= 0).then(|| n.subtract(before, left.min(FAR))).transpose()?;
    Ok([first, (right >= 0).then(|| n.add(before, right.min(FAR))).transpose()?, filled])
}

fn attention(n: &Node) -> Result<Values> {
    let cached = |position, past| {
        let new = with_heads(n, position, "kv_num_heads")?;
        n.optional(past)?.map_or(Ok(new), |past| n.concat([past, new], 2))
    };
    let (input, key, value) = (n.input(0)?, cached(1, 4)?, cached(2, 5)?);
    let query = widen(n, with_heads(n, 0, "q_num_heads")?)?;
    let (shape, dtype) = (n.shape(query), n.dtype(query));
    let (mask, [first, last, count]) = (mask(n, &n.shape(key)[2], dtype)?, band(n, &shape[2])?);
    let scale = n.has("scale").then(|| n.float("scale", None)).transpose()?;
    let (cap, stage) = (Some(n.float("softcap", 0.0)?).filter(|&cap| cap > 0.0), n.option("qk_matmul_output_mode", 4)?);
    let (keys, values) = (n.convert(key, dtype)?, n.convert(value, dtype)?);
    let [output, logsumexp] = n.banded_attention(query, keys, values, mask, first, last, count, scale, cap)?;
    // The stages are the products, those capped, those masked, and the weights.
    let shown = || {
        let [mask, first, last, count] = [mask, first, last, count].map(|it| it.filter(|_| stage >= 2));
        let scores = n.attention_scores(query, keys, mask, first, last, count, scale, cap.filter(|_| stage >= 1))?;
        let weights = || n.exp(n.subtract(scores, n.expand_dims(logsumexp, [-1])?)?);
        cast_like(n, if stage == 3 { weights()? } else { scores }, input)
    };
    let output = if n.rank(input) == 3 { merge_heads(n, output)? } else { output };
    Ok([cast_like(n, output, input)?, key, value].into_iter().chain(n.wants(3).then(shown).transpose()?).collect())
}

/// The recurrence itself, a token in each round of a loop.
fn linear_attention(n: &Node) -> Result<Values> {
    let (key_heads, value_heads) = (n.positive("kv_num_heads", None)?, n.int("v_num_heads", 0)?);
    let state_heads = if value_heads > 0 { value_heads } else { key_heads };
    let split = |x, heads| n.convert(split_heads(n, x, heads)?, DType::F32);
    let (input, mut query) = (n.input(0)?, split(n.input(0)?, n.positive("q_num_heads", None)?)?);
    if value_heads > 0 {
        query = repeat_heads(n, query, &value_heads.into())?;
    }
    let (key, value) =
        (repeat_heads(n, split(n.input(1)?, key_heads)?, &state_heads.into())?, split(n.input(2)?, state_heads)?);
    let rule = n.choice("update_rule", &["gated_delta", "gated", "delta", "linear"])?;
    // A rule has no use for the inputs of the others.
    n.optional(4).and(n.optional(5))?;
    let decay = rule.starts_with("gated").then(|| n.exp(split(n.input(4)?, state_heads)?)).transpose()?;
    let rate =
        rule.ends_with("delta").then(|| split(n.input(5)?, n.fixed(&n.ranked::<3>(5)?.1[2])?.max(1))).transpose()?;
    let (shape, past) = (n.shape(query), n.optional(3)?);
    let state_shape = [shape[0].clone(), state_heads.into(), shape[3].clone(), n.shape(value).swap_remove(3)];
    let initial = past.map_or_else(|| n.full(&state_shape[..], 0, DType::F32), |past| n.convert(past, DType::F32))?;
    let initial = [n.reshape(initial, &state_shape[..])?];
    let (last, stacks) = n.scan(&shape[2], &initial, &[n.iota(&shape[2])?], false, |states, slices| {
        let time = slices[0];
        let column = |x| n.expand_dims(n.gather(x, time, 2, 0)?, [3]);
        let read = |state, x| n.sum(n.multiply(state, column(x)?)?, [2], false);
        let state = decay.map_or(Ok(states[0]), |decay| n.multiply(states[0], column(decay)?))?;
        let mut written = n.gather(value, time, 2, 0)?;
        if let Some(rate) = rate {
            written = n.multiply(n.gather(rate, time, 2, 0)?, n.subtract(written, read(state, key)?)?)?;
        }
        let state =
            n.reshape(n.add(state, n.multiply(column(key)?, n.expand_dims(written, [2])?)?)?, &state_shape[..])?;
        let output = read(repeat_heads(n, state, &shape[1])?, query)?;
        Ok(([state], [output].into_iter().chain(n.wants(2).then_some(state)).collect::<Values>()))
    })?;
    let scale = match n.float("scale", 0.0)? {
        0.0 => (n.fixed(&shape[3])? as f64).sqrt().recip(),
        scale => scale,
    };
    let output = n.multiply(n.flatten(n.moveaxis(stacks[0], 0, 1)?, 2, 3)?, scale)?;
    let history = stacks.get(1).map(|states| n.moveaxis(states, 0, 1)).transpose()?;
    let states = last.into_iter().chain(history).map(|state| cast_like(n, state, past.unwrap_or(input)));
    [cast_like(n, output, input)].into_iter().chain(states).collect()
}

fn rotary_embedding(n: &Node) -> Result<Value> {
    let (input, x) = (n.input(0)?, with_heads(n, 0, "num_heads")?);
    let table =
        |position| n.optional(3)?.map_or_else(|| n.input(position), |places| n.take(n.input(position)?, places, 0));
    let rotated = Some(n.int("rotary_embedding_dim", 0)?).filter(|&size| size != 0);
    let rotated = rotated.map_or_else(|| n.shape(x).swap_remove(3), Int::from);
    let y = rotate(n, x, [table(1)?, table(2)?], &rotated, n.flag("interleaved", false)?)?;
    if n.rank(input) == 3 { merge_heads(n, y) } else { Ok(y) }
}

/// Turns pairs among the first `rotated` elements of each head, by a cosine and a sine for each token and pair.
pub fn rotate(n: &Node, input: Value, tables: [Value; 2], rotated: &Int, interleaved: bool) -> Result<Value> {
    let (x, mut paired) = (widen(n, input)?, n.shape(input));
    let size = std::mem::replace(&mut paired[3], rotated / 2);
    let (cosine, sine) = (n.expand_dims(widen(n, tables[0])?, [-3])?, n.expand_dims(widen(n, tables[1])?, [-3])?);
    // The members of each pair are put on an axis of their own: the last if they are neighbours.
    let pair_axis = if interleaved { 4 } else { 3 };
    paired.insert(pair_axis, 2.into());
    let pairs = n.reshape(narrow(n, x, 3, 0, rotated)?, paired)?;
    let (first, second) = (n.select(pairs, pair_axis, 0)?, n.select(pairs, pair_axis, 1)?);
    let real = n.subtract(n.multiply(cosine, first)?, n.multiply(sine, second)?)?;
    let imaginary = n.add(n.multiply(sine, first)?, n.multiply(cosine, second)?)?;
    let mut y = n.flatten(n.stack([real, imaginary], pair_axis)?, 3, 4)?;
    if *rotated != size {
        y = n.concat([y, narrow(n, x, 3, rotated, size - rotated)?], 3)?;
    }
    cast_like(n, y, input)
}
