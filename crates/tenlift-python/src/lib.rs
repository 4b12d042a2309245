//! `tenlift._native`, the compiled half of the Python package.
//!
//! All that a call goes through is here, so that it runs no Python code but a jitted function's guard. So is the rule
//! for Python's numbers. Tracing, and the policy of `jit`, are in `python/tenlift`.

mod arrays;
mod builder;
mod errors;
mod gil;
mod jit;
mod loops;
mod openmp;
mod options;
mod program;
mod registry;
mod size;
mod tree;

use pyo3::prelude::*;

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        arrays::{copy, describe},
        builder::{Builder, Closure, Pullback, Value},
        jit::{Dispatcher, set_tracing},
        loops::{Buffer, Function, Loop, Schedule, Scope},
        program::{Model, Program},
        registry::{ops, register_composite, register_primitive},
        size::Int,
        tree::{StandIn, Tree, flatten, same},
    };

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
