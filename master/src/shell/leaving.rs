//! The master's last step, once every worker has gone: waiting for the fleet's Redis, and the last line.

use std::time::Duration;

use tine_shared::message::Summary;
use tine_shared::{Moment, count, note};

use super::{Ending, Shell};
use crate::supervisor::Notice;

/// Redis has so long even if the drain has used up its time.
const LEAST_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(super) struct Leaving {
    /// The drain's deadline.
    until: Option<Moment>,
    /// Set once the supervisor is done.
    summary: Option<Summary>,
    /// Set once all is parked, and the master is to give way to another.
    pub give_way_by: Option<Moment>,
}

impl Leaving {
    /// A deadline can only come closer.
    pub fn limit_to(&mut self, deadline: Moment) {
        self.until = Some(self.until.map_or(deadline, |until| until.min(deadline)));
    }
}

impl Shell {
    pub(super) fn begin_leaving(&mut self, mut summary: Summary) {
        if let unserved @ 1.. = self.sockets.cut_unserved() {
            let cut = format!("{unserved} clients were cut before a worker could serve them");
            summary.failures.push(cut);
        }
        let until = self.leaving.until.unwrap_or_default().max(Moment::now() + LEAST_PATIENCE);
        self.leaving.until = Some(until);
        self.leaving.summary = Some(summary);
        if let unsent @ 1.. = self.broadcaster.unsent(self.poll.registry()) {
            note!(Info, "waiting for the fleet's Redis to take {}", count(unsent, "message"));
        }
    }

    /// Says how the stop has ended, once it has.
    pub(super) fn try_to_leave(&mut self, now: Moment) -> Option<Ending> {
        self.leaving.summary.as_ref()?;
        let unsent = self.broadcaster.unsent(self.poll.registry());
        let is_over = unsent == 0 || self.leaving.until <= Some(now);
        let mut summary = self.leaving.summary.take_if(|_| is_over)?;
        if unsent > 0 {
            let lost = count(unsent, "published message");
            summary.failures.push(format!("{lost} may not have reached the fleet's Redis"));
        }
        let is_clean = summary.is_clean();
        self.announce(&Notice::Stopped(summary));
        Some(Ending::Stopped { is_clean })
    }

    /// When [`try_to_leave`](Self::try_to_leave) gives up on Redis.
    pub(super) fn leave_at(&self) -> Option<Moment> {
        self.leaving.until.filter(|_| self.leaving.summary.is_some())
    }
}
