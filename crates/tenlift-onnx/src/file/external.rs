//! Weights that a model keeps in other files.
//!
//! A model names those files itself, so a name may lead nowhere but to a regular file inside the model's folder.

use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tenlift_core::files::Contents;
use tenlift_core::{Result, bail, ensure, error};

use super::proto::{Attribute, Entry, Function, Graph, SparseTensor, Tensor};

/// The contents of a model's external data files, by the names that it uses for them.
pub struct External {
    pub(super) files: FxHashMap<String, Bytes>,
}

/// Every tensor of a model: initialisers and attributes, in subgraphs and functions too.
pub fn all_tensors<'a>(main: &'a Graph, functions: &'a [Function]) -> Vec<&'a Tensor> {
    let parts = |sparse: &'a SparseTensor| sparse.values.iter().chain(&sparse.indices);
    let in_nodes = functions.iter().flat_map(|function| &function.node).flat_map(|node| &node.attribute);
    let defaults = functions.iter().flat_map(|function| &function.attribute_proto);
    let mut attributes: Vec<&Attribute> = in_nodes.chain(defaults).collect();
    let (mut graphs, mut tensors) = (vec![main], Vec::new());
    while !(graphs.is_empty() && attributes.is_empty()) {
        for graph in graphs.drain(..) {
            tensors.extend(graph.initializer.iter().chain(graph.sparse_initializer.iter().flat_map(parts)));
            attributes.extend(graph.node.iter().flat_map(|node| &node.attribute));
        }
        for attribute in attributes.drain(..) {
            tensors.extend(attribute.t.as_deref());
            tensors.extend(attribute.sparse_tensor.as_deref().into_iter().flat_map(parts));
            graphs.extend(attribute.g.as_deref());
        }
    }
    tensors
}

fn entry<'a>(entries: &'a [Entry], key: &str) -> Option<&'a str> {
    entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str())
}

impl External {
    /// Reads the files that `tensors` name. It is done at once, because an import may come long after the load.
    pub fn beside(model: &Path, tensors: &[&Tensor]) -> Result<Self> {
        let external = tensors.iter().filter(|tensor| tensor.data_location != 0);
        let (mut files, mut by_path) = (FxHashMap::default(), FxHashMap::<PathBuf, Bytes>::default());
        for location in external.filter_map(|tensor| entry(&tensor.external_data, "location")) {
            if !files.contains_key(location) {
                // One file can be named in many ways, and is read once.
                let path = resolve(model, location)?;
                if !by_path.contains_key(&path) {
                    by_path.insert(path.clone(), Bytes::from_owner(Contents::read(&path)?));
                }
                files.insert(location.to_owned(), by_path[&path].clone());
            }
        }
        Ok(Self { files })
    }

    /// The bytes that a tensor's `entries` point at. Without a length, that is the `needed` ones.
    pub fn read(&self, entries: &[Entry], needed: usize) -> Result<Bytes> {
        let entry = |key| entry(entries, key);
        let number = |key, default: usize| {
            entry(key).map_or(Ok(default), |text| {
                text.parse().map_err(|_| error!(Parse, "the external data's {key} `{text}` is not a number"))
            })
        };
        let Some(location) = entry("location") else { bail!(Parse, "the external data has no location") };
        let (offset, length) = (number("offset", 0)?, number("length", needed)?);
        let Some(file) = self.files.get(location) else {
            bail!(Io, "the weights are in `{location}`: load the model from its path, or hand that file over with it");
        };
        let end = offset.saturating_add(length);
        ensure!(
            end <= file.len(),
            Parse,
            "`{location}` has {} bytes, but the tensor is at {offset}..{end}",
            file.len()
        );
        Ok(file.slice(offset..end))
    }
}

fn resolve(model: &Path, location: &str) -> Result<PathBuf> {
    let folder = model.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let outside = || error!(Parse, "the external data `{location}` is outside the model's folder");
    if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Err(outside());
    }
    let real = |path: &Path| path.canonicalize().map_err(|cause| error!(Io, "cannot read {}: {cause}", path.display()));
    let path = real(&folder.join(location))?;
    // In a download cache the model and its data are both links into one store, which then is the model's folder.
    let beside_target = real(model)?.parent() == path.parent();
    if !beside_target && !path.starts_with(real(folder)?) {
        return Err(outside());
    }
    ensure!(path.is_file(), Io, "the external data `{location}` is not a regular file");
    Ok(path)
}
