//! Simplifying indices and conditions by the ranges of the loops around them.

use tenlift_core::Int;
use tenlift_core::int::{Atom, IntParts, Ranges};

use super::substitute;
use crate::{Expr, ExprId, Stmt, Tables};

/// Simplifies every index in `block`, settles the conditions that the ranges decide, drops loops that never run, and
/// writes out those that run once. `ranges` holds the loops around the block, and gains those in it.
pub fn simplify(tables: &mut Tables, block: &mut Vec<Stmt>, ranges: &mut Ranges) {
    let mut pending = std::mem::take(block);
    pending.reverse();
    while let Some(mut stmt) = pending.pop() {
        stmt.rewrite_own(tables, &mut |index| simplify_index(index, ranges), &mut |tables, expr| {
            decide(tables, expr, ranges)
        });
        match stmt {
            Stmt::For(each) if each.extent().as_constant().is_some_and(|extent| extent <= 0) => {}
            Stmt::For(mut each) if each.extent().is(1) && each.begin.as_constant().is_some() => {
                substitute(tables, &mut each.body, &[(each.var, each.begin)]);
                pending.extend(each.body.into_iter().rev());
            }
            Stmt::If { condition, then, otherwise } if tables.as_constant(condition).is_some() => {
                let holds = tables.as_constant(condition).is_some_and(|value| value.to());
                pending.extend(if holds { then } else { otherwise }.into_iter().rev());
            }
            mut stmt => {
                if let Stmt::For(each) = &stmt {
                    ranges.declare(each.var, &each.begin, &each.end);
                }
                stmt.blocks_mut().for_each(|inner| simplify(tables, inner, ranges));
                block.push(stmt);
            }
        }
    }
}

/// As [`simplify`], for one expression, with `values` first put in place of the variables it knows.
pub fn simplify_expr(
    tables: &mut Tables,
    value: ExprId,
    ranges: &Ranges,
    mut values: impl FnMut(&Atom) -> Option<Int>,
) -> ExprId {
    tables.rewrite(value, &mut |index| simplify_index(&index.substitute(&mut values), ranges), &mut |tables, expr| {
        decide(tables, expr, ranges)
    })
}

fn simplify_index(index: &Int, ranges: &Ranges) -> Int {
    if index.any(&mut |atom| matches!(atom, Atom::Apply(..))) { ranges.simplify(index) } else { index.clone() }
}

fn decide(tables: &mut Tables, expr: &Expr, ranges: &Ranges) -> Option<ExprId> {
    let Expr::NonNegative(index) = expr else { return None };
    let holds = ranges.non_negative(index);
    (holds || ranges.non_negative(&(-index - 1))).then(|| tables.constant(holds))
}
