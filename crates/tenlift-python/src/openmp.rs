//! Running on the OpenMP threads that the process already has. PyTorch's spin for milliseconds after each op, so
//! workers of our own would have to fight them for the cores.

use std::ffi::{c_uint, c_void};

use tenlift::Executor;

/// `GOMP_parallel`, which GNU's, Intel's and LLVM's runtimes all export.
type Parallel =
    unsafe extern "C" fn(work: unsafe extern "C" fn(*mut c_void), data: *mut c_void, threads: c_uint, flags: c_uint);

pub(crate) struct OpenMp {
    parallel: Parallel,
    threads: u16,
}

impl OpenMp {
    /// A team of this many threads, if an OpenMP runtime is loaded.
    pub fn find(threads: u16) -> Option<OpenMp> {
        #[cfg(unix)]
        // SAFETY: the name is a C string, and a symbol of this name has this signature. A missing one is null, which is
        // `None`. Python never unloads the libraries of its extensions.
        let parallel = unsafe {
            std::mem::transmute::<*mut c_void, Option<Parallel>>(libc::dlsym(
                libc::RTLD_DEFAULT,
                c"GOMP_parallel".as_ptr(),
            ))
        };
        #[cfg(not(unix))]
        let parallel = None;
        parallel.map(|parallel| OpenMp { parallel, threads })
    }
}

impl Executor for OpenMp {
    fn threads(&self) -> usize {
        self.threads.into()
    }

    /// The team is always whole, since the runtime would end the threads that a smaller one leaves out.
    fn run(&self, _: usize, mut work: &(dyn Fn() + Sync)) {
        unsafe extern "C" fn call(work: *mut c_void) {
            // SAFETY: this is the pointer that `run` passed, and `run` has not returned.
            unsafe { (*work.cast::<&(dyn Fn() + Sync)>())() }
        }
        // SAFETY: the runtime calls `call` on each thread of the team, and returns when all of them have.
        unsafe { (self.parallel)(call, (&raw mut work).cast(), self.threads.into(), 0) }
    }
}
