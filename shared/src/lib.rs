//! What tine's master and workers agree on. Applications use the `tine` crate; nothing here is a stable
//! interface of its own.

mod account;
pub mod descriptions;
mod descriptor_path;
mod ipc;
mod log;
mod moment;
pub mod port;
pub mod prometheus;
mod secret;
pub mod settings;
mod stored;
#[allow(unsafe_code)]
pub mod sys;
mod threads;
pub mod title;

pub use account::find_group;
pub use descriptor_path::is_same_file;
pub use ipc::{
    PROTOCOL, Region, broadcast, evictions, in_flight, lines, message, numbering, scoreboard,
    series, singletons,
};
pub use moment::Moment;
pub use secret::Secret;
pub use stored::{packet, queue, record, restart, store, subscriptions};
pub use threads::{lock, spawn, spawn_without_signals, with_value};

pub use self::log::access::AccessLine;
pub use self::log::plural::count;
pub use self::log::throttle::Throttle;
pub use self::log::{file as log_file, journal};
