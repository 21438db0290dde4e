//! What tine's master and workers agree on.
//!
//! A master outlives many releases, so [`message`], [`record`], [`packet`] and [`scoreboard`] are
//! a stored format: they only ever gain optional parts. Applications use the `tine` crate; nothing
//! here is a stable interface of its own.

mod ability;
pub mod broadcast;
pub mod commons;
pub mod evictions;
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
mod throttle;
pub mod title;

pub use ability::Ability;
pub use moment::Moment;
pub use plural::count;
pub use throttle::Throttle;
