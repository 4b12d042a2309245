//! One caller's state: what its last call was bound to, and where that call's outputs go.
//!
//! Nothing here shrinks by itself, so once a context has met its largest sizes it never allocates again. The exception
//! is one made by [`Context::borrowing`], which holds large scratch only during a call.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use tenlift_core::abi::ALIGNMENT;
use tenlift_core::{DType, Error, IntParts, Result, Tensor, View, ViewMut, ensure, error};
use tenlift_loops::BufferId;
use tenlift_schedule::{Home, buffer_bytes};

use crate::executable::Executable;
use crate::execute::{KernelCost, copy};
use crate::frame::Frame;
use crate::memory::Recycler;
use crate::signature::Sizes;

/// Runs executables, one call at a time.
#[derive(Default)]
pub struct Context {
    /// What the fields below were filled for, if they all were.
    bound: Option<Arc<Executable>>,
    /// All that binding read of the inputs.
    seen: Vec<usize>,
    frame: Frame,
    outputs: Vec<Output>,
    /// The sizes of all outputs.
    output_sizes: Vec<usize>,
    /// Where the launches write each output.
    output_addresses: Vec<u64>,
    /// If present, each call adds to the cost of each of the module's kernels.
    pub profile: Option<Vec<KernelCost>>,
}

struct Output {
    dtype: DType,
    /// Its place in [`Context::output_sizes`].
    sizes: Range<usize>,
    /// Whether its shape is known only once the call has run. It is then written to an arena, and copied from there.
    is_computed: bool,
}

/// A context with inputs that it has been made ready for.
pub struct Bound<'a> {
    context: &'a mut Context,
    inputs: &'a [View<'a>],
}

impl Bound<'_> {
    /// The sizes of the output at `position`, unless only running tells.
    pub fn output_shape(&self, position: usize) -> Option<&[usize]> {
        (!self.context.outputs[position].is_computed).then(|| self.context.output_shape(position))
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
        let mut context = Context::default();
        context.frame.lender = Some(Arc::clone(lender));
        context
    }

    /// Gives back the scratch that the last call borrowed.
    #[inline]
    pub fn give_back(&mut self) {
        self.frame.give_back();
    }

    /// Sets the most bytes of scratch to take.
    pub fn set_limit(&mut self, bytes: Option<usize>) {
        self.frame.limit = bytes;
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
        } else if let Some(bound) = self.bound.as_deref().filter(|_| self.frame.borrows()) {
            self.frame.borrow_again(bound)?;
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
        self.frame.start(executable, inputs)?;
        self.seen.clear();
        // Room for strides too, which the next inputs may have where these have none.
        self.seen.reserve(inputs.iter().map(|input| 2 * input.shape().len() + 2).sum::<usize>() + 1);
        describe(executable, inputs, |word| {
            self.seen.push(word);
            true
        });

        let Executable { compiled, tape, .. } = &**executable;
        self.output_sizes.clear();
        self.outputs.clear();
        for (shape, &output) in tape.output_shapes.iter().zip(&compiled.module.outputs) {
            let (start, dtype) = (self.output_sizes.len(), compiled.signature.output_types[self.outputs.len()].dtype);
            self.output_sizes.extend(shape.iter().map(|&size| self.frame.ints[size] as usize));
            Tensor::byte_size(dtype, &self.output_sizes[start..])?;
            let is_computed = matches!(compiled.plan.homes[output], Home::Arena(_));
            self.outputs.push(Output { dtype, sizes: start..self.output_sizes.len(), is_computed });
        }
        self.output_addresses.resize(self.outputs.len(), 0);

        self.frame.place_first(executable)?;
        self.bound = Some(Arc::clone(executable));
        Ok(())
    }

    #[inline]
    fn output_shape(&self, position: usize) -> &[usize] {
        &self.output_sizes[self.outputs[position].sizes.clone()]
    }

    fn output_bytes(&self, position: usize) -> usize {
        self.output_shape(position).iter().product::<usize>() * self.outputs[position].dtype.size()
    }

    /// The value of each symbol, for the inputs that were bound. A computed one has the value that it had last.
    pub fn sizes(&self) -> &Sizes {
        &self.frame.sizes
    }

    /// A copy of what an intermediate buffer holds. Only with guard pages does each keep its value to the end.
    pub fn inspect(&self, id: BufferId) -> Result<Option<Tensor>> {
        let Some(Executable { compiled, .. }) = self.bound.as_deref() else { return Ok(None) };
        let Home::Arena(block) = compiled.plan.homes[id] else { return Ok(None) };
        let Some(region) = self.frame.guarded.get(block) else { return Ok(None) };
        let (buffer, value) = (&compiled.module.buffers[id], |int| compiled.signature.evaluate(int, self.sizes()));
        // One whose size has changed since, or was never known, no longer fits its region.
        if value(&compiled.plan.blocks[block].bytes).ok() != Some(region.len() as i64) {
            return Ok(None);
        }
        let shape = buffer.shape.iter().map(|size| Ok(value(size)? as usize)).collect::<Result<Vec<_>>>()?;
        let strides = buffer.strides.iter().map(|stride| Ok(value(stride)? as isize)).collect::<Result<Vec<_>>>()?;
        // SAFETY: a buffer in the arena is dense, and its region has room for all its elements.
        unsafe { View::from_raw(region.start(), buffer.dtype, &shape, Some(&strides)) }.to_tensor().map(Some)
    }

    /// The bytes of scratch memory that this context holds.
    pub fn scratch_bytes(&self) -> usize {
        self.frame.held_bytes()
    }

    /// Frees the scratch memory.
    pub fn release(&mut self) {
        let Context { frame, profile, .. } = std::mem::take(self);
        (self.frame.limit, self.frame.lender, self.profile) = (frame.limit, frame.lender, profile);
    }

    /// Does now what a first call would: takes the page faults, and starts the threads. The first `state` outputs
    /// are to be staged.
    pub fn warm(&mut self, state: usize) -> Result<()> {
        self.stage(state)?;
        self.frame.touch();
        self.bound.iter().for_each(|bound| bound.environment.threads.start());
        Ok(())
    }

    fn run(&mut self, inputs: &[View<'_>], recycler: &Arc<Recycler>) -> Result<Vec<Tensor>> {
        let (count, mut tensors) = (self.outputs.len(), Vec::with_capacity(self.outputs.len()));
        for position in 0..count {
            if !self.outputs[position].is_computed {
                let (tensor, address) = recycler.tensor(self.outputs[position].dtype, self.output_shape(position))?;
                self.output_addresses[position] = address as u64;
                tensors.push(tensor);
            }
        }
        self.execute(inputs)?;
        for position in (0..count).filter(|&position| self.outputs[position].is_computed) {
            let (tensor, address) = recycler.tensor(self.outputs[position].dtype, self.output_shape(position))?;
            // SAFETY: the tensor is new, and of the output's type.
            unsafe { self.copy_output(position, address) };
            tensors.insert(position, tensor);
        }
        Ok(tensors)
    }

    #[inline]
    fn run_into(&mut self, inputs: &[View<'_>], state: usize, outputs: &mut [ViewMut<'_>]) -> Result<()> {
        let (expected, given) = (self.outputs.len(), state + outputs.len());
        ensure!(expected == given, Input, "the program has {expected} outputs, but {given} buffers were given");
        ensure!(state <= inputs.len(), Input, "the program has {} inputs, not {state} of state", inputs.len());
        for (position, input) in inputs[..state].iter().enumerate().filter(|it| !self.outputs[it.0].is_computed) {
            self.check_output(position, input)?;
        }
        for (position, output) in (state..).zip(&mut *outputs) {
            if !self.outputs[position].is_computed {
                self.check_output(position, &output.view())?;
                self.output_addresses[position] = output.as_mut_ptr() as u64;
            }
        }
        if state > 0 {
            self.stage(state)?;
        }
        self.execute(inputs)?;
        for position in (0..expected).filter(|&position| self.outputs[position].is_computed) {
            let Some(output) = position.checked_sub(state).map(|position| &mut outputs[position]) else {
                self.check_output(position, &inputs[position])?;
                continue;
            };
            self.check_output(position, &output.view())?;
            // SAFETY: the buffer is of the output's type.
            unsafe { self.copy_output(position, output.as_mut_ptr()) };
        }
        Ok(())
    }

    /// # Safety
    ///
    /// The last call must have succeeded, and left this output in the context's own memory. `to` must have room for it.
    unsafe fn copy_output(&self, position: usize, to: *mut u8) {
        let from = self.output_addresses[position] as *const u8;
        // SAFETY: the caller vouches for both.
        unsafe { copy(from, to, self.output_bytes(position), self.outputs[position].dtype) };
    }

    /// Copies the first outputs to `state`.
    ///
    /// # Safety
    ///
    /// The last thing done with this context must be a [`Bound::run_into`] that succeeded with as much state.
    pub unsafe fn commit(&self, state: &mut [ViewMut<'_>]) -> Result<()> {
        for (position, into) in state.iter_mut().enumerate() {
            self.check_output(position, &into.view())?;
            // SAFETY: the output was staged or left in an arena, and the buffer is of its type.
            unsafe { self.copy_output(position, into.as_mut_ptr()) };
        }
        Ok(())
    }

    fn staged_bytes(&self, position: usize) -> usize {
        if self.outputs[position].is_computed { 0 } else { self.output_bytes(position).next_multiple_of(ALIGNMENT) }
    }

    fn stage(&mut self, state: usize) -> Result<()> {
        let outputs = self.outputs.len();
        ensure!(state <= outputs, Input, "the program has {outputs} outputs, which cannot update {state} inputs");
        self.frame.reserve_staging((0..state).map(|position| self.staged_bytes(position)).sum())?;
        let mut address = self.frame.staging.start() as u64;
        for position in 0..state {
            self.output_addresses[position] = address;
            address += self.staged_bytes(position) as u64;
        }
        Ok(())
    }

    #[inline]
    fn check_output(&self, position: usize, buffer: &View<'_>) -> Result<()> {
        let (dtype, shape) = (self.outputs[position].dtype, self.output_shape(position));
        let fits = buffer.dtype() == dtype && buffer.shape().iter().eq(shape);
        if fits { Ok(()) } else { Err(self.wrong_output(position, buffer)) }
    }

    #[cold]
    fn wrong_output(&self, position: usize, buffer: &View<'_>) -> Error {
        let (dtype, shape) = (self.outputs[position].dtype, self.output_shape(position));
        let name = self.bound.as_ref().map_or("", |bound| &bound.signature().output_names()[position]);
        error!(Input, "output `{name}` is {dtype}{shape:?}, but its buffer is {buffer:?}")
    }

    /// Runs the call, and then notes the shape and the place of each output for which that tells them.
    #[inline]
    fn execute(&mut self, inputs: &[View<'_>]) -> Result<()> {
        let executable = self.bound.as_deref().expect("a `Bound` is bound");
        self.frame.execute(executable, inputs, &self.output_addresses, &mut self.profile)?;
        for &(position, slot) in &executable.tape.computed_outputs {
            let sizes = self.outputs[position].sizes.clone().zip(&executable.tape.output_shapes[position]);
            sizes.for_each(|(at, &size)| self.output_sizes[at] = self.frame.ints[size] as usize);
            self.output_addresses[position] = self.frame.arguments[slot];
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
