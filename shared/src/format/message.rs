//! The messages between the master, templates and workers, as JSON.
//!
//! Each side ignores fields and kinds of message that it does not know, so a later release may
//! add both. A field that is added needs `#[serde(default)]`.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use super::plan::{Binding, Fleet, Plan};
use crate::settings::{Files, SystemdSockets};
use crate::{Ability, Moment, count};

/// The version of the whole stored format: messages, hand-off records and the scoreboard.
pub const FORMAT_VERSION: u32 = 1;
/// Tells a process that it is a template, and holds the number of its socket to the master.
pub const TEMPLATE_VARIABLE: &str = "TINE_TEMPLATE_SOCKET";
/// The largest message on a template's socket, in bytes.
pub const TEMPLATE_MESSAGE_LIMIT: u64 = 32 << 20;
/// The longest line on a worker's pipes, in bytes.
pub const LINE_LIMIT: usize = 256 << 10;
/// The most listeners open at once. Each has a bit in the scoreboard.
pub const LISTENER_LIMIT: u8 = 63;

/// From the master to a template.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToTemplate {
    /// The first message.
    Start(Start),
    /// Fork a worker, which inherits the descriptors of this message.
    Spawn(Spawn),
    /// Set the stop token of `before_release`.
    StopHook,
    /// In place of a start: say whether you could take over as the master, from the snapshot that is
    /// this message's descriptor. A build that knows of no upgrade exits.
    TrySnapshot,
    /// This message's descriptor is the standard error from now on.
    ReopenLog,
    /// A message from a later release.
    #[serde(other)]
    Unknown,
}

/// What a template needs to know before it reads the settings.
#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    /// The master's [`FORMAT_VERSION`].
    pub version: u32,
    /// The master's pid.
    pub master: i32,
    /// The program's name, for process titles.
    pub program: String,
    /// The generation that the template is for.
    pub generation: u64,
    /// The files that this generation has read before, to be used in place of those on disk.
    pub files: Files,
    /// Whether systemd passed sockets to the master.
    pub socket_activated: bool,
    /// Set if the template's standard error is a pipe to the master.
    pub captured_stderr: Option<CapturedStderr>,
    /// The names of systemd's sockets.
    #[serde(default)]
    pub socket_names: Vec<String>,
    /// What the master can do beyond the first release.
    #[serde(default)]
    pub abilities: Vec<Ability>,
    /// Whether the release has had its `before_release`.
    #[serde(default)]
    pub skips_hook: bool,
}

impl Start {
    /// What systemd has passed to the master.
    pub fn systemd_sockets(&self) -> SystemdSockets {
        if !self.socket_activated {
            SystemdSockets::None
        } else if self.socket_names.is_empty() {
            SystemdSockets::Unnamed
        } else {
            SystemdSockets::Named(self.socket_names.clone())
        }
    }
}

/// The master reads what a new release prints before it reaches `run()`, to quote it if it fails.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CapturedStderr {
    /// The pipe's inode, by which the template sees whether it has been redirected since.
    pub inode: u64,
    /// The inherited descriptor that is the server's real standard error.
    pub original: i32,
}

/// A request for one worker.
#[derive(Debug, Serialize, Deserialize)]
pub struct Spawn {
    /// The worker's number within its generation.
    pub index: usize,
    /// The worker's row of the scoreboard.
    pub row: usize,
    /// What each of the message's descriptors is.
    pub descriptors: Vec<Descriptor>,
    /// Whether it has to answer each `smoke-path` first.
    #[serde(default)]
    pub is_smoke_tested: bool,
}

/// The purpose of a descriptor that a worker inherits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Descriptor {
    /// The reading end of the command pipe.
    Commands,
    /// The writing end of the report pipe.
    Reports,
    /// The scoreboard's file.
    Scoreboard,
    /// The sending side of the hand-off queue.
    QueueSender,
    /// The receiving side of the hand-off queue.
    QueueReceiver,
    /// The file to which old workers append sample records for new ones to try.
    Samples,
    /// The file of the broadcast log and the singletons.
    Commons,
    /// The socket on which messages are published.
    Publisher,
    /// An eventfd that the master writes when the broadcast log has grown. Nobody reads it.
    BroadcastBell,
    /// The file that tells of which topics the broadcast log has overwritten messages.
    Evictions,
    /// The file with the metrics that only the master knows.
    Bulletin,
    /// The file of the metrics that have labels.
    Series,
    /// The file of the requests that are being handled.
    InFlight,
    /// The socket that holds the log file.
    Log,
    /// The file that gives the broadcast log's messages their ids.
    Numbering,
    /// A listening socket.
    Listener(ListenerInfo),
    /// A descriptor from a later release.
    #[serde(other)]
    Unknown,
}

/// What a worker knows of a listener.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListenerInfo {
    /// Below [`LISTENER_LIMIT`], and unique among the open listeners.
    pub id: u8,
    /// Whether it never serves TLS.
    pub is_plain: bool,
    /// Whether systemd passed it in. Such a socket is never altered.
    pub inherited: bool,
    /// Its name in the worker's generation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

/// From a template to the master.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FromTemplate {
    /// The settings are good. Sent once, before privileges are dropped.
    Hello {
        /// The format that the template will speak.
        version: u32,
        /// The settings that concern the master.
        plan: Box<Plan>,
        /// The files that the settings came from.
        files: Files,
        /// What looks like a mistake in them.
        #[serde(default)]
        warnings: Vec<String>,
    },
    /// `before_release` has begun, and `start-timeout` does not run meanwhile.
    HookBegan,
    /// It has succeeded.
    HookEnded,
    /// The answer to [`ToTemplate::TrySnapshot`], if it is yes.
    SnapshotFits,
    /// `preload` has run, and workers can be forked.
    Ready,
    /// The template is about to exit.
    Failed {
        /// Why.
        cause: String,
    },
    /// A message from a later release.
    #[serde(other)]
    Unknown,
}

/// How often an event loop shows that it is alive, and how often the master looks.
pub fn heartbeat_interval(worker_timeout: Option<Duration>) -> Duration {
    let eighth = worker_timeout.map_or(Duration::MAX, |timeout| timeout / 8);
    eighth.clamp(Duration::from_millis(10), Duration::from_secs(2))
}

/// From the master to a worker.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Command {
    /// The worker's generation is the current one: start tasks, and read the hand-off queue.
    Promote,
    /// Append a sample of the live states to the sample file.
    Sample,
    /// Try to restore every state in the sample file.
    Try,
    /// Show that the event loop turns.
    Ping,
    /// Stop accepting from one listener.
    CloseListener {
        /// Its [`ListenerInfo::id`].
        id: u8,
    },
    /// A stop has begun: serve on, but keep no connection alive.
    LameDuck,
    /// The worker is replaced: hand the connections over, finish the rest, and exit.
    Retire(Deadline),
    /// The server stops: finish the connections, and exit.
    Drain(Deadline),
    /// A reload needs this retiring worker's place: end the streams that cannot move, properly.
    EndStreams,
    /// The socket of [`Descriptor::Log`] holds another file.
    ReopenLog,
    /// A command from a later release.
    #[serde(other)]
    Unknown,
}

/// The time that a worker has to finish. A later command can only shorten it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deadline {
    /// When what is still open is cut.
    pub cut_at: Moment,
    /// How long the hooks may then take.
    pub cleanup: Duration,
}

/// From a worker to the master.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Report {
    /// The master has become the worker's parent. Always the first report.
    Adopted {
        /// The worker's pid.
        pid: i32,
    },
    /// Why the worker is not ready, or is about to exit.
    Trouble {
        /// The error, for people.
        cause: String,
    },
    /// The worker accepts connections.
    Ready,
    /// The worker has failed its smoke test, and takes no connection.
    Unfit {
        /// The path, and what it gave.
        cause: String,
    },
    /// The worker serves on, but asks for a successor.
    Replace {
        /// The kind of reason.
        reason: Restart,
        /// The particulars, for people.
        cause: String,
    },
    /// The answer to [`Command::Ping`].
    Pong,
    /// The answer to [`Command::Sample`].
    Sampled,
    /// The answer to [`Command::Try`].
    Tried {
        /// Why a state does not restore, if one does not.
        misfit: Option<String>,
    },
    /// How the drain went. Always the last report.
    Drained(Summary),
    /// A report from a later release.
    #[serde(other)]
    Unknown,
}

/// Why a worker is replaced outside a reload. The order is that of the scoreboard's counters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Restart {
    /// It exited unasked, or did not start.
    Crash,
    /// Its event loop fell silent, or its threads were held by overdue calls.
    Watchdog,
    /// It panicked outside a handler, or a task died.
    Panic,
    /// It passed `max-requests`.
    MaxRequests,
    /// It passed `max-memory`.
    MaxMemory,
    /// It passed `max-age`.
    MaxAge,
    /// It got SIGTERM.
    Signal,
    /// A reason from a later release.
    #[serde(other)]
    Other,
}

impl Restart {
    /// The reasons' names in metrics, in order.
    pub const LABELS: [&str; 8] =
        ["crash", "watchdog", "panic", "max_requests", "max_memory", "max_age", "signal", "other"];

    /// Whether the worker has failed, and has not merely reached a limit.
    pub fn is_failure(self) -> bool {
        match self {
            Self::Crash | Self::Watchdog | Self::Panic => true,
            Self::MaxRequests | Self::MaxMemory | Self::MaxAge | Self::Signal | Self::Other => {
                false
            }
        }
    }
}

/// What a drain finished and what it cut.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// Requests that were answered during the drain.
    pub finished_requests: u64,
    /// Requests that were still being handled at the deadline.
    pub cut_requests: u64,
    /// Connections that were still in use at the deadline.
    pub cut_connections: u64,
    /// Event streams that could not move, and were still open at the end. Their clients connect again.
    #[serde(skip_serializing_if = "is_zero")]
    pub broken_streams: u64,
    /// Each task or timer that was cut, and each hook that failed or hung.
    pub failures: Vec<String>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Summary {
    /// Whether nothing was cut and every hook succeeded.
    pub fn is_clean(&self) -> bool {
        self.cut_requests == 0 && self.cut_connections == 0 && self.failures.is_empty()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "finished {}", count(self.finished_requests, "request"))?;
        if self.broken_streams > 0 {
            write!(out, ", broke off {}", count(self.broken_streams, "event stream"))?;
        }
        match (self.cut_requests, self.cut_connections) {
            (0, 0) if self.broken_streams > 0 => {}
            (0, 0) => write!(out, ", cut none")?,
            (requests, connections) => write!(
                out,
                ", cut {} and {}",
                count(requests, "request"),
                count(connections, "connection")
            )?,
        }
        self.failures.iter().try_for_each(|failure| write!(out, "; {failure}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_later_release_adds_is_ignored() {
        let report = |json| serde_json::from_str::<Report>(json).unwrap();
        assert_eq!(report(r#"{"type":"ready","warm":true}"#), Report::Ready);
        assert_eq!(report(r#"{"type":"bored","since":3}"#), Report::Unknown);
        assert_eq!(
            report(r#"{"type":"replace","reason":"whim","cause":""}"#),
            Report::Replace { reason: Restart::Other, cause: String::new() }
        );
    }
}
