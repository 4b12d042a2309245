//! Blocks, conditions and stores. A condition that all lanes agree on is a jump, and any other becomes a mask.
//! ```text
//! if i > 0:                   ->  if i > 0 {
//!   if x[j] > 0: out[j] = 1         store out[j..j+8] = 1 where load x[j..j+8] > 0 }
//! ```

use std::collections::BTreeSet;

use tenlift_core::Result;
use tenlift_loops::{BinaryOp, BufferId, Expr, ExprId, Indices, ReduceOp, Stmt};

use super::expr::registers;
use super::locals::Update;
use super::pack::Pack;
use super::survey::{holds_loops, writes};
use super::{Instance, Lowerer};
use crate::ir::{Value, Values};

/// The processor overlaps chains of instructions shorter than this by itself. Longer ones are interleaved for it.
const LONG_CHAIN: u32 = 12;

impl<'k> Lowerer<'k> {
    pub(super) fn block(&mut self, block: &'k [Stmt]) -> Result<()> {
        let (mark, cells) = (self.memo.mark(), self.cells.len());
        let mut shadowed = Vec::new();
        for stmt in block {
            match stmt {
                Stmt::For(each) => self.for_loop(each, &stmt.exprs())?,
                Stmt::If { condition, then, otherwise } => self.condition(*condition, [then, otherwise])?,
                &Stmt::Declare(buffer) => {
                    let home = self.declare(buffer);
                    shadowed.push((buffer, self.homes.insert(buffer, home)));
                    self.memo.invalidate(buffer);
                }
                Stmt::Store { buffer, indices, reduce, value } => {
                    self.store_padded(*buffer, indices, *reduce, *value, stmt.exprs())?;
                }
                Stmt::Prefetch(buffer, indices) if self.is_in_memory(*buffer) => {
                    self.evaluate(&stmt.exprs(), &self.active.clone())?;
                    if let Some(memory) = self.memory(*buffer) {
                        let place = self.place(*buffer, indices, memory);
                        self.prefetch(&place);
                    }
                }
                Stmt::Prefetch(..) => {}
                Stmt::Call { function, inputs, outputs } => self.call_host(*function, inputs, outputs),
            }
        }
        for (buffer, before) in shadowed.into_iter().rev() {
            match before {
                Some(home) => self.homes.insert(buffer, home),
                None => self.homes.remove(&buffer),
            };
        }
        self.memo.forget(mark);
        self.cells.truncate(cells);
        Ok(())
    }

    /// As [`Lowerer::store_statement`]. Masked lanes cannot be transposed, so a value that is padded by a branch
    /// gets a second version, for the blocks that hold no padding.
    fn store_padded(
        &mut self,
        buffer: BufferId,
        indices: &'k Indices,
        reduce: Option<ReduceOp>,
        value: ExprId,
        roots: Vec<ExprId>,
    ) -> Result<()> {
        let (tables, active) = (self.tables, self.active.clone());
        let mut transposes = |id: ExprId| match &tables[id] {
            Expr::Load(buffer, indices) => self.transposable(*buffer, indices).is_some(),
            _ => false,
        };
        let (condition, inside) = match tables[value] {
            Expr::Branch(condition, inside, _) if tables.reachable([inside]).into_iter().any(&mut transposes) => {
                (condition, inside)
            }
            _ => return self.store_statement(buffer, indices, reduce, value, roots),
        };
        self.evaluate(&[condition], &active)?;
        let padding = |&instance: &Instance| {
            let holds = self.spread(self.value(condition, instance));
            self.restrict_to(instance, holds, false)
        };
        let padding: Vec<Instance> = active.iter().map(padding).collect();
        let padded = self.any_of(&padding);
        self.branch(padded, &[buffer].into(), |this, padded| {
            let value = if padded { value } else { inside };
            this.store_statement(buffer, indices, reduce, value, [&roots[..roots.len() - 1], &[value]].concat())
        })
    }

    /// `roots` are the data in `indices`, and then `value`.
    fn store_statement(
        &mut self,
        buffer: BufferId,
        indices: &'k Indices,
        reduce: Option<ReduceOp>,
        value: ExprId,
        mut roots: Vec<ExprId>,
    ) -> Result<()> {
        let factors = match (reduce, &self.tables[value]) {
            (Some(ReduceOp::Add), &Expr::Binary(BinaryOp::Mul, a, b))
                if self.tables.dtype(value).is_float() && self.survey.target.fma =>
            {
                roots.pop();
                roots.extend([a, b]);
                Some((a, b))
            }
            _ => None,
        };
        let mut instances = self.in_order(reduce.is_some());
        if let Some((place, level)) = self.transposable(buffer, indices).filter(|_| reduce.is_none()) {
            for instance in std::mem::take(&mut instances) {
                match self.stored_with(&place, instance, level) {
                    Some(square) if square[0].key == instance.key => {
                        square.chunks(self.group_size(value)).try_for_each(|group| self.evaluate(&roots, group))?;
                        self.store_transposed(&place, level, &square, value);
                    }
                    Some(_) => {}
                    None => instances.push(instance),
                }
            }
        }
        let mut stored = Vec::new();
        for group in instances.chunks(self.group_size(value)) {
            self.evaluate(&roots, group)?;
            for &instance in group {
                let update = match (factors, reduce) {
                    (Some((a, b)), _) => Update::AddProduct(self.value(a, instance), self.value(b, instance)),
                    (None, Some(op)) => Update::Reduce(op, self.value(value, instance)),
                    (None, None) => Update::Set(self.value(value, instance)),
                };
                self.write(buffer, indices, update, instance);
                if let Update::Set(value) = update {
                    stored.push((instance, value));
                }
            }
        }
        self.memo.invalidate(buffer);
        // What was just stored need not be loaded back.
        let facts = &self.survey.facts;
        if let Some(&load) = self.survey.reloads.get(&(buffer, indices)).filter(|_| self.is_in_memory(buffer))
            && facts[load].operands.is_empty()
            && facts[value].varies & !facts[load].varies == 0
        {
            stored.into_iter().for_each(|(instance, value)| self.remember(load, instance, value));
        }
        Ok(())
    }

    /// The active instances in the order that needs the fewest registers, with the shortest level changing fastest. A
    /// tile of 6 by 2 then keeps 2 loads in registers while 6 broadcasts come and go, and not the other way round.
    fn in_order(&self, reduces: bool) -> Vec<Instance> {
        let mut instances = self.active.clone();
        let mut levels: Vec<usize> = (0..self.levels.len()).collect();
        // A transposing load gives a whole square of registers, so the instances that use them come together.
        let squares = !reduces && self.levels.iter().any(|level| level.copies >= self.lanes);
        levels.sort_by_key(|&level| {
            let first = squares && self.vector.is_some_and(|vector| vector.level == level);
            (!first, std::cmp::Reverse(self.levels[level].copies))
        });
        instances.sort_by_key(|instance| levels.iter().fold(0, |rank, &level| rank << 8 | instance.digit(level)));
        instances
    }

    /// How many instances evaluate `value` together.
    fn group_size(&self, value: ExprId) -> usize {
        match self.active.len() {
            _ if self.survey.facts[value].height < LONG_CHAIN => 1,
            // The spills that four chains cause take less time than waiting on two does.
            ..=4 => 4,
            _ => 2,
        }
    }

    fn condition(&mut self, condition: ExprId, sides: [&'k [Stmt]; 2]) -> Result<()> {
        let active = self.active.clone();
        self.evaluate(&[condition], &active)?;
        let conditions: Vec<Pack> = active.iter().map(|&instance| self.value(condition, instance)).collect();
        let written = writes(sides.into_iter().flatten());
        let diverges = usize::from(self.survey.facts[condition].varies != 0);
        self.divergence += diverges;
        if conditions.iter().any(|&condition| self.is_vector(condition)) {
            for (block, holds) in sides.into_iter().zip([true, false]).filter(|(block, _)| !block.is_empty()) {
                let restrict = |(&instance, &condition)| {
                    let condition = self.spread(condition);
                    self.restrict_to(instance, condition, holds)
                };
                self.active = active.iter().zip(&conditions).map(restrict).collect();
                self.masked(block, &written)?;
            }
        } else {
            // Iterations are independent, so those that agree on the condition can run apart from the others.
            for (position, &condition) in conditions.iter().enumerate() {
                if !conditions[..position].contains(&condition) {
                    let agreeing = active.iter().zip(&conditions).filter(|(_, other)| **other == condition);
                    self.active = agreeing.map(|(&instance, _)| instance).collect();
                    self.branch(condition.low, &written, |this, holds| this.block(sides[usize::from(!holds)]))?;
                }
            }
        }
        self.divergence -= diverges;
        self.active = active;
        Ok(())
    }

    /// Runs `block` under the masks of the active instances. Its loops are entered only if some lane runs.
    fn masked(&mut self, block: &'k [Stmt], written: &BTreeSet<BufferId>) -> Result<()> {
        if !holds_loops(block) {
            return self.block(block);
        }
        let any = self.any_of(&self.active.clone());
        self.when(any, written, |this| this.block(block))
    }

    /// A condition for an `if`: whether any lane of these instances runs. Each of them has a mask.
    fn any_of(&mut self, instances: &[Instance]) -> Value {
        let each: Vec<Value> = instances.iter().filter_map(|&instance| self.any_running(instance)).collect();
        each[1..].iter().fold(each[0], |any, &next| self.builder.or(any, next))
    }

    /// Runs the code that `then` writes, which stores to `written` at most, if `condition` is not zero.
    pub(super) fn when(
        &mut self,
        condition: Value,
        written: &BTreeSet<BufferId>,
        mut then: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.branch(condition, written, |this, holds| if holds { then(this) } else { Ok(()) })
    }

    /// Runs the code that `side` writes for whether `condition` holds.
    pub(super) fn branch(
        &mut self,
        condition: Value,
        written: &BTreeSet<BufferId>,
        mut side: impl FnMut(&mut Self, bool) -> Result<()>,
    ) -> Result<()> {
        if let Some(bits) = self.builder.function().constant(condition) {
            return side(self, bits != 0);
        }
        let (carried, mark) = (self.carried(written), self.memo.mark());
        let before = self.contents(&carried);
        self.builder.begin_if(condition, false);
        side(self, true)?;
        self.memo.forget(mark);
        self.builder.begin_else(&self.contents(&carried));
        self.fill(&carried, before);
        side(self, false)?;
        self.memo.forget(mark);
        let results = self.builder.end_if(&self.contents(&carried));
        self.fill(&carried, results);
        Ok(())
    }

    /// The registers of some cells.
    pub(super) fn contents(&self, cells: &[usize]) -> Values {
        registers(cells.iter().map(|&cell| &self.cells[cell]))
    }

    /// Gives some cells new registers.
    pub(super) fn fill(&mut self, cells: &[usize], values: Values) {
        let mut values = values.into_iter();
        cells.iter().for_each(|&cell| self.cells[cell] = self.cells[cell].refill(&mut values));
    }
}
