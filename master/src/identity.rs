//! What tells one build from another.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

const HASH_DIGITS: usize = 12;

/// Changes when a file is replaced or written to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    device: u64,
    inode: u64,
    pub size: u64,
    modified: (i64, i64),
}

impl From<Metadata> for Stamp {
    fn from(file: Metadata) -> Self {
        Self {
            device: file.dev(),
            inode: file.ino(),
            size: file.size(),
            modified: (file.mtime(), file.mtime_nsec()),
        }
    }
}

/// Changes when a binary is put in place: as a file, or by pointing a link on the way to it anew.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub stamp: Stamp,
    /// When a link on the way was last made.
    linked: Option<(i64, i64)>,
}

impl Placement {
    pub fn new(path: &Path, stamp: Stamp) -> Self {
        let links = path
            .ancestors()
            .filter_map(|part| part.symlink_metadata().ok())
            .filter(Metadata::is_symlink);
        Self { stamp, linked: links.map(|link| (link.mtime(), link.mtime_nsec())).max() }
    }
}

/// A hash of all that makes a release what it is: the bytes of its binary, its directory and its settings.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity(pub u64);

/// The first digits of a binary's SHA-256, unless it cannot be read. A thread works it out, since a
/// large one takes a second.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "Option<String>", into = "Option<String>")]
pub struct Hash(Arc<OnceLock<Option<String>>>);

impl Hash {
    pub fn of(binary: &Path) -> Self {
        let hash = Self(Arc::default());
        let result = Arc::clone(&hash.0);
        let work = |file: File| {
            tine_shared::spawn_without_signals("hash", move || {
                let digits = digest(&file);
                drop(file);
                let _ = result.set(digits.ok());
            })
        };
        if binary.is_file() && File::open(binary).and_then(work).is_ok() {
            hash
        } else {
            None.into()
        }
    }

    pub fn is_pending(&self) -> bool {
        self.0.get().is_none()
    }

    pub fn get(&self) -> Option<String> {
        self.0.get()?.clone()
    }
}

/// The digits of a [`struct@Hash`], from the file's offset on.
pub fn digest(mut file: &File) -> io::Result<String> {
    let mut digest = Sha256::new();
    io::copy(&mut file, &mut digest)?;
    Ok(format!("{:x}", digest.finalize())[..HASH_DIGITS].to_owned())
}

impl From<Option<String>> for Hash {
    fn from(digits: Option<String>) -> Self {
        Self(Arc::new(digits.into()))
    }
}

impl From<Hash> for Option<String> {
    fn from(hash: Hash) -> Self {
        hash.get()
    }
}

/// How people know a release.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Build {
    pub version: Option<String>,
    pub hash: Hash,
}

impl Default for Build {
    fn default() -> Self {
        Self { version: None, hash: None.into() }
    }
}

impl fmt::Display for Build {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&crate::control::BuildStatus::from(self).name())
    }
}
