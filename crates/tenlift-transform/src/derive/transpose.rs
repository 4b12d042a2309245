//! Transposition. A walk forward adds the nodes that no linear input reaches, and puts the others on a tape, with
//! placeholders for their linear operands. A walk back along the tape then applies each one's transpose.

use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::{Result, bail, ensure};
use tenlift_graph::internal::*;
use tenlift_graph::{Builder, Call, Derivative, Graph, Kind, Origin, Replay, Tangents, Type, Value, Values};
use tenlift_ops::{Ops, op, reshaped};

use super::scan::transpose_scan;
use super::{chosen, inverted, spread};
use crate::batch::map_leading;
use crate::expand::Nesting;
use crate::tensors::{sum_to, zero_filled};

#[derive(Clone, Default)]
pub(super) struct Tape {
    entries: Vec<Entry>,
    linear: FxHashSet<Value>,
}

#[derive(Clone)]
struct Entry {
    kind: Kind,
    call: Option<Call>,
    operands: Values,
    results: Values,
    origin: Origin,
}

impl Tape {
    /// A new linear value.
    pub(super) fn variable(&mut self, b: &Builder, ty: Type) -> Value {
        let value = b.placeholder(ty);
        self.linear.insert(value);
        value
    }

    /// The inputs of `graph`: a new variable for each that is `linear`, and `fixed` for the others.
    pub(super) fn inputs(&mut self, b: &Builder, graph: &Graph, fixed: &[Value], linear: &[bool]) -> Vec<Value> {
        let inputs = spread(&inverted(linear), fixed.iter().copied()).into_iter().zip(graph.input_types());
        inputs.map(|(fixed, ty)| fixed.unwrap_or_else(|| self.variable(b, ty))).collect()
    }

    /// Puts a node on the tape, and returns its results.
    pub(super) fn push(
        &mut self,
        b: &Builder,
        kind: Kind,
        call: Option<Call>,
        operands: Values,
        types: Vec<Type>,
    ) -> Values {
        let results: Values = types.into_iter().map(|ty| self.variable(b, ty)).collect();
        self.entries.push(Entry { kind, call, operands, results: results.clone(), origin: b.origin() });
        results
    }

    pub(super) fn flags(&self, values: &[Value]) -> Vec<bool> {
        values.iter().map(|value| self.linear.contains(value)).collect()
    }

    /// Walks `graph` forward, and returns its outputs.
    pub(super) fn record(
        &mut self,
        b: &Builder,
        nesting: Nesting<'_>,
        graph: &Graph,
        inputs: &[Value],
    ) -> Result<Values> {
        Replay::new(b, graph, inputs)?.run(|replay, node| {
            let operands = replay.operands(node);
            let linear = self.flags(&operands);
            if !linear.contains(&true) {
                return replay.copy(node);
            }
            match (replay.call(node)?, &*replay.kind(node)?) {
                (Some(call), _)
                    if call.definition().transpose.is_none() && call.definition().decomposition.is_some() =>
                {
                    let stand_ins = spread(&linear, chosen(&linear, &operands).into_iter().map(|it| b.type_of(it)));
                    nesting
                        .expand(b, &call, &stand_ins, |nesting, graph, inputs| self.record(b, nesting, graph, inputs))
                }
                (_, Kind::Custom { body, .. }) => self.record(b, nesting, body, &operands),
                (_, Kind::Scan(scan)) => self.record_scan(b, nesting, scan, &operands),
                (call, kind) => {
                    let types = node.results.iter().map(|&result| replay.type_of(result)).collect();
                    Ok(self.push(b, kind.clone(), call, operands, types))
                }
            }
        })
    }

    /// The cotangents of `inputs`, given `seeds`: pairs of a linear value and a term of its cotangent.
    pub(super) fn backward(&self, b: &Builder, seeds: Vec<(Value, Value)>, inputs: &[Value]) -> Result<Tangents> {
        let accumulate = |sums: &mut FxHashMap<Value, Value>, value: Value, term: Value| -> Result<()> {
            if self.linear.contains(&value) {
                b.check_usable(term)?;
                let ty = b.type_of(value);
                let term = b.convert(sum_to(b, term, &ty.shape)?, ty.dtype)?;
                let add = |&sum: &Value| scattered_into(b, sum, term)?.map_or_else(|| b.add(sum, term), Ok);
                sums.insert(value, sums.get(&value).map_or(Ok(term), add)?);
            }
            Ok(())
        };
        let mut sums = FxHashMap::default();
        seeds.into_iter().try_for_each(|(value, term)| accumulate(&mut sums, value, term))?;
        let outer = b.origin();
        let outcome = self.entries.iter().rev().try_for_each(|entry| {
            let cotangents: Tangents = entry.results.iter().map(|result| sums.remove(result)).collect();
            if cotangents.iter().all(Option::is_none) {
                return Ok(());
            }
            b.set_origin(entry.origin.clone());
            let terms =
                transpose(b, entry, &self.flags(&entry.operands), &cotangents).map_err(|error| b.locate(error))?;
            let mut terms = entry.operands.iter().zip(terms).filter_map(|(&operand, term)| Some((operand, term?)));
            terms.try_for_each(|(operand, term)| accumulate(&mut sums, operand, term))
        });
        b.set_origin(outer);
        outcome.map(|()| inputs.iter().map(|input| sums.get(input).copied()).collect())
    }
}

/// The cotangents of the operands of one entry.
fn transpose(b: &Builder, entry: &Entry, linear: &[bool], cotangents: &[Option<Value>]) -> Result<Tangents> {
    let operands = &entry.operands;
    if let Some(call) = &entry.call {
        let variables = chosen(linear, operands);
        let is_linear = variables.iter().all(|&operand| b.dtype(operand).is_inexact())
            && (variables.len() == 1 || !matches!(call.definition().derivative, Some(Derivative::Multilinear)));
        return match (&call.definition().transpose, cotangents) {
            (Some(rule), &[Some(cotangent)]) if is_linear => rule(b, call, linear, cotangent),
            _ => bail!(
                Unsupported,
                "a derivative rule passes a tangent through `{}`, which has no transpose",
                call.name()
            ),
        };
    }
    match &entry.kind {
        Kind::If { then, otherwise, .. } => {
            ensure!(!linear[0], Unsupported, "a derivative rule branches on a tangent");
            let (fixed, variables) = (chosen(&inverted(&linear[1..]), &operands[1..]), chosen(linear, operands));
            let branch = |graph: &Graph| {
                zero_filled(b, &transpose_graph(b, graph, &fixed, &linear[1..], cotangents)?, &variables)
            };
            Ok(spread(linear, b.if_else(operands[0], || branch(then), || branch(otherwise))?))
        }
        Kind::Map { body, batched } => {
            let (fixed, present) = (inverted(linear), cotangents.iter().map(Option::is_some).collect::<Vec<_>>());
            let (mut inputs, mut flags) = (chosen(&fixed, operands), chosen(&fixed, batched));
            let (count, mut found) = (inputs.len(), Vec::new());
            let types = [chosen(&fixed, &body.input_types()), chosen(&present, &body.output_types())].concat();
            let transposed = b.subgraph(&types, |inputs| {
                let given = spread(&present, inputs[count..].iter().copied());
                let terms = transpose_graph(b, body, &inputs[..count], linear, &given)?;
                found = terms.iter().map(Option::is_some).collect();
                Ok(terms.into_iter().flatten().collect())
            })?;
            inputs.extend(cotangents.iter().flatten());
            flags.resize(inputs.len(), true);
            // The cotangent of an operand that is not batched is then summed over the batch, like any broadcast one.
            let terms = spread(&found, map_leading(b, &transposed.graph, &inputs, &flags, true)?);
            Ok(spread(linear, terms).into_iter().map(Option::flatten).collect())
        }
        Kind::Adjoint { body } => {
            let fixed = operands.len() - body.outputs().len();
            let inputs = [&operands[..fixed], &zero_filled(b, cotangents, &entry.results)?].concat();
            Ok(std::iter::repeat_n(None, fixed).chain(b.inline(body, &inputs)?.into_iter().map(Some)).collect())
        }
        Kind::Scan(scan) => transpose_scan(b, scan, operands, linear, cotangents),
        Kind::While { .. } => bail!(
            Unsupported,
            "a `while` has no reverse derivative, since the number of values to keep is not known: use forward mode \
             or a scan, give it a custom derivative, or stop the gradient before it"
        ),
        _ => bail!(Unsupported, "a derivative rule passes a tangent to a host function"),
    }
}

/// The cotangents of the inputs that `graph` is linear in, given the values of the others.
pub(super) fn transpose_graph(
    b: &Builder,
    graph: &Graph,
    fixed: &[Value],
    linear: &[bool],
    cotangents: &[Option<Value>],
) -> Result<Tangents> {
    let mut tape = Tape::default();
    let inputs = tape.inputs(b, graph, fixed, linear);
    let outputs = tape.record(b, Nesting::default(), graph, &inputs)?;
    let seeds = outputs.into_iter().zip(cotangents).filter_map(|(output, cotangent)| Some((output, (*cotangent)?)));
    tape.backward(b, seeds.collect(), &chosen(linear, &inputs))
}

/// `sum + term`, if `term` is a few updates added to zeros. They are then added to `sum` itself, so that a loop which
/// reads one element in each round has a gradient that touches one.
fn scattered_into(b: &Builder, sum: Value, term: Value) -> Result<Option<Value>> {
    let producer = |value: Value| b.inspect(|graph| graph.call(graph.producer(value)?));
    let is_zero =
        |call: Call| call.op() == op::BROADCAST_TO && b.as_scalar(call.operand(0)).is_some_and(|it| it.bits() == 0);
    let source = producer(term).filter(|call| call.op() == op::RESHAPE).map_or(term, |call| call.operand(0));
    let Some(call) = producer(source).filter(|call| call.op() == op::SCATTER && call.string("reduce") == "add") else {
        return Ok(None);
    };
    if !producer(call.operand(0)).is_some_and(is_zero) {
        return Ok(None);
    }
    let operands = [reshaped(b, sum, &b.shape(source))?, call.operand(1), call.operand(2)];
    reshaped(b, b.reapply(call.with_operands(&operands).with_results(Values::new()))?[0], &b.shape(sum)).map(Some)
}
