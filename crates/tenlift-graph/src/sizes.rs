//! What a graph assumes of its symbols, and the test of those assumptions at a call.
//!
//! Broadcasting two sizes that may differ gives a symbol of its own, such as `A|B`, since either may turn out to be 1.
//! Optimisation takes them to be equal. A call at which they are not has the graph specialised and optimised afresh.
//! That cannot be done in the middle of a call, so where a size is computed from data, the code serves both cases.

use rustc_hash::FxHashMap;
use tenlift_core::int::Atom;
use tenlift_core::{Int, IntParts, Result, Symbol};
pub use tenlift_loops::{Check, Relation};

use crate::Type;

/// The checks, broadcast symbols and hints of a graph.
#[derive(Clone, Debug, Default)]
pub struct Sizes {
    /// What is tested before a call.
    pub checks: Vec<Check>,
    /// What is tested only if the graph runs, and once its sizes are known: all that a subgraph needs, and what the
    /// outermost graph needs of computed sizes.
    pub local_checks: Vec<Check>,
    /// Each symbol that stands for a broadcast, with the sizes that went into it. They may use earlier ones. An
    /// optimised graph has none.
    pub broadcasts: Vec<(Symbol, Vec<Int>)>,
    /// Whether symbolic sizes that are broadcast together are taken to be equal, as they are in an optimised graph.
    pub optimistic: bool,
    /// Likely values. They steer tuning, and never results.
    pub hints: FxHashMap<Symbol, i64>,
}

impl Sizes {
    /// Tests the checks of an optimised graph against the sizes of a call.
    ///
    /// The result is empty if its code serves the call. Otherwise a size is being broadcast, and the original graph
    /// must be specialised on the returned values, optimised and tested again.
    pub fn test(&self, value_of: impl Fn(&Symbol) -> Option<i64>) -> Result<Vec<(Symbol, i64)>> {
        let mut fixed = Vec::new();
        let all = self.checks.iter().chain(&self.local_checks);
        for Check { left, right, .. } in all.filter(|it| it.relation == Relation::Broadcast && !it.is_computed()) {
            let (Some(a), Some(b)) = (left.evaluate_sizes(&value_of), right.evaluate_sizes(&value_of)) else {
                continue;
            };
            if a != b && ((a == 1 && !left.is(1)) || (b == 1 && !right.is(1))) {
                let symbols = (if a == 1 { left } else { right }).symbols();
                fixed.extend(symbols.into_iter().filter_map(|symbol| value_of(&symbol).map(|value| (symbol, value))));
            }
        }
        // The other checks were derived by taking every broadcast to be an equality, so they count only if it is.
        if fixed.is_empty() {
            self.checks.iter().try_for_each(|check| check.test(&value_of))?;
        }
        fixed.sort();
        fixed.dedup();
        Ok(fixed)
    }
}

/// Sizes to put in place of symbols, all at once.
#[derive(Clone, Debug, Default)]
pub struct Substitution {
    symbols: FxHashMap<Symbol, Int>,
    /// Maxima and minima whose outcome is known. They are replaced first.
    outcomes: Vec<(Atom, Int)>,
}

impl Substitution {
    /// Has each size replace its symbol. If a symbol comes twice, the first counts.
    pub fn of(sizes: &[(Symbol, Int)]) -> Substitution {
        Substitution { symbols: sizes.iter().rev().cloned().collect(), ..Substitution::default() }
    }

    /// Has `size` replace `symbol`.
    pub fn insert(&mut self, symbol: Symbol, size: Int) {
        self.symbols.insert(symbol, size);
    }

    /// Has `operand` replace an operation that is known to give it.
    pub fn settle(&mut self, operation: Atom, operand: Int) {
        self.outcomes.push((operation, operand));
    }

    /// What replaces `symbol`, if anything does.
    pub fn get(&self, symbol: &Symbol) -> Option<&Int> {
        self.symbols.get(symbol)
    }

    /// Whether it replaces nothing.
    pub fn is_empty(&self) -> bool {
        self.symbols.is_empty() && self.outcomes.is_empty()
    }

    /// `size` after the substitution.
    pub fn apply(&self, size: &Int) -> Int {
        if self.is_empty() {
            return size.clone();
        }
        let size = self.outcomes.iter().fold(size.clone(), |size, (old, new)| size.replace(old, new));
        size.substitute(&mut |atom| if let Atom::Symbol(symbol) = atom { self.get(symbol).cloned() } else { None })
    }

    /// `ty` after the substitution.
    pub fn apply_to_type(&self, ty: &Type) -> Type {
        Type::new(ty.dtype, ty.shape.iter().map(|size| self.apply(size)))
    }
}
