//! The messages between the master, templates and workers, as JSON.
//!
//! Each side's first message has its [`PROTOCOL`] as `version`, whatever else changes.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use nix::libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTTIN, SIGTTOU, SIGUSR1, SIGUSR2, SIGXFSZ};
use serde::{Deserialize, Serialize};

pub use super::plan::{Binding, Fleet, Plan};
use crate::settings::Files;
use crate::{Moment, PROTOCOL, count};

/// Tells a process that it is a template, and holds the number of its socket to the master.
pub const TEMPLATE_VARIABLE: &str = "TINE_TEMPLATE_SOCKET";
/// For systemd's `RestartKillSignal=`: glibc's `SIGRTMIN+1`.
pub const RESTART_SIGNAL: i32 = 35;
/// The signals that the master acts on, and its children ignore. With `SIGXFSZ` handled, a write past `ulimit -f`
/// gives an error that can be reported.
pub const SIGNALS: [i32; 10] =
    [SIGTERM, SIGINT, SIGQUIT, SIGHUP, SIGUSR1, SIGUSR2, SIGTTIN, SIGTTOU, SIGXFSZ, RESTART_SIGNAL];
/// The largest message on a template's socket, in bytes.
pub const TEMPLATE_MESSAGE_LIMIT: u64 = 32 << 20;
/// The longest line on a worker's pipes, in bytes.
pub const LINE_LIMIT: usize = 256 << 10;
/// The most listeners open at once. Each has a bit in the scoreboard.
pub const LISTENER_LIMIT: u8 = 63;

/// The protocol that a first message or a snapshot is in, if that is not this build's.
pub fn other_protocol(json: &[u8]) -> Option<u32> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    serde_json::from_slice(json)
        .ok()
        .map(|Versioned { version }| version)
        .filter(|&own| own != PROTOCOL)
}

/// From the master to a template.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToTemplate {
    /// The first message.
    Start(Start),
    /// Fork a worker, which inherits the descriptors of this message.
    Spawn(Spawn),
    /// Go on to `before_release` and `preload`. See [`Start::must_wait`].
    Proceed,
    /// Set the stop token of `before_release`.
    StopHook,
    /// In place of a start: say whether you could take over as the master, from the snapshot that is
    /// this message's descriptor. The answer is as for [a restart](crate::restart::TRIAL).
    TrySnapshot,
    /// This message's descriptor is the standard error from now on.
    ReopenLog,
}

/// What a template needs to know before it reads the settings.
#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    /// The master's [`PROTOCOL`].
    pub version: u32,
    /// The master's pid.
    pub master: i32,
    /// The program's name, for process titles.
    pub program: String,
    /// The generation that the template is for.
    pub generation: u64,
    /// The files that this generation has read before, to be used in place of those on disk.
    pub files: Files,
    /// Whether systemd passed sockets. A template of protocol 1 cannot say its number without reading this.
    pub socket_activated: bool,
    /// Set if the template's standard error is a pipe to the master.
    pub captured_stderr: Option<CapturedStderr>,
    /// The names of systemd's sockets.
    pub socket_names: Vec<String>,
    /// Whether the release has had its `before_release`.
    pub skips_hook: bool,
    /// Whether it waits for [`ToTemplate::Proceed`] once it has told its settings, which may be `exclusive`.
    pub must_wait: bool,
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
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spawn {
    /// The worker's number within its generation.
    pub index: usize,
    /// The rows of the scoreboard for its event loops. The first also stands for the worker as a whole.
    pub rows: Range<usize>,
    /// Their descriptors follow those of the [`Channels`].
    pub listeners: Vec<ListenerInfo>,
    /// Whether it has to answer each `smoke-path` first.
    pub is_smoke_tested: bool,
}

/// The descriptors that every worker inherits.
#[derive(Debug)]
#[repr(C)]
pub struct Channels<F> {
    /// The reading end of the command pipe. Its end means that the master has died.
    pub commands: F,
    /// The writing end of the report pipe.
    pub reports: F,
    /// The file of the [`Region`](crate::Region).
    pub region: F,
    /// The file to which old workers append sample records for new ones to try.
    pub samples: F,
    /// The socket that holds the log file.
    pub log: F,
    /// The socket on which messages are published.
    pub publisher: F,
    /// An eventfd that the master writes when the broadcast log has grown. Nobody reads it.
    pub bell: F,
    /// The socket on which the master is given queues of parked connections.
    pub parking: F,
    /// The [data file and the lock file](crate::store::StoreFiles) of the store.
    pub store: [F; 2],
    /// The sending and the receiving side of the hand-off queue.
    pub queue: [F; 2],
}

impl<F> Channels<F> {
    /// As they are sent.
    pub fn in_order(self) -> impl Iterator<Item = F> {
        let Self { commands, reports, region, samples, log, publisher, bell, parking, .. } = self;
        let single = [commands, reports, region, samples, log, publisher, bell, parking];
        single.into_iter().chain(self.store).chain(self.queue)
    }

    /// The reverse of [`in_order`](Self::in_order).
    pub fn take_from(sent: &mut impl Iterator<Item = F>) -> Option<Self> {
        let mut next = || sent.next();
        let [commands, reports, region, samples] = [next()?, next()?, next()?, next()?];
        let [log, publisher, bell, parking] = [next()?, next()?, next()?, next()?];
        let [store, queue] = [[next()?, next()?], [next()?, next()?]];
        Some(Self {
            commands,
            reports,
            region,
            samples,
            log,
            publisher,
            bell,
            parking,
            store,
            queue,
        })
    }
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
    pub name: Option<String>,
    /// Whether its clients begin with one.
    pub proxy_header: ProxyHeader,
}

/// Whether a listener's clients begin with a PROXY header.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum ProxyHeader {
    /// As the worker's settings say. They say nothing of a listener that its generation removes.
    AsSet,
    /// They do.
    Expected,
    /// They do not.
    Absent,
}

/// From a template to the master.
#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FromTemplate {
    /// The settings are good. Sent once, before privileges are dropped.
    Hello {
        /// The template's [`PROTOCOL`].
        version: u32,
        /// The settings that concern the master.
        plan: Box<Plan>,
        /// The files that the settings came from.
        files: Files,
        /// What looks like a mistake in them.
        warnings: Vec<String>,
    },
    /// In place of that: the master speaks another protocol.
    Mismatch {
        /// The template's [`PROTOCOL`].
        version: u32,
    },
    /// `before_release` has begun, and `start-timeout` does not run meanwhile.
    HookBegan,
    /// It has succeeded.
    HookEnded,
    /// `preload` has run, and workers can be forked.
    Ready,
    /// The template is about to exit.
    Failed {
        /// Why.
        cause: String,
    },
}

/// An order to hand some connections to the event loop that [`Header::receiver`](crate::scoreboard::Header) names.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    /// Which of the worker's loops is to give them.
    pub from_loop: usize,
    /// Which connections.
    pub selection: Selection,
    /// Those that could not move by then stay. It also tells one transfer from the next.
    pub until: Moment,
}

/// The connections that a [`Transfer`] is for. None is ever among them that would be closed by moving.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Selection {
    /// Connections that have lasted.
    Surplus {
        /// So many at most.
        count: u64,
        /// So many stay.
        keep: u64,
        /// Whether the receiver can be trusted with the states of sessions.
        with_sessions: bool,
    },
    /// The next HTTP connection that is in use.
    Busy,
    /// A few sessions of each route, to see whether they survive in a new release.
    Probes,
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
    /// The same with no successor yet: park the connections, and end the streams that cannot move.
    Park(Deadline),
    /// The server stops: finish the connections, and exit.
    Drain(Deadline),
    /// A reload needs this retiring worker's place: end the streams that cannot move, properly.
    EndStreams,
    /// Give some connections to another event loop.
    Give(Transfer),
    /// The socket of [`Channels::log`] holds another file.
    ReopenLog,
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
    /// The answer to [`Command::Give`].
    Given {
        /// That of the [`Transfer`].
        until: Moment,
        /// How many connections are on the queue.
        count: u64,
    },
    /// The answer to [`Command::Sample`].
    Sampled,
    /// The answer to [`Command::Try`].
    Tried {
        /// Why a state does not restore, if one does not.
        misfit: Option<String>,
    },
    /// How the drain went. Always the last report.
    Drained(Summary),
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
    /// One of its singletons has lost its lease.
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
pub struct Summary {
    /// Requests that were answered during the drain.
    pub finished_requests: u64,
    /// Requests that were still being handled at the deadline.
    pub cut_requests: u64,
    /// Connections that were still in use at the deadline.
    pub cut_connections: u64,
    /// Streams that could not move, and were still open at the end. Their clients connect again.
    pub broken_streams: u64,
    /// Each task or timer that was cut, and each hook that failed or hung.
    pub failures: Vec<String>,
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
            write!(out, ", broke off {}", count(self.broken_streams, "stream"))?;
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
