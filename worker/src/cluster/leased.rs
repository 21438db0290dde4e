//! A singleton in a fleet. The worker that has it on its own host then competes for a lease in Redis.

use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, bounded};
use tine_fleet::{Lease, Tick};
use tine_shared::message::{Fleet, Restart};
use tine_shared::{Moment, Throttle, note};

use crate::{Result, StopToken, Worker, catch_handler, lock};

/// How often a contender asks, at most.
const RETRY: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct Contender<'a> {
    worker: Worker,
    name: &'a str,
    lease: Lease,
    warnings: Throttle,
}

impl<'a> Contender<'a> {
    /// Returns `None` without a fleet.
    pub fn new(worker: Worker, name: &'a str) -> Option<Self> {
        let (settings, host) = (worker.settings(), worker.scoreboard().header.fleet.host.get());
        let lease = Lease::new(Fleet::of(settings)?, name, host, settings.fleet_lease);
        Some(Self { worker, name, lease, warnings: Throttle::default() })
    }

    /// A task can be called only once. So if it loses its lease, a new worker has to compete in its place.
    pub fn run(mut self, task: impl FnOnce(StopToken) -> Result<()>) -> Result<()> {
        self.hold(|token, _, _| task(token).map(|()| _ = token.wait(Duration::MAX)))?;
        if !self.worker.stop_token().is_set() {
            self.worker.ask_for_successor(
                Restart::Other,
                &format!("its singleton {:?} has lost its lease", self.name),
            );
        }
        Ok(())
    }

    pub fn run_every(mut self, period: Duration, mut tick: impl FnMut()) -> Result<()> {
        while !self.worker.stop_token().is_set() {
            self.hold(|token, lease, fence| {
                let mut pause = Duration::ZERO;
                while !token.wait(pause) {
                    pause = match lease.tick(fence, period) {
                        Ok(Tick::Now) => {
                            tick();
                            Duration::ZERO
                        }
                        // A connection that rests for long may be dropped by a NAT.
                        Ok(Tick::After(time)) => time.min(LONGEST_PAUSE),
                        Err(_) => RETRY,
                    };
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// Waits for the lease, and keeps it for as long as `work` runs. At a stop it may return without.
    fn hold(&mut self, work: impl FnOnce(StopToken, &mut Lease, u64) -> Result<()>) -> Result<()> {
        let Some((fence, until)) = self.await_lease() else { return Ok(()) };
        let (name, token) = (self.name, StopToken(self.worker.stop_token().0.follower(until)));
        lock(&self.worker.0.cluster.leases).insert(name.to_owned(), (fence, token));
        note!(Info, "running the singleton {name:?} for the fleet, with the fence {fence}");

        let ((working, ended), mut renewals) = (bounded::<()>(0), self.lease.for_another_thread());
        // It goes on after the token is set, to keep the others out until the work has returned.
        let renew = move || {
            while ended.recv_timeout(renewals.renewal_interval()) == Err(RecvTimeoutError::Timeout)
            {
                if let Ok(until) = renewals.renew(fence) {
                    token.0.set_deadline(until.unwrap_or_default());
                }
            }
            renewals.release(fence);
        };
        let renewer = crate::spawn("lease", renew)?;
        let outcome = catch_handler(|| work(token, &mut self.lease, fence)).flatten();
        drop(working);
        if token.0.has_expired() {
            note!(Warn, "the singleton {name:?} has stopped, since its lease could not be renewed");
        }
        let _ = renewer.join();
        outcome
    }

    fn await_lease(&mut self) -> Option<(u64, Moment)> {
        let mut pause = Duration::ZERO;
        while !self.worker.stop_token().wait(pause) {
            match self.lease.take() {
                Ok(Some(granted)) => return Some(granted),
                Err(cause) if self.warnings.allows(Moment::now()) => {
                    note!(
                        Warn,
                        "the singleton {:?} waits for the fleet's Redis: {cause}",
                        self.name
                    )
                }
                // Or a sum over the hosts would have them twice.
                Ok(None) if pause.is_zero() => self.worker.clear_singleton_gauges(),
                Ok(None) | Err(_) => {}
            }
            pause = RETRY.min(self.lease.renewal_interval());
        }
        None
    }
}
