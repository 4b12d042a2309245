//! How much of a scheduled kernel threads can share, for profiles.

use rustc_hash::FxHashMap;
use tenlift_core::int::Atom;
use tenlift_core::{DType, Int, IntParts, Target, Var};
use tenlift_loops::{Expr, Kernel, LoopKind, Stmt};

use super::cost::own_cost;

/// A part of a kernel that threads finish before they go on.
#[derive(Clone, Copy, Debug)]
pub struct Phase {
    /// Its estimated instructions.
    pub cost: f64,
    /// The pieces that it can be handed out in.
    pub tasks: u64,
}

/// The phases of `kernel`. `size` gives the value of a symbolic size.
pub fn phases(kernel: &Kernel, target: &Target, size: &dyn Fn(&Int) -> i64) -> Vec<Phase> {
    let mut walk = Walk { kernel, lanes: target.lanes(DType::F32) as f64, size, middles: FxHashMap::default() };
    walk.block(&kernel.body)
}

struct Walk<'a> {
    kernel: &'a Kernel,
    lanes: f64,
    size: &'a dyn Fn(&Int) -> i64,
    /// The middle iteration of a loop stands for all.
    middles: FxHashMap<Var, i64>,
}

impl Walk<'_> {
    fn value(&self, int: &Int) -> i64 {
        let mut atom = |atom: &Atom| match atom {
            Atom::Var(var) => self.middles.get(var).copied(),
            Atom::Symbol(_) => Some((self.size)(&atom.clone().into())),
            _ => Some(0),
        };
        int.evaluate(&mut atom).unwrap_or(0)
    }

    fn block(&mut self, block: &[Stmt]) -> Vec<Phase> {
        let mut phases = Vec::new();
        for stmt in block {
            match stmt {
                Stmt::For(each) => {
                    let count = self.value(&each.extent()).max(0);
                    self.middles.insert(each.var, self.value(&each.begin) + count / 2);
                    let body: f64 = self.block(&each.body).iter().map(|phase| phase.cost).sum();
                    let (runs, tasks) = match &each.kind {
                        LoopKind::Vector(_) => ((count as f64 / self.lanes).ceil(), 1),
                        LoopKind::Parallel { grain } => (count as f64, count / self.value(grain).max(1)),
                        _ => (count as f64, 1),
                    };
                    phases.push(Phase { cost: runs * body, tasks: tasks.max(1) as u64 });
                }
                Stmt::If { condition, then, otherwise } => {
                    let fails = matches!(&self.kernel.tables[*condition], Expr::NonNegative(it) if self.value(it) < 0);
                    phases.extend(self.block(if fails { otherwise } else { then }));
                }
                _ => phases.push(Phase { cost: own_cost(&self.kernel.tables, stmt) as f64, tasks: 1 }),
            }
        }
        phases
    }
}
