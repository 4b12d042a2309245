//! What ops need of sizes. Each need is proved, refuted, or left as a check at the call.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use tenlift_core::int::Ranges;
use tenlift_core::{Int, IntParts, Result, Symbol, bail, ensure};

use super::Builder;
use super::computed::stretched_size;
use crate::{Check, Relation, Shape, Sizes, Substitution};

/// Orders sizes that are known to be equal, so that the first is the best one to use.
fn complexity(size: &Int) -> (usize, usize) {
    let atoms = size.atom_count();
    (atoms, size.terms().len() + usize::from(size.offset() != 0 && atoms > 0))
}

fn provably_less(a: &Int, b: &Int) -> bool {
    Ranges::default().at_most(&(a + 1), b)
}

/// The longest name of a broadcast size that spells its members out.
const LONGEST_NAME: usize = 200;

impl Builder {
    /// Requires two sizes to be equal, and returns the simpler.
    pub fn require_equal(&self, a: &Int, b: &Int) -> Result<Int> {
        if a == b {
            return Ok(a.clone());
        }
        ensure!(!provably_less(a, b) && !provably_less(b, a), Graph, "the sizes {a} and {b} must be equal");
        let (a, b) = if complexity(b) < complexity(a) { (b, a) } else { (a, b) };
        self.defer(Relation::Equal, a, b);
        Ok(a.clone())
    }

    /// Requires two shapes to be equal, and returns the simpler of each size.
    pub fn require_same_shape(&self, a: &[Int], b: &[Int]) -> Result<Shape> {
        ensure!(a.len() == b.len(), Graph, "the shapes {a:?} and {b:?} must be equal");
        a.iter().zip(b).map(|(a, b)| self.require_equal(a, b)).collect()
    }

    /// Requires that `a <= b`.
    pub fn require_at_most(&self, a: &Int, b: &Int) -> Result<()> {
        if !Ranges::default().at_most(a, b) {
            ensure!(!provably_less(b, a), Graph, "the size {a} must be at most {b}");
            self.defer(Relation::AtMost, a, b);
        }
        Ok(())
    }

    /// The size that `a` and `b` broadcast to. A lowering broadcasts the axes whose size is the constant 1, and where
    /// a size is computed, those that turn out to be 1.
    pub fn broadcast_size(&self, a: &Int, b: &Int) -> Result<Int> {
        if a == b || b.is(1) {
            return Ok(a.clone());
        }
        match (a.as_constant(), b.as_constant()) {
            (Some(1), _) => return Ok(b.clone()),
            (Some(_), Some(_)) => bail!(Graph, "the sizes {a} and {b} do not broadcast"),
            _ if a.is_computed() || b.is_computed() => return self.stretch(a, b),
            (Some(_), None) | (None, Some(_)) => {
                let (constant, other) = if a.as_constant().is_some() { (a, b) } else { (b, a) };
                self.defer(Relation::Broadcast, constant, other);
                return Ok(constant.clone());
            }
            (None, None) => {}
        }
        let members = self.members(&[a.clone(), b.clone()]);
        members[1..].iter().for_each(|member| self.defer(Relation::Broadcast, &members[0], member));
        Ok(self.declare_broadcast(&members))
    }

    /// As [`Builder::broadcast_size`], where one of the sizes is computed.
    fn stretch(&self, a: &Int, b: &Int) -> Result<Int> {
        let members = self.members(&[a.clone(), b.clone()]);
        let size = match (a.may_be_one(), b.may_be_one()) {
            (false, false) => self.require_equal(a, b)?,
            (true, true) => {
                let size = stretched_size(&members);
                if members.iter().all(|member| *member != size) {
                    self.state.borrow_mut().stretched.insert(size.clone(), members.clone());
                }
                size
            }
            (false, true) => a.clone(),
            (true, false) => b.clone(),
        };
        if a.may_be_one() || b.may_be_one() {
            self.defer(Relation::Broadcast, a, b);
        }
        // An operand whose size is not computed is broadcast to such a result only by compiling again.
        for member in members.iter().filter(|member| !member.is_computed() && !size.is_computed() && **member != size) {
            self.defer(Relation::Broadcast, &size, member);
        }
        Ok(size)
    }

    /// The size that `sizes` broadcast to, supposing that they do.
    pub(crate) fn declare_broadcast(&self, sizes: &[Int]) -> Int {
        let members = self.members(sizes);
        let state = &mut *self.state.borrow_mut();
        match &members[..] {
            [] => Int::ONE,
            [first, rest @ ..] if rest.is_empty() || first.as_constant().is_some() || state.graph.sizes.optimistic => {
                first.clone()
            }
            _ => {
                let mut name = members.iter().map(Int::to_string).collect::<Vec<_>>().join("|");
                // A member may hold an earlier such name, so they could double in length at every op.
                if name.len() > LONGEST_NAME {
                    name = format!("sizes|{:016x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(&name));
                }
                let symbol = Symbol::new(&name);
                state.broadcasts.entry(symbol.clone()).or_insert_with(|| {
                    state.graph.sizes.broadcasts.push((symbol.clone(), members));
                    state.graph.sizes.broadcasts.len() - 1
                });
                symbol.into()
            }
        }
    }

    /// The shape that `a` and `b` broadcast to, as NumPy aligns them.
    pub fn broadcast_shapes(&self, a: &[Int], b: &[Int]) -> Result<Shape> {
        let extra = a.len().abs_diff(b.len());
        let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
        let shared = long[extra..].iter().zip(short).map(|(a, b)| self.broadcast_size(a, b));
        let shape: Result<Shape> = long[..extra].iter().cloned().map(Ok).chain(shared).collect();
        shape.map_err(|_| tenlift_core::error!(Graph, "the shapes {a:?} and {b:?} do not broadcast"))
    }

    /// Requires that the shape `from` can be broadcast to just the shape `to`.
    pub fn require_broadcast_to(&self, from: &[Int], to: &[Int]) -> Result<()> {
        let fits =
            from.len() <= to.len()
                && from.iter().rev().zip(to.iter().rev()).all(|(from, to)| {
                    self.broadcast_size(to, from).and_then(|both| self.require_equal(to, &both)).is_ok()
                });
        ensure!(fits, Graph, "the shape {from:?} does not broadcast to {to:?}");
        Ok(())
    }

    /// The distinct sizes other than 1 that were broadcast to give `sizes`, simplest first.
    fn members(&self, sizes: &[Int]) -> Vec<Int> {
        let state = self.state.borrow();
        let members =
            sizes.iter().flat_map(|size| match size.as_symbol().and_then(|name| state.broadcasts.get(name)) {
                Some(&position) => &state.graph.sizes.broadcasts[position].1,
                None => state.stretched.get(size).map_or(std::slice::from_ref(size), Vec::as_slice),
            });
        let mut members: Vec<Int> = members.filter(|member| !member.is(1)).cloned().collect();
        members.sort_by_cached_key(|member| (complexity(member), member.clone()));
        members.dedup();
        members
    }

    fn defer(&self, relation: Relation, left: &Int, right: &Int) {
        let state = &mut *self.state.borrow_mut();
        let (key, mirrored) = ((relation, left.clone(), right.clone()), (relation, right.clone(), left.clone()));
        let has = |key| state.known.iter().any(|known| known.checked.contains(key));
        if has(&key) || (relation != Relation::AtMost && has(&mirrored)) {
            return;
        }
        state.innermost().checked.insert(key);
        let op = state.origin.within.as_deref().or(state.active.first().map(|&op| self.registry[op].name.as_str()));
        let parts: Vec<&str> = state.origin.source.as_deref().into_iter().chain(op).collect();
        let own = || if parts.is_empty() { "the graph".into() } else { parts.join(": ").into() };
        let reason = state.reason.clone().unwrap_or_else(own);
        let (check, sizes) =
            (Check { relation, left: left.clone(), right: right.clone(), reason }, &mut state.graph.sizes);
        (if state.open.is_empty() && !check.is_computed() { &mut sizes.checks } else { &mut sizes.local_checks })
            .push(check);
    }
}

/// Carrying the assumptions of one graph over to another.
#[easy_ext::ext(Assume)]
impl Builder {
    /// From now on, takes symbolic sizes that are broadcast together to be equal: see [`Sizes::optimistic`].
    pub fn be_optimistic(&self) {
        self.state.borrow_mut().graph.sizes.optimistic = true;
    }

    /// Takes over what another graph assumes of a call, under `substitution`, which is extended to its broadcast symbols.
    pub fn adopt(&self, sizes: &Sizes, substitution: &mut Substitution) -> Result<()> {
        if sizes.optimistic {
            self.be_optimistic();
        }
        for (symbol, members) in &sizes.broadcasts {
            let members: Vec<Int> = members.iter().map(|member| substitution.apply(member)).collect();
            substitution.insert(symbol.clone(), self.declare_broadcast(&members));
        }
        for check in &sizes.checks {
            let (left, right) = (substitution.apply(&check.left), substitution.apply(&check.right));
            self.require(&Check { left, right, ..check.clone() })?;
        }
        sizes.hints.iter().for_each(|(symbol, &value)| self.hint(symbol.clone(), value));
        Ok(())
    }

    /// Adds a check from another graph, unless it can now be proved or refuted.
    pub fn require(&self, check: &Check) -> Result<()> {
        let Check { relation, left, right, reason } = check;
        self.state.borrow_mut().reason = Some(reason.clone());
        let outcome = match relation {
            Relation::Equal => self.require_equal(left, right).map(drop),
            Relation::AtMost => self.require_at_most(left, right),
            Relation::Broadcast
                if left == right || left.as_constant().or(right.as_constant()).is_some() || check.is_computed() =>
            {
                self.broadcast_size(left, right).map(drop)
            }
            Relation::Broadcast => {
                self.defer(*relation, left, right);
                Ok(())
            }
        };
        self.state.borrow_mut().reason = None;
        outcome.map_err(|error| error.context(reason))
    }
}
