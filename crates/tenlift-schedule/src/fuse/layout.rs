//! Orders each node's loops as its main operand lies in memory, and has it store its result in the order in which it
//! runs. So the layout that one contraction chooses is carried through a network.
//!
//! ```text
//! for i, j: t[i, j] = exp(x[j, i])    ->     for j, i: t[j, i] = exp(x[j, i])
//! ... t[i, j] ...                            ... t[j, i] ...
//! ```

use std::collections::VecDeque;

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::int::Atom;
use tenlift_core::{Int, IntParts, Var};
use tenlift_loops::indices::{redirect, simplify};
use tenlift_loops::{Axis, Buffer, BufferId, Indices, Tables};

use super::coded::Panels;
use super::copies::Copies;
use super::network::{Kind, Network, Node, count};
use super::product::Product;
use super::{contraction, reindex, spread};
use crate::estimate::Stride;

/// Where the elements of a buffer went when it was laid out anew.
struct Move {
    /// The variable that indexed each of its old axes, unless that has one element.
    old: Vec<Option<Var>>,
    /// The new indices in terms of those.
    new: Vec<Int>,
}

impl Move {
    fn apply(&self, indices: &Indices) -> Indices {
        let mut value = |atom: &Atom| {
            self.old
                .iter()
                .position(|var| var.is_some_and(|var| *atom == Atom::Var(var)))
                .map(|axis| indices[axis].clone())
        };
        self.new.iter().map(|index| index.substitute(&mut value)).collect()
    }
}

/// Orders the loops of every node and lays out its result, adding the nodes that this calls for.
pub(super) fn arrange(network: &mut Network, nodes: Vec<Node>) -> Vec<Node> {
    let mut arranged: Vec<Node> = Vec::with_capacity(nodes.len());
    let mut moves: FxHashMap<BufferId, Move> = FxHashMap::default();
    let (mut copies, mut panels) = (Copies::default(), Panels::default());
    // For a buffer that a node defines element by element, one more than the node's position.
    let mut defined: SecondaryMap<BufferId, usize> = SecondaryMap::new();
    let summed = summed_axes(network.tables(), &nodes);
    let (settled, updates) = (settled_layouts(network, &nodes), free_updates(network, &nodes));
    network.reduced_to = nodes.iter().filter(|node| !node.over.is_empty()).map(|node| count(&node.axes)).collect();
    let mut pending = VecDeque::from(nodes);
    while let Some(mut node) = pending.pop_front() {
        let tables = &mut network.program.tables;
        redirect(tables, &mut node.body, &|buffer, indices| Some((buffer, moves.get(&buffer)?.apply(indices))));
        simplify(tables, &mut node.body, &mut network.ranges);
        if node.is_opaque() {
            arranged.push(node);
            continue;
        }
        if node.strip.is_some() {
            // Its loops are in their order already, and its result in its layout.
            if let Some(product) = Product::of_node(network.tables(), &node) {
                contraction::arrange(network, &mut node, &product, false, (&mut copies, &mut panels));
            }
            defined[node.outputs[0]] = arranged.len() + 1;
            arranged.extend(copies.nodes.drain(..).chain([node]));
            continue;
        }
        // The main operand is the largest, and of those the latest.
        let main = |network: &Network, node: &Node| {
            node.loads(network.tables()).into_iter().max_by_key(|(buffer, indices)| {
                let used = node.loops().filter(|axis| indices.iter().any(|index| index.uses(axis.var)));
                (network.likely(&count(used)), !network.constant.contains(buffer), defined[*buffer])
            })
        };
        let first_step = match Product::of_node(network.tables(), &node) {
            Some(product) if (0..2).any(|side| product.own_axes(side).next().is_some()) => {
                contraction::term_block(network, &product).and_then(|it| spread::in_blocks(network, &mut node, it))
            }
            _ if node.over.len() < 2 => None,
            _ => main(network, &node).and_then(|it| spread::all_but_runs(network, &mut node, (it.0, &it.1))),
        };
        if let Some(first_step) = first_step {
            pending.push_front(std::mem::replace(&mut node, first_step));
        }
        let old: Vec<Option<Var>> = node.store().0.iter().map(Int::as_var).collect();
        let mut values: FxHashMap<Var, Int> = node.axes.iter().map(|axis| (axis.var, axis.var.into())).collect();
        reindex::split_reduction_axes(network, &mut node);
        let is_settled = settled.contains(&node.outputs[0]);
        if is_settled && Product::of_node(network.tables(), &node).is_some() {
            reindex::merge_last_axes(network, &mut node, &mut values);
        }
        let product = Product::of_node(network.tables(), &node);
        let made = (&mut copies, &mut panels);
        let is_tiled = match Product::of_blocks(network.tables(), &node) {
            Some(part) => contraction::arrange_blocks(network, &mut node, &part, made).is_some(),
            None => product.is_some_and(|it| contraction::arrange(network, &mut node, &it, is_settled, made)),
        };
        if !is_tiled {
            while let Some((buffer, indices)) = main(network, &node)
                && defined[buffer] != 0
                && reindex::adopt_axis(network, &mut node, buffer, &indices, &mut values)
            {}
            if let Some((buffer, indices)) = main(network, &node) {
                follow(network.tables(), &mut node.axes, buffer, &indices);
                follow(network.tables(), &mut node.over, buffer, &indices);
                reindex::merge_short_runs(network, &mut node, (buffer, &indices), &mut values);
            }
            copies.transpose_operands(network, &mut node);
        }
        let output = node.outputs[0];
        // An update keeps its memory as it is, unless that takes a transposition.
        let order = node.axes.iter().filter_map(|axis| old.iter().position(|var| *var == Some(axis.var)));
        let updated = updates.get(&output).filter(|_| !order.is_sorted());
        if !network.pinned.contains(&output) || updated.is_some() {
            let mut stored = node.axes.clone();
            if let Some(summed) = summed.get(&output).filter(|_| node.kind != Kind::Plain) {
                let is_summed = |axis: &Axis| summed.iter().any(|&at| old[at] == Some(axis.var));
                if stored.last().is_some_and(is_summed) {
                    stored.sort_by_key(is_summed);
                }
            }
            for &moved in [&output].into_iter().chain(updated) {
                let new = stored.iter().map(|axis| values[&axis.var].clone()).collect();
                let shape = stored.iter().map(|axis| axis.extent.clone()).collect();
                let buffer = &mut network.program.tables.buffers[moved];
                *buffer = Buffer::new(std::mem::take(&mut buffer.name), buffer.dtype, shape);
                moves.insert(moved, Move { old: old.clone(), new });
            }
            let (_, reduce, value) = node.store();
            node.set_store(stored.iter().map(|axis| axis.var.into()).collect(), reduce, value);
        }
        arranged.append(&mut copies.nodes);
        arranged.extend(spread::spread(network, &mut node));
        arranged.push(node);
        defined[output] = arranged.len();
    }
    panels.serve_gathers(network, &mut arranged);
    arranged
}

/// The buffers whose layout is not free: those that are pinned, and those that one is made from element by element.
fn settled_layouts(network: &Network, nodes: &[Node]) -> FxHashSet<BufferId> {
    let mut settled = network.pinned.clone();
    for node in nodes.iter().rev().filter(|node| !node.is_opaque() && node.over.is_empty()) {
        if settled.contains(&node.outputs[0]) {
            settled.extend(node.loads(network.tables()).iter().filter(|it| it.1 == *node.store().0).map(|it| it.0));
        }
    }
    settled
}

/// The result of each update that may be laid out in any way, by the base whose memory it takes over.
fn free_updates(network: &Network, nodes: &[Node]) -> FxHashMap<BufferId, BufferId> {
    let free =
        nodes.iter().filter(|node| node.is_opaque() && !node.outputs.iter().any(|it| network.pinned.contains(it)));
    free.filter_map(|node| if let Kind::Opaque { base } = node.kind { Some((base?, node.outputs[0])) } else { None })
        .collect()
}

/// Sorts the axes that an access uses by its strides. The others keep their places.
pub(super) fn follow(tables: &Tables, axes: &mut [Axis], buffer: BufferId, indices: &[Int]) {
    // A gather is taken to move by about one element of the axis that it indexes.
    let near = |var: Var| -> Vec<Int> {
        indices
            .iter()
            .map(|it| if it.reads_data() && tables.index_uses(it, var) { var.into() } else { it.clone() })
            .collect()
    };
    let distance =
        |axis: &Axis| Stride::of(tables, buffer, &near(axis.var), axis.var).distance().filter(|&step| step != 0);
    let (places, mut used): (Vec<_>, Vec<_>) =
        axes.iter().enumerate().filter_map(|(place, axis)| Some((place, (distance(axis)?, axis.clone())))).unzip();
    used.sort_by_key(|(distance, _)| std::cmp::Reverse(*distance));
    for (place, (_, axis)) in places.into_iter().zip(used) {
        axes[place] = axis;
    }
}

/// For each buffer of which a reduction runs over several axes as one, those axes. It reads fastest with them last.
fn summed_axes(tables: &Tables, nodes: &[Node]) -> FxHashMap<BufferId, Vec<usize>> {
    let mut summed = FxHashMap::default();
    for node in nodes {
        let [over] = &node.over[..] else { continue };
        for (buffer, indices) in node.loads(tables) {
            let axes: Vec<usize> = (0..indices.len()).filter(|&axis| indices[axis].uses(over.var)).collect();
            if axes.len() > 1 {
                summed.insert(buffer, axes);
            }
        }
    }
    summed
}
