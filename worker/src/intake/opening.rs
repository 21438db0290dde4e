//! Opening the intakes of a worker's event loops, and what those share.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use tine_shared::Throttle;
use tine_shared::scoreboard::Feature;

use super::Intake;
use super::capacity::{Capacity, free_descriptors};
use super::reserve::Reserve;
use crate::process::lifecycle::require_memory_within_limit;
use crate::process::worker::Supply;
use crate::{Result, Worker, lock};

/// What each further event loop opens for itself: two epoll instances, a timer and a bell.
const LOOP_DESCRIPTORS: u64 = 4;

/// What an intake is made from. Each event loop needs a copy.
#[derive(Clone, Debug)]
pub(crate) struct Opening {
    pub(super) supply: Supply,
    pub(super) capacity: Capacity,
    pub(super) common: Arc<Common>,
}

#[derive(Debug, Default)]
pub(super) struct Common {
    /// Descriptors are the process's, so a loop holds this while it takes any of the last ones.
    pub reserve: Mutex<Reserve>,
    pub ready: Quorum,
    pub pinged: Quorum,
    pub sampled: Quorum,
    pub starvation_warnings: Mutex<Throttle>,
}

/// Counts the event loops' answers, so that the master gets one for all.
#[derive(Debug, Default)]
pub(super) struct Quorum(AtomicUsize);

impl Quorum {
    /// Returns whether this answer is the last.
    pub fn answer(&self, worker: Worker) -> bool {
        (self.0.fetch_add(1, SeqCst) + 1).is_multiple_of(worker.loops().len())
    }
}

impl Worker {
    /// For an engine: waits for the readiness checks, tells the master that the worker is ready,
    /// and returns the source of its connections. It can be called once.
    pub fn open_intake(self) -> Result<Intake> {
        Intake::new(self, self.prepare_intakes(0)?)
    }

    /// For [`Reactor`](crate::Reactor)s, which can take over TLS, and whose protocol can take over `more`.
    pub(crate) fn prepare_intakes_for_reactors(self, more: Option<Feature>) -> Result<Opening> {
        let tls = if cfg!(feature = "tls") { Feature::Tls as u64 } else { 0 };
        self.prepare_intakes(tls | Feature::Spreading as u64 | more.map_or(0, |more| more as u64))
    }

    fn prepare_intakes(self, features: u64) -> Result<Opening> {
        let supply = lock(&self.0.supply).take().ok_or("the intake has already been opened")?;
        self.await_readiness()?;
        require_memory_within_limit(self)?;
        self.0.rows.iter().for_each(|row| row.features.set(features));
        // The first loop's intake has yet to open two.
        let own = 2 + LOOP_DESCRIPTORS * (self.loops().len() as u64 - 1);
        let free = free_descriptors().saturating_sub(own);
        let reserve = Reserve::new(&supply.queue_receiver, free);
        let capacity = Capacity::new(self.settings(), free - reserve.len() as u64);
        let common = Arc::new(Common { reserve: Mutex::new(reserve), ..Common::default() });
        Ok(Opening { supply, capacity, common })
    }
}
