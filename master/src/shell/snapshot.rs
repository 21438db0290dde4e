//! All that a master at rest knows, for the master that it executes.
//!
//! It is `{"version":N}`, which any build can read, the [`Shell`] as JSON, and the fleet's [`Membership`] as CBOR, with zero
//! bytes between them. It holds the text of private keys, so it is only ever in a memfd. It is a private format.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, Write};

use mio::Poll;
use nix::unistd::fchdir;
use serde::Deserialize;
use socket2::Socket;
use tine_shared::message::other_protocol;
use tine_shared::restart::Membership;
use tine_shared::{Moment, PROTOCOL, Region, journal, packet, record, restart, sys};

use super::broadcaster::{Broadcaster, SavedBroadcaster};
use super::children::Groups;
use super::deploys::Deploys;
use super::logging::LogSockets;
use super::memory::SharedFiles;
use super::{Shell, Signals, Template, Worker};
use crate::control::{Awaited, ControlServer};
use crate::history::History;
use crate::inherited::{Kept, SNAPSHOT_VARIABLE, for_trial, take_named};
use crate::owned_file::OwnedFile;
use crate::release::{Binary, Launch, Release};
use crate::sockets::Sockets;
use crate::supervisor::{Supervisor, WorkerId};
use crate::systemd::Notifier;
use crate::traffic::Counts;

/// The master's working directory, unless it could not be opened, and so has not been left.
type Home = Option<Kept<File>>;

/// The fields of a [`Shell`] that the next one goes on with. A first master makes them afresh.
#[derive(Deserialize)]
pub(super) struct Snapshot {
    pub supervisor: Supervisor,
    pub launch: Launch,
    pub releases: BTreeMap<u64, Release>,
    pub templates: BTreeMap<u64, Template>,
    pub workers: BTreeMap<WorkerId, Worker>,
    pub unreported: BTreeMap<u64, Counts>,
    pub groups: Groups,
    pub sockets: Sockets,
    pub files: SharedFiles,
    pub log: LogSockets,
    pub broadcaster: SavedBroadcaster,
    /// As JSON, its megabytes of messages would keep the master busy for seconds.
    #[serde(skip)]
    pub membership: Option<Membership>,
    pub history: History,
    pub deploys: Deploys,
    /// What is being executed.
    pub successor: Option<Release>,
    pub pidfile: Option<OwnedFile>,
    pub control: ControlServer,
}

fn read(mut file: &File) -> io::Result<(Home, Snapshot)> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let mut parts = bytes.splitn(3, |&byte| byte == 0);
    if let Some(version) = parts.next().and_then(other_protocol) {
        let cause = format!("it is of protocol {version}, and this build of {PROTOCOL}");
        return Err(io::Error::other(cause));
    }
    let (home, snapshot) = serde_json::from_slice(parts.next().unwrap_or_default())?;
    Ok((
        home,
        Snapshot { membership: record::decode(parts.next().unwrap_or_default())?, ..snapshot },
    ))
}

/// Tells the master on `socket` that this build could take over from `snapshot`, if it could.
pub fn try_snapshot(socket: &Socket, snapshot: &File) -> crate::Result<()> {
    sys::require_one_thread(sys::Checkpoint::BeforeRun)?;
    let (_, snapshot) = for_trial(|| read(snapshot)).map_err(|error| {
        format!("cannot read the running master's snapshot: {error} (use ctl restart)")
    })?;
    snapshot.supervisor.plan().fleet.iter().try_for_each(crate::check_fleet)?;
    Ok(packet::send(socket, restart::TRIAL[1], &[])?)
}

impl Shell {
    /// Unless that is [for a trial](for_trial), its descriptors stay open across an exec from now on.
    pub(super) fn write_snapshot(&self, home: &Home) -> io::Result<File> {
        let mut file = sys::memory_file("tine-snapshot")?;
        let shell = serde_json::to_string(&(home, self))?;
        write!(file, "{{\"version\":{PROTOCOL}}}\0{shell}\0")?;
        file.write_all(&record::encode(&self.broadcaster.membership())?)?;
        file.rewind()?;
        Ok(file)
    }

    pub(super) fn take_over(
        signals: Signals,
        program: String,
        version: Option<String>,
    ) -> io::Result<Self> {
        let file = take_named(SNAPSHOT_VARIABLE)?.ok_or(io::ErrorKind::NotFound)?;
        let (home, mut saved) = read(&file.into())?;
        home.map(fchdir).transpose()?;
        sys::close_inherited_on_exec()?;
        let mut own = saved.successor.take().ok_or(io::ErrorKind::NotFound)?.binary;
        own.build.version = version;
        let region = sys::map_shared(&saved.files.region)?;
        let mut shell = Self::of_snapshot(saved, region, signals, program, own)?;
        journal::set_identity("master", shell.supervisor.generation());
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

    /// `own` is what this master runs.
    pub(super) fn of_snapshot(
        saved: Snapshot,
        region: &'static Region,
        signals: Signals,
        program: String,
        own: Binary,
    ) -> io::Result<Self> {
        journal::count_losses_in(&region.scoreboard.header.lost_log_lines);
        let (events, on_disk, watch, progress, arrival, leaving) = Default::default();
        let plan = saved.supervisor.plan();
        let mut shell = Self {
            broadcaster: Broadcaster::restore(saved.broadcaster, saved.membership, plan, region)?,
            supervisor: saved.supervisor,
            launch: saved.launch,
            releases: saved.releases,
            templates: saved.templates,
            workers: saved.workers,
            unreported: saved.unreported,
            groups: saved.groups,
            sockets: saved.sockets,
            files: saved.files,
            log: saved.log,
            history: saved.history,
            deploys: saved.deploys,
            successor: None,
            poll: Poll::new()?,
            signals,
            region,
            notifier: Notifier::from_environment(Moment::now())?,
            program,
            own,
            events,
            on_disk,
            watch,
            progress,
            arrival,
            leaving,
            pidfile: saved.pidfile,
            control: saved.control,
        };
        shell.watch_all()?;
        Ok(shell)
    }
}
