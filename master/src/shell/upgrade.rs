//! Trying another binary as a child, and executing it, to take over from a [snapshot](super::snapshot).

use std::os::fd::AsRawFd;
use std::path::Path;
use std::time::Duration;

use nix::sys::signal::SigSet;
use tine_shared::message::ToTemplate;
use tine_shared::{Moment, journal, lines, note, restart};

use super::Shell;
use crate::control::DiskState;
use crate::inherited::{Kept, SNAPSHOT_VARIABLE};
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
        let (verb, question, file, release) = match kind {
            UpgradeKind::Upgrade => {
                let release = self.release_on_disk(newest)?;
                let snapshot = self.write_snapshot(&release, None, &mut Kept::default());
                ("upgrading", lines::encode(&ToTemplate::TrySnapshot), snapshot, release)
            }
            UpgradeKind::Restart => {
                let release = match self.deploys.for_restart.take() {
                    Some(deployed) => deployed,
                    None if self.disk_state() == Some(DiskState::Behind) => {
                        self.release_on_disk(newest)?
                    }
                    // Even one that has been rolled back: it may be what a reload could not take.
                    None => self.launch.resolve(newest, self.known_binaries())?,
                };
                (
                    "restarting",
                    restart::TRIAL[0].to_vec(),
                    self.write_trial_manifest(&release),
                    release,
                )
            }
        };
        let path = release.binary.path.display();
        let trial = file.and_then(|file| self.execute_trial(&release, &question, &file));
        self.templates
            .insert(TRIAL, trial.map_err(|error| format!("cannot execute {path}: {error}"))?);
        self.inform(&if release.is_on_disk(&self.launch) || kind == UpgradeKind::Restart {
            format!("{verb}: trying {path}")
        } else {
            format!("{verb}: trying the binary that the workers run")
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
        note!(Info, "upgrading: executing {}", release.binary.path.display());
        journal::flush();
        let (home, mut kept) = (pin(Path::new(".")).ok(), Kept::default());
        let directory = home.as_ref().map(|home| kept.add(home));
        let snapshot = match self.write_snapshot(release, directory, &mut kept) {
            Ok(snapshot) => snapshot,
            Err(error) => return Some(format!("cannot write the snapshot: {error}")),
        };
        kept.add(&snapshot);
        let cause = release.exec(&[(SNAPSHOT_VARIABLE, snapshot.as_raw_fd().to_string())], &kept.0);
        self.log.resume(self.supervisor.plan());
        Some(cause)
    }
}
