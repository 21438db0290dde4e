//! Finding workers whose event loops have fallen silent, without ever blaming a healthy one.

use std::time::Duration;

use humantime::format_duration;
use tine_shared::Moment;
use tine_shared::message::{Restart, heartbeat_interval};

use super::generation::Template;
use super::worker::State;
use super::{Action, Supervisor, WorkerId};

/// A master that wakes later than this was not merely busy: it did not run.
const PAUSE_THRESHOLD: Duration = Duration::from_millis(100);

impl Supervisor {
    /// Returns whether one was due.
    pub(super) fn schedule_heartbeat_check(&mut self) -> bool {
        let timeouts =
            self.generations.values().filter_map(|generation| generation.plan.worker_timeout);
        let soon = self.now + heartbeat_interval(timeouts.min());
        let is_due = self.next_heartbeat_check <= self.now;
        if is_due {
            self.next_heartbeat_check = soon;
            self.actions.extend([Action::ReadHeartbeats, Action::ReadResponses]);
        }
        self.next_heartbeat_check = self.next_heartbeat_check.min(soon);
        is_due
    }

    pub(super) fn on_heartbeats(&mut self, beats: &[(WorkerId, u64)]) {
        if self.is_draining() {
            // The stop has a deadline of its own, before which even a stuck worker runs its hooks.
            return;
        }
        for &(id, beat) in beats {
            let Some(worker) = self.workers.get_mut(&id).filter(|worker| worker.ready_at.is_some())
            else {
                continue;
            };
            if beat != worker.heartbeat.0 {
                worker.heartbeat = (beat, self.now);
            }
            // The loop may have turned for a whole interval after its last beat.
            if let Some(timeout) = self.generations[&worker.name.generation].plan.worker_timeout
                && self.now - worker.heartbeat.1 >= timeout + heartbeat_interval(Some(timeout))
            {
                let why = format!(
                    "its event loop was silent for {} (see --worker-timeout)",
                    format_duration(timeout)
                );
                self.kill(id, Restart::Watchdog, &why);
            }
        }
    }

    /// If the master did not run, as in a frozen container, then neither did the others: that
    /// time does not count against their heartbeats or their starts.
    pub(super) fn excuse_pause(&mut self, now: Moment) {
        let pause = now - self.next_heartbeat_check;
        if pause < PAUSE_THRESHOLD {
            return;
        }
        for worker in self.workers.values_mut() {
            worker.heartbeat.1 = worker.heartbeat.1 + pause;
            if let State::Starting { deadline } = &mut worker.state {
                *deadline = *deadline + pause;
            }
        }
        for generation in self.generations.values_mut() {
            if let Template::Starting { since } = &mut generation.template {
                *since = *since + pause;
            }
        }
    }
}
