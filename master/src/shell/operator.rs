//! Serving the requests of `ctl`.

use tine_shared::settings::WORKER_LIMIT;
use tine_shared::{Moment, count};

use super::Shell;
use crate::control::{Awaited, LastReload, Request, Status, WorkerStatus};
use crate::supervisor::{Event, Scale, StopSignal};

impl Shell {
    pub(super) fn serve_operator(&mut self, client: usize) {
        let Some(request) = self.control.serve(client) else { return };
        let (awaited, event) = match request {
            Request::Status => return self.control.send_status(client, self.status()),
            Request::Stop => (Awaited::Stop, Event::Stop(StopSignal::Term)),
            Request::Reload | Request::Scale { .. } if self.supervisor.is_stopping() => {
                return self.control.refuse(client, "the server is stopping");
            }
            Request::Reload => (Awaited::NextReload, Event::Reload),
            Request::Scale { workers: workers @ 1..=WORKER_LIMIT } => {
                (Awaited::Scale, Event::Scale(Scale::To(workers)))
            }
            Request::Scale { .. } => {
                return self.control.refuse(
                    client,
                    &format!("the number of workers must be from 1 to {WORKER_LIMIT}"),
                );
            }
            Request::Unknown => {
                return self.control.refuse(
                    client,
                    "the running master does not know this command (restart the server to use it)",
                );
            }
        };
        self.control.wait(client, awaited);
        self.dispatch(event);
    }

    pub(super) fn answer_scale_requests(&mut self) {
        if self.supervisor.is_settled() {
            self.control.finish(
                Awaited::Scale,
                true,
                &format!("serving with {}", count(self.supervisor.wanted(), "worker")),
            );
        }
    }

    pub(super) fn status(&self) -> Status {
        let now = Moment::now();
        let generation = self.supervisor.generation();
        let mut workers: Vec<_> = (self.supervisor.workers())
            .filter_map(|(id, name, state)| {
                let row = &self.scoreboard.rows[id.0];
                Some(WorkerStatus {
                    pid: name.pid?,
                    generation: name.generation,
                    index: name.index,
                    state: state.to_owned(),
                    connections: row.connections.get(),
                    active_requests: row.active_requests.get(),
                    requests: row.requests().wrapping_sub(self.workers.get(&id)?.earlier_requests),
                    memory_bytes: row.memory.get(),
                    queued_requests: row.queue_length(),
                })
            })
            .collect();
        workers.sort_by_key(|worker| (worker.generation, worker.index));
        Status {
            pid: std::process::id(),
            state: self.supervisor.state().to_owned(),
            generation,
            uptime_seconds: self.scoreboard.header.uptime(now).as_secs(),
            listeners: self.sockets.locations(),
            binary: self.launch.binary.display().to_string(),
            binary_changed: self
                .releases
                .get(&generation)
                .is_some_and(|release| !release.is_on_disk(&self.launch)),
            last_reload: (self.history.last_reload.clone()).map(|(at, succeeded, message)| {
                LastReload { succeeded, seconds_ago: (now - at).as_secs(), message }
            }),
            waiting_for: self.supervisor.hold_up().map(|notice| self.describe(&notice)),
            workers,
        }
    }
}
