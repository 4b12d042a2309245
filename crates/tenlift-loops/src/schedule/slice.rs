//! `slice_head` and `slice_tail`: the first or last iterations of a loop get a loop of their own.

use tenlift_core::{Int, Result, Var, ensure};

use super::Schedule;
use super::split::LARGEST_COUNT;
use crate::{Loop, Stmt, rewrite};

impl Schedule {
    /// Gives a loop over the first `count` iterations, or all if there are fewer, and a loop over the rest.
    pub fn slice_head(&mut self, var: Var, count: usize) -> Result<[Var; 2]> {
        self.slice("slice_head", var, count, |each| (&each.begin + count).minimum(&each.end))
    }

    /// Gives a loop over all but the last `count` iterations, and a loop over those.
    pub fn slice_tail(&mut self, var: Var, count: usize) -> Result<[Var; 2]> {
        self.slice("slice_tail", var, count, |each| (&each.end - count).maximum(&each.begin))
    }

    fn slice(&mut self, step: &str, var: Var, count: usize, at: impl FnOnce(&Loop) -> Int) -> Result<[Var; 2]> {
        self.attempt(format!("{step}({}, {count})", self.name(var)), |draft| {
            ensure!((1..=LARGEST_COUNT).contains(&count), Schedule, "the count must be from 1 to {LARGEST_COUNT}");
            let each = draft.get(var)?;
            let at = at(&each);
            let parts = rewrite::slice(&mut draft.kernel.tables, each, &at);
            let vars = [parts[0].var, parts[1].var];
            draft.replace(var, parts.map(Stmt::For));
            Ok(vars)
        })
    }
}
