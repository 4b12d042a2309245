//! Building one graph while walking another. Every transform is such a walk, so the builder checks all that it makes.

use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use cranelift_entity::packed_option::PackedOption;
use tenlift_core::{Int, Result, ensure};

use crate::internal::*;
use crate::{Builder, Call, Definition, Graph, Kind, Node, Origin, Substitution, Value, Values};

/// The values in a builder that stand for those of a graph.
pub struct Replay<'a> {
    builder: &'a Builder,
    graph: &'a Graph,
    substitution: Option<&'a Substitution>,
    values: SecondaryMap<Value, PackedOption<Value>>,
}

impl<'a> Replay<'a> {
    /// Starts a walk over `graph`, with `inputs` in place of its inputs.
    pub fn new(builder: &'a Builder, graph: &'a Graph, inputs: &[Value]) -> Result<Replay<'a>> {
        let (wanted, given) = (graph.inputs.len(), inputs.len());
        ensure!(wanted == given, Graph, "the graph takes {wanted} inputs, but {given} were given");
        let mut values = SecondaryMap::with_capacity(graph.values.len());
        graph.inputs.iter().zip(inputs).for_each(|(input, &value)| values[input.value] = value.into());
        Ok(Replay { builder, graph, substitution: None, values })
    }

    /// Replaces symbols on the way.
    #[must_use]
    pub fn substituting(self, substitution: &'a Substitution) -> Replay<'a> {
        Replay { substitution: Some(substitution), ..self }
    }

    /// Has `visit` give the results of each node in turn, and returns the graph's outputs. What it adds to the builder
    /// has the node's origin.
    pub fn run(mut self, mut visit: impl FnMut(&mut Self, &'a Node) -> Result<Values>) -> Result<Values> {
        let outer = self.builder.origin();
        let outcome = self.graph.nodes.iter().try_for_each(|node| {
            let source = node.origin.source.clone().or_else(|| outer.source.clone());
            let within = outer.within.clone().or_else(|| node.origin.within.clone());
            self.builder.set_origin(Origin { source, within });
            let results = visit(&mut self, node).map_err(|error| self.builder.locate(error))?;
            let (name, wanted, given) = (self.graph.op_name(node), node.results.len(), results.len());
            ensure!(wanted == given, Graph, "a rule of `{name}` gave {given} results in place of {wanted}");
            for (&old, new) in node.results.iter().zip(results) {
                self.values[old] = new.into();
                self.name(old, new);
            }
            Ok(())
        });
        self.builder.set_origin(outer);
        outcome.map(|()| self.graph.outputs.iter().map(|output| self.get(output.value)).collect())
    }

    /// What stands for `value`. A constant is added when it is first asked for.
    pub fn get(&mut self, value: Value) -> Value {
        if let Some(known) = self.values[value].expand() {
            return known;
        }
        let data = &self.graph.values[value];
        let new = match &data.definition {
            Definition::Scalar(scalar) => self.builder.scalar(*scalar),
            Definition::Size(size) => self.builder.size_value(self.size(size)),
            Definition::Constant(tensor) => self.builder.constant(tensor.clone()),
            // Only a malformed graph comes here, and the builder refuses the use.
            _ => self.builder.placeholder(data.ty.clone()),
        };
        self.values[value] = new.into();
        self.name(value, new);
        new
    }

    /// What stands for the operands of `node`.
    pub fn operands(&mut self, node: &Node) -> Values {
        node.operands().into_iter().map(|operand| self.get(operand)).collect()
    }

    /// If `node` is an op's, its call in terms of the builder's values and registry.
    pub fn call(&mut self, node: &Node) -> Result<Option<Call>> {
        let Kind::Op(op) = node.kind else { return Ok(None) };
        let registry = self.builder.registry();
        let same = Arc::ptr_eq(registry, &self.graph.registry);
        let op = if same { op } else { registry.lookup(&self.graph.registry[op].name)? };
        let substitution = self.substitution;
        let mut size = |size: &Int| substitution.map_or_else(|| size.clone(), |all| all.apply(size));
        let args = node.args.iter().map(|arg| arg.map(&mut |&value| self.get(value), &mut size)).collect();
        Ok(Some(Call::new(registry, op, args)))
    }

    /// Adds `node` to the builder as it is.
    pub fn copy(&mut self, node: &Node) -> Result<Values> {
        if let Some(call) = self.call(node)? {
            return self.builder.reapply(call);
        }
        let (unchanged, mut kind) = (Substitution::default(), node.kind.clone());
        let substitution = self.substitution.unwrap_or(&unchanged);
        if self.substitution.is_some() || !Arc::ptr_eq(self.builder.registry(), &self.graph.registry) {
            for inner in kind.subgraphs_mut() {
                let types: Vec<_> = inner.input_types().iter().map(|ty| substitution.apply_to_type(ty)).collect();
                let closure = self.builder.subgraph(&types, |inputs| {
                    Replay::new(self.builder, inner, inputs)?.substituting(substitution).run(Replay::copy)
                })?;
                *inner = Arc::new(closure.graph);
            }
        }
        let declared = node.results.iter().map(|&result| substitution.apply_to_type(self.graph.type_of(result)));
        self.builder.node(kind, &self.operands(node), &declared.collect::<Vec<_>>())
    }

    fn size(&self, size: &Int) -> Int {
        self.substitution.map_or_else(|| size.clone(), |substitution| substitution.apply(size))
    }

    fn name(&self, old: Value, new: Value) {
        if let Some(name) = &self.graph.values[old].name {
            self.builder.set_name(new, name.clone());
        }
    }
}

/// Copying a whole graph into a builder.
#[easy_ext::ext(Inline)]
impl Builder {
    /// Adds the nodes of `graph`, with `inputs` in place of its inputs, and returns its outputs. Its symbols keep their
    /// names, and what it assumes of them is left to [`Builder::adopt`].
    pub fn inline(&self, graph: &Graph, inputs: &[Value]) -> Result<Values> {
        Replay::new(self, graph, inputs)?.run(Replay::copy)
    }
}
