//! Panics: one in a handler is that request's failure, and any other costs the worker its place.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};

use tine_shared::message::Restart;

use crate::{Result, Worker};

thread_local! {
    static IS_CAUGHT: Cell<bool> = const { Cell::new(false) };
}

/// Runs a handler, and turns its panic into an error instead of a reason to replace the worker.
#[inline]
pub fn catch_handler<T>(handler: impl FnOnce() -> T) -> Result<T> {
    let outer = IS_CAUGHT.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(handler));
    IS_CAUGHT.set(outer);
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
    let previous = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !IS_CAUGHT.get() {
            let text = panic.payload_as_str().unwrap_or("(no message)");
            worker.ask_for_successor(
                Restart::Panic,
                &format!("it panicked outside a handler: {text}"),
            );
        }
        previous(panic);
    }));
}
