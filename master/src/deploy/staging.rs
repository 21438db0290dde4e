//! A deploy's writes: a copy or a link beside its place, and the one rename that puts it there.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Seek};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use tine_shared::is_same_file;

use super::FolderSwitch;
use crate::control::Status;
use crate::identity::digest;

/// It is removed when it is dropped.
#[derive(Debug)]
pub(super) struct Staged {
    path: PathBuf,
    destination: PathBuf,
    is_kept: bool,
}

impl Staged {
    fn beside(destination: &Path) -> Self {
        let name = destination.file_name().unwrap_or_default().display();
        let path = destination.with_file_name(format!(".{name}.deploying"));
        Self { path, destination: destination.into(), is_kept: false }
    }

    /// A copy of `source`, which has this hash. One that an earlier command has left is used if it is whole.
    pub fn copy(mut source: &File, hash: &str, destination: &Path) -> Result<Self, String> {
        let mut staged = Self::beside(destination);
        let has_hash = |path: &Path| {
            let file =
                File::open(path).ok().filter(|_| super::is_whole(path) && !path.is_symlink());
            file.is_some_and(|file| hash_of(&file).is_ok_and(|own| own == hash))
        };
        if has_hash(&staged.path) {
            return Ok(staged);
        }
        let mut write = || {
            // A release that serves may run from the old one, so that is not written to.
            let _ = fs::remove_file(&staged.path);
            let mut copy =
                File::options().write(true).create_new(true).mode(0o600).open(&staged.path)?;
            source.rewind()?;
            io::copy(&mut source, &mut copy)?;
            // Whoever could run the last release can run this one.
            let readers = fs::metadata(destination).map_or(0o555, |old| old.mode() & 0o555);
            copy.set_permissions(Permissions::from_mode(
                source.metadata()?.mode() & 0o777 | readers,
            ))?;
            copy.sync_all()
        };
        write().map_err(|error| staged.cannot_write(&error))?;
        if !has_hash(&staged.path) {
            return Err(
                "the binary has changed while it was copied (is it still being written?)".into()
            );
        }
        // The master may have another working directory, and a link on the way may be pointed anew.
        staged.path =
            fs::canonicalize(&staged.path).map_err(|error| staged.cannot_write(&error))?;
        Ok(staged)
    }

    pub fn link(switch: &FolderSwitch) -> Result<Self, String> {
        let staged = Self::beside(&switch.link);
        let _ = fs::remove_file(&staged.path);
        // A relative link stays so, since another container may see the folder elsewhere.
        let old = fs::read_link(&switch.link).map_err(|error| staged.cannot_write(&error))?;
        let target = old.with_file_name(switch.folder.file_name().unwrap_or_default());
        symlink(target, &staged.path).map_err(|error| staged.cannot_write(&error))?;
        Ok(staged)
    }

    fn cannot_write(&self, error: &io::Error) -> String {
        format!("cannot write beside {}: {error}", self.destination.display())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn place(mut self) -> Result<(), String> {
        // It serves, so the next attempt should find it.
        self.is_kept = true;
        let folder = self.path.parent().unwrap_or(Path::new("/"));
        fs::rename(&self.path, &self.destination)
            .and_then(|()| File::open(folder)?.sync_all())
            .map_err(|error| {
                format!("it serves, but {} (run this again)", self.cannot_write(&error))
            })
    }

    pub fn keep_if_copy(mut self) {
        self.is_kept = !self.path.is_symlink();
    }

    /// Removes the copy of a canary that has ended.
    pub fn remove_unused(launch: &Path, status: &Status) {
        Self::beside(launch).is_kept = status.state != "serving" || status.disk.is_some();
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if !self.is_kept {
            let _ = fs::remove_file(&self.path);
        }
    }
}

pub(super) fn hash_of(mut file: &File) -> Result<String, String> {
    file.rewind()
        .and_then(|()| digest(file))
        .map_err(|error| format!("cannot read the binary: {error}"))
}

/// Keeps other deploys out, and leaves no file behind. `deploy/switch-release` takes the same lock.
pub(super) fn lock(launch: &Path) -> Result<File, String> {
    let link = launch.ancestors().skip(1).find(|part| part.is_symlink());
    let path = match link {
        None if launch.exists() => launch,
        _ => link.unwrap_or(launch).parent().unwrap_or(launch),
    };
    let cannot_lock = |error| format!("cannot lock {}: {error}", path.display());
    let file = File::open(path).map_err(cannot_lock)?;
    match file.try_lock() {
        Ok(()) if is_same_file(&file, path) => Ok(file),
        Ok(()) | Err(TryLockError::WouldBlock) => Err("another deploy is under way".to_owned()),
        Err(TryLockError::Error(error)) => Err(cannot_lock(error)),
    }
}
