//! Folding small constants, by interpreting the op's own lowering. Work on large ones is left to compiled code.

use tenlift_core::{Result, Tensor};
use tenlift_graph::internal::*;
use tenlift_graph::{Builder, Call, Definition, Values};

/// Interpreting more elements than this takes longer than compiling a kernel for them.
const MAX_ELEMENTS: usize = 128;

/// The results of `call` as constants, if its operands are small constants and it does not make more of them.
pub(super) fn fold(b: &Builder, call: &Call) -> Option<Values> {
    // The parts of a complex value stay in sight of the ops that take it apart.
    if call.op() == tenlift_ops::op::COMPLEX || b.complex_dtype(call).is_some() {
        return None;
    }
    let operands = call.operands();
    let elements = |&operand: &_| match b.definition(operand) {
        Definition::Scalar(_) => Some(1),
        Definition::Constant(tensor) => Some(tensor.len()),
        _ => None,
    };
    let elements = operands.iter().map(elements).sum::<Option<usize>>().filter(|&elements| elements <= MAX_ELEMENTS)?;
    // An error, such as a division by zero, is left for the call, where it counts only if it reaches an output.
    let results = interpret(b, call, elements).ok()??;
    Some(results.into_iter().map(|tensor| b.constant(tensor)).collect())
}

fn interpret(b: &Builder, call: &Call, most: usize) -> Result<Option<Vec<Tensor>>> {
    let graph = b.subgraph(&[], |_| b.reapply(call.clone()))?.graph;
    let small = |shape: Vec<usize>| shape.iter().product::<usize>() <= most;
    if !graph.output_types().iter().all(|ty| ty.static_shape().is_some_and(small)) {
        return Ok(None);
    }
    tenlift_loops::interpret(&crate::lower(&graph, &[])?, &[]).map(Some)
}
