//! The C interface: opaque handles, a status with a message, and DLPack tensors. No panic crosses it.
//!
//! `include/tenlift.h` is generated from this crate, so its doc comments are written for C. Every function has one
//! safety contract: a pointer is null or points to what its type and count say, and a handle has not been freed.

mod builder;
mod dlpack;
mod model;
mod options;
mod pointers;
mod program;
mod status;
