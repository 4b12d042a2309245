//! Reduces in two steps where one would leave threads idle or walk memory against the grain. The blocks depend on sizes
//! alone, so the result is the same on any number of threads.
//!
//! ```text
//! for k: y += x[k]                    ->     for block, k: blocks[block] += x[block * 32768 + k]
//!                                            for block: y += blocks[block]
//! ```

use tenlift_core::{Int, IntParts, Var};
use tenlift_loops::{Axis, BufferId, Indices};

use super::network::{Kind, Network, Node, count};
use super::reindex::is_short_run;
use crate::estimate::Stride;
use crate::tuning::{
    MIN_PARALLEL_ROWS, MIN_ROWS, MIN_SHORT_RUNS, MIN_SPREAD_COLUMN_ELEMENTS, SPREAD_COLUMN_ROWS, SPREAD_ELEMENTS,
};

/// If it pays, a node that reduces blocks of `node`'s terms; `node` then combines those.
pub(super) fn spread(network: &mut Network, node: &mut Node) -> Option<Node> {
    if node.over.is_empty() || node.kind != Kind::Plain {
        None
    } else if count(&node.axes).as_constant().is_some_and(|points| points < MIN_PARALLEL_ROWS) {
        in_blocks(network, node, SPREAD_ELEMENTS)
    } else if is_across_columns(network, node) && network.hints.least(&node.iterations()) >= MIN_SPREAD_COLUMN_ELEMENTS
    {
        in_blocks(network, node, SPREAD_COLUMN_ROWS)
    } else {
        None
    }
}

/// A node that reduces about `terms` of `node`'s terms at a time, unless those are too few for two such blocks.
pub(super) fn in_blocks(network: &mut Network, node: &mut Node, terms: i64) -> Option<Node> {
    if count(&node.over).as_constant().is_some_and(|all| all < 2 * terms) {
        return None;
    }
    // The loop to cut is the outermost whose iterations are known to fit a block.
    let (position, inner) = (0..node.over.len()).find_map(|position| {
        Some((position, count(&node.over[position + 1..]).as_constant().filter(|&inner| inner <= terms)?))
    })?;
    let (cut, rows) = (node.over[position].clone(), terms / inner.max(1));
    let block = network.axis(cut.var, cut.extent.ceil_div(rows));
    let first = Int::from(block.var) * rows;
    let length = if (&cut.extent % rows).is(0) { rows.into() } else { (&cut.extent - &first).minimum(rows) };
    let row = (rows > 1).then(|| network.axis(cut.var, length));
    let mut values = vec![(cut.var, row.as_ref().map_or(first.clone(), |row| &first + row.var))];
    let mut axes: Vec<Axis> = node.over[..position].iter().cloned().chain([block]).collect();
    let combined: Vec<Axis> = axes.iter().map(|axis| network.axis(axis.var, axis.extent.clone())).collect();
    for axis in &node.axes {
        axes.push(network.axis(axis.var, axis.extent.clone()));
        values.push((axis.var, axes[axes.len() - 1].var.into()));
    }

    let over = row.into_iter().chain(node.over.drain(position + 1..)).collect();
    node.over = combined;
    let indices = node.over.iter().chain(&node.axes).map(|axis| axis.var.into()).collect();
    Some(first_step(network, node, (axes, over), &values, indices))
}

/// Where the terms of each result lie in short runs, with those of the next result straight after, as a group of
/// channels does in an image that has its channels last: a node that reduces all but the runs. `node` then combines those.
pub(super) fn all_but_runs(network: &mut Network, node: &mut Node, main: (BufferId, &Indices)) -> Option<Node> {
    let mut pairs = (0..node.axes.len()).flat_map(|at| node.over.iter().map(move |run| (at, run)));
    let (at, run) = pairs.find(|&(at, run)| is_short_run(network, [&node.axes[at], run], main))?;
    let (last, run) = (node.axes[at].clone(), run.clone());
    let outer: Vec<Axis> = node.over.iter().filter(|axis| **axis != run).cloned().collect();
    let pays = network.likely(&count(&outer)) >= MIN_SHORT_RUNS && node.loops().all(|axis| axis.extent.is_size());
    pays.then_some(())?;
    let mut axes: Vec<Axis> = node.axes.iter().map(|axis| network.axis(axis.var, axis.extent.clone())).collect();
    let mut values: Vec<(Var, Int)> = node.axes.iter().zip(&axes).map(|(old, new)| (old.var, new.var.into())).collect();
    let both = network.axis(last.var, &last.extent * &run.extent);
    values[at].1 = Int::from(both.var) / &run.extent;
    values.push((run.var, Int::from(both.var) % &run.extent));
    axes[at] = both;

    let mut indices: Indices = node.axes.iter().map(|axis| axis.var.into()).collect();
    indices[at] = &indices[at] * &run.extent + run.var;
    node.over = vec![run];
    Some(first_step(network, node, (axes, outer), &values, indices))
}

/// A node that takes over the terms of `node`, with these axes and terms, and these `values` of the old ones. `node` then
/// reads its result at `indices`.
fn first_step(
    network: &mut Network,
    node: &mut Node,
    (axes, over): (Vec<Axis>, Vec<Axis>),
    values: &[(Var, Int)],
    indices: Indices,
) -> Node {
    let (stored_at, reduce, value) = node.store();
    let stored_at = stored_at.clone();
    let name = format!("{}_blocks", network.tables()[node.outputs[0]].name);
    let mut partial = node.defining(&mut network.program.tables, name, axes, value);
    partial.origins.clone_from(&node.origins);
    partial.over = over;
    partial.set_store(partial.store().0.clone(), reduce, value);
    network.substitute(&mut partial, values);
    network.reasons[partial.outputs[0]] = "it holds the partial results of a reduction on several threads";
    node.set_store(stored_at, reduce, network.program.tables.load(partial.outputs[0], indices));
    node.origins.truncate(1);
    partial
}

/// Whether the reduction's outermost loop is also the outermost in memory that it reads once or twice, but for a batch
/// that is too small to keep threads busy.
fn is_across_columns(network: &Network, node: &Node) -> bool {
    node.loads(network.tables()).iter().any(|(buffer, indices)| {
        let distance = |var| Stride::of(network.tables(), *buffer, indices, var).distance();
        let (moving, repeating): (Vec<&Axis>, _) = node.axes.iter().partition(|axis| distance(axis.var).is_some());
        let (columns, batch): (Vec<&Axis>, _) =
            moving.iter().partition(|it| distance(it.var) < distance(node.over[0].var));
        count(repeating).as_constant().is_some_and(|reads| reads < MIN_ROWS)
            && (batch.is_empty() || !columns.is_empty())
            && count(batch).as_constant().is_some_and(|batch| batch < MIN_PARALLEL_ROWS)
    })
}
