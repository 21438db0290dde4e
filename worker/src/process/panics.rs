//! Panics: one in a handler is that request's failure, and any other costs the worker its place.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::OnceLock;

use tine_shared::message::Restart;
use tine_shared::{note, with_value};

use crate::{Result, Worker};

thread_local! {
    static IS_CAUGHT: Cell<bool> = const { Cell::new(false) };
}

static IS_IN_SPAWNED_TASK: OnceLock<fn() -> bool> = OnceLock::new();

/// For an async runtime, which hands a task's panic to whoever waits for the task: a panic for which
/// `is_in_spawned_task` holds is only logged and counted.
pub fn tolerate_task_panics(is_in_spawned_task: fn() -> bool) {
    let _ = IS_IN_SPAWNED_TASK.set(is_in_spawned_task);
}

/// Runs a handler, and turns its panic into an error instead of a reason to replace the worker.
#[inline]
pub fn catch_handler<T>(handler: impl FnOnce() -> T) -> Result<T> {
    let outcome = with_value(&IS_CAUGHT, true, || panic::catch_unwind(AssertUnwindSafe(handler)));
    outcome.map_err(|payload| {
        let text = payload
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(payload.downcast_ref().copied());
        format!("panicked: {}", text.unwrap_or("(no message)")).into()
    })
}

/// Has the worker replaced after a panic on any thread, outside [`catch_handler`].
pub(crate) fn replace_on_panic(worker: Worker) {
    // tine's own from before `main`, unless the application has set or reset it.
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        let text = panic.payload_as_str().unwrap_or("(no message)");
        if IS_CAUGHT.get() {
            // The handler's caller deals with it.
        } else if IS_IN_SPAWNED_TASK.get().is_some_and(|is_in_task| is_in_task()) {
            worker.0.row.task_panics.adjust(1);
            note!(Error, "a spawned task panicked: {text}");
        } else {
            worker.ask_for_successor(
                Restart::Panic,
                &format!("it panicked outside a handler: {text}"),
            );
        }
        previous(panic);
    }));
}
