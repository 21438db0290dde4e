//! Paths that stand for a descriptor, such as `/dev/stdout` and `/dev/fd/63`.

use std::fs;
use std::iter::successors;
use std::os::fd::RawFd;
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
