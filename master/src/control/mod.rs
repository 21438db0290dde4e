//! The control socket: one request from `ctl`, then replies until the outcome, as lines of JSON.
//!
//! `ctl` is often a later build than the master, so this too only gains optional parts.

mod client;
#[cfg(test)]
mod format_1;
mod server;
mod status;

pub use client::call;
use serde::{Deserialize, Serialize};
pub use server::{Awaited, ControlServer};
pub use status::{LastReload, Status, WorkerStatus};

/// What `ctl` asks of the master.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Request {
    /// Describe the server.
    Status,
    /// Reload, as SIGHUP does.
    Reload,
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

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Reply {
    /// The request is under way. It shows at once that the master is alive.
    Accepted,
    Progress {
        text: String,
    },
    Status {
        status: Status,
    },
    Done {
        succeeded: bool,
        text: String,
    },
    #[serde(other)]
    Unknown,
}
