//! Reducing in two steps where one would leave threads idle or walk memory against the grain. The blocks depend on
//! sizes alone, so the result is the same on any number of threads.

use tenlift_core::Int;

use super::network::{Kind, Network, Node, count};
use crate::estimate::Stride;
use crate::tuning::{MIN_PARALLEL_ROWS, SPREAD_COLUMN_ROWS, SPREAD_ELEMENTS};

/// If it pays, a node that reduces blocks of `node`'s outermost reduction loop; `node` then combines those.
pub(super) fn spread(network: &mut Network, node: &mut Node) -> Option<Node> {
    let outer = node.over.first().filter(|_| node.kind == Kind::Plain)?.clone();
    let inner = network.likely(&count(&node.over[1..])).max(1);
    let rows = if count(&node.axes).as_constant().is_some_and(|points| points < MIN_PARALLEL_ROWS) {
        (SPREAD_ELEMENTS / inner).max(1)
    } else if is_across_columns(network, node) && network.hints().least(&node.iterations()) >= 4 * SPREAD_ELEMENTS {
        (SPREAD_COLUMN_ROWS / inner).max(1)
    } else {
        return None;
    };
    if outer.extent.as_constant().is_some_and(|extent| extent < 2 * rows) {
        return None;
    }

    let (indices, reduce, value) = node.store();
    let indices = indices.clone();
    let block = network.axis(outer.var, outer.extent.ceil_div(rows));
    let first = Int::from(block.var) * rows;
    let length = if (&outer.extent % rows).is(0) { rows.into() } else { (&outer.extent - &first).minimum(rows) };
    let row = network.axis(outer.var, length);
    let mut values = vec![(outer.var, first + row.var)];
    let mut axes = vec![block.clone()];
    for axis in &node.axes {
        axes.push(network.axis(axis.var, axis.extent.clone()));
        values.push((axis.var, axes[axes.len() - 1].var.into()));
    }
    let name = format!("{}_blocks", network.tables()[node.outputs[0]].name);
    let mut partial = node.defining(&mut network.program.tables, name, axes, value);
    partial.origins.clone_from(&node.origins);
    partial.over = std::iter::once(row).chain(node.over.drain(1..)).collect();
    partial.set_store(partial.store().0.clone(), reduce, value);
    network.substitute(&mut partial, &values);
    network.reasons[partial.outputs[0]] = "it holds the partial results of a reduction on several threads";

    node.over = vec![network.axis(block.var, block.extent)];
    let combined =
        network.program.tables.load(partial.outputs[0], node.over.iter().chain(&node.axes).map(|a| a.var.into()));
    node.set_store(indices, reduce, combined);
    node.origins.truncate(1);
    Some(partial)
}

/// Whether the reduction's outermost loop is also the outermost in the memory that it reads.
fn is_across_columns(network: &Network, node: &Node) -> bool {
    node.loads(network.tables()).iter().any(|(buffer, indices)| {
        let distance = |var| Stride::of(network.tables(), *buffer, indices, var).distance();
        node.axes.iter().all(|axis| distance(axis.var).is_some() && distance(axis.var) < distance(node.over[0].var))
    })
}
