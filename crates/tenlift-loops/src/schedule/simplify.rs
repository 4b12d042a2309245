//! `simplify`: indices, bounds and conditions take the simplest form that the ranges of the loops allow.

use tenlift_core::{Result, Var};

use super::Schedule;
use crate::analysis::Sites;
use crate::{Stmt, rewrite};

impl Schedule {
    /// Simplifies the loop over `var` and all in it. Loops that run once or never are gone afterwards.
    pub fn simplify(&mut self, var: Var) -> Result<()> {
        self.attempt(format!("simplify({})", self.name(var)), |draft| {
            let mut block = vec![Stmt::For(draft.get(var)?)];
            let mut outside = Sites::of(&draft.kernel).scopes[&var].clone();
            outside.loops.pop();
            rewrite::simplify(&mut draft.kernel.tables, &mut block, &mut outside.ranges());
            draft.replace(var, block);
            Ok(())
        })
    }
}
