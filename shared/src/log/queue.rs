//! The one queue between a process's lines and whatever may block: a pipe that nobody reads, or a logger.
//!
//! Only its thread waits for those, so deadlines hold. A template never uses it: it must not start a thread.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use log::Level;

use super::line::{self, TARGET};
use super::stderr;
use crate::{lock, spawn_without_signals};

/// The bytes that may wait. Further lines are dropped, and access lines sooner, so that they displace no other.
const LIMIT: usize = 5 << 20;
const ACCESS_LIMIT: usize = 4 << 20;
/// How long access lines are gathered for one write.
const LINGER: Duration = Duration::from_millis(5);

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    entries: Vec::new(),
    bytes: 0,
    added: 0,
    finished: 0,
    dropped: 0,
    is_urgent: false,
    has_thread: false,
});
static HAS_WORK: Condvar = Condvar::new();
static HAS_WRITTEN: Condvar = Condvar::new();

/// Where a text goes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sink {
    /// It is a whole line.
    StandardError,
    /// The application's logger, with a target.
    Logger(Level, &'static str),
    /// See [`stderr::print_error`].
    Fatal,
    /// The logger is flushed.
    Flush,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Urgency {
    Prompt,
    /// For an access line.
    Bulk,
}

struct Queue {
    entries: Vec<(Sink, String)>,
    bytes: usize,
    /// How many texts have ever been added, and how many of those are done with.
    added: u64,
    finished: u64,
    dropped: u64,
    is_urgent: bool,
    has_thread: bool,
}

pub(super) fn push(sink: Sink, text: &str, urgency: Urgency) {
    let mut queue = lock(&QUEUE);
    if queue.bytes >= if urgency == Urgency::Bulk { ACCESS_LIMIT } else { LIMIT } {
        queue.dropped += 1;
        return stderr::count_lost(1);
    }
    if queue.entries.is_empty() || urgency == Urgency::Prompt {
        queue.is_urgent = urgency == Urgency::Prompt;
        HAS_WORK.notify_one();
    }
    match queue.entries.last_mut() {
        Some((Sink::StandardError, lines)) if sink == Sink::StandardError => lines.push_str(text),
        _ => queue.entries.push((sink, text.to_owned())),
    }
    queue.bytes += text.len();
    queue.added += 1;
    // At a limit on tasks the lines wait, and the next one tries again.
    queue.has_thread = queue.has_thread || spawn_without_signals("log", write_all).is_ok();
}

/// Waits for what has been added, and returns how many texts are not done with.
pub(super) fn await_written(patience: Duration) -> u64 {
    let queue = lock(&QUEUE);
    let added = queue.added;
    let waited = HAS_WRITTEN.wait_timeout_while(queue, patience, |queue| queue.finished < added);
    added.saturating_sub(waited.unwrap_or_else(PoisonError::into_inner).0.finished)
}

pub(super) fn has_thread() -> bool {
    lock(&QUEUE).has_thread
}

/// With SIGTTOU blocked, this thread can also write to a terminal from the background.
fn write_all() {
    loop {
        let held = HAS_WORK.wait_while(lock(&QUEUE), |queue| queue.entries.is_empty());
        let held = held.unwrap_or_else(PoisonError::into_inner);
        let held = HAS_WORK.wait_timeout_while(held, LINGER, |queue| !queue.is_urgent);
        let (mut held, _) = held.unwrap_or_else(PoisonError::into_inner);
        let (entries, dropped) =
            (std::mem::take(&mut held.entries), std::mem::take(&mut held.dropped));
        let added = held.added;
        held.bytes = 0;
        drop(held);

        entries.iter().for_each(|(sink, text)| write(*sink, text));
        if dropped > 0 {
            let note = route(
                Level::Warn,
                format_args!("the log fell behind; {dropped} lines were dropped"),
            );
            note.inspect(|(sink, text)| write(*sink, text));
        }
        lock(&QUEUE).finished = added;
        HAS_WRITTEN.notify_all();
    }
}

fn write(sink: Sink, text: &str) {
    match sink {
        Sink::StandardError => stderr::write_lines(text.as_bytes()),
        Sink::Logger(level, target) => log::log!(target: target, level, "{text}"),
        Sink::Fatal => stderr::print_error(text),
        Sink::Flush => log::logger().flush(),
    }
}

/// Where one of tine's own lines goes, if anywhere, and as what. The master's warnings go to standard error if
/// no logger takes them, or a deploy could fail unseen.
pub(super) fn route(level: Level, message: std::fmt::Arguments<'_>) -> Option<(Sink, String)> {
    let (identity, is_taken) = (line::identity(), log::log_enabled!(target: TARGET, level));
    if is_taken && !line::is_logger_tines() {
        return Some((
            Sink::Logger(level, TARGET),
            format!("{identity}: {}", line::OneLine(message)),
        ));
    }
    (is_taken || (identity.role == "master" && level <= Level::Warn))
        .then(|| (Sink::StandardError, line::render(level, TARGET, &line::Message { message })))
}
