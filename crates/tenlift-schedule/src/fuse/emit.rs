//! Writes the tree of loops out as kernels. A buffer that never leaves a loop becomes a local of that loop, without the
//! axes that the loops around it index, and each reduction gets a scalar and a starting value.
//!
//! ```text
//! for i                                      for i
//!   for j: m[i] max= x[i, j]          ->       local m = -inf
//!   for j: y[i, j] = x[i, j] - m[i]            for j: m max= x[i, j]
//!                                              for j: y[i, j] = x[i, j] - m
//! ```

use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::int::Atom;
use tenlift_core::{Int, IntParts, Var};
use tenlift_loops::indices::{accesses, redirect};
use tenlift_loops::{BinaryOp, Buffer, BufferId, Expr, Freedom, Loop, OriginId, Step, Stmt, Tables};

use super::merge::{Child, Tree};
use super::nest::mark_independent_loops;
use super::network::{Kind, Network, Node, count};
use crate::module::{Contraction, Findings, Packing};

/// A kernel that is still in the program's tables.
#[derive(Clone)]
pub(super) struct Draft {
    pub body: Vec<Stmt>,
    pub outputs: Vec<BufferId>,
    pub findings: Findings,
    pub origins: Vec<OriginId>,
}

/// The kernels of each of the `runs`, in order. An update comes after a copy of its base.
pub(super) fn drafts(network: &mut Network, nodes: Vec<Node>, runs: usize) -> Vec<Vec<Step<Draft>>> {
    let mut tree = Tree::default();
    nodes.into_iter().for_each(|node| tree.add(network, node));
    let mut writer = Writer {
        tree: &tree,
        starts: std::mem::take(&mut network.starts),
        in_order: std::mem::take(&mut network.in_order),
        locals: FxHashMap::default(),
        kept_axes: FxHashMap::default(),
        findings: Findings::default(),
    };
    writer.find_locals(network);

    let mut drafts: Vec<_> = (0..runs).map(|_| Vec::new()).collect();
    for &kernel in &tree.kernels {
        let tables = &mut network.program.tables;
        let mut body = writer.block(tables, kernel, &mut Vec::new());
        redirect(tables, &mut body, &|buffer, indices| {
            Some((buffer, writer.kept_axes.get(&buffer)?.iter().map(|&axis| indices[axis].clone()).collect()))
        });
        let members = || tree.levels[kernel].members.iter().map(|&member| &tree.nodes[member].node);
        let mut origins: Vec<_> = members().flat_map(|node| node.origins.iter().copied()).collect();
        origins.sort_unstable();
        origins.dedup();
        let outputs = members().flat_map(|node| &node.outputs).filter(|output| !writer.kept_axes.contains_key(output));
        let outputs = outputs.copied().collect();
        let first = &tree.nodes[tree.levels[kernel].members[0]].node;
        if let Kind::Opaque { base: Some(base) } = first.kind {
            drafts[first.run].push(Step::Copy { from: base, to: first.outputs[0] });
        }
        let is_dot =
            |node: &&Node| !node.is_opaque() && matches!(tables[node.store().2], Expr::Binary(BinaryOp::DotHalves, ..));
        let guard = |node: &Node| network.guards.get(&node.outputs[0]).copied().filter(|_| node.strip.is_none());
        let guards: Vec<_> = members().filter(is_dot).map(guard).collect::<Option<_>>().unwrap_or_default();
        let draft = Draft { body, outputs, findings: std::mem::take(&mut writer.findings), origins };
        drafts[first.run].push(super::halves::guarded(tables, draft, &guards));
    }
    drafts
}

struct Writer<'a> {
    tree: &'a Tree,
    starts: FxHashMap<Var, Int>,
    in_order: FxHashSet<BufferId>,
    /// The locals of each level.
    locals: FxHashMap<usize, Vec<BufferId>>,
    /// For each local, which of its axes remain.
    kept_axes: FxHashMap<BufferId, Vec<usize>>,
    findings: Findings,
}

impl Writer<'_> {
    fn find_locals(&mut self, network: &mut Network) {
        let tree = self.tree;
        // For each node, how many of its levels hold all its readers too.
        let mut depths: Vec<usize> = tree.nodes.iter().map(|placed| placed.node.axes.len() + 1).collect();
        for reader in &tree.nodes {
            for producer in reader.loads.iter().filter_map(|(buffer, _)| tree.producers[*buffer]) {
                let common = tree.nodes[producer].path.iter().zip(&reader.path).take_while(|(a, b)| a.0 == b.0).count();
                depths[producer] = depths[producer].min(common);
            }
        }
        for (placed, depth) in tree.nodes.iter().zip(depths) {
            let node = &placed.node;
            if depth == 0 || node.is_opaque() || network.pinned.contains(&node.outputs[0]) {
                continue;
            }
            let around = placed.path[..depth].iter().filter_map(|at| tree.levels[at.0].axis.as_ref());
            let around: FxHashSet<Var> = around.map(|axis| axis.var).collect();
            let indices = node.store().0.iter().enumerate();
            let kept = indices.filter(|(_, index)| !index.as_var().is_some_and(|var| around.contains(&var)));
            let kept: Vec<usize> = kept.map(|(axis, _)| axis).collect();
            let buffer = &mut network.program.tables.buffers[node.outputs[0]];
            let shape = kept.iter().map(|&axis| buffer.shape[axis].clone()).collect();
            *buffer = Buffer::new(std::mem::take(&mut buffer.name), buffer.dtype, shape);
            self.locals.entry(placed.path[depth - 1].0).or_default().push(node.outputs[0]);
            self.kept_axes.insert(node.outputs[0], kept);
        }
    }

    /// The statements of `level`. Reductions whose loops enclose it, or start at it, are added to `open` with their
    /// accumulators.
    fn block(&mut self, tables: &mut Tables, level: usize, open: &mut Vec<(usize, BufferId)>) -> Vec<Stmt> {
        let tree = self.tree;
        let mut block: Vec<Stmt> = self.locals.get(&level).into_iter().flatten().map(|&b| Stmt::Declare(b)).collect();
        for &child in &tree.levels[level].children {
            let inner = match child {
                Child::Node(number) => {
                    block.extend(self.statements(tables, number, open));
                    continue;
                }
                Child::Level(inner) => inner,
            };
            let mut inside = Vec::new();
            let body = self.block(tables, inner, &mut inside);
            let is_in_order = inside.iter().any(|it| self.in_order.contains(&tree.nodes[it.0].node.outputs[0]));
            let mut after = Vec::new();
            for (number, accumulator) in inside {
                let placed = &tree.nodes[number];
                let (node, (indices, op, _)) = (&placed.node, placed.node.store());
                let Some(op) = op.filter(|_| placed.path[node.axes.len()].0 == level) else {
                    open.push((number, accumulator));
                    continue;
                };
                let identity = tables.constant(op.identity(tables[accumulator].dtype));
                if accumulator == node.outputs[0] {
                    block.push(Stmt::store(accumulator, indices.clone(), identity));
                } else {
                    block.extend([Stmt::Declare(accumulator), Stmt::store(accumulator, [], identity)]);
                    let mut value = tables.load(accumulator, []);
                    if let Kind::Contraction { batch, packing } = node.kind {
                        let rows = count(&node.axes[batch..node.axes.len() - 1]);
                        let rows = rows.substitute(&mut |atom| matches!(atom, Atom::Var(_)).then_some(Int::ZERO));
                        if matches!(packing, Packing::None | Packing::Coded) && rows.as_constant().is_none() {
                            self.findings.symbolic_rows.get_or_insert(rows);
                        }
                        // A tile can be parted from its consumer only at a scalar, which then grows into a block.
                        let mut result = node.outputs[0];
                        if !self.kept_axes.get(&result).is_some_and(Vec::is_empty) {
                            result = tables.buffers.push(Buffer::new("tile", tables[result].dtype, Vec::new()));
                            after.extend([Stmt::Declare(result), Stmt::store(result, [], value)]);
                            value = tables.load(result, []);
                        }
                        self.findings.contractions.push(Contraction { total: accumulator, result, packing });
                    }
                    after.push(Stmt::store(node.outputs[0], indices.clone(), value));
                }
            }
            let axis = tree.levels[inner].axis.clone().expect("a level below a kernel is a loop");
            // This is what merging guarantees: a node shares a loop only if it reads what the same iteration wrote.
            let freedom = match tree.levels[inner].reducing {
                true if is_in_order => Freedom::Unknown,
                true => Freedom::Commuting,
                false => Freedom::Independent,
            };
            block.push(Stmt::For(match self.starts.get(&axis.var) {
                Some(start) => Loop { begin: start.clone(), ..Loop::serial(axis.var, start + axis.extent, body) },
                None => Loop { freedom, ..Loop::serial(axis.var, axis.extent, body) },
            }));
            block.append(&mut after);
        }
        self.forward_stores(tables, block)
    }

    /// Hands what `block` stores to an array on to the statements after it in a scalar, which saves loading it back.
    fn forward_stores(&self, tables: &mut Tables, block: Vec<Stmt>) -> Vec<Stmt> {
        let (mut done, mut rest) = (Vec::new(), block);
        while !rest.is_empty() {
            let mut stmt = rest.remove(0);
            if let Stmt::Store { buffer, indices, reduce: None, value } = &mut stmt
                && !self.findings.opaque
                && !self.kept_axes.get(buffer).map_or(indices.is_empty(), Vec::is_empty)
                && accesses(tables, &rest).any(|(other, at, _)| other == *buffer && at == indices)
            {
                let local = tables.buffers.push(Buffer::new("value", tables[*buffer].dtype, Vec::new()));
                redirect(tables, &mut rest, &|other, at| {
                    (other == *buffer && at == indices).then(|| (local, Default::default()))
                });
                done.extend([
                    Stmt::Declare(local),
                    Stmt::store(local, [], std::mem::replace(value, tables.load(local, []))),
                ]);
            }
            done.push(stmt);
        }
        done
    }

    fn statements(&mut self, tables: &mut Tables, number: usize, open: &mut Vec<(usize, BufferId)>) -> Vec<Stmt> {
        let node = &self.tree.nodes[number].node;
        if node.is_opaque() {
            self.findings.opaque = true;
            return mark_independent_loops(tables, node.body.clone());
        }
        if node.over.is_empty() {
            return node.body.clone();
        }
        let output = node.outputs[0];
        if node.kind == Kind::Plain && self.kept_axes.get(&output).is_some_and(Vec::is_empty) {
            open.push((number, output));
            return node.body.clone();
        }
        let accumulator = tables.buffers.push(Buffer::new("total", tables[output].dtype, Vec::new()));
        open.push((number, accumulator));
        let (_, reduce, value) = node.store();
        vec![Stmt::Store { buffer: accumulator, indices: Default::default(), reduce, value }]
    }
}
