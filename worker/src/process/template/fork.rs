//! From a spawn request to a running worker that is the master's child.

use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, close, getppid, setpgid};
use tine_shared::message::{Descriptor, FromTemplate, Report, Spawn, Start, ToTemplate};
use tine_shared::scoreboard::Scoreboard;
use tine_shared::settings::Settings;
use tine_shared::sys::{self, Fork, Shareable};
use tine_shared::{journal, lines, log_file, title};

use super::{Engine, Template, next_message};
use crate::cluster::Cluster;
use crate::process::lifecycle;
use crate::process::worker::{Place, Supply};
use crate::{Result, Worker, lock};

/// The size that a worker's table of descriptors starts with.
const DESCRIPTOR_TABLE: u64 = 16_384;

/// The descriptors of a spawn request.
struct Inheritance(Vec<(Descriptor, OwnedFd)>);

impl Inheritance {
    fn take<T: From<OwnedFd>>(&mut self, wanted: &Descriptor) -> Result<T> {
        let position = self.0.iter().position(|(purpose, _)| purpose == wanted);
        Ok(self
            .0
            .remove(
                position.ok_or_else(|| format!("the master sent no descriptor for {wanted:?}"))?,
            )
            .1
            .into())
    }

    /// Maps a file that an older master does not have.
    fn map<T: Shareable>(&mut self, wanted: &Descriptor) -> Result<Option<&'static T>> {
        Ok(self.take(wanted).ok().as_ref().map(sys::map_shared).transpose()?)
    }
}

/// A request, in the process that was forked for it.
pub(super) struct Newborn {
    spawn: Spawn,
    inheritance: Inheritance,
    reports: File,
}

impl Template {
    /// Forks a worker for each request. In the template it returns only with an error.
    pub(super) fn fork_workers(&self) -> Result<Newborn> {
        // Or each worker would write what is buffered once more.
        let _ = std::io::stdout().flush();
        self.send(&FromTemplate::Ready)?;
        loop {
            let (ToTemplate::Spawn(spawn), descriptors) = next_message(&self.socket)? else {
                continue;
            };
            if spawn.descriptors.len() != descriptors.len() {
                return Err("it is out of descriptors".into());
            }
            let mut inheritance =
                Inheritance(spawn.descriptors.iter().cloned().zip(descriptors).collect());
            let reports = inheritance.take(&Descriptor::Reports)?;
            match fork_twice(&reports) {
                Ok(true) => return Ok(Newborn { spawn, inheritance, reports }),
                Ok(false) => {}
                Err(error) => complain(&reports, &format!("cannot fork: {error}")),
            }
        }
    }
}

impl Newborn {
    /// Lives the life of a worker.
    pub fn run(self, start: &Start, settings: Settings, engine: Engine) -> ! {
        let Err(error) = (self.reports.try_clone().map_err(Into::into)).and_then(|reports| {
            let (worker, commands, log) =
                set_up(start, &self.spawn, self.inheritance, reports, settings)?;
            lifecycle::run(worker, commands, log, engine)
        });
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
    spawn: &Spawn,
    mut inheritance: Inheritance,
    reports: File,
    settings: Settings,
) -> Result<(Worker, File, Option<OwnedFd>)> {
    if getppid() != Pid::from_raw(start.master) {
        return Err("the master is gone".into());
    }
    setpgid(Pid::this(), Pid::this())?;
    lines::send(&reports, &Report::Adopted { pid: Pid::this().as_raw() })?;
    title::set_worker(&start.program, start.generation, spawn.index);
    journal::set_identity("worker", start.generation);
    grow_descriptor_table(&reports)?;

    let scoreboard: &Scoreboard = sys::map_shared(&inheritance.take(&Descriptor::Scoreboard)?)?;
    let row =
        scoreboard.rows.get(spawn.row).ok_or("the master named a row outside the scoreboard")?;
    let log = inheritance.take(&Descriptor::Log).ok();
    log.as_ref().map(log_file::follow).transpose()?;
    journal::become_worker();
    journal::count_losses_in(&row.lost_log_lines);
    let Spawn { index, is_smoke_tested, .. } = *spawn;
    let place = Place {
        generation: start.generation,
        index,
        scoreboard,
        row,
        bulletin: inheritance.map(&Descriptor::Bulletin)?,
        series: inheritance.map(&Descriptor::Series)?,
        in_flight: inheritance.map(&Descriptor::InFlight)?,
        is_smoke_tested,
    };
    let cluster = Cluster::new(
        inheritance.take(&Descriptor::Commons)?,
        inheritance.take(&Descriptor::Publisher)?,
        inheritance.map(&Descriptor::Evictions)?,
        inheritance.map(&Descriptor::Numbering)?,
    )?;
    let worker = Worker::new(settings, place, reports, cluster)?;
    worker.clear_gauges();
    let commands = inheritance.take(&Descriptor::Commands)?;
    *lock(&worker.0.supply) = Some(Supply {
        queue_sender: inheritance.take(&Descriptor::QueueSender)?,
        queue_receiver: inheritance.take(&Descriptor::QueueReceiver)?,
        broadcast_bell: inheritance.take(&Descriptor::BroadcastBell)?,
        samples: inheritance.take(&Descriptor::Samples)?,
        listeners: (inheritance.0.into_iter())
            .filter_map(|(purpose, socket)| match purpose {
                Descriptor::Listener(info) => Some((info, socket.into())),
                _ => None,
            })
            .collect(),
    });
    Ok((worker, commands, log))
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
    let highest = getrlimit(Resource::RLIMIT_NOFILE)?.0.min(DESCRIPTOR_TABLE) - 1;
    Ok(close(fcntl(any, FcntlArg::F_DUPFD_CLOEXEC(highest as i32))?)?)
}
