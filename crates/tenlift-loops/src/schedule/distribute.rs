//! `distribute`: each statement in a loop gets a loop of its own.

use tenlift_core::{Int, Result, Var, ensure, error};

use super::Schedule;
use crate::analysis::{Pair, Sites, size_bound};
use crate::{BufferId, Loop, Stmt, rewrite};

impl Schedule {
    /// Gives a loop for each statement of the loop over `var`. A local that several of them use gains an axis.
    pub fn distribute(&mut self, var: Var) -> Result<Vec<Var>> {
        self.attempt(format!("distribute({})", self.name(var)), |draft| {
            let body = draft.get(var)?.body;
            let cuts: Vec<usize> =
                (0..body.len()).filter(|&at| !matches!(body[at], Stmt::Declare(_))).skip(1).collect();
            ensure!(!cuts.is_empty(), Schedule, "`{}` holds only one statement", draft.name(var));
            let parts = draft.distribute_at(var, &cuts)?;
            Ok(parts.iter().filter_map(|stmt| if let Stmt::For(each) = stmt { Some(each.var) } else { None }).collect())
        })
    }

    /// Starts a new loop at each position in `cuts`. Gives what takes the loop's place.
    pub(super) fn distribute_at(&mut self, var: Var, cuts: &[usize]) -> Result<Vec<Stmt>> {
        let (each, sites) = (self.get(var)?, Sites::of(&self.kernel));
        if let Some(buffer) = self.carried_backwards(&sites, &each, cuts) {
            let name = self.buffer_name(buffer);
            return Err(error!(Schedule, "a statement needs what a later one did to `{name}` in an earlier iteration"));
        }
        let calls = Stmt::walk(&each.body).filter(|stmt| matches!(stmt, Stmt::Call { .. }));
        ensure!(calls.count() < 2, Schedule, "it could change the order of host calls");
        let size = match size_bound(&sites.scopes[&var], &each.extent()) {
            None if !each.body.iter().any(|stmt| matches!(stmt, Stmt::Declare(_))) => Int::ZERO,
            size => size.ok_or_else(|| error!(Schedule, "the length of `{}` has no evident bound", self.name(var)))?,
        };
        let parts = rewrite::distribute(&mut self.kernel.tables, each, cuts, &size);
        self.replace(var, parts.clone());
        Ok(parts)
    }

    /// A buffer on which a part of the loop's body, as `cuts` divide it, must follow an earlier run of a later part.
    pub(super) fn carried_backwards(&self, sites: &Sites, each: &Loop, cuts: &[usize]) -> Option<BufferId> {
        let (depth, nesting) = (sites.depth(each.var), sites.nesting[&each.var]);
        let part = |path: &[usize]| cuts.partition_point(|&cut| cut <= path[nesting]);
        let mut backwards =
            sites.clashes(each.var).filter(|(a, b)| part(&a.path) > part(&b.path) && !a.commutes_with(b));
        let carried =
            backwards.find(|(a, b)| Pair::new(&self.kernel.tables, a, b, depth).earlier(each.var).may_occur());
        carried.map(|(site, _)| site.buffer)
    }
}
