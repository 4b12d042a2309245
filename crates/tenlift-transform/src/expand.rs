//! The one mechanism of decomposition. A transform that cannot handle an op asks for it as a small graph, and walks that.

use tenlift_core::Result;
use tenlift_core::limits::MAX_NESTING;
use tenlift_graph::internal::*;
use tenlift_graph::{Builder, Call, Graph, OpId, Origin, Type, Value};

/// The composites that a transform is inside, outermost first.
#[derive(Clone, Copy, Default)]
pub(crate) struct Nesting<'a>(&'a [OpId]);

impl Nesting<'_> {
    /// Calls `walk` on the decomposition of `call`, with the values for its inputs.
    ///
    /// An operand with a stand-in is not what the decomposition expects (it is batched, say), so that sees a parameter
    /// of the stand-in's type. Those operands come first among the inputs.
    pub(crate) fn expand<T>(
        self,
        b: &Builder,
        call: &Call,
        stand_ins: &[Option<Type>],
        walk: impl FnOnce(Nesting<'_>, &Graph, &[Value]) -> Result<T>,
    ) -> Result<T> {
        let stack = [self.0, &[call.op()]].concat();
        if stack.len() > MAX_NESTING {
            return Err(b.registry().endless(&stack));
        }
        let Origin { source, within } = b.origin();
        let outer = b.set_origin(Origin { source, within: within.or_else(|| Some(call.name().into())) });
        let (mut operands, mut inputs) = (call.operands(), Vec::new());
        let closure = b.subgraph(&stand_ins.iter().flatten().cloned().collect::<Vec<_>>(), |parameters| {
            let replaced = operands.iter_mut().zip(stand_ins).filter(|(_, stand_in)| stand_in.is_some());
            inputs.extend(replaced.zip(parameters).map(|((operand, _), &new)| std::mem::replace(operand, new)));
            b.decompose(&call.with_operands(&operands))
        });
        b.set_origin(outer);
        let mut closure = closure?;
        closure.graph.prune();
        inputs.extend(closure.captures);
        walk(Nesting(&stack), &closure.graph, &inputs)
    }
}
