//! All that a master at rest knows, as JSON, for the master that it executes.
//!
//! If messages wait for the fleet's Redis, a zero byte follows, and then those, as CBOR.
//!
//! It holds the text of private keys, so it is only ever in a memfd. It is a private format.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, Read, Seek, Write};

use mio::Poll;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::unistd::{Pid, fchdir};
use serde::{Deserialize, Serialize};
use socket2::Socket;
use tine_shared::message::{FromTemplate, other_protocol};
use tine_shared::{Moment, PROTOCOL, journal, lines, packet, sys};

use super::announce::Progress;
use super::broadcaster::SavedBroadcaster;
use super::children::Groups;
use super::deploys::Deploys;
use super::logging::LogSockets;
use super::memory::SharedFiles;
use super::template::SavedTemplate;
use super::worker::SavedWorker;
use super::{Shell, Signals, Source};
use crate::control::{Awaited, SavedControl};
use crate::history::History;
use crate::identity::Placement;
use crate::inherited::{Fd, Kept, SNAPSHOT_VARIABLE};
use crate::owned_file::SavedFile;
use crate::release::{Binary, Launch, Release};
use crate::sockets::SavedSockets;
use crate::supervisor::{SavedSupervisor, Supervisor, WorkerId};
use crate::systemd::Notifier;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Snapshot {
    version: u32,
    /// The master's working directory, unless it could not be opened, and so has not been left.
    directory: Option<Fd>,
    /// What is being executed.
    own: Binary,
    supervisor: SavedSupervisor,
    launch: Launch,
    releases: BTreeMap<u64, Release<Fd>>,
    templates: BTreeMap<u64, SavedTemplate>,
    workers: BTreeMap<WorkerId, SavedWorker>,
    killed_groups: Vec<i32>,
    sockets: SavedSockets,
    files: SharedFiles<Fd>,
    log: LogSockets<Fd>,
    broadcaster: SavedBroadcaster,
    history: History,
    deployed: Option<Placement>,
    pidfile: Option<SavedFile>,
    control: SavedControl,
}

impl Snapshot {
    fn read(mut file: &File) -> io::Result<Self> {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let mut parts = bytes.splitn(2, |&byte| byte == 0);
        let json = parts.next().unwrap_or_default();
        if let Some(version) = other_protocol(json) {
            return Err(io::Error::other(format!(
                "it is of protocol {version}, and this build of {PROTOCOL}"
            )));
        }
        let mut snapshot: Self = serde_json::from_slice(json)?;
        parts.try_for_each(|queue| snapshot.broadcaster.restore_queue(queue))?;
        Ok(snapshot)
    }
}

/// Tells the master on `socket` that this build could take over from `snapshot`, if it could.
pub fn try_snapshot(socket: &Socket, snapshot: &File) -> io::Result<()> {
    sys::require_one_thread(sys::Checkpoint::BeforeRun)?;
    Snapshot::read(snapshot).map_err(|error| {
        io::Error::other(format!(
            "cannot read the running master's snapshot: {error} (use ctl restart)"
        ))
    })?;
    packet::send(socket, &lines::encode(&FromTemplate::SnapshotFits), &[])
}

impl Shell {
    pub(super) fn write_snapshot<'a>(
        &'a self,
        next: &Release,
        directory: Option<Fd>,
        kept: &mut Kept<'a>,
    ) -> io::Result<File> {
        let snapshot = Snapshot {
            version: PROTOCOL,
            directory,
            own: next.binary.clone(),
            supervisor: self.supervisor.save(),
            launch: self.launch.clone(),
            releases: self
                .releases
                .iter()
                .map(|(&number, release)| (number, release.save(kept)))
                .collect(),
            templates: self
                .templates
                .iter()
                .map(|(&number, template)| (number, template.save(kept)))
                .collect(),
            workers: self
                .workers
                .iter()
                .filter_map(|(&id, worker)| Some((id, worker.save(kept)?)))
                .collect(),
            killed_groups: self.groups.0.iter().map(|group| group.as_raw()).collect(),
            sockets: self.sockets.save(kept),
            files: self.files.save(kept),
            log: self.log.save(kept),
            broadcaster: self.broadcaster.save(kept),
            history: self.history.clone(),
            deployed: self.deploys.placed,
            pidfile: self.pidfile.as_ref().map(|pidfile| pidfile.save(kept)),
            control: self.control.save(kept),
        };
        let mut file = File::from(memfd_create("tine-snapshot", MFdFlags::MFD_CLOEXEC)?);
        file.write_all(&serde_json::to_vec(&snapshot)?)?;
        if let Some(queue) = self.broadcaster.save_queue()? {
            file.write_all(&[0])?;
            file.write_all(&queue)?;
        }
        file.rewind()?;
        Ok(file)
    }

    pub(super) fn take_over(
        signals: Signals,
        program: String,
        version: Option<String>,
    ) -> io::Result<Self> {
        let number = std::env::var(SNAPSHOT_VARIABLE)
            .unwrap_or_default()
            .parse()
            .map_err(io::Error::other)?;
        sys::set_variables([(SNAPSHOT_VARIABLE, None)])?;
        let mut saved = Snapshot::read(&Fd(number).adopt()?)?;
        if let Some(directory) = saved.directory {
            fchdir(directory.adopt::<File>()?)?;
        }
        sys::close_inherited_on_exec()?;
        saved.own.build.version = version;

        let (poll, now, files) = (Poll::new()?, Moment::now(), saved.files.restore()?);
        let (registry, region) = (poll.registry(), sys::map_shared(&files.region)?);
        Source::Signals.watch(registry, signals.get_read())?;
        let releases =
            saved.releases.into_iter().map(|(number, release)| Ok((number, release.restore()?)));
        let templates = saved
            .templates
            .into_iter()
            .map(|(number, template)| Ok((number, template.restore(number, registry)?)));
        let workers = saved
            .workers
            .into_iter()
            .map(|(id, worker)| Ok((id, worker.restore(id, region, registry)?)));
        let supervisor = Supervisor::restore(saved.supervisor, now);
        let mut shell = Self {
            broadcaster: saved.broadcaster.restore(supervisor.plan(), region, registry)?,
            supervisor,
            events: VecDeque::new(),
            program,
            own: saved.own,
            launch: saved.launch,
            releases: releases.collect::<io::Result<_>>()?,
            templates: templates.collect::<io::Result<_>>()?,
            workers: workers.collect::<io::Result<_>>()?,
            unreported: BTreeMap::new(),
            on_disk: None,
            groups: Groups(saved.killed_groups.into_iter().map(Pid::from_raw).collect()),
            sockets: saved.sockets.restore()?,
            region,
            files,
            log: saved.log.restore()?,
            watch: Default::default(),
            notifier: Notifier::from_environment(now)?,
            progress: Progress::default(),
            history: saved.history,
            successor: None,
            deploys: Deploys { placed: saved.deployed, ..Deploys::default() },
            arrival: None,
            give_way_by: None,
            leaving: Default::default(),
            pidfile: saved.pidfile.map(SavedFile::restore).transpose()?,
            control: saved.control.restore(registry)?,
            poll,
            signals,
        };
        journal::set_identity("master", shell.supervisor.generation());
        journal::count_losses_in(&shell.region.scoreboard.header.lost_log_lines);
        shell.log.resume(shell.supervisor.plan());
        if let Err(cause) = shell.admit_control_group() {
            shell.warn(&cause);
        }
        shell.post_metrics();
        let text = format!("upgrade complete: the master is {}", shell.own.build);
        tine_shared::note!(Info, "{text}");
        shell.control.finish(Awaited::Upgrade, true, &text);
        shell.reap();
        Ok(shell)
    }
}
