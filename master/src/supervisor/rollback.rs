//! A rollback: the old generation is wanted again, and the reload has failed once that is so.

use std::time::Duration;

use tine_shared::Moment;
use tine_shared::message::Command;

use super::worker::{State, Worker};
use super::{Aftermath, Notice, ReloadKind, Supervisor};

/// After this many failures in a row, about 3 s of them, the old generation is taken to be unable
/// to start. Waiting on would keep out the reload that brings the fix.
const STRIKE_LIMIT: u32 = 7;
/// How long workers have to show that they have heard of their retirement. A stuck one does not.
pub(super) const DEPARTURE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Rollback {
    /// The generation that is rejected, and why.
    pub generation: u64,
    pub cause: String,
    step: RollbackStep,
    /// When the step is given up on.
    pub until: Moment,
}

#[derive(Debug)]
enum RollbackStep {
    /// Old workers take the place of the rejected ones, of which these many were left at `until`'s
    /// last renewal.
    Replacing { remaining: usize },
    /// Those have been told to retire, and may not have heard yet.
    Departing,
}

impl Supervisor {
    /// Wants the old generation again. The workforce then replaces the new workers like any others.
    pub(super) fn roll_back(&mut self, cause: String) {
        let Some(reload) = self.reload.take() else { return };
        self.error_watch = None;
        self.end_transfer();
        // The way back has the binary that served before, which is not the one on disk.
        if reload.kind != ReloadKind::Return {
            self.reject_binary(reload.to);
        }
        if self.current != reload.from {
            self.make_current(reload.from);
        }
        self.release_reload_resources();
        let (generation, serving) = (reload.to, reload.from);
        self.announce(Notice::RollingBack { generation, serving, cause: cause.clone() });
        let step = RollbackStep::Replacing { remaining: usize::MAX };
        self.rollback = Some(Rollback { generation, cause, step, until: self.now });
    }

    /// Whether a worker still starts or serves, though its generation has been rolled back.
    pub(super) fn is_rejected(&self, worker: &Worker) -> bool {
        self.is_staff(worker) && worker.name.generation > self.current
    }

    pub(super) fn advance_rollback(&mut self) {
        let Some(mut rollback) = self.rollback.take() else { return };
        let left = self.count(|worker| self.is_rejected(worker));
        let is_back = left == 0 && self.count(Worker::is_serving) >= self.wanted();
        let old = &self.generations[&self.current];
        if let RollbackStep::Replacing { remaining } = &mut rollback.step {
            if left < *remaining {
                *remaining = left;
                // Its template may have to start first.
                rollback.until = self.now + 2 * old.plan.start_timeout;
            }
            if is_back || old.strikes >= STRIKE_LIMIT || rollback.until <= self.now {
                self.ping_leaving(rollback.generation);
                rollback.step = RollbackStep::Departing;
                rollback.until = self.now + DEPARTURE_PATIENCE;
            }
        }
        match &rollback.step {
            RollbackStep::Departing if self.pinged.is_empty() || rollback.until <= self.now => {
                let left = self.count(|worker| self.is_rejected(worker) && worker.is_serving());
                let aftermath =
                    if is_back { Aftermath::RolledBack } else { Aftermath::Incomplete { left } };
                self.fail_reload(rollback.generation, aftermath, rollback.cause);
            }
            RollbackStep::Replacing { .. } | RollbackStep::Departing => {
                self.rollback = Some(rollback)
            }
        }
    }

    /// A worker answers its commands in order, so its answer shows that it has closed its listeners,
    /// and has begun to hand its connections off.
    pub(super) fn ping_leaving(&mut self, generation: u64) {
        self.pinged = self.tell(Command::Ping, |worker| {
            worker.name.generation == generation
                && worker.ready_at.is_some()
                && matches!(worker.state, State::Leaving { .. })
        });
    }

    pub(super) fn fail_reload(&mut self, generation: u64, aftermath: Aftermath, cause: String) {
        self.announce(Notice::ReloadFailed { generation, serving: self.current, aftermath, cause });
    }
}
