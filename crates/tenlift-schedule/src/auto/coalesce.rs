//! Makes one loop of two wherever every address runs straight on from the end of the inner one, so that short rows do
//! not each end in a part of a vector.
//!
//! ```text
//! for i in 0..100                  ->     for i_j in 0..300
//!   for j in 0..3                           y[i_j // 3, i_j % 3] = -x[i_j // 3, i_j % 3]
//!     y[i, j] = -x[i, j]
//! ```

use tenlift_core::{Int, IntParts, Result, Var};
use tenlift_loops::{Expr, Freedom, Stmt};

use super::{Scheduler, outermost};

impl Scheduler<'_> {
    pub(super) fn coalesce(&mut self, loops: Vec<Var>) -> Result<()> {
        for var in loops {
            if self.get(var).freedom == Freedom::Unknown {
                continue;
            }
            let band = self.band(var);
            self.coalesce(outermost(self.body(&band)))?;
            let addresses = if band.len() > 1 { self.addresses(self.body(&band)) } else { Vec::new() };
            let bounds = |a: Var, b: Var| self.get(b).is_bounded_by(self.tables(), a);
            let is_inner_bound =
                |one: Var| Stmt::loops(self.body(&band)).any(|it| it.is_bounded_by(self.tables(), one));
            let is_fixed =
                |one: Var| band.iter().all(|&other| !bounds(one, other) && !bounds(other, one)) && !is_inner_bound(one);
            let continues = |&outer: &Var, &inner: &Var| {
                is_fixed(outer)
                    && is_fixed(inner)
                    && addresses.iter().all(|address| match (address.linear_in(outer), address.linear_in(inner)) {
                        (Some((long, _)), Some((short, _))) => long == short * self.get(inner).extent(),
                        _ => false,
                    })
            };
            let groups: Vec<&[Var]> = band.chunk_by(continues).filter(|group| group.len() > 1).collect();
            for group in groups {
                self.flatten(group)?;
            }
        }
        Ok(())
    }

    /// The offset of each access in `block`, and every other integer that it computes.
    pub(super) fn addresses(&self, block: &[Stmt]) -> Vec<Int> {
        let mut ints = Vec::new();
        for id in self.tables().reachable(Stmt::walk(block).flat_map(Stmt::exprs)) {
            match &self.tables()[id] {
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
