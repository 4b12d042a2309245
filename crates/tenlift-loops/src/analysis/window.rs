//! Bounds inference: a box around the elements that one iteration of a loop touches.

use tenlift_core::int::{Atom, Operation, Term};
use tenlift_core::{Int, IntParts, Var};

use super::{Site, Surroundings};
use crate::{Buffer, Indices, Loop, Tables};

/// A box in a buffer. It may reach past the buffer's ends.
pub(crate) struct Window {
    sides: Vec<Side>,
}

struct Side {
    /// In terms of the outer loops, as `count` is.
    first: Int,
    count: Int,
    /// A bound on `count` in terms of symbols alone.
    size: Int,
    /// The size of the buffer's own axis.
    limit: Int,
}

impl Window {
    /// A box around all that `sites` touch in one iteration of the loops of `scope`, which are their outermost.
    pub fn around(buffer: &Buffer, scope: &Surroundings, sites: &[&Site]) -> Window {
        let side = |axis: usize, limit: &Int| {
            let mut ends = sites.iter().map(|site| {
                let bounds = Bounds { loops: &site.scope.loops[scope.loops.len()..], prefers_constants: false };
                let index = &site.indices.as_ref()?[axis];
                bounds.of(index, false).zip(bounds.of(index, true))
            });
            let start = ends.next()??;
            let (first, last) = ends.try_fold(start, |(first, last), next| {
                next.map(|(other_first, other_last)| (first.minimum(other_first), last.maximum(other_last)))
            })?;
            let count = last - &first + 1;
            let size = size_bound(scope, &count)?;
            let ranges = scope.ranges();
            let is_smaller = !ranges.at_most(limit, &size) && (size.terms().is_empty() || ranges.at_most(&size, limit));
            is_smaller.then(|| Side { first, count, size, limit: limit.clone() })
        };
        let whole =
            |limit: &Int| Side { first: Int::ZERO, count: limit.clone(), size: limit.clone(), limit: limit.clone() };
        let sides =
            buffer.shape.iter().enumerate().map(|(axis, limit)| side(axis, limit).unwrap_or_else(|| whole(limit)));
        Window { sides: sides.collect() }
    }

    /// A buffer that holds the box. It has no axes of size one.
    pub fn buffer(&self, name: String, like: &Buffer) -> Buffer {
        let shape = self.sides.iter().map(|side| side.size.clone()).filter(|size| !size.is(1));
        Buffer::new(name, like.dtype, shape.collect())
    }

    /// Where the element at `indices` is in [`Window::buffer`].
    pub fn rebase(&self, indices: &[Int]) -> Indices {
        let axes = indices.iter().zip(&self.sides).filter(|(_, side)| !side.size.is(1));
        axes.map(|(index, side)| index - &side.first).collect()
    }

    /// Loops over the part of the box that is inside the buffer, and the indices of the element that they are at.
    pub fn loops(
        &self,
        tables: &mut Tables,
        scope: &Surroundings,
        name: impl Fn(usize) -> String,
    ) -> (Vec<Loop>, Indices) {
        let (mut loops, mut indices) = (Vec::new(), Indices::new());
        for (axis, Side { first, count, limit, .. }) in self.sides.iter().enumerate() {
            let begin = if scope.proves(first) { Int::ZERO } else { (-first).maximum(0) };
            let end = if scope.proves(&(limit - first - count)) { count.clone() } else { count.minimum(limit - first) };
            if begin.is(0) && end.is(1) {
                indices.push(first.clone());
            } else {
                let var = tables.var(name(axis));
                indices.push(first + var);
                loops.push(Loop { begin, ..Loop::serial(var, end, Vec::new()) });
            }
        }
        (loops, indices)
    }
}

/// A size that is at least `value` throughout `scope`: a constant if one is evident.
pub(crate) fn size_bound(scope: &Surroundings, value: &Int) -> Option<Int> {
    let bound = Bounds { loops: &scope.loops, prefers_constants: true }.of(value, true)?;
    bound.is_size().then(|| bound.maximum(0))
}

/// Interval arithmetic over some loops, in terms of whatever does not vary with them.
struct Bounds<'a> {
    loops: &'a [Loop],
    /// Whether a constant bound is better than a tighter one that is not.
    prefers_constants: bool,
}

impl Bounds<'_> {
    fn of(&self, value: &Int, upper: bool) -> Option<Int> {
        value.terms().iter().try_fold(Int::constant(value.offset()), |sum, term| Some(sum + self.term(term, upper)?))
    }

    fn term(&self, term: &Term, upper: bool) -> Option<Int> {
        let is_symbol = |atom: &&Atom| matches!(atom, Atom::Symbol(_));
        match term.factors.iter().partition::<Vec<&Atom>, _>(is_symbol) {
            (symbols, others) if others.len() == 1 => {
                let scale: Int = symbols.into_iter().cloned().product();
                Some(self.atom(others[0], upper == (term.coefficient > 0))? * scale * term.coefficient)
            }
            _ => (!term.factors.iter().any(|atom| self.varies(atom))).then(|| term.clone().into()),
        }
    }

    fn find(&self, var: Var) -> Option<&Loop> {
        self.loops.iter().find(|each| each.var == var)
    }

    fn varies(&self, atom: &Atom) -> bool {
        atom.any(&mut |atom| match *atom {
            Atom::Var(var) => self.find(var).is_some(),
            Atom::Data(_) => true,
            Atom::Symbol(_) | Atom::Apply(..) => false,
        })
    }

    fn atom(&self, atom: &Atom, upper: bool) -> Option<Int> {
        if !self.varies(atom) {
            return Some(atom.clone().into());
        }
        match atom {
            Atom::Symbol(_) | Atom::Data(_) => None,
            Atom::Var(var) if upper => Some(self.of(&self.find(*var)?.end, true)? - 1),
            Atom::Var(var) => self.of(&self.find(*var)?.begin, false),
            // A divisor that is not constant may be zero where the loops are empty, so no bound divides by it.
            Atom::Apply(Operation::Div, a, divisor) => Some(self.of(a, upper)? / divisor.as_constant()?),
            Atom::Apply(Operation::Mod, _, divisor) if upper => Some(self.of(divisor, true)? - 1),
            Atom::Apply(Operation::Mod, ..) => Some(Int::ZERO),
            Atom::Apply(operation, a, b) => {
                let either_will_do = upper == (*operation == Operation::Min);
                let is_enough = |bound: &Int| either_will_do && self.prefers_constants && bound.terms().is_empty();
                match (self.of(a, upper), self.of(b, upper)) {
                    (Some(a), Some(b)) if is_enough(&a) != is_enough(&b) => Some(if is_enough(&a) { a } else { b }),
                    (Some(a), Some(b)) => Some(Int::apply(*operation, &a, &b)),
                    (a, b) => a.or(b).filter(|_| either_will_do),
                }
            }
        }
    }
}
