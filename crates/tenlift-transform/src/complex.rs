//! Splitting complex values into pairs of reals, which is done in the same walk as decomposition.
//!
//! ```text
//! %z = complex(%a, %b)               %aa = multiply(%a, %a)
//! %w = multiply(%z, %z)       ->     %bb = multiply(%b, %b)
//! %y = real(%w)                      %y = subtract(%aa, %bb)
//! ```
//!
//! An op on complex values is replaced by its rule, which takes the operands apart and joins the result. Taking apart
//! what was just joined gives the parts back, so complex values remain only at the edges: inputs, outputs, constants,
//! control flow and the few primitives that take them whole. Lowering stores those with a last axis for the two parts.

use tenlift_core::Result;
use tenlift_graph::internal::*;
use tenlift_graph::{Builder, Call, OnComplex, Value};
use tenlift_ops::{expanded, op};

/// Whether `call` is on complex values and has to be decomposed, even for a target that keeps its op whole.
pub(crate) fn must_split(b: &Builder, call: &Call) -> bool {
    let op = call.definition();
    (matches!(op.complex, OnComplex::Split(_)) || op.decomposition.is_some()) && b.complex_dtype(call).is_some()
}

/// The result of `call`, if it takes a part of a number or of a value that was joined from its parts.
pub(crate) fn known_part(b: &Builder, call: &Call) -> Result<Option<Value>> {
    if call.op() != op::COMPLEX_PART {
        return Ok(None);
    }
    let (z, position) = (call.operand(0), usize::from(call.flag("imaginary")));
    if let Some(number) = b.as_scalar(z) {
        return Ok(Some(b.scalar(number.parts()[position])));
    }
    let join = b.inspect(|graph| graph.call(graph.producer(z)?)).filter(|join| join.op() == op::COMPLEX);
    let part = |join: Call| expanded(b, b.convert(join.operand(position), b.dtype(z).real())?, &b.shape(z));
    join.map(part).transpose()
}
