//! What an engine's pool tells the intake, so that a worker takes no more than it can handle.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::Worker;

#[derive(Debug, Default)]
pub(crate) struct Load {
    /// Sets of threads of which none is free.
    full_pools: AtomicUsize,
    /// Jobs that are out for connections which have closed.
    orphaned_jobs: AtomicUsize,
}

impl Load {
    pub fn is_pool_full(&self) -> bool {
        self.full_pools.load(Relaxed) > 0
    }

    /// To be called at each change.
    pub fn set_pool_full(&self, is_full: bool, worker: Worker) {
        if is_full {
            self.full_pools.fetch_add(1, Relaxed);
        } else {
            self.full_pools.fetch_sub(1, Relaxed);
            // So that the intake tells the siblings.
            worker.0.orders.ring();
        }
    }

    pub fn orphaned_jobs(&self) -> usize {
        self.orphaned_jobs.load(Relaxed)
    }

    pub fn add_orphaned_jobs(&self, count: usize) {
        self.orphaned_jobs.fetch_add(count, Relaxed);
    }

    pub fn end_orphaned_job(&self) {
        self.orphaned_jobs.fetch_sub(1, Relaxed);
    }
}
