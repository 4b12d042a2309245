//! `widen`: the short last block of a split runs in full, so that it needs no mask. The extra iterations read the
//! padding of packed operands, and write to padding that nothing reads.

use tenlift_core::int::row_major_strides;
use tenlift_core::{Int, IntParts, Result, Var, bail, ensure};

use super::Schedule;
use crate::analysis::{Pair, Site, Sites};
use crate::{Expr, ExprId, Loop, Stmt};

impl Schedule {
    /// Has the loop over `var` always take the most iterations that it can have. The last axis of each local that it
    /// fills grows to whole blocks.
    pub fn widen(&mut self, var: Var) -> Result<()> {
        self.attempt("widen", &[var.into()], |draft| {
            let (width, old) = (draft.capacity(var)?, draft.header(var)?);
            ensure!(width.as_constant() > Some(0), Schedule, "`{}` has no constant bound", draft.name(var));
            let calls = Stmt::walk(&draft.kernel.body).any(|stmt| matches!(stmt, Stmt::Call { .. }));
            ensure!(!calls, Schedule, "a host call could see the padding");
            let each = draft.take(var)?;
            for stmt in Stmt::walk(&each.body) {
                if let Stmt::Store { buffer, indices, .. } = stmt
                    && indices.last().is_some_and(|index| index.uses(var))
                    && !draft.kernel.parameters.contains(buffer)
                {
                    let _ = (draft.complete.remove(buffer), draft.padded.remove(buffer));
                    let local = &mut draft.kernel.tables.buffers[*buffer];
                    local.shape[indices.len() - 1] = local.shape[indices.len() - 1].ceil_div(&width) * &width;
                    local.strides = row_major_strides(&local.shape);
                }
            }
            draft.replace(var, [Stmt::For(Loop { end: &old.begin + width, ..each })]);
            if draft.proves() { draft.check_extra_iterations(&old) } else { Ok(()) }
        })
    }

    /// Checks that the iterations from the end of `old` on stay in bounds, and change nothing that is read.
    fn check_extra_iterations(&self, old: &Loop) -> Result<()> {
        let (var, sites, tables) = (old.var, Sites::of(&self.kernel), &self.kernel.tables);
        let (name, around) = (self.name(var), &sites.scopes[&var]);
        if around.proves(&(&old.end - var - 1)) {
            return Ok(());
        }
        // What does not depend on the variable is then safe, because a real iteration does it too.
        ensure!(around.proves(&(old.extent() - 1)), Schedule, "`{name}` may not run at all");
        let (body, width) = (&self.get(var)?.body, self.get(var)?.extent());
        let decides =
            |id| matches!(tables[id], Expr::Checked(..) | Expr::NonZero(..) | Expr::Branch(..)) && tables.uses(id, var);
        let is_plain = |stmt: &Stmt| match stmt {
            Stmt::For(each) => !each.reads_data() && !each.begin.uses(var) && !each.end.uses(var),
            Stmt::If { .. } => false,
            _ => !tables.reachable(stmt.exprs()).into_iter().any(decides),
        };
        ensure!(Stmt::walk(body).all(is_plain), Schedule, "`{name}` holds a condition or a check");
        // An index from data is the same in every iteration, unless it is looked up by the variable or the loop writes it.
        let is_written = |buffer| sites.to(buffer).any(|site| site.writes() && site.is_inside(var));
        let moves = |index: &Int| {
            let mut reads = tables.reachable(ExprId::all_in(index)).into_iter().filter_map(|id| tables[id].loaded());
            tables.index_uses(index, var) || reads.any(is_written)
        };
        for site in sites.all.iter().filter(|site| site.is_inside(var)) {
            let (buffer, ranges) = (self.buffer_name(site.buffer), site.scope.ranges());
            let mut extra = site.clone();
            extra.scope.conditions.push((around.loops.len(), Int::from(var) - &old.end));
            let indices = site.indices.iter().flatten().map(|index| ranges.simplify(index));
            let axes = indices.zip(&tables[site.buffer].shape).enumerate();
            let moving: Vec<_> = axes.filter(|(_, (index, _))| moves(index)).collect();
            // A block that starts inside an axis of whole blocks ends inside it, however its bounds are written.
            let is_whole_block = |index: &Int, size: &Int| {
                let is_multiple = |it: &Int| (it % &width).is(0);
                let start = index.linear_in(var).filter(|(step, _)| step.is(1) && !index.reads_data());
                is_multiple(size) && start.is_some_and(|(_, rest)| is_multiple(&(rest + &old.begin)))
            };
            let in_bounds = moving.iter().all(|(_, (index, size))| {
                is_whole_block(index, size) || extra.scope.proves(index) && extra.scope.proves(&(*size - index - 1))
            });
            ensure!(in_bounds, Schedule, "the extra iterations would leave `{buffer}`");
            let is_read = |other: &Site| other.reads() && Pair::new(tables, &extra, other, site.declared).may_occur();
            let is_padding = self.padded.contains(&site.buffer)
                && moving.iter().all(|it| it.0 + 1 == tables[site.buffer].shape.len());
            if site.declared >= around.loops.len() {
                ensure!(moving.is_empty(), Schedule, "`{name}` indexes `{buffer}`, which it declares");
            } else if site.writes() {
                let is_hidden = !self.kernel.parameters.contains(&site.buffer) && !sites.to(site.buffer).any(is_read);
                ensure!(is_hidden, Schedule, "what the extra iterations write to `{buffer}` could be read");
            } else if !moving.is_empty() && !is_padding && sites.to(site.buffer).any(Site::writes) {
                bail!(Schedule, "the extra iterations could read `{buffer}` where it holds nothing");
            }
        }
        Ok(())
    }
}
