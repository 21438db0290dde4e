//! How a call reaches the back end: on the caller's own thread, or on one that may block.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use tine_shared::Moment;
use tine_shared::store::{Backend, Failure, PATIENCE};

use super::StoreError;
use crate::Worker;

/// The longest pause of an update that has lost a race: after its first loss, and after any.
const BACK_OFF: (Duration, Duration) = (Duration::from_micros(100), Duration::from_millis(50));

thread_local! {
    static IS_EVENT_LOOP: Cell<bool> = const { Cell::new(false) };
}

/// Says whether the store is to refuse plain calls on this thread.
#[inline]
pub(crate) fn set_event_loop(is_event_loop: bool) {
    IS_EVENT_LOOP.set(is_event_loop);
}

/// Runs `work` as an event loop would, so that a plain call of the store fails in it.
pub fn as_event_loop<T>(work: impl FnOnce() -> T) -> T {
    tine_shared::with_value(&IS_EVENT_LOOP, true, work)
}

pub(super) fn is_event_loop() -> bool {
    IS_EVENT_LOOP.get()
}

#[derive(Clone, Copy)]
pub(super) enum Caller {
    /// Its futures are ready at their first poll.
    Thread,
    #[cfg(feature = "tower")]
    Task,
}

impl Caller {
    /// Makes the plain call of this name.
    pub fn block_on<T>(
        name: &'static str,
        call: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        if is_event_loop() { Err(StoreError::OnEventLoop(name)) } else { pollster::block_on(call) }
    }

    /// Like [`run`](Self::run), but spares a read of shared memory the way to another thread.
    pub async fn read<T: Send + 'static>(
        self,
        worker: Worker,
        read: impl FnOnce(&dyn Backend, Moment) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, StoreError> {
        match worker.0.cluster.stores.opened().filter(|backend| backend.reads_at_once()) {
            Some(backend) => Ok(read(backend, Moment::default())?),
            None => self.run(worker, read).await,
        }
    }

    /// The deadline counts from now, so that calls which have waited for a thread fail without a further wait.
    pub async fn run<T: Send + 'static>(
        self,
        worker: Worker,
        call: impl FnOnce(&dyn Backend, Moment) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, StoreError> {
        let deadline = Moment::now() + PATIENCE;
        let job = move || Ok(call(worker.open_backend(deadline)?, deadline)?);
        match self {
            Self::Thread => job(),
            #[cfg(feature = "tower")]
            Self::Task => tokio::task::spawn_blocking(job)
                .await
                .unwrap_or_else(|error| Err(StoreError::OutcomeUnknown(error.to_string()))),
        }
    }

    /// Waits for a random time, which grows with the `losses`, so that rivals do not meet again.
    pub async fn back_off(self, losses: u32) {
        let longest = BACK_OFF.0.saturating_mul(1 << losses.min(16)).min(BACK_OFF.1);
        let pause = longest * u32::from(RandomState::new().hash_one(losses) as u8) / 255;
        match self {
            Self::Thread => std::thread::sleep(pause),
            // tokio would round it up to a millisecond.
            #[cfg(feature = "tower")]
            Self::Task if pause < Duration::from_micros(500) => {}
            #[cfg(feature = "tower")]
            Self::Task => tokio::time::sleep(pause).await,
        }
    }
}
