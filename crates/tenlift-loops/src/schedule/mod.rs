//! The checked scheduling primitives, a file each. They are the only way to reorder the iterations of a kernel, for
//! users and for the automatic schedule alike. `docs/scheduling.md` shows each on a small nest.
//!
//! A primitive works on a draft, and the draft is kept only if it passes every check, so a refusal changes nothing.
//! Each primitive shows that its own rewrite keeps the results, from the [`Freedom`] of its loops or else by analysing
//! dependences. What a loop's kind or a local in registers claims is checked again after every step.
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
mod pack;
mod prefetch;
mod producer;
mod registers;
mod reorder;
mod rfactor;
mod shrink;
mod simplify;
mod slice;
mod specialize;
mod split;
mod start;
mod step;
mod subtotal;
mod tile;
mod widen;

use std::cell::LazyCell;

use rustc_hash::FxHashSet;
use tenlift_core::int::{Atom, Operation, Ranges};
use tenlift_core::{Error, Int, IntParts, Result, Var, bail, ensure, error};

pub use pack::Factor;
pub use split::Tail;

use self::step::Argument;
use crate::analysis::{Sites, Surroundings, size_bound};
use crate::{BufferId, Freedom, Kernel, Loop, Stmt};

/// How much is done at each step besides the rewrite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Care {
    /// Nothing. This is for the automatic schedule, whose steps the tests prove.
    Quick,
    /// Loops and buffers get distinct names, and the step is written down.
    Named,
    /// That, and the step is proved legal.
    Proved,
}

/// A kernel that changes only in ways that keep its results, up to the order within a reduction.
#[derive(Clone, Debug)]
pub struct Schedule {
    kernel: Kernel,
    /// Buffers in which every element holds something once the last outermost statement that writes them is done.
    complete: FxHashSet<BufferId>,
    /// The locals that `pack` made, in which the last axis is filled to its end.
    padded: FxHashSet<BufferId>,
    care: Care,
    steps: Vec<String>,
}

impl Schedule {
    /// The kernel as it stands. Its parameters are the program's inputs, its constants, and then its outputs.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// The kernel, and the primitives that were applied to it.
    pub fn finish(self) -> (Kernel, Vec<String>) {
        (self.kernel, self.steps)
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
        let found = Stmt::loops(&self.kernel.body).find(|each| self.name(each.var) == name);
        found.map(|each| each.var).ok_or_else(|| error!(Schedule, "there is no loop named `{name}`"))
    }

    /// The buffer that has this name in the kernel's text.
    pub fn find_buffer(&self, name: &str) -> Result<BufferId> {
        let found = self.kernel.buffers().into_iter().find(|&buffer| self.buffer_name(buffer) == name);
        found.ok_or_else(|| error!(Schedule, "there is no buffer named `{name}`"))
    }

    /// Keeps what `change` does, if it succeeds and every claim still holds.
    fn attempt<T>(
        &mut self,
        primitive: &str,
        arguments: &[Argument],
        change: impl FnOnce(&mut Schedule) -> Result<T>,
    ) -> Result<T> {
        if self.care == Care::Quick {
            return change(self).map_err(|reason| refusal(primitive, &reason));
        }
        let (step, mut draft) = (self.text_of(primitive, arguments), self.clone());
        let outcome = self.check_sizes(arguments).and_then(|()| change(&mut draft)).and_then(|result| {
            draft.kernel.settle_names(&self.kernel.tables);
            if draft.proves() { draft.check().map(|()| result) } else { Ok(result) }
        });
        let result = outcome.map_err(|reason| refusal(&step, &reason))?;
        draft.steps.push(step);
        *self = draft;
        Ok(result)
    }

    fn proves(&self) -> bool {
        self.care == Care::Proved
    }

    /// Checks that `arguments` name no size that the kernel is not given.
    fn check_sizes(&self, arguments: &[Argument]) -> Result<()> {
        let known = LazyCell::new(|| self.kernel.sizes());
        let named = arguments.iter().flat_map(|it| if let Argument::Int(it) = it { it.symbols() } else { Vec::new() });
        let unknown = named.rev().find(|symbol| !known.contains(symbol));
        unknown.map_or(Ok(()), |symbol| Err(error!(Schedule, "there is no size or loop named `{}`", symbol.name())))
    }

    fn check(&self) -> Result<()> {
        self.kernel.verify_body()?;
        let sites = LazyCell::new(|| Sites::of(&self.kernel));
        self.check_kinds(&self.kernel.body, &|| &sites, (0, 1))?;
        if self.kernel.tables.buffers.values().any(|buffer| buffer.in_registers) {
            self.check_registers(&sites)
        } else {
            Ok(())
        }
    }

    /// For a primitive that moves accesses between loops, after which only proofs can tell what a loop may do.
    fn forget_freedom(&mut self) {
        self.padded.clear();
        Stmt::walk_mut(&mut self.kernel.body, &mut |stmt| {
            if let Stmt::For(each) = stmt {
                each.freedom = Freedom::Unknown;
            }
        });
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

    /// The loop over `var`, whose bounds must not be read from data.
    fn get(&self, var: Var) -> Result<&Loop> {
        let Some(each) = self.kernel.find_loop(var) else { bail!(Schedule, "the loop `{}` is gone", self.name(var)) };
        ensure!(!each.reads_data(), Schedule, "the bounds of `{}` are read from data", self.name(var));
        Ok(each)
    }

    fn header(&self, var: Var) -> Result<Loop> {
        self.get(var).map(Loop::header)
    }

    /// The loop over `var`. Its header stays behind, for [`Schedule::replace`] to find.
    fn take(&mut self, var: Var) -> Result<Loop> {
        let header = Stmt::For(self.header(var)?);
        let place = locate(&mut self.kernel.body, &|stmt| is_loop(stmt, var));
        match place.map(|(block, at)| std::mem::replace(&mut block[at], header)) {
            Some(Stmt::For(each)) => Ok(each),
            _ => bail!(Internal, "a loop was found and then lost"),
        }
    }

    /// The loops around the body of the loop over `var`.
    fn surroundings(&self, var: Var) -> Result<Surroundings> {
        self.get(var)?;
        let path = Stmt::path_to(&self.kernel.body, &|stmt| is_loop(stmt, var)).unwrap_or_default();
        let loops = path.iter().rev().filter_map(|stmt| stmt.as_loop()).map(Loop::header).collect();
        Ok(Surroundings { loops, ..Surroundings::default() })
    }

    /// A size with room for an element for each iteration of the loop over `var`.
    fn capacity(&self, var: Var) -> Result<Int> {
        let each = self.get(var)?;
        match each.most_iterations() {
            Some(bound) => Ok(if self.is_never_negative(&bound) { bound } else { bound.maximum(0) }),
            None => size_bound(&self.surroundings(var)?, &each.extent())
                .ok_or_else(|| error!(Schedule, "the length of `{}` has no evident bound", self.name(var))),
        }
    }

    /// Whether `size` is evidently not negative, or is the size of an axis or a divisor, which never are.
    fn is_never_negative(&self, size: &Int) -> bool {
        let mut divides =
            |atom: &Atom| matches!(atom, Atom::Apply(Operation::Div | Operation::Mod, _, by) if by == size);
        Ranges::default().non_negative(size)
            || self.kernel.tables.buffers.values().any(|buffer| buffer.shape.contains(size))
            || size.is_size() && self.kernel.ints().any(|int| int.any(&mut divides))
    }

    /// Checks that `buffer` is declared in the kernel.
    fn require_local(&self, buffer: BufferId) -> Result<()> {
        let name = self.buffer_name(buffer);
        ensure!(!self.kernel.parameters.contains(&buffer), Schedule, "`{name}` is the caller's memory");
        ensure!(self.kernel.buffers().contains(&buffer), Schedule, "the buffer `{name}` is gone");
        Ok(())
    }

    /// Puts `new` in the place of the loop over `var`, and gives its outermost loops.
    fn replace(&mut self, var: Var, new: impl IntoIterator<Item = Stmt>) -> Vec<Var> {
        let new: Vec<Stmt> = new.into_iter().collect();
        let loops = Stmt::outermost_loops(&new).map(|each| each.var).collect();
        if let Some((block, position)) = locate(&mut self.kernel.body, &|stmt| is_loop(stmt, var)) {
            block.splice(position..=position, new);
        }
        loops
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

fn refusal(step: &str, reason: &Error) -> Error {
    error!(Schedule, "{step} is refused: {reason}")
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
