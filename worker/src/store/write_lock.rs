//! The lock that a writer takes before LMDB's own, for which one cannot wait with a deadline.

use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};
use tine_shared::Moment;
use tine_shared::singletons::SINGLETON_LIMIT;
use tine_shared::store::{Failure, PATIENCE};

use crate::cluster::Cluster;

/// Its place among the server's locks, which the kernel frees when their holder dies.
const SLOT: usize = SINGLETON_LIMIT;
/// The first and the longest pause between two tries.
const RETRY: (Duration, Duration) = (Duration::from_micros(20), Duration::from_millis(1));

/// A channel with room for one keeps this process's threads apart, which the server's lock does not.
pub(super) struct WriteLock(Sender<()>, Receiver<()>);

impl Default for WriteLock {
    fn default() -> Self {
        let (sender, receiver) = bounded(1);
        Self(sender, receiver)
    }
}

pub(super) struct Held<'a>(&'a WriteLock, &'a Cluster);

impl WriteLock {
    pub fn take<'a>(&'a self, cluster: &'a Cluster, deadline: Moment) -> Result<Held<'a>, Failure> {
        let late = || {
            Failure::Unavailable(format!(
                "its lock was not free within {PATIENCE:?}, so a worker may be stuck"
            ))
        };
        self.0.send_timeout((), deadline - Moment::now()).map_err(|_| late())?;
        let (held, mut pause) = (Held(self, cluster), RETRY.0);
        while !cluster.try_lock(SLOT).map_err(|error| Failure::Unavailable(error.to_string()))? {
            if Moment::now() >= deadline {
                return Err(late());
            }
            thread::sleep(pause);
            pause = (2 * pause).min(RETRY.1);
        }
        Ok(held)
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        let _ = self.1.unlock(SLOT);
        let _ = self.0.1.try_recv();
    }
}
