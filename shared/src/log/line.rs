//! The lines of tine's own logger, as text or as JSON.

use std::fmt::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::SystemTime;

use log::Level;
use serde::Serialize;

use super::journal::{self, Identity, OneLine};
use super::output;

static IS_JSON: AtomicBool = AtomicBool::new(false);

/// Sets the format of this process's lines.
pub fn set_json(is_json: bool) {
    IS_JSON.store(is_json, Relaxed);
}

/// Whether the logger is tine's, and writes JSON.
pub fn is_json() -> bool {
    IS_JSON.load(Relaxed) && journal::is_logger_tines()
}

/// What a line says. As JSON it is a struct, whose fields the line gets.
pub(super) trait Content: fmt::Display + Serialize {}

#[derive(Serialize)]
struct Message<'a> {
    message: fmt::Arguments<'a>,
}

impl fmt::Display for Message<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        OneLine(self.message).fmt(out)
    }
}

impl Content for Message<'_> {}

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

/// Writes a line in the name of the process that `identity` stands for.
pub fn write(level: Level, identity: Identity, target: &str, message: fmt::Arguments<'_>) {
    output::write(&render(level, identity, target, &Message { message }));
}

pub(super) fn render(
    level: Level,
    identity: Identity,
    target: &str,
    content: &impl Content,
) -> String {
    let (mut line, time) =
        (String::with_capacity(256), humantime::format_rfc3339_millis(SystemTime::now()));
    if output::is_journald() {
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
        if !output::is_journald() {
            let _ = write!(line, "{time} {level:<5} ");
        }
        let _ = match target {
            journal::TARGET => write!(line, "{identity}: {content}"),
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
