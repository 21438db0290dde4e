//! What tine's master and workers agree on.
//!
//! A master outlives many releases, so [`message`], [`record`], [`packet`] and [`scoreboard`] are
//! a stored format: they only ever gain optional parts. Applications use the `tine` crate; nothing
//! here is a stable interface of its own.

pub mod broadcast;
pub mod commons;
#[cfg(test)]
mod format_1;
pub mod journal;
pub mod lines;
pub mod message;
mod moment;
pub mod packet;
mod plural;
pub mod port;
pub mod record;
pub mod scoreboard;
pub mod settings;
#[allow(unsafe_code)]
pub mod sys;
pub mod title;

pub use moment::Moment;
pub use plural::count;
