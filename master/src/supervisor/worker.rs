//! The life of one worker: its reports, its deadlines and its exit.

use std::time::Duration;

use humantime::format_duration;
use serde::{Deserialize, Serialize};
use tine_shared::message::{Command, Deadline, Report, Restart, Summary};
use tine_shared::{Moment, count};

use super::{Action, Exit, Goal, KILL_MARGIN, Notice, Supervisor, WorkerId, WorkerName};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Worker {
    pub name: WorkerName,
    /// How many rows of the scoreboard it has.
    pub loops: usize,
    pub state: State,
    pub ready_at: Option<Moment>,
    /// Why it has asked for a successor, if it has.
    replace_for: Option<Restart>,
    /// Its generation's failures in a row when it was spawned.
    pub strikes: u32,
    /// Its heartbeat, and since when it has had that value.
    pub heartbeat: (u64, Moment),
    /// Whether it has been told to end its streams, to make room.
    pub is_hurried: bool,
    /// The last thing that it said was wrong.
    trouble: Option<String>,
    summary: Option<Summary>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum State {
    Starting {
        deadline: Moment,
    },
    Serving,
    /// Told to retire or to drain.
    Leaving {
        kill_at: Moment,
    },
    Killed,
}

impl Worker {
    pub fn new(name: WorkerName, loops: usize, strikes: u32, deadline: Moment) -> Self {
        Self {
            name,
            loops,
            state: State::Starting { deadline },
            ready_at: None,
            replace_for: None,
            strikes,
            heartbeat: (0, deadline),
            is_hurried: false,
            trouble: None,
            summary: None,
        }
    }

    pub fn wants_successor(&self) -> bool {
        self.replace_for.is_some()
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.state, State::Starting { .. })
    }

    pub fn is_serving(&self) -> bool {
        self.state == State::Serving
    }

    pub fn serves_in(&self, generation: u64) -> bool {
        self.is_serving() && self.name.generation == generation
    }

    /// Starting or serving.
    pub fn is_active(&self) -> bool {
        self.is_starting() || self.is_serving()
    }

    pub fn deadline(&self) -> Option<Moment> {
        match self.state {
            State::Starting { deadline } | State::Leaving { kill_at: deadline } => Some(deadline),
            State::Serving | State::Killed => None,
        }
    }

    pub fn state_label(&self, server_drains: bool) -> &'static str {
        match self.state {
            State::Starting { .. } => "starting",
            State::Serving => "serving",
            State::Leaving { .. } if server_drains => "draining",
            State::Leaving { .. } => "retiring",
            State::Killed => "killed",
        }
    }

    fn uptime(&self, now: Moment) -> Duration {
        self.ready_at.map_or(Duration::ZERO, |ready_at| now - ready_at)
    }

    /// Adds what the worker itself said to a sentence about it.
    fn explain(&self, what: &str) -> String {
        self.trouble
            .as_ref()
            .map_or_else(|| what.to_owned(), |trouble| format!("{what}: {trouble}"))
    }
}

impl Supervisor {
    pub(super) fn on_report(&mut self, id: WorkerId, report: Report) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        match report {
            Report::Adopted { pid } => worker.name.pid = Some(pid),
            Report::Trouble { cause } => worker.trouble = Some(cause),
            Report::Ready => {
                worker.trouble = None;
                worker.ready_at.get_or_insert(self.now);
                if worker.is_starting() {
                    worker.state = State::Serving;
                    worker.heartbeat.1 = self.now;
                    let name = worker.name;
                    self.welcome(id, name);
                }
            }
            Report::Replace { reason, cause } => self.on_replace_request(id, reason, cause),
            Report::Unfit { cause } if worker.is_starting() => {
                let name = worker.name;
                self.on_failure(name.generation, format!("{name} failed its smoke test: {cause}"));
            }
            Report::Pong => _ = self.pinged.remove(&id),
            Report::Given { until, count } => self.on_given(until, count),
            Report::Sampled => _ = self.sampling.remove(&id),
            Report::Tried { misfit } => self.on_tried(id, misfit),
            Report::Drained(summary) => worker.summary = Some(summary),
            Report::Unfit { .. } => {}
        }
    }

    /// A failure counts even in a worker that has reached a limit before.
    fn on_replace_request(&mut self, id: WorkerId, reason: Restart, cause: String) {
        let Some(worker) = self.workers.get_mut(&id).filter(|worker| worker.is_active()) else {
            return;
        };
        let earlier = worker.replace_for;
        if earlier.is_some_and(|earlier| earlier.is_failure() || !reason.is_failure()) {
            return;
        }
        worker.replace_for = Some(reason);
        let (name, strikes, uptime) = (worker.name, worker.strikes, worker.uptime(self.now));
        if earlier.is_none() {
            self.announce(Notice::Restarted(reason));
        }
        if reason.is_failure() {
            self.on_failure(name.generation, format!("{name} will be replaced: {cause}"));
        } else {
            self.announce(Notice::WorkerWantsSuccessor { worker: name, cause });
        }
        // A limit below what a fresh worker needs would have them forked without pause.
        if reason.is_failure() || reason == Restart::MaxMemory {
            self.strike(name.generation, strikes, uptime);
        }
    }

    /// Tells a worker that has become ready what it missed.
    fn welcome(&mut self, id: WorkerId, name: WorkerName) {
        self.announce(Notice::WorkerReady(name));
        if name.generation == self.current && !self.is_refilling() {
            self.actions.push(Action::Tell(id, Command::Promote));
        }
        if let Goal::LameDuck { .. } = self.goal {
            self.actions.push(Action::Tell(id, Command::LameDuck));
        }
    }

    pub(super) fn on_worker_exit(&mut self, id: WorkerId, exit: Option<Exit>) {
        let Some(worker) = self.workers.get(&id) else { return };
        let how = match exit {
            None => "was not forked".to_owned(),
            Some(Exit { status, requests: 0, connections: 0 }) => format!("ended with {status}"),
            Some(Exit { status, requests, connections }) => {
                format!(
                    "ended with {status}, cutting {} and {}",
                    count(requests, "request"),
                    count(connections, "connection")
                )
            }
        };
        match worker.state {
            State::Starting { .. } => {
                self.write_off(id, Restart::Crash, &format!("{how} before it was ready"))
            }
            State::Serving => self.write_off(id, Restart::Crash, &how),
            State::Leaving { .. } | State::Killed => {
                self.on_departure(id, &how, exit.unwrap_or_default())
            }
        }
        self.workers.remove(&id);
        self.sampling.remove(&id);
        self.pinged.remove(&id);
    }

    /// A worker has gone that was told to leave, or was killed.
    fn on_departure(&mut self, id: WorkerId, how: &str, exit: Exit) {
        let worker = &self.workers[&id];
        let name = worker.name;
        let (outcome, summary) = match &worker.summary {
            Some(summary) => (format!("exited: {summary}"), summary.clone()),
            None if worker.ready_at.is_none() => (how.to_owned(), Summary::default()),
            None => {
                let failure =
                    format!("{name} ended with {} before its cleanup was done", exit.status);
                let summary = Summary {
                    cut_requests: exit.requests,
                    cut_connections: exit.connections,
                    failures: vec![failure],
                    ..Summary::default()
                };
                (worker.explain(how), summary)
            }
        };
        self.announce(Notice::WorkerLeft { worker: name, outcome, clean: summary.is_clean() });
        self.add_to_stop_summary(summary);
    }

    /// Accounts for a worker that failed, after which nothing more is expected of it.
    fn write_off(&mut self, id: WorkerId, reason: Restart, what: &str) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        worker.state = State::Killed;
        let (name, strikes, uptime) = (worker.name, worker.strikes, worker.uptime(self.now));
        let mut cause = format!("{name} {}", worker.explain(what));
        let has_failed_set_up = worker.ready_at.is_none() && worker.trouble.is_some();
        if has_failed_set_up && self.goal == Goal::Serve && self.count(Worker::is_serving) > 0 {
            cause += " (if it needs what the old worker still holds, such as an embedded database, set exclusive)";
        }
        self.announce(Notice::Restarted(reason));
        self.on_failure(name.generation, cause);
        self.strike(name.generation, strikes, uptime);
    }

    /// Kills a worker that has run out of time, for the reason `why`.
    pub(super) fn kill(&mut self, id: WorkerId, reason: Restart, why: &str) {
        let Some(worker) = self.workers.get(&id) else { return };
        let (name, state, what) = (worker.name, worker.state, format!("was killed: {why}"));
        match state {
            State::Killed => return,
            State::Starting { .. } | State::Serving => self.write_off(id, reason, &what),
            State::Leaving { .. } => {
                self.announce(Notice::Failure { cause: format!("{name} {what}") });
                self.workers.entry(id).and_modify(|worker| worker.state = State::Killed);
            }
        }
        self.actions.push(Action::Kill(id));
        if name.pid.is_none() {
            // The template has sat on the request all this time.
            self.kill_template(name.generation);
        }
    }

    pub(super) fn enforce_worker_deadlines(&mut self) {
        for id in
            self.select(|worker| worker.deadline().is_some_and(|deadline| deadline <= self.now))
        {
            let worker = &self.workers[&id];
            // An earlier kill in this loop may have rolled its generation back, with a new deadline.
            let why = match worker.state {
                State::Starting { deadline } if deadline <= self.now => {
                    let timeout = self.generations[&worker.name.generation].plan.start_timeout;
                    format!(
                        "it timed out, not ready within {} (see --start-timeout)",
                        format_duration(timeout)
                    )
                }
                State::Leaving { kill_at } if kill_at <= self.now => {
                    "its deadline passed".to_owned()
                }
                State::Starting { .. } | State::Leaving { .. } | State::Serving | State::Killed => {
                    continue;
                }
            };
            self.kill(id, Restart::Crash, &why);
        }
    }

    /// Tells a worker to finish within `timeout`, as `command` says how, and to exit.
    pub(super) fn dismiss(
        &mut self,
        id: WorkerId,
        command: fn(Deadline) -> Command,
        timeout: Duration,
    ) {
        let cleanup = self.plan().cleanup_timeout;
        let deadline = Deadline { cut_at: self.now + timeout, cleanup };
        let kill_at = deadline.cut_at + cleanup + KILL_MARGIN;
        let Some(worker) = self.workers.get_mut(&id) else { return };
        worker.state = match worker.state {
            State::Starting { .. } | State::Serving => State::Leaving { kill_at },
            State::Leaving { kill_at: earlier } => State::Leaving { kill_at: kill_at.min(earlier) },
            State::Killed => return,
        };
        self.actions.push(Action::Tell(id, command(deadline)));
    }
}
