//! Keeps a saved text graph with its own weights.
//!
//! The two are separate files, which cannot be replaced in one step, and which people copy and rename. So the key of
//! each saved tensor ends in a digest of its elements. A file that has the key holds the right tensor, whatever the
//! file is called, and the weights of another save are never taken for it.

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use tenlift_core::files::{Draft, behind_links};
use tenlift_core::{Result, Tensor, error};
use tenlift_graph::{Graph, text};

use super::weights;

const DIGEST_DIGITS: usize = 16;

fn key_with_digest(name: &str, tensor: &Tensor) -> String {
    format!("{name}#{:0DIGEST_DIGITS$x}", xxhash_rust::xxh3::xxh3_64(tensor.bytes()))
}

fn has_digest(key: &str) -> bool {
    let is_digest = |text: &str| text.len() == DIGEST_DIGITS && text.bytes().all(|digit| digit.is_ascii_hexdigit());
    key.rsplit_once('#').is_some_and(|(_, end)| is_digest(end))
}

/// Where the weights of the graph at `path` are saved, and where the old ones wait while a save replaces them.
fn homes(path: &Path) -> [PathBuf; 2] {
    [("", ".safetensors"), (".", ".safetensors.replaced")].map(|(before, after)| {
        let parts = [before.as_ref(), path.file_name().unwrap_or_default(), after.as_ref()];
        path.with_file_name(OsString::from_iter(parts))
    })
}

/// The files that may hold `key` for the graph at `path`, apart from the one that its text names.
pub(super) fn other_files(path: &Path, key: &str) -> impl Iterator<Item = PathBuf> {
    has_digest(key).then(|| [homes(path), homes(&behind_links(path))]).into_iter().flatten().flatten()
}

/// Saves `graph` at `path`, and its weights beside it. Wherever this fails or is killed, the graph at `path` is the
/// old one or the new one, and its weights are in one of its [`homes`].
pub(super) fn save(graph: &Graph, path: &Path) -> Result<()> {
    let [home, aside] = homes(path);
    let (text, tensors) = text::print(graph, &home.file_name().unwrap_or_default().to_string_lossy(), key_with_digest);
    super::save::read_back(graph, &text, &tensors)?;
    let text = Draft::write(path, None, |file| file.write_all(text.as_bytes()))?;
    if tensors.is_empty() {
        return text.commit();
    }
    let write = |file: &mut dyn Write| weights::pieces(&tensors, None)?.iter().try_for_each(|it| file.write_all(it));
    let tensors = Draft::write(&home, Some(path), write)?;

    let replaces = home.exists();
    if replaces {
        fs::rename(&home, &aside).map_err(|cause| error!(Io, "cannot replace {}: {cause}", home.display()))?;
    }
    let outcome = tensors.commit().and_then(|()| text.commit());
    // If tidying up fails too, the graph still finds its weights.
    let _ = match outcome {
        Ok(()) => fs::remove_file(&aside),
        Err(_) if replaces => fs::rename(&aside, &home),
        Err(_) => fs::remove_file(&home),
    };
    outcome
}
