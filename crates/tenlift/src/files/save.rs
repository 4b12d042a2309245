//! Writing a model to a file or to bytes.

use std::borrow::Cow;
use std::collections::HashMap;
use std::path::Path;

use tenlift_core::files::{Draft, behind_links};
use tenlift_core::{Result, Tensor, ensure, error};
use tenlift_graph::{Graph, text};
use tenlift_onnx::Translations;
use tenlift_runtime::shielded;

use super::{GRAPH_KEY, has_extension, pair, weights};
use crate::Model;

impl Model {
    /// Saves the model as `.onnx` or `.tl`, by the extension of `path`. The large constants of `name.tl` go to
    /// `name.tl.safetensors`. A save that fails leaves the old model whole, and a file that is replaced keeps its
    /// permissions. A link stands for the file that it leads to.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, graph) = (path.as_ref(), self.graph()?);
        if has_extension(path, "onnx") {
            let bytes = self.to_onnx(&Translations::default())?;
            return Draft::write(&behind_links(path), None, |file| file.write_all(&bytes))?.commit();
        }
        let is_text = has_extension(path, "tl");
        ensure!(is_text, Unsupported, "cannot save {}: the name must end in .tl or .onnx", path.display());
        pair::save(&graph, &behind_links(path))
    }

    /// The model as an ONNX file. Ops that neither `translations` nor tenlift can translate are decomposed.
    pub fn to_onnx(&self, translations: &Translations) -> Result<Vec<u8>> {
        shielded(|| tenlift_onnx::export(&*self.graph()?, translations, self.metadata()))
    }

    /// The graph and its constants in one piece, for sending to another process.
    ///
    /// An ONNX model gives its own file if that says all: if it has no external data, and was not changed by sizes, inputs
    /// or importers. Otherwise it needs a [`Model::graph`], and is sent without its metadata and optional inputs.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        if let Some(source) = self.onnx.as_ref().filter(|source| source.sizes.is_empty() && source.fed.is_empty()) {
            if !source.onnx.has_external_data() && (source.importers.is_default() || self.graph.is_none()) {
                return join(&[Cow::Borrowed(&source.bytes)]);
            }
            ensure!(
                self.graph.is_some(),
                Unsupported,
                "the model has external data and no graph until it is called: send its path instead"
            );
        }
        let graph = self.graph()?;
        let (text, tensors) = text::print(&graph, "weights", |name, _| name.into());
        read_back(&graph, &text, &tensors)?;
        join(&weights::pieces(&tensors, Some((GRAPH_KEY, &text))).map_err(|cause| error!(Io, "{cause}"))?)
    }
}

/// Refuses to save what would not open again, as when a size is longer than the text format allows.
pub(super) fn read_back(graph: &Graph, text: &str, tensors: &[(String, Tensor)]) -> Result<()> {
    let tensors: HashMap<&str, &Tensor> = tensors.iter().map(|(key, tensor)| (key.as_str(), tensor)).collect();
    let mut constant =
        |_: &str, key: &str| tensors.get(key).map(|&it| it.clone()).ok_or_else(|| error!(Internal, "`{key}` is lost"));
    let read = shielded(|| text::parse(text, graph.registry(), &mut constant));
    read.map(drop).map_err(|cause| error!(Unsupported, "the graph cannot be saved as text: {}", cause.message()))
}

/// `pieces` end to end. Too little memory is an error, and not an abort.
fn join(pieces: &[Cow<'_, [u8]>]) -> Result<Vec<u8>> {
    let (length, mut bytes) = (pieces.iter().map(|piece| piece.len()).sum(), Vec::new());
    bytes.try_reserve_exact(length).map_err(|_| error!(Limit, "cannot allocate {length} bytes"))?;
    pieces.iter().for_each(|piece| bytes.extend_from_slice(piece));
    Ok(bytes)
}
