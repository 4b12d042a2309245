//! Giving each part of a loop's body a loop of its own.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};
use tenlift_core::Int;

use super::{accesses, redirect, substitute};
use crate::{Buffer, BufferId, Loop, Stmt, Tables};

/// One loop for each part of the body, where a part starts at each position in `cuts`. A local that several parts
/// use gains a leading axis of `size`, which bounds the loop's extent, and is declared before the loops; any other
/// moves to the part that uses it. A part of declarations alone gets no loop. The first loop keeps the variable.
pub fn distribute(tables: &mut Tables, each: Loop, cuts: &[usize], size: &Int) -> Vec<Stmt> {
    let Loop { var, begin, end, kind, body } = each;
    let starts = || std::iter::once(0).chain(cuts.iter().copied());
    let ranges: Vec<Range<usize>> = starts().zip(starts().skip(1).chain([body.len()])).map(|(a, b)| a..b).collect();
    let used: Vec<_> = ranges.iter().map(|range| buffers_in(tables, &body[range.clone()])).collect();

    let mut parts = vec![Vec::new(); ranges.len()];
    let (mut result, mut expanded) = (Vec::new(), FxHashMap::default());
    for (position, stmt) in body.into_iter().enumerate() {
        let Stmt::Declare(local) = stmt else {
            parts[ranges.partition_point(|range| range.end <= position)].push(stmt);
            continue;
        };
        let users: Vec<usize> = (0..used.len()).filter(|&part| used[part].contains(&local)).collect();
        match users[..] {
            [] => {}
            [only] => parts[only].push(stmt),
            _ => {
                let mut wider = Buffer { in_registers: false, ..tables[local].clone() };
                wider.strides.insert(0, wider.elements());
                wider.shape.insert(0, size.clone());
                let wider = tables.buffers.push(wider);
                expanded.insert(local, wider);
                result.push(Stmt::Declare(wider));
            }
        }
    }

    let iteration = Int::from(var) - &begin;
    for (number, mut body) in parts.into_iter().filter(|part| !part.is_empty()).enumerate() {
        redirect(tables, &mut body, &|buffer, indices| {
            Some((*expanded.get(&buffer)?, std::iter::once(&iteration).chain(indices).cloned().collect()))
        });
        let own = if number == 0 { var } else { tables.var(tables.var_name(var).to_owned()) };
        if own != var {
            substitute(tables, &mut body, &[(var, own.into())]);
        }
        result.push(Stmt::For(Loop { var: own, begin: begin.clone(), end: end.clone(), kind: kind.clone(), body }));
    }
    result
}

fn buffers_in(tables: &Tables, block: &[Stmt]) -> FxHashSet<BufferId> {
    let mut buffers: FxHashSet<_> = accesses(tables, block).map(|(buffer, ..)| buffer).collect();
    for stmt in Stmt::walk(block) {
        if let Stmt::Call { inputs, outputs, .. } = stmt {
            buffers.extend(inputs.iter().chain(outputs));
        }
    }
    buffers
}
