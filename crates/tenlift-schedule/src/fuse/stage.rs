//! Questions about a single stage.

use tenlift_loops::{Definition, Expr, ExprId, Stage, Stmt, Tables};

pub(super) fn opaque_body(stage: &Stage) -> &[Stmt] {
    if let Definition::Opaque { body, .. } = &stage.definition { body } else { &[] }
}

pub(super) fn calls_host(stage: &Stage) -> bool {
    Stmt::walk(opaque_body(stage)).any(|stmt| matches!(stmt, Stmt::Call { .. }))
}

/// Whether `value` costs no more than a load of it would.
pub(super) fn is_view(tables: &Tables, value: ExprId) -> bool {
    match &tables[value] {
        Expr::Constant(_) | Expr::Index(_) | Expr::Load(..) => tables[value].operands().is_empty(),
        &Expr::Cast(dtype, source) => {
            let from = tables.dtype(source);
            let free = from.size() < dtype.size() || matches!(tables[source], Expr::Index(_));
            free && tables[source].operands().is_empty()
        }
        _ => false,
    }
}
