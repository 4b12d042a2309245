//! Loads kernels into this process with `cranelift-jit`. Their memory is writable first and executable after, never
//! both, and on Arm the JIT has every core see the new code before it returns.

use std::io::{self, Write};
use std::sync::Mutex;

use cranelift_jit::{BranchProtection, JITBuilder, JITMemoryKind, JITMemoryProvider, JITModule, SystemMemoryProvider};
use cranelift_module::{Module, ModuleResult};
use tenlift_core::abi::Entry;
use tenlift_core::{Result, ensure, error};

use crate::math::library;
use crate::module::CODE_ALIGNMENT;
use crate::{CompiledKernel, define};

/// Code refers to other code by a signed 32-bit distance, so one image is kept well within that.
const MAX_BYTES: usize = 1 << 30;

/// Code that can run. It is unmapped when this is dropped.
pub struct Image {
    /// Never locked: the mutex is only what lets threads share an image.
    _module: Mutex<JITModule>,
    entries: Vec<Entry>,
}

impl Image {
    /// Loads kernels that were compiled for this host. With `TENLIFT_PERF_MAP=1`, also tells `perf` their names.
    pub fn load(kernels: &[CompiledKernel]) -> Result<Image> {
        let functions = || kernels.iter().flat_map(|kernel| &kernel.functions);
        // Any relocation may need a word for the address of an import, or on Arm a stub for a call.
        let bytes = functions()
            .map(|code| (code.bytes.len() + code.relocations.len() * CODE_ALIGNMENT).next_multiple_of(CODE_ALIGNMENT));
        let mut builder = JITBuilder::new(cranelift_module::default_libcall_names())
            .map_err(|cause| error!(Unsupported, "cannot load code on this processor: {cause}"))?;
        builder.memory_provider(Box::new(OneMapping::new(bytes.sum())?)).symbol_lookup_fn(Box::new(library::address));
        let mut module = JITModule::new(builder);
        let ids = define(&mut module, kernels, &Default::default())?;
        module
            .finalize_definitions()
            .map_err(|cause| error!(Io, "this process may not make memory executable, which a JIT needs: {cause}"))?;

        if std::env::var_os("TENLIFT_PERF_MAP").is_some_and(|value| value == "1") {
            let lines = ids.iter().flatten().zip(functions()).map(|(&id, code)| {
                let name = module.declarations().get_function_decl(id).linkage_name(id);
                format!("{:x} {:x} {name}\n", module.get_finalized_function(id).addr(), code.bytes.len())
            });
            // `perf` looks here and nowhere else.
            let path = format!("/tmp/perf-{}.map", std::process::id());
            let file = std::fs::File::options().create(true).append(true).open(&path);
            file.and_then(|mut file| file.write_all(lines.collect::<String>().as_bytes()))
                .map_err(|cause| error!(Io, "cannot write {path}: {cause}"))?;
        }
        // SAFETY: the address is not null, and calling the result is itself unsafe.
        let entry = |id| unsafe { std::mem::transmute::<*const u8, Entry>(module.get_finalized_function(id)) };
        Ok(Image { entries: ids.iter().map(|ids| entry(ids[0])).collect(), _module: module.into() })
    }

    /// The kernel at `position`, which may be called while the image lasts.
    pub fn entry(&self, position: usize) -> Entry {
        self.entries[position]
    }
}

/// Takes one block from the JIT's own allocator, and hands it out in order. Left to itself, that allocator maps each
/// function anywhere, perhaps out of reach of the others, and never frees it.
struct OneMapping {
    system: SystemMemoryProvider,
    /// The addresses that are still free.
    free: std::ops::Range<usize>,
}

impl OneMapping {
    /// For no bytes nothing is mapped, so a program without kernels needs no executable memory.
    fn new(bytes: usize) -> Result<OneMapping> {
        ensure!(bytes <= MAX_BYTES, Limit, "the code of one program is larger than {} MiB", MAX_BYTES >> 20);
        let mut system = SystemMemoryProvider::new();
        let start = system.allocate(bytes, CODE_ALIGNMENT as u64, JITMemoryKind::Executable);
        let start = start.map_err(|cause| error!(Limit, "cannot map {bytes} bytes for compiled code: {cause}"))?;
        Ok(OneMapping { system, free: start.expose_provenance()..start.addr() + bytes })
    }
}

impl JITMemoryProvider for OneMapping {
    /// The only data are the addresses of imports. They are read-only, so they can lie among the code.
    fn allocate(&mut self, size: usize, align: u64, _: JITMemoryKind) -> io::Result<*mut u8> {
        let start = self.free.start.next_multiple_of(align as usize);
        self.free.start = Some(start + size).filter(|&end| end <= self.free.end).ok_or(io::ErrorKind::OutOfMemory)?;
        Ok(std::ptr::with_exposed_provenance_mut(start))
    }

    fn finalize(&mut self, protection: BranchProtection) -> ModuleResult<()> {
        self.system.finalize(protection)
    }

    /// Dropping does it.
    unsafe fn free_memory(&mut self) {}
}

impl Drop for OneMapping {
    fn drop(&mut self) {
        // SAFETY: this goes with its image, after which no kernel may be called.
        unsafe { self.system.free_memory() }
    }
}
