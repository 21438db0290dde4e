//! Telling an application's code that its worker has begun to drain.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use crate::lock;

/// A flag that is set once, and can be waited for.
#[derive(Default)]
pub(crate) struct Latch {
    is_set: AtomicBool,
    mutex: Mutex<()>,
    changed: Condvar,
}

impl Latch {
    pub fn is_set(&self) -> bool {
        self.is_set.load(SeqCst)
    }

    pub fn set(&self) {
        let _held = lock(&self.mutex);
        self.is_set.store(true, SeqCst);
        self.changed.notify_all();
    }
}

/// Tells when a worker has begun to drain or to retire, so that long work can come to an end.
/// That of `before_release` tells when the server stops, or its reload is rolled back.
#[derive(Clone, Copy)]
pub struct StopToken(pub(crate) &'static Latch);

impl StopToken {
    /// Whether the drain has begun.
    pub fn is_set(self) -> bool {
        self.0.is_set()
    }

    /// Sleeps for `timeout`, or until the drain begins. Returns whether it has.
    pub fn wait(self, timeout: Duration) -> bool {
        let latch = self.0;
        drop(latch.changed.wait_timeout_while(lock(&latch.mutex), timeout, |()| !latch.is_set()));
        latch.is_set()
    }
}

impl fmt::Debug for StopToken {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("StopToken").field(&self.is_set()).finish()
    }
}
