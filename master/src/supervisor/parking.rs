//! Parking: every worker leaves its connections and exits, before the next one starts and takes them up.
//!
//! Clients wait from the first of those steps to the last. So the workers first serve on, until the requests that
//! were running have finished.

use std::time::Duration;

use tine_shared::Moment;
use tine_shared::message::Command;

use super::generation::Template;
use super::trial::Trial;
use super::worker::Worker;
use super::{Action, Goal, Notice, Supervisor};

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
    Settling { since: Moment, check_at: Moment },
    /// The old workers give their samples now. After `Refilling`, a new one tries them.
    Trial(Trial),
    /// The workers park and exit, and then the templates are killed.
    Emptying,
    /// No process is left. The rest is the shell's.
    Parked,
    /// The next workers start.
    Refilling,
}

impl Parking {
    pub fn deadline(&self) -> Option<Moment> {
        match self.step {
            Step::Settling { check_at, .. } => Some(check_at),
            Step::Trial(trial) => trial.deadline(),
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
        matches!(
            self.step(),
            Some(Step::Refilling | Step::Trial(Trial::Trying { .. } | Trial::Passed))
        )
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
        let step = Step::Trial(self.ask_for_samples(|_| needs_samples));
        self.parking = Some(Parking { purpose, step });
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
            Step::Settling { .. } | Step::Trial(Trial::Sampling { .. })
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
            Step::Trial(trial) if self.has_samples(trial) => self.empty(true),
            Step::Emptying if !self.is_vacated() => return false,
            Step::Emptying if purpose != Purpose::Replace => Step::Parked,
            Step::Emptying => {
                self.let_waiting_generation_in();
                Step::Refilling
            }
            Step::Refilling if self.is_settled() => {
                match self.select(Worker::is_serving).first().filter(|_| self.must_try_samples()) {
                    Some(&worker) => Step::Trial(self.try_samples(worker)),
                    None => Step::Trial(Trial::Passed),
                }
            }
            Step::Trial(Trial::Trying { worker, .. })
                if !self.workers.get(&worker).is_some_and(Worker::is_serving) =>
            {
                Step::Refilling
            }
            Step::Trial(Trial::Passed) => {
                self.end_parking();
                self.tell(Command::Promote, Worker::is_serving);
                self.roll_exclusive_reload();
                return false;
            }
            Step::Settling { .. } | Step::Trial(_) | Step::Parked | Step::Refilling => {
                return false;
            }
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

    /// Whichever workers there are get what has been parked.
    pub(super) fn end_parking(&mut self) {
        if self.parking.take().is_some() {
            self.actions.push(Action::Unpark);
        }
    }
}
