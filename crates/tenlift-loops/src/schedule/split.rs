//! `split`: one loop becomes a loop over blocks and a loop within a block. The order of iterations is kept.

use tenlift_core::{Int, IntParts, Result, Var, ensure};

use super::Schedule;
use super::slice::cut_in_two;
use super::step::Argument;
use crate::indices::substitute;
use crate::{Expr, ExprId, Loop, LoopKind, Stmt};

/// Larger counts are refused, so that indices stay far from overflow.
pub(super) const LARGEST_COUNT: i64 = 1 << 24;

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
    /// Splits a loop into blocks of `factor` iterations. Gives the outer loop, and the inner one, which keeps the kind.
    pub fn split(&mut self, var: Var, factor: impl Into<Int>, tail: Tail) -> Result<[Var; 2]> {
        let factor = factor.into();
        let mut arguments = vec![var.into(), factor.clone().into()];
        arguments.extend((tail != Tail::Short).then_some(Argument::Word(if tail == Tail::Mask {
            "mask"
        } else {
            "peel"
        })));
        self.attempt("split", &arguments, |draft| draft.split_loop(var, &factor, tail))
    }

    /// Whether `factor` is one that `each` can be split by.
    pub fn can_split(each: &Loop, factor: &Int) -> bool {
        let divides = || factor.is_size() && each.extent().exact_div(factor).is_some();
        factor.as_constant().map_or_else(divides, |size| (1..=LARGEST_COUNT).contains(&size))
    }

    pub(super) fn split_loop(&mut self, var: Var, factor: &Int, tail: Tail) -> Result<[Var; 2]> {
        let header = self.header(var)?;
        ensure!(!matches!(header.kind, LoopKind::Parallel { .. }), Schedule, "`{}` is parallel", self.name(var));
        let whole_blocks = header.extent().exact_div(factor);
        let fits = Schedule::can_split(&header, factor) && self.is_never_negative(factor);
        ensure!(
            fits,
            Schedule,
            "the factor must be from 1 to {LARGEST_COUNT}, or a size that divides the loop's length"
        );
        let mut each = self.take(var)?;
        let (tables, mut left_over) = (&mut self.kernel.tables, None);
        let name = tables.var_name(var).to_owned();
        if tail == Tail::Peel && whole_blocks.is_none() {
            let at = &each.begin + each.extent().maximum(0) / factor * factor;
            let rest = cut_in_two(tables, &mut each, at);
            tables.rename(rest.var, format!("{name}_tail"));
            left_over = Some(Stmt::For(rest));
        }
        let (outer, inner) = (tables.var(format!("{name}_outer")), tables.var(format!("{name}_inner")));
        let (extent, first) = (each.extent(), factor * outer);
        substitute(tables, &mut each.body, &[(var, &each.begin + &first + inner)]);
        let (blocks, end) = match extent.exact_div(factor) {
            Some(blocks) => (blocks, factor.clone()),
            None if tail == Tail::Mask => {
                each.body = masked(each.body, tables.intern(Expr::NonNegative(&extent - first - inner - 1)), inner);
                (extent.ceil_div(factor), factor.clone())
            }
            None => (extent.ceil_div(factor), (&extent - first).minimum(factor)),
        };
        let body = vec![Stmt::For(Loop { var: inner, begin: Int::ZERO, end, ..each })];
        let blocks = Loop { freedom: header.freedom, ..Loop::serial(outer, blocks, body) };
        self.replace(var, [Stmt::For(blocks)].into_iter().chain(left_over));
        Ok([outer, inner])
    }
}

/// `block` under `condition`, which goes inside the loops that do not depend on `var`, so that nests stay perfect.
fn masked(block: Vec<Stmt>, condition: ExprId, var: Var) -> Vec<Stmt> {
    let mask = |mut stmt: Stmt| match &mut stmt {
        Stmt::Declare(_) => stmt,
        Stmt::For(each) if !each.begin.uses(var) && !each.end.uses(var) && !each.reads_data() => {
            each.body = masked(std::mem::take(&mut each.body), condition, var);
            stmt
        }
        _ => Stmt::If { condition, then: vec![stmt], otherwise: Vec::new() },
    };
    block.into_iter().map(mask).collect()
}
