//! Attention: two matmuls around a softmax whose division is put off until after the second, where there are fewer
//! elements to divide.

use crate::prelude::*;

pub(crate) fn attention(b: &Builder, call: &Call) -> Result<Value> {
    Ok(attention_with_logsumexp(b, call)?[0])
}

pub(crate) fn attention_with_logsumexp(b: &Builder, call: &Call) -> Result<[Value; 2]> {
    let scores = masked(b, call, scores(b, call)?)?;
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

fn masked(b: &Builder, call: &Call, mut scores: Value) -> Result<Value> {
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
        scores = b.where_(b.less_equal(keys?, with_trailing_axes(b, queries?, 1)?)?, scores, f64::NEG_INFINITY)?;
    }
    Ok(scores)
}
