//! The value of an expression in one instance, and the masks that say which of its lanes count.

use tenlift_core::{DType, Scalar};

use super::{Instance, Lowerer};
use crate::ir::{Builder, Condition, Conversion, Inst, Lane, Storage, Type, Value, Values};

/// A scalar, which is the same in every lane; or a vector, in two registers if its lanes do not fit in one.
///
/// A narrow integer is extended to 32 bits as its sign says, a half is its bits, and a `bool` is a mask of any width.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Pack {
    pub low: Value,
    pub high: Option<Value>,
}

impl From<Value> for Pack {
    fn from(low: Value) -> Pack {
        Pack { low, high: None }
    }
}

impl Pack {
    /// The pack of one or two registers.
    pub fn of(parts: &[Value]) -> Pack {
        Pack { low: parts[0], high: parts.get(1).copied() }
    }

    pub fn parts(self) -> impl Iterator<Item = Value> {
        std::iter::once(self.low).chain(self.high)
    }

    /// The same shape, filled from `values`.
    pub fn refill(self, values: &mut impl Iterator<Item = Value>) -> Pack {
        Pack::of(&values.take(self.parts().count()).collect::<Values>())
    }
}

/// The lane that values of `dtype` are computed in.
pub(super) fn lane_for(dtype: DType) -> Lane {
    match dtype {
        DType::F32 => Lane::F32,
        DType::F64 => Lane::F64,
        DType::I64 | DType::U64 => Lane::I64,
        _ => Lane::I32,
    }
}

/// How values of `dtype` are kept in memory.
pub(super) fn storage_for(dtype: DType) -> Storage {
    match dtype {
        DType::I8 => Storage::I8,
        DType::U8 | DType::Bool => Storage::U8,
        DType::I16 => Storage::I16,
        DType::U16 | DType::F16 | DType::BF16 => Storage::U16,
        _ => Storage::Lane,
    }
}

impl Lowerer<'_> {
    pub(super) fn constant(&mut self, value: Scalar) -> Pack {
        let bits = match value.dtype() {
            DType::Bool => value.bits().wrapping_neg(),
            dtype if dtype.is_signed() => value.to::<i64>() as u64,
            _ => value.bits(),
        };
        self.builder.constant(Type::scalar(lane_for(value.dtype())), bits).into()
    }

    pub(super) fn is_vector(&self, pack: Pack) -> bool {
        self.builder.ty(pack.low).is_vector()
    }

    pub(super) fn lane(&self, pack: Pack) -> Lane {
        self.builder.ty(pack.low).lane
    }

    /// The lanes of `lane` in a register.
    pub(super) fn register_lanes(&self, lane: Lane) -> usize {
        self.builder.vector_type(lane).lanes.into()
    }

    /// A vector of `lane`, from the register that starts at each given iteration.
    pub(super) fn by_parts(&mut self, lane: Lane, mut part: impl FnMut(&mut Self, usize) -> Value) -> Pack {
        let width = self.register_lanes(lane);
        Pack { low: part(self, 0), high: (self.lanes > width).then(|| part(self, width)) }
    }

    /// A vector of `lane`, from a scalar for each of the first `count` iterations.
    pub(super) fn by_lanes(&mut self, lane: Lane, count: usize, mut at: impl FnMut(&mut Self, usize) -> Value) -> Pack {
        let (ty, width) = (self.builder.vector_type(lane), self.register_lanes(lane));
        self.by_parts(lane, |this, first| {
            let scalars: Vec<Value> = (first..count.min(first + width)).map(|each| at(this, each)).collect();
            if scalars.is_empty() { this.builder.constant(ty, 0) } else { this.builder.assemble(&scalars) }
        })
    }

    /// A vector of the integers `step(0)`, `step(1)` and so on.
    pub(super) fn ramp(&mut self, lane: Lane, step: impl Fn(usize) -> i64) -> Pack {
        let ty = self.builder.vector_type(lane);
        self.by_parts(lane, |this, first| this.builder.lanes(ty, |each| step(first + each) as u64))
    }

    /// The value for one iteration.
    pub(super) fn extract(&mut self, pack: Pack, position: usize) -> Value {
        let width = usize::from(self.builder.ty(pack.low).lanes);
        match pack.high {
            _ if width == 1 => pack.low,
            Some(high) if position >= width => self.builder.extract(high, (position - width) as u8),
            _ => self.builder.extract(pack.low, position as u8),
        }
    }

    /// `pack` as a vector.
    pub(super) fn spread(&mut self, pack: Pack) -> Pack {
        if self.is_vector(pack) {
            return pack;
        }
        let vector = self.broadcasts.get(&pack.low).copied().unwrap_or_else(|| self.builder.splat(pack.low));
        self.by_parts(self.lane(pack), |_, _| vector)
    }

    /// `operation` on each register of `pack`.
    pub(super) fn map(&mut self, pack: Pack, mut operation: impl FnMut(&mut Builder, Value) -> Value) -> Pack {
        self.zip([pack], |builder, [value]| operation(builder, value))
    }

    /// `operation` on the corresponding registers of `packs`, whose lanes are all of one width.
    pub(super) fn zip<const N: usize>(
        &mut self,
        mut packs: [Pack; N],
        mut operation: impl FnMut(&mut Builder, [Value; N]) -> Value,
    ) -> Pack {
        if packs.iter().any(|&pack| self.is_vector(pack)) {
            packs = packs.map(|pack| self.spread(pack));
        }
        let low = operation(&mut self.builder, packs.map(|pack| pack.low));
        let high = packs[0].high.map(|_| operation(&mut self.builder, packs.map(|pack| pack.high.unwrap_or(pack.low))));
        Pack { low, high }
    }

    /// `pack` converted from lanes of 32 bits to `lane`, of 64.
    pub(super) fn widen(&mut self, conversion: Conversion, lane: Lane, pack: Pack) -> Pack {
        if !self.is_vector(pack) {
            return self.builder.convert(conversion, lane, pack.low).into();
        }
        self.by_parts(lane, |this, first| this.builder.widen(conversion, pack.low, first > 0))
    }

    /// `pack` converted from lanes of 64 bits to `lane`, of 32.
    pub(super) fn narrow(&mut self, conversion: Conversion, lane: Lane, pack: Pack) -> Pack {
        if !self.is_vector(pack) {
            return self.builder.convert(conversion, lane, pack.low).into();
        }
        self.builder.narrow(conversion, pack.low, pack.high.unwrap_or(pack.low)).into()
    }

    /// A mask or a signed integer, with lanes as wide as `lane`.
    pub(super) fn resize(&mut self, pack: Pack, lane: Lane) -> Pack {
        match (self.lane(pack).bytes(), lane.bytes()) {
            (4, 8) => self.widen(Conversion::SignExtend, Lane::I64, pack),
            (8, 4) => self.narrow(Conversion::Wrap, Lane::I32, pack),
            _ => pack,
        }
    }

    /// Two masks at one width, which is that of a vector if either is one.
    pub(super) fn alike(&mut self, a: Pack, b: Pack) -> [Pack; 2] {
        let lane = match (self.is_vector(a), self.is_vector(b)) {
            (true, false) => self.lane(a),
            (false, true) => self.lane(b),
            _ if self.lane(a) == self.lane(b) => self.lane(a),
            _ => Lane::I32,
        };
        [self.resize(a, lane), self.resize(b, lane)]
    }

    /// `a` where `mask` is set, and `b` elsewhere.
    pub(super) fn select(&mut self, mask: Pack, a: Pack, b: Pack) -> Pack {
        let [a, b] = if self.lane(a) == self.lane(b) { [a, b] } else { self.alike(a, b) };
        let vector = [mask, a, b].iter().any(|&pack| self.is_vector(pack));
        let mask = if vector { self.resize(mask, self.lane(a)) } else { mask };
        self.zip([mask, a, b], |builder, [mask, a, b]| match builder.function()[mask] {
            // A clamp that is written with comparisons is exactly the instruction, NaN and all.
            Inst::Compare(Condition::Lt, x, y) if builder.ty(a).is_float() && (x, y) == (a, b) => builder.min(a, b),
            Inst::Compare(Condition::Lt, x, y) if builder.ty(a).is_float() && (x, y) == (b, a) => builder.max(a, b),
            _ => builder.select(mask, a, b),
        })
    }

    /// `instance`, running only where `condition` holds as well.
    pub(super) fn restrict(&mut self, instance: Instance, condition: Pack) -> Instance {
        let vector = self.is_vector(condition);
        let both = match if vector { instance.mask } else { instance.guard.map(Pack::from) } {
            Some(before) => self.both(before, condition),
            None => condition,
        };
        if vector { Instance { mask: Some(both), ..instance } } else { Instance { guard: Some(both.low), ..instance } }
    }

    fn both(&mut self, a: Pack, b: Pack) -> Pack {
        let masks = self.alike(a, b);
        self.zip(masks, |builder, [a, b]| builder.and(a, b))
    }

    /// The iterations that `instance` stands for, before any condition.
    pub(super) fn count(&mut self, instance: Instance) -> Value {
        match self.vector {
            Some(vector) if instance.digit(vector.level) + 1 == self.levels[vector.level].copies => vector.last_count,
            _ => self.builder.index(self.lanes as i64),
        }
    }

    /// [`Lowerer::count`], if it is a constant.
    pub(super) fn known_count(&mut self, instance: Instance) -> Option<usize> {
        let count = self.count(instance);
        self.builder.function().integer(count).map(|count| count as usize)
    }

    /// The mask, as wide as `lane`, of the iterations of `instance` that run.
    pub(super) fn running(&mut self, instance: Instance, lane: Lane) -> Pack {
        let (count, ty) = (self.count(instance), self.builder.vector_type(lane));
        let mut running = self.by_parts(lane, |this, first| {
            let first = this.builder.index(first as i64);
            let count = this.builder.sub(count, first);
            this.builder.first_lanes(ty, count)
        });
        for condition in instance.guard.map(Pack::from).into_iter().chain(instance.mask) {
            let condition = self.resize(condition, lane);
            running = self.both(running, condition);
        }
        running
    }

    /// A condition for an `if`: whether any iteration of `instance` runs. `None` if one certainly does.
    pub(super) fn any_running(&mut self, instance: Instance) -> Option<Value> {
        let Some(mask) = instance.mask else { return instance.guard };
        let running = self.running(instance, self.lane(mask));
        Some(self.any(running))
    }

    /// A condition for an `if`: whether any lane of `mask` is set.
    pub(super) fn any(&mut self, mask: Pack) -> Value {
        let merged = mask.high.map_or(mask.low, |high| self.builder.or(mask.low, high));
        self.builder.any(merged)
    }
}
