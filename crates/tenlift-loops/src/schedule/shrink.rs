//! `shrink`: a buffer moves into the loop that uses it, and holds only what one iteration needs.

use tenlift_core::{Result, bail, ensure};

use super::Schedule;
use crate::analysis::{Sites, Window};
use crate::indices::{accesses, redirect};
use crate::{BufferId, Stmt};

impl Schedule {
    /// Declares `buffer` in the innermost loop that holds all its uses and passes none of its elements from one
    /// iteration to another, with the size that one iteration needs.
    pub fn shrink(&mut self, buffer: BufferId) -> Result<()> {
        let name = self.buffer_name(buffer).to_owned();
        self.attempt("shrink", &[buffer.into()], |draft| {
            draft.forget_freedom();
            draft.require_local(buffer)?;
            let sites = Sites::of(&draft.kernel);
            let uses: Vec<_> = sites.to(buffer).collect();
            ensure!(uses.iter().all(|site| site.indices.is_some()), Schedule, "a host call takes all of `{name}`");
            let around = uses.first().map_or(&[][..], |site| &site.scope.loops[site.declared..]);
            let common: Vec<_> =
                around.iter().map(|each| each.var).filter(|&var| uses.iter().all(|site| site.is_inside(var))).collect();
            ensure!(!common.is_empty(), Schedule, "no loop holds every use of `{name}`: fuse its loops first");
            let carries = |var| uses.iter().any(|site| sites.reads_older_value(&draft.kernel.tables, site, var));
            let Some(&var) = common.iter().take_while(|&&var| !carries(var)).last() else {
                bail!(
                    Schedule,
                    "an iteration of `{}` reads what an earlier one wrote to `{name}`",
                    draft.name(common[0])
                )
            };
            let window = Window::around(&draft.kernel.tables[buffer], &sites.scopes[&var], &uses);
            let mut each = draft.get(var)?.clone();
            draft.undeclare(buffer);
            draft.narrow(buffer, &window, &mut each.body)?;
            draft.replace(var, [Stmt::For(each)]);
            Ok(())
        })
    }

    /// Has `block` declare `buffer` afresh, holding just `window`.
    pub(super) fn narrow(&mut self, buffer: BufferId, window: &Window, block: &mut Vec<Stmt>) -> Result<()> {
        self.move_accesses(block, buffer, buffer, window)?;
        let old = &mut self.kernel.tables.buffers[buffer];
        *old = window.buffer(old.name.clone(), old);
        block.insert(0, Stmt::Declare(buffer));
        Ok(())
    }

    /// Sends the accesses of `block` to `from` to the same element of `to`, which holds `window`.
    pub(super) fn move_accesses(
        &mut self,
        block: &mut [Stmt],
        from: BufferId,
        to: BufferId,
        window: &Window,
    ) -> Result<()> {
        let checks = |indices: &[_]| indices.iter().flat_map(crate::ExprId::all_in).count();
        let keeps_checks = accesses(&self.kernel.tables, block)
            .all(|(buffer, indices, _)| buffer != from || checks(indices) == checks(&window.rebase(indices)));
        ensure!(keeps_checks, Schedule, "it would lose the check of an index into `{}`", self.buffer_name(from));
        redirect(&mut self.kernel.tables, block, &|buffer, indices| {
            (buffer == from).then(|| (to, window.rebase(indices)))
        });
        Ok(())
    }
}
