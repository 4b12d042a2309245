//! A step of a schedule as data: the name of a primitive and its arguments. What [`Schedule::steps`] prints is what
//! [`Schedule::apply`] takes.

use tenlift_core::int::Atom;
use tenlift_core::{Int, IntParts, Result, Var, bail, error};

use super::{Factor, Schedule, Tail};
use crate::BufferId;

/// An argument of a primitive. A loop is its variable.
#[derive(Clone)]
pub(super) enum Argument {
    Int(Int),
    Buffer(BufferId),
    Word(&'static str),
}

impl<T: Into<Int>> From<T> for Argument {
    fn from(value: T) -> Argument {
        Argument::Int(value.into())
    }
}

impl From<BufferId> for Argument {
    fn from(buffer: BufferId) -> Argument {
        Argument::Buffer(buffer)
    }
}

pub(super) fn each_of(vars: &[Var]) -> Vec<Argument> {
    vars.iter().map(|&var| var.into()).collect()
}

impl Schedule {
    pub(super) fn text_of(&self, primitive: &str, arguments: &[Argument]) -> String {
        let text = |argument: &Argument| match argument {
            Argument::Int(value) => self.kernel.tables.text(value),
            Argument::Buffer(buffer) => self.buffer_name(*buffer).into(),
            Argument::Word(word) => (*word).into(),
        };
        format!("{primitive}({})", arguments.iter().map(text).collect::<Vec<_>>().join(", "))
    }

    /// Applies the primitive of this name. In `arguments`, a symbol names a loop, a buffer, a choice or a size.
    pub fn apply(&mut self, primitive: &str, arguments: &[Int]) -> Result<()> {
        let word = |it: &Int| it.as_symbol().map_or_else(|| it.to_string(), |symbol| symbol.name().into());
        let each = |it: &Int| self.find_loop(&word(it));
        let loops = |all: &[Int]| all.iter().map(each).collect::<Result<Vec<Var>>>();
        let buffer = |it: &Int| self.find_buffer(&word(it));
        let count = |it: &Int| {
            it.as_constant().filter(|&count| count >= 0).ok_or_else(|| error!(Schedule, "`{it}` is not a count"))
        };
        let int = |it: &Int| {
            it.substitute(&mut |atom| {
                if let Atom::Symbol(name) = atom { self.find_loop(name.name()).ok().map(Int::from) } else { None }
            })
        };
        let ints = |all: &[Int]| all.iter().map(int).collect::<Vec<Int>>();
        let choice = |it: &Int, choices: [&str; 2]| {
            choices
                .iter()
                .position(|&choice| choice == word(it))
                .ok_or_else(|| error!(Schedule, "`{it}` is not {}", choices.join(" or ")))
        };
        match (primitive, arguments) {
            ("split", [var, factor]) => self.split(each(var)?, factor, Tail::Short).map(drop),
            ("split", [var, factor, tail]) => {
                self.split(each(var)?, factor, [Tail::Mask, Tail::Peel][choice(tail, ["mask", "peel"])?]).map(drop)
            }
            ("slice", [var, counts @ ..]) => self.slice(each(var)?, counts).map(drop),
            ("specialize", [var, size, most]) => self.specialize(each(var)?, size, count(most)?).map(drop),
            ("slice_head", [var, length]) => self.slice_head(each(var)?, count(length)?).map(drop),
            ("slice_tail", [var, length]) => self.slice_tail(each(var)?, count(length)?).map(drop),
            ("tile", [a, b, rows, columns]) => {
                self.tile([each(a)?, each(b)?], [count(rows)?, count(columns)?]).map(drop)
            }
            ("reorder", order) => self.reorder(&loops(order)?),
            ("fuse", [first, second]) => self.fuse(each(first)?, each(second)?).map(drop),
            ("distribute", [var, cuts @ ..]) => {
                let cuts = cuts.iter().map(|cut| Ok(count(cut)? as usize)).collect::<Result<Vec<_>>>()?;
                self.distribute(each(var)?, &cuts).map(drop)
            }
            ("flatten", nest) => self.flatten(&loops(nest)?).map(drop),
            ("unroll", [var, copies]) => self.unroll(each(var)?, count(copies)?),
            ("interleave", [var, copies]) => self.interleave(each(var)?, count(copies)?),
            ("vectorize", [var, lanes]) => self.vectorize(each(var)?, count(lanes)?),
            ("parallelize", [var]) => self.parallelize(each(var)?, Int::ONE),
            ("parallelize", [var, grain]) => self.parallelize(each(var)?, grain.clone()),
            ("inline", [local]) => self.inline(buffer(local)?),
            ("compute_at", [local, var]) => self.compute_at(buffer(local)?, each(var)?),
            ("cache_read", [source, var]) => self.cache_read(buffer(source)?, each(var)?).map(drop),
            ("cache_write", [target, var]) => self.cache_write(buffer(target)?, each(var)?).map(drop),
            ("pack", [total, factor, place, axes @ ..]) => {
                let factor = [Factor::Left, Factor::Right][choice(factor, ["left", "right"])?];
                self.pack(buffer(total)?, factor, each(place)?, &loops(axes)?).map(drop)
            }
            ("widen", [var]) => self.widen(each(var)?),
            ("prefetch", [var, source, indices @ ..]) => self.prefetch(each(var)?, buffer(source)?, &ints(indices)),
            ("shrink", [local]) => self.shrink(buffer(local)?),
            ("subtotal", [var]) => self.subtotal(each(var)?),
            ("rfactor", [var]) => self.rfactor(each(var)?).map(drop),
            ("keep_in_registers", [local]) => self.keep_in_registers(buffer(local)?),
            ("remove_dead_stores", [local]) => self.remove_dead_stores(buffer(local)?),
            ("simplify", [var]) => self.simplify(each(var)?).map(drop),
            ("simplify", []) => self.simplify_all(),
            _ => bail!(Schedule, "there is no primitive `{primitive}` of {} arguments", arguments.len()),
        }
    }
}
