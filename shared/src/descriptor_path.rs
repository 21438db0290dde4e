//! Paths that lead to a descriptor's file, or stand for a descriptor, such as `/dev/stdout` and `/dev/fd/63`.

use std::fs::{self, File};
use std::iter::successors;
use std::os::fd::RawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// More links than anybody means to have in a row.
const LINK_LIMIT: usize = 16;

/// The descriptor of this process that `path` names, itself or through symbolic links.
pub(crate) fn number(path: &Path) -> Option<RawFd> {
    let follow = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    successors(Some(path.to_owned()), follow).take(LINK_LIMIT).find_map(|path| {
        let own = fs::canonicalize("/proc/self/fd").ok()?;
        let is_own = fs::canonicalize(path.parent()?).ok()? == own;
        path.file_name().filter(|_| is_own)?.to_str()?.parse().ok()
    })
}

/// Whether `path` leads to the file that is open as `file`.
pub fn is_same_file(file: &File, path: &Path) -> bool {
    let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
    file.metadata().is_ok_and(|own| fs::metadata(path).map(identity).ok() == Some(identity(own)))
}
