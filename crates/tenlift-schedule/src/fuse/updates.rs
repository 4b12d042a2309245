//! Puts an update after the other readers of what it changes, so that it can take that memory over.
//!
//! ```text
//! y = x with y[i] = 0          ->     s = x[j]
//! s = x[j]                            y = x with y[i] = 0
//! ```

use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_loops::{BufferId, Definition, Expr, Nest, Stmt, Tables};

use super::nest::{calls_host, opaque_body};
use super::network::INIT;

/// Which memory each update of a program would take over.
#[derive(Default)]
pub(super) struct Updates {
    /// For a nest that only reads a buffer in another shape, the buffer that it all comes from.
    sources: FxHashMap<BufferId, BufferId>,
}

impl Updates {
    pub fn new(tables: &Tables, nests: &[(usize, Nest)]) -> Updates {
        let mut updates = Updates::default();
        for (_, nest) in nests {
            if let Definition::Compute { output, value } = nest.definition
                && let Expr::Load(buffer, _) = tables[value]
                && tables[value].operands().is_empty()
                && tables[buffer].elements() == tables[output].elements()
            {
                updates.sources.insert(output, updates.source(buffer));
            }
        }
        updates
    }

    /// The buffer of which `buffer` is a whole view, or else itself.
    pub fn source(&self, buffer: BufferId) -> BufferId {
        self.sources.get(&buffer).copied().unwrap_or(buffer)
    }
}

/// `nests`, with each update and all that needs its result held back until the last reader of its source in that run.
pub(super) fn after_readers(tables: &Tables, nests: Vec<(usize, Nest)>) -> Vec<(usize, Nest)> {
    let bases: FxHashSet<BufferId> = nests.iter().filter_map(|(_, nest)| nest.base).collect();
    if bases.is_empty() {
        return nests;
    }
    let updates = Updates::new(tables, &nests);
    let reads: Vec<Vec<BufferId>> = nests.iter().map(|(_, nest)| reads(tables, nest)).collect();
    let mut last_readers = FxHashMap::default();
    for (position, ((run, nest), reads)) in nests.iter().zip(&reads).enumerate() {
        let others = reads.iter().filter(|&&buffer| Some(buffer) != nest.base);
        last_readers.extend(others.map(|&buffer| ((*run, updates.source(buffer)), position)));
    }

    let (mut ordered, mut held, mut missing, mut until) = (Vec::new(), Vec::new(), FxHashSet::default(), 0);
    for (position, ((run, nest), reads)) in nests.into_iter().zip(reads).enumerate() {
        let base = nest.outputs().iter().find(|output| bases.contains(output));
        let last_reader = base.and_then(|&base| last_readers.get(&(run, updates.source(base))).copied());
        until = until.max(last_reader.unwrap_or(0));
        // Host functions are called in the order in which they were written.
        let waits = last_reader > Some(position) || calls_host(&nest) || reads.iter().any(|it| missing.contains(it));
        if waits && run != INIT {
            missing.extend(nest.outputs().iter().copied());
            held.push((run, nest));
        } else {
            ordered.push((run, nest));
        }
        if position >= until {
            ordered.append(&mut held);
            missing.clear();
        }
    }
    ordered
}

fn reads(tables: &Tables, nest: &Nest) -> Vec<BufferId> {
    let loads = tables.reachable(nest.exprs()).into_iter().filter_map(|id| tables[id].loaded());
    loads.chain(Stmt::walk(opaque_body(nest)).flat_map(Stmt::passed).copied()).chain(nest.base).collect()
}
