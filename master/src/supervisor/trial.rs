//! Whether live sessions fit a new release: the trial of a sample of their states, and then a few real moves.

use std::time::Duration;

use tine_shared::Moment;
use tine_shared::message::{Command, Selection};

use super::judge::Stage;
use super::parking::{Parking, Step};
use super::reload::{Reload, ReloadStep};
use super::transfer::LoopId;
use super::{Action, Supervisor, WorkerId};

/// How long the old workers have to give their samples. A stuck one must not prevent the reload
/// that would replace it.
const SAMPLING_PATIENCE: Duration = Duration::from_secs(2);

/// A step of a reload, or of [parking](super::parking), which comes between its two halves.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trial {
    Sampling { until: Moment },
    Trying { worker: WorkerId, until: Moment },
    Passed,
}

impl Trial {
    pub fn deadline(self) -> Option<Moment> {
        match self {
            Self::Sampling { until } | Self::Trying { until, .. } => Some(until),
            Self::Passed => None,
        }
    }
}

impl Supervisor {
    pub(super) fn begin_trial(&mut self, generation: u64) -> Trial {
        if self.generations[&generation].plan.allow_state_loss {
            return Trial::Passed;
        }
        self.ask_for_samples(|worker| worker.name.generation != generation)
    }

    pub(super) fn ask_for_samples(&mut self, is_asked: impl Fn(&super::Worker) -> bool) -> Trial {
        self.actions.push(Action::ClearSamples);
        self.sampling =
            self.tell(Command::Sample, |worker| worker.is_serving() && is_asked(worker));
        Trial::Sampling { until: self.now + SAMPLING_PATIENCE }
    }

    pub(super) fn has_samples(&self, trial: Trial) -> bool {
        matches!(trial, Trial::Sampling { until } if self.sampling.is_empty() || until <= self.now)
    }

    pub(super) fn try_samples(&mut self, worker: WorkerId) -> Trial {
        let plan = &self.generations[&self.workers[&worker].name.generation].plan;
        self.actions.push(Action::Tell(worker, Command::Try));
        Trial::Trying { worker, until: self.now + plan.start_timeout }
    }

    /// The trial under way, with the generation that it is of.
    fn trial(&mut self) -> Option<(&mut Trial, u64)> {
        match (&mut self.parking, &mut self.reload) {
            (Some(Parking { step: Step::Trial(trial), .. }), _) => Some((trial, self.current)),
            (_, Some(Reload { to, step: ReloadStep::Probation { trial, .. }, .. })) => {
                Some((trial, *to))
            }
            _ => None,
        }
    }

    pub(super) fn enforce_sample_deadline(&mut self) {
        if let Some((&mut Trial::Trying { until, .. }, generation)) = self.trial()
            && until <= self.now
        {
            let cause = "the trial of the live states timed out (see --start-timeout)";
            self.fail_trial(generation, cause.to_owned());
        }
    }

    pub(super) fn on_tried(&mut self, id: WorkerId, misfit: Option<String>) {
        let is_awaited =
            |trial: &Trial| matches!(trial, Trial::Trying { worker, .. } if *worker == id);
        let Some((trial, number)) = self.trial().filter(|(trial, _)| is_awaited(trial)) else {
            return;
        };
        let Some(misfit) = misfit else { return *trial = Trial::Passed };
        // The same binary may fit once those sessions have ended, or with that setting.
        self.generations.entry(number).and_modify(|generation| generation.binary = None);
        let cause = format!(
            "a live state does not fit the new code: {misfit} (make the type compatible, or set \
             allow-state-loss, and such connections are closed and such entries stay unreadable)"
        );
        self.fail_trial(number, cause);
    }

    fn fail_trial(&mut self, generation: u64, cause: String) {
        if self.is_refilling() {
            self.expect_parked();
        }
        self.on_failure(generation, cause);
    }

    /// They go last, so that a release which fails in any other way takes none with it.
    pub(super) fn send_probes(
        &mut self,
        to: u64,
        old: &[WorkerId],
        new: &[WorkerId],
    ) -> ReloadStep {
        self.end_transfer();
        let is_safe = !self.generations[&to].plan.allow_state_loss && self.can_share_with(to);
        match new.first().filter(|_| is_safe && self.error_watch.is_some()) {
            Some(&worker) => {
                self.enter_judged_stage(Stage::Probing);
                self.begin_transfer(
                    self.loops_of(old),
                    LoopId { worker, number: 0 },
                    Selection::Probes,
                );
                ReloadStep::SendingProbes
            }
            None => ReloadStep::Probing { until: Moment::default() },
        }
    }

    pub(super) fn on_probes_sent(&mut self, count: u64) {
        if let Some(Reload { to, step: step @ ReloadStep::SendingProbes, .. }) = &mut self.reload {
            let until = self.now + self.generations[to].plan.probation / 2;
            *step =
                ReloadStep::Probing { until: if count > 0 { until } else { Moment::default() } };
        }
    }
}
