//! Every place at which a kernel touches a buffer.

use rustc_hash::FxHashMap;
use tenlift_core::Var;

use super::Surroundings;
use crate::{BufferId, Expr, Indices, Kernel, ReduceOp, Stmt, Tables};

/// What an access does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Touch {
    Read,
    Write,
    /// Both, in a way that commutes with others of the same operation.
    Reduce(ReduceOp),
}

/// One access.
#[derive(Clone, Debug)]
pub(crate) struct Site {
    pub buffer: BufferId,
    /// `None` for a host call, which touches every element.
    pub indices: Option<Indices>,
    pub touch: Touch,
    pub scope: Surroundings,
    /// The position of its statement among the children of each statement around it.
    pub path: Vec<usize>,
    /// The number of loops around the buffer's declaration. Each of their iterations has a buffer of its own.
    pub declared: usize,
}

impl Site {
    pub fn reads(&self) -> bool {
        self.touch != Touch::Write
    }

    pub fn writes(&self) -> bool {
        self.touch != Touch::Read
    }

    /// Whether this is in the body of the loop over `var`.
    pub fn is_inside(&self, var: Var) -> bool {
        self.scope.loops.iter().any(|each| each.var == var)
    }
}

/// The accesses of a kernel in the order in which they are written, and the scope inside each loop.
#[derive(Default)]
pub(crate) struct Sites {
    pub all: Vec<Site>,
    pub scopes: FxHashMap<Var, Surroundings>,
    /// For each loop, the position in a path of the choice among its children.
    pub nesting: FxHashMap<Var, usize>,
    declared: FxHashMap<BufferId, usize>,
}

impl Sites {
    pub fn of(kernel: &Kernel) -> Sites {
        let mut sites = Sites::default();
        sites.block(&kernel.tables, &kernel.body, &Surroundings::default(), &[], 0);
        sites
    }

    /// The accesses to `buffer`.
    pub fn to(&self, buffer: BufferId) -> impl Iterator<Item = &Site> + Clone {
        self.all.iter().filter(move |site| site.buffer == buffer)
    }

    /// The number of loops around the loop over `var`.
    pub fn depth(&self, var: Var) -> usize {
        self.scopes[&var].loops.len() - 1
    }

    /// The accesses in the loop over `var` to buffers that its iterations share.
    pub fn shared_in(&self, var: Var) -> impl Iterator<Item = &Site> + Clone {
        let depth = self.depth(var);
        self.all.iter().filter(move |site| site.is_inside(var) && site.declared <= depth)
    }

    fn block(&mut self, tables: &Tables, block: &[Stmt], scope: &Surroundings, outer: &[usize], first: usize) {
        for (position, stmt) in block.iter().enumerate() {
            let path = [outer, &[first + position]].concat();
            let mut add = |buffer, indices: Option<&Indices>, touch, scope: Surroundings| {
                let declared = self.declared.get(&buffer).copied().unwrap_or(0);
                self.all.push(Site { buffer, indices: indices.cloned(), touch, scope, path: path.clone(), declared });
            };
            for (id, scope) in scope.of_expressions(tables, &stmt.exprs()) {
                if let Expr::Load(buffer, indices) = &tables[id] {
                    add(*buffer, Some(indices), Touch::Read, scope);
                }
            }
            match stmt {
                Stmt::Store { buffer, indices, reduce, .. } => {
                    add(*buffer, Some(indices), reduce.map_or(Touch::Write, Touch::Reduce), scope.clone())
                }
                Stmt::Call { inputs, outputs, .. } => {
                    inputs.iter().for_each(|&input| add(input, None, Touch::Read, scope.clone()));
                    outputs.iter().for_each(|&output| add(output, None, Touch::Write, scope.clone()));
                }
                Stmt::For(each) => {
                    let inner = scope.inside(each);
                    self.block(tables, &each.body, &inner, &path, 0);
                    self.scopes.insert(each.var, inner);
                    self.nesting.insert(each.var, path.len());
                }
                Stmt::If { condition, then, otherwise } => {
                    self.block(tables, then, &scope.assuming(tables, *condition, true), &path, 0);
                    self.block(tables, otherwise, &scope.assuming(tables, *condition, false), &path, then.len());
                }
                Stmt::Declare(local) => _ = self.declared.insert(*local, scope.loops.len()),
                Stmt::Prefetch(..) => {}
            }
        }
    }
}
