//! Which release a new generation gets, and saying what it is.

use std::time::Duration;

use tine_shared::Moment;

use super::Shell;
use crate::control::DiskState;
use crate::release::{Binary, Origin, Release};
use crate::supervisor::ReloadKind;

/// How often the loop looks whether a hash is ready.
pub(super) const HASH_CHECK: Duration = Duration::from_millis(5);

impl Shell {
    pub(super) fn running(&self) -> Option<&Release> {
        self.releases.get(&self.supervisor.generation())
    }

    pub(super) fn release_for(&mut self, generation: u64) -> Result<Release, String> {
        let Some(previous) =
            self.progress.revives.and_then(|previous| self.releases.get(&previous))
        else {
            let mut release = match self.progress.kind {
                ReloadKind::Deploy | ReloadKind::DeployedCanary => {
                    self.deploys.for_reload.take().ok_or("another deploy has taken its place")?
                }
                _ => self.release_on_disk(generation)?,
            };
            if let Some(running) = self.running() {
                release.files = running.files.for_next_generation();
            }
            if release.binary.origin != Origin::Disk {
                self.launch.redirect_files(&mut release.files, &release.binary.path);
            }
            return Ok(release);
        };
        let mut release = previous.again(&self.launch)?;
        release.files = previous.files.for_rollback(&self.running().unwrap_or(previous).files);
        release.skips_hook = true;
        Ok(release)
    }

    /// Unless that has been rolled back, or is older than a deploy that serves.
    pub(super) fn release_on_disk(&mut self, generation: u64) -> Result<Release, String> {
        let why = match self.disk_state() {
            Some(DiskState::Behind) => "is older (run ctl deploy again)",
            _ if self.supervisor.is_rejected_binary(self.launch.placement()) => {
                "has been rolled back (put it in place again, or use ctl reload --force)"
            }
            _ => return self.launch.resolve(generation, self.known_binaries()),
        };
        let path = self.launch.binary.display();
        self.warn(&format!("keeping the running binary, since the one at {path} {why}"));
        self.running().ok_or("no release runs")?.again(&self.launch)
    }

    pub(super) fn known_binaries(&self) -> impl Iterator<Item = &Binary> {
        self.releases.values().map(|release| &release.binary).chain([&self.own])
    }

    /// The binaries that serve: the current generation's, and a canary's.
    fn serving_binaries(&self) -> impl Iterator<Item = &Binary> {
        let canary =
            self.releases.get(&self.supervisor.newest()).filter(|_| self.supervisor.has_canary());
        self.running().into_iter().chain(canary).map(|release| &release.binary)
    }

    /// Begins to hash the binary on disk, if only that can tell it from those that serve.
    pub(super) fn look_at_disk(&mut self) {
        let stamp = self.launch.placement().map(|placement| placement.stamp);
        let may_be_same = self
            .serving_binaries()
            .any(|binary| Some(binary.placement.stamp.size) == stamp.map(|stamp| stamp.size));
        if self.on_disk.as_ref().map(|binary| binary.placement.stamp) != stamp || !may_be_same {
            let known = self.releases.values().map(|release| &release.binary);
            let found = may_be_same.then(|| self.launch.resolve(0, known).ok()).flatten();
            self.on_disk = found.map(|release| release.binary);
        }
    }

    /// Whether the binary on disk had other bytes than those that serve, at the last look.
    pub(super) fn is_disk_unused(&self) -> bool {
        !self
            .on_disk
            .as_ref()
            .is_some_and(|on_disk| self.serving_binaries().any(|own| own.has_bytes_of(on_disk)))
    }

    /// Whether an answer for `ctl` would still lack a hash.
    pub(super) fn is_hashing(&self) -> bool {
        self.serving_binaries().chain(&self.on_disk).any(|binary| binary.build.hash.is_pending())
    }

    /// A generation's template has told its version.
    pub(super) fn note_build(&mut self, generation: u64) {
        if let Some(release) = self.releases.get(&generation) {
            self.progress.build = release.binary.build.clone();
            self.progress.unnamed.push((generation, release.binary.build.clone()));
            self.name_builds(Moment::now());
        }
    }

    /// Logs each new generation's identity once its hash is known. Says when to be called again.
    pub(super) fn name_builds(&mut self, now: Moment) -> Option<Moment> {
        let known: Vec<_> =
            self.progress.unnamed.extract_if(.., |(_, build)| !build.hash.is_pending()).collect();
        for (generation, build) in known {
            if let Some(release) = self.releases.get(&generation) {
                self.supervisor.note_identity(generation, release.identity());
            }
            self.inform(&format!("gen {generation} is {build}"));
            self.post_metrics();
        }
        (!self.progress.unnamed.is_empty()).then_some(now + HASH_CHECK)
    }
}
