//! Splitting a loop into blocks.

use tenlift_core::Int;

use super::substitute;
use crate::{Loop, LoopKind, Stmt, Tables};

/// A serial loop over blocks of `factor` iterations, which holds only a serial loop over one block. Both start at
/// zero, and the last block may be short. `factor` is positive.
pub fn split(tables: &mut Tables, mut each: Loop, factor: i64) -> Loop {
    let name = tables.var_name(each.var).to_owned();
    let (outer, inner) = (tables.var(format!("{name}_outer")), tables.var(format!("{name}_inner")));
    let (extent, first) = (each.extent(), Int::from(outer) * factor);
    substitute(tables, &mut each.body, &[(each.var, &each.begin + &first + inner)]);
    let end = if (&extent % factor).is(0) { factor.into() } else { (&extent - first).minimum(factor) };
    let body = vec![Stmt::serial(inner, end, each.body)];
    Loop { var: outer, begin: Int::ZERO, end: extent.ceil_div(factor), kind: LoopKind::Serial, body }
}
