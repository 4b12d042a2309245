//! Ops that read a shape, or move elements to places that the shapes alone decide.

use tenlift_core::{DType, Int, Result, Tensor, ensure};
use tenlift_graph::{Value, Values};
use tenlift_ops::{Ops, expanded};

use super::as_scalar;
use super::sized::{reshape, slice};
use crate::import::Node;
use crate::import::node::wrap_axis;
use crate::import::registry::{Entry, Rule::*};

pub const OPS: &[Entry] = &[
    Entry::new("CenterCropPad", One(center_crop_pad)),
    Entry::new("Concat", One(|n| n.concat(n.inputs()?, n.int("axis", (n.opset() < 4).then_some(1))?))),
    Entry::new("DepthToSpace", One(depth_to_space)),
    Entry::new("Expand", One(expand)),
    Entry::new("Flatten", One(flatten)),
    Entry::new("Pad", One(pad)),
    Entry::new("Reshape", One(reshape)),
    Entry::new("Shape", One(shape)),
    Entry::new("Size", One(|n| Ok(n.size_value(n.type_of(n.input(0)?).elements())))),
    Entry::new("Slice", One(slice)),
    Entry::new("SpaceToDepth", One(space_to_depth)),
    Entry::new("Split", Many(split)),
    Entry::new("Squeeze", One(squeeze)),
    Entry::new("Tile", One(|n| n.tile(n.input(0)?, n.sizes_of(n.input(1)?)?))),
    Entry::new("Transpose", One(transpose)),
    Entry::new("Unsqueeze", One(|n| n.expand_dims(n.input(0)?, required(n.ints_from(1, "axes")?, "axes")?))),
];

pub fn required<T>(given: Option<T>, name: &str) -> Result<T> {
    given.ok_or_else(|| tenlift_core::error!(Parse, "`{name}` is missing"))
}

/// `axes` counted from the front, or by default the first `count`. There must be `count`, all different.
pub fn listed_axes(axes: Option<&[i64]>, count: usize, rank: usize) -> Result<Vec<usize>> {
    let axes = axes.map_or_else(|| (0..count as i64).collect(), <[i64]>::to_vec);
    ensure!(axes.len() == count && count <= rank, Graph, "{count} values are given for the axes {axes:?} of {rank}");
    let axes: Vec<usize> = axes.into_iter().map(|axis| wrap_axis(axis, rank)).collect::<Result<_>>()?;
    ensure!((0..count).all(|at| !axes[..at].contains(&axes[at])), Graph, "the axes {axes:?} name one twice");
    Ok(axes)
}

fn shape(n: &Node) -> Result<Value> {
    let shape = n.shape(n.input(0)?);
    let rank = shape.len() as i64;
    let bound = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    let sizes = shape.get(bound(n.int("start", 0)?)..bound(n.int("end", rank)?)).unwrap_or_default();
    n.namespace.import.extents.borrow_mut().extend(sizes.iter().cloned());
    match sizes.iter().map(Int::as_constant).collect::<Option<Vec<i64>>>() {
        Some(sizes) => Ok(n.constant(Tensor::from_slice(&[sizes.len()], &sizes)?)),
        None => n.stack(sizes.iter().map(|size| n.size_value(size)).collect::<Values>(), 0),
    }
}

fn flatten(n: &Node) -> Result<Value> {
    let (x, shape) = n.at_least(0, 0)?;
    let axis = if n.int("axis", 1)? == shape.len() as i64 { shape.len() } else { n.axis("axis", 1, shape.len())? };
    n.reshape(x, [shape[..axis].iter().product::<Int>(), shape[axis..].iter().product()])
}

fn squeeze(n: &Node) -> Result<Value> {
    let (x, shape) = n.at_least(0, 0)?;
    match n.ints_from(1, "axes")?.filter(|axes| !axes.is_empty()) {
        Some(axes) => n.squeeze(x, axes),
        None => {
            let sizes: Vec<i64> = shape.iter().map(|size| n.fixed(size)).collect::<Result<_>>()?;
            n.reshape(x, sizes.into_iter().filter(|&size| size != 1).collect::<Vec<_>>())
        }
    }
}

fn transpose(n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    n.permute_dims(x, n.ints("perm")?.map_or_else(|| (0..n.rank(x) as i64).rev().collect(), <[i64]>::to_vec))
}

fn expand(n: &Node) -> Result<Value> {
    let (x, shape) = n.at_least(0, 0)?;
    expanded(n, x, &n.broadcast_shapes(&shape, &n.sizes_of(n.input(1)?)?)?)
}

fn split(n: &Node) -> Result<Values> {
    let (x, shape) = n.at_least(0, 1)?;
    let (axis, count) = (n.axis("axis", 0, shape.len())?, n.output_count());
    n.only("num_outputs", count as i64)?;
    let sizes = match n.listed(1, "split", Node::sizes_of)?.filter(|sizes| !sizes.is_empty()) {
        Some(sizes) => sizes,
        None if n.has("num_outputs") => {
            let piece = shape[axis].ceil_div(count);
            let end = |pieces: usize| {
                if pieces == count { shape[axis].clone() } else { (&piece * pieces).minimum(&shape[axis]) }
            };
            (0..count).map(|position| end(position + 1) - end(position)).collect()
        }
        None => vec![&shape[axis] / count; count],
    };
    ensure!(sizes.len() == count, Graph, "{} sizes are given for {count} outputs", sizes.len());
    n.split(x, sizes, axis)
}

fn pad(n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let (pads, rank) = (required(n.listed(1, "pads", Node::signed_sizes_of)?, "pads")?, n.rank(x));
    let listed = n.ints_from(3, "axes")?;
    let count = listed.as_ref().map_or(rank, Vec::len);
    ensure!(pads.len() == 2 * count, Graph, "{} amounts are given for {count} axes", pads.len());
    let (mut before, mut after) = (vec![Int::ZERO; rank], vec![Int::ZERO; rank]);
    for (position, axis) in listed_axes(listed.as_deref(), count, rank)?.into_iter().enumerate() {
        (before[axis], after[axis]) = (pads[position].clone(), pads[count + position].clone());
    }
    let value = match n.optional(2)?.filter(|&value| !n.type_of(value).elements().is(0)) {
        Some(value) => as_scalar(n, value)?,
        None => n.scalar(n.float("value", 0.0)?),
    };
    let mode = n.choice("mode", &["constant", "reflect", "edge", "wrap"])?;
    if mode == "constant" {
        return n.pad(x, n.convert(value, n.dtype(x))?, before, after, mode);
    }
    // What is cropped is gone before the rest is repeated.
    let side = |x, limit: fn(&Int) -> Int| {
        let limited = |amounts: &[Int]| amounts.iter().map(limit).collect::<Vec<_>>();
        n.pad(x, None::<Value>, limited(&before), limited(&after), mode)
    };
    side(side(x, |amount| amount.minimum(0))?, |amount| amount.maximum(0))
}

fn center_crop_pad(n: &Node) -> Result<Value> {
    let (x, shape) = n.at_least(0, 1)?;
    let sizes = n.sizes_of(n.convert(n.input(1)?, DType::I64)?)?;
    let (mut before, mut after) = (vec![Int::ZERO; shape.len()], vec![Int::ZERO; shape.len()]);
    for (axis, size) in listed_axes(n.ints("axes")?, sizes.len(), shape.len())?.into_iter().zip(sizes) {
        let growth = size - &shape[axis];
        before[axis] = growth.maximum(0) / 2 - (-&growth).maximum(0) / 2;
        after[axis] = growth - &before[axis];
    }
    n.pad(x, None::<Value>, before, after, "constant")
}

fn depth_to_space(n: &Node) -> Result<Value> {
    let (x, [batch, channels, height, width]) = n.ranked(0)?;
    let block = Int::from(n.positive("blocksize", None)?);
    let depth = channels / (&block * &block);
    let (blocks, order) = match n.choice("mode", &["DCR", "CRD"])? {
        "DCR" => ([&batch, &block, &block, &depth, &height, &width], [0, 3, 4, 1, 5, 2]),
        _ => ([&batch, &depth, &block, &block, &height, &width], [0, 1, 4, 2, 5, 3]),
    };
    n.reshape(n.permute_dims(n.reshape(x, blocks)?, order)?, [batch, depth, height * &block, width * &block])
}

fn space_to_depth(n: &Node) -> Result<Value> {
    let (x, [batch, channels, height, width]) = n.ranked(0)?;
    let block = Int::from(n.positive("blocksize", None)?);
    let (height, width) = (height / &block, width / &block);
    let order = if n.choice("mode", &["DCR", "CRD"])? == "DCR" { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    let blocks = n.reshape(x, [&batch, &channels, &height, &block, &width, &block])?;
    n.reshape(n.permute_dims(blocks, order)?, [batch, channels * &block * &block, height, width])
}
