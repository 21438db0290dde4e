//! Worker processes: asking a template for one, and its two pipes.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitStatus;
use std::time::Duration;

use mio::unix::pipe;
use nix::errno::Errno;
use nix::unistd::Pid;
use tine_shared::lines::{self, LineReader};
use tine_shared::message::{Command, Descriptor, LINE_LIMIT, Report, Spawn, ToTemplate};
use tine_shared::scoreboard::Stage;
use tine_shared::{Moment, packet};

use super::{READ_BUDGET, Shell, Source, children};
use crate::supervisor::{Event, Exit, WorkerId};

const SPAWN_RETRY: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub(super) struct Worker {
    /// Known once the worker has reported it.
    pub pid: Option<Pid>,
    /// What its row had counted before it.
    pub earlier_requests: u64,
    commands: pipe::Sender,
    reports: LineReader<pipe::Receiver>,
    /// Until the template's socket has room for it.
    request: Option<SpawnRequest>,
    is_doomed: bool,
}

#[derive(Debug)]
struct SpawnRequest {
    generation: u64,
    index: usize,
    commands: OwnedFd,
    reports: OwnedFd,
}

impl Worker {
    pub fn tell(&self, command: Command) {
        // A worker that reads no commands has its deadline enforced by SIGKILL.
        let _ = lines::send(&self.commands, &command);
    }

    /// Kills the worker, now or as soon as it has a pid.
    pub fn kill(&mut self) {
        self.is_doomed = true;
        self.pid.into_iter().for_each(children::kill);
    }
}

impl Shell {
    pub(super) fn spawn_worker(&mut self, id: WorkerId, generation: u64, index: usize) {
        match self.make_pipes(id, generation, index) {
            Ok(worker) => {
                self.workers.insert(id, worker);
                self.scoreboard.rows[id.0].set_stage(Stage::Starting);
                let rows_used = &self.scoreboard.header.rows_used;
                rows_used.set(rows_used.get().max(id.0 as u64 + 1));
            }
            Err(error) => self.events.extend([
                Event::WorkerReported(
                    id,
                    Report::Trouble { cause: format!("cannot create its pipes: {error}") },
                ),
                Event::WorkerExited(id, None),
            ]),
        }
    }

    fn make_pipes(&self, id: WorkerId, generation: u64, index: usize) -> io::Result<Worker> {
        let (commands, their_commands) = pipe::new()?;
        let (their_reports, reports) = pipe::new()?;
        their_reports.set_nonblocking(false)?;
        Source::Worker(id).watch(self.poll.registry(), &reports)?;
        Ok(Worker {
            pid: None,
            earlier_requests: self.scoreboard.rows[id.0].requests(),
            commands,
            reports: LineReader::new(reports, LINE_LIMIT),
            request: Some(SpawnRequest {
                generation,
                index,
                commands: their_commands.into(),
                reports: their_reports.into(),
            }),
            is_doomed: false,
        })
    }

    /// Sends the requests that wait, and says when to try again. A request that cannot be sent is
    /// dropped, which ends its report pipe like any other failed start.
    pub(super) fn send_spawn_requests(&mut self, now: Moment) -> Option<Moment> {
        let mut retry_at = None;
        for (id, worker) in &mut self.workers {
            let Some(request) = worker.request.take() else { continue };
            let Some(template) = self.templates.get(&request.generation) else { continue };
            let own = [
                (Descriptor::Commands, request.commands.as_fd()),
                (Descriptor::Reports, request.reports.as_fd()),
                (Descriptor::Scoreboard, self.scoreboard_file.as_fd()),
                (Descriptor::Samples, self.samples.as_fd()),
            ];
            let (descriptors, copies): (Vec<_>, Vec<_>) = own
                .into_iter()
                .chain(self.broadcaster.for_worker())
                .chain(self.sockets.for_worker())
                .unzip();
            let message = ToTemplate::Spawn(Spawn { index: request.index, row: id.0, descriptors });
            if let Err(error) = packet::send(&template.socket, &lines::encode(&message), &copies)
                && matches!(Errno::try_from(error), Ok(Errno::EAGAIN | Errno::ETOOMANYREFS))
            {
                worker.request = Some(request);
                retry_at = Some(now + SPAWN_RETRY);
            }
        }
        retry_at
    }

    pub(super) fn read_reports(&mut self, id: WorkerId) {
        // Each line that the reader has buffered is taken, or no event would come for it.
        for taken in 0.. {
            let Some(worker) = self.workers.get_mut(&id) else { return };
            if taken >= READ_BUDGET && !worker.reports.has_line() {
                return Source::Worker(id)
                    .watch_again(self.poll.registry(), worker.reports.stream());
            }
            match worker.reports.message() {
                Ok(Some(Report::Adopted { pid })) => self.on_adopted(id, Pid::from_raw(pid)),
                Ok(Some(report))
                    if worker.pid.is_some() || matches!(report, Report::Trouble { .. }) =>
                {
                    self.dispatch(Event::WorkerReported(id, report));
                }
                Ok(None) if worker.pid.is_none() => return self.bury_worker(id, None),
                Ok(None) => return,
                Err(error) if error.kind() != ErrorKind::InvalidData => return,
                Ok(Some(_)) | Err(_) => {}
            }
        }
    }

    /// Takes a worker's word for its pid only if that is a child, and not known as another.
    fn on_adopted(&mut self, id: WorkerId, pid: Pid) {
        let is_known = self.worker_with(pid).is_some() || self.template_with(pid).is_some();
        if let Some(worker) = self.workers.get_mut(&id).filter(|worker| worker.pid.is_none())
            && !is_known
            && children::is_child(pid)
        {
            worker.pid = Some(pid);
            if worker.is_doomed {
                worker.kill();
            }
            self.dispatch(Event::WorkerReported(id, Report::Adopted { pid: pid.as_raw() }));
        }
    }

    pub(super) fn bury_worker(&mut self, id: WorkerId, status: Option<ExitStatus>) {
        self.workers.remove(&id);
        let row = &self.scoreboard.rows[id.0];
        // A worker that ends without a summary cannot say what it was in the middle of.
        let (requests, connections) = (row.active_requests.get(), row.connections.get());
        row.vacate();
        self.dispatch(Event::WorkerExited(
            id,
            status.map(|status| Exit { status, requests, connections }),
        ));
    }
}
