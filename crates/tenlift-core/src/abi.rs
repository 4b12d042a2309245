//! How the runtime and compiled kernels call each other.

/// What a kernel, a task or a callback returns: [`OK`], [`FAILED`], or 1 plus the number of a fault of the kernel.
pub type Status = u32;

/// All went well.
pub const OK: Status = 0;
/// A callback failed, and the runtime has kept the reason.
pub const FAILED: Status = u32::MAX;
/// Scratch memory starts at a multiple of this.
pub const ALIGNMENT: usize = 64;

/// A compiled kernel. `arguments` holds the address of element zero of each parameter, then the value of each size.
pub type Entry = unsafe extern "C" fn(services: *const Services, arguments: *const u64) -> Status;

/// Iterations `begin..end` of a parallel loop, counted from zero. `scratch` is the running thread's own.
pub type Task = unsafe extern "C" fn(captures: *const u64, scratch: *mut u8, begin: i64, end: i64) -> Status;

/// What the runtime offers a running kernel. The runtime may put it at the start of a larger structure of its own.
#[repr(C)]
pub struct Services {
    /// Memory for the locals that are declared outside parallel loops.
    pub scratch: *mut u8,
    /// Runs `task` over `0..count` in pieces of at least `grain` iterations, and returns a failure if any piece did.
    /// It never nests.
    pub parallel_for:
        unsafe extern "C" fn(this: *const Services, task: Task, captures: *const u64, count: i64, grain: i64) -> Status,
    /// Calls the program's host function number `function`. Never called from within a task.
    pub call_host:
        unsafe extern "C" fn(this: *const Services, function: u64, buffers: *const HostBuffer, count: u64) -> Status,
}

/// A buffer as a kernel hands it to a host function: first those that are read, then those that are written.
#[repr(C)]
pub struct HostBuffer {
    /// The address of element zero.
    pub data: *mut u8,
    /// The position of the dtype in `DType::ALL`.
    pub dtype: u32,
    /// 1 if the function is to write this buffer, and 0 if it is to read it.
    pub written: u32,
    /// The number of axes.
    pub rank: u64,
    /// `rank` sizes, then `rank` strides in elements.
    pub layout: *const i64,
}
