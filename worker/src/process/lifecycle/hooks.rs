//! Cleanup: running the `on_stop` hooks, each within its share of the time.

use std::time::Duration;

use tine_shared::journal::Causes;
use tine_shared::{Moment, note};

use super::Callback;
use crate::catch_handler;

/// Runs the hooks, last first, and describes those that failed. One that hangs is left running.
pub(super) fn run(mut hooks: Vec<(String, Callback)>, until: Moment) -> Vec<String> {
    let mut failures = Vec::new();
    while let Some((name, hook)) = hooks.pop() {
        let share = (until - Moment::now()).div_f64(hooks.len() as f64 + 1.0);
        match run_one(hook, share) {
            Ok(()) => note!(Info, "hook {name:?} finished"),
            Err(failure) => failures.push(format!("hook {name:?} {failure}")),
        }
    }
    failures
}

fn run_one(hook: Callback, share: Duration) -> Result<(), String> {
    let (done, outcome) = crossbeam_channel::bounded(1);
    crate::spawn("hook", move || done.send(catch_handler(hook).flatten()))
        .map_err(|error| format!("got no thread: {error}"))?;
    let outcome = outcome.recv_timeout(share).map_err(|_| format!("was cut after {share:.1?}"))?;
    outcome.map_err(|error| format!("failed: {}", Causes(&*error)))
}
