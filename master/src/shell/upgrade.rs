//! Trying another binary as a child, and executing it, to take over from a [snapshot](super::snapshot).

use std::convert::Infallible;
use std::ffi::{CString, OsString};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::Duration;
use std::{env, io};

use nix::sys::signal::SigSet;
use nix::unistd::{execve, fchdir};
use tine_shared::{Moment, journal, log_file, note, sys};

use super::Shell;
use crate::inherited::{Kept, SNAPSHOT_VARIABLE};
use crate::owned_file::pin;
use crate::release::{self, Release};
use crate::supervisor::Event;

/// The trial's place among the templates. No generation has this number.
pub(super) const TRIAL: u64 = 0;
/// How often an upgrade that has to wait looks again.
const RETRY: Duration = Duration::from_millis(10);

impl Shell {
    fn is_at_rest(&self) -> bool {
        self.sockets.is_at_rest()
            && self.notifier.is_idle()
            && !self.control.owes_answers()
            && self.progress.unnamed.is_empty()
            && !self.templates.contains_key(&TRIAL)
            && self.successor.as_ref().is_none_or(|release| !release.binary.build.hash.is_pending())
    }

    /// Says when to be called again. It does not return if the upgrade takes place.
    pub(super) fn advance_upgrade(&mut self, now: Moment) -> Option<Moment> {
        if !self.supervisor.is_upgrading() {
            self.successor = None;
            return None;
        }
        // A blocked signal stays pending across an exec. One that has been caught would be lost.
        let _ = SigSet::all().thread_block();
        self.on_signals();
        if self.is_at_rest() {
            self.dispatch(Event::ShellAtRest);
        }
        let _ = SigSet::empty().thread_set_mask();
        Some(now + RETRY)
    }

    pub(super) fn end_trial(&mut self) {
        if let Some(trial) = self.templates.get_mut(&TRIAL) {
            trial.is_dismissed = true;
            trial.kill();
        }
    }

    pub(super) fn begin_trial(&mut self) -> Result<(), String> {
        let release = self.release_on_disk(self.supervisor.newest())?;
        let path = release.binary.path.display();
        let snapshot = self.write_snapshot(&release, None, &mut Kept::default());
        let trial = snapshot.and_then(|snapshot| self.execute_trial(&release, &snapshot));
        self.templates
            .insert(TRIAL, trial.map_err(|error| format!("cannot execute {path}: {error}"))?);
        self.inform(&if release.is_on_disk(&self.launch) {
            format!("upgrading: trying {path}")
        } else {
            "upgrading: trying the binary that the workers run".to_owned()
        });
        self.successor = Some(release);
        Ok(())
    }

    pub(super) fn on_snapshot_fits(&mut self) {
        if let Some(release) = &self.successor {
            self.dispatch(Event::UpgradeTried(release.binary.placement));
        }
    }

    pub(super) fn on_trial_exit(&mut self, cause: &str) {
        if let Some(release) = &self.successor {
            self.dispatch(Event::UpgradeFailed(format!(
                "{} {cause}",
                release.binary.path.display()
            )));
        }
    }

    /// It returns only if it fails, with the cause.
    pub(super) fn replace_process(&self) -> Option<String> {
        let release = self.successor.as_ref()?;
        if let Err(cause) = release.require_unchanged() {
            return Some(cause);
        }
        let path = release.binary.path.display();
        note!(Info, "upgrading: executing {path}");
        journal::flush();
        // The new master finds the log file by itself, and should know what stood in its place.
        let _ = log_file::original().map(log_file::switch_to);
        let Err(error) = self.exec(release);
        self.log.resume(self.supervisor.plan());
        let _ = sys::close_inherited_on_exec();
        Some(format!("cannot execute {path}: {error}"))
    }

    fn exec(&self, release: &Release) -> io::Result<Infallible> {
        let (home, mut kept) = (pin(Path::new(".")).ok(), Kept::default());
        let directory = home.as_ref().map(|home| kept.add(home));
        let snapshot = self.write_snapshot(release, directory, &mut kept)?;
        kept.add(&snapshot);

        let text = |text: OsString| CString::new(text.into_vec());
        let own = (SNAPSHOT_VARIABLE.into(), snapshot.as_raw_fd().to_string().into());
        let assign = |(name, value)| text([name, value].join("=".as_ref()));
        let environment =
            release::environment().chain([own]).map(assign).collect::<Result<Vec<_>, _>>()?;
        let arguments = env::args_os().map(text).collect::<Result<Vec<_>, _>>()?;
        let path = text(release.pinned_path().into())?;
        kept.keep_across_exec()?;
        // Its `main` runs where its trial did, and the master then returns home.
        if let (Some(_), Ok(directory)) = (&home, &release.directory) {
            fchdir(directory)?;
        }
        let Err(error) = execve(&path, &arguments, &environment);
        home.as_ref().map(fchdir).transpose()?;
        Err(error.into())
    }
}
