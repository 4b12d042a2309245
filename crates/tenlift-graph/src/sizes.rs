//! What a graph assumes of its symbols, and the test of those assumptions at a call.
//!
//! Broadcasting two sizes that may differ gives a symbol of its own, such as `A|B`, since either may turn out to be 1.
//! Optimisation takes them to be equal. A call at which they are not has the graph specialised and optimised afresh.

use std::fmt;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenlift_core::int::Atom;
use tenlift_core::{Int, IntParts, Result, Symbol, bail};

use crate::Type;

/// How two sizes must compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    /// They are equal.
    Equal,
    /// The first is at most the second.
    AtMost,
    /// They are equal, or one is 1.
    Broadcast,
}

impl fmt::Display for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Relation::Equal => "==",
            Relation::AtMost => "<=",
            Relation::Broadcast => "~",
        })
    }
}

/// Something that could not be proved when the graph was built.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    pub relation: Relation,
    pub left: Int,
    pub right: Int,
    /// Who needs it, for the error message.
    pub reason: Arc<str>,
}

/// The checks, broadcast symbols and hints of a graph.
#[derive(Clone, Debug, Default)]
pub struct Sizes {
    pub checks: Vec<Check>,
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
        let mut lookup = |atom: &Atom| if let Atom::Symbol(symbol) = atom { value_of(symbol) } else { None };
        let (mut fixed, mut failure) = (Vec::new(), None);
        for check in &self.checks {
            let Check { relation, left, right, reason } = check;
            let (Some(a), Some(b)) = (left.evaluate(&mut lookup), right.evaluate(&mut lookup)) else {
                bail!(Input, "{reason}: cannot evaluate {left} {relation} {right}");
            };
            match relation {
                _ if a == b => {}
                Relation::AtMost if a < b => {}
                Relation::Broadcast if (a == 1 && !left.is(1)) || (b == 1 && !right.is(1)) => {
                    (if a == 1 { left } else { right }).visit(|atom| {
                        if let Atom::Symbol(symbol) = atom {
                            fixed.extend(value_of(symbol).map(|value| (symbol.clone(), value)));
                        }
                    });
                }
                _ => failure = failure.or(Some((check, a, b))),
            }
        }
        // The other checks were derived by taking every broadcast to be an equality, so they count only if it is.
        if let Some((Check { relation, left, right, reason }, a, b)) = failure.filter(|_| fixed.is_empty()) {
            let show = |size: &Int, value| if size.is(value) { size.to_string() } else { format!("{size} = {value}") };
            let need = match relation {
                Relation::Equal => "must equal",
                Relation::AtMost => "must be at most",
                Relation::Broadcast => "does not broadcast with",
            };
            bail!(Input, "{reason}: the size {} {need} {}", show(left, a), show(right, b));
        }
        fixed.sort();
        fixed.dedup();
        Ok(fixed)
    }
}

/// Sizes to put in place of symbols, all at once.
#[derive(Clone, Debug, Default)]
pub struct Substitution(FxHashMap<Symbol, Int>);

impl Substitution {
    /// Has `size` replace `symbol`.
    pub fn insert(&mut self, symbol: Symbol, size: Int) {
        self.0.insert(symbol, size);
    }

    /// What replaces `symbol`, if anything does.
    pub fn get(&self, symbol: &Symbol) -> Option<&Int> {
        self.0.get(symbol)
    }

    /// `size` after the substitution.
    pub fn apply(&self, size: &Int) -> Int {
        if self.0.is_empty() {
            return size.clone();
        }
        size.substitute(&mut |atom| if let Atom::Symbol(symbol) = atom { self.get(symbol).cloned() } else { None })
    }

    /// `ty` after the substitution.
    pub fn apply_to_type(&self, ty: &Type) -> Type {
        Type::new(ty.dtype, ty.shape.iter().map(|size| self.apply(size)))
    }
}
