//! Keeping a lasting condition from flooding the log.

use std::time::Duration;

use crate::Moment;

/// Lets a warning through once in so many seconds.
#[derive(Debug, Default)]
pub struct Throttle<const SECONDS: u64 = 60> {
    quiet_until: Moment,
}

impl<const SECONDS: u64> Throttle<SECONDS> {
    /// Whether to log now.
    pub fn allows(&mut self, now: Moment) -> bool {
        let is_due = self.quiet_until <= now;
        if is_due {
            self.quiet_until = now + Duration::from_secs(SECONDS);
        }
        is_due
    }
}
