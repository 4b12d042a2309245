//! Guesses at sizes and strides. They steer choices among schedules that are all correct.

use rustc_hash::FxHashMap;
use tenlift_core::int::Atom;
use tenlift_core::{Int, IntParts, Symbol, Var};
use tenlift_loops::{BufferId, Tables};

use crate::tuning::TYPICAL_SIZE;

/// The likely values of symbols.
#[derive(Clone, Copy)]
pub(crate) struct Hints<'a>(pub &'a FxHashMap<Symbol, i64>);

impl Hints<'_> {
    /// The likely value of a size, in the first iteration of any loop that it depends on.
    pub fn likely(self, size: &Int) -> i64 {
        at_start(size, None, |symbol| self.0.get(symbol).copied().unwrap_or(TYPICAL_SIZE))
    }

    /// A value that a size can be relied on to reach: a symbol with no hint counts as 1.
    pub fn least(self, size: &Int) -> i64 {
        at_start(size, None, |symbol| self.0.get(symbol).copied().unwrap_or(1))
    }
}

/// The value with every variable at 0, but `stepped` at 1.
fn at_start(value: &Int, stepped: Option<Var>, symbol: impl Fn(&Symbol) -> i64) -> i64 {
    let mut atom = |atom: &Atom| match atom {
        Atom::Symbol(name) => Some(symbol(name)),
        _ => Some(i64::from(stepped.is_some_and(|var| *atom == Atom::Var(var)))),
    };
    value.evaluate(&mut atom).unwrap_or(i64::MAX)
}

/// How an access moves through memory from one iteration of a loop to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stride {
    /// It stays where it is.
    Invariant,
    /// Mostly by this many elements, in either direction. A symbolic stride counts as a long one.
    Step(i64),
    /// Wherever data sends it.
    Scattered,
}

impl Stride {
    pub fn of(tables: &Tables, buffer: BufferId, indices: &[Int], var: Var) -> Stride {
        let mut step = None;
        for (index, stride) in indices.iter().zip(&tables[buffer].strides).filter(|(_, stride)| !stride.is(0)) {
            if index.uses(var) {
                let value = |int, stepped| at_start(int, stepped, |_| TYPICAL_SIZE);
                let moved = value(index, Some(var)).saturating_sub(value(index, None));
                step = Some(moved.saturating_mul(value(stride, None)).saturating_add(step.unwrap_or(0)));
            } else if tables.index_uses(index, var) {
                return Stride::Scattered;
            }
        }
        step.map_or(Stride::Invariant, |step| Stride::Step(step.saturating_abs()))
    }

    /// A key by which loops sort from the innermost out. `None` if the access has no preference.
    pub fn distance(self) -> Option<i64> {
        match self {
            Stride::Invariant => None,
            Stride::Step(step) => Some(step),
            Stride::Scattered => Some(i64::MAX),
        }
    }
}
