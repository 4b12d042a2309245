//! Models in files and in bytes. What is saved is a graph and its constants, never machine code.

mod weights;

use std::collections::HashMap;
use std::io::{BufWriter, Write};
use std::path::{Component, Path};
use std::sync::Arc;

use tenlift_core::mapping::Mapping;
use tenlift_core::{ErrorKind, Result, Tensor, bail, ensure, error};
use tenlift_graph::{Registry, text};
use tenlift_onnx::{Importers, Translations};
use tenlift_runtime::catch_panic;
pub use weights::read_safetensors;
use weights::{Bytes, Weights};

use crate::Model;
use crate::model::{Deferred, Source};

/// The entry of a safetensors header that holds the graph, in the output of [`Model::to_bytes`].
const GRAPH_KEY: &str = "tenlift.graph";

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
        self.external.push((name.into(), Arc::new(contents)));
        self
    }

    /// As [`Model::load`].
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Model> {
        let path = path.as_ref();
        let bytes = Arc::new(Mapping::open(path)?);
        self.read(bytes, Some(path)).map_err(|error| match error.message().contains(&*path.to_string_lossy()) {
            true => error,
            false => error.context(path.display()),
        })
    }

    /// As [`Model::from_bytes`].
    pub fn load_bytes(&self, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Model> {
        self.read(Arc::new(bytes), None)
    }

    /// As [`Model::parse`].
    pub fn parse(&self, text: &str) -> Result<Model> {
        self.parse_beside(text, None)
    }

    fn read(&self, contents: Bytes, path: Option<&Path>) -> Result<Model> {
        let _span = tracing::info_span!("tenlift::load").entered();
        let bytes = (*contents).as_ref();
        ensure!(!bytes.is_empty(), Parse, "the file is empty");
        if let Some(what) = foreign_format(bytes) {
            bail!(Parse, "this is not a model, but {what}");
        }
        if weights::is_safetensors(bytes) {
            let Weights { tensors, mut metadata } = Weights::read(&contents)?;
            let Some(text) = metadata.remove(GRAPH_KEY) else {
                bail!(Parse, "this is not a model, but a safetensors file of weights with no graph");
            };
            let tensors: HashMap<_, _> = tensors.into_iter().collect();
            let parse = || text::parse(&text, &self.registry, &mut |file, key| lookup(&tensors, file, key));
            return catch_panic(ErrorKind::Internal, parse).map(Model::from);
        }
        let is_binary = bytes.iter().take(64).any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
        if path.is_some_and(|path| has_extension(path, "onnx")) || (is_binary && !path.is_some_and(is_text_path)) {
            return catch_panic(ErrorKind::Internal, || {
                let Loader { registry, importers, external } = self.clone();
                let onnx = match path.filter(|path| path.is_file() && external.is_empty()) {
                    Some(path) => tenlift_onnx::Model::from_path(path)?,
                    None => tenlift_onnx::Model::from_parts(
                        weights::Part::whole(&contents),
                        external.into_iter().map(|(name, contents)| (name, weights::Part::whole(&contents))),
                    )?,
                };
                Model::from_onnx(Deferred {
                    onnx,
                    registry,
                    importers,
                    bytes: Arc::clone(&contents),
                    sizes: Vec::new(),
                })
            });
        }
        let text = std::str::from_utf8(bytes).map_err(|cause| {
            let line = 1 + bytes[..cause.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
            error!(Parse, "line {line} is not UTF-8 text")
        })?;
        self.parse_beside(text, path.and_then(Path::parent))
    }

    fn parse_beside(&self, text: &str, folder: Option<&Path>) -> Result<Model> {
        let mut files = HashMap::new();
        let mut constant = |file: &str, key: &str| {
            let Some(folder) = folder else { bail!(Io, "a graph that is not in a file cannot read `{file}`") };
            if !files.contains_key(file) {
                let inside = Path::new(file).components().all(|part| matches!(part, Component::Normal(_)));
                ensure!(inside, Parse, "the weights file `{file}` must be in the graph's folder");
                files.insert(file.to_owned(), read_safetensors(folder.join(file))?.into_iter().collect());
            }
            lookup(&files[file], file, key)
        };
        catch_panic(ErrorKind::Internal, || Ok(text::parse(text, &self.registry, &mut constant)?.into()))
    }
}

fn lookup(tensors: &HashMap<String, Tensor>, file: &str, key: &str) -> Result<Tensor> {
    tensors.get(key).cloned().ok_or_else(|| error!(Parse, "`{file}` has no tensor `{key}`"))
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

fn is_text_path(path: &Path) -> bool {
    has_extension(path, "tl")
}

/// What a file is, if it is one that people mistake for a model or for weights.
fn foreign_format(bytes: &[u8]) -> Option<&'static str> {
    const KNOWN: &[(&[u8], &str)] = &[
        (b"version https://git-lfs", "a Git LFS pointer; `git lfs pull` fetches the file itself"),
        (b"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint or an .npz file"),
        (b"\x93NUMPY", "a NumPy array"),
        (b"\x80\x02", "a Python pickle"),
        (b"\x80\x03", "a Python pickle"),
        (b"\x80\x04", "a Python pickle"),
        (b"\x80\x05", "a Python pickle"),
        (b"\x1f\x8b", "a gzip archive"),
        (b"GGUF", "a GGUF file"),
        (b"<!DOCTYPE", "a web page"),
        (b"<!doctype", "a web page"),
        (b"\xff\xfe", "UTF-16 text; save it as UTF-8"),
        (b"\xfe\xff", "UTF-16 text; save it as UTF-8"),
    ];
    // A safetensors file opens with a length, which may look like anything.
    KNOWN.iter().find(|(start, _)| bytes.starts_with(start) && !weights::is_safetensors(bytes)).map(|(_, what)| *what)
}

/// Writes a file whole or not at all.
pub(crate) fn write_atomically(path: &Path, write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>) -> Result<()> {
    let attempt = || {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let mut file = BufWriter::new(builder.tempfile_in(path.parent().unwrap_or(path))?);
        write(&mut file)?;
        file.into_inner()?.persist(path)?;
        Ok(())
    };
    attempt().map_err(|cause: std::io::Error| error!(Io, "cannot write {}: {}", path.display(), cause.kind()))
}

impl Model {
    /// Loads a `.tl` text graph, an `.onnx` file, or a file of [`Model::to_bytes`].
    ///
    /// Weights are mapped and not copied, so the files must not be changed in place while the model or a program
    /// made from it lives. Replacing or deleting them is fine.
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

    /// Saves the model as `.onnx` or `.tl`, by the extension of `path`. The large constants of `name.tl` go to
    /// `name.tl.safetensors`. Each file appears whole or not at all.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, graph) = (path.as_ref(), self.graph()?);
        if has_extension(path, "onnx") {
            let bytes = self.to_onnx(&Translations::default())?;
            return write_atomically(path, |file| file.write_all(&bytes));
        }
        ensure!(is_text_path(path), Unsupported, "cannot save {}: the name must end in .tl or .onnx", path.display());
        let name = format!("{}.safetensors", path.file_name().unwrap_or_default().to_string_lossy());
        let (text, tensors) = text::print(&graph, &name);
        if !tensors.is_empty() {
            write_atomically(&path.with_file_name(name), |file| weights::write(file, &tensors, None))?;
        }
        write_atomically(path, |file| file.write_all(text.as_bytes()))
    }

    /// The model as an ONNX file. Ops that neither `translations` nor tenlift can translate are decomposed.
    pub fn to_onnx(&self, translations: &Translations) -> Result<Vec<u8>> {
        catch_panic(ErrorKind::Internal, || tenlift_onnx::export(&*self.graph()?, translations))
    }

    /// The graph and its constants in one piece, for sending to another process.
    ///
    /// An ONNX model that has no [`Model::graph`] gives its own file, so it is refused if it has external data or if
    /// sizes were fixed.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        if let Source::Deferred(deferred) = &self.source
            && deferred.sizes.is_empty()
        {
            ensure!(
                !deferred.onnx.has_external_data(),
                Unsupported,
                "the model has external data and no graph until it is called: send its path instead"
            );
            return Ok((*deferred.bytes).as_ref().to_vec());
        }
        let (text, tensors) = text::print(&*self.graph()?, "weights");
        let mut bytes = Vec::new();
        weights::write(&mut bytes, &tensors, Some((GRAPH_KEY, &text))).map_err(|cause| error!(Io, "{cause}"))?;
        Ok(bytes)
    }
}
