//! Dead-code elimination: one walk back over the nodes, and one forward to renumber what is left.

use std::sync::Arc;

use cranelift_entity::packed_option::PackedOption;
use cranelift_entity::{EntitySet, PrimaryMap, SecondaryMap};
use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::{Int, IntParts, Symbol};

use crate::internal::*;
use crate::{Definition, Graph, Input, Kind, Node, NodeId, Output, Scan, Value, ValueData};

impl Graph {
    /// Returns, for each input, whether it is used.
    fn prune_and_find_live(&mut self) -> Vec<bool> {
        let mut live = EntitySet::with_capacity(self.values.len());
        live.extend(self.outputs.iter().map(|output| output.value));
        // The symbols that are used, if any node here binds one.
        let binds = self.nodes.iter().any(|node| !node.kind.binds().is_empty());
        let mut used: FxHashSet<Symbol> = FxHashSet::default();
        if binds {
            let outputs = self.outputs.iter().flat_map(|output| self.values[output.value].sizes());
            used.extend(outputs.chain(self.checked_sizes()).flat_map(Int::symbols));
        }
        let mut kept = Vec::new();
        for mut node in std::mem::take(&mut self.nodes).into_iter().rev() {
            let binds_used = node.kind.binds().iter().any(|symbol| used.contains(symbol));
            if binds_used || node.results.iter().any(|&result| live.contains(result)) || has_effect(&node) {
                // The results that give an `if` its varying sizes stay.
                let is_bound = |size: &Int| size.as_symbol().is_some_and(|symbol| node.kind.binds().contains(symbol));
                live.extend(node.results.iter().copied().filter(|&it| self.type_of(it).shape.iter().any(is_bound)));
                prune_inside(&mut node, &live);
                if binds {
                    let inner = node.kind.subgraphs().into_iter().flat_map(|graph| graph.walk());
                    used.extend(self.sizes_in(&node).chain(inner.flat_map(Graph::all_sizes)).flat_map(Int::symbols));
                }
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

    pub(crate) fn checked_sizes(&self) -> impl Iterator<Item = &Int> {
        self.sizes.local_checks.iter().flat_map(|check| [&check.left, &check.right])
    }

    /// The sizes that occur in this graph, but not those inside its subgraphs.
    fn all_sizes(&self) -> impl Iterator<Item = &Int> {
        let values = self.values.values().flat_map(|data| data.sizes());
        values.chain(self.nodes.iter().flat_map(|node| self.sizes_in(node))).chain(self.checked_sizes())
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

    /// The part of this graph that computes `outputs` from `inputs`. Both may be any of its values, but no input that
    /// is needed may be left out.
    pub fn between(&self, inputs: &[Value], outputs: &[Value]) -> Graph {
        let mut graph = self.clone();
        let data = |value: Value| ValueData { definition: Definition::Input, ..self.values[value].clone() };
        let new: FxHashMap<Value, Value> =
            inputs.iter().map(|&value| (value, graph.values.push(data(value)))).collect();
        let mut renamed = |value: &Value| *new.get(value).unwrap_or(value);
        graph.inputs = inputs.iter().map(|it| Input { name: String::new(), value: renamed(it), binds: None }).collect();
        graph.outputs = outputs.iter().map(|it| Output { name: String::new(), value: renamed(it) }).collect();
        for arg in graph.nodes.iter_mut().flat_map(|node| &mut node.args) {
            *arg = arg.map(&mut renamed, &mut Int::clone);
        }
        graph.prune();
        graph
    }

    /// Removes the host calls that are there only for what they do, at any depth.
    pub fn drop_effects(&mut self) {
        self.nodes.retain(|node| !is_effect(node));
        for node in self.nodes.iter_mut().filter(|node| has_effect(node)) {
            node.kind.subgraphs_mut().into_iter().for_each(|inner| Arc::make_mut(inner).drop_effects());
        }
        self.prune();
    }
}

/// A host call with no results can only be there for what it does.
fn is_effect(node: &Node) -> bool {
    matches!(node.kind, Kind::Host { .. }) && node.results.is_empty()
}

fn has_effect(node: &Node) -> bool {
    let inner = node.kind.subgraphs();
    is_effect(node) || inner.iter().flat_map(|graph| graph.walk()).any(|graph| graph.nodes.iter().any(is_effect))
}

/// Prunes the subgraphs of `node`, and drops the results of an `if` or a scan and the operands that are not needed.
fn prune_inside(node: &mut Node, live: &EntitySet<Value>) {
    // The operands before the subgraphs' first input, and the inputs that must stay.
    let (skipped, fixed) = match &mut node.kind {
        Kind::If { then, otherwise, .. } => {
            let needed: Vec<bool> = node.results.iter().map(|&result| live.contains(result)).collect();
            node.results.retain(|result| live.contains(*result));
            retain(&mut Arc::make_mut(then).outputs, &needed);
            retain(&mut Arc::make_mut(otherwise).outputs, &needed);
            (1, 0)
        }
        Kind::Scan(scan) => {
            let mut needed: Vec<bool> = node.results.iter().map(|&result| live.contains(result)).collect();
            let used = prune_scan(scan, &mut needed);
            let mut needed = needed.into_iter();
            node.results.retain(|_| needed.next() == Some(true));
            return retain(&mut node.args, &[&[true], &used[..]].concat());
        }
        Kind::While { .. } => (0, node.results.len()),
        Kind::Op(_)
        | Kind::Bind { .. }
        | Kind::Host { .. }
        | Kind::Map { .. }
        | Kind::Custom { .. }
        | Kind::Adjoint { .. } => return,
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

/// Leaves the outputs that are `needed`, to which it adds the carried values that those depend on. Returns, for each
/// input, whether it stays.
fn prune_scan(scan: &mut Scan, needed: &mut [bool]) -> Vec<bool> {
    loop {
        let mut body = Graph::clone(&scan.body);
        retain(&mut body.outputs, needed);
        let mut used = body.prune_and_find_live();
        used.iter_mut().zip(&needed[..scan.carried]).for_each(|(used, needed)| *used |= needed);
        if used[..scan.carried] == needed[..scan.carried] {
            retain(&mut body.inputs, &used);
            let (carried, scanned, _) = scan.split(&used);
            let [carried, scanned] = [carried, scanned].map(|flags| flags.iter().filter(|&&flag| flag).count());
            *scan = Scan { body: Arc::new(body), carried, scanned, reverse: scan.reverse };
            return used;
        }
        needed[..scan.carried].copy_from_slice(&used[..scan.carried]);
    }
}

fn retain<T>(items: &mut Vec<T>, needed: &[bool]) {
    let mut needed = needed.iter();
    items.retain(|_| needed.next() == Some(&true));
}
