//! Attention: two products around a softmax whose division is put off until after the second, where there are fewer
//! elements to divide. Keys that are hidden by their position are left out of both products, so fusion can skip them.

use crate::prelude::*;

pub(crate) fn attention(b: &Builder, call: &Call) -> Result<Value> {
    Ok(attention_with_logsumexp(b, call)?[0])
}

pub(crate) fn attention_with_logsumexp(b: &Builder, call: &Call) -> Result<[Value; 2]> {
    let (mask, last) = (call.arg("mask"), call.flag("causal").then(|| b.scalar(0i64)));
    let [query, key, value] = ["query", "key", "value"].map(|name| call.value(name));
    b.banded_attention(query, key, value, mask, NONE, last, NONE, call.arg("scale"), NONE)
}

pub(crate) fn banded_attention(b: &Builder, call: &Call) -> Result<[Value; 2]> {
    let band = band(b, call)?;
    let scores = scores(b, call, band, cap(call))?;
    let greatest = b.max(b.stop_gradient(scores)?, -1, true, true)?;
    let nothing_kept = b.equal(greatest, f64::NEG_INFINITY)?;
    let shift = b.where_(nothing_kept, 0, greatest)?;
    let weights = within(b, band, b.exp(b.subtract(scores, shift)?)?, 0.0)?;
    let total = b.where_(nothing_kept, 1, b.sum(weights, -1, true)?)?;
    let output = b.multiply(weighted(b, band, weights, per_head(b, call, "value")?)?, b.reciprocal(total)?)?;
    Ok([b.convert(output, b.dtype(call.value("query")))?, b.squeeze(b.add(b.log(total)?, shift)?, -1)?])
}

pub(crate) fn attention_scores(b: &Builder, call: &Call) -> Result<Value> {
    scores(b, call, band(b, call)?, cap(call))
}

/// The saved results spare it the softmax's reductions, and one product.
pub(crate) fn attention_gradient(b: &Builder, call: &Call) -> Result<[Value; 3]> {
    let (band, wide) = (band(b, call)?, |name| widened(b, call.value(name)));
    let (gradient, query) = (wide("gradient")?, wide("query")?);
    let logs = b.subtract(scores(b, call, band, None)?, with_trailing_axes(b, wide("logsumexp")?, 1)?)?;
    // No weight is above 1, but a huge score that is made again may round up by enough for `exp` to overflow.
    let weights = b.exp(b.where_(b.greater(logs, 0)?, 0, logs)?)?;
    let expected = b.sum(b.multiply(gradient, wide("output")?)?, -1, true)?;
    let surprise = b.subtract(pairs(b, band, gradient, per_head(b, call, "value")?)?, expected)?;
    let through = with_scale(b, call, b.multiply(weights, surprise)?)?;
    let of_shared = |name, matrix, rows| {
        let (own, flip) = (call.value(name), |x| b.matrix_transpose(x));
        let mut all = weighted(b, band.map(flip).transpose()?, flip(matrix)?, rows)?;
        if let Some(group) = group_size(b, call, name)? {
            let shape = b.shape(all);
            let (batch, matrix) = (&shape[..shape.len() - 3], &shape[shape.len() - 2..]);
            all =
                b.sum(b.reshape(all, [batch, &[&shape[batch.len()] / &group, group], matrix].concat())?, -3, false)?;
        }
        like_operand(b, all, own)
    };
    let of_query = like_operand(b, weighted(b, band, through, per_head(b, call, "key")?)?, call.value("query"))?;
    Ok([of_query, of_shared("key", through, query)?, of_shared("value", weights, gradient)?])
}

/// A gradient as the type of its operand, summed over the axes along which that was broadcast.
fn like_operand(b: &Builder, gradient: Value, operand: Value) -> Result<Value> {
    let (shape, own) = (b.shape(gradient), b.shape(operand));
    let extra = shape.len() - own.len();
    let repeated: Vec<usize> =
        (0..shape.len()).filter(|&at| at < extra || (own[at - extra].is(1) && !shape[at].is(1))).collect();
    let total = if repeated.is_empty() { gradient } else { b.sum(gradient, repeated, true)? };
    b.convert(reshaped(b, total, &own)?, b.dtype(operand))
}

/// Which keys each query sees by its position, unless it sees all.
fn band(b: &Builder, call: &Call) -> Result<Option<Value>> {
    let length =
        |name| Ok::<_, tenlift_core::Error>(shape_of_rank(b, call, name, 2)?.swap_remove(b.rank(call.value(name)) - 2));
    let [first, last, count] = ["first", "last", "count"].map(|name| call.optional(name));
    first.or(last).or(count).map(|_| b.band_mask(first, last, count, length("query")?, length("key")?)).transpose()
}

fn cap(call: &Call) -> Option<f64> {
    call.has("cap").then(|| call.float("cap"))
}

fn within(b: &Builder, band: Option<Value>, x: Value, otherwise: f64) -> Result<Value> {
    band.map_or(Ok(x), |band| b.where_(band, x, otherwise))
}

/// The product of each row of `x` with each row of `y`.
fn pairs(b: &Builder, band: Option<Value>, x: Value, y: Value) -> Result<Value> {
    band.map_or_else(|| b.matmul(x, y, false, true), |band| b.masked_matmul(x, y, band, "result"))
}

/// For each row of `weights`, the weighted sum of `rows`.
fn weighted(b: &Builder, band: Option<Value>, weights: Value, rows: Value) -> Result<Value> {
    band.map_or_else(|| b.matmul(weights, rows, false, false), |band| b.masked_matmul(weights, rows, band, "terms"))
}

/// How many of the query's heads share each head of the operand `name`, unless broadcasting takes care of it.
fn group_size(b: &Builder, call: &Call, name: &str) -> Result<Option<Int>> {
    let heads = |name| Ok::<_, tenlift_core::Error>(shape_of_rank(b, call, name, 2)?.into_iter().nth_back(2));
    match (heads("query")?, heads(name)?) {
        (Some(queries), Some(own)) if own != queries && !own.is(1) && !queries.is(1) => {
            divided(b, &queries, &own).map(Some)
        }
        _ => Ok(None),
    }
}

/// The operand `name`, widened, with each head repeated for the group of query heads that share it.
fn per_head(b: &Builder, call: &Call, name: &str) -> Result<Value> {
    let operand = widened(b, call.value(name))?;
    group_size(b, call, name)?.map_or(Ok(operand), |group| b.repeat(operand, group, -3))
}

fn with_scale(b: &Builder, call: &Call, x: Value) -> Result<Value> {
    let query = call.value("query");
    let size = b.shape(query).swap_remove(b.rank(query) - 1).maximum(1);
    match size.as_constant() {
        _ if call.has("scale") => scaled(b, x, call.float("scale")),
        Some(size) => scaled(b, x, 1.0 / (size as f64).sqrt()),
        None => b.multiply(x, b.rsqrt(b.convert(b.size_value(size), b.dtype(x))?)?),
    }
}

fn scores(b: &Builder, call: &Call, band: Option<Value>, cap: Option<f64>) -> Result<Value> {
    let (key, query) = (per_head(b, call, "key")?, widened(b, call.value("query"))?);
    let mut scores = with_scale(b, call, pairs(b, band, query, key)?)?;
    if let Some(cap) = cap {
        scores = b.multiply(b.tanh(b.divide(scores, cap)?)?, cap)?;
    }
    if let Some(mask) = call.optional("mask") {
        b.require_broadcast_to(&b.shape(mask), &b.shape(scores))?;
        scores = match b.dtype(mask) {
            DType::Bool => b.where_(mask, scores, f64::NEG_INFINITY)?,
            float if float.is_float() => b.add(scores, b.convert(mask, b.dtype(scores))?)?,
            integer => bail!(Graph, "`mask` must be bool or a float, not {integer}"),
        };
    }
    within(b, band, scores, f64::NEG_INFINITY)
}
