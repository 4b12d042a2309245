//! Options, and the host's callbacks.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;

use dlpack_ffi::DLTensor;
use tenlift::{Executor, Options, Result};
use tenlift_core::error;

use crate::dlpack::described;
use crate::pointers::{create, destroy, exclusive, text};
use crate::status::{TenliftStatus, status};
use tenlift_core::buffers::Few;

/// How to compile and run. The defaults come from TENLIFT_NUM_THREADS, TENLIFT_ISA, TENLIFT_WINOGRAD and TENLIFT_DUMP.
pub struct TenliftOptions(pub(crate) Options);

/// Reads `inputs`, which may be strided, and fills `outputs`, which are row-major. It returns 0 on success.
pub type TenliftHostFunction = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        inputs: *const DLTensor,
        input_count: usize,
        outputs: *const DLTensor,
        output_count: usize,
    ) -> c_int,
>;

/// Says whether to cancel the call.
pub type TenliftInterrupt = Option<unsafe extern "C" fn(user: *mut c_void) -> bool>;

/// Calls `work(argument)` once on each of up to `count` threads, and returns when all of those calls have.
pub type TenliftExecutor = Option<
    unsafe extern "C" fn(
        user: *mut c_void,
        count: usize,
        work: unsafe extern "C" fn(*mut c_void),
        argument: *mut c_void,
    ),
>;

/// A callback with the host's pointer.
struct Callback<F>(F, *mut c_void);

// SAFETY: the header says that callbacks run on whichever threads call the program.
unsafe impl<F> Send for Callback<F> {}
// SAFETY: as above.
unsafe impl<F> Sync for Callback<F> {}

impl<F: Copy> Callback<F> {
    fn new(function: Option<F>, user: *mut c_void) -> Result<Self> {
        Ok(Callback(function.ok_or_else(|| error!(Input, "`function` is null"))?, user))
    }

    fn parts(&self) -> (F, *mut c_void) {
        (self.0, self.1)
    }
}

struct HostThreads(usize, Callback<TenliftExecutor>);

impl Executor for HostThreads {
    fn threads(&self) -> usize {
        self.0
    }

    fn run(&self, count: usize, work: &(dyn Fn() + Sync)) {
        unsafe extern "C" fn call(work: *mut c_void) {
            // SAFETY: this is the argument given below, and the executor has not yet returned.
            unsafe { (*work.cast::<&(dyn Fn() + Sync)>())() }
        }
        if let (Some(function), user) = self.1.parts() {
            // SAFETY: the host vouches for its function.
            unsafe { function(user, count, call, (&raw const work).cast_mut().cast()) }
        }
    }
}

unsafe fn change(options: *mut TenliftOptions, edit: impl FnOnce(Options) -> Result<Options>) -> TenliftStatus {
    status(|| {
        // SAFETY: the crate's contract.
        let options = unsafe { exclusive(options, "options")? };
        options.0 = edit(options.0.clone())?;
        Ok(())
    })
}

/// Makes the default options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_options_new(out: *mut *mut TenliftOptions) -> TenliftStatus {
    // SAFETY: the crate's contract.
    status(|| unsafe { create(out, || Ok(TenliftOptions(Options::new()))) })
}

/// Sets the number of threads, the caller among them. With 1 none is started, and 0 is one for each core.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_options_set_threads(options: *mut TenliftOptions, threads: usize) -> TenliftStatus {
    // SAFETY: the crate's contract.
    unsafe { change(options, |options| Ok(options.threads(threads))) }
}

/// Sets the widest instructions to use: "portable", "avx2", "avx512", "neon" or "native".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_options_set_isa(options: *mut TenliftOptions, isa: *const c_char) -> TenliftStatus {
    // SAFETY: the crate's contract.
    unsafe { change(options, |options| Ok(options.isa(text(isa, "isa")?.parse()?))) }
}

/// Sets whether subnormal numbers are treated as zero. The caller's floating-point mode is restored after each call.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_options_set_flush_subnormals(
    options: *mut TenliftOptions,
    flush: bool,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    unsafe { change(options, |options| Ok(options.flush_subnormals(flush))) }
}

/// Sets the seed of an ONNX model's random ops. Without one, each program draws other numbers.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_options_set_seed(options: *mut TenliftOptions, seed: u64) -> TenliftStatus {
    // SAFETY: the crate's contract.
    unsafe { change(options, |options| Ok(options.seed(seed))) }
}

/// Schedules the kernel of this name by `steps`, as a dump of the scheduled stage prints them, in place of the
/// automatic ones.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_options_set_schedule(
    options: *mut TenliftOptions,
    kernel: *const c_char,
    steps: *const c_char,
) -> TenliftStatus {
    // SAFETY: the crate's contract.
    unsafe { change(options, |options| Ok(options.schedule(text(kernel, "kernel")?, text(steps, "steps")?))) }
}

/// Registers what host calls of this name run. It is called with `user` on whichever threads call the program.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_options_add_host_function(
    options: *mut TenliftOptions,
    name: *const c_char,
    function: TenliftHostFunction,
    user: *mut c_void,
) -> TenliftStatus {
    // SAFETY: the crate's contract; the host vouches for its function.
    unsafe {
        change(options, |options| {
            let callback = Callback::new(function, user)?;
            Ok(options.host_function(text(name, "name")?, move |inputs, outputs| {
                let views: Few<_> = inputs.iter().copied().chain(outputs.iter().map(|output| output.view())).collect();
                let (function, user) = callback.parts();
                let call = |all: &[DLTensor]| {
                    let (inputs, outputs) = all.split_at(inputs.len());
                    function(user, inputs.as_ptr(), inputs.len(), outputs.as_ptr(), outputs.len())
                };
                match described(&views, call) {
                    0 => Ok(()),
                    code => Err(error!(Host, "it returned {code}")),
                }
            }))
        })
    }
}

/// Has whichever threads call the program ask `function` between launches, and at each turn of a `while`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_options_set_interrupt(
    options: *mut TenliftOptions,
    function: TenliftInterrupt,
    user: *mut c_void,
) -> TenliftStatus {
    // SAFETY: the crate's contract; the host vouches for its function.
    unsafe {
        change(options, |options| {
            let callback = Callback::new(function, user)?;
            Ok(options.interrupt(move || callback.parts().0(callback.parts().1)))
        })
    }
}

/// Compiles and runs on up to `threads` of the host's threads, and starts none. Whichever threads call the program
/// call `function`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_options_set_executor(
    options: *mut TenliftOptions,
    threads: usize,
    function: TenliftExecutor,
    user: *mut c_void,
) -> TenliftStatus {
    let executor = Callback::new(function.map(Some), user).map(|callback| HostThreads(threads, callback));
    // SAFETY: the crate's contract.
    unsafe { change(options, |options| Ok(options.executor(Arc::new(executor?)))) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenlift_options_free(options: *mut TenliftOptions) {
    // SAFETY: the crate's contract.
    unsafe { destroy(options) }
}
