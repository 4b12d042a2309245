//! How the iterations of a parallel loop are dealt out.
//!
//! Each thread has a share of them in one atomic word. It takes pieces from the front of its own, so the same thread
//! meets the same rows in one loop after another and finds them in its cache, and then from the back of the others'.

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

/// A piece is this fraction of what is left of a share: few claims, and small pieces at the end.
const PIECE_DIVISOR: u32 = 3;

/// It is aligned so that a word that one thread polls is away from the cache lines that others write.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Share {
    /// The units that nobody has taken: the first in the low half, and one past the last in the high half.
    units: AtomicU64,
    /// Whether the worker that waits on this share has to be woken.
    pub asleep: AtomicBool,
}

impl Share {
    /// Makes this the share at `position` of `count` that make up `0..units`. Tells whether it has any.
    pub fn deal(&self, units: u32, position: usize, count: usize) -> bool {
        let boundary = |position: usize| (u64::from(units) * position as u64).div_ceil(count as u64) as u32;
        let (begin, end) = (boundary(position), boundary(position + 1));
        self.units.store(pack(begin, end), SeqCst);
        begin < end
    }

    pub fn is_empty(&self, order: Ordering) -> bool {
        let units = self.units.load(order);
        units as u32 == (units >> 32) as u32
    }

    fn take(&self, from_front: bool) -> Option<(u32, u32)> {
        let mut units = self.units.load(Relaxed);
        loop {
            let (begin, end) = (units as u32, (units >> 32) as u32);
            let length = (end - begin).div_ceil(PIECE_DIVISOR);
            let (piece, rest) = match (length, from_front) {
                (0, _) => return None,
                (_, true) => ((begin, begin + length), pack(begin + length, end)),
                (_, false) => ((end - length, end), pack(begin, end - length)),
            };
            match self.units.compare_exchange_weak(units, rest, Acquire, Relaxed) {
                Ok(_) => return Some(piece),
                Err(now) => units = now,
            }
        }
    }
}

fn pack(begin: u32, end: u32) -> u64 {
    u64::from(end) << 32 | u64::from(begin)
}

/// Takes pieces until none is left, starting with the share at `own`, and hands each to `work` as its two ends.
pub(crate) fn drain(shares: &[Share], own: usize, mut work: impl FnMut(u32, u32)) {
    for other in (own..shares.len()).chain(0..own) {
        while let Some((begin, end)) = shares[other].take(other == own) {
            work(begin, end);
        }
    }
}
