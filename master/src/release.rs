//! Which file a generation runs, and in which directory.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use serde::{Deserialize, Serialize};
use tine_shared::restart::{self, FAILURE_VARIABLE, RESTART_VARIABLE};
use tine_shared::settings::{Files, redirect};
use tine_shared::singletons::stable_hash;
use tine_shared::{is_same_file, sys};

use crate::carried::{Carried, Descriptors};
use crate::deploy::FolderSwitch;
use crate::exec::exec;
use crate::identity::{Build, Hash, Identity, Placement, Stamp};
use crate::inherited::{Kept, SNAPSHOT_VARIABLE};
use crate::owned_file::{path_of, pin};
use crate::traffic::Counts;

/// The paths by which the server was launched, with their symbolic links unresolved, so that a
/// `current` link leads to the new release at each reload.
#[derive(Clone, Debug, Serialize, Deserialize)]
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

    pub fn of((binary, directory): (PathBuf, PathBuf)) -> Self {
        Self { binary, directory }
    }

    pub fn paths(&self) -> (PathBuf, PathBuf) {
        (self.binary.clone(), self.directory.clone())
    }

    /// The release that a restart has kept, to go back to.
    pub fn revive(&self, carried: &Carried, kept: &restart::Release) -> io::Result<Release> {
        let file: Kept<File> = carried.copy(kept.binary)?;
        let placement = Placement::new(&self.binary, file.metadata()?.into());
        let build = Build { version: None, hash: Hash::of(&path_of(&file)) };
        let binary =
            Binary { path: kept.path.clone(), placement, build, found_in: 1, origin: Origin::Disk };
        let directory = kept.directory.map(|index| carried.copy(index)).transpose()?;
        let directory = directory.map_or_else(|| self.open_directory(), Ok);
        Ok(Release { skips_hook: true, ..Release::new(binary, file, directory) })
    }

    /// The file that launching the server now would run.
    pub fn placement(&self) -> Option<Placement> {
        Some(Placement::new(&self.binary, fs::metadata(&self.binary).ok()?.into()))
    }

    /// Opens what the paths lead to now. The hash of a binary that is among the `known` is reused.
    pub fn resolve<'a>(
        &self,
        generation: u64,
        known: impl Iterator<Item = &'a Binary>,
    ) -> Result<Release, String> {
        self.open(&self.binary, generation, known)
    }

    /// The same for what they would lead to once `binary` has been put in place.
    pub fn resolve_deployed<'a>(
        &self,
        binary: &Path,
        generation: u64,
        known: impl Iterator<Item = &'a Binary>,
    ) -> Result<Release, String> {
        let mut release = self.open(binary, generation, known)?;
        release.binary.origin = Origin::Deploy { over: self.placement() };
        if let Some(FolderSwitch { link, folder }) =
            FolderSwitch::find(&self.binary, &release.binary.path)
            && let Some(directory) = redirect(&self.directory, &link, &folder)
        {
            release.directory = Self { directory, ..self.clone() }.open_directory();
        }
        Ok(release)
    }

    /// Has `files` read from the folder of a deployed `binary` what they would read through the link.
    pub fn redirect_files(&self, files: &mut Files, binary: &Path) {
        files.redirect = FolderSwitch::find(&self.binary, binary).map(|own| (own.link, own.folder));
    }

    fn open<'a>(
        &self,
        binary: &Path,
        generation: u64,
        mut known: impl Iterator<Item = &'a Binary>,
    ) -> Result<Release, String> {
        let cannot_open = |path: &Path, error| format!("cannot open {}: {error}", path.display());
        let path = fs::canonicalize(binary).map_err(|error| cannot_open(binary, error))?;
        let file = pin(&path).map_err(|error| cannot_open(&path, error))?;
        let stamp = file.metadata().map_err(|error| cannot_open(&path, error))?.into();
        let hash = match known.find(|binary| binary.placement.stamp == stamp) {
            Some(binary) => binary.build.hash.clone(),
            None => Hash::of(&path_of(&file)),
        };
        let placement = Placement::new(&self.binary, stamp);
        let build = Build { version: None, hash };
        let binary = Binary { path, placement, build, found_in: generation, origin: Origin::Disk };
        Ok(Release::new(binary, Kept(file), self.open_directory()))
    }

    fn open_directory(&self) -> Result<Kept<File>, String> {
        // Through `.`, so that it fails where changing into the directory would.
        pin(&self.directory.join("."))
            .map(Kept)
            .map_err(|error| format!("cannot open {}: {error}", self.directory.display()))
    }
}

/// What is known of a binary.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Binary {
    pub path: PathBuf,
    pub placement: Placement,
    pub build: Build,
    /// The newest generation when it was taken from the disk, which tells the older of two.
    pub found_in: u64,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    /// The path by which the server was launched has led to it.
    Disk,
    /// `ctl deploy` has brought it, and has yet to put it in the place of this one.
    Deploy { over: Option<Placement> },
}

impl Binary {
    pub fn is_older_than(&self, other: &Self) -> bool {
        !self.has_bytes_of(other) && self.found_in < other.found_in
    }

    /// As far as their hashes are known.
    pub fn has_bytes_of(&self, other: &Self) -> bool {
        self.placement.stamp == other.placement.stamp
            || self.build.hash.get().is_some_and(|own| Some(own) == other.build.hash.get())
    }
}

/// A generation's binary, directory and settings, held so that they outlast what is on disk.
#[derive(Debug, Serialize, Deserialize)]
pub struct Release {
    pub binary: Binary,
    file: Kept<File>,
    /// Or why it cannot be opened.
    pub directory: Result<Kept<File>, String>,
    pub files: Files,
    /// Whether one of its templates has reported its plan.
    pub is_planned: bool,
    /// Whether no further template is to run `before_release`.
    pub skips_hook: bool,
    /// What its workers have answered, and how much of that before the last reload began.
    pub counts: Counts,
    pub earlier_counts: Counts,
}

impl Release {
    fn new(binary: Binary, file: Kept<File>, directory: Result<Kept<File>, String>) -> Self {
        let (files, counts) = Default::default();
        Self {
            binary,
            file,
            directory,
            files,
            is_planned: false,
            skips_hook: false,
            counts,
            earlier_counts: counts,
        }
    }

    pub fn carry<'a>(&'a self, descriptors: &mut Descriptors<'a>) -> restart::Release {
        restart::Release {
            path: self.binary.path.clone(),
            binary: descriptors.add(&self.file),
            directory: self.directory.as_ref().ok().map(|directory| descriptors.add(directory)),
            files: self.files.texts(),
        }
    }

    /// Executes it in the master's place. See [`exec`].
    pub fn exec(&self, variables: &[(&str, String)], kept: BorrowedFd<'_>) -> String {
        if let Err(cause) = self.require_unchanged() {
            return cause;
        }
        let Err(error) = exec(&self.file, self.directory.as_deref().ok(), variables, kept);
        format!("cannot execute {}: {error}", self.binary.path.display())
    }

    /// The same binary for another generation, in the same directory unless that has been deleted.
    pub fn again(&self, launch: &Launch) -> Result<Self, String> {
        self.require_unchanged()?;
        let copy = |file: &File| {
            let path = self.binary.path.display();
            file.try_clone().map(Kept).map_err(|error| format!("cannot keep {path} open: {error}"))
        };
        let exists = |own: &&File| own.metadata().is_ok_and(|metadata| metadata.nlink() > 0);
        let kept = self.directory.as_deref().ok().filter(exists).map(copy).transpose()?;
        let directory = kept.map_or_else(|| launch.open_directory(), Ok);
        Ok(Self::new(self.binary.clone(), copy(&self.file)?, directory))
    }

    /// Holding a file open does not keep others from writing to it, while no process runs it.
    pub fn require_unchanged(&self) -> Result<(), String> {
        if self
            .file
            .metadata()
            .is_ok_and(|metadata| Stamp::from(metadata) == self.binary.placement.stamp)
        {
            return Ok(());
        }
        Err(format!(
            "{} has been overwritten (put a new binary in place with a rename)",
            self.binary.path.display()
        ))
    }

    /// Its hash must be known.
    pub fn identity(&self) -> Identity {
        let directory =
            self.directory.as_ref().ok().and_then(|directory| directory.metadata().ok());
        let binary = self.binary.build.hash.get().ok_or(self.binary.placement.stamp);
        let parts =
            (binary, directory.map(|own| (own.dev(), own.ino())), self.files.hash_of_settings());
        Identity(stable_hash(format!("{parts:?}").as_bytes()))
    }

    /// Whether launching the server now would run this binary.
    pub fn is_on_disk(&self, launch: &Launch) -> bool {
        is_same_file(&self.file, &launch.binary)
    }

    /// Whether it is newer than what launching the server now would run.
    pub fn is_ahead_of_disk(&self, launch: &Launch) -> bool {
        matches!(self.binary.origin, Origin::Deploy { over } if over == launch.placement())
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// Names the very file, whatever is on disk. It is closed by the exec, so a script cannot run by it.
    pub fn pinned_path(&self) -> PathBuf {
        path_of(&self.file)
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
        if is_same_file(&self.file, &self.binary.path) {
            return self.command_by(&self.binary.path, &kept);
        }
        kept.push(self.file.as_fd());
        self.command_by(&self.pinned_path(), &kept)
    }

    /// The same, by a path of the caller's choice.
    pub fn command_by(&self, path: &Path, kept: &[BorrowedFd<'_>]) -> Command {
        let mut command = Command::new(path);
        command.env_clear().envs(environment());
        sys::prepare_child(&mut command, self.directory.as_ref().ok().map(Kept::as_fd), kept);
        command
    }
}

/// What a release is executed with: the variables that the server was given. Those that `main` has added,
/// as dotenv does, would keep the next `main` from setting them anew.
pub fn environment() -> impl Iterator<Item = (OsString, OsString)> {
    let is_own = |name| {
        [SNAPSHOT_VARIABLE, RESTART_VARIABLE, FAILURE_VARIABLE].map(OsStr::new).contains(&name)
    };
    sys::original_environment().iter().filter(move |(name, _)| !is_own(name)).cloned()
}
