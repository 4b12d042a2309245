//! Finds the *wide* values, which are never stored: a product with few terms, what is computed from it element by
//! element, and nothing that is read in any other way than by a sum along one axis. The product must have two long axes,
//! or lead to a product that a mask cuts short.

use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_loops::{Axis, BufferId, Indices, Tables};

use super::band::masked_product;
use crate::fuse::network::{INIT, Network, Node, count};
use crate::tuning::{MAX_RECOMPUTED_TERMS, MIN_WIDE_AXIS, MIN_WIDE_AXIS_PER_TERM};

pub(super) type Load = (BufferId, Indices);

#[derive(Default)]
pub(super) struct Wide {
    /// The position of the node that defines each wide buffer.
    producers: FxHashMap<BufferId, usize>,
    /// For each buffer that could be wide, whether it comes from a product of two long axes.
    candidates: FxHashMap<BufferId, bool>,
    /// The outputs of the nodes that reduce one, or that are masked products.
    sums: FxHashSet<BufferId>,
}

impl Wide {
    pub fn find(network: &Network, nodes: &[Node], stored: &FxHashSet<BufferId>) -> Wide {
        let (tables, mut wide) = (network.tables(), Wide::default());
        let is_open = |node: &&Node| !node.is_opaque() && node.run != INIT;
        let masked =
            nodes.iter().filter(is_open).filter_map(|node| Some((node.outputs[0], masked_product(tables, node)?)));
        let masked: FxHashMap<_, _> = masked.collect();
        let is_guarded = |node: &Node| network.guards.contains_key(&node.outputs[0]);
        let reductions = nodes.iter().filter(|node| is_open(node) && !node.over.is_empty() && !is_guarded(node));
        let mut candidates: FxHashMap<_, _> =
            reductions.map(|node| (node.outputs[0], has_long_axes(tables, node))).collect();
        if masked.is_empty() && !candidates.values().any(|&is_long| is_long) {
            return wide;
        }

        // Forwards, all that could be wide, with whether its size calls for that.
        let reads: Vec<Vec<BufferId>> = nodes.iter().map(|node| node.reads(tables)).collect();
        let is_alike = |a: BufferId, b: BufferId| tables[a].elements() == tables[b].elements();
        for (node, reads) in nodes.iter().zip(&reads).filter(|(node, _)| is_open(node) && node.over.is_empty()) {
            let sources = reads.iter().filter(|&&source| is_alike(source, node.outputs[0]));
            let is_long = sources.filter_map(|source| candidates.get(source).copied()).max();
            candidates.extend(is_long.map(|is_long| (node.outputs[0], is_long)));
        }

        // Backwards, those whose every reader allows it.
        let (mut wanted, mut barred, mut runs) = (FxHashSet::default(), stored.clone(), FxHashMap::default());
        for (position, node) in nodes.iter().enumerate().rev() {
            let output = node.outputs[0];
            let is_wide = candidates.get(&output).is_some_and(|&is_long| is_long || wanted.contains(&output))
                && !barred.contains(&output)
                && !network.pinned.contains(&output)
                && runs.get(&output) == Some(&node.run);
            wide.producers.extend(is_wide.then_some((output, position)));
            if let Some(product) = masked.get(&output) {
                wanted.extend(tables.reachable([product.masked]).into_iter().filter_map(|id| tables[id].loaded()));
            }
            for &source in &reads[position] {
                let is_elementwise = is_wide && node.over.is_empty() && is_alike(source, output);
                let is_summed = !is_wide && is_open(&node) && node.over.len() == 1;
                wanted.extend(is_elementwise.then_some(source));
                if !(is_elementwise || is_summed) || *runs.entry(source).or_insert(node.run) != node.run {
                    barred.insert(source);
                }
            }
        }

        // Forwards again, without those whose product turned out to be stored.
        for (node, reads) in nodes.iter().zip(&reads) {
            let (output, reads_wide) = (node.outputs[0], reads.iter().any(|it| wide.producers.contains_key(it)));
            if node.over.is_empty() && !reads_wide {
                wide.producers.remove(&output);
            } else if !wide.producers.contains_key(&output) && (reads_wide || masked.contains_key(&output)) {
                wide.sums.insert(output);
            }
        }
        Wide { candidates, ..wide }
    }

    pub fn is_long(&self, buffer: BufferId) -> bool {
        self.candidates.get(&buffer) == Some(&true)
    }

    pub fn is_empty(&self) -> bool {
        self.sums.is_empty()
    }

    pub fn producer(&self, buffer: BufferId) -> Option<usize> {
        self.producers.get(&buffer).copied()
    }

    pub fn is_sum(&self, node: &Node) -> bool {
        self.sums.contains(&node.outputs[0])
    }

    /// The loads of `node`, and in its terms those of the wide nodes that it needs. Each comes after all that it needs.
    pub fn loads_through(&self, network: &mut Network, nodes: &[Node], node: &Node) -> Vec<Load> {
        let (mut loads, mut seen) = (Vec::new(), FxHashSet::default());
        let mut stack: Vec<(Load, bool)> = node.loads(network.tables()).into_iter().map(|load| (load, false)).collect();
        while let Some((load, is_expanded)) = stack.pop() {
            if is_expanded {
                loads.push(load);
            } else if seen.insert(load.clone()) {
                let value = self.producer(load.0).map(|position| nodes[position].value_at(network, &load.1));
                stack.push((load, true));
                let (tables, all) = (network.tables(), network.tables().reachable(value));
                let inner = all.into_iter().filter_map(|id| Some((tables[id].loaded()?, tables[id].ints().into())));
                stack.extend(inner.map(|load| (load, false)));
            }
        }
        loads
    }
}

/// Whether the result of a reduction is far larger than its operands, and cheap to compute again: it has few terms, and
/// two long axes that no operand has both of. Symbolic axes count as long if both are, since memory then grows with the
/// square.
fn has_long_axes(tables: &Tables, node: &Node) -> bool {
    let Some(terms @ ..=MAX_RECOMPUTED_TERMS) = count(&node.over).as_constant() else { return false };
    let is_long = |a: &Axis, b: &Axis| match [a, b].map(|axis| axis.extent.as_constant()) {
        [Some(rows), Some(columns)] => rows.min(columns) >= MIN_WIDE_AXIS.max(terms * MIN_WIDE_AXIS_PER_TERM),
        extents => extents == [None; 2],
    };
    let are_apart = |a: &Axis, b: &Axis| {
        let uses = |load: &Load, axis: &Axis| load.1.iter().any(|index| tables.index_uses(index, axis.var));
        node.loads(tables).iter().all(|load| !uses(load, a) || !uses(load, b))
    };
    let mut pairs = node.axes.iter().enumerate().flat_map(|(at, a)| node.axes[..at].iter().map(move |b| (a, b)));
    pairs.any(|(a, b)| is_long(a, b) && are_apart(a, b))
}
