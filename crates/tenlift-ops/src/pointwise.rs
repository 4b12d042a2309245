//! What pointwise primitives share: broadcasting, a lowering from one element, and a derivative from partials.

use std::sync::Arc;

use tenlift_graph::{Batching, Derivative, OpDef};
use tenlift_loops::{BinaryOp, UnaryOp};

use crate::definitions;
use crate::prelude::*;

/// The broadcast of the operands, with the dtype of the last.
pub(crate) fn shape(b: &Builder, call: &mut Call) -> Result<Type> {
    let operands = call.operands();
    let shape = operands.iter().try_fold(Shape::new(), |shape, &x| b.broadcast_shapes(&shape, &b.shape(x)))?;
    Ok(Type { dtype: b.dtype(operands[operands.len() - 1]), shape })
}

/// The nest that applies `element` to the broadcast operands, and rounds to the result's dtype.
pub(crate) fn lower<'b>(
    loops: &'b Loops,
    call: &Call<Array<'b>>,
    result: &Type,
    element: impl FnOnce(&[Element<'b>]) -> Element<'b>,
) -> Array<'b> {
    loops.compute(call.name(), &result.shape, |index| {
        let operands: Vec<_> =
            call.operands().into_iter().map(|x| x.at(broadcast_index(&x.shape(), &result.shape, index))).collect();
        element(&operands).cast(result.dtype)
    })
}

/// `op`, with the shape rule, lowering and batching rule of one operation of the loop IR.
pub(crate) fn unary(operation: UnaryOp, op: OpDef) -> OpDef {
    let rule = definitions::lowering(move |loops, call, result| lower(loops, call, result, |x| x[0].unary(operation)));
    OpDef { shape: Some(definitions::shape(shape)), lowering: Some(rule), batching: Some(Batching::Pointwise), ..op }
}

/// As [`unary`], for two operands.
pub(crate) fn binary(operation: BinaryOp, op: OpDef) -> OpDef {
    let comparison = |b: &Builder, call: &mut Call| Ok(Type { dtype: DType::Bool, ..shape(b, call)? });
    let shape = definitions::shape(if operation.is_comparison() { comparison } else { shape });
    let rule =
        definitions::lowering(move |loops, call, result| lower(loops, call, result, |x| x[0].binary(operation, x[1])));
    OpDef { shape: Some(shape), lowering: Some(rule), batching: Some(Batching::Pointwise), ..op }
}

/// Where a partial derivative is taken. Halves have been widened, so a formula is rounded once.
#[derive(Clone, Copy)]
pub(crate) struct Partial {
    /// The operand that varies.
    pub x: Value,
    /// Its tangent, which the rule multiplies by the partial derivative.
    pub t: Value,
    /// The op's result.
    pub y: Value,
    /// The operand that is held fixed, or `x` again if there is none.
    pub other: Value,
    /// Whether `x` is the first operand.
    pub first: bool,
}

/// The sum of `partial` over the operands that have a tangent.
pub(crate) fn derivative(partial: fn(&Builder, Partial) -> Result<Value>) -> Derivative {
    Derivative::Rule(Arc::new(move |b, call, tangents| {
        let mut total = None;
        for (position, tangent) in tangents.iter().enumerate() {
            let Some(tangent) = *tangent else { continue };
            let at = Partial {
                x: widened(b, call.operand(position))?,
                t: widened(b, tangent)?,
                y: widened(b, call.result())?,
                other: widened(b, call.operand(tangents.len() - 1 - position))?,
                first: position == 0,
            };
            let term = partial(b, at)?;
            total = Some(total.map_or(Ok(term), |total| b.add(total, term))?);
        }
        Ok(vec![total])
    }))
}
