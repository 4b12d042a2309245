//! Classical machine learning: the numeric ops of `ai.onnx.ml`, and the counting of n-grams.

pub mod features;
pub mod models;
pub mod ngrams;
mod trees;

use tenlift_core::{Element, Int, Result, Tensor, bail, ensure};
use tenlift_graph::Value;

use crate::file::proto::Attribute;
use crate::import::Node;

fn vector<T: Element>(n: &Node, elements: &[T]) -> Result<Value> {
    Ok(n.constant(Tensor::from_slice(&[elements.len()], elements)?))
}

/// An input as a matrix with a row for each item. A vector is one item.
fn rows(n: &Node, position: usize) -> Result<Value> {
    let (x, shape) = n.at_least(position, 1)?;
    ensure!(shape.len() <= 2, Graph, "input {position} is {}, but must have 1 or 2 axes", n.type_of(x));
    tenlift_ops::reshaped(n, x, &[shape[..shape.len() - 1].iter().product::<Int>(), shape[shape.len() - 1].clone()])
}

/// The numbers in the first of these attributes that is present, each a list of integers, one of floats or a tensor.
fn numbers(n: &Node, names: &[&str]) -> Result<Option<Tensor>> {
    let Some(name) = names.iter().find(|name| n.has(name)) else { return Ok(None) };
    match n.attribute(name) {
        Some(attribute) if attribute.t.is_some() => n.tensor(name),
        Some(Attribute { ints, .. }) if !ints.is_empty() => Tensor::from_slice(&[ints.len()], ints).map(Some),
        Some(Attribute { floats, .. }) if !floats.is_empty() => Tensor::from_slice(&[floats.len()], floats).map(Some),
        _ => Ok(None),
    }
}

/// As [`numbers`], for an attribute that must be present. Where strings may stand in its place, they are refused.
fn required_numbers(n: &Node, names: &[&str]) -> Result<Tensor> {
    let strings = n.message.attribute.iter().find(|it| it.name.ends_with("_strings") && !it.strings.is_empty());
    if let Some(Attribute { name, .. }) = strings {
        bail!(Unsupported, "`{name}` holds strings, which are not supported");
    }
    super::shape::required(numbers(n, names)?, names[0])
}
