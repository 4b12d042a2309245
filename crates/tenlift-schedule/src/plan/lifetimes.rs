//! From which step to which each buffer must keep its contents.

use std::slice::from_ref;

use cranelift_entity::SecondaryMap;
use tenlift_loops::{BufferId, Step};

use crate::Launch;

/// The first and last steps that need a buffer, counted in the order in which steps are written.
#[derive(Clone, Copy, Debug)]
pub(super) struct Lifetime {
    pub buffer: BufferId,
    pub first: usize,
    pub last: usize,
}

/// The buffers that a step itself reads, and those that it writes.
pub(super) fn accesses(step: &Step<Launch>) -> (&[BufferId], &[BufferId]) {
    match step {
        Step::Run(launch) => (launch.reads(), launch.writes()),
        Step::Copy { from, to } => (from_ref(from), from_ref(to)),
        Step::If { condition, .. } | Step::While { condition, .. } => (from_ref(condition), &[]),
    }
}

/// The lifetime of every buffer that `body` touches, in the order of their first steps.
pub(super) fn lifetimes(body: &[Step<Launch>]) -> Vec<Lifetime> {
    let mut walk = Walk::default();
    walk.steps(body);
    walk.found.sort_by_key(|lifetime| lifetime.first);
    walk.found
}

#[derive(Default)]
struct Walk {
    found: Vec<Lifetime>,
    positions: SecondaryMap<BufferId, Option<usize>>,
    now: usize,
}

impl Walk {
    fn steps(&mut self, steps: &[Step<Launch>]) {
        for step in steps {
            self.now += 1;
            let start = self.now;
            self.touch(step, usize::MAX);
            match step {
                Step::If { then, otherwise, .. } => [then, otherwise].into_iter().for_each(|branch| self.steps(branch)),
                Step::While { body, .. } => {
                    self.steps(body);
                    // The next iteration needs again whatever was there before the loop.
                    self.now += 1;
                    Step::walk(from_ref(step)).for_each(|inner| self.touch(inner, start));
                }
                Step::Run(_) | Step::Copy { .. } => {}
            }
        }
    }

    /// Keeps alive until now those of a step's buffers that were first touched no later than `born_by`.
    fn touch(&mut self, step: &Step<Launch>, born_by: usize) {
        let (reads, writes) = accesses(step);
        for &buffer in reads.iter().chain(writes) {
            let position = *self.positions[buffer].get_or_insert_with(|| {
                self.found.push(Lifetime { buffer, first: self.now, last: self.now });
                self.found.len() - 1
            });
            if self.found[position].first <= born_by {
                self.found[position].last = self.now;
            }
        }
    }
}
