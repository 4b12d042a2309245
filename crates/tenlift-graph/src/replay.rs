//! Building one graph while walking another. Every transform is such a walk, so the builder checks all that it makes.
//!
//! A computed symbol belongs to the node that binds it, as a value does. So a copy of that node binds a new one, which
//! replaces the old for the rest of the walk.

use std::borrow::Cow;
use std::sync::Arc;

use cranelift_entity::SecondaryMap;
use cranelift_entity::packed_option::PackedOption;
use tenlift_core::{Int, Result, Symbol, ensure};

use crate::internal::*;
use crate::{
    Builder, Call, Check, Definition, Graph, Kind, Node, Origin, Relation, Substitution, Type, Value, Values,
    varying_sizes,
};

/// The values in a builder that stand for those of a graph.
pub struct Replay<'a> {
    builder: &'a Builder,
    graph: &'a Graph,
    substitution: Cow<'a, Substitution>,
    /// Whether the substitution is the caller's alone, who is then left to apply it in subgraphs.
    is_callers: bool,
    values: SecondaryMap<Value, PackedOption<Value>>,
}

impl<'a> Replay<'a> {
    /// Starts a walk over `graph`, with `inputs` in place of its inputs.
    pub fn new(builder: &'a Builder, graph: &'a Graph, inputs: &[Value]) -> Result<Replay<'a>> {
        let (wanted, given) = (graph.inputs.len(), inputs.len());
        ensure!(wanted == given, Graph, "the graph takes {wanted} inputs, but {given} were given");
        let mut values = SecondaryMap::with_capacity(graph.values.len());
        graph.inputs.iter().zip(inputs).for_each(|(input, &value)| values[input.value] = value.into());
        Ok(Replay { builder, graph, substitution: Cow::default(), is_callers: true, values })
    }

    /// Replaces symbols on the way.
    #[must_use]
    pub fn substituting(self, substitution: &'a Substitution) -> Replay<'a> {
        Replay { substitution: Cow::Borrowed(substitution), ..self }
    }

    /// Has `visit` give the results of each node in turn, and returns the graph's outputs. What it adds to the builder
    /// has the node's origin.
    pub fn run(mut self, mut visit: impl FnMut(&mut Self, &'a Node) -> Result<Values>) -> Result<Values> {
        let outer = self.builder.origin();
        let checks = if self.graph.sizes.local_checks.is_empty() { Vec::new() } else { self.graph.checks_by_node() };
        self.require(checks.first())?;
        let outcome = self.graph.nodes.iter().zip(1..).try_for_each(|(node, next)| {
            let source = node.origin.source.clone().or_else(|| outer.source.clone());
            let within = outer.within.clone().or_else(|| node.origin.within.clone());
            self.builder.set_origin(Origin { source, within });
            let results = visit(&mut self, node).map_err(|error| self.builder.locate(error))?;
            let (name, wanted, given) = (self.graph.op_name(node), node.results.len(), results.len());
            ensure!(wanted == given, Graph, "a rule of `{name}` gave {given} results in place of {wanted}");
            if !node.kind.binds().is_empty() && !results.is_empty() {
                let old = self.graph.result_types(node);
                let sizes = varying_sizes(&self.builder.types_of(&results)?, &old, node.kind.binds());
                self.replace(node.kind.binds(), node.kind.binds().iter().map(|it| sizes.apply(&it.clone().into())));
            }
            for (&old, new) in node.results.iter().zip(results) {
                self.values[old] = new.into();
                self.name(old, new);
            }
            self.require(checks.get(next))?;
            self.solve(node, checks.get(next));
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
            Definition::Size(size) => self.builder.size_value(self.substitution.apply(size)),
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
        let mut operands = self.operands(node).into_iter();
        let mut next = |_: &Value| operands.next().expect("there is a value for each operand");
        let args = node.args.iter().map(|arg| arg.map(&mut next, &mut |size| self.substitution.apply(size))).collect();
        Ok(Some(Call::new(registry, op, args)))
    }

    /// Adds `node` to the builder as it is.
    pub fn copy(&mut self, node: &Node) -> Result<Values> {
        if let Some(call) = self.call(node)? {
            return self.builder.reapply(call);
        }
        let operands = self.operands(node);
        if let Kind::Bind { symbols } = &node.kind {
            let sizes = self.builder.sizes_from(&symbols.iter().map(Symbol::name).collect::<Vec<_>>(), operands[0])?;
            self.replace(symbols, sizes);
            return Ok(Values::new());
        }
        let is_unchanged = self.substitution.is_empty()
            && Arc::ptr_eq(self.builder.registry(), &self.graph.registry)
            && !binds_anywhere(node);
        let kind = if is_unchanged { node.kind.clone() } else { self.rebuilt(node)? };
        self.builder.node(kind, &operands, &node.results.iter().map(|&it| self.type_of(it)).collect::<Vec<_>>())
    }

    /// What `node` does, with the builder's computed symbols in its subgraphs. A transform that walks those, or keeps
    /// them, takes them from here.
    pub fn kind<'n>(&mut self, node: &'n Node) -> Result<Cow<'n, Kind>> {
        let is_unchanged = (self.is_callers && !binds_anywhere(node)) || node.kind.subgraphs().is_empty();
        Ok(if is_unchanged { Cow::Borrowed(&node.kind) } else { Cow::Owned(self.rebuilt(node)?) })
    }

    /// The type of `value`, in terms of the builder's symbols.
    pub fn type_of(&self, value: Value) -> Type {
        self.substitution.apply_to_type(self.graph.type_of(value))
    }

    /// As [`Replay::kind`], for one subgraph of a node.
    pub fn subgraph(&self, inner: &Graph) -> Result<Graph> {
        self.builder.substituted(inner, &self.substitution)
    }

    fn rebuilt(&mut self, node: &Node) -> Result<Kind> {
        let mut kind = node.kind.clone();
        if let Kind::If { varying, .. } | Kind::While { varying, .. } = &mut kind {
            varying.iter_mut().for_each(|symbol| *symbol = self.builder.new_symbol(symbol.name()));
            self.replace(node.kind.binds(), varying.iter().cloned().map(Int::from));
        }
        for inner in kind.subgraphs_mut() {
            *inner = Arc::new(self.subgraph(inner)?);
        }
        Ok(kind)
    }

    fn replace(&mut self, symbols: &[Symbol], sizes: impl IntoIterator<Item = Int>) {
        for (symbol, size) in symbols.iter().zip(sizes) {
            self.is_callers = false;
            self.substitution.to_mut().insert(symbol.clone(), size);
        }
    }

    fn require(&self, checks: Option<&Vec<&Check>>) -> Result<()> {
        checks.into_iter().flatten().try_for_each(|&check| {
            let (left, right) = (self.substitution.apply(&check.left), self.substitution.apply(&check.right));
            self.builder.require(&Check { left, right, ..check.clone() })
        })
    }

    /// Where a check ties a size that `node` binds to earlier ones, uses those from here on. Indices are simpler when
    /// equal sizes are written alike.
    fn solve(&mut self, node: &Node, checks: Option<&Vec<&Check>>) {
        let Kind::Bind { symbols } = &node.kind else { return };
        for check in checks.into_iter().flatten().filter(|check| check.relation == Relation::Equal) {
            let zero = self.substitution.apply(&(&check.left - &check.right));
            let bound: Vec<Int> = symbols.iter().map(|it| self.substitution.apply(&it.clone().into())).collect();
            if let Some((at, size)) = self.builder.solution(&zero, &bound) {
                self.replace(&symbols[at..=at], [size]);
            }
        }
    }

    fn name(&self, old: Value, new: Value) {
        if let Some(name) = &self.graph.values[old].name {
            self.builder.set_name(new, name.clone());
        }
    }
}

/// Whether `node` binds a symbol, or any node inside it does.
fn binds_anywhere(node: &Node) -> bool {
    let inner = node.kind.subgraphs().into_iter().flat_map(|graph| graph.walk()).flat_map(|graph| &graph.nodes);
    [node].into_iter().chain(inner).any(|node| !node.kind.binds().is_empty())
}

/// Copying a whole graph into a builder.
#[easy_ext::ext(Inline)]
impl Builder {
    /// Adds the nodes of `graph`, with `inputs` in place of its inputs, and returns its outputs. The symbols of its
    /// inputs keep their names, and what it assumes of them is left to [`Builder::adopt`].
    pub fn inline(&self, graph: &Graph, inputs: &[Value]) -> Result<Values> {
        Replay::new(self, graph, inputs)?.run(Replay::copy)
    }

    /// A copy of a closed subgraph under `substitution`.
    pub fn substituted(&self, graph: &Graph, substitution: &Substitution) -> Result<Graph> {
        let types: Vec<_> = graph.input_types().iter().map(|ty| substitution.apply_to_type(ty)).collect();
        let copy = |inputs: &[_]| Replay::new(self, graph, inputs)?.substituting(substitution).run(Replay::copy);
        Ok(self.subgraph(&types, copy)?.graph)
    }
}
