//! `specialize`: a loop gets a twin for some sizes, so that each can be scheduled for its own.

use tenlift_core::{Int, IntParts, Result, Var, ensure};

use super::Schedule;
use crate::indices::duplicate;
use crate::{Expr, Stmt};

impl Schedule {
    /// Has a copy of the loop over `var` run in its place where `size` is at most `most`. Gives the copy.
    pub fn specialize(&mut self, var: Var, size: &Int, most: i64) -> Result<Var> {
        self.attempt("specialize", &[var.into(), size.clone().into(), most.into()], |draft| {
            let is_modest = size.offset().unsigned_abs().max(most.unsigned_abs()) < 1 << 48;
            ensure!(size.is_size() && size.as_constant().is_none() && is_modest, Schedule, "it takes a symbolic size");
            let otherwise = vec![Stmt::For(draft.take(var)?)];
            let then = duplicate(&mut draft.kernel.tables, &otherwise);
            let copy = then[0].as_loop().map_or(var, |each| each.var);
            let condition = draft.kernel.tables.intern(Expr::NonNegative(-size + most));
            draft.replace(var, [Stmt::If { condition, then, otherwise }]);
            Ok(copy)
        })
    }
}
