//! Puts nodes into shared loops, by one rule at every depth: a node enters a loop if it reads, from the nodes already in
//! it, only what they write in the same iteration. The result is a tree of loops, which `emit` writes out.
//!
//! ```text
//! for i, j: m[i] max= x[i, j]         ->     for i
//! for i, j: y[i, j] = x[i, j] - m[i]           for j: m[i] max= x[i, j]
//!                                              for j: y[i, j] = x[i, j] - m[i]
//! ```
//!
//! The second node enters the loop over `i`. It cannot enter that over `j`, where `m[i]` is not yet complete.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use tenlift_core::int::Atom;
use tenlift_core::{Int, IntParts, Var};
use tenlift_loops::indices::substitute;
use tenlift_loops::{Axis, BufferId, Expr, Indices};

use super::network::{INIT, Kind, Network, Node, count};
use crate::module::Packing;
use crate::tuning::{
    MAX_KERNEL_NODES, MIN_MERGED_SAVING, MIN_PARALLEL_BATCH, MIN_PARALLEL_ROWS, MIN_SERIAL_SHARE, SMALL_ITERATIONS,
    resident_bytes,
};

/// A kernel, or a loop in one.
#[derive(Default)]
pub(super) struct Level {
    pub axis: Option<Axis>,
    pub children: Vec<Child>,
    /// Whether some node reduces over this loop.
    pub reducing: bool,
    /// For a kernel or one of its outermost loops, the nodes in it.
    pub members: Vec<usize>,
    /// For an outermost loop, how many loops all of its nodes share.
    band: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Child {
    Node(usize),
    Level(usize),
}

/// A node in the tree, with the variables of the loops around it.
pub(super) struct Placed {
    pub node: Node,
    pub loads: Vec<(BufferId, Indices)>,
    /// Its kernel and then its loops, each with the position in it of the child that holds the node.
    pub path: Vec<(usize, usize)>,
}

#[derive(Default)]
pub(super) struct Tree {
    pub levels: Vec<Level>,
    /// The kernels of all runs. Within a run, they are in the order in which they are launched.
    pub kernels: Vec<usize>,
    pub nodes: Vec<Placed>,
    pub producers: SecondaryMap<BufferId, Option<usize>>,
    last_readers: SecondaryMap<BufferId, Option<usize>>,
    /// The kernel of each strip.
    strips: FxHashMap<usize, usize>,
}

/// An access of an earlier node to a buffer that the new one loads.
struct Link<'a> {
    node: usize,
    theirs: &'a Indices,
    ours: &'a Indices,
    /// Whether the earlier node writes the buffer.
    writes: bool,
}

/// Loops that a node enters, each with the node's own loop that it stands for.
type Shared = Vec<(usize, Axis)>;

impl Tree {
    /// Places `node` after all that it reads.
    pub fn add(&mut self, network: &mut Network, mut node: Node) {
        let loads = node.loads(network.tables());
        let (kernel, shared) = self.find_place(network, &node, &loads).unwrap_or_else(|| {
            self.levels.push(Level::default());
            self.kernels.push(self.levels.len() - 1);
            (self.levels.len() - 1, Vec::new())
        });
        if let Some(shares) = node.strip {
            // Its locals have room for one row, so a second kernel would write past them.
            assert_eq!(*self.strips.entry(shares.strip).or_insert(kernel), kernel, "a strip was torn apart");
        }
        let renamed = self.renaming(&shared);
        if !renamed.is_empty() {
            substitute(&mut network.program.tables, &mut node.body, &renamed);
        }
        let parallel = shared.iter().take_while(|(_, axis)| node.axes.contains(axis)).count();
        let own: Vec<Axis> =
            node.loops().filter(|axis| shared.iter().all(|(_, other)| other != *axis)).cloned().collect();
        let mut levels: Vec<usize> = std::iter::once(kernel).chain(shared.iter().map(|(level, _)| *level)).collect();
        for axis in own {
            let (level, axis) = (self.levels.len(), Axis { extent: rename(&axis.extent, &renamed), ..axis });
            self.levels.push(Level { axis: Some(axis), band: node.axes.len(), ..Level::default() });
            self.levels[levels[levels.len() - 1]].children.push(Child::Level(level));
            levels.push(level);
        }
        let number = self.nodes.len();
        self.levels[levels[levels.len() - 1]].children.push(Child::Node(number));
        levels[1 + node.axes.len()..].iter().for_each(|&level| self.levels[level].reducing = true);
        levels.iter().take(2).for_each(|&level| self.levels[level].members.push(number));
        if let Some(&(top, _)) = shared.first() {
            self.levels[top].band = self.levels[top].band.min(parallel);
        }
        let position = |depth: usize| {
            let children = &self.levels[levels[depth]].children;
            let inner = |child: &Child| matches!(child, Child::Level(level) if levels.get(depth + 1) == Some(level));
            children.iter().position(inner).unwrap_or(children.len() - 1)
        };
        let path = (0..levels.len()).map(|depth| (levels[depth], position(depth))).collect();
        loads.iter().for_each(|(buffer, _)| self.last_readers[*buffer] = Some(number));
        node.outputs.iter().for_each(|&buffer| self.producers[buffer] = Some(number));
        let loads = if renamed.is_empty() { loads } else { node.loads(network.tables()) };
        self.nodes.push(Placed { node, loads, path });
    }

    fn renaming(&self, shared: &Shared) -> Vec<(Var, Int)> {
        shared.iter().map(|(level, axis)| (axis.var, self.axis(*level).var.into())).collect()
    }

    fn axis(&self, level: usize) -> &Axis {
        self.levels[level].axis.as_ref().expect("a level below a kernel is a loop")
    }

    /// The kernel that `node` joins, if any, and the loops in it that it enters.
    fn find_place(&self, network: &Network, node: &Node, loads: &[(BufferId, Indices)]) -> Option<(usize, Shared)> {
        // Work on constants stays apart, so that layers share its kernels.
        if node.is_opaque() || node.run == INIT {
            return None;
        }
        let in_run = |other: &usize| self.nodes[*other].node.run == node.run;
        let kernel_of = |other: usize| self.nodes[other].path[0].0;
        let producers = loads.iter().filter_map(|(buffer, _)| self.producers[*buffer]).filter(in_run);
        // A guard is tested before its kernel is launched.
        let guard = network.guards.get(&node.outputs[0]).and_then(|guard| self.producers[*guard]);
        let latest = producers.map(kernel_of).chain(guard.map(|guard| kernel_of(guard) + 1)).max();

        let mut links = Vec::new();
        for (buffer, ours) in loads {
            let open = |other: &usize| in_run(other) && !self.nodes[*other].node.is_opaque();
            if let Some(other) = self.producers[*buffer].filter(open) {
                links.push(Link { node: other, theirs: self.nodes[other].node.store().0, ours, writes: true });
            }
            // Reading the same data is a reason to merge only if that is most of what both nodes read.
            let reads_all = |node: &Node, at: &Indices| node.loops().count() <= at.iter().map(count_vars).sum();
            if let Some(other) = self.last_readers[*buffer].filter(open).filter(|_| reads_all(node, ours)) {
                let placed = &self.nodes[other];
                let same = placed.loads.iter().filter(|(read, at)| read == buffer && reads_all(&placed.node, at));
                links.extend(same.take(1).map(|(_, theirs)| Link { node: other, theirs, ours, writes: false }));
            }
        }
        let strip_of = |kernel: usize| self.nodes[self.levels[kernel].members[0]].node.strip;
        if let Some(shares) = node.strip {
            // The nodes of a strip come one after another, and always share its loops.
            let last = self
                .nodes
                .iter()
                .rfind(|placed| placed.node.run == node.run)
                .filter(|it| it.node.strip == node.strip)?;
            let shared = last.path[1..].iter().zip(&node.axes[..shares.axes]).map(|(at, axis)| (at.0, axis.clone()));
            return Some((last.path[0].0, self.descend(node, last.path[0].0, &links, shared.collect())));
        }
        let mut kernels: Vec<usize> =
            links.iter().map(|link| kernel_of(link.node)).filter(|&k| Some(k) >= latest).collect();
        kernels.sort_unstable();
        kernels.dedup();
        kernels.retain(|&kernel| self.levels[kernel].members.len() < MAX_KERNEL_NODES && strip_of(kernel).is_none());
        let deep = kernels.iter().find_map(|&kernel| {
            let shared = self.descend(node, kernel, &links, Shared::new());
            (!shared.is_empty() && self.pays(network, node, &shared)).then_some((kernel, shared))
        });
        // A scalar shares no loop with anything, and is not worth a launch. Nor is the next pass around one.
        let scalar = |link: &Link| node.axes.is_empty() || self.nodes[link.node].node.axes.is_empty();
        deep.or_else(|| {
            let kernel = latest.filter(|kernel| kernels.contains(kernel))?;
            let passes = self.levels[kernel].children.len() > 1 && node.kind == Kind::Plain && !node.over.is_empty();
            let linked =
                links.iter().any(|link| link.writes && kernel_of(link.node) == kernel && (passes || scalar(link)));
            linked.then(|| (kernel, Vec::new()))
        })
    }

    /// The most loops of `kernel` that `node` can enter, once it is in those that are `shared`.
    fn descend(&self, node: &Node, kernel: usize, links: &[Link], mut shared: Shared) -> Shared {
        loop {
            let depth = shared.len();
            let level = shared.last().map_or(kernel, |(level, _)| *level);
            let position =
                |link: &Link| self.nodes[link.node].path.get(depth).filter(|at| at.0 == level).map(|at| at.1);
            let earliest = links.iter().filter(|link| link.writes).filter_map(position).max();
            let candidates = match node.kind {
                Kind::Contraction { batch, .. } if depth < batch => &node.axes[..batch],
                Kind::Contraction { batch, .. } => &node.axes[batch..node.axes.len() - 1],
                _ if depth < node.axes.len() => &node.axes,
                _ => &node.over,
            };
            let renamed = self.renaming(&shared);
            let next = links.iter().find_map(|link| {
                let at = position(link).filter(|&at| Some(at) >= earliest)?;
                let Child::Level(inner) = self.levels[level].children[at] else { return None };
                let theirs = self.axis(inner);
                let ours = candidates.iter().find(|ours| {
                    shared.iter().all(|(_, taken)| taken != *ours)
                        && rename(&ours.extent, &renamed) == theirs.extent
                        && link.pairs().any(|(a, b)| steps_alike(a, theirs.var, b, ours.var))
                })?;
                let same_iteration = |link: &Link| {
                    link.pairs().any(|(a, b)| a.as_var() == Some(theirs.var) && b.as_var() == Some(ours.var))
                };
                let legal = links.iter().filter(|link| link.writes && position(link) == Some(at)).all(same_iteration);
                let open = if depth < node.axes.len() {
                    !self.levels[inner].reducing
                } else {
                    self.takes_reduction(inner, shared.first())
                };
                (legal && open).then(|| (inner, ours.clone()))
            });
            match (next, node.kind) {
                (Some(next), _) => shared.push(next),
                (None, Kind::Contraction { batch, .. }) if depth < node.axes.len() - 1 => {
                    shared.truncate(batch);
                    return shared;
                }
                (None, _) => return shared,
            }
        }
    }

    /// Whether a reduction may run in the loop `level`, which is inside `top` or else outermost. A contraction shares
    /// only its loop over columns, from which its consumers are taken when it is tiled.
    fn takes_reduction(&self, level: usize, top: Option<&(usize, Axis)>) -> bool {
        let members = self.levels[top.map_or(level, |top| top.0)].members.iter().map(|&member| &self.nodes[member]);
        members.filter(|placed| placed.node.kind != Kind::Plain).all(|placed| {
            let depth = placed.path.iter().position(|at| at.0 == level);
            depth.is_none_or(|depth| top.is_some() && depth == placed.node.axes.len())
        })
    }

    /// Whether entering `shared` leaves enough parallelism, a good loop order, and every contraction its reuse.
    fn pays(&self, network: &Network, node: &Node, shared: &Shared) -> bool {
        let top = &self.levels[shared[0].0];
        let members = || top.members.iter().map(|&member| &self.nodes[member].node).chain([node]);
        let depth = shared.len().min(node.axes.len());
        let band = depth.min(top.band);
        let rows = count(shared[..band].iter().map(|(_, axis)| axis));
        let (hints, size) = (&network.hints, |node: &Node| network.likely(&node.iterations()));

        let in_order = shared[..depth].iter().all(|(_, axis)| node.axes[..depth].contains(axis));
        if !in_order && top.members.iter().all(|&member| size(&self.nodes[member].node) < size(node) / 2) {
            return false;
        }
        let small = members().all(|node| node.iterations().as_constant().is_some_and(|all| all <= SMALL_ITERATIONS));
        let plenty = hints.least(&rows) >= MIN_PARALLEL_BATCH;
        // A member with no other parallelism speaks for all, unless it is a small part of the work.
        let largest = members().map(size).max().unwrap_or(0);
        let all_there_is = members()
            .filter(|node| size(node) >= largest / MIN_SERIAL_SHARE)
            .any(|node| node.axes.len() == band || (node.kind != Kind::Plain && node.axes.len() == band + 1));
        let enough = rows.as_constant().is_none_or(|rows| rows >= MIN_PARALLEL_ROWS) && all_there_is;
        if !(small || plenty || enough || (top.reducing && node.axes.is_empty())) {
            return false;
        }

        let (mut operands, mut results) = (0i64, i64::MAX);
        for member in members() {
            let Kind::Contraction { batch, packing } = member.kind else { continue };
            let outer = member.axes.len() - 1;
            if band > outer || (band <= batch && (plenty || band == outer)) {
                continue;
            }
            if band < outer || packing == Packing::Blocks {
                return false;
            }
            let Expr::Binary(_, _, vector) = network.tables()[member.store().2] else { continue };
            let bytes = network.tables().dtype(vector).size() as i64;
            let (columns, terms) = (&member.axes[outer].extent, count(&member.over));
            operands = operands.saturating_add(network.likely(&(columns * &terms * bytes)));
            results = results.min(hints.least(&(count(&member.axes[batch..outer]) * columns.maximum(terms) * bytes)));
        }
        // Each block of rows reads the vector operands whole: they must stay in cache, or be small beside what is saved.
        operands <= resident_bytes(&network.target) || operands <= results / MIN_MERGED_SAVING
    }
}

impl Link<'_> {
    fn pairs(&self) -> impl Iterator<Item = (&Int, &Int)> {
        self.theirs.iter().zip(self.ours)
    }
}

fn steps_alike(a: &Int, along_a: Var, b: &Int, along_b: Var) -> bool {
    let stride = |index: &Int, var| index.linear_in(var).map(|(stride, _)| stride).filter(|stride| !stride.is(0));
    stride(a, along_a).is_some_and(|step| stride(b, along_b) == Some(step))
}

fn count_vars(index: &Int) -> usize {
    let mut vars = 0;
    index.visit(|atom| vars += usize::from(matches!(atom, Atom::Var(_))));
    vars
}

fn rename(value: &Int, values: &[(Var, Int)]) -> Int {
    values.iter().fold(value.clone(), |value, (var, new)| value.with(*var, new))
}
