//! How a process logs: tine's own lines, those of tine's logger, panics, and the cause of an exit.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt::{self, Write};
use std::io::{self, Write as _};
use std::panic::PanicHookInfo;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub use log::Level;

use super::line::{self, Message, TARGET};
pub use super::line::{OneLine, mark_logger_as_tines, set_identity, set_json};
use super::queue::{self, Sink, Urgency};
use super::stderr;
pub use super::stderr::{count_losses_in, print_error};
use crate::Moment;

/// How long an exit waits for the queue.
const FLUSH_PATIENCE: Duration = Duration::from_millis(400);
/// How long an application's line is waited for, since it may be the last before a crash.
const PATIENCE: Duration = Duration::from_millis(20);
/// After such a wait in vain, there is none for this long.
const IMPATIENCE: Duration = Duration::from_secs(5);

static IS_WORKER: AtomicBool = AtomicBool::new(false);
static IMPATIENT_UNTIL: Mutex<Moment> = Mutex::new(Moment(0));

/// Logs a line without ever blocking: `note!(Info, "ready after {elapsed:?}")`.
#[macro_export]
macro_rules! note {
    ($level:ident, $($text:tt)+) => {
        $crate::journal::push($crate::journal::Level::$level, format_args!($($text)+))
    };
}

/// From now on, tine's own logger leaves to a thread whatever could block.
pub fn become_worker() {
    IS_WORKER.store(true, Relaxed);
}

/// Queues a line. Use [`note!`](crate::note).
pub fn push(level: Level, message: fmt::Arguments<'_>) {
    if let Some((sink, text)) = queue::route(level, message) {
        queue::push(sink, &text, Urgency::Prompt);
    }
}

/// Writes a line for tine's own logger, as a rule before it returns.
pub fn write(level: Level, target: &str, message: fmt::Arguments<'_>) {
    write_line(&line::render(level, target, &Message { message }));
}

fn write_line(line: &str) {
    if !IS_WORKER.load(Relaxed) || stderr::is_file() {
        return stderr::write_lines(line.as_bytes());
    }
    queue::push(Sink::StandardError, line, Urgency::Prompt);
    if IMPATIENT_UNTIL.lock().is_ok_and(|until| *until <= Moment::now())
        && queue::await_written(PATIENCE) > 0
        && let Ok(mut until) = IMPATIENT_UNTIL.lock()
    {
        *until = Moment::now() + IMPATIENCE;
    }
}

/// Writes what Rust's own panic hook would, but so that a client's text in it cannot forge a log line.
pub(crate) fn print_panic(panic: &PanicHookInfo<'_>) {
    let (thread, backtrace) = (std::thread::current(), Backtrace::capture());
    let mut text = format!(
        "thread '{}' panicked at {}: {}\n",
        thread.name().unwrap_or("<unnamed>"),
        panic.location().map_or_else(String::new, ToString::to_string),
        OneLine(panic.payload_as_str().unwrap_or("(no message)")),
    );
    if backtrace.status() == BacktraceStatus::Captured {
        text += &backtrace.to_string();
    }
    if line::is_json() {
        write(Level::Error, "panic", format_args!("{}", text.trim_end()));
    } else if line::is_logger_tines() {
        write_line(&text);
    } else {
        let _ = io::stderr().write_all(text.as_bytes());
    }
}

/// Says why the server ends, on standard error and once. An application's logger does not get it,
/// since nothing tells whether that would drop it, write it elsewhere, or write it there again.
pub fn fatal(cause: impl fmt::Display) {
    let text = OneLine(&cause).to_string();
    let is_logged = line::is_logger_tines() && log::log_enabled!(target: TARGET, Level::Error);
    if is_logged {
        push(Level::Error, format_args!("{cause}"));
    }
    if !is_logged || stderr::ORIGINAL.get().is_some() {
        queue::push(Sink::Fatal, &text, Urgency::Prompt);
    }
    if !queue::has_thread() {
        print_error(text);
    }
}

/// Before an exit: waits, briefly, until the queued lines are written.
pub fn flush() {
    if queue::has_thread() {
        queue::push(Sink::Flush, "", Urgency::Prompt);
        stderr::count_lost(queue::await_written(FLUSH_PATIENCE).saturating_sub(1) as usize);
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
