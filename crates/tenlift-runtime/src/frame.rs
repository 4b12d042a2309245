//! The sizes of a call, its memory, and the arguments of its launches, which follow from those two.
//!
//! The first part of the plan is worked out before a call, and only if the inputs' sizes are new. Any other part is worked
//! out during the call, each time that its symbols are bound.

use std::sync::Arc;

use tenlift_core::abi::ALIGNMENT;
use tenlift_core::limits::MAX_TENSOR_BYTES;
use tenlift_core::{Result, View, ensure};
use tenlift_loops::Binding;

use crate::executable::Executable;
use crate::memory::{Recycler, Region, Scratch};
use crate::services::ScratchAddresses;
use crate::signature::{Sizes, negative_size};
use crate::tape::{Argument, Bind};

/// Threads' scratch is kept this far apart, so that prefetching one's does not take lines from the next.
const THREAD_GAP: u64 = 256;
/// An arena of this size is borrowed. A call that touches so much does not notice the two locks that it takes.
const BORROWED_FROM: usize = 1 << 20;
/// An arena whose size depends on data is given this share more than it needs, so that it seldom grows.
const SPARE_SHARE: usize = 4;

#[derive(Default)]
struct Arena {
    own: Region,
    borrowed: Option<Scratch>,
}

/// The bytes of scratch that kernels need: what they share, and what each thread has.
#[derive(Clone, Copy, Default)]
pub(crate) struct KernelScratch {
    shared: u64,
    each: u64,
}

impl KernelScratch {
    /// Enough for this, and for a kernel that needs these bytes.
    fn with(self, shared: i64, each: i64) -> KernelScratch {
        let aligned = |bytes| clamped(bytes).next_multiple_of(ALIGNMENT as u64);
        let each = if each > 0 { aligned(each) + THREAD_GAP } else { 0 };
        KernelScratch { shared: self.shared.max(aligned(shared)), each: self.each.max(each) }
    }

    fn bytes(self, executable: &Executable) -> u64 {
        self.shared + self.each * executable.environment.threads.count() as u64
    }

    #[inline]
    fn at(self, start: u64) -> ScratchAddresses {
        (start as *mut u8, ((start + self.shared) as *mut u8, self.each as usize))
    }
}

/// A number of bytes. One that only a branch needs may be negative at a call that takes the other.
fn clamped(bytes: i64) -> u64 {
    (bytes.max(0) as u64).min(MAX_TENSOR_BYTES + 1)
}

#[derive(Default)]
pub(crate) struct Frame {
    pub sizes: Sizes,
    pub ints: Vec<i64>,
    pub arguments: Vec<u64>,
    spans: Vec<(u64, u64)>,
    /// The plan's arenas, and then one for kernel scratch that depends on a computed size.
    arenas: Vec<Arena>,
    /// The address of the first arena, and its bytes. It holds the first part's blocks, and then `scratch`.
    base: u64,
    pub first_bytes: usize,
    scratch_offset: u64,
    pub scratch: KernelScratch,
    /// Whether each steady step has passed its tests at these sizes.
    passed: Vec<bool>,
    /// With guard pages, the memory of each block.
    pub guarded: Vec<Region>,
    /// Where new state is written while the old is still being read.
    pub staging: Region,
    pub lender: Option<Arc<Recycler>>,
    /// The most bytes to take.
    pub limit: Option<usize>,
}

impl Frame {
    /// Checks `inputs`, and works out the first part for their sizes.
    pub fn start(&mut self, executable: &Executable, inputs: &[View<'_>]) -> Result<()> {
        let Executable { compiled, tape, environment, .. } = executable;
        compiled.signature.bind(inputs, &mut self.sizes)?;
        self.ints.clear();
        self.ints.resize(tape.ints.len(), 0);
        self.evaluate(executable, 0)?;
        if let Some(&extent) = tape.extents.iter().find(|&&extent| self.ints[extent] < 0) {
            return Err(negative_size(&tape.ints[extent], self.ints[extent]));
        }
        self.passed.clear();
        self.passed.resize(tape.binds.len(), false);
        self.arguments.resize(tape.arguments.len(), 0);
        self.arenas.resize_with(self.arenas.len().max(tape.parts.len() + 1), Arena::default);
        self.guarded.clear();
        self.guarded.resize_with(if environment.guard_pages { tape.block_bytes.len() } else { 0 }, Region::default);
        Ok(())
    }

    /// Finds memory for the first part.
    pub fn place_first(&mut self, executable: &Executable) -> Result<()> {
        let needs = executable.tape.scratch.iter().map(|&(shared, each)| (self.ints[shared], self.ints[each]));
        self.scratch = needs.fold(KernelScratch::default(), |all, (shared, each)| all.with(shared, each));
        self.scratch_offset = self.stack(executable, 0)?;
        let bytes = self.scratch_offset.saturating_add(self.scratch.bytes(executable));
        (self.base, self.first_bytes) = (self.reserve(0, bytes)?, bytes as usize);
        self.fill(executable, 0, self.base);
        Ok(())
    }

    /// Whether the first arena is given back after each call.
    #[inline]
    pub fn borrows(&self) -> bool {
        self.first_bytes >= BORROWED_FROM && self.lender.is_some()
    }

    /// Borrows the first arena for a call like the last, which is usually given the same memory.
    pub fn borrow_again(&mut self, executable: &Executable) -> Result<()> {
        let base = self.reserve(0, self.first_bytes as u64)?;
        if std::mem::replace(&mut self.base, base) != base {
            self.fill(executable, 0, base);
        }
        Ok(())
    }

    #[inline]
    pub fn give_back(&mut self) {
        self.arenas.iter_mut().for_each(|arena| arena.borrowed = None);
    }

    /// The scratch of the kernels for which the inputs' sizes decide it.
    #[inline]
    pub fn scratch_addresses(&self) -> ScratchAddresses {
        self.scratch.at(self.base + self.scratch_offset)
    }

    /// Takes the step at `position` of the tape's binds. Nothing is allocated until all its tests have passed.
    ///
    /// # Safety
    ///
    /// If the step has symbols, argument `at` must be the address of an `i64` for each.
    pub unsafe fn bind(&mut self, executable: &Executable, position: usize, at: usize) -> Result<()> {
        if self.passed[position] {
            return Ok(());
        }
        let Executable { compiled, tape, .. } = executable;
        let (signature, Bind { binding, extents, part, is_steady }) = (&compiled.signature, &tape.binds[position]);
        let locate = |error| compiled.module.origins[binding.origin].locate(error);
        for (element, symbol) in binding.symbols.iter().enumerate() {
            // SAFETY: the caller vouches for the address.
            let value = unsafe { (self.arguments[at] as *const i64).add(element).read_unaligned() };
            Binding::admit(value).map_err(locate)?;
            signature.set(symbol, value, &mut self.sizes);
        }
        binding.checks.iter().try_for_each(|check| check.test(|symbol| signature.size(symbol, &self.sizes)))?;
        for extent in extents {
            let value = signature.evaluate(extent, &self.sizes).map_err(locate)?;
            if value < 0 {
                return Err(locate(negative_size(extent, value)));
            }
        }
        self.passed[position] = *is_steady;
        if *part == 0 { Ok(()) } else { self.place(executable, *part).map_err(locate) }
    }

    fn place(&mut self, executable: &Executable, part: usize) -> Result<()> {
        let Executable { compiled, tape, .. } = executable;
        for &shape in &tape.parts[part].shapes {
            compiled.signature.check_shape(&compiled.signature.computed_shapes[shape], &self.sizes)?;
        }
        self.evaluate(executable, part)?;
        let bytes = self.stack(executable, part)?;
        let base = self.reserve(compiled.plan.parts[part].arena, bytes)?;
        self.fill(executable, part, base);
        Ok(())
    }

    /// Scratch that is enough for `kernel` at the present sizes, and for what `scratch` was, which it then covers.
    pub fn scratch_for(
        &mut self,
        executable: &Executable,
        kernel: usize,
        scratch: &mut KernelScratch,
    ) -> Result<ScratchAddresses> {
        let (signature, kernel) = (executable.signature(), &executable.compiled.kernels[kernel].needs);
        let bytes = |int| signature.evaluate(int, &self.sizes);
        *scratch = scratch.with(bytes(&kernel.shared_scratch)?, bytes(&kernel.thread_scratch)?);
        Ok(scratch.at(self.reserve(executable.tape.parts.len(), scratch.bytes(executable))?))
    }

    fn evaluate(&mut self, Executable { compiled, tape, .. }: &Executable, part: usize) -> Result<()> {
        for &position in &tape.parts[part].ints {
            self.ints[position] = compiled.signature.evaluate(&tape.ints[position], &self.sizes)?;
        }
        Ok(())
    }

    /// Lays out the blocks of `part`, and gives their bytes in all.
    fn stack(&mut self, Executable { compiled, tape, .. }: &Executable, part: usize) -> Result<u64> {
        let bytes = |block: usize| clamped(self.ints[tape.block_bytes[block]]);
        let total = compiled.plan.stack(part, bytes, &mut self.spans);
        if !self.guarded.is_empty() && total <= MAX_TENSOR_BYTES {
            for block in compiled.plan.parts[part].blocks.clone() {
                self.guarded[block] = Region::guarded(bytes(block) as usize)?;
            }
        }
        Ok(total)
    }

    /// Fills the slots of `part`, whose arena starts at `base`.
    fn fill(&mut self, Executable { tape, addresses, .. }: &Executable, part: usize, base: u64) {
        for &slot in &tape.parts[part].slots {
            self.arguments[slot] = match tape.arguments[slot] {
                Argument::Input(_) | Argument::Output(_) => continue,
                Argument::Constant(position) => addresses[position],
                Argument::Int(position) => self.ints[position] as u64,
                Argument::Block(block) => match self.guarded.get(block) {
                    Some(region) => region.start() as u64,
                    None => base + self.spans[block].0,
                },
            };
        }
    }

    /// The address of an arena, which now has at least `bytes`. What it held may be lost.
    fn reserve(&mut self, number: usize, bytes: u64) -> Result<u64> {
        ensure!(bytes <= MAX_TENSOR_BYTES, Limit, "the call needs over {MAX_TENSOR_BYTES} bytes of scratch memory");
        let bytes = bytes as usize;
        let wanted = bytes + if number > 0 && self.limit.is_none() { bytes / SPARE_SHARE } else { 0 };
        if let Some(lender) = self.lender.as_ref().filter(|_| bytes >= BORROWED_FROM) {
            let borrowed = &mut self.arenas[number].borrowed;
            let kept = borrowed.take().filter(|scratch| scratch.region.len() >= bytes);
            return Ok(borrowed.insert(kept.map_or_else(|| lender.scratch(bytes, wanted), Ok)?).region.start() as u64);
        }
        if bytes > self.arenas[number].own.len() {
            let held = self.held_bytes();
            grow(&mut self.arenas[number].own, wanted, held, self.limit)?;
        }
        Ok(self.arenas[number].own.start() as u64)
    }

    /// Makes the staging region at least `bytes`.
    pub fn reserve_staging(&mut self, bytes: usize) -> Result<()> {
        let held = if bytes > self.staging.len() { self.held_bytes() } else { return Ok(()) };
        grow(&mut self.staging, bytes, held, self.limit)
    }

    /// The bytes that this holds between calls.
    pub fn held_bytes(&self) -> usize {
        self.arenas.iter().map(|arena| arena.own.len()).sum::<usize>() + self.staging.len()
    }

    /// Has the system back all that memory now.
    pub fn touch(&mut self) {
        self.arenas.iter_mut().for_each(|arena| arena.own.touch());
        self.staging.touch();
    }
}

/// Replaces `region` with one of `bytes`, unless that would take the bytes that are `held` past the limit.
fn grow(region: &mut Region, bytes: usize, held: usize, limit: Option<usize>) -> Result<()> {
    let (total, limit) = (held - region.len() + bytes, limit.unwrap_or(usize::MAX));
    ensure!(total <= limit, Limit, "the call needs {total} bytes of scratch memory, over the limit of {limit}");
    *region = Region::default();
    *region = Region::new(bytes)?;
    Ok(())
}
