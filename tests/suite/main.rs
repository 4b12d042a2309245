//! Everything that goes through the pipeline, in one binary with a module for each topic.

#[cfg(target_os = "linux")]
mod c_library;
mod calls;
mod coded_weights;
mod computed_sizes;
mod files;
mod fusion;
mod growth;
mod halves;
mod hosting;
mod layers;
mod limits;
mod long_axes;
mod memory_plan;
mod mutations;
#[cfg(target_os = "linux")]
mod objects;
mod onnx;
mod ops;
mod pairs;
mod quotients;
mod random;
mod random_schedules;
mod safety;
mod scheduling;
mod support;
mod tensor_expressions;
mod tiers;
mod transforms;
