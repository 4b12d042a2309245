//! Files mapped into memory, whose pages can be given back once their weights have been packed.
//!
//! Tensors are sliced and reshaped on their way from a file to the runtime, so what marks bytes as a file's is
//! their address: every live mapping is listed here.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;

use crate::fork::Lock;
use crate::{Result, error};

static MAPPED: Lock<Vec<Range<usize>>> = Lock::new(Vec::new());

/// The contents of a file. The file must not be changed in place while this lives.
pub struct Mapping(Contents);

enum Contents {
    Mapped(Mmap),
    /// For what cannot be mapped: a pipe, or an empty file.
    Read(Vec<u8>),
}

impl Mapping {
    /// Maps the file at `path`. An error names the path.
    pub fn open(path: &Path) -> Result<Mapping> {
        let failed = |cause: std::io::Error| error!(Io, "cannot read {}: {cause}", path.display());
        let mut file = File::open(path).map_err(failed)?;
        // SAFETY: the mapping is read-only, and that the file stays as it is is a documented condition of loading.
        if let Some(map) = unsafe { Mmap::map(&file) }.ok().filter(|map| !map.is_empty()) {
            MAPPED.lock().push(addresses(&map));
            return Ok(Mapping(Contents::Mapped(map)));
        }
        const MOST_UNMAPPED: u64 = 1 << 31;
        let mut bytes = Vec::new();
        if file.by_ref().take(MOST_UNMAPPED).read_to_end(&mut bytes).map_err(failed)? as u64 == MOST_UNMAPPED {
            return Err(error!(Limit, "{} cannot be mapped, and is 2 GiB or more", path.display()));
        }
        Ok(Mapping(Contents::Read(bytes)))
    }
}

fn addresses(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len()
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        match &self.0 {
            Contents::Mapped(map) => map,
            Contents::Read(bytes) => bytes,
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let mut mapped = MAPPED.lock();
        mapped.retain(|range| *range != addresses(self.as_ref()));
        // A library that is unloaded never drops its statics.
        mapped.shrink_to_fit();
    }
}

/// Takes `bytes` out of this process's resident memory if they are part of a [`Mapping`]. They stay readable.
pub fn release(bytes: &[u8]) {
    let Range { start, end } = addresses(bytes);
    if bytes.is_empty() || !MAPPED.lock().iter().any(|range| range.start <= start && end <= range.end) {
        return;
    }
    #[cfg(target_os = "linux")]
    // SAFETY: the pages that `bytes` touch belong to a read-only mapping of a file, which the borrow keeps alive,
    // so the next access reads the same contents back.
    unsafe {
        let before = start % libc::sysconf(libc::_SC_PAGESIZE) as usize;
        libc::madvise(bytes.as_ptr().wrapping_sub(before).cast_mut().cast(), before + bytes.len(), libc::MADV_DONTNEED);
    }
}
