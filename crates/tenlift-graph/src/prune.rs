//! Dead-code elimination: one walk back over the nodes, and one forward to renumber what is left.

use std::sync::Arc;

use cranelift_entity::packed_option::PackedOption;
use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap};
use tenlift_core::Int;

use crate::internal::*;
use crate::{Definition, Graph, Kind, Node, NodeId, Value};

impl Graph {
    /// Returns, for each input, whether it is used.
    fn prune_and_find_live(&mut self) -> Vec<bool> {
        let mut live = EntitySet::with_capacity(self.values.len());
        live.extend(self.outputs.iter().map(|output| output.value));
        let mut kept = Vec::new();
        for mut node in std::mem::take(&mut self.nodes).into_iter().rev() {
            if node.results.iter().any(|&result| live.contains(result)) || has_effect(&node) {
                prune_inside(&mut node, &live);
                live.extend(node.operands());
                kept.push(node);
            }
        }
        kept.reverse();
        self.nodes = kept;
        let used = self.inputs.iter().map(|input| live.contains(input.value)).collect();
        self.renumber();
        used
    }

    fn renumber(&mut self) {
        let old = std::mem::take(&mut self.values);
        let mut numbers: SecondaryMap<Value, PackedOption<Value>> = SecondaryMap::with_capacity(old.len());
        let mut values = PrimaryMap::new();
        let mut number = |&value: &Value| {
            let new = numbers[value].expand().unwrap_or_else(|| values.push(old[value].clone()));
            numbers[value] = new.into();
            new
        };
        self.inputs.iter_mut().for_each(|input| input.value = number(&input.value));
        for node in &mut self.nodes {
            node.args.iter_mut().for_each(|arg| *arg = arg.map(&mut number, &mut Int::clone));
            node.results.iter_mut().for_each(|result| *result = number(result));
        }
        self.outputs.iter_mut().for_each(|output| output.value = number(&output.value));
        self.values = values;
        for (position, node) in self.nodes.iter().enumerate() {
            for &result in &node.results {
                self.values[result].definition = Definition::Result(NodeId::from_u32(position as u32));
            }
        }
    }
}

/// Removing dead code.
#[easy_ext::ext(Prune)]
impl Graph {
    /// Removes the nodes and constants that no output needs. Inputs and checks stay.
    pub fn prune(&mut self) {
        self.prune_and_find_live();
    }
}

/// A host call with no results can only be there for what it does.
fn has_effect(node: &Node) -> bool {
    let is_effect = |node: &Node| matches!(node.kind, Kind::Host { .. }) && node.results.is_empty();
    let inner = node.kind.subgraphs();
    is_effect(node) || inner.iter().flat_map(|graph| graph.walk()).any(|graph| graph.nodes.iter().any(is_effect))
}

/// Prunes the subgraphs of `node`, and drops the results of an `if` and the captures that are not needed.
fn prune_inside(node: &mut Node, live: &EntitySet<Value>) {
    // The operands before the subgraphs' first input, and the inputs that must stay.
    let (skipped, fixed) = match &mut node.kind {
        Kind::If { then, otherwise } => {
            let needed: Vec<bool> = node.results.iter().map(|&result| live.contains(result)).collect();
            node.results.retain(|result| live.contains(*result));
            retain(&mut Arc::make_mut(then).outputs, &needed);
            retain(&mut Arc::make_mut(otherwise).outputs, &needed);
            (1, 0)
        }
        Kind::While { .. } => (0, node.results.len()),
        Kind::Op(_) | Kind::Host { .. } | Kind::Map { .. } | Kind::Custom { .. } | Kind::Adjoint { .. } => return,
    };
    let mut needed: Vec<bool> = (0..node.args.len()).map(|position| position < skipped + fixed).collect();
    for graph in node.kind.subgraphs_mut() {
        let used = Arc::make_mut(graph).prune_and_find_live();
        needed[skipped..].iter_mut().zip(used).for_each(|(needed, used)| *needed |= used);
    }
    retain(&mut node.args, &needed);
    for graph in node.kind.subgraphs_mut() {
        retain(&mut Arc::make_mut(graph).inputs, &needed[skipped..]);
    }
}

fn retain<T>(items: &mut Vec<T>, needed: &[bool]) {
    let mut needed = needed.iter();
    items.retain(|_| needed.next() == Some(&true));
}
