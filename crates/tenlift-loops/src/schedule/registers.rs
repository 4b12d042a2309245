//! `keep_in_registers`: a small local becomes a set of variables.

use tenlift_core::int::Atom;
use tenlift_core::{IntParts, Result, ensure};

use super::Schedule;
use crate::analysis::Sites;
use crate::{BufferId, Loop, LoopKind};

/// More elements than this would only be spilled.
const MOST_ELEMENTS: i64 = 64;

impl Schedule {
    /// Keeps `buffer` in registers. Every loop that indexes it must be unrolled in full.
    pub fn keep_in_registers(&mut self, buffer: BufferId) -> Result<()> {
        self.attempt("keep_in_registers", &[buffer.into()], |draft| {
            draft.require_local(buffer)?;
            let local = &mut draft.kernel.tables.buffers[buffer];
            let (name, elements) = (&local.name, local.elements());
            let sizes = local.shape.iter().chain([&elements]);
            let fits = sizes.into_iter().all(|size| size.as_constant().is_some_and(|size| size <= MOST_ELEMENTS));
            ensure!(fits, Schedule, "`{name}` has {elements} elements, and registers hold at most {MOST_ELEMENTS}");
            local.in_registers = true;
            Ok(())
        })
    }

    pub(super) fn check_registers(&self, sites: &Sites) -> Result<()> {
        let tables = &self.kernel.tables;
        for site in sites.all.iter().filter(|site| tables[site.buffer].in_registers) {
            let name = &tables[site.buffer].name;
            ensure!(site.indices.is_some(), Schedule, "a host call needs `{name}` in memory");
            let mut varies = |atom: &Atom| match *atom {
                Atom::Var(var) => !site.scope.loops.iter().any(|each| each.var == var && is_written_out(each)),
                Atom::Symbol(_) | Atom::Data(_) => true,
                Atom::Apply(..) => false,
            };
            for index in site.indices.iter().flatten() {
                let text = tables.text(index);
                ensure!(
                    !index.any(&mut varies),
                    Schedule,
                    "the index `{text}` of `{name}` is not constant after unrolling"
                );
            }
        }
        Ok(())
    }
}

fn is_written_out(each: &Loop) -> bool {
    let bounds = each.begin.as_constant().zip(each.end.as_constant());
    matches!((bounds, &each.kind), (Some((begin, end)), &LoopKind::Unrolled(count)) if end - begin <= count.into())
}
