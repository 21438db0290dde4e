//! All that crosses between processes. A master outlives many releases, so these only ever gain
//! optional parts.

pub(crate) mod ability;
pub mod broadcast;
pub mod bulletin;
pub mod cluster_memory;
pub mod envelope;
pub mod evictions;
#[cfg(test)]
mod format_1;
pub mod in_flight;
pub mod lines;
pub mod message;
pub mod numbering;
pub mod packet;
pub mod parcel;
mod plan;
pub mod record;
pub mod scoreboard;
pub mod series;
