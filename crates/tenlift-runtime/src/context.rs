//! One caller's state: the sizes of its last call, the arguments that follow from them, and its scratch memory.
//!
//! Nothing here shrinks by itself, so once a context has met its largest sizes it never allocates again. The exception
//! is one made by [`Context::borrowing`], which holds large scratch only during a call.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use tenlift_core::abi::{ALIGNMENT, OK};
use tenlift_core::limits::MAX_TENSOR_BYTES;
use tenlift_core::{DType, Error, IntParts, Result, Tensor, View, ViewMut, ensure, error};
use tenlift_loops::BufferId;
use tenlift_schedule::{Home, buffer_bytes};

use crate::executable::{Argument, Executable, Instruction};
use crate::memory::{Recycler, Region, Scratch};
use crate::services::Call;
use crate::signature::{Sizes, negative_size};

/// Threads' scratch is kept this far apart, so that prefetching one's does not take lines from the next.
const THREAD_GAP: u64 = 256;
/// Scratch of this size is borrowed. A call that touches so much does not notice the two locks that it takes.
const BORROWED_FROM: usize = 1 << 20;
/// With less scratch than this, launches take about as long as asking the host whether to stop...
const SHORT_LAUNCHES_BELOW: usize = 16 << 10;
/// ...so it is asked after the first, and then only once in so many.
const SHORT_LAUNCHES_PER_QUESTION: u32 = 16;

/// What one kernel has cost.
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelCost {
    pub launches: u64,
    pub time: Duration,
}

/// Runs executables, one call at a time.
#[derive(Default)]
pub struct Context {
    /// What the fields below were filled for, if they all were.
    bound: Option<Arc<Executable>>,
    /// All that binding read of the inputs.
    seen: Vec<usize>,
    sizes: Sizes,
    ints: Vec<i64>,
    spans: Vec<(u64, u64)>,
    arguments: Vec<u64>,
    /// The sizes of all outputs, and each output's dtype and place among them.
    output_sizes: Vec<usize>,
    outputs: Vec<(DType, std::ops::Range<usize>)>,
    output_addresses: Vec<u64>,
    /// The address of the arena, which the kernels' shared scratch and then each thread's follow. It is in `memory`,
    /// unless there are `borrowed_bytes`.
    base: u64,
    memory: Region,
    lender: Option<Arc<Recycler>>,
    borrowed_bytes: usize,
    borrowed: Option<Scratch>,
    launches_per_question: u32,
    shared_scratch: usize,
    thread_scratch: (usize, usize),
    /// Where new state is written while the old is still being read.
    staging: Region,
    guarded: Vec<Region>,
    /// The most bytes of scratch to take.
    pub limit: Option<usize>,
    /// If present, each call adds to the cost of each of the module's kernels.
    pub profile: Option<Vec<KernelCost>>,
}

/// A context with inputs that it has been made ready for.
pub struct Bound<'a> {
    context: &'a mut Context,
    inputs: &'a [View<'a>],
}

impl Bound<'_> {
    /// The sizes of the output at `position`.
    pub fn output_shape(&self, position: usize) -> &[usize] {
        self.context.output_shape(position)
    }

    /// Runs into new tensors.
    pub fn run(self, recycler: &Arc<Recycler>) -> Result<Vec<Tensor>> {
        self.context.run(self.inputs, recycler)
    }

    /// Runs into the caller's buffers, but for the first `state` outputs, which wait for [`Context::commit`].
    #[inline]
    pub fn run_into(self, state: usize, outputs: &mut [ViewMut<'_>]) -> Result<()> {
        self.context.run_into(self.inputs, state, outputs)
    }
}

/// Feeds `word` all that binding depends on, for as long as it returns true.
#[inline]
fn describe(executable: &Executable, inputs: &[View<'_>], mut word: impl FnMut(usize) -> bool) -> bool {
    word(inputs.len())
        && inputs.iter().all(|input| {
            let strides = input.strides().filter(|_| !input.is_row_major()).unwrap_or_default();
            word(input.dtype() as usize | input.shape().len() << 8 | strides.len() << 32)
                && input.shape().iter().all(|&size| word(size))
                && strides.iter().all(|&stride| word(stride as usize))
        })
        && executable.signature().values(inputs).all(|value| word(value as usize))
}

impl Context {
    /// A context that takes large scratch from what the process keeps for all programs, until [`Context::give_back`].
    pub fn borrowing(lender: &Arc<Recycler>) -> Context {
        Context { lender: Some(Arc::clone(lender)), ..Context::default() }
    }

    /// Gives back the scratch that the last call borrowed.
    #[inline]
    pub fn give_back(&mut self) {
        self.borrowed = None;
    }

    /// Makes ready to run `executable` on `inputs`, which are checked.
    pub fn bind<'a>(&'a mut self, executable: &Arc<Executable>, inputs: &'a [View<'a>]) -> Result<Bound<'a>> {
        self.fill(executable, inputs)?;
        Ok(Bound { context: self, inputs })
    }

    /// As [`Context::bind`], but with `may_reuse`, inputs that are laid out like the last ones need no more work.
    #[inline]
    pub fn rebind<'a>(
        &'a mut self,
        inputs: &'a [View<'a>],
        may_reuse: bool,
        executable: impl FnOnce() -> Result<Arc<Executable>>,
    ) -> Result<Bound<'a>> {
        if !(may_reuse && self.fits(inputs)) {
            self.fill(&executable()?, inputs)?;
        } else if self.borrowed_bytes > 0 {
            self.borrow_again()?;
        }
        Ok(Bound { context: self, inputs })
    }

    #[inline]
    fn fits(&self, inputs: &[View<'_>]) -> bool {
        let mut seen = self.seen.iter();
        self.bound.as_ref().is_some_and(|bound| describe(bound, inputs, |word| seen.next() == Some(&word)))
    }

    fn fill(&mut self, executable: &Arc<Executable>, inputs: &[View<'_>]) -> Result<()> {
        self.bound = None;
        let Executable { compiled, tape, .. } = &**executable;
        compiled.signature.bind(inputs, &mut self.sizes)?;
        self.seen.clear();
        // Room for strides too, which the next inputs may have where these have none.
        self.seen.reserve(inputs.iter().map(|input| 2 * input.shape().len() + 2).sum::<usize>() + 1);
        describe(executable, inputs, |word| {
            self.seen.push(word);
            true
        });
        self.ints.clear();
        for int in &tape.ints {
            self.ints.push(compiled.signature.evaluate(int, &self.sizes)?);
        }
        if let Some(&extent) = tape.extents.iter().find(|&&extent| self.ints[extent] < 0) {
            return Err(negative_size(&tape.ints[extent], self.ints[extent]));
        }

        self.output_sizes.clear();
        self.outputs.clear();
        for (shape, &output) in tape.output_shapes.iter().zip(&compiled.module.outputs) {
            let (start, dtype) = (self.output_sizes.len(), compiled.module.buffers[output].dtype);
            self.output_sizes.extend(shape.iter().map(|&size| self.ints[size] as usize));
            Tensor::byte_size(dtype, &self.output_sizes[start..])?;
            self.outputs.push((dtype, start..self.output_sizes.len()));
        }
        self.output_addresses.resize(self.outputs.len(), 0);

        self.lay_out(executable)?;
        self.base = self.find_scratch()?;
        self.fill_arguments(executable);
        self.bound = Some(Arc::clone(executable));
        Ok(())
    }

    /// The address of this call's scratch, which is borrowed if it has to be.
    fn find_scratch(&mut self) -> Result<u64> {
        self.borrowed = None;
        let lender = self.lender.as_ref().filter(|_| self.borrowed_bytes > 0);
        self.borrowed = lender.map(|lender| lender.scratch(self.borrowed_bytes)).transpose()?;
        Ok(self.borrowed.as_ref().map_or(&self.memory, |borrowed| &borrowed.region).start() as u64)
    }

    /// Borrows scratch for a call like the last, which is usually given the same memory.
    fn borrow_again(&mut self) -> Result<()> {
        let base = self.find_scratch()?;
        if std::mem::replace(&mut self.base, base) != base
            && let Some(executable) = self.bound.clone()
        {
            self.fill_arguments(&executable);
        }
        Ok(())
    }

    fn fill_arguments(&mut self, Executable { tape, .. }: &Executable) {
        self.arguments.clear();
        self.arguments.extend(tape.arguments.iter().map(|&argument| match argument {
            Argument::Fixed(value) => value,
            Argument::Int(position) => self.ints[position] as u64,
            Argument::Block(block) => match self.guarded.get(block) {
                Some(region) => region.start() as u64,
                None => self.base + self.spans[block].0,
            },
        }));
    }

    fn lay_out(&mut self, executable: &Executable) -> Result<()> {
        let Executable { compiled, tape, environment, .. } = executable;
        let bytes = |position: usize| (self.ints[position].max(0) as u64).min(MAX_TENSOR_BYTES + 1);
        let aligned = |position: usize| bytes(position).next_multiple_of(ALIGNMENT as u64);
        let arena = compiled.plan.stack(|block| bytes(tape.block_bytes[block]), &mut self.spans);
        let shared = tape.scratch.iter().map(|&(shared, _)| aligned(shared)).max().unwrap_or(0);
        let each = tape.scratch.iter().map(|&(_, each)| aligned(each)).max().unwrap_or(0);
        let each = if each > 0 { each + THREAD_GAP } else { 0 };
        let total = arena.saturating_add(shared + each * environment.threads.count() as u64);
        ensure!(total <= MAX_TENSOR_BYTES, Limit, "the call needs over {MAX_TENSOR_BYTES} bytes of scratch memory");
        self.guarded.clear();
        if environment.guard_pages {
            let regions = tape.block_bytes.iter().map(|&position| Region::guarded(bytes(position) as usize));
            self.guarded = regions.collect::<Result<_>>()?;
        }
        (self.shared_scratch, self.thread_scratch) = (arena as usize, ((arena + shared) as usize, each as usize));
        let total = total as usize;
        self.launches_per_question = if total < SHORT_LAUNCHES_BELOW { SHORT_LAUNCHES_PER_QUESTION } else { 1 };
        self.borrowed_bytes = if self.lender.is_some() && total >= BORROWED_FROM { total } else { 0 };
        grow(&mut self.memory, total - self.borrowed_bytes, self.staging.len(), self.limit)
    }

    #[inline]
    fn output_shape(&self, position: usize) -> &[usize] {
        &self.output_sizes[self.outputs[position].1.clone()]
    }

    /// The value of each symbol, for the inputs that were bound.
    pub fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    /// A copy of what an intermediate buffer holds. Only with guard pages does each keep its value to the end.
    pub fn inspect(&self, id: BufferId) -> Result<Option<Tensor>> {
        let Some(Executable { compiled, .. }) = self.bound.as_deref() else { return Ok(None) };
        let Home::Arena(block) = compiled.plan.homes[id] else { return Ok(None) };
        let Some(region) = self.guarded.get(block) else { return Ok(None) };
        let (buffer, value) = (&compiled.module.buffers[id], |int| compiled.signature.evaluate(int, &self.sizes));
        let shape = buffer.shape.iter().map(|size| Ok(value(size)? as usize)).collect::<Result<Vec<_>>>()?;
        let strides = buffer.strides.iter().map(|stride| Ok(value(stride)? as isize)).collect::<Result<Vec<_>>>()?;
        // SAFETY: a buffer in the arena is dense, and its region has room for all its elements.
        unsafe { View::from_raw(region.start(), buffer.dtype, &shape, Some(&strides)) }.to_tensor().map(Some)
    }

    /// The bytes of scratch memory that this context holds.
    pub fn scratch_bytes(&self) -> usize {
        self.memory.len() + self.staging.len()
    }

    /// Frees the scratch memory.
    pub fn release(&mut self) {
        *self = Context {
            limit: self.limit,
            profile: self.profile.take(),
            lender: self.lender.take(),
            ..Context::default()
        };
    }

    /// Does now what a first call would: takes the page faults, and starts the threads. The first `state` outputs
    /// are to be staged.
    pub fn warm(&mut self, state: usize) -> Result<()> {
        self.stage(state)?;
        self.memory.touch();
        self.staging.touch();
        self.bound.iter().for_each(|bound| bound.environment.threads.start());
        Ok(())
    }

    fn run(&mut self, inputs: &[View<'_>], recycler: &Arc<Recycler>) -> Result<Vec<Tensor>> {
        let mut tensors = Vec::with_capacity(self.outputs.len());
        for position in 0..self.outputs.len() {
            let (tensor, address) = recycler.tensor(self.outputs[position].0, self.output_shape(position))?;
            self.output_addresses[position] = address as u64;
            tensors.push(tensor);
        }
        self.execute(inputs).map(|()| tensors)
    }

    #[inline]
    fn run_into(&mut self, inputs: &[View<'_>], state: usize, outputs: &mut [ViewMut<'_>]) -> Result<()> {
        let (expected, given) = (self.outputs.len(), state + outputs.len());
        ensure!(expected == given, Input, "the program has {expected} outputs, but {given} buffers were given");
        ensure!(state <= inputs.len(), Input, "the program has {} inputs, not {state} of state", inputs.len());
        for (position, input) in inputs[..state].iter().enumerate() {
            self.check_output(position, input)?;
        }
        for (position, output) in (state..).zip(outputs) {
            self.check_output(position, &output.view())?;
            self.output_addresses[position] = output.as_mut_ptr() as u64;
        }
        if state > 0 {
            self.stage(state)?;
        }
        self.execute(inputs)
    }

    /// Copies the outputs that were staged to `state`.
    pub fn commit(&self, state: &mut [ViewMut<'_>]) -> Result<()> {
        let mut offset = 0;
        for (position, into) in state.iter_mut().enumerate().take(self.outputs.len()) {
            let (dtype, shape) = (self.outputs[position].0, self.output_shape(position));
            let bytes = self.staged_bytes(position);
            ensure!(offset + bytes <= self.staging.len(), Internal, "output {position} was not staged");
            // SAFETY: these bytes are within the staging region, which nothing writes while `self` is borrowed.
            into.copy_from(unsafe { View::from_raw(self.staging.start().add(offset), dtype, shape, None) })?;
            offset += bytes;
        }
        Ok(())
    }

    fn staged_bytes(&self, position: usize) -> usize {
        let elements: usize = self.output_shape(position).iter().product();
        (elements * self.outputs[position].0.size()).next_multiple_of(ALIGNMENT)
    }

    fn stage(&mut self, state: usize) -> Result<()> {
        let outputs = self.outputs.len();
        ensure!(state <= outputs, Input, "the program has {outputs} outputs, which cannot update {state} inputs");
        let total = (0..state).map(|position| self.staged_bytes(position)).sum();
        grow(&mut self.staging, total, self.memory.len(), self.limit)?;
        let mut address = self.staging.start() as u64;
        for position in 0..state {
            self.output_addresses[position] = address;
            address += self.staged_bytes(position) as u64;
        }
        Ok(())
    }

    #[inline]
    fn check_output(&self, position: usize, buffer: &View<'_>) -> Result<()> {
        let (dtype, shape) = (self.outputs[position].0, self.output_shape(position));
        let fits = buffer.dtype() == dtype && buffer.shape().iter().eq(shape);
        if fits { Ok(()) } else { Err(self.wrong_output(position, buffer)) }
    }

    #[cold]
    fn wrong_output(&self, position: usize, buffer: &View<'_>) -> Error {
        let (dtype, shape) = (self.outputs[position].0, self.output_shape(position));
        let name = self.bound.as_ref().map_or("", |bound| &bound.signature().output_names()[position]);
        error!(Input, "output `{name}` is {dtype}{shape:?}, but its buffer is {buffer:?}")
    }

    /// Every output's address has been set, to memory of its type that nothing else uses.
    #[inline]
    fn execute(&mut self, inputs: &[View<'_>]) -> Result<()> {
        let Executable { compiled, tape, environment, .. } = self.bound.as_deref().expect("a `Bound` is bound");
        tape.input_slots.iter().for_each(|&(slot, input)| self.arguments[slot] = inputs[input].as_ptr() as u64);
        tape.output_slots.iter().for_each(|&(slot, output)| self.arguments[slot] = self.output_addresses[output]);
        let scratch = |offset| (self.base as *mut u8).wrapping_add(offset);
        let threads = (scratch(self.thread_scratch.0), self.thread_scratch.1);
        let call = Call::new(environment, &compiled.functions, scratch(self.shared_scratch), threads);

        // The host is asked whether to stop between launches, and at each turn of a loop.
        let (mut next, mut until_question) = (0, 1);
        while let Some(&instruction) = tape.instructions.get(next) {
            next += 1;
            match instruction {
                Instruction::Launch { entry, at, launch } => {
                    if until_question == 0 {
                        call.check_interrupt()?;
                        until_question = self.launches_per_question;
                    }
                    until_question -= 1;
                    let started = self.profile.is_some().then(Instant::now);
                    // SAFETY: the inputs fit the signature, and every other buffer was sized from them.
                    let status = unsafe { call.launch(entry, self.arguments.as_ptr().add(at)) };
                    if status != OK {
                        return Err(compiled.failure(&tape.launches[launch], status, &call));
                    }
                    if let (Some(started), Some(profile)) = (started, &mut self.profile) {
                        let time = started.elapsed();
                        profile.resize(compiled.kernels.len(), KernelCost::default());
                        let cost = &mut profile[tape.launches[launch].kernel];
                        (cost.launches, cost.time) = (cost.launches + 1, cost.time + time);
                    }
                }
                Instruction::Copy { at, dtype } => {
                    let [from, to, bytes] = [0, 1, 2].map(|each| self.arguments[at + each] as usize);
                    // SAFETY: both buffers are row-major and of this size.
                    unsafe { copy(from as *const u8, to as *mut u8, bytes, dtype) };
                }
                Instruction::JumpUnless { at, to } => {
                    // SAFETY: a condition is a buffer of one byte.
                    if unsafe { *(self.arguments[at] as *const u8) } == 0 {
                        next = to;
                    }
                }
                Instruction::Jump { to } => next = to,
                Instruction::Repeat { to } => {
                    call.check_interrupt()?;
                    (next, until_question) = (to, self.launches_per_question);
                }
            }
        }
        Ok(())
    }
}

impl Executable {
    /// The bytes of what `init` made for calls to read, such as packed weights.
    pub fn packed_bytes(&self) -> usize {
        let (module, plan) = (&self.compiled.module, &self.compiled.plan);
        let read: FxHashSet<BufferId> = self.tape.launches.iter().flat_map(|launch| launch.reads()).copied().collect();
        let stored = read.into_iter().filter(|&buffer| matches!(plan.homes[buffer], Home::Stored));
        stored.map(|buffer| buffer_bytes(&module.buffers[buffer]).offset() as usize).sum()
    }
}

/// Makes `region` at least `needed` bytes, unless that and `others` would pass the limit.
fn grow(region: &mut Region, needed: usize, others: usize, limit: Option<usize>) -> Result<()> {
    if needed > region.len() {
        let (total, limit) = (needed + others, limit.unwrap_or(usize::MAX));
        ensure!(total <= limit, Limit, "the call needs {total} bytes of scratch memory, over the limit of {limit}");
        *region = Region::default();
        *region = Region::new(needed)?;
    }
    Ok(())
}

/// # Safety
///
/// `from` must be readable and `to` writable for `bytes`.
unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize, dtype: DType) {
    // SAFETY: the caller vouches for both.
    unsafe {
        if dtype == DType::Bool {
            // The destination may be Rust's `bool`s, which are 0 or 1.
            (0..bytes).for_each(|position| *to.add(position) = u8::from(*from.add(position) != 0));
        } else {
            from.copy_to(to, bytes);
        }
    }
}
