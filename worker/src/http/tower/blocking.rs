//! Waiting for the jobs of `spawn_blocking` that have outlived their handlers.
//!
//! tokio waits for them only in shutting its runtime down, which the hooks still need, and does not
//! count them. But a thread that takes a job of ours, or ends, has finished the one that it had.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, ThreadId};
use std::time::Duration;

use tokio::task::spawn_blocking;

use crate::{catch_handler, lock};

/// How long a probe holds its thread, so that the next goes to another.
const PROBE_TIME: Duration = Duration::from_millis(1);
const PROBE_INTERVAL: Duration = Duration::from_millis(20);

static THREADS: Mutex<Vec<ThreadId>> = Mutex::new(Vec::new());
static UNFINISHED: AtomicU64 = AtomicU64::new(0);

thread_local!(static IS_LISTED: Cell<bool> = const { Cell::new(false) });

pub(crate) fn note_thread_start() {
    IS_LISTED.set(true);
    lock(&THREADS).push(thread::current().id());
}

/// Also for a thread that has turned out to be one of those that run the runtime's tasks.
pub(crate) fn forget_thread() {
    if IS_LISTED.replace(false) {
        let own = thread::current().id();
        lock(&THREADS).retain(|&thread| thread != own);
    }
}

/// How many jobs [`finish_jobs`] is waiting for.
pub(crate) fn unfinished_jobs() -> u64 {
    UNFINISHED.load(Relaxed)
}

/// Ends once every job that has been spawned by now has.
pub(crate) async fn finish_jobs() {
    let count = lock(&THREADS).len();
    UNFINISHED.store(count as u64, Relaxed);
    // Jobs begin in order, so after this none is left in the queue.
    let mut free = find_free(count.max(1)).await;
    let mut busy = lock(&THREADS).clone();
    loop {
        busy.retain(|thread| !free.contains(thread) && lock(&THREADS).contains(thread));
        UNFINISHED.store(busy.len() as u64, Relaxed);
        if busy.is_empty() {
            return;
        }
        tokio::time::sleep(PROBE_INTERVAL).await;
        free = find_free(busy.len()).await;
    }
}

async fn find_free(count: usize) -> Vec<ThreadId> {
    let probe = || {
        thread::sleep(PROBE_TIME);
        thread::current().id()
    };
    // tokio panics if it has no thread, and can start none.
    let probes: Vec<_> = (0..count).flat_map(|_| catch_handler(|| spawn_blocking(probe))).collect();
    let mut free = Vec::new();
    for probe in probes {
        free.extend(probe.await);
    }
    free
}
