//! Memory for arenas, packed weights and outputs.
//!
//! Large regions come straight from the system, on huge pages where it gives them: filling a fresh one then takes
//! a five-hundredth of the page faults, and streaming through it misses the TLB as seldom.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use memmap2::{MmapMut, MmapOptions, MmapRaw};
use tenlift_core::abi::ALIGNMENT;
use tenlift_core::fork::Lock;
use tenlift_core::{Allocation, DType, Result, Tensor, error};

const HUGE_PAGE: usize = 2 << 20;
/// A multiple of every system's page size.
const PAGE: usize = 64 << 10;
/// Below this, the allocator reuses memory by itself; above, it may hand it back to the system at each free.
const RECYCLED_FROM: usize = 32 << 10;
/// The most that the process keeps of dropped outputs, and likewise of idle scratch.
const KEPT_BYTES: usize = 128 << 20;
/// The scratch of the latest call is kept up to this size, alone. A large model would otherwise page-fault on all of it
/// at every call.
const LATEST_SCRATCH_BYTES: usize = 1 << 30;

/// Initialised bytes that start on a cache line, and are written through a raw pointer.
pub(crate) struct Region {
    start: *mut u8,
    len: usize,
    _owner: Owner,
}

type Owner = (Option<Allocation>, Option<MmapRaw>);

// SAFETY: a region is plain memory with one owner.
unsafe impl Send for Region {}
// SAFETY: `&Region` gives only a raw pointer.
unsafe impl Sync for Region {}

impl Default for Region {
    fn default() -> Region {
        Region { start: std::ptr::without_provenance_mut(ALIGNMENT), len: 0, _owner: (None, None) }
    }
}

fn map(len: usize, extra: usize) -> Result<MmapRaw> {
    let map: std::io::Result<MmapMut> = MmapOptions::new().len(len.saturating_add(extra)).map_anon();
    map.map(MmapRaw::from).map_err(|cause| error!(Limit, "cannot allocate {len} bytes: {cause}"))
}

impl Region {
    pub(crate) fn new(len: usize) -> Result<Region> {
        if len < HUGE_PAGE / 2 {
            let mut allocation = Allocation::zeroed(len)?;
            return Ok(Region { start: allocation.as_mut().as_mut_ptr(), len, _owner: (Some(allocation), None) });
        }
        let map = map(len, 2 * HUGE_PAGE)?;
        let skipped = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        // The last huge page is taken only if at least half of it is used. The advice may be declined.
        #[cfg(target_os = "linux")]
        drop(map.advise_range(memmap2::Advice::HugePage, skipped, (len + HUGE_PAGE / 2) / HUGE_PAGE * HUGE_PAGE));
        Ok(Region { start: map.as_mut_ptr().wrapping_add(skipped), len, _owner: (None, Some(map)) })
    }

    /// A region that ends against a page that cannot be touched, and so need not start on a cache line.
    pub(crate) fn guarded(len: usize) -> Result<Region> {
        let map = map(len, 4 * PAGE)?;
        let first = map.as_mut_ptr().wrapping_add(map.as_ptr().addr().wrapping_neg() % PAGE);
        let end = first.wrapping_add(PAGE + len.next_multiple_of(PAGE));
        #[cfg(unix)]
        for guard in [first, end] {
            // SAFETY: both guards lie within the mapping, and outside the region.
            if unsafe { libc::mprotect(guard.cast(), PAGE, libc::PROT_NONE) } != 0 {
                return Err(error!(Limit, "cannot protect a guard page: {}", std::io::Error::last_os_error()));
            }
        }
        Ok(Region { start: end.wrapping_sub(len), len, _owner: (None, Some(map)) })
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        self.start
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Gives the whole pages among `len` bytes from `offset` back to the system.
    ///
    /// # Safety
    /// Those bytes must lie in the region, and nothing may use them again.
    pub(crate) unsafe fn discard(&self, offset: usize, len: usize) {
        let start = self.start.addr() + offset;
        let (from, to) = (start.next_multiple_of(PAGE), (start + len) / PAGE * PAGE);
        #[cfg(unix)]
        if let Some(map) = self._owner.1.as_ref().filter(|_| from < to) {
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the caller has given these bytes up.
            drop(unsafe { map.unchecked_advise_range(advice, from - map.as_ptr().addr(), to - from) });
        }
    }

    /// Has the system back every page now.
    pub(crate) fn touch(&mut self) {
        for offset in (0..self.len).step_by(4096) {
            // SAFETY: the byte is within the region, which is borrowed exclusively.
            unsafe { self.start.add(offset).write_volatile(0) };
        }
    }
}

/// Regions that nothing is using, each with the program that allocated it. Any program may take one.
#[derive(Default)]
struct Idle {
    /// The most recently used is last.
    regions: VecDeque<(Region, Weak<Recycler>)>,
    bytes: usize,
}

static OUTPUTS: Lock<Idle> = Lock::new(Idle { regions: VecDeque::new(), bytes: 0 });
static SCRATCH: Lock<Idle> = Lock::new(Idle { regions: VecDeque::new(), bytes: 0 });

impl Idle {
    fn remove(&mut self, position: usize) -> Option<(Region, Weak<Recycler>)> {
        self.regions.remove(position).inspect(|(region, _)| self.bytes -= region.len)
    }

    /// Takes the most recently used region whose length `fits`.
    fn take(&mut self, fits: impl Fn(usize) -> bool) -> Option<(Region, Weak<Recycler>)> {
        self.remove(self.regions.iter().rposition(|(region, _)| fits(region.len))?)
    }

    /// The positions of the regions that `owner` allocated, oldest first.
    fn owned_by(&self, owner: &Recycler) -> impl Iterator<Item = usize> {
        (0..self.regions.len()).filter(move |&position| std::ptr::eq(self.regions[position].1.as_ptr(), owner))
    }

    /// Adds a region, and gives those that it pushes out, to be freed once the lock is released.
    fn put(&mut self, region: Region, owner: &Arc<Recycler>, most_owned: usize) -> Vec<(Region, Weak<Recycler>)> {
        self.bytes += region.len;
        self.regions.push_back((region, Arc::downgrade(owner)));
        let oldest = self.owned_by(owner).next().filter(|_| self.owned_by(owner).count() > most_owned);
        let mut surplus = Vec::from_iter(oldest.and_then(|position| self.remove(position)));
        while self.bytes > KEPT_BYTES && self.regions.len() > 1 {
            surplus.extend(self.remove(0));
        }
        surplus
    }
}

/// One program's part in the memory that the process keeps between calls, so that they do not page-fault: that of
/// dropped outputs, and large scratch. What the program allocated is freed when this is dropped.
pub struct Recycler {
    most_outputs: usize,
}

impl Recycler {
    /// A recycler that keeps up to `most_outputs` of its program's dropped outputs.
    pub fn new(most_outputs: usize) -> Arc<Recycler> {
        Arc::new(Recycler { most_outputs })
    }

    /// Frees the idle memory that this program allocated.
    pub fn clear(&self) {
        for idle in [&OUTPUTS, &SCRATCH] {
            let mut idle = idle.lock();
            let own: Vec<usize> = idle.owned_by(self).collect();
            let freed: Vec<_> = own.into_iter().rev().map(|position| idle.remove(position)).collect();
            // A library that is unloaded never drops its statics.
            idle.regions.shrink_to_fit();
            drop((idle, freed));
        }
    }

    /// The bytes of idle scratch that this program allocated.
    pub fn scratch_bytes(&self) -> usize {
        let idle = SCRATCH.lock();
        idle.owned_by(self).map(|position| idle.regions[position].0.len).sum()
    }

    /// At least `len` bytes of unspecified contents, for the length of one call. A new region has `new_len`.
    pub(crate) fn scratch(self: &Arc<Self>, len: usize, new_len: usize) -> Result<Scratch> {
        // The smallest that will do, since a call whose sizes depend on data goes on to ask for more.
        let mut idle = SCRATCH.lock();
        let least = idle.regions.iter().map(|(region, _)| region.len).filter(|&found| found >= len).min();
        let found = idle.take(|found| Some(found) == least);
        drop(idle);
        let Some((region, owner)) = found else {
            // The new region will serve whichever calls a smaller one did.
            let outgrown = SCRATCH.lock().take(|_| true);
            drop(outgrown);
            return Ok(Scratch { region: Region::new(new_len)?, owner: Arc::downgrade(self) });
        };
        Ok(Scratch { region, owner })
    }

    /// A tensor of unspecified contents, and the address through which to fill it before anything reads it.
    pub(crate) fn tensor(self: &Arc<Self>, dtype: DType, shape: &[usize]) -> Result<(Tensor, *mut u8)> {
        let len = Tensor::byte_size(dtype, shape)?;
        let (region, owner) = if (RECYCLED_FROM..=KEPT_BYTES).contains(&len) {
            let found = OUTPUTS.lock().take(|found| (len..=2 * len).contains(&found));
            // Whole pages, so that the region also serves an output that is a little larger.
            let region = found.map_or_else(|| Region::new(len.next_multiple_of(4096)), |(region, _)| Ok(region))?;
            (region, Arc::downgrade(self))
        } else {
            (Region::new(len)?, Weak::new())
        };
        let start = region.start;
        Ok((Tensor::from_storage(dtype, shape, Output { region, len, owner })?, start))
    }
}

impl Drop for Recycler {
    fn drop(&mut self) {
        self.clear();
    }
}

/// Scratch memory that goes back to the process's store when it is dropped.
pub(crate) struct Scratch {
    pub region: Region,
    owner: Weak<Recycler>,
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Some(owner) = self.owner.upgrade().filter(|_| self.region.len <= LATEST_SCRATCH_BYTES) {
            let surplus = SCRATCH.lock().put(std::mem::take(&mut self.region), &owner, usize::MAX);
            drop(surplus);
        }
    }
}

struct Output {
    region: Region,
    len: usize,
    owner: Weak<Recycler>,
}

impl AsRef<[u8]> for Output {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the region holds at least `len` initialised bytes, which are not written while they are borrowed.
        unsafe { std::slice::from_raw_parts(self.region.start, self.len) }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Some(owner) = self.owner.upgrade().filter(|_| self.region.len <= KEPT_BYTES) {
            let surplus = OUTPUTS.lock().put(std::mem::take(&mut self.region), &owner, owner.most_outputs);
            drop(surplus);
        }
    }
}
