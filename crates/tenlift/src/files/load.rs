//! Reading a model from a file or from bytes.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use tenlift_core::files::{Contents, behind_links};
use tenlift_core::{Result, bail, ensure, error};
use tenlift_graph::{Registry, text};
use tenlift_onnx::Importers;
use tenlift_runtime::shielded;

use super::foreign::foreign_format;
use super::weights::{self, Weights};
use super::{GRAPH_KEY, has_extension, pair};
use crate::Model;
use crate::onnx_source::OnnxSource;

/// Loads models that use ops of your own, or weights that you hold. [`Model::load`] and its kin use the default one.
#[derive(Clone)]
pub struct Loader {
    registry: Arc<Registry>,
    importers: Importers,
    external: Vec<(String, Bytes)>,
}

impl Default for Loader {
    fn default() -> Loader {
        Loader { registry: tenlift_ops::registry(), importers: Importers::default(), external: Vec::new() }
    }
}

impl Loader {
    /// Lets models use the ops of `registry`.
    #[must_use]
    pub fn registry(self, registry: Arc<Registry>) -> Loader {
        Loader { registry, ..self }
    }

    /// Imports ONNX nodes with `importers`.
    #[must_use]
    pub fn importers(self, importers: Importers) -> Loader {
        Loader { importers, ..self }
    }

    /// Hands over the contents of the external data file that an ONNX model calls `name`. They are not copied. Once
    /// any is handed over, no external data is read from disk.
    #[must_use]
    pub fn external_data(mut self, name: &str, contents: impl AsRef<[u8]> + Send + Sync + 'static) -> Loader {
        self.external.push((name.into(), Bytes::from_owner(contents)));
        self
    }

    /// As [`Model::load`].
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Model> {
        let path = path.as_ref();
        let bytes = Bytes::from_owner(Contents::read(path)?);
        self.read(bytes, Some(path)).map_err(|error| match error.message().contains(&*path.to_string_lossy()) {
            true => error,
            false => error.context(path.display()),
        })
    }

    /// As [`Model::from_bytes`].
    pub fn load_bytes(&self, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Model> {
        self.read(Bytes::from_owner(bytes), None)
    }

    /// As [`Model::parse`].
    pub fn parse(&self, text: &str) -> Result<Model> {
        self.parse_beside(text, None)
    }

    fn read(&self, bytes: Bytes, path: Option<&Path>) -> Result<Model> {
        let _span = tracing::info_span!("tenlift::load").entered();
        ensure!(!bytes.is_empty(), Parse, "the file is empty");
        if let Some(what) = foreign_format(&bytes) {
            bail!(Parse, "this is not a model, but {what}");
        }
        if weights::is_safetensors(&bytes) {
            let weights = Weights::read(&bytes)?;
            let Some(text) = weights.metadata.get(GRAPH_KEY) else {
                bail!(Parse, "this is not a model, but a safetensors file of weights with no graph");
            };
            let parse = || text::parse(text, &self.registry, &mut |file, key| weights.get(file, key));
            return shielded(parse).map(Model::from);
        }
        let is_binary = bytes.iter().take(64).any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
        let ends_in = |extension| path.is_some_and(|path| has_extension(path, extension));
        if ends_in("onnx") || (is_binary && !ends_in("tl")) {
            return shielded(|| {
                let Loader { registry, importers, external } = self.clone();
                let onnx = match path.filter(|path| path.is_file() && external.is_empty()) {
                    Some(path) => tenlift_onnx::Model::from_file(bytes.clone(), path)?,
                    None => tenlift_onnx::Model::from_parts(bytes.clone(), external)?,
                };
                Model::from_onnx(OnnxSource { onnx, registry, importers, bytes, sizes: Vec::new(), fed: Vec::new() })
            });
        }
        let text = std::str::from_utf8(&bytes).map_err(|cause| {
            let line = 1 + bytes[..cause.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
            error!(Parse, "line {line} is not UTF-8 text")
        })?;
        self.parse_beside(text, path)
    }

    /// Parses the text of the graph at `path`, and reads the weights beside it.
    fn parse_beside(&self, text: &str, path: Option<&Path>) -> Result<Model> {
        let mut files: HashMap<PathBuf, Result<Weights>> = HashMap::new();
        let mut constant = |name: &str, key: &str| {
            let Some(path) = path else { bail!(Io, "a graph that is not in a file cannot read `{name}`") };
            let inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(inside, Parse, "the weights file `{name}` must be in the graph's folder");
            let mut look_in = |file: PathBuf| {
                let weights = files.entry(file).or_insert_with_key(|file| Weights::from_file(file));
                weights.as_ref().map_err(Clone::clone)?.get(name, key)
            };
            let found = pair::other_files(path, key).find_map(|file| look_in(file).ok());
            // In a download cache, the graph and its weights are both links. Elsewhere the graph alone may be one.
            let named = [path.with_file_name(name), behind_links(path).with_file_name(name)];
            found.map_or_else(|| look_in(named[usize::from(!named[0].exists())].clone()), Ok)
        };
        shielded(|| Ok(text::parse(text, &self.registry, &mut constant)?.into()))
    }
}

impl Model {
    /// Loads a `.tl` text graph, an `.onnx` file, or a file of [`Model::to_bytes`].
    ///
    /// Everything is read now, so the files may then be changed or deleted.
    pub fn load(path: impl AsRef<Path>) -> Result<Model> {
        Loader::default().load(path)
    }

    /// Reads an ONNX model, a text graph, or the output of [`Model::to_bytes`]. Weights are not copied.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Model> {
        Loader::default().load_bytes(bytes)
    }

    /// Reads a text graph whose constants are all in the text.
    pub fn parse(text: &str) -> Result<Model> {
        Loader::default().parse(text)
    }
}
