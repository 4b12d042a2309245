//! Lays blocks out by playing their lifetimes through an allocator that prefers memory that is still in cache.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;
use tenlift_core::abi::ALIGNMENT;

use super::lifetimes::Lifetime;
use crate::tuning::{LEAST_WARM_FILL, WARM_FREES};

/// Each block's position in `lifetimes`, from the bottom of the arena up, with the earlier entries of that list
/// that it lies directly above. Any two blocks that are alive together are joined by a chain of these.
pub(super) fn lay_out(lifetimes: &[Lifetime], sizes: &[u64]) -> Vec<(usize, SmallVec<[usize; 2]>)> {
    let mut by_end: Vec<usize> = (0..lifetimes.len()).collect();
    by_end.sort_by_key(|&block| lifetimes[block].last);
    let mut by_end = by_end.into_iter().peekable();

    let mut heap = Heap::default();
    let mut starts = Vec::with_capacity(lifetimes.len());
    let mut above = vec![SmallVec::<[usize; 2]>::new(); lifetimes.len()];
    for (block, lifetime) in lifetimes.iter().enumerate() {
        while let Some(dead) = by_end.next_if(|&other| lifetimes[other].last < lifetime.first) {
            heap.free(starts[dead]);
        }
        let start = heap.allocate(block, sizes[block].max(1).next_multiple_of(ALIGNMENT as u64).into());
        starts.push(start);
        above[block].extend(heap.live.range(..start).next_back().map(|(_, &(_, below))| below));
        if let Some((_, &(_, over))) = heap.live.range(start + 1..).next() {
            above[over].push(block);
        }
    }

    let mut order: Vec<usize> = (0..lifetimes.len()).collect();
    order.sort_by_key(|&block| starts[block]);
    let mut ranks = vec![0; order.len()];
    order.iter().enumerate().for_each(|(rank, &block)| ranks[block] = rank);
    order.into_iter().map(|block| (block, above[block].iter().map(|&below| ranks[below]).collect())).collect()
}

/// Addresses are wide, so that absurd sizes still give an order.
#[derive(Default)]
struct Heap {
    /// From each live block's start to its end and its number.
    live: BTreeMap<u128, (u128, usize)>,
    /// The length and start of each gap below a live block.
    gaps: BTreeSet<(u128, u128)>,
    /// Where the blocks that were freed started, the latest last.
    freed: Vec<u128>,
}

impl Heap {
    /// The start and end of the free space around `address`. That at the top has no end.
    fn space_at(&self, address: u128) -> (u128, Option<u128>) {
        let start = self.live.range(..=address).next_back().map_or(0, |(_, &(end, _))| end);
        (start, self.live.range(address + 1..).next().map(|(&next, _)| next))
    }

    fn allocate(&mut self, block: usize, size: u128) -> u128 {
        let warm = self.freed.iter().rev().take(WARM_FREES).find_map(|&address| {
            let (start, end) = self.space_at(address);
            let length = end? - start;
            (size..=size * LEAST_WARM_FILL).contains(&length).then_some((length, start))
        });
        let start = match warm.or_else(|| self.gaps.range((size, 0)..).next().copied()) {
            Some((length, start)) => {
                self.gaps.remove(&(length, start));
                self.gaps.insert((length - size, start + size));
                start
            }
            None => self.live.last_key_value().map_or(0, |(_, &(end, _))| end),
        };
        self.live.insert(start, (start + size, block));
        start
    }

    fn free(&mut self, address: u128) {
        let Some((end, _)) = self.live.remove(&address) else { return };
        let (start, next) = self.space_at(address);
        self.gaps.remove(&(address - start, start));
        if let Some(next) = next {
            self.gaps.remove(&(next - end, end));
            self.gaps.insert((next - start, start));
        }
        self.freed.push(address);
    }
}
