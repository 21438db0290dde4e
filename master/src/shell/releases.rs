//! Which release a new generation gets, and saying what it is.

use std::time::Duration;

use tine_shared::Moment;

use super::Shell;
use crate::release::Release;

/// How often the loop looks whether a hash is ready.
const HASH_CHECK: Duration = Duration::from_millis(5);

impl Shell {
    pub(super) fn running(&self) -> Option<&Release> {
        self.releases.get(&self.supervisor.generation())
    }

    pub(super) fn release_for(&mut self, generation: u64) -> Result<Release, String> {
        let Some(previous) =
            self.progress.revives.and_then(|previous| self.releases.get(&previous))
        else {
            let mut release = self.release_on_disk(generation)?;
            if let Some(running) = self.running() {
                release.files = running.files.for_next_generation();
            }
            return Ok(release);
        };
        let mut release = previous.again(&self.launch)?;
        release.files = previous.files.for_rollback(&self.running().unwrap_or(previous).files);
        release.skips_hook = true;
        Ok(release)
    }

    /// Unless that has been rolled back.
    pub(super) fn release_on_disk(&mut self, generation: u64) -> Result<Release, String> {
        if let Some(running) =
            self.running().filter(|_| self.supervisor.is_rejected_binary(self.launch.stamp()))
        {
            let release = running.again(&self.launch)?;
            self.warn(&format!(
                "keeping the running binary, since the one at {} has been rolled back (replace it, or use ctl reload --force)",
                self.launch.binary.display()
            ));
            return Ok(release);
        }
        let known = self.releases.values().map(|release| &release.binary).chain([&self.own]);
        self.launch.resolve(generation, known)
    }

    /// Whether the binary on disk is neither the current generation's, nor a canary's.
    pub(super) fn is_disk_unused(&self) -> bool {
        let canary =
            self.releases.get(&self.supervisor.newest()).filter(|_| self.supervisor.has_canary());
        let is_on_disk = |release: &Release| release.is_on_disk(&self.launch);
        self.running().is_some_and(|running| !is_on_disk(running))
            && !canary.is_some_and(is_on_disk)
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
            self.inform(&format!("gen {generation} is {build}"));
            self.post_metrics();
        }
        (!self.progress.unnamed.is_empty()).then_some(now + HASH_CHECK)
    }
}
