//! Guesses at sizes and strides, which steer choices among schedules that do the same work. What decides how much work
//! is done is compared with no guess, by [`never_exceeds`].

use rustc_hash::FxHashMap;
use tenlift_core::int::{Atom, Ranges};
use tenlift_core::{Int, IntParts, Symbol, Var};
use tenlift_loops::{BufferId, Program, Tables};

use crate::tuning::{LEAST_GUESSED_AXIS, MOST_DOUBLINGS, TYPICAL_SIZE};

/// The likely values of symbols.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    given: FxHashMap<Symbol, i64>,
    guessed: FxHashMap<Symbol, i64>,
}

impl Hints {
    /// Those that `program` gives. Any other symbol is taken to be of a typical size, or as much larger as leaves
    /// something of every axis that it decides: a strided window over 64 samples of sound leaves nothing to tune for.
    pub fn new(program: &Program) -> Hints {
        let mut hints = Hints { given: program.hints.clone(), guessed: FxHashMap::default() };
        let sizes = program.tables.buffers.values().flat_map(|buffer| &buffer.shape);
        for size in sizes.filter(|size| size.as_constant().is_none()) {
            let mut symbols = Vec::new();
            size.visit(|atom| symbols.extend(if let Atom::Symbol(it) = atom { Some(it.clone()) } else { None }));
            symbols.retain(|symbol| !hints.given.contains_key(symbol));
            let with = |guess: i64| {
                at_start(size, None, |symbol| {
                    if symbols.contains(symbol) { guess.max(hints.of(symbol)) } else { hints.of(symbol) }
                })
            };
            let mut guesses = (0..MOST_DOUBLINGS).map(|doublings| TYPICAL_SIZE << doublings);
            let guess = guesses.find(|&guess| with(guess) >= LEAST_GUESSED_AXIS).unwrap_or(TYPICAL_SIZE);
            for symbol in symbols {
                hints.guessed.insert(symbol.clone(), guess.max(hints.of(&symbol)));
            }
        }
        hints
    }

    /// These hints, but with 1 for each symbol of `size`.
    pub(crate) fn with_least(&self, size: &Int) -> Hints {
        let mut hints = self.clone();
        size.visit(|atom| hints.given.extend(if let Atom::Symbol(it) = atom { Some((it.clone(), 1)) } else { None }));
        hints
    }

    fn of(&self, symbol: &Symbol) -> i64 {
        self.given.get(symbol).or_else(|| self.guessed.get(symbol)).copied().unwrap_or(TYPICAL_SIZE)
    }

    /// The likely value of a size, in the first iteration of any loop that it depends on.
    pub(crate) fn likely(&self, size: &Int) -> i64 {
        at_start(size, None, |symbol| self.of(symbol))
    }

    /// A value that a size can be relied on to reach: a symbol with no hint counts as 1.
    pub(crate) fn least(&self, size: &Int) -> i64 {
        at_start(size, None, |symbol| self.given.get(symbol).copied().unwrap_or(1))
    }
}

/// Whether the count `a` is at most `b` at all sizes that leave no tensor empty.
pub(crate) fn never_exceeds(a: &Int, b: &Int) -> bool {
    let (spare, ranges) = (b - a, Ranges::default());
    if let Some(spare) = spare.as_constant() {
        return spare >= 0;
    }
    // A size such as `(T - 400) // 320` cannot be proved positive, so each is first taken for a symbol of its own.
    let mut factors = Vec::new();
    let mut positive = |atom| {
        let known = factors.iter().position(|other| *other == atom).unwrap_or(factors.len());
        factors.push(atom);
        Int::symbol(&known.to_string()) + 1
    };
    let terms =
        spare.terms().iter().map(|term| term.factors.iter().map(&mut positive).product::<Int>() * term.coefficient);
    let mut from_one = |atom: &Atom| matches!(atom, Atom::Symbol(_)).then(|| Int::from(atom.clone()) + 1);
    ranges.non_negative(&(terms.sum::<Int>() + spare.offset())) || ranges.non_negative(&spare.substitute(&mut from_one))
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
