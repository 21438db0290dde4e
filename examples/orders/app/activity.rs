//! The periodic log line, and the counts behind it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// What this worker has done since its last line.
#[derive(Default)]
pub struct Activity {
    placed: AtomicU64,
    shipped: AtomicU64,
}

impl Activity {
    pub fn count_placed(&self) {
        self.placed.fetch_add(1, Relaxed);
    }

    pub fn count_shipped(&self) {
        self.shipped.fetch_add(1, Relaxed);
    }

    /// Logs the counts, and starts them again.
    pub fn log(&self) {
        let (placed, shipped) = (self.placed.swap(0, Relaxed), self.shipped.swap(0, Relaxed));
        log::info!("orders since the last report: {placed} placed, {shipped} shipped");
    }
}
