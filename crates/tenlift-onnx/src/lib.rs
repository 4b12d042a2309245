//! ONNX in and out.
//!
//! `file` decodes and checks a model, and `import` turns it into a graph through one small function for each op.
//! `export` goes the other way, with a table of its own.

mod export;
mod file;
mod import;

pub use export::{Attribute, NewNode, Translation, Translations, Wire, Writer, export};
pub use file::{Declared, Header, Model, Port};
pub use import::{
    DRAW, Given, Imported, Importer, Importers, NEWEST_OPSET, Need, Node, breaks_assumption, coverage_table,
};
