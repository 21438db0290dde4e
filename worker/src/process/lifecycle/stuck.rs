//! Noticing requests that are slow or overdue, or that block the event loop, from outside that loop.

use std::time::Duration;

use tine_shared::in_flight::{self, Activity, Listed};
use tine_shared::message::Restart;
use tine_shared::{Moment, Throttle, note};

use crate::Worker;

/// The longest time between two looks, and the shortest between two lines about slow requests.
const INTERVAL: Duration = Duration::from_secs(1);
/// A handler that has held the event loop for this long is named.
const BLOCKING: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct StuckRequests {
    look_at: Moment,
    /// Requests that began by then have been named as slow, if they are.
    named_until: Moment,
    quiet_until: Moment,
    blocking: Throttle,
}

impl StuckRequests {
    /// Does what is due, and says when to be called again.
    pub fn check(&mut self, worker: Worker, now: Moment) -> Moment {
        if now < self.look_at {
            return self.look_at;
        }
        let (requests, settings) = (worker.listed_requests(), worker.settings());
        self.look_at = now + INTERVAL;
        if let Some(limit) = settings.slow_request {
            let due = self.name_slow(&requests, limit, worker, now);
            self.look_at = self.look_at.min(due.max(self.quiet_until));
        }
        if let Some(limit) = settings.request_timeout {
            replace_if_clogged(&requests, limit, worker, now);
        }
        let blocks = |request: &&Listed| matches!(request.activity, Activity::OnLoop(since) if now - since >= BLOCKING);
        if let Some(request) = requests.iter().find(blocks)
            && self.blocking.allows(now)
        {
            note!(
                Warn,
                "a handler keeps every other client waiting: {} (run such work on a thread)",
                describe(std::slice::from_ref(request), worker)
            );
        }
        self.look_at
    }

    /// Returns when the next request can become slow. One whose response has begun may be meant to last.
    fn name_slow(
        &mut self,
        requests: &[Listed],
        limit: Duration,
        worker: Worker,
        now: Moment,
    ) -> Moment {
        let is_new = |request: &&Listed| {
            !matches!(request.activity, Activity::Responding | Activity::Streaming)
                && self.named_until < request.since
        };
        let new: Vec<_> = requests.iter().filter(is_new).cloned().collect();
        let count = if now < self.quiet_until {
            0
        } else {
            new.partition_point(|request| request.since + limit <= now)
        };
        let (slow, others) = new.split_at(count);
        if let Some(last) = slow.last() {
            note!(Warn, "slow request: {} (see --slow-request)", describe(slow, worker));
            self.named_until = last.since;
            self.quiet_until = now + INTERVAL;
        }
        others.first().map_or(now, |next| next.since) + limit
    }
}

/// A thread cannot be stopped, so only a new worker gets the pool back. Time in the queue does not count:
/// a new worker is no cure for overload.
fn replace_if_clogged(requests: &[Listed], limit: Duration, worker: Worker, now: Moment) {
    let is_overdue = |request: &&Listed| matches!(request.activity, Activity::OnThread(since) if since + limit <= now);
    let overdue: Vec<_> = requests.iter().filter(is_overdue).cloned().collect();
    if 2 * overdue.len() >= worker.settings().threads && !worker.stop_token().is_set() {
        let cause = format!(
            "half of its threads are held beyond --request-timeout, by {}",
            describe(&overdue, worker)
        );
        worker.ask_for_successor(Restart::Watchdog, &cause);
    }
}

/// The master's watchdog sees only the event loops, which go on beside a runtime that is stuck. So they can still
/// hand their connections to a successor. Returns whether they have had long enough for that.
pub(super) fn is_runtime_beyond_hope(worker: Worker, now: Moment) -> bool {
    let hold = worker.0.lifecycle.runtime.get().and_then(|runtime| runtime.longest_hold());
    let Some(((since, what), limit)) = hold.zip(worker.settings().worker_timeout) else {
        return false;
    };
    if now - since >= limit && !worker.stop_token().is_set() {
        worker.ask_for_successor(
            Restart::Watchdog,
            &format!("{what} for {limit:?} (see --worker-timeout)"),
        );
    }
    (now - since) / 2 >= limit
}

/// The worker's time is up.
pub(super) fn name_those_cut(worker: Worker) {
    let requests = worker.listed_requests();
    if !requests.is_empty() {
        note!(Error, "the deadline cuts {}", describe(&requests, worker));
    }
}

fn describe(requests: &[Listed], worker: Worker) -> String {
    in_flight::describe(requests, worker.0.series.table, Moment::now())
}
