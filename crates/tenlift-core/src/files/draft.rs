//! A file that is written in full under a temporary name, and takes its own name in one step.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

use crate::{Error, Result, error};

/// A finished file that does not have its name yet. Dropping it deletes it.
pub struct Draft {
    temporary: TempPath,
    path: PathBuf,
}

impl Draft {
    /// Writes what will be the file at `path`. It is as private as the file that it will replace, or if there is none,
    /// as `companion`.
    pub fn write(
        path: &Path,
        companion: Option<&Path>,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> Result<Draft> {
        let attempt = || {
            if path.is_dir() {
                return Err(io::ErrorKind::IsADirectory.into());
            }
            let like = [path].into_iter().chain(companion).find_map(|path| fs::metadata(path).ok());
            let mut file = BufWriter::new(create(path.parent().unwrap_or(path), like)?);
            write(&mut file)?;
            let file = file.into_inner()?;
            // Otherwise a power cut could leave the new name on an empty file.
            File::sync_all(file.as_file())?;
            Ok(Draft { temporary: file.into_temp_path(), path: path.into() })
        };
        attempt().map_err(|cause| cannot_write(path, &cause))
    }

    /// Gives the file its name, replacing any that had it.
    pub fn commit(self) -> Result<()> {
        self.temporary.persist(&self.path).map_err(|failure| cannot_write(&self.path, &failure.error))
    }
}

fn cannot_write(path: &Path, cause: &io::Error) -> Error {
    // The cause's own text would name the temporary file.
    error!(Io, "cannot write {}: {}", path.display(), cause.kind())
}

#[cfg(unix)]
fn create(folder: &Path, like: Option<fs::Metadata>) -> io::Result<NamedTempFile> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

    let Some(like) = like else {
        return tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder);
    };
    let file = NamedTempFile::new_in(folder)?;
    // Only root may give a file away, and only a member may give it to a group. Another group gets no access.
    let _ = fchown(&file, Some(like.uid()), None);
    let kept_bits = if fchown(&file, None, Some(like.gid())).is_ok() { 0o777 } else { 0o707 };
    // A file system that has no permissions refuses this, and elsewhere a failure leaves the file private.
    let _ = file.as_file().set_permissions(PermissionsExt::from_mode(like.mode() & kept_bits));
    Ok(file)
}

#[cfg(not(unix))]
fn create(folder: &Path, _like: Option<fs::Metadata>) -> io::Result<NamedTempFile> {
    NamedTempFile::new_in(folder)
}
