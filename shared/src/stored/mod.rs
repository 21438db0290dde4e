//! The stored formats of the hand-off queue, the store and a restart. Every later build reads them, so they only gain optional parts.

mod bundle;
#[cfg(test)]
mod format_1;
pub mod packet;
pub mod queue;
pub mod record;
pub mod restart;
pub mod store;
pub mod subscriptions;
