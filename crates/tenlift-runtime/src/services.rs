//! What a running kernel calls back: the parallel-for and the host's functions.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;
use tenlift_core::abi::{Entry, FAILED, HostBuffer, OK, Services, Status, Task};
use tenlift_core::float_mode::FloatMode;
use tenlift_core::{DType, Error, ErrorKind, Result, Tensor, View, ViewMut, ensure, error};
use tenlift_schedule::{Launch, Module};

use crate::threads::{Threads, catch_panic};

/// The most units that a parallel loop is cut into.
const MAX_UNITS: i64 = 1 << 24;

/// A function of the host's. It reads the first buffers and writes every element of the second.
pub type HostFunction = Arc<dyn Fn(&[View<'_>], &mut [ViewMut<'_>]) -> Result<()> + Send + Sync>;

/// How a program runs, whichever way it was specialised.
#[derive(Clone)]
pub struct Environment {
    pub threads: Threads,
    pub flush_subnormals: bool,
    /// Asked on the calling thread between launches; true cancels the call.
    pub interrupt: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    /// Whether every intermediate buffer ends against a page that faults. For tests.
    pub guard_pages: bool,
}

/// The kernels' shared scratch; and the first thread's, with the bytes from one thread's to the next.
pub(crate) type ScratchAddresses = (*mut u8, (*mut u8, usize));

/// The state of one call. Kernels see only its first field.
#[repr(C)]
pub(crate) struct Call<'a> {
    services: Services,
    environment: &'a Environment,
    functions: &'a [(String, HostFunction)],
    /// Each thread's scratch starts this many bytes after the one before.
    thread_scratch: (*mut u8, usize),
    failure: Cell<Option<Error>>,
    mode: Cell<Option<FloatMode>>,
}

impl<'a> Call<'a> {
    #[inline]
    pub(crate) fn new(
        environment: &'a Environment,
        functions: &'a [(String, HostFunction)],
        shared_scratch: *mut u8,
        thread_scratch: (*mut u8, usize),
    ) -> Self {
        let services = Services { scratch: shared_scratch, parallel_for, call_host };
        let mode = Some(FloatMode::enter(environment.flush_subnormals)).into();
        Call { services, environment, functions, thread_scratch, failure: None.into(), mode }
    }

    /// Gives later launches other scratch.
    pub(crate) fn move_scratch(&mut self, (shared, threads): ScratchAddresses) {
        (self.services.scratch, self.thread_scratch) = (shared, threads);
    }

    /// # Safety
    ///
    /// `arguments` and the scratch must be what the kernel was compiled for.
    #[inline]
    pub(crate) unsafe fn launch(&self, entry: Entry, arguments: *const u64) -> Status {
        // SAFETY: the services are at the start of `self`, and the caller vouches for the rest.
        unsafe { entry(std::ptr::from_ref(self).cast(), arguments) }
    }

    /// The error for a launch of `module` that returned `status`.
    #[cold]
    pub(crate) fn failure(&self, module: &Module, launch: &Launch, status: Status) -> Error {
        if status == FAILED {
            return self.failure.take().unwrap_or_else(|| error!(Internal, "a kernel failed with no reason"));
        }
        match launch.faults.get(status as usize - 1).map(|&fault| &module.faults[fault]) {
            Some(fault) => fault.error(&module.origins[fault.origin]),
            None => error!(Internal, "a kernel returned the unknown status {status}"),
        }
    }

    /// Runs the host's code, in the host's own floating-point mode.
    fn in_host<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.in_host_mode(|| catch_panic(ErrorKind::Host, work))
    }

    fn in_host_mode<T>(&self, work: impl FnOnce() -> T) -> T {
        drop(self.mode.take());
        let result = work();
        self.mode.set(Some(FloatMode::enter(self.environment.flush_subnormals)));
        result
    }

    #[inline]
    pub(crate) fn check_interrupt(&self) -> Result<()> {
        if let Some(interrupt) = &self.environment.interrupt {
            ensure!(!self.in_host(|| Ok(interrupt()))?, Cancelled, "the call was cancelled");
        }
        Ok(())
    }
}

/// The addresses that a parallel loop's threads share.
struct Addresses(*const u64, *mut u8);

// SAFETY: tasks only read the captures, and each thread writes its own part of the scratch.
unsafe impl Sync for Addresses {}

unsafe extern "C" fn parallel_for(
    this: *const Services,
    task: Task,
    captures: *const u64,
    count: i64,
    grain: i64,
) -> Status {
    // SAFETY: kernels pass back the pointer that `Call::launch` gave them.
    let call = unsafe { &*this.cast::<Call<'_>>() };
    let Environment { threads, flush_subnormals, .. } = call.environment;
    let (scratch, scratch_bytes) = call.thread_scratch;
    if count <= 0 {
        return OK;
    }
    if threads.count() == 1 || count / 2 < grain.max(1) {
        // SAFETY: the kernel vouches for its own task, and the scratch has room for it.
        return unsafe { task(captures, scratch, 0, count) };
    }
    let units = (count / grain.max(1)).min(MAX_UNITS);
    let (each, extra) = (count / units, count % units);
    let boundary = |unit: u32| i64::from(unit) * each + extra.min(unit.into());
    let (addresses, status) = (&Addresses(captures, scratch), AtomicU32::new(OK));
    let job = |thread: usize, begin, end| {
        let (Addresses(captures, scratch), _mode) = (addresses, FloatMode::enter(*flush_subnormals));
        // SAFETY: as above; no other thread has this number now, and so this part of the scratch.
        let result = unsafe { task(*captures, scratch.add(thread * scratch_bytes), boundary(begin), boundary(end)) };
        if result != OK {
            status.fetch_max(result, Relaxed);
        }
    };
    // An executor is the host's code, and a thread that starts now inherits the mode.
    call.in_host_mode(|| threads.run(units as u32, &job));
    status.into_inner()
}

unsafe extern "C" fn call_host(this: *const Services, function: u64, buffers: *const HostBuffer, count: u64) -> Status {
    // SAFETY: kernels pass back the pointer that `Call::launch` gave them.
    let call = unsafe { &*this.cast::<Call<'_>>() };
    let Some((name, function)) = call.functions.get(function as usize) else {
        call.failure.set(Some(error!(Host, "host function {function} is not registered")));
        return FAILED;
    };
    let result = call.in_host(|| {
        let (mut inputs, mut outputs) = (SmallVec::<[View<'_>; 8]>::new(), SmallVec::<[ViewMut<'_>; 8]>::new());
        for position in 0..count as usize {
            // SAFETY: the kernel describes `count` of its own buffers, of which those to be written overlap no
            // other. Sizes are not negative, so they read as `usize`.
            unsafe {
                let buffer = &*buffers.add(position);
                let (dtype, rank) = (DType::ALL[buffer.dtype as usize], buffer.rank as usize);
                let (shape, strides): (&[usize], &[isize]) = match rank {
                    0 => (&[], &[]),
                    _ => (
                        std::slice::from_raw_parts(buffer.layout.cast(), rank),
                        std::slice::from_raw_parts(buffer.layout.add(rank).cast(), rank),
                    ),
                };
                let view = View::from_raw(buffer.data, dtype, shape, Some(strides));
                if buffer.written == 0 {
                    inputs.push(view);
                    continue;
                }
                ensure!(view.is_row_major(), Internal, "an output is not row-major");
                // The host may read these as Rust values, and may leave some unwritten.
                buffer.data.write_bytes(0, Tensor::byte_size(dtype, shape)?);
                outputs.push(ViewMut::from_raw(buffer.data, dtype, shape));
            }
        }
        function(&inputs, &mut outputs)
    });
    let Err(cause) = result else { return OK };
    call.failure.set(Some(error!(Host, "host function `{name}` failed: {cause}")));
    FAILED
}
