//! Benchmarks of tenlift.
