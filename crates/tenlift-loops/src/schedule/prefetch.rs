//! `prefetch`: each iteration of a loop asks for an element to be brought near. It touches no memory.

use tenlift_core::{Int, IntParts, Result, Var, ensure};

use super::Schedule;
use super::step::Argument;
use crate::{BufferId, Stmt};

impl Schedule {
    /// Ends the body of the loop over `var` with a hint to fetch `buffer` at `indices`, which may be out of bounds.
    pub fn prefetch(&mut self, var: Var, buffer: BufferId, indices: &[Int]) -> Result<()> {
        let place = indices.iter().cloned().map(Argument::from);
        self.attempt("prefetch", &[var.into(), buffer.into()].into_iter().chain(place).collect::<Vec<_>>(), |draft| {
            ensure!(!indices.iter().any(Int::reads_data), Schedule, "an index is read from data");
            let mut each = draft.take(var)?;
            each.body.push(Stmt::Prefetch(buffer, indices.into()));
            draft.replace(var, [Stmt::For(each)]);
            Ok(())
        })
    }
}
