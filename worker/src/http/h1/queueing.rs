//! A request that has not begun: it waits for a thread, or its body for memory.

use std::sync::Arc;
use std::time::Duration;

use tine_shared::Moment;

use crate::http::Http;
use crate::http::router::handler::SerialCall;
use crate::{Link, Ticket};

/// How long a thread that is free may take to get to a request.
const START_TIME: Duration = Duration::from_millis(10);

/// What a request waits for.
pub(super) enum Need {
    Memory,
    Pool(Ticket),
    Serial(Arc<SerialCall>),
}

pub(super) struct Queued {
    pub need: Need,
    pub since: Moment,
    until: Moment,
    /// Set while its client has hung up, and it is not yet clear whether it has to wait.
    look_at: Option<Moment>,
}

impl Queued {
    pub fn new(need: Need, patience: Duration, now: Moment) -> Self {
        Self { need, since: now, until: now + patience, look_at: None }
    }

    pub fn deadline(&self) -> Moment {
        self.look_at.map_or(self.until, |look_at| look_at.min(self.until))
    }

    pub fn is_overdue(&self, now: Moment) -> bool {
        self.until <= now
    }

    /// Whether it really has to wait. If that is not clear yet, the deadline says when to ask again.
    ///
    /// A request that finds a free thread runs even if its client did not wait for the answer.
    pub fn is_stuck(&mut self, link: &Link<'_, Http>) -> bool {
        let waited = link.now() - self.since;
        let is_stuck = match &self.need {
            Need::Memory => true,
            Need::Pool(ticket) => link.is_waiting(*ticket),
            Need::Serial(call) => waited >= START_TIME && !call.has_begun(),
        };
        // Ever less often, since one that has begun is never stuck.
        self.look_at = (!is_stuck).then(|| link.now() + waited.max(START_TIME / 10));
        is_stuck
    }

    /// Takes the request back, unless it has begun. Returns whether it did.
    pub fn withdraw(self, link: &mut Link<'_, Http>) -> bool {
        match self.need {
            Need::Memory => true,
            Need::Pool(ticket) => link.withdraw(ticket),
            Need::Serial(call) => call.withdraw(),
        }
    }
}
