//! `rfactor`: each iteration of a reduction loop reduces into an element of its own, and a second loop combines those.

use tenlift_core::{IntParts, Result, Var, bail, ensure};

use super::Schedule;
use super::subtotal::with_subtotals;
use crate::analysis::{Footprint, Sites, Touch};
use crate::{BufferId, LoopKind, Stmt};

impl Schedule {
    /// Makes the iterations of the loop over `var`, which all reduce into one element, independent. Gives the buffer
    /// of partial results.
    pub fn rfactor(&mut self, var: Var) -> Result<BufferId> {
        let place = self.name(var).to_owned();
        self.attempt("rfactor", &[var.into()], |draft| {
            draft.forget_freedom();
            let (mut each, sites) = (draft.get(var)?.clone(), Sites::of(&draft.kernel));
            ensure!(each.kind == LoopKind::Serial, Schedule, "`{place}` is no longer a plain loop");
            let writes: Vec<_> = sites.shared_in(var).filter(|site| site.writes()).collect();
            let Some((site, Touch::Reduce(op))) = writes.first().map(|site| (*site, site.touch)) else {
                bail!(Schedule, "`{place}` is not a reduction with a built-in reducer")
            };
            let name = draft.buffer_name(site.buffer).to_owned();
            let is_alone =
                writes.len() == 1 && sites.shared_in(var).filter(|other| other.buffer == site.buffer).count() == 1;
            ensure!(is_alone, Schedule, "`{place}` does more than reduce into `{name}`");
            let is_fixed = |at: &Footprint| at.loops.is_empty() && !at.indices.iter().any(|index| index.uses(var));
            let Some(footprint) = Footprint::of(site, &sites.scopes[&var]).filter(is_fixed) else {
                bail!(Schedule, "`{place}` reduces into several elements of `{name}`")
            };

            let tables = &mut draft.kernel.tables;
            each.body = with_subtotals(tables, each.body, &[(site.buffer, footprint.indices.clone(), op)]);
            // The target is touched only where it was before: elsewhere it may not exist, or hold nothing yet.
            let combine = each.body.pop().map(|combine| footprint.nest(tables, combine));
            let cut = each.body.len();
            each.body.extend(combine.into_iter().flatten());
            draft.replace(var, [Stmt::For(each)]);
            let Some(&partial) = draft.distribute_at(var, &[cut], false)?.1.first() else {
                bail!(Schedule, "`{place}` never reduces into `{name}`")
            };
            draft.kernel.tables.buffers[partial].name = format!("{name}_partial");
            Ok(partial)
        })
    }
}
