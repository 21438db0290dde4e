//! Opening LMDB on two files that have no names.

use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{env, io};

use heed::{Env, EnvFlags, EnvOpenOptions};
use nix::unistd::mkdtemp;

use crate::is_same_file;
use crate::store::StoreFiles;

/// Each thread that has read keeps a slot. Those that were never used take no memory.
const READER_LIMIT: u32 = 32_768;

/// Call it once in a process, and while no other process does.
///
/// LMDB wants a folder. So it gets a private one with two links to this process's descriptors, for just this call.
pub fn open_lmdb(files: &StoreFiles, map_size: usize) -> heed::Result<Env> {
    // A read-only container has the first, and a sandbox without it the second.
    let folder = mkdtemp(Path::new("/dev/shm/tine-XXXXXX"))
        .or_else(|_| mkdtemp(&env::temp_dir().join("tine-XXXXXX")))
        .map_err(|error| {
            io::Error::other(format!("cannot make a folder in /dev/shm or in $TMPDIR: {error}"))
        })?;
    let opened = open_in(&folder, files, map_size);
    fs::remove_dir_all(&folder)?;
    // LMDB opens its data file without `O_CLOEXEC`, and heed does not tell the number.
    super::descriptors::close_on_exec(|link| is_same_file(&files.data, link))?;
    opened
}

fn open_in(folder: &Path, files: &StoreFiles, map_size: usize) -> heed::Result<Env> {
    for (file, name) in [(&files.data, "data.mdb"), (&files.lock, "lock.mdb")] {
        symlink(format!("/proc/self/fd/{}", file.as_raw_fd()), folder.join(name))?;
    }
    let mut options = EnvOpenOptions::new();
    options.map_size(map_size).max_readers(READER_LIMIT);
    // SAFETY: only this server's workers can reach the files, and they change them only through LMDB, with
    // its locks. The flags give up durability, which a file in memory does not have anyway.
    unsafe { options.flags(EnvFlags::NO_SYNC | EnvFlags::NO_META_SYNC).open(folder) }
}
