//! Writes a value out where it is read, so that it needs no buffer, unless that would compute it more often.
//!
//! ```text
//! for i: a[i] = exp(x[i])                    for i: b[i] = exp(x[i]) + 1
//! for i: b[i] = a[i] + 1              ->     for i, j: y[i, j] = b[i] * z[j]
//! for i, j: y[i, j] = b[i] * z[j]
//! ```
//!
//! Here `b` stays, as it would be computed again for each `j`. Nests are decided from the last to the first, so that each
//! knows every place where it would be evaluated. Expressions are put together only at the end, which keeps a long chain
//! linear in time.

use cranelift_entity::SecondaryMap;
use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::int::{Atom, Operation};
use tenlift_core::{Int, IntParts, Var};
use tenlift_loops::{Axis, BinaryOp, BufferId, Definition, Expr, ExprId, Nest, Stmt, Tables, UnaryOp};

use super::nest::{calls_host, is_view};
use super::network::{INIT, Kind, Network, Node, count};
use super::updates::Updates;
use crate::estimate::never_exceeds;
use crate::tuning::{
    MAX_GATHERED_SHARE, MAX_GENERATED_CONSTANT, MAX_INDEX_ATOMS, MAX_INLINED_SIZE, MAX_JOINED_USES,
    MAX_REPEATED_OPERATIONS, MAX_SERIAL_SIZE, MIN_CONTIGUOUS_RUN, MIN_GATHERED_REUSE, MIN_LONG_AXIS, RECOMPUTED_SHARE,
};

/// The nests that remain, with the others written out in them. Each comes with the number of its run.
pub(super) fn inline(network: &mut Network, nests: Vec<(usize, Nest)>) -> Vec<Node> {
    let products = if network.target.fma { lone_products(network, &nests) } else { FxHashSet::default() };
    let (cheap, updates) = (cheap_to_repeat(network, &nests), Updates::new(network.tables(), &nests));
    let (nodes, uses, seen, expansions, resolved, overwritten) = Default::default();
    let decoders = super::coded::decoders(network, &nests);
    let mut inliner =
        Inliner { network, decoders, products, cheap, updates, overwritten, nodes, uses, seen, expansions, resolved };
    for (run, nest) in nests.into_iter().rev() {
        inliner.decide(run, nest);
    }
    inliner.finish()
}

/// The float products that have one use. Only those may be contracted with a sum: a product that is rounded in one
/// place and not in another no longer cancels itself.
fn lone_products(network: &Network, nests: &[(usize, Nest)]) -> FxHashSet<BufferId> {
    let tables = network.tables();
    let mut uses: SecondaryMap<BufferId, u32> = SecondaryMap::new();
    for (_, nest) in nests {
        let operands = tables.reachable(nest.exprs()).into_iter().flat_map(|id| tables[id].operands());
        for id in operands.chain(nest.exprs()) {
            if let Expr::Load(buffer, _) = tables[id] {
                uses[buffer] += 1;
            }
        }
    }
    let lone = |(_, nest): &(usize, Nest)| match nest.definition {
        Definition::Compute { output, value } if uses[output] == 1 && tables.dtype(value).is_float() => {
            matches!(tables[value], Expr::Binary(BinaryOp::Mul, ..)).then_some(output)
        }
        _ => None,
    };
    nests.iter().filter_map(lone).collect()
}

/// The large values that a few simple operations make from indices and far smaller arrays, as a causal mask is made.
fn cheap_to_repeat(network: &Network, nests: &[(usize, Nest)]) -> FxHashMap<BufferId, usize> {
    let (tables, mut operations) = (network.tables(), FxHashMap::default());
    for (_, nest) in nests {
        let Definition::Compute { output, value } = nest.definition else { continue };
        let axes = || nest.axes.iter().filter(|axis| !axis.extent.is(1));
        let is_large = match count(axes()).as_constant() {
            Some(elements) => elements > MAX_GENERATED_CONSTANT,
            None => axes().filter(|axis| axis.extent.as_constant().is_none()).count() > 1,
        };
        let cost = |id: ExprId| match &tables[id] {
            Expr::Load(buffer, _) if operations.contains_key(buffer) => operations.get(buffer).copied(),
            Expr::Load(..) => axes().any(|axis| is_long(axis) && !tables.uses(id, axis.var)).then_some(0),
            Expr::Unary(op, _) if op.is_transcendental() || *op == UnaryOp::Sqrt => None,
            Expr::Binary(BinaryOp::Div | BinaryOp::Rem | BinaryOp::Pow | BinaryOp::Atan2, ..) => None,
            Expr::Checked(..) | Expr::NonZero(..) => None,
            expr => Some(usize::from(!expr.operands().is_empty())),
        };
        let total = is_large.then(|| tables.reachable([value]).into_iter().map(cost).sum::<Option<usize>>()).flatten();
        operations.extend(total.filter(|&total| total <= MAX_REPEATED_OPERATIONS).map(|total| (output, total)));
    }
    operations
}

/// Whether `value` is one of several loads.
fn is_choice(tables: &Tables, value: ExprId) -> bool {
    match tables[value] {
        Expr::Branch(_, first, second) => is_choice(tables, first) && is_choice(tables, second),
        _ => is_view(tables, value),
    }
}

fn is_long(axis: &Axis) -> bool {
    axis.extent.as_constant().is_none_or(|extent| extent >= MIN_LONG_AXIS)
}

struct Inliner<'a> {
    network: &'a mut Network,
    /// The steps that decode weights, which are never stored.
    decoders: FxHashSet<BufferId>,
    products: FxHashSet<BufferId>,
    /// The operations that each such value takes.
    cheap: FxHashMap<BufferId, usize>,
    updates: Updates,
    /// For each buffer whose memory a node so far may take over, the first such node to run.
    overwritten: FxHashMap<BufferId, usize>,
    /// The nodes so far, last first, each with the size that its expressions have reached.
    nodes: Vec<(Node, usize)>,
    /// The loads of each buffer, with the node that would evaluate them.
    uses: SecondaryMap<BufferId, Vec<(usize, ExprId)>>,
    seen: FxHashSet<(usize, ExprId)>,
    /// What each load of an inlined nest stands for.
    expansions: FxHashMap<ExprId, ExprId>,
    resolved: FxHashMap<ExprId, ExprId>,
}

impl Inliner<'_> {
    fn decide(&mut self, run: usize, nest: Nest) {
        if let Definition::Compute { output, value } = nest.definition
            && run != INIT
            && !self.decoders.contains(&output)
            && self.scatters_columns(&nest.axes, output, value)
        {
            self.network.pin(output, "a product reads it in vectors, which the view would have to gather");
            return self.keep(run, nest);
        }
        let pinned = nest.outputs().iter().any(|buffer| self.network.pinned.contains(buffer));
        if !pinned && !calls_host(&nest) && nest.outputs().iter().all(|&buffer| self.uses[buffer].is_empty()) {
            return;
        }
        let obstacle = match nest.definition {
            Definition::Compute { output, value } => self.obstacle(run, output, value),
            Definition::Reduce { .. } => Some("it is a reduction that another kernel reads"),
            Definition::Opaque { .. } => Some("it is written out of order"),
        };
        if let (None, &Definition::Compute { output, value }) = (obstacle, &nest.definition) {
            for (node, load) in std::mem::take(&mut self.uses[output]) {
                let indices = self.network.tables()[load].ints().to_vec();
                let values: Vec<_> = nest.axes.iter().map(|axis| axis.var).zip(indices.iter().cloned()).collect();
                let expansion = self.network.instance(value, &values);
                let expansion = self.network.program.tables.with_checks(expansion, &indices);
                self.expansions.insert(load, expansion);
                self.nodes[node].0.origins.push(nest.origin);
                self.record(node, vec![expansion]);
            }
            if !pinned {
                return;
            }
        }
        for &output in nest.outputs().iter().filter(|output| !self.network.pinned.contains(output)) {
            self.network.reasons[output] = obstacle.unwrap_or_default();
        }
        if let Some(base) = nest.base {
            self.overwritten.insert(self.updates.source(base), self.nodes.len());
        }
        self.keep(run, nest);
    }

    /// Whether `value` is a view whose last axis joins very short ones, as flattened windows do, and a reduction reads
    /// it many times with that axis among its results.
    fn scatters_columns(&self, axes: &[Axis], output: BufferId, value: ExprId) -> bool {
        let tables = self.network.tables();
        let (Some(last), Expr::Load(_, indices)) = (axes.last(), &tables[value]) else { return false };
        let is_short = |index: &Int| {
            matches!(index.as_atom(), Some(Atom::Apply(Operation::Mod, dividend, divisor))
                if dividend.uses(last.var) && divisor.as_constant().is_some_and(|run| run < MIN_CONTIGUOUS_RUN))
        };
        let is_columns = |&(node, load): &(usize, ExprId)| {
            let (reader, column) = (&self.nodes[node].0, tables[load].ints().last().and_then(Int::as_var));
            let rows = count(reader.axes.iter().filter(|axis| !tables.uses(load, axis.var)));
            !reader.over.is_empty()
                && reader.axes.iter().any(|axis| Some(axis.var) == column)
                && rows.as_constant().is_some_and(|rows| rows >= MIN_GATHERED_REUSE)
        };
        indices.last().is_some_and(is_short) && self.uses[output].iter().any(is_columns)
    }

    /// Why the nest that defines `output` is not inlined, if it is not.
    fn obstacle(&self, run: usize, output: BufferId, value: ExprId) -> Option<&'static str> {
        let (network, uses) = (&*self.network, &self.uses[output]);
        let tables = network.tables();
        let decodes = self.decoders.contains(&output);
        // A mask of positions is free because loops are cut at its edges, which they cannot be at indices from data.
        let is_looked_up_mask = matches!(tables[value], Expr::NonNegative(_) | Expr::Binary(..))
            && uses.iter().any(|&(_, load)| tables[load].ints().iter().any(Int::reads_data));
        let view = decodes || is_view(tables, value) && !is_looked_up_mask;
        if uses.iter().any(|&(node, _)| self.nodes[node].0.run != run) && !(decodes || view && run == INIT) {
            return Some(if run == INIT {
                "it is computed once, from constants"
            } else {
                "it outlives a branch or loop"
            });
        }
        let atoms = |load: ExprId| {
            let mut atoms = 0;
            tables[load].ints().iter().for_each(|index| index.visit(|_| atoms += 1));
            atoms
        };
        if uses
            .iter()
            .any(|&(node, load)| atoms(load) > MAX_INDEX_ATOMS || (!view && self.nodes[node].1 > MAX_INLINED_SIZE))
        {
            return Some("its reader is large enough already");
        }
        let is_too_late = |id: ExprId| {
            let Expr::Load(buffer, _) = tables[id] else { return false };
            let update = self.overwritten.get(&self.updates.source(buffer));
            // A value as large as that operand costs more to store than the operand does to copy.
            update.is_some_and(|update| uses.iter().any(|(node, _)| node <= update))
                && !never_exceeds(&tables[buffer].elements(), &tables[output].elements())
        };
        if !self.overwritten.is_empty() && tables.reachable([value]).into_iter().any(is_too_late) {
            return Some("it is read before its operand is updated in place");
        }
        if view {
            return None;
        }
        if network.pinned.contains(&output) {
            return Some(network.reasons[output]);
        }
        // Joined pieces that are joined again, as in padding along two axes, are one copy once loops are cut at the edges.
        let is_join = |value: ExprId| matches!(tables[value], Expr::Branch(..)) && is_choice(tables, value);
        let joins = |node: &Node| !node.is_opaque() && node.over.is_empty() && is_join(node.store().2);
        if is_join(value) && uses.len() <= MAX_JOINED_USES && uses.iter().all(|it| joins(&self.nodes[it.0].0)) {
            return None;
        }
        let elements = tables[output].elements();
        let is_math = matches!(tables[value], Expr::Unary(op, _) if op.is_transcendental());
        let is_serial = |&(node, _): &(usize, ExprId)| {
            let (node, size) = &self.nodes[node];
            node.is_opaque() && (is_math || *size > MAX_SERIAL_SIZE) && Stmt::loops(&node.body).next().is_some()
        };
        if network.likely(&elements) >= MIN_LONG_AXIS && uses.iter().any(is_serial) {
            return Some("its reader takes one element at a time");
        }
        // Gathering the elements of a row from several operands takes far longer than combining those in vectors.
        let is_gathered = |&(node, load): &(usize, ExprId)| {
            let lanes = self.nodes[node].0.axes.last().zip(tables[load].ints().last());
            lanes.is_some_and(|(axis, index)| index.reads_data() && tables.index_uses(index, axis.var))
        };
        let is_whole = |id: &ExprId| tables[*id].loaded().is_some_and(|it| tables[it].shape == tables[output].shape);
        if uses.iter().all(is_gathered)
            && tables[value].operands().into_iter().filter(is_whole).count() > 1
            && !self.evaluates_once(uses, &(&elements / MAX_GATHERED_SHARE))
        {
            return Some("inlining would gather each of its operands");
        }
        let is_cheap = self.cheap.contains_key(&output);
        (!is_cheap && !self.evaluates_once(uses, &elements)).then_some("inlining would compute it more than once")
    }

    /// Whether `uses` together evaluate hardly more than the buffer's `elements`, whatever its sizes turn out to be.
    fn evaluates_once(&self, uses: &[(usize, ExprId)], elements: &Int) -> bool {
        let mut evaluations = Int::ZERO;
        for &(node, load) in uses {
            let (node, indices) = (&self.nodes[node].0, self.network.tables()[load].ints());
            let inner = Stmt::loops(&node.body).map(|each| (each.var, each.most_iterations()));
            let loops: Vec<_> = node.loops().map(|axis| (axis.var, Some(axis.extent.clone()))).chain(inner).collect();
            // Padding and concatenation run over more points than they read, and still read each once at most.
            let has_own_axis = |var: Var| {
                indices.iter().any(|index| {
                    index.linear_in(var).is_some_and(|(stride, rest)| {
                        !stride.is(0) && !rest.any(&mut |atom| matches!(atom, Atom::Var(_) | Atom::Data(_)))
                    })
                })
            };
            let reads_each_once = loops.iter().all(|&(var, _)| has_own_axis(var));
            if reads_each_once && uses.len() == 1 {
                return true;
            }
            let Some(all) = loops.into_iter().map(|(_, count)| count).product::<Option<Int>>() else { return false };
            evaluations = evaluations + if reads_each_once && never_exceeds(elements, &all) { elements } else { &all };
        }
        never_exceeds(&(evaluations * RECOMPUTED_SHARE), &(elements * (RECOMPUTED_SHARE + 1)))
    }

    fn keep(&mut self, run: usize, nest: Nest) {
        let indices = nest.axes.iter().map(|axis| Int::from(axis.var)).collect();
        let outputs = nest.outputs().to_vec();
        let (body, over, kind) = match nest.definition {
            Definition::Compute { output, value } => {
                (vec![Stmt::Store { buffer: output, indices, reduce: None, value }], Vec::new(), Kind::Plain)
            }
            Definition::Reduce { output, op, over, value } => {
                // The sum of one term is still a sum, since it turns -0.0 into 0.0.
                let (mut reduce, mut value) = (Some(op), value);
                if over.iter().all(|axis| axis.extent.is(1)) {
                    let tables = &mut self.network.program.tables;
                    let identity = tables.constant(op.identity(tables.dtype(value)));
                    (reduce, value) = (None, tables.intern(Expr::Binary(op.binary(), identity, value)));
                }
                (vec![Stmt::Store { buffer: output, indices, reduce, value }], over, Kind::Plain)
            }
            Definition::Opaque { body, .. } => (body, Vec::new(), Kind::Opaque { base: nest.base }),
        };
        let mut node =
            Node { origins: vec![nest.origin], run, axes: nest.axes, over, outputs, body, kind, strip: None };
        let unit = |axis: &Axis| axis.extent.is(1);
        let zeros: Vec<_> = node.loops().filter(|axis| unit(axis)).map(|axis| (axis.var, Int::ZERO)).collect();
        node.axes.retain(|axis| !unit(axis));
        node.over.retain(|axis| !unit(axis));
        node.loops().for_each(|axis| self.network.ranges.declare(axis.var, &Int::ZERO, &axis.extent));
        self.network.substitute(&mut node, &zeros);
        let exprs = Stmt::walk(&node.body).flat_map(Stmt::exprs).collect();
        self.nodes.push((node, 0));
        self.record(self.nodes.len() - 1, exprs);
    }

    /// Notes that `node` evaluates `exprs`.
    fn record(&mut self, node: usize, exprs: Vec<ExprId>) {
        let tables = self.network.tables();
        for id in tables.reachable(exprs) {
            match tables[id] {
                Expr::Load(buffer, _) if self.seen.insert((node, id)) => self.uses[buffer].push((node, id)),
                Expr::Load(..) | Expr::Constant(_) => {}
                _ => self.nodes[node].1 += 1,
            }
        }
    }

    fn finish(mut self) -> Vec<Node> {
        let mut nodes: Vec<Node> = std::mem::take(&mut self.nodes).into_iter().rev().map(|(node, _)| node).collect();
        for node in &mut nodes {
            Stmt::walk_mut(&mut node.body, &mut |stmt| {
                stmt.exprs().into_iter().for_each(|id| self.resolve(id));
                let tables = self.network.tables();
                stmt.map_own(|id| self.resolved[&id], |index| tables.with_data(index, |id| self.resolved[&id]));
            });
        }
        nodes
    }

    /// Fills in `resolved` for `root`, by writing out every expansion under it.
    fn resolve(&mut self, root: ExprId) {
        let mut stack = vec![root];
        while let Some(&id) = stack.last() {
            let expansion = self.expansions.get(&id).copied();
            let operands =
                expansion.map_or_else(|| self.network.tables()[id].operands(), |only| [only].into_iter().collect());
            let depth = stack.len();
            stack.extend(operands.into_iter().filter(|operand| !self.resolved.contains_key(operand)));
            if stack.len() == depth {
                stack.pop();
                let new =
                    expansion.map(|only| self.resolved[&only]).or_else(|| self.contract(id)).unwrap_or_else(|| {
                        let (tables, resolved) = (&mut self.network.program.tables, |id| self.resolved[&id]);
                        tables.intern(tables[id].map(resolved, |index| tables.with_data(index, resolved)))
                    });
                self.resolved.insert(id, new);
            }
        }
    }

    /// `id` as a multiply-add, if it adds or subtracts a lone product that was inlined.
    fn contract(&mut self, id: ExprId) -> Option<ExprId> {
        let tables = &mut self.network.program.tables;
        let Expr::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), left, right) = tables[id] else { return None };
        let factors = |operand: ExprId| match (&tables[operand], &tables[self.resolved[&operand]]) {
            (Expr::Load(buffer, _), &Expr::Binary(BinaryOp::Mul, a, b)) if self.products.contains(buffer) => {
                Some((a, b))
            }
            _ => None,
        };
        let (on_left, on_right) = (factors(left), factors(right));
        let mut signed =
            |value| if op == BinaryOp::Sub { tables.intern(Expr::Unary(UnaryOp::Neg, value)) } else { value };
        let expr = match (on_left, on_right) {
            (_, Some((a, b))) => Expr::MulAdd(a, signed(b), self.resolved[&left]),
            (Some((a, b)), None) => Expr::MulAdd(a, b, signed(self.resolved[&right])),
            (None, None) => return None,
        };
        Some(tables.intern(expr))
    }
}
