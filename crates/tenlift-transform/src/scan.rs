//! A scan as a `while` that carries a counter, and each stack as far as it is filled. The stacks are updated in place,
//! as any loop's state is.

use tenlift_core::Result;
use tenlift_graph::internal::*;
use tenlift_graph::{Builder, Kind, Node, Scan, Type, Value, Values};
use tenlift_ops::{Ops, op};

/// The results of a scan on `operands`, in terms of primitive ops and the nodes of its body.
pub(crate) fn expand_scan(b: &Builder, scan: &Scan, operands: &[Value]) -> Result<Values> {
    let (count, (initial, xs, captures)) = (operands[0], scan.split(&operands[1..]));
    let mut state = [&[b.scalar(0i64)], initial].concat();
    for slice in &scan.body.output_types()[scan.carried..] {
        let shape = b.as_size(count).into_iter().chain(slice.shape.iter().cloned());
        state.push(crate::zeros(b, &Type::new(slice.dtype, shape))?);
    }
    let round = |state: &[Value]| {
        let (done, (carried, stacks)) = (b.add(state[0], 1)?, state[1..].split_at(scan.carried));
        let position = if scan.reverse { b.subtract(count, done)? } else { state[0] };
        let slices = xs.iter().map(|&x| b.gather(x, position, 0, 0)).collect::<Result<Values>>()?;
        let mut next = b.inline(&scan.body, &[carried, &slices, captures].concat())?;
        for (slice, &stack) in next[scan.carried..].iter_mut().zip(stacks) {
            *slice = b.scatter(stack, position, *slice, 0, 0, "replace")?;
        }
        next.insert(0, done);
        Ok(next)
    };
    Ok(b.while_loop(&state, |state| b.less(state[0], count), round)?[1..].into())
}

/// A loop is worth pairing if it carries this many elements, and has at most so many nodes to compile twice.
const PAIRED: (i64, usize) = (1 << 14, 128);

/// As [`expand_scan`], two rounds at a time where that saves a copy of the state in each. A stencil cannot write over
/// what it reads, but a second round can write where the first read.
pub(crate) fn expand_scan_in_pairs(b: &Builder, scan: &Scan, operands: &[Value]) -> Result<Values> {
    let (nodes, types) = (scan.body.nodes(), scan.body.output_types());
    let is_update = |node: &Node| matches!(node.kind, Kind::Op(op::SCATTER | op::UPDATE_SLICE));
    let is_slice = |node: &Node| matches!(node.kind, Kind::Op(op::STRIDED_SLICE));
    let pays = !scan.has_stacks()
        && types.iter().filter_map(|ty| ty.elements().as_constant()).sum::<i64>() >= PAIRED.0
        && nodes.len() <= PAIRED.1
        && nodes.iter().any(is_slice)
        && nodes.iter().all(|node| matches!(node.kind, Kind::Op(_)) && !is_update(node));
    let Some(count @ 4..) = b.as_size(operands[0]).and_then(|count| count.as_constant()).filter(|_| pays) else {
        return expand_scan(b, scan, operands);
    };
    let (initial, _, captures) = scan.split(&operands[1..]);
    let round = |state: &[Value]| b.inline(&scan.body, &[state, captures].concat());
    let first = if count % 2 == 1 { round(initial)? } else { initial.into() };
    let pair = b.subgraph(&b.types_of(&first)?, |state| round(&round(state)?))?;
    let operands = [&[b.scalar(count / 2)], &first[..], &pair.captures].concat();
    expand_scan(b, &Scan { body: pair.graph.into(), ..*scan }, &operands)
}
