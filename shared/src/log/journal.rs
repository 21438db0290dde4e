//! tine's own log lines, passed to `log` through a bounded queue.
//!
//! A logger may block, on a pipe that nobody reads for one. Only the queue's thread waits for it,
//! so deadlines hold. A template never logs this way: it must not start a thread.

use std::fmt::{self, Write};
use std::io::{self, Write as _};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{OnceLock, PoisonError, RwLock};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};
pub use log::Level;
use nix::sys::signal::SigSet;
use serde::Serialize;

use super::{file, line, output};
use crate::scoreboard::Cell;
use crate::sys;

/// The `log` target of every line from [`note!`](crate::note).
pub const TARGET: &str = "tine";
/// Lines that may wait. Further ones are dropped, and counted in the next one that is logged.
const QUEUE_LIMIT: usize = 1024;
/// How long an exit waits for the logger.
const FLUSH_PATIENCE: Duration = Duration::from_millis(200);

static QUEUE: OnceLock<(Sender<Entry>, Receiver<Entry>)> = OnceLock::new();
static HAS_THREAD: AtomicBool = AtomicBool::new(false);
static IS_LOGGER_TINES: AtomicBool = AtomicBool::new(false);
static DROPPED: AtomicU64 = AtomicU64::new(0);
static IDENTITY: RwLock<Identity> = RwLock::new(Identity { role: "", pid: 0, generation: 0 });

enum Entry {
    Line(Level, Identity, String),
    StandardError(String),
    Flush(Sender<()>),
}

/// Logs a line without ever blocking: `note!(Info, "ready after {elapsed:?}")`.
#[macro_export]
macro_rules! note {
    ($level:ident, $($text:tt)+) => {
        $crate::journal::push($crate::journal::Level::$level, format_args!($($text)+))
    };
}

/// How log lines name a process.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Identity {
    role: &'static str,
    pid: u32,
    generation: u64,
}

impl fmt::Display for Identity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}[{}] gen {}", self.role, self.pid, self.generation)
    }
}

impl Identity {
    /// Whether a line goes to standard error if no logger takes it. Without the master's warnings, a
    /// deploy could fail unseen.
    fn insists_on(self, level: Level) -> bool {
        self.role == "master" && level <= Level::Warn
    }
}

/// Sets how log lines name this process.
pub fn set_identity(role: &'static str, generation: u64) {
    let identity = Identity { role, pid: std::process::id(), generation };
    *IDENTITY.write().unwrap_or_else(PoisonError::into_inner) = identity;
}

/// This process's role, pid and generation.
pub fn identity() -> Identity {
    *IDENTITY.read().unwrap_or_else(PoisonError::into_inner)
}

/// Records that the logger is tine's own, and so writes to standard error.
pub fn mark_logger_as_tines() {
    IS_LOGGER_TINES.store(true, Relaxed);
    output::inspect();
}

pub(super) fn is_logger_tines() -> bool {
    IS_LOGGER_TINES.load(Relaxed)
}

/// From now on, tine's own logger leaves to a thread whatever could block.
pub fn become_worker() {
    output::become_worker();
}

/// Has the lines counted that this process drops, or cannot write.
pub fn count_losses_in(counter: &'static Cell) {
    output::count_losses_in(counter);
}

/// Queues a line. Use [`note!`](crate::note).
pub fn push(level: Level, text: fmt::Arguments<'_>) {
    let identity = identity();
    if level <= log::max_level() || identity.insists_on(level) {
        enqueue(Entry::Line(level, identity, text.to_string()));
    }
}

/// Logs a line on this thread, which may block.
pub fn write_now(level: Level, text: fmt::Arguments<'_>) {
    write_as(identity(), level, text);
}

fn write_as(identity: Identity, level: Level, text: fmt::Arguments<'_>) {
    let is_taken = log::log_enabled!(target: TARGET, level);
    if is_taken && !is_logger_tines() {
        log::log!(target: TARGET, level, "{identity}: {}", OneLine(text));
    } else if is_taken || identity.insists_on(level) {
        line::write(level, identity, TARGET, text);
    }
}

/// Writes what Rust's own panic hook would: to standard error as it is, unless that holds JSON.
pub fn print_panic(text: &str) {
    if line::is_json() {
        line::write(Level::Error, identity(), "panic", format_args!("{}", text.trim_end()));
    } else if is_logger_tines() {
        output::write(text);
    } else {
        let _ = io::stderr().write_all(text.as_bytes());
    }
}

/// Says why the server ends, on standard error and once. An application's logger does not get it,
/// since nothing tells whether that would drop it, write it elsewhere, or write it there again.
pub fn fatal(cause: impl fmt::Display) {
    let is_logged = is_logger_tines() && log::log_enabled!(target: TARGET, Level::Error);
    if is_logged {
        push(Level::Error, format_args!("{cause}"));
    }
    if !is_logged || file::original().is_some() {
        enqueue(Entry::StandardError(OneLine(&cause).to_string()));
    }
    if !HAS_THREAD.load(Relaxed) {
        print_error(OneLine(cause));
        // Or a thread that starts later would repeat it.
        HAS_THREAD.store(true, Relaxed);
    }
}

/// Writes an error straight to the standard error that the process began with, which may block.
pub fn print_error(cause: impl fmt::Display) {
    sys::allow_background_writes();
    let line = format!("error: {cause}\n");
    let _ = match file::original() {
        Some(mut original) => original.write_all(line.as_bytes()),
        None => io::stderr().write_all(line.as_bytes()),
    };
}

fn enqueue(entry: Entry) {
    let (queue, entries) = QUEUE.get_or_init(|| bounded(QUEUE_LIMIT));
    if queue.try_send(entry).is_err() {
        DROPPED.fetch_add(1, Relaxed);
        output::count_lost(1);
    }
    // At a limit on tasks the lines wait, and the next one tries again.
    if !HAS_THREAD.swap(true, Relaxed) {
        let thread =
            std::thread::Builder::new().name("log".into()).spawn(|| write_entries(entries));
        HAS_THREAD.store(thread.is_ok(), Relaxed);
    }
}

/// Before an exit: waits, briefly, until the queued lines are written.
pub fn flush() {
    if QUEUE.get().is_some() {
        let (done, flushed) = bounded(1);
        enqueue(Entry::Flush(done));
        let _ = flushed.recv_timeout(FLUSH_PATIENCE);
    }
    if !output::flush(FLUSH_PATIENCE) {
        output::give_up();
    }
}

fn write_entries(entries: &Receiver<Entry>) {
    // An upgrade of the master holds signals back on the main thread, so no other may take them.
    // With SIGTTOU blocked, this thread can also write to a terminal from the background.
    let _ = SigSet::all().thread_block();
    for entry in entries {
        match entry {
            Entry::Line(level, identity, text) => write_as(identity, level, format_args!("{text}")),
            Entry::StandardError(cause) => print_error(cause),
            Entry::Flush(done) => {
                log::logger().flush();
                let _ = done.send(());
            }
        }
        if let dropped @ 1.. = DROPPED.swap(0, Relaxed) {
            write_now(
                Level::Warn,
                format_args!("the log fell behind; {dropped} lines were dropped"),
            );
        }
    }
}

/// Displays text with its control characters escaped, so that it cannot forge a log line.
#[derive(Debug)]
pub struct OneLine<T>(pub T);

impl<T: fmt::Display> fmt::Display for OneLine<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|character| {
            if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
                write!(out, "{}", character.escape_default())
            } else {
                out.write_char(character)
            }
        })
    }
}

/// Displays an error followed by those of its sources that it does not already repeat.
#[derive(Debug)]
pub struct Causes<'a>(pub &'a dyn std::error::Error);

impl fmt::Display for Causes<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.0.to_string();
        for source in std::iter::successors(self.0.source(), |error| error.source()) {
            if !text.contains(&source.to_string()) {
                write!(text, ": {source}")?;
            }
        }
        out.write_str(&text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_breaks_and_escapes_stay_on_one_line() {
        assert_eq!(OneLine("é\r\nINFO \u{1b}[0m").to_string(), "é\\r\\nINFO \\u{1b}[0m");
    }
}
