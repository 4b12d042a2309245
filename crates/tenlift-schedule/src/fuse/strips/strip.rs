//! The members of one strip, each rewritten in the strip's own variables.

use tenlift_core::int::{Atom, row_major_strides};
use tenlift_core::{Int, IntParts, Var};
use tenlift_loops::{Axis, BufferId, ExprId, Indices, OriginId, ReduceOp, Tables};

use super::band::masked_product;
use super::wide::{Load, Wide};
use crate::fuse::network::{Network, Node, count};

pub(super) struct Strip {
    pub run: usize,
    /// The loops that all members share. A point of them is one row of the matrix.
    pub rows: Vec<Axis>,
    /// The axis along a row.
    pub along: Axis,
    pub members: Vec<Member>,
}

/// `buffer[at] = value` for one row.
#[derive(Clone)]
pub(super) struct Member {
    pub origins: Vec<OriginId>,
    pub buffer: BufferId,
    pub at: Indices,
    /// The axes that it has besides the strip's rows.
    pub axes: Vec<Axis>,
    pub over: Vec<Axis>,
    pub reduce: Option<ReduceOp>,
    pub value: ExprId,
}

type Values = Vec<(Var, Int)>;
/// The `axes` and the `over` of a member.
type OwnAxes = (Vec<Axis>, Vec<Axis>);

impl Strip {
    /// The strip whose first sum is `node`, unless that reads a wide value in a way that a strip cannot serve.
    pub fn start(network: &mut Network, nodes: &[Node], wide: &Wide, node: &Node, loads: &[Load]) -> Option<Strip> {
        let tables = network.tables();
        let matrix = loads.iter().rfind(|load| wide.producer(load.0).is_some());
        let is_row = |axis: &&Axis| match (masked_product(tables, node), matrix) {
            (Some(product), _) => {
                tables.uses(product.masked, axis.var)
                    || product.conditions.iter().any(|it| tables.index_uses(it, axis.var))
            }
            (None, matrix) => matrix.is_some_and(|load| load.1.iter().any(|index| index.uses(axis.var))),
        };
        let (rows, axes): (Vec<&Axis>, Vec<&Axis>) = node.axes.iter().partition(is_row);
        let (rows, along) = (rows.into_iter().cloned().collect(), node.over[0].clone());
        let mut strip = Strip { run: node.run, rows, along, members: Vec::new() };
        let own = (axes.into_iter().cloned().collect(), node.over.clone());
        strip.add(network, nodes, wide, (node, loads), (&[], own), &|_| true).then_some(strip)
    }

    /// Takes `node` in if it is a sum along this strip's rows, or works on the results of one row. `is_ready` tells
    /// whether a buffer is complete before the strip runs.
    pub fn join(
        &mut self,
        network: &mut Network,
        nodes: &[Node],
        wide: &Wide,
        node: &Node,
        loads: &[Load],
        is_ready: &dyn Fn(BufferId) -> bool,
    ) -> bool {
        let is_sum = wide.is_sum(node);
        if node.is_opaque() || node.run != self.run || !(is_sum || node.over.is_empty()) {
            return false;
        }
        let mut links = loads.iter().filter(|load| is_sum == wide.producer(load.0).is_some());
        let matched = links.find_map(|(buffer, indices)| {
            let member = self.members.iter().find(|member| member.buffer == *buffer)?;
            let values = solve(network, node, (*buffer, indices), &member.at)?;
            let is_solved = |axis: &&Axis| values.iter().any(|(var, _)| *var == axis.var);
            let free: Vec<Axis> = node.axes.iter().filter(|axis| !is_solved(axis)).cloned().collect();
            let covers = count(node.loops().filter(is_solved)) == count(self.rows.iter().chain(&member.axes));
            if is_sum {
                let runs_along = values.contains(&(node.over[0].var, self.along.var.into()));
                (covers && runs_along).then(|| (values, (free, vec![self.along.clone()])))
            } else {
                (covers && free.is_empty()).then(|| (values, (member.axes.clone(), Vec::new())))
            }
        });
        matched.is_some_and(|(values, own)| self.add(network, nodes, wide, (node, loads), (&values, own), is_ready))
    }

    /// Adds `node`, with `values` for its variables and these axes and terms, after the wide values that it needs.
    fn add(
        &mut self,
        network: &mut Network,
        nodes: &[Node],
        wide: &Wide,
        (node, loads): (&Node, &[Load]),
        (values, (axes, over)): (&[(Var, Int)], OwnAxes),
        is_ready: &dyn Fn(BufferId) -> bool,
    ) -> bool {
        let mut new: Vec<Member> = Vec::new();
        for (buffer, indices) in loads {
            let at = substituted(network, *buffer, indices, values);
            let own = self.members.iter().chain(&new).find(|member| member.buffer == *buffer);
            match (own, wide.producer(*buffer)) {
                (Some(member), _) if member.at == at => {}
                (None, None) if is_ready(*buffer) => {}
                (None, Some(position)) if self.spans(network.tables(), *buffer, &at) => {
                    let (producer, axes) = (&nodes[position], vec![self.along.clone()]);
                    let (value, reduce) = (producer.value_at(network, &at), producer.store().1);
                    let (origins, over) = (producer.origins.clone(), producer.over.clone());
                    new.push(Member { origins, buffer: *buffer, at, axes, over, reduce, value });
                }
                _ => return false,
            }
        }
        let (indices, reduce, value) = node.store();
        let (buffer, value) = (node.outputs[0], network.instance(value, values));
        let at = substituted(network, buffer, indices, values);
        new.push(Member { origins: node.origins.clone(), buffer, at, axes, over, reduce, value });
        self.members.append(&mut new);
        true
    }

    /// Whether `at` is an element of `buffer` for each point of this strip's matrix, and there are as many of both.
    fn spans(&self, tables: &Tables, buffer: BufferId, at: &[Int]) -> bool {
        let all = || self.rows.iter().chain([&self.along]);
        let mut is_foreign = |atom: &Atom| match atom {
            Atom::Var(var) => all().all(|axis| axis.var != *var),
            _ => matches!(atom, Atom::Data(_)),
        };
        count(all()) == tables[buffer].elements() && !at.iter().any(|index| index.any(&mut is_foreign))
    }

    pub fn buffers(&self) -> impl Iterator<Item = BufferId> {
        self.members.iter().map(|member| member.buffer)
    }

    /// The buffers that it reads and does not define.
    pub fn operands(&self, tables: &Tables) -> Vec<BufferId> {
        let loads = tables.reachable(self.members.iter().map(|member| member.value)).into_iter();
        loads.filter_map(|id| tables[id].loaded()).filter(|&read| self.buffers().all(|own| own != read)).collect()
    }
}

fn substituted(network: &mut Network, buffer: BufferId, indices: &[Int], values: &[(Var, Int)]) -> Indices {
    let load = network.program.tables.load(buffer, indices.iter().cloned());
    let load = network.instance(load, values);
    network.tables()[load].ints().into()
}

/// Values for the variables of `node` at which it loads the element `at`. An index that is a variable takes its value.
/// The others are taken together, as a reshape leaves them: they make one position, whose digits are variables.
fn solve(network: &Network, node: &Node, (buffer, indices): (BufferId, &Indices), at: &Indices) -> Option<Values> {
    let (mut values, mut mixed) = (Values::new(), Vec::new());
    for (axis, index) in indices.iter().enumerate() {
        match index.as_var() {
            Some(var) => values.push((var, at[axis].clone())),
            None => mixed.push(axis),
        }
    }
    let strides =
        row_major_strides(&mixed.iter().map(|&axis| network.tables()[buffer].shape[axis].clone()).collect::<Vec<_>>());
    let position = |all: &Indices| {
        network.ranges.simplify(&mixed.iter().zip(&strides).map(|(&axis, stride)| &all[axis] * stride).sum())
    };
    let (ours, theirs) = (position(indices), position(at));
    for axis in node.loops().filter(|axis| ours.uses(axis.var)) {
        let (stride, _) = ours.linear_in(axis.var)?;
        values.push((axis.var, network.ranges.simplify(&(&theirs / stride % &axis.extent))));
    }
    Some(values)
}
