//! `reorder`: the loops of a perfect nest change places.

use tenlift_core::{Result, Var, bail, ensure};

use super::Schedule;
use super::step::each_of;
use crate::analysis::{Pair, Sites};
use crate::band::Band;
use crate::{Freedom, Loop, Stmt};

impl Schedule {
    /// Puts loops in this order, outermost first, in the places that they held. Loops between them stay put.
    pub fn reorder(&mut self, order: &[Var]) -> Result<()> {
        self.attempt("reorder", &each_of(order), |draft| draft.reorder_loops(order))
    }

    pub(super) fn reorder_loops(&mut self, order: &[Var]) -> Result<()> {
        let old = self.perfect_nest(order)?;
        let mut loops = old.clone();
        let wanted = order.iter().filter_map(|var| old.iter().find(|each| each.var == *var));
        loops
            .iter_mut()
            .filter(|each| order.contains(&each.var))
            .zip(wanted)
            .for_each(|(place, each)| *place = each.clone());
        let [old_vars, new_vars] = [&old, &loops].map(|loops| loops.iter().map(|each| each.var).collect::<Vec<_>>());
        let least = old.iter().map(|each| each.freedom).min().unwrap_or_default();
        for (position, each) in loops.iter_mut().enumerate() {
            let inner = &new_vars[position..];
            if let Some(&used) = inner.iter().find(|&&var| each.is_bounded_by(&self.kernel.tables, var)) {
                bail!(Schedule, "the bounds of `{}` depend on `{}`", self.name(each.var), self.name(used));
            }
            // A loop takes on the dependences of those that move inside it.
            let moved_in =
                old.iter().take_while(|outer| outer.var != each.var).filter(|outer| inner.contains(&outer.var));
            each.freedom = moved_in.map(|outer| outer.freedom).fold(each.freedom, Freedom::min);
        }
        if self.proves() && least == Freedom::Unknown {
            let (sites, first) = (Sites::of(&self.kernel), old_vars[0]);
            for (a, b) in sites.clashes(first).filter(|(a, b)| !a.commutes_with(b)) {
                let is_kept =
                    !is_reversed(Pair::new(&self.kernel.tables, a, b, sites.depth(first)), &old_vars, &new_vars);
                let name = self.buffer_name(a.buffer);
                ensure!(is_kept, Schedule, "it would change the order of accesses to an element of `{name}`");
            }
        }
        let body = self.take(old_vars[old.len() - 1])?.body;
        self.replace(old_vars[0], Band { loops, body }.wrap());
        Ok(())
    }

    /// The headers of the perfect nest from the outermost of `vars` to the innermost.
    pub(super) fn perfect_nest(&self, vars: &[Var]) -> Result<Vec<Loop>> {
        for (position, &var) in vars.iter().enumerate() {
            self.get(var)?;
            ensure!(!vars[..position].contains(&var), Schedule, "`{}` is named twice", self.name(var));
        }
        let Some(mut each) = Stmt::loops(&self.kernel.body).find(|each| vars.contains(&each.var)) else {
            bail!(Schedule, "no loops are named")
        };
        let mut nest = vec![each.header()];
        while let Some(&missing) = vars.iter().find(|&&var| nest.iter().all(|each| each.var != var)) {
            let (name, outer) = (self.name(missing), self.name(each.var));
            ensure!(Stmt::loops(&each.body).any(|it| it.var == missing), Schedule, "`{name}` is not inside `{outer}`");
            let [Stmt::For(inner)] = &each.body[..] else {
                bail!(Schedule, "`{outer}` holds more than a single loop: distribute it first")
            };
            nest.push(self.header(inner.var)?);
            each = inner;
        }
        Ok(nest)
    }
}

/// Whether the first of `pair` can come first with the loops in the `old` order, and last in the `new`.
fn is_reversed(pair: Pair, old: &[Var], new: &[Var]) -> bool {
    let level = |pair: Pair, vars: &[Var]| vars.iter().fold(pair, |pair, &var| pair.level(var));
    (0..old.len()).any(|carrier| {
        let carried = level(pair.clone(), &old[..carrier]).earlier(old[carrier]);
        let mut overtakers = (0..new.len()).take_while(|&at| new[at] != old[carrier]);
        overtakers.any(|at| level(carried.clone(), &new[..at]).later(new[at]).may_occur())
    })
}
