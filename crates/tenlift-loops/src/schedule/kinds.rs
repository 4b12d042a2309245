//! `unroll`, `vectorize`, `interleave` and `parallelize`. Each only sets a loop's kind: what the kind claims is
//! checked here after this step and after every later one.

use tenlift_core::{Int, IntParts, Result, Var, ensure};

use super::Schedule;
use super::step::Argument;
use crate::analysis::{Pair, Site, Sites};
use crate::{Freedom, Indices, Loop, LoopKind, Stmt};

/// The deepest that loops may be nested. Analyses and back ends recurse over nesting.
const MOST_DEPTH: usize = 64;
/// The most copies of a statement that the loops around it may ask for, counting four lanes as one.
const MOST_COPIES: u64 = 2048;
/// The most lanes in a vector loop.
const MOST_LANES: i64 = 128;

impl Schedule {
    /// Writes the body of a loop out `count` times.
    pub fn unroll(&mut self, var: Var, count: i64) -> Result<()> {
        self.mark("unroll", var, Some(count.into()), LoopKind::Unrolled(saturated(count)))
    }

    /// Runs `lanes` iterations at a time in vector registers. They must be independent, or reduce into one element.
    pub fn vectorize(&mut self, var: Var, lanes: i64) -> Result<()> {
        self.mark("vectorize", var, Some(lanes.into()), LoopKind::Vector(saturated(lanes)))
    }

    /// Runs `count` independent iterations at a time, through their inner loops too (unroll and jam).
    pub fn interleave(&mut self, var: Var, count: i64) -> Result<()> {
        self.mark("interleave", var, Some(count.into()), LoopKind::Interleaved(saturated(count)))
    }

    /// Shares the iterations of a loop, which must be independent, among threads, at least `grain` at a time.
    pub fn parallelize(&mut self, var: Var, grain: Int) -> Result<()> {
        self.mark("parallelize", var, (!grain.is(1)).then(|| grain.clone()), LoopKind::Parallel { grain })
    }

    fn mark(&mut self, step: &str, var: Var, amount: Option<Int>, kind: LoopKind) -> Result<()> {
        let arguments: Vec<Argument> = [var.into()].into_iter().chain(amount.map(Argument::Int)).collect();
        self.attempt(step, &arguments, |draft| {
            let is_too_wide = matches!(kind, LoopKind::Vector(lanes) if !(2..=MOST_LANES).contains(&lanes.into()));
            ensure!(!is_too_wide, Schedule, "the lanes must be from 2 to {MOST_LANES}");
            let each = draft.take(var)?;
            draft.replace(var, [Stmt::For(Loop { kind, ..each })]);
            Ok(())
        })
    }

    /// Checks the loops of `block`, which is inside so many others, and of which those ask for so many copies.
    pub(super) fn check_kinds<'s>(
        &self,
        block: &[Stmt],
        sites: &dyn Fn() -> &'s Sites,
        (depth, copies): (usize, u64),
    ) -> Result<()> {
        for each in Stmt::outermost_loops(block) {
            let (name, copies) = (self.name(each.var), copies * self::copies(&each.kind));
            ensure!(depth < MOST_DEPTH, Schedule, "loops would be nested more than {MOST_DEPTH} deep");
            ensure!(copies <= MOST_COPIES, Schedule, "the body of `{name}` would be copied over {MOST_COPIES} times");
            let is_vector = matches!(each.kind, LoopKind::Vector(_));
            let is_free = match each.freedom {
                Freedom::Unknown => false,
                Freedom::Commuting => {
                    Stmt::totals(&each.body).iter().all(|(_, at, _)| is_vector && is_fixed(at, each.var))
                }
                Freedom::Independent => true,
            };
            if !each.kind.is_in_order() && !is_free {
                self.prove_independent(each.var, is_vector, sites())?;
            }
            self.check_kinds(&each.body, sites, (depth + 1, copies))?;
        }
        Ok(())
    }

    /// Proves that no two iterations share an element that is written. The lanes of a vector may reduce into one.
    fn prove_independent(&self, var: Var, is_vector: bool, sites: &Sites) -> Result<()> {
        let stays = |site: &Site| site.indices.iter().all(|at| is_fixed(at, var));
        for (a, b) in sites.clashes(var) {
            let is_reduction = a.commutes_with(b);
            if is_reduction && is_vector && stays(a) && stays(b) {
                continue;
            }
            ensure!(
                !Pair::new(&self.kernel.tables, a, b, sites.depth(var)).earlier(var).may_occur(),
                Schedule,
                "iterations of `{}` can {} the same element of `{}`{}",
                self.name(var),
                if is_reduction { "reduce into" } else { "write and use" },
                self.buffer_name(a.buffer),
                if is_reduction { ": use rfactor first" } else { "" },
            );
        }
        Ok(())
    }
}

fn is_fixed(indices: &Indices, var: Var) -> bool {
    indices.iter().all(|index| !index.uses(var) && !index.reads_data())
}

fn saturated(count: i64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

fn copies(kind: &LoopKind) -> u64 {
    match *kind {
        LoopKind::Serial | LoopKind::Parallel { .. } => 1,
        LoopKind::Unrolled(count) | LoopKind::Interleaved(count) => count.into(),
        LoopKind::Vector(lanes) => lanes.div_ceil(4).into(),
    }
}
