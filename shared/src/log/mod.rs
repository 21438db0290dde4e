//! The log: tine's own lines, access lines, their formats, and their way to standard error.

pub(crate) mod access;
pub mod file;
pub mod journal;
pub mod line;
mod output;
pub(crate) mod plural;
pub(crate) mod throttle;
