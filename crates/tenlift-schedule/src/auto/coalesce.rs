//! Making one loop of two wherever every address runs straight on from the end of the inner one.

use tenlift_core::Int;
use tenlift_loops::rewrite::Band;
use tenlift_loops::{Expr, Loop, Stmt};

use super::Scheduler;

impl Scheduler<'_> {
    pub(super) fn coalesce(&mut self, block: Vec<Stmt>) -> Vec<Stmt> {
        let each = |stmt| match stmt {
            Stmt::For(each) if !self.roles.ordered.contains(&each.var) => self.coalesce_nest(each),
            other => vec![other],
        };
        block.into_iter().flat_map(each).collect()
    }

    fn coalesce_nest(&mut self, each: Loop) -> Vec<Stmt> {
        let Band { loops, body } = self.peel(each);
        let mut body = self.coalesce(body);
        let ints = if loops.len() > 1 { self.addresses(&body) } else { Vec::new() };
        let fixed = |one: &Loop| loops.iter().all(|each| !one.end.uses(each.var) && !each.end.uses(one.var));
        let continues = |outer: &Loop, inner: &Loop| {
            fixed(outer)
                && fixed(inner)
                && ints.iter().all(|int| match (int.linear_in(outer.var), int.linear_in(inner.var)) {
                    (Some((long, _)), Some((short, _))) => long == short * inner.extent(),
                    _ => false,
                })
        };
        let groups: Vec<&[Loop]> = loops.chunk_by(continues).collect();
        for group in groups.into_iter().rev() {
            body = vec![Stmt::For(self.flatten(Band { loops: group.to_vec(), body }))];
        }
        self.simplified(body)
    }

    /// The offset of each access in `block`, and every other integer that it computes.
    pub(super) fn addresses(&self, block: &[Stmt]) -> Vec<Int> {
        let mut ints = Vec::new();
        for id in self.tables.reachable(Stmt::walk(block).flat_map(Stmt::exprs)) {
            match &self.tables[id] {
                Expr::Load(buffer, indices) => ints.push(self.offset(*buffer, indices)),
                other => ints.extend_from_slice(other.ints()),
            }
        }
        for stmt in Stmt::walk(block) {
            match stmt {
                Stmt::Store { buffer, indices, .. } => ints.push(self.offset(*buffer, indices)),
                other => ints.extend(other.ints().into_iter().cloned()),
            }
        }
        ints
    }
}
