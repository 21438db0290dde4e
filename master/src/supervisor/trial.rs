//! Whether live sessions fit a new release: the trial of a sample of their states, and then a few real moves.

use std::collections::BTreeSet;
use std::time::Duration;

use tine_shared::Moment;
use tine_shared::message::{Command, Selection};

use super::judge::Stage;
use super::reload::{Reload, ReloadStep};
use super::transfer::LoopId;
use super::{Action, Supervisor, WorkerId};

/// How long the old workers have to give their samples. A stuck one must not prevent the reload
/// that would replace it.
pub(super) const SAMPLING_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(super) enum Trial {
    Sampling { awaited: BTreeSet<WorkerId>, until: Moment },
    Trying { worker: WorkerId, until: Moment },
    Passed,
}

impl Supervisor {
    pub(super) fn begin_trial(&mut self, generation: u64) -> Trial {
        if self.generations[&generation].plan.allow_state_loss {
            return Trial::Passed;
        }
        let old = self.select(|worker| worker.is_serving() && worker.name.generation != generation);
        self.actions.push(Action::ClearSamples);
        self.actions.extend(old.iter().map(|&id| Action::Tell(id, Command::Sample)));
        Trial::Sampling { awaited: old.into_iter().collect(), until: self.now + SAMPLING_PATIENCE }
    }

    fn trial(&mut self) -> Option<&mut Trial> {
        if let ReloadStep::Probation { trial, .. } = &mut self.reload.as_mut()?.step {
            Some(trial)
        } else {
            None
        }
    }

    pub(super) fn on_sampled(&mut self, id: WorkerId) {
        self.on_sampled_for_parking(id);
        if let Some(Trial::Sampling { awaited, .. }) = self.trial() {
            awaited.remove(&id);
        }
    }

    pub(super) fn on_tried(&mut self, id: WorkerId, misfit: Option<String>) {
        let misfit = misfit.map(|misfit| {
            format!(
                "a live state does not fit the new code: {misfit} (make the type compatible, or set \
                 allow-state-loss, and such connections are closed and such entries stay unreadable)"
            )
        });
        if self.is_refilling() {
            return self.on_tried_for_parking(id, misfit);
        }
        let is_awaited =
            |trial: &&mut Trial| matches!(trial, Trial::Trying { worker, .. } if *worker == id);
        let Some(trial) = self.trial().filter(is_awaited) else { return };
        match misfit {
            None => *trial = Trial::Passed,
            Some(misfit) => {
                // The same binary may fit once those sessions have ended, or with that setting.
                if let Some(number) = self.candidate() {
                    self.excuse_binary(number);
                }
                self.roll_back(misfit);
            }
        }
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
