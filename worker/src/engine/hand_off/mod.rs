//! Hand-off: a protocol's state, a connection's record, and sending those in batches.
//!
//! The queue itself, and what a receiver has room for, are the intake's, so that any engine has them.

pub(super) mod departures;
mod renames;
pub(super) mod saving;
pub(super) mod state;
