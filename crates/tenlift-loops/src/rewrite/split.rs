//! Splitting a loop into blocks.

use tenlift_core::Int;

use super::substitute;
use crate::{Loop, LoopKind, Stmt, Tables};

/// A serial loop over blocks of `factor` iterations, which holds only a serial loop over one block. Both start at
/// zero, and the last block may be short. `factor` is positive.
pub fn split(tables: &mut Tables, mut each: Loop, factor: impl Into<Int>) -> Loop {
    let factor: &Int = &factor.into();
    let name = tables.var_name(each.var).to_owned();
    let (outer, inner) = (tables.var(format!("{name}_outer")), tables.var(format!("{name}_inner")));
    let (extent, first) = (each.extent(), Int::from(outer) * factor);
    substitute(tables, &mut each.body, &[(each.var, &each.begin + &first + inner)]);
    let (blocks, end) = match extent.exact_div(factor) {
        Some(blocks) => (blocks, factor.clone()),
        None => (extent.ceil_div(factor), (&extent - first).minimum(factor)),
    };
    let body = vec![Stmt::serial(inner, end, each.body)];
    Loop { var: outer, begin: Int::ZERO, end: blocks, kind: LoopKind::Serial, body }
}
