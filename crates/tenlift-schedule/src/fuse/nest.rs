//! Questions about a single nest.

use tenlift_core::int::{IntParts, Ranges};
use tenlift_loops::indices::accesses;
use tenlift_loops::{BinaryOp, Definition, Expr, ExprId, Freedom, Loop, Nest, Stmt, Tables};

pub(super) fn opaque_body(nest: &Nest) -> &[Stmt] {
    if let Definition::Opaque { body, .. } = &nest.definition { body } else { &[] }
}

pub(super) fn calls_host(nest: &Nest) -> bool {
    Stmt::walk(opaque_body(nest)).any(|stmt| matches!(stmt, Stmt::Call { .. }))
}

/// Whether `value` costs no more than a load of it would.
pub(crate) fn is_view(tables: &Tables, value: ExprId) -> bool {
    match &tables[value] {
        Expr::Constant(_) | Expr::Index(_) | Expr::Load(..) => tables[value].operands().is_empty(),
        // A mask of positions, which has to stay in sight for loops to be cut to it.
        Expr::NonNegative(_) => true,
        &Expr::Binary(BinaryOp::And, a, b) => [a, b]
            .iter()
            .all(|&it| matches!(tables[it], Expr::NonNegative(_) | Expr::Binary(..)) && is_view(tables, it)),
        &Expr::Cast(dtype, source) => {
            let from = tables.dtype(source);
            let free = from.size() < dtype.size() || matches!(tables[source], Expr::Index(_));
            free && tables[source].operands().is_empty()
        }
        _ => false,
    }
}

/// The body of an opaque nest, with those loops marked whose iterations are plainly independent.
pub(super) fn mark_independent_loops(tables: &Tables, mut body: Vec<Stmt>) -> Vec<Stmt> {
    Stmt::walk_mut(&mut body, &mut |stmt| match stmt {
        Stmt::For(each) if fills_own_slices(tables, each) => each.freedom = Freedom::Independent,
        _ => {}
    });
    body
}

/// Whether `each` runs over a size, and whatever it writes has an axis that every access indexes by its variable.
fn fills_own_slices(tables: &Tables, each: &Loop) -> bool {
    let calls = Stmt::walk(&each.body).any(|stmt| matches!(stmt, Stmt::Call { .. }));
    if calls || !each.begin.is(0) || !each.end.is_size() || !Ranges::default().non_negative(&each.end) {
        return false;
    }
    let all: Vec<_> = accesses(tables, &each.body).collect();
    all.iter().filter(|(.., writes)| *writes).all(|&(buffer, indices, _)| {
        let others = || all.iter().filter(|access| access.0 == buffer);
        Stmt::walk(&each.body).any(|stmt| *stmt == Stmt::Declare(buffer))
            || (0..indices.len()).any(|axis| others().all(|(_, at, _)| at[axis].as_var() == Some(each.var)))
    })
}
