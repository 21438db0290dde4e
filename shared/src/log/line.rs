//! What a line looks like: the process that it names, and its form as text or as JSON.

use std::fmt::{self, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{PoisonError, RwLock};
use std::time::SystemTime;

use log::Level;
use serde::Serialize;

use super::stderr;

/// The `log` target of every line from [`note!`](crate::note).
pub(super) const TARGET: &str = "tine";

static IS_JSON: AtomicBool = AtomicBool::new(false);
static IS_LOGGER_TINES: AtomicBool = AtomicBool::new(false);
static IDENTITY: RwLock<Identity> = RwLock::new(Identity { role: "", pid: 0, generation: 0 });

/// How log lines name a process.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct Identity {
    pub role: &'static str,
    pid: u32,
    generation: u64,
}

impl fmt::Display for Identity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}[{}] gen {}", self.role, self.pid, self.generation)
    }
}

/// Sets how log lines name this process.
pub fn set_identity(role: &'static str, generation: u64) {
    let identity = Identity { role, pid: std::process::id(), generation };
    *IDENTITY.write().unwrap_or_else(PoisonError::into_inner) = identity;
}

pub(super) fn identity() -> Identity {
    *IDENTITY.read().unwrap_or_else(PoisonError::into_inner)
}

/// Records that the logger is tine's own, and so writes to standard error.
pub fn mark_logger_as_tines() {
    IS_LOGGER_TINES.store(true, Relaxed);
    stderr::inspect();
}

pub(super) fn is_logger_tines() -> bool {
    IS_LOGGER_TINES.load(Relaxed)
}

/// Sets the format of this process's lines.
pub fn set_json(is_json: bool) {
    IS_JSON.store(is_json, Relaxed);
}

pub(super) fn is_json() -> bool {
    IS_JSON.load(Relaxed) && is_logger_tines()
}

#[derive(Serialize)]
pub(super) struct Message<'a> {
    pub message: fmt::Arguments<'a>,
}

impl fmt::Display for Message<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        OneLine(self.message).fmt(out)
    }
}

#[derive(Serialize)]
struct Object<'a, C> {
    time: fmt::Arguments<'a>,
    level: &'a str,
    #[serde(flatten)]
    identity: Identity,
    logger: &'a str,
    #[serde(flatten)]
    content: &'a C,
}

/// As JSON, `content` is a struct, whose fields the line gets.
pub(super) fn render(
    level: Level,
    target: &str,
    content: &(impl fmt::Display + Serialize),
) -> String {
    let identity = identity();
    let (mut line, time) =
        (String::with_capacity(256), humantime::format_rfc3339_millis(SystemTime::now()));
    if stderr::is_journald() {
        let _ = write!(line, "<{}>", syslog_priority(level));
    }
    if is_json() {
        let level = &level.as_str().to_ascii_lowercase();
        let object =
            Object { time: format_args!("{time}"), level, identity, logger: target, content };
        // Some readers take these three for line breaks.
        let json = serde_json::to_string(&object).unwrap_or_default();
        line += &if json.is_ascii() {
            json
        } else {
            json.replace('\u{2028}', "\\u2028")
                .replace('\u{2029}', "\\u2029")
                .replace('\u{85}', "\\u0085")
        };
    } else {
        if !stderr::is_journald() {
            let _ = write!(line, "{time} {level:<5} ");
        }
        let _ = match target {
            TARGET => write!(line, "{identity}: {content}"),
            _ => write!(line, "{identity}: {target}: {content}"),
        };
    }
    line + "\n"
}

/// See sd-daemon(3).
fn syslog_priority(level: Level) -> u8 {
    match level {
        Level::Error => 3,
        Level::Warn => 4,
        Level::Info => 6,
        Level::Debug | Level::Trace => 7,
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_breaks_and_escapes_stay_on_one_line() {
        assert_eq!(OneLine("é\r\nINFO \u{1b}[0m").to_string(), "é\\r\\nINFO \\u{1b}[0m");
    }
}
