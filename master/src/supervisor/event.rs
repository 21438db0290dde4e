//! What goes into the supervisor, and what comes out.

use std::process::ExitStatus;

use tine_shared::message::{Binding, Command, Plan, Report, Summary};

use super::Notice;

/// Names a worker for as long as it exists. It is also its row of the scoreboard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkerId(pub usize);

/// Something that happened. Generations go by their numbers.
#[derive(Debug)]
pub enum Event {
    /// Time has passed.
    Tick,
    Stop(StopSignal),
    Reload,
    Scale(Scale),
    /// A generation's first template has read its settings, and their addresses are bound.
    TemplatePlanned(u64, Box<Plan>),
    TemplateReady(u64),
    /// A template was reaped or could not be executed, for this cause.
    TemplateExited(u64, String),
    WorkerReported(WorkerId, Report),
    /// A worker was reaped. Without an exit, it never became a process of the master's.
    WorkerExited(WorkerId, Option<Exit>),
    /// The answer to [`Action::ReadHeartbeats`], for the workers whose event loops should turn.
    Heartbeats(Vec<(WorkerId, u64)>),
    /// The answer to [`Action::CheckQueue`], if no connection waits on the hand-off queue.
    QueueEmpty,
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
    KillTemplate(u64),
    /// The generation has no process left, and will get none.
    ForgetGeneration(u64),
    /// Let this generation read the hand-off queue.
    MakeCurrent(u64),
    Spawn {
        id: WorkerId,
        generation: u64,
        index: usize,
    },
    Tell(WorkerId, Command),
    Kill(WorkerId),
    ReadHeartbeats,
    CheckQueue,
    ClearSamples,
    /// Close every listener that these bindings do not need.
    KeepListeners(Vec<Binding>),
    /// Close every listener, and then the sending side of the hand-off queue.
    StopListening,
    Announce(Notice),
    Exit(Summary),
}
