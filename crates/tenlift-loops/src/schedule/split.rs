//! `split`: one loop becomes a loop over blocks and a loop within a block. The order of iterations is kept.

use tenlift_core::{Int, Result, Var, bail, ensure};

use super::Schedule;
use crate::{Expr, ExprId, Stmt, rewrite};

/// Larger counts are refused, so that indices stay far from overflow.
pub(super) const LARGEST_COUNT: usize = 1 << 24;

/// What a split does about a last block that is not full.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tail {
    /// The inner loop ends early in the last block.
    #[default]
    Short,
    /// The inner loop has a constant length, and the statements in it are under a condition.
    Mask,
    /// The inner loop has a constant length, and what is left over runs in a loop of its own afterwards.
    Peel,
}

impl Schedule {
    /// Splits a loop into blocks of `factor` iterations. Gives the outer and the inner loop.
    pub fn split(&mut self, var: Var, factor: usize, tail: Tail) -> Result<[Var; 2]> {
        let suffix = if tail == Tail::Short { String::new() } else { format!(", {tail:?}").to_lowercase() };
        self.attempt(format!("split({}, {factor}{suffix})", self.name(var)), |draft| {
            draft.split_loop(var, factor, tail)
        })
    }

    pub(super) fn split_loop(&mut self, var: Var, factor: usize, tail: Tail) -> Result<[Var; 2]> {
        ensure!((1..=LARGEST_COUNT).contains(&factor), Schedule, "the factor must be from 1 to {LARGEST_COUNT}");
        let mut each = self.get_serial(var)?;
        let (tables, extent, factor) = (&mut self.kernel.tables, each.extent(), factor as i64);
        let is_ragged = !(&extent % factor).is(0);
        let mut left_over = None;
        if tail == Tail::Peel && is_ragged {
            let at = &each.begin + extent.maximum(0) / factor * factor;
            let [head, rest] = rewrite::slice(tables, each, &at);
            tables.rename(rest.var, format!("{}_tail", tables.var_name(var)));
            (each, left_over) = (head, Some(Stmt::For(rest)));
        }
        let mut outer = rewrite::split(tables, each, factor);
        let [Stmt::For(inner)] = &mut outer.body[..] else { bail!(Internal, "a split gave no inner loop") };
        if tail == Tail::Mask && is_ragged {
            let condition = tables.intern(Expr::NonNegative(extent - Int::from(outer.var) * factor - inner.var - 1));
            inner.end = factor.into();
            inner.body = masked(std::mem::take(&mut inner.body), condition, inner.var);
        }
        let vars = [outer.var, inner.var];
        self.replace(var, [Stmt::For(outer)].into_iter().chain(left_over));
        Ok(vars)
    }
}

/// `block` under `condition`, which goes inside the loops that do not depend on `var`, so that nests stay perfect.
fn masked(block: Vec<Stmt>, condition: ExprId, var: Var) -> Vec<Stmt> {
    let mask = |mut stmt: Stmt| match &mut stmt {
        Stmt::Declare(_) => stmt,
        Stmt::For(each) if !each.begin.uses(var) && !each.end.uses(var) => {
            each.body = masked(std::mem::take(&mut each.body), condition, var);
            stmt
        }
        _ => Stmt::If { condition, then: vec![stmt], otherwise: Vec::new() },
    };
    block.into_iter().map(mask).collect()
}
