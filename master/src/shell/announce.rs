//! Passing the supervisor's notices on: to the log, the scoreboard, systemd and `ctl`.

use std::time::Duration;

use log::Level;
use tine_shared::scoreboard::{HAND_OFF_LABELS, Row, Stage};
use tine_shared::{Moment, count, journal, note};

use super::Shell;
use crate::control::Awaited;
use crate::history::{Outcome, PastReload};
use crate::identity::Build;
use crate::supervisor::{
    Aftermath, CANARY_IS_IN_THE_WAY, Notice, ReloadKind, ServerState, Standing,
};

/// How often systemd is asked for more time while a start or a reload lasts, and the least that
/// it is asked for.
const EXTENSION_INTERVAL: Duration = Duration::from_secs(1);
const LEAST_EXTENSION: Duration = Duration::from_secs(10);

/// What is remembered of the start or the reload that is under way.
#[derive(Debug, Default)]
pub(super) struct Progress {
    pub kind: ReloadKind,
    /// The generation whose release it goes back to, if it does.
    pub revives: Option<u64>,
    pub build: Build,
    /// Generations whose identity is logged once their hash is known.
    pub unnamed: Vec<(u64, Build)>,
    /// The hand-off counters at the start of the last reload.
    hand_offs: [u64; HAND_OFF_LABELS.len()],
    pub start_failure: Option<String>,
    /// When systemd is next asked for more time.
    extend_at: Moment,
}

impl Shell {
    pub(super) fn announce_start(&mut self) {
        self.notifier.notify(&extend_timeout(self.start_limit()), "starting");
        self.progress.extend_at = Moment::now() + EXTENSION_INTERVAL;
    }

    pub(super) fn announce(&mut self, notice: &Notice) {
        self.count(notice);
        let text = self.describe(notice);
        self.log(notice, &text);
        self.remember(notice, &text);
        self.tell_systemd(notice, &text);
        self.tell_operators(notice, &text);
    }

    fn remember(&mut self, notice: &Notice, text: &str) {
        let (generation, outcome) = match *notice {
            Notice::ReloadSucceeded { generation } if self.progress.kind == ReloadKind::Return => {
                (generation, Outcome::Rollback)
            }
            Notice::ReloadSucceeded { generation } => (generation, Outcome::Success),
            Notice::ReloadFailed { generation, .. } => (generation, Outcome::Failure),
            Notice::ReleaseFailed { generation, .. } => (generation, Outcome::Failure),
            Notice::Ready { .. } | Notice::CanaryServes { .. } | Notice::WatchEnded { .. } => {
                return self.post_metrics();
            }
            _ => return,
        };
        let own = self.releases.get(&generation).map(|release| &release.binary.build);
        let (build, message) = (own.unwrap_or(&self.progress.build).clone(), text.to_owned());
        self.history.add(PastReload { generation, build, outcome, ended: Moment::now(), message });
        self.post_metrics();
    }

    pub(super) fn announce_return(&mut self, previous: u64) {
        self.progress.revives = Some(previous);
        self.inform(&format!(
            "going back to the release of {}",
            self.describe_generation(previous)
        ));
    }

    fn describe_generation(&self, generation: u64) -> String {
        match self.releases.get(&generation) {
            Some(release) => format!("gen {generation} ({})", release.binary.build),
            None => format!("gen {generation}"),
        }
    }

    /// Tells the log and `ctl` of a step that is the shell's own.
    pub(super) fn inform(&mut self, text: &str) {
        note!(Info, "{text}");
        self.control.progress(text);
    }

    /// Tells the log and `ctl` of something that keeps nothing from working.
    pub(super) fn warn(&mut self, text: &str) {
        note!(Warn, "{text}");
        self.control.progress(&format!("warning: {text}"));
    }

    /// Adds what the scoreboard knows.
    pub(super) fn describe(&self, notice: &Notice) -> String {
        match notice {
            Notice::Waiting => {
                let is_in_cleanup = |row: &Row| {
                    row.stage() == Some(Stage::Cleanup) && row.is_further_loop.get() == 0
                };
                let in_cleanup = self.region.scoreboard.sum(|row| is_in_cleanup(row).into());
                let (work, workers) =
                    (self.describe_work(|_| true), count(self.workers.len(), "worker"));
                format!("{notice} {work} in {workers}, {in_cleanup} of them in cleanup")
            }
            Notice::HeldUp { .. } => {
                let work = self.describe_work(|row| row.stage() == Some(Stage::Retiring));
                format!("{notice}; they have {work}")
            }
            Notice::ReloadSucceeded { .. } => {
                let revived = self.progress.revives.map(|previous| {
                    format!(
                        ", rolled back to the release of gen {previous} ({})",
                        self.progress.build
                    )
                });
                let watch = match self.supervisor.standing() {
                    Some(Standing::Unjudged) => {
                        "; it has not been judged yet, so the master watches on"
                    }
                    Some(Standing::Good | Standing::Suspect) | None => "",
                };
                format!(
                    "{notice}{}; connections: {}{watch}",
                    revived.unwrap_or_default(),
                    self.describe_hand_offs()
                )
            }
            _ => notice.to_string(),
        }
    }

    /// An exit status of 1 never comes without its cause, whatever the logger drops.
    fn log(&self, notice: &Notice, text: &str) {
        match notice {
            Notice::StartFailed { .. } => journal::fatal(text),
            _ => journal::push(level(notice), format_args!("{text}")),
        }
    }

    fn count(&mut self, notice: &Notice) {
        let header = &self.region.scoreboard.header;
        match notice {
            Notice::Restarted(reason) => header.restarts[*reason as usize].add(1),
            Notice::ReloadStarted { kind, .. } => {
                self.progress.kind = *kind;
                self.progress.revives = None;
                self.progress.build = Build::default();
                self.mark_counts();
                self.progress.hand_offs = self.hand_offs();
                self.progress.extend_at = Moment::now() + EXTENSION_INTERVAL;
            }
            Notice::Restarting | Notice::Leaving { .. } => {
                self.progress.hand_offs = self.hand_offs()
            }
            Notice::ReloadSucceeded { .. } => header.reloads_succeeded.add(1),
            Notice::ReloadFailed { .. } | Notice::ReleaseFailed { .. } => {
                header.reloads_failed.add(1)
            }
            Notice::LameDuck { .. } | Notice::Draining { .. } => header.stopping.set(1),
            Notice::StartFailed { .. } => self.progress.start_failure = Some(notice.to_string()),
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
            Notice::ReloadFailed { .. } | Notice::CanaryServes { .. } => {
                ("READY=1\n".to_owned(), format!("{serving}; {text}"))
            }
            Notice::Scaled { .. } if self.supervisor.state() == ServerState::Serving => {
                (String::new(), serving)
            }
            Notice::ReloadStarted { .. } | Notice::Promoting { .. } | Notice::Restarting => {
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
            | Notice::HookBegan { .. }
            | Notice::Probation { .. }
            | Notice::Rolling { .. }
            | Notice::HeldUp { .. }
            | Notice::RollingBack { .. }
                if self.is_in_transition() =>
            {
                (
                    extend_timeout(self.start_limit()),
                    format!("{}: {text}", self.supervisor.state().label()),
                )
            }
            Notice::LameDuck { limit, .. }
            | Notice::Draining { limit, .. }
            | Notice::Leaving { limit } => {
                (format!("STOPPING=1\n{}", extend_timeout(*limit)), text.to_owned())
            }
            Notice::Waiting => (String::new(), text.to_owned()),
            Notice::Stopped(_) => {
                (String::new(), self.progress.start_failure.as_deref().unwrap_or(text).to_owned())
            }
            _ => return,
        };
        self.notifier.notify(&assignments, &status);
    }

    fn tell_operators(&mut self, notice: &Notice, text: &str) {
        match notice {
            Notice::Restarted(_) => return,
            Notice::CanaryBesideOne => return self.control.progress(&format!("warning: {text}")),
            Notice::ReloadStarted { kind, .. } => self.control.begin_reload(*kind),
            Notice::CanaryServes { .. } => {
                self.control.finish(Awaited::Reload, true, text);
                let put_off = Notice::ReloadPutOff.to_string();
                self.control.finish(Awaited::NextReload(ReloadKind::Plain), false, &put_off);
                self.control.refuse_next_reloads(CANARY_IS_IN_THE_WAY);
            }
            Notice::ReloadSucceeded { .. } => {
                self.control.finish(Awaited::Reload, true, text);
                self.control.finish(Awaited::Rollback, true, text);
            }
            Notice::ReloadFailed { generation, serving, aftermath, .. } => {
                self.control.finish(Awaited::Reload, false, text);
                if *aftermath == Aftermath::RolledBack && self.progress.kind != ReloadKind::Return {
                    let text = format!(
                        "rolled back from gen {generation} to {}",
                        self.describe_generation(*serving)
                    );
                    self.control.finish(Awaited::Rollback, true, &text);
                } else {
                    self.control.finish(Awaited::Rollback, false, text);
                }
            }
            Notice::Failure { .. } => self.control.finish(Awaited::Scale, false, text),
            Notice::UpgradeRefused { .. } => {
                return self.control.finish(Awaited::Upgrade, false, text);
            }
            Notice::LameDuck { .. } | Notice::Draining { .. } | Notice::Leaving { .. } => {
                let cause = "the server is stopping";
                self.control.finish(Awaited::Upgrade, false, cause);
                self.control.refuse_next_reloads(cause);
                self.control.finish(Awaited::Scale, false, cause);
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
        use ServerState::{Reloading, Restarting, Starting};
        matches!(self.supervisor.state(), Starting | Reloading | Restarting)
    }

    /// The supervisor bounds each step of a start or a reload itself, so systemd is to wait for as
    /// long as the master lives. Says when to be called again.
    pub(super) fn extend_start_timeout(&mut self, now: Moment) -> Option<Moment> {
        if !self.is_in_transition() {
            return None;
        }
        if self.progress.extend_at <= now {
            self.progress.extend_at = now + EXTENSION_INTERVAL;
            self.notifier.send(extend_timeout(self.start_limit()));
        }
        Some(self.progress.extend_at)
    }

    fn hand_offs(&self) -> [u64; HAND_OFF_LABELS.len()] {
        std::array::from_fn(|outcome| {
            self.region.scoreboard.sum(|row| row.hand_offs[outcome].get())
        })
    }

    /// By outcome, since the reload or the restart began.
    pub(super) fn hand_offs_since_mark(&self) -> [u64; HAND_OFF_LABELS.len()] {
        let now = self.hand_offs();
        std::array::from_fn(|outcome| now[outcome].wrapping_sub(self.progress.hand_offs[outcome]))
    }

    pub(super) fn describe_hand_offs(&self) -> String {
        let counts = self.hand_offs_since_mark().into_iter();
        let described =
            counts.zip(HAND_OFF_LABELS).map(|(count, outcome)| format!("{count} {outcome}"));
        let mut described: Vec<_> = described.collect();
        // They move, or are counted as unmovable, once their requests have ended.
        let current = self.supervisor.generation();
        let old = self.supervisor.workers().filter(|(_, name, _)| name.generation != current);
        let held = old
            .filter_map(|(id, ..)| Some(self.workers.get(&id)?.sum(|row| row.connections.get())));
        if let behind @ 1.. = held.fold(0, u64::saturating_add) {
            described.push(format!("{behind} still on old code"));
        }
        described.join(", ")
    }

    fn describe_work(&self, is_counted: fn(&Row) -> bool) -> String {
        let sum = |number: fn(&Row) -> u64| {
            self.region.scoreboard.sum(|row| if is_counted(row) { number(row) } else { 0 })
        };
        format!(
            "{}, {} and {}",
            count(sum(|row| row.active_requests.get()), "request"),
            count(sum(|row| row.connections.get()), "connection"),
            count(sum(|row| row.tasks.get()), "task"),
        )
    }
}

fn extend_timeout(limit: Duration) -> String {
    format!("EXTEND_TIMEOUT_USEC={}\n", limit.as_micros())
}

fn level(notice: &Notice) -> Level {
    match notice {
        Notice::StartFailed { .. }
        | Notice::Failure { .. }
        | Notice::ReloadFailed { .. }
        | Notice::ReleaseFailed { .. }
        | Notice::WatchEnded { standing: Standing::Suspect, .. }
        | Notice::UpgradeRefused { .. } => Level::Error,
        Notice::Stopped(summary) if !summary.is_clean() => Level::Error,
        Notice::BackingOff { .. }
        | Notice::HeldUp { .. }
        | Notice::ReloadPutOff
        | Notice::CanaryBesideOne
        | Notice::RollingBack { .. }
        | Notice::WorkerLeft { clean: false, .. } => Level::Warn,
        Notice::Restarted(_) => Level::Trace,
        _ => Level::Info,
    }
}
