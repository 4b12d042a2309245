//! Running the instructions of a call.

use std::time::{Duration, Instant};

use tenlift_core::abi::OK;
use tenlift_core::{DType, Result, View};

use crate::executable::Executable;
use crate::frame::Frame;
use crate::services::Call;
use crate::tape::Instruction;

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

impl Frame {
    /// The frame is ready for `inputs`. `outputs` has the address of each output whose shape is not computed: memory of
    /// its type that nothing else uses.
    #[inline]
    pub(crate) fn execute(
        &mut self,
        executable: &Executable,
        inputs: &[View<'_>],
        outputs: &[u64],
        profile: &mut Option<Vec<KernelCost>>,
    ) -> Result<()> {
        let Executable { compiled, tape, environment, .. } = executable;
        tape.input_slots.iter().for_each(|&(slot, input)| self.arguments[slot] = inputs[input].as_ptr() as u64);
        tape.output_slots.iter().for_each(|&(slot, output)| self.arguments[slot] = outputs[output]);
        let ((shared, threads), mut scratch) = (self.scratch_addresses(), self.scratch);
        let mut call = Call::new(environment, &compiled.functions, shared, threads);

        // The host is asked whether to stop between launches, and at each turn of a loop.
        let are_short = self.first_bytes < SHORT_LAUNCHES_BELOW && tape.parts.len() == 1;
        let per_question = if are_short { SHORT_LAUNCHES_PER_QUESTION } else { 1 };
        let (mut next, mut until_question) = (0, 1);
        while let Some(&instruction) = tape.instructions.get(next) {
            next += 1;
            match instruction {
                Instruction::Launch { kernel, at, launch } => {
                    if until_question == 0 {
                        call.check_interrupt()?;
                        until_question = per_question;
                    }
                    until_question -= 1;
                    let started = profile.is_some().then(Instant::now);
                    // SAFETY: the inputs fit the signature, and every other buffer was sized from them.
                    let status =
                        unsafe { call.launch(compiled.kernels[kernel].entry, self.arguments.as_ptr().add(at)) };
                    if status != OK {
                        return Err(call.failure(&compiled.module, &tape.launches[launch], status));
                    }
                    if let (Some(started), Some(profile)) = (started, &mut *profile) {
                        let time = started.elapsed();
                        profile.resize(compiled.kernels.len(), KernelCost::default());
                        let cost = &mut profile[kernel];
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
                    (next, until_question) = (to, per_question);
                }
                // SAFETY: a binding's buffer has an `i64` for each of its symbols.
                Instruction::Bind { at, bind } => unsafe { self.bind(executable, bind, at)? },
                Instruction::Reserve { kernel } => {
                    call.move_scratch(self.scratch_for(executable, kernel, &mut scratch)?)
                }
            }
        }
        Ok(())
    }
}

/// # Safety
///
/// `from` must be readable and `to` writable for `bytes`.
pub(crate) unsafe fn copy(from: *const u8, to: *mut u8, bytes: usize, dtype: DType) {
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
