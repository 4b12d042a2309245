//! Drops a copy by giving both of its buffers the same memory, if they never have to hold different values at once.
//! A loop's state, the result of a branch, the base of an update and an input that is also an output are all lowered
//! with copies, so this one rule updates them all in place. Where it does not hold, the copy stays.
//!
//! ```text
//! while going                              while going
//!   for i: next[i] = state[i] * 2     ->     for i: state[i] = state[i] * 2
//!   state = copy next
//! ```

mod overwrite;
mod spans;

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_loops::{BufferId, Step, Tables};

use self::spans::{Moment, spans};
use super::emit::Draft;
use super::network::Network;

/// Which buffers have the same memory.
#[derive(Default)]
pub(super) struct Memory(FxHashMap<BufferId, BufferId>);

impl Memory {
    /// The buffer that stands for all those with the memory of `buffer`.
    pub fn of(&self, buffer: BufferId) -> BufferId {
        self.0.get(&buffer).copied().unwrap_or(buffer)
    }
}

/// Buffers with the same memory.
#[derive(Default)]
struct Tenants {
    buffers: Vec<BufferId>,
    /// From the first moment of each span in which one of them is needed, to its last moment and that buffer.
    spans: BTreeMap<Moment, (Moment, BufferId)>,
    /// The one that is an output, whose memory this then is.
    output: Option<BufferId>,
}

/// Decides which buffers of `body` share memory, and rewrites it to suit, all but for the names in its kernels.
pub(super) fn share(network: &mut Network, body: &mut Vec<Step<Draft>>) -> Memory {
    let program = &network.program;
    let steps: Vec<&Step<Draft>> = Step::walk(body).collect();
    let given = program.inputs.iter().filter(|&&input| program.in_place.iter().all(|pair| pair.0 != input));
    let read_only: FxHashSet<BufferId> = given.chain(&network.constant).copied().collect();
    let copies = steps.iter().filter_map(|step| copied(&program.tables, step));
    let copies: Vec<_> = copies.filter(|(from, _)| !read_only.contains(from)).collect();

    let mut all: FxHashMap<BufferId, Tenants> = FxHashMap::default();
    for buffer in copies.iter().chain(&program.in_place).flat_map(|&(from, to)| [from, to]) {
        all.insert(buffer, Tenants { buffers: vec![buffer], ..Tenants::default() });
    }
    if all.is_empty() {
        return Memory::default();
    }
    for (buffer, first, last) in spans(program, body, &|buffer| all.contains_key(&buffer)) {
        all.entry(buffer).or_default().spans.insert(first, (last, buffer));
    }
    for &output in &program.outputs {
        all.entry(output).and_modify(|tenants| tenants.output = Some(output));
    }

    let mut memory = Memory::default();
    let may_follow = |old: BufferId, new: BufferId, moment: Moment| match steps[spans::step_at(moment)] {
        Step::Run(draft) => overwrite::is_safe(&program.tables, draft, old, new),
        _ => true,
    };
    // The caller has joined the first pairs already. Their outputs are written last, so nothing stands against that.
    for (position, &(from, to)) in program.in_place.iter().chain(&copies).enumerate() {
        let mut both = [memory.of(from), memory.of(to)];
        both.sort_by_key(|buffer| all[buffer].spans.len());
        let [few, many] = both;
        if few != many && (position < program.in_place.len() || all[&many].admits(&all[&few], may_follow)) {
            let (moved, tenants) = (all.remove(&few).unwrap_or_default(), all.entry(many).or_default());
            memory.0.extend(moved.buffers.iter().map(|&buffer| (buffer, many)));
            tenants.buffers.extend(moved.buffers);
            tenants.spans.extend(moved.spans);
            tenants.output = tenants.output.or(moved.output);
        }
    }
    for Tenants { buffers, output, .. } in all.into_values() {
        let name = output.or(buffers.iter().copied().max());
        memory.0.extend(buffers.into_iter().filter_map(|buffer| Some((buffer, name?))));
    }
    rewrite(&mut network.program.tables, body, &memory);
    memory
}

impl Tenants {
    /// Whether `other` can move in: no two are needed at once, and where one step reads the last of one and writes
    /// another, `may_follow` allows it.
    fn admits(&self, other: &Tenants, may_follow: impl Fn(BufferId, BufferId, Moment) -> bool) -> bool {
        let fits = |(&first, &(last, buffer)): (&Moment, &(Moment, BufferId))| {
            let follows =
                |old, end, new, start| end < start && (!spans::in_one_step(end, start) || may_follow(old, new, end));
            let (before, after) = (self.spans.range(..first).next_back(), self.spans.range(first..).next());
            before.is_none_or(|(_, &(end, old))| follows(old, end, buffer, first))
                && after.is_none_or(|(&start, &(_, new))| follows(buffer, last, new, start))
        };
        (self.output.is_none() || other.output.is_none()) && other.spans.iter().all(fits)
    }
}

/// The source and the target, if all that `step` does is copy one buffer to another.
fn copied(tables: &Tables, step: &Step<Draft>) -> Option<(BufferId, BufferId)> {
    match step {
        Step::Copy { from, to } => Some((*from, *to)),
        Step::Run(draft) => overwrite::as_copy(tables, draft),
        _ => None,
    }
}

fn rewrite(tables: &mut Tables, steps: &mut Vec<Step<Draft>>, memory: &Memory) {
    steps.retain(|step| copied(tables, step).is_none_or(|(from, to)| memory.of(from) != memory.of(to)));
    for step in steps {
        match step {
            Step::Run(draft) => overwrite::read_from_outputs(tables, draft, memory),
            Step::Copy { from, to } => (*from, *to) = (memory.of(*from), memory.of(*to)),
            Step::If { condition, then, otherwise } => {
                *condition = memory.of(*condition);
                [then, otherwise].into_iter().for_each(|branch| rewrite(tables, branch, memory));
            }
            Step::While { condition, body } => {
                *condition = memory.of(*condition);
                rewrite(tables, body, memory);
            }
            Step::Bind(binding) => binding.from = binding.from.map(|from| memory.of(from)),
        }
    }
}
