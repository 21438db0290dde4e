//! The status of a server, as JSON and as a table.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use tine_shared::count;
use tine_shared::journal::OneLine;

use super::Serving;

/// How a deploy has left the disk apart from what serves.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DiskState {
    /// The deployed release serves, and has not been put in place.
    Behind,
    /// It has been put in place, and then rolled back.
    Ahead,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub pid: u32,
    pub state: String,
    pub generation: u64,
    pub uptime_seconds: u64,
    pub listeners: Vec<String>,
    /// In the order of `listeners`.
    pub listener_names: Vec<Option<String>>,
    pub binary: String,
    /// Whether `binary` is no longer the file that the current generation runs, nor a canary's.
    pub binary_changed: bool,
    /// Where the current generation's binary was found.
    pub running: PathBuf,
    pub disk: Option<DiskState>,
    pub last_reload: Option<LastReload>,
    /// What a reload or a recycling is waiting for, if it is held up.
    pub waiting_for: Option<String>,
    pub workers: Vec<WorkerStatus>,
    /// The build that the master itself runs.
    pub master: BuildStatus,
    /// Whether the current generation's binary is a later one than the master's.
    pub master_is_older: bool,
    /// Whether `binary` has been rolled back, so that a reload would not take it.
    pub binary_rejected: bool,
    /// As in [`Serving`](super::Serving).
    pub verdict: Option<String>,
    pub generations: Vec<GenerationStatus>,
    /// The last few, oldest first.
    pub reloads: Vec<ReloadStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fleet: Option<FleetStatus>,
    /// Set once it has been used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub store: Option<StoreStatus>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoreStatus {
    pub entries: u64,
    pub used_bytes: u64,
    pub size_bytes: u64,
}

impl fmt::Display for StoreStatus {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (used, size) = (ByteSize(self.used_bytes), ByteSize(self.size_bytes));
        let noun = if self.entries == 1 { "entry" } else { "entries" };
        write!(out, "store: {} {noun}, in {used} of {size}", self.entries)
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FleetStatus {
    pub name: String,
    /// Without its password.
    pub redis: String,
    pub is_up: bool,
    /// Why not, once that is known.
    pub failure: Option<String>,
    pub queued_bytes: u64,
    pub gaps: u64,
}

impl fmt::Display for FleetStatus {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "fleet {}: its Redis at {} is ", OneLine(&self.name), OneLine(&self.redis))?;
        match &self.failure {
            Some(cause) => write!(out, "down ({})", OneLine(cause))?,
            None => out.write_str(if self.is_up { "up" } else { "not reached yet" })?,
        }
        write!(out, "; {} queued, {}", ByteSize(self.queued_bytes), count(self.gaps, "gap"))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BuildStatus {
    pub version: Option<String>,
    pub hash: Option<String>,
}

/// During a reload or a canary, the figures are since that began.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GenerationStatus {
    pub generation: u64,
    pub role: String,
    #[serde(flatten)]
    pub build: BuildStatus,
    pub requests: u64,
    pub errors: Option<u64>,
    pub mean_latency_seconds: Option<f64>,
    /// A bound of the histogram.
    pub p99_latency_seconds: Option<f64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReloadStatus {
    pub generation: u64,
    #[serde(flatten)]
    pub build: BuildStatus,
    pub outcome: String,
    pub seconds_ago: u64,
    pub message: String,
}

impl fmt::Display for BuildStatus {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{:<12}  {}",
            or_dash(self.hash.as_ref()),
            or_dash(self.version.as_ref().map(OneLine))
        )
    }
}

fn or_dash(value: Option<impl fmt::Display>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string())
}

fn span(seconds: u64) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(seconds))
}

impl Status {
    fn write_releases(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.generations.is_empty() {
            writeln!(
                out,
                "\n  GEN  ROLE          REQUESTS    ERRORS        MEAN   99% WITHIN  BINARY        VERSION"
            )?;
            writeln!(out, "{:>5}  {:<59}{}", "-", "master", self.master)?;
        }
        for GenerationStatus {
            generation,
            role,
            build,
            requests,
            errors,
            mean_latency_seconds,
            p99_latency_seconds,
        } in &self.generations
        {
            let [mean, p99] = [mean_latency_seconds, p99_latency_seconds]
                .map(|seconds| or_dash(seconds.map(|seconds| format!("{:.2} ms", seconds * 1e3))));
            writeln!(
                out,
                "{generation:>5}  {role:<10} {requests:>11} {:>9} {mean:>11} {p99:>12}  {build}",
                or_dash(*errors)
            )?;
        }
        if !self.reloads.is_empty() {
            writeln!(out, "\n  GEN  RELOAD                 AGO  BINARY        VERSION")?;
        }
        for ReloadStatus { generation, build, outcome, seconds_ago, .. } in &self.reloads {
            writeln!(
                out,
                "{generation:>5}  {outcome:<10} {:>15}  {build}",
                span(*seconds_ago).to_string()
            )?;
        }
        Ok(())
    }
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
    /// What waits for a thread.
    pub queued_requests: Option<u64>,
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            out,
            "master {}: {}, generation {}, up {}",
            self.pid,
            self.state,
            self.generation,
            span(self.uptime_seconds)
        )?;
        let named = |(place, address): (usize, &String)| match self.listener_names.get(place) {
            Some(Some(name)) => format!("{}={address}", OneLine(name)),
            Some(None) | None => address.clone(),
        };
        let listeners: Vec<_> = self.listeners.iter().enumerate().map(named).collect();
        writeln!(out, "listeners: {}", listeners.join(", "))?;
        self.fleet.iter().try_for_each(|fleet| writeln!(out, "{fleet}"))?;
        self.store.iter().try_for_each(|store| writeln!(out, "{store}"))?;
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
        match self.verdict.as_deref() {
            Some("unjudged") => {
                writeln!(out, "the release is unjudged: it has answered too little to tell")?
            }
            Some("suspect") => writeln!(
                out,
                "warning: the release is suspect: it answers with errors, which may not be its fault"
            )?,
            _ => {}
        }
        if self.master_is_older && !self.binary_changed {
            writeln!(
                out,
                "the master is older than its workers (ctl upgrade has it execute the binary on disk)"
            )?;
        }
        if let Some(disk) = self.disk {
            let (state, remedy) = match disk {
                DiskState::Behind => {
                    ("behind: the next start would run an older release", "deploy again")
                }
                DiskState::Ahead => (
                    "ahead: the next start would run a release that has been rolled back",
                    "run ctl rollback",
                ),
            };
            writeln!(out, "warning: the disk is {state}, from {} ({remedy})", self.binary)?;
        } else if self.binary_rejected && self.binary_changed {
            writeln!(
                out,
                "warning: the binary at {} has been rolled back; until it changes, a reload keeps the running one",
                self.binary
            )?;
        } else if self.binary_changed {
            writeln!(
                out,
                "warning: the running build is no longer the one on disk at {}; a reload would run that",
                self.binary
            )?;
        }
        self.write_releases(out)?;
        writeln!(
            out,
            "\n    PID   GEN     #  STATE     CONNECTIONS  ACTIVE    REQUESTS      MEMORY  QUEUED"
        )?;
        self.workers.iter().try_for_each(|worker| {
            let WorkerStatus { pid, generation, index, state, connections, active_requests, requests, .. } = worker;
            let memory = ByteSize(worker.memory_bytes).to_string();
            let queued = or_dash(worker.queued_requests);
            writeln!(out, "{pid:>7} {generation:>5} {index:>5}  {state:<9} {connections:>11} {active_requests:>7} {requests:>11} {memory:>11} {queued:>7}")
        })
    }
}

impl Status {
    pub fn serving(&self) -> Serving {
        let build = |role| {
            self.generations.iter().find(|own| own.role == role).map(|own| own.build.clone())
        };
        Serving {
            generation: self.generation,
            build: build("current").unwrap_or_default(),
            verdict: self.verdict.clone(),
            canary: build("canary"),
        }
    }

    /// Fails while the server starts, from its stop signal on, and while no worker serves.
    pub fn health(&self) -> Result<(), String> {
        if !matches!(&*self.state, "serving" | "reloading" | "canary" | "restarting") {
            Err(format!("the server's state is {}", OneLine(&self.state)))
        } else if self.workers.iter().all(|worker| worker.state != "serving") {
            Err("no worker serves".to_owned())
        } else {
            Ok(())
        }
    }
}
