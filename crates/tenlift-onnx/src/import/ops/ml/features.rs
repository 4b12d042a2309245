//! Ops that prepare features for a model.

use tenlift_core::{DType, Int, Result, ensure};
use tenlift_graph::{Value, Values};
use tenlift_ops::Ops;

use super::{numbers, required_numbers, rows};
use crate::import::Node;
use crate::import::ops::{along, as_scalar, cast_like};
use crate::import::registry::{Entry, Rule::*};

const NO_STRINGS: &str = "No strings.";

pub const OPS: &[Entry] = &[
    Entry::new("ArrayFeatureExtractor", One(array_feature_extractor)),
    Entry::new("Binarizer", One(|n| cast_like(n, n.less(n.float("threshold", 0.0)?, n.input(0)?)?, n.input(0)?))),
    Entry::new("FeatureVectorizer", One(feature_vectorizer)),
    Entry::new("Imputer", One(imputer)).ignoring(&["replaced_value_float", "replaced_value_int64"]),
    Entry::new("LabelEncoder", One(label_encoder))
        .ignoring(&["default_float", "default_int64", "default_string"])
        .but(NO_STRINGS),
    Entry::new("Normalizer", One(normalizer)),
    Entry::new("OneHotEncoder", One(one_hot_encoder)).but(NO_STRINGS),
    Entry::new("Scaler", One(scaler)),
];

fn array_feature_extractor(n: &Node) -> Result<Value> {
    let (x, shape) = n.at_least(0, 1)?;
    n.gather(if shape.len() == 1 { rows(n, 0)? } else { x }, along(n, n.input(1)?, 0, 1)?, -1, 0)
}

/// Each input is cut or filled with zeros to its stated width.
fn feature_vectorizer(n: &Node) -> Result<Value> {
    let widths = n.ints("inputdimensions")?.unwrap_or_default();
    ensure!(widths.len() == n.input_count(), Graph, "`inputdimensions` needs a width for each input");
    let part = |(position, &width): (usize, &i64)| {
        let x = n.convert(rows(n, position)?, DType::F32)?;
        n.pad(x, None::<Value>, [0], [Int::from(width) - &n.shape(x)[1]], "constant")
    };
    n.concat(widths.iter().enumerate().map(part).collect::<Result<Values>>()?, 1)
}

/// Whether `x` equals `key`, or both are NaN.
fn is_same(n: &Node, x: Value, key: Value) -> Result<Value> {
    n.logical_or(n.equal(x, key)?, n.logical_and(n.isnan(x)?, n.isnan(key)?)?)
}

fn imputer(n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let values = n.constant(required_numbers(n, &["imputed_value_floats", "imputed_value_int64s"])?);
    let missing = match n.dtype(x).is_float() {
        true => n.scalar(n.float("replaced_value_float", 0.0)?),
        false => n.scalar(n.int("replaced_value_int64", 0)?),
    };
    n.where_(is_same(n, x, cast_like(n, missing, x)?)?, cast_like(n, values, x)?, x)
}

/// Of keys that are equal, the last counts.
fn label_encoder(n: &Node) -> Result<Value> {
    let list = |names: &[&str]| along(n, n.constant(required_numbers(n, names)?), 0, 1);
    let (keys, values) = (
        list(&["keys_tensor", "keys_int64s", "keys_floats"])?,
        list(&["values_tensor", "values_int64s", "values_floats"])?,
    );
    let count = n.require_equal(&n.shape(keys)[0], &n.shape(values)[0])?;
    let default = match n.tensor("default_tensor")? {
        Some(default) => as_scalar(n, n.constant(default))?,
        None if n.dtype(values).is_float() => n.scalar(n.float("default_float", -0.0)?),
        None => n.scalar(n.int("default_int64", -1)?),
    };
    let matches = is_same(n, n.expand_dims(n.input(0)?, [-1])?, keys)?;
    let found = n.max(n.where_(matches, n.arange(1, 1, count)?, 0)?, [-1], false, false)?;
    n.gather(n.concat([along(n, cast_like(n, default, values)?, 0, 1)?, values], 0)?, found, 0, 0)
}

fn normalizer(n: &Node) -> Result<Value> {
    let x = n.convert(n.at_least(0, 1)?.0, DType::F32)?;
    let norm = match n.choice("norm", &["MAX", "L1", "L2"])? {
        "MAX" => n.max(x, [-1], true, true)?,
        order => n.vector_norm(x, [-1], true, if order == "L1" { 1.0 } else { 2.0 })?,
    };
    n.where_(n.equal(norm, 0)?, x, n.divide(x, norm)?)
}

fn one_hot_encoder(n: &Node) -> Result<Value> {
    let categories = n.constant(required_numbers(n, &["cats_int64s"])?);
    let hot = n.equal(n.expand_dims(n.convert(n.input(0)?, DType::I64)?, [-1])?, categories)?;
    if n.flag("zeros", true)? {
        return n.convert(hot, DType::F32);
    }
    // A value that is in no category is an error: it gets a position past the end.
    let count = n.shape(categories).remove(0);
    let position = n.min(n.where_(hot, n.iota(&count)?, &count)?, [-1], false, false)?;
    n.gather(n.eye(count, None::<i64>, 0, DType::F32)?, position, 0, 0)
}

fn scaler(n: &Node) -> Result<Value> {
    let input = n.input(0)?;
    let x = n.convert(input, if n.dtype(input) == DType::F64 { DType::F64 } else { DType::F32 })?;
    let shifted = numbers(n, &["offset"])?.map_or(Ok(x), |offset| n.subtract(x, n.constant(offset)))?;
    n.convert(numbers(n, &["scale"])?.map_or(Ok(shifted), |scale| n.multiply(shifted, n.constant(scale)))?, DType::F32)
}
