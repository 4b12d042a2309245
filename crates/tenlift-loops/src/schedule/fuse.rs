//! `fuse`: two neighbouring loops of one length become one. It is legal just when distributing the result would be.

use tenlift_core::{Int, Result, Var, bail, ensure, error};

use super::{Schedule, is_loop, locate};
use crate::analysis::Sites;
use crate::{LoopKind, Stmt, indices};

impl Schedule {
    /// Moves the body of `second` to the end of `first`, which comes just before it. Gives the one loop.
    pub fn fuse(&mut self, first: Var, second: Var) -> Result<Var> {
        self.attempt("fuse", &[first.into(), second.into()], |draft| {
            draft.forget_freedom();
            let (mut fused, mut other) = (draft.get(first)?.clone(), draft.get(second)?.clone());
            let [name, other_name] = [first, second].map(|var| draft.name(var).to_owned());
            ensure!(other.kind == LoopKind::Serial, Schedule, "`{other_name}` is no longer a plain loop");
            let [extent, other_extent] = [&fused, &other].map(|each| draft.kernel.tables.text(&each.extent()));
            let is_as_long = fused.extent() == other.extent();
            ensure!(is_as_long, Schedule, "`{name}` has {extent} iterations, and `{other_name}` has {other_extent}");
            let calls = |body: &[Stmt]| Stmt::walk(body).any(|stmt| matches!(stmt, Stmt::Call { .. }));
            ensure!(!(calls(&fused.body) && calls(&other.body)), Schedule, "it would change the order of host calls");

            let value = Int::from(first) - &fused.begin + &other.begin;
            indices::substitute(&mut draft.kernel.tables, &mut other.body, &[(second, value)]);
            let cut = fused.body.len();
            fused.body.extend(other.body);
            let apart = || error!(Schedule, "`{other_name}` does not come just after `{name}`");
            let (block, start) = locate(&mut draft.kernel.body, &|stmt| is_loop(stmt, first)).ok_or_else(apart)?;
            let declared = block[start + 1..].iter().take_while(|stmt| matches!(stmt, Stmt::Declare(_))).count();
            let end = start + 1 + declared;
            *block.get_mut(end).filter(|stmt| is_loop(stmt, second)).ok_or_else(apart)? = Stmt::For(fused.clone());
            block.remove(start);

            if let Some(buffer) = draft.carried_backwards(&Sites::of(&draft.kernel), &fused, &[cut]) {
                let buffer = draft.buffer_name(buffer);
                bail!(Schedule, "`{other_name}` would reach an element of `{buffer}` before `{name}` is done with it");
            }
            Ok(first)
        })
    }
}
