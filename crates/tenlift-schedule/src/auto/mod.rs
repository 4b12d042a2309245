//! The automatic schedule. It rewrites each kernel's nests from the outside in with the scheduling primitives, and
//! needs no dependence analysis: fusion makes only loops that are independent or that reduce into a scalar.

mod coalesce;
mod columns;
mod contraction;
mod cost;
mod parallel;
mod partition;
mod prefetch;
mod reduction;
mod tile;
mod vectorise;

use rustc_hash::FxHashMap;
use tenlift_core::int::Ranges;
use tenlift_core::{Int, Symbol, Target};
use tenlift_loops::rewrite::{self, Band};
use tenlift_loops::{BufferId, Loop, LoopKind, ReduceOp, Stmt, Tables};

pub use self::cost::operations;
use crate::KernelInfo;
use crate::estimate::Hints;
use crate::module::Roles;
use crate::tuning::MAX_SLICES;

/// Tiles, vectorises, unrolls and parallelises a kernel that fusion made.
pub fn schedule_kernel(info: &mut KernelInfo, hints: &FxHashMap<Symbol, i64>, target: &Target) {
    let mut scheduler = Scheduler {
        tables: &mut info.kernel.tables,
        primitives: &mut info.primitives,
        roles: &info.roles,
        target,
        hints: Hints(hints),
        ranges: Ranges::default(),
        slices_left: MAX_SLICES,
    };
    let body = scheduler.simplified(std::mem::take(&mut info.kernel.body));
    let body = scheduler.coalesce(body);
    let body = scheduler.block(body, Place::Outermost);
    info.kernel.body = scheduler.simplified(body);
}

/// Whether a nest may still take a parallel loop.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Outermost,
    Inner,
}

struct Scheduler<'a> {
    tables: &'a mut Tables,
    primitives: &'a mut Vec<String>,
    roles: &'a Roles,
    target: &'a Target,
    hints: Hints<'a>,
    /// The ranges of the loops around whatever is being scheduled.
    ranges: Ranges,
    slices_left: usize,
}

impl Scheduler<'_> {
    fn block(&mut self, block: Vec<Stmt>, place: Place) -> Vec<Stmt> {
        let mut scheduled = Vec::new();
        for stmt in block {
            match stmt {
                Stmt::For(each) if self.is_independent(&each) => scheduled.extend(self.nest(each, place)),
                Stmt::For(each) if self.roles.opaque => {
                    scheduled.push(Stmt::For(Loop { body: self.block(each.body, Place::Inner), ..each }));
                }
                Stmt::For(each) if self.parts(&each.body).is_some() => scheduled.extend(self.single_row(each)),
                Stmt::For(each) => scheduled.extend(self.reduction(each)),
                other => scheduled.push(other),
            }
        }
        scheduled
    }

    fn nest(&mut self, each: Loop, place: Place) -> Vec<Stmt> {
        let mut band = Band::peel(vec![Stmt::For(each)], |each| self.is_independent(each));
        if !self.holds_contraction(&band.body) {
            match self.partition(band) {
                Ok(parts) => return self.block(parts, place),
                Err(whole) => band = self.vectorise(whole),
            }
        } else {
            match self.contraction(band, place) {
                Ok(scheduled) => return scheduled,
                Err(batch) => band = Band { body: self.block(batch.body, Place::Inner), ..batch },
            }
        }
        if place == Place::Outermost { self.parallelise(band) } else { band.wrap() }
    }

    fn is_independent(&self, each: &Loop) -> bool {
        if self.roles.opaque { !self.roles.ordered.contains(&each.var) } else { accumulators(&each.body).is_empty() }
    }

    /// `each` and the loops perfectly nested in it that reduce into the same scalars, or like it are independent.
    fn peel(&self, each: Loop) -> Band {
        let reduced = accumulators(&each.body);
        Band::peel(vec![Stmt::For(each)], |each| {
            if self.roles.opaque { self.is_independent(each) } else { accumulators(&each.body) == reduced }
        })
    }

    fn simplified(&mut self, mut block: Vec<Stmt>) -> Vec<Stmt> {
        rewrite::simplify(self.tables, &mut block, &mut self.ranges);
        block
    }

    /// Records a primitive for the dump.
    fn note(&mut self, primitive: &str, each: &Loop, amount: Option<i64>) {
        let amount = amount.map_or(String::new(), |amount| format!(", {amount}"));
        self.primitives.push(format!("{primitive}({}{amount})", self.tables.var_name(each.var)));
    }

    /// The outer loop of a split, with no body, and the inner one.
    fn split(&mut self, each: Loop, factor: impl Into<Int>) -> (Loop, Loop) {
        let factor = factor.into();
        self.note("split", &each, factor.as_constant());
        let mut outer = rewrite::split(self.tables, each, factor);
        let Some(Stmt::For(mut inner)) = outer.body.pop() else { unreachable!("a split holds its inner loop") };
        self.ranges.declare(outer.var, &outer.begin, &outer.end);
        inner.end = self.ranges.simplify(&inner.end);
        self.ranges.declare(inner.var, &inner.begin, &inner.end);
        (outer, inner)
    }

    fn flatten(&mut self, band: Band) -> Loop {
        let names: Vec<&str> = band.loops.iter().map(|each| self.tables.var_name(each.var)).collect();
        if names.len() > 1 {
            self.primitives.push(format!("flatten({})", names.join(", ")));
        }
        let each = rewrite::flatten(self.tables, band);
        self.ranges.declare(each.var, &each.begin, &each.end);
        each
    }

    fn mark(&mut self, each: &mut Loop, kind: LoopKind) {
        match kind {
            LoopKind::Serial => {}
            LoopKind::Unrolled(count) => self.note("unroll", each, Some(count.into())),
            LoopKind::Parallel { .. } => self.note("parallelise", each, None),
            LoopKind::Vector(count) => self.note("vectorise", each, Some(count.into())),
            LoopKind::Interleaved(count) => self.note("interleave", each, Some(count.into())),
        }
        each.kind = kind;
    }
}

/// The scalars declared outside `block` that it reduces into.
fn accumulators(block: &[Stmt]) -> Vec<(BufferId, ReduceOp)> {
    let (mut declared, mut found) = (Vec::new(), Vec::new());
    for stmt in Stmt::walk(block) {
        match *stmt {
            Stmt::Declare(local) => declared.push(local),
            Stmt::Store { buffer, reduce: Some(op), .. }
                if !declared.contains(&buffer) && !found.contains(&(buffer, op)) =>
            {
                found.push((buffer, op));
            }
            _ => {}
        }
    }
    found
}

fn has_loops(block: &[Stmt]) -> bool {
    Stmt::walk(block).any(|stmt| matches!(stmt, Stmt::For(_)))
}

fn round_up(value: i64, multiple: i64) -> i64 {
    value.saturating_add(multiple - 1) / multiple * multiple
}
