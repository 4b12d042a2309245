//! Counting the n-grams of a pool in rows of integers.

use tenlift_core::{DType, Int, Result, ensure};
use tenlift_graph::Value;
use tenlift_ops::Ops;

use super::{numbers, required_numbers, rows, vector};
use crate::import::Node;
use crate::import::ops::{narrow, positions};
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[Entry::new("TfIdfVectorizer", One(tf_idf_vectorizer))
    .but("No strings. Every position is compared with every n-gram of the pool.")];

fn tf_idf_vectorizer(n: &Node) -> Result<Value> {
    let (x, pool) = (n.convert(rows(n, 0)?, DType::I64)?, required_numbers(n, &["pool_int64s"])?);
    let (starts, columns) = (n.ints("ngram_counts")?.unwrap_or_default(), n.ints("ngram_indexes")?.unwrap_or_default());
    let lengths = n.positive("min_gram_length", None)?..=n.positive("max_gram_length", None)?;
    let ends = starts.iter().skip(1).copied().chain([pool.len() as i64]);
    let (shape, skips) = (n.shape(x), Int::from(n.int("max_skip_count", None)?));
    let width = Int::from(columns.iter().copied().max().unwrap_or(-1)) + 1;
    let (mut counts, mut first) = (n.full([&shape[0], &width], 0, DType::I64)?, 0);
    for (length, (&start, end)) in (1i64..).zip(starts.iter().zip(ends)) {
        ensure!((0..=end).contains(&start), Graph, "`ngram_counts` must rise, within the pool");
        let count = (end - start) / length;
        if count > 0 && lengths.contains(&length) {
            // The axes are the item, the first position, the stride, the n-gram of the pool and the place in that.
            let strides = if length == 1 { Int::ONE } else { (&skips + 1).minimum(&shape[1]) };
            let steps = n.multiply(n.add(positions(n, &strides, 1, 4)?, 1)?, n.iota(length)?)?;
            let places = n.add(positions(n, &shape[1], 0, 4)?, steps)?;
            let grams = n.reshape(narrow(n, n.constant(pool.clone()), 0, start, count * length)?, [count, length])?;
            let same = n.equal(n.gather(x, n.minimum(places, &shape[1] - 1)?, 1, 0)?, grams)?;
            let found = n.sum(n.all(n.logical_and(same, n.less(places, &shape[1])?)?, [4], false)?, [1, 2], false)?;
            counts = n.scatter(counts, narrow(n, vector(n, columns)?, 0, first, count)?, found, 1, 0, "add")?;
        }
        first += count;
    }
    let (counts, mode) = (n.convert(counts, DType::F32)?, n.choice("mode", &["TF", "IDF", "TFIDF"])?);
    let counts = if mode == "IDF" { n.minimum(counts, 1)? } else { counts };
    let weights = numbers(n, &["weights"])?.filter(|_| mode != "TF");
    let y = weights.map_or(Ok(counts), |weights| n.multiply(counts, n.constant(weights)))?;
    if n.rank(n.input(0)?) == 1 { n.squeeze(y, [0]) } else { Ok(y) }
}
