//! Memory for arenas, packed weights and outputs.
//!
//! Large regions come straight from the system, on huge pages where it gives them: filling a fresh one then takes
//! a five-hundredth of the page faults, and streaming through it misses the TLB as seldom.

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

    /// Has the system back every page now.
    pub(crate) fn touch(&mut self) {
        for offset in (0..self.len).step_by(4096) {
            // SAFETY: the byte is within the region, which is borrowed exclusively.
            unsafe { self.start.add(offset).write_volatile(0) };
        }
    }
}

/// Keeps the memory of outputs that the caller has dropped, so that the next call's outputs do not page-fault.
pub struct Recycler {
    /// The most recently dropped is last.
    spare: Lock<Vec<Region>>,
    capacity: usize,
}

impl Recycler {
    /// A recycler that keeps up to `capacity` allocations.
    pub fn new(capacity: usize) -> Arc<Recycler> {
        Arc::new(Recycler { spare: Lock::default(), capacity })
    }

    /// Frees what is kept.
    pub fn clear(&self) {
        drop(std::mem::take(&mut *self.spare.lock()));
    }

    /// A tensor of unspecified contents, and the address through which to fill it before anything reads it.
    pub(crate) fn tensor(self: &Arc<Self>, dtype: DType, shape: &[usize]) -> Result<(Tensor, *mut u8)> {
        let len = Tensor::byte_size(dtype, shape)?;
        let (mut region, mut home) = (None, Weak::new());
        if len >= RECYCLED_FROM {
            let mut spare = self.spare.lock();
            let fitting = spare.iter().rposition(|region| (len..=2 * len).contains(&region.len));
            (region, home) = (fitting.map(|position| spare.remove(position)), Arc::downgrade(self));
        }
        let region = region.map_or_else(|| Region::new(len), Ok)?;
        let start = region.start;
        Ok((Tensor::from_storage(dtype, shape, Output { region, len, home })?, start))
    }
}

struct Output {
    region: Region,
    len: usize,
    home: Weak<Recycler>,
}

impl AsRef<[u8]> for Output {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the region holds at least `len` initialised bytes, which are not written while they are borrowed.
        unsafe { std::slice::from_raw_parts(self.region.start, self.len) }
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade() {
            let mut spare = home.spare.lock();
            spare.push(std::mem::take(&mut self.region));
            let oldest = (spare.len() > home.capacity).then(|| spare.remove(0));
            drop((spare, oldest));
        }
    }
}
