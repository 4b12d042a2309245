//! Native code generation for tenlift.

pub mod ir;
