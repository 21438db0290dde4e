//! Keeping a lasting condition from flooding the log.

use std::time::Duration;

use crate::Moment;

/// Lets a warning through once a minute.
#[derive(Debug, Default)]
pub struct Throttle {
    quiet_until: Moment,
}

impl Throttle {
    /// Whether to log now.
    pub fn allows(&mut self, now: Moment) -> bool {
        let is_due = self.quiet_until <= now;
        if is_due {
            self.quiet_until = now + Duration::from_secs(60);
        }
        is_due
    }
}
