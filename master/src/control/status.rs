//! The status of a server, as JSON and as a table.

use std::fmt;
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use tine_shared::journal::OneLine;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub pid: u32,
    pub state: String,
    pub generation: u64,
    pub uptime_seconds: u64,
    pub listeners: Vec<String>,
    pub binary: String,
    /// Whether `binary` is no longer the file that the current generation runs.
    pub binary_changed: bool,
    pub last_reload: Option<LastReload>,
    /// What a reload or a recycling is waiting for, if it is held up.
    pub waiting_for: Option<String>,
    pub workers: Vec<WorkerStatus>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LastReload {
    pub succeeded: bool,
    pub seconds_ago: u64,
    pub message: String,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerStatus {
    pub pid: i32,
    pub generation: u64,
    pub index: usize,
    pub state: String,
    pub connections: u64,
    pub active_requests: u64,
    pub requests: u64,
    pub memory_bytes: u64,
    /// What waits for a thread. Neither a worker nor a master of the first release tells.
    pub queued_requests: Option<u64>,
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let span = |seconds| humantime::format_duration(Duration::from_secs(seconds));
        writeln!(
            out,
            "master {}: {}, generation {}, up {}",
            self.pid,
            self.state,
            self.generation,
            span(self.uptime_seconds)
        )?;
        writeln!(out, "listeners: {}", self.listeners.join(", "))?;
        match &self.last_reload {
            Some(reload) => writeln!(
                out,
                "last reload, {} ago: {}",
                span(reload.seconds_ago),
                OneLine(&reload.message)
            )?,
            None => writeln!(out, "last reload: none")?,
        }
        if let Some(reason) = &self.waiting_for {
            writeln!(out, "{reason}")?;
        }
        if self.binary_changed {
            writeln!(
                out,
                "warning: the running build is no longer the one on disk at {}; a reload would run that",
                self.binary
            )?;
        }
        writeln!(
            out,
            "\n    PID   GEN     #  STATE     CONNECTIONS  ACTIVE    REQUESTS      MEMORY  QUEUED"
        )?;
        self.workers.iter().try_for_each(|worker| {
            let WorkerStatus { pid, generation, index, state, connections, active_requests, requests, .. } = worker;
            let memory = ByteSize(worker.memory_bytes).to_string();
            let queued = worker.queued_requests.map_or("-".to_owned(), |count| count.to_string());
            writeln!(out, "{pid:>7} {generation:>5} {index:>5}  {state:<9} {connections:>11} {active_requests:>7} {requests:>11} {memory:>11} {queued:>7}")
        })
    }
}
