//! Accesses that are strided across lanes but contiguous along an `Interleaved` loop. A square of them moves as whole
//! registers, and is transposed between them.

use tenlift_loops::{BufferId, ExprId, Indices};

use super::access::{Pattern, Place};
use super::expr::Group;
use super::locals::Home;
use super::pack::{Pack, lane_for};
use super::{Instance, Lowering, level_bits};
use crate::ir::{Builder, Extent, Value};

impl<'k> Lowering<'k> {
    /// The access, and the level along which it is contiguous, if it is worth transposing.
    pub(super) fn transposable(&mut self, buffer: BufferId, indices: &'k Indices) -> Option<(Place, usize)> {
        let vector = self.vector.filter(|_| self.levels.len() > 1 && self.divergence == 0)?;
        let Some(Home::Memory(memory)) = self.homes.get(&buffer) else { return None };
        let (memory, access) = (memory.clone(), self.access(buffer, indices));
        let strided = matches!(self.pattern(&access), Pattern::Steps(_) | Pattern::Scattered);
        let fills_register = self.register_lanes(lane_for(self.tables[buffer].dtype)) == self.lanes;
        let has_data = access.offset.any(&mut |atom| matches!(atom, tenlift_core::int::Atom::Data(_)));
        if !strided || !fills_register || has_data || memory.per_lane {
            return None;
        }
        // A local that is declared inside a level has a copy for each of its instances.
        let level = (memory.levels..self.levels.len()).find(|&level| {
            level != vector.level
                && self.levels[level].copies >= self.lanes
                && access.offset.linear_in(self.levels[level].var).is_some_and(|(stride, _)| stride.is(1))
        })?;
        Some((self.place(buffer, indices, memory), level))
    }

    /// The instances that make a square with `instance`, if there are enough and all their lanes run.
    pub(super) fn square(&mut self, instance: Instance, level: usize) -> Option<Group> {
        let first = instance.digit(level) / self.lanes * self.lanes;
        let whole = first + self.lanes <= self.levels[level].copies && self.known_count(instance).is_some();
        whole.then(|| (first..first + self.lanes).map(|digit| instance.with_digit(level, digit)).collect())
    }

    /// Loads the whole square that `instance` is in, if it is in one, and returns its own part.
    pub(super) fn load_transposed(
        &mut self,
        id: ExprId,
        buffer: BufferId,
        indices: &'k Indices,
        instance: Instance,
    ) -> Option<Pack> {
        let (place, level) = self.transposable(buffer, indices)?;
        let (square, count) = (self.square(instance, level)?, self.known_count(instance)?);
        let ty = self.builder.vector_type(lane_for(place.dtype));
        let mut rows = vec![self.builder.constant(ty, 0); self.lanes];
        for (position, row) in rows.iter_mut().enumerate().take(count) {
            let bytes = self.locate(&place, square[0], position);
            *row = self.load_at(&place, ty, &bytes, Extent::All);
        }
        transpose(&mut self.builder, &mut rows);
        for (&sibling, column) in square.iter().zip(rows) {
            let column = self.decode(place.dtype, column.into());
            self.remember(id, sibling, column);
        }
        debug_assert!(self.survey.facts[id].varies & level_bits(level) != 0);
        Some(self.value(id, instance))
    }

    /// Stores a value for each instance of a square.
    pub(super) fn store_transposed(&mut self, place: &Place, square: &[Instance], value: ExprId) {
        let column = |&instance: &Instance| {
            let encoded = self.encode(place.dtype, self.value(value, instance));
            self.spread(encoded).low
        };
        let mut rows: Vec<Value> = square.iter().map(column).collect();
        transpose(&mut self.builder, &mut rows);
        for (position, row) in rows.into_iter().enumerate().take(self.known_count(square[0]).unwrap_or(0)) {
            let bytes = self.locate(place, square[0], position);
            self.store_at(place, row, &bytes, Extent::All);
        }
    }
}

/// Transposes as many registers as each has lanes, with shuffles that are one instruction on every processor.
fn transpose(builder: &mut Builder, rows: &mut [Value]) {
    let (lanes, narrow) = (rows.len(), builder.ty(rows[0]).lane.bytes() == 4);
    let mut mix = |a: Value, b: Value, source: &dyn Fn(usize, usize) -> usize| {
        [0, 1].map(|side| builder.shuffle(a, b, &(0..lanes).map(|lane| source(side, lane) as u8).collect::<Vec<_>>()))
    };
    // Swaps the odd blocks of one register with the even blocks of another.
    let swap = |block: usize| {
        move |side: usize, lane: usize| {
            if lane & block == 0 { lane + side * block } else { lanes + lane + side * block - block }
        }
    };
    let mut block = 1;
    if narrow {
        let zip = |side: usize, lane: usize| lane / 4 * 4 + side * 2 + lane % 4 / 2 + lane % 2 * lanes;
        for four in rows.chunks_exact_mut(4) {
            let (upper, lower) = (mix(four[0], four[1], &zip), mix(four[2], four[3], &zip));
            four.copy_from_slice([0, 1].map(|side| mix(upper[side], lower[side], &swap(2))).as_flattened());
        }
        block = 4;
    }
    while block < lanes {
        for row in (0..lanes).filter(|row| row & block == 0) {
            [rows[row], rows[row + block]] = mix(rows[row], rows[row + block], &swap(block));
        }
        block *= 2;
    }
}
