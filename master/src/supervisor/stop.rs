//! A stop: lame duck, drain, and the exit.

use std::time::Duration;

use tine_shared::message::{Command, Summary};

use super::generation::Template;
use super::worker::Worker;
use super::{Action, Aftermath, Goal, KILL_MARGIN, Notice, Purpose, StopSignal, Supervisor};

const REPORT_INTERVAL: Duration = Duration::from_millis(500);
/// How long the master waits for a process that SIGKILL does not end, on a dead disk for one.
pub(super) const REAP_PATIENCE: Duration = Duration::from_secs(1);
/// The most failures that the last log line repeats. Each has had a line of its own.
const FAILURE_LIMIT: usize = 16;

impl Supervisor {
    pub(super) fn on_stop_signal(&mut self, signal: StopSignal) {
        let is_second_int =
            signal == StopSignal::Int && std::mem::replace(&mut self.interrupted, true);
        let delay = self.plan().drain_delay;
        match (signal, self.goal) {
            (_, Goal::Exited) => {}
            (StopSignal::Quit, _) => self.drain(Duration::ZERO),
            (StopSignal::Int, _) if is_second_int => self.drain(Duration::ZERO),
            (StopSignal::Term, Goal::Serve) if !delay.is_zero() && !self.is_emptying() => {
                self.begin_lame_duck(delay)
            }
            (StopSignal::Term, Goal::LameDuck { .. })
            | (StopSignal::Term | StopSignal::Int, Goal::Drain { .. }) => {}
            (
                StopSignal::Term | StopSignal::Int,
                Goal::Start | Goal::Serve | Goal::LameDuck { .. },
            ) => {
                self.drain(self.plan().drain_timeout);
            }
        }
    }

    pub(super) fn fail_start(&mut self, cause: String) {
        if self.giving_way().is_some() {
            return;
        }
        self.stop_summary.failures.push("the server did not start".to_owned());
        self.announce(Notice::StartFailed { cause });
        match self.parking {
            Some(_) => self.begin_parking(Purpose::Retreat),
            None => self.drain(self.plan().drain_timeout),
        }
    }

    /// What the workers have finished and cut, once they have parked.
    pub fn summary(&self) -> &Summary {
        &self.stop_summary
    }

    /// The longest that a drain of `timeout` can keep the master alive.
    pub(super) fn stop_limit(&self, timeout: Duration) -> Duration {
        timeout + self.plan().cleanup_timeout + KILL_MARGIN + REAP_PATIENCE
    }

    /// Ends a reload where it is: nothing is gained by replacing workers now.
    pub(super) fn abandon_reload(&mut self) {
        let cause = "the server is stopping";
        self.error_watch = None;
        self.end_transfer();
        if let Some(reload) = self.reload.take() {
            self.fail_reload(reload.to, Aftermath::Abandoned, cause.to_owned());
        }
        if let Some(rollback) = self.rollback.take() {
            let cause = format!("{cause}, in the rollback after this: {}", rollback.cause);
            self.fail_reload(rollback.generation, Aftermath::Abandoned, cause);
        }
    }

    fn begin_lame_duck(&mut self, delay: Duration) {
        self.abandon_reload();
        self.end_parking();
        self.goal = Goal::LameDuck { until: self.now + delay };
        self.announce(Notice::LameDuck {
            delay,
            limit: delay + self.stop_limit(self.plan().drain_timeout),
        });
        self.tell(Command::LameDuck, Worker::is_serving);
    }

    fn drain(&mut self, timeout: Duration) {
        self.abandon_reload();
        self.end_parking();
        let limit = self.stop_limit(timeout);
        self.announce(Notice::Draining { timeout, limit });
        let give_up_at = match self.goal {
            Goal::Drain { give_up_at, .. } => give_up_at.min(self.now + limit),
            Goal::Start | Goal::Serve | Goal::LameDuck { .. } | Goal::Exited => {
                self.actions.push(Action::StopListening);
                self.now + limit
            }
        };
        self.goal = Goal::Drain { report_at: self.now + REPORT_INTERVAL, give_up_at };
        for id in self.select(|_| true) {
            self.dismiss(id, Command::Drain, timeout);
        }
        for number in self.generations.keys().copied().collect::<Vec<_>>() {
            self.stop_hook(number, timeout);
        }
    }

    pub(super) fn advance_stop(&mut self) {
        match &mut self.goal {
            Goal::LameDuck { until } if *until <= self.now => self.drain(self.plan().drain_timeout),
            Goal::Drain { report_at, .. } if *report_at <= self.now => {
                *report_at = self.now + REPORT_INTERVAL;
                self.announce(Notice::Waiting);
            }
            Goal::Start
            | Goal::Serve
            | Goal::LameDuck { .. }
            | Goal::Drain { .. }
            | Goal::Exited => {}
        }
    }

    pub(super) fn add_to_stop_summary(&mut self, summary: Summary) {
        if self.is_draining() || (self.is_emptying() && self.giving_way().is_some()) {
            let total = &mut self.stop_summary;
            total.finished_requests =
                total.finished_requests.saturating_add(summary.finished_requests);
            total.cut_requests = total.cut_requests.saturating_add(summary.cut_requests);
            total.cut_connections = total.cut_connections.saturating_add(summary.cut_connections);
            total.broken_streams = total.broken_streams.saturating_add(summary.broken_streams);
            total.failures.extend(summary.failures);
            total.failures.dedup();
            total.failures.truncate(FAILURE_LIMIT);
        }
    }

    pub(super) fn exit_when_done(&mut self) {
        let Goal::Drain { give_up_at, .. } = self.goal else { return };
        let has_template =
            self.generations.values().any(|generation| generation.template != Template::Absent);
        if has_template || !self.workers.is_empty() {
            if self.now < give_up_at {
                return;
            }
            self.stop_summary.failures.push("a process outlived SIGKILL".to_owned());
        }
        self.goal = Goal::Exited;
        self.actions.push(Action::Exit(std::mem::take(&mut self.stop_summary)));
    }
}
