//! The names that a list of nodes can see, and the walk over that list.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use tenlift_core::limits::{MAX_NESTING, MAX_NODES};
use tenlift_core::{Error, Result, bail, ensure, error};
use tenlift_graph::Value;
use tenlift_graph::internal::*;

use super::registry::{Rule, domain_of};
use super::{Import, Node};
use crate::file::tensors::{Coding, Weight};
use crate::file::{initialisers, order, proto};

/// What a name stands for.
#[derive(Clone)]
pub enum Item {
    Tensor(Value),
    /// A sequence whose length is known. It exists only during the import.
    Sequence(Rc<[Value]>),
    /// A weight of a type that no dtype stands for, as a wider one that holds all its values.
    Coded(Value, Coding),
}

pub struct Namespace<'a> {
    pub(super) import: &'a Import<'a>,
    names: FxHashMap<&'a str, Item>,
    /// For a subgraph, the namespace around it.
    parent: Option<&'a Namespace<'a>>,
    opsets: &'a [proto::OperatorSet],
    /// In the body of a function: the node that calls it, and the function.
    pub call: Option<(&'a Node<'a>, &'a proto::Function)>,
    depth: usize,
}

impl<'a> Namespace<'a> {
    pub(super) fn outermost(import: &'a Import<'a>, opsets: &'a [proto::OperatorSet]) -> Self {
        Namespace { import, names: FxHashMap::default(), parent: None, opsets, call: None, depth: 0 }
    }

    fn nested(&'a self) -> Result<Namespace<'a>> {
        let depth = self.depth + 1;
        ensure!(depth <= MAX_NESTING, Limit, "functions and subgraphs are nested more than {MAX_NESTING} deep");
        Ok(Namespace { names: FxHashMap::default(), parent: Some(self), depth, ..*self })
    }

    pub fn define(&mut self, name: &'a str, item: Item) {
        if let Item::Tensor(value) = item {
            self.import.builder.set_name(value, name);
        }
        self.names.insert(name, item);
    }

    pub(super) fn define_weight(&mut self, name: &'a str, weight: &Weight) -> Result<()> {
        let (builder, stored) = (self.import.builder, self.import.builder.constant(weight.tensor.clone()));
        builder.set_name(stored, name);
        let item = match &weight.coded {
            Some((coding, shape)) => Item::Coded(super::ops::decode(builder, stored, *coding, shape)?, *coding),
            None => Item::Tensor(stored),
        };
        self.names.insert(name, item);
        Ok(())
    }

    pub fn find(&self, name: &str) -> Option<&Item> {
        std::iter::successors(Some(self), |namespace| namespace.parent).find_map(|namespace| namespace.names.get(name))
    }

    fn results<'n>(&self, names: impl Iterator<Item = &'n String>) -> Result<Vec<Item>> {
        names.map(|name| self.find(name).cloned().ok_or_else(|| error!(Parse, "`{name}` is not defined"))).collect()
    }

    /// The version of `domain` that these nodes are written for.
    pub fn opset(&self, domain: &str) -> Option<i64> {
        let mut opsets = self.opsets.iter().chain(&self.import.model.opsets);
        opsets.find(|opset| domain_of(&opset.domain) == domain_of(domain)).map(|opset| opset.version)
    }

    /// Imports `nodes`, which are sorted, and defines their outputs.
    pub fn run(&mut self, nodes: &'a [proto::Node]) -> Result<()> {
        for message in nodes {
            let visited = self.import.visited.replace(self.import.visited.get() + 1);
            ensure!(
                visited < MAX_NODES,
                Limit,
                "with its functions and loops expanded, the model passes {MAX_NODES} nodes"
            );
            let node = Node::new(self, message);
            node.set_as_source();
            let results = self.apply(&node).map_err(|error| name_the_node(error, message))?;
            if let Some(name) = message.output.iter().skip(results.len()).find(|name| order::is_used(name)) {
                let error = error!(Unsupported, "the output `{name}` is not one that tenlift computes for this op");
                return Err(name_the_node(error, message));
            }
            for (name, item) in message.output.iter().zip(results).filter(|(name, _)| order::is_used(name)) {
                self.define(name, item);
            }
        }
        Ok(())
    }

    fn apply(&self, node: &Node) -> Result<Vec<Item>> {
        let proto::Node { domain, op_type, overload, .. } = node.message;
        let tensors = |values: tenlift_graph::Values| values.into_iter().map(Item::Tensor).collect();
        if let Some(importer) = self.import.importers.custom(domain, op_type) {
            let results = importer(node)?;
            results.iter().try_for_each(|&result| node.check_usable(result))?;
            return Ok(tensors(results));
        }
        if let Some(function) = self.import.functions.get(&(domain.as_str(), op_type.as_str(), overload.as_str())) {
            return self.call_function(node, function);
        }
        let Some(entry) = super::registry::built_in(domain, op_type) else {
            bail!(Unsupported, "this op is not supported")
        };
        let results = match entry.rule {
            Rule::Unary(op) => vec![Item::Tensor(node.apply_one(op, vec![node.input(0)?.into()])?)],
            Rule::Binary(op) => {
                let (a, b) = node.broadcast_pair()?;
                vec![Item::Tensor(node.apply_one(op, vec![a.into(), b.into()])?)]
            }
            Rule::One(rule) => vec![Item::Tensor(rule(node)?)],
            Rule::Many(rule) => tensors(rule(node)?),
            Rule::Items(rule) => rule(node)?,
        };
        node.refuse_unread(entry.ignored)?;
        Ok(results)
    }

    fn call_function(&self, node: &Node, function: &proto::Function) -> Result<Vec<Item>> {
        let call = Some((node, function));
        let mut body = Namespace { parent: None, opsets: &function.opset_import, call, ..self.nested()? };
        for (position, name) in function.input.iter().enumerate() {
            if let Some(item) = node.item(position) {
                body.define(name, item.clone());
            }
        }
        body.run(&function.node)?;
        let declared = function.attribute.iter().chain(function.attribute_proto.iter().map(|default| &default.name));
        node.refuse_unread(&declared.map(String::as_str).collect::<Vec<_>>())?;
        body.results(function.output.iter())
    }

    /// Imports a subgraph in place, on these inputs.
    pub fn inline(&self, graph: &proto::Graph, inputs: &[Item]) -> Result<Vec<Item>> {
        let weights = initialisers(graph, &self.import.model.external)?;
        let mut body = self.nested()?;
        weights.iter().try_for_each(|(name, weight)| body.define_weight(name, weight))?;
        let (declared, given) = (graph.input.len(), inputs.len());
        let defaulted = graph.input.iter().skip(given).all(|input| body.names.contains_key(input.name.as_str()));
        ensure!(given <= declared && defaulted, Parse, "the subgraph takes {declared} inputs, but is given {given}");
        for (input, item) in graph.input.iter().zip(inputs) {
            body.define(&input.name, item.clone());
        }
        body.run(&graph.node)?;
        body.results(graph.output.iter().map(|output| &output.name))
    }
}

/// The builder has already put the node's name in front of some errors.
fn name_the_node(error: Error, message: &proto::Node) -> Error {
    let label = order::label(message);
    let cause = error.message().strip_prefix(label).and_then(|rest| rest.strip_prefix(": "));
    Error::new(error.kind(), format_args!("{} `{label}`: {}", message.op_type, cause.unwrap_or(error.message())))
}
