//! `pack`: a factor of a sum of products is computed ahead, into a dense local in the order in which it is read.

use tenlift_core::{Int, IntParts, Result, Var, bail, ensure};

use super::Schedule;
use super::step::{Argument, each_of};
use crate::band::Band;
use crate::indices::{accesses, duplicate};
use crate::{Buffer, BufferId, Expr, Freedom, Loop, LoopKind, ReduceOp, Stmt};

/// One side of a product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Factor {
    /// `a` in `total += a * b`.
    Left,
    /// `b` in `total += a * b`.
    Right,
}

impl Schedule {
    /// Computes a factor of the product that is summed into `total` before the loop over `place`, into a local with an
    /// axis for each loop of `axes`. If the last of those is at times short, the rest of its axis is zero. Gives the
    /// local, and the outermost loops that fill it, the last of which computes the factor.
    pub fn pack(&mut self, total: BufferId, factor: Factor, place: Var, axes: &[Var]) -> Result<(BufferId, Vec<Var>)> {
        let side = Argument::Word(if factor == Factor::Left { "left" } else { "right" });
        let arguments = [vec![total.into(), side, place.into()], each_of(axes)].concat();
        self.attempt("pack", &arguments, |draft| {
            let (tables, name) = (&draft.kernel.tables, draft.name(place));
            let outer = draft.get(place)?;
            let Some(sum) = Stmt::sum_of_products(tables, outer, total) else {
                bail!(
                    Schedule,
                    "`{name}` does not hold one sum of products into `{}`, under no condition",
                    draft.buffer_name(total)
                )
            };
            let value = sum.factors[factor as usize];
            let written: Vec<BufferId> = Stmt::walk(&outer.body).flat_map(Stmt::writes).collect();
            if let Some((buffer, ..)) =
                accesses(tables, &[Stmt::store(total, [], value)]).find(|it| !it.2 && written.contains(&it.0))
            {
                bail!(Schedule, "`{name}` writes `{}`, which the factor reads", draft.buffer_name(buffer));
            }

            // The filling loops are copies of `axes`. The other loops only repeat the factor, unless they are empty.
            let (mut loops, mut guards, ranges) =
                (Vec::new(), Vec::new(), draft.surroundings(sum.loops[sum.loops.len() - 1].var)?.ranges());
            for (position, &var) in axes.iter().enumerate() {
                let Some(each) = sum.loops.iter().find(|each| each.var == var && !axes[..position].contains(&var))
                else {
                    bail!(Schedule, "`{}` is named twice, or is not between `{name}` and the sum", draft.name(var))
                };
                loops.push(Loop { kind: LoopKind::Serial, freedom: Freedom::Independent, ..draft.header(each.var)? });
            }
            for each in &sum.loops {
                let position = axes.iter().position(|&var| var == each.var);
                let too_early = loops[..position.map_or(loops.len(), |at| at + 1)].iter();
                let is_used = too_early.flat_map(|it| [&it.begin, &it.end]).any(|bound| bound.uses(each.var));
                let is_needed = is_used || position.is_none() && tables.uses(value, each.var);
                ensure!(!is_needed, Schedule, "the factor or its loops depend on `{}`", draft.name(each.var));
                if position.is_none() && !ranges.non_negative(&(each.extent() - 1)) {
                    guards.push(each.header());
                }
            }
            let shape = axes.iter().map(|&var| draft.capacity(var)).collect::<Result<Vec<Int>>>()?;
            let (inside, factors, multiply) =
                (sum.loops.iter().map(|each| each.var).collect::<Vec<_>>(), sum.factors, sum.multiply);
            let conditions = draft.conditions_to_run(&guards, &inside)?;

            let tables = &mut draft.kernel.tables;
            let name = if factor == Factor::Left { "rows" } else { "panels" };
            let local = tables.buffers.push(Buffer::new(name, tables.dtype(value), shape.clone()));
            let indices: Vec<Int> = loops.iter().map(|each| Int::from(each.var) - &each.begin).collect();
            let mut fill = Band { loops: loops.clone(), body: vec![Stmt::store(local, indices.clone(), value)] }.wrap();
            for condition in conditions.into_iter().map(|test| tables.intern(Expr::NonNegative(test))) {
                fill = vec![Stmt::If { condition, then: fill, otherwise: Vec::new() }];
            }
            let mut block = vec![Stmt::Declare(local)];
            if let (Some((last, others)), Some(size)) = (loops.split_last(), shape.last())
                && !ranges.at_most(size, &last.extent())
            {
                // Lanes past the end may be multiplied too, and subnormals left there would make that slow.
                let zero =
                    Stmt::store(local, indices.clone(), tables.constant(ReduceOp::Add.identity(tables.dtype(value))));
                let deciding = others.iter().rposition(|each| last.extent().uses(each.var)).map_or(0, |at| at + 1);
                let whole = Loop { end: &last.begin + size, ..last.clone() };
                let then = Band { loops: [&others[deciding..], &[whole]].concat(), body: vec![zero] }.wrap();
                let condition = tables.intern(Expr::NonNegative(size - last.extent() - 1));
                let body = vec![Stmt::If { condition, then, otherwise: Vec::new() }];
                block.extend(duplicate(tables, &Band { loops: others[..deciding].to_vec(), body }.wrap()));
            }
            block.extend(duplicate(tables, &fill));

            let mut factors = factors;
            factors[factor as usize] = tables.load(local, indices);
            let product = tables.intern(Expr::Binary(multiply, factors[0], factors[1]));
            let mut outer = draft.take(place)?;
            Stmt::walk_mut(&mut outer.body, &mut |stmt| match stmt {
                Stmt::Store { buffer, reduce: Some(_), value, .. } if *buffer == total => *value = product,
                _ => {}
            });
            let fills = Stmt::outermost_loops(&block).map(|each| each.var).collect();
            draft.replace(place, block.into_iter().chain([Stmt::For(outer)]));
            draft.padded.insert(local);
            Ok((local, fills))
        })
    }

    /// Integers that are all at least zero just when each of `loops` runs. None depends on the loops `inside`.
    fn conditions_to_run(&self, loops: &[Loop], inside: &[Var]) -> Result<Vec<Int>> {
        let mut conditions = Vec::new();
        for each in loops {
            let runs = each.extent() - 1;
            if !each.reads_data() && inside.iter().all(|&var| !runs.uses(var)) {
                conditions.push(runs);
            } else {
                let always_runs = !self.proves() || self.surroundings(each.var)?.outside().proves(&runs);
                ensure!(always_runs, Schedule, "it is not known whether `{}` runs", self.name(each.var));
            }
        }
        Ok(conditions)
    }
}
