//! Serving the requests of `ctl`.

use std::collections::BTreeMap;

use tine_shared::in_flight::Listed;
use tine_shared::settings::WORKER_LIMIT;
use tine_shared::{Moment, count};

use super::Shell;
use super::releases::HASH_CHECK;
use crate::control::{
    Awaited, FleetStatus, LastReload, ReloadStatus, Request, RequestStatus, Status, StoreStatus,
    WorkerStatus,
};
use crate::history::Outcome;
use crate::supervisor::{Event, ReloadKind, Scale, StopSignal, UpgradeKind};

/// `ctl requests` shows only so many of the oldest.
const REQUESTS_LIMIT: usize = 3000;

impl Shell {
    pub(super) fn serve_operator(&mut self, client: usize) {
        let Some(request) = self.control.serve(client) else { return };
        self.follow_disk();
        let reload = |kind| (Awaited::NextReload(kind), Event::Reload(kind));
        let (awaited, event) = match request {
            Request::Status => {
                self.look_at_disk();
                return self.control.owe_status(client);
            }
            Request::Requests => {
                let requests = self.requests();
                return self.control.send_requests(client, requests);
            }
            Request::Stop => (Awaited::Stop, Event::Stop(StopSignal::Term)),
            Request::Reload => reload(ReloadKind::Plain),
            Request::ForcedReload => reload(ReloadKind::Forced),
            Request::Canary { is_forced: false } => reload(ReloadKind::Canary),
            Request::Canary { is_forced: true } => reload(ReloadKind::ForcedCanary),
            Request::Promote | Request::ForcedPromote => {
                // Its objection goes by the latest figures.
                self.read_responses();
                self.dispatch(Event::Tick);
                (
                    Awaited::Reload,
                    Event::Promote { is_forced: matches!(request, Request::ForcedPromote) },
                )
            }
            Request::Rollback => (Awaited::Rollback, Event::Rollback),
            Request::Upgrade => (Awaited::Upgrade, Event::Upgrade(UpgradeKind::Upgrade)),
            Request::Restart => {
                self.deploys.for_restart = None;
                (Awaited::Upgrade, Event::Upgrade(UpgradeKind::Restart))
            }
            Request::Deploy { binary, kind } => match self.accept_deploy(&binary, kind) {
                Ok(accepted) => accepted,
                Err(cause) => return self.control.refuse(client, &cause),
            },
            Request::Binary => {
                if let Some(running) = self.releases.get(&self.supervisor.generation()) {
                    self.control.send_binary(client, running.descriptor());
                }
                return;
            }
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
                    "the running master does not know this command (ctl upgrade gives it the new code)",
                );
            }
        };
        if let Some(objection) = self.supervisor.objection(&event) {
            return self.control.refuse(client, objection);
        }
        self.control.wait(client, awaited);
        self.dispatch(event);
    }

    /// Sends the answers that name binaries, once those have been hashed. Says when to be called again.
    pub(super) fn answer_operators(&mut self, now: Moment) -> Option<Moment> {
        if !self.control.owes_answers() {
            return None;
        }
        if self.is_hashing() {
            return Some(now + HASH_CHECK);
        }
        let status = self.status();
        let serving =
            (self.running().is_some() && !self.supervisor.is_stopping()).then(|| status.serving());
        self.control.deliver(Some(status), serving);
        None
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

    fn requests(&self) -> Vec<RequestStatus> {
        let names: BTreeMap<_, _> =
            self.supervisor.workers().map(|(id, name, _)| (id.0, name)).collect();
        let (listed, now) = (self.region.in_flight.list(|_| true), Moment::now());
        let describe = |request: &Listed| {
            let name = names.get(&request.row)?;
            Some(RequestStatus {
                pid: name.pid?,
                generation: name.generation,
                method: request.method.to_string(),
                route: request.route(&self.region.series),
                seconds: (now - request.since).as_millis() as f64 / 1e3,
                state: request.activity.label().to_owned(),
            })
        };
        listed.iter().filter_map(describe).take(REQUESTS_LIMIT).collect()
    }

    pub(super) fn status(&mut self) -> Status {
        self.collect_all_counts();
        self.follow_disk();
        let now = Moment::now();
        let generation = self.supervisor.generation();
        let mut workers: Vec<_> = (self.supervisor.workers())
            .filter_map(|(id, name, state)| {
                let worker = self.workers.get(&id)?;
                Some(WorkerStatus {
                    pid: name.pid?,
                    generation: name.generation,
                    index: name.index,
                    state: state.to_owned(),
                    connections: worker.sum(|row| row.connections.get()),
                    active_requests: worker.sum(|row| row.active_requests.get()),
                    requests: worker.requests(),
                    memory_bytes: worker.sum(|row| row.memory.get()),
                    queued_requests: Some(worker.sum(|row| row.queued.get())),
                })
            })
            .collect();
        workers.sort_by_key(|worker| (worker.generation, worker.index));
        Status {
            pid: std::process::id(),
            state: self.supervisor.state().label().to_owned(),
            generation,
            uptime_seconds: self.region.scoreboard.header.uptime(now).as_secs(),
            listeners: self.sockets.locations(),
            listener_names: self.sockets.names(&self.supervisor.plan().bindings),
            binary: self.launch.binary.display().to_string(),
            binary_changed: self.is_disk_unused(),
            running: self
                .running()
                .map(|release| release.binary.path.to_string_lossy().into_owned().into())
                .unwrap_or_default(),
            disk: self.disk_state(),
            binary_rejected: self.supervisor.is_rejected_binary(self.launch.placement()),
            verdict: self.supervisor.standing().map(|standing| standing.label().to_owned()),
            master: (&self.own.build).into(),
            master_is_older: self
                .running()
                .is_some_and(|release| self.own.is_older_than(&release.binary)),
            generations: self.generation_statuses(),
            reloads: (self.history.iter())
                .map(|reload| ReloadStatus {
                    generation: reload.generation,
                    build: (&reload.build).into(),
                    outcome: reload.outcome.label().to_owned(),
                    seconds_ago: (now - reload.ended).as_secs(),
                    message: reload.message.clone(),
                })
                .collect(),
            last_reload: self.history.iter().next_back().map(|reload| LastReload {
                succeeded: reload.outcome != Outcome::Failure,
                seconds_ago: (now - reload.ended).as_secs(),
                message: reload.message.clone(),
            }),
            waiting_for: self.supervisor.hold_up().map(|notice| self.describe(&notice)),
            workers,
            fleet: self.fleet_status(),
            store: self.store_status(),
        }
    }

    fn store_status(&self) -> Option<StoreStatus> {
        let cells = &self.region.scoreboard.header.store;
        let (entries, used_bytes) = (cells.entries.get(), cells.used.get());
        let size_bytes = Some(cells.size.get()).filter(|&size| size > 0)?;
        Some(StoreStatus { entries, used_bytes, size_bytes })
    }

    fn fleet_status(&self) -> Option<FleetStatus> {
        let (fleet, cells) =
            (self.supervisor.plan().fleet.as_ref()?, &self.region.scoreboard.header.fleet);
        Some(FleetStatus {
            name: fleet.name.clone(),
            redis: fleet.url.to_string(),
            is_up: cells.is_up.get() != 0,
            failure: self.broadcaster.member.as_ref()?.failure().map(str::to_owned),
            queued_bytes: cells.queued.get(),
            gaps: cells.gaps.get(),
        })
    }
}
