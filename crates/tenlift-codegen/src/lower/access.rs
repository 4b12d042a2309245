//! Loads and stores of memory. Where the elements for a register's lanes lie decides the instructions.
//! ```text
//! x[i]      in a `Vector` loop over j   ->  one element, broadcast
//! x[j]                                      one whole register
//! x[2 * j]                                  whole registers, shuffled (see `nearby`)
//! x[index[j]]                               a gather, or a scalar load for each lane
//! ```

use std::rc::Rc;

use tenlift_core::int::{Atom, Ranges};
use tenlift_core::{DType, Int, IntParts, Var};
use tenlift_loops::{Buffer, BufferId, Indices};

use super::index::Polynomial;
use super::locals::InMemory;
use super::pack::{Pack, lane_for, storage_for};
use super::{Instance, Lowerer};
use crate::ir::{Address, BinaryOp, Extent, Inst, Lane, Storage, Type, Value};

/// Where the elements of a register's lanes lie.
#[derive(PartialEq)]
pub(super) enum LanePattern {
    /// All at one place.
    Uniform,
    Contiguous,
    /// At these distances from the first.
    Steps(Vec<i64>),
    /// Anywhere.
    Scattered,
}

/// What is known of the element that some indices choose.
pub(super) struct Indexing {
    /// The distance in elements from the buffer's element zero.
    pub offset: Int,
    /// The parts of an instance's key that `offset` depends on.
    pub varies: u64,
    /// For a `Vector` loop whose lanes it depends on.
    pattern: std::cell::OnceCell<LanePattern>,
}

/// An access to a buffer in memory.
pub(super) struct MemoryAccess {
    pub access: Rc<Indexing>,
    pub memory: InMemory,
    pub dtype: DType,
    pub readonly: bool,
    /// Whether every offset in the buffer is an `i32`.
    pub small: bool,
    /// The length of a buffer that has one axis and no gaps, if that is constant.
    pub entries: Option<i64>,
}

impl<'k> Lowerer<'k> {
    pub(super) fn access(&mut self, buffer: BufferId, indices: &'k Indices) -> Rc<Indexing> {
        let (survey, buffer) = (self.survey, &self.tables[buffer]);
        let find = || {
            let mut offset = buffer.offset(indices);
            if offset.any(&mut |atom| matches!(atom, Atom::Apply(..))) {
                offset = survey.ranges.simplify(&offset);
            }
            Rc::new(Indexing { varies: survey.varies(&offset), offset, pattern: Default::default() })
        };
        self.shared.accesses.entry(indices.as_ptr()).or_insert_with(find).clone()
    }

    pub(super) fn place(&mut self, buffer: BufferId, indices: &'k Indices, memory: InMemory) -> MemoryAccess {
        let (access, readonly) = (self.access(buffer, indices), !self.survey.written.contains(&buffer));
        MemoryAccess {
            access,
            memory,
            dtype: self.tables[buffer].dtype,
            readonly,
            small: is_small(&self.tables[buffer]),
            entries: match (&self.tables[buffer].shape[..], &self.tables[buffer].strides[..]) {
                ([length], [stride]) if stride.is(1) => length.as_constant(),
                _ => None,
            },
        }
    }

    pub(super) fn pattern<'a>(&self, access: &'a Indexing) -> &'a LanePattern {
        if self.in_lanes(access.varies) {
            access.pattern.get_or_init(|| self.find_pattern(&access.offset))
        } else {
            &LanePattern::Uniform
        }
    }

    /// As [`Lowerer::pattern`], but a local of a `Vector` loop has a copy of each element for each lane, side by side.
    fn pattern_in_memory<'a>(&self, place: &'a MemoryAccess) -> &'a LanePattern {
        match self.pattern(&place.access) {
            LanePattern::Uniform if place.memory.per_lane => &LanePattern::Contiguous,
            _ if place.memory.per_lane => &LanePattern::Scattered,
            pattern => pattern,
        }
    }

    fn find_pattern(&self, offset: &Int) -> LanePattern {
        let steps: Option<Vec<i64>> = match (self.lane_stride(offset), self.vector) {
            (Some(stride), _) => (0..self.lanes as i64).map(|lane| stride.as_constant()?.checked_mul(lane)).collect(),
            (None, Some(vector)) if !offset.reads_data() => {
                // A register starts a whole number of registers into the loop, which can settle a division.
                let start = vector.begin + Int::from(Var(u32::MAX)) * self.lanes;
                let at = |lane: usize| Ranges::default().simplify(&offset.with(vector.var, &(&start + lane)));
                let first = at(0);
                (0..self.lanes).map(|lane| (at(lane) - &first).as_constant()).collect()
            }
            _ => None,
        };
        match steps {
            Some(steps) if steps.iter().copied().eq(0..self.lanes as i64) => LanePattern::Contiguous,
            Some(steps) if steps.iter().all(|step| step.unsigned_abs() < 1 << 27) => LanePattern::Steps(steps),
            _ => LanePattern::Scattered,
        }
    }

    /// The address in bytes of the element for one iteration of `instance`.
    pub(super) fn locate(&mut self, place: &MemoryAccess, instance: Instance, position: usize) -> Polynomial {
        let size = place.dtype.size() as i64;
        let base = self.own_copy(&place.memory, instance);
        let (evaluated, step) = match self.pattern(&place.access) {
            LanePattern::Contiguous => (0, position as i64),
            LanePattern::Steps(steps) => (0, steps[position]),
            LanePattern::Uniform | LanePattern::Scattered => (position, 0),
        };
        let offset = self.polynomial(&place.access.offset, instance, evaluated).shifted(step);
        if place.memory.per_lane {
            base.shifted(position as i64 * size).plus(&offset, size * self.lanes as i64)
        } else {
            base.plus(&offset, size)
        }
    }

    pub(super) fn load_at(&mut self, place: &MemoryAccess, ty: Type, bytes: &Polynomial, extent: Extent) -> Value {
        let address = self.address(bytes);
        self.load_from(place, ty, address, extent)
    }

    pub(super) fn load_from(&mut self, place: &MemoryAccess, ty: Type, address: Address, extent: Extent) -> Value {
        let storage = storage_for(place.dtype);
        match extent {
            Extent::First(count) if self.is_nothing(count) => self.builder.constant(ty, 0),
            _ => self.builder.push(Inst::Load { address, storage, extent, readonly: place.readonly }, ty),
        }
    }

    fn is_nothing(&self, count: Value) -> bool {
        self.builder.function().integer(count).is_some_and(|count| count <= 0)
    }

    /// The lanes of the register that starts at iteration `first` that a contiguous access may touch.
    pub(super) fn extent(&mut self, instance: Instance, lane: Lane, first: usize) -> Extent {
        if instance.is_predicated() {
            let running = self.running(instance, lane);
            return Extent::Masked(running.high.filter(|_| first > 0).unwrap_or(running.low));
        }
        let count = self.count(instance);
        Extent::First(self.builder.binary_with(BinaryOp::Sub, count, first as i64))
    }

    /// The address for one iteration, or a harmless one if that iteration does not run.
    pub(super) fn safe_address(&mut self, place: &MemoryAccess, instance: Instance, position: usize) -> Address {
        let bytes = self.locate(place, instance, position);
        if !instance.is_predicated() && (position == 0 || self.known_count(instance).is_some()) {
            return self.address(&bytes);
        }
        let runs = if instance.is_predicated() {
            let running = self.running(instance, instance.mask.map_or(Lane::I32, |mask| self.lane(mask)));
            self.extract(running, position)
        } else {
            let (position, count) = (self.builder.index(position as i64), self.count(instance));
            self.builder.less(position, count)
        };
        let (real, spare) = (self.write_out(&bytes), self.spare_memory());
        Address::at(self.builder.select(runs, real, spare), 0)
    }

    /// Makes a mask of a `bool` as it comes from memory.
    pub(super) fn decode(&mut self, dtype: DType, pack: Pack) -> Pack {
        if dtype == DType::Bool { self.cast(DType::U8, dtype, pack) } else { pack }
    }

    /// Makes a `bool` ready for memory.
    pub(super) fn encode(&mut self, dtype: DType, pack: Pack) -> Pack {
        if dtype == DType::Bool { self.cast(dtype, DType::U8, pack) } else { pack }
    }

    pub(super) fn is_uniform(&self, place: &MemoryAccess) -> bool {
        *self.pattern_in_memory(place) == LanePattern::Uniform
    }

    pub(super) fn load(&mut self, place: &MemoryAccess, instance: Instance) -> Pack {
        let lane = lane_for(place.dtype);
        let (ty, size) = (self.builder.vector_type(lane), place.dtype.size() as i64);
        let count = self.known_count(instance);
        let pattern = self.pattern_in_memory(place);
        let raw = match pattern {
            LanePattern::Uniform => self.load_scalar(place, instance).into(),
            LanePattern::Contiguous => {
                let bytes = self.locate(place, instance, 0);
                self.by_parts(lane, |this, first| {
                    let extent = this.extent(instance, lane, first);
                    this.load_at(place, ty, &bytes.shifted(first as i64 * size), extent)
                })
            }
            LanePattern::Steps(steps)
                if let Some(count) = count.filter(|_| !instance.is_predicated())
                    && let Some(loaded) = self.load_nearby(place, instance, &steps[..count]) =>
            {
                loaded
            }
            _ => self.gather(place, instance).unwrap_or_else(|| {
                self.by_lanes(lane, count.unwrap_or(self.lanes), |this, position| {
                    let address = this.safe_address(place, instance, position);
                    this.load_from(place, ty.element(), address, Extent::All)
                })
            }),
        };
        self.decode(place.dtype, raw)
    }

    fn load_scalar(&mut self, place: &MemoryAccess, instance: Instance) -> Value {
        let (lane, bytes) = (lane_for(place.dtype), self.locate(place, instance, 0));
        let (ty, address) = (Type::scalar(lane), self.address(&bytes));
        if let Some(runs) = self.any_running(instance) {
            self.builder.begin_if(runs, false);
            let (value, zero) = (self.load_from(place, ty, address, Extent::All), self.builder.constant(ty, 0));
            self.builder.begin_else(&[value]);
            return self.builder.end_if(&[zero])[0];
        }
        let value = self.load_from(place, ty, address, Extent::All);
        if self.vector.is_some() && storage_for(place.dtype) == Storage::Lane {
            let vector = self.load_from(place, self.builder.vector_type(lane), address, Extent::Broadcast);
            // A scalar that is shared with outer code may be used where the vector is out of scope.
            if self.builder.depth_of(vector) == self.builder.depth_of(value) {
                self.broadcasts.insert(value, vector);
            }
        }
        value
    }

    /// A gather instruction, where it beats a load for each lane: under a mask, or with indices that are in a vector.
    fn gather(&mut self, place: &MemoryAccess, instance: Instance) -> Option<Pack> {
        let lane = lane_for(place.dtype);
        let (ty, offset) = (self.builder.vector_type(lane), &place.access.offset);
        if storage_for(place.dtype) != Storage::Lane || place.memory.per_lane || self.lanes < 4 {
            return None;
        }
        let masked = instance.is_predicated() || self.known_count(instance).is_none();
        let (base, indices) = match self.pattern(&place.access) {
            LanePattern::Steps(steps) if masked => {
                let step = |position: usize| steps.get(position).copied().unwrap_or(0);
                (self.locate(place, instance, 0), self.ramp(ty.integer().lane, step))
            }
            LanePattern::Scattered if (place.small || lane.bytes() == 8) && self.lane_stride(offset).is_none() => {
                (self.own_copy(&place.memory, instance), self.index_pack(offset, instance, ty.integer().lane))
            }
            _ => return None,
        };
        if let Some(found) = (!masked).then(|| self.look_up(place, &base, indices)).flatten() {
            return Some(found);
        }
        let (base, running) = (self.write_out(&base), self.running(instance, lane));
        Some(self.zip([indices, running], |builder, [indices, running]| {
            let mask = (builder.function().integer(running) != Some(-1)).then_some(running);
            builder.gather(ty, Address::indexed(base, indices, lane.bytes() as u8, 0), mask)
        }))
    }

    pub(super) fn store_at(&mut self, place: &MemoryAccess, value: Value, bytes: &Polynomial, extent: Extent) {
        if !matches!(extent, Extent::First(count) if self.is_nothing(count)) {
            let address = self.address(bytes);
            self.builder.store(value, address, storage_for(place.dtype), extent);
        }
    }

    pub(super) fn store(&mut self, place: &MemoryAccess, value: Pack, instance: Instance) {
        let (lane, value) = (lane_for(place.dtype), self.encode(place.dtype, value));
        let (width, size) = (self.register_lanes(lane), place.dtype.size() as i64);
        let count = self.known_count(instance);
        match self.pattern_in_memory(place) {
            LanePattern::Uniform if !self.is_vector(value) => {
                let (bytes, runs) = (self.locate(place, instance, 0), self.any_running(instance));
                runs.inspect(|&runs| self.builder.begin_if(runs, false));
                self.store_at(place, value.low, &bytes, Extent::All);
                runs.map(|_| self.builder.end_if(&[]));
            }
            LanePattern::Contiguous => {
                let (bytes, value) = (self.locate(place, instance, 0), self.spread(value));
                for (part, first) in value.parts().zip([0, width]) {
                    let whole = place.memory.per_lane && !instance.is_predicated() && self.lanes >= width;
                    let extent = if whole { Extent::All } else { self.extent(instance, lane, first) };
                    self.store_at(place, part, &bytes.shifted(first as i64 * size), extent);
                }
            }
            LanePattern::Steps(steps)
                if steps.iter().zip(0..).all(|(&step, position)| step == -position)
                    && !instance.is_predicated()
                    && count == Some(self.lanes.max(width)) =>
            {
                let (bytes, value) = (self.locate(place, instance, 0), self.spread(value));
                let backwards: Vec<u8> = (0..width as u8).rev().collect();
                for (part, last) in value.parts().zip([width - 1, 2 * width - 1]) {
                    let reversed = self.builder.shuffle(part, part, &backwards);
                    self.store_at(place, reversed, &bytes.shifted(-(last as i64) * size), Extent::All);
                }
            }
            _ => {
                for position in 0..count.unwrap_or(self.lanes) {
                    let (address, scalar) =
                        (self.safe_address(place, instance, position), self.extract(value, position));
                    self.builder.store(scalar, address, storage_for(place.dtype), Extent::All);
                }
            }
        }
    }

    /// Prefetches the line that the first of the iterations in lockstep names.
    pub(super) fn prefetch(&mut self, place: &MemoryAccess) {
        let bytes = self.locate(place, self.active[0], 0);
        let address = self.address(&bytes);
        self.builder.prefetch(address);
    }
}

fn is_small(buffer: &Buffer) -> bool {
    let reach = |(size, stride): (&Int, &Int)| size.as_constant()?.checked_mul(stride.as_constant()?.checked_abs()?);
    let total = buffer.shape.iter().zip(&buffer.strides).try_fold(0, |sum: i64, axis| sum.checked_add(reach(axis)?));
    total.is_some_and(|total| total <= i32::MAX.into())
}
