//! Tests of code generation, which run the code that it makes.

mod accuracy;
mod differential;
mod emitter;
mod emitter_random;
mod harness;
mod inner_loops;
mod instructions;
mod loading;
mod nests;
mod operations;
mod random_nests;
mod special_cases;
mod targets;
mod vector_ir;
