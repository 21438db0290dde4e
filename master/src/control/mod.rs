//! The control socket: one request from `ctl`, then replies until the outcome, as lines of JSON.
//!
//! `ctl` is often a later build than the master, so these are stored formats, and only gain optional parts.

mod client;
#[cfg(test)]
pub(crate) mod format_1;
mod group;
mod remote;
mod requests;
mod server;
mod serving;
mod status;

pub use client::{Command, View, call};
pub use group::control_group;
pub(crate) use remote::{Outcome, Remote};
pub use requests::RequestStatus;
use serde::{Deserialize, Serialize};
pub use server::{Awaited, ControlServer};
pub use serving::Serving;
pub use status::{
    BuildStatus, DiskState, FleetStatus, GenerationStatus, LastReload, ReloadStatus, Status,
    StoreStatus, WorkerStatus,
};

/// What `ctl` asks of the master.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Request {
    /// Describe the server.
    Status,
    /// List the requests in flight.
    Requests,
    /// Reload, as SIGHUP does.
    Reload,
    /// Reload into the binary on disk, whatever it is and whatever it answers.
    ForcedReload,
    /// Start the first workers of a reload, and keep them beside the old ones.
    Canary {
        /// As for [`ForcedReload`](Self::ForcedReload).
        is_forced: bool,
    },
    /// Finish the reload of a canary.
    Promote,
    /// The same, even if it has answered nothing.
    ForcedPromote,
    /// End a canary or a reload, or else go back to the generation before.
    Rollback,
    /// Have the master execute the binary on disk.
    Upgrade,
    /// Have it start afresh from the binary and settings on disk, and keep the connections.
    Restart,
    /// Run this binary, which the server's own path does not lead to yet.
    Deploy {
        /// An absolute path.
        binary: std::path::PathBuf,
        /// How.
        kind: DeployKind,
    },
    /// Send the current generation's binary. The answer is a [packet](tine_shared::packet) with its descriptor.
    Binary,
    /// Change the number of workers.
    Scale {
        /// The new number.
        workers: usize,
    },
    /// Stop, as SIGTERM does.
    Stop,
    /// A request from a later release.
    #[serde(other)]
    Unknown,
}

/// How a deployed binary comes to serve.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeployKind {
    /// By a reload.
    Reload,
    /// As a canary.
    Canary,
    /// By a restart.
    Restart,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Reply {
    /// The request is under way. It shows at once that the master is alive.
    Accepted,
    Progress {
        text: String,
    },
    /// The reload is about to fail, since its binary speaks another protocol.
    NeedsRestart,
    Status {
        status: Box<Status>,
    },
    Requests {
        requests: Vec<RequestStatus>,
    },
    Done {
        succeeded: bool,
        text: String,
        /// The text names it too.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        serving: Option<Box<Serving>>,
    },
    #[serde(other)]
    Unknown,
}
