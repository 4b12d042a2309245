//! When each buffer holds something that is yet to be read. A loop's state is not needed between its last reader and
//! the copy that renews it, nor is a value in a branch that does not use it, so a buffer may have several spans.

use rustc_hash::FxHashMap;
use tenlift_loops::indices::accesses;
use tenlift_loops::{BufferId, Program, Step, Stmt};

use crate::fuse::emit::Draft;

/// A point in the order in which steps are written. Step `n` reads at `2 * n` and writes at `2 * n + 1`.
pub(super) type Moment = i64;

pub(super) fn step_at(moment: Moment) -> usize {
    (moment / 2) as usize
}

pub(super) fn in_one_step(read: Moment, write: Moment) -> bool {
    read >= 0 && step_at(read) == step_at(write)
}

/// The first and last moments of each span of the buffers that are `wanted`.
pub(super) fn spans(
    program: &Program,
    body: &[Step<Draft>],
    wanted: &dyn Fn(BufferId) -> bool,
) -> Vec<(BufferId, Moment, Moment)> {
    let now = 2 * Step::walk(body).count() as Moment;
    let needed = program.outputs.iter().filter(|&&output| wanted(output)).map(|&output| (output, now)).collect();
    let mut walk = Walk { program, wanted, now, needed, last_writes: FxHashMap::default(), spans: Vec::new() };
    walk.steps(body);
    walk.now = -1;
    walk.close();
    walk.spans.sort_unstable();
    walk.spans.dedup_by(|next, kept| {
        let overlaps = next.0 == kept.0 && next.1 <= kept.2;
        kept.2 = if overlaps { kept.2.max(next.2) } else { kept.2 };
        overlaps
    });
    walk.spans
}

/// A walk from the last step to the first.
struct Walk<'a> {
    program: &'a Program,
    wanted: &'a dyn Fn(BufferId) -> bool,
    /// The first moment of the steps walked so far.
    now: Moment,
    /// The buffers that are needed now, each with the last moment of that span.
    needed: FxHashMap<BufferId, Moment>,
    last_writes: FxHashMap<BufferId, Moment>,
    spans: Vec<(BufferId, Moment, Moment)>,
}

impl Walk<'_> {
    fn steps(&mut self, steps: &[Step<Draft>]) {
        for step in steps.iter().rev() {
            match step {
                Step::Run(draft) => {
                    let loaded = accesses(&self.program.tables, &draft.body).map(|(buffer, ..)| buffer);
                    let all = loaded.chain(Stmt::walk(&draft.body).flat_map(Stmt::passed).copied());
                    self.step(all.filter(|buffer| !draft.outputs.contains(buffer)), &draft.outputs);
                }
                Step::Copy { from, to } => self.step([*from], &[*to]),
                Step::Bind(binding) => self.step(binding.from, &[]),
                Step::If { condition, then, otherwise } => {
                    let after: Vec<BufferId> = self.needed.keys().copied().collect();
                    self.steps(otherwise);
                    let by_otherwise = self.close();
                    self.need(after, self.now - 1);
                    self.steps(then);
                    self.need(by_otherwise, self.now - 1);
                    self.step([*condition], &[]);
                }
                Step::While { condition, body } => {
                    let (end, after) = (self.now - 1, self.close());
                    self.steps(body);
                    self.need(after.into_iter().chain([*condition]), self.now - 1);
                    // What one round starts with, the round before must end with: from where it renews that, if it does.
                    for &buffer in self.needed.keys() {
                        let renewed = self.last_writes.get(&buffer).filter(|&&write| write <= end);
                        self.spans.push((buffer, *renewed.unwrap_or(&self.now), end));
                    }
                    self.step([*condition], &[]);
                }
            }
        }
    }

    fn step(&mut self, reads: impl IntoIterator<Item = BufferId>, writes: &[BufferId]) {
        self.now -= 2;
        for &buffer in writes.iter().filter(|&&buffer| (self.wanted)(buffer)) {
            self.spans.push((buffer, self.now + 1, self.needed.remove(&buffer).unwrap_or(self.now + 1)));
            self.last_writes.entry(buffer).or_insert(self.now + 1);
        }
        self.need(reads, self.now);
    }

    fn need(&mut self, buffers: impl IntoIterator<Item = BufferId>, until: Moment) {
        for buffer in buffers.into_iter().filter(|&buffer| (self.wanted)(buffer)) {
            self.needed.entry(buffer).or_insert(until);
        }
    }

    /// Starts every open span now, and gives their buffers.
    fn close(&mut self) -> Vec<BufferId> {
        let open = self.needed.drain().collect::<Vec<_>>();
        self.spans
            .extend(open.iter().filter(|(_, last)| *last >= self.now).map(|&(buffer, last)| (buffer, self.now, last)));
        open.into_iter().map(|(buffer, _)| buffer).collect()
    }
}
