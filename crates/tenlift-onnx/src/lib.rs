//! ONNX in and out.
//!
//! `file` decodes and checks a model, and `import` turns it into a graph through one small function for each op.

mod file;
mod import;

pub use file::{Model, Port};
pub use import::{Given, Imported, Importer, Importers, NEWEST_OPSET, Need, Node, coverage_table};
