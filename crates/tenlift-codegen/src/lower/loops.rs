//! Loops: full blocks of iterations, and then the remainder, in as little code as keeps it fast.
//! ```text
//! vector(16) j in 0..n:   ->  for j in 0..n - n % 16 step 16 { two registers }
//!   sum += x[j]               for j in ..n - n % 8 step 8 { one register }
//!                             if n % 8 { one register, masked }
//! ```
//! If an iteration may run twice, the last register is instead moved back to end at `n`, and needs no mask.

use tenlift_core::Result;
use tenlift_core::int::Operation;
use tenlift_loops::{ExprId, Loop};

use super::index::Polynomial;
use super::survey::{LoopMode, LoopPlan};
use super::{Instance, Level, LoopValue, Lowerer, VectorLoop};
use crate::ir::{BinaryOp, Value};

/// A loop with its plan.
#[derive(Clone, Copy)]
struct Planned<'k> {
    each: &'k Loop,
    plan: &'k LoopPlan<'k>,
}

/// The fewest iterations that run at full speed: a register, or for an `Interleaved` loop a block.
fn unit(plan: &LoopPlan) -> i64 {
    (if plan.mode == LoopMode::Interleaved { plan.copies } else { plan.lanes() }) as i64
}

impl<'k> Lowerer<'k> {
    /// `data` is what the loop's bounds read.
    pub(super) fn for_loop(&mut self, each: &'k Loop, data: &[ExprId]) -> Result<()> {
        // The bounds are the same for all instances, and at least one of them runs.
        let instance = Instance { key: self.active[0].key, ..Instance::default() };
        self.evaluate(data, &[instance])?;
        let (begin, end) = (self.polynomial(&each.begin, instance, 0), self.polynomial(&each.end, instance, 0));
        let plan = &self.survey.plans[&each.var];
        if plan.mode == LoopMode::Parallel && self.position == 0 {
            return self.parallel(each, &begin, &end);
        }
        self.run_loop(each, &begin, &end, plan.runs)
    }

    /// Runs the iterations `begin..end` on this thread. With `runs`, there is at least one.
    pub(super) fn run_loop(&mut self, each: &'k Loop, begin: &Polynomial, end: &Polynomial, runs: bool) -> Result<()> {
        let plan = &self.survey.plans[&each.var];
        self.shared.loops.insert(each.var, self.position);
        let extent = end.clone().plus(begin, -1);
        if extent.as_constant().is_some_and(|extent| extent <= 0) {
            return Ok(());
        }
        let is_variable = |buffer| !self.is_in_memory(buffer) && self.tables[buffer].shape.is_empty();
        let harmless = plan.invariants.is_empty() && plan.reductions.iter().all(|each| is_variable(each.buffer));
        if runs || harmless {
            return self.enter(Planned { each, plan }, begin, end, runs);
        }
        let (first, last) = (self.write_out(begin), self.write_out(end));
        let condition =
            if extent.as_constant().is_some() { self.builder.index(1) } else { self.builder.less(first, last) };
        self.when(condition, &plan.writes, |this| this.enter(Planned { each, plan }, begin, end, true))
    }

    /// The loop, with the invariant loads before it and the totals of its reductions after it.
    fn enter(&mut self, planned: Planned<'k>, begin: &Polynomial, end: &Polynomial, runs: bool) -> Result<()> {
        let (plan, mark, outer_lanes) = (planned.plan, self.memo.mark(), self.lanes);
        plan.writes.iter().for_each(|&buffer| self.memo.invalidate(buffer));
        if !plan.invariants.is_empty() {
            self.active.clone().into_iter().try_for_each(|instance| self.evaluate(&plan.invariants, &[instance]))?;
        }
        plan.reductions.iter().for_each(|&reduction| self.open_partial(reduction));
        self.lanes = if let LoopMode::Vector(lanes) = plan.mode { lanes } else { outer_lanes };
        match end.clone().plus(begin, -1).as_constant() {
            Some(extent) => self.counted(planned, begin, extent)?,
            None => self.open_ended(planned, begin, end, runs)?,
        }
        plan.reductions.iter().for_each(|_| self.close_partial());
        self.lanes = outer_lanes;
        self.bindings.remove(&planned.each.var);
        self.memo.forget(mark);
        Ok(())
    }

    /// The iterations in a full block. Unrolling is not worth its code in another loop's remainder.
    fn block_size(&self, plan: &LoopPlan) -> i64 {
        let rolled = plan.mode == LoopMode::InOrder && self.remainders > 0 && !plan.short;
        if rolled { 1 } else { (plan.copies * plan.lanes()) as i64 }
    }

    /// A loop with a constant number of iterations: full blocks, and one block of exactly what is left.
    fn counted(&mut self, planned: Planned<'k>, begin: &Polynomial, extent: i64) -> Result<()> {
        let size = self.block_size(planned.plan);
        let (blocks, rest, unit) = (extent / size, extent % size, unit(planned.plan));
        if planned.plan.repeatable && extent > unit && extent % unit != 0 {
            if unit == size {
                return self.overlapping(planned, begin, &begin.shifted(extent));
            }
            self.counted(planned, begin, extent - extent % unit)?;
            return self.exactly(planned, &begin.shifted(extent - unit), unit);
        }
        if blocks == 1 {
            self.exactly(planned, begin, size)?;
        } else if blocks > 1 {
            self.blocks(planned, begin, &begin.shifted(extent - rest), size)?;
        }
        let minor = usize::from(blocks > 3);
        self.remainders += minor;
        self.exactly(planned, &begin.shifted(extent - rest), rest)?;
        self.remainders -= minor;
        Ok(())
    }

    /// A loop whose number of iterations is known only when it runs.
    fn open_ended(&mut self, planned: Planned<'k>, begin: &Polynomial, end: &Polynomial, runs: bool) -> Result<()> {
        let (plan, size) = (planned.plan, self.block_size(planned.plan));
        if size == 1 || plan.remainders.as_ref().is_some_and(|remainders| remainders.is_empty()) && !plan.short {
            return self.blocks(planned, begin, end, size);
        }
        let mut extent = self.write_out(&end.clone().plus(begin, -1));
        if !runs {
            extent = self.builder.binary_with(BinaryOp::Max, extent, 0);
        }
        let block = self.builder.index(size);
        let unit = unit(plan);
        if plan.repeatable && !(plan.short && unit == size) && plan.remainders.as_ref().is_none_or(|all| all.len() > 1)
        {
            let least = self.builder.index(unit);
            let enough = self.builder.less_or_equal(least, extent);
            return self.branch(enough, &plan.writes, |this, enough| {
                if !enough {
                    return this.briefly(planned, begin, extent);
                }
                if unit == size {
                    return this.overlapping(planned, begin, end);
                }
                let rest = this.divide_index(Operation::Mod, extent, block, false);
                let middle = end.clone().plus(&rest.into(), -1);
                this.blocks(planned, begin, &middle, size)?;
                this.overlapping(planned, &middle, end)
            });
        }
        if plan.short {
            let full = self.builder.equal(extent, block);
            return self.branch(full, &plan.writes, |this, full| match full {
                true => this.exactly(planned, begin, size),
                false => this.remainder(planned, begin, extent),
            });
        }
        let rest = self.divide_index(Operation::Mod, extent, block, false);
        let middle = end.clone().plus(&rest.into(), -1);
        self.blocks(planned, begin, &middle, size)?;
        let middle = self.write_out(&middle);
        self.remainder(planned, &middle.into(), rest)
    }

    /// Runs `rest` iterations, which is less than a block and not negative.
    fn remainder(&mut self, planned: Planned<'k>, begin: &Polynomial, rest: Value) -> Result<()> {
        let plan = planned.plan;
        let (lanes, end) = (plan.lanes() as i64, begin.clone().plus(&rest.into(), 1));
        self.remainders += 1;
        match (plan.mode, &plan.remainders) {
            (_, Some(remainders)) if remainders.len() <= 1 => {
                for &count in remainders {
                    self.when(rest, &plan.writes, |this| this.exactly(planned, begin, count))?;
                }
            }
            (LoopMode::Vector(_), _) if plan.heavy && plan.copies > 1 => {
                let last = self.write_out(&end);
                self.repeat(plan, begin, &end, lanes, |this, start| {
                    let left = this.builder.sub(last, start);
                    let count = this.builder.binary_with(BinaryOp::Min, left, lanes);
                    this.copies(planned, &start.into(), 1, count)
                })?;
            }
            (LoopMode::Vector(_), _) if plan.copies > 1 => {
                let count = self.builder.binary_with(BinaryOp::And, rest, lanes - 1);
                let middle = self.write_out(&end.plus(&count.into(), -1)).into();
                self.blocks(planned, begin, &middle, lanes)?;
                self.when(count, &plan.writes, |this| this.copies(planned, &middle, 1, count))?;
            }
            // Each pass through the inner loops costs about as much however few iterations share it.
            (LoopMode::Interleaved, _) if plan.reduces && self.remainders == 1 && plan.copies <= 8 => {
                for count in [4, 2, 1].into_iter().filter(|&count| count < plan.copies as i64) {
                    let due = self.builder.binary_with(BinaryOp::And, rest, count);
                    self.when(due, &plan.writes, |this| {
                        let done = this.builder.binary_with(BinaryOp::And, rest, -2 * count);
                        let start = this.write_out(&begin.clone().plus(&done.into(), 1));
                        this.exactly(planned, &start.into(), count)
                    })?;
                }
            }
            _ => self.briefly(planned, begin, rest)?,
        }
        self.remainders -= 1;
        Ok(())
    }

    /// Runs `count` iterations in the least code. In a `Vector` loop they are fewer than a register's lanes.
    fn briefly(&mut self, planned: Planned<'k>, begin: &Polynomial, count: Value) -> Result<()> {
        if matches!(planned.plan.mode, LoopMode::Vector(_)) {
            return self.when(count, &planned.plan.writes, |this| this.copies(planned, begin, 1, count));
        }
        self.blocks(planned, begin, &begin.clone().plus(&count.into(), 1), 1)
    }

    /// Runs `begin..end` a [`unit`] at a time, with the last moved back so as to end at `end`.
    fn overlapping(&mut self, planned: Planned<'k>, begin: &Polynomial, end: &Polynomial) -> Result<()> {
        let unit = unit(planned.plan);
        let last = self.write_out(&end.shifted(-unit));
        self.repeat(planned.plan, begin, end, unit, |this, index| {
            let start = this.builder.min(index, last);
            this.exactly(planned, &start.into(), unit)
        })
    }

    /// Runs `begin..end` in blocks of `size` iterations, which divides their number.
    fn blocks(&mut self, planned: Planned<'k>, begin: &Polynomial, end: &Polynomial, size: i64) -> Result<()> {
        self.repeat(planned.plan, begin, end, size, |this, start| this.exactly(planned, &start.into(), size))
    }

    /// A loop of the IR, which carries the cells that its body changes.
    fn repeat(
        &mut self,
        plan: &LoopPlan,
        begin: &Polynomial,
        end: &Polynomial,
        step: i64,
        body: impl FnOnce(&mut Self, Value) -> Result<()>,
    ) -> Result<()> {
        let (begin, end, carried) = (self.write_out(begin), self.write_out(end), self.carried(&plan.writes));
        let (index, values) = self.builder.begin_loop(begin, end, step as i32, &self.contents(&carried));
        self.fill(&carried, values);
        body(self, index)?;
        let results = self.builder.end_loop(&self.contents(&carried));
        self.fill(&carried, results);
        Ok(())
    }

    /// Runs `count` iterations as one block.
    fn exactly(&mut self, planned: Planned<'k>, start: &Polynomial, count: i64) -> Result<()> {
        let lanes = planned.plan.lanes() as i64;
        let (copies, last_count) = ((count + lanes - 1) / lanes, self.builder.index((count - 1) % lanes + 1));
        if count > 0 { self.copies(planned, start, copies as usize, last_count) } else { Ok(()) }
    }

    /// Writes out the body for one block. `last_count` is the number of iterations in its last copy.
    fn copies(&mut self, planned: Planned<'k>, start: &Polynomial, copies: usize, last_count: Value) -> Result<()> {
        let Planned { each, plan } = planned;
        if matches!(plan.mode, LoopMode::InOrder | LoopMode::Parallel) {
            return (0..copies).try_for_each(|copy| {
                self.bindings.insert(each.var, LoopValue { start: start.shifted(copy as i64), lockstep: None });
                self.block(&each.body)
            });
        }
        let (level, outer_vector) = (self.levels.len(), self.vector);
        self.bindings
            .insert(each.var, LoopValue { start: start.clone(), lockstep: Some((level, plan.lanes() as i64)) });
        self.levels.push(Level { var: each.var, copies, capacity: plan.copies });
        if matches!(plan.mode, LoopMode::Vector(_)) {
            self.vector = Some(VectorLoop { var: each.var, begin: &each.begin, level, last_count });
        }
        let instances = self.active.iter().flat_map(|outer| (0..copies).map(|digit| outer.with_digit(level, digit)));
        let instances = instances.collect();
        let outer = std::mem::replace(&mut self.active, instances);
        self.block(&each.body)?;
        (self.active, self.vector) = (outer, outer_vector);
        self.levels.pop();
        Ok(())
    }
}
