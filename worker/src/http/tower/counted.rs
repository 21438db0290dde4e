//! Counting tasks by their kind, since tokio counts only all together.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

/// The tasks that tine has spawned for itself, and so waits for by other means.
pub(super) static OWN_TASKS: AtomicUsize = AtomicUsize::new(0);

/// Counts a task for as long as it lives.
pub(super) struct Counted(&'static AtomicUsize);

impl Counted {
    pub fn new(count: &'static AtomicUsize) -> Self {
        count.fetch_add(1, SeqCst);
        Self(count)
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}
