//! The ops that ONNX Runtime's optimisers and quantisers write into a model. What it computes is their definition.

pub mod attention;
pub mod fused;
mod grouped;
pub mod quantized;
