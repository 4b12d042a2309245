//! Reducing into a partial result, which is then combined with the whole.

use crate::{Buffer, BufferId, Indices, ReduceOp, Stmt, Tables};

/// Has the reducing stores of `block` to each of `targets` go to a local of their own, which starts at the identity
/// and is combined with the target after the block. The block touches those buffers in no other way, and their
/// indices do not change within it.
pub fn rfactor(tables: &mut Tables, mut block: Vec<Stmt>, targets: &[(BufferId, Indices, ReduceOp)]) -> Vec<Stmt> {
    let (mut before, mut after) = (Vec::new(), Vec::new());
    for (target, indices, op) in targets {
        let dtype = tables[*target].dtype;
        let partial = tables.buffers.push(Buffer::new("partial", dtype, Vec::new()));
        Stmt::walk_mut(&mut block, &mut |stmt| match stmt {
            Stmt::Store { buffer, indices, .. } if buffer == target => (*buffer, *indices) = (partial, Indices::new()),
            _ => {}
        });
        before.extend([Stmt::Declare(partial), Stmt::store(partial, [], tables.constant(op.identity(dtype)))]);
        let value = tables.load(partial, []);
        after.push(Stmt::Store { buffer: *target, indices: indices.clone(), reduce: Some(*op), value });
    }
    before.into_iter().chain(block).chain(after).collect()
}
