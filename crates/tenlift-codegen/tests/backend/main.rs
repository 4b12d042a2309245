//! Tests of code generation, which run the code that it makes.

mod accuracy;
mod emitter;
mod emitter_random;
mod harness;
mod instructions;
mod loading;
