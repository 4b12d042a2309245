//! Where buffers live. A small local is never stored: each of its *cells* names the IR value that it holds now.
//! ```text
//! local sum = 0                ->  sum2 = for k in 0..n, sum0 = 0 {
//! for k in 0..n: sum += x[k]         sum1 = sum0 + load x[k];  yield sum1 }
//! ```
//! Any other local is in scratch memory. Either kind has a copy for each instance of the loops around its declaration.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tenlift_core::abi::ALIGNMENT;
use tenlift_core::{DType, Int, Scalar};
use tenlift_loops::{BufferId, Indices, ReduceOp};

use super::access::LanePattern;
use super::index::Polynomial;
use super::pack::{Pack, lane_for};
use super::survey::Reduction;
use super::{Instance, Lowerer, level_bits};
use crate::ir::Value;

/// A local with more elements than this is in memory whatever it asks for, as it would be spilled there anyway.
const MAX_CELLS: i64 = 512;

/// How a local is kept. If an access does not suit its form, lowering starts again with a later one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum LocalForm {
    /// A cell for each element.
    Elements,
    /// A cell for every so many elements, as a `Vector` loop inside the local's scope runs along them.
    Vectors(usize),
    Memory,
}

#[derive(Clone)]
pub(super) enum BufferHome {
    Memory(InMemory),
    Registers(Cells, LocalForm),
}

impl BufferHome {
    /// The home of a parameter.
    pub fn at(base: Polynomial) -> BufferHome {
        BufferHome::Memory(InMemory { base, copy: Int::ZERO, levels: 0, per_lane: false })
    }
}

/// A buffer in memory.
#[derive(Clone)]
pub(super) struct InMemory {
    pub base: Polynomial,
    /// The bytes from one instance's copy to the next.
    copy: Int,
    /// The number of lockstep loops around the declaration.
    pub levels: usize,
    /// Whether one of those is a `Vector` loop.
    pub per_lane: bool,
}

/// A range of [`Lowerer::cells`]: `each` of them for every instance that was active when it was made.
#[derive(Clone)]
pub(super) struct Cells {
    first: usize,
    each: usize,
    keys: Vec<u64>,
    /// The digits of an instance's key that were in use then.
    levels: u64,
}

impl Cells {
    fn of(&self, instance: Instance) -> std::ops::Range<usize> {
        let position = self.keys.iter().position(|&key| key == instance.key & self.levels).unwrap_or(0);
        let first = self.first + position * self.each;
        first..first + self.each
    }
}

/// The results so far of a reduction across lanes: a vector for each register of its loop.
pub(super) struct PartialReduction<'k> {
    reduction: Reduction<'k>,
    cells: Cells,
}

/// The scratch memory of one function.
pub(super) struct Scratch {
    base: Value,
    pub bytes: Int,
    /// The offset of each local, by the number of copies of it.
    pub offsets: FxHashMap<(BufferId, usize), Int>,
    spare: Option<Value>,
}

impl Scratch {
    pub fn new(base: Value) -> Scratch {
        Scratch { base, bytes: Int::ZERO, offsets: FxHashMap::default(), spare: None }
    }
}

/// What a store does to its element.
#[derive(Clone, Copy)]
pub(super) enum Update {
    Set(Pack),
    Reduce(ReduceOp, Pack),
    AddProduct(Pack, Pack),
}

/// The part of a local in registers that an access means.
enum CellRef {
    Whole(usize),
    Lane(usize, usize),
    /// Nothing: the access is out of range and so never runs, or the local's form is about to change.
    Missing,
}

impl<'k> Lowerer<'k> {
    /// The address of a register's worth of memory that lanes which do not run may read and write.
    pub(super) fn spare_memory(&mut self) -> Value {
        *self.scratch.spare.get_or_insert_with(|| self.builder.slot(self.survey.target.vector_bytes as u32))
    }

    pub(super) fn is_in_memory(&self, buffer: BufferId) -> bool {
        matches!(self.homes.get(&buffer), Some(BufferHome::Memory(_)))
    }

    /// Where `buffer` is in memory. If it is not there, it will be on the next attempt.
    pub(super) fn memory(&mut self, buffer: BufferId) -> Option<InMemory> {
        if let Some(BufferHome::Memory(memory)) = self.homes.get(&buffer) {
            return Some(memory.clone());
        }
        self.change_form(buffer, LocalForm::Memory);
        None
    }

    /// Asks for another attempt with `buffer` in `form`, or in memory if two accesses want different forms.
    fn change_form(&mut self, buffer: BufferId, form: LocalForm) {
        let wanted = self.shared.forms.entry(buffer).or_insert(form);
        if *wanted != form {
            *wanted = LocalForm::Memory;
        }
        self.shared.retry = true;
    }

    /// The home of a local that is declared here.
    pub(super) fn declare(&mut self, id: BufferId) -> BufferHome {
        let buffer = &self.tables[id];
        let elements = buffer.elements();
        let few = elements.as_constant().filter(|count| (0..=MAX_CELLS).contains(count));
        let form = self.shared.forms.get(&id).copied().unwrap_or(LocalForm::Elements);
        let outer_lanes = self.lanes;
        let (count, vector) = match (form, few.filter(|_| buffer.in_registers || buffer.shape.is_empty())) {
            (LocalForm::Elements, Some(count)) => (count as usize, self.vector.is_some()),
            (LocalForm::Vectors(lanes), Some(count)) if self.vector.is_none() => {
                self.lanes = lanes;
                ((count as usize).div_ceil(lanes), true)
            }
            _ => return BufferHome::Memory(self.allocate(id, &elements)),
        };
        let cells = self.new_cells(count, Scalar::of(buffer.dtype, 0), vector);
        self.lanes = outer_lanes;
        BufferHome::Registers(cells, form)
    }

    fn new_cells(&mut self, each: usize, value: Scalar, vector: bool) -> Cells {
        let value = self.constant(value);
        let value = if vector { self.spread(value) } else { value };
        let (first, keys) = (self.cells.len(), self.active.iter().map(|instance| instance.key).collect::<Vec<_>>());
        self.cells.resize(first + each * keys.len(), value);
        Cells { first, each, keys, levels: (0..self.levels.len()).map(level_bits).sum() }
    }

    fn allocate(&mut self, id: BufferId, elements: &Int) -> InMemory {
        let lanes = if self.vector.is_some() { self.lanes } else { 1 };
        let instances: usize = self.levels.iter().map(|level| level.capacity).product();
        let elements = if self.is_non_negative(elements) { elements.clone() } else { elements.maximum(0) };
        let copy = elements * (self.tables[id].dtype.size() * lanes);
        let scratch = &mut self.scratch;
        let offset = scratch.offsets.entry((id, instances * lanes)).or_insert_with(|| {
            let end = &scratch.bytes + (&copy * instances).ceil_div(ALIGNMENT) * ALIGNMENT;
            std::mem::replace(&mut scratch.bytes, end)
        });
        let offset = offset.clone();
        let base = self.polynomial(&offset, Instance::default(), 0).plus(&self.scratch.base.into(), 1);
        InMemory { base, copy, levels: self.levels.len(), per_lane: self.vector.is_some() }
    }

    /// The address of the copy of a buffer that belongs to `instance`.
    pub(super) fn own_copy(&mut self, memory: &InMemory, instance: Instance) -> Polynomial {
        match (0..memory.levels).fold(0, |copy, level| copy * self.levels[level].capacity + instance.digit(level)) {
            0 => memory.base.clone(),
            copy => memory.base.clone().plus(&self.polynomial(&memory.copy, instance, 0), copy as i64),
        }
    }

    /// The cells that code which writes `buffers` can change.
    pub(super) fn carried(&self, buffers: &BTreeSet<BufferId>) -> Vec<usize> {
        let locals = buffers.iter().filter_map(|buffer| match self.homes.get(buffer) {
            Some(BufferHome::Registers(cells, _)) => Some(cells),
            _ => None,
        });
        let partials = self.partials.iter().filter(|partial| buffers.contains(&partial.reduction.buffer));
        let all = locals.chain(partials.map(|partial| &partial.cells));
        let mut carried: Vec<usize> =
            all.flat_map(|cells| self.active.iter().flat_map(|&each| cells.of(each))).collect();
        carried.sort_unstable();
        carried.dedup();
        carried
    }

    fn cell(&mut self, buffer: BufferId, indices: &'k Indices, instance: Instance) -> CellRef {
        let Some(BufferHome::Registers(cells, form)) = self.homes.get(&buffer) else {
            // A task cannot reach the registers of the function that started it.
            self.change_form(buffer, LocalForm::Memory);
            return CellRef::Missing;
        };
        let (range, form, per_lane) = (cells.of(instance), *form, self.in_lanes(cells.levels));
        if indices.is_empty() {
            return CellRef::Whole(range.start);
        }
        let access = self.access(buffer, indices);
        let Some(offset) = self.polynomial(&access.offset, instance, 0).as_constant() else {
            self.change_form(buffer, LocalForm::Memory);
            return CellRef::Missing;
        };
        let offset = offset as usize;
        let (position, lane) = match (form, self.pattern(&access)) {
            (LocalForm::Elements, LanePattern::Uniform) => (offset, None),
            (LocalForm::Vectors(lanes), LanePattern::Uniform) => (offset / lanes, Some(offset % lanes)),
            (_, LanePattern::Contiguous) if !per_lane && offset.is_multiple_of(self.lanes) => {
                if form != LocalForm::Vectors(self.lanes) {
                    self.change_form(buffer, LocalForm::Vectors(self.lanes));
                    return CellRef::Missing;
                }
                (offset / self.lanes, None)
            }
            _ => {
                self.change_form(buffer, LocalForm::Memory);
                return CellRef::Missing;
            }
        };
        match lane {
            _ if position >= range.len() => CellRef::Missing,
            Some(lane) => CellRef::Lane(range.start + position, lane),
            None => CellRef::Whole(range.start + position),
        }
    }

    /// The value of an element. The data in its indices must have been evaluated.
    pub(super) fn read(&mut self, buffer: BufferId, indices: &'k Indices, instance: Instance) -> Pack {
        if let Some(BufferHome::Memory(memory)) = self.homes.get(&buffer) {
            let place = self.place(buffer, indices, memory.clone());
            return self.load(&place, instance);
        }
        match self.cell(buffer, indices, instance) {
            CellRef::Whole(cell) => self.cells[cell],
            CellRef::Lane(cell, lane) => self.extract(self.cells[cell], lane).into(),
            CellRef::Missing => self.constant(Scalar::of(self.tables[buffer].dtype, 0)),
        }
    }

    /// Updates an element for every iteration of `instance` that runs.
    pub(super) fn write(&mut self, buffer: BufferId, indices: &'k Indices, update: Update, instance: Instance) {
        let dtype = self.tables[buffer].dtype;
        if let Some(cell) = self.partial(buffer, indices, update, instance) {
            let new = self.apply(update, dtype, |this| this.cells[cell]);
            return self.set_lanes(cell, new, instance);
        }
        if let Some(BufferHome::Memory(memory)) = self.homes.get(&buffer) {
            let place = self.place(buffer, indices, memory.clone());
            let update = if self.is_uniform(&place) { self.across_lanes(update, dtype, instance) } else { update };
            let new = self.apply(update, dtype, |this| this.load(&place, instance));
            return self.store(&place, new, instance);
        }
        let (cell, lane) = match self.cell(buffer, indices, instance) {
            CellRef::Whole(cell) => (cell, None),
            CellRef::Lane(cell, lane) => (cell, Some(lane)),
            CellRef::Missing => return,
        };
        let old = self.cells[cell];
        if lane.is_none() && self.is_vector(old) {
            let new = self.apply(update, dtype, |_| old);
            // Lanes past the end of the loop matter only to a local that outlives it.
            if !instance.is_predicated() && matches!(self.homes[&buffer], BufferHome::Registers(_, LocalForm::Elements))
            {
                let new = self.resize(new, lane_for(dtype));
                self.cells[cell] = self.spread(new);
            } else {
                self.set_lanes(cell, new, instance);
            }
            return;
        }
        let update = self.across_lanes(update, dtype, instance);
        let new = self.apply(update, dtype, |this| this.extract(old, lane.unwrap_or(0)).into());
        if self.is_vector(new) || instance.is_predicated() && matches!(update, Update::Set(_)) {
            return self.change_form(buffer, LocalForm::Memory);
        }
        let (new, width) = (self.resize(new, lane_for(dtype)), self.register_lanes(lane_for(dtype)));
        self.cells[cell] = match (lane, old.high) {
            (None, _) => new,
            (Some(lane), Some(high)) if lane >= width => {
                Pack { high: Some(self.builder.insert(high, new.low, (lane - width) as u8)), ..old }
            }
            (Some(lane), _) => Pack { low: self.builder.insert(old.low, new.low, lane as u8), ..old },
        };
    }

    /// Changes the lanes of a cell that run.
    fn set_lanes(&mut self, cell: usize, new: Pack, instance: Instance) {
        let old = self.cells[cell];
        let (new, running) = (self.resize(new, self.lane(old)), self.running(instance, self.lane(old)));
        self.cells[cell] = self.select(running, new, old);
    }

    fn apply(&mut self, update: Update, dtype: DType, old: impl FnOnce(&mut Self) -> Pack) -> Pack {
        match update {
            Update::Set(value) => value,
            Update::Reduce(op, value) => {
                let old = old(self);
                self.combine(op.binary(), dtype, old, value)
            }
            Update::AddProduct(a, b) => {
                let old = old(self);
                self.zip([a, b, old], |builder, [a, b, old]| builder.mul_add(a, b, old))
            }
        }
    }

    /// An update of an element that all lanes share, as one update by a scalar.
    fn across_lanes(&mut self, update: Update, dtype: DType, instance: Instance) -> Update {
        let (op, value) = match update {
            Update::Reduce(op, value) if self.vector.is_some() => (op, value),
            Update::AddProduct(a, b) if self.vector.is_some() => {
                (ReduceOp::Add, self.zip([a, b], |builder, [a, b]| builder.mul(a, b)))
            }
            _ => return update,
        };
        let (value, identity) = (self.resize(value, lane_for(dtype)), self.constant(identity(op, dtype)));
        let running = self.running(instance, lane_for(dtype));
        let counted = self.select(running, value, identity);
        Update::Reduce(op, self.reduce_lanes(op, dtype, counted))
    }

    /// The cell of a partial result that stands in for an element, if one does.
    fn partial(&self, buffer: BufferId, indices: &'k Indices, update: Update, instance: Instance) -> Option<usize> {
        let op = match update {
            Update::Set(_) => return None,
            Update::Reduce(op, _) => op,
            Update::AddProduct(..) => ReduceOp::Add,
        };
        let vector = self.vector?;
        let reduction = Reduction { vector: vector.var, buffer, indices, op };
        let partial = self.partials.iter().find(|partial| partial.reduction == reduction)?;
        Some(partial.cells.of(instance).start + instance.digit(vector.level))
    }

    /// Starts to keep the partial results of a reduction in registers.
    pub(super) fn open_partial(&mut self, reduction: Reduction<'k>) {
        let plan = &self.survey.plans[&reduction.vector];
        self.lanes = plan.lanes();
        let cells = self.new_cells(plan.copies, identity(reduction.op, self.tables[reduction.buffer].dtype), true);
        self.partials.push(PartialReduction { reduction, cells });
    }

    /// Combines the partial results that were opened last, and applies them to their element.
    pub(super) fn close_partial(&mut self) {
        let Some(PartialReduction { reduction: Reduction { buffer, indices, op, vector }, cells }) =
            self.partials.pop()
        else {
            return;
        };
        let dtype = self.tables[buffer].dtype;
        self.lanes = self.survey.plans[&vector].lanes();
        for instance in self.active.clone() {
            let mut vectors = self.cells[cells.of(instance)].to_vec();
            while vectors.len() > 1 {
                let mut merge =
                    |pair: &[Pack]| pair.get(1).map_or(pair[0], |&b| self.combine(op.binary(), dtype, pair[0], b));
                vectors = vectors.chunks(2).map(&mut merge).collect();
            }
            let total = self.reduce_lanes(op, dtype, vectors[0]);
            self.write(buffer, indices, Update::Reduce(op, total), instance);
        }
        self.memo.invalidate(buffer);
        self.cells.truncate(cells.first);
    }
}

/// The value that changes nothing that it is combined with, not even the sign of a zero.
fn identity(op: ReduceOp, dtype: DType) -> Scalar {
    if op == ReduceOp::Add && dtype.is_float() { Scalar::of(dtype, -0.0f32) } else { op.identity(dtype) }
}
