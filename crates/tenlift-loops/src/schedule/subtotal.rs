//! `subtotal`: a loop reduces into locals of its own, which are combined with the totals after it.

use tenlift_core::{IntParts, Result, Var, ensure};

use super::Schedule;
use crate::indices::accesses;
use crate::{Buffer, BufferId, Indices, ReduceOp, Stmt, Tables};

impl Schedule {
    /// Has the loop over `var` reduce into a fresh local for each element that it only reduces into. In a split loop this
    /// sums in blocks, which bounds the rounding error.
    pub fn subtotal(&mut self, var: Var) -> Result<()> {
        self.attempt("subtotal", &[var.into()], |draft| {
            let each = draft.take(var)?;
            let (tables, body) = (&draft.kernel.tables, &each.body[..]);
            let inner: Vec<Var> = Stmt::loops(body).map(|inner| inner.var).chain([var]).collect();
            let is_plain = |stmt: &Stmt| !matches!(stmt, Stmt::If { .. } | Stmt::Call { .. });
            let is_only_reduced = |(total, at, op): &(BufferId, Indices, ReduceOp)| {
                let is_fixed = at.iter().all(|index| !index.reads_data() && inner.iter().all(|&var| !index.uses(var)));
                // Under a condition, the element may not exist.
                is_fixed
                    && Stmt::walk(body).all(is_plain)
                    && accesses(tables, body).all(|(buffer, _, writes)| buffer != *total || writes)
                    && Stmt::walk(body).all(|stmt| match stmt {
                        Stmt::Store { buffer, indices, reduce, .. } if buffer == total => {
                            (indices, *reduce) == (at, Some(*op))
                        }
                        _ => true,
                    })
            };
            let totals: Vec<_> = Stmt::totals(body).into_iter().filter(is_only_reduced).collect();
            ensure!(!totals.is_empty(), Schedule, "`{}` does not reduce into one element", draft.name(var));
            let block = with_subtotals(&mut draft.kernel.tables, vec![Stmt::For(each)], &totals);
            draft.replace(var, block);
            Ok(())
        })
    }
}

/// Has the reducing stores of `block` to each of `totals` go to a local of their own, which starts at the identity
/// and is combined with the total after the block.
pub(super) fn with_subtotals(
    tables: &mut Tables,
    mut block: Vec<Stmt>,
    totals: &[(BufferId, Indices, ReduceOp)],
) -> Vec<Stmt> {
    let (mut before, mut after) = (Vec::new(), Vec::new());
    for (total, indices, op) in totals {
        let dtype = tables[*total].dtype;
        let partial = tables.buffers.push(Buffer::new("partial", dtype, Vec::new()));
        Stmt::walk_mut(&mut block, &mut |stmt| match stmt {
            Stmt::Store { buffer, indices, .. } if buffer == total => (*buffer, *indices) = (partial, Indices::new()),
            _ => {}
        });
        before.extend([Stmt::Declare(partial), Stmt::store(partial, [], tables.constant(op.identity(dtype)))]);
        let value = tables.load(partial, []);
        after.push(Stmt::Store { buffer: *total, indices: indices.clone(), reduce: Some(*op), value });
    }
    before.into_iter().chain(block).chain(after).collect()
}
