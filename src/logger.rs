//! The logger for applications that have none.

use env_filter::{Builder, Filter};
use log::{Log, Metadata, Record};
use tine_shared::journal;

struct Logger(Filter);

/// Logs to standard error, as `RUST_LOG` says, unless another logger is installed.
pub(crate) fn install() {
    let wanted = std::env::var("RUST_LOG").unwrap_or_else(|_| "info".to_owned());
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
