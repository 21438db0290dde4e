//! A reload: from the new template, through probation and the roll, to its confirmation.

use std::collections::BTreeSet;
use std::time::Duration;

use tine_shared::Moment;
use tine_shared::message::Command;

use super::generation::Generation;
use super::{Action, Goal, Notice, Supervisor, WorkerId};

/// How long the old workers have to give their samples. A stuck one must not prevent the reload
/// that would replace it.
const SAMPLING_PATIENCE: Duration = Duration::from_secs(2);
/// How long the confirmation waits for the hand-off queue to empty, so that its summary is whole.
/// That is longer than a connection waits there for workers that have no room.
const PLACING_PATIENCE: Duration = Duration::from_secs(10);
const QUEUE_CHECK_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(super) struct Reload {
    pub from: u64,
    pub to: u64,
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    /// The template and the first workers are starting.
    Starting,
    /// They serve beside the old workers.
    Probation { until: Moment, trial: Trial },
    /// A probation has run out, and counts once each new event loop has shown that it still turns.
    RollCall { awaited: BTreeSet<WorkerId>, until: Moment },
    /// The new generation is the current one, and old workers still serve.
    Rolling,
    /// No old worker serves, but the old template stays in case of a rollback.
    Confirming { until: Moment },
    /// Connections may still be on the hand-off queue.
    Placing { until: Moment, check_at: Moment },
}

/// The check that the live states fit the new code.
#[derive(Debug)]
enum Trial {
    Sampling { awaited: BTreeSet<WorkerId>, until: Moment },
    Trying { worker: WorkerId, until: Moment },
    Passed,
}

impl Reload {
    pub fn deadlines(&self) -> impl Iterator<Item = Moment> {
        let deadlines = match &self.stage {
            Stage::Starting | Stage::Rolling => [None, None],
            Stage::Probation { until, trial: Trial::Passed }
            | Stage::RollCall { until, .. }
            | Stage::Confirming { until } => [Some(*until), None],
            Stage::Probation {
                until,
                trial: Trial::Sampling { until: step, .. } | Trial::Trying { until: step, .. },
            }
            | Stage::Placing { until, check_at: step } => [Some(*until), Some(*step)],
        };
        deadlines.into_iter().flatten()
    }
}

impl Supervisor {
    /// The new generation, until it has passed probation.
    pub(super) fn candidate(&self) -> Option<u64> {
        self.reload.as_ref().map(|reload| reload.to).filter(|&to| to != self.current)
    }

    pub(super) fn advance_reload(&mut self) {
        self.advance_rollback();
        while self.step_reload() {}
    }

    /// Takes the next step if it is due, and says whether it did.
    fn step_reload(&mut self) -> bool {
        let Some(Reload { to, stage, .. }) = &self.reload else {
            let is_free = self.goal == Goal::Serve && self.rollback.is_none();
            return is_free && self.reload_requested && self.begin_reload();
        };
        let (now, to) = (self.now, *to);
        let generation = &self.generations[&to];
        let plan = &generation.plan;
        let new = self.select(|worker| worker.is_serving() && worker.name.generation == to);
        let old = self.select(|worker| worker.is_serving() && worker.name.generation != to);

        let next = match *stage {
            Stage::Starting if new.len() >= generation.surge() => self.begin_probation(to, old),
            Stage::Probation { until, trial: Trial::Sampling { ref awaited, until: step } }
                if (awaited.is_empty() || step <= now) && !new.is_empty() =>
            {
                let trial = Trial::Trying { worker: new[0], until: now + plan.start_timeout };
                self.actions.push(Action::Tell(new[0], Command::Try));
                Stage::Probation { until, trial }
            }
            Stage::Probation { trial: Trial::Trying { until: step, .. }, .. } if step <= now => {
                self.roll_back(
                    "the trial of the live states timed out (see --start-timeout)".to_owned(),
                );
                return true;
            }
            Stage::Confirming { until } if until <= now => {
                Stage::Placing { until: now + PLACING_PATIENCE, check_at: now }
            }
            Stage::Placing { until, check_at } if check_at <= now && now < until => {
                self.actions.push(Action::CheckQueue);
                Stage::Placing { until, check_at: now + QUEUE_CHECK_INTERVAL }
            }
            Stage::Probation { until, trial: Trial::Passed } | Stage::Placing { until, .. }
                if until <= now =>
            {
                let until = now + plan.start_timeout;
                self.actions.extend(new.iter().map(|&id| Action::Tell(id, Command::Ping)));
                Stage::RollCall { awaited: new.into_iter().collect(), until }
            }
            Stage::RollCall { ref awaited, until } if !awaited.is_empty() => {
                if until <= now {
                    self.roll_back(
                        "the event loop of a new worker is stuck (see --start-timeout)".to_owned(),
                    );
                }
                return until <= now;
            }
            Stage::RollCall { .. } if self.current != to => {
                self.make_current(to);
                self.announce(Notice::Rolling { generation: to });
                Stage::Rolling
            }
            Stage::Rolling if old.is_empty() && new.len() >= generation.workers => {
                Stage::Confirming { until: now + plan.probation }
            }
            Stage::RollCall { .. } => {
                self.reload = None;
                self.release_reload_resources();
                self.announce(Notice::ReloadSucceeded { generation: to });
                return true;
            }
            Stage::Starting
            | Stage::Probation { .. }
            | Stage::Rolling
            | Stage::Confirming { .. }
            | Stage::Placing { .. } => return false,
        };
        if let Some(reload) = &mut self.reload {
            reload.stage = next;
        }
        true
    }

    fn begin_reload(&mut self) -> bool {
        self.reload_requested = false;
        self.newest += 1;
        self.generations.insert(self.newest, Generation::new(self.wanted(), self.plan().clone()));
        self.reload = Some(Reload { from: self.current, to: self.newest, stage: Stage::Starting });
        self.announce(Notice::ReloadStarted { generation: self.newest });
        true
    }

    fn begin_probation(&mut self, generation: u64, old: Vec<WorkerId>) -> Stage {
        let plan = &self.generations[&generation].plan;
        let duration = plan.probation;
        let trial = if plan.allow_state_loss {
            Trial::Passed
        } else {
            self.actions.push(Action::ClearSamples);
            self.actions.extend(old.iter().map(|&id| Action::Tell(id, Command::Sample)));
            Trial::Sampling {
                awaited: old.into_iter().collect(),
                until: self.now + SAMPLING_PATIENCE,
            }
        };
        self.announce(Notice::Probation { generation, duration });
        Stage::Probation { until: self.now + duration, trial }
    }

    fn trial(&mut self) -> Option<&mut Trial> {
        match &mut self.reload.as_mut()?.stage {
            Stage::Probation { trial, .. } => Some(trial),
            Stage::Starting
            | Stage::RollCall { .. }
            | Stage::Rolling
            | Stage::Confirming { .. }
            | Stage::Placing { .. } => None,
        }
    }

    pub(super) fn on_sampled(&mut self, id: WorkerId) {
        if let Some(Trial::Sampling { awaited, .. }) = self.trial() {
            awaited.remove(&id);
        }
    }

    pub(super) fn on_queue_empty(&mut self) {
        if let Some(Reload { stage: Stage::Placing { until, .. }, .. }) = &mut self.reload {
            *until = self.now;
        }
    }

    pub(super) fn on_pong(&mut self, id: WorkerId) {
        self.on_rejected_pong(id);
        if let Some(Reload { stage: Stage::RollCall { awaited, .. }, .. }) = &mut self.reload {
            awaited.remove(&id);
        }
    }

    pub(super) fn on_tried(&mut self, id: WorkerId, misfit: Option<String>) {
        let is_awaited =
            |trial: &&mut Trial| matches!(trial, Trial::Trying { worker, .. } if *worker == id);
        let Some(trial) = self.trial().filter(is_awaited) else { return };
        match misfit {
            None => *trial = Trial::Passed,
            Some(misfit) => self.roll_back(format!(
                "a live state does not fit the new code: {misfit} (make the type compatible, or set \
                 allow-state-loss to close such connections)"
            )),
        }
    }

    pub(super) fn make_current(&mut self, generation: u64) {
        self.current = generation;
        self.actions.push(Action::MakeCurrent(generation));
        let serving =
            self.select(|worker| worker.is_serving() && worker.name.generation == generation);
        self.actions.extend(serving.into_iter().map(|id| Action::Tell(id, Command::Promote)));
    }

    /// Lets go of what only the other generation needed.
    pub(super) fn release_reload_resources(&mut self) {
        self.actions.push(Action::ClearSamples);
        self.actions.push(Action::KeepListeners(self.plan().bindings.clone()));
    }
}
