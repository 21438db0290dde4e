//! Files that the master creates, and removes when it is done with them.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::libc::{O_NOFOLLOW, O_PATH};
use serde::{Deserialize, Serialize};
use tine_shared::is_same_file;
use tine_shared::restart::PinnedFile;

use crate::carried::{Carried, Descriptors};
use crate::inherited::Kept;

/// Opens a file or a directory only to name it later.
pub fn pin(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(O_PATH).open(path)
}

/// Names the very file that is open, whatever is on disk.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

/// Removes its file when dropped, unless another has taken its place.
#[derive(Debug, Serialize, Deserialize)]
pub struct OwnedFile {
    path: PathBuf,
    /// Held open, so that no other file can get its inode number.
    file: Kept<File>,
    /// Set while another master may yet need the file, which then stays.
    pub is_lent: bool,
}

impl OwnedFile {
    pub fn carry<'a>(&'a self, load: &mut Descriptors<'a>) -> PinnedFile {
        PinnedFile { path: self.path.clone(), file: load.add(&self.file) }
    }

    pub fn lent_by(carried: &Carried, pinned: &PinnedFile) -> io::Result<Self> {
        Ok(Self { path: pinned.path.clone(), file: carried.copy(pinned.file)?, is_lent: true })
    }

    /// The same, if that is the file at `path`. Any other is added to `obsolete`.
    pub fn take_up(
        carried: &Carried,
        pinned: &PinnedFile,
        path: Option<&Path>,
        obsolete: &mut Vec<Self>,
    ) -> io::Result<Option<Self>> {
        let own = Self::lent_by(carried, pinned)?;
        if path.is_some_and(|path| is_same_file(&own.file, path)) {
            return Ok(Some(own));
        }
        obsolete.push(own);
        Ok(None)
    }

    pub fn claim(path: &Path) -> io::Result<Self> {
        let file = OpenOptions::new().read(true).custom_flags(O_PATH | O_NOFOLLOW).open(path)?;
        Ok(Self { path: path.into(), file: Kept(file), is_lent: false })
    }

    pub fn pinned_path(&self) -> PathBuf {
        path_of(&self.file)
    }

    /// Its path, if that no longer leads to it.
    pub fn lost_path(&self) -> Option<&Path> {
        (!is_same_file(&self.file, &self.path)).then_some(&self.path)
    }

    /// Writes this process's pid to a file that stays locked while it runs. The lock alone says
    /// whether a server runs: a stale pid may be a stranger's by now.
    pub fn pidfile(path: &Path) -> io::Result<Self> {
        loop {
            let mut options = OpenOptions::new();
            let mut file = options
                .read(true)
                .write(true)
                .create(true)
                .mode(0o644)
                .custom_flags(O_NOFOLLOW)
                .open(path)?;
            match file.try_lock() {
                // Its last owner removed it between the `open` and the lock.
                Ok(()) if !is_same_file(&file, path) => continue,
                Ok(()) => {}
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) => {
                    let pid = io::read_to_string(io::Read::take(file, 16)).unwrap_or_default();
                    let cause = format!(
                        "it is locked by a server that is already running, with pid {} (stop that one, or use another pidfile)",
                        pid.trim()
                    );
                    return Err(io::Error::other(cause));
                }
            }
            file.set_len(0)?;
            file.write_all(format!("{}\n", std::process::id()).as_bytes())?;
            return Ok(Self { path: path.into(), file: Kept(file), is_lent: false });
        }
    }
}

impl Drop for OwnedFile {
    fn drop(&mut self) {
        if !self.is_lent && self.lost_path().is_none() {
            let _ = fs::remove_file(&self.path);
        }
    }
}
