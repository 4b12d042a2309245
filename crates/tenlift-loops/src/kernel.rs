//! A kernel: loop nests over parameters, which is what is scheduled and compiled.

use std::collections::BTreeSet;

use tenlift_core::{Int, IntParts, Symbol, Var};

use crate::print::Names;
use crate::{BufferId, Loop, Stmt, Tables};

/// Loop nests over buffers. A parameter that is written overlaps no other.
#[derive(Clone, Debug, Default)]
pub struct Kernel {
    /// The name in dumps and profiles.
    pub name: String,
    pub tables: Tables,
    /// The buffers that the caller supplies. Any other is a local, and is declared in `body`.
    pub parameters: Vec<BufferId>,
    pub body: Vec<Stmt>,
}

impl Kernel {
    /// Every size, stride, bound and index.
    pub(crate) fn ints(&self) -> impl Iterator<Item = &Int> {
        let exprs = self.tables.reachable(Stmt::walk(&self.body).flat_map(Stmt::exprs));
        (self.tables.buffers.values().flat_map(|buffer| buffer.shape.iter().chain(&buffer.strides)))
            .chain(Stmt::walk(&self.body).flat_map(Stmt::ints))
            .chain(exprs.into_iter().flat_map(|id| self.tables[id].ints()))
    }

    /// The symbols that the kernel uses, in the order in which it takes their values.
    pub fn sizes(&self) -> Vec<Symbol> {
        self.ints().flat_map(Int::symbols).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The loop over `var`.
    pub fn find_loop(&self, var: Var) -> Option<&Loop> {
        Stmt::loops(&self.body).find(|each| each.var == var)
    }

    /// Gives each loop and buffer that is not in `old` a name of its own, so that messages agree with the text.
    pub fn settle_names(&mut self, old: &Tables) {
        let mut vars: Vec<Var> = Stmt::loops(&self.body).map(|each| each.var).collect();
        let mut buffers = self.buffers();
        let mut names = Names::default();
        self.sizes().iter().for_each(|symbol| names.reserve(symbol.name()));
        let tables = &mut self.tables;
        let new_vars: Vec<_> = vars.extract_if(.., |var| var.0 as usize >= old.var_count()).collect();
        let new_buffers: Vec<_> = buffers.extract_if(.., |buffer| !old.buffers.is_valid(*buffer)).collect();
        vars.into_iter().for_each(|var| names.reserve(tables.var_name(var)));
        buffers.into_iter().for_each(|buffer| names.reserve(&tables[buffer].name));
        for buffer in new_buffers {
            tables.buffers[buffer].name = names.buffer(buffer, &tables[buffer].name);
        }
        for var in new_vars {
            tables.rename(var, names.var(var, tables.var_name(var)));
        }
    }

    /// The parameters, and then the locals.
    pub(crate) fn buffers(&self) -> Vec<BufferId> {
        self.parameters.iter().copied().chain(Stmt::walk(&self.body).filter_map(Stmt::declared)).collect()
    }
}
