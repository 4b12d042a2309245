//! Everything that goes through the pipeline, in one binary with a module for each topic.

mod ops;
mod support;
mod transforms;
