//! Trying another binary as a child, and executing it, to take over from a [snapshot](super::snapshot).

use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::SigSet;
use tine_shared::message::ToTemplate;
use tine_shared::{Moment, journal, lines, note, restart, sys};

use super::Shell;
use crate::control::DiskState;
use crate::inherited::{Kept, SNAPSHOT_VARIABLE, for_trial};
use crate::owned_file::pin;
use crate::supervisor::{Event, UpgradeKind};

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

    pub(super) fn begin_trial(&mut self, kind: UpgradeKind) -> Result<(), String> {
        let newest = self.supervisor.newest();
        let release =
            match (kind, self.deploys.for_restart.take_if(|_| kind == UpgradeKind::Restart)) {
                (_, Some(deployed)) => deployed,
                // Even one that has been rolled back: it may be what a reload could not take.
                (UpgradeKind::Restart, None) if self.disk_state() != Some(DiskState::Behind) => {
                    self.launch.resolve(newest, self.known_binaries())?
                }
                (_, None) => self.release_on_disk(newest)?,
            };
        let path = release.binary.path.display().to_string();
        let name = match release.is_on_disk(&self.launch) || kind == UpgradeKind::Restart {
            true => &path,
            false => "the binary that the workers run",
        };
        self.successor = Some(release);
        let (verb, question, file) = match kind {
            UpgradeKind::Upgrade => {
                let question = lines::encode(&ToTemplate::TrySnapshot);
                ("upgrading", question, for_trial(|| self.write_snapshot(&None)))
            }
            UpgradeKind::Restart => {
                ("restarting", restart::TRIAL[0].into(), self.write_trial_manifest())
            }
        };
        let trial = file.and_then(|file| self.execute_trial(&question, &file));
        self.templates
            .insert(TRIAL, trial.map_err(|error| format!("cannot execute {path}: {error}"))?);
        self.inform(&format!("{verb}: trying {name}"));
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
        note!(Info, "upgrading: executing {}", release.binary.path.display());
        journal::flush();
        let home = pin(Path::new(".")).ok().map(Kept);
        let cause = match self.write_snapshot(&home) {
            Ok(file) => {
                release.exec(&[(SNAPSHOT_VARIABLE, file.as_raw_fd().to_string())], file.as_fd())
            }
            Err(error) => format!("cannot write the snapshot: {error}"),
        };
        // Or the next template would inherit what the snapshot names.
        let _ = sys::close_inherited_on_exec();
        self.log.resume(self.supervisor.plan());
        Some(cause)
    }
}
