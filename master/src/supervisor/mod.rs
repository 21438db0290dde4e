//! The master's decisions, as a state machine without a clock, a socket or a process.
//!
//! [`Supervisor::handle`] records what happened, and then reconciles what is wanted (N workers of
//! the current generation, or a stop) with what exists. Reload, rollback, scaling, recycling and
//! respawning all come down to a change in what is wanted.

mod answers;
mod binaries;
mod error_watch;
mod event;
mod exclusive;
mod generation;
mod hook;
mod judge;
mod notice;
mod orders;
mod parking;
mod reload;
mod rollback;
mod spreading;
mod stop;
#[cfg(test)]
mod tests;
mod transfer;
mod trial;
mod upgrade;
mod watchdog;
mod worker;
mod workforce;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

pub use answers::{Responses, Share};
use error_watch::ErrorWatch;
pub use error_watch::Standing;
pub use event::{Action, Event, Exit, ReloadKind, Scale, StopSignal, WorkerId};
use generation::Generation;
pub use notice::{Aftermath, Notice, WorkerName};
pub use orders::CANARY_IS_IN_THE_WAY;
use parking::Parking;
pub use parking::Purpose;
use reload::Reload;
use rollback::Rollback;
use serde::{Deserialize, Serialize};
use spreading::Spreading;
pub use spreading::{Load, Loads};
use tine_shared::Moment;
use tine_shared::message::{Binding, Command, Plan, Summary};
use tine_shared::settings::WORKER_LIMIT;
pub use transfer::LoopId;
use transfer::Transfer;
use upgrade::Upgrade;
pub use upgrade::UpgradeKind;
use worker::Worker;

use crate::identity::Placement;

/// How long after the end of its cleanup a worker gets SIGKILL.
const KILL_MARGIN: Duration = Duration::from_millis(500);

/// What the server as a whole is working toward.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Goal {
    /// The first workers are not all ready. Any failure ends the server.
    #[default]
    Start,
    Serve,
    LameDuck {
        until: Moment,
    },
    Drain {
        report_at: Moment,
        give_up_at: Moment,
    },
    Exited,
}

/// What the server is doing, as others see it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ServerState {
    Starting,
    Serving,
    Reloading,
    Canary,
    Restarting,
    LameDuck,
    Draining,
}

impl ServerState {
    /// Its name in the status.
    pub fn label(self) -> &'static str {
        ["starting", "serving", "reloading", "canary", "restarting", "lame_duck", "draining"]
            [self as usize]
    }
}

/// The state of the whole server. It is serialized only at rest, when what is skipped is of no account.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Supervisor {
    now: Moment,
    goal: Goal,
    generations: BTreeMap<u64, Generation>,
    /// The generation whose workers are wanted.
    current: u64,
    /// For `ctl rollback`: the last one that was another release, or else any earlier one.
    previous: Option<u64>,
    newest: u64,
    workers: BTreeMap<WorkerId, Worker>,
    #[serde(skip)]
    reload: Option<Reload>,
    /// It follows a reload that has failed, and the next one waits for it.
    #[serde(skip)]
    rollback: Option<Rollback>,
    /// The workers that have yet to answer the last pings, and the last request for samples.
    pinged: BTreeSet<WorkerId>,
    sampling: BTreeSet<WorkerId>,
    /// Requests of one kind merge, so it has six at most.
    requested: VecDeque<ReloadKind>,
    /// Binaries that have been rolled back.
    rejected: Vec<Placement>,
    #[serde(skip)]
    upgrade: Option<(UpgradeKind, Upgrade)>,
    #[serde(skip)]
    parking: Option<Parking>,
    /// Set while errors can roll a release back.
    error_watch: Option<ErrorWatch>,
    #[serde(skip)]
    spreading: Spreading,
    #[serde(skip)]
    transfer: Option<Transfer>,
    /// While replacements are held up: when to say so again.
    remind_at: Option<Moment>,
    interrupted: bool,
    /// What the stop has finished and cut so far.
    stop_summary: Summary,
    next_heartbeat_check: Moment,
    #[serde(skip)]
    actions: Vec<Action>,
}

impl Supervisor {
    /// A server that is about to start its first generation. Follow with [`Event::Tick`].
    pub fn new(plan: Plan, now: Moment) -> Self {
        let generations = BTreeMap::from([(1, Generation::new(plan.workers, plan))]);
        Self {
            now,
            generations,
            current: 1,
            newest: 1,
            next_heartbeat_check: now,
            ..Self::default()
        }
    }

    /// Takes in what happened, and returns what to do about it, in order.
    pub fn handle(&mut self, event: Event, now: Moment) -> Vec<Action> {
        self.excuse_pause(now);
        self.now = now;
        match event {
            Event::Tick => {}
            Event::Stop(signal) => self.on_stop_signal(signal),
            Event::Reload(kind) => self.on_reload_request(kind),
            Event::Promote { .. } => self.on_promote(),
            Event::Rollback => self.on_rollback_request(),
            Event::Scale(scale) => self.on_scale(scale),
            Event::Upgrade(kind) => self.on_upgrade_request(kind),
            Event::Leave => self.on_leave_request(),
            Event::RequestsFinished => self.on_requests_finished(),
            Event::ShellAtRest => self.on_shell_at_rest(),
            Event::UpgradeTried(binary) => self.on_upgrade_tried(binary),
            Event::UpgradeFailed(cause) => self.refuse_upgrade(cause),
            Event::OnDisk(binary) => self.on_disk(binary),
            Event::TemplatePlanned(generation, plan) => self.on_plan(generation, *plan),
            Event::HookBegan(generation) => self.on_hook_began(generation),
            Event::HookEnded(generation) => self.on_hook_ended(generation),
            Event::TemplateReady(generation) => self.on_template_ready(generation),
            Event::TemplateExited(generation, cause) => self.on_template_exit(generation, &cause),
            Event::WorkerReported(id, report) => self.on_report(id, report),
            Event::WorkerExited(id, exit) => self.on_worker_exit(id, exit),
            Event::Heartbeats(beats) => self.on_heartbeats(&beats),
            Event::Responses(answered) => self.on_responses(answered),
            Event::Loads(loads) => self.on_loads(loads),
            Event::QueueEmpty => {
                self.end_transfer_if_sent();
                self.on_queue_empty();
            }
        }
        self.reconcile();
        std::mem::take(&mut self.actions)
    }

    /// When to send [`Event::Tick`], if nothing else happens before.
    pub fn next_deadline(&self) -> Moment {
        let of_goal = match self.goal {
            Goal::Start | Goal::Serve | Goal::Exited => None,
            Goal::LameDuck { until } => Some(until),
            Goal::Drain { report_at, give_up_at } => Some(report_at.min(give_up_at)),
        };
        (self.generations.values().flat_map(Generation::deadlines))
            .chain(self.workers.values().filter_map(Worker::deadline))
            .chain(self.reload.iter().flat_map(Reload::deadlines))
            .chain(self.rollback.as_ref().map(|rollback| rollback.until))
            .chain(self.error_watch.as_ref().map(ErrorWatch::next_look))
            .chain(self.transfer.iter().flat_map(Transfer::deadlines))
            .chain(self.parking.as_ref().and_then(Parking::deadline))
            .chain(self.spreading.look_at)
            .chain(self.remind_at)
            .chain(of_goal)
            .filter(|&deadline| deadline > self.now)
            .fold(self.next_heartbeat_check, Moment::min)
    }

    fn reconcile(&mut self) {
        self.enforce_template_deadlines();
        self.enforce_worker_deadlines();
        self.enforce_trial_deadline();
        self.enforce_sample_deadline();
        let has_read_heartbeats = self.schedule_heartbeat_check();
        self.advance_transfer();
        self.advance_parking();
        if self.goal == Goal::Start && self.is_settled() && self.parking.is_none() {
            self.goal = Goal::Serve;
            self.announce(Notice::Ready { workers: self.wanted() });
        }
        self.advance_stop();
        if !self.is_draining() {
            // Each can unblock the other: a roll ends by a retirement, and probation allows one.
            self.advance_reload();
            self.keep_workforce();
            self.advance_reload();
            // The second pass may have begun a rollback.
            if self.rollback.is_some() {
                self.keep_workforce();
                self.advance_reload();
            }
            self.advance_parking();
        }
        self.schedule_look();
        self.schedule_load_check(has_read_heartbeats);
        self.report_hold_up();
        self.keep_templates();
        self.cut_late_hooks();
        self.exit_when_done();
    }

    fn on_scale(&mut self, scale: Scale) {
        let count = match scale {
            Scale::To(count) => count,
            Scale::Up => self.wanted() + 1,
            Scale::Down => self.wanted() - 1,
        };
        let workers = count.clamp(1, WORKER_LIMIT);
        for generation in self.generations.values_mut() {
            generation.workers = if generation.plan.exclusive { 1 } else { workers };
        }
        self.announce(Notice::Scaled { workers: self.wanted() });
    }

    /// Something of `generation` broke. That ends a first start or a reload; later, it is tried again.
    fn on_failure(&mut self, generation: u64, cause: String) {
        if self.goal == Goal::Start {
            self.fail_start(cause);
        } else if self.reload.as_ref().is_some_and(|reload| reload.to == generation) {
            self.roll_back(cause);
        } else {
            self.announce(Notice::Failure { cause });
        }
    }

    fn announce(&mut self, notice: Notice) {
        if let Some(cause) = upgrade::obstacle(&notice) {
            self.refuse_upgrade(cause);
        }
        self.actions.push(Action::Announce(notice));
    }

    fn is_draining(&self) -> bool {
        matches!(self.goal, Goal::Drain { .. } | Goal::Exited)
    }

    /// The settings in force.
    pub fn plan(&self) -> &Plan {
        &self.generations[&self.current].plan
    }

    /// The longest that a template and then a worker can take to start, and to prove themselves.
    pub fn start_limit(&self) -> Duration {
        let limit =
            |generation: &Generation| generation.plan.start_timeout + generation.plan.probation;
        2 * self.generations.values().map(limit).max().unwrap_or_default()
    }

    /// The generation whose workers are wanted.
    pub fn generation(&self) -> u64 {
        self.current
    }

    /// How many workers are wanted.
    pub fn wanted(&self) -> usize {
        self.generations[&self.current].workers
    }

    /// Whether exactly the wanted number of workers serves beside any on probation, and none is starting.
    pub fn is_settled(&self) -> bool {
        let serving = self.count(|worker| worker.is_serving() && self.is_staff(worker));
        serving == self.wanted() && self.count(Worker::is_starting) == 0
    }

    /// Whether a stop has begun.
    pub fn is_stopping(&self) -> bool {
        !matches!(self.goal, Goal::Start | Goal::Serve)
    }

    pub fn state(&self) -> ServerState {
        match self.goal {
            Goal::Start => ServerState::Starting,
            Goal::Serve if self.giving_way().is_some() => ServerState::Restarting,
            Goal::Serve if self.has_canary() => ServerState::Canary,
            Goal::Serve if self.reload.is_some() || self.rollback.is_some() => {
                ServerState::Reloading
            }
            Goal::Serve => ServerState::Serving,
            Goal::LameDuck { .. } => ServerState::LameDuck,
            Goal::Drain { .. } | Goal::Exited => ServerState::Draining,
        }
    }

    /// Where a generation is to listen.
    pub fn bindings_of(&self, generation: u64) -> &[Binding] {
        self.generations.get(&generation).map_or(&[], |generation| &generation.plan.bindings)
    }

    /// The number of the last generation that was begun.
    pub fn newest(&self) -> u64 {
        self.newest
    }

    /// What a generation is to the server, as the status names it.
    pub fn role(&self, generation: u64) -> &'static str {
        match Some(generation) {
            _ if generation == self.current => "current",
            own if own == self.candidate() && self.has_canary() => "canary",
            own if own == self.candidate() => "candidate",
            own if own == self.previous => "previous",
            _ => "retiring",
        }
    }

    /// Every worker, with its state as the status names it.
    pub fn workers(&self) -> impl Iterator<Item = (WorkerId, WorkerName, &'static str)> {
        self.workers
            .iter()
            .map(|(&id, worker)| (id, worker.name, worker.state_label(self.is_draining())))
    }

    /// Sends a command to the workers that pass `test`, and returns them.
    fn tell(&mut self, command: Command, test: impl Fn(&Worker) -> bool) -> BTreeSet<WorkerId> {
        let workers = self.select(test);
        self.actions.extend(workers.iter().map(|&id| Action::Tell(id, command)));
        workers.into_iter().collect()
    }

    fn count(&self, test: impl Fn(&Worker) -> bool) -> usize {
        self.workers.values().filter(|worker| test(worker)).count()
    }

    fn select(&self, test: impl Fn(&Worker) -> bool) -> Vec<WorkerId> {
        self.workers.iter().filter(|(_, worker)| test(worker)).map(|(&id, _)| id).collect()
    }
}
