//! A perfect nest taken apart, so that reordering its loops is reordering a list.

use crate::{Loop, Stmt};

/// Loops of which each holds only the next, and what the last one holds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Band {
    /// The loops, outermost first, with empty bodies.
    pub loops: Vec<Loop>,
    pub body: Vec<Stmt>,
}

impl Band {
    /// Takes loops off `body` for as long as it is one loop that `accept` accepts.
    pub fn peel(mut body: Vec<Stmt>, mut accept: impl FnMut(&Loop) -> bool) -> Band {
        let mut loops = Vec::new();
        while matches!(&body[..], [Stmt::For(each)] if accept(each)) {
            if let Some(Stmt::For(mut each)) = body.pop() {
                body = std::mem::take(&mut each.body);
                loops.push(each);
            }
        }
        Band { loops, body }
    }

    /// Puts the nest back together.
    pub fn wrap(self) -> Vec<Stmt> {
        self.loops.into_iter().rev().fold(self.body, |body, each| vec![Stmt::For(Loop { body, ..each })])
    }
}
