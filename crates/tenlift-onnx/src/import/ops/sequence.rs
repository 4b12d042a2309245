//! Sequences and optionals that exist only inside a model, and whose length or presence the import can tell.

use tenlift_core::{Int, Result, bail, ensure};
use tenlift_graph::Value;
use tenlift_ops::Ops;

use crate::import::Node;
use crate::import::namespace::Item;
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("ConcatFromSequence", One(concat_from_sequence)),
    Entry::new("Identity", Items(identity)),
    Entry::new("Optional", Items(identity)).ignoring(&["type"]).but("It must hold a value."),
    Entry::new("OptionalGetElement", Items(identity)),
    Entry::new("OptionalHasElement", One(|n| Ok(n.scalar(n.item(0).is_some())))),
    Entry::new("SequenceAt", One(|n| Ok(sequence(n, 0)?[existing(n, 1)?]))),
    Entry::new("SequenceConstruct", Items(|n| Ok(of(&n.inputs()?)))),
    Entry::new("SequenceEmpty", Items(|_| Ok(of(&[])))).ignoring(&["dtype"]),
    Entry::new("SequenceErase", Items(sequence_erase)),
    Entry::new("SequenceInsert", Items(sequence_insert)),
    Entry::new("SequenceLength", One(|n| Ok(n.size_value(sequence(n, 0)?.len())))),
    Entry::new("SequenceMap", Items(sequence_map)),
    Entry::new("SplitToSequence", Items(split_to_sequence)),
];

/// The most pieces that a tensor is split into, each of which becomes a node.
const MAX_PIECES: i64 = 1 << 16;

fn of(values: &[Value]) -> Vec<Item> {
    vec![Item::Sequence(values.into())]
}

fn sequence<'a>(n: &Node<'a>, position: usize) -> Result<&'a [Value]> {
    match n.item(position) {
        Some(Item::Sequence(values)) => Ok(values),
        _ => bail!(Graph, "input {position} must be a sequence"),
    }
}

/// The place in the sequence that an input gives, or else `default`. Both may count from the end.
fn place(n: &Node, position: usize, default: i64, places: usize) -> Result<usize> {
    let length = sequence(n, 0)?.len() as i64;
    let given = n.optional(position)?.map_or(Ok(default), |place| n.int_of(place))?;
    ensure!((-length..places as i64).contains(&given), Graph, "{given} is out of range for a sequence of {length}");
    Ok(if given < 0 { given + length } else { given } as usize)
}

fn existing(n: &Node, position: usize) -> Result<usize> {
    place(n, position, -1, sequence(n, 0)?.len())
}

fn identity(n: &Node) -> Result<Vec<Item>> {
    Ok(vec![n.item(0).cloned().map_or_else(|| n.input(0).map(Item::Tensor), Ok)?])
}

fn concat_from_sequence(n: &Node) -> Result<Value> {
    let (values, axis) = (sequence(n, 0)?, n.int("axis", None)?);
    if n.flag("new_axis", false)? { n.stack(values, axis) } else { n.concat(values, axis) }
}

fn sequence_erase(n: &Node) -> Result<Vec<Item>> {
    let mut values = sequence(n, 0)?.to_vec();
    values.remove(existing(n, 1)?);
    Ok(of(&values))
}

fn sequence_insert(n: &Node) -> Result<Vec<Item>> {
    let mut values = sequence(n, 0)?.to_vec();
    values.insert(place(n, 2, values.len() as i64, values.len() + 1)?, n.input(1)?);
    Ok(of(&values))
}

fn sequence_map(n: &Node) -> Result<Vec<Item>> {
    let mut results = vec![Vec::new(); n.graph("body")?.output.len()];
    let length = sequence(n, 0)?.len();
    for position in 1..n.input_count() {
        if let Some(Item::Sequence(values)) = n.item(position) {
            ensure!(values.len() == length, Graph, "sequences of {length} and {} are mapped together", values.len());
        }
    }
    for place in 0..length {
        let input = |position| match n.item(position) {
            Some(Item::Sequence(values)) => Ok(Item::Tensor(values[place])),
            _ => n.input(position).map(Item::Tensor),
        };
        let inputs: Vec<Item> = (0..n.input_count()).map(input).collect::<Result<_>>()?;
        for (result, item) in results.iter_mut().zip(n.inline("body", &inputs)?) {
            let Item::Tensor(value) = item else { bail!(Graph, "the body must give tensors") };
            result.push(value);
        }
    }
    Ok(results.into_iter().map(|values| Item::Sequence(values.into())).collect())
}

fn split_to_sequence(n: &Node) -> Result<Vec<Item>> {
    let (x, shape) = n.at_least(0, 1)?;
    let (axis, split) = (n.axis("axis", 0, shape.len())?, n.optional(1)?);
    let sizes = match split {
        Some(sizes) if n.rank(sizes) > 0 => n.sizes_of(sizes)?,
        _ => {
            let (size, piece) = (n.fixed(&shape[axis])?, split.map_or(Ok(1), |piece| n.int_of(piece))?);
            ensure!(piece > 0 && size / piece <= MAX_PIECES, Limit, "{size} cannot be split into pieces of {piece}");
            (0..size).step_by(piece as usize).map(|start| Int::from(piece.min(size - start))).collect()
        }
    };
    let mut pieces = n.split(x, sizes, axis)?;
    if !n.flag("keepdims", true)? && split.is_none() {
        pieces = pieces.into_iter().map(|piece| n.squeeze(piece, [axis])).collect::<Result<_>>()?;
    }
    Ok(of(&pieces))
}
