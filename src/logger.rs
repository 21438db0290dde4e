//! The logger for applications that have none.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use env_filter::{Builder, Filter};
use log::{Log, Metadata, Record};
use tine_shared::journal;

/// tracing passes each span on as a line, if it has no subscriber.
const DEFAULT_FILTER: &str = "info,tracing::span=off";

/// Set in a template whose workers may install a logger of their own.
static IS_DEFERRED: AtomicBool = AtomicBool::new(false);

struct Logger(Filter);

/// Leaves the place free, until [`install_if_deferred`].
pub(crate) fn defer() {
    IS_DEFERRED.store(true, Relaxed);
}

pub(crate) fn install_if_deferred() {
    if IS_DEFERRED.load(Relaxed) {
        install();
    }
}

/// Logs to standard error, as `RUST_LOG` says, unless another logger is installed.
pub(crate) fn install() {
    let wanted = std::env::var("RUST_LOG").unwrap_or_else(|_| DEFAULT_FILTER.to_owned());
    let filter = Builder::new().parse(&wanted).build();
    let level = filter.filter();
    if log::set_boxed_logger(Box::new(Logger(filter))).is_ok() {
        log::set_max_level(level);
        journal::mark_logger_as_tines();
    }
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        self.0.enabled(metadata)
    }

    fn log(&self, record: &Record<'_>) {
        if self.0.matches(record) {
            journal::write(record.level(), record.target(), *record.args());
        }
    }

    fn flush(&self) {}
}
