//! Attention: two matmuls around a softmax whose division is put off until after the second, where there are fewer
//! elements to divide.

use crate::prelude::*;

/// The fewest queries in a band, below which its own kernel costs more than it saves.
const MIN_BAND: i64 = 128;
/// Four bands skip three quarters of what can be skipped, and each takes its own time to compile.
const MAX_BANDS: i64 = 4;

pub(crate) fn attention(b: &Builder, call: &Call) -> Result<Value> {
    Ok(attention_with_logsumexp(b, call)?[0])
}

/// Long causal attention is cut into bands of queries, each of which sees only the keys up to its last.
pub(crate) fn attention_with_logsumexp(b: &Builder, call: &Call) -> Result<[Value; 2]> {
    let length =
        |name| Ok::<_, tenlift_core::Error>(shape_of_rank(b, call, name, 2)?.swap_remove(b.rank(call.value(name)) - 2));
    let [queries, keys, values] = ["query", "key", "value"].map(length);
    let (Some(queries), Some(keys), Some(values)) =
        (queries?.as_constant(), keys?.as_constant(), values?.as_constant())
    else {
        return attend(b, call, 0);
    };
    let bands = (queries / MIN_BAND).min(MAX_BANDS);
    if bands < 2 || keys != values || !call.flag("causal") || call.has("mask") {
        return attend(b, call, 0);
    }
    let (mut outputs, mut totals) = (Values::new(), Values::new());
    for band in 0..bands {
        let [first, end] = [band, band + 1].map(|edge| queries * edge / bands);
        let mut part = call.clone();
        for (name, start, end) in [("query", first, end), ("key", 0, end.min(keys)), ("value", 0, end.min(keys))] {
            let operand = call.value(name);
            part = part.with(name, narrowed(b, operand, b.rank(operand) - 2, start, &(end - start).into())?);
        }
        let [output, total] = attend(b, &part, first)?;
        outputs.push(output);
        totals.push(total);
    }
    Ok([b.concat(outputs, -2)?, b.concat(totals, -1)?])
}

/// The output and the logsumexp of queries of which the first has the position `first`.
fn attend(b: &Builder, call: &Call, first: i64) -> Result<[Value; 2]> {
    let scores = masked(b, call, scores(b, call)?, first)?;
    let greatest = b.max(b.stop_gradient(scores)?, -1, true, true)?;
    let nothing_kept = b.equal(greatest, f64::NEG_INFINITY)?;
    let shift = b.where_(nothing_kept, 0, greatest)?;
    let weights = b.exp(b.subtract(scores, shift)?)?;
    let total = b.where_(nothing_kept, 1, b.sum(weights, -1, true)?)?;
    let output = b.multiply(b.matmul(weights, per_head(b, call, "value")?, false, false)?, b.reciprocal(total)?)?;
    Ok([b.convert(output, b.dtype(call.value("query")))?, b.squeeze(b.add(b.log(total)?, shift)?, -1)?])
}

/// The operand `name`, widened, with each head repeated for the group of query heads that share it.
fn per_head(b: &Builder, call: &Call, name: &str) -> Result<Value> {
    let heads = |name| Ok::<_, tenlift_core::Error>(shape_of_rank(b, call, name, 2)?.into_iter().nth_back(2));
    let operand = widened(b, call.value(name))?;
    match (heads("query")?, heads(name)?) {
        (Some(queries), Some(own)) if own != queries && !own.is(1) && !queries.is(1) => {
            b.repeat(operand, divided(b, &queries, &own)?, -3)
        }
        _ => Ok(operand),
    }
}

fn scores(b: &Builder, call: &Call) -> Result<Value> {
    let (key, query) = (per_head(b, call, "key")?, widened(b, call.value("query"))?);
    let products = b.matmul(query, key, false, true)?;
    let size = b.shape(query).swap_remove(b.rank(query) - 1).maximum(1);
    match size.as_constant() {
        _ if call.has("scale") => scaled(b, products, call.float("scale")),
        Some(size) => scaled(b, products, 1.0 / (size as f64).sqrt()),
        None => b.multiply(products, b.rsqrt(b.convert(b.size_value(size), b.dtype(query))?)?),
    }
}

fn masked(b: &Builder, call: &Call, mut scores: Value, first: i64) -> Result<Value> {
    let shape = b.shape(scores);
    if let Some(mask) = call.optional("mask") {
        b.require_broadcast_to(&b.shape(mask), &shape)?;
        scores = match b.dtype(mask) {
            DType::Bool => b.where_(mask, scores, f64::NEG_INFINITY)?,
            float if float.is_float() => b.add(scores, b.convert(mask, b.dtype(scores))?)?,
            integer => bail!(Graph, "`mask` must be bool or a float, not {integer}"),
        };
    }
    if call.flag("causal") {
        let [queries, keys] = [2, 1].map(|back| b.iota(&shape[shape.len() - back]));
        let queries = if first == 0 { queries? } else { b.add(queries?, first)? };
        scores = b.where_(b.less_equal(keys?, with_trailing_axes(b, queries, 1)?)?, scores, f64::NEG_INFINITY)?;
    }
    Ok(scores)
}
