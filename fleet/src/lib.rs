//! Broadcast, singletons and the store over several hosts. Redis gives the order, and holds the leases and the entries.
//!
//! Each master is a [`Member`]: it sends what its workers publish to one stream, and copies that stream into
//! its own broadcast log. A worker that is to run a singleton takes a [`Lease`]. Applications use all of this
//! through the `tine` crate.
//!
//! Hosts run different releases at once, so the keys, the scripts' effects and the entries are a stored format.

// Redis' connections have no `Debug`, and no application sees these types.
#![allow(missing_debug_implementations)]

mod connection;
mod cursor;
mod lease;
mod member;
mod outbox;
mod pool;
mod sessions;
mod store;
mod stream;

pub use connection::check;
pub use lease::{Lease, Tick};
pub use member::Member;
pub use sessions::RedisSessions;
pub use store::RedisStore;
