//! What the shop does with an error: spell it out, and in a task try again.

use std::error::Error;
use std::time::Duration;

use tine::StopToken;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// An error followed by its causes. Without them, PostgreSQL's only say "db error".
pub fn explain(error: &dyn Error) -> String {
    match error.source() {
        Some(cause) => format!("{error}: {}", explain(cause)),
        None => error.to_string(),
    }
}

/// Repeats `step` until the worker drains, and pauses after each failure.
///
/// A task that returned the error would have its worker replaced, which is no cure for a service
/// that is away.
pub fn persevere(what: &str, stop: StopToken, mut step: impl FnMut() -> tine::Result<()>) {
    while !stop.is_set() {
        if let Err(error) = step() {
            log::warn!("cannot {what}: {} (trying again in {RETRY_PAUSE:?})", explain(&*error));
            stop.wait(RETRY_PAUSE);
        }
    }
}
