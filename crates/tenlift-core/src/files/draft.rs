//! A file that is written in full under a temporary name, and takes its own name in one step.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::{NamedTempFile, TempPath};

use crate::{Error, Result, ensure, error};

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
        // A device or a pipe would be replaced, not written to.
        let is_special = path.exists() && !path.is_file() && !path.is_dir();
        ensure!(!is_special, Io, "cannot write {}: it is not a regular file", path.display());
        let attempt = || {
            if path.is_dir() {
                return Err(io::ErrorKind::IsADirectory.into());
            }
            let like = [path].into_iter().chain(companion).find(|path| path.exists());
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

/// The file that `path` leads to if it is a link, and else `path`.
pub fn behind_links(path: &Path) -> PathBuf {
    path.is_symlink().then(|| fs::canonicalize(path).ok()).flatten().unwrap_or_else(|| path.into())
}

fn cannot_write(path: &Path, cause: &io::Error) -> Error {
    // The cause's own text would name the temporary file.
    error!(Io, "cannot write {}: {}", path.display(), cause.kind())
}

#[cfg(unix)]
fn create(folder: &Path, like: Option<&Path>) -> io::Result<NamedTempFile> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

    use xattr::FileExt;

    const ACCESS_LIST: &str = "system.posix_acl_access";

    let Some(like) = like else {
        return tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o666)).tempfile_in(folder);
    };
    let (file, list, like) = (NamedTempFile::new_in(folder)?, xattr::get_deref(like, ACCESS_LIST), like.metadata()?);
    // Only root may give a file away, and only a member may give it to a group. Another group gets no access.
    let _ = fchown(&file, Some(like.uid()), None);
    let keeps_group = fchown(&file, None, Some(like.gid())).is_ok();
    // With a list of who may read the file, the group's bits are the most that anyone on it gets. So the old list comes
    // along, and one that the new file has from its folder goes.
    let _ = file.as_file().remove_xattr(ACCESS_LIST);
    let keep_list = |list: Vec<u8>| file.as_file().set_xattr(ACCESS_LIST, &list).is_ok();
    let kept_bits = if keeps_group && list.ok().flatten().is_none_or(keep_list) { 0o777 } else { 0o707 };
    // A file system that has no permissions refuses this, and elsewhere a failure leaves the file private.
    let _ = file.as_file().set_permissions(PermissionsExt::from_mode(like.mode() & kept_bits));
    Ok(file)
}

#[cfg(not(unix))]
fn create(folder: &Path, _like: Option<&Path>) -> io::Result<NamedTempFile> {
    NamedTempFile::new_in(folder)
}
