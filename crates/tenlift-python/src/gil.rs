//! Giving up the GIL and taking it back: while Ctrl-C may arrive, and while Python may be exiting.

use std::cell::Cell;
use std::time::Duration;

use pyo3::marker::Ungil;
use pyo3::prelude::*;
use tenlift_core::error;

use crate::errors::cancel_with;

/// How often a long call takes the GIL to look for signals. A busy thread makes it wait 5 ms each time.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(100);

thread_local! {
    /// When this thread's call is next to look for signals.
    static NEXT_LOOK: Cell<Duration> = const { Cell::new(Duration::MAX) };
}

/// Runs `work` without the GIL.
#[inline]
pub(crate) fn release<T: Ungil>(py: Python<'_>, work: impl FnOnce() -> T + Ungil) -> T {
    survive_exit();
    NEXT_LOOK.set(now() + SIGNAL_INTERVAL);
    py.detach(work)
}

/// Runs `work` with the GIL, from code that may not hold it.
pub(crate) fn acquire<T>(work: impl FnOnce(Python<'_>) -> tenlift::Result<T>) -> tenlift::Result<T> {
    survive_exit();
    Python::try_attach(work).unwrap_or_else(|| Err(error!(Cancelled, "Python is exiting")))
}

/// Whether a signal handler has raised an exception, which the call is then to end with.
pub(crate) fn is_interrupted() -> bool {
    now() >= NEXT_LOOK.get() && look_for_signals()
}

#[cold]
fn look_for_signals() -> bool {
    let look = |py: Python<'_>| {
        py.check_signals()?;
        let threading = py.import("threading")?;
        // Only the main thread runs handlers, so no other need look again.
        let is_main =
            threading.call_method0("main_thread")?.getattr("ident")?.eq(threading.call_method0("get_ident")?)?;
        NEXT_LOOK.set(if is_main { now() + SIGNAL_INTERVAL } else { Duration::MAX });
        Ok(())
    };
    Python::try_attach(|py| look(py).map_err(cancel_with).is_err()).unwrap_or(false)
}

/// The time, to a few milliseconds. It is read between launches, and this clock takes a fifth as long as `Instant`.
#[cfg(target_os = "linux")]
#[inline]
fn now() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: this writes to a local.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[cfg(not(target_os = "linux"))]
fn now() -> Duration {
    static START: std::sync::LazyLock<std::time::Instant> = std::sync::LazyLock::new(std::time::Instant::now);
    START.elapsed()
}

/// Has this thread sleep for ever if Python ends it at exit, as Python itself does from 3.14 on.
///
/// Earlier versions call `pthread_exit` in a daemon thread that asks for the GIL once they are exiting. That can happen
/// in any Python code that the extension runs. glibc then unwinds the stack, and aborts at the first Rust frame. Before
/// it unwinds any frame, though, it runs the cleanup handlers whose records are not on the stack.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[inline]
pub(crate) fn survive_exit() {
    use std::ffi::c_void;

    /// Room for a `_pthread_cleanup_buffer`.
    type Record = Cell<[usize; 4]>;

    unsafe extern "C" {
        fn _pthread_cleanup_push(record: *const Record, handler: extern "C" fn(*mut c_void), argument: *mut c_void);
    }

    /// Python 3.10 ends every thread with `pthread_exit`, and those that finish in good time must be let go.
    extern "C" fn sleep_if_exiting(_: *mut c_void) {
        // SAFETY: this may be asked at any time, without the GIL.
        while unsafe { pyo3::ffi::Py_IsInitialized() } == 0 {
            std::thread::sleep(Duration::from_secs(3600));
        }
    }

    thread_local! {
        static RECORD: Box<Record> = {
            let record = Box::default();
            // SAFETY: glibc reads the record when the thread exits, which is before its thread-locals are dropped.
            unsafe { _pthread_cleanup_push(&raw const *record, sleep_if_exiting, std::ptr::null_mut()) };
            record
        };
    }
    _ = RECORD.try_with(|_| ());
}

/// Other C libraries end a thread without unwinding its stack.
#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub(crate) fn survive_exit() {}
