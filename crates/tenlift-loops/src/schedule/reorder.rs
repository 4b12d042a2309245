//! `reorder`: the loops of a perfect nest change places.

use tenlift_core::{Result, Var, bail, ensure};

use super::Schedule;
use crate::Stmt;
use crate::analysis::{Pair, Sites};
use crate::rewrite::Band;

impl Schedule {
    /// Puts loops in this order, outermost first, in the places that they held. Loops between them stay put.
    pub fn reorder(&mut self, order: &[Var]) -> Result<()> {
        self.attempt(format!("reorder({})", self.names(order)), |draft| draft.reorder_loops(order))
    }

    pub(super) fn reorder_loops(&mut self, order: &[Var]) -> Result<()> {
        let sites = Sites::of(&self.kernel);
        let mut band = self.band(&sites, order)?;
        let old = band.loops.clone();
        let wanted = order.iter().filter_map(|var| old.iter().find(|each| each.var == *var));
        let places = band.loops.iter_mut().filter(|each| order.contains(&each.var));
        places.zip(wanted).for_each(|(place, each)| *place = each.clone());
        for (position, each) in band.loops.iter().enumerate() {
            let used =
                band.loops[position..].iter().find(|inner| each.begin.uses(inner.var) || each.end.uses(inner.var));
            if let Some(inner) = used {
                bail!(Schedule, "the bounds of `{}` depend on `{}`", self.name(each.var), self.name(inner.var));
            }
        }
        let [old, new] = [&old, &band.loops].map(|loops| loops.iter().map(|each| each.var).collect::<Vec<_>>());
        for (a, b) in sites.clashes(old[0]).filter(|(a, b)| !a.commutes_with(b)) {
            if is_reversed(Pair::new(&self.kernel.tables, a, b, sites.depth(old[0])), &old, &new) {
                bail!(
                    Schedule,
                    "it would change the order of accesses to an element of `{}`",
                    self.buffer_name(a.buffer)
                );
            }
        }
        self.replace(old[0], band.wrap());
        Ok(())
    }

    /// The perfect nest from the outermost of `vars` to the innermost.
    pub(super) fn band(&self, sites: &Sites, vars: &[Var]) -> Result<Band> {
        for (position, &var) in vars.iter().enumerate() {
            self.get(var)?;
            ensure!(!vars[..position].contains(&var), Schedule, "`{}` is named twice", self.name(var));
        }
        let Some(&outermost) = vars.iter().min_by_key(|&&var| sites.depth(var)) else {
            bail!(Schedule, "no loops are named")
        };
        let mut missing = vars.to_vec();
        let band = Band::peel(vec![Stmt::For(self.get(outermost)?)], |each| {
            let wanted = !missing.is_empty();
            missing.retain(|&var| var != each.var);
            wanted
        });
        if let (Some(&var), Some(last)) = (missing.first(), band.loops.last()) {
            let (name, outer) = (self.name(var), self.name(last.var));
            let is_inside = sites.scopes[&var].loops.iter().any(|each| each.var == last.var);
            ensure!(is_inside, Schedule, "`{name}` is not inside `{outer}`");
            bail!(Schedule, "`{outer}` holds more than a single loop: distribute it first");
        }
        Ok(band)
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
