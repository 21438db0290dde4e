//! A worker's way to the store's back end, which it opens at the first use.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use tine_shared::Moment;
use tine_shared::store::{Backend, Failure, PATIENCE, StoreFiles};

use super::lmdb::Lmdb;
use super::trial::Types;
use super::write_lock::WriteLock;
use crate::{Worker, lock};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Between two sweeps in a row, so that writers get the lock.
const SWEEP_PAUSE: Duration = Duration::from_millis(2);

/// What all stores of a worker share.
pub(crate) struct Stores {
    pub(super) files: StoreFiles,
    pub(super) write_lock: WriteLock,
    pub(super) types: Mutex<Types>,
    backend: OnceLock<Box<dyn Backend>>,
    has_sweeper: Mutex<bool>,
    /// The nanoseconds by which a test has moved the clock.
    skipped: AtomicU64,
}

impl Stores {
    pub fn new(files: StoreFiles) -> Self {
        let (write_lock, types, backend, has_sweeper, skipped) = Default::default();
        Self { files, write_lock, types, backend, has_sweeper, skipped }
    }

    pub(super) fn opened(&self) -> Option<&dyn Backend> {
        self.backend.get().map(|backend| &**backend)
    }

    /// The clock of expiries on one host: nanoseconds since it has booted.
    pub(crate) fn now(&self) -> u64 {
        ((Moment::now() - Moment::default()).as_nanos() as u64)
            .saturating_add(self.skipped.load(Relaxed))
    }
}

/// For the test kit: has entries expire as if this time had passed.
pub fn advance_store_clock(worker: Worker, duration: Duration) {
    let nanos = duration.as_nanos().try_into().unwrap_or(u64::MAX);
    let skipped = &worker.0.cluster.stores.skipped;
    skipped.store(skipped.load(Relaxed).saturating_add(nanos), Relaxed);
}

impl Worker {
    pub(super) fn open_backend(self, deadline: Moment) -> Result<&'static dyn Backend, Failure> {
        let stores = &self.0.cluster.stores;
        if let Some(backend) = stores.opened() {
            return Ok(backend);
        }
        // The first process to open LMDB sets its files up, and a second must not see that half done.
        let _held = stores.write_lock.take(&self.0.cluster, deadline)?;
        if let Some(backend) = stores.opened() {
            return Ok(backend);
        }
        self.start_sweeper()?;
        let backend = self.new_backend()?;
        self.scoreboard().header.store.size.set(self.settings().store_size as u64);
        Ok(&**stores.backend.get_or_init(|| backend))
    }

    fn new_backend(self) -> Result<Box<dyn Backend>, Failure> {
        #[cfg(feature = "redis")]
        if let Some(fleet) = tine_shared::message::Fleet::of(self.settings()) {
            let (size, cells) = (self.settings().store_size, &self.scoreboard().header.store);
            return Ok(Box::new(tine_fleet::RedisStore::new(fleet, size, cells)));
        }
        Ok(Box::new(Lmdb::open(self)?))
    }

    fn start_sweeper(self) -> Result<(), Failure> {
        let stores = &self.0.cluster.stores;
        let sweep = move || {
            let mut pause = SWEEP_PAUSE;
            while !self.stop_token().wait(pause) {
                let swept = stores.opened().map(|backend| backend.sweep(Moment::now() + PATIENCE));
                pause = if let Some(Ok(true)) = swept { SWEEP_PAUSE } else { SWEEP_INTERVAL };
            }
        };
        let mut has_sweeper = lock(&stores.has_sweeper);
        if !*has_sweeper {
            crate::spawn("store", sweep)
                .map_err(|error| Failure::Unavailable(format!("it got no thread: {error}")))?;
            *has_sweeper = true;
        }
        Ok(())
    }
}
