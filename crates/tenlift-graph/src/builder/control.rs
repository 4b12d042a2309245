//! Subgraphs, and the nodes that hold them.
//!
//! The nodes of a subgraph are added like any others, and may use any value around them. When it ends they are moved
//! into a graph of their own, and what they used from outside becomes its last inputs.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenlift_core::limits::MAX_NESTING;
use tenlift_core::{DType, Int, Result, bail, ensure};

use super::{Builder, check_type};
use crate::internal::*;
use crate::{Arg, Definition, Graph, Input, Kind, Mode, NodeId, Output, Type, Value, ValueData, Values};

/// A subgraph that has been begun and not yet ended.
pub(super) struct OpenSubgraph {
    first_node: usize,
    first_value: usize,
    parameters: Values,
}

/// A subgraph with the values that it uses from outside.
#[derive(Clone, Debug)]
pub struct Closure {
    /// It takes its parameters, and then the captures.
    pub graph: Graph,
    /// The values from outside.
    pub captures: Vec<Value>,
}

impl Closure {
    fn parameter_count(&self) -> usize {
        self.graph.inputs.len() - self.captures.len()
    }
}

impl Builder {
    /// The results of `then` if `condition` holds, and else those of `otherwise`. Only one of them runs.
    pub fn if_else(
        &self,
        condition: Value,
        then: impl FnOnce() -> Result<Values>,
        otherwise: impl FnOnce() -> Result<Values>,
    ) -> Result<Values> {
        self.if_node(condition, self.subgraph(&[], |_| then())?, self.subgraph(&[], |_| otherwise())?)
    }

    /// Replaces the values, at first `initial`, with `body`'s results for as long as `condition` holds of them.
    pub fn while_loop(
        &self,
        initial: &[Value],
        condition: impl FnOnce(&[Value]) -> Result<Value>,
        body: impl FnOnce(&[Value]) -> Result<Values>,
    ) -> Result<Values> {
        let types = self.types_of(initial)?;
        let condition = self.subgraph(&types, |carried| Ok([condition(carried)?].into_iter().collect()))?;
        self.while_node(initial, condition, self.subgraph(&types, body)?)
    }

    /// Calls the host's function of this name. It is dropped if it has results and none is used.
    pub fn host_call(&self, function: &str, operands: &[Value], results: &[Type]) -> Result<Values> {
        self.node(Kind::Host { function: function.into() }, operands, results)
    }

    fn node_types(&self, kind: &Kind, operands: &[Type], declared: &[Type]) -> Result<Vec<Type>> {
        let truth = [Type::scalar(DType::Bool)];
        Ok(match kind {
            Kind::Op(op) => bail!(Internal, "`{}` must be applied as an op", self.registry[*op].name),
            Kind::Host { .. } => declared.to_vec(),
            Kind::If { then, otherwise } => {
                let (condition, rest) = operands.split_at(operands.len().min(1));
                self.agree("if: the condition", condition, &truth)?;
                self.agree("if: the first branch's inputs", &then.input_types(), rest)?;
                self.agree("if: the second branch's inputs", &otherwise.input_types(), rest)?;
                self.agree("if: the second branch's results", &otherwise.output_types(), &then.output_types())?;
                then.output_types()
            }
            Kind::While { condition, body } => {
                let carried = &operands[..body.outputs.len().min(operands.len())];
                self.agree("while: the condition's inputs", &condition.input_types(), operands)?;
                self.agree("while: the condition", &condition.output_types(), &truth)?;
                self.agree("while: the body's inputs", &body.input_types(), operands)?;
                self.agree("while: the body's results", &body.output_types(), carried)?;
                carried.to_vec()
            }
            Kind::Map { body, batched } => {
                let first = operands.iter().zip(batched).find(|(_, batched)| **batched);
                let size = first.and_then(|(ty, _)| ty.shape.first()).filter(|_| batched.len() == body.inputs.len());
                let Some(size) = size else { bail!(Graph, "map: each input needs a flag, and one an axis to map") };
                let lift = |ty: Type| Type::new(ty.dtype, [size].into_iter().chain(&ty.shape));
                let inputs = body.input_types().into_iter().zip(batched);
                let inputs: Vec<Type> = inputs.map(|(ty, &batched)| if batched { lift(ty) } else { ty }).collect();
                self.agree("map: the operands", operands, &inputs)?;
                body.output_types().into_iter().map(lift).collect()
            }
            Kind::Custom { body, rule, mode, explicit } => {
                let (results, explicit) = (body.output_types(), &operands[..operands.len().min(*explicit)]);
                let (from, to) = if *mode == Mode::Forward { (explicit, &*results) } else { (&*results, explicit) };
                self.agree("the inputs of a function with a custom derivative", &body.input_types(), operands)?;
                self.agree("a custom derivative's inputs", &rule.input_types(), &[operands, &results, from].concat())?;
                self.agree("a custom derivative's results", &rule.output_types(), to)?;
                results
            }
            Kind::Adjoint { body } => {
                let (mut fixed, linear) = (body.input_types(), body.output_types());
                let results = fixed.split_off(operands.len().saturating_sub(linear.len()).min(fixed.len()));
                self.agree("adjoint: the operands", operands, &[fixed, linear].concat())?;
                results
            }
        })
    }

    fn agree(&self, what: &str, found: &[Type], wanted: &[Type]) -> Result<()> {
        let same = |(a, b): (&Type, &Type)| a.dtype == b.dtype && self.require_same_shape(&a.shape, &b.shape).is_ok();
        let list = |types: &[Type]| types.iter().map(Type::to_string).collect::<Vec<_>>().join(", ");
        let agree = found.len() == wanted.len() && found.iter().zip(wanted).all(same);
        ensure!(agree, Graph, "{what} must be ({}), not ({})", list(wanted), list(found));
        Ok(())
    }

    /// Makes both subgraphs take everything that either captures.
    fn share_captures(&self, closures: [Closure; 2]) -> ([Arc<Graph>; 2], Vec<Value>) {
        let mut all: Vec<Value> = closures.iter().flat_map(|closure| &closure.captures).copied().collect();
        all.sort();
        all.dedup();
        let graphs = closures.map(|closure| {
            let parameters = closure.parameter_count();
            let Closure { mut graph, captures } = closure;
            let mut own: FxHashMap<Value, Input> =
                captures.into_iter().zip(graph.inputs.split_off(parameters)).collect();
            for capture in &all {
                let input = own.remove(capture).unwrap_or_else(|| {
                    let data = ValueData { ty: self.type_of(*capture), definition: Definition::Input, name: None };
                    Input { name: String::new(), value: graph.values.push(data), binds: None }
                });
                graph.inputs.push(input);
            }
            Arc::new(graph)
        });
        (graphs, all)
    }
}

/// Building subgraphs one step at a time, as a tracer or a transform must.
#[easy_ext::ext(Subgraphs)]
impl Builder {
    /// Begins a subgraph, and returns its parameters.
    pub fn begin_subgraph(&self, parameters: &[Type]) -> Result<Values> {
        let depth = self.state.borrow().open.len();
        ensure!(depth < MAX_NESTING, Limit, "subgraphs are nested more than {MAX_NESTING} deep");
        parameters.iter().try_for_each(check_type)?;
        let (first_node, first_value) = self.inspect(|graph| (graph.nodes.len(), graph.values.len()));
        let parameters: Values = parameters.iter().map(|ty| self.define(ty.clone(), Definition::Input)).collect();
        self.state.borrow_mut().open.push(OpenSubgraph { first_node, first_value, parameters: parameters.clone() });
        Ok(parameters)
    }

    /// Ends the innermost subgraph, even if this fails. Its values can no longer be used, but for constants.
    pub fn end_subgraph(&self, results: &[Value]) -> Result<Closure> {
        let usable = results.iter().try_for_each(|&result| self.check_usable(result));
        let results = if usable.is_ok() { results } else { &[] };
        let state = &mut *self.state.borrow_mut();
        let Some(subgraph) = state.open.pop() else { bail!(Graph, "there is no subgraph to end") };
        let outer = &mut state.graph;
        let mut nodes = outer.nodes.split_off(subgraph.first_node);
        let mut graph = Graph::empty("", self.registry.clone());
        let (mut moved, mut captures) = (FxHashMap::default(), Vec::new());
        let mut inner = |&value: &Value| {
            *moved.entry(value).or_insert_with(|| {
                let mut data = outer.values[value].clone();
                let captured = (value.as_u32() as usize) < subgraph.first_value && !data.definition.is_constant();
                match &mut data.definition {
                    _ if captured => data.definition = Definition::Input,
                    Definition::Result(node) => *node = NodeId::from_u32(node.as_u32() - subgraph.first_node as u32),
                    _ => {}
                }
                captures.extend(captured.then_some(value));
                let is_input = matches!(data.definition, Definition::Input);
                let new = graph.values.push(data);
                graph.inputs.extend(is_input.then(|| Input { name: String::new(), value: new, binds: None }));
                new
            })
        };
        for parameter in &subgraph.parameters {
            inner(parameter);
        }
        for node in &mut nodes {
            node.args.iter_mut().for_each(|arg| *arg = arg.map(&mut inner, &mut Int::clone));
            node.results.iter_mut().for_each(|result| *result = inner(result));
        }
        graph.outputs = results.iter().map(|result| Output { name: String::new(), value: inner(result) }).collect();
        graph.nodes = nodes;
        for data in outer.values.values_mut().skip(subgraph.first_value).filter(|data| !data.definition.is_constant()) {
            data.definition = Definition::Placeholder;
        }
        usable.map(|()| Closure { graph, captures })
    }

    /// The subgraph that `build` makes from parameters of these types.
    pub fn subgraph(&self, parameters: &[Type], build: impl FnOnce(&[Value]) -> Result<Values>) -> Result<Closure> {
        let results = build(&self.begin_subgraph(parameters)?);
        let closure = self.end_subgraph(results.as_deref().unwrap_or(&[]));
        results.and(closure)
    }

    /// As [`Builder::if_else`], for finished subgraphs that have no parameters.
    pub fn if_node(&self, condition: Value, then: Closure, otherwise: Closure) -> Result<Values> {
        let ([then, otherwise], captures) = self.share_captures([then, otherwise]);
        self.node(Kind::If { then, otherwise }, &[&[condition], &captures[..]].concat(), &[])
    }

    /// As [`Builder::while_loop`], for finished subgraphs whose parameters are the carried values.
    pub fn while_node(&self, initial: &[Value], condition: Closure, body: Closure) -> Result<Values> {
        let (carried, given) = (initial.len(), body.graph.outputs.len());
        ensure!(carried == given, Graph, "while: {carried} values are carried, but the body gives {given}");
        let ([condition, body], captures) = self.share_captures([condition, body]);
        self.node(Kind::While { condition, body }, &[initial, &captures].concat(), &[])
    }

    /// `body` on `operands`, with a derivative of its own. The parameters of `rule` are the operands, the results,
    /// and a tangent for each operand or a cotangent for each result.
    pub fn custom_node(&self, operands: &[Value], body: Closure, rule: Closure, mode: Mode) -> Result<Values> {
        let (explicit, parameters) = (operands.len(), rule.parameter_count());
        ensure!(parameters >= explicit, Graph, "a custom derivative must take the {explicit} operands first");
        let ([body, mut rule], captures) = self.share_captures([body, rule]);
        Arc::make_mut(&mut rule).inputs[explicit..].rotate_left(parameters - explicit);
        self.node(Kind::Custom { body, rule, mode, explicit }, &[operands, &captures].concat(), &[])
    }

    /// The types of `values`, which must be usable.
    pub fn types_of(&self, values: &[Value]) -> Result<Vec<Type>> {
        values.iter().map(|&value| self.check_usable(value).map(|()| self.type_of(value))).collect()
    }

    /// Adds a node that is not an op's. `declared` gives the result types of a host call.
    pub fn node(&self, kind: Kind, operands: &[Value], declared: &[Type]) -> Result<Values> {
        let types = self.types_of(operands).and_then(|operands| self.node_types(&kind, &operands, declared));
        let types = types.map_err(|error| self.locate(error))?;
        self.push(kind, operands.iter().map(Arg::from).collect(), types)
    }
}
