//! Whether one kernel can write its result over an operand, and the kernel that does.

use tenlift_core::int::Ranges;
use tenlift_core::{Int, IntParts, Var};
use tenlift_loops::indices::{accesses, redirect};
use tenlift_loops::{BufferId, Indices, Stmt, Tables};

use super::Memory;
use crate::fuse::emit::Draft;

/// The source and the target, if `draft` only copies every element of one buffer to the same place in another.
pub(super) fn as_copy(tables: &Tables, draft: &Draft) -> Option<(BufferId, BufferId)> {
    let mut statements = Stmt::walk(&draft.body).filter(|stmt| stmt.as_loop().is_none());
    let Stmt::Store { buffer, indices, reduce: None, value } = statements.next()? else { return None };
    let (source, at) = (tables[*value].loaded()?, tables[*value].ints());
    let is_copy = !draft.findings.opaque
        && statements.next().is_none()
        && tables[source].elements() == tables[*buffer].elements()
        && offset(tables, source, at) == offset(tables, *buffer, indices);
    is_copy.then_some((source, *buffer))
}

/// Whether `draft` is done with each element of `old` by the time that it stores to the same place in `new`.
pub(super) fn is_safe(tables: &Tables, draft: &Draft, old: BufferId, new: BufferId) -> bool {
    let mut statements = Vec::new();
    list(&draft.body, &mut Vec::new(), &mut statements);
    let Some(position) = statements.iter().position(|(_, stmt)| stmt.writes() == [new]) else { return false };
    let (around, Stmt::Store { indices, .. }) = &statements[position] else { return false };
    let is_in_time = |(number, (loops, stmt)): (usize, &(Vec<Var>, &Stmt))| {
        let shared = || loops.iter().zip(around).take_while(|(a, b)| a == b).map(|(&var, _)| var);
        // An earlier inner loop may read any part of the row that this iteration then stores.
        let in_own_row = |at: &[Int]| {
            is_alike(tables, old, new)
                && shared().all(|var| at.iter().zip(indices).any(|(a, b)| a == b && a.as_var() == Some(var)))
        };
        let loads = tables.reachable(stmt.exprs()).into_iter().filter(|&id| tables[id].loaded() == Some(old));
        loads
            .map(|id| tables[id].ints())
            .all(|at| number <= position && (offset(tables, old, at) == offset(tables, new, indices) || in_own_row(at)))
    };
    !draft.findings.opaque && statements.iter().enumerate().all(is_in_time)
}

/// Has `draft` read each operand that has the memory of an output from that output. The schedule and the back ends
/// take two buffers never to overlap, and this way they know.
pub(super) fn read_from_outputs(tables: &mut Tables, draft: &mut Draft, memory: &Memory) {
    let stores: Vec<(BufferId, Indices)> = accesses(tables, &draft.body)
        .filter(|(buffer, _, writes)| *writes && memory.0.contains_key(buffer))
        .map(|(buffer, indices, _)| (buffer, indices.clone()))
        .collect();
    for (new, stored) in stores {
        let is_old = |buffer: &BufferId| *buffer != new && memory.of(*buffer) == memory.of(new);
        let Some(old) = accesses(tables, &draft.body).map(|(buffer, ..)| buffer).find(is_old) else { continue };
        let alike = is_alike(tables, old, new);
        redirect(tables, &mut draft.body, &|buffer, at| {
            (buffer == old).then(|| (new, if alike { at } else { &stored }.clone()))
        });
    }
}

/// Every statement of `block`, in order, with the loops around it.
fn list<'a>(block: &'a [Stmt], loops: &mut Vec<Var>, all: &mut Vec<(Vec<Var>, &'a Stmt)>) {
    for stmt in block {
        all.push((loops.clone(), stmt));
        if let Stmt::For(each) = stmt {
            loops.push(each.var);
            list(&each.body, loops, all);
            loops.pop();
        }
    }
}

fn is_alike(tables: &Tables, a: BufferId, b: BufferId) -> bool {
    (&tables[a].shape, &tables[a].strides) == (&tables[b].shape, &tables[b].strides)
}

fn offset(tables: &Tables, buffer: BufferId, indices: &[Int]) -> Int {
    Ranges::default().simplify(&tables[buffer].offset(indices))
}
