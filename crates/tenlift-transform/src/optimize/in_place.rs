//! What follows from an input being the very array of an output.

use tenlift_core::int::{Atom, Operation};
use tenlift_core::{IntParts, Result};
use tenlift_graph::internal::*;
use tenlift_graph::{Builder, Check, Graph, Node, Relation, Substitution, Value};
use tenlift_ops::op;

/// The array keeps its shape. So a cache that would grow if it had no room is known to have room, and nothing is left
/// of the code that would copy it.
pub(super) fn keep_sizes(
    b: &Builder,
    graph: &mut Graph,
    (input, output): (usize, usize),
    substitution: &mut Substitution,
) -> Result<()> {
    let (input, output) = (graph.inputs()[input].clone(), graph.outputs()[output].value);
    for (own, result) in graph.type_of(input.value).clone().shape.iter().zip(&graph.type_of(output).clone().shape) {
        if let Some(atom @ Atom::Apply(Operation::Max, first, second)) = result.as_atom()
            && (first == own || second == own)
            && let [left, right] = [if first == own { second } else { first }, own].map(|it| substitution.apply(it))
            && substitution.apply(result) != right
        {
            let reason = format!("`{}`, which is updated in place and so cannot grow", input.name).into();
            match (Check { relation: Relation::AtMost, left, right, reason }) {
                check if check.is_computed() => graph.add_local_check(check),
                check => b.require(&check)?,
            }
            substitution.settle(atom.clone(), own.clone());
        }
    }
    Ok(())
}

/// The `zero_unused` node that `output` is the result of, perhaps with some elements scattered into it.
pub(super) fn zeroing(graph: &Graph, mut output: Value) -> Option<&Node> {
    loop {
        let node = graph.producer(output)?;
        match graph.call(node)? {
            call if call.op() == op::SCATTER => output = call.operand(0),
            call => return (call.op() == op::ZERO_UNUSED).then_some(node),
        }
    }
}
