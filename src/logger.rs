//! The logger for applications that have none.

use std::io::{self, Write};
use std::time::SystemTime;

use log::Level;
use tine_shared::journal::{self, OneLine};

/// Logs to standard error, as `RUST_LOG` says, unless another logger is installed.
pub(crate) fn install() {
    let is_journald = is_stderr_journald();
    let outcome = env_logger::Builder::from_env(env_logger::Env::new().default_filter_or("info"))
        .format(move |out, record| {
            if is_journald {
                write!(out, "<{}>", syslog_priority(record.level()))?;
            } else {
                write!(
                    out,
                    "{} {:<5} ",
                    humantime::format_rfc3339_millis(SystemTime::now()),
                    record.level()
                )?;
            }
            // tine's own lines name their process themselves, for the sake of other loggers.
            if record.target() != journal::TARGET {
                write!(out, "{}: {}: ", journal::identity(), record.target())?;
            }
            writeln!(out, "{}", OneLine(record.args()))
        })
        .try_init();
    if outcome.is_ok() {
        journal::mark_logger_as_tines();
    }
}

/// See `$JOURNAL_STREAM` in systemd.exec(5).
fn is_stderr_journald() -> bool {
    let stderr =
        nix::sys::stat::fstat(io::stderr()).map(|stat| format!("{}:{}", stat.st_dev, stat.st_ino));
    stderr.is_ok_and(|stderr| std::env::var("JOURNAL_STREAM") == Ok(stderr))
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
