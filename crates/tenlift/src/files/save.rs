//! Writing a model to a file or to bytes.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;

use tenlift_core::files::Draft;
use tenlift_core::{Result, Tensor, ensure, error};
use tenlift_graph::{Graph, text};
use tenlift_onnx::Translations;
use tenlift_runtime::shielded;

use super::{GRAPH_KEY, has_extension, is_text_path, pair, weights};
use crate::Model;

impl Model {
    /// Saves the model as `.onnx` or `.tl`, by the extension of `path`. The large constants of `name.tl` go to
    /// `name.tl.safetensors`. A save that fails leaves the old model whole, and a file that is replaced keeps its
    /// permissions.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, graph) = (path.as_ref(), self.graph()?);
        if has_extension(path, "onnx") {
            let bytes = self.to_onnx(&Translations::default())?;
            return Draft::write(path, None, |file| file.write_all(&bytes))?.commit();
        }
        ensure!(is_text_path(path), Unsupported, "cannot save {}: the name must end in .tl or .onnx", path.display());
        pair::save(&graph, path)
    }

    /// The model as an ONNX file. Ops that neither `translations` nor tenlift can translate are decomposed.
    pub fn to_onnx(&self, translations: &Translations) -> Result<Vec<u8>> {
        shielded(|| tenlift_onnx::export_with(&*self.graph()?, translations, self.metadata()))
    }

    /// The graph and its constants in one piece, for sending to another process.
    ///
    /// An ONNX model gives its own file if that says all: if it has no external data, and was not changed by sizes, inputs
    /// or importers. Otherwise it needs a [`Model::graph`], and is sent without its metadata and optional inputs.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        if let Some(source) = self.onnx.as_ref().filter(|source| source.sizes.is_empty() && source.fed.is_empty()) {
            if !source.onnx.has_external_data() && (source.importers.is_default() || self.graph.is_none()) {
                return collect(|bytes| bytes.write_all((*source.bytes).as_ref()));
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
        collect(|bytes| weights::write(bytes, &tensors, Some((GRAPH_KEY, &text))))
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

/// What `write` writes. It runs twice, first to count, so that too little memory is an error and not an abort.
fn collect(write: impl Fn(&mut dyn Write) -> io::Result<()>) -> Result<Vec<u8>> {
    struct Count(usize);

    impl Write for Count {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let (mut count, mut bytes) = (Count(0), Vec::new());
    let failed = |cause| error!(Io, "{cause}");
    write(&mut count).map_err(failed)?;
    bytes.try_reserve_exact(count.0).map_err(|_| error!(Limit, "cannot allocate {} bytes", count.0))?;
    write(&mut bytes).map_err(failed)?;
    Ok(bytes)
}
