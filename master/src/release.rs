//! Which file a generation runs, and in which directory.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use tine_shared::settings::Files;
use tine_shared::sys;

use crate::owned_file::{is_same_file, pin};

/// The paths by which the server was launched, with their symbolic links unresolved, so that a
/// `current` link leads to the new release at each reload.
#[derive(Debug)]
pub struct Launch {
    pub binary: PathBuf,
    directory: PathBuf,
}

impl Launch {
    pub fn detect() -> io::Result<Self> {
        // The working directory may have been deleted, or be closed to this user.
        let physical = env::current_dir().unwrap_or_else(|_| ".".into());
        let here = pin(Path::new("."));
        let leads_here = |path: &Path| here.as_ref().is_ok_and(|here| is_same_file(here, path));
        let shells = env::var_os("PWD")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute() && leads_here(path));

        // After fexecve(3), the path names a descriptor that is gone.
        let is_lasting =
            |path: &PathBuf| !path.starts_with("/dev/fd") && !path.starts_with("/proc");
        let binary = match sys::launch_path().filter(is_lasting) {
            Some(path) => shells.as_ref().unwrap_or(&physical).join(path),
            None => env::current_exe()?,
        };

        // systemd sets no $PWD, but the binary's path often passes through the same link.
        let is_link_to_here = |path: &&Path| *path != physical && leads_here(path);
        let linked = shells.as_deref().into_iter().chain(binary.ancestors()).find(is_link_to_here);
        Ok(Self { directory: linked.unwrap_or(&physical).into(), binary })
    }

    /// Opens what the paths lead to now.
    pub fn resolve(&self, files: Files) -> Result<Release, String> {
        let cannot_open = |path: &Path, error| format!("cannot open {}: {error}", path.display());
        let path =
            fs::canonicalize(&self.binary).map_err(|error| cannot_open(&self.binary, error))?;
        let binary = pin(&path).map_err(|error| cannot_open(&path, error))?;
        // Through `.`, so that it fails where changing into the directory would.
        let directory =
            pin(&self.directory.join(".")).map_err(|error| cannot_open(&self.directory, error));
        Ok(Release { path, binary, directory, files, is_planned: false })
    }
}

/// A generation's binary, directory and settings, held so that they outlast what is on disk.
#[derive(Debug)]
pub struct Release {
    pub path: PathBuf,
    binary: File,
    /// Or why it cannot be opened.
    directory: Result<File, String>,
    pub files: Files,
    /// Whether one of its templates has reported its plan.
    pub is_planned: bool,
}

impl Release {
    /// Whether launching the server now would run this binary.
    pub fn is_on_disk(&self, launch: &Launch) -> bool {
        is_same_file(&self.binary, &launch.binary)
    }

    /// Says why it runs in the master's directory, if it does.
    pub fn directory_warning(&self) -> Option<String> {
        let cause = self.directory.as_ref().err()?;
        Some(format!(
            "{cause}; the workers keep the master's working directory, where relative paths may fail"
        ))
    }

    /// A command that runs this binary in its directory, and lets it inherit `kept`.
    pub fn command<'a>(&'a self, mut kept: Vec<BorrowedFd<'a>>) -> Command {
        let mut command = if is_same_file(&self.binary, &self.path) {
            Command::new(&self.path)
        } else {
            kept.push(self.binary.as_fd());
            Command::new(format!("/proc/self/fd/{}", self.binary.as_raw_fd()))
        };
        sys::prepare_child(&mut command, self.directory.as_ref().ok().map(File::as_fd), &kept);
        command
    }
}
