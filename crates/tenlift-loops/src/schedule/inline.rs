//! `inline`: each load of a buffer becomes the expression that the buffer was filled with.

use tenlift_core::int::Atom;
use tenlift_core::{Int, IntParts, Result, bail};

use super::Schedule;
use crate::{BufferId, Expr, Stmt};

impl Schedule {
    /// Computes the elements of `buffer` where they are used, and removes it.
    pub fn inline(&mut self, buffer: BufferId) -> Result<()> {
        let name = self.buffer_name(buffer).to_owned();
        self.attempt("inline", &[buffer.into()], |draft| {
            draft.forget_freedom();
            let producer = draft.take_producer(buffer)?;
            let [Stmt::Store { reduce: None, value, .. }] = producer.body[..] else {
                bail!(Schedule, "an element of `{name}` takes more than one expression: use compute_at")
            };
            let kernel = &mut draft.kernel;
            Stmt::rewrite(&mut kernel.body, &mut kernel.tables, &mut Int::clone, &mut |tables, expr| {
                let Expr::Load(loaded, indices) = expr else { return None };
                let mut at = |atom: &Atom| {
                    producer.axes.iter().position(|&var| *atom == Atom::Var(var)).map(|axis| indices[axis].clone())
                };
                (*loaded == buffer).then(|| {
                    let inlined = tables.rewrite(value, &mut |index| index.substitute(&mut at), &mut |_, _| None);
                    tables.with_checks(inlined, indices)
                })
            });
            Ok(())
        })
    }
}
