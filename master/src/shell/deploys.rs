//! The master's part in `ctl deploy`: running a binary that is not in place yet, and knowing how the disk stands.

use std::fs;
use std::path::Path;

use nix::unistd::Uid;
use serde::{Deserialize, Serialize};

use super::Shell;
use crate::control::{Awaited, DeployKind, DiskState};
use crate::deploy::require_only_root_can_write;
use crate::identity::Placement;
use crate::release::{Origin, Release};
use crate::supervisor::{Event, ReloadKind, UpgradeKind};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Deploys {
    /// What the reload or the restart that has been asked for is to run.
    pub for_reload: Option<Release>,
    pub for_restart: Option<Release>,
    /// The last one that `ctl` has put in place.
    pub placed: Option<Placement>,
}

impl Shell {
    /// Opens the binary, and says how it is to be tried.
    pub(super) fn accept_deploy(
        &mut self,
        binary: &Path,
        kind: DeployKind,
    ) -> Result<(Awaited, Event), String> {
        let reload = |kind| (Awaited::NextReload(kind), Event::Reload(kind));
        let (awaited, event) = match kind {
            DeployKind::Reload => reload(ReloadKind::Deploy),
            DeployKind::Canary => reload(ReloadKind::DeployedCanary),
            DeployKind::Restart => (Awaited::Upgrade, Event::Upgrade(UpgradeKind::Restart)),
        };
        self.supervisor.objection(&event).map_or(Ok(()), Err)?;
        // A pipe would block the master.
        if !binary.is_absolute() || !binary.is_file() {
            return Err(format!(
                "the master sees no file at {} (mount it at the same path for both)",
                binary.display()
            ));
        }
        let generation = self.supervisor.newest() + 1;
        let release = self.launch.resolve_deployed(binary, generation, self.known_binaries())?;
        if Uid::effective().is_root() {
            require_only_root_can_write(&release.binary.path)?;
        }
        match kind {
            DeployKind::Reload | DeployKind::Canary => self.deploys.for_reload = Some(release),
            DeployKind::Restart => self.deploys.for_restart = Some(release),
        }
        Ok((awaited, event))
    }

    /// Notices that the deployed release has been put in place. A rollback then rejects what is there.
    pub(super) fn follow_disk(&mut self) {
        let generation = self.supervisor.generation();
        let Some(Release { binary, .. }) = self.releases.get_mut(&generation) else { return };
        let Origin::Deploy { over } = binary.origin else { return };
        let Some(disk) = self.launch.placement().filter(|&disk| Some(disk) != over) else { return };
        if disk.stamp == binary.placement.stamp {
            binary.placement = disk;
        } else if !self
            .on_disk
            .as_ref()
            .is_some_and(|own| own.placement.stamp == disk.stamp && own.has_bytes_of(binary))
        {
            return;
        }
        binary.origin = Origin::Disk;
        if let Ok(path) = fs::canonicalize(&self.launch.binary) {
            binary.path = path;
        }
        self.supervisor.note_binary(generation, disk);
        self.deploys.placed = Some(disk);
    }

    pub(super) fn disk_state(&self) -> Option<DiskState> {
        if self.running()?.is_ahead_of_disk(&self.launch) {
            return Some(DiskState::Behind);
        }
        let placed = self.deploys.placed.filter(|&placed| Some(placed) == self.launch.placement());
        self.supervisor.is_rejected_binary(placed).then_some(DiskState::Ahead)
    }
}
