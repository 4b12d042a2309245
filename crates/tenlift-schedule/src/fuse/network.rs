//! What the passes of fusion work on: nodes, which are the nests that were not inlined.

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::int::{Atom, Ranges};
use tenlift_core::{Int, IntParts, Target, Var};
use tenlift_loops::indices::{accesses, simplify, simplify_expr, substitute};
use tenlift_loops::{Axis, Buffer, BufferId, ExprId, Indices, OriginId, Program, ReduceOp, Step, Stmt, Tables};

use crate::estimate::Hints;
use crate::module::Packing;

/// The run that holds work on constants.
pub(super) const INIT: usize = 0;

/// A loop nest that defines buffers.
#[derive(Clone, Debug)]
pub(super) struct Node {
    /// The nest's own origin, then those of the nests inlined into it.
    pub origins: Vec<OriginId>,
    /// The unbroken run of nests that it belongs to.
    pub run: usize,
    /// The independent loops, outermost first. None has an extent of 1.
    pub axes: Vec<Axis>,
    /// The loops of a reduction.
    pub over: Vec<Axis>,
    pub outputs: Vec<BufferId>,
    /// Unless the node is opaque, one store, which reduces if `over` has loops.
    pub body: Vec<Stmt>,
    pub kind: Kind,
    pub strip: Option<Shares>,
}

/// What a node of a strip has in common with the others: its first so many axes, whose variables are the very same.
/// The extent of an axis of such a node may depend on the axes before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Shares {
    pub strip: usize,
    pub axes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Plain,
    Opaque {
        /// See [`Nest::base`](tenlift_loops::Nest::base).
        base: Option<BufferId>,
    },
    /// The axes are `batch` that the second operand of the product uses, then rows that only the first uses, and
    /// last one of columns that only the second uses.
    Contraction {
        batch: usize,
        packing: Packing,
    },
}

impl Node {
    /// A node that stores `value` to a new row-major buffer with the same axes.
    pub fn defining(&self, tables: &mut Tables, name: String, axes: Vec<Axis>, value: ExprId) -> Node {
        let shape = axes.iter().map(|axis| axis.extent.clone()).collect();
        let output = tables.buffers.push(Buffer::new(name, tables.dtype(value), shape));
        let body = vec![Stmt::store(output, axes.iter().map(|axis| axis.var.into()), value)];
        let (origins, outputs) = (self.origins[..1].to_vec(), vec![output]);
        Node { origins, run: self.run, axes, over: Vec::new(), outputs, body, kind: Kind::Plain, strip: None }
    }

    /// The indices, reduction and value of the store of a node that is not opaque.
    pub fn store(&self) -> (&Indices, Option<ReduceOp>, ExprId) {
        match &self.body[..] {
            [Stmt::Store { indices, reduce, value, .. }] => (indices, *reduce, *value),
            _ => unreachable!("a node that is not opaque is one store"),
        }
    }

    /// Replaces the indices, reduction and value of the store.
    pub fn set_store(&mut self, indices: Indices, reduce: Option<ReduceOp>, value: ExprId) {
        self.body = vec![Stmt::Store { buffer: self.outputs[0], indices, reduce, value }];
    }

    pub fn is_opaque(&self) -> bool {
        matches!(self.kind, Kind::Opaque { .. })
    }

    /// The distinct loads.
    pub fn loads(&self, tables: &Tables) -> Vec<(BufferId, Indices)> {
        let loads = accesses(tables, &self.body).filter(|(.., writes)| !writes);
        loads.map(|(buffer, indices, _)| (buffer, indices.clone())).collect()
    }

    /// The buffers that it reads in any way.
    pub fn reads(&self, tables: &Tables) -> Vec<BufferId> {
        let base = if let Kind::Opaque { base } = self.kind { base } else { None };
        let loads = accesses(tables, &self.body).filter(|(.., writes)| !writes).map(|(buffer, ..)| buffer);
        loads.chain(Stmt::walk(&self.body).flat_map(Stmt::passed).copied()).chain(base).collect()
    }

    /// What it stores at `indices`, or for a reduction the term there. It must not have been laid out yet.
    pub fn value_at(&self, network: &mut Network, indices: &[Int]) -> ExprId {
        let (own, _, value) = self.store();
        let values: Vec<_> =
            own.iter().zip(indices).filter_map(|(own, at)| Some((own.as_var()?, at.clone()))).collect();
        network.instance(value, &values)
    }

    pub fn loops(&self) -> impl Iterator<Item = &Axis> {
        self.axes.iter().chain(&self.over)
    }

    pub fn iterations(&self) -> Int {
        count(self.loops())
    }
}

/// The number of points of `axes`.
pub(super) fn count<'a>(axes: impl IntoIterator<Item = &'a Axis>) -> Int {
    axes.into_iter().map(|axis| &axis.extent).product()
}

/// The program being fused, and what is known of its buffers.
pub(super) struct Network {
    pub program: Program,
    pub target: Target,
    pub hints: Hints,
    /// The range of every variable.
    pub ranges: Ranges,
    /// The first value of each axis that does not start at 0.
    pub starts: FxHashMap<Var, Int>,
    /// Buffers that something other than a nest uses, and which so stay in memory as they are.
    pub pinned: FxHashSet<BufferId>,
    /// Buffers whose contents are known before the first call.
    pub constant: FxHashSet<BufferId>,
    /// How many results each reduction has, once `layout` has begun.
    pub reduced_to: FxHashSet<Int>,
    /// Sums that are made more than once. They take their terms in order, so that each time gives the same bits.
    pub in_order: FxHashSet<BufferId>,
    /// For each sum of halves, the scalar that tells whether the instruction for those would drop no subnormal.
    pub guards: FxHashMap<BufferId, BufferId>,
    pub reasons: SecondaryMap<BufferId, &'static str>,
    /// For each run in a loop, the run that comes just before the outermost such loop.
    pub before_loop: FxHashMap<usize, usize>,
}

impl Network {
    pub fn new(program: Program, target: &Target, outline: &[Step<usize>]) -> Network {
        let constant = program.constants.iter().map(|(buffer, _)| *buffer).collect();
        let (ranges, starts, pinned, reasons) = Default::default();
        let mut network = Network {
            hints: Hints::new(&program),
            program,
            target: *target,
            ranges,
            starts,
            pinned,
            constant,
            reduced_to: FxHashSet::default(),
            in_order: FxHashSet::default(),
            guards: FxHashMap::default(),
            reasons,
            before_loop: FxHashMap::default(),
        };
        let mut last = None;
        for step in outline {
            match step {
                Step::Run(run) => last = Some(*run),
                Step::While { body, .. } => {
                    network.before_loop.extend(Step::work(body).filter_map(|&run| Some((run, last?))));
                }
                _ => {}
            }
        }
        for &buffer in Step::walk(outline).filter_map(Step::operand) {
            network.pin(buffer, "control flow uses it");
        }
        for output in network.program.outputs.clone() {
            network.pin(output, "it is an output");
        }
        network
    }

    pub fn pin(&mut self, buffer: BufferId, reason: &'static str) {
        self.pinned.insert(buffer);
        self.reasons[buffer] = reason;
    }

    pub fn tables(&self) -> &Tables {
        &self.program.tables
    }

    /// The likely value of a size.
    pub fn likely(&self, size: &Int) -> i64 {
        self.hints.likely(size)
    }

    /// A new variable named as `like` is, with its range declared.
    pub fn axis(&mut self, like: Var, extent: Int) -> Axis {
        let var = self.program.tables.var(self.tables().var_name(like).to_owned());
        self.ranges.declare(var, &Int::ZERO, &extent);
        Axis { var, extent }
    }

    /// `value` with each variable replaced by the first value given for it, and simplified.
    pub fn instance(&mut self, value: ExprId, values: &[(Var, Int)]) -> ExprId {
        simplify_expr(&mut self.program.tables, value, &self.ranges, |atom| {
            values.iter().find(|(var, _)| *atom == Atom::Var(*var)).map(|(_, value)| value.clone())
        })
    }

    /// Replaces variables in the body of `node`, and simplifies it.
    pub fn substitute(&mut self, node: &mut Node, values: &[(Var, Int)]) {
        substitute(&mut self.program.tables, &mut node.body, values);
        simplify(&mut self.program.tables, &mut node.body, &mut self.ranges);
    }
}
