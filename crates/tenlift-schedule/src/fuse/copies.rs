//! Copies an operand into the order in which it is read, where it is read many times with a stride.
//!
//! ```text
//! for i, k, c: y[i, c] += x[i + k, c] * w[c, k]   ->   for k, c: w_packed[k, c] = w[c, k]
//!                                                      for i, k, c: y[i, c] += x[i + k, c] * w_packed[k, c]
//! ```

use rustc_hash::FxHashMap;
use tenlift_core::int::Atom;
use tenlift_core::{Int, IntParts, Var};
use tenlift_loops::indices::redirect;
use tenlift_loops::{Axis, BufferId, Expr, ExprId, Indices};

use super::network::{INIT, Network, Node, count};
use crate::estimate::Stride;
use crate::tuning::{MAX_COPY_GROWTH, MIN_COLUMNS, MIN_CONTIGUOUS_RUN, MIN_COPY_REUSE, SMALL_ITERATIONS};

/// The copies made so far. Readers that want the same one share it.
#[derive(Default)]
pub(super) struct Copies {
    /// The nodes that fill new copies, which go before their reader.
    pub nodes: Vec<Node>,
    /// Variables to write every copy in, so that equal copies are equal expressions.
    vars: Vec<Var>,
    known: FxHashMap<(usize, ExprId, Vec<Int>), BufferId>,
}

impl Copies {
    /// A row-major buffer that holds `value`, which is read from `source`, at each point of `axes`. The copy of a
    /// constant is made before the first call, and that of an input before any loop that reads it.
    pub fn get(
        &mut self,
        network: &mut Network,
        reader: &Node,
        source: BufferId,
        axes: &[Axis],
        value: ExprId,
    ) -> BufferId {
        while self.vars.len() < axes.len() {
            self.vars.push(network.program.tables.var("i"));
        }
        let renaming =
            |vars: &[Var]| -> Vec<_> { axes.iter().zip(vars).map(|(old, &new)| (old.var, new.into())).collect() };
        let run = earliest_run(network, reader.run, value, axes);
        let extents = axes.iter().map(|axis| axis.extent.clone()).collect();
        *self.known.entry((run, network.instance(value, &renaming(&self.vars)), extents)).or_insert_with(|| {
            let fresh: Vec<Axis> = axes.iter().map(|axis| network.axis(axis.var, axis.extent.clone())).collect();
            let value = network.instance(value, &renaming(&fresh.iter().map(|axis| axis.var).collect::<Vec<_>>()));
            let name = format!("{}_packed", network.tables()[source].name);
            let node = Node { run, ..reader.defining(&mut network.program.tables, name, fresh, value) };
            let output = node.outputs[0];
            network.reasons[output] = if run == INIT {
                network.constant.insert(output);
                "it is a constant, packed once in the order in which it is read"
            } else {
                "it is a contiguous copy of what is read many times with a stride"
            };
            self.nodes.push(node);
            output
        })
    }

    /// Has `node` read a contiguous copy of each operand that strides or jumps along the likely vector axis and is read many
    /// times over, as the weights of a depthwise convolution are. That axis is its innermost, or else that of its terms.
    pub fn transpose_operands(&mut self, network: &mut Network, node: &mut Node) {
        if node.run == INIT || network.likely(&node.iterations()) <= SMALL_ITERATIONS {
            return;
        }
        let terms = node.over.last().filter(|axis| network.likely(&axis.extent) >= MIN_CONTIGUOUS_RUN);
        let results = node.axes.last().filter(|axis| terms.is_none() || network.likely(&axis.extent) >= MIN_COLUMNS);
        let candidates: Vec<Axis> = results.into_iter().chain(terms).cloned().collect();
        candidates.iter().any(|axis| self.make_contiguous(network, node, axis));
    }

    /// Does that for the axis `innermost`, unless an operand would be left that is strided along it.
    fn make_contiguous(&mut self, network: &mut Network, node: &mut Node, innermost: &Axis) -> bool {
        let iterations = network.likely(&node.iterations());
        let used = |indices: &Indices| -> Vec<Axis> {
            let loops = node.loops().filter(|axis| axis.var != innermost.var).chain([innermost]);
            loops.filter(|axis| indices.iter().any(|index| index.uses(axis.var))).cloned().collect()
        };
        let mut strided = Vec::new();
        for (buffer, indices) in node.loads(network.tables()) {
            let is_strided = matches!(Stride::of(network.tables(), buffer, &indices, innermost.var), Stride::Step(2..));
            let offset = network.ranges.simplify(&network.tables()[buffer].offset(&indices));
            if !is_strided && (offset.reads_data() || offset.linear_in(innermost.var).is_some()) {
                continue;
            }
            let (axes, value) = (used(&indices), network.program.tables.load(buffer, indices.clone()));
            let growth = if is_strided { MAX_COPY_GROWTH } else { i64::MAX };
            if network.likely(&count(&axes)) <= iterations / MIN_COPY_REUSE && can_copy(network, value, &axes, growth) {
                strided.push((buffer, indices, axes, value));
            } else if is_strided {
                return false;
            }
        }
        for (buffer, indices, axes, value) in strided {
            let copy = self.get(network, node, buffer, &axes, value);
            redirect(&mut network.program.tables, &mut node.body, &|other, at| {
                (other == buffer && *at == indices).then(|| (copy, axes.iter().map(|axis| axis.var.into()).collect()))
            });
        }
        true
    }
}

/// The run in which to copy `value` at each point of `axes`, for a reader in `run`.
pub(super) fn earliest_run(network: &Network, run: usize, value: ExprId, axes: &[Axis]) -> usize {
    let (tables, program) = (network.tables(), &network.program);
    let is_known = |int: &Int| !int.any(&mut |atom| matches!(atom, Atom::Symbol(_)));
    let exprs: Vec<&Expr> = tables.reachable([value]).into_iter().map(|id| &tables[id]).collect();
    let is_plain =
        |expr: &&Expr| !matches!(expr, Expr::Checked(..) | Expr::NonZero(..)) && expr.ints().iter().all(is_known);
    if !axes.iter().all(|axis| axis.extent.as_constant().is_some()) || !exprs.iter().all(is_plain) {
        return run;
    }
    let mut varying =
        exprs.iter().filter_map(|expr| expr.loaded()).filter(|it| !network.constant.contains(it)).peekable();
    let is_steady = |buffer| program.inputs.contains(&buffer) && program.in_place.iter().all(|pair| pair.0 != buffer);
    match varying.peek() {
        None => INIT,
        Some(_) => network.before_loop.get(&run).copied().filter(|_| varying.all(is_steady)).unwrap_or(run),
    }
}

/// Whether the loads of `value` are in bounds at every point of `axes`, and a copy would be little larger than they read.
pub(super) fn is_whole_read(network: &Network, value: ExprId, axes: &[Axis]) -> bool {
    can_copy(network, value, axes, MAX_COPY_GROWTH)
}

/// The same for a copy that is at most `growth` times as large.
fn can_copy(network: &Network, value: ExprId, axes: &[Axis], growth: i64) -> bool {
    let (tables, mut largest) = (network.tables(), 0);
    let in_bounds = tables.reachable([value]).into_iter().all(|id| {
        let Expr::Load(buffer, indices) = &tables[id] else { return true };
        largest = largest.max(network.likely(&tables[*buffer].elements()));
        indices.iter().zip(&tables[*buffer].shape).all(|(index, size)| network.ranges.within(index, size))
    });
    // The extent of a block can depend on which block it is, and the shape of a copy cannot.
    in_bounds
        && axes.iter().all(|axis| axis.extent.is_size())
        && network.likely(&count(axes)) <= largest.saturating_mul(growth)
}
