//! Symbolic integers: the one type for sizes, strides and indices.
//!
//! An [`Int`] is always in normal form, a sorted sum of products of [`Atom`]s, so equal polynomials compare equal
//! and nothing needs a rewrite rule. What depends on the values that variables can take is in [`Ranges`].

mod arithmetic;
mod print;
mod ranges;

use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

pub use print::ToText;
pub use ranges::Ranges;

/// A named size that is bound at each call. It is never negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Symbol {
    computed: bool,
    name: Arc<str>,
}

impl Symbol {
    /// The symbol of this name. Symbols with one name are the same symbol.
    pub fn new(name: &str) -> Self {
        Self { computed: false, name: name.into() }
    }

    /// The symbol's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the program computes this size from data. Any other is given by the inputs.
    pub fn is_computed(&self) -> bool {
        self.computed
    }
}

/// Making the symbols that a program computes. Users get theirs from a graph's builder, which keeps them distinct.
#[easy_ext::ext(Computed)]
impl Symbol {
    /// The computed symbol of this name.
    pub fn computed(name: &str) -> Symbol {
        Symbol { computed: true, name: name.into() }
    }
}

/// A loop variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Var(pub u32);

/// A factor of a product. Division and remainder round down, and their divisor is never negative; by zero, both
/// give 0, so that they can be evaluated ahead of a loop that turns out to be empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Atom {
    /// A loop variable.
    Var(Var),
    /// A size.
    Symbol(Symbol),
    /// The value of the `i64` expression with this number in the enclosing loop program: an index read from data.
    Data(u32),
    /// An operation that a polynomial cannot express.
    Apply(Operation, Int, Int),
}

/// The operations of [`Atom::Apply`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Operation {
    /// Division, rounding down.
    Div,
    /// The remainder of that division.
    Mod,
    /// The lesser operand.
    Min,
    /// The greater operand.
    Max,
}

impl Operation {
    /// The operation on numbers.
    pub fn evaluate(self, a: i64, b: i64) -> i64 {
        match self {
            Operation::Div => a.checked_div_euclid(b).unwrap_or(0),
            Operation::Mod => a.checked_rem_euclid(b).unwrap_or(0),
            Operation::Min => a.min(b),
            Operation::Max => a.max(b),
        }
    }
}

/// A product of at least one atom, times a coefficient other than zero.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Term {
    /// The atoms, sorted.
    pub factors: SmallVec<[Atom; 2]>,
    /// The constant factor.
    pub coefficient: i64,
}

/// A symbolic integer. Cloning is cheap. Constants saturate, so an absurd size stays absurd and meets a limit.
///
/// `/` and `%` round down, and need a divisor that is not negative. The order of `Ord` is arbitrary: to compare
/// values, ask [`Ranges`].
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Int {
    /// Sorted by factors, which are distinct. `None` stands for no terms.
    terms: Option<Arc<Vec<Term>>>,
    offset: i64,
}

impl Int {
    /// Zero.
    pub const ZERO: Int = Int::constant(0);
    /// One.
    pub const ONE: Int = Int::constant(1);

    /// A constant.
    pub const fn constant(value: i64) -> Int {
        Int { terms: None, offset: value }
    }

    /// The size of this name.
    pub fn symbol(name: &str) -> Int {
        Symbol::new(name).into()
    }

    /// The value, if it is a constant.
    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_none().then_some(self.offset)
    }

    /// Whether this is the constant `value`.
    pub fn is(&self, value: i64) -> bool {
        self.as_constant() == Some(value)
    }

    /// The symbol, if this is just one.
    pub fn as_symbol(&self) -> Option<&Symbol> {
        if let Some(Atom::Symbol(symbol)) = self.as_atom() { Some(symbol) } else { None }
    }

    /// Whether this depends on a size that the program computes from data, and so is not known before a call.
    pub fn is_computed(&self) -> bool {
        self.any(&mut |atom| matches!(atom, Atom::Symbol(symbol) if symbol.computed))
    }

    /// Replaces the outermost atoms for which `replace` gives a value.
    fn map_factors(&self, replace: &mut dyn FnMut(&Atom) -> Option<Int>) -> Int {
        // Most indices are a lone variable.
        if let Some(atom) = self.as_atom() {
            return replace(atom).unwrap_or_else(|| self.clone());
        }
        let mut terms = Vec::new();
        let mut changed = false;
        for (position, term) in self.terms().iter().enumerate() {
            let new: SmallVec<[Option<Int>; 2]> = term.factors.iter().map(&mut *replace).collect();
            if new.iter().all(Option::is_none) {
                terms.extend(changed.then(|| term.clone()));
                continue;
            }
            if !std::mem::replace(&mut changed, true) {
                terms.extend_from_slice(&self.terms()[..position]);
            }
            let factors =
                new.into_iter().zip(&term.factors).map(|(new, old)| new.unwrap_or_else(|| old.clone().into()));
            terms.extend(factors.fold(Int::constant(term.coefficient), |product, factor| product * factor).all_terms());
        }
        if changed { Int::from_terms(terms, self.offset) } else { self.clone() }
    }

    /// The terms, and the offset as a term with no factors.
    fn all_terms(&self) -> impl Iterator<Item = Term> + '_ {
        let offset = (self.offset != 0).then(|| Term { factors: SmallVec::new(), coefficient: self.offset });
        self.terms().iter().cloned().chain(offset)
    }

    /// The value of a size, given those of its symbols. `None` if one is missing, or on overflow.
    pub fn evaluate_sizes(&self, value: impl Fn(&Symbol) -> Option<i64>) -> Option<i64> {
        self.evaluate(&mut |atom| if let Atom::Symbol(symbol) = atom { value(symbol) } else { None })
    }
}

/// The terms and atoms of an [`Int`]. They are for the compiler alone, so `tenlift` does not export this trait.
#[easy_ext::ext(IntParts)]
impl Int {
    /// The sum of `terms`, in any order, and `offset`.
    pub fn from_terms(terms: impl IntoIterator<Item = Term>, offset: i64) -> Int {
        let mut terms: Vec<Term> = terms.into_iter().collect();
        let mut offset = offset;
        terms.sort_by(|a, b| a.factors.cmp(&b.factors));
        terms.dedup_by(|next, kept| {
            let same = next.factors == kept.factors;
            if same {
                kept.coefficient = kept.coefficient.saturating_add(next.coefficient);
            }
            same
        });
        terms.retain(|term| {
            if term.factors.is_empty() {
                offset = offset.saturating_add(term.coefficient);
            }
            term.coefficient != 0 && !term.factors.is_empty()
        });
        Int { terms: (!terms.is_empty()).then(|| Arc::new(terms)), offset }
    }

    /// The terms that are not constant.
    pub fn terms(&self) -> &[Term] {
        self.terms.as_deref().map_or(&[], Vec::as_slice)
    }

    /// The constant term.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The atom, if this is just one.
    pub fn as_atom(&self) -> Option<&Atom> {
        match self.terms() {
            [Term { factors, coefficient: 1 }] if self.offset == 0 && factors.len() == 1 => Some(&factors[0]),
            _ => None,
        }
    }

    /// The loop variable, if this is just one.
    pub fn as_var(&self) -> Option<Var> {
        if let Some(&Atom::Var(var)) = self.as_atom() { Some(var) } else { None }
    }

    /// Whether `test` holds for any atom, at any depth. It does not look behind [`Atom::Data`].
    pub fn any(&self, test: &mut impl FnMut(&Atom) -> bool) -> bool {
        self.terms().iter().flat_map(|term| &term.factors).any(|atom| atom.any(test))
    }

    /// Calls `visit` on every atom, at any depth.
    pub fn visit(&self, mut visit: impl FnMut(&Atom)) {
        self.any(&mut |atom| {
            visit(atom);
            false
        });
    }

    /// The number of atoms at any depth, repeats and all.
    pub fn atom_count(&self) -> usize {
        let mut count = 0;
        self.visit(|_| count += 1);
        count
    }

    /// The symbols that occur, repeats and all.
    pub fn symbols(&self) -> Vec<Symbol> {
        let mut symbols = Vec::new();
        self.visit(|atom| symbols.extend(if let Atom::Symbol(symbol) = atom { Some(symbol.clone()) } else { None }));
        symbols
    }

    /// False if this is evidently never 1: it is at least 2, or a multiple of a number that is.
    pub fn may_be_one(&self) -> bool {
        let factor = self.terms().iter().fold(self.offset, |factor, term| arithmetic::gcd(factor, term.coefficient));
        factor.unsigned_abs() == 1 && !Ranges::default().at_most(&Int::constant(2), self)
    }

    /// Whether this is in terms of symbols alone.
    pub fn is_size(&self) -> bool {
        !self.any(&mut |atom| matches!(atom, Atom::Var(_) | Atom::Data(_)))
    }

    /// Whether this holds an index that is read from data.
    pub fn reads_data(&self) -> bool {
        self.any(&mut |atom| matches!(atom, Atom::Data(_)))
    }

    /// Whether `var` occurs. It does not look behind [`Atom::Data`].
    pub fn uses(&self, var: Var) -> bool {
        self.any(&mut |atom| matches!(atom, Atom::Var(other) if *other == var))
    }

    /// `(stride, rest)` such that `self` is `stride * var + rest` and neither uses `var`, if there are such.
    pub fn linear_in(&self, var: Var) -> Option<(Int, Int)> {
        if !self.uses(var) {
            return Some((Int::ZERO, self.clone()));
        }
        if self.as_var().is_some() {
            return Some((Int::ONE, Int::ZERO));
        }
        let (stride, rest) = self.split_multiples(&var.into());
        (!stride.uses(var) && !rest.uses(var)).then_some((stride, rest))
    }

    /// `(quotient, rest)` such that `self` is `quotient * divisor + rest`, with every evident multiple in the first.
    pub fn split_multiples(&self, divisor: &Int) -> (Int, Int) {
        let Some(leading) = divisor.all_terms().max_by_key(|term| term.factors.len()) else {
            return (Int::ZERO, self.clone());
        };
        let (mut quotient, mut rest) = (Vec::new(), Vec::new());
        for term in self.all_terms() {
            match term.divided_by(&leading) {
                Some(part) => quotient.push(part),
                None => rest.push(term),
            }
        }
        let quotient = Int::from_terms(quotient, 0);
        if divisor.all_terms().count() == 1 {
            return (quotient, Int::from_terms(rest, 0));
        }
        // For a sum such as `S + 1`, the leading term only suggests a quotient: keep it if it leaves less behind.
        let rest = self - &quotient * divisor;
        if rest.terms().len() < self.terms().len() { (quotient, rest) } else { (Int::ZERO, self.clone()) }
    }

    /// `operation` on `a` and `b`.
    pub fn apply(operation: Operation, a: &Int, b: &Int) -> Int {
        if let (Some(a), Some(b)) = (a.as_constant(), b.as_constant()) {
            return operation.evaluate(a, b).into();
        }
        match operation {
            Operation::Div => arithmetic::divide(a, b),
            Operation::Mod => arithmetic::remainder(a, b),
            Operation::Min | Operation::Max => Ranges::default().extreme(operation, a, b),
        }
    }

    /// Replaces each variable, symbol or data atom for which `replace` gives a value.
    pub fn substitute(&self, replace: &mut impl FnMut(&Atom) -> Option<Int>) -> Int {
        self.map_factors(&mut |atom| match atom {
            Atom::Apply(operation, a, b) => {
                let (new_a, new_b) = (a.substitute(replace), b.substitute(replace));
                (new_a != *a || new_b != *b).then(|| Int::apply(*operation, &new_a, &new_b))
            }
            _ => replace(atom),
        })
    }

    /// Replaces `old`, which may be an operation, with `new`.
    pub fn replace(&self, old: &Atom, new: &Int) -> Int {
        self.map_factors(&mut |atom| match atom {
            _ if atom == old => Some(new.clone()),
            Atom::Apply(operation, a, b) => Some(Int::apply(*operation, &a.replace(old, new), &b.replace(old, new))),
            _ => None,
        })
    }

    /// Replaces `var` with `value`.
    pub fn with(&self, var: Var, value: &Int) -> Int {
        self.substitute(&mut |atom| (*atom == Atom::Var(var)).then(|| value.clone()))
    }

    /// The value, given those of variables, symbols and data. `None` if one is missing, or on overflow.
    pub fn evaluate(&self, value: &mut impl FnMut(&Atom) -> Option<i64>) -> Option<i64> {
        self.terms().iter().try_fold(self.offset, |sum, term| {
            let product = term.factors.iter().try_fold(term.coefficient, |product, atom| {
                product.checked_mul(match atom {
                    Atom::Apply(operation, a, b) => operation.evaluate(a.evaluate(value)?, b.evaluate(value)?),
                    _ => value(atom)?,
                })
            });
            sum.checked_add(product?)
        })
    }
}

impl Atom {
    /// Whether `test` holds for this atom or one inside it.
    pub fn any(&self, test: &mut impl FnMut(&Atom) -> bool) -> bool {
        test(self) || matches!(self, Atom::Apply(_, a, b) if a.any(test) || b.any(test))
    }
}

macro_rules! conversions {
    ($($value:ident: $from:ty => $convert:expr;)+) => {$(
        impl From<$from> for Int {
            fn from($value: $from) -> Int {
                $convert
            }
        }
    )+};
}

conversions! {
    term: Term => Int::from_terms([term], 0);
    atom: Atom => Int { terms: Some(Arc::new(vec![Term { factors: smallvec![atom], coefficient: 1 }])), offset: 0 };
    var: Var => Atom::Var(var).into();
    symbol: Symbol => Atom::Symbol(symbol).into();
    int: &Int => int.clone();
    value: i64 => Int::constant(value);
    value: i32 => Int::constant(value.into());
    value: usize => Int::constant(value.try_into().unwrap_or(i64::MAX));
}

/// The strides, in elements, of a row-major tensor of this shape.
pub fn row_major_strides(shape: &[Int]) -> Vec<Int> {
    let mut strides = vec![Int::ONE; shape.len()];
    for axis in (1..shape.len()).rev() {
        strides[axis - 1] = &strides[axis] * &shape[axis];
    }
    strides
}
