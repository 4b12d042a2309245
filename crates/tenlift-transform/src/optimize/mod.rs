//! Decomposition for a target, with folding, rewrites and CSE in the same walk, and DCE after it.

mod fold;
mod in_place;
mod simplify;
mod symbols;

use std::sync::Arc;

use tenlift_core::{Result, bail};
use tenlift_graph::internal::*;
use tenlift_graph::{Builder, Closure, Graph, Kind, Node, Registry, Replay, Scan, Substitution, Value, Values};

use crate::batch::map_leading;
use crate::complex::{known_part, must_split};
use crate::derive::REVERSE_ONLY;
use crate::expand::Nesting;
use crate::lower::is_small_loop;
use crate::scan::expand_scan_in_pairs;
use simplify::Simplifier;
pub use symbols::specialize;
pub(crate) use symbols::unified;

/// The graph in terms of the ops that `registry` can lower, simplified.
///
/// Sizes that must be equal become one symbol, and so do sizes that are broadcast together: the result serves the calls
/// for which its `sizes.test` finds nothing to specialise. Its inputs are those of `graph`.
pub fn optimize(graph: &Graph, registry: &Arc<Registry>) -> Result<Graph> {
    optimize_in_place(graph, registry, &[])
}

/// As [`optimize`], for calls in which each of these inputs is the very array of an output.
pub fn optimize_in_place(graph: &Graph, registry: &Arc<Registry>, in_place: &[(usize, usize)]) -> Result<Graph> {
    let b = Builder::new(graph.name(), registry.clone());
    b.be_optimistic();
    let mut substitution = Substitution::default();
    b.adopt(graph.sizes(), &mut substitution)?;
    let mut substitution = b.inspect(|built| symbols::unify(built.sizes(), graph.sizes(), &substitution));
    let mut live = pruned(graph);
    in_place.iter().try_for_each(|&pair| in_place::keep_sizes(&b, &mut live, pair, &mut substitution))?;
    let keep = |graph: &Graph, node: &Node| registry.get(graph.op_name(node)).is_ok_and(|op| op.lowering.is_some());
    let mut inputs = Vec::new();
    for input in graph.inputs() {
        let ty = graph.type_of(input.value);
        let value = b.bound_input(&input.name, ty.clone(), input.binds.clone())?;
        inputs.push(tenlift_ops::expanded(&b, value, &substitution.apply_to_type(ty).shape)?);
    }
    let zeroing =
        |pair: &(usize, usize)| Some((inputs[pair.0], in_place::zeroing(&live, live.outputs()[pair.1].value)?));
    let updated = in_place.iter().filter_map(zeroing).collect();
    let walk = Walk { b: &b, keep: &keep, simplifier: Some(Simplifier::default()), substitution, updated };
    let outputs = walk.graph(Nesting::default(), &live, &inputs)?;
    let mut optimized = finish(b, graph, &outputs)?;
    optimized.name_values();
    Ok(optimized)
}

/// The graph in terms of `if`, `while`, computed sizes, host calls and the ops whose nodes `keep` accepts.
pub fn decompose(graph: &Graph, keep: &dyn Fn(&Graph, &Node) -> bool) -> Result<Graph> {
    let (b, inputs) = crate::whole::start(graph, graph.name())?;
    let walk = Walk { b: &b, keep, simplifier: None, substitution: Substitution::default(), updated: Vec::new() };
    let outputs = walk.graph(Nesting::default(), &pruned(graph), &inputs)?;
    finish(b, graph, &outputs)
}

fn pruned(graph: &Graph) -> Graph {
    let mut graph = graph.clone();
    graph.prune();
    graph
}

/// Ends a graph that has the outputs of `original`.
fn finish(b: Builder, original: &Graph, outputs: &[Value]) -> Result<Graph> {
    original.outputs().iter().zip(outputs).try_for_each(|(output, &value)| b.output(&output.name, value))?;
    crate::whole::finish(b)
}

/// Whether `graph` is a `while`, or a map of such a graph.
fn is_one_loop(graph: &Graph) -> bool {
    match graph.nodes() {
        [Node { kind: Kind::Map { body, .. }, .. }] => is_one_loop(body),
        nodes => matches!(nodes, [Node { kind: Kind::While { .. }, .. }]),
    }
}

struct Walk<'a> {
    b: &'a Builder,
    keep: &'a dyn Fn(&Graph, &Node) -> bool,
    simplifier: Option<Simplifier>,
    /// Applying it twice changes nothing more, so it does no harm in decompositions.
    substitution: Substitution,
    /// Inputs that are updated in place, each with the node that would otherwise zero its unused elements.
    updated: Vec<(Value, &'a Node)>,
}

impl Walk<'_> {
    fn graph(&self, nesting: Nesting<'_>, graph: &Graph, inputs: &[Value]) -> Result<Values> {
        let replay = Replay::new(self.b, graph, inputs)?.substituting(&self.substitution);
        replay.run(|replay, node| self.node(nesting, replay, graph, node))
    }

    /// Whether a node is to be lowered as it is, into one nest.
    fn is_small_loop(&self, kind: &Kind, operands: &[Value]) -> Result<bool> {
        Ok(self.simplifier.is_some() && is_small_loop(kind, &self.b.types_of(operands)?))
    }

    fn node(&self, nesting: Nesting<'_>, replay: &mut Replay<'_>, graph: &Graph, node: &Node) -> Result<Values> {
        let b = self.b;
        if let Some(call) = replay.call(node)? {
            if let Some(part) = known_part(b, &call)? {
                return Ok(Values::from_slice(&[part]));
            }
            let splits = must_split(b, &call);
            return match &self.simplifier {
                _ if self.updated.iter().any(|it| std::ptr::eq(it.1, node) && it.0 == call.operand(0)) => {
                    Ok(Values::from_slice(&[call.operand(0)]))
                }
                _ if splits || !(self.keep)(graph, node) => {
                    if !splits && call.definition().decomposition.is_none() {
                        let within = b.origin().within.map(|op| format!(", which `{op}` needs,")).unwrap_or_default();
                        bail!(Unsupported, "`{}`{within} is not supported here, and has no decomposition", call.name());
                    }
                    nesting.expand(b, &call, &[], |nesting, graph, inputs| self.graph(nesting, graph, inputs))
                }
                Some(simplifier) => simplifier.apply(b, call),
                None => b.reapply(call),
            };
        }
        let operands = replay.operands(node);
        // The branch that is not taken may make no sense at the sizes that are now known.
        if let Kind::If { then, otherwise, .. } = &node.kind
            && let Some(condition) = b.as_scalar(operands[0])
        {
            let taken = replay.subgraph(if condition.to() { then } else { otherwise })?;
            return self.graph(nesting, &taken, &operands[1..]);
        }
        match &*replay.kind(node)? {
            Kind::Op(_) | Kind::Bind { .. } | Kind::Host { .. } => replay.copy(node),
            Kind::If { then, otherwise, varying } => {
                let branch = |graph: &Graph| self.graph(nesting, graph, &operands[1..]);
                let if_else = if varying.is_empty() { Builder::if_else } else { Builder::if_else_varying };
                if_else(b, operands[0], || branch(then), || branch(otherwise))
            }
            Kind::While { condition, body, varying } => {
                let (initial, captures) = operands.split_at(node.results.len());
                let types = if varying.is_empty() { b.types_of(initial)? } else { body.input_types() };
                let closure = |graph: &Graph| {
                    b.subgraph(&types[..initial.len()], |carried| {
                        self.graph(nesting, graph, &[carried, captures].concat())
                    })
                };
                b.while_node(initial, closure(condition)?, closure(body)?, varying.clone())
            }
            Kind::Scan(scan) => {
                let (initial, xs, captures) = scan.split(&operands[1..]);
                let round = |given: &[Value]| self.graph(nesting, &scan.body, &[given, captures].concat());
                let Closure { mut graph, captures } = b.subgraph(&b.round_types(initial, xs)?, round)?;
                graph.prune();
                let scan = Scan { body: Arc::new(graph), ..*scan };
                let (kind, operands) = (Kind::Scan(scan.clone()), [&operands[..1], initial, xs, &captures].concat());
                // With no stacks, nothing bounds how long one kernel would run for.
                if scan.has_stacks() && self.is_small_loop(&kind, &operands)? {
                    return b.node(kind, &operands, &[]);
                }
                if !scan.body.input_types().iter().chain(&scan.body.output_types()).any(|ty| ty.dtype.is_complex()) {
                    return expand_scan_in_pairs(b, &scan, &operands);
                }
                // The slicing and stacking of complex values have yet to be split into parts.
                let rounds = b.subgraph(&[], |_| expand_scan_in_pairs(b, &scan, &operands))?;
                self.graph(nesting, &rounds.graph, &rounds.captures)
            }
            Kind::Custom { body, .. } => self.graph(nesting, body, &operands),
            Kind::Map { body, batched } => {
                let body = b.substituted(body, &self.substitution)?;
                if self.simplifier.is_some() && is_one_loop(&body) {
                    let mut member = b.subgraph(&body.input_types(), |given| self.graph(nesting, &body, given))?;
                    member.graph.prune();
                    let (operands, mut batched) = ([&operands[..], &member.captures].concat(), batched.clone());
                    batched.resize(operands.len(), false);
                    let kind = Kind::Map { body: Arc::new(member.graph), batched };
                    if self.is_small_loop(&kind, &operands)? {
                        return b.node(kind, &operands, &[]);
                    }
                }
                let closure = b.subgraph(&[], |_| map_leading(b, &body, &operands, batched, false))?;
                self.graph(nesting, &closure.graph, &closure.captures)
            }
            Kind::Adjoint { .. } => bail!(Unsupported, "{REVERSE_ONLY}"),
        }
    }
}
