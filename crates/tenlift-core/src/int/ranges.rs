//! What follows from the ranges of variables: proofs of inequalities, and simpler forms.
//!
//! There is one method of proof. To show that a polynomial is not negative, replace its innermost atom with the end
//! of that atom's range that makes it least, and repeat until only sizes are left.

use std::cell::Cell;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use super::arithmetic::{gcd, split};
use super::{Atom, Int, IntParts, Operation, Term, Var};

/// The steps that one proof may take. Proofs that succeed take a few for each variable.
const FUEL: u32 = 200;
/// The candidates that are looked at in one minimum or maximum.
const MOST_CANDIDATES: usize = 32;

/// The ranges of the variables in scope. Every answer holds wherever all of them are in range.
#[derive(Clone, Debug, Default)]
pub struct Ranges {
    /// For a variable or a data atom: the order in which it was declared, and its first and last values.
    bounds: FxHashMap<Atom, (usize, Int, Int)>,
    declared: usize,
}

impl Ranges {
    /// Declares that `var` is in `begin..end`. These may use variables that were declared earlier.
    pub fn declare(&mut self, var: Var, begin: &Int, end: &Int) {
        self.declare_atom(Atom::Var(var), begin, end);
    }

    /// As [`Ranges::declare`], for a variable or a data atom.
    pub fn declare_atom(&mut self, atom: Atom, begin: &Int, end: &Int) {
        self.declared += 1;
        self.bounds.insert(atom, (self.declared, begin.clone(), end - 1));
    }

    /// The first and last values of `var`, if it is declared.
    pub fn of(&self, var: Var) -> Option<(&Int, &Int)> {
        self.bounds.get(&Atom::Var(var)).map(|(_, first, last)| (first, last))
    }

    /// Whether `value >= 0` can be proved.
    pub fn non_negative(&self, value: &Int) -> bool {
        self.prove(value, &Cell::new(FUEL))
    }

    /// Whether `a <= b` can be proved.
    pub fn at_most(&self, a: &Int, b: &Int) -> bool {
        self.non_negative(&(b - a))
    }

    /// Whether `0 <= value < limit` can be proved.
    pub fn within(&self, value: &Int, limit: &Int) -> bool {
        self.non_negative(value) && self.non_negative(&(limit - value - 1))
    }

    fn prove(&self, value: &Int, fuel: &Cell<u32>) -> bool {
        let evident = |term: &Term| term.coefficient > 0 && term.factors.iter().all(|a| matches!(a, Atom::Symbol(_)));
        if value.offset >= 0 && value.terms().iter().all(evident) {
            return true;
        }
        // Splitting a size into cases that must all hold loses nothing, so that goes before choosing one case.
        let order = |&(term, atom): &(&Term, &Atom)| {
            let (variable, nesting) = self.depth(atom);
            let splits = if term.coefficient > 0 { Operation::Min } else { Operation::Max };
            (variable, variable == 0 && matches!(atom, Atom::Apply(operation, ..) if *operation == splits), nesting)
        };
        let atoms = value.terms().iter().flat_map(|term| term.factors.iter().map(move |atom| (term, atom)));
        let Some((_, atom)) = atoms.max_by_key(order) else { return false };
        if fuel.replace(fuel.get().saturating_sub(1)) == 0 || matches!(atom, Atom::Symbol(_)) {
            return false;
        }
        let (slope, rest) = value.split_multiples(&atom.clone().into());
        let at = |end: &Int| self.prove(&(&slope * end + &rest), fuel);
        let rising = self.prove(&slope, fuel);
        if !rising && !self.prove(&-&slope, fuel) {
            return false;
        }
        match atom {
            Atom::Symbol(_) => false,
            Atom::Var(_) | Atom::Data(_) => {
                self.bounds.get(atom).is_some_and(|(_, first, last)| at(if rising { first } else { last }))
            }
            Atom::Apply(Operation::Min, a, b) if rising => at(a) && at(b),
            Atom::Apply(Operation::Max, a, b) if !rising => at(a) && at(b),
            Atom::Apply(Operation::Min | Operation::Max, a, b) => at(a) || at(b),
            Atom::Apply(Operation::Mod, _, _) if rising => at(&Int::ZERO),
            Atom::Apply(Operation::Mod, a, divisor) => at(&(divisor - 1)) || (self.prove(a, fuel) && at(a)),
            Atom::Apply(Operation::Div, a, divisor) => {
                if rising && self.prove(a, fuel) && at(&Int::ZERO) {
                    return true;
                }
                // `divisor * (a // divisor)` is in `a - divisor + 1..=a`.
                let scaled = if rising { a - divisor + 1 } else { a.clone() };
                if let Some(slope) = slope.exact_div(divisor) {
                    return self.prove(&(slope * scaled + &rest), fuel);
                }
                // An integer is at least 0 if it is more than -1, so the scaled value has `divisor - 1` to spare.
                self.prove(&(&slope * scaled + &rest * divisor + divisor - 1), fuel)
            }
        }
    }

    /// An order in which the bounds of an atom use only atoms that come before it.
    fn depth(&self, atom: &Atom) -> (usize, usize) {
        match atom {
            Atom::Symbol(_) => (0, 0),
            Atom::Var(_) | Atom::Data(_) => (self.bounds.get(atom).map_or(usize::MAX, |bound| bound.0), 0),
            Atom::Apply(_, a, b) => {
                let inner = a.terms().iter().chain(b.terms()).flat_map(|term| &term.factors);
                let (variable, nesting) = inner.map(|atom| self.depth(atom)).max().unwrap_or_default();
                (variable, nesting + 1)
            }
        }
    }

    /// `value` in the simplest form that the ranges allow.
    pub fn simplify(&self, value: &Int) -> Int {
        let simpler = value.map_factors(&mut |atom| match atom {
            Atom::Symbol(_) | Atom::Data(_) => None,
            Atom::Var(var) => {
                self.of(*var).filter(|(first, last)| first == last && !first.reads_data()).map(|(only, _)| only.clone())
            }
            Atom::Apply(operation, a, b) => {
                let (a, b) = (self.simplify(a), self.simplify(b));
                let new = match operation {
                    Operation::Div | Operation::Mod => self.division(*operation, &a, &b),
                    Operation::Min | Operation::Max => self.extreme(*operation, &a, &b),
                };
                (new.as_atom() != Some(atom)).then_some(new)
            }
        });
        recombine(simpler)
    }

    pub(super) fn extreme(&self, operation: Operation, a: &Int, b: &Int) -> Int {
        let plain = self.extreme_of_two(operation, a, b);
        // Each slice of a slice would otherwise hold the size before it twice.
        let flat = self.flattened(operation, [a, b]).filter(|flat| flat.atom_count() < plain.atom_count());
        flat.unwrap_or(plain)
    }

    fn extreme_of_two(&self, operation: Operation, a: &Int, b: &Int) -> Int {
        let (least, greatest) = if self.at_most(a, b) {
            (a, b)
        } else if self.at_most(b, a) {
            (b, a)
        } else {
            return Atom::Apply(operation, a.max(b).clone(), a.min(b).clone()).into();
        };
        if operation == Operation::Min { least.clone() } else { greatest.clone() }
    }

    /// The extreme of two sizes, as that of the candidates inside them that can win: `max(max(n - 1, 0) - 1, 0)` is the
    /// greatest of `n - 2`, `-1` and `0`. `None` if they hold no candidates, or too many.
    fn flattened(&self, operation: Operation, sizes: [&Int; 2]) -> Option<Int> {
        let opened = |size: &Int| {
            let choices = size.terms().iter().filter_map(|term| match &term.factors[..] {
                [atom @ Atom::Apply(inner @ (Operation::Min | Operation::Max), a, b)]
                    if (*inner == operation) == (term.coefficient > 0) =>
                {
                    Some((self.depth(atom), term, [a, b]))
                }
                _ => None,
            });
            let (_, term, both) = choices.max_by_key(|(depth, ..)| *depth)?;
            Some(both.map(|choice| size - Int::from(term.clone()) + choice * term.coefficient))
        };
        if !sizes.iter().all(|size| size.is_size()) || sizes.iter().all(|size| opened(size).is_none()) {
            return None;
        }
        let beats =
            |a: &Int, b: &Int| if operation == Operation::Min { self.at_most(a, b) } else { self.at_most(b, a) };
        let (mut pending, mut candidates) = (sizes.map(Int::clone).to_vec(), Vec::<Int>::new());
        for _ in 0..MOST_CANDIDATES {
            let Some(size) = pending.pop() else {
                return candidates.into_iter().reduce(|a, b| self.extreme_of_two(operation, &a, &b));
            };
            if let Some(both) = opened(&size) {
                pending.extend(both);
            } else if !candidates.iter().any(|other| beats(other, &size)) {
                candidates.retain(|other| !beats(&size, other));
                candidates.push(size);
            }
        }
        None
    }

    /// Divides as one does a number of several digits: those below a factor of the divisor cannot carry.
    fn division(&self, operation: Operation, a: &Int, divisor: &Int) -> Int {
        if divisor.is(0) {
            return Int::ZERO;
        }
        let mut factors: SmallVec<[Int; 4]> = smallvec![divisor.clone()];
        if let [whole] = &divisor.all_terms().collect::<SmallVec<[Term; 1]>>()[..] {
            for term in a.terms() {
                let shared = whole.factors.iter().filter(|atom| term.factors.contains(atom)).cloned().collect();
                let factor = Int::from(Term { factors: shared, coefficient: gcd(term.coefficient, whole.coefficient) });
                if !factor.is(1) && !factors.contains(&factor) {
                    factors.push(factor);
                }
            }
        }
        for factor in &factors {
            let (high, low) = split(a, factor);
            if let Some(count) = divisor.exact_div(factor).filter(|_| self.within(&low, factor)) {
                let upper = if count.is(1) {
                    Int::apply(operation, &high, &count)
                } else {
                    self.division(operation, &high, &count)
                };
                return if operation == Operation::Div { upper } else { upper * factor + low };
            }
        }
        if self.within(a, divisor) {
            return if operation == Operation::Div { Int::ZERO } else { a.clone() };
        }
        Int::apply(operation, a, divisor)
    }
}

/// Puts digits back together: `a // d * d + a % d` is `a`, and `a // d % n * d + a % d` is `a % (d * n)`. So it does
/// the pieces of an axis: `min(k, n) + max(n - k, 0)` is `n`.
fn recombine(mut value: Int) -> Int {
    'again: loop {
        for term in value.terms().iter().filter(|_| value.terms().len() > 1) {
            if let [Atom::Apply(Operation::Min, a, b)] = &term.factors[..]
                && a.is_size()
                && b.is_size()
            {
                for &(cut, whole) in &[(a, b), (b, a)] {
                    let rest = (whole - cut).maximum(0) * term.coefficient;
                    if !rest.terms().is_empty() && rest.terms().iter().all(|term| value.terms().contains(term)) {
                        let joined = &value - rest - term.clone() + whole * term.coefficient;
                        if joined.atom_count() < value.atom_count() {
                            value = joined;
                            continue 'again;
                        }
                    }
                }
            }
            for (position, atom) in term.factors.iter().enumerate() {
                let Atom::Apply(Operation::Mod, a, divisor) = atom else { continue };
                let mut scale = term.clone();
                scale.factors.remove(position);
                let (scale, quotient) = (Int::from(scale), a / divisor);
                let mut candidates = vec![(quotient.clone(), a.clone())];
                for other in value.terms().iter().flat_map(|term| &term.factors) {
                    if let Atom::Apply(Operation::Mod, upper, count) = other
                        && *upper == quotient
                    {
                        candidates.push((other.clone().into(), a % (divisor * count)));
                    }
                }
                for (upper, whole) in candidates {
                    let upper = upper * divisor * &scale;
                    if !upper.terms().is_empty() && upper.terms().iter().all(|term| value.terms().contains(term)) {
                        value = &value - upper - term.clone() + whole * &scale;
                        continue 'again;
                    }
                }
            }
        }
        return value;
    }
}
