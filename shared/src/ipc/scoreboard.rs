//! The numbers that the master and all workers share. Each event loop of a worker has a row.
//!
//! A row's counters are never reset: the next worker in the row counts on. So their sums over
//! all rows never fall. Any worker can write anything here, so a reader takes each value as a
//! plain number, and relies on nothing about it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use crate::Moment;
use crate::message::Restart;

/// Enough for 1024 workers, as many again starting, and five times as many retiring. Rows that
/// were never used take no memory.
pub const ROWS: usize = 8192;

/// The upper bounds of the latency histogram's buckets, in microseconds. A last one has no bound.
pub const LATENCY_BOUNDS: [u64; 15] = [
    100, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000, 10_000_000,
];

/// The bit of [`Row::sources`] for the hand-off queue. The others are listeners' ids.
pub const QUEUE_SOURCE: u8 = crate::message::LISTENER_LIMIT;

/// One shared number.
#[derive(Debug, Default)]
#[repr(transparent)]
pub struct Cell(AtomicU64);

impl Cell {
    /// Reads the number.
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Writes the number.
    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// Adds to a number that only the calling thread writes, which spares a locked instruction.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    /// The reverse of [`add`](Self::add).
    #[inline]
    pub fn subtract(&self, amount: u64) {
        self.set(self.get().saturating_sub(amount));
    }

    /// Changes a number that several threads write, and returns what it was.
    #[inline]
    pub fn adjust(&self, change: i64) -> u64 {
        self.0.fetch_add(change.cast_unsigned(), Relaxed)
    }
}

/// The names of gRPC's statuses, by their numbers.
#[rustfmt::skip]
pub const GRPC_STATUSES: [&str; 17] = [
    "OK", "CANCELLED", "UNKNOWN", "INVALID_ARGUMENT", "DEADLINE_EXCEEDED", "NOT_FOUND", "ALREADY_EXISTS",
    "PERMISSION_DENIED", "RESOURCE_EXHAUSTED", "FAILED_PRECONDITION", "ABORTED", "OUT_OF_RANGE",
    "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS", "UNAUTHENTICATED",
];

/// The numbers of the whole server.
#[derive(Debug)]
#[repr(C)]
pub struct Scoreboard {
    /// What the master writes.
    pub header: Header,
    /// What each worker writes.
    pub rows: [Row; ROWS],
    /// How many sessions have been chosen as [probes](crate::message::Selection::Probes), by a hash of their routes.
    pub probes: [Cell; 1024],
}

impl Scoreboard {
    /// The rows that have ever had a worker.
    pub fn used_rows(&self) -> &[Row] {
        &self.rows[..self.header.rows_used.get().min(ROWS as u64) as usize]
    }

    /// The [`Row::features`] that all serving workers have in common.
    pub fn common_features(&self) -> u64 {
        let is_serving = |row: &Row| row.stage() == Some(Stage::Serving);
        // Asked before and after, since a worker that comes or goes has none.
        let features =
            |row: &Row| is_serving(row).then(|| row.features.get()).filter(|_| is_serving(row));
        self.used_rows().iter().filter_map(features).fold(u64::MAX, |common, own| common & own)
    }

    /// Adds up one number over all rows.
    pub fn sum(&self, number: impl Fn(&Row) -> u64) -> u64 {
        self.used_rows().iter().map(number).fold(0, u64::wrapping_add)
    }
}

/// The state of the server as a whole.
#[derive(Debug, Default)]
#[repr(C, align(128))]
pub struct Header {
    /// 1 from the stop signal on.
    pub stopping: Cell,
    /// The generation whose workers read the hand-off queue.
    pub generation: Cell,
    /// During a [transfer](crate::message::Transfer): the one row that reads it in their place, plus 1. Else 0.
    pub receiver: Cell,
    /// 1 while parked connections have yet to come back. New clients wait in the backlog meanwhile.
    pub is_paused: Cell,
    /// How many descriptors the workers have parked.
    pub parked: Cell,
    started: Cell,
    /// How many rows have ever had a worker.
    pub rows_used: Cell,
    /// Reloads that were confirmed.
    pub reloads_succeeded: Cell,
    /// Reloads that failed or were rolled back.
    pub reloads_failed: Cell,
    /// Replaced workers, by [`Restart`].
    pub restarts: [Cell; Restart::LABELS.len()],
    /// How many workers are wanted.
    pub workers: Cell,
    /// The master's own log lines that were dropped, or could not be written.
    pub lost_log_lines: Cell,
    /// The server as a member of a fleet.
    pub fleet: FleetCells,
    /// The store, as a worker has last seen it.
    pub store: StoreCells,
}

/// All are 0 until the store is used.
#[derive(Debug, Default)]
#[repr(C)]
pub struct StoreCells {
    /// `store-size`.
    pub size: Cell,
    /// How much of that its entries take.
    pub used: Cell,
    /// How many there are.
    pub entries: Cell,
    /// The size of LMDB's map, which has to be the same in every process.
    pub map_size: Cell,
}

/// What the master tells of its fleet. Without one, all are 0.
#[derive(Debug, Default)]
#[repr(C)]
pub struct FleetCells {
    /// What tells this server from the others.
    pub host: Cell,
    /// 1 while Redis takes and gives messages.
    pub is_up: Cell,
    /// The bytes of the messages that Redis has yet to take.
    pub queued: Cell,
    /// How often this server has had to tell its subscribers that messages were lost.
    pub gaps: Cell,
    /// When the latest message was published, and the latest of those that Redis has taken.
    published_at: Cell,
    sent_until: Cell,
    /// The bytes of the sessions that the workers have saved for other hosts.
    pub saved: Cell,
}

impl FleetCells {
    /// With so many bytes [`queued`](Self::queued), publishing fails.
    pub const QUEUE_LIMIT: u64 = 8 << 20;

    /// A worker has given the master a message of this time.
    pub fn note_published(&self, time: Moment) {
        if self.host.get() != 0 {
            self.published_at.0.fetch_max(time.0, Relaxed);
        }
    }

    /// Redis has taken a message of this time, and all before it.
    pub fn note_sent(&self, time: Moment) {
        self.sent_until.0.fetch_max(time.0, Relaxed);
    }

    /// Returns a test of whether Redis has all that has been published by now.
    pub fn watch_published(&self) -> impl Fn() -> bool {
        let latest = self.published_at.get();
        move || self.sent_until.get() >= latest
    }
}

impl Header {
    /// Records when the master started.
    pub fn set_started(&self, now: Moment) {
        self.started.set(now.0);
    }

    /// How long the master has run.
    pub fn uptime(&self, now: Moment) -> Duration {
        now - Moment(self.started.get())
    }
}

/// The state of one event loop, and the counters of all that have had its row.
#[derive(Debug, Default)]
#[repr(C, align(128))]
pub struct Row {
    stage: Cell,
    /// 1 for each of a worker's rows but the first, so that it counts as one worker.
    pub is_further_loop: Cell,
    /// Rises while the event loop turns.
    pub heartbeat: Cell,
    /// A bit for each listener, and the queue, from which the worker would take a connection.
    pub sources: Cell,
    /// Open connections.
    pub connections: Cell,
    /// Background tasks and timers that are running.
    pub tasks: Cell,
    /// The worker's proportional set size, in bytes.
    pub memory: Cell,
    /// Connections by [`HandOff`] outcome.
    pub hand_offs: [Cell; HAND_OFF_LABELS.len()],
    /// Requests that are being handled.
    pub active_requests: Cell,
    /// Responses by status class, from 1xx to 5xx.
    pub responses: [Cell; 5],
    /// The sum of all latencies, in microseconds.
    pub latency_sum: Cell,
    /// Responses by the first of [`LATENCY_BOUNDS`] that their latency is within.
    pub latencies: [Cell; LATENCY_BOUNDS.len() + 1],
    /// The worker's generation, once it has an intake.
    pub generation: Cell,
    /// Connections that were taken from a listener.
    pub accepted: Cell,
    /// Requests and other work that wait for a thread.
    pub queued: Cell,
    /// At most this many connections have left the hand-off queue, and are not yet counted as open.
    pub arriving: Cell,
    /// Panics in tasks that the application has spawned on its async runtime.
    pub task_panics: Cell,
    /// Whether a retiring worker has connections that wait only for their turn on the hand-off queue.
    pub departing: Cell,
    /// A bit for each [`Feature`] that the worker has.
    pub features: Cell,
    /// Responses that speak against a release: 500, 502, 504, and the statuses of gRPC that stand for those.
    pub errors: Cell,
    /// The sum of their latencies, in microseconds.
    pub error_latency_sum: Cell,
    /// Responses to health checks, none of which is among the errors.
    pub checks: Cell,
    /// Responses that were the first that their worker gave on their connections, but for health checks.
    pub first_responses: Cell,
    /// The errors among those.
    pub first_errors: Cell,
    /// Sessions that have come from another worker.
    pub arrived_sessions: Cell,
    /// Those of them that could not be restored, or panicked before their second event.
    pub failed_arrivals: Cell,
    /// All sessions that could not be restored, or panicked.
    pub session_errors: Cell,
    /// Connections that have come from an event loop that had more than its share.
    pub spread: Cell,
    /// Set while the worker is on probation: once all rows together have `accepted` so many, it has had
    /// less than its share.
    pub owed_at: Cell,
    /// Log lines that were dropped, or could not be written.
    pub lost_log_lines: Cell,
    /// Open connections by [`ConnectionKind`].
    pub kinds: [Cell; ConnectionKind::LABELS.len()],
    /// TLS handshakes that failed for a cause that TLS can name.
    pub failed_handshakes: Cell,
    /// Descriptors that HTTP/2 connections hold beside their own.
    pub attachments: Cell,
    /// Streams of HTTP/2 that were reset because the worker that answered them had gone.
    pub cut_streams: Cell,
    /// gRPC calls, by their statuses.
    pub grpc_responses: [Cell; GRPC_STATUSES.len()],
}

/// What is spoken on a connection, where that is HTTP or has come of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum ConnectionKind {
    Http1,
    Http2,
    WebSocket,
    Sse,
}

impl ConnectionKind {
    /// The kinds' names in metrics, in order.
    pub const LABELS: [&str; 4] = ["http/1.1", "http/2", "websocket", "sse"];
}

/// The place of a latency among [`LATENCY_BOUNDS`], and its microseconds.
#[inline]
pub fn latency_bucket(latency: Duration) -> (usize, u64) {
    let micros = u64::try_from(latency.as_micros()).unwrap_or(u64::MAX);
    (LATENCY_BOUNDS.iter().take_while(|&&bound| bound < micros).count(), micros)
}

/// The place of a status among the classes from 1xx to 5xx.
#[inline]
pub fn status_class(status: u16) -> usize {
    usize::from(status / 100).clamp(1, 5) - 1
}

/// A kind of connection that not every application can take over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// One with TLS.
    Tls = 1,
    /// One that speaks HTTP/2.
    Http2 = 2,
    /// One that moves while its worker serves on.
    Spreading = 4,
}

impl Row {
    /// Where the worker is in its life, or `None` if the row is vacant.
    pub fn stage(&self) -> Option<Stage> {
        Stage::ALL.into_iter().find(|&stage| stage as u64 == self.stage.get())
    }

    /// Records where the worker is in its life.
    pub fn set_stage(&self, stage: Stage) {
        self.stage.set(stage as u64);
    }

    /// Clears what described a worker that is gone. The counters stay.
    pub fn vacate(&self) {
        let Self { stage, sources, connections, tasks, memory, active_requests, owed_at, .. } =
            self;
        let Self { generation, queued, arriving, departing, features, attachments, kinds, .. } =
            self;
        let of_worker =
            [stage, &self.is_further_loop, generation, features, tasks, memory, sources, owed_at];
        let of_load = [connections, attachments, active_requests, queued, arriving, departing];
        of_worker.into_iter().chain(of_load).chain(kinds).for_each(|gauge| gauge.set(0));
    }

    /// Whether the worker is about to put connections on the hand-off queue, or has taken some off
    /// that it may yet put back.
    pub fn is_handing_off(&self) -> bool {
        self.departing.get() > 0 || self.arriving.get() > 0
    }

    /// The connections that the worker holds or is about to.
    pub fn connections_and_arrivals(&self) -> u64 {
        // First, since a connection is counted as open before it leaves this count.
        self.arriving.get().saturating_add(self.connections.get())
    }

    /// All responses that were counted in this row.
    pub fn requests(&self) -> u64 {
        self.responses.iter().map(Cell::get).fold(0, u64::wrapping_add)
    }
}

/// Where a worker is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Forked, and not yet ready.
    Starting = 1,
    /// Accepting connections.
    Serving,
    /// Replaced, and handing its connections over.
    Retiring,
    /// Finishing its connections at a stop.
    Draining,
    /// Running its hooks.
    Cleanup,
}

impl Stage {
    /// Every stage, in order.
    pub const ALL: [Self; 5] =
        [Self::Starting, Self::Serving, Self::Retiring, Self::Draining, Self::Cleanup];

    /// The stage's name in metrics and in the status.
    pub fn label(self) -> &'static str {
        ["starting", "serving", "retiring", "draining", "cleanup"][self as usize - 1]
    }
}

/// What became of a connection whose worker retired.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HandOff {
    /// It lives on in another worker.
    Moved,
    /// The queue had no room. It was served where it was, and tried again.
    Delayed,
    /// A stop overtook it, so it stayed where it was.
    Stayed,
    /// It has no state that can be saved. It was left to finish, or closed properly.
    Unmovable,
    /// The receiver could not restore its state or had no descriptor for it, and closed it properly.
    Unrestorable,
    /// The kernel closed it in transit, because the receiver had no descriptor left.
    Lost,
}

/// The names of the [`HandOff`] outcomes in metrics and logs, in order.
pub const HAND_OFF_LABELS: [&str; 6] =
    ["moved", "delayed", "stayed", "unmovable", "unrestorable", "lost"];
