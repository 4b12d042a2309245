//! From which step to which each buffer must keep its contents, or each part of a plan its memory.

use std::hash::Hash;
use std::slice::from_ref;

use rustc_hash::FxHashMap;
use tenlift_loops::{BufferId, Step};

use crate::Launch;

/// The first and last steps that need something, counted in the order in which steps are written.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lifetime<T = BufferId> {
    pub of: T,
    pub first: usize,
    pub last: usize,
}

/// The buffers that a step itself reads, and those that it writes.
pub(super) fn accesses(step: &Step<Launch>) -> (&[BufferId], &[BufferId]) {
    match step {
        Step::Run(launch) => (launch.reads(), launch.writes()),
        Step::Copy { from, to } => (from_ref(from), from_ref(to)),
        _ => (step.operand().map_or(&[], from_ref), &[]),
    }
}

/// The lifetime of all that `needs` lists for the steps of `body`, in the order of their first steps. What is `kept`
/// lives on after the last.
pub(super) fn lifetimes<T: Copy + Eq + Hash>(
    body: &[Step<Launch>],
    needs: &dyn Fn(&Step<Launch>) -> Vec<T>,
    kept: impl IntoIterator<Item = T>,
) -> Vec<Lifetime<T>> {
    let mut walk = Walk { needs, found: Vec::new(), positions: FxHashMap::default(), now: 0 };
    walk.steps(body);
    walk.now += 1;
    walk.touch(kept, usize::MAX);
    walk.found
}

struct Walk<'a, T> {
    needs: &'a dyn Fn(&Step<Launch>) -> Vec<T>,
    found: Vec<Lifetime<T>>,
    positions: FxHashMap<T, usize>,
    now: usize,
}

impl<T: Copy + Eq + Hash> Walk<'_, T> {
    fn steps(&mut self, steps: &[Step<Launch>]) {
        for step in steps {
            self.now += 1;
            let start = self.now;
            self.touch((self.needs)(step), usize::MAX);
            match step {
                Step::If { then, otherwise, .. } => [then, otherwise].into_iter().for_each(|branch| self.steps(branch)),
                Step::While { body, .. } => {
                    self.steps(body);
                    // The next iteration needs again whatever was there before the loop.
                    self.now += 1;
                    self.touch(Step::walk(from_ref(step)).flat_map(self.needs), start);
                }
                Step::Run(_) | Step::Copy { .. } | Step::Bind(_) => {}
            }
        }
    }

    /// Keeps alive until now those of `needed` that were first touched no later than `born_by`.
    fn touch(&mut self, needed: impl IntoIterator<Item = T>, born_by: usize) {
        for of in needed {
            let position = *self.positions.entry(of).or_insert_with(|| {
                self.found.push(Lifetime { of, first: self.now, last: self.now });
                self.found.len() - 1
            });
            if self.found[position].first <= born_by {
                self.found[position].last = self.now;
            }
        }
    }
}
