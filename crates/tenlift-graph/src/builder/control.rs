//! Subgraphs, and the nodes that hold them.
//!
//! The nodes of a subgraph are added like any others, and may use any value around them. When it ends they are moved
//! into a graph of their own, and what they used from outside becomes its last inputs.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenlift_core::limits::MAX_NESTING;
use tenlift_core::{Int, Result, Symbol, bail, ensure};

use super::{Builder, check_type};
use crate::internal::*;
use crate::{Arg, Definition, Graph, Input, Kind, Mode, NodeId, Output, Type, Value, ValueData, Values};

/// The name of a size that a branch or a loop decides.
const VARYING: &str = "length";

/// A subgraph that has been begun and not yet ended.
pub(super) struct OpenSubgraph {
    first_node: usize,
    first_value: usize,
    first_check: usize,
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
    /// The results of `then` if `condition` holds, and else those of `otherwise`. Only one of them runs. Their shapes
    /// must be the same, but for computed sizes.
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
        self.while_loop_varying(initial, &[], condition, body)
    }

    /// As [`Builder::if_else`], for results whose sizes may differ. Each size that does becomes a computed one.
    pub fn if_else_varying(
        &self,
        condition: Value,
        then: impl FnOnce() -> Result<Values>,
        otherwise: impl FnOnce() -> Result<Values>,
    ) -> Result<Values> {
        self.join(condition, [self.subgraph(&[], |_| then())?, self.subgraph(&[], |_| otherwise())?], |_| true)
    }

    /// As [`Builder::while_loop`], where the body may change the sizes of some `axes`. Each is given as the position of
    /// a carried value and an axis of it, and has a computed size in the loop and after it.
    pub fn while_loop_varying(
        &self,
        initial: &[Value],
        axes: &[(usize, usize)],
        condition: impl FnOnce(&[Value]) -> Result<Value>,
        body: impl FnOnce(&[Value]) -> Result<Values>,
    ) -> Result<Values> {
        let (mut types, mut varying) = (self.types_of(initial)?, Vec::new());
        for &(position, axis) in axes {
            let Some(size) = types.get_mut(position).and_then(|ty| ty.shape.get_mut(axis)) else {
                bail!(Graph, "while: there is no axis {axis} of a carried value {position}");
            };
            varying.push(self.new_symbol(VARYING));
            *size = varying[varying.len() - 1].clone().into();
        }
        let condition = self.subgraph(&types, |carried| Ok([condition(carried)?].into_iter().collect()))?;
        self.while_node(initial, condition, self.subgraph(&types, body)?, varying)
    }

    /// An `if` in which the sizes that differ between the branches vary, if `may_vary` accepts one of the two.
    fn join(&self, condition: Value, branches: [Closure; 2], may_vary: fn(&Int) -> bool) -> Result<Values> {
        let (mut types, others) = (branches[0].graph.output_types(), branches[1].graph.output_types());
        let mut varying: Vec<([Int; 2], Symbol)> = Vec::new();
        for (ty, other) in types.iter_mut().zip(others).filter(|(ty, other)| ty.rank() == other.rank()) {
            for (size, other) in ty.shape.iter_mut().zip(other.shape) {
                let both = [size.clone(), other];
                if both[0] != both[1] && both.iter().any(may_vary) {
                    let position = varying.iter().position(|known| known.0 == both).unwrap_or_else(|| {
                        varying.push((both, self.new_symbol(VARYING)));
                        varying.len() - 1
                    });
                    *size = varying[position].1.clone().into();
                }
            }
        }
        self.varying_if_node(condition, branches, varying.into_iter().map(|it| it.1).collect(), &types)
    }

    /// Calls the host's function of this name. It is dropped if it has results and none is used.
    pub fn host_call(&self, function: &str, operands: &[Value], results: &[Type]) -> Result<Values> {
        self.node(Kind::Host { function: function.into() }, operands, results)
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
        let state = &mut *self.state.borrow_mut();
        let first_check = state.graph.sizes.local_checks.len();
        state.open.push(OpenSubgraph { first_node, first_value, first_check, parameters: parameters.clone() });
        state.known.push(Default::default());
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
        state.known.pop();
        graph.sizes.local_checks = outer.sizes.local_checks.split_off(subgraph.first_check);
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
        self.join(condition, [then, otherwise], Int::is_computed)
    }

    /// An `if` whose results are of these types, in which the new symbols `varying` stand for the branch's sizes.
    pub fn varying_if_node(
        &self,
        condition: Value,
        branches: [Closure; 2],
        varying: Vec<Symbol>,
        types: &[Type],
    ) -> Result<Values> {
        let ([then, otherwise], captures) = self.share_captures(branches);
        self.node(Kind::If { then, otherwise, varying }, &[&[condition], &captures[..]].concat(), types)
    }

    /// As [`Builder::while_loop`], for finished subgraphs whose parameters are the carried values. The new symbols
    /// `varying` are sizes of those.
    pub fn while_node(
        &self,
        initial: &[Value],
        condition: Closure,
        body: Closure,
        varying: Vec<Symbol>,
    ) -> Result<Values> {
        let (carried, given) = (initial.len(), body.graph.outputs.len());
        ensure!(carried == given, Graph, "while: {carried} values are carried, but the body gives {given}");
        let ([condition, body], captures) = self.share_captures([condition, body]);
        self.node(Kind::While { condition, body, varying }, &[initial, &captures].concat(), &[])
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

    /// Adds a node that is not an op's. `declared` gives the result types of a host call or an `if`.
    pub fn node(&self, mut kind: Kind, operands: &[Value], declared: &[Type]) -> Result<Values> {
        let types = self.types_of(operands).and_then(|types| {
            let first = operands.first().and_then(|&first| self.as_size(first));
            self.node_types(&mut kind, &types, declared, first)
        });
        let types = types.map_err(|error| self.locate(error))?;
        self.push(kind, operands.iter().map(Arg::from).collect(), types)
    }
}
