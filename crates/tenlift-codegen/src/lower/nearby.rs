//! Loads elements that lie near each other, such as one channel of an image, as whole registers that are shuffled.
//! ```text
//! x[2 * j]   ->  a = load x[0..8];  b = load x[7..15]
//!                blend:    a0 b1 a2 b3 a4 b5 a6 b7
//!                permute:  a0 a2 a4 a6 b1 b3 b5 b7
//! ```

use super::access::MemoryAccess;
use super::index::Polynomial;
use super::pack::{Pack, lane_for, storage_for};
use super::{Instance, Lowerer};
use crate::ir::{BinaryOp, Builder, Extent, Inst, Storage, Type, Value};

/// Lanes that lie within this many registers' worth of memory are loaded whole and shuffled.
const MAX_WINDOWS: usize = 4;
/// A wide register is made of blocks of this many 32-bit lanes, within which shuffles are cheap.
const BLOCK_LANES: usize = 4;

impl Lowerer<'_> {
    /// The elements at these distances from that of the first lane, unless they lie too far apart.
    pub(super) fn load_nearby(&mut self, place: &MemoryAccess, instance: Instance, steps: &[i64]) -> Option<Pack> {
        let lane = lane_for(place.dtype);
        let ty = self.builder.vector_type(lane);
        if place.dtype.size() == 1
            && steps.len() == ty.lanes.into()
            && (steps.iter().min(), steps.iter().max()) == (Some(&0), Some(&3))
        {
            let bytes = self.locate(place, instance, 0);
            let (address, readonly) = (self.address(&bytes), place.readonly);
            let word = Inst::Load { address, storage: Storage::Lane, extent: Extent::Broadcast, readonly };
            let words = self.builder.push(word, ty);
            return Some(self.take_bytes(place, words, &|lane| steps[lane] as usize).into());
        }
        if place.dtype.size() == 1
            && let Some(starts) = block_starts(steps, ty.lanes.into())
        {
            let bytes = self.locate(place, instance, 0);
            return Some(self.load_bytes(place, ty, &bytes, steps, &starts).into());
        }
        let mut plans = Windows::for_each_register(steps, ty.lanes.into())?.into_iter();
        let bytes = self.locate(place, instance, 0);
        Some(self.by_parts(lane, |this, _| match plans.next() {
            Some(windows) => this.load_shuffled(place, ty, &bytes, &windows),
            None => this.builder.constant(ty, 0),
        }))
    }

    /// The entries at `indices` of a table that fills one or two wide registers, which are permuted.
    pub(super) fn look_up(&mut self, place: &MemoryAccess, base: &Polynomial, indices: Pack) -> Option<Pack> {
        let ty = self.builder.vector_type(lane_for(place.dtype));
        let lanes = i64::from(ty.lanes);
        let registers = [1, 2].into_iter().find(|count| place.entries == Some(count * lanes))?;
        (place.readonly && place.dtype.size() == 4 && usize::from(ty.lanes) > BLOCK_LANES).then_some(())?;
        let load = |at: i64| self.load_at(place, ty.integer(), &base.shifted(at * lanes * 4), Extent::All);
        let halves: Vec<Value> = (0..registers).map(load).collect();
        // Indices that are the same in every lane, as those of a broadcast input are, come as one scalar.
        let indices = self.spread(indices);
        Some(self.map(indices, |builder, indices| {
            let mut found = builder.binary(BinaryOp::Lookup, indices, halves[0]);
            if let [_, high] = halves[..] {
                let (high, last) =
                    (builder.binary(BinaryOp::Lookup, indices, high), builder.integer(ty.integer(), lanes - 1));
                let is_high = builder.less(last, indices);
                found = builder.select(is_high, high, found);
            }
            builder.bitcast(ty.lane, found)
        }))
    }

    fn load_shuffled(&mut self, place: &MemoryAccess, ty: Type, bytes: &Polynomial, windows: &Windows) -> Value {
        let extent = Extent::First(self.builder.index(windows.length));
        let mut blended = None;
        for (number, start) in windows.starts.iter().enumerate() {
            let window = self.load_at(place, ty, &bytes.shifted(start * place.dtype.size() as i64), extent);
            let source =
                |(lane, owner): (u8, &Option<usize>)| if *owner == Some(number) { ty.lanes + lane } else { lane };
            let sources: Vec<u8> = (0..).zip(&windows.owners).map(source).collect();
            blended = Some(blended.map_or(window, |before| self.builder.shuffle(before, window, &sources)));
        }
        let blended = blended.expect("there is at least one window");
        self.builder.shuffle(blended, blended, &windows.sources)
    }

    /// Each block of the register is loaded from its start as 32-bit words. A lane takes the word that holds its byte,
    /// and shifts the other three bytes out.
    fn load_bytes(
        &mut self,
        place: &MemoryAccess,
        ty: Type,
        bytes: &Polynomial,
        steps: &[i64],
        starts: &[i64],
    ) -> Value {
        let extent = Extent::First(self.builder.index(BLOCK_LANES as i64));
        let shuffle = |builder: &mut Builder, a, b, source: &dyn Fn(usize) -> usize| {
            builder.shuffle(a, b, &(0..steps.len()).map(|lane| source(lane) as u8).collect::<Vec<_>>())
        };
        let load = |&start: &i64| {
            let address = self.address(&bytes.shifted(start));
            self.builder.push(Inst::Load { address, storage: Storage::Lane, extent, readonly: place.readonly }, ty)
        };
        let blocks: Vec<Value> = starts.iter().map(load).collect();
        let all = (1..blocks.len()).fold(blocks[0], |before, block| {
            let source = |lane| if lane / BLOCK_LANES == block { steps.len() + lane % BLOCK_LANES } else { lane };
            shuffle(&mut self.builder, before, blocks[block], &source)
        });
        let byte = |lane: usize| (steps[lane] - starts[lane / BLOCK_LANES]) as usize;
        let words = shuffle(&mut self.builder, all, all, &|lane| lane - lane % BLOCK_LANES + byte(lane) / 4);
        self.take_bytes(place, words, &byte)
    }

    /// One byte from the word in each lane.
    fn take_bytes(&mut self, place: &MemoryAccess, words: Value, byte: &dyn Fn(usize) -> usize) -> Value {
        let counts = self.builder.lanes(self.builder.ty(words), |lane| 24 - 8 * (byte(lane) % 4) as u64);
        let raised = self.builder.binary(BinaryOp::Shl, words, counts);
        let signed = storage_for(place.dtype) == Storage::I8;
        self.builder.binary_with(if signed { BinaryOp::Shr } else { BinaryOp::ShrUnsigned }, raised, 24)
    }
}

/// Where to load each block of a register full of bytes from, so that nothing outside the outermost is touched.
/// A register of one block is better served by [`Windows`].
fn block_starts(steps: &[i64], lanes: usize) -> Option<Vec<i64>> {
    const BYTES: i64 = 4 * BLOCK_LANES as i64;
    let (least, last_start) = (*steps.iter().min()?, steps.iter().max()? + 1 - BYTES);
    let start = |block: &[i64]| {
        let start = last_start.min(*block.iter().min()?);
        (start >= least && block.iter().all(|step| step - start < BYTES)).then_some(start)
    };
    (steps.len() == lanes && lanes > BLOCK_LANES).then(|| steps.chunks(BLOCK_LANES).map(start).collect())?
}

/// How to load elements that lie near each other: a few whole registers are blended into one, which is permuted.
///
/// The windows overlap by one element. So at any stride the wanted elements fall in different lanes, and the last
/// window ends at the last of them: nothing beyond is touched.
struct Windows {
    starts: Vec<i64>,
    /// The elements in each.
    length: i64,
    /// The window that each lane of the blend comes from.
    owners: Vec<Option<usize>>,
    /// The lane of the blend that each lane of the result comes from.
    sources: Vec<u8>,
}

impl Windows {
    fn for_each_register(steps: &[i64], width: usize) -> Option<Vec<Windows>> {
        steps.chunks(width).map(|steps| Windows::find(steps, width)).collect()
    }

    fn find(steps: &[i64], width: usize) -> Option<Windows> {
        let (least, greatest) = (*steps.iter().min()?, *steps.iter().max()?);
        let length = (greatest - least + 1).min(width as i64);
        let count = ((greatest - least) as usize).div_ceil(width - 1).max(1);
        if count > MAX_WINDOWS.min(steps.len().div_ceil(2)) {
            return None;
        }
        let start = |number: usize| (least + (number * (width - 1)) as i64).min(greatest + 1 - length);
        let starts: Vec<i64> = (0..count).map(start).collect();
        let (mut owners, mut sources): (_, Vec<u8>) = (vec![None; width], (0..width as u8).collect());
        for (source, step) in sources.iter_mut().zip(steps) {
            let mut places = starts.iter().map(|start| (step - start) as usize).enumerate();
            let (number, lane) =
                places.find(|&(number, lane)| lane < width && owners[lane].unwrap_or(number) == number)?;
            (owners[lane], *source) = (Some(number), lane as u8);
        }
        Some(Windows { starts, length, owners, sources })
    }
}
