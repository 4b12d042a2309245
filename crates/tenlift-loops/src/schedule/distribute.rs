//! `distribute`: each part of a loop's body gets a loop of its own.

use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::{Int, Result, Var, bail, ensure};

use super::Schedule;
use crate::analysis::{Pair, Sites};
use crate::indices::{accesses, redirect, substitute};
use crate::{Buffer, BufferId, Freedom, Loop, Stmt, Tables};

impl Schedule {
    /// Starts a new loop at each of the statements at `cuts` in the loop over `var`, or with none at every statement.
    /// A local that several parts use gains an axis. The first loop keeps the variable.
    pub fn distribute(&mut self, var: Var, cuts: &[usize]) -> Result<Vec<Var>> {
        let arguments: Vec<_> = [var.into()].into_iter().chain(cuts.iter().map(|&cut| Int::from(cut).into())).collect();
        self.attempt("distribute", &arguments, |draft| {
            let (body, name) = (&draft.get(var)?.body, draft.name(var));
            let fits = cuts.is_sorted() && cuts.iter().all(|&cut| cut <= body.len());
            ensure!(fits, Schedule, "the cuts must be in order, and `{name}` holds {} statements", body.len());
            if !cuts.is_empty() {
                return Ok(draft.distribute_at(var, cuts, true)?.0);
            }
            let every: Vec<usize> =
                (0..body.len()).filter(|&at| !matches!(body[at], Stmt::Declare(_))).skip(1).collect();
            ensure!(!every.is_empty(), Schedule, "`{name}` holds only one statement");
            Ok(draft.distribute_at(var, &every, false)?.0)
        })
    }

    /// Gives the loops, and the locals that gained an axis. With `sinks_starts`, a statement that sets a scalar local to
    /// a constant passes over the parts that do not use it, so that a reduction after them keeps its total in a register.
    pub(super) fn distribute_at(
        &mut self,
        var: Var,
        cuts: &[usize],
        sinks_starts: bool,
    ) -> Result<(Vec<Var>, Vec<BufferId>)> {
        let each = self.get(var)?;
        if self.proves() && each.freedom == Freedom::Unknown {
            if let Some(buffer) = self.carried_backwards(&Sites::of(&self.kernel), each, cuts) {
                let name = self.buffer_name(buffer);
                bail!(Schedule, "a statement needs what a later one did to `{name}` in an earlier iteration");
            }
            let calls = Stmt::walk(&each.body).filter(|stmt| matches!(stmt, Stmt::Call { .. }));
            ensure!(calls.count() < 2, Schedule, "it could change the order of host calls");
        }
        let (capacity, mut each) = (self.capacity(var), self.take(var)?);
        let tables = &mut self.kernel.tables;
        let (mut locals, mut parts) = (Vec::new(), vec![Vec::new(); cuts.len() + 1]);
        for (position, stmt) in std::mem::take(&mut each.body).into_iter().enumerate() {
            let part = cuts.partition_point(|&cut| cut <= position);
            if let Stmt::Declare(local) = stmt {
                locals.push(local);
            }
            parts[part].push(stmt);
        }
        if sinks_starts {
            sink_starts(tables, &mut parts, &locals);
        }

        let used: Vec<_> = parts.iter().map(|part| buffers_in(tables, part)).collect();
        let (mut result, mut wider) = (Vec::new(), FxHashMap::default());
        for local in locals.into_iter().rev() {
            let users: Vec<usize> = (0..parts.len()).filter(|&part| used[part].contains(&local)).collect();
            if matches!(users[..], [only] if parts[only].contains(&Stmt::Declare(local))) {
                continue;
            }
            parts.iter_mut().for_each(|part| part.retain(|stmt| *stmt != Stmt::Declare(local)));
            if let [only] = users[..] {
                parts[only].insert(0, Stmt::Declare(local));
            } else if users.len() > 1 {
                let mut buffer = Buffer { in_registers: false, ..tables[local].clone() };
                buffer.strides.insert(0, buffer.elements());
                buffer.shape.insert(0, capacity.clone()?);
                result.insert(0, Stmt::Declare(*wider.entry(local).or_insert(tables.buffers.push(buffer))));
            }
        }
        let widened = result.iter().filter_map(Stmt::declared).collect();
        let iteration = Int::from(var) - &each.begin;
        for (number, mut body) in parts.into_iter().filter(|part| !part.is_empty()).enumerate() {
            if !wider.is_empty() {
                redirect(tables, &mut body, &|buffer, indices| {
                    Some((*wider.get(&buffer)?, std::iter::once(&iteration).chain(indices).cloned().collect()))
                });
            }
            let own = if number == 0 { var } else { tables.var(tables.var_name(var).to_owned()) };
            if own != var {
                substitute(tables, &mut body, &[(var, own.into())]);
            }
            result.push(Stmt::For(Loop { var: own, body, ..each.header() }));
        }
        Ok((self.replace(var, result), widened))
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

fn sink_starts(tables: &Tables, parts: &mut [Vec<Stmt>], locals: &[BufferId]) {
    let used: Vec<_> = parts.iter().map(|part| buffers_in(tables, part)).collect();
    for part in 0..parts.len() {
        for position in (0..parts[part].len()).rev() {
            if let Stmt::Store { buffer, ref indices, reduce: None, value } = parts[part][position]
                && indices.is_empty()
                && locals.contains(&buffer)
                && tables.as_constant(value).is_some()
                && let Some(skipped @ 1..) = used[part + 1..].iter().position(|used| used.contains(&buffer))
                && !buffers_in(tables, &parts[part][position + 1..]).contains(&buffer)
            {
                let start = parts[part].remove(position);
                parts[part + 1 + skipped].insert(0, start);
            }
        }
    }
}

fn buffers_in(tables: &Tables, block: &[Stmt]) -> FxHashSet<BufferId> {
    let mut buffers: FxHashSet<_> = accesses(tables, block).map(|(buffer, ..)| buffer).collect();
    for stmt in Stmt::walk(block) {
        match stmt {
            Stmt::Call { inputs, outputs, .. } => buffers.extend(inputs.iter().chain(outputs)),
            Stmt::Prefetch(buffer, _) => buffers.extend([*buffer]),
            _ => {}
        }
    }
    buffers
}
