//! The very elements that one access touches in an iteration of a loop, as a nest that visits them.

use tenlift_core::{Int, IntParts};

use super::{Site, Surroundings};
use crate::band::Band;
use crate::indices::duplicate;
use crate::{BinaryOp, Expr, Freedom, Indices, Loop, LoopKind, Stmt, Tables};

/// Loops and conditions under which `indices` take the values that they take at a site, and no others.
#[derive(PartialEq)]
pub(crate) struct Footprint {
    pub indices: Indices,
    pub loops: Vec<Loop>,
    conditions: Vec<Int>,
}

impl Footprint {
    /// That of `site` in one iteration of the loops of `scope`, which are its outermost. `None` if it depends on data.
    pub fn of(site: &Site, scope: &Surroundings) -> Option<Footprint> {
        let depth = scope.loops.len();
        let indices = site.indices.clone().filter(|indices| indices.iter().all(|index| !index.reads_data()))?;
        if site.scope.obscured >= Some(depth) {
            return None;
        }
        let inner = site.scope.conditions.iter().filter(|(at, _)| *at >= depth);
        let mut conditions: Vec<Int> = inner.map(|(_, condition)| condition.clone()).collect();
        let mut loops: Vec<Loop> = Vec::new();
        for each in site.scope.loops[depth..].iter().rev() {
            // A loop that only repeats the access is left out, if the access runs in its first iteration or in none.
            let bounds = loops.iter().flat_map(|kept| [&kept.begin, &kept.end]);
            let at_first: Vec<Int> = conditions.iter().map(|condition| condition.with(each.var, &each.begin)).collect();
            let only_repeats = !indices.iter().chain(bounds).any(|int| int.uses(each.var))
                && at_first.iter().zip(&conditions).all(|(first, any)| first == any || site.scope.proves(first));
            if only_repeats {
                conditions = at_first;
                conditions.push(each.extent() - 1);
            } else {
                loops.insert(0, Loop { kind: LoopKind::Serial, freedom: Freedom::Unknown, ..each.clone() });
            }
        }
        let inside = loops.iter().fold(scope.clone(), |scope, each| scope.inside(each));
        conditions.retain(|condition| !inside.proves(condition));
        Some(Footprint { indices, loops, conditions })
    }

    /// `stmt`, run at each element, in loops with variables of their own.
    pub fn nest(&self, tables: &mut Tables, stmt: Stmt) -> Vec<Stmt> {
        let tests: Vec<_> = self.conditions.iter().map(|test| tables.intern(Expr::NonNegative(test.clone()))).collect();
        let body = match tests.into_iter().reduce(|a, b| tables.intern(Expr::Binary(BinaryOp::And, a, b))) {
            Some(condition) => Stmt::If { condition, then: vec![stmt], otherwise: Vec::new() },
            None => stmt,
        };
        duplicate(tables, &Band { loops: self.loops.clone(), body: vec![body] }.wrap())
    }
}
