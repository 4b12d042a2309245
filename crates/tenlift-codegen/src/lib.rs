//! Native code generation for tenlift.
