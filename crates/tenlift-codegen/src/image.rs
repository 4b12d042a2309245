//! Puts the code of many kernels in one mapping, which is writable first and executable after, and never both.

use std::fmt::Write as _;
use std::fs::OpenOptions;
use std::io::Write as _;

use memmap2::{Mmap, MmapMut};
use tenlift_core::abi::Entry;
use tenlift_core::{Result, error};

use crate::link::CODE_ALIGNMENT;

/// Code that can run. It is unmapped when this is dropped.
#[derive(Debug)]
pub struct Image {
    /// None if there is no code, so that a program without kernels needs no executable memory.
    mapping: Option<Mmap>,
    starts: Vec<usize>,
}

impl Image {
    /// Loads each named piece of code. With `TENLIFT_PERF_MAP=1`, also tells `perf` their names.
    pub fn load(kernels: &[(&str, &[u8])]) -> Result<Image> {
        let (mut starts, mut size) = (Vec::with_capacity(kernels.len()), 0);
        for (_, code) in kernels {
            starts.push(size);
            size += code.len().next_multiple_of(CODE_ALIGNMENT);
        }
        if size == 0 {
            return Ok(Image { mapping: None, starts });
        }
        let mut writable = MmapMut::map_anon(size)
            .map_err(|cause| error!(Limit, "cannot map {size} bytes for compiled code: {cause}"))?;
        for (&start, (_, code)) in starts.iter().zip(kernels) {
            writable[start..][..code.len()].copy_from_slice(code);
        }
        let mapping = writable
            .make_exec()
            .map_err(|cause| error!(Io, "this process may not make memory executable, which a JIT needs: {cause}"))?;
        #[cfg(all(target_arch = "aarch64", unix))]
        flush_instruction_cache(&mapping);
        let image = Image { mapping: Some(mapping), starts };
        if std::env::var_os("TENLIFT_PERF_MAP").is_some_and(|value| value == "1") {
            image.append_perf_map(kernels)?;
        }
        Ok(image)
    }

    /// Where the code at `position` starts.
    pub fn address(&self, position: usize) -> *const u8 {
        self.mapping.as_deref().unwrap_or_default()[self.starts[position]..].as_ptr()
    }

    /// The code at `position` as a kernel. It may be called while the image lasts, if it was compiled for this host.
    pub fn entry(&self, position: usize) -> Entry {
        // SAFETY: the address is not null, and calling the result is itself unsafe.
        unsafe { std::mem::transmute::<*const u8, Entry>(self.address(position)) }
    }

    fn append_perf_map(&self, kernels: &[(&str, &[u8])]) -> Result<()> {
        let mut lines = String::new();
        for (position, (name, code)) in kernels.iter().enumerate() {
            let (address, name) = (self.address(position).addr(), name.escape_debug());
            let _ = writeln!(lines, "{address:x} {:x} tenlift:{name}", code.len());
        }
        // `perf` looks here and nowhere else.
        let path = format!("/tmp/perf-{}.map", std::process::id());
        let file = OpenOptions::new().create(true).append(true).open(&path);
        file.and_then(|mut file| file.write_all(lines.as_bytes()))
            .map_err(|cause| error!(Io, "cannot write {path}: {cause}"))
    }
}

/// On Arm, instruction fetch does not see recent stores by itself.
#[cfg(all(target_arch = "aarch64", unix))]
fn flush_instruction_cache(code: &[u8]) {
    unsafe extern "C" {
        fn __clear_cache(begin: *const u8, end: *const u8);
    }
    let range = code.as_ptr_range();
    // SAFETY: the range is mapped.
    unsafe { __clear_cache(range.start, range.end) }
}
