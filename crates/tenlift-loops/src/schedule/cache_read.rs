//! `cache_read`: each iteration of a loop copies what it reads of a buffer to a dense local, and reads that.

use tenlift_core::{Result, Var, ensure};

use super::{Schedule, axis_name};
use crate::analysis::{Sites, Window};
use crate::band::Band;
use crate::{BufferId, Stmt};

impl Schedule {
    /// Copies the part of `buffer` that an iteration of the loop over `var` reads. Gives the copy.
    pub fn cache_read(&mut self, buffer: BufferId, var: Var) -> Result<BufferId> {
        let (name, place) = (self.buffer_name(buffer).to_owned(), self.name(var).to_owned());
        self.attempt("cache_read", &[buffer.into(), var.into()], |draft| {
            draft.forget_freedom();
            let (mut each, sites) = (draft.get(var)?.clone(), Sites::of(&draft.kernel));
            let reads = draft.uses_in(&sites, buffer, var)?;
            ensure!(reads.iter().all(|site| !site.writes()), Schedule, "`{place}` writes `{name}`: use cache_write");

            let (tables, scope) = (&mut draft.kernel.tables, &sites.scopes[&var]);
            let window = Window::around(&tables[buffer], scope, &reads);
            let cache = tables.buffers.push(window.buffer(format!("{name}_cache"), &tables[buffer]));
            // The box can hold elements that are never read, and those may be copied only if they have been written.
            let is_written = sites.to(buffer).all(|site| !site.writes() || site.path[0] < reads[0].path[0]);
            let fill = if is_written && draft.complete.contains(&buffer) {
                let rank = tables[buffer].shape.len();
                let (loops, indices) = window.loops(tables, scope, |axis| format!("{name}_{}", axis_name(axis, rank)));
                let copy = Stmt::store(cache, window.rebase(&indices), tables.load(buffer, indices));
                Band { loops, body: vec![copy] }.wrap()
            } else {
                draft.copies(scope, &reads, |tables, at| {
                    Stmt::store(cache, window.rebase(at), tables.load(buffer, at.clone()))
                })?
            };
            draft.move_accesses(&mut each.body, buffer, cache, &window)?;
            each.body = [vec![Stmt::Declare(cache)], fill, each.body].concat();
            draft.replace(var, [Stmt::For(each)]);
            Ok(cache)
        })
    }
}
