//! Tests of code generation, which run the code that it makes.

mod accuracy;
mod harness;
mod instructions;
mod loading;
