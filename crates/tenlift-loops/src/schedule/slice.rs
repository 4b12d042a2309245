//! `slice`, `slice_head` and `slice_tail`: each part of a loop's range gets a loop of its own.

use tenlift_core::{Int, IntParts, Result, Var, ensure};

use super::Schedule;
use super::split::LARGEST_COUNT;
use crate::indices::{duplicate, substitute};
use crate::{Loop, Stmt, Tables};

impl Schedule {
    /// Starts a new loop after each of these numbers of iterations. One that is out of order or range gives an empty loop.
    pub fn slice(&mut self, var: Var, counts: &[Int]) -> Result<Vec<Var>> {
        let arguments: Vec<_> = [var.into()].into_iter().chain(counts.iter().cloned().map(Into::into)).collect();
        self.attempt("slice", &arguments, |draft| {
            let modest = |count: &Int| count.is_size() && count.offset().unsigned_abs() < 1 << 48;
            ensure!(counts.iter().all(modest), Schedule, "each count must be a size");
            let ranges = draft.surroundings(var)?.ranges();
            let mut head = draft.take(var)?;
            // Cutting from the end leaves every count measured from the same start.
            let mut parts = Vec::new();
            for count in counts.iter().rev() {
                let at = ranges.simplify(&(&head.begin + count.maximum(0)).minimum(&head.end));
                parts.insert(0, cut_in_two(&mut draft.kernel.tables, &mut head, at));
            }
            parts.insert(0, head);
            Ok(draft.replace(var, parts.into_iter().map(Stmt::For)))
        })
    }

    /// Gives a loop over the first `count` iterations, or all if there are fewer, and a loop over the rest.
    pub fn slice_head(&mut self, var: Var, count: i64) -> Result<[Var; 2]> {
        self.slice_end("slice_head", var, count, |each| (&each.begin + count).minimum(&each.end))
    }

    /// Gives a loop over all but the last `count` iterations, and a loop over those.
    pub fn slice_tail(&mut self, var: Var, count: i64) -> Result<[Var; 2]> {
        self.slice_end("slice_tail", var, count, |each| (&each.end - count).maximum(&each.begin))
    }

    fn slice_end(&mut self, step: &str, var: Var, count: i64, at: impl FnOnce(&Loop) -> Int) -> Result<[Var; 2]> {
        self.attempt(step, &[var.into(), count.into()], |draft| {
            ensure!((1..=LARGEST_COUNT).contains(&count), Schedule, "the count must be from 1 to {LARGEST_COUNT}");
            let (at, mut head) = (at(&draft.header(var)?), draft.take(var)?);
            let tail = cut_in_two(&mut draft.kernel.tables, &mut head, at);
            let vars = [var, tail.var];
            draft.replace(var, [head, tail].map(Stmt::For));
            Ok(vars)
        })
    }
}

/// Ends `each` at `at`, which is within its bounds, and gives a new loop over the rest.
pub(super) fn cut_in_two(tables: &mut Tables, each: &mut Loop, at: Int) -> Loop {
    let var = tables.var(tables.var_name(each.var).to_owned());
    let mut body = duplicate(tables, &each.body);
    substitute(tables, &mut body, &[(each.var, &at + var)]);
    let rest = Loop { var, begin: Int::ZERO, end: &each.end - &at, body, ..each.header() };
    each.end = at;
    rest
}
