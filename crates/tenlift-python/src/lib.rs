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
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<builder::Builder>()?;
    module.add_class::<builder::Closure>()?;
    module.add_class::<builder::Pullback>()?;
    module.add_class::<builder::Value>()?;
    module.add_class::<jit::Dispatcher>()?;
    module.add_class::<loops::Buffer>()?;
    module.add_class::<loops::Function>()?;
    module.add_class::<loops::Loop>()?;
    module.add_class::<loops::Schedule>()?;
    module.add_class::<loops::Scope>()?;
    module.add_class::<program::Model>()?;
    module.add_class::<program::Program>()?;
    module.add_class::<size::Int>()?;
    module.add_class::<tree::StandIn>()?;
    module.add_class::<tree::Tree>()?;
    module.add_function(wrap_pyfunction!(arrays::copy, module)?)?;
    module.add_function(wrap_pyfunction!(arrays::describe, module)?)?;
    module.add_function(wrap_pyfunction!(jit::set_tracing, module)?)?;
    module.add_function(wrap_pyfunction!(registry::ops, module)?)?;
    module.add_function(wrap_pyfunction!(registry::register_composite, module)?)?;
    module.add_function(wrap_pyfunction!(registry::register_primitive, module)?)?;
    module.add_function(wrap_pyfunction!(tree::same, module)?)?;
    module.add_function(wrap_pyfunction!(tree::flatten, module)?)
}
