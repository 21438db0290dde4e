//! What `ctl` and the master both make of a release's path.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

/// For a server that was launched through a link to a release's folder: pointing that at another beside it.
#[derive(Debug, PartialEq)]
pub struct FolderSwitch {
    pub link: PathBuf,
    pub folder: PathBuf,
}

impl FolderSwitch {
    /// The one after which `launch` would lead to `binary`, which has no link in it.
    pub fn find(launch: &Path, binary: &Path) -> Option<Self> {
        launch.ancestors().skip(1).find_map(|link| {
            // Its present target may have been deleted.
            let target = link.parent()?.join(fs::read_link(link).ok()?);
            let releases = fs::canonicalize(target.parent()?).ok()?;
            let within =
                launch.strip_prefix(link).ok().filter(|within| binary.ends_with(within))?;
            let folder = binary.ancestors().nth(within.components().count())?;
            (folder.parent() == Some(&releases))
                .then(|| Self { link: link.into(), folder: folder.into() })
        })
    }

    /// The release's folder in which `binary` would run, if releases have folders.
    pub fn folder_of(launch: &Path, binary: &Path) -> Option<PathBuf> {
        let present = || Self::find(launch, &fs::canonicalize(launch).ok()?);
        Self::find(launch, binary).or_else(present).map(|switch| switch.folder)
    }

    pub fn is_made(&self) -> bool {
        fs::canonicalize(&self.link).is_ok_and(|target| target == self.folder)
    }
}

/// The error says why this cannot be a release.
pub(super) fn open_release(path: &Path) -> Result<File, String> {
    let refuse = |cause: &str| format!("cannot deploy {}: {cause}", path.display());
    let metadata = fs::metadata(path).map_err(|error| refuse(&error.to_string()))?;
    if !metadata.is_file() {
        Err(refuse("it is not a file (name the binary itself)"))
    } else if metadata.mode() & 0o111 == 0 {
        Err(refuse("it is not executable (see chmod +x)"))
    } else if !is_whole(path) {
        Err(refuse("it is not a whole binary (has its copy or its download finished?)"))
    } else {
        File::open(path).map_err(|error| refuse(&error.to_string()))
    }
}

/// A linker puts the section headers last; see elf(5). The kernel itself refuses to execute a file that is
/// still open for writing.
pub fn is_whole(path: &Path) -> bool {
    let is_executable = |file: &fs::Metadata| file.is_file() && file.mode() & 0o111 != 0;
    let Some(metadata) = path.metadata().ok().filter(is_executable) else { return false };
    let mut header = [0; 64];
    let _ = File::open(path).and_then(|file| file.read_at(&mut header, 0));
    let number = |start: usize, length: usize| {
        header[start..start + length]
            .iter()
            .rev()
            .fold(0, |number, &byte| number << 8 | u64::from(byte))
    };
    match header {
        // With 64 bits, and little-endian.
        [0x7f, b'E', b'L', b'F', 2, 1, ..] => {
            number(40, 8).saturating_add(number(58, 2) * number(60, 2)).max(64) <= metadata.len()
        }
        [b'#', b'!', ..] => true,
        _ => metadata.len() >= 64,
    }
}

/// Whoever can replace a binary that root executes is root.
pub fn require_only_root_can_write(binary: &Path) -> Result<(), String> {
    const STICKY: u32 = 0o1000;
    let is_safe = |part: &Path| {
        fs::metadata(part).is_ok_and(|own| {
            let others = if own.gid() == 0 { 0o002 } else { 0o022 };
            own.uid() == 0
                && (own.mode() & others == 0 || (own.is_dir() && own.mode() & STICKY != 0))
        })
    };
    match binary.ancestors().find(|part| !is_safe(part)) {
        Some(part) => Err(format!(
            "the master is root, and others than root can write {} (see chown and chmod)",
            part.display()
        )),
        None => Ok(()),
    }
}
