//! Loop orders and layouts. Each node runs in the order in which its main operand lies in memory, and stores its
//! result in the order in which it runs. So the layout that one contraction chooses is carried through a network.

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;
use tenlift_core::int::Atom;
use tenlift_core::{Int, Var};
use tenlift_loops::rewrite::{redirect, simplify};
use tenlift_loops::{Axis, Buffer, BufferId, Indices, Stmt, Tables};

use super::network::{INIT, Kind, Network, Node, count};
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
    let mut copies = ConstantCopies::default();
    // For a buffer that a node defines element by element, one more than the node's position.
    let mut defined: SecondaryMap<BufferId, usize> = SecondaryMap::new();
    for mut node in nodes {
        let tables = &mut network.program.tables;
        redirect(tables, &mut node.body, &|buffer, indices| Some((buffer, moves.get(&buffer)?.apply(indices))));
        simplify(tables, &mut node.body, &mut network.ranges);
        if node.kind == Kind::Opaque {
            arranged.push(node);
            continue;
        }
        let old = node.store().0.iter().map(Int::as_var).collect();
        let mut values: FxHashMap<Var, Int> = node.axes.iter().map(|axis| (axis.var, axis.var.into())).collect();
        reindex::split_reduction_axes(network, &mut node);
        if !contraction::arrange(network, &mut node, &mut copies) {
            // The main operand is the largest, and of those the latest.
            let main = |network: &Network, node: &Node| {
                node.loads(network.tables()).into_iter().max_by_key(|(buffer, indices)| {
                    let used = node.loops().filter(|axis| indices.iter().any(|index| index.uses(axis.var)));
                    (network.likely(&count(used)), !network.constant.contains(buffer), defined[*buffer])
                })
            };
            while let Some((buffer, indices)) = main(network, &node)
                && defined[buffer] != 0
                && reindex::adopt_axis(network, &mut node, buffer, &indices, &mut values)
            {}
            if let Some((buffer, indices)) = main(network, &node) {
                follow(network.tables(), &mut node.axes, buffer, &indices);
                follow(network.tables(), &mut node.over, buffer, &indices);
            }
            transpose_constants(network, &mut node, &mut copies);
        }
        let output = node.outputs[0];
        if !network.pinned.contains(&output) {
            let new = node.axes.iter().map(|axis| values[&axis.var].clone()).collect();
            let shape = node.axes.iter().map(|axis| axis.extent.clone()).collect();
            let buffer = &mut network.program.tables.buffers[output];
            *buffer = Buffer::new(std::mem::take(&mut buffer.name), buffer.dtype, shape);
            let (_, reduce, value) = node.store();
            node.set_store(node.axes.iter().map(|axis| axis.var.into()).collect(), reduce, value);
            moves.insert(output, Move { old, new });
        }
        arranged.append(&mut copies.nodes);
        arranged.extend(spread::spread(network, &mut node));
        arranged.push(node);
        defined[output] = arranged.len();
    }
    arranged
}

/// Sorts the axes that an access uses by its strides. The others keep their places.
pub(super) fn follow(tables: &Tables, axes: &mut [Axis], buffer: BufferId, indices: &[Int]) {
    let distance = |axis: &Axis| Stride::of(tables, buffer, indices, axis.var).distance().filter(|&step| step != 0);
    let (places, mut used): (Vec<_>, Vec<_>) =
        axes.iter().enumerate().filter_map(|(place, axis)| Some((place, (distance(axis)?, axis.clone())))).unzip();
    used.sort_by_key(|(distance, _)| std::cmp::Reverse(*distance));
    for (place, (_, axis)) in places.into_iter().zip(used) {
        axes[place] = axis;
    }
}

/// Copies of constants in other layouts. Readers that want the same layout share one.
#[derive(Default)]
pub(super) struct ConstantCopies {
    nodes: Vec<Node>,
    /// Variables to write every copy in, so that equal copies are equal expressions.
    vars: Vec<Var>,
    known: FxHashMap<(tenlift_loops::ExprId, Vec<Int>), BufferId>,
}

impl ConstantCopies {
    /// A row-major buffer that holds `value` at each point of `axes`, filled before the first call.
    pub fn get(
        &mut self,
        network: &mut Network,
        reader: &Node,
        name: &str,
        axes: &[Axis],
        value: tenlift_loops::ExprId,
    ) -> BufferId {
        let mut node = reader.defining(&mut network.program.tables, format!("{name}_packed"), axes.to_vec(), value);
        while self.vars.len() < axes.len() {
            self.vars.push(network.program.tables.var("i"));
        }
        let renamed: Vec<(Var, Int)> = axes.iter().zip(&self.vars).map(|(axis, &var)| (axis.var, var.into())).collect();
        let mut canonical = node.body.clone();
        tenlift_loops::rewrite::substitute(&mut network.program.tables, &mut canonical, &renamed);
        let key = (Stmt::exprs(&canonical[0])[0], axes.iter().map(|axis| axis.extent.clone()).collect());
        *self.known.entry(key).or_insert_with(|| {
            node.axes = axes.iter().map(|axis| network.axis(axis.var, axis.extent.clone())).collect();
            let fresh: Vec<_> = axes.iter().zip(&node.axes).map(|(old, new)| (old.var, new.var.into())).collect();
            network.substitute(&mut node, &fresh);
            let output = node.outputs[0];
            network.constant.insert(output);
            network.reasons[output] = "it is a constant, packed once in the order in which it is read";
            self.nodes.push(Node { run: INIT, ..node });
            output
        })
    }
}

/// Has `node` read a transposed copy of each constant that is strided along its innermost axis, and that it reads
/// many times over, as a depthwise convolution does its weights.
fn transpose_constants(network: &mut Network, node: &mut Node, copies: &mut ConstantCopies) {
    let Some(innermost) = node.axes.last().filter(|_| node.run != INIT).cloned() else { return };
    let loads = node.loads(network.tables());
    let stride =
        |network: &Network, buffer, indices: &Indices| Stride::of(network.tables(), buffer, indices, innermost.var);
    if !loads.iter().any(|(buffer, indices)| stride(network, *buffer, indices) == Stride::Step(1)) {
        return;
    }
    for (buffer, indices) in loads {
        let outer = node.loops().filter(|axis| axis.var != innermost.var).chain([&innermost]);
        let used: Vec<Axis> = outer.filter(|axis| indices.iter().any(|index| index.uses(axis.var))).cloned().collect();
        if network.constant.contains(&buffer)
            && matches!(stride(network, buffer, &indices), Stride::Step(2..))
            && is_whole_read(network, buffer, &indices, &used)
        {
            let (name, value) =
                (network.tables()[buffer].name.clone(), network.program.tables.load(buffer, indices.clone()));
            let copy = copies.get(network, node, &name, &used, value);
            redirect(&mut network.program.tables, &mut node.body, &|other, at| {
                (other == buffer && *at == indices).then(|| (copy, used.iter().map(|axis| axis.var.into()).collect()))
            });
        }
    }
}

/// Whether a load is in bounds at every point of `axes`, which are of fixed sizes, and reads no element many times.
pub(super) fn is_whole_read(network: &Network, buffer: BufferId, indices: &[Int], axes: &[Axis]) -> bool {
    let buffer = &network.tables()[buffer];
    let fixed = |index: &Int| !index.any(&mut |atom| matches!(atom, Atom::Symbol(_) | Atom::Data(_)));
    count(axes).as_constant().is_some_and(|points| points <= network.likely(&buffer.elements()).saturating_mul(2))
        && indices.iter().zip(&buffer.shape).all(|(index, size)| fixed(index) && network.ranges.within(index, size))
}
