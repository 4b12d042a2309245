//! The nest that defines a buffer, taken out of the kernel so that it can be run somewhere else.

use tenlift_core::{Int, Result, Var, bail, ensure};

use super::Schedule;
use crate::analysis::{Site, Sites};
use crate::band::Band;
use crate::{BufferId, LoopKind, Stmt};

/// Statements that compute the element at `axes` of a buffer. They give the same wherever they are run later on, and
/// have no other effect.
pub(super) struct Producer {
    pub axes: Vec<Var>,
    pub body: Vec<Stmt>,
}

impl Schedule {
    /// Removes the declaration of `buffer` and the nest that writes it.
    pub(super) fn take_producer(&mut self, buffer: BufferId) -> Result<Producer> {
        self.require_local(buffer)?;
        let (sites, name) = (Sites::of(&self.kernel), self.buffer_name(buffer));
        let shape = &self.kernel.tables[buffer].shape;
        ensure!(sites.to(buffer).all(|site| site.indices.is_some()), Schedule, "a host call takes all of `{name}`");
        let mut positions = sites.to(buffer).filter(|site| site.writes()).map(|site| site.path[0]);
        let is_whole = self.complete.contains(&buffer);
        let Some(position) = positions.next().filter(|&first| is_whole && positions.all(|other| other == first)) else {
            bail!(Schedule, "`{name}` is not computed by one nest of its own")
        };

        let mut sizes = shape.iter();
        let Band { loops, body } = Band::peel(vec![self.kernel.body[position].clone()], |each| {
            each.kind == LoopKind::Serial && each.begin.is(0) && sizes.next() == Some(&each.end)
        });
        let is_own_element = |site: &Site| {
            let mut axes = site.indices.iter().flatten().zip(&loops);
            axes.all(|(index, each)| *index == Int::from(each.var) || each.end.is(1))
        };
        let is_plain =
            loops.len() == shape.len() && sites.to(buffer).filter(|site| site.path[0] == position).all(is_own_element);
        ensure!(is_plain, Schedule, "the loops over the axes of `{name}` have been changed: schedule them afterwards");
        let is_private = |id: BufferId| Stmt::walk(&body).any(|stmt| *stmt == Stmt::Declare(id));
        for site in sites.all.iter().filter(|site| site.path[0] == position && site.buffer != buffer) {
            let other = self.buffer_name(site.buffer);
            let is_steady = sites.to(site.buffer).all(|write| !write.writes() || write.path[0] < position);
            ensure!(
                is_steady || is_private(site.buffer),
                Schedule,
                "`{other}` is written in or after the nest of `{name}`"
            );
        }
        let calls = Stmt::walk(&body).any(|stmt| matches!(stmt, Stmt::Call { .. }));
        ensure!(!calls, Schedule, "the nest of `{name}` calls the host");

        self.kernel.body.remove(position);
        self.undeclare(buffer);
        Ok(Producer { axes: loops.iter().map(|each| each.var).collect(), body })
    }
}
