//! Forward mode: one walk, which carries a tangent beside each value.

use cranelift_entity::SecondaryMap;
use tenlift_core::{Result, bail, ensure};
use tenlift_graph::internal::*;
use tenlift_graph::{Builder, Call, Derivative, Graph, Kind, Mode, Node, Replay, Tangents, Type, Value, Values};
use tenlift_ops::{Ops, expanded};

use super::{REVERSE_ONLY, chosen, spread};
use crate::batch::map_leading;
use crate::expand::Nesting;
use crate::tensors::{or_zeros, zero_filled};

pub(super) struct Forward<'a> {
    pub(super) b: &'a Builder,
    /// Whether the result is to be transposed, so that no node but a scan may give both a value and a tangent.
    pub(super) separate: bool,
    pub(super) nesting: Nesting<'a>,
}

pub(super) type Dual = (Values, Tangents);

impl Forward<'_> {
    pub(super) fn graph(&self, graph: &Graph, primals: &[Value], given: &[Option<Value>]) -> Result<Dual> {
        let mut tangents: SecondaryMap<Value, Option<Value>> = SecondaryMap::new();
        graph.inputs().iter().zip(given).for_each(|(input, &tangent)| tangents[input.value] = tangent);
        let outputs = Replay::new(self.b, graph, primals)?.run(|replay, node| {
            let given: Tangents = node.operands().into_iter().map(|operand| tangents[operand]).collect();
            let floats: Vec<bool> =
                node.results.iter().map(|&result| graph.type_of(result).dtype.is_inexact()).collect();
            if given.iter().all(Option::is_none) || !floats.contains(&true) {
                return replay.copy(node);
            }
            let (results, found) = match replay.call(node)? {
                Some(call) => self.op(call, &given)?,
                None => self.structure(replay, node, &given, &floats)?,
            };
            let (name, wanted) = (graph.op_name(node), results.len());
            ensure!(
                found.len() == wanted,
                Graph,
                "the derivative of `{name}` gave {} tangents, not {wanted}",
                found.len()
            );
            for ((&old, &result), tangent) in node.results.iter().zip(&results).zip(found) {
                let ty = self.b.type_of(result);
                if let Some(tangent) = tangent.filter(|_| ty.dtype.is_inexact()) {
                    self.b.check_usable(tangent)?;
                    tangents[old] = Some(expanded(self.b, self.b.convert(tangent, ty.dtype)?, &ty.shape)?);
                }
            }
            Ok(results)
        })?;
        Ok((outputs, graph.outputs().iter().map(|output| tangents[output.value]).collect()))
    }

    fn op(&self, call: Call, given: &[Option<Value>]) -> Result<Dual> {
        let (b, operands) = (self.b, call.operands());
        let Some(derivative) = call.definition().derivative.clone() else {
            ensure!(call.definition().decomposition.is_some(), Unsupported, "`{}` has no derivative", call.name());
            let stand_ins: Vec<_> =
                operands.iter().zip(given).map(|(&operand, tangent)| tangent.map(|_| b.type_of(operand))).collect();
            let given: Tangents = given.iter().copied().filter(Option::is_some).collect();
            let (results, tangents) = self.nesting.expand(b, &call, &stand_ins, |nesting, graph, inputs| {
                Forward { nesting, ..*self }.graph(graph, inputs, &given)
            })?;
            // An op with a lowering still computes its own value.
            return Ok((if call.definition().lowering.is_some() { b.reapply(call)? } else { results }, tangents));
        };
        let results = b.reapply(call.clone())?;
        let call = call.with_results(results);
        let tangents = match derivative {
            Derivative::Zero => vec![None; call.results().len()],
            Derivative::Rule(rule) => rule(b, &call, given)?,
            Derivative::Linear => {
                let replace = |(&operand, &tangent): (&Value, &Option<Value>)| match b.type_of(operand) {
                    ty if ty.dtype.is_inexact() => or_zeros(b, tangent, &ty),
                    _ => Ok(operand),
                };
                let operands = operands.iter().zip(given).map(replace).collect::<Result<Values>>()?;
                b.reapply(call.with_operands(&operands))?.into_iter().map(Some).collect()
            }
            Derivative::Multilinear => {
                let mut sums = vec![None; call.results().len()];
                for (position, tangent) in given.iter().enumerate() {
                    let Some(tangent) = *tangent else { continue };
                    let mut operands = operands.clone();
                    operands[position] = tangent;
                    for (sum, term) in sums.iter_mut().zip(b.reapply(call.with_operands(&operands))?) {
                        *sum = Some(sum.map_or(Ok(term), |sum: Value| b.add(sum, term))?);
                    }
                }
                sums
            }
            _ => bail!(Internal, "`{}` has an unknown kind of derivative", call.name()),
        };
        Ok((call.results().into(), tangents))
    }

    /// The outputs of `graph`, followed by the tangents of those that are `wanted`.
    fn joint(&self, graph: &Graph, primals: &[Value], given: &[Option<Value>], wanted: &[bool]) -> Result<Values> {
        let (mut outputs, tangents) = self.graph(graph, primals, given)?;
        outputs.extend(zero_filled(self.b, &chosen(wanted, &tangents), &chosen(wanted, &outputs))?);
        Ok(outputs)
    }

    fn structure(
        &self,
        replay: &mut Replay<'_>,
        node: &Node,
        given: &[Option<Value>],
        floats: &[bool],
    ) -> Result<Dual> {
        let (b, operands, count) = (self.b, replay.operands(node), floats.len());
        let (mut joint, present) = match &*replay.kind(node)? {
            // The tangents must have the very sizes that the results have, so those come first, from an `if` of their own.
            Kind::If { then, otherwise, varying } if !varying.is_empty() => {
                let results = replay.copy(node)?;
                let branch = |graph: &Graph| {
                    let joint = self.joint(graph, &operands[1..], &given[1..], floats)?;
                    let tangents = joint[count..].iter().zip(chosen(floats, &results));
                    tangents.map(|(&tangent, result)| expanded(b, tangent, &b.shape(result))).collect()
                };
                let tangents = b.if_else(operands[0], || branch(then), || branch(otherwise))?;
                return Ok((results, spread(floats, tangents)));
            }
            Kind::If { then, otherwise, .. } => {
                let branch = |graph: &Graph| self.joint(graph, &operands[1..], &given[1..], floats);
                (b.if_else(operands[0], || branch(then), || branch(otherwise))?, floats.to_vec())
            }
            Kind::While { varying, .. } if !varying.is_empty() => {
                bail!(Unsupported, "a `while` whose values change their sizes has no derivative")
            }
            Kind::While { condition, body, .. } => self.repeat(condition, body, &operands, given)?,
            Kind::Scan(scan) => return self.scan(scan, &operands, given),
            Kind::Map { body, batched } => return self.map(body, batched, &operands, given),
            Kind::Custom { rule, mode, explicit, .. } => {
                let captured = given[*explicit..].iter().any(Option::is_some);
                ensure!(
                    !captured,
                    Unsupported,
                    "a function with a custom derivative must take as an argument all that is differentiated"
                );
                let results = replay.copy(node)?;
                let inputs = [&operands[..], &results, &zero_filled(b, given, &operands[..*explicit])?].concat();
                let tangents = match mode {
                    Mode::Forward => b.inline(rule, &inputs)?,
                    Mode::Reverse if self.separate => b.node(Kind::Adjoint { body: rule.clone() }, &inputs, &[])?,
                    Mode::Reverse => bail!(Unsupported, "{REVERSE_ONLY}"),
                };
                return Ok((results, tangents.into_iter().map(Some).collect()));
            }
            Kind::Host { function } => {
                bail!(
                    Unsupported,
                    "the host function `{function}` has no derivative: give it one, or stop the gradient before it"
                )
            }
            Kind::Op(_) | Kind::Bind { .. } | Kind::Adjoint { .. } => bail!(Unsupported, "{REVERSE_ONLY}"),
        };
        let tangents = spread(&present, joint.drain(count..));
        Ok((if self.separate { replay.copy(node)? } else { joint }, tangents))
    }

    /// One loop that carries the values and then their tangents, and which values have one.
    fn repeat(
        &self,
        condition: &Graph,
        body: &Graph,
        operands: &[Value],
        given: &[Option<Value>],
    ) -> Result<(Values, Vec<bool>)> {
        let (b, count, mut given) = (self.b, body.outputs().len(), given.to_vec());
        loop {
            let mut gained = Vec::new();
            b.subgraph(&[], |_| {
                let (_, next) = self.graph(body, operands, &given)?;
                gained.extend((0..count).filter(|&carried| given[carried].is_none() && next[carried].is_some()));
                Ok(Values::new())
            })?;
            if gained.is_empty() {
                break;
            }
            for carried in gained {
                given[carried] = Some(crate::zeros(b, &b.type_of(operands[carried]))?);
            }
        }
        let present: Vec<bool> = given[..count].iter().map(Option::is_some).collect();
        let initial: Values = operands[..count].iter().chain(given[..count].iter().flatten()).copied().collect();
        let primals = |carried: &[Value]| [&carried[..count], &operands[count..]].concat();
        let step = |carried: &[Value]| {
            let tangents = [&spread(&present, carried[count..].iter().copied()), &given[count..]].concat();
            self.joint(body, &primals(carried), &tangents, &present)
        };
        Ok((b.while_loop(&initial, |carried| Ok(b.inline(condition, &primals(carried))?[0]), step)?, present))
    }

    /// The derivative of a map is the map of the derivative.
    fn map(&self, body: &Graph, batched: &[bool], operands: &[Value], given: &[Option<Value>]) -> Result<Dual> {
        let (b, count) = (self.b, operands.len());
        let present: Vec<bool> = given.iter().map(Option::is_some).collect();
        let types: Vec<Type> = [body.input_types(), chosen(&present, &body.input_types())].concat();
        let mut found = Vec::new();
        let derivative = b.subgraph(&types, |inputs| {
            let (outputs, tangents) =
                self.graph(body, &inputs[..count], &spread(&present, inputs[count..].iter().copied()))?;
            found = tangents.iter().map(Option::is_some).collect();
            Ok(outputs.into_iter().chain(tangents.into_iter().flatten()).collect())
        })?;
        let inputs: Values = operands.iter().chain(given.iter().flatten()).copied().collect();
        let mut results =
            map_leading(b, &derivative.graph, &inputs, &[batched, &chosen(&present, batched)].concat(), true)?;
        let tangents = spread(&found, results.drain(found.len()..));
        Ok((results, tangents))
    }
}
