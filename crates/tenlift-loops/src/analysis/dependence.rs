//! Whether two accesses can touch the same element, and in which iterations.

use tenlift_core::int::Atom;
use tenlift_core::{Int, IntParts, Var};

use super::{Site, Sites, System, Touch};
use crate::Tables;

/// A run of one access and a run of another, which touch the same element.
#[derive(Clone)]
pub(crate) struct Pair {
    system: System,
    /// The second run's copy of a variable is this much further on.
    shift: u32,
}

impl Pair {
    /// Runs of `a` and `b` in the same iteration of their outermost `shared` loops.
    pub fn new(tables: &Tables, a: &Site, b: &Site, shared: usize) -> Pair {
        let shift = tables.var_count() as u32;
        let is_shared = |var: Var| b.scope.loops.iter().take(shared).any(|each| each.var == var);
        let second = |int: &Int| {
            int.substitute(&mut |atom| match *atom {
                Atom::Var(var) if !is_shared(var) => Some(Var(var.0 + shift).into()),
                _ => None,
            })
        };
        // An index that is read from data can be anything.
        let known = |(a, b): &(&Int, &Int)| !a.reads_data() && !b.reads_data();
        let indices = a.indices.iter().flatten().zip(b.indices.iter().flatten()).filter(known);
        let zero = indices.map(|(a, b)| a - second(b)).collect();
        let non_negative = a.scope.facts().chain(b.scope.facts().map(|fact| second(&fact))).collect();
        Pair { system: System { non_negative, zero }, shift }
    }

    /// Only those in the same iteration of the loop over `var`.
    pub fn level(mut self, var: Var) -> Pair {
        self.system.zero.push(self.distance(var));
        self
    }

    /// Only those where the first is in an earlier iteration of the loop over `var`.
    pub fn earlier(mut self, var: Var) -> Pair {
        self.system.non_negative.push(self.distance(var) - 1);
        self
    }

    /// Only those where the first is in a later iteration of the loop over `var`.
    pub fn later(mut self, var: Var) -> Pair {
        self.system.non_negative.push(-self.distance(var) - 1);
        self
    }

    /// Whether there can be such runs.
    pub fn may_occur(&self) -> bool {
        self.system.may_hold()
    }

    fn distance(&self, var: Var) -> Int {
        Int::from(Var(var.0 + self.shift)) - var
    }
}

impl Site {
    /// Whether the order of this and `other` does not matter, even on one element.
    pub fn commutes_with(&self, other: &Site) -> bool {
        self.buffer != other.buffer || (self.touch == other.touch && self.touch != Touch::Write)
    }
}

impl Sites {
    /// Every ordered pair of accesses in the loop over `var` to one buffer that its iterations share, of which at
    /// least one writes.
    pub fn clashes(&self, var: Var) -> impl Iterator<Item = (&Site, &Site)> {
        let shared = self.shared_in(var);
        let pairs = shared.clone().flat_map(move |a| shared.clone().map(move |b| (a, b)));
        pairs.filter(|(a, b)| a.buffer == b.buffer && (a.writes() || b.writes()))
    }

    /// Whether an iteration of the loop over `var` can read, at `site`, what was written before that iteration.
    pub fn reads_older_value(&self, tables: &Tables, site: &Site, var: Var) -> bool {
        let levels = &site.scope.loops[..=self.depth(var)];
        let is_older = |write: &Site| {
            if !write.is_inside(var) {
                return Pair::new(tables, write, site, site.declared).may_occur();
            }
            (site.declared..levels.len())
                .any(|at| Pair::new(tables, write, site, at).earlier(levels[at].var).may_occur())
        };
        site.reads() && self.to(site.buffer).filter(|other| other.writes()).any(is_older)
    }
}
