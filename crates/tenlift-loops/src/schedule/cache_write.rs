//! `cache_write`: each iteration of a loop works on a dense local, and copies it to the buffer at its end.

use tenlift_core::{Result, Var, ensure, error};

use super::Schedule;
use crate::analysis::{Footprint, Site, Sites, Surroundings, Touch, Window};
use crate::{BufferId, Indices, Stmt, Tables};

impl Schedule {
    /// Keeps the part of `buffer` that an iteration of the loop over `var` writes in a local. Gives the local.
    pub fn cache_write(&mut self, buffer: BufferId, var: Var) -> Result<BufferId> {
        let (name, place) = (self.buffer_name(buffer).to_owned(), self.name(var).to_owned());
        self.attempt("cache_write", &[buffer.into(), var.into()], |draft| {
            draft.forget_freedom();
            let (mut each, sites) = (draft.get(var)?.clone(), Sites::of(&draft.kernel));
            let uses = draft.uses_in(&sites, buffer, var)?;
            let (stores, others): (Vec<&Site>, Vec<&Site>) = uses.iter().partition(|site| site.touch == Touch::Write);
            ensure!(uses.iter().any(|site| site.writes()), Schedule, "`{place}` only reads `{name}`: use cache_read");
            let (tables, scope) = (&mut draft.kernel.tables, &sites.scopes[&var]);
            // Either every element is there before the iteration, or every one is first stored within it.
            let (before, after) = if stores.is_empty() {
                (uses.clone(), others.into_iter().filter(|site| site.writes()).collect())
            } else {
                let is_mixed = others.iter().any(|site| sites.reads_older_value(tables, site, var));
                ensure!(!is_mixed, Schedule, "`{place}` both stores to `{name}` and reads what was there before");
                (Vec::new(), stores)
            };

            let window = Window::around(&tables[buffer], scope, &uses);
            let cache = tables.buffers.push(window.buffer(format!("{name}_local"), &tables[buffer]));
            let fill = |tables: &mut Tables, at: &Indices| {
                Stmt::store(cache, window.rebase(at), tables.load(buffer, at.clone()))
            };
            let drain = |tables: &mut Tables, at: &Indices| {
                Stmt::store(buffer, at.clone(), tables.load(cache, window.rebase(at)))
            };
            let (before, after) = (draft.copies(scope, &before, fill)?, draft.copies(scope, &after, drain)?);
            draft.move_accesses(&mut each.body, buffer, cache, &window)?;
            each.body = [vec![Stmt::Declare(cache)], before, each.body, after].concat();
            draft.replace(var, [Stmt::For(each)]);
            Ok(cache)
        })
    }

    /// The accesses to `buffer` in the loop over `var`, of which there must be some, all of single elements.
    pub(super) fn uses_in<'s>(&self, sites: &'s Sites, buffer: BufferId, var: Var) -> Result<Vec<&'s Site>> {
        let (name, place) = (self.buffer_name(buffer), self.name(var));
        let uses: Vec<&Site> = sites.to(buffer).filter(|site| site.is_inside(var)).collect();
        ensure!(!uses.is_empty(), Schedule, "`{place}` does not use `{name}`");
        ensure!(uses[0].declared <= sites.depth(var), Schedule, "`{name}` is declared inside `{place}`");
        ensure!(uses.iter().all(|site| site.indices.is_some()), Schedule, "a host call takes all of `{name}`");
        Ok(uses)
    }

    /// Nests that run `copy` at the very elements that `sites` touch in one iteration of the loops of `scope`.
    pub(super) fn copies(
        &mut self,
        scope: &Surroundings,
        sites: &[&Site],
        copy: impl Fn(&mut Tables, &Indices) -> Stmt,
    ) -> Result<Vec<Stmt>> {
        let (mut seen, mut nests) = (Vec::new(), Vec::new());
        for site in sites {
            let unknown =
                || error!(Schedule, "it is not known which elements of `{}` are used", self.buffer_name(site.buffer));
            let footprint = Footprint::of(site, scope).ok_or_else(unknown)?;
            if !seen.contains(&footprint) {
                let stmt = copy(&mut self.kernel.tables, &footprint.indices);
                nests.extend(footprint.nest(&mut self.kernel.tables, stmt));
                seen.push(footprint);
            }
        }
        Ok(nests)
    }
}
