//! Weights that a model keeps in other files.
//!
//! A model names those files itself, so a name may lead nowhere but to a regular file inside the model's folder.

use std::path::{Component, Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use rustc_hash::FxHashMap;
use tenlift_core::mapping::Mapping;
use tenlift_core::{Result, bail, ensure, error};

use super::proto::Entry;

/// The bytes of the file at `path`.
pub fn map(path: &Path) -> Result<Bytes> {
    Mapping::open(path).map(Bytes::from_owner)
}

/// Where a model's external data comes from.
pub struct External {
    /// The path of the model, if it came from a file.
    model: Option<PathBuf>,
    /// The files that were handed over or have been mapped, by the name that the model uses.
    files: Mutex<FxHashMap<String, Bytes>>,
}

impl External {
    pub fn beside(model: &Path) -> Self {
        Self { model: std::path::absolute(model).ok(), files: Mutex::default() }
    }

    pub fn in_memory(files: impl IntoIterator<Item = (String, Bytes)>) -> Self {
        Self { model: None, files: Mutex::new(files.into_iter().collect()) }
    }

    pub fn is_used(&self) -> bool {
        !self.files.lock().unwrap_or_else(PoisonError::into_inner).is_empty()
    }

    /// The bytes that a tensor's `entries` point at. Without a length, that is the `needed` ones.
    pub fn read(&self, entries: &[Entry], needed: usize) -> Result<Bytes> {
        let entry = |key| entries.iter().find(|entry| entry.key == key).map(|entry| entry.value.as_str());
        let number = |key, default: usize| {
            entry(key).map_or(Ok(default), |text| {
                text.parse().map_err(|_| error!(Parse, "the external data's {key} `{text}` is not a number"))
            })
        };
        let Some(location) = entry("location") else { bail!(Parse, "the external data has no location") };
        let (offset, length) = (number("offset", 0)?, number("length", needed)?);
        let mut files = self.files.lock().unwrap_or_else(PoisonError::into_inner);
        if !files.contains_key(location) {
            files.insert(location.into(), map(&self.resolve(location)?)?);
        }
        let (file, end) = (&files[location], offset.saturating_add(length));
        ensure!(
            end <= file.len(),
            Parse,
            "`{location}` has {} bytes, but the tensor is at {offset}..{end}",
            file.len()
        );
        Ok(file.slice(offset..end))
    }

    fn resolve(&self, location: &str) -> Result<PathBuf> {
        let Some((model, folder)) = self.model.as_ref().and_then(|model| Some((model, model.parent()?))) else {
            bail!(Io, "the weights are in `{location}`: load the model from its path, or hand that file over with it");
        };
        let outside = || error!(Parse, "the external data `{location}` is outside the model's folder");
        if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
            return Err(outside());
        }
        let real =
            |path: &Path| path.canonicalize().map_err(|cause| error!(Io, "cannot read {}: {cause}", path.display()));
        let path = real(&folder.join(location))?;
        // In a download cache the model and its data are both links into one store, which then is the model's folder.
        let beside_target = real(model)?.parent() == path.parent();
        if !beside_target && !path.starts_with(real(folder)?) {
            return Err(outside());
        }
        ensure!(path.is_file(), Io, "the external data `{location}` is not a regular file");
        Ok(path)
    }
}
