//! What is known at one place in a nest: the ranges of the loops around it, and the conditions that hold there.

use rustc_hash::FxHashMap;
use tenlift_core::int::Ranges;
use tenlift_core::{Int, IntParts, Var};

use super::System;
use crate::{BinaryOp, Expr, ExprId, Loop, Tables, UnaryOp};

/// More conditions than this are not kept, so that a long chain of branches is analysed in linear time.
const MOST_CONDITIONS: usize = 32;

/// The loops and conditions around a place. What is read from data may change at any time, and so is no fact.
#[derive(Clone, Debug, Default)]
pub(crate) struct Surroundings {
    /// Outermost first, with empty bodies.
    pub loops: Vec<Loop>,
    /// Integers that are at least zero, each with the number of loops around the test.
    pub conditions: Vec<(usize, Int)>,
    /// The number of loops around the innermost test that `conditions` does not express in full.
    pub obscured: Option<usize>,
}

impl Surroundings {
    /// The scope inside a serial loop over `0..end`.
    pub fn counting(&self, var: Var, end: &Int) -> Surroundings {
        self.inside(&Loop::serial(var, end.clone(), Vec::new()))
    }

    /// The scope inside `each`.
    pub fn inside(&self, each: &Loop) -> Surroundings {
        let mut inner = self.clone();
        if each.reads_data() {
            inner.obscured = Some(self.loops.len());
        }
        inner.loops.push(each.header());
        inner
    }

    /// The scope around the innermost loop, if no condition lies inside that.
    pub fn outside(mut self) -> Surroundings {
        self.loops.pop();
        self
    }

    /// The scope in which `condition` is known to be `truth`.
    pub fn assuming(&self, tables: &Tables, condition: ExprId, truth: bool) -> Surroundings {
        let (mut inner, depth) = (self.clone(), self.loops.len());
        let (mut pending, mut budget) = (vec![(condition, truth)], 4 * MOST_CONDITIONS);
        while let Some((id, truth)) = pending.pop() {
            budget = budget.saturating_sub(1);
            match tables[id] {
                _ if budget == 0 || inner.conditions.len() >= MOST_CONDITIONS => inner.obscured = Some(depth),
                Expr::NonNegative(ref index) if !index.reads_data() => {
                    inner.conditions.push((depth, if truth { index.clone() } else { -index - 1 }))
                }
                Expr::Unary(UnaryOp::Not, a) => pending.push((a, !truth)),
                Expr::Binary(op @ (BinaryOp::And | BinaryOp::Or), a, b) if truth == (op == BinaryOp::And) => {
                    pending.extend([(b, truth), (a, truth)])
                }
                _ => inner.obscured = Some(depth),
            }
        }
        inner
    }

    /// Every expression that `roots` use, operands first, with what is known wherever it is evaluated.
    pub fn of_expressions(&self, tables: &Tables, roots: &[ExprId]) -> Vec<(ExprId, Surroundings)> {
        let mut scopes: FxHashMap<ExprId, Surroundings> = roots.iter().map(|&root| (root, self.clone())).collect();
        let mut result = Vec::new();
        for id in tables.reachable(roots.iter().copied()).into_iter().rev() {
            let own = scopes.remove(&id).unwrap_or_default();
            for (position, operand) in tables[id].operands().into_iter().enumerate() {
                let scope = match tables[id] {
                    Expr::Branch(condition, ..) if position > 0 => own.assuming(tables, condition, position == 1),
                    _ => own.clone(),
                };
                scopes.entry(operand).and_modify(|known| known.meet(&scope)).or_insert(scope);
            }
            result.push((id, own));
        }
        result.reverse();
        result
    }

    /// Keeps what `other`, a scope in the same loops, also knows.
    fn meet(&mut self, other: &Surroundings) {
        self.obscured = self.obscured.max(other.obscured);
        if self.conditions != other.conditions {
            self.obscured = Some(self.loops.len());
            self.conditions.retain(|condition| other.conditions.contains(condition));
        }
    }

    /// Integers that are at least zero here.
    pub fn facts(&self) -> impl Iterator<Item = Int> + '_ {
        let ranges = self.loops.iter().flat_map(|each| [Int::from(each.var) - &each.begin, &each.end - each.var - 1]);
        ranges.filter(|fact| !fact.reads_data()).chain(self.conditions.iter().map(|(_, condition)| condition.clone()))
    }

    /// The ranges of the loops.
    pub fn ranges(&self) -> Ranges {
        let mut ranges = Ranges::default();
        self.loops
            .iter()
            .filter(|each| !each.reads_data())
            .for_each(|each| ranges.declare(each.var, &each.begin, &each.end));
        ranges
    }

    /// Whether `value >= 0` can be proved here.
    pub fn proves(&self, value: &Int) -> bool {
        // The claim comes last, since only the last few minima and maxima are split into their cases.
        self.ranges().non_negative(value)
            || !System { non_negative: self.facts().chain([-value - 1]).collect(), zero: Vec::new() }.may_hold()
    }
}
