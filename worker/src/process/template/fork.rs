//! From a spawn request to a running worker that is the master's child.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, close, getppid, setpgid};
use tine_shared::message::{Channels, FromTemplate, Report, Spawn, Start, ToTemplate};
use tine_shared::settings::Settings;
use tine_shared::store::StoreFiles;
use tine_shared::sys::{self, Fork};
use tine_shared::{journal, lines, log_file, title};

use super::{Engine, Template, next_message, send};
use crate::cluster::Cluster;
use crate::process::lifecycle;
use crate::process::worker::Supply;
use crate::{Result, Worker, lock};

/// The size that a worker's table of descriptors starts with.
const DESCRIPTOR_TABLE: u64 = 16_384;

/// A request, in the process that was forked for it.
pub(super) struct ForkedWorker {
    spawn: Spawn,
    channels: Channels<OwnedFd>,
    listeners: Vec<OwnedFd>,
    reports: File,
}

impl Template {
    /// Forks a worker for each request. In the template it returns only with an error.
    pub(super) fn fork_workers(&self) -> Result<ForkedWorker> {
        // Or each worker would write what is buffered once more.
        let _ = std::io::stdout().flush();
        send(&self.socket, &FromTemplate::Ready)?;
        loop {
            let (ToTemplate::Spawn(spawn), descriptors) = next_message(&self.socket)? else {
                continue;
            };
            let mut descriptors = descriptors.into_iter();
            let channels = Channels::take_from(&mut descriptors)
                .filter(|_| descriptors.len() == spawn.listeners.len());
            let channels = channels.ok_or("it is out of descriptors")?;
            let reports = channels.reports.try_clone()?.into();
            match fork_twice(&reports) {
                Ok(true) => {
                    let listeners = descriptors.collect();
                    return Ok(ForkedWorker { spawn, channels, listeners, reports });
                }
                Ok(false) => {}
                Err(error) => complain(&reports, &format!("cannot fork: {error}")),
            }
        }
    }
}

impl ForkedWorker {
    /// Lives the life of a worker.
    pub fn run(self, start: &Start, settings: Settings, engine: Engine) -> ! {
        let Err(error) = set_up(start, self.spawn, self.channels, self.listeners, settings)
            .and_then(|(worker, commands, log)| lifecycle::run(worker, commands, log, engine));
        complain(&self.reports, &error.to_string());
        sys::exit_now(1)
    }
}

fn complain(reports: &File, cause: &str) {
    let _ = lines::send(reports, &Report::Trouble { cause: cause.to_owned() });
}

/// Returns the worker, its command pipe, and the socket of the log file.
fn set_up(
    start: &Start,
    spawn: Spawn,
    channels: Channels<OwnedFd>,
    listeners: Vec<OwnedFd>,
    settings: Settings,
) -> Result<(Worker, File, OwnedFd)> {
    let Channels { log, store: [data, lock_file], queue: [sender, receiver], .. } = channels;
    let reports = File::from(channels.reports);
    if getppid() != Pid::from_raw(start.master) {
        return Err("the master is gone".into());
    }
    setpgid(Pid::this(), Pid::this())?;
    lines::send(&reports, &Report::Adopted { pid: Pid::this().as_raw() })?;
    title::set_worker(&start.program, start.generation, spawn.index);
    journal::set_identity("worker", start.generation);
    grow_descriptor_table(&reports)?;

    log_file::follow(&log)?;
    let store = StoreFiles { data: data.into(), lock: lock_file.into() };
    let cluster = Cluster::new(channels.region.into(), Some(channels.publisher.into()), store)?;
    let worker = Worker::new(settings, start.generation, &spawn, reports, cluster)?;
    journal::become_worker();
    journal::count_losses_in(&worker.0.row.lost_log_lines);
    worker.clear_gauges();
    let listeners = listeners.into_iter().map(|listener| Arc::new(listener.into()));
    *lock(&worker.0.supply) = Some(Supply {
        queue_sender: Arc::new(sender.into()),
        queue_receiver: Arc::new(receiver.into()),
        broadcast_bell: Arc::new(channels.bell.into()),
        parking: Arc::new(channels.parking.into()),
        samples: Arc::new(channels.samples.into()),
        listeners: spawn.listeners.into_iter().zip(listeners).collect(),
    });
    Ok((worker, channels.commands.into(), log))
}

/// Returns `true` in a grandchild, once the exit of its parent has had the master adopt it.
fn fork_twice(reports: &File) -> Result<bool> {
    if let Fork::Parent { child } = sys::fork()? {
        // This fails only if the application ignores SIGCHLD, and then there is nothing to reap.
        let _ = waitpid(child, None);
        return Ok(false);
    }
    let go_between = Pid::this();
    match sys::fork() {
        Ok(Fork::Child) => {}
        Ok(Fork::Parent { .. }) => sys::exit_now(0),
        Err(error) => {
            complain(reports, &format!("cannot fork: {error}"));
            sys::exit_now(1)
        }
    }
    while getppid() == go_between {
        std::thread::sleep(Duration::from_micros(50));
    }
    Ok(true)
}

/// Once a process has threads, each doubling of its table of descriptors waits for an RCU grace
/// period, which stalls the event loop for milliseconds. Before that it costs next to nothing.
fn grow_descriptor_table(any: &File) -> Result<()> {
    let highest = sys::descriptor_limit().min(DESCRIPTOR_TABLE).saturating_sub(1);
    Ok(close(fcntl(any, FcntlArg::F_DUPFD_CLOEXEC(highest as i32))?)?)
}
