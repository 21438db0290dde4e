//! What tine's master and workers agree on.
//!
//! A master outlives many releases, so [`message`], [`record`], [`packet`] and [`scoreboard`] are
//! a stored format: they only ever gain optional parts. Applications use the `tine` crate; nothing
//! here is a stable interface of its own.

mod account;
pub mod descriptions;
mod descriptor_path;
mod format;
mod log;
mod moment;
pub mod port;
pub mod prometheus;
mod secret;
pub mod settings;
#[allow(unsafe_code)]
pub mod sys;
pub mod title;

pub use account::find_group;
pub use format::ability::Ability;
pub use format::{
    broadcast, bulletin, cluster_memory, envelope, evictions, in_flight, lines, message, numbering,
    packet, parcel, record, scoreboard, series,
};
pub use moment::Moment;
pub use secret::Secret;

pub use self::log::access::AccessLine;
pub use self::log::plural::count;
pub use self::log::throttle::Throttle;
pub use self::log::{file as log_file, journal, line as log_line};
