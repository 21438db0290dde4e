//! Tasks that run on one worker of the server at a time.
//!
//! Each worker has the task, and waits for an fcntl(2) lock. The kernel releases that when its
//! holder dies, and a subprocess does not inherit it.

use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use tine_shared::cluster_memory::{SINGLETON_LIMIT, Singleton};
use tine_shared::{Moment, note};

use crate::{Result, StopToken, Worker, catch_handler, lock};

/// A wait for the lock itself could not be ended by the stop token.
const RETRY: Duration = Duration::from_millis(50);

impl Worker {
    /// A [`task`](Self::task) that runs on exactly one worker of the server.
    ///
    /// When that worker retires or dies, another starts the task, but only after it has returned
    /// there or that process has ended. One that returns `Ok` unasked is not started again for as
    /// long as its worker serves.
    pub fn singleton(
        self,
        name: impl Into<String>,
        task: impl FnOnce(StopToken) -> Result<()> + Send + 'static,
    ) {
        self.compete(name.into(), |stop, _| task(stop));
    }

    /// Calls `tick` once per `period`, on exactly one worker of the server.
    ///
    /// The schedule belongs to the server, so reloads and crashes neither shift nor repeat a
    /// call. One that falls due while no worker can make it is made late, once.
    pub fn singleton_every(
        self,
        name: impl Into<String>,
        period: Duration,
        mut tick: impl FnMut() + Send + 'static,
    ) {
        let period = period.max(Duration::from_millis(1));
        self.compete(name.into(), move |stop, schedule| {
            let mut last = schedule.last_due().unwrap_or_else(Moment::now);
            schedule.set_last_due(last);
            while !stop.wait(last + period - Moment::now()) {
                let periods = ((Moment::now() - last).as_nanos() / period.as_nanos()).max(1);
                last = last + period.saturating_mul(periods.try_into().unwrap_or(u32::MAX));
                schedule.set_last_due(last);
                tick();
            }
            Ok(())
        });
    }

    fn compete(
        self,
        name: String,
        task: impl FnOnce(StopToken, &Singleton) -> Result<()> + Send + 'static,
    ) {
        self.task(name.clone(), move |stop| {
            let cluster = &self.0.cluster;
            let (slot, schedule) = cluster.cluster_memory.singleton(&name).ok_or_else(|| {
                format!("a server can have {SINGLETON_LIMIT} names of singletons")
            })?;
            // The lock is the process's, so it would not keep two threads apart.
            if !lock(&cluster.singletons).insert(slot) {
                return Err("this worker has another singleton of that name".into());
            }
            while !self.set_lock(slot, libc::F_WRLCK)? {
                if stop.wait(RETRY) {
                    return Ok(());
                }
            }
            note!(Info, "running the singleton {name:?}");
            let outcome = catch_handler(|| task(stop, schedule)).flatten();
            if outcome.is_ok() {
                stop.wait(Duration::MAX);
            }
            self.set_lock(slot, libc::F_UNLCK)?;
            outcome
        });
    }

    /// Returns `false` if another process holds the lock.
    fn set_lock(self, slot: usize, kind: libc::c_int) -> nix::Result<bool> {
        let range = libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: slot as _,
            l_len: 1,
            l_pid: 0,
        };
        match fcntl(&self.0.cluster.file, FcntlArg::F_SETLK(&range)) {
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            outcome => outcome.map(|_| true),
        }
    }
}
