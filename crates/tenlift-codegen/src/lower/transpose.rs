//! Accesses that are strided across lanes but contiguous along an `Interleaved` loop move a square at a time.
//! ```text
//! interleaved(8) i: vector(8) j:   ->  load the 8 rows x[j, 0..8], and transpose them by shuffles
//!   out[i, j] = x[j, i]                store the 8 rows out[i, 0..8]
//! ```

use tenlift_core::IntParts;
use tenlift_loops::{BufferId, ExprId, Indices};

use super::access::{LanePattern, MemoryAccess};
use super::expr::Group;
use super::locals::BufferHome;
use super::pack::{Pack, lane_for, storage_for};
use super::{Instance, Lowerer};
use crate::ir::{Builder, Extent, Value};

/// With fewer interleaved iterations than this, a transpose costs more than it saves.
const MIN_SIDE: usize = 4;

impl<'k> Lowerer<'k> {
    /// The access, and the level along which it is contiguous, if it is worth transposing.
    pub(super) fn transposable(&mut self, buffer: BufferId, indices: &'k Indices) -> Option<(MemoryAccess, usize)> {
        let vector = self.vector.filter(|_| self.levels.len() > 1 && self.divergence == 0)?;
        let Some(BufferHome::Memory(memory)) = self.homes.get(&buffer) else { return None };
        let (memory, access) = (memory.clone(), self.access(buffer, indices));
        let strided = matches!(self.pattern(&access), LanePattern::Steps(_) | LanePattern::Scattered);
        let fills_register = self.register_lanes(lane_for(self.tables[buffer].dtype)) == self.lanes;
        if !strided || !fills_register || access.offset.reads_data() || memory.per_lane {
            return None;
        }
        // A local that is declared inside a level has a copy for each of its instances.
        let level = (memory.levels..self.levels.len()).find(|&level| {
            level != vector.level
                && self.levels[level].copies > 1
                && access.offset.linear_in(self.levels[level].var).is_some_and(|(stride, _)| stride.is(1))
        })?;
        Some((self.place(buffer, indices, memory), level))
    }

    /// The instances that make a square with `instance`, or most of one.
    fn square(&self, instance: Instance, level: usize) -> Option<Group> {
        let first = instance.digit(level) / self.lanes * self.lanes;
        let digits = first..self.levels[level].copies.min(first + self.lanes);
        (digits.len() >= MIN_SIDE.min(self.lanes))
            .then(|| digits.map(|digit| instance.with_digit(level, digit)).collect())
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
        let (square, count) = (self.square(instance, level)?, self.known_count(instance).unwrap_or(self.lanes));
        let ty = self.builder.vector_type(lane_for(place.dtype));
        let extent = Extent::First(self.builder.index(square.len() as i64));
        let mut rows = vec![self.builder.constant(ty, 0); self.lanes];
        for (position, row) in rows.iter_mut().enumerate().take(count) {
            let address = self.safe_address(&place, square[0], position);
            *row = self.load_from(&place, ty, address, extent);
        }
        transpose(&mut self.builder, &mut rows);
        for (&sibling, column) in square.iter().zip(rows) {
            let column = self.decode(place.dtype, column.into());
            self.remember(id, sibling, column);
        }
        Some(self.value(id, instance))
    }

    /// Whether the instances of `level` fill the gaps between each other's lanes exactly, as a pixel's channels do.
    fn is_woven(&mut self, place: &MemoryAccess, instance: Instance, level: usize) -> bool {
        let copies = self.levels[level].copies;
        let woven = |steps: &[i64]| steps.iter().copied().eq((0..).step_by(copies).take(self.lanes));
        copies <= MIN_SIDE.min(self.lanes - 1)
            && matches!(self.pattern(&place.access), LanePattern::Steps(steps) if woven(steps))
            && self.known_count(instance) == Some(self.lanes)
    }

    /// The instances that [`Lowerer::store_transposed`] can store together with `instance`.
    pub(super) fn stored_with(&mut self, place: &MemoryAccess, instance: Instance, level: usize) -> Option<Group> {
        if self.is_woven(place, instance, level) {
            return Some((0..self.levels[level].copies).map(|digit| instance.with_digit(level, digit)).collect());
        }
        self.square(instance, level)
    }

    pub(super) fn store_transposed(
        &mut self,
        place: &MemoryAccess,
        level: usize,
        instances: &[Instance],
        value: ExprId,
    ) {
        let column = |&instance: &Instance| {
            let encoded = self.encode(place.dtype, self.value(value, instance));
            self.spread(encoded).low
        };
        let (mut rows, first): (Vec<Value>, _) = (instances.iter().map(column).collect(), instances[0]);
        if self.is_woven(place, first, level) {
            let (bytes, step) = (self.locate(place, first, 0), self.lanes * place.dtype.size());
            for (row, offset) in weave(&mut self.builder, &rows).into_iter().zip((0..).step_by(step)) {
                self.store_at(place, row, &bytes.shifted(offset), Extent::All);
            }
            return;
        }
        rows.resize(self.lanes, rows[0]);
        transpose(&mut self.builder, &mut rows);
        let extent = Extent::First(self.builder.index(instances.len() as i64));
        for (position, row) in rows.into_iter().enumerate().take(self.known_count(first).unwrap_or(self.lanes)) {
            let address = self.safe_address(place, first, position);
            self.builder.store(row, address, storage_for(place.dtype), extent);
        }
    }
}

/// The first lane of each register, then the second lane of each, and so on, in as many registers.
fn weave(builder: &mut Builder, columns: &[Value]) -> Vec<Value> {
    let (count, lanes) = (columns.len(), usize::from(builder.ty(columns[0]).lanes));
    // With an odd count, a register's lanes all go to different lanes, so one permutation serves every result.
    let position = |column: usize, lane: usize| if count % 2 == 1 { (lane * count + column) % lanes } else { lane };
    let mut permuted = Vec::new();
    for (column, &value) in columns.iter().enumerate() {
        let mut sources = vec![0; lanes];
        (0..lanes).for_each(|lane| sources[position(column, lane)] = lane as u8);
        permuted.push(builder.shuffle(value, value, &sources));
    }
    let row = |row: usize| {
        (1..count).fold(permuted[0], |before, column| {
            let source = |lane: usize| match ((row * lanes + lane) % count, (row * lanes + lane) / count) {
                (owner, from) if owner == column => lanes + position(column, from),
                (0, from) if column == 1 => position(0, from),
                _ => lane,
            };
            builder.shuffle(before, permuted[column], &(0..lanes).map(|lane| source(lane) as u8).collect::<Vec<_>>())
        })
    };
    (0..count).map(row).collect()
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
