//! Tasks that run on one worker of the server at a time.
//!
//! Each worker has the task, and waits for an fcntl(2) lock. The kernel releases that when its
//! holder dies, and a subprocess does not inherit it.

use std::time::{Duration, SystemTime};

use tine_shared::singletons::{SINGLETON_LIMIT, Singleton, stable_hash};
use tine_shared::{Moment, note};

#[cfg(feature = "redis")]
use super::leased::Contender;
use super::schedule::{Schedule, Turn};
use crate::{Result, StopToken, TaskScope, Worker, catch_handler, lock};

/// A wait for the lock itself could not be ended by the stop token.
const RETRY: Duration = Duration::from_millis(50);

impl Worker {
    /// A [`task`](Self::task) that runs on exactly one worker of the server.
    ///
    /// When that worker retires or dies, another starts the task, but only after it has returned
    /// there or that process has ended. One that returns `Ok` unasked is not started again for as
    /// long as its worker serves.
    ///
    /// With `fleet` it runs on one worker of all the servers, on a lease. If that cannot be renewed, its token
    /// is set, and it has two fifths of `fleet-lease` to return before another may begin.
    pub fn singleton(
        self,
        name: impl Into<String>,
        task: impl FnOnce(StopToken) -> Result<()> + Send + 'static,
    ) {
        self.compete(name.into(), move |name, stop, _| {
            #[cfg(feature = "redis")]
            if let Some(contender) = Contender::new(self, name) {
                return contender.run(task);
            }
            note!(Info, "running the singleton {name:?}");
            task(stop).map(|()| _ = stop.wait(Duration::MAX))
        });
    }

    /// Calls `tick` once per `period`, on exactly one worker of the server, or of its `fleet`.
    ///
    /// Reloads, crashes and restarts neither shift nor repeat a call. Without a fleet it is due whenever
    /// the wall clock passes a multiple of `period`, so a daily one at midnight UTC. A fleet keeps its
    /// schedule in Redis. A call that falls due while no worker can make it is made late, once.
    pub fn singleton_every(
        self,
        name: impl Into<String>,
        period: Duration,
        mut tick: impl FnMut() + Send + 'static,
    ) {
        let period = period.max(Duration::from_millis(1));
        self.compete(name.into(), move |name, stop, shared| {
            #[cfg(feature = "redis")]
            if let Some(contender) = Contender::new(self, name) {
                return contender.run_every(period, tick);
            }
            note!(Info, "running the singleton {name:?}");
            let schedule = Schedule { period };
            let mut last = shared.last_due().unwrap_or_else(|| schedule.origin(Moment::now()));
            shared.set_last_due(last);
            while !stop.is_set() {
                let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                match schedule.turn(last, Moment::now(), wall) {
                    Turn::Due(due) => {
                        last = due;
                        shared.set_last_due(last);
                        tick();
                    }
                    Turn::Wait(pause) => _ = stop.wait(pause),
                }
            }
            Ok(())
        });
    }

    /// For a singleton in a `fleet`: a number that is higher for each of its holders than for those before.
    ///
    /// A holder that was frozen may act once more after its lease has run out. So send this number with
    /// each write, and have the store refuse one that is lower than the highest that it has seen.
    pub fn fence(self, singleton: &str) -> Option<u64> {
        lock(&self.0.cluster.leases).get(singleton).map(|(fence, _)| *fence)
    }

    /// Whether its lease has not been renewed in time.
    pub(crate) fn has_lost_lease(self, singleton: &str) -> bool {
        lock(&self.0.cluster.leases).get(singleton).is_some_and(|(_, token)| token.0.has_expired())
    }

    fn compete(
        self,
        name: String,
        task: impl FnOnce(&str, StopToken, &Singleton) -> Result<()> + Send + 'static,
    ) {
        let hash = stable_hash(name.as_bytes());
        lock(&self.0.cluster.singleton_names).insert(hash);
        self.task(name.clone(), move |stop| {
            let cluster = &self.0.cluster;
            let (slot, schedule) = cluster.region.singletons.claim(&name).ok_or_else(|| {
                format!("a server can have {SINGLETON_LIMIT} names of singletons")
            })?;
            // The lock is the process's, so it would not keep two threads apart.
            if !lock(&cluster.singletons).insert(slot) {
                return Err("this worker has another singleton of that name".into());
            }
            while !cluster.try_lock(slot)? {
                if stop.wait(RETRY) {
                    return Ok(());
                }
            }
            let run = || catch_handler(|| task(&name, stop, schedule)).flatten();
            let outcome = TaskScope::Singleton(hash).enter(run);
            cluster.unlock(slot)?;
            outcome
        });
    }
}
