//! The log. Each module imports only those before it: `stderr`, `line`, `queue`, `file`, `journal`, `access`.

pub(crate) mod access;
pub mod file;
pub mod journal;
mod line;
pub(crate) mod plural;
mod queue;
mod stderr;
pub(crate) mod throttle;
