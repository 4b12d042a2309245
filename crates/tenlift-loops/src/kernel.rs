//! A kernel: loop nests over parameters, which is what is scheduled and compiled.

use std::collections::BTreeSet;

use tenlift_core::int::Atom;
use tenlift_core::{Symbol, Var};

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
    /// The symbols that the kernel uses, in the order in which it takes their values.
    pub fn sizes(&self) -> Vec<Symbol> {
        let exprs = self.tables.reachable(Stmt::walk(&self.body).flat_map(Stmt::exprs));
        let ints = (self.tables.buffers.values().flat_map(|buffer| buffer.shape.iter().chain(&buffer.strides)))
            .chain(Stmt::walk(&self.body).flat_map(Stmt::ints))
            .chain(exprs.iter().flat_map(|&id| self.tables[id].ints()));
        let mut symbols = BTreeSet::new();
        for int in ints {
            int.visit(|atom| {
                if let Atom::Symbol(symbol) = atom {
                    symbols.insert(symbol.clone());
                }
            });
        }
        symbols.into_iter().collect()
    }

    /// The loop over `var`.
    pub fn find_loop(&self, var: Var) -> Option<&Loop> {
        Stmt::walk(&self.body).find_map(|stmt| match stmt {
            Stmt::For(each) if each.var == var => Some(each),
            _ => None,
        })
    }
}
