//! What goes into the supervisor, and what comes out.

use std::process::ExitStatus;

use serde::{Deserialize, Serialize};
use tine_shared::Moment;
use tine_shared::message::{Binding, Command, Plan, Report, Summary};

use super::{Loads, LoopId, Notice, Responses, UpgradeKind};
use crate::identity::Placement;

/// Names a worker for as long as it exists. It is also its first row of the scoreboard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WorkerId(pub usize);

/// Something that happened. Generations go by their numbers.
#[derive(Debug)]
pub enum Event {
    /// Time has passed.
    Tick,
    Stop(StopSignal),
    Reload(ReloadKind),
    Promote {
        is_forced: bool,
    },
    Rollback,
    Scale(Scale),
    Upgrade(UpgradeKind),
    /// systemd restarts the service, and has a store for its descriptors.
    Leave,
    /// The answer to [`Action::CheckRequests`], if there are none.
    RequestsFinished,
    /// The shell has nothing under way that a snapshot could not hold. It says so while an upgrade waits.
    ShellAtRest,
    /// The binary of [`Action::TryUpgrade`] has read the snapshot.
    UpgradeTried(Placement),
    UpgradeFailed(String),
    /// The answer to [`Action::LookAtDisk`]: the binary that launching the server now would run.
    OnDisk(Option<Placement>),
    /// A generation's first template has read its settings, and their addresses are bound.
    TemplatePlanned(u64, Box<Plan>),
    /// Its `before_release` has begun, or has succeeded.
    HookBegan(u64),
    HookEnded(u64),
    TemplateReady(u64),
    /// A template was reaped or could not be executed, for this cause.
    TemplateExited(u64, String),
    WorkerReported(WorkerId, Report),
    /// A worker was reaped. Without an exit, it never became a process of the master's.
    WorkerExited(WorkerId, Option<Exit>),
    /// The answer to [`Action::ReadHeartbeats`], for the workers whose event loops should turn.
    Heartbeats(Vec<(WorkerId, u64)>),
    /// The answer to [`Action::ReadResponses`]: what each generation has answered since the last.
    Responses(Vec<(u64, Responses)>),
    /// The answer to [`Action::ReadLoads`], if no connection is on its way.
    Loads(Loads),
    /// The answer to [`Action::CheckQueue`], if no connection waits on the hand-off queue.
    QueueEmpty,
}

/// The ways to get a new generation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum ReloadKind {
    #[default]
    Plain,
    /// It takes even a rejected binary, and its errors do not roll it back.
    Forced,
    /// Its probation lasts until a person ends it.
    Canary,
    ForcedCanary,
    /// These two are of a binary that `ctl deploy` has brought.
    Deploy,
    DeployedCanary,
    /// To the release of the generation before. That has proved itself, and nothing may hold it up.
    Return,
}

impl ReloadKind {
    pub fn is_canary(self) -> bool {
        matches!(self, Self::Canary | Self::ForcedCanary | Self::DeployedCanary)
    }

    pub fn is_forced(self) -> bool {
        matches!(self, Self::Forced | Self::ForcedCanary)
    }
}

/// How a worker ended, and what its row showed to be open then.
#[derive(Clone, Copy, Debug, Default)]
pub struct Exit {
    pub status: ExitStatus,
    pub requests: u64,
    pub connections: u64,
}

/// The ways to ask for a stop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StopSignal {
    Term,
    Int,
    Quit,
}

/// A change in the number of workers.
#[derive(Clone, Copy, Debug)]
pub enum Scale {
    To(usize),
    Up,
    Down,
}

/// Something for the shell to do.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// Execute a generation's template: from disk the first time, as it was after that.
    LaunchTemplate(u64),
    /// Have a generation's first template go on, now that it has told its settings.
    LetProceed(u64),
    KillTemplate(u64),
    /// Set the stop token of its `before_release`.
    StopHook(u64),
    /// Give the generation that has just been begun the binary and the settings of this one.
    Revive {
        previous: u64,
    },
    LookAtDisk,
    ReopenLog,
    /// Have the master itself follow the current generation's settings.
    ApplySettings,
    /// Have the new binary read a snapshot or a manifest, as a child.
    TryUpgrade(UpgradeKind),
    EndTrial,
    /// Execute that binary in the master's place.
    ExecuteUpgrade,
    /// The generation has no process left, and will get none.
    ForgetGeneration(u64),
    /// Let this generation read the hand-off queue.
    MakeCurrent(u64),
    Spawn {
        id: WorkerId,
        loops: usize,
        generation: u64,
        index: usize,
        is_smoke_tested: bool,
    },
    Tell(WorkerId, Command),
    Kill(WorkerId),
    ReadHeartbeats,
    ReadResponses,
    ReadLoads,
    CheckQueue,
    /// Look for requests that had begun by then. Those that may never end count only `with_streams`.
    CheckRequests {
        begun_by: Moment,
        with_streams: bool,
    },
    /// Leave new clients in the backlog, and what is parked where it is.
    Pause,
    /// Put what is parked on the hand-off queue, and then let new clients in.
    Unpark,
    /// Let only this loop read the hand-off queue, or again all of the current generation.
    DirectQueue(Option<LoopId>),
    /// Forget the samples of the last trial, and which routes have had their probes.
    ClearSamples,
    /// Close every listener that these bindings do not need.
    KeepListeners(Vec<Binding>),
    /// Close every listener, and then the sending side of the hand-off queue.
    StopListening,
    Announce(Notice),
    Exit(Summary),
}
