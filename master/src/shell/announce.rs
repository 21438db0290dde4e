//! Passing the supervisor's notices on: to the log, the scoreboard, systemd and `ctl`.

use std::time::Duration;

use log::Level;
use tine_shared::scoreboard::{HandOff, Row, Stage};
use tine_shared::{Moment, count, journal};

use super::Shell;
use crate::control::Awaited;
use crate::supervisor::Notice;

/// What the status remembers.
#[derive(Debug, Default)]
pub(super) struct History {
    /// The hand-off counters at the start of the last reload.
    hand_offs: [u64; HandOff::LABELS.len()],
    /// When the last reload ended, whether it succeeded, and how it was announced.
    pub last_reload: Option<(Moment, bool, String)>,
    start_failure: Option<String>,
}

impl Shell {
    pub(super) fn announce_start(&mut self) {
        self.notifier.notify(&extend_timeout(self.start_limit()), "starting");
    }

    pub(super) fn announce(&mut self, notice: &Notice) {
        self.count(notice);
        let text = match notice {
            Notice::Waiting => format!("{notice} {}", self.describe_unfinished()),
            Notice::ReloadSucceeded { .. } => {
                format!("{notice}; connections: {}", self.describe_hand_offs())
            }
            _ => notice.to_string(),
        };
        journal::push(level(notice), format_args!("{text}"));
        if let Notice::ReloadSucceeded { .. } | Notice::ReloadFailed { .. } = notice {
            self.history.last_reload =
                Some((Moment::now(), level(notice) == Level::Info, text.clone()));
        }
        self.tell_systemd(notice, &text);
        self.tell_operators(notice, &text);
    }

    fn count(&mut self, notice: &Notice) {
        let header = &self.scoreboard.header;
        match notice {
            Notice::Restarted(reason) => header.restarts[*reason as usize].add(1),
            Notice::ReloadStarted { .. } => self.history.hand_offs = self.hand_offs(),
            Notice::ReloadSucceeded { .. } => header.reloads_succeeded.add(1),
            Notice::ReloadFailed { .. } => header.reloads_failed.add(1),
            Notice::LameDuck { .. } | Notice::Draining { .. } => header.stopping.set(1),
            Notice::StartFailed { .. } => self.history.start_failure = Some(notice.to_string()),
            _ => {}
        }
    }

    fn tell_systemd(&mut self, notice: &Notice, text: &str) {
        let serving = format!(
            "serving: gen {}, {}",
            self.supervisor.generation(),
            count(self.supervisor.wanted(), "worker")
        );
        let (assignments, status) = match notice {
            Notice::Ready { .. } | Notice::ReloadSucceeded { .. } => {
                ("READY=1\n".to_owned(), serving)
            }
            Notice::ReloadFailed { .. } => ("READY=1\n".to_owned(), format!("{serving}; {text}")),
            Notice::Scaled { .. } if self.supervisor.state() == "serving" => {
                (String::new(), serving)
            }
            Notice::ReloadStarted { .. } => {
                let micros = (Moment::now() - Moment::default()).as_micros();
                (
                    format!(
                        "RELOADING=1\nMONOTONIC_USEC={micros}\n{}",
                        extend_timeout(self.start_limit())
                    ),
                    text.to_owned(),
                )
            }
            // Each step of a start or a roll earns the next one its time.
            Notice::WorkerReady(_) | Notice::Probation { .. } | Notice::Rolling { .. }
                if matches!(self.supervisor.state(), "starting" | "reloading") =>
            {
                (extend_timeout(self.start_limit()), format!("{}: {text}", self.supervisor.state()))
            }
            Notice::LameDuck { limit, .. } | Notice::Draining { limit, .. } => {
                (format!("STOPPING=1\n{}", extend_timeout(*limit)), text.to_owned())
            }
            Notice::Waiting => (String::new(), text.to_owned()),
            Notice::Stopped(_) => {
                (String::new(), self.history.start_failure.as_deref().unwrap_or(text).to_owned())
            }
            _ => return,
        };
        self.notifier.notify(&assignments, &status);
    }

    fn tell_operators(&mut self, notice: &Notice, text: &str) {
        match notice {
            Notice::Restarted(_) => return,
            Notice::ReloadStarted { .. } => self.control.begin_reload(),
            Notice::ReloadSucceeded { .. } => self.control.finish(Awaited::Reload, true, text),
            Notice::ReloadFailed { .. } => {
                self.control.finish(Awaited::Reload, false, text);
            }
            Notice::Failure { .. } => self.control.finish(Awaited::Scale, false, text),
            Notice::LameDuck { .. } | Notice::Draining { .. } => {
                for awaited in [Awaited::NextReload, Awaited::Scale] {
                    self.control.finish(awaited, false, "the server is stopping");
                }
            }
            Notice::Stopped(summary) => {
                self.control.finish(Awaited::Stop, summary.is_clean(), text)
            }
            _ => {}
        }
        self.control.progress(text);
    }

    /// The longest that a template and then a worker can take to start, and to prove themselves.
    fn start_limit(&self) -> Duration {
        let plan = self.supervisor.plan();
        2 * (plan.start_timeout + plan.probation)
    }

    fn hand_offs(&self) -> [u64; HandOff::LABELS.len()] {
        std::array::from_fn(|outcome| self.scoreboard.sum(|row| row.hand_offs[outcome].get()))
    }

    fn describe_hand_offs(&self) -> String {
        let counts = self
            .hand_offs()
            .into_iter()
            .zip(self.history.hand_offs)
            .map(|(now, then)| now.wrapping_sub(then));
        let described =
            counts.zip(HandOff::LABELS).map(|(count, outcome)| format!("{count} {outcome}"));
        described.collect::<Vec<_>>().join(", ")
    }

    fn describe_unfinished(&self) -> String {
        let sum = |number: fn(&Row) -> u64| self.scoreboard.sum(number);
        format!(
            "{}, {} and {} in {}, {} of them in cleanup",
            count(sum(|row| row.active_requests.get()), "request"),
            count(sum(|row| row.connections.get()), "connection"),
            count(sum(|row| row.tasks.get()), "task"),
            count(self.workers.len(), "worker"),
            sum(|row| (row.stage() == Some(Stage::Cleanup)).into()),
        )
    }
}

fn extend_timeout(limit: Duration) -> String {
    format!("EXTEND_TIMEOUT_USEC={}\n", limit.as_micros())
}

fn level(notice: &Notice) -> Level {
    match notice {
        Notice::StartFailed { .. } | Notice::Failure { .. } | Notice::ReloadFailed { .. } => {
            Level::Error
        }
        Notice::Stopped(summary) if !summary.is_clean() => Level::Error,
        Notice::BackingOff { .. } | Notice::WorkerLeft { clean: false, .. } => Level::Warn,
        Notice::Restarted(_) => Level::Trace,
        _ => Level::Info,
    }
}
