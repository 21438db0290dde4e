//! Passing the supervisor's notices on: to the log, the scoreboard, systemd and `ctl`.

use std::time::Duration;

use log::Level;
use tine_shared::scoreboard::{HandOff, Row, Stage};
use tine_shared::{Moment, count, journal, note};

use super::Shell;
use crate::control::Awaited;
use crate::supervisor::Notice;

/// How often systemd is asked for more time while a start or a reload lasts, and the least that
/// it is asked for.
const EXTENSION_INTERVAL: Duration = Duration::from_secs(1);
const LEAST_EXTENSION: Duration = Duration::from_secs(10);

/// What the status remembers.
#[derive(Debug, Default)]
pub(super) struct History {
    /// The hand-off counters at the start of the last reload.
    hand_offs: [u64; HandOff::LABELS.len()],
    /// When the last reload ended, whether it succeeded, and how it was announced.
    pub last_reload: Option<(Moment, bool, String)>,
    start_failure: Option<String>,
    /// When systemd is next asked for more time.
    extend_at: Moment,
}

impl Shell {
    pub(super) fn announce_start(&mut self) {
        self.notifier.notify(&extend_timeout(self.start_limit()), "starting");
        self.history.extend_at = Moment::now() + EXTENSION_INTERVAL;
    }

    pub(super) fn announce(&mut self, notice: &Notice) {
        self.count(notice);
        let text = self.describe(notice);
        self.log(notice, &text);
        if let Notice::ReloadSucceeded { .. } | Notice::ReloadFailed { .. } = notice {
            self.history.last_reload =
                Some((Moment::now(), level(notice) == Level::Info, text.clone()));
        }
        self.tell_systemd(notice, &text);
        self.tell_operators(notice, &text);
    }

    /// Tells the log and `ctl` of something that keeps nothing from working.
    pub(super) fn warn(&mut self, text: &str) {
        note!(Warn, "{text}");
        self.control.progress(&format!("warning: {text}"));
    }

    /// Adds what the scoreboard knows.
    pub(super) fn describe(&self, notice: &Notice) -> String {
        match notice {
            Notice::Waiting => format!("{notice} {}", self.describe_unfinished()),
            Notice::HeldUp { .. } => format!("{notice}; they have {}", self.describe_retiring()),
            Notice::ReloadSucceeded { .. } => {
                format!("{notice}; connections: {}", self.describe_hand_offs())
            }
            _ => notice.to_string(),
        }
    }

    /// An exit status of 1 never comes without its cause, whatever the logger drops.
    fn log(&self, notice: &Notice, text: &str) {
        match notice {
            Notice::StartFailed { .. } => journal::fatal(text),
            Notice::Stopped(summary)
                if !summary.is_clean()
                    && self.history.start_failure.is_none()
                    && !journal::logs_errors() =>
            {
                journal::fatal(text)
            }
            _ => journal::push(level(notice), format_args!("{text}")),
        }
    }

    fn count(&mut self, notice: &Notice) {
        let header = &self.scoreboard.header;
        match notice {
            Notice::Restarted(reason) => header.restarts[*reason as usize].add(1),
            Notice::ReloadStarted { .. } => {
                self.history.hand_offs = self.hand_offs();
                self.history.extend_at = Moment::now() + EXTENSION_INTERVAL;
            }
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
            Notice::WorkerReady(_)
            | Notice::Probation { .. }
            | Notice::Rolling { .. }
            | Notice::HeldUp { .. }
            | Notice::RollingBack { .. }
                if self.is_in_transition() =>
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

    fn start_limit(&self) -> Duration {
        self.supervisor.start_limit().max(LEAST_EXTENSION)
    }

    fn is_in_transition(&self) -> bool {
        matches!(self.supervisor.state(), "starting" | "reloading")
    }

    /// The supervisor bounds each step of a start or a reload itself, so systemd is to wait for as
    /// long as the master lives. Says when to be called again.
    pub(super) fn extend_start_timeout(&mut self, now: Moment) -> Option<Moment> {
        if !self.is_in_transition() {
            return None;
        }
        if self.history.extend_at <= now {
            self.history.extend_at = now + EXTENSION_INTERVAL;
            self.notifier.send(extend_timeout(self.start_limit()));
        }
        Some(self.history.extend_at)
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
        let mut described: Vec<_> = described.collect();
        // They move, or are counted as unmovable, once their requests have ended.
        let current = self.supervisor.generation();
        let old = self.supervisor.workers().filter(|(_, name, _)| name.generation != current);
        let held = old.map(|(id, ..)| self.scoreboard.rows[id.0].connections.get());
        if let behind @ 1.. = held.fold(0, u64::saturating_add) {
            described.push(format!("{behind} still on old code"));
        }
        described.join(", ")
    }

    fn describe_retiring(&self) -> String {
        let sum = |number: fn(&Row) -> u64| {
            self.scoreboard
                .sum(|row| if row.stage() == Some(Stage::Retiring) { number(row) } else { 0 })
        };
        format!(
            "{}, {} and {}",
            count(sum(|row| row.active_requests.get()), "request"),
            count(sum(|row| row.connections.get()), "connection"),
            count(sum(|row| row.tasks.get()), "task"),
        )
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
        Notice::BackingOff { .. }
        | Notice::HeldUp { .. }
        | Notice::RollingBack { .. }
        | Notice::WorkerLeft { clean: false, .. } => Level::Warn,
        Notice::Restarted(_) => Level::Trace,
        _ => Level::Info,
    }
}
