//! Renaming variables and buffers, and listing accesses.

use rustc_hash::FxHashMap;
use tenlift_core::int::Atom;
use tenlift_core::{Int, IntParts, Var};

use crate::{BufferId, Expr, Indices, Stmt, Tables};

/// Replaces variables with values, all at once.
pub fn substitute(tables: &mut Tables, block: &mut [Stmt], values: &[(Var, Int)]) {
    let mut value = |atom: &Atom| values.iter().find(|(var, _)| *atom == Atom::Var(*var)).map(|(_, new)| new.clone());
    Stmt::rewrite(block, tables, &mut |index| index.substitute(&mut value), &mut |_, _| None);
}

/// Sends each load, store and prefetch for which `place` gives a buffer and indices there instead.
pub fn redirect(
    tables: &mut Tables,
    block: &mut [Stmt],
    place: &impl Fn(BufferId, &Indices) -> Option<(BufferId, Indices)>,
) {
    Stmt::walk_mut(block, &mut |stmt| {
        stmt.rewrite_own(tables, &mut Int::clone, &mut |tables, expr| {
            let Expr::Load(buffer, indices) = expr else { return None };
            let load = place(*buffer, indices).map(|(buffer, indices)| tables.load(buffer, indices))?;
            Some(tables.with_checks(load, indices))
        });
        if let Stmt::Store { buffer, indices, .. } | Stmt::Prefetch(buffer, indices) = stmt
            && let Some(new) = place(*buffer, indices)
        {
            (*buffer, *indices) = new;
        }
    });
}

/// A copy of `block` with loop variables and locals of its own.
pub(crate) fn duplicate(tables: &mut Tables, block: &[Stmt]) -> Vec<Stmt> {
    let mut copy = block.to_vec();
    let (mut vars, mut locals) = (Vec::new(), FxHashMap::default());
    Stmt::walk_mut(&mut copy, &mut |stmt| match stmt {
        Stmt::For(each) => {
            let new = tables.var(tables.var_name(each.var).to_owned());
            vars.push((std::mem::replace(&mut each.var, new), new.into()));
        }
        Stmt::Declare(buffer) => {
            let new = tables.buffers.push(tables[*buffer].clone());
            locals.insert(std::mem::replace(buffer, new), new);
        }
        Stmt::Call { inputs, outputs, .. } => {
            inputs.iter_mut().chain(outputs).for_each(|buffer| *buffer = *locals.get(buffer).unwrap_or(buffer));
        }
        _ => {}
    });
    if !vars.is_empty() {
        substitute(tables, &mut copy, &vars);
    }
    if !locals.is_empty() {
        redirect(tables, &mut copy, &|buffer, indices| Some((*locals.get(&buffer)?, indices.clone())));
    }
    copy
}

/// Every distinct load in `block`, then every store, each with whether it writes.
pub fn accesses<'a>(tables: &'a Tables, block: &'a [Stmt]) -> impl Iterator<Item = (BufferId, &'a Indices, bool)> {
    let loads =
        tables.reachable(Stmt::walk(block).flat_map(Stmt::exprs)).into_iter().filter_map(|id| match &tables[id] {
            Expr::Load(buffer, indices) => Some((*buffer, indices, false)),
            _ => None,
        });
    loads.chain(Stmt::walk(block).filter_map(|stmt| match stmt {
        Stmt::Store { buffer, indices, .. } => Some((*buffer, indices, true)),
        _ => None,
    }))
}
