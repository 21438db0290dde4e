//! Parking: every worker leaves its connections and exits, before the next one starts and takes them up.
//!
//! Clients wait from the first of those steps to the last. So the workers first serve on, until the requests that
//! were running have finished.

use std::collections::BTreeSet;
use std::time::Duration;

use tine_shared::Moment;
use tine_shared::message::Command;

use super::generation::Template;
use super::trial::SAMPLING_PATIENCE;
use super::worker::Worker;
use super::{Action, Goal, Notice, Supervisor, WorkerId};

const CHECK_INTERVAL: Duration = Duration::from_millis(10);

/// What follows once all is parked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// This master starts the next workers: under `exclusive`, and at a start that has been given parked connections.
    Replace,
    /// It executes the binary that `ctl restart` has tried.
    Restart,
    /// It leaves all with systemd, and exits.
    Leave,
    /// Its start has failed, and it gives back what it was given.
    Retreat,
}

#[derive(Debug)]
pub(super) struct Parking {
    pub purpose: Purpose,
    pub step: Step,
}

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    /// The workers serve on, while requests run that had begun by then.
    Settling {
        since: Moment,
        check_at: Moment,
    },
    Sampling {
        awaited: BTreeSet<WorkerId>,
        until: Moment,
    },
    /// The workers park and exit, and then the templates are killed.
    Emptying,
    /// No process is left. The rest is the shell's.
    Parked,
    /// The next workers start.
    Refilling,
    /// One of them restores the samples.
    Trying {
        worker: WorkerId,
        until: Moment,
    },
}

impl Parking {
    pub fn deadline(&self) -> Option<Moment> {
        match self.step {
            Step::Settling { check_at: due, .. }
            | Step::Sampling { until: due, .. }
            | Step::Trying { until: due, .. } => Some(due),
            Step::Emptying | Step::Parked | Step::Refilling => None,
        }
    }
}

impl Supervisor {
    /// For a server that starts with parked connections.
    pub fn expect_parked(&mut self) {
        self.parking = Some(Parking { purpose: Purpose::Replace, step: Step::Refilling });
    }

    /// Set once no process is left, and the master is to give way to another.
    pub fn parked_for(&self) -> Option<Purpose> {
        self.parking.as_ref().filter(|parking| parking.step == Step::Parked).map(|own| own.purpose)
    }

    /// Set while the master is on its way to that.
    pub(super) fn giving_way(&self) -> Option<Purpose> {
        self.parking.as_ref().map(|own| own.purpose).filter(|&purpose| purpose != Purpose::Replace)
    }

    fn step(&self) -> Option<&Step> {
        self.parking.as_ref().map(|parking| &parking.step)
    }

    pub(super) fn is_emptying(&self) -> bool {
        matches!(self.step(), Some(Step::Emptying | Step::Parked))
    }

    pub(super) fn is_refilling(&self) -> bool {
        matches!(self.step(), Some(Step::Refilling | Step::Trying { .. }))
    }

    /// Nothing holds a rollback up, and workers that are paused have no request to finish.
    pub(super) fn begin_parking(&mut self, purpose: Purpose) {
        self.end_transfer();
        let (is_announced, is_urgent) = (
            self.is_emptying(),
            self.is_emptying() || self.is_refilling() || self.rollback.is_some(),
        );
        let settling = Step::Settling { since: self.now, check_at: self.now };
        let step = if is_urgent { self.empty(!is_announced) } else { settling };
        self.parking = Some(Parking { purpose, step });
    }

    fn empty(&mut self, is_news: bool) -> Step {
        if is_news {
            self.announce(Notice::Parking);
            self.actions.push(Action::Pause);
        }
        for id in self.select(|_| true) {
            self.dismiss(id, Command::Park, self.plan().drain_timeout);
        }
        Step::Emptying
    }

    /// systemd restarts the service.
    pub(super) fn on_leave_request(&mut self) {
        if !self.is_stopping() && self.giving_way() != Some(Purpose::Leave) {
            let plan = self.plan();
            let limit = plan.retire_timeout + self.stop_limit(plan.drain_timeout);
            self.announce(Notice::Leaving { limit });
            self.abandon_reload();
            self.begin_parking(Purpose::Leave);
        }
    }

    pub(super) fn on_requests_finished(&mut self) {
        let Some(Parking { purpose, step: Step::Settling { .. } }) = self.parking else { return };
        let needs_samples = purpose == Purpose::Restart || self.waiting_generation().is_some();
        let awaited = self.select(|worker| worker.is_serving() && needs_samples);
        self.actions.push(Action::ClearSamples);
        self.actions.extend(awaited.iter().map(|&id| Action::Tell(id, Command::Sample)));
        let (awaited, until) = (awaited.into_iter().collect(), self.now + SAMPLING_PATIENCE);
        self.parking = Some(Parking { purpose, step: Step::Sampling { awaited, until } });
    }

    pub(super) fn advance_parking(&mut self) {
        if self.must_make_way() && (self.parking.is_none() || self.is_refilling()) {
            self.begin_parking(Purpose::Replace);
        }
        while self.step_parking() {}
    }

    /// Takes the next step if it is due, and says whether it did.
    fn step_parking(&mut self) -> bool {
        let Some(Parking { purpose, ref step }) = self.parking else { return false };
        let (now, plan) = (self.now, self.plan());
        let next = match *step {
            Step::Settling { .. } | Step::Sampling { .. }
                if purpose == Purpose::Replace && !self.must_make_way() =>
            {
                self.parking = None;
                return false;
            }
            Step::Settling { since, .. } if since + plan.retire_timeout <= now => {
                self.on_requests_finished();
                return true;
            }
            Step::Settling { since, check_at } if check_at <= now => {
                let with_streams = now < since + plan.drain_timeout;
                self.actions.push(Action::CheckRequests { begun_by: since, with_streams });
                Step::Settling { since, check_at: now + CHECK_INTERVAL }
            }
            Step::Sampling { ref awaited, until } if awaited.is_empty() || until <= now => {
                self.empty(true)
            }
            Step::Emptying if !self.is_vacated() => return false,
            Step::Emptying if purpose != Purpose::Replace => Step::Parked,
            Step::Emptying => {
                self.let_waiting_generation_in();
                Step::Refilling
            }
            Step::Refilling if self.is_settled() => {
                match self.select(Worker::is_serving).first().filter(|_| self.must_try_samples()) {
                    Some(&worker) => {
                        let until = now + plan.start_timeout;
                        self.actions.push(Action::Tell(worker, Command::Try));
                        Step::Trying { worker, until }
                    }
                    None => return self.unpark(),
                }
            }
            Step::Trying { worker, .. }
                if !self.workers.get(&worker).is_some_and(Worker::is_serving) =>
            {
                Step::Refilling
            }
            Step::Trying { until, .. } if until <= now => {
                self.fail_parked_trial(
                    "the trial of the live states timed out (see --start-timeout)".to_owned(),
                );
                return true;
            }
            Step::Settling { .. }
            | Step::Sampling { .. }
            | Step::Parked
            | Step::Refilling
            | Step::Trying { .. } => return false,
        };
        self.parking = Some(Parking { purpose, step: next });
        true
    }

    /// Once the workers have gone: the only generation that may keep its template, if any may.
    pub(super) fn sole_template(&self) -> Option<Option<u64>> {
        let successor = self.waiting_generation().unwrap_or(self.current);
        (self.is_emptying() && self.workers.is_empty())
            .then(|| self.giving_way().is_none().then_some(successor))
    }

    fn is_vacated(&self) -> bool {
        self.sole_template().is_some_and(|sole| {
            let mut others = self.generations.iter().filter(|(number, _)| Some(**number) != sole);
            others.all(|(_, generation)| generation.template == Template::Absent)
        })
    }

    fn must_try_samples(&self) -> bool {
        !self.plan().allow_state_loss && (self.goal == Goal::Start || self.tries_exclusive_reload())
    }

    pub(super) fn on_sampled_for_parking(&mut self, id: WorkerId) {
        if let Some(Parking { step: Step::Sampling { awaited, .. }, .. }) = &mut self.parking {
            awaited.remove(&id);
        }
    }

    /// `misfit` is the whole cause.
    pub(super) fn on_tried_for_parking(&mut self, id: WorkerId, misfit: Option<String>) {
        match misfit {
            _ if !matches!(self.step(), Some(Step::Trying { worker, .. }) if *worker == id) => {}
            None => _ = self.unpark(),
            Some(cause) => {
                self.generations.entry(self.current).and_modify(|own| own.binary = None);
                self.fail_parked_trial(cause);
            }
        }
    }

    fn fail_parked_trial(&mut self, cause: String) {
        self.expect_parked();
        self.on_failure(self.current, cause);
        self.advance_parking();
    }

    /// Returns `false`, since no step follows.
    fn unpark(&mut self) -> bool {
        self.end_parking();
        let serving = self.select(Worker::is_serving);
        self.actions.extend(serving.into_iter().map(|id| Action::Tell(id, Command::Promote)));
        self.roll_exclusive_reload();
        false
    }

    /// Whichever workers there are get what has been parked.
    pub(super) fn end_parking(&mut self) {
        if self.parking.take().is_some() {
            self.actions.push(Action::Unpark);
        }
    }
}
