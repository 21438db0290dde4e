//! A reload: from the new template, through probation and the roll, to its confirmation.

use std::time::Duration;

use tine_shared::Moment;
use tine_shared::message::Command;

use super::generation::Generation;
use super::judge::Stage;
use super::rollback::DEPARTURE_PATIENCE;
use super::trial::Trial;
use super::{Action, Notice, ReloadKind, Supervisor};

/// How long the confirmation waits for the hand-off queue to empty, so that its summary is whole.
/// That is longer than a connection waits there for workers that have no room.
const PLACING_PATIENCE: Duration = Duration::from_secs(10);
const QUEUE_CHECK_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(super) struct Reload {
    pub from: u64,
    pub to: u64,
    pub kind: ReloadKind,
    /// When the responses were first read for this reload. Those belong to the time before it.
    pub first_look: Option<Moment>,
    /// Set once its first workers serve.
    pub serving_since: Option<Moment>,
    pub step: ReloadStep,
}

#[derive(Debug)]
pub(super) enum ReloadStep {
    /// The template and the first workers are starting.
    Starting,
    /// Under `exclusive`, in place of all up to the roll: the old workers have gone, and the new one is starting.
    Alone,
    /// They serve beside the old workers.
    Probation { until: Moment, trial: Trial },
    /// A few sessions of each route move to them.
    SendingProbes,
    /// Those have to survive.
    Probing { until: Moment },
    /// The new workers go on beside the old, until a person decides.
    Canary,
    /// Each new event loop has to show that it still turns: before the roll, and again before the confirmation.
    RollCall { until: Moment },
    /// The new generation is the current one, and old workers still serve.
    Rolling,
    /// No old worker serves, but the old template stays in case of a rollback. The old workers may not
    /// have heard yet that they retire, so their connections are not on the way.
    Confirming { until: Moment, heard_by: Moment },
    /// Connections may still be on the hand-off queue.
    Placing { until: Moment, check_at: Moment },
}

impl Reload {
    pub fn deadlines(&self) -> impl Iterator<Item = Moment> {
        let deadlines = match &self.step {
            ReloadStep::Starting
            | ReloadStep::Alone
            | ReloadStep::SendingProbes
            | ReloadStep::Canary
            | ReloadStep::Rolling => [None, None],
            ReloadStep::Probation { until, trial } => [Some(*until), trial.deadline()],
            ReloadStep::Probing { until } | ReloadStep::RollCall { until } => [Some(*until), None],
            ReloadStep::Confirming { until, heard_by: due }
            | ReloadStep::Placing { until, check_at: due } => [Some(*until), Some(*due)],
        };
        deadlines.into_iter().flatten()
    }

    /// When the step is to end, if it is one that the responses have a say in.
    pub fn end_of_judged_stage(&self) -> Option<Moment> {
        match self.step {
            ReloadStep::Probation { until, .. }
            | ReloadStep::Probing { until }
            | ReloadStep::Confirming { until, .. } => Some(until),
            ReloadStep::Starting
            | ReloadStep::Alone
            | ReloadStep::SendingProbes
            | ReloadStep::Canary
            | ReloadStep::RollCall { .. }
            | ReloadStep::Rolling
            | ReloadStep::Placing { .. } => None,
        }
    }

    /// Whether new workers of a generation have to answer `smoke-path`.
    pub fn tests_workers_of(&self, generation: u64) -> bool {
        generation == self.to
            && matches!(self.step, ReloadStep::Starting | ReloadStep::Alone)
            && self.kind != ReloadKind::Return
    }
}

impl Supervisor {
    /// The new generation, until it has passed probation.
    pub(super) fn candidate(&self) -> Option<u64> {
        self.reload.as_ref().map(|reload| reload.to).filter(|&to| to != self.current)
    }

    /// Whether a canary serves, and waits for a person.
    pub fn has_canary(&self) -> bool {
        matches!(self.reload, Some(Reload { step: ReloadStep::Canary, .. }))
    }

    /// The states are tried once more, since others are alive by now.
    pub(super) fn on_promote(&mut self) {
        let Some(mut reload) = self.reload.take_if(|reload| reload.kind.is_canary()) else {
            return;
        };
        reload.kind = if reload.kind.is_forced() { ReloadKind::Forced } else { ReloadKind::Plain };
        if let ReloadStep::Canary = reload.step {
            self.announce(Notice::Promoting { generation: reload.to });
            reload.step =
                ReloadStep::Probation { until: self.now, trial: self.begin_trial(reload.to) };
        }
        self.reload = Some(reload);
    }

    pub(super) fn advance_reload(&mut self) {
        self.advance_rollback();
        while self.step_reload() {}
    }

    /// Takes the next step if it is due, and says whether it did.
    fn step_reload(&mut self) -> bool {
        let Some(Reload { from, to, kind, ref step, .. }) = self.reload else {
            return self.begin_requested_reload();
        };
        let (now, watch) = (self.now, self.error_watch.as_ref());
        let is_over = |until| until <= now && watch.is_none_or(|watch| watch.clears(until));
        let generation = &self.generations[&to];
        let plan = &generation.plan;
        let new = self.select(|worker| worker.serves_in(to));
        let old = self.select(|worker| worker.is_serving() && worker.name.generation != to);

        let next = match *step {
            ReloadStep::Starting if new.len() < generation.surge() => return false,
            ReloadStep::Starting if kind == ReloadKind::Return => {
                ReloadStep::Probation { until: now, trial: Trial::Passed }
            }
            ReloadStep::Starting => self.begin_probation(from, to, kind),
            ReloadStep::Probation { until, trial }
                if self.has_samples(trial) && !new.is_empty() =>
            {
                ReloadStep::Probation { until, trial: self.try_samples(new[0]) }
            }
            ReloadStep::Confirming { until, heard_by }
                if is_over(until) && (self.pinged.is_empty() || heard_by <= now) =>
            {
                ReloadStep::Placing { until: now + PLACING_PATIENCE, check_at: now }
            }
            ReloadStep::Placing { until, check_at } if check_at <= now && now < until => {
                self.actions.push(Action::CheckQueue);
                ReloadStep::Placing { until, check_at: now + QUEUE_CHECK_INTERVAL }
            }
            ReloadStep::Probation { until, trial: Trial::Passed }
                if kind.is_canary() || is_over(until) =>
            {
                self.send_probes(to, &old, &new)
            }
            ReloadStep::Probing { until } if watch.is_none_or(|watch| watch.looked_at >= until) => {
                self.enter_judged_stage(Stage::SideBySide);
                if kind.is_canary() {
                    self.begin_canary(to, new.len())
                } else {
                    self.call_the_roll(to)
                }
            }
            ReloadStep::Placing { until, .. } if until <= now => self.call_the_roll(to),
            ReloadStep::RollCall { until } if !self.pinged.is_empty() => {
                if until <= now {
                    self.roll_back(
                        "the event loop of a new worker is stuck (see --start-timeout)".to_owned(),
                    );
                }
                return until <= now;
            }
            ReloadStep::RollCall { .. } if self.current != to => {
                self.make_current(to);
                self.announce(Notice::Rolling { generation: to, kind });
                self.enter_judged_stage(Stage::Rolling);
                ReloadStep::Rolling
            }
            ReloadStep::Rolling if old.is_empty() && new.len() >= generation.workers => {
                let until = if kind == ReloadKind::Return { now } else { now + plan.probation };
                self.ping_leaving(from);
                ReloadStep::Confirming { until, heard_by: now + DEPARTURE_PATIENCE }
            }
            ReloadStep::RollCall { .. } => {
                self.reload = None;
                self.previous = match kind {
                    ReloadKind::Return => None,
                    _ if self.is_same_release(from, to) => self.previous.or(Some(from)),
                    _ => Some(from),
                };
                self.watch_on_if_unjudged();
                self.release_reload_resources();
                self.actions.extend([Action::ReopenLog, Action::ApplySettings]);
                self.announce(Notice::ReloadSucceeded { generation: to });
                return true;
            }
            ReloadStep::Alone
            | ReloadStep::Probation { .. }
            | ReloadStep::SendingProbes
            | ReloadStep::Probing { .. }
            | ReloadStep::Canary
            | ReloadStep::Rolling
            | ReloadStep::Confirming { .. }
            | ReloadStep::Placing { .. } => return false,
        };
        if let Some(reload) = &mut self.reload {
            reload.step = next;
        }
        true
    }

    pub(super) fn begin_reload(&mut self, kind: ReloadKind) {
        self.error_watch = None;
        self.newest += 1;
        self.generations.insert(self.newest, Generation::new(self.wanted(), self.plan().clone()));
        self.reload = Some(Reload {
            from: self.current,
            to: self.newest,
            kind,
            first_look: None,
            serving_since: None,
            step: ReloadStep::Starting,
        });
        if kind.is_forced() {
            self.rejected.clear();
        }
        self.actions.extend([Action::LookAtDisk, Action::ReadResponses, Action::ReopenLog]);
        self.announce(Notice::ReloadStarted { generation: self.newest, kind });
    }

    fn begin_probation(&mut self, from: u64, generation: u64, kind: ReloadKind) -> ReloadStep {
        let began = self.reload.as_ref().and_then(|reload| reload.first_look).unwrap_or(self.now);
        if !kind.is_forced() {
            self.begin_error_watch(from, generation, began);
        }
        if let Some(reload) = &mut self.reload {
            reload.serving_since = Some(self.now);
        }
        let (duration, trial) =
            (self.generations[&generation].plan.probation, self.begin_trial(generation));
        if !kind.is_canary() {
            self.announce(Notice::Probation { generation, duration });
        }
        ReloadStep::Probation { until: self.now + duration, trial }
    }

    fn begin_canary(&mut self, generation: u64, workers: usize) -> ReloadStep {
        // Only a plain one is kept for afterwards. Any other has a `ctl` that is refused.
        self.requested.retain(|&kind| kind == ReloadKind::Plain);
        if self.wanted() == 1 {
            self.announce(Notice::CanaryBesideOne);
        }
        self.announce(Notice::CanaryServes { generation, workers });
        ReloadStep::Canary
    }

    fn call_the_roll(&mut self, generation: u64) -> ReloadStep {
        self.pinged = self.tell(Command::Ping, |worker| worker.serves_in(generation));
        ReloadStep::RollCall { until: self.now + self.generations[&generation].plan.start_timeout }
    }

    /// The confirmation also waits to learn which release it is.
    pub(super) fn on_queue_empty(&mut self) {
        if let Some(Reload { to, step: ReloadStep::Placing { until, .. }, .. }) = &mut self.reload
            && self.generations[to].identity.is_some()
        {
            *until = self.now;
        }
    }

    pub(super) fn make_current(&mut self, generation: u64) {
        self.end_transfer();
        self.current = generation;
        self.actions.push(Action::MakeCurrent(generation));
        self.tell(Command::Promote, |worker| worker.serves_in(generation));
    }

    /// Lets go of what only the other generation needed.
    pub(super) fn release_reload_resources(&mut self) {
        self.actions.push(Action::ClearSamples);
        self.actions.push(Action::KeepListeners(self.plan().bindings.clone()));
    }
}
