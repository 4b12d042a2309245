//! What a file held when it was read.
//!
//! A model keeps its weights as they were stored, since saving it or compiling it again needs them, while its programs
//! run on packed copies. So that this does not double the memory that a model takes, a large file is copied to a
//! temporary file that has no name, and that copy is mapped. No one else can reach it, and the pages of a weight that
//! has been packed can be given back.
//!
//! Tensors are sliced and reshaped on their way from a file to the runtime, so what marks bytes as mapped is their
//! address: every live mapping is listed here.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;

use crate::fork::Lock;
use crate::{Result, ensure, error};

/// A smaller file is not worth a temporary one.
const LEAST_MAPPED_BYTES: u64 = 1 << 20;
/// A pipe or a device may never end.
const MOST_STREAMED_BYTES: u64 = 1 << 31;

static MAPPED: Lock<Vec<Range<usize>>> = Lock::new(Vec::new());

/// A copy of a file's bytes. Whatever happens to the file later, these stay as they are.
pub struct Contents(Held);

enum Held {
    Mapped(Mmap),
    InMemory(Vec<u8>),
}

impl Contents {
    /// Reads the file at `path`. An error names the path.
    pub fn read(path: &Path) -> Result<Contents> {
        let failed = |cause: io::Error| match cause.kind() {
            io::ErrorKind::OutOfMemory => error!(Limit, "there is not enough memory to read {}", path.display()),
            _ => error!(Io, "cannot read {}: {cause}", path.display()),
        };
        let (mut file, mut bytes) = (File::open(path).map_err(failed)?, Vec::new());
        let metadata = file.metadata().map_err(failed)?;
        if !metadata.is_file() {
            let length = file.take(MOST_STREAMED_BYTES).read_to_end(&mut bytes).map_err(failed)? as u64;
            ensure!(length < MOST_STREAMED_BYTES, Limit, "{} is not a file, and gives 2 GiB or more", path.display());
            return Ok(Contents(Held::InMemory(bytes)));
        }
        // Where the temporary folder is missing, read-only or full, the model still loads, into memory.
        if (LEAST_MAPPED_BYTES..most_written_bytes()).contains(&metadata.len())
            && let Ok(map) = map_a_copy(&file, metadata.len())
        {
            MAPPED.lock().push(addresses(&map));
            return Ok(Contents(Held::Mapped(map)));
        }
        file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map_err(failed)?;
        Ok(Contents(Held::InMemory(bytes)))
    }
}

fn map_a_copy(file: &File, length: u64) -> io::Result<Mmap> {
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut file.take(length), &mut copy)?;
    // SAFETY: the copy has no name, and its only descriptor is closed on return, so nothing can change it.
    unsafe { Mmap::map(&copy) }
}

/// The size of the largest file that this process may write. Passing it raises a signal that ends the process.
fn most_written_bytes() -> u64 {
    #[cfg(unix)]
    {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: this writes only to `limit`.
        unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &raw mut limit) };
        limit.rlim_cur
    }
    #[cfg(not(unix))]
    u64::MAX
}

fn addresses(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len()
}

impl AsRef<[u8]> for Contents {
    fn as_ref(&self) -> &[u8] {
        match &self.0 {
            Held::Mapped(map) => map,
            Held::InMemory(bytes) => bytes,
        }
    }
}

impl Drop for Contents {
    fn drop(&mut self) {
        let mut mapped = MAPPED.lock();
        mapped.retain(|range| *range != addresses(self.as_ref()));
        // A library that is unloaded never drops its statics.
        mapped.shrink_to_fit();
    }
}

/// Takes `bytes` out of this process's resident memory if they are part of mapped [`Contents`]. They stay readable.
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
