//! `simplify`: indices, bounds and conditions take the simplest form that the ranges of the loops allow.

use tenlift_core::int::Ranges;
use tenlift_core::{Result, Var};

use super::Schedule;
use crate::{Stmt, indices};

impl Schedule {
    /// Simplifies the loop over `var` and all in it. Loops that run once or never are gone afterwards, so this gives
    /// the outermost of those that are left.
    pub fn simplify(&mut self, var: Var) -> Result<Vec<Var>> {
        self.attempt("simplify", &[var.into()], |draft| {
            let mut ranges = draft.surroundings(var)?.outside().ranges();
            let mut block = vec![Stmt::For(draft.take(var)?)];
            indices::simplify(&mut draft.kernel.tables, &mut block, &mut ranges);
            Ok(draft.replace(var, block))
        })
    }

    /// Simplifies the whole kernel.
    pub fn simplify_all(&mut self) -> Result<()> {
        self.attempt("simplify", &[], |draft| {
            indices::simplify(&mut draft.kernel.tables, &mut draft.kernel.body, &mut Ranges::default());
            Ok(())
        })
    }
}
