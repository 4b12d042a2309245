//! Computing an expression ahead of the loops that use it.

use tenlift_core::Int;

use super::{Band, duplicate};
use crate::{Buffer, BufferId, ExprId, Loop, Stmt, Tables};

/// Makes a local with an axis of the given size for each of `loops`, and has `block` load `value` from it. Returns the
/// local, which the caller declares, and a nest over copies of `loops` that fills it.
pub fn cache(
    tables: &mut Tables,
    block: &mut [Stmt],
    value: ExprId,
    name: &str,
    loops: &[(Loop, Int)],
) -> (BufferId, Vec<Stmt>) {
    let shape = loops.iter().map(|(_, size)| size.clone()).collect();
    let local = tables.buffers.push(Buffer::new(name, tables.dtype(value), shape));
    let indices: Vec<Int> = loops.iter().map(|(each, _)| Int::from(each.var) - &each.begin).collect();
    let (old, new) = (tables[value].clone(), tables.load(local, indices.clone()));
    Stmt::rewrite(block, tables, &mut Int::clone, &mut |_, expr| (*expr == old).then_some(new));
    let loops = loops.iter().map(|(each, _)| each.clone()).collect();
    (local, duplicate(tables, &Band { loops, body: vec![Stmt::store(local, indices, value)] }.wrap()))
}
