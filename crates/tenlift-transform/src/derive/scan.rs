//! The derivatives of a scan.
//!
//! Forward mode gives one scan that carries the values and their tangents. For reverse mode that is parted in two: a
//! scan over the values, which stacks what the other needs of each round, and a linear scan over the tangents. The
//! transpose of that is a scan the other way.

use std::sync::Arc;

use cranelift_entity::EntitySet;
use tenlift_core::{Int, IntParts, Result};
use tenlift_graph::internal::*;
use tenlift_graph::{Batching, Builder, Derivative, Kind, Scan, Tangents, Type, Value, Values};
use tenlift_ops::Ops;

use super::forward::{Dual, Forward};
use super::transpose::{Tape, transpose_graph};
use super::{chosen, inverted, spread};
use crate::expand::Nesting;
use crate::tensors::{or_zeros, zero_filled};

/// What a symbol is taken to be, where the sizes of two values are compared to choose which to keep.
const LIKELY_SIZE: i64 = 256;

impl Forward<'_> {
    pub(super) fn scan(&self, scan: &Scan, operands: &[Value], given: &[Option<Value>]) -> Result<Dual> {
        let (b, count) = (self.b, scan.carried);
        let (initial, xs, captures) = scan.split(&operands[1..]);
        let (of_initial, of_xs, of_captures) = scan.split(&given[1..]);
        let present = |tangents: &[Option<Value>]| tangents.iter().map(Option::is_some).collect::<Vec<_>>();
        let scanned: Values = xs.iter().chain(of_xs.iter().flatten()).copied().collect();
        let mut of_initial = of_initial.to_vec();
        // A carried value has a tangent if any round gives it one.
        loop {
            let first: Values = initial.iter().chain(of_initial.iter().flatten()).copied().collect();
            let (carries, mut found) = (present(&of_initial), Vec::new());
            let body = b.subgraph(&b.round_types(&first, &scanned)?, |parameters| {
                let (state, slices) = parameters.split_at(first.len());
                let tangents = [
                    &spread(&carries, state[count..].iter().copied()),
                    &spread(&present(of_xs), slices[xs.len()..].iter().copied()),
                    of_captures,
                ];
                let primals = [&state[..count], &slices[..xs.len()], captures].concat();
                let (outputs, tangents) = self.graph(&scan.body, &primals, &tangents.concat())?;
                found = present(&tangents);
                let mut next = Values::from(&outputs[..count]);
                next.extend(zero_filled(b, &chosen(&carries, &tangents), &chosen(&carries, state))?);
                next.extend(outputs[count..].iter().chain(tangents[count..].iter().flatten()).copied());
                Ok(next)
            })?;
            for position in (0..count).filter(|&position| found[position] && !carries[position]) {
                of_initial[position] = Some(crate::zeros(b, &b.type_of(initial[position]))?);
            }
            if present(&of_initial) == carries {
                let results = b.scan_node(operands[0], &first, &scanned, body, scan.reverse)?;
                let (state, stacks) = results.split_at(first.len());
                let (stacks, of_stacks) = stacks.split_at(found.len() - count);
                let tangents = state[count..].iter().chain(of_stacks).copied();
                let primals = state[..count].iter().chain(stacks).copied().collect();
                return Ok((primals, spread(&[&carries, &found[count..]].concat(), tangents)));
            }
        }
    }
}

impl Tape {
    /// Adds the part of a scan that no linear operand reaches, and puts the rest on the tape as a scan whose carried
    /// values are all linear. A linear value that the body captures is carried by that, so its cotangent adds up.
    pub(super) fn record_scan(
        &mut self,
        b: &Builder,
        nesting: Nesting<'_>,
        scan: &Scan,
        operands: &[Value],
    ) -> Result<Values> {
        let (body, carried, inputs) = (&scan.body, scan.carried, &operands[1..]);
        let count = b.size_value(length(b, scan, operands[0])?);
        let parameters: Vec<Value> = body.inputs().iter().map(|input| input.value).collect();
        let mut wanted: Vec<Value> = body.outputs().iter().map(|output| output.value).collect();
        let own = wanted.len();
        let extra: Vec<Value> = worth_keeping(scan).filter(|value| !wanted[carried..].contains(value)).collect();
        wanted.extend(extra);
        let giving = body.between(&parameters, &wanted);

        let mut linear = self.flags(inputs);
        let (found, known) = loop {
            let (fixed, mut found) = (inverted(&linear), Vec::new());
            let ((initial, xs, captures), flags) = (scan.split(inputs), scan.split(&fixed));
            let (initial, xs) = (chosen(flags.0, initial), chosen(flags.1, xs));
            let part = b.subgraph(&b.round_types(&initial, &xs)?, |given| {
                let mut tape = Tape::default();
                let inputs = tape.inputs(b, &giving, &[given, &chosen(flags.2, captures)].concat(), &linear);
                let values = tape.record(b, nesting, &giving, &inputs)?;
                found = tape.flags(&values);
                found.iter_mut().zip(&linear[..carried]).for_each(|(found, was)| *found |= was);
                Ok(chosen(&inverted(&found), &values).into())
            })?;
            if found[..carried] == linear[..carried] {
                let known = b.scan_node(count, &initial, &xs, part, scan.reverse)?;
                break (found.clone(), spread(&inverted(&found), known));
            }
            linear[..carried].copy_from_slice(&found[..carried]);
        };

        // Each parameter of the linear scan, with its operand.
        let pairs: Vec<(Value, Value)> = parameters.iter().copied().zip(inputs.iter().copied()).collect();
        let ((state, xs, captures), flags) = (scan.split(&pairs), scan.split(&linear));
        let (summed, mut scanned) = (chosen(flags.2, captures), xs.to_vec());
        let mut state = [&chosen(flags.0, state)[..], &summed].concat();
        for (_, operand) in &mut state {
            if !self.flags(&[*operand])[0] {
                *operand = self.variable(b, b.type_of(*operand));
            }
        }
        for (&value, stack) in wanted.iter().zip(&known).skip(carried) {
            let varies = body.producer(value).is_some() || parameters[..carried].contains(&value);
            if let Some(stack) = stack.filter(|_| varies && scanned.iter().all(|pair| pair.0 != value)) {
                scanned.push((value, stack));
            }
        }
        let (next, slices) = (chosen(flags.0, &wanted), chosen(&found[carried..own], &wanted[carried..own]));
        let outputs: Vec<Value> =
            next.iter().chain(summed.iter().map(|pair| &pair.0)).chain(&slices).copied().collect();
        let all = [&state[..], &scanned, &chosen(&inverted(flags.2), captures)].concat();
        let (parameters, inputs): (Vec<Value>, Vec<Value>) = all.into_iter().unzip();
        let mut rest = body.between(&parameters, &outputs);
        rest.drop_effects();

        let mut types: Vec<_> = state.iter().map(|pair| b.type_of(pair.1)).collect();
        let stacked = |ty: &Type| Type::new(ty.dtype, b.as_size(count).iter().chain(&ty.shape));
        types.extend(slices.iter().map(|&slice| stacked(body.type_of(slice))));
        let rest = Scan { body: Arc::new(rest), carried: state.len(), scanned: scanned.len(), reverse: scan.reverse };
        let results = self.push(b, Kind::Scan(rest), None, [&[count], &inputs[..]].concat().into(), types);
        let results = spread(&found[..own], results[..next.len()].iter().chain(&results[state.len()..]).copied());
        Ok(results.into_iter().zip(known).filter_map(|(linear, known)| linear.or(known)).collect())
    }
}

/// The number of rounds, as a size.
fn length(b: &Builder, scan: &Scan, count: Value) -> Result<Int> {
    match b.as_size(count) {
        Some(size) if scan.has_stacks() => Ok(size),
        Some(size) => Ok(size.maximum(0)),
        None => b.size_from("rounds", b.maximum(count, 0)?),
    }
}

/// The values of a round that the way back reads from a stack, if it needs them: what is carried, what is small beside
/// its operands, and what is costly and no larger than they are. All else is computed again from those.
fn worth_keeping(scan: &Scan) -> impl Iterator<Item = Value> {
    let body = &scan.body;
    let mut kept: Vec<Value> = body.inputs()[..scan.carried].iter().map(|input| input.value).collect();
    let mut varying = EntitySet::new();
    varying.extend(body.inputs()[..scan.carried + scan.scanned].iter().map(|input| input.value));
    let size = |value: Value| body.type_of(value).elements().evaluate_sizes(|_| Some(LIKELY_SIZE)).unwrap_or(i64::MAX);
    let inner: Vec<_> = body.nodes().iter().flat_map(|node| node.kind.binds()).collect();
    for node in body.nodes() {
        // The host may not give the same answer twice.
        let (operands, is_host) = (node.operands(), matches!(node.kind, Kind::Host { .. }));
        let largest_varying = operands.iter().filter(|&&it| varying.contains(it)).map(|&it| size(it)).max();
        if largest_varying.is_none() && !is_host {
            continue;
        }
        varying.extend(node.results.iter().copied());
        let is_costly = body.call(node).is_some_and(|call| {
            let op = call.definition();
            !matches!(op.batching, Some(Batching::Pointwise))
                && matches!(op.derivative, Some(Derivative::Multilinear | Derivative::Rule(_)))
        });
        kept.extend(node.results.iter().copied().filter(|&result| {
            let fits = |&operand: &Value| size(result) <= size(operand);
            let is_stackable = !body.type_of(result).elements().symbols().iter().any(|it| inner.contains(&it));
            is_stackable
                && (is_host || Some(size(result)) < largest_varying || (is_costly && operands.iter().any(fits)))
        }));
    }
    kept.into_iter()
}

/// The cotangents of the operands of a scan that [`Tape::record_scan`] has made.
pub(super) fn transpose_scan(
    b: &Builder,
    scan: &Scan,
    operands: &[Value],
    linear: &[bool],
    cotangents: &[Option<Value>],
) -> Result<Tangents> {
    let ((initial, xs, captures), (of_state, of_stacks)) =
        (scan.split(&operands[1..]), cotangents.split_at(scan.carried));
    let fixed = chosen(&inverted(scan.split(&linear[1..]).1), xs);
    let first = zero_filled(b, of_state, initial)?;
    let scanned: Values = fixed.iter().chain(of_stacks.iter().flatten()).copied().collect();
    let body = b.subgraph(&b.round_types(&first, &scanned)?, |parameters| {
        let (state, slices) = parameters.split_at(scan.carried);
        let (fixed, of_slices) = slices.split_at(fixed.len());
        let present: Vec<bool> =
            cotangents.iter().enumerate().map(|(at, it)| at < scan.carried || it.is_some()).collect();
        let given = spread(&present, state.iter().chain(of_slices).copied());
        let terms = transpose_graph(b, &scan.body, &[fixed, captures].concat(), &linear[1..], &given)?;
        let types = chosen(&linear[1..], &scan.body.input_types());
        terms.into_iter().zip(&types).map(|(term, ty)| or_zeros(b, term, ty)).collect()
    })?;
    Ok(spread(linear, b.scan_node(operands[0], &first, &scanned, body, !scan.reverse)?))
}
