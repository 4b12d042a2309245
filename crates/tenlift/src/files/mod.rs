//! Models in files and in bytes. What is saved is a graph and its constants, never machine code.

mod foreign;
mod load;
mod pair;
mod save;
mod weights;

use std::path::Path;

pub use load::Loader;
pub use weights::{read_safetensors, read_safetensors_if};

/// The entry of a safetensors header that holds the graph, in the output of [`crate::Model::to_bytes`].
const GRAPH_KEY: &str = "tenlift.graph";

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}
