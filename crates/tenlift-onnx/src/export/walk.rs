//! The walk over a graph: what is kept whole, and how nodes and control flow are written.

use rustc_hash::FxHashMap;
use tenlift_core::limits::MAX_NESTING;
use tenlift_core::{DType, ErrorKind, Int, IntParts, Result, Symbol, bail, ensure};
use tenlift_graph::internal::*;
use tenlift_graph::{Builder, Call, Definition, Graph, Kind, Node, Type, Value};

use super::sizes::Binding;
use super::{Attribute, Wire, Writer, rewrites, translations};
use crate::file::{proto, tensors};

impl Writer {
    /// The whole of `graph`, and the opsets that it needs.
    pub(super) fn main(&self, graph: &Graph) -> Result<(proto::Graph, Vec<proto::OperatorSet>)> {
        let names =
            graph.inputs().iter().map(|input| &input.name).chain(graph.outputs().iter().map(|output| &output.name));
        self.state.borrow_mut().reserved.extend(names.cloned());
        let inputs =
            graph.inputs().iter().map(|input| self.typed(self.named(input.name.clone()), graph.type_of(input.value)));
        let inputs: Vec<Wire> = inputs.collect();
        let mut outputs = Vec::new();
        for (output, result) in graph.outputs().iter().zip(self.decomposed(graph, &inputs, 0)?) {
            // ONNX has one namespace for inputs and outputs.
            let wire = match graph.inputs().iter().find(|input| input.name == output.name) {
                Some(input) if input.value == output.value => result,
                Some(_) => self.fresh(&output.name),
                None => self.named(output.name.clone()),
            };
            if wire != result {
                self.node("Identity", [self.unless_assumption_breaks(graph, result)?]).define(&[wire]);
            }
            outputs.push(self.typed(wire, graph.type_of(output.value)));
        }
        let name = if graph.name().is_empty() { "main" } else { graph.name() };
        let mut message = self.close(name, &inputs, &outputs);
        let state = self.state.take();
        message.initializer = state.initializers;
        Ok((
            message,
            state.opsets.into_iter().map(|(domain, version)| proto::OperatorSet { domain, version }).collect(),
        ))
    }

    /// Ends the innermost open graph.
    fn close(&self, name: &str, inputs: &[Wire], outputs: &[Wire]) -> proto::Graph {
        let describe = |&wire: &Wire| {
            let Type { dtype, shape } = self.type_of(wire);
            let dimension = |size: &Int| proto::Dimension {
                dim_value: size.as_constant(),
                dim_param: size
                    .as_constant()
                    .is_none()
                    .then(|| size.as_symbol().map_or(size.to_string(), |it| it.name().into())),
            };
            let shape = Some(proto::Shape { dim: shape.iter().map(dimension).collect() });
            let tensor_type = Some(proto::TensorType { elem_type: tensors::dtype_code(dtype), shape });
            proto::ValueInfo { name: self.name(wire), value_type: Some(proto::Type { tensor_type }) }
        };
        let (input, output) = (inputs.iter().map(describe).collect(), outputs.iter().map(describe).collect());
        let node = self.state.borrow_mut().open.pop().unwrap_or_default();
        proto::Graph { name: name.into(), node, input, output, ..Default::default() }
    }

    /// Writes `graph` with every op that no translation takes decomposed. `depth` counts the rewrites that led here.
    fn decomposed(&self, graph: &Graph, inputs: &[Wire], depth: usize) -> Result<Vec<Wire>> {
        let graph = tenlift_transform::decompose(graph, &|graph, node| self.keeps(graph, node))?;
        self.bind_symbols(&graph, inputs);
        self.inline(&graph, inputs, depth)
    }

    /// A primitive is kept whatever becomes of it. For a composite, the translation is tried on a writer of its own.
    fn keeps(&self, graph: &Graph, node: &Node) -> bool {
        let Some(call) = graph.call(node) else { return false };
        if call.definition().decomposition.is_none() || rewrites::find(call.op()).is_some() {
            return true;
        }
        if !self.translations.custom.contains_key(call.name()) && translations::find(call.op()).is_none() {
            return false;
        }
        let trial = Writer::new(self.translations.clone(), self.registry.clone());
        let symbols = graph.sizes_in(node).flat_map(Int::symbols);
        trial.state.borrow_mut().bindings.extend(symbols.map(|symbol| (symbol, Binding::Trial)));
        let operands = call.operands().into_iter().map(|it| trial.typed(trial.fresh("operand"), graph.type_of(it)));
        let (operands, results) = (operands.collect::<Vec<_>>(), graph.result_types(node));
        !matches!(trial.translated(&call.with_operands(&operands), &results), Err(error) if error.kind() == ErrorKind::Unsupported)
    }

    fn inline(&self, graph: &Graph, inputs: &[Wire], depth: usize) -> Result<Vec<Wire>> {
        let mut wires: FxHashMap<Value, Wire> =
            graph.inputs().iter().map(|input| input.value).zip(inputs.iter().copied()).collect();
        let wire = |wires: &mut FxHashMap<Value, Wire>, value: Value| {
            let wire = match (wires.get(&value), &graph.values()[value].definition) {
                (Some(&known), _) => known,
                (None, Definition::Scalar(scalar)) => self.scalar(*scalar),
                (None, Definition::Size(size)) => self.size(size)?,
                (None, Definition::Constant(tensor)) => self.constant(tensor),
                (None, _) => bail!(Internal, "a value is used before it is defined"),
            };
            wires.insert(value, wire);
            Ok(self.typed(wire, graph.type_of(value)))
        };
        for node in graph.nodes() {
            let operands: Vec<Wire> =
                node.operands().into_iter().map(|value| wire(&mut wires, value)).collect::<Result<_>>()?;
            let types = graph.result_types(node);
            let name = graph.op_name(node);
            let results = match (&node.kind, graph.call(node)) {
                (_, Some(call)) => self.call(&call, &operands, &types, depth),
                (Kind::If { then, otherwise, .. }, _) => self.branch(then, otherwise, &operands, depth),
                (Kind::While { condition, body, varying }, _) => {
                    self.repeat(condition, body, varying, &operands, depth)
                }
                (Kind::Bind { symbols }, _) => {
                    self.bind_elements(symbols, operands[0]);
                    continue;
                }
                _ => Err(tenlift_core::error!(Unsupported, "ONNX has no form for it")),
            };
            let results = results.map_err(|error| error.context(format_args!("cannot export `{name}`")))?;
            let (given, needed) = (results.len(), types.len());
            ensure!(given == needed, Graph, "the translation of `{name}` gives {given} results, not {needed}");
            self.bind_varying(node.kind.binds(), &results, &types);
            wires.extend(node.results.iter().copied().zip(results));
        }
        graph.outputs().iter().map(|output| wire(&mut wires, output.value)).collect()
    }

    /// The results of the user's translation, or else of the built-in one.
    fn translated(&self, call: &Call<Wire>, types: &[Type]) -> Result<Vec<Wire>> {
        let custom = self.translations.custom.get(call.name());
        match custom.map(|translation| self.attempt(|| translation(self, call, types))) {
            Some(Err(error)) if error.kind() == ErrorKind::Unsupported => {}
            Some(outcome) => return outcome,
            None => {}
        }
        match translations::find(call.op()) {
            Some(entry) => self.attempt(|| entry.write(self, call, types)),
            None => bail!(Unsupported, "it has no translation to ONNX and no decomposition"),
        }
    }

    /// Takes back the nodes of a translation that turned its call down.
    fn attempt(&self, write: impl FnOnce() -> Result<Vec<Wire>>) -> Result<Vec<Wire>> {
        let nodes = self.state.borrow_mut().innermost().len();
        let sizes = self.state.borrow().sizes.len();
        write().inspect_err(|_| {
            let state = &mut *self.state.borrow_mut();
            state.innermost().truncate(nodes);
            if state.sizes.len() > sizes {
                state.sizes.clear();
            }
        })
    }

    fn call(&self, call: &Call, operands: &[Wire], types: &[Type], depth: usize) -> Result<Vec<Wire>> {
        let rewrite = match (self.translated(&call.with_operands(operands), types), rewrites::find(call.op())) {
            (Err(error), Some(rewrite)) if error.kind() == ErrorKind::Unsupported => rewrite,
            (outcome, _) => return outcome,
        };
        ensure!(depth < MAX_NESTING, Internal, "its rewrite does not end");
        let b = Builder::new("", self.registry.clone());
        let inputs =
            operands.iter().enumerate().map(|(position, &wire)| b.input(&position.to_string(), self.type_of(wire)));
        let result = rewrite(&b, &call.with_operands(&inputs.collect::<Result<Vec<_>>>()?))?;
        b.output("result", b.convert(result, types[0].dtype)?)?;
        self.decomposed(&b.finish()?, operands, depth + 1)
    }

    /// A subgraph with parameters of these types. ONNX needs each output to come from a node of the subgraph itself.
    fn subgraph(&self, types: &[Type], write: impl FnOnce(&[Wire]) -> Result<Vec<Wire>>) -> Result<Attribute> {
        self.state.borrow_mut().open.push(Vec::new());
        let parameters: Vec<Wire> = types.iter().map(|ty| self.typed(self.fresh("parameter"), ty)).collect();
        let own = |result| self.typed(self.op("Identity", [result]), &self.type_of(result));
        let outputs: Vec<Wire> = write(&parameters)?.into_iter().map(own).collect();
        Ok(Attribute::graph(self.close(&self.name(self.fresh("body")), &parameters, &outputs)))
    }

    fn branch(&self, then: &Graph, otherwise: &Graph, operands: &[Wire], depth: usize) -> Result<Vec<Wire>> {
        let body = |graph| self.subgraph(&[], |_| self.inline(graph, &operands[1..], depth));
        let node = self.node("If", [operands[0]]).attribute("then_branch", body(then)?);
        Ok(node.attribute("else_branch", body(otherwise)?).outputs(then.outputs().len()))
    }

    /// A `Loop` tests its condition after each round, so ours is written twice: before the loop, and at the body's end.
    fn repeat(
        &self,
        condition: &Graph,
        body: &Graph,
        varying: &[Symbol],
        operands: &[Wire],
        depth: usize,
    ) -> Result<Vec<Wire>> {
        let (initial, captures) = operands.split_at(body.outputs().len());
        let carried = &body.input_types()[..initial.len()];
        let run = |graph: &Graph, values: &[Wire]| {
            self.bind_varying(varying, values, carried);
            self.inline(graph, &[values, captures].concat(), depth)
        };
        let starts = run(condition, initial)?[0];
        let types = [&[Type::scalar(DType::I64), Type::scalar(DType::Bool)], carried].concat();
        let round = self.subgraph(&types, |parameters| {
            let next = run(body, &parameters[2..])?;
            // The condition gives its inputs the types of the carried values, so it takes copies where those differ.
            let copy = |&wire: &Wire| if varying.is_empty() { wire } else { self.op("Identity", [wire]) };
            Ok([run(condition, &next.iter().map(copy).collect::<Vec<_>>())?, next].concat())
        })?;
        Ok(self
            .node("Loop", [&[self.absent(), starts], initial].concat())
            .attribute("body", round)
            .outputs(initial.len()))
    }
}
