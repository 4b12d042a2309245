//! The automatic schedule: the policy that chooses which primitives to apply to each kernel. It reads loops and never
//! edits them, so all that it does is a list of steps that a user could have written.
//!
//! It works from the outside in, on one perfect nest of independent loops at a time:
//!
//! | The nest holds | What happens to it | Where |
//! |---|---|---|
//! | A contraction | Blocks of rows and columns, then a register tile | `blocks`, `tile` |
//! | Padding or a concatenation | It is cut at the edges, and each part starts again | `partition` |
//! | Anything else | One loop is vectorised, or else the reductions inside are | `vectorise`, `reduction`, `overlap` |
//!
//! Last, the outer loops of an outermost nest become one parallel loop (`parallel`).

mod blocks;
mod coalesce;
mod columns;
mod cost;
mod overlap;
mod parallel;
mod partition;
mod prefetch;
mod reduction;
mod tasks;
mod tile;
mod vectorise;

use std::cell::OnceCell;

use tenlift_core::int::Ranges;
use tenlift_core::{Int, Result, Target, Var};
use tenlift_loops::{Freedom, Loop, Schedule, Stmt, Tables, Tail};

pub use self::cost::operations;
pub use self::tasks::{Phase, phases};
use crate::estimate::Hints;
use crate::module::{Contraction, Findings, Packing};
use crate::tuning::{MAX_SLICES, MIN_ROWS};

/// Tiles, vectorises, unrolls and parallelises a kernel that fusion made.
pub(crate) fn choose(schedule: &mut Schedule, findings: &Findings, hints: &Hints, target: &Target) -> Result<()> {
    let (ranges, with_few_rows) = Default::default();
    let mut scheduler = Scheduler { schedule, findings, target, hints, ranges, with_few_rows, slices_left: MAX_SLICES };
    scheduler.coalesce(outermost(&scheduler.schedule.kernel().body))?;
    let loops = outermost(&scheduler.schedule.kernel().body);
    let twins = scheduler.twins_for_few_rows(&loops)?;
    scheduler.each_of(loops, Place::Outermost)?;
    if let Some(rows) = &findings.symbolic_rows {
        Scheduler { hints: &hints.with_least(rows), ..scheduler }.each_of(twins, Place::Outermost)?;
    }
    schedule.simplify_all()
}

/// Whether a nest may still take a parallel loop.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Outermost,
    Inner,
}

/// A perfect nest, outermost loop first: each loop holds the next and nothing else.
type Band = Vec<Var>;

struct Scheduler<'a> {
    schedule: &'a mut Schedule,
    findings: &'a Findings,
    target: &'a Target,
    hints: &'a Hints,
    /// The range of every loop, worked out when it is first needed after a step.
    ranges: OnceCell<Ranges>,
    /// The contractions in the twins for a row or two.
    with_few_rows: Vec<Contraction>,
    slices_left: usize,
}

impl Scheduler<'_> {
    fn each_of(&mut self, loops: Vec<Var>, place: Place) -> Result<()> {
        loops.into_iter().try_for_each(|var| match self.get(var) {
            each if is_independent(each) => self.nest(self.band(var), place),
            each if self.findings.opaque && each.freedom == Freedom::Unknown => self.steps(var, place),
            each if each.reads_data() => self.each_of(outermost(&each.body), Place::Inner),
            // A contraction of one row, whose loop over columns also holds a reduction.
            each if self.contraction_in(each).is_some() => self.block_rows(Vec::new(), None, &[var], Place::Inner),
            _ => self.reduction(var),
        })
    }

    /// Schedules what a serial loop of an opaque nest holds. Threads meet again at each of its steps, so they share only
    /// a nest that does several loops' work in each iteration.
    fn steps(&mut self, var: Var, place: Place) -> Result<()> {
        outermost(&self.get(var).body).into_iter().try_for_each(|inner| {
            let is_heavy = Stmt::loops(&self.get(inner).body).count() > 1;
            self.each_of(vec![inner], if is_heavy { place } else { Place::Inner })
        })
    }

    /// With a row or two, packing an operand takes longer than the product. So each of `loops` that may have to gets a
    /// twin for that case, which decodes weights in its tiles, and whose other contractions are plain loops.
    fn twins_for_few_rows(&mut self, loops: &[Var]) -> Result<Vec<Var>> {
        let Some(rows) = &self.findings.symbolic_rows else { return Ok(Vec::new()) };
        let mut twins = Vec::new();
        for &var in loops {
            let packs = |it: Contraction| matches!(it.packing, Packing::None | Packing::Coded);
            if Stmt::loops(&self.get(var).body).filter_map(|each| self.contraction_in(each)).any(packs) {
                let twin = self.step().specialize(var, rows, MIN_ROWS - 1)?;
                let locals = |var| Stmt::walk(&self.get(var).body).filter_map(Stmt::declared).collect::<Vec<_>>();
                let (old, new) = (locals(var), locals(twin));
                let renamed = |local| Some(new[old.iter().position(|&it| it == local)?]);
                let coded = self.findings.contractions.iter().filter(|it| it.packing == Packing::Coded);
                let copy = |it: &Contraction| {
                    Some(Contraction { total: renamed(it.total)?, result: renamed(it.result)?, ..*it })
                };
                self.with_few_rows.extend(coded.filter_map(copy));
                twins.push(twin);
            }
        }
        Ok(twins)
    }

    /// Schedules the loops inside `band`, each by itself.
    fn inside(&mut self, band: &[Var]) -> Result<()> {
        self.each_of(outermost(self.body(band)), Place::Inner)
    }

    fn nest(&mut self, mut band: Band, place: Place) -> Result<()> {
        if Stmt::loops(self.body(&band))
            .chain([self.get(band[band.len() - 1])])
            .any(|each| self.contraction_in(each).is_some())
        {
            if self.block_contractions(band.clone(), place)? {
                return Ok(());
            }
            self.inside(&band)?;
        } else if let Some(parts) = self.partition(&band)? {
            return self.each_of(parts, place);
        } else {
            self.vectorise(&mut band)?;
        }
        if place == Place::Outermost { self.parallelise(band) } else { Ok(()) }
    }

    /// The schedule, to apply a primitive to.
    fn step(&mut self) -> &mut Schedule {
        self.ranges.take();
        self.schedule
    }

    fn split(&mut self, var: Var, factor: impl Into<Int>) -> Result<[Var; 2]> {
        self.step().split(var, factor, Tail::Short)
    }

    fn flatten(&mut self, band: &[Var]) -> Result<Var> {
        if let [only] = band { Ok(*only) } else { self.step().flatten(band) }
    }

    /// Makes the first loop of `band` its innermost.
    fn sink(&mut self, band: &mut [Var]) -> Result<()> {
        if band.len() < 2 {
            return Ok(());
        }
        band.rotate_left(1);
        self.step().reorder(band)
    }

    /// Whether no bound of the later loops of `band` depends on the first.
    fn can_sink(&self, band: &[Var]) -> bool {
        band[1..].iter().all(|&var| !self.get(var).is_bounded_by(self.tables(), band[0]))
    }

    fn tables(&self) -> &Tables {
        &self.schedule.kernel().tables
    }

    fn get(&self, var: Var) -> &Loop {
        self.schedule.kernel().find_loop(var).expect("the policy holds only loops that the last step left")
    }

    /// What the innermost loop of `band` holds.
    fn body(&self, band: &[Var]) -> &[Stmt] {
        &self.get(band[band.len() - 1]).body
    }

    /// The loop over `var` and those perfectly nested in it, for as long as they are independent, or reduce, as it does.
    fn band(&self, var: Var) -> Band {
        let kind = |each: &Loop| (is_independent(each), each.freedom == Freedom::Unknown);
        let first = self.get(var);
        let nest = std::iter::successors(Some(first), |each| {
            if let [Stmt::For(inner)] = &each.body[..] { Some(inner) } else { None }
        });
        nest.take_while(|each| kind(each) == kind(first)).map(|each| each.var).collect()
    }

    fn ranges(&self) -> &Ranges {
        self.ranges.get_or_init(|| {
            let mut ranges = Ranges::default();
            Stmt::loops(&self.schedule.kernel().body).for_each(|each| ranges.declare(each.var, &each.begin, &each.end));
            ranges
        })
    }
}

/// A loop that reduced into something is independent once that part of its body has gone to another loop.
fn is_independent(each: &Loop) -> bool {
    each.freedom == Freedom::Independent || (each.freedom == Freedom::Commuting && Stmt::totals(&each.body).is_empty())
}

fn outermost(block: &[Stmt]) -> Vec<Var> {
    Stmt::outermost_loops(block).map(|each| each.var).collect()
}

fn has_loops(block: &[Stmt]) -> bool {
    Stmt::loops(block).next().is_some()
}

fn round_up(value: i64, multiple: i64) -> i64 {
    value.saturating_add(multiple - 1) / multiple * multiple
}
