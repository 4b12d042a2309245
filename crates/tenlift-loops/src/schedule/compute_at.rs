//! `compute_at`: each iteration of a loop computes the part of a buffer that it reads.

use tenlift_core::{Result, Var, ensure};

use super::Schedule;
use crate::analysis::{Sites, Window};
use crate::band::Band;
use crate::indices::substitute;
use crate::{BufferId, Stmt};

impl Schedule {
    /// Moves the nest of `buffer` to the start of the loop over `var`, and shrinks the buffer to what one iteration
    /// reads. Elements that several iterations read are computed in each.
    pub fn compute_at(&mut self, buffer: BufferId, var: Var) -> Result<()> {
        let (name, place) = (self.buffer_name(buffer).to_owned(), self.name(var).to_owned());
        self.attempt("compute_at", &[buffer.into(), var.into()], |draft| {
            draft.forget_freedom();
            let mut each = draft.get(var)?.clone();
            let mut producer = draft.take_producer(buffer)?;
            let sites = Sites::of(&draft.kernel);
            let reads: Vec<_> = sites.to(buffer).collect();
            ensure!(
                reads.iter().any(|site| site.is_inside(var)),
                Schedule,
                "`{place}` is not around a use of `{name}`"
            );
            ensure!(reads.iter().all(|site| site.is_inside(var)), Schedule, "`{name}` is also read outside `{place}`");

            let (tables, scope) = (&mut draft.kernel.tables, &sites.scopes[&var]);
            let window = Window::around(&tables[buffer], scope, &reads);
            let names: Vec<String> = producer.axes.iter().map(|&axis| tables.var_name(axis).into()).collect();
            let (loops, indices) = window.loops(tables, scope, |axis| names[axis].clone());
            substitute(tables, &mut producer.body, &producer.axes.into_iter().zip(indices).collect::<Vec<_>>());
            each.body.splice(0..0, Band { loops, body: producer.body }.wrap());
            draft.narrow(buffer, &window, &mut each.body)?;
            draft.replace(var, [Stmt::For(each)]);
            Ok(())
        })
    }
}
