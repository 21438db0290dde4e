//! `ctl upgrade`: the master executes another binary, which takes over from a [snapshot](super::snapshot).
//!
//! An exec cannot be undone. So the very file first reads a snapshot as a child, and has to say yes.

use std::convert::Infallible;
use std::env;
use std::ffi::{CString, OsString};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::SigSet;
use nix::unistd::{execve, fchdir};
use tine_shared::{Moment, journal, log_file, note, sys};

use super::Shell;
use crate::control::Awaited;
use crate::inherited::{Kept, SNAPSHOT_VARIABLE};
use crate::owned_file::pin;
use crate::release::{self, Release};

/// The trial's place among the templates. No generation has this number.
pub(super) const TRIAL: u64 = 0;
/// How often an upgrade that has to wait looks again.
const RETRY: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(super) enum Upgrade {
    Wanted,
    Trying {
        release: Release,
        until: Moment,
    },
    /// It is executed once the master is at rest again.
    Approved(Release),
}

impl Shell {
    fn is_at_rest(&self) -> bool {
        self.supervisor.is_at_rest()
            && self.sockets.is_at_rest()
            && self.notifier.is_idle()
            && self.progress.unnamed.is_empty()
            && !self.templates.contains_key(&TRIAL)
    }

    /// Says when to be called again. It does not return if the upgrade takes place.
    pub(super) fn advance_upgrade(&mut self, now: Moment) -> Option<Moment> {
        let outcome = match self.upgrade.as_ref()? {
            Upgrade::Wanted if self.is_at_rest() => self.begin_trial(now),
            Upgrade::Trying { until, .. } if *until <= now => {
                Err("the new binary did not answer its trial in time (see --start-timeout)"
                    .to_owned())
            }
            Upgrade::Approved(release)
                if self.rejected == Some(release.binary.stamp) && self.is_disk_rejected() =>
            {
                Err("the new binary has been rolled back meanwhile".to_owned())
            }
            Upgrade::Approved(release)
                if self.is_at_rest() && !release.binary.build.hash.is_pending() =>
            {
                self.replace_process()
            }
            Upgrade::Wanted | Upgrade::Trying { .. } | Upgrade::Approved(_) => Ok(()),
        };
        if let Err(cause) = outcome {
            self.refuse_upgrade(&cause);
        }
        Some(now + RETRY)
    }

    pub(super) fn restart_upgrade(&mut self) {
        self.upgrade = Some(Upgrade::Wanted);
        self.end_trial();
    }

    fn end_trial(&self) {
        if let Some(trial) = self.templates.get(&TRIAL) {
            trial.kill();
        }
    }

    pub(super) fn refuse_upgrade(&mut self, cause: &str) {
        if self.upgrade.take().is_none() {
            return;
        }
        self.end_trial();
        let text = format!("upgrade refused, and nothing has changed: {cause}");
        note!(Error, "{text}");
        self.control.finish(Awaited::Upgrade, false, &text);
    }

    fn begin_trial(&mut self, now: Moment) -> Result<(), String> {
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
        self.upgrade =
            Some(Upgrade::Trying { release, until: now + self.supervisor.plan().start_timeout });
        Ok(())
    }

    pub(super) fn on_snapshot_fits(&mut self) {
        self.upgrade = match self.upgrade.take() {
            Some(Upgrade::Trying { release, .. }) => Some(Upgrade::Approved(release)),
            other => other,
        };
        self.end_trial();
    }

    pub(super) fn on_trial_exit(&mut self, cause: &str) {
        if let Some(Upgrade::Trying { release, .. }) = &self.upgrade {
            let path = release.binary.path.display();
            self.refuse_upgrade(&format!(
                "{path} {cause} (a build of tine from before ctl upgrade needs a restart)"
            ));
        }
    }

    /// Returns `Ok` if a signal has come first, so that the master is no longer at rest.
    fn replace_process(&mut self) -> Result<(), String> {
        // A blocked signal stays pending across an exec. One that has been caught would be lost.
        let _ = SigSet::all().thread_block();
        self.on_signals();
        let outcome = match &self.upgrade {
            Some(Upgrade::Approved(release)) if self.is_at_rest() => {
                release.require_unchanged().and_then(|()| {
                    let path = release.binary.path.display();
                    note!(Info, "upgrading: executing {path}");
                    journal::flush();
                    // The new master finds the log file by itself, and should know what stood in its place.
                    let _ = log_file::original().map(log_file::switch_to);
                    let Err(error) = self.exec(release);
                    self.log.resume(self.supervisor.plan());
                    let _ = sys::close_inherited_on_exec();
                    Err(format!("cannot execute {path}: {error}"))
                })
            }
            Some(_) | None => Ok(()),
        };
        let _ = SigSet::empty().thread_set_mask();
        outcome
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
