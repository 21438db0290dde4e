//! What the supervisor has to say, to the log, to systemd and to `ctl`.

use std::fmt;
use std::time::Duration;

use humantime::format_duration;
use serde::{Deserialize, Serialize};
use tine_shared::count;
use tine_shared::message::{Restart, Summary};

use super::{ReloadKind, Standing, UpgradeKind};

/// How people know a worker.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerName {
    pub pid: Option<i32>,
    pub generation: u64,
    pub index: usize,
}

impl fmt::Display for WorkerName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pid = self.pid.map(|pid| format!("[{pid}]")).unwrap_or_default();
        write!(out, "worker{pid} gen {} #{}", self.generation, self.index)
    }
}

/// What serves after a reload that has failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aftermath {
    /// The old generation, with all its workers.
    RolledBack,
    /// The old generation cannot start its workers, and so these many rejected ones serve on.
    Incomplete { left: usize },
    /// Whatever served when the stop began.
    Abandoned,
}

/// A step in the life of the server.
#[derive(Debug, PartialEq)]
pub enum Notice {
    Ready {
        workers: usize,
    },
    StartFailed {
        cause: String,
    },
    Scaled {
        workers: usize,
    },
    /// Something broke, and will be tried again.
    Failure {
        cause: String,
    },
    BackingOff {
        generation: u64,
        delay: Duration,
    },
    /// For the metrics; the cause has a notice of its own.
    Restarted(Restart),
    WorkerReady(WorkerName),
    WorkerWantsSuccessor {
        worker: WorkerName,
        cause: String,
    },
    WorkerRetiring(WorkerName),
    WorkerLeft {
        worker: WorkerName,
        outcome: String,
        clean: bool,
    },
    ReloadStarted {
        generation: u64,
        kind: ReloadKind,
    },
    /// One was asked for during a canary.
    ReloadPutOff,
    HookBegan {
        generation: u64,
    },
    CanaryServes {
        generation: u64,
        workers: usize,
    },
    Promoting {
        generation: u64,
    },
    Probation {
        generation: u64,
        duration: Duration,
    },
    Rolling {
        generation: u64,
        kind: ReloadKind,
    },
    ReloadSucceeded {
        generation: u64,
    },
    /// A canary's requests will not see what the only other worker has in memory.
    CanaryBesideOne,
    /// A release that was confirmed before it could be judged has turned out bad.
    ReleaseFailed {
        generation: u64,
        cause: String,
    },
    /// Such a release stays.
    WatchEnded {
        generation: u64,
        standing: Standing,
        cause: Option<String>,
    },
    /// No replacement can start before one of these many retiring workers has gone.
    HeldUp {
        retiring: usize,
        at_most: Duration,
    },
    RollingBack {
        generation: u64,
        serving: u64,
        cause: String,
    },
    ReloadFailed {
        generation: u64,
        serving: u64,
        aftermath: Aftermath,
        cause: String,
    },
    UpgradeRefused {
        kind: UpgradeKind,
        cause: String,
    },
    Restarting,
    /// systemd restarts the service.
    Leaving {
        limit: Duration,
    },
    Parking,
    Unparking {
        generation: u64,
    },
    LameDuck {
        delay: Duration,
        limit: Duration,
    },
    Draining {
        timeout: Duration,
        limit: Duration,
    },
    /// Twice a second during the drain.
    Waiting,
    Stopped(Summary),
}

impl fmt::Display for Notice {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ready { workers } => write!(out, "serving with {}", count(*workers, "worker")),
            Self::StartFailed { cause } => write!(out, "cannot start: {cause}"),
            Self::Scaled { workers } => write!(out, "scaling to {}", count(*workers, "worker")),
            Self::Failure { cause } => write!(out, "{cause}"),
            Self::BackingOff { generation, delay } => {
                write!(
                    out,
                    "gen {generation} keeps failing: backing off for {}",
                    format_duration(*delay)
                )
            }
            Self::Restarted(reason) => {
                write!(out, "restart counted: {}", Restart::LABELS[*reason as usize])
            }
            Self::WorkerReady(worker) => write!(out, "{worker} is ready"),
            Self::WorkerWantsSuccessor { worker, cause } => {
                write!(out, "{worker} will be replaced: {cause}")
            }
            Self::WorkerRetiring(worker) => write!(out, "{worker} retires"),
            Self::WorkerLeft { worker, outcome, .. } => write!(out, "{worker} {outcome}"),
            Self::ReloadStarted { generation, .. } => {
                write!(out, "reloading: starting gen {generation}")
            }
            Self::ReloadPutOff => {
                write!(out, "the reload waits until the canary is promoted or rolled back")
            }
            Self::HookBegan { generation } => {
                write!(out, "gen {generation} runs its before_release")
            }
            Self::CanaryServes { generation, workers } => write!(
                out,
                "canary: gen {generation} serves with {} beside the old ones, until ctl promote or ctl rollback",
                count(*workers, "worker")
            ),
            Self::Promoting { generation } => write!(out, "promoting the canary, gen {generation}"),
            Self::Probation { generation, duration } => {
                write!(out, "gen {generation} is on probation for {}", format_duration(*duration))
            }
            Self::Rolling { generation, kind: ReloadKind::Return } => {
                write!(out, "gen {generation} is ready: replacing the old workers")
            }
            Self::Rolling { generation, .. } => {
                write!(out, "gen {generation} passed probation: replacing the old workers")
            }
            Self::ReloadSucceeded { generation } => {
                write!(out, "reload complete: gen {generation} serves")
            }
            Self::CanaryBesideOne => out.write_str(
                "the canary and the old worker do not share memory: a client may meet either, so what the application keeps there will seem to come and go",
            ),
            Self::ReleaseFailed { generation, cause } => {
                write!(out, "gen {generation} has failed since its reload, and is rolled back: {cause}")
            }
            Self::WatchEnded { generation, standing: Standing::Good, .. } => {
                write!(out, "gen {generation} has now answered enough, and is judged good")
            }
            Self::WatchEnded { generation, standing: Standing::Unjudged, .. } => {
                write!(out, "gen {generation} has answered too little to be judged, and is watched no longer")
            }
            Self::WatchEnded { generation, standing: Standing::Suspect, cause } => {
                write!(out, "gen {generation} is suspect, but stays, since an outage would look the same (ctl rollback goes back)")?;
                cause.iter().try_for_each(|cause| write!(out, ": {cause}"))
            }
            Self::HeldUp { retiring, at_most } => write!(
                out,
                "waiting for one of {} to finish before another is replaced, for up to {} (see --retire-timeout)",
                count(*retiring, "retiring worker"),
                format_duration(Duration::from_secs(at_most.as_secs() + 1))
            ),
            Self::RollingBack { generation, serving, cause } => {
                write!(out, "rolling back from gen {generation} to gen {serving}: {cause}")
            }
            Self::ReloadFailed { generation, serving, aftermath, cause } => match aftermath {
                Aftermath::RolledBack => write!(
                    out,
                    "reload failed, rolled back from gen {generation} to gen {serving}: {cause}"
                ),
                Aftermath::Incomplete { left } => write!(
                    out,
                    "reload failed, and gen {serving} cannot start its workers: gen {generation} \
                     still serves with {}, and the master keeps trying: {cause}",
                    count(*left, "worker")
                ),
                Aftermath::Abandoned => {
                    write!(out, "reload failed, gen {generation} was not confirmed: {cause}")
                }
            },
            Self::UpgradeRefused { kind, cause } => {
                let what = if *kind == UpgradeKind::Restart { "restart" } else { "upgrade" };
                write!(out, "{what} refused, and nothing has changed: {cause}")
            }
            Self::Restarting | Self::Leaving { .. } => {
                write!(out, "restarting: serving on until the running requests have finished")
            }
            Self::Parking => write!(out, "parking the connections: clients wait"),
            Self::Unparking { generation } => {
                write!(out, "gen {generation} is ready: it takes the parked connections")
            }
            Self::LameDuck { delay, .. } => {
                write!(out, "stopping: lame duck for {}", format_duration(*delay))
            }
            Self::Draining { timeout, .. } if timeout.is_zero() => {
                write!(out, "stopping: cutting the connections")
            }
            Self::Draining { timeout, .. } => {
                write!(out, "stopping: draining for up to {}", format_duration(*timeout))
            }
            Self::Waiting => write!(out, "draining: waiting for"),
            Self::Stopped(summary) => write!(out, "stopped: {summary}"),
        }
    }
}
