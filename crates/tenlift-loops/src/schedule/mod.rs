//! The checked scheduling primitives, a file each.
//!
//! A primitive works on a draft, and the draft is kept only if it passes every check, so a refusal changes nothing.
//! Each primitive proves that its own rewrite keeps the results. What a loop's kind or a local in registers claims is
//! proved again after every step, so no primitive needs to know what the others rely on.
//!
//! If the program that a schedule starts from stays in bounds and reads only what it has written, so does every
//! kernel that can be made of it.

mod cache_read;
mod cache_write;
mod compute_at;
mod dead_stores;
mod distribute;
mod flatten;
mod fuse;
mod inline;
mod kinds;
mod producer;
mod registers;
mod reorder;
mod rfactor;
mod shrink;
mod simplify;
mod slice;
mod split;
mod start;
mod tile;

use rustc_hash::FxHashSet;
use tenlift_core::{Result, Var, ensure, error};

pub use split::Tail;

use crate::analysis::Sites;
use crate::print::Names;
use crate::{BufferId, Kernel, Loop, LoopKind, Stmt, Tables};

/// The deepest that loops may be nested. Analyses and back ends recurse over nesting.
const MOST_DEPTH: usize = 64;

/// A kernel that changes only in ways that keep its results, up to the order within a reduction.
#[derive(Clone, Debug)]
pub struct Schedule {
    kernel: Kernel,
    /// Buffers in which every element holds something once the last outermost statement that writes them is done.
    complete: FxHashSet<BufferId>,
    steps: Vec<String>,
}

impl Schedule {
    /// The kernel as it stands. Its parameters are the program's inputs, its constants, and then its outputs.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// The primitives that have been applied, in order.
    pub fn steps(&self) -> &[String] {
        &self.steps
    }

    /// The loops around the last store to `buffer`, outermost first.
    pub fn loops(&self, buffer: BufferId) -> Result<Vec<Var>> {
        let sites = Sites::of(&self.kernel);
        let store = sites.to(buffer).filter(|site| site.writes()).last();
        let store = store.ok_or_else(|| error!(Schedule, "nothing stores to `{}`", self.buffer_name(buffer)))?;
        Ok(store.scope.loops.iter().map(|each| each.var).collect())
    }

    /// The loop that has this name in the kernel's text.
    pub fn find_loop(&self, name: &str) -> Result<Var> {
        let found = all_loops(&self.kernel.body).find(|each| self.name(each.var) == name);
        found.map(|each| each.var).ok_or_else(|| error!(Schedule, "there is no loop named `{name}`"))
    }

    /// The buffer that has this name in the kernel's text.
    pub fn find_buffer(&self, name: &str) -> Result<BufferId> {
        let found = self.buffers().into_iter().find(|&buffer| self.buffer_name(buffer) == name);
        found.ok_or_else(|| error!(Schedule, "there is no buffer named `{name}`"))
    }

    /// Keeps what `change` does, if it succeeds and every claim still holds.
    fn attempt<T>(&mut self, step: String, change: impl FnOnce(&mut Schedule) -> Result<T>) -> Result<T> {
        let mut draft = self.clone();
        let outcome = change(&mut draft).and_then(|result| {
            draft.settle_names(&self.kernel.tables);
            draft.check().map(|()| result)
        });
        let result = outcome.map_err(|reason| error!(Schedule, "{step} is refused: {reason}"))?;
        draft.steps.push(step);
        *self = draft;
        Ok(result)
    }

    fn check(&self) -> Result<()> {
        self.kernel.verify_body()?;
        let sites = Sites::of(&self.kernel);
        let fits = sites.scopes.values().all(|scope| scope.loops.len() <= MOST_DEPTH);
        ensure!(fits, Schedule, "loops would be nested more than {MOST_DEPTH} deep");
        self.check_kinds(&sites)?;
        self.check_registers(&sites)
    }

    /// Gives each loop and buffer that is not in `old` a name of its own, so that messages agree with the text.
    fn settle_names(&mut self, old: &Tables) {
        let mut vars: Vec<Var> = all_loops(&self.kernel.body).map(|each| each.var).collect();
        let mut buffers = self.buffers();
        let mut names = Names::default();
        self.kernel.sizes().iter().for_each(|symbol| names.reserve(symbol.name()));
        let tables = &mut self.kernel.tables;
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

    fn buffers(&self) -> Vec<BufferId> {
        let declared = |stmt: &Stmt| if let Stmt::Declare(local) = stmt { Some(*local) } else { None };
        self.kernel.parameters.iter().copied().chain(Stmt::walk(&self.kernel.body).filter_map(declared)).collect()
    }

    fn name(&self, var: Var) -> &str {
        if (var.0 as usize) < self.kernel.tables.var_count() { self.kernel.tables.var_name(var) } else { "?" }
    }

    fn names(&self, vars: &[Var]) -> String {
        vars.iter().map(|&var| self.name(var)).collect::<Vec<_>>().join(", ")
    }

    fn buffer_name(&self, buffer: BufferId) -> &str {
        self.kernel.tables.buffers.get(buffer).map_or("?", |buffer| &buffer.name)
    }

    /// A copy of the loop over `var`.
    fn get(&self, var: Var) -> Result<Loop> {
        self.kernel.find_loop(var).cloned().ok_or_else(|| error!(Schedule, "the loop `{}` is gone", self.name(var)))
    }

    /// As [`Schedule::get`], for a loop that is to be taken apart, which would lose its kind.
    fn get_serial(&self, var: Var) -> Result<Loop> {
        let each = self.get(var)?;
        ensure!(each.kind == LoopKind::Serial, Schedule, "`{}` is no longer a plain loop", self.name(var));
        Ok(each)
    }

    /// Checks that `buffer` is declared in the kernel.
    fn require_local(&self, buffer: BufferId) -> Result<()> {
        let name = self.buffer_name(buffer);
        ensure!(!self.kernel.parameters.contains(&buffer), Schedule, "`{name}` is the caller's memory");
        ensure!(self.buffers().contains(&buffer), Schedule, "the buffer `{name}` is gone");
        Ok(())
    }

    /// Puts `new` in the place of the loop over `var`.
    fn replace(&mut self, var: Var, new: impl IntoIterator<Item = Stmt>) {
        if let Some((block, position)) = locate(&mut self.kernel.body, &|stmt| is_loop(stmt, var)) {
            block.splice(position..=position, new);
        }
    }

    fn undeclare(&mut self, buffer: BufferId) {
        self.complete.remove(&buffer);
        if let Some((block, position)) = locate(&mut self.kernel.body, &|stmt| *stmt == Stmt::Declare(buffer)) {
            block.remove(position);
        }
    }
}

fn is_loop(stmt: &Stmt, var: Var) -> bool {
    matches!(stmt, Stmt::For(each) if each.var == var)
}

fn all_loops(block: &[Stmt]) -> impl Iterator<Item = &Loop> {
    Stmt::walk(block).filter_map(|stmt| if let Stmt::For(each) = stmt { Some(each) } else { None })
}

/// The block that holds a statement that passes `test`, and its position there.
fn locate<'a>(block: &'a mut Vec<Stmt>, test: &dyn Fn(&Stmt) -> bool) -> Option<(&'a mut Vec<Stmt>, usize)> {
    match block.iter().position(test) {
        Some(position) => Some((block, position)),
        None => block.iter_mut().flat_map(Stmt::blocks_mut).find_map(|inner| locate(inner, test)),
    }
}

/// The name of the loop over `axis` of `rank`: `i` and `j` where those are enough.
fn axis_name(axis: usize, rank: usize) -> String {
    if rank <= 2 { ["i", "j"][axis].into() } else { format!("i{axis}") }
}
