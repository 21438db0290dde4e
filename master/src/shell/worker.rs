//! Worker processes: asking a template for one, and its two pipes.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::process::ExitStatus;
use std::time::Duration;

use mio::Registry;
use mio::unix::pipe;
use nix::errno::Errno;
use serde::{Deserialize, Serialize};
use tine_shared::lines::{self, LineReader};
use tine_shared::message::{Channels, Command, LINE_LIMIT, Report, Spawn, ToTemplate};
use tine_shared::scoreboard::{QUEUE_SOURCE, Row, Stage};
use tine_shared::{Moment, Region, in_flight, note, packet};

use super::{READ_BUDGET, Shell, Source, children};
use crate::inherited::Kept;
use crate::supervisor::{Event, Exit, Load, LoopId, WorkerId};
use crate::traffic::Counts;

const SPAWN_RETRY: Duration = Duration::from_millis(5);

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Worker {
    /// Known once the worker has reported it.
    pub pid: Option<i32>,
    loops: usize,
    #[serde(skip)]
    rows: &'static [Row],
    /// What its rows had counted before it.
    earlier_requests: u64,
    pub generation: u64,
    /// Its rows at the last look.
    counted: Counts,
    /// Their heartbeats when all had last been seen to change.
    beats: Vec<u64>,
    commands: Kept<pipe::Sender>,
    reports: LineReader<Kept<pipe::Receiver>>,
    /// Until the template's socket has room for it.
    #[serde(skip)]
    request: Option<SpawnRequest>,
    is_doomed: bool,
}

#[derive(Debug)]
struct SpawnRequest {
    spawn: Spawn,
    commands: OwnedFd,
    reports: OwnedFd,
}

impl Worker {
    /// Looks at its rows, and has the loop woken for its reports.
    pub fn watch(
        &mut self,
        id: WorkerId,
        region: &'static Region,
        registry: &Registry,
    ) -> io::Result<()> {
        self.rows = &region.scoreboard.rows[id.0..][..self.loops];
        Source::Worker(id).watch(registry, self.reports.stream())
    }

    /// Adds up one number over its rows.
    pub fn sum(&self, number: impl Fn(&Row) -> u64) -> u64 {
        self.rows.iter().map(number).fold(0, u64::wrapping_add)
    }

    pub fn requests(&self) -> u64 {
        self.sum(Row::requests).wrapping_sub(self.earlier_requests)
    }

    pub fn loads(&self, worker: WorkerId) -> impl Iterator<Item = (LoopId, Load)> {
        self.rows.iter().enumerate().map(move |(number, row)| {
            let requests = row.requests().saturating_sub(row.checks.get());
            // A canary that has had its share also leaves the listeners to others, but says when it is owed more.
            let is_full = row.sources.get() & !(1 << QUEUE_SOURCE) == 0 && row.owed_at.get() == 0;
            (
                LoopId { worker, number },
                Load { connections: row.connections.get(), requests, is_full },
            )
        })
    }

    /// A number that changes for as long as each of its event loops turns. `None` once they need not.
    pub fn heartbeat(&mut self) -> Option<u64> {
        let beats: Vec<_> = self.rows.iter().map(|row| row.heartbeat.get()).collect();
        if beats.iter().zip(&self.beats).all(|(now, before)| now != before) {
            self.beats = beats;
        }
        self.beats.first().copied().filter(|_| self.rows[0].stage() != Some(Stage::Cleanup))
    }

    /// Its generation, and what its rows have counted since the last call.
    pub fn take_counts(&mut self) -> (u64, Counts) {
        let earlier = std::mem::replace(&mut self.counted, Counts::of(self.rows));
        (self.generation, self.counted.minus(earlier))
    }

    pub fn tell(&self, command: Command) {
        // A worker that reads no commands has its deadline enforced by SIGKILL.
        let _ = lines::send(&self.commands.0, &command);
    }

    /// Kills the worker, now or as soon as it has a pid.
    pub fn kill(&mut self) {
        self.is_doomed = true;
        if let Some(pid) = self.pid {
            children::kill(pid);
        }
    }
}

impl Shell {
    pub(super) fn spawn_worker(&mut self, id: WorkerId, generation: u64, spawn: Spawn) {
        match self.make_pipes(id, generation, spawn) {
            Ok(worker) => {
                worker.rows[0].set_stage(Stage::Starting);
                let rows_used = &self.region.scoreboard.header.rows_used;
                rows_used.set(rows_used.get().max((id.0 + worker.rows.len()) as u64));
                self.workers.insert(id, worker);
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

    fn make_pipes(&self, id: WorkerId, generation: u64, spawn: Spawn) -> io::Result<Worker> {
        let rows = &self.region.scoreboard.rows[spawn.rows.clone()];
        let (commands, their_commands) = pipe::new()?;
        let (their_reports, reports) = pipe::new()?;
        their_reports.set_nonblocking(false)?;
        Source::Worker(id).watch(self.poll.registry(), &reports)?;
        Ok(Worker {
            pid: None,
            loops: rows.len(),
            rows,
            earlier_requests: Counts::of(rows).responses,
            generation,
            counted: Counts::of(rows),
            beats: Vec::new(),
            commands: Kept(commands),
            reports: LineReader::new(Kept(reports), LINE_LIMIT),
            request: Some(SpawnRequest {
                spawn,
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
        for worker in self.workers.values_mut() {
            let Some(request) = worker.request.take() else { continue };
            let Some(template) = self.templates.get(&worker.generation) else { continue };
            let channels = Channels {
                commands: request.commands.as_fd(),
                reports: request.reports.as_fd(),
                region: self.files.region.as_fd(),
                samples: self.files.samples.as_fd(),
                log: self.log.receiver.as_fd(),
                publisher: self.broadcaster.ends.publisher.as_fd(),
                bell: self.broadcaster.ends.bell.as_fd(),
                parking: self.sockets.parking(),
                store: self.files.store.each_ref().map(AsFd::as_fd),
                queue: self.sockets.queue(),
            };
            let (listeners, sockets) =
                self.sockets.for_worker(self.supervisor.bindings_of(worker.generation));
            let copies: Vec<_> = channels.in_order().chain(sockets).collect();
            let message = ToTemplate::Spawn(Spawn { listeners, ..request.spawn.clone() });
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
                Ok(Some(Report::Adopted { pid })) => self.on_adopted(id, pid),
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
    fn on_adopted(&mut self, id: WorkerId, pid: i32) {
        let is_known = self.worker_with(pid).is_some() || self.template_with(pid).is_some();
        if let Some(worker) = self.workers.get_mut(&id).filter(|worker| worker.pid.is_none())
            && !is_known
            && children::is_child(pid)
        {
            worker.pid = Some(pid);
            if worker.is_doomed {
                worker.kill();
            }
            self.dispatch(Event::WorkerReported(id, Report::Adopted { pid }));
        }
    }

    pub(super) fn bury_worker(&mut self, id: WorkerId, status: Option<ExitStatus>) {
        self.collect_counts([id]);
        let Some(worker) = self.workers.remove(&id) else { return };
        let cut = self.region.in_flight.list(|row| row == id.0);
        if let (Worker { pid: Some(pid), generation, .. }, [_, ..]) = (&worker, &cut[..]) {
            let requests = in_flight::describe(&cut, &self.region.series, Moment::now());
            note!(Error, "worker[{pid}] gen {generation} has ended in the middle of {requests}");
        }
        self.region.in_flight.vacate(id.0);
        // A worker that ends without a summary cannot say what it was in the middle of.
        let (requests, connections) =
            (worker.sum(|row| row.active_requests.get()), worker.sum(|row| row.connections.get()));
        worker.rows.iter().for_each(Row::vacate);
        self.dispatch(Event::WorkerExited(
            id,
            status.map(|status| Exit { status, requests, connections }),
        ));
    }
}
