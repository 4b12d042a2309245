//! `GroupQueryAttention`, which keeps a cache for each item of a batch.

use tenlift_core::{DType, Int, Result, ensure};
use tenlift_graph::{Arg, Value, Values};
use tenlift_ops::Ops;

use super::attention::{rotate_at, scale};
use crate::import::Node;
use crate::import::ops::attention::{merge_heads, split_heads};
use crate::import::ops::packing::nibbles;
use crate::import::ops::quantization::quantize;
use crate::import::ops::sized::FAR;
use crate::import::ops::{along, cast_like, narrow, positions, rounded_once, widen};

/// These have no effect without the inputs or outputs that they go with.
pub const FOR_ABSENT_INPUTS: &[&str] =
    &["q_norm_epsilon", "k_norm_epsilon", "qk_norm_epsilon", "kv_cache_bit_width", "qk_output"];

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

/// `x` with each head normalised, if the input at `position` has weights for that.
fn normalised(n: &Node, x: Value, position: usize, epsilon: &str) -> Result<Value> {
    let Some(weight) = n.optional(position)? else { return Ok(x) };
    n.rms_norm(x, weight, -1, n.float(epsilon, n.float("qk_norm_epsilon", 1e-6)?)?)
}

/// How a cache holds its keys or its values.
struct Coding {
    /// The scale of its integers, unless it holds floats.
    scale: Option<Value>,
    /// Whether each byte holds two, the first in its low half, as 8 more than they are.
    is_packed: bool,
}

impl Coding {
    fn new(n: &Node, attribute: &str, position: usize, rows: Value) -> Result<Coding> {
        let (shape, kind) = (n.shape(rows), n.choice(attribute, &["NONE", "PER_TENSOR", "PER_CHANNEL"])?);
        let spread =
            if kind == "PER_CHANNEL" { vec![shape[1].clone(), Int::ONE, shape[3].clone()] } else { Vec::new() };
        let scale = (kind != "NONE").then(|| n.reshape(n.input(position)?, spread)).transpose()?;
        Ok(Coding { scale, is_packed: scale.is_some() && n.int("kv_cache_bit_width", 8)? == 4 })
    }

    fn encode(&self, n: &Node, rows: Value) -> Result<Value> {
        let Some(scale) = self.scale else { return Ok(rows) };
        let steps = quantize(n, n.divide(widen(n, rows)?, scale)?, None, DType::I8)?;
        if !self.is_packed {
            return Ok(steps);
        }
        let codes = n.convert(n.add(n.clip(steps, -8, 7)?, 8)?, DType::U8)?;
        let every_other = |first: i64| n.slice(codes, 3, first, None::<i64>, 2);
        n.add(every_other(0)?, n.multiply(every_other(1)?, 16)?)
    }

    fn decode(&self, n: &Node, mut cache: Value, like: Value) -> Result<Value> {
        let Some(scale) = self.scale else { return Ok(cache) };
        if self.is_packed {
            cache = n.subtract(n.convert(n.flatten(n.stack(nibbles(n, cache)?, 4)?, 3, 4)?, DType::I8)?, 8)?;
        }
        cast_like(n, n.multiply(n.convert(cache, DType::F32)?, scale)?, like)
    }
}

/// How many of `count` tokens a windowed cache has dropped. It drops as many at a time as leave a window of them.
fn dropped(n: &Node, count: Value, window: i64) -> Result<Value> {
    let room = n.ranked::<4>(3)?.1[2].clone();
    ensure!(
        window > 0 && n.require_at_most(&window.into(), &room).is_ok(),
        Graph,
        "the cache must hold a whole window"
    );
    let at_a_time = &room - window + 1;
    n.multiply(n.floor_divide(n.maximum(n.subtract(count, window)?, 0)?, &at_a_time)?, &at_a_time)
}

/// Each item's new keys and values go after its own past ones, in a cache that grows if it has no room. A windowed cache
/// grows only while the queries read it, and then drops its oldest rows.
pub fn group_query_attention(n: &Node) -> Result<Values> {
    let [query, key, value] = grouped_heads(n)?;
    let (mut query, mut key) = (normalised(n, query, 14, "q_norm_epsilon")?, normalised(n, key, 15, "k_norm_epsilon")?);
    // There is a new key for each query, or none if the cache is another layer's.
    let (length, new) = (n.shape(query).swap_remove(2), n.shape(key).swap_remove(2));
    n.require_equal(&(&new * (&length - &new)), &Int::ZERO)?;
    let per_item = |x| along(n, n.convert(x, DType::I64)?, 0, 2);
    let (total, used, valid) = (n.size_of(n.input(6)?)?, n.add(per_item(n.input(5)?)?, 1)?, n.optional(16)?);
    // The shorter items of a first prompt are padded, so they have more tokens than they use.
    let before = |count: &Int| match valid {
        Some(valid) => n.subtract(used, per_item(valid)?),
        None => n.maximum(n.subtract(used, count)?, 0),
    };
    let places = n.add(before(&length)?, n.iota(&length)?)?;

    // Without `do_rotary` the tables and the positions have no effect.
    let (given, interleaved) =
        (n.optional(7).and(n.optional(8)).and(n.optional(9))?, n.switch("rotary_interleaved", false)?);
    if n.switch("do_rotary", false)? {
        let angles = match (given, valid) {
            (Some(given), None) => given_places(n, given, &length, &total)?,
            (None, None) => places,
            // The positions of padding may lie past the end of the tables.
            (given, Some(_)) => n.where_(n.less(places, used)?, given.unwrap_or(places), 0)?,
        };
        let rotated = &n.ranked::<2>(7)?.1[1] * 2;
        query = rotate_at(n, query, angles, 7, &rotated, interleaved)?;
        key = rotate_at(n, key, narrow(n, angles, 1, 0, &new)?, 7, &rotated, interleaved)?;
    }

    let (window, is_causal) = (n.int("local_window_size", -1)?, n.switch("causal", true)?);
    if !is_causal {
        n.only("local_window_size", -1)?;
    }
    let gone = n.switch("sliding_window_cache", false)?.then(|| dropped(n, before(&new)?, window)).transpose()?;
    let in_cache = |position| gone.map_or(Ok(position), |gone| n.subtract(position, gone));
    // What the queries read, and the next cache.
    let cached = |rows, position: usize, coding| {
        let coding = Coding::new(n, coding, position + 9, rows)?;
        let mut all = coding.encode(n, rows)?;
        if n.item(position).is_none() {
            n.require_equal(&total, &new)?;
            return Ok([coding.decode(n, all, rows)?, all]);
        }
        let (past, [_, _, room, _]) = n.ranked(position)?;
        let more = if gone.is_some() { new.clone() } else { total.maximum(&room) - &room };
        let grown = n.pad(past, None::<Value>, [0, 0], [more, Int::ZERO], "constant")?;
        let is_filled = n.less(positions(n, &n.shape(grown)[2], 2, 4)?, along(n, in_cache(before(&new)?)?, 0, 4)?)?;
        let base = n.zero_unused(grown, is_filled)?;
        all = n.scatter(base, in_cache(narrow(n, places, 1, 0, &new)?)?, all, 2, 1, "replace")?;
        let next = match gone {
            Some(_) => {
                let kept = n.add(in_cache(dropped(n, used, window)?)?, n.iota(&room)?)?;
                n.gather(all, n.minimum(kept, &room + &new - 1)?, 2, 1)?
            }
            None => all,
        };
        Ok::<_, tenlift_core::Error>([coding.decode(n, all, rows)?, next])
    };
    let ([key, keys], [value, values]) = (cached(key, 3, "k_quant_type")?, cached(value, 4, "v_quant_type")?);

    let last = is_causal.then(|| in_cache(before(&length)?)).transpose()?;
    let first = last.filter(|_| window >= 0).map(|last| n.subtract(last, window.min(FAR) - 1)).transpose()?;
    let bias = n.item(10).map(|_| bias(n, &total, &n.shape(key)[2], gone)).transpose()?;
    let cap = Some(n.float("softcap", 0.0)?).filter(|&cap| cap > 0.0);
    let [mut output, logsumexp] =
        n.banded_attention(query, key, value, bias, first, last, in_cache(used)?, scale(n)?, cap)?;
    // A sink is the score of one more key, whose value is zero.
    let smooth = (n.int("smooth_softmax", 0)? == 1).then(|| n.scalar(0f32));
    if let Some(sink) = n.optional(11)?.or(smooth) {
        let share = n.sigmoid(n.subtract(logsumexp, along(n, sink, 0, 2)?)?)?;
        output = rounded_once(n, output, |output| n.multiply(output, n.expand_dims(share, [3])?))?;
    }
    Ok([merge_heads(n, output)?, keys, values].into_iter().collect())
}

/// Input 10 for each of the cache's `rows`, which start after the tokens that are `gone`. It has a column for each token
/// that is used, and the cache may go on.
fn bias(n: &Node, total: &Int, rows: &Int, gone: Option<Value>) -> Result<Value> {
    let (given, [_, _, _, covered]) = n.ranked(10)?;
    n.require_at_most(total, &covered)?;
    let Some(gone) = gone else { return n.pad(given, Arg::None, [0], [rows - covered], "constant") };
    n.take_along_axis(given, n.minimum(n.add(along(n, gone, 0, 4)?, n.iota(rows)?)?, covered - 1)?, 3)
}

/// The position of each token, from `position_ids`. A first prompt counts up from the very first of them.
fn given_places(n: &Node, given: Value, length: &Int, total: &Int) -> Result<Value> {
    ensure!(n.rank(given) == 2, Graph, "`position_ids` must have 2 axes");
    let counted = n.add(narrow(n, narrow(n, given, 0, 0, 1)?, 1, 0, 1)?, n.iota(length)?)?;
    n.where_(n.equal(n.size_value(length), total)?, counted, narrow(n, given, 1, 0, length)?)
}
