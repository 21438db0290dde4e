//! tine's own log lines: writing them, wording them, and limiting their rate.

pub mod journal;
pub(crate) mod plural;
pub(crate) mod throttle;
