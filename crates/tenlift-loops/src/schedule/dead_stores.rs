//! `remove_dead_stores`: stores that nothing reads go, with the loops that they leave empty.

use tenlift_core::{Result, ensure};

use super::Schedule;
use crate::analysis::{Pair, Site, Sites};
use crate::{BufferId, Stmt};

impl Schedule {
    /// Removes each store to `buffer` whose elements are never read, and the buffer itself if that is all of them.
    pub fn remove_dead_stores(&mut self, buffer: BufferId) -> Result<()> {
        let name = self.buffer_name(buffer).to_owned();
        self.attempt("remove_dead_stores", &[buffer.into()], |draft| {
            draft.forget_freedom();
            draft.require_local(buffer)?;
            let sites = Sites::of(&draft.kernel);
            let mut dead: Vec<&Site> =
                sites.to(buffer).filter(|site| site.writes() && site.indices.is_some()).collect();
            // What only a dead store reads is dead too, so stores are taken to be dead until a live statement reads them.
            loop {
                let is_live = |read: &&Site| read.reads() && dead.iter().all(|store| store.path != read.path);
                let (reads, count): (Vec<&Site>, _) = (sites.to(buffer).filter(is_live).collect(), dead.len());
                let meets =
                    |store, read: &Site| Pair::new(&draft.kernel.tables, store, read, read.declared).may_occur();
                dead.retain(|store| !reads.iter().any(|read| meets(store, read)));
                if dead.len() == count {
                    break;
                }
            }
            ensure!(!dead.is_empty(), Schedule, "every store to `{name}` can be read");
            prune(&mut draft.kernel.body, &[], &mut 0, &dead);
            draft.complete.remove(&buffer);
            if Sites::of(&draft.kernel).to(buffer).next().is_none() {
                draft.undeclare(buffer);
            }
            Ok(())
        })
    }
}

fn prune(block: &mut Vec<Stmt>, outer: &[usize], position: &mut usize, dead: &[&Site]) {
    block.retain_mut(|stmt| {
        let path = [outer, &[*position]].concat();
        *position += 1;
        if !dead.iter().any(|site| site.path.starts_with(&path)) {
            return true;
        }
        let mut child = 0;
        stmt.blocks_mut().for_each(|inner| prune(inner, &path, &mut child, dead));
        stmt.children().any(|child| !matches!(child, Stmt::Declare(_)))
    });
}
